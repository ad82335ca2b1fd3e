"""ReliefF: how much more a column differs between neighbours across classes than within them.

ReliefF's differences between cells: |a - b| / range for numbers, 0 or 1 for levels.

With levels numbered and numbers divided by their range, both are min(|a - b|, 1).
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sfumato.arrays import Array, owners_of, spans, starts_of
from sfumato.blocks.decoding import cells_of
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import from_panels, to_panels
from sfumato.blocks.simd import LANES, aligned, aligned_zeros, capped_difference, load, splat, store
from sfumato.blocks.sparse import Sparse
from sfumato.engines.data import add_statistics
from sfumato.engines.jit import tight_kernel
from sfumato.engines.threads import parallel_map
from sfumato.transforms.neighbours import nearest

_DISTANCES_AT_A_TIME = 2**19

_MOST_ROWS_STORED, _COLUMNS_WORTH_STORING = 6000, 128


class Relevance(NamedTuple):
    score: Array  # (columns,) mean miss difference less mean hit difference
    error: Array  # (columns,) its standard error over the query rows


def relieff(
    features: Features,
    rows: Matrix,
    labels: Array,
    n_neighbors: int = 10,
    queries: Array | None = None,
) -> Relevance:
    """Score each column against integer `labels`, from the rows `queries` (all by default).

    All rows are candidate neighbours, so the time is proportional to queries x rows x columns.
    Sample weights set the class priors and each query's share.
    """
    _, classes = np.unique(labels, return_inverse=True)
    order = np.argsort(classes, kind="stable")
    queries = np.arange(len(order)) if queries is None else np.sort(np.argsort(order)[queries])
    classes, weights = classes[order], rows.row_weights[order]
    starts, priors = starts_of(np.bincount(classes)), np.bincount(classes, weights) / weights.sum()
    differences = differences_of(features, rows.take(order))
    if len(queries) == len(order):
        differences = differences.for_every_row()

    def moments(batch: slice) -> tuple[Array, Array]:
        own = queries[batch]
        distances = differences.distances(own)
        distances[np.arange(len(own)), own] = np.inf
        found = [
            nearest(distances, min(n_neighbors, stop - start), start, stop)
            for start, stop in pairwise(starts)
        ]
        shares = []
        for label, (_, least) in enumerate(found):
            real = np.isfinite(least)
            as_miss = priors[label] / np.maximum(1 - priors[classes[own]], 1e-300)
            share = np.where(classes[own] == label, -1, as_miss) / np.maximum(real.sum(axis=1), 1)
            shares.append(real * share[:, None])
        neighbours = np.hstack([positions for positions, _ in found])
        return differences.moments(own, neighbours, np.hstack(shares), weights[own])

    longest = max(len(order), features.n_columns // 16)
    size = LANES * int(np.clip(_DISTANCES_AT_A_TIME // (LANES * longest), 1, 4))
    total, squares = add_statistics(parallel_map(moments, spans(len(queries), size)))
    mass = weights[queries].sum()
    score, n_effective = total / mass, mass**2 / np.square(weights[queries]).sum()
    return Relevance(score, np.sqrt(np.maximum(squares / mass - score**2, 0) / n_effective))


def literal_weights(score: Array) -> Array:
    """The paper's rule: clip at 0 and normalise. Equal weights if no column helps."""
    clipped = np.maximum(score, 0)
    return clipped / clipped.sum() if clipped.any() else np.full(len(score), 1 / len(score))


def differences_of(features: Features, rows: Matrix) -> "TableDifferences | SparseDifferences":
    inverse_range = 1 / np.where(features.extent > 0, features.extent, 1)
    if isinstance(block := rows.blocks[0], Sparse) and rows.holds_counts(features):
        table = block.to_csr(rows.width).multiply(inverse_range).tocsr()
        return SparseDifferences(csr_array(table, dtype=np.float32))
    cells = cells_of(rows, features, inverse_range).astype(np.float32, copy=False)
    gappy = np.flatnonzero(np.isnan(cells).any(axis=0)) if rows.has_gaps else np.empty(0, int)
    if not len(gappy):
        return TableDifferences(cells, cells, None)
    expected = np.zeros_like(cells)
    expected[:, gappy] = _expected_differences(features, cells[:, gappy], gappy)
    # The kernel counts 1 for a gap. Two products put the expected difference in its place.
    missing = np.isnan(cells[:, gappy])
    amends = (expected[:, gappy] - 1) * np.where(missing, 0.5, 1)
    return TableDifferences(cells, expected, np.hstack([missing, amends], dtype=np.float32))


def _expected_differences(features: Features, cells: Array, columns: Array) -> Array:
    """Each cell's mean difference from its column's cells; for a gap, the mean of those."""
    missing, nominal = np.isnan(cells), features.nominal[columns]
    counts = np.maximum((~missing).sum(axis=0), 1)
    expected = np.empty(cells.shape)
    levels = features.starts[columns[nominal]] + np.nan_to_num(cells[:, nominal]).astype(np.int64)
    expected[:, nominal] = 1 - features.mean[levels]

    numbers, n_numbers = np.ascontiguousarray(cells.T[~nominal]), counts[~nominal, None]
    order = np.argsort(numbers, axis=1)  # NaN sorts last
    rising = np.nan_to_num(np.take_along_axis(numbers, order, axis=1)).astype(np.float64)
    running, n_up_to = np.cumsum(rising, axis=1), np.arange(1, len(cells) + 1)
    totals = rising * (2 * n_up_to - n_numbers) + running[:, -1:] - 2 * running
    np.put_along_axis(rising, order, totals / n_numbers, axis=1)
    expected[:, ~nominal] = rising.T
    return np.where(missing, (expected * ~missing).sum(axis=0) / counts, expected)


@dataclass(frozen=True)
class TableDifferences:
    cells: Array  # (rows, columns) float32, NaN where missing
    expected: Array  # (rows, columns) difference from a gap; unread if there is none
    amends: Array | None  # (rows, 2 x gappy columns)

    between_all: Array | None = None  # (rows, rows), before amends

    def for_every_row(self) -> "TableDifferences":
        """With each pair measured once instead of twice, if the rows are few and long."""
        n_rows, n_columns = self.cells.shape
        if n_rows > _MOST_ROWS_STORED or n_columns < _COLUMNS_WORTH_STORING:
            return self
        between = np.empty((n_rows, n_rows), np.float32)

        def fill(batch: slice) -> None:
            part = between[batch, batch.start :] = self._measure(batch, batch.start)
            between[batch.start :, batch] = part.T

        parallel_map(fill, spans(n_rows, 4 * LANES))
        return replace(self, between_all=between)

    def _measure(self, queries: Array | slice, first_row: int) -> Array:
        own, others = self.cells[queries], self.cells[first_row:]
        panels = to_panels(own, np.float32)
        totals = aligned((len(panels), len(others), LANES), np.float32)
        _table_distances(others, panels, totals)
        return from_panels(totals, len(own))

    def distances(self, queries: Array) -> Array:
        """Summed differences, shape (queries, rows)."""
        stored = self.between_all
        distances = self._measure(queries, 0) if stored is None else stored[queries]
        if self.amends is not None:
            swapped = np.roll(self.amends[queries], self.amends.shape[1] // 2, axis=1)
            distances += swapped @ self.amends.T
        return distances

    def moments(
        self, queries: Array, neighbours: Array, shares: Array, weights: Array
    ) -> tuple[Array, Array]:
        """By column, the weighted sum over queries of their scores, and of the squares."""
        scores = np.zeros((len(queries), self.cells.shape[1]), np.float32)
        _table_scores(
            self.cells, self.expected, queries, neighbours, shares.astype(np.float32), scores
        )
        weights = (weights / (unit := weights.max())).astype(np.float32)
        return unit * (weights @ scores), unit * (weights @ np.square(scores, out=scores))


@dataclass(frozen=True)
class SparseDifferences:
    table: csr_array

    def for_every_row(self) -> "SparseDifferences":
        return self

    def distances(self, queries: Array) -> Array:
        table, own = self.table, self.table[queries]
        distances = np.empty((len(queries), table.shape[0]), np.float32)
        totals = aligned_zeros((1, table.shape[0], LANES), np.float32)
        for first in range(0, len(queries), LANES):
            batch = own[first : first + LANES]
            panel = aligned_zeros((table.shape[1], LANES), np.float32)
            panel[batch.indices, owners_of(batch.indptr)] = batch.data
            _sparse_distances(table.data, table.indices, table.indptr, panel, totals)
            distances[first : first + LANES] = from_panels(totals, batch.shape[0])
        return distances + abs(own).sum(axis=1)[:, None]

    def moments(
        self, queries: Array, neighbours: Array, shares: Array, weights: Array
    ) -> tuple[Array, Array]:
        n_queries, n_each = neighbours.shape
        pairs = abs(self.table[np.repeat(queries, n_each)] - self.table[neighbours.ravel()])
        starts = np.arange(n_queries + 1) * n_each
        scores = csr_array((shares.ravel(), np.arange(shares.size), starts)) @ pairs
        return weights @ scores, weights @ scores.power(2)


_COLUMNS_IN_CACHE = 1024
_ROWS_TOGETHER = 4  # rows that share each load of the queries


@tight_kernel
def _table_distances(cells: Array, panels: Array, totals: Array) -> None:
    n_rows, n_columns = cells.shape
    one = splat(cells, 1)
    for first in range(0, n_rows, _ROWS_TOGETHER):
        rows = (
            first,
            min(first + 1, n_rows - 1),
            min(first + 2, n_rows - 1),
            min(first + 3, n_rows - 1),
        )
        cells_a, cells_b, cells_c, cells_d = (
            cells[rows[0]],
            cells[rows[1]],
            cells[rows[2]],
            cells[rows[3]],
        )
        for panel in range(len(panels)):
            queries, out = panels[panel], totals[panel]
            a = b = c = d = splat(cells, 0)
            for column in range(n_columns):
                query = load(queries, column * LANES)
                a = a + capped_difference(query, splat(cells, cells_a[column]), one)
                b = b + capped_difference(query, splat(cells, cells_b[column]), one)
                c = c + capped_difference(query, splat(cells, cells_c[column]), one)
                d = d + capped_difference(query, splat(cells, cells_d[column]), one)
            store(out, rows[0] * LANES, a)
            store(out, rows[1] * LANES, b)
            store(out, rows[2] * LANES, c)
            store(out, rows[3] * LANES, d)


@tight_kernel
def _table_scores(
    cells: Array, expected: Array, queries: Array, neighbours: Array, shares: Array, scores: Array
) -> None:
    for first in range(0, cells.shape[1], _COLUMNS_IN_CACHE):
        strip = slice(first, first + _COLUMNS_IN_CACHE)
        for index in range(len(queries)):
            own, own_expected = cells[queries[index]][strip], expected[queries[index]][strip]
            out = scores[index][strip]
            for place in range(neighbours.shape[1]):
                neighbour, share = neighbours[index, place], shares[index, place]
                other, other_expected = cells[neighbour][strip], expected[neighbour][strip]
                for column in range(len(own)):
                    a, b = own[column], other[column]
                    from_a, from_b = own_expected[column], other_expected[column]
                    difference = min(abs(a - b), np.float32(1))
                    out[column] += share * (from_b if a != a else from_a if b != b else difference)


@tight_kernel
def _sparse_distances(
    values: Array, columns: Array, row_starts: Array, panel: Array, totals: Array
) -> None:
    """Distances less the queries' own lengths: only the rows' entries need a visit."""
    zero, no_cap = splat(panel, 0), splat(panel, np.inf)
    for row in range(len(row_starts) - 1):
        total = zero
        for entry in range(row_starts[row], row_starts[row + 1]):
            query = load(panel, columns[entry] * LANES)
            apart = capped_difference(query, splat(panel, values[entry]), no_cap)
            total = total + (apart - capped_difference(query, zero, no_cap))
        store(totals, row * LANES, total)
