"""Take the effects of covariates out of a sample, before the default method looks at it.

Provisional clusters are found along the principal axes, together with the effects. A regression on
those clusters and the covariates then gives the effects on every feature.
"""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.default.adjustment.interactions import (
    Interactions,
    cluster_effects,
    find_interactions,
)
from sfumato.default.adjustment.regression import Regression, fewest_with_best_effects
from sfumato.default.sample import ROWS_PER_CLUSTER, Sample
from sfumato.transforms.adjustment import Adjustment, Design, dense_cells
from sfumato.transforms.projection import Projection

_MAX_DENSE_FEATURES = 2000  # adjusted rows are dense, so wider ones are projected first
_PROJECTED_RANK = 50  # as is usual for cells; it also holds a few dozen topics or populations
_SEARCH_RANK = 20  # axes beyond one for each provisional cluster
_MAX_TERM_AXES = 30  # further axes, for those that the covariates take up
_MOST_CLUSTERS = 20  # provisional ones, while the number is not known
_LEAST_VARIANCE_LEFT = 0.05  # so that a column that only restates a covariate is not inflated
_IMPUTATION_STEPS = 15  # the error halves in each if half of the cells are missing


def adjusted(sample: Sample, n_clusters: int | None = None) -> Sample:
    """The sample without the effects of its rows' covariates, if they have any."""
    if sample.n_levels is None:
        return sample
    design = Design.of(sample.n_levels, sample.rows)
    is_given = n_clusters is not None
    if n_clusters is None:
        n_clusters = int(np.clip(sample.rows.n_rows // ROWS_PER_CLUSTER, 2, _MOST_CLUSTERS))
    features = sample.space.features
    if sample.rows.holds_counts(features) or features.width > _MAX_DENSE_FEATURES:
        rank = max(_PROJECTED_RANK, 2 * n_clusters) + min(len(design.mean), _MAX_TERM_AXES)
        sample = _projected(sample, rank)

    regression = regression_of(sample, design, n_clusters)
    path = regression.path(n_clusters)
    interactions = find_interactions(regression, path)
    if interactions is None:
        resp = regression.responsibilities(path[-1] if is_given else fewest_with_best_effects(path))
    else:
        resp = regression.one_hot(interactions.solution.labels, len(interactions.has_own))
    step = _fit_adjustment(sample, design, regression, resp, interactions)
    return _rescaled(sample, _after(sample, step))


def _rescaled(before: Sample, after: Sample) -> Sample:
    """Scale measurements by what is left of their variance, unless the user chose the scale."""
    if before.projection_only:
        return after
    variance = before.space.features.variance
    left = np.maximum(after.space.features.variance, _LEAST_VARIANCE_LEFT * variance) + 1e-300
    weights = after.space.weights * np.where(after.spacing == 0, variance / left, 1)
    return replace(after, space=replace(after.space, weights=weights))


def regression_of(sample: Sample, design: Design, n_clusters: int) -> Regression:
    """The search rows along their principal axes, with their covariates."""
    rows = sample.search_rows(n_clusters)
    axes = sample.principal_axes(n_clusters + _SEARCH_RANK + min(len(design.mean), _MAX_TERM_AXES))
    points = sample.project_clipped(sample.shrink_unique_variance(axes, rows), rows).rows.values
    weights = (rows.row_weights / rows.row_weights.mean()).astype(points.dtype)
    return Regression(points, design.terms(rows), design.is_level, weights)


def _projected(sample: Sample, rank: int) -> Sample:
    """The sample as principal components, in a random basis.

    Components are uncorrelated, so the test for structure would take them for independent columns.
    """
    axes = sample.principal_axes(rank)
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((len(axes),) * 2))[0]
    projection = Projection(sample.space, rotation.astype(axes.dtype) @ axes)
    ones = np.ones(projection.width)
    plain = replace(sample, space=Euclidean.plain(len(ones)), spacing=0 * ones, ploidy=ones)
    return _after(replace(plain, projection_only=True), projection)


def _after(sample: Sample, step: Projection | Adjustment) -> Sample:
    rows, features = step(sample.rows), sample.space.features
    rows = replace(rows, covariates=sample.rows.covariates, source=None, answered=None)
    cells, observed, _ = dense_cells(features, rows)
    mean = replace(sample.space, features=features).centred_on(rows).features.mean
    known = np.broadcast_to(observed, cells.shape) * rows.row_weights[:, None]
    variance = (np.square(cells - mean) * known).sum(axis=0) / (known.sum(axis=0) + 1e-30)
    features = replace(features, mean=mean, variance=variance)
    if isinstance(step, Projection):
        features = replace(features, extent=np.ptp(cells, axis=0).astype(float))
    return replace(
        sample,
        space=Euclidean(features, sample.space.weights),
        rows=rows,
        transforms=(*sample.transforms, step),
        init_centres=sample.init_centres and step(sample.init_centres),
        projection_only=sample.projection_only or bool(sample.spacing.any()),
    )


def _fit_adjustment(
    sample: Sample,
    design: Design,
    regression: Regression,
    resp: Array,
    interactions: Interactions | None,
) -> Adjustment:
    """The effects on each feature, given the responsibilities of the search rows."""
    features, terms = sample.space.features, regression.terms
    cells, observed, missing = dense_cells(features, sample.first_rows(len(terms)))
    # Effects that no cluster shows stay those of a plain regression.
    everyone = np.ones((1, len(cells)), cells.dtype)
    filled = np.where(observed, cells, features.mean.astype(cells.dtype))
    effects = regression.estimate(everyone, filled, np.zeros((terms.shape[1], features.width)))[1]
    for _ in range(2 if missing is None else _IMPUTATION_STEPS):
        centres, effects = regression.estimate(resp, filled, effects)
        fitted = resp.T @ centres + terms @ effects
        filled = np.where(observed, cells, fitted)
    if interactions is None:
        zeros = np.zeros((1, features.width))
        return Adjustment(features, design, effects[None], zeros, zeros, zeros[0])

    own, offsets = np.zeros((len(resp), *effects.shape), effects.dtype), np.zeros(centres.shape)
    for cluster in np.flatnonzero(interactions.has_own):
        weights = resp[cluster] * regression.weights
        own[cluster] = cluster_effects(terms, filled - fitted, weights)[0]
        offsets[cluster] = -np.average(terms, axis=0, weights=weights) @ own[cluster]
    variance = interactions.squares / regression.points.size + 1e-30
    precisions = sample.space.weights / variance
    return Adjustment(features, design, effects + own, offsets, centres, precisions)
