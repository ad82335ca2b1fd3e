"""How well clusters that were found in one half of the rows predict the other half.

A method's own objective does not compare across numbers of clusters: it falls with each one, or
is measured after transforms that differ. So all are read as latent classes of the same columns.

Several solutions tried on the same halves of the rows, for their stability and held-out fit.

`compare`: one table at several numbers of clusters, side by side.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, product
from numbers import Integral
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from sfumato.analysis.admixture.sources import gives_proportions
from sfumato.analysis.resampling import stability
from sfumato.analysis.resampling.lineage import matching_order
from sfumato.analysis.resampling.stability import shared_weight
from sfumato.analysis.resampling.subsamples import Part, Pool
from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.description import Columns
from sfumato.columns.encoding.encoder import collect
from sfumato.columns.inputs.precomputed import training_gram
from sfumato.default.preprocessing import Recoded
from sfumato.engines.threads import running
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.parameters import generator_of
from sfumato.estimators.refit import choice_on, encoded_once, fit_renumbered
from sfumato.estimators.warnings import CollapseWarning, warn
from sfumato.estimators.weighted import WeightedKernelFCM
from sfumato.families.latent_class import LatentClasses, Multinomial
from sfumato.families.mixture import Mixture
from sfumato.model import Model
from sfumato.optimize.initialization import from_responsibilities
from sfumato.selection.choice import Choice

_LEAST_DEVIATION = 0.1  # of an overlap between refits; two that agree may do so by chance

MOST_SOLUTIONS = 30


@dataclass(frozen=True)
class HeldOut:
    features: Features
    rows: Matrix  # the pool's, as the classes take them
    counts_terms: bool

    @classmethod
    def of(cls, columns: Columns, pool: Pool) -> "HeldOut | None":
        """None for a sparse matrix with negative cells, which cannot be counts."""
        rows = pool.rows
        if not columns.sparse:
            table = Recoded.of(columns.features, rows).with_discrete_as_levels(None)
            return cls(table.features, table.rows, counts_terms=False)
        if any(np.any(block.values < 0) for block in rows.blocks):
            return None
        # Scaling has lost the counts, but not which terms a row holds.
        present = rows.with_cells(lambda cells, _: (cells != 0).astype(cells.dtype))
        return cls(columns.features, present, counts_terms=True)

    def log_likelihood(self, probabilities: Array, training: Part, held: Part) -> float:
        """The mean of the `held` rows, under the classes that the `training` rows make."""
        if not (len(training.positions) and len(held.positions)):
            return np.nan
        pulls = probabilities[training.positions].T[None].astype(np.float64, order="C")
        seen, unseen = training.of(self.rows), held.of(self.rows)
        classes = from_responsibilities(self._family(seen), seen, pulls)
        return -float(np.average(classes.e_step(unseen)[1][0], weights=unseen.weights))

    def _family(self, seen: Matrix) -> Mixture:
        """Smoothed with one average row, or with as many words as there are terms."""
        space = Euclidean.of(self.features)
        if self.counts_terms:
            mean = space.centred_on(seen).features.mean + 0.5 / seen.n_rows
            smoothing = len(mean) / (mean.sum() * seen.n_rows)
            return Multinomial(Euclidean.of(replace(self.features, mean=mean)), smoothing=smoothing)
        zeros = np.zeros(self.features.width)
        return LatentClasses(
            space, is_count=zeros > 0, units=zeros + 1, zeros=zeros, smoothing=1 / seen.n_rows
        )


@dataclass
class Trials:
    """A split of the pool gives two refits of a solution, each tested on the other's rows."""

    estimator: Any
    pool: Pool
    labels: dict[int, Array]  # of the pool's rows, by number of clusters
    held_out: HeldOut | None
    seed: int
    overlaps: dict[int, list[Array]] = field(default_factory=dict)
    gains: dict[int, float] = field(default_factory=dict)  # log-likelihood over one cluster's

    def screen(self) -> None:
        """One split for all, and a second for those that may hold."""
        fits = self._try(list(self.labels), with_fit=True)
        one_cluster = np.ones((self.pool.rows.n_rows, 1))
        alone = np.mean([self._fit(one_cluster, *self._split(0, side)[:2]) for side in (0, 1)])
        self.gains = {
            k: float(own.mean() - alone) for k, own in zip(self.labels, fits, strict=True)
        }
        self._try([k for k in self.labels if not self._is_plainly_unstable(k)])

    def confirm(self, n_clusters: int) -> None:
        """Go on as `stability` would, until every cluster's grade is clear."""
        overlaps = self.overlaps[n_clusters]
        while len(overlaps) < stability.most_resamples(self.pool, n_clusters):
            if len(overlaps) % stability.ROUND == 0 and stability.grades_are_clear(overlaps):
                return
            self._try([n_clusters])

    def stability(self, n_clusters: int) -> pd.DataFrame:
        return stability.graded(self.overlaps[n_clusters])

    def _is_plainly_unstable(self, n_clusters: int) -> bool:
        """Two refits cannot show the reverse: where optima compete, they often meet the same."""
        overlaps = np.nan_to_num(self.overlaps[n_clusters])
        margin = np.maximum(overlaps.std(axis=0, ddof=1), _LEAST_DEVIATION)
        return bool(np.any(overlaps.mean(axis=0) + margin < stability.FAIR))

    def _try(self, numbers: list[int], with_fit: bool = False) -> Array:
        """The next split of each solution. Returns held-out log-likelihoods, (solutions, 2)."""

        def trial(task: tuple[int, int]) -> tuple[Array, float]:
            k, side = task
            training, held, seed = self._split(len(self.overlaps.get(k, ())) // 2, side)
            found = self.pool.refit(self.estimator, training, k, seed)
            fit = self._fit(found.probabilities, training, held) if found and with_fit else np.nan
            return stability.overlaps_with(found, self.labels[k], self.pool, k), fit

        tasks = list(product(numbers, (0, 1)))
        results = self.pool.map(trial, tasks)
        for (k, _), (overlap, _) in zip(tasks, results, strict=True):
            self.overlaps.setdefault(k, []).append(overlap)
        return np.reshape([fit for _, fit in results], (-1, 2))

    def _split(self, index: int, side: int) -> tuple[Part, Part, int]:
        """The rows to fit, the others, and a seed."""
        rng = np.random.default_rng([self.seed, index])
        halves = self.pool.halves(rng)
        return halves[side], halves[1 - side], int(rng.integers(2**31, size=2)[side])

    def _fit(self, probabilities: Array, training: Part, held: Part) -> float:
        if self.held_out is None:
            return np.nan
        return self.held_out.log_likelihood(probabilities, training, held)


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare` found. Print it, or take its parts.

    Attributes
    ----------
    summary : DataFrame, indexed by the number of clusters
        `score`, as in `k_scores_`; `held_out`, the log-likelihood that a held-out row gains over
        one cluster (NaN for `Admixture`, whose `score` is held out); `bic`, for a method that has
        one; the shares of the `smallest` and `largest` cluster; `certainty`, the mean highest
        membership; the `stability` and `grade` of the weakest cluster; and the number of `stable`
        clusters.
    models : dict
        The fitted model for each number of clusters.
    chosen : int
        The number with the best `score`, among those graded stable or fair if there are any.
        It is 1 if that was compared, and the table has no structure.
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

    def __repr__(self) -> str:
        return f"{self.summary.round(3).to_string()}\nChosen: {self.chosen}"


def compare(
    table: Any,
    n_clusters: Iterable[int] = (3, 4, 5, 6, 7),
    model: Any = None,
    sample_weight: Any = None,
) -> Comparison:
    """Fit a model for each number of clusters, and measure them alike.

    A cluster keeps its number from one solution to the next, and a new one takes the next number.
    Otherwise each model is the one that a fit of its own would give.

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
    numbers, model = _numbers(n_clusters), _template(model)
    with running(model.n_jobs):
        if getattr(model, "kernel", None) == "precomputed":
            rows, fitted_to = training_gram(table, sample_weight), (table, sample_weight)
        else:
            encoded = encoded_once(model, table, sample_weight)
            rows, fitted_to = encoded.sample()[0], (encoded, None)
        models, labels, figures = _fit_each(model, numbers, fitted_to, rows)
        first, rng = models[numbers[0]], np.random.default_rng(0)
        if hasattr(first, "columns_"):
            pool = Pool.of_table(rows, numbers[-1], rng)
            # Read as classes, mixed rows would fit worse with each source that is really there.
            held_out = None if gives_proportions(first) else HeldOut.of(first.columns_, pool)
        else:
            pool, held_out = Pool.of_kernel(table, sample_weight, rng), None
        _report(model, "testing the solutions")
        on_pool = {k: own[pool.positions] for k, own in labels.items()}
        seed = int(generator_of(first.random_state).integers(2**31))
        trials = Trials(first, pool, on_pool, held_out, seed)
        trials.screen()
        choice = choice_on(first, rows, generator_of(first.random_state))
        chosen = _chosen(choice, trials)
    stability = {k: trials.stability(k) for k in numbers}
    summary = {
        k: {"score": choice.scores.get(k, np.nan), "held_out": trials.gains[k]}
        | figures[k]
        | _weakest(stability[k])
        for k in numbers
    }
    frame = pd.DataFrame.from_dict(summary, orient="index").rename_axis("n_clusters")
    return Comparison(frame, models, chosen, stability, choice)


def _numbers(given: Any) -> list[int]:
    numbers = list(islice(given, MOST_SOLUTIONS + 1)) if isinstance(given, Iterable) else []
    if not numbers or not all(isinstance(k, Integral) and int(k) > 0 for k in numbers):
        raise ValueError(
            f"n_clusters={given!r} is not valid. Give whole numbers from 1 up, such as range(3, 8)."
        )
    if len(numbers) > MOST_SOLUTIONS:
        raise ValueError(f"At most {MOST_SOLUTIONS} numbers of clusters can be compared at once.")
    return sorted(set(map(int, numbers)))


def _template(model: Any) -> Any:
    if model is None:
        return WeightedKernelFCM(random_state=0)
    if not isinstance(model, SoftClusterer):
        raise ValueError(f"model={model!r} is not valid. Give a clusterer, such as sfumato.FCM().")
    if not isinstance(model.init, str):
        raise ValueError("The rows in init fix the number of clusters. Leave init unset.")
    return model


def _report(model: Any, stage: str) -> None:
    if callable(model.verbose):
        model.verbose(stage, 0, 1)


def _fit_each(
    model: Any, numbers: list[int], fitted_to: tuple[Any, Any], rows: Matrix
) -> tuple[dict[int, Any], dict[int, Array], dict[int, dict[str, float]]]:
    """The models, the labels of `rows`, and the figures that need no refit."""
    models, labels, figures, coarser = {}, {}, {}, None
    for k in numbers:
        with warnings.catch_warnings(record=True, action="always") as caught:
            models[k] = fit_renumbered(model, k, *fitted_to, partial(_order, rows, coarser))
        for message in (cast(Warning, record.message) for record in caught):
            is_own = isinstance(message, CollapseWarning | ConvergenceWarning)
            warn(type(message)(f"With {k} clusters: {message}") if is_own else message)
        membership, labels[k] = collect(rows, models[k].model_.memberships)
        figures[k], coarser = _figures(models[k], membership, labels[k], rows), (k, labels[k])
    return models, labels, figures


def _order(rows: Matrix, coarser: tuple[int, Array] | None, model: Model) -> Array:
    n_clusters = model.family.n_clusters
    if coarser is None:
        return np.arange(n_clusters)
    (n_coarser, before), (labels,) = coarser, collect(rows, model.labels)
    return matching_order(shared_weight(before, labels, rows.weights, (n_coarser, n_clusters)))


def _figures(model: Any, membership: Array, labels: Array, rows: Matrix) -> dict[str, float]:
    sizes = np.bincount(labels, rows.weights, model.n_clusters_)
    highest = membership[np.arange(len(labels)), labels]
    return ({"bic": model.bic_} if hasattr(model, "bic_") else {}) | {
        "smallest": sizes.min() / sizes.sum(),
        "largest": sizes.max() / sizes.sum(),
        "certainty": float(np.average(highest, weights=rows.weights)),
    }


def _weakest(stability: pd.DataFrame) -> dict[str, Any]:
    """A cluster that wins no row has no overlap, and is as weak as one can be."""
    overlaps, grades = stability["stability"], stability["grade"]
    if overlaps.notna().any() and overlaps.isna().any():
        least, grade = 0.0, "unstable"
    else:
        least, grade = overlaps.min(), grades[overlaps.fillna(0).idxmin()]
    return {"stability": least, "grade": grade, "stable": int((grades == "stable").sum())}


def _chosen(choice: Choice, trials: Trials) -> int:
    """The automatic choice leads. Numbers that have no score come last, by held-out fit."""

    def merit(k: int) -> tuple[bool, float, float]:
        gain = np.nan_to_num(trials.gains[k], nan=-np.inf)
        return k == choice.n_clusters, choice.scores.get(k, -np.inf), gain

    def holds(k: int) -> bool:
        return _weakest(trials.stability(k))["grade"] in ("stable", "fair")

    confirmed = set()
    while True:
        best = max([k for k in trials.labels if holds(k)] or trials.labels, key=merit)
        if best in confirmed:
            return best
        trials.confirm(best)  # which may change its grade
        confirmed.add(best)
