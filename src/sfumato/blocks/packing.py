"""Bit packing of columns with few distinct values, from arrays or from PLINK's genotype calls.

- A slot is one of the values that a column's cell can take, numbered from 0.
- A group is a run of neighbouring columns whose slots are the mixed-radix digits of one byte. A
  column's place is the place value of its digit.
- A tile is eight groups, stored as one 64-bit word for each row.

`calls` are genotypes as a .bed file stores them: a row of bytes for each variant, with four calls
in a byte from the lowest bits up. The codes 0, 2 and 3 are two, one and no copies of the first
allele, and 1 is missing.
"""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.arrays import Array, spans, starts_of
from sfumato.engines.jit import in_common_form, tight_kernel
from sfumato.engines.threads import parallel_map

GROUPS_PER_TILE = 8
MAX_SLOTS = 256
# This keeps a tile's lookup tables, at most 8 x 128 cache lines, near the size of the L1 cache.
_MAX_GROUP_ENTRIES = 128
_STRIP = 256  # rows that are packed together
_CELLS_AT_A_TIME = 2**22

_BYTE_CODES = np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3
# The slot of each .bed code, by whether the variant is flipped and whether it has missing calls.
_SLOTS = np.array([[[2, 0, 1, 0], [3, 0, 2, 1]], [[0, 0, 1, 2], [1, 0, 2, 3]]], np.uint8)
_FOUR_SLOTS = np.ascontiguousarray(_SLOTS[..., _BYTE_CODES]).view(np.uint32).reshape(4, 256)


@dataclass(frozen=True)
class Packed:
    """Packed cells, with the layout that is needed to read them."""

    words: Array  # (tiles, rows) uint64
    slot_starts: Array  # (columns + 1,) the bounds of each column's slots
    group_starts: Array  # (8 tiles + 1,) the bounds of each group's columns; padding is empty

    @property
    def n_rows(self) -> int:
        return self.words.shape[1]

    def take(self, rows: slice | Array) -> "Packed":
        if isinstance(rows, np.ndarray) and rows.dtype != bool:  # indexing would transpose twice
            return replace(self, words=self.words.take(rows, axis=1))
        return replace(self, words=np.ascontiguousarray(self.words[:, rows]))

    def unpack(self) -> Array:
        """Each cell's slot within its column, shape (columns, rows), uint8."""
        cells = np.empty((len(self.slot_starts) - 1, self.n_rows), np.uint8)
        _unpack(self.words, self.slot_starts, self.group_starts, cells)
        return cells


def pack(cells: Array, columns: Array, lows: Array, n_slots: Array, n_planned: int = 0) -> Packed:
    """Pack `cells[:, columns]`. A cell's slot is its value minus `lows`, and NaN is slot 0.

    The layout depends on the number of rows. Give batches the same `n_planned` to share one.
    """
    n_rows, cells = len(cells), in_common_form(cells)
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
    _assign_groups(n_slots, min(_MAX_GROUP_ENTRIES, n_rows // 4), groups, places)
    tiles, byte = np.divmod(groups, GROUPS_PER_TILE)
    sizes = np.bincount(groups, minlength=GROUPS_PER_TILE * (tiles[-1] + 1))
    return starts_of(sizes), tiles, places.astype(np.uint64) << (8 * byte).astype(np.uint64)


@tight_kernel
def _assign_groups(n_slots: Array, max_entries: int, groups: Array, places: Array) -> None:
    """Fill each group with columns for as long as its lookup table stays within `max_entries`."""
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
            by_place, by_next_place = (
                np.uint32(65536 // place + 1),
                np.uint32(65536 // (place * n_slots) + 1),
            )
            for row in range(len(source)):
                code = np.uint32((source[row] >> shift) & np.uint64(255))
                target[row] = (code * by_place >> 16) - (code * by_next_place >> 16) * np.uint32(
                    n_slots
                )
            place *= n_slots


def bed_codes(calls: Array, rows: Array) -> Array:
    """The two-bit .bed codes of these rows, shape (variants, rows), uint8."""
    return calls[:, rows >> 2] >> (2 * (rows & 3)).astype(np.uint8) & 3


def take_calls(calls: Array, rows: Array) -> Array:
    """The calls of these rows, packed four to a byte again."""
    rows = np.resize(rows, -(-len(rows) // 4) * 4)
    taken = np.empty((len(calls), len(rows) // 4), np.uint8)
    for variants in spans(len(calls), _CELLS_AT_A_TIME // max(len(rows), 1)):
        codes = np.ascontiguousarray(bed_codes(calls[variants], rows)).view("<u4")
        taken[variants] = codes | codes >> 6 | codes >> 12 | codes >> 18
    return taken


def pack_calls(calls: Array, n_rows: int, flipped: Array) -> tuple[Packed, Array]:
    """Pack genotypes without decoding them. Also returns which variants have missing calls.

    A call's slot is its number of copies, of the second allele where `flipped`. In a variant with
    missing calls, those take slot 0 and the counts move up by one.
    """
    has_missing = np.empty(len(calls), bool)
    _find_missing(calls, n_rows, has_missing)
    group_starts, _, places = plan_groups(3 + has_missing.astype(np.int64), n_rows)
    words = np.empty((len(group_starts) // GROUPS_PER_TILE, n_rows), np.uint64)
    kinds = 2 * flipped.astype(np.uint8) + has_missing

    def pack(tiles: slice) -> None:
        fours = np.empty((GROUPS_PER_TILE, calls.shape[1]), np.uint32)
        layout = kinds, places, group_starts[GROUPS_PER_TILE * tiles.start :]
        _pack_calls(calls, *layout, _FOUR_SLOTS, fours, fours.view(np.uint8), words[tiles])

    parallel_map(pack, spans(len(words), _CELLS_AT_A_TIME // (32 * n_rows)))
    return Packed(words, starts_of(3 + has_missing), group_starts), has_missing


@tight_kernel
def _find_missing(calls: Array, n_rows: int, has_missing: Array) -> None:
    last_byte_mask = 0x55 >> 2 * (-n_rows % 4)
    for variant in range(len(calls)):
        packed = calls[variant]
        missing = np.uint8(packed[-1] & ~(packed[-1] >> 1) & last_byte_mask)
        for at in range(len(packed) - 1):
            missing = np.uint8(missing | packed[at] & ~(packed[at] >> 1))
        has_missing[variant] = missing & 0x55 != 0


@tight_kernel
def _pack_calls(
    calls: Array,
    kinds: Array,
    places: Array,
    group_starts: Array,
    four_slots: Array,
    fours: Array,
    singles: Array,
    words: Array,
) -> None:
    """The kernel of `pack_calls`, which converts four rows at a time.

    `fours` is uint32 scratch space in which a group's digits add up. `singles` views it as bytes.
    """
    for tile in range(len(words)):
        for byte in range(GROUPS_PER_TILE):
            group, sums = tile * GROUPS_PER_TILE + byte, fours[byte]
            sums[:] = 0
            for variant in range(group_starts[group], group_starts[group + 1]):
                packed, slots = calls[variant], four_slots[kinds[variant]]
                place = np.uint32(places[variant] >> np.uint64(8 * byte))
                for at in range(len(packed)):
                    sums[at] += slots[packed[at]] * place
        target = words[tile]
        for row in range(len(target)):
            word = np.uint64(0)
            for byte in range(GROUPS_PER_TILE):
                word |= np.uint64(singles[byte, row]) << np.uint64(8 * byte)
            target[row] = word
