"""Nearest neighbours from a table of distances. Of two at one distance, the earlier is nearer.

Axes along which a row lies near its neighbours.

A sample's coordinates are averaged over its neighbour graph, and a ridge regression then finds
the axes that give those averages. So a new row needs no search for neighbours: only one product.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array

from sfumato.arrays import Array, spans
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.sparse import Sparse
from sfumato.engines.jit import kernel, tight_kernel
from sfumato.engines.threads import parallel_map

_STRIP = 32

_NEIGHBOURS = 30  # the row itself included
_RANK_OFFSET = 2  # neighbour number r, from 0, weighs 1 / (r + offset)
_QUERIES, _DENSE_QUERIES = 128, 96
_DENSE_ROWS, _MOST_PRODUCTS = 3_000, 10**9
_RIDGE_STEPS = 8
_NOISE_RANGE = 0.1, 30.0


def nearest(
    distances: Array, count: int, start: int = 0, stop: int | None = None
) -> tuple[Array, Array]:
    """Positions and distances (queries, count) of the least in each row, nearest first.

    Only columns from `start` to `stop` are candidates. Places that stay empty, for want of finite
    distances, hold position `start` at an infinite distance.
    """
    positions = np.full((len(distances), count), start, np.int64)
    least = np.full((len(distances), count), np.inf, distances.dtype)
    stop = distances.shape[1] if stop is None else min(stop, distances.shape[1])
    _select(np.ascontiguousarray(distances), start, stop, positions, least)
    return positions, least


@tight_kernel
def _select(distances: Array, start: int, stop: int, positions: Array, least: Array) -> None:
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


def affordable_rows(space: Euclidean, rows: Matrix) -> int:
    """How many such rows a graph may have: every pair of them is compared."""
    block = rows.blocks[0]
    if not (isinstance(block, Sparse) and rows.holds_counts(space.features)):
        return _DENSE_ROWS
    shared_terms = np.square(np.bincount(block.features) / rows.n_rows).sum()  # of a pair
    return max(int(np.sqrt(_MOST_PRODUCTS / max(shared_terms, 1))), _DENSE_ROWS // 2)


def neighbour_graph(space: Euclidean, rows: Matrix, most: int) -> csr_array:
    """Symmetric weights (rows, rows) between each row and at most `most` nearest rows."""
    n_rows, count = rows.n_rows, min(_NEIGHBOURS, most, rows.n_rows)
    positions = _nearest_rows(space, rows, count)
    weights = np.tile(1 / (np.arange(count, dtype=np.float32) + _RANK_OFFSET), n_rows)
    graph = csr_array((weights, positions.ravel(), np.arange(n_rows + 1) * count), (n_rows, n_rows))
    graph = graph + graph.T
    # A hub, which is near very many rows, would otherwise pull them all together.
    evened = diags_array(1 / graph.sum(axis=1))
    return evened @ graph @ evened


def averaged(graph: csr_array, points: Array, n_steps: int) -> Array:
    """`points` (rows, rank) after each has taken its neighbours' mean `n_steps` times."""
    walk = diags_array(1 / np.maximum(graph.sum(axis=1), 1e-30)) @ graph
    for _ in range(n_steps):
        points = walk @ points
    return points


def neighbour_noise(graph: csr_array, points: Array) -> float:
    """A ridge penalty that grows as neighbours share less of a row's coordinates `points`.

    The axes then follow what many rows have in common, rather than each row's chance neighbours.
    """
    others = graph - diags_array(graph.diagonal())
    total = max(float(np.vdot(points, points)), 1e-30)
    shared = float(np.vdot(points, averaged(others, points, 1))) / total
    return float(np.clip(2 * ((1 - shared) / max(shared, 1e-9)) ** 2, *_NOISE_RANGE))


def _nearest_rows(space: Euclidean, rows: Matrix, count: int) -> Array:
    """Sparse rows are near by the cosine: by distance, short rows would be near everything."""
    block = rows.blocks[0]
    if not (isinstance(block, Sparse) and rows.holds_counts(space.features)):
        return _nearest_by_distance(space, rows, count)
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
    """A few queries at a time, so that their distances stay in the cache."""
    half_lengths = space.lengths(rows) / 2  # the query's own length changes no order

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
    for query in range(len(out)):
        own = out[query]
        for entry in range(row_starts[query], row_starts[query + 1]):
            value, term = values[entry], terms[entry]
            for other in range(np.uint64(term_starts[term]), np.uint64(term_starts[term + 1])):
                own[np.uint32(term_rows[other])] -= value * term_values[other]


def ridge_axes(space: Euclidean, rows: Matrix, targets: Array, noise: float) -> Array:
    """Axes (rank, features) along which the rows lie near `targets` (rows, rank).

    The penalty is `noise` times a row's mean squared length. Conjugate gradients on the normal
    equations, started from zero, need only the two block products.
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


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)
