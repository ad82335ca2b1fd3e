"""The small factor of a product with the encoded table, and the memory layouts it needs.

- The operand is that factor: a few vectors such as cluster centres, principal axes or landmarks.
- A lane is one of those vectors. It takes one lane of a SIMD register.
- A panel is sixteen lanes, interleaved so that one SIMD load gets a feature's value in all of them.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sfumato.arrays import Array, spans
from sfumato.blocks.simd import LANES, aligned, n_panels, transpose
from sfumato.engines.jit import tight_kernel
from sfumato.engines.threads import parallel_map

# On fewer rows a kernel gains next to nothing over NumPy, which need not be compiled first.
FEW_ROWS = 1000
_SPAN = 2**16  # a thread's share of a long transposition


@dataclass(frozen=True)
class Operand:
    """Describes the product `coefficients @ Z.T + squares @ (Z * Z).T + bias[:, None]`.

    With `squares` the product is a squared distance, and the rows' residuals are added to it.
    """

    coefficients: Array  # (lanes, width)
    squares: Array | None = None  # (width,)
    bias: Array | None = None  # (lanes,)
    _forms: dict[Hashable, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def n_lanes(self) -> int:
        return len(self.coefficients)

    def form(self, key: Hashable, build: Callable[[], Any]) -> Any:
        """The result of `build()`, cached under `key` so that all chunks of a pass share it."""
        if key not in self._forms:
            self._forms[key] = build()
        return self._forms[key]

    def panels(self, dtype: DTypeLike) -> tuple[Array, Array]:
        """The coefficients as (panels, width, LANES), and the squares, zero if there are none."""

        def build() -> tuple[Array, Array]:
            squares = np.zeros(self.coefficients.shape[1]) if self.squares is None else self.squares
            return to_panels(self.coefficients, dtype), squares.astype(dtype)

        return self.form(np.dtype(dtype), build)


class CachesOperand:
    """A mixin that caches the operand of a fitted object, which many batches then share."""

    def _build_operand(self, has_missing: bool) -> Operand:
        raise NotImplementedError

    def operand(self, has_missing: bool) -> Operand:
        cached = self.__dict__.setdefault("_operands", {})
        if has_missing not in cached:
            cached[has_missing] = self._build_operand(has_missing)
        return cached[has_missing]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_operands"}


def to_panels(lanes: Array, dtype: DTypeLike) -> Array:
    """Rearrange (lanes, length) as zero-padded (panels, length, LANES)."""
    panels = aligned((n_panels(len(lanes)), lanes.shape[1], LANES), dtype)
    if lanes.shape[1] < FEW_ROWS:
        padding = np.zeros((-len(lanes) % LANES, lanes.shape[1]), lanes.dtype)
        panels.mT[:] = np.concatenate([lanes, padding]).reshape(panels.mT.shape)
    else:
        _copy_in_spans(_interleave, np.ascontiguousarray(lanes, dtype), panels)
    return panels


def from_panels(panels: Array, n_lanes: int) -> Array:
    """Rearrange (panels, length, LANES) as (lanes, length)."""
    if panels.shape[1] < FEW_ROWS:
        return np.ascontiguousarray(panels.mT.reshape(len(panels) * LANES, -1)[:n_lanes])
    lanes = np.empty((n_lanes, panels.shape[1]), panels.dtype)
    _copy_in_spans(_deinterleave, lanes, panels)
    return lanes


def row_major(values: Array) -> Array:
    """`np.ascontiguousarray` for a 2-D array, but faster for a tall one in Fortran order."""
    if (
        values.flags.c_contiguous
        or not values.flags.f_contiguous
        or len(values) < FEW_ROWS
        or values.shape[1] < LANES
    ):
        return np.ascontiguousarray(values)
    result = np.empty(values.shape, values.dtype)
    _transpose(values.T, result)
    return result


def _copy_in_spans(copy: Any, lanes: Array, panels: Array) -> None:
    """Run a copying kernel over the whole length, on several threads if that is long."""
    if lanes.shape[1] <= _SPAN:
        copy(lanes, panels, 0, lanes.shape[1])
    else:
        parallel_map(
            lambda at: copy(lanes, panels, at.start, at.stop), spans(lanes.shape[1], _SPAN)
        )


@tight_kernel
def _interleave(lanes: Array, panels: Array, begin: int, end: int) -> None:
    n_lanes, length = lanes.shape
    vector_end = end - (end - begin) % LANES
    for panel in range(len(panels)):
        first, count = panel * LANES, min(LANES, n_lanes - panel * LANES)
        for start in range(begin, vector_end, LANES):
            at = (panel * length + start) * LANES
            transpose(lanes, (first * length + start, length, count), panels, (at, LANES, LANES))
        for index in range(vector_end, end):
            for lane in range(LANES):
                panels[panel, index, lane] = lanes[first + lane, index] if lane < count else 0


@tight_kernel
def _deinterleave(lanes: Array, panels: Array, begin: int, end: int) -> None:
    n_lanes, length = lanes.shape
    vector_end = end - (end - begin) % LANES
    for panel in range(len(panels)):
        first, count = panel * LANES, min(LANES, n_lanes - panel * LANES)
        for start in range(begin, vector_end, LANES):
            at = (panel * length + start) * LANES
            transpose(panels, (at, LANES, LANES), lanes, (first * length + start, length, count))
        for index in range(vector_end, end):
            for lane in range(count):
                lanes[first + lane, index] = panels[panel, index, lane]


@tight_kernel
def _transpose(lanes: Array, out: Array) -> None:
    n_lanes, length = lanes.shape
    vector_end = length - length % LANES
    for start in range(0, vector_end, LANES):
        for panel in range(0, n_lanes, LANES):
            first = min(panel, n_lanes - LANES)  # the last panel overlaps the one before
            reads = first * length + start, length, LANES
            transpose(lanes, reads, out, (start * n_lanes + first, n_lanes, LANES))
    for index in range(vector_end, length):
        for lane in range(n_lanes):
            out[index, lane] = lanes[lane, index]
