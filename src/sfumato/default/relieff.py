"""ReliefF (Kononenko, 1994), which scores each column by how well it separates labelled classes.

A row's hits are its nearest neighbours in its class, and its misses are those in each other class.
A column scores high if it differs more between a row and its misses than its hits. Two cells differ
by |a - b| / range for numbers, and by 0 or 1 for levels. With the levels numbered and the numbers
divided by their range, both are min(|a - b|, 1).
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sfumato.arrays import Array, owners_of, spans, starts_of
from sfumato.blocks.decoding import decode_cells
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import from_panels, to_panels
from sfumato.blocks.simd import LANES, aligned, aligned_zeros, capped_difference, load, splat, store
from sfumato.default.profiles import count_block
from sfumato.engines.data import add_statistics
from sfumato.engines.jit import tight_kernel
from sfumato.engines.threads import parallel_map
from sfumato.transforms.neighbours import nearest

N_NEIGHBORS = 10  # as Kononenko (1994) recommends

_DISTANCES_PER_BATCH = 2**19
# All pairwise distances are computed once if the rows are few and wide.
_MAX_PRECOMPUTED_ROWS = 6000
_MIN_PRECOMPUTED_COLUMNS = 128
_COLUMNS_IN_CACHE = 1024
_ROWS_PER_LOAD = 4  # rows that share each load of the queries


class Relevance(NamedTuple):
    score: Array  # (columns,) mean miss difference less mean hit difference
    error: Array  # (columns,) its standard error over the query rows


def relieff(
    features: Features,
    rows: Matrix,
    labels: Array,
    n_neighbors: int = N_NEIGHBORS,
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
    differences = _differences_of(features, rows.take(order))
    if len(queries) == len(order):
        differences = differences.precompute()

    def moments(batch: slice) -> tuple[Array, Array]:
        batch_rows = queries[batch]
        distances = differences.distances(batch_rows)
        distances[np.arange(len(batch_rows)), batch_rows] = np.inf
        by_class = [
            nearest(distances, min(n_neighbors, stop - start), start, stop)
            for start, stop in pairwise(starts)
        ]
        # Hits count negatively, and the misses of a class in proportion to its prior.
        batch_classes, shares = classes[batch_rows], []
        for label, (_, neighbour_distances) in enumerate(by_class):
            exists = np.isfinite(neighbour_distances)
            as_miss = priors[label] / np.maximum(1 - priors[batch_classes], 1e-300)
            share = np.where(batch_classes == label, -1, as_miss)
            shares.append(exists * (share / np.maximum(exists.sum(axis=1), 1))[:, None])
        neighbours = np.hstack([positions for positions, _ in by_class])
        return differences.moments(batch_rows, neighbours, np.hstack(shares), weights[batch_rows])

    longest = max(len(order), features.n_columns // 16)
    size = LANES * int(np.clip(_DISTANCES_PER_BATCH // (LANES * longest), 1, 4))
    total, squares = add_statistics(parallel_map(moments, spans(len(queries), size)))
    mass = weights[queries].sum()
    score, n_effective = total / mass, mass**2 / np.square(weights[queries]).sum()
    return Relevance(score, np.sqrt(np.maximum(squares / mass - score**2, 0) / n_effective))


def paper_weights(score: Array) -> Array:
    """The paper's rule: clip at 0 and normalise. Equal weights if no column helps."""
    clipped = np.maximum(score, 0)
    return clipped / clipped.sum() if clipped.any() else np.full(len(score), 1 / len(score))


def _differences_of(features: Features, rows: Matrix) -> "TableDifferences | SparseDifferences":
    inverse_range = 1 / np.where(features.extent > 0, features.extent, 1)
    if (counts := count_block(features, rows)) is not None:
        table = counts.to_csr(rows.width).multiply(inverse_range).tocsr()
        return SparseDifferences(csr_array(table, dtype=np.float32))
    cells = decode_cells(rows, features, inverse_range).astype(np.float32, copy=False)
    incomplete = (
        np.flatnonzero(np.isnan(cells).any(axis=0)) if rows.has_missing else np.empty(0, int)
    )
    if not len(incomplete):
        return TableDifferences(cells, cells, None)
    expected = np.zeros_like(cells)
    expected[:, incomplete] = _expected_differences(features, cells[:, incomplete], incomplete)
    # The kernel counts 1 for a missing cell. A matrix product corrects that to the expectation.
    missing = np.isnan(cells[:, incomplete])
    corrections = (expected[:, incomplete] - 1) * np.where(missing, 0.5, 1)
    return TableDifferences(cells, expected, np.hstack([missing, corrections], dtype=np.float32))


def _expected_differences(features: Features, cells: Array, columns: Array) -> Array:
    """Each cell's mean difference from the cells of its column; if missing, the mean of those."""
    missing, nominal = np.isnan(cells), features.nominal[columns]
    counts = np.maximum((~missing).sum(axis=0), 1)
    expected = np.empty(cells.shape)
    levels = features.starts[columns[nominal]] + np.nan_to_num(cells[:, nominal]).astype(np.int64)
    expected[:, nominal] = 1 - features.mean[levels]

    numbers, n_numbers = np.ascontiguousarray(cells.T[~nominal]), counts[~nominal, None]
    order = np.argsort(numbers, axis=1)  # NaN sorts last
    ordered = np.nan_to_num(np.take_along_axis(numbers, order, axis=1)).astype(np.float64)
    running, n_up_to = np.cumsum(ordered, axis=1), np.arange(1, len(cells) + 1)
    totals = ordered * (2 * n_up_to - n_numbers) + running[:, -1:] - 2 * running
    np.put_along_axis(ordered, order, totals / n_numbers, axis=1)
    expected[:, ~nominal] = ordered.T
    return np.where(missing, (expected * ~missing).sum(axis=0) / counts, expected)


@dataclass(frozen=True)
class TableDifferences:
    """ReliefF's differences and distances between the rows of a table."""

    cells: Array  # (rows, columns) float32, NaN where missing
    expected: Array  # (rows, columns) expected difference from a missing cell, if there is any
    corrections: Array | None  # (rows, 2 x incomplete columns) factors of a correction
    pairwise: Array | None = None  # (rows, rows) distances, before the corrections

    def precompute(self) -> "TableDifferences":
        """Store all distances if that pays, so that each pair is measured once, not twice."""
        n_rows, n_columns = self.cells.shape
        if n_rows > _MAX_PRECOMPUTED_ROWS or n_columns < _MIN_PRECOMPUTED_COLUMNS:
            return self
        between = np.empty((n_rows, n_rows), np.float32)

        def fill(batch: slice) -> None:
            part = between[batch, batch.start :] = self._measure(batch, batch.start)
            between[batch.start :, batch] = part.T

        parallel_map(fill, spans(n_rows, 4 * LANES))
        return replace(self, pairwise=between)

    def _measure(self, queries: Array | slice, first_row: int) -> Array:
        query_cells, others = self.cells[queries], self.cells[first_row:]
        panels = to_panels(query_cells, np.float32)
        totals = aligned((len(panels), len(others), LANES), np.float32)
        _table_distances(others, panels, totals)
        return from_panels(totals, len(query_cells))

    def distances(self, queries: Array) -> Array:
        """Summed differences, shape (queries, rows)."""
        stored = self.pairwise
        distances = self._measure(queries, 0) if stored is None else stored[queries]
        if self.corrections is not None:
            swapped = np.roll(self.corrections[queries], self.corrections.shape[1] // 2, axis=1)
            distances += swapped @ self.corrections.T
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
    """The same for sparse counts, which have no levels and no missing values."""

    table: csr_array

    def precompute(self) -> "SparseDifferences":
        return self

    def distances(self, queries: Array) -> Array:
        table, query_rows = self.table, self.table[queries]
        distances = np.empty((len(queries), table.shape[0]), np.float32)
        totals = aligned_zeros((1, table.shape[0], LANES), np.float32)
        for first in range(0, len(queries), LANES):
            batch = query_rows[first : first + LANES]
            panel = aligned_zeros((table.shape[1], LANES), np.float32)
            panel[batch.indices, owners_of(batch.indptr)] = batch.data
            _sparse_distances(table.data, table.indices, table.indptr, panel, totals)
            distances[first : first + LANES] = from_panels(totals, batch.shape[0])
        return distances + abs(query_rows).sum(axis=1)[:, None]

    def moments(
        self, queries: Array, neighbours: Array, shares: Array, weights: Array
    ) -> tuple[Array, Array]:
        n_queries, n_each = neighbours.shape
        pairs = abs(self.table[np.repeat(queries, n_each)] - self.table[neighbours.ravel()])
        starts = np.arange(n_queries + 1) * n_each
        scores = csr_array((shares.ravel(), np.arange(shares.size), starts)) @ pairs
        return weights @ scores, weights @ scores.power(2)


@tight_kernel
def _table_distances(cells: Array, panels: Array, totals: Array) -> None:
    """Fill `totals` with the distance from each row of `cells` to each query in `panels`."""
    n_rows, n_columns = cells.shape
    one = splat(cells, 1)
    for first in range(0, n_rows, _ROWS_PER_LOAD):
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
    """Add to `scores` (queries, columns) each neighbour's differences, times its share."""
    for first in range(0, cells.shape[1], _COLUMNS_IN_CACHE):
        strip = slice(first, first + _COLUMNS_IN_CACHE)
        for index in range(len(queries)):
            query, query_expected = cells[queries[index]][strip], expected[queries[index]][strip]
            out = scores[index][strip]
            for rank in range(neighbours.shape[1]):
                neighbour, share = neighbours[index, rank], shares[index, rank]
                other, other_expected = cells[neighbour][strip], expected[neighbour][strip]
                for column in range(len(query)):
                    a, b = query[column], other[column]
                    from_a, from_b = query_expected[column], other_expected[column]
                    difference = min(abs(a - b), np.float32(1))
                    out[column] += share * (from_b if a != a else from_a if b != b else difference)


@tight_kernel
def _sparse_distances(
    values: Array, columns: Array, row_starts: Array, panel: Array, totals: Array
) -> None:
    """Manhattan distances less the queries' norms, so only the rows' entries need a visit."""
    zero, no_cap = splat(panel, 0), splat(panel, np.inf)
    for row in range(len(row_starts) - 1):
        total = zero
        for entry in range(row_starts[row], row_starts[row + 1]):
            query = load(panel, columns[entry] * LANES)
            difference = capped_difference(query, splat(panel, values[entry]), no_cap)
            total = total + (difference - capped_difference(query, zero, no_cap))
        store(totals, row * LANES, total)
