"""The small factor of a product with the rows, laid out once for each kind of block."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sfumato.arrays import Array, spans
from sfumato.blocks.simd import LANES, aligned, n_panels, transpose
from sfumato.engines.jit import tight_kernel
from sfumato.engines.threads import parallel_map

_WORTH_TURNING = 4096
_SPAN = 2**16  # a thread's share of a long transposition


@dataclass(frozen=True)
class Operand:
    """Stands for `coefficients @ Z.T + squares @ (Z * Z).T + bias[:, None]`.

    A lane is one row of `coefficients`: a prototype, an axis or a landmark. With `squares` the
    product is a squared distance, and the rows' residuals are added to it.
    """

    coefficients: Array  # (lanes, width)
    squares: Array | None = None  # (width,)
    bias: Array | None = None  # (lanes,)
    _forms: dict[Hashable, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def n_lanes(self) -> int:
        return len(self.coefficients)

    def form(self, key: Hashable, build: Callable[[], Any]) -> Any:
        """A layout that is built once and shared by all chunks of a pass."""
        if key not in self._forms:
            self._forms[key] = build()
        return self._forms[key]

    def panels(self, dtype: DTypeLike) -> tuple[Array, Array]:
        """The coefficients as (panels, width, LANES), and the squares, zero if there are none."""

        def build() -> tuple[Array, Array]:
            squares = np.zeros(self.coefficients.shape[1]) if self.squares is None else self.squares
            return to_panels(self.coefficients, dtype), squares.astype(dtype)

        return self.form(np.dtype(dtype), build)


class KeepsOperand:
    """For fitted state that multiplies many batches by one operand, laid out only once."""

    def _build_operand(self, has_gaps: bool) -> Operand:
        raise NotImplementedError

    def operand(self, has_gaps: bool) -> Operand:
        kept = self.__dict__.setdefault("_operands", {})
        if has_gaps not in kept:
            kept[has_gaps] = self._build_operand(has_gaps)
        return kept[has_gaps]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_operands"}


def to_panels(lanes: Array, dtype: DTypeLike) -> Array:
    """(lanes, length) to zero-padded (panels, length, LANES)."""
    panels = aligned((n_panels(len(lanes)), lanes.shape[1], LANES), dtype)
    _in_spans(_interleave, np.ascontiguousarray(lanes, dtype), panels)
    return panels


def from_panels(panels: Array, n_lanes: int) -> Array:
    """(panels, length, LANES) to (lanes, length)."""
    lanes = np.empty((n_lanes, panels.shape[1]), panels.dtype)
    _in_spans(_separate, lanes, panels)
    return lanes


def row_major(values: Array) -> Array:
    """A 2-D array in C order. A transposed product is turned faster here than by NumPy."""
    if (
        values.flags.c_contiguous
        or not values.flags.f_contiguous
        or len(values) < _WORTH_TURNING
        or values.shape[1] < LANES
    ):
        return np.ascontiguousarray(values)
    turned = np.empty(values.shape, values.dtype)
    _turn(values.T, turned)
    return turned


def _in_spans(copy: Any, lanes: Array, panels: Array) -> None:
    if lanes.shape[1] <= _SPAN:
        copy(lanes, panels, 0, lanes.shape[1])
    else:
        parallel_map(
            lambda at: copy(lanes, panels, at.start, at.stop), spans(lanes.shape[1], _SPAN)
        )


@tight_kernel
def _interleave(lanes: Array, panels: Array, begin: int, end: int) -> None:
    n_lanes, length = lanes.shape
    whole = end - (end - begin) % LANES
    for panel in range(len(panels)):
        first, count = panel * LANES, min(LANES, n_lanes - panel * LANES)
        for start in range(begin, whole, LANES):
            at = (panel * length + start) * LANES
            transpose(lanes, (first * length + start, length, count), panels, (at, LANES, LANES))
        for index in range(whole, end):
            for lane in range(LANES):
                panels[panel, index, lane] = lanes[first + lane, index] if lane < count else 0


@tight_kernel
def _separate(lanes: Array, panels: Array, begin: int, end: int) -> None:
    n_lanes, length = lanes.shape
    whole = end - (end - begin) % LANES
    for panel in range(len(panels)):
        first, count = panel * LANES, min(LANES, n_lanes - panel * LANES)
        for start in range(begin, whole, LANES):
            at = (panel * length + start) * LANES
            transpose(panels, (at, LANES, LANES), lanes, (first * length + start, length, count))
        for index in range(whole, end):
            for lane in range(count):
                lanes[first + lane, index] = panels[panel, index, lane]


@tight_kernel
def _turn(lanes: Array, out: Array) -> None:
    n_lanes, length = lanes.shape
    whole = length - length % LANES
    for start in range(0, whole, LANES):
        for panel in range(0, n_lanes, LANES):
            first = min(panel, n_lanes - LANES)  # the last panel overlaps the one before
            reads = first * length + start, length, LANES
            transpose(lanes, reads, out, (start * n_lanes + first, n_lanes, LANES))
    for index in range(whole, length):
        for lane in range(n_lanes):
            out[index, lane] = lanes[lane, index]
