"""`estimates`: a fitted mixture's own figures, as opposed to those of the rows assigned to it."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sfumato.analysis.inference.fit_indices import FitTotals, fit_totals, has_likelihood
from sfumato.analysis.inference.items import Items
from sfumato.analysis.inference.model_tables import Estimates
from sfumato.analysis.inference.residuals import (
    MOST_FEATURES,
    RESIDUAL_FIELDS,
    bivariate_residuals,
)
from sfumato.analysis.inference.standard_errors import (
    MOST_PARAMETERS,
    StandardErrors,
    is_on_boundary,
    normal_pairs,
    spreads,
    standard_errors,
)
from sfumato.analysis.names import shown_names
from sfumato.analysis.profiles import ratio
from sfumato.analysis.scored import ScoredTable, check_table_model, column_names, score_table
from sfumato.analysis.significance import LEVEL
from sfumato.analysis.suppression import LEAST_QUOTED, suppressed
from sfumato.arrays import Array
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.default.preprocessing import Recoded
from sfumato.engines.threads import running
from sfumato.estimators.latent_class import problems_of
from sfumato.families.identification import n_identified
from sfumato.families.latent_class import LatentClasses
from sfumato.families.latent_regression import LatentRegressions
from sfumato.wording import listed, spelled

_Z = -ndtri(LEVEL / 2)
_MOST_ROWS = 50_000  # for standard errors and residuals, which they give to about 1%
_FIGURES = ["estimate", "se", "low", "high"]
_VARIANCE_FIELDS = ["column", "other", "cluster", "estimate", "se"]
_OTHER_ROWS = 1e-4  # a relative change in the log-likelihood that rounding cannot explain
_ADJUSTED = (
    "With adjust_for, the probabilities and means are those at the covariates' average, and "
    "there are no standard errors or residuals."
)


def estimates(
    model: Any, table: Any, sample_weight: Any = None, *, anonymous: bool = False
) -> Estimates:
    """The fit indices, class shares and answer probabilities or means, with standard errors.

    These are the model's parameters, which a paper reports. `describe` and `crosstabs` count the
    rows that are assigned to each cluster, which makes overlapping classes look more distinct.

    Parameters
    ----------
    model : fitted clusterer
        `LatentClass`, or the default method. That has no likelihood of the table, so it gets the
        entropy, the classification table, and shares and means weighted by membership.
    table : DataFrame, array, sparse matrix or Dask collection
        The rows that the model was fitted to. The fit indices are of all of them. Standard errors
        and residuals rest on a sample of at most 50,000.
    sample_weight : array-like of shape (n_rows,), or a column's name, default=None
        The weights of the fit. None takes the model's weight column, if the table has it.
    anonymous : bool, default=False
        Give no level of fewer than 10 rows and no figure of so few, also not by subtraction.

    Returns
    -------
    estimates : Estimates

    Examples
    --------
    >>> import sfumato
    >>> table = sfumato.datasets.make_symptoms()[0].filter(like="Symptom")
    >>> result = sfumato.estimates(sfumato.LatentClass(3, random_state=0).fit(table), table)
    >>> result.shares[["estimate", "se"]].round(2).to_numpy().tolist()
    [[0.48, 0.02], [0.32, 0.02], [0.2, 0.02]]
    """
    check_table_model(model, "estimates")
    if not model.model_.family.gives_probabilities:
        raise ValueError(
            f"The memberships of this {type(model).__name__} are not probabilities, so it has no "
            "estimates. Use LatentClass, or the default method with its default settings."
        )
    with running(model.n_jobs):
        scored = score_table(model, table, sample_weight)
        scored.require_answers()
        return estimates_of(scored, anonymous)


def has_estimates(model: Any) -> bool:
    """Whether a report leads with the model's estimates. A sparse matrix has too many."""
    return has_likelihood(model) and not model.columns_.sparse


def estimates_of(
    scored: ScoredTable, anonymous: bool, terms: Sequence[Hashable] | None = None
) -> Estimates:
    """As `estimates`, for rows that are scored already."""
    model, columns = scored.estimator, scored.columns
    family, totals = model.model_.family, fit_totals(model, scored.table.rows)
    drawn = scored.draw(_MOST_ROWS, np.random.default_rng(0))
    encoded, names = scored.rows.take(drawn), column_names(columns, terms)[columns.used]
    is_lca = has_likelihood(model)
    if is_lca:
        steps, rows = model.model_.transforms, model.model_.apply_transforms(encoded)
        features, means, shares = family.space.features, family.prototypes[0], family.shares[0]
    else:
        recoded = Recoded.of(columns.features, encoded)
        recoded = recoded if columns.sparse else recoded.with_discrete_as_levels(None)
        steps, rows, features = recoded.steps, recoded.rows, recoded.features
        shares = totals.counts.sum(axis=1) / totals.size.n
    mass = scored.membership[drawn].T * encoded.row_weights
    sums, answered = _class_sums(features, rows, mass * (totals.size.n / mass.sum()))
    means = means.astype(float) if is_lca else ratio(sums, answered)

    items, notes = Items.of(columns, names, steps, encoded, anonymous), list(_notes(scored, totals))
    errors = StandardErrors(shares * np.nan, means * np.nan, np.full(1, np.nan))
    variances, residuals = (pd.DataFrame(columns=x) for x in (_VARIANCE_FIELDS, RESIDUAL_FIELDS))
    if isinstance(family, LatentRegressions):
        notes.append(_ADJUSTED)
    elif is_lca and isinstance(family, LatentClasses):
        if obstacle := _why_no_errors(family, totals):
            notes.append(f"There are no standard errors, since {obstacle}.")
        else:
            prior_rows = 0 if isinstance(model.smoothing, str) else model.smoothing
            errors = standard_errors(family, rows, totals.size, answered, prior_rows)
            notes += _notes_on_errors(errors, is_on_boundary(family, answered))
        variances = _variances(family, items, errors)
        if features.width <= MOST_FEATURES:
            n_drawn = totals.size.n * len(drawn) / totals.size.n_rows
            residuals = bivariate_residuals(family, rows, n_drawn, names)
        else:
            notes.append(f"Residuals are given for at most {MOST_FEATURES:,} levels and numbers.")
    if len(drawn) < totals.size.n_rows:
        what = "Standard errors and residuals" if is_lca else "Probabilities and means"
        notes.append(f"{what} rest on a sample of {len(drawn):,} rows.")

    clusters = pd.RangeIndex(len(shares), name="cluster")
    assigned = totals.counts.sum(axis=0)
    by_class = _probabilities(shares, errors.shares, totals.size.n)
    result = Estimates(
        fit=totals.indices,
        shares=pd.DataFrame(by_class, clusters, _FIGURES).reset_index(),
        items=_items(items, features, means, errors.prototypes, answered),
        variances=variances,
        residuals=residuals,
        classification=pd.DataFrame(
            ratio(totals.counts, assigned).T, clusters.rename("assigned"), clusters
        ),
        sample_size=totals.size.n,
        names=shown_names(model),
        notes=notes,
    )
    result.shares["assigned"] = assigned / assigned.sum()
    if anonymous:
        is_assigned = scored.labels[drawn] == np.arange(len(shares))[:, None]
        return _without_few_rows(result, items, features, rows, is_assigned)
    return result


def _class_sums(features: Features, rows: Matrix, mass: Array) -> tuple[Array, Array]:
    """(classes, features) the sums of the features, and the weight of the rows that have each."""
    sums = rows.sums(np.ascontiguousarray(mass, rows.dtype)).astype(float)
    sums, missing = np.split(sums, [features.width], axis=1)
    answered = mass.sum(axis=1, keepdims=True) - (missing if rows.has_missing else 0)
    return sums, features.by_feature(answered + np.zeros(features.n_columns)).clip(0)


def _probabilities(estimate: Array, se: Array, n_rows: Any) -> Array:
    """(..., 4) with Wilson's interval, for the number of rows that would give this standard error.

    It stays within 0 and 1. It is never narrower than for `n_rows` rows of known class.
    """
    variance = (estimate * (1 - estimate)).clip(1e-300)
    spread = _Z**2 * np.maximum(se**2 / variance, ratio(np.ones(1), np.asarray(n_rows)))
    centre = (estimate + spread / 2) / (1 + spread)
    margin = np.sqrt(spread * variance + spread**2 / 4) / (1 + spread)
    low, high = (centre - margin).clip(0, 1), (centre + margin).clip(0, 1)
    return np.stack([estimate.clip(0, 1), se, low, high], axis=-1)


def _items(
    items: Items, features: Features, means: Array, errors: Array, answered: Array
) -> pd.DataFrame:
    estimate, se, k = items.origins + means / items.units, errors / items.units, len(means)
    figures = np.stack([estimate, se, estimate - _Z * se, estimate + _Z * se], axis=-1)
    is_level = ~pd.isna(items.levels)
    figures[:, is_level] = _probabilities(*(x[:, is_level] for x in (estimate, se, answered)))
    frame = pd.DataFrame(figures.transpose(1, 0, 2)[items.order].reshape(-1, 4), columns=_FIGURES)
    shown = items.order.repeat(k)
    frame.insert(0, "cluster", np.tile(np.arange(k), len(items.order)))
    frame.insert(0, "level", pd.Series(items.levels[shown], dtype=object))
    frame.insert(0, "column", items.columns[shown])
    frame["overall"] = (items.origins + features.mean / items.units)[shown]
    frame["sd"] = (np.sqrt(features.variance) / items.units)[shown]
    return frame


def _variances(family: LatentClasses, items: Items, errors: StandardErrors) -> pd.DataFrame:
    (first, second), k = normal_pairs(family), family.n_clusters
    figures = np.array(np.broadcast_arrays(spreads(family), errors.spreads))
    figures /= items.units[first] * items.units[second]
    labels = items.columns[first].repeat(k), items.columns[second].repeat(k)
    fields = *labels, np.tile(np.arange(k), len(first)), *(part.T.ravel() for part in figures)
    return pd.DataFrame(dict(zip(_VARIANCE_FIELDS, fields, strict=True)))


def _why_no_errors(family: LatentClasses, totals: FitTotals) -> str:
    if n_identified(family) < family.n_parameters:
        return "the model is not identified"
    if family.n_parameters >= totals.size.n:
        return "the model has more parameters than the table has rows"
    if family.n_parameters > MOST_PARAMETERS:
        return f"the model has over {MOST_PARAMETERS:,} parameters"
    return ""


def _notes(scored: ScoredTable, totals: FitTotals) -> Iterator[str]:
    model, indices = scored.estimator, totals.indices
    if len(scored.columns.centred):
        yield "Centred columns are given as differences from each row's mean."
    columns = scored.columns
    if len(clipped := columns.used[np.isfinite(columns.all_bounds[:, columns.used]).any(axis=0)]):
        yield (
            f"Outliers in {listed(list(map(columns.name, clipped)))} were clipped, and the figures "
            f"are of the clipped values. To use them as they are, fit with {spelled('keep')}."
        )
    if not has_likelihood(model):
        yield (
            "This model has no likelihood of the table, so its figures are means weighted by "
            "membership. Fit indices and standard errors need LatentClass (--method lca), with no "
            "split or merge."
        )
        return
    yield from problems_of(model)
    if not np.isclose(indices["bic"], model.bic_, _OTHER_ROWS):
        yield (
            "These are not the rows and weights that the model was fitted to. The fit indices are "
            "of these rows, and standard errors do not hold."
        )
    if not model.converged_:
        yield "The fit has not converged. Raise max_iter."
    if scored.columns.sparse:
        yield "The figures are mean counts. A sparse matrix gets no standard errors or residuals."
    elif not isinstance(model.smoothing, str) and model.smoothing:
        yield f"With smoothing={model.smoothing}, these are not maximum-likelihood estimates."
    if totals.size.weight_type == "sampling":
        yield (
            f"The sampling weights are scaled to an effective sample size of {totals.size.n:,.1f}. "
            "Standard errors are robust, but allow for no strata or clustering in the sample."
        )
    if np.isfinite(indices["df"]) and np.isnan(indices["g2"]):
        yield "G² and X² need rows with no missing answer."


def _notes_on_errors(errors: StandardErrors, on_boundary: Array) -> Iterator[str]:
    if on_boundary.any():
        yield (
            "An estimate of 0 or 1 is on the boundary. It is taken as known, so its standard error "
            "is 0, and its interval is too narrow."
        )
    if any(np.isnan(part).any() for part in errors):
        yield "A standard error is blank where the rows do not determine the estimate."


def _without_few_rows(
    result: Estimates, items: Items, features: Features, rows: Matrix, is_assigned: Array
) -> Estimates:
    """Drop the rare levels, blank the figures of a few rows, and round the probabilities."""
    counts, answered = _class_sums(features, rows, is_assigned.astype(float))
    is_hidden = suppressed(is_assigned.sum(axis=1), answered) | (answered < 0.5)
    is_kept = np.ones(features.width, bool)
    for column in np.flatnonzero(features.nominal):
        levels = slice(*features.starts[column : column + 2])
        of_levels = counts[:, levels].sum(axis=0)
        is_kept[levels] = ~suppressed(of_levels) & (of_levels > 0.5)
    lines, variances = result.items.copy(), result.variances.copy()
    lines.loc[is_hidden.T[items.order].ravel(), [*_FIGURES, "overall", "sd"]] = np.nan
    # An exact weighted share of one person would give their weight away.
    decimals = dict.fromkeys([*_FIGURES, "overall", "sd", "assigned"], 2) | {"se": 3}
    is_level = lines["level"].notna()
    lines.loc[is_level] = lines[is_level].round(decimals)
    hidden = pd.MultiIndex.from_frame(lines.loc[lines["estimate"].isna(), ["column", "cluster"]])
    for name in "column", "other":
        is_few = pd.MultiIndex.from_frame(variances[[name, "cluster"]]).isin(hidden)
        variances.loc[is_few, ["estimate", "se"]] = np.nan
    classification = result.classification.round(2)
    classification.loc[suppressed(is_assigned.sum(axis=1))] = np.nan
    note = (
        f"Levels and figures that rest on fewer than {LEAST_QUOTED} rows are withheld, and "
        "probabilities are rounded to two decimals."
    )
    return replace(
        result,
        shares=result.shares.round(decimals),
        items=lines[is_kept[items.order].repeat(len(counts))].reset_index(drop=True),
        variances=variances,
        classification=classification,
        notes=[*result.notes, note],
    )
