"""Columns with few distinct values on a GPU: a one-hot bit matrix, multiplied on tensor cores.

There is one bit for each slot of each row. Each byte is expanded to eight cells in registers, so a
cell costs one bit of memory traffic. The other factor is rounded to 31-bit fixed point and cut into
four signed bytes, its limbs, whose integer products with the bits are exact.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from sfumato.arrays import Array, owners_of
from sfumato.blocks.cuda import COMPILED, OPTIONS, tiles
from sfumato.blocks.cuda.sparse import DeviceSparse
from sfumato.blocks.packing import GROUPS_PER_TILE, Packed

_LANES, _LIMBS = 16, 4
_TILE_ROWS, _TILE_BYTES = 256, 64
# Few registers let two programs share a multiprocessor, so that one loads while the other works.
_LAUNCH = OPTIONS | {"num_warps": 8, "num_stages": 2, "maxnreg": 128}
_BUSY_PROGRAMS = 1024  # fewer would leave parts of a large GPU idle
# Steps of one program: enough to be worth a launch, and too few to overflow int32.
_MIN_STEPS, _MAX_STEPS = 16, 2**14
_STRIP, _TESTED_ROWS = 1024, 64
_OUTLIER = 16  # a larger encoded value needs the precise product


@dataclass(frozen=True)
class DeviceCodes:
    """A cell in slot s adds `values[s]` to feature `features[s]` of its row."""

    bits: "Bits"  # (rows, slots)
    features: Tensor  # (slots,)
    values: Tensor  # (slots,)

    @staticmethod
    def bytes_for(n_rows: int, n_slots: int) -> int:
        """The memory that the bits and their transpose take."""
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
        return self.bits.dot(self._slots.dot(coefficients, squares), self._has_outlier)

    def sums(self, weights: Tensor, width: int) -> Tensor:
        return self._slots.sums(self.bits.transposed.dot(weights), width)

    @cached_property
    def _has_outlier(self) -> bool:
        """Whether an outlier would make the fixed-point unit too coarse for the other rows."""
        return bool(self.values.abs().max() > _OUTLIER)

    @cached_property
    def _slots(self) -> DeviceSparse:
        """The (slots, features) matrix S for which the block is `bits @ S`."""
        starts = torch.arange(len(self.values) + 1, device=self.values.device)
        return DeviceSparse(self.values, self.features, starts)


def bits_of_packed(packed: Packed, rows: slice, device: torch.device) -> "Bits":
    """Upload packed rows as they are, and convert them to one-hot bits on the GPU."""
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


def padded_bytes(n_columns: int) -> int:
    """The bytes in a row of this many bits, rounded up to whole tiles."""
    return _TILE_BYTES * tiles(n_columns, 8 * _TILE_BYTES)


class Digits(NamedTuple):
    """Tests of whether `byte // place % radix == digit`, for a row's byte at `offset`."""

    offset: Array
    place: Array
    radix: Array | int
    digit: Array | int

    def tests(self) -> Array:
        """Rows of offset, step, low and high. A test is `low <= byte * step % 2**24 < high`."""
        step = -(-(2**24) // (self.place * self.radix))
        low = self.digit * self.place * step
        return np.stack([self.offset, step, low, low + self.place * step])


@dataclass(frozen=True)
class Bits:
    """A bit matrix. Cell (i, k) is bit `k // n` of `planes[i, k % n]`, for rows of n bytes.

    Bits past the last column are arbitrary, since the other factor is zero there.
    """

    planes: Tensor  # (rows, bytes) uint8
    n_columns: int

    @classmethod
    def of(cls, cells: Tensor, digits: Digits, transposed: bool = False) -> "Bits":
        """The outcome of each test in `digits` for each row of bytes in `cells`."""
        shape = len(cells), len(digits.offset)
        n_rows, n_columns = shape[::-1] if transposed else shape
        planes = cells.new_empty((n_rows, padded_bytes(n_columns)))
        grid = (tiles(n_rows, _TESTED_ROWS) * (planes.shape[1] // _TILE_BYTES),)
        _find_digits[grid](
            cells, cells.stride(0), torch.from_numpy(digits.tests()).to(cells.device), *shape,
            planes, planes.shape[1], transposed, _TESTED_ROWS, _TILE_BYTES, **OPTIONS,
        )  # fmt: skip
        return cls(planes, n_columns)

    @cached_property
    def transposed(self) -> "Bits":
        """A transposed copy, since the tensor cores need the summed axis to be the packed one."""
        bit, byte = np.divmod(np.arange(self.n_columns), self.planes.shape[1])
        return Bits.of(self.planes, Digits(byte, 1 << bit, 2, 1), transposed=True)

    def dot(self, lanes: Tensor, precise: bool = False) -> Tensor:
        """`lanes @ self.T`: (lanes, columns) to (lanes, rows).

        `lanes` is rounded to 2^-30 of each lane's largest entry. For float64, or if `precise`, a
        second product with the remainder brings that to 2^-60.
        """
        lanes = lanes.contiguous()
        largest = torch.linalg.vector_norm(lanes, torch.inf, dim=1)
        products = self._rounded_dot(lanes, largest, remainder=False)
        if precise or lanes.dtype == torch.float64:
            products += self._rounded_dot(lanes, largest, remainder=True)
        return products

    def _rounded_dot(self, lanes: Tensor, largest: Tensor, remainder: bool) -> Tensor:
        (n_rows, n_bytes), n_lanes = self.planes.shape, len(lanes)
        n_panels, n_steps = tiles(n_lanes, _LANES), n_bytes // _TILE_BYTES
        limbs = lanes.new_empty((n_lanes * _LIMBS, 8 * n_bytes), dtype=torch.int8)
        _cut_limbs[(n_lanes * tiles(8 * n_bytes, _STRIP),)](
            lanes, largest, self.n_columns, limbs, 8 * n_bytes, remainder, _STRIP, **OPTIONS
        )
        n_programs = tiles(n_rows, _TILE_ROWS) * n_panels
        steps = min(max(tiles(n_steps * n_programs, _BUSY_PROGRAMS), _MIN_STEPS), _MAX_STEPS)
        n_parts = tiles(n_steps, steps)
        dtype = lanes.dtype if n_parts == 1 else torch.float64
        parts = lanes.new_empty((n_parts, n_lanes, n_rows), dtype=dtype)
        _multiply[(n_programs, n_parts)](
            self.planes, n_rows, n_bytes, limbs, largest, n_lanes, steps * _TILE_BYTES, parts,
            remainder, _TILE_ROWS, _TILE_BYTES, _LANES, **_LAUNCH,
        )  # fmt: skip
        return parts[0] if n_parts == 1 else parts.sum(dim=0).to(lanes.dtype)


@triton.jit
def _find_digits(
    cells: tl.tensor,
    row_stride: tl.tensor,
    tests: tl.tensor,
    n_rows: tl.tensor,
    n_tests: tl.tensor,
    planes: tl.tensor,
    n_bytes: tl.tensor,
    TRANSPOSED: tl.constexpr,
    ROWS: tl.constexpr,
    BYTES: tl.constexpr,
) -> None:
    program, n_steps = tl.program_id(0), n_bytes // BYTES
    outer = (program // n_steps).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    byte = program % n_steps * BYTES + tl.arange(0, BYTES)[None, :]
    packed = tl.zeros((ROWS, BYTES), tl.int32)
    for bit in range(8):
        inner = (bit * n_bytes + byte).to(tl.int64)
        if TRANSPOSED:
            row, test = tl.minimum(inner, n_rows - 1), tests + tl.minimum(outer, n_tests - 1)
        else:
            row, test = tl.minimum(outer, n_rows - 1), tests + tl.minimum(inner, n_tests - 1)
        step = tl.load(test + n_tests).to(tl.int32)
        low = tl.load(test + 2 * n_tests).to(tl.int32)
        high = tl.load(test + 3 * n_tests).to(tl.int32)
        phase = tl.load(cells + row * row_stride + tl.load(test)).to(tl.int32) * step & 0xFFFFFF
        packed |= ((phase >= low) & (phase < high)).to(tl.int32) << bit
    n_outer = n_tests if TRANSPOSED else n_rows
    tl.store(planes + outer * n_bytes + byte, packed.to(tl.uint8), outer < n_outer)


@triton.jit
def _unit(largest: tl.tensor, REMAINDER: tl.constexpr) -> tl.tensor:
    """The fixed-point unit. It is a power of two, so that counts and halves stay exact."""
    exponent = tl.maximum(largest.to(tl.float64).to(tl.int64, bitcast=True) >> 52, 64)
    return ((exponent - (59 if REMAINDER else 29)) << 52).to(tl.float64, bitcast=True)


@triton.jit
def _cut_limbs(
    lanes: tl.tensor,
    largest: tl.tensor,
    length: tl.tensor,
    limbs: tl.tensor,
    padded: tl.tensor,
    REMAINDER: tl.constexpr,
    STRIP: tl.constexpr,
) -> None:
    """Round `lanes`, or their remainder, to fixed point, and store four signed bytes for each."""
    n_strips = (padded + STRIP - 1) // STRIP
    lane = (tl.program_id(0) // n_strips).to(tl.int64)
    index = tl.program_id(0) % n_strips * STRIP + tl.arange(0, STRIP)
    values = tl.load(lanes + lane * length + index, index < length, 0)
    scaled = values.to(tl.float64) * (1 / _unit(tl.load(largest + lane), False))
    if REMAINDER:
        scaled = (scaled - tl.floor(scaled + 0.5)) * 2**30
    fixed = tl.floor(scaled + 0.5).to(tl.int32)
    for limb in tl.static_range(4):
        tl.store(limbs + (4 * lane + limb) * padded + index, fixed.to(tl.int8), index < padded)
        fixed = (fixed + 128) >> 8


@triton.jit
def _multiply(
    planes: tl.tensor,
    n_rows: tl.tensor,
    n_bytes: tl.tensor,
    limbs: tl.tensor,
    largest: tl.tensor,
    n_lanes: tl.tensor,
    part_bytes: tl.tensor,
    parts: tl.tensor,
    REMAINDER: tl.constexpr,
    ROWS: tl.constexpr,
    BYTES: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Multiply bits by limbs, over one part of the summed axis, and recombine the limbs."""
    n_panels, part = (n_lanes + LANES - 1) // LANES, tl.program_id(1)
    panel = (tl.program_id(0) % n_panels).to(tl.int64)
    row = (tl.program_id(0) // n_panels).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    limb, byte = panel * 4 * LANES + tl.arange(0, 4 * LANES), tl.arange(0, BYTES)
    left = planes + tl.minimum(row, n_rows - 1)[:, None] * n_bytes + byte[None, :]
    right = limbs + tl.minimum(limb, 4 * n_lanes - 1)[None, :] * (8 * n_bytes) + byte[:, None]
    total = tl.zeros((ROWS, 4 * LANES), tl.int32)
    for start in range(part * part_bytes, tl.minimum((part + 1) * part_bytes, n_bytes), BYTES):
        start = tl.multiple_of(start, BYTES)
        packed = tl.load(left + start)
        for bit in tl.static_range(8):
            cells = _plane(packed, bit)
            total = tl.dot(cells, tl.load(right + bit * n_bytes + start), total, out_dtype=tl.int32)
    shifted = total.to(tl.int64) << (8 * (limb % 4))[None, :]
    fixed = tl.sum(tl.reshape(shifted, (ROWS, LANES, 4)), axis=2)
    lane = panel * LANES + tl.arange(0, LANES)
    unit = _unit(tl.load(largest + lane, lane < n_lanes, 1), REMAINDER)
    tl.store(
        parts + (part * n_lanes + lane)[None, :] * n_rows + row[:, None],
        fixed.to(tl.float64) * unit[None, :],
        (lane < n_lanes)[None, :] & (row < n_rows)[:, None],
    )


@triton.jit
def _plane(packed: tl.tensor, BIT: tl.constexpr) -> tl.tensor:
    """One bit of each byte. Assembly handles four bytes at once, which the compiler would not."""
    if COMPILED:
        return tl.inline_asm_elementwise(
            f"shr.b32 $0, $1, {BIT}; and.b32 $0, $0, 0x01010101;",
            "=r,r", [packed], tl.int8, is_pure=True, pack=4,
        )  # fmt: skip
    else:
        return (packed >> BIT & 1).to(tl.int8)
