"""Several small codes to a byte, eight bytes to a word.

A column's cell is one of its slots. Neighbouring columns form a group whose slots are the digits
of one byte, and eight groups form a tile, which is one 64-bit word for each row.
"""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.arrays import Array, spans, starts_of
from sfumato.engines.jit import tight_kernel
from sfumato.engines.threads import parallel_map

GROUPS_PER_TILE = 8
MAX_SLOTS = 256
# A tile's lookup tables, 8 x 128 cache lines at most, then stay near the first-level cache.
_MAX_GROUP_ENTRIES = 128
_STRIP = 256


@dataclass(frozen=True)
class Packed:
    words: Array  # (tiles, rows) uint64
    slot_starts: Array  # (columns + 1,) each column's slots
    group_starts: Array  # (8 tiles + 1,) each group's columns; spare groups are empty

    @property
    def n_rows(self) -> int:
        return self.words.shape[1]

    def take(self, rows: slice | Array) -> "Packed":
        return replace(self, words=np.ascontiguousarray(self.words[:, rows]))

    def unpack(self) -> Array:
        """Each cell's slot within its column, shape (columns, rows), uint8."""
        cells = np.empty((len(self.slot_starts) - 1, self.n_rows), np.uint8)
        _unpack(self.words, self.slot_starts, self.group_starts, cells)
        return cells


def pack(cells: Array, columns: Array, lows: Array, n_slots: Array, n_planned: int = 0) -> Packed:
    """Pack `cells[:, columns]`, where a cell's slot is its value less `lows`, and NaN is slot 0.

    Batches with the same `n_planned`, in place of their own number of rows, share one layout.
    """
    n_rows = len(cells)
    group_starts, tiles, places = plan_groups(n_slots, n_planned or n_rows)
    words = np.zeros((len(group_starts) // GROUPS_PER_TILE, n_rows), np.uint64)
    parallel_map(
        lambda rows: _pack(cells, columns, lows, tiles, places, rows.start, rows.stop, words),
        spans(n_rows, max(2**21 // len(columns), _STRIP)),
    )
    return Packed(words, starts_of(n_slots), group_starts)


def plan_groups(n_slots: Array, n_rows: int) -> tuple[Array, Array, Array]:
    """The groups' boundaries, and each column's tile and place value within the tile's word."""
    groups, places = np.empty_like(n_slots), np.empty_like(n_slots)
    # Building a group's table must cost less than the lookups that it saves.
    _group(n_slots, min(_MAX_GROUP_ENTRIES, n_rows // 4), groups, places)
    tiles, bytes_in = np.divmod(groups, GROUPS_PER_TILE)
    sizes = np.bincount(groups, minlength=GROUPS_PER_TILE * (tiles[-1] + 1))
    return starts_of(sizes), tiles, places.astype(np.uint64) << (8 * bytes_in).astype(np.uint64)


@tight_kernel
def _group(n_slots: Array, max_entries: int, groups: Array, places: Array) -> None:
    group, entries = 0, 1
    for column in range(len(n_slots)):
        if column > 0 and entries * n_slots[column] > max_entries:
            group, entries = group + 1, 1
        groups[column], places[column] = group, entries
        entries *= n_slots[column]


@tight_kernel
def _pack(
    cells: Array,
    columns: Array,
    lows: Array,
    tiles: Array,
    places: Array,
    first_row: int,
    end_row: int,
    words: Array,
) -> None:
    for start in range(first_row, end_row, _STRIP):
        for index in range(len(columns)):
            source, target = cells[start:, columns[index]], words[tiles[index], start:]
            low, place = lows[index], places[index]
            for row in range(min(_STRIP, end_row - start)):
                cell = source[row]
                slot = np.int64(cell) - low if cell == cell else 0
                target[row] += np.uint64(slot) * place


@tight_kernel
def _unpack(words: Array, slot_starts: Array, group_starts: Array, cells: Array) -> None:
    for group in range(len(group_starts) - 1):
        source = words[group // GROUPS_PER_TILE]
        shift, place = np.uint64(8 * (group % GROUPS_PER_TILE)), 1
        for column in range(group_starts[group], group_starts[group + 1]):
            n_slots, target = slot_starts[column + 1] - slot_starts[column], cells[column]
            # For a byte, multiplying by these and dropping 16 bits is an exact division.
            own, higher = np.uint32(65536 // place + 1), np.uint32(65536 // (place * n_slots) + 1)
            for row in range(len(source)):
                code = np.uint32((source[row] >> shift) & np.uint64(255))
                target[row] = (code * own >> 16) - (code * higher >> 16) * np.uint32(n_slots)
            place *= n_slots
