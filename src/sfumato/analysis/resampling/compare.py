"""`compare`: one table at several numbers of clusters, side by side."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from sfumato.analysis.admixture.sources import gives_proportions
from sfumato.analysis.display import as_html
from sfumato.analysis.inference.fit_indices import fit_totals
from sfumato.analysis.resampling.cross_validation import CrossValidation, HeldOutScorer
from sfumato.analysis.resampling.lineage import matching_order
from sfumato.analysis.resampling.stability import shared_weight
from sfumato.analysis.resampling.subsamples import Resampler
from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoding.encoder import collect
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.precomputed import training_gram
from sfumato.engines.threads import running
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.latent_class import LatentClass, choice_by_bic
from sfumato.estimators.parameters import make_rng
from sfumato.estimators.refit import choose_n_clusters_in, encode_for_fit, fit_renumbered
from sfumato.estimators.warnings import CollapseWarning, warn
from sfumato.estimators.weighted import WeightedKernelFCM
from sfumato.estimators.weights import SampleSize
from sfumato.model import Model
from sfumato.optimize.restarts import SearchSettings
from sfumato.selection.choice import Choice
from sfumato.selection.likelihood_ratio import bootstrap_p_value
from sfumato.selection.n_clusters import DEFAULT_MAX_K

MAX_SOLUTIONS = 30


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare` found. Print it, or take its parts.

    Attributes
    ----------
    summary : DataFrame, indexed by the number of clusters
        `score`, as in `k_scores_`; `held_out`, the log-likelihood that a held-out row gains over
        one cluster (NaN for `Admixture`, whose `score` is held out);
        the shares of the `smallest` and `largest` cluster; `certainty`, the mean highest
        membership; the `stability` and `grade` of the weakest cluster; and the number of `stable`
        clusters. `LatentClass` also has the figures of `Estimates.fit`, and with `n_bootstraps`
        `blrt_p`, the p-value of the test against one class fewer.
    models : dict
        The fitted model for each number of clusters.
    chosen : int
        The number with the best `score`, among those graded stable or fair if there are any.
        It is 1 if that was compared, and the table has no structure. For `LatentClass` on a table
        it has the lowest BIC. `choose(k)` gives a comparison in which it is `k`.
    stability : dict
        For each number of clusters, a frame as from `stability`.

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey(300)
    >>> comparison = sfumato.compare(table, [3, 4])
    >>> comparison.models[3].membership_.shape
    (300, 3)
    """

    summary: pd.DataFrame
    models: dict[int, Any]
    chosen: int
    stability: dict[int, pd.DataFrame]
    choice: Choice
    by_hand: bool = False  # whether `choose` overruled the choice

    @property
    def is_by_bic(self) -> bool:
        """Whether the BIC chooses. A sparse matrix has too many parameters for it."""
        return _goes_by_bic(self.models[self.chosen])

    def choose(self, n_clusters: int) -> "Comparison":
        """The same comparison with another solution chosen, which a report then describes.

        Its model is `models[n_clusters]`, whose clusters keep their numbers.
        """
        if not isinstance(n_clusters, Integral) or n_clusters not in self.models:
            numbers = ", ".join(map(str, self.models))
            raise ValueError(f"Give one of the compared numbers of clusters: {numbers}.")
        by_hand = self.by_hand or n_clusters != self.chosen
        return replace(self, chosen=int(n_clusters), by_hand=bool(by_hand))

    def __repr__(self) -> str:
        return f"{self.summary.round(3).to_string()}\nChosen: {self.chosen}"

    def _repr_html_(self) -> str:
        return as_html({"Solutions": self.summary.round(3)}, [f"Chosen: {self.chosen}"])


def compare(
    table: Any,
    n_clusters: Iterable[int] = (3, 4, 5, 6, 7),
    model: Any = None,
    sample_weight: Any = None,
    *,
    n_bootstraps: int = 0,
) -> Comparison:
    """Fit a model for each number of clusters, and measure them alike.

    A cluster keeps its number from one solution to the next, and a new one takes the next number.
    Otherwise each model is the one that a separate fit would give.

    Parameters
    ----------
    table : DataFrame, array, sparse matrix or Dask collection
        Whatever the model's `fit` takes.
    n_clusters : iterable of int, default=(3, 4, 5, 6, 7)
        The numbers to compare, such as `range(3, 8)`; at most 30 of them.
    model : clusterer, default=None
        Any of sfumato's, with the settings to use. It is copied, and its `n_clusters` is ignored.
        None is `WeightedKernelFCM(random_state=0)`.
    sample_weight : array-like of shape (n_rows,), default=None
        How much each row counts.
    n_bootstraps : int, default=0
        For `LatentClass`: the tables to simulate for the bootstrap likelihood-ratio test of each
        number against one fewer. With 99, the smallest p-value is 0.01. A table of over 10,000
        rows is tested on a sample of that size.

    Returns
    -------
    comparison : Comparison

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> comparison = sfumato.compare(table, range(3, 6))
    >>> comparison.chosen, comparison.summary["grade"].tolist()
    (4, ['stable', 'stable', 'unstable'])
    """
    numbers, model = _check_numbers(n_clusters), _check_model(model)
    if not isinstance(n_bootstraps, Integral) or n_bootstraps < 0:
        raise ValueError(f"n_bootstraps={n_bootstraps!r} is not valid. Give 0, or such as 99.")
    with running(model.n_jobs):
        prepared = _prepare(model, table, sample_weight, numbers[-1])
        if n_bootstraps:
            _check_testable(model, prepared.fit_arguments[0])
        models, labels, figures = _fit_each(model, numbers, prepared)
        first, resampler = models[numbers[0]], prepared.resampler
        _report_stage(model, "testing the solutions")
        sampled_labels = {k: labels[k][resampler.positions] for k in numbers}
        seed = int(make_rng(first.random_state).integers(2**31))
        validation = CrossValidation(first, resampler, sampled_labels, prepared.scorer, seed)
        validation.screen()
        if _goes_by_bic(first):
            choice = _choice_by_bic(models, prepared.rows)
            validation.confirm(chosen := choice.n_clusters)
        else:
            choice = choose_n_clusters_in(first, prepared.rows, make_rng(first.random_state))
            chosen = _choose_solution(choice, validation)
        for k in numbers if n_bootstraps else ():
            _report_stage(model, f"bootstrapping {k} classes")
            figures[k]["blrt_p"] = _test_against_fewer(models, k, prepared, n_bootstraps)
    stability = {k: validation.stability(k) for k in numbers}
    summary = {
        k: {"score": choice.scores.get(k, np.nan), "held_out": validation.gains[k]}
        | figures[k]
        | _weakest_cluster(stability[k])
        for k in numbers
    }
    frame = pd.DataFrame.from_dict(summary, orient="index").rename_axis("n_clusters")
    return Comparison(frame, models, chosen, stability, choice)


def _check_numbers(given: Any) -> list[int]:
    numbers = list(islice(given, MAX_SOLUTIONS + 1)) if isinstance(given, Iterable) else []
    if not numbers or not all(isinstance(k, Integral) and int(k) > 0 for k in numbers):
        raise ValueError(
            f"n_clusters={given!r} is not valid. Give whole numbers from 1 up, such as range(3, 8)."
        )
    if len(numbers) > MAX_SOLUTIONS:
        raise ValueError(f"At most {MAX_SOLUTIONS} numbers of clusters can be compared at once.")
    return sorted(set(map(int, numbers)))


def _check_model(model: Any) -> Any:
    if model is None:
        return WeightedKernelFCM(random_state=0)
    if not isinstance(model, SoftClusterer):
        raise ValueError(f"model={model!r} is not valid. Give a clusterer, such as sfumato.FCM().")
    if not isinstance(model.init, str):
        raise ValueError("The rows in init fix the number of clusters. Leave init unset.")
    return model


def _report_stage(model: Any, stage: str) -> None:
    if callable(model.verbose):
        model.verbose(stage, 0, 1)


class _Prepared(NamedTuple):
    """The input, encoded once for all the fits."""

    fit_arguments: tuple[Any, Any]  # X and sample_weight
    rows: Matrix  # all of them, or a sample if the table is too large for memory
    resampler: Resampler
    scorer: HeldOutScorer | None


def _prepare(model: Any, table: Any, sample_weight: Any, max_clusters: int) -> _Prepared:
    rng = np.random.default_rng(0)
    if getattr(model, "kernel", None) == "precomputed":
        gram = training_gram(table, sample_weight)
        resampler = Resampler.from_kernel(table, sample_weight, rng)
        return _Prepared((table, sample_weight), gram, resampler, None)
    encoded = encode_for_fit(model, table, sample_weight)
    rows = encoded.sample()[0]
    resampler = Resampler.from_table(rows, max_clusters, rng)
    if gives_proportions(model):  # a latent class score would mislead on admixed rows
        return _Prepared((encoded, None), rows, resampler, None)
    scorer = HeldOutScorer.for_rows(encoded.columns, resampler.rows)
    return _Prepared((encoded, None), rows, resampler, scorer)


def _fit_each(
    model: Any, numbers: list[int], prepared: _Prepared
) -> tuple[dict[int, Any], dict[int, Array], dict[int, dict[str, float]]]:
    """Fit each number of clusters. Returns the models, their labels and their summary figures."""
    rows = prepared.rows
    models, labels, figures, coarser = {}, {}, {}, None
    for k in numbers:
        with warnings.catch_warnings(record=True, action="always") as caught:
            order_of = partial(_cluster_order, rows, coarser)
            models[k] = fit_renumbered(model, k, *prepared.fit_arguments, order_of)
        for message in (cast(Warning, record.message) for record in caught):
            is_about_k = isinstance(message, CollapseWarning | ConvergenceWarning)
            warn(type(message)(f"With {k} clusters: {message}") if is_about_k else message)
        membership, labels[k] = collect(rows, models[k].model_.memberships)
        figures[k] = _summary_figures(models[k], membership, labels[k], rows)
        if isinstance(model, LatentClass):
            indices = fit_totals(models[k], prepared.fit_arguments[0].rows).indices
            figures[k] = indices.to_dict() | {"bic": models[k].bic_} | figures[k]
        coarser = k, labels[k]
    return models, labels, figures


def _cluster_order(rows: Matrix, coarser: tuple[int, Array] | None, model: Model) -> Array:
    """Order the model's clusters to match `coarser`: the last solution's k and labels."""
    n_clusters = model.family.n_clusters
    if coarser is None:
        return np.arange(n_clusters)
    (n_coarser, coarse_labels), (labels,) = coarser, collect(rows, model.labels)
    return matching_order(
        shared_weight(coarse_labels, labels, rows.weights, (n_coarser, n_clusters))
    )


def _summary_figures(
    model: Any, membership: Array, labels: Array, rows: Matrix
) -> dict[str, float]:
    sizes = np.bincount(labels, rows.weights, model.n_clusters_)
    highest = membership[np.arange(len(labels)), labels]
    return {
        "smallest": sizes.min() / sizes.sum(),
        "largest": sizes.max() / sizes.sum(),
        "certainty": float(np.average(highest, weights=rows.weights)),
    }


def _weakest_cluster(stability: pd.DataFrame) -> dict[str, Any]:
    """The least stable cluster's overlap and grade, and the number of stable clusters.

    An empty cluster has no overlap, and counts as unstable.
    """
    overlaps, grades = stability["stability"], stability["grade"]
    if overlaps.notna().any() and overlaps.isna().any():
        lowest, grade = 0.0, "unstable"
    else:
        lowest, grade = overlaps.min(), grades[overlaps.fillna(0).idxmin()]
    return {"stability": lowest, "grade": grade, "stable": int((grades == "stable").sum())}


def _goes_by_bic(model: Any) -> bool:
    return isinstance(model, LatentClass) and not model.columns_.sparse


def _choice_by_bic(models: dict[int, LatentClass], rows: Matrix) -> Choice:
    """The lowest BIC among the compared models, and the result of the test for structure."""
    first = next(iter(models.values()))
    # Given a number beyond its range, the choice only tests for structure.
    tested = choose_n_clusters_in(first, rows, make_rng(first.random_state), DEFAULT_MAX_K + 1)
    bics = {k: model.bic_ for k, model in models.items()}
    return choice_by_bic(bics, tested.structure, tested.p_values)


def _check_testable(model: Any, table: EncodedTable) -> None:
    """Raise a ValueError unless tables like this one can be simulated from the model."""
    if not isinstance(model, LatentClass):
        problem = "is for LatentClass (--method lca)"
    elif table.columns.sparse or table.columns.covariates:
        problem = "takes neither a sparse matrix nor adjust_for"
    elif SampleSize.of(table.rows, model.weight_type).weight_type == "sampling":
        problem = "does not hold under sampling weights"
    else:
        return
    raise ValueError(f"The bootstrap likelihood-ratio test {problem}. Ask for no bootstraps.")


def _test_against_fewer(
    models: dict[int, LatentClass], k: int, prepared: _Prepared, n_bootstraps: int
) -> float:
    """The p-value of the bootstrap likelihood-ratio test of `k - 1` classes against `k`."""
    if k == 1:
        return np.nan
    if (fewer := models.get(k - 1)) is None:
        with warnings.catch_warnings(action="ignore"):  # they are about a model that is not shown
            fewer = clone(models[k]).set_params(n_clusters=k - 1).fit(prepared.fit_arguments[0])
    settings = SearchSettings(k, n_init=fewer.n_init, max_iter=fewer.max_iter)
    rng = make_rng(fewer.random_state)
    return bootstrap_p_value(fewer.model_, prepared.rows, n_bootstraps, settings, rng)


def _choose_solution(choice: Choice, validation: CrossValidation) -> int:
    """The best number of clusters that is graded stable or fair, or else the best of all.

    The automatic choice ranks first, then the others by score, then by held-out log-likelihood.
    """

    def rank(k: int) -> tuple[bool, float, float]:
        gain = np.nan_to_num(validation.gains[k], nan=-np.inf)
        return k == choice.n_clusters, choice.scores.get(k, -np.inf), gain

    def is_acceptable(k: int) -> bool:
        return _weakest_cluster(validation.stability(k))["grade"] in ("stable", "fair")

    confirmed = set()
    while True:
        acceptable = [k for k in validation.labels if is_acceptable(k)]
        best = max(acceptable or validation.labels, key=rank)
        if best in confirmed:
            return best
        validation.confirm(best)  # which may change its grade
        confirmed.add(best)
