"""Find the rows that would fool the structure test: duplicates, close relatives and outliers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from sfumato.arrays import Array, owners_of, starts_of
from sfumato.blocks.decoding import decode_cells
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix

# Duplicates.
_MAX_COLUMNS_FOR_CHANCE = 40  # with more, no two rows are the same by chance
_MIN_EXPECTED_DUPLICATES = 0.05  # under independence; above that, a row's duplicates are natural
_FREQUENT_COUNT = 10  # a row that occurs so often may be a group in itself,
_FREQUENT_FRACTION = 0.02  # if that is also this fraction of the table
_MIN_FREQUENT_TOTAL = 0.1  # of all rows; from there they are kept even if they fill no cluster
_DUPLICATE_INFLATION = 2.5  # on a test's standard deviations, if all rows are duplicates
_EXPANDED_ROWS = 2000  # drawn from a frequency table

# Relatives and replicates.
_MIN_ROWS = 24  # among fewer, they cannot be told from a small cluster
_N_PROBES = 64  # rows that are compared with all others
_REPLICATE_RATIO = 0.35  # chance gives 0.75 or more, in any number of dimensions
_EXACT_COPY = 1e-4  # of the distance beyond a family; nearer rows differ only by rounding error
_MAX_FAMILY_SIZE = 6  # more rows that are alike may be a cluster
_RELATIVE_Z = 5.0  # standard deviations of the cosine, above that with the nearest non-relative

# Outliers.
_MAX_OUTLIERS = 5  # on each axis
_ROWS_PER_OUTLIER = 100  # over 1% of the rows may be a cluster
_OUTLIER_FACTOR = 2.0  # times as far out as the furthest of the other rows


class DistinctRows(NamedTuple):
    positions: Array  # among the rows given
    inflation: float  # widens a test's margins, for the duplicates that were kept


def deduplicate(space: Euclidean, rows: Matrix, rng: np.random.Generator) -> DistinctRows:
    """Keep each distinct row once, whatever its weight.

    Duplicates stay if chance explains them, as with answers to a few questions, or if they are so
    many that they may be a cluster.
    """
    weights, rows = rows.weights, replace(rows, weights=None)
    # Two random projections serve as a row's hash.
    directions = rng.standard_normal((2, space.features.width)) * np.sqrt(space.weights)
    keys = np.ascontiguousarray(space.project(rows, directions.astype(rows.dtype)).T, np.float64)
    _, first, pattern, counts = np.unique(
        keys.view(np.complex128)[:, 0], return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) == rows.n_rows and weights is None:
        return DistinctRows(np.arange(rows.n_rows), 1.0)
    expected = _expected_duplicates(space, rows)
    if len(first) == rows.n_rows and weights is not None and np.median(expected) > 0.5:
        # Rows that should repeat but never do are a frequency table, with the counts as weights.
        counts = np.round(weights / weights.sum() * _EXPANDED_ROWS).astype(np.int64)
        positions = rng.permutation(owners_of(starts_of(counts)))
        return DistinctRows(positions, 1 + _DUPLICATE_INFLATION)
    frequent = counts[pattern] >= max(_FREQUENT_COUNT, _FREQUENT_FRACTION * rows.n_rows)
    if frequent.mean() < _MIN_FREQUENT_TOTAL:
        lengths = space.lengths(rows)
        frequent &= lengths > np.quantile(lengths[~frequent], 1 - _FREQUENT_FRACTION)
    kept = frequent | (expected > _MIN_EXPECTED_DUPLICATES)
    kept[first] = True
    positions = np.flatnonzero(kept)
    inflation = 1 + _DUPLICATE_INFLATION * (1 - len(first) / len(positions))
    return DistinctRows(positions, inflation)


def find_misleading_rows(space: Euclidean, rows: Matrix, axes: Array) -> Array:
    """Positions of outliers, close relatives and replicates. `axes` are the principal ones."""
    if rows.n_rows < _MIN_ROWS:
        return np.zeros(0, int)
    finders = find_outliers, _find_relatives, _find_replicates
    return np.hstack([find(space, rows, axes) for find in finders])


def find_outliers(space: Euclidean, rows: Matrix, axes: Array) -> Array:
    """Positions of a few rows so far out on a leading axis that they account for that axis."""
    distances = np.abs(space.project(rows, axes))
    max_outliers = min(round(rows.n_rows / _ROWS_PER_OUTLIER), _MAX_OUTLIERS)
    edge = np.partition(distances, -1 - max_outliers, axis=1)[:, -1 - max_outliers, None]
    return np.flatnonzero(np.any(distances > _OUTLIER_FACTOR * edge, axis=0))


def _find_relatives(space: Euclidean, rows: Matrix, axes: Array) -> Array:
    """Positions of rows that are far more similar to an earlier row than unrelated rows are.

    In a wide table such a pair gets a principal axis to itself, so only the rows of high leverage
    on `axes` are compared.
    """
    if space.features.width < rows.n_rows / 4:
        return np.zeros(0, int)
    squares = np.square(space.project(rows, axes))
    leverage = (squares / (squares.sum(axis=1, keepdims=True) + 1e-30)).sum(axis=0)
    candidates = np.argsort(-leverage)[:_N_PROBES]
    norms = np.sqrt(np.maximum(space.lengths(rows), 1e-30))
    cosines = space.inner_products(rows, rows.take(candidates)) / norms / norms[candidates, None]
    ranked = np.sort(cosines, axis=1)
    std = (ranked[:, 3 * rows.n_rows // 4] - ranked[:, rows.n_rows // 4]) / 1.35  # from the IQR
    threshold = ranked[:, -1 - _MAX_FAMILY_SIZE] + _RELATIVE_Z * std
    index, other = np.nonzero(cosines > threshold[:, None])
    return np.unique(np.maximum(candidates[index], other)[candidates[index] != other])


def _find_replicates(space: Euclidean, rows: Matrix, axes: Array) -> Array:
    """Positions of rows that repeat an earlier one but for an error of measurement.

    If there are such, the nearest row to most rows is far nearer than those beyond a family. That
    ratio is compared with the next one, since both are small if the rows lie along lines.
    """
    points = space.project(rows, axes).T
    distances = np.sort(scipy.spatial.distance.cdist(points[:_N_PROBES], points), axis=1)
    ranks = 1, _MAX_FAMILY_SIZE, min(_MAX_FAMILY_SIZE**2, rows.n_rows - 1)
    near, far, further = np.median(distances[:, ranks], axis=0)
    if near <= _EXACT_COPY * far or near * further >= _REPLICATE_RATIO * far * far:
        return np.zeros(0, int)
    return np.unique(
        scipy.spatial.KDTree(points).query_pairs(np.sqrt(near * far), output_type="ndarray")[:, 1]
    )


def _expected_duplicates(space: Euclidean, rows: Matrix) -> Array:
    """How many other rows would equal each row, if the columns were independent."""
    if space.features.n_columns > _MAX_COLUMNS_FOR_CHANCE:
        return np.zeros(rows.n_rows)
    expected = np.full(rows.n_rows, float(rows.n_rows))
    for column in decode_cells(rows, space.features).T:
        _, value, counts = np.unique(column, return_inverse=True, return_counts=True)
        expected *= (counts[value] - 1) / rows.n_rows
    return expected
