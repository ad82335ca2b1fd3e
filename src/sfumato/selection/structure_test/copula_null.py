"""The null model without clusters: a Gaussian copula with the table's marginal distributions.

Rounding, floor effects and skew put lumps into data that has no clusters. So each simulated column
keeps its real values and missing cells, and only the dependence between columns is Gaussian.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.special import factorial, ndtr, ndtri

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.default.dependence import DenseTable
from sfumato.default.sample import Sample
from sfumato.selection.structure_test.constant_sum import Parts
from sfumato.transforms.projection import Projection

_MAX_COPULA_FEATURES = 250  # the time grows with their square, and a sum of more is normal
_MIN_SATURATING_VARIANCE = 0.1  # the leading axis' fraction of the total
_NOISE_EIGENVALUE_FACTOR = 2  # times the size of the most negative eigenvalue
_HERMITE_TERMS = 9  # later ones matter only for correlations near 1
_ITERATIONS = 4  # of Newton's method and of the power method; both start close to the answer


def copula_null(
    projection: Projection, rows: Matrix, sums: list[Parts], rng: np.random.Generator
) -> Callable[[], Array]:
    """A function that draws a null table's coordinates (rows, rank), with norms not clipped."""
    features, points = projection.space.features, projection(rows).values
    if features.width > _MAX_COPULA_FEATURES:  # a sum of so many cells is normal
        draw_points = _normal_sampler(np.atleast_2d(np.cov(points.T)), rows.n_rows, rng)
        return lambda: points.mean(axis=0) + draw_points()
    table = DenseTable.of(features, rows)
    values, missing = table.values, table.missing
    is_level = features.by_feature(features.nominal)
    slopes = np.where(is_level, _level_scores(features, values, points), 1)
    keys = np.where(missing, np.nan, features.by_column(values * slopes)).T
    order, n_observed = np.argsort(keys, axis=1), np.maximum((~missing).sum(axis=0), 1)
    draw_latent = _normal_sampler(_latent_correlation(keys, order, n_observed), rows.n_rows, rng)

    def draw() -> Array:
        ranks = np.minimum((ndtr(draw_latent()) * n_observed).astype(int), n_observed - 1)
        donors = order[np.arange(features.n_columns), ranks]
        for parts in sums:
            donors = parts.enforce(donors, rng)
        return projection(table.resample(donors).to_matrix()).values

    return draw


def narrow_for_copula(
    sample: Sample, top_eigenvalue: float, rng: np.random.Generator
) -> Sample | None:
    """Random columns of a table that is too wide for the copula, and yet not normal. Else None.

    A trend that saturates yes/no or rating columns piles rows up at both its ends. Such a trend is
    so strong that a few of the columns show it.
    """
    space, features = sample.space, sample.space.features
    if features.width <= _MAX_COPULA_FEATURES or np.mean(sample.spacing > 0) < 0.5:
        return None
    if top_eigenvalue < _MIN_SATURATING_VARIANCE * space.column_variance.sum():
        return None
    table = DenseTable.of_random_columns(features, sample.rows, _MAX_COPULA_FEATURES, rng)
    if len(table.columns) < 2:
        return None
    space = Euclidean(table.features, space.weights[table.feature_indices])
    spacing, ploidy = sample.spacing[table.feature_indices], sample.ploidy[table.columns]
    return Sample(space, table.to_matrix(), (), spacing, ploidy)


def _level_scores(features: Features, values: Array, points: Array) -> Array:
    """A number (features,) that orders each column's levels, which a copula needs.

    It is the level's position on the first principal axis of its column's level means.
    """
    sizes = np.abs(values).sum(axis=0) + 1e-9
    means = (points - points.mean(axis=0)).T @ values / sizes
    scores = means[0]
    for _ in range(_ITERATIONS):
        directions = features.by_column(means * scores * sizes)
        directions /= np.linalg.norm(directions, axis=0) + 1e-30
        scores = (features.by_feature(directions) * means).sum(axis=0)
    return scores


def _normal_sampler(
    covariance: Array, n_rows: int, rng: np.random.Generator
) -> Callable[[], Array]:
    """A function that draws normal rows from an estimated covariance, even an indefinite one.

    Negative eigenvalues show the size of the estimation error. Components no larger than that are
    replaced by independent noise, which keeps the variances and the larger components as they are.
    """
    values, vectors = np.linalg.eigh(covariance)
    kept = values > max(-_NOISE_EIGENVALUE_FACTOR * values[0], 0)
    kept[-1] = True
    loadings, variances = vectors[:, kept] * np.sqrt(np.abs(values[kept])), np.diag(covariance)
    communality = np.square(loadings).sum(axis=1) + 1e-300
    loadings *= np.sqrt(np.minimum(variances / communality, 1))[:, None]
    unique_variance = np.diag(np.maximum(variances - communality, 0))
    values, vectors = np.linalg.eigh(loadings @ loadings.T + unique_variance)
    root = (vectors * np.sqrt(values.clip(0))).T.astype(np.float32)
    return lambda: rng.standard_normal((n_rows, len(root)), np.float32) @ root


def _latent_correlation(keys: Array, order: Array, n_observed: Array) -> Array:
    """The correlations of the normal variables behind `keys` (columns, rows; NaN if missing).

    By Mehler's formula, the observed correlation is a power series in the latent one, whose
    coefficients are products of the two columns' Hermite coefficients. Newton's method inverts it.
    """
    is_observed = np.isfinite(keys)
    scores = np.where(is_observed, keys, 0)
    scores = (scores - (scores.sum(axis=1) / n_observed)[:, None]) * is_observed
    scores /= np.sqrt(np.square(scores).sum(axis=1) / n_observed + 1e-300)[:, None]
    n_pairs = is_observed.astype(np.float32) @ is_observed.T.astype(np.float32)
    observed = np.clip(scores @ scores.T / np.maximum(n_pairs, 1), -1, 1)
    grid = (np.arange(512) + 0.5) / 512
    quantiles = np.take_along_axis(order, (grid * n_observed[:, None]).astype(int), axis=1)
    norms = np.sqrt(factorial(np.arange(_HERMITE_TERMS + 1)))
    hermite = hermevander(ndtri(grid), _HERMITE_TERMS) / norms
    terms = (np.take_along_axis(scores, quantiles, axis=1) @ hermite[:, 1:] / len(grid)).T
    products, latent = terms[:, :, None] * terms[:, None], observed
    for _ in range(_ITERATIONS):
        value, slope = np.zeros_like(observed), np.zeros_like(observed)
        for product in products[::-1]:  # Horner's rule
            slope = slope * latent + value + product
            value = (value + product) * latent
        latent = np.clip(latent - (value - observed) / np.maximum(slope, 0.1), -1, 1)
    np.fill_diagonal(latent, 1)
    return latent
