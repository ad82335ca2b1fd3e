"""Clusters in measurements that vary together, where the leading axes show only that variation.

The clusters may then lie apart along directions of little variance. Only the likelihood finds
those, and it can be trusted only if the rows are about normal: otherwise it finds their outliers.
"""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.default.mixture.gaussian import pilot_clustering, run_em_from
from sfumato.default.sample import Sample
from sfumato.engines.data import LocalData
from sfumato.families.gaussian import SphericalGaussian, TiedGaussian, whiten
from sfumato.optimize.collapse import are_all_used
from sfumato.optimize.em import Population, run_em
from sfumato.optimize.initialization import random_classes
from sfumato.transforms.projection import Discriminants

_MOST_COLUMNS, _LEAST_ROWS_EACH = 64, 20
_WELL_ANSWERED = 0.7
_MOST_KURTOSIS = 1.12  # Mardia's, over that of a normal distribution
_MOST_DEPARTURE = 0.01  # a skewness of 1/4
_TOGETHER = 1.15
_LEAST_VARIANCE = 0.01  # of an axis of the standardised columns
_CHANCE_GAIN, _LEAST_GAIN = 1.3, 0.05  # in log-likelihood, for each parameter
_RANDOM_STARTS, _SKIPPED_AXES = 10, (1, 3)
_FIRST_STEPS, _FINALISTS, _STEPS, _TOL = 40, 3, 300, 2e-6


def along_discriminants(
    sample: Sample, view: Array, rng: np.random.Generator
) -> tuple[Discriminants, SphericalGaussian] | None:
    """The axes between the likeliest clusters, and those clusters.

    None unless they are clearly likelier than `view`, the memberships (clusters, rows) so far.
    """
    (n_clusters, n_rows), width = view.shape, sample.space.features.width
    if sample.steps.any() or not 2 <= n_clusters <= width <= _MOST_COLUMNS:
        return None
    rows = sample.rows.take(slice(n_rows))
    identity = np.eye(width, dtype=rows.dtype)
    filling = Discriminants(sample.space, identity, covariance=_covariance(sample.space, rows))
    filled = filling(rows)
    used = np.ones(n_rows, bool) if filled.answered is None else filled.answered > _WELL_ANSWERED
    if used.sum() < _LEAST_ROWS_EACH * width:
        return None
    whole = filled.take(np.flatnonzero(used))
    points, sphering = whiten(whole)
    kurtosis = np.mean(np.square(points.values).sum(axis=1) ** 2) / (width * (width + 2))
    if kurtosis > _MOST_KURTOSIS or not _vary_together(whole.values, view[:, used]):
        return None
    family = TiedGaussian(Euclidean.plain(width))
    best = _likeliest(family, points, view[:, used], rng)
    so_far = run_em_from(family, points, view[None, :, used], 2).objective[0]
    n_parameters = (n_clusters - 1) * width
    if so_far - best.objective[0] < n_parameters:  # Akaike's criterion
        return None
    membership = best.family.memberships(points)
    if not _are_normal(whole.values, membership):
        return None
    (axes,), (within,) = best.family.discriminants()
    axes = axes / np.sqrt(within)[:, None] @ sphering
    projection = replace(filling, axes=axes.astype(rows.dtype))
    noise = float(np.trace(projection.gap_covariance())) / len(axes)
    rounded = SphericalGaussian(Euclidean.plain(len(axes)), n_axes=len(axes), gap_variance=noise)
    rounded = run_em_from(
        rounded, projection(rows.take(np.flatnonzero(used))), membership[None]
    ).family
    # The objective of a single cluster is 0. The less beyond chance the gain, the less it says.
    real_gain = max(-best.objective[0] / n_parameters - _CHANCE_GAIN, _LEAST_GAIN)
    placed, temperature = projection(rows), float(1 + 0.4 / real_gain)
    while temperature > 1 and not are_all_used(
        replace(rounded, temperature=temperature).memberships(placed)
    ):
        temperature = max(temperature / 1.5, 1.0)
    return projection, replace(rounded, temperature=temperature)


def _covariance(space: Euclidean, rows: Matrix) -> Array:
    """Of each two columns, from the rows that have both; then made positive definite."""
    width = space.features.width
    cells = space.project(rows, np.eye(width, dtype=rows.dtype)).astype(float)
    observed = 1 - rows.toarray()[:, width:].T if rows.has_gaps else np.ones_like(cells)
    covariance = cells @ cells.T / np.maximum(observed @ observed.T, 1)
    sizes = np.sqrt(np.diag(covariance)) + 1e-15
    variances, axes = np.linalg.eigh(covariance / sizes / sizes[:, None])
    return (axes * np.maximum(variances, _LEAST_VARIANCE)) @ axes.T * sizes * sizes[:, None]


def _vary_together(cells: Array, view: Array) -> bool:
    """Whether, within the clusters, the leading axis has far more variance than chance gives."""
    offsets = cells - view.T @ (view @ cells / view.sum(axis=1, keepdims=True))
    offsets /= offsets.std(axis=0) + 1e-30
    by_chance = (1 + np.sqrt(cells.shape[1] / len(cells))) ** 2
    return bool(np.linalg.eigvalsh(offsets.T @ offsets / len(cells))[-1] > _TOGETHER * by_chance)


def _are_normal(cells: Array, membership: Array) -> bool:
    """Jarque and Bera's measure of the columns within the clusters, on average."""
    moments = np.zeros((3, cells.shape[1]))
    for own in membership.astype(float):
        offsets = cells - own @ cells / own.sum()
        squares = offsets * offsets
        moments += own @ np.array([squares, squares * offsets, squares * squares]) / len(cells)
    skewness, kurtosis = moments[1] / moments[0] ** 1.5, moments[2] / moments[0] ** 2
    departure = np.mean(skewness**2 / 6 + (kurtosis - 3) ** 2 / 24)
    return bool(departure < _MOST_DEPARTURE + 4 / len(cells))  # chance gives 2 / rows


def _likeliest(
    family: TiedGaussian, points: Matrix, view: Array, rng: np.random.Generator
) -> Population[TiedGaussian]:
    n_clusters = len(view)
    starts = [view, *random_classes(_RANDOM_STARTS, n_clusters, points.n_rows, rng)]
    for skipped in _SKIPPED_AXES:  # the leading axes may be all that the columns share
        if skipped < points.width:
            axes = points.values[:, skipped : skipped + n_clusters - 1]
            starts.append(pilot_clustering(points.with_values(axes), n_clusters))
    found = run_em_from(family, points, np.array(starts), _FIRST_STEPS, _TOL)
    finalists = found.family.take(np.argsort(found.objective)[:_FINALISTS])
    return run_em(LocalData.of(points), finalists, _STEPS, _TOL).best()
