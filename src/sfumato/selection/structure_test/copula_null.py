"""What the rows would look like if they were one normal cloud, seen through the table's columns.

Rounding, floors and skew put lumps into a single cloud. So each column here keeps its own values
and gaps, and only the way in which the columns go together is normal: a Gaussian copula.
"""

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.special import factorial, ndtr, ndtri

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.default.preprocessing import WrittenOut
from sfumato.default.sample import Sample
from sfumato.selection.structure_test.constant_sum import Total
from sfumato.transforms.projection import Projection

_ROWS = 3000
_MOST_FEATURES = 250
_SATURATING = 0.1  # the leading axis' share of the variance
_TURNS = 4
_ERROR_SPAN = 2
_TERMS, _NEWTON_STEPS = 9, 4


def narrowed(sample: Sample, top: float, rng: np.random.Generator) -> Sample | None:
    """Some columns of a table that is too wide to draw, if its sums would not be normal.

    A trend, of variance `top`, that fills yes/no or rating columns piles rows up at both its ends.
    It is then so strong that a few columns show it.
    """
    space, features = sample.space, sample.space.features
    if features.width <= _MOST_FEATURES or np.mean(sample.steps > 0) < 0.5:
        return None
    if top < _SATURATING * space.column_variance.sum():
        return None
    part = WrittenOut.at_random(features, sample.rows, _MOST_FEATURES, rng)
    if len(part.columns) < 2:
        return None
    space = Euclidean(part.features, space.weights[part.own])
    return Sample(space, part.matrix(), (), sample.steps[part.own])


def one_cloud(
    projection: Projection, rows: Matrix, totals: list[Total], rng: np.random.Generator
) -> Array:
    """Coordinates (many, rank) of drawn rows, by a `projection` that draws no row in."""
    features, points = projection.space.features, projection(rows).values
    if features.width > _MOST_FEATURES:  # a coordinate then sums so many cells that it is normal
        return points.mean(axis=0) + _normal(np.atleast_2d(np.cov(points.T)), rng)
    table = WrittenOut.of(features, rows)
    values, blank = table.values, table.gaps
    slopes = np.where(features.by_feature(features.nominal), _scores(features, values, points), 1)
    keys = np.where(blank, np.nan, features.by_column(values * slopes)).T
    order, n_answers = np.argsort(keys, axis=1), np.maximum((~blank).sum(axis=0), 1)
    shares = ndtr(_normal(_hidden_correlation(keys, order, n_answers), rng))
    ranks = np.minimum((shares * n_answers).astype(int), n_answers - 1)
    donors = order[np.arange(features.n_columns), ranks]
    for total in totals:
        donors = total.kept(donors, rows.n_rows, rng)
    return projection(table.drawn(donors).matrix()).values


def _scores(features: Features, values: Array, points: Array) -> Array:
    """(features,) an order for each column's levels: along the line that their rows spread on."""
    sizes = np.abs(values).sum(axis=0) + 1e-9
    means = (points - points.mean(axis=0)).T @ values / sizes
    scores = means[0]
    for _ in range(_TURNS):
        lines = features.by_column(means * scores * sizes)
        lines /= np.linalg.norm(lines, axis=0) + 1e-30
        scores = (features.by_feature(lines) * means).sum(axis=0)
    return scores


def _normal(covariance: Array, rng: np.random.Generator) -> Array:
    """With these variances. Negative eigenvalues show how large the errors of `covariance` are.

    Axes no larger than that are left to independent noise, which keeps the others at full size.
    """
    values, vectors = np.linalg.eigh(covariance)
    kept = values > max(-_ERROR_SPAN * values[0], 0)
    kept[-1] = True
    root, variances = vectors[:, kept] * np.sqrt(np.abs(values[kept])), np.diag(covariance)
    shared = np.square(root).sum(axis=1) + 1e-300
    root *= np.sqrt(np.minimum(variances / shared, 1))[:, None]
    drawn = rng.standard_normal((_ROWS, kept.sum()), np.float32) @ root.T.astype(np.float32)
    if not kept.all():
        own = np.sqrt(np.maximum(variances - shared, 0)).astype(np.float32)
        drawn += own * rng.standard_normal(drawn.shape, np.float32)
    return drawn


def _hidden_correlation(keys: Array, order: Array, n_answers: Array) -> Array:
    """The correlations of normal variables that, cut as the columns are, give those of `keys`.

    By Mehler's formula the one is a power series in the other, whose coefficients are products of
    the two columns' Hermite coefficients. `keys` is (columns, rows), with NaN for a gap.
    """
    answered = np.isfinite(keys)
    scores = np.where(answered, keys, 0)
    scores = (scores - (scores.sum(axis=1) / n_answers)[:, None]) * answered
    scores /= np.sqrt(np.square(scores).sum(axis=1) / n_answers + 1e-300)[:, None]
    pairs = answered.astype(np.float32) @ answered.T.astype(np.float32)
    seen = np.clip(scores @ scores.T / np.maximum(pairs, 1), -1, 1)
    shares = (np.arange(512) + 0.5) / 512
    quantiles = np.take_along_axis(order, (shares * n_answers[:, None]).astype(int), axis=1)
    hermite = hermevander(ndtri(shares), _TERMS) / np.sqrt(factorial(np.arange(_TERMS + 1)))
    terms = (np.take_along_axis(scores, quantiles, axis=1) @ hermite[:, 1:] / len(shares)).T
    products, hidden = terms[:, :, None] * terms[:, None], seen
    for _ in range(_NEWTON_STEPS):
        value, slope = np.zeros_like(seen), np.zeros_like(seen)
        for product in products[::-1]:  # Horner's rule
            slope = slope * hidden + value + product
            value = (value + product) * hidden
        hidden = np.clip(hidden - (value - seen) / np.maximum(slope, 0.1), -1, 1)
    np.fill_diagonal(hidden, 1)
    return hidden
