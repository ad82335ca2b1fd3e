"""Rows with each column in an order of its own.

What is no structure stays as it is: the gaps, the lengths of documents, and constant totals.
"""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.auto.one_topic import one_topic
from sfumato.auto.totals import Total
from sfumato.auto.written_out import WrittenOut
from sfumato.blocks.codes import Codes
from sfumato.blocks.dense import Dense
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Block, Matrix
from sfumato.blocks.packing import pack
from sfumato.blocks.sparse import Sparse
from sfumato.engines.jit import tight_kernel

_MULTIPLIER, _HALF = np.uint64(6364136223846793005), np.uint64(32)  # of Knuth's generator


def shuffled(
    features: Features, rows: Matrix, totals: list[Total], rng: np.random.Generator
) -> Matrix:
    first = rows.blocks[0]
    is_written_out = isinstance(first, Dense) and len(first.features) > features.n_columns
    if totals or is_written_out:
        table = WrittenOut.of(features, rows)
        donors = _donors(table.gaps, rng)
        for total in totals:
            donors = total.kept(donors, rows.n_rows, rng)
        return table.drawn(donors).matrix()
    if isinstance(first, Sparse) and rows.holds_counts(features):
        return replace(rows, blocks=(one_topic(first.to_csr(rows.width), rng),))
    blocks = tuple(
        _shuffled_block(block, features.width, rows.has_gaps, rng) for block in rows.blocks
    )
    return replace(rows, blocks=blocks, blank=None)


def _shuffled_block(block: Block, width: int, has_gaps: bool, rng: np.random.Generator) -> Block:
    if isinstance(block, Dense):
        donors = _donors((block.values == 0) & has_gaps, rng)
        return replace(
            block, values=np.ascontiguousarray(np.take_along_axis(block.values, donors, 0))
        )
    if isinstance(block, Codes):
        cells, starts = block.packed.unpack(), block.packed.slot_starts
        _permute(cells, cells, starts, block.features >= width, *_scratch(block.n_rows, rng))
        columns = np.arange(len(cells))
        return replace(
            block, packed=pack(cells.T, columns, np.zeros_like(columns), np.diff(starts))
        )
    # Columns of very many levels, with one entry each in every row.
    donors = _donors(block.features.reshape(block.n_rows, -1) >= width, rng)
    entries = (donors * donors.shape[1] + np.arange(donors.shape[1])).ravel()
    return replace(block, values=block.values[entries], features=block.features[entries])


def _donors(gaps: Array, rng: np.random.Generator) -> Array:
    """The row that each cell comes from, shape (rows, columns). A gap comes from itself."""
    n_rows, n_columns = gaps.shape
    donors, slots = np.tile(np.arange(n_rows), (n_columns, 1)), gaps.T.astype(np.uint8, order="C")
    starts = np.zeros(n_columns + 1, np.int64)
    _permute(donors, slots, starts, np.array([False, True]), *_scratch(n_rows, rng))
    return donors.T


def _scratch(n_rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
    return np.empty(n_rows, np.uint32), rng.integers(2**63, size=1, dtype=np.uint64)


@tight_kernel
def _permute(
    cells: Array, slots: Array, starts: Array, is_gap: Array, places: Array, seed: Array
) -> None:
    """Fisher and Yates' shuffle of each of `cells` (columns, rows), past the gaps."""
    state = seed[0]
    for column in range(len(cells)):
        own, own_slots, gaps, count = cells[column], slots[column], is_gap[starts[column] :], 0
        for row in range(len(own)):
            if not gaps[own_slots[row]]:
                places[count] = row
                count += 1
                state = state * _MULTIPLIER + np.uint64(1)
                other = places[((state >> _HALF) * np.uint64(count)) >> _HALF]
                own[row], own[other] = own[other], own[row]
