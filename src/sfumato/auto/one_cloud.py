"""What the rows would look like if they were one normal cloud, seen through the table's columns.

Rounding, floors and skew put lumps into a single cloud. So each column here keeps its own values
and gaps, and only the way in which the columns go together is normal: a Gaussian copula.
"""

from dataclasses import replace

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.special import factorial, ndtr, ndtri

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.transforms.projection import Projection

_ROWS = 3000
_MOST_FEATURES = 250
_TERMS, _NEWTON_STEPS = 9, 4


def one_cloud(projection: Projection, rows: Matrix, rng: np.random.Generator) -> Array:
    """Coordinates (many, rank) of drawn rows, by a `projection` that draws no row in."""
    if rows.width > _MOST_FEATURES:  # a coordinate then sums so many cells that it is normal
        points = projection(rows).values
        return points.mean(axis=0) + _normal(np.atleast_2d(np.cov(points.T)), rng)
    features, cells = projection.space.features, rows.toarray()
    values = cells[:, : features.width]
    blank = np.zeros((rows.n_rows, features.n_columns), bool)
    if rows.has_gaps:
        blank = cells[:, features.width :] > 0
    # Levels take their order from the leading axis.
    slopes = np.where(features.by_feature(features.nominal), projection.axes[0], 1)
    keys = np.where(blank, np.nan, features.by_column(values * slopes)).T
    order, n_answers = np.argsort(keys, axis=1), np.maximum((~blank).sum(axis=0), 1)
    shares = ndtr(_normal(_hidden_correlation(keys, order, n_answers), rng))
    ranks = np.minimum((shares * n_answers).astype(int), n_answers - 1)
    donors = order[np.arange(features.n_columns), ranks]
    drawn = values[features.by_feature(donors), np.arange(features.width)]
    if rows.has_gaps:
        gaps = blank[np.arange(_ROWS) % rows.n_rows]
        drawn = np.hstack([drawn * ~features.by_feature(gaps), gaps])
    return projection(replace(Matrix.of(drawn), has_gaps=rows.has_gaps)).values


def _normal(covariance: Array, rng: np.random.Generator) -> Array:
    """With these variances, even if `covariance` has negative eigenvalues."""
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(np.maximum(values, 0))
    root *= np.sqrt(np.diag(covariance) / (np.square(root).sum(axis=1) + 1e-300))[:, None]
    return rng.standard_normal((_ROWS, len(root)), np.float32) @ root.T.astype(np.float32)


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
