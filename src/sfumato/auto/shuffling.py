"""Whether a table has any structure that its columns, each shuffled by itself, would lack."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from sfumato.arrays import Array
from sfumato.blocks.codes import Codes
from sfumato.blocks.dense import Dense
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Block, Matrix
from sfumato.blocks.packing import pack
from sfumato.blocks.sparse import Sparse
from sfumato.transforms.neighbours import nearest
from sfumato.transforms.principal_axes import principal_axes

_SHUFFLES = 9
_DEVIATIONS = 4.5  # beyond the shuffled tables' mean; about 1 in 200 gets there by chance
_PLAINLY_MORE = 1.25  # times one shuffled table's top eigenvalue, in a table that is not tiny
_NOT_TINY = 100
_RANK, _PASSES = 12, 5
_CROWD_ROWS, _CROWD = 300, 4


def beats_shuffled(space: Euclidean, rows: Matrix, rng: np.random.Generator) -> bool:
    """Whether the rows pass the shuffled tables clearly, on any of three signs of dependence."""
    signs, by_chance = _signs(space, rows), []
    for _ in range(_SHUFFLES):
        by_chance.append(_signs(space, shuffled(space, rows, rng)))
        if rows.n_rows >= _NOT_TINY and signs[0] > _margin(rows) * np.max(by_chance, axis=0)[0]:
            return True
    mean, deviation = np.mean(by_chance, axis=0), np.std(by_chance, axis=0, ddof=1)
    return bool(np.any(signs > mean + _DEVIATIONS * deviation + 1e-3 * np.abs(mean)))


def _margin(rows: Matrix) -> float:
    return _PLAINLY_MORE + 3 / np.sqrt(rows.n_rows)


def _signs(space: Euclidean, rows: Matrix) -> Array:
    """The top eigenvalue, the length of the top few, and how closely rows crowd along their axes.

    The last finds groups that leave no correlation, such as five blobs in a plane.
    """
    values, axes = principal_axes(space, rows, _RANK, _PASSES)
    some = rows.take(np.arange(0, rows.n_rows, -(-rows.n_rows // _CROWD_ROWS)))
    points = some.with_values(space.project(some, axes).T)
    distances = Euclidean.plain(len(axes)).pairwise(points, points)
    apart = nearest(distances, min(_CROWD + 1, some.n_rows))[1]
    return np.array([values[0], np.linalg.norm(values), -np.sqrt(apart).mean()])


def shuffled(space: Euclidean, rows: Matrix, rng: np.random.Generator) -> Matrix:
    """The rows with each column in an order of its own."""
    counts = not space.features.nominal.any()
    blocks = tuple(_shuffled_block(block, rows.width, counts, rng) for block in rows.blocks)
    return replace(rows, blocks=blocks, blank=None)


def _shuffled_block(block: Block, width: int, counts: bool, rng: np.random.Generator) -> Block:
    if isinstance(block, Dense):
        return replace(block, values=np.ascontiguousarray(rng.permuted(block.values.T, axis=1).T))
    if isinstance(block, Codes):
        cells, n_slots = (
            rng.permuted(block.packed.unpack(), axis=1),
            np.diff(block.packed.slot_starts),
        )
        columns = np.arange(len(cells))
        return replace(block, packed=pack(cells.T, columns, np.zeros_like(columns), n_slots))
    if counts:
        return _shuffled_counts(block.to_csr(width), rng)
    # Columns of very many levels, with one entry each in every row.
    entries = rng.permuted(np.arange(len(block.values)).reshape(block.n_rows, -1), axis=0).ravel()
    return replace(block, values=block.values[entries], features=block.features[entries])


def _shuffled_counts(table: csr_array, rng: np.random.Generator) -> Sparse:
    """Each column moves round the rows, taken in a random order, by a random number of places."""
    n_rows, width = table.shape
    entries = table[rng.permutation(n_rows)].tocoo()
    rows = (entries.row + rng.integers(n_rows, size=width)[entries.col]) % n_rows
    moved = csr_array((entries.data, (rows, entries.col)), table.shape)
    lengths = [np.sqrt(part.multiply(part).sum(axis=1)) for part in (table, moved)]
    if np.allclose(lengths[0][lengths[0] > 0], 1, atol=1e-3):  # as tf-idf leaves them
        moved.data /= np.repeat(np.maximum(lengths[1], 1e-30), np.diff(moved.indptr))
    return Sparse.of(moved)
