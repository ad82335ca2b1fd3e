"""Nearest neighbours, and smoothing of coordinates over a neighbour graph.

To smooth, a sample's coordinates are averaged over its `neighbour_graph`, and `ridge_axes` finds
the linear map that best predicts those averages. So a new row needs a matrix product, and no
search.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array

from sfumato.arrays import Array, spans
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.sparse import Sparse
from sfumato.engines.jit import kernel, tight_kernel
from sfumato.engines.threads import parallel_map
from sfumato.transforms.base import sparse_counts

_STRIP = 32  # distances that `_select` compares at once
_NEIGHBOURS = 30  # the row itself included
_RANK_OFFSET = 2  # neighbour number r, from 0, weighs 1 / (r + offset)
_QUERIES, _DENSE_QUERIES = 128, 96
_DENSE_ROWS, _MOST_PRODUCTS = 3_000, 10**9
_RIDGE_STEPS = 8
_NOISE_RANGE = 0.1, 30.0


def nearest(
    distances: Array, count: int, start: int = 0, stop: int | None = None
) -> tuple[Array, Array]:
    """The indices and values (queries, count) of each row's smallest distances, nearest first.

    Ties go to the lower index. Only columns from `start` to `stop` are candidates. If too few
    distances are finite, the remaining entries hold the index `start` and an infinite distance.
    """
    positions = np.full((len(distances), count), start, np.int64)
    least = np.full((len(distances), count), np.inf, distances.dtype)
    stop = distances.shape[1] if stop is None else min(stop, distances.shape[1])
    _select(np.ascontiguousarray(distances), start, stop, positions, least)
    return positions, least


@tight_kernel
def _select(distances: Array, start: int, stop: int, positions: Array, least: Array) -> None:
    """An insertion sort of each query's smallest distances into `least` and `positions`."""
    last = least.shape[1] - 1
    for query in range(len(distances)):
        kept, where = least[query], positions[query]
        for first in range(start, stop, _STRIP):
            strip, worst = distances[query, first : min(first + _STRIP, stop)], kept[last]
            # Most strips hold nothing nearer, which one vector comparison shows.
            any_nearer = False
            for offset in range(len(strip)):
                any_nearer |= strip[offset] < worst
            if not any_nearer:
                continue
            for offset in range(len(strip)):
                distance, place = strip[offset], last
                if distance < kept[last]:
                    while place > 0 and distance < kept[place - 1]:
                        kept[place], where[place] = kept[place - 1], where[place - 1]
                        place -= 1
                    kept[place], where[place] = distance, first + offset


def max_graph_rows(space: Euclidean, rows: Matrix) -> int:
    """How many rows like these a neighbour graph can afford, given that it compares all pairs."""
    if (block := sparse_counts(rows, space.features)) is None:
        return _DENSE_ROWS
    shared_terms = np.square(np.bincount(block.features) / rows.n_rows).sum()  # of a pair
    return max(int(np.sqrt(_MOST_PRODUCTS / max(shared_terms, 1))), _DENSE_ROWS // 2)


def neighbour_graph(space: Euclidean, rows: Matrix, max_neighbours: int) -> csr_array:
    """A symmetric k-nearest-neighbour graph (rows, rows), with weights that fall by rank."""
    n_rows, count = rows.n_rows, min(_NEIGHBOURS, max_neighbours, rows.n_rows)
    if (block := sparse_counts(rows, space.features)) is None:
        positions = _nearest_by_distance(space, rows, count)
    else:
        positions = _nearest_by_cosine(space, rows, block, count)
    weights = np.tile(1 / (np.arange(count, dtype=np.float32) + _RANK_OFFSET), n_rows)
    graph = csr_array((weights, positions.ravel(), np.arange(n_rows + 1) * count), (n_rows, n_rows))
    graph = graph + graph.T
    # Normalise by degree, or a hub that is near very many rows would merge them all.
    inverse_degrees = diags_array(1 / graph.sum(axis=1))
    return inverse_degrees @ graph @ inverse_degrees


def smooth_over_graph(graph: csr_array, points: Array, n_steps: int) -> Array:
    """Replace each of `points` (rows, rank) by its neighbours' weighted mean, `n_steps` times."""
    walk = diags_array(1 / np.maximum(graph.sum(axis=1), 1e-30)) @ graph
    for _ in range(n_steps):
        points = walk @ points
    return points


def ridge_penalty(graph: csr_array, points: Array) -> float:
    """The relative penalty for `ridge_axes`. It grows as neighbours' `points` agree less.

    With noisy neighbours, the axes then follow what many rows share, and not chance links.
    """
    others = graph - diags_array(graph.diagonal())
    total = max(float(np.vdot(points, points)), 1e-30)
    shared = float(np.vdot(points, smooth_over_graph(others, points, 1))) / total
    return float(np.clip(2 * ((1 - shared) / max(shared, 1e-9)) ** 2, *_NOISE_RANGE))


def _nearest_by_cosine(space: Euclidean, rows: Matrix, block: Sparse, count: int) -> Array:
    """The nearest neighbours of sparse rows. By distance, short rows would be near everything."""
    table = csr_array(block.to_csr(rows.width).multiply(np.sqrt(space.weights)), dtype=np.float32)
    lengths = np.sqrt(table.multiply(table).sum(axis=1))
    table = diags_array(1 / np.where(lengths > 0, lengths, 1)) @ table
    by_term = table.tocsc()

    def find(batch: slice) -> Array:
        distances = np.zeros((batch.stop - batch.start, rows.n_rows), np.float32)
        row_starts = table.indptr[batch.start : batch.stop + 1]
        terms = by_term.data, by_term.indices, by_term.indptr
        _subtract_products(table.data, table.indices, row_starts, *terms, distances)
        positions, least = nearest(distances, count)
        # Rows that share no term are not neighbours.
        return np.where(least < 0, positions, np.arange(batch.start, batch.stop)[:, None])

    return np.vstack(parallel_map(find, spans(rows.n_rows, _QUERIES)))


def _nearest_by_distance(space: Euclidean, rows: Matrix, count: int) -> Array:
    """The nearest neighbours by Euclidean distance, in batches that fit the CPU cache."""
    half_lengths = space.lengths(rows) / 2  # the query's norm does not affect the ranking

    def find(batch: slice) -> Array:
        products = space.inner_products(rows, rows.take(batch))
        return nearest(np.subtract(half_lengths, products, out=products), count)[0]

    return np.vstack(parallel_map(find, spans(rows.n_rows, _DENSE_QUERIES)))


@kernel
def _subtract_products(
    values: Array,
    terms: Array,
    row_starts: Array,
    term_values: Array,
    term_rows: Array,
    term_starts: Array,
    out: Array,
) -> None:
    """`out -= queries @ rows.T`, for queries in CSR form and rows in CSC form."""
    for query in range(len(out)):
        query_out = out[query]
        for entry in range(row_starts[query], row_starts[query + 1]):
            value, term = values[entry], terms[entry]
            for other in range(np.uint64(term_starts[term]), np.uint64(term_starts[term + 1])):
                query_out[np.uint32(term_rows[other])] -= value * term_values[other]


def ridge_axes(space: Euclidean, rows: Matrix, targets: Array, noise: float) -> Array:
    """Ridge regression of `targets` (rows, rank) on the rows. Returns axes (rank, features).

    The penalty is `noise` times the rows' mean squared norm. The normal equations are solved by
    conjugate gradients, which need only products with the rows.
    """
    dtype = rows.dtype
    weights, row_weights = space.weights.astype(dtype), rows.row_weights.astype(dtype)
    penalty = noise * float(space.lengths(rows).mean())
    axes = np.zeros((targets.shape[1], space.features.width), dtype)
    residual = space.combine(rows, np.ascontiguousarray(targets.T, dtype) * row_weights)
    direction, size = residual.copy(), _dots(residual * weights, residual)
    for _ in range(_RIDGE_STEPS):
        scaled = direction * weights
        image = space.combine(rows, space.project(rows, scaled) * row_weights) + penalty * direction
        step = _ratio(size, _dots(scaled, image))
        axes += step * scaled
        residual -= step * image
        size, previous = _dots(residual * weights, residual), size
        direction = residual + _ratio(size, previous) * direction
    return axes


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("lf,lf->l", left, right)[:, None]


def _ratio(numerator: Array, denominator: Array) -> Array:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
