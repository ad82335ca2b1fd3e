"""Columns with few distinct values on a card: one bit for each slot of each row."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sfumato.arrays import owners_of
from sfumato.blocks.cuda.bits import Bits, Digits, padded_bytes
from sfumato.blocks.cuda.sparse import DeviceSparse
from sfumato.blocks.packing import GROUPS_PER_TILE, Packed

_FAR = 16


@dataclass(frozen=True)
class DeviceCodes:
    """A cell in slot s adds `values[s]` to feature `features[s]` of its row."""

    bits: Bits  # (rows, slots)
    features: Tensor  # (slots,)
    values: Tensor  # (slots,)

    @staticmethod
    def bytes_for(n_rows: int, n_slots: int) -> int:
        """Of the bits and of their transpose."""
        return n_rows * padded_bytes(n_slots) + n_slots * padded_bytes(n_rows)

    @property
    def n_rows(self) -> int:
        return len(self.bits.planes)

    @property
    def nbytes(self) -> int:
        return self.bytes_for(self.n_rows, len(self.values))

    def take(self, rows: slice) -> "DeviceCodes":
        return replace(self, bits=replace(self.bits, planes=self.bits.planes[rows]))

    def dot(self, coefficients: Tensor, squares: Tensor | None) -> Tensor:
        return self.bits.dot(self._slots.dot(coefficients, squares), self._has_far_slot)

    def sums(self, weights: Tensor, width: int) -> Tensor:
        return self._slots.sums(self.bits.transposed.dot(weights), width)

    @cached_property
    def _has_far_slot(self) -> bool:
        """One far value sets the unit of the fixed point, and must not blur the other rows."""
        return bool(self.values.abs().max() > _FAR)

    @cached_property
    def _slots(self) -> DeviceSparse:
        """The block is its bits times this matrix, (slots, features)."""
        starts = torch.arange(len(self.values) + 1, device=self.values.device)
        return DeviceSparse(self.values, self.features, starts)


def bits_of_packed(packed: Packed, rows: slice, device: torch.device) -> Bits:
    """The rows cross the bus as they are packed, and are spread out on the card."""
    source = packed.words[:, rows].view(np.int64)
    words = torch.empty(source.shape, dtype=torch.int64, device=device)
    if source.flags.c_contiguous:
        words.copy_(torch.from_numpy(source))
    else:  # PyTorch would first gather the tiles into a second copy on the host
        for target, tile in zip(words, source, strict=True):
            target.copy_(torch.from_numpy(tile))
    n_slots, groups = np.diff(packed.slot_starts), owners_of(packed.group_starts)
    bits_before = np.append(0, np.cumsum(np.log2(n_slots)))
    places = np.rint(2 ** (bits_before[:-1] - bits_before[packed.group_starts[groups]]))
    tiles, byte = np.divmod(groups, GROUPS_PER_TILE)
    offsets = tiles * GROUPS_PER_TILE * words.shape[1] + byte
    first_tile = words.view(torch.uint8)[0].view(-1, GROUPS_PER_TILE)
    column = owners_of(packed.slot_starts)
    digits = np.arange(len(column)) - packed.slot_starts[column]
    place_values = places.astype(np.int64)[column]
    return Bits.of(first_tile, Digits(offsets[column], place_values, n_slots[column], digits))
