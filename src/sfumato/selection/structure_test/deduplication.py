"""The rows that count as evidence: a copy, a close relative or a stray row adds none."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array, owners_of, starts_of
from sfumato.blocks.decoding import cells_of
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix

_NARROW = 40  # columns; beyond that, no two rows are the same by chance
_BY_CHANCE = 0.05  # copies that independent columns would give, from which copies are natural
_MANY_COPIES, _MANY_SHARE = 10, 0.02  # so many copies can be a group in themselves
_COPIED_SHARE = 0.1  # of all rows, from which they count even with no cluster of their own
_COPY_INFLATION = 2.5
_TABULATED_ROWS = 2000
_SUSPECTS, _FAMILY, _CLOSER = 64, 6, 5.0  # rows; rows; deviations
_STRAY_AXES, _MOST_STRAYS, _ROWS_PER_STRAY, _FURTHER = 3, 5, 100, 2.0


class Evidence(NamedTuple):
    positions: Array  # among the rows given
    rows: Matrix  # without weights
    inflation: float  # of a statistic's variance, by copies that may or may not be natural

    def without(self, rows: Array) -> "Evidence":
        kept = np.delete(np.arange(self.rows.n_rows), rows)
        return Evidence(self.positions[kept], self.rows.take(kept), self.inflation)


def without_copies(
    space: Euclidean, rows: Matrix, labels: Array, rng: np.random.Generator
) -> Evidence:
    """Each row once, whatever its weight. But answers to a few questions repeat by nature, and
    many copies can be a cluster. `labels` are those of the first rows."""
    weights, rows = rows.weights, replace(rows, weights=None)
    probes = rng.standard_normal((2, space.features.width)) * np.sqrt(space.weights)
    keys = np.ascontiguousarray(space.project(rows, probes.astype(rows.dtype)).T, np.float64)
    _, first, pattern, counts = np.unique(
        keys.view(np.complex128)[:, 0], return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) == rows.n_rows and weights is None:
        return Evidence(np.arange(rows.n_rows), rows, 1.0)
    expected = _copies_by_chance(space, rows)
    if len(first) == rows.n_rows and weights is not None and np.median(expected) > 0.5:
        # Rows that should repeat and never do are answer patterns, and the weights count them.
        counts = np.round(weights / weights.sum() * _TABULATED_ROWS).astype(np.int64)
        positions = rng.permutation(owners_of(starts_of(counts)))
        return Evidence(positions, rows.take(positions), 1 + _COPY_INFLATION)
    many = counts[pattern] >= max(_MANY_COPIES, _MANY_SHARE * rows.n_rows)
    many &= many.mean() >= _COPIED_SHARE or _fill_a_cluster(many, labels)
    kept = many | (expected > _BY_CHANCE)
    kept[first] = True
    positions = np.flatnonzero(kept)
    inflation = 1 + _COPY_INFLATION * (1 - len(first) / len(positions))
    return Evidence(positions, rows.take(positions), inflation)


def _fill_a_cluster(are_copies: Array, labels: Array) -> bool:
    n_rows = min(len(are_copies), len(labels))
    copies = np.bincount(labels[:n_rows], are_copies[:n_rows])
    return bool(np.any(2 * copies > np.bincount(labels[:n_rows])))


def _copies_by_chance(space: Euclidean, rows: Matrix) -> Array:
    """How many other rows would be the same as each row, were the columns independent."""
    if space.features.n_columns > _NARROW:
        return np.zeros(rows.n_rows)
    expected = np.full(rows.n_rows, float(rows.n_rows))
    for column in cells_of(rows, space.features).T:
        _, value, counts = np.unique(column, return_inverse=True, return_counts=True)
        expected *= (counts[value] - 1) / rows.n_rows
    return expected


def strays(space: Euclidean, rows: Matrix, axes: Array) -> Array:
    """Positions of a few rows that lie far beyond all others on a leading axis, and so make it."""
    if rows.n_rows < 4 * _FAMILY:
        return np.zeros(0, int)
    apart = np.abs(space.project(rows, axes[:_STRAY_AXES]))
    few = min(1 + rows.n_rows // _ROWS_PER_STRAY, _MOST_STRAYS)
    edge = np.partition(apart, -1 - few, axis=1)[:, -1 - few, None]
    return np.flatnonzero(np.any(apart > _FURTHER * edge, axis=0))


def relatives(space: Euclidean, rows: Matrix, axes: Array) -> Array:
    """Positions of rows that are far more like an earlier row than like any beyond a family.

    In a wide table such a pair gets a principal axis of its own, so only the rows that are far
    out along `axes` are compared.
    """
    if space.features.width < rows.n_rows / 4 or rows.n_rows < 4 * _FAMILY:
        return np.zeros(0, int)
    squares = np.square(space.project(rows, axes))
    leverage = (squares / (squares.sum(axis=1, keepdims=True) + 1e-30)).sum(axis=0)
    suspects = np.argsort(-leverage)[:_SUSPECTS]
    lengths = np.sqrt(np.maximum(space.lengths(rows), 1e-30))
    cosines = space.inner_products(rows, rows.take(suspects)) / lengths / lengths[suspects, None]
    ranked = np.sort(cosines, axis=1)
    deviation = (ranked[:, 3 * rows.n_rows // 4] - ranked[:, rows.n_rows // 4]) / 1.35
    usual = ranked[:, -1 - _FAMILY] + _CLOSER * deviation
    suspect, other = np.nonzero(cosines > usual[:, None])
    return np.unique(np.maximum(suspects[suspect], other)[suspects[suspect] != other])
