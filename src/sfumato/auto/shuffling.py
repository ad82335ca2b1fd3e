"""Whether a table has any structure that its columns, each shuffled by itself, would lack."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from sfumato.arrays import Array
from sfumato.auto.recentring import recentred
from sfumato.blocks.codes import Codes
from sfumato.blocks.dense import Dense
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Block, Matrix
from sfumato.blocks.packing import pack
from sfumato.blocks.sparse import Sparse
from sfumato.transforms.neighbours import nearest
from sfumato.transforms.principal_axes import principal_axes

_SHUFFLES, _FIRST_SHUFFLES = 9, 3
_DEVIATIONS = 4.5  # beyond the shuffled tables' mean; about 1 in 200 gets there by chance
_PLAINLY_MORE = 1.25  # times one shuffled table's top eigenvalue, in a table that is not tiny
_NOT_TINY, _GLANCE_ROWS = 100, 300
_RANK, _PASSES = 12, 4
_CROWD_ROWS, _CROWD = 300, 4


def leading_axes(space: Euclidean, rows: Matrix) -> tuple[Array, Array]:
    return principal_axes(space, rows, _RANK, _PASSES)


def beats_shuffled(
    space: Euclidean,
    rows: Matrix,
    leading: tuple[Array, Array],
    inflation: float,
    rng: np.random.Generator,
    centred: Array | None = None,
    may_crowd: bool = False,
) -> bool:
    """Whether the rows pass the shuffled tables clearly, on any of three signs of dependence.

    `leading` is from `leading_axes`. Chance is taken to have `inflation` times its variance.
    `centred` is `Centred.units`. Rows that `may_crowd` on a few points anyway lack the third sign.
    """

    def by_luck(some: Matrix) -> Matrix:
        return recentred(shuffled(space, some, rng), centred)

    def plainly_beats(top: float, n_rows: int) -> bool:
        margin = _PLAINLY_MORE + 3 * np.sqrt(inflation / n_rows)
        return n_rows >= _NOT_TINY and leading[0][0] > margin * top

    if rows.n_rows > 2 * _GLANCE_ROWS:  # fewer rows are quicker, and only raise the eigenvalue
        few = by_luck(rows.take(slice(_GLANCE_ROWS)))
        if plainly_beats(leading_axes(space, few)[0][0], rows.n_rows):
            return True
    n_signs = 2 if may_crowd else 3
    signs, by_chance = _signs(space, rows, *leading)[:n_signs], []
    for count in range(1, _SHUFFLES + 1):
        mixed = by_luck(rows)
        by_chance.append(_signs(space, mixed, *leading_axes(space, mixed))[:n_signs])
        most = np.max(by_chance, axis=0)
        if plainly_beats(most[0], rows.n_rows):
            return True
        if count >= _FIRST_SHUFFLES and np.all(signs <= most + np.std(by_chance, axis=0)):
            return False
    mean, deviation = np.mean(by_chance, axis=0), np.std(by_chance, axis=0, ddof=1)
    return bool(np.any(signs > mean + _DEVIATIONS * inflation * deviation + 1e-3 * np.abs(mean)))


def _signs(space: Euclidean, rows: Matrix, values: Array, axes: Array) -> Array:
    """The top eigenvalue, the length of the top few, and how closely rows crowd along their axes.

    The last finds groups that leave no correlation, such as five blobs in a plane.
    """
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
