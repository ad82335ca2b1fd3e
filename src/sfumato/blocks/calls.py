"""Genotypes as a .bed file has them: a line of bytes for each variant, and four calls to a byte.

From the lowest bits up, 0, 2 and 3 are two, one and no copies of the first allele. 1 is missing.
"""

import numpy as np

from sfumato.arrays import Array, spans, starts_of
from sfumato.blocks.packing import GROUPS_PER_TILE, Packed, plan_groups
from sfumato.engines.jit import tight_kernel
from sfumato.engines.threads import parallel_map

_CELLS_AT_A_TIME = 2**22
_IN_A_BYTE = np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3
# The slot of each code, by whether the second allele is counted and whether slot 0 is for gaps.
_SLOTS = np.array([[[2, 0, 1, 0], [3, 0, 2, 1]], [[0, 0, 1, 2], [1, 0, 2, 3]]], np.uint8)
_FOUR_SLOTS = np.ascontiguousarray(_SLOTS[..., _IN_A_BYTE]).view(np.uint32).reshape(4, 256)


def codes_of(calls: Array, rows: Array) -> Array:
    """Shape (variants, rows), uint8."""
    return calls[:, rows >> 2] >> (2 * (rows & 3)).astype(np.uint8) & 3


def take_calls(calls: Array, rows: Array) -> Array:
    rows = np.resize(rows, -(-len(rows) // 4) * 4)
    taken = np.empty((len(calls), len(rows) // 4), np.uint8)
    for variants in spans(len(calls), _CELLS_AT_A_TIME // max(len(rows), 1)):
        codes = np.ascontiguousarray(codes_of(calls[variants], rows)).view("<u4")
        taken[variants] = codes | codes >> 6 | codes >> 12 | codes >> 18
    return taken


def pack_calls(calls: Array, n_rows: int, flipped: Array) -> tuple[Packed, Array]:
    """The copies as slots, after one for gaps where a variant has any; and which those are."""
    has_gaps = np.empty(len(calls), bool)
    _find_gaps(calls, n_rows, has_gaps)
    group_starts, _, places = plan_groups(3 + has_gaps.astype(np.int64), n_rows)
    words = np.empty((len(group_starts) // GROUPS_PER_TILE, n_rows), np.uint64)
    kinds = 2 * flipped.astype(np.uint8) + has_gaps

    def pack(tiles: slice) -> None:
        fours = np.empty((GROUPS_PER_TILE, calls.shape[1]), np.uint32)
        plan = kinds, places, group_starts[GROUPS_PER_TILE * tiles.start :]
        _pack(calls, *plan, _FOUR_SLOTS, fours, fours.view(np.uint8), words[tiles])

    parallel_map(pack, spans(len(words), _CELLS_AT_A_TIME // (32 * n_rows)))
    return Packed(words, starts_of(3 + has_gaps), group_starts), has_gaps


@tight_kernel
def _find_gaps(calls: Array, n_rows: int, has_gaps: Array) -> None:
    in_last = 0x55 >> 2 * (-n_rows % 4)
    for variant in range(len(calls)):
        own = calls[variant]
        found = np.uint8(own[-1] & ~(own[-1] >> 1) & in_last)
        for place in range(len(own) - 1):
            found = np.uint8(found | own[place] & ~(own[place] >> 1))
        has_gaps[variant] = found & 0x55 != 0


@tight_kernel
def _pack(
    calls: Array,
    kinds: Array,
    places: Array,
    group_starts: Array,
    four_slots: Array,
    fours: Array,
    singles: Array,
    words: Array,
) -> None:
    """`singles` are the bytes of `fours`, in which a group's digits add up, four rows at once."""
    for tile in range(len(words)):
        for byte in range(GROUPS_PER_TILE):
            group, sums = tile * GROUPS_PER_TILE + byte, fours[byte]
            sums[:] = 0
            for variant in range(group_starts[group], group_starts[group + 1]):
                own, slots = calls[variant], four_slots[kinds[variant]]
                place = np.uint32(places[variant] >> np.uint64(8 * byte))
                for at in range(len(own)):
                    sums[at] += slots[own[at]] * place
        target = words[tile]
        for row in range(len(target)):
            word = np.uint64(0)
            for byte in range(GROUPS_PER_TILE):
                word |= np.uint64(singles[byte, row]) << np.uint64(8 * byte)
            target[row] = word
