"""`relate`: bias-adjusted three-step estimates of the covariates and outcomes of classes."""

from collections.abc import Hashable, Iterator
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from sfumato import limits
from sfumato.analysis.inference.corrections import class_logit, class_means, wald_test
from sfumato.analysis.inference.misclassification import Misclassification
from sfumato.analysis.inference.relations import INTERCEPT, Relations
from sfumato.analysis.inference.variables import Variable, read_variables
from sfumato.analysis.names import shown_names
from sfumato.analysis.profiles import ratio
from sfumato.analysis.scored import check_table_model, score_table
from sfumato.analysis.significance import LEAST_BASE, LEVEL
from sfumato.analysis.suppression import suppressed
from sfumato.arrays import Array
from sfumato.engines.threads import running
from sfumato.estimators.nesting import training_sizes_of
from sfumato.estimators.weights import are_frequency_weights, weight_marks
from sfumato.wording import counted, listed, spelled

_MOST_CLUSTERS = 20  # the first step's error takes a refit for each pair of clusters
_MOST_COEFFICIENTS = 1000
_MIN_EXPECTED_COUNT = 5  # of a level in each cluster, for the normal approximation
_Z = -ndtri(LEVEL / 2)
_FIGURES = ["estimate", "se", "low", "high"]
_FRAMES = {
    "covariates": ["term", "cluster", "estimate", "se", "p_value", "odds_ratio", "low", "high"],
    "outcomes": ["column", "level", "cluster", *_FIGURES, "assigned"],
    "differences": ["column", "level", "cluster", "other", *_FIGURES, "p_value"],
    "tests": ["column", "role", "rows", "wald", "df", "p_value"],
}
Record = tuple[str, tuple[Any, ...]]  # a frame's name, and one of its rows


def relate(
    model: Any,
    table: Any,
    covariates: Any = None,
    outcomes: Any = None,
    *,
    sample_weight: Any = None,
    reference: int = 0,
    anonymous: bool = False,
) -> Relations:
    """Relate the classes to columns outside the basis, allowing for rows that are assigned wrongly.

    Figures for assigned rows understate differences, since each cluster holds members of the
    others. This is the bias-adjusted three-step method. Covariates enter one multinomial logit, by
    the maximum-likelihood correction. Each outcome gets a mean or shares by class, by the
    Bolck-Croon-Hagenaars (BCH) correction. Standard errors are robust, and include the error of the
    fitted model. The columns must be independent of the basis within a class.

    Parameters
    ----------
    model : fitted clusterer
        One whose memberships are probabilities: `LatentClass`, or the default method. It may have
        2 to 20 clusters.
    table : DataFrame, array or Dask collection
        The rows that the model was fitted to, with the columns to relate. One that is read in
        partitions is sampled, to at most 50,000 rows.
    covariates : list of names, positions or patterns, default=None
        Columns that predict the class. Labels are compared with their first level that has 30
        rows. A row that lacks any covariate is left out of the logit.
    outcomes : list of names, positions or patterns, default=None
        Columns to compare between the classes, each in the rows that have it.
    sample_weight : array-like of shape (n_rows,), or a column's name, default=None
        Survey weights. None takes the model's weight column if the table has it; 1 takes none.
    reference : int, default=0
        The cluster that odds are against.
    anonymous : bool, default=False
        Clip outliers, pool the levels of fewer than 10 rows, and give no figure of so few.

    Returns
    -------
    relations : Relations

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.LatentClass(4, ignore=["Age", "Home"], random_state=0).fit(table)
    >>> relations = sfumato.relate(model, table, covariates="Age", outcomes="Home")
    >>> relations.outcomes.groupby("cluster")["estimate"].sum().round(1).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    _check_arguments(model, covariates, outcomes, reference)
    with running(model.n_jobs):
        scored = score_table(model, table, sample_weight)
        scored.require_answers()
        kept = np.flatnonzero(scored.answered_weights)

        def read(asked: Any, parameter: str) -> list[Variable]:
            found = [v.take(kept) for v in read_variables(scored, asked, parameter)]
            return [v.anonymised() for v in found] if anonymous else found

        predictors, responses = read(covariates, "covariates"), read(outcomes, "outcomes")
        rows = scored.rows.take(kept)
        errors = Misclassification.of(model.model_, rows, _are_frequencies(model, rows.row_weights))
    records = list(_logit_records(errors, predictors, reference, anonymous)) if predictors else []
    for variable in responses:
        records += _outcome_records(errors, variable, anonymous)
    frames = {
        name: pd.DataFrame([row for frame, row in records if frame == name], None, columns, object)
        for name, columns in _FRAMES.items()
    }
    for frame in frames.values():  # levels keep their types, and None
        figures = frame.columns.drop("level", "ignore")
        frame[figures] = frame[figures].infer_objects()
    notes = [row[0] for frame, row in records if frame == "notes"]
    if coded := list(dict.fromkeys(v.name for v in predictors + responses if v.may_be_codes)):
        notes.append(
            f"The values of {listed(coded)} are taken as numbers. If they are codes for "
            f"categories, fit with {spelled('categorical')}."
        )
    if clipped := list(dict.fromkeys(v.name for v in predictors + responses if v.is_clipped)):
        notes.append(f"Outliers in {listed(clipped)} were clipped, so as not to give them away.")
    if rows.weights is None and not np.array_equal(*training_sizes_of(model)[:2]):
        notes.append("The model was fitted with weights, but these figures have none.")
    if scored.rows.n_rows < scored.n_rows:
        notes.append(f"These figures are of a sample of {counted(scored.rows.n_rows, 'row')}.")
    return Relations(**frames, reference=reference, names=shown_names(model), notes=notes)


def _check_arguments(model: Any, covariates: Any, outcomes: Any, reference: Any) -> None:
    check_table_model(model, "relate")
    if not model.model_.family.gives_probabilities:
        raise ValueError(
            f"The memberships of this {type(model).__name__} are not probabilities, so wrong "
            "assignments cannot be corrected. Use LatentClass (--method lca), or the default "
            "method with its default settings."
        )
    if not 2 <= (k := model.n_clusters_) <= _MOST_CLUSTERS:
        raise ValueError(
            f"The model has {counted(k, 'cluster')}, but covariates and outcomes need 2 to "
            f"{_MOST_CLUSTERS}. Fit it with such a number (-k)."
        )
    if all(asked is None or np.size(asked) == 0 for asked in (covariates, outcomes)):
        raise ValueError("Name at least one column in covariates or in outcomes.")
    if not isinstance(reference, Integral) or not 0 <= int(reference) < k:
        raise ValueError(f"reference={reference!r} is no cluster. Use a number from 0 to {k - 1}.")


def _are_frequencies(model: Any, weights: Array) -> bool:
    if (stated := getattr(model, "weight_type", "auto")) != "auto":
        return stated == "frequency"
    return are_frequency_weights(weight_marks(weights).sum(axis=1))


def _is_withheld(errors: Misclassification, used: Array, anonymous: bool) -> bool:
    """Whether a cluster has too few of these rows. The correction mixes all clusters' figures."""
    sizes = np.bincount(errors.labels[used], minlength=len(errors.matrix))
    return not sizes.all() or (anonymous and bool(suppressed(sizes).any()))


def _note(text: str) -> Record:
    return "notes", (text,)


def _too_few_rows(names: list[Hashable]) -> Record:
    return _note(f"No figures for {listed(names)}: too few rows of a cluster have an answer.")


def _outcome_records(
    errors: Misclassification, variable: Variable, anonymous: bool
) -> Iterator[Record]:
    answered, y, k = ~np.isnan(variable.values), variable.indicators(), len(errors.matrix)
    by_cluster = np.eye(k)[errors.labels].T * errors.weights * answered
    class_sizes = by_cluster.sum(axis=1) @ errors.inverse
    if _is_withheld(errors, answered, anonymous) or class_sizes.min() <= 0:
        yield _too_few_rows([variable.name])
        return
    if np.ptp(variable.values[answered]) == 0:
        raise ValueError(f"The outcome {variable.name!r} has one value. Leave it out.")
    means, covariance = class_means(errors, y, answered)
    assigned = by_cluster @ y / by_cluster.sum(axis=1, keepdims=True)
    by_level = covariance.reshape(*means.shape, *means.shape)
    ends = (0, 1) if variable.levels else (-np.inf, np.inf)
    # An exact weighted share of one person would give their weight away.
    shown = np.round if anonymous and variable.levels else lambda figures, _: figures
    for place, level in enumerate(variable.levels or [None]):
        mean, variance = means[:, place], by_level[:, place, :, place]
        for c in range(k):
            estimate, se, low, high = _with_interval(mean[c], variance[c, c])
            estimate, low, high, plain = np.clip([estimate, low, high, assigned[c, place]], *ends)
            estimate, *others = shown([estimate, low, high, plain], 2)
            yield "outcomes", (variable.name, level, c, estimate, shown(se, 3), *others)
        for c, other in combinations(range(k), 2):
            spread = variance[c, c] + variance[other, other] - 2 * variance[c, other]
            figures = _with_interval(mean[c] - mean[other], spread)
            p_value = _p_value(*figures[:2])
            yield "differences", (variable.name, level, c, other, *shown(figures, 2), p_value)

    tested = np.ones(1, bool)
    if variable.levels:  # rare levels are left to the remainder, or else the last one is
        repeats = errors.weights if errors.are_frequencies else np.ones(len(y))
        smallest = class_sizes.min() / class_sizes.sum()
        tested = repeats @ y * smallest >= _MIN_EXPECTED_COUNT
        if (repeats @ y)[~tested].sum() * smallest < _MIN_EXPECTED_COUNT:
            tested[np.flatnonzero(tested)[-1:]] = False
    contrasts = np.kron(np.diff(np.eye(k), axis=0), np.eye(len(tested))[tested])
    test = wald_test(contrasts @ means.ravel(), contrasts @ covariance @ contrasts.T)
    yield "tests", (variable.name, "outcome", int(answered.sum()), *test)


def _logit_records(
    errors: Misclassification, variables: list[Variable], reference: int, anonymous: bool
) -> Iterator[Record]:
    complete = np.isnan([variable.values for variable in variables]).sum(axis=0) == 0
    if _is_withheld(errors, complete, anonymous):
        yield _too_few_rows([variable.name for variable in variables])
        return
    by_variable = [_terms(variable, complete) for variable in variables]
    terms = {term: x for of_variable in by_variable for term, x in of_variable.items()}
    others = np.delete(np.arange(len(errors.matrix)), reference).tolist()
    limits.refuse_above(len(terms) * len(others), _MOST_COEFFICIENTS, "coefficients")
    x = np.column_stack(list(terms.values()))
    _refuse_collinear(x[complete], list(terms))
    estimates, covariance = class_logit(errors, x, complete, reference)
    variances = np.diag(covariance).reshape(estimates.shape)
    for place, term in enumerate([INTERCEPT, *terms]):
        for row, cluster in enumerate(others):
            estimate, se, *interval = _with_interval(estimates[row, place], variances[row, place])
            with np.errstate(over="ignore"):
                odds = np.exp([estimate, *interval])
            yield "covariates", (term, cluster, estimate, se, _p_value(estimate, se), *odds)

    owners = np.repeat(np.arange(-1, len(variables)), [1, *map(len, by_variable)])
    for place, variable in enumerate(variables):
        own = np.tile(owners == place, len(others))
        test = wald_test(estimates.ravel()[own], covariance[np.ix_(own, own)])
        yield "tests", (variable.name, "covariate", int(complete.sum()), *test)
    if n_lacking := int(np.sum(~complete)):
        yield _note(f"The logit leaves out {counted(n_lacking, 'row')} with a blank covariate.")
    if unbounded := np.array(list(terms), object)[np.isnan(estimates[:, 1:]).any(axis=0)].tolist():
        yield _note(
            f"No finite odds ratio for {listed(unbounded)}, since a class has next to no members "
            "at some of its values. Merge levels in a codebook, or leave the column out."
        )


def _terms(variable: Variable, complete: Array) -> dict[Hashable, Array]:
    """A number, or an indicator for each level but the one that they are compared with."""
    x = variable.indicators()
    if np.ptp(variable.values[complete]) == 0:
        raise ValueError(
            f"The covariate {variable.name!r} has one value in the rows that have all covariates. "
            "Leave it out."
        )
    if variable.levels is None:
        return {variable.name: x[:, 0]}
    counts = x[complete].sum(axis=0)
    base = int(np.argmax(np.minimum(counts, LEAST_BASE)))
    return {
        f"{variable.name} = {level} (vs {variable.levels[base]})": x[:, place]
        for place, level in enumerate(variable.levels)
        if place != base and counts[place]
    }


def _refuse_collinear(x: Array, terms: list[Hashable]) -> None:
    correlation = np.atleast_2d(np.corrcoef(x.T))
    for n, term in enumerate(terms, 1):
        if np.linalg.matrix_rank(correlation[:n, :n], 1e-9, hermitian=True) < n:
            raise ValueError(
                f"{term!r} follows from the covariates before it, so their effects cannot be told "
                "apart. Leave one of them out."
            )


def _with_interval(estimate: float, variance: float) -> list[float]:
    se = np.sqrt(np.maximum(variance, 0))
    return [estimate, se, estimate - _Z * se, estimate + _Z * se]


def _p_value(estimate: float, se: float) -> float:
    return float(2 * ndtr(-ratio(np.abs(estimate), np.asarray(se))))
