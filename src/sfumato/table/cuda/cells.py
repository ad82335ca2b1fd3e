"""A dense tensor's columns, sorted into the same parts as those of an array."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sfumato.arrays import Array, spans, starts_of
from sfumato.blocks.cuda.bits import padded_bytes
from sfumato.blocks.cuda.codes import DeviceCodes, bits_of_cells
from sfumato.blocks.cuda.matrix import Streamed, upload
from sfumato.blocks.cuda.sparse import DeviceSparse
from sfumato.blocks.packing import MAX_SLOTS
from sfumato.engines.cuda import chunk_spans, on_host
from sfumato.table.cells import Coded, infinity_error, labels_of, number_slots, span_few_values
from sfumato.table.inputs import Names

_SLAB_CELLS = 2**25
# PyTorch has few operations for the other types.
_WIDER = {torch.bool: torch.uint8, torch.uint16: torch.int32, torch.uint32: torch.int64}


@dataclass(frozen=True)
class Selection:
    """Some columns of a tensor, read a slab at a time so that temporary arrays stay small."""

    table: Tensor
    sources: Array

    def __getitem__(self, marks: Any) -> "Selection":
        return Selection(self.table, self.sources[marks])

    def slabs(self, rows: slice = slice(None)) -> Iterator[tuple[slice, Tensor]]:
        """Each slab with its place among `rows`."""
        table, dtype = self.table[rows], self.table.dtype
        whole = np.array_equal(self.sources, np.arange(table.shape[1]))
        sources = None if whole else upload(self.sources, table.device)
        if dtype == torch.uint64 or (dtype.is_floating_point and dtype.itemsize < 4):
            dtype = torch.float32 if dtype.is_floating_point else torch.float64
        for span in spans(len(table), _SLAB_CELLS // table.shape[1]):
            slab = table[span].to(_WIDER.get(dtype, dtype))
            yield span, slab if sources is None else slab[:, sources]

    def converted(self, convert: Callable[[Tensor], Tensor], dtype: Any, rows: slice) -> Tensor:
        out = self.table.new_empty((rows.stop - rows.start, len(self.sources)), dtype=dtype)
        for span, slab in self.slabs(rows):
            out[span] = convert(slab)
        return out

    def column(self, index: int, rows: slice = slice(None)) -> Tensor:
        cells = self.table[rows, int(self.sources[index])]
        return cells.to(torch.float64 if cells.is_floating_point() else torch.int64)


@dataclass(frozen=True)
class TensorCoded(Coded):
    """`cells(rows)` gives each cell's slot within its column: uint8 if every column's fit."""

    cells: Any
    table: Tensor

    def block(self, features: Array, values: Array) -> Any:
        if np.diff(self.slot_starts).max() <= MAX_SLOTS:
            row_bytes = 2 * padded_bytes(len(values))
        else:
            row_bytes = DeviceSparse.bytes_for(1, len(self.columns), values.itemsize)
        fetch = partial(self._fetch, *(upload(v, self.table.device) for v in (features, values)))
        return Streamed(fetch, slice(0, len(self.table)), row_bytes)

    def _fetch(self, features: Tensor, values: Tensor, rows: slice) -> DeviceCodes | DeviceSparse:
        cells, device = self.cells(rows), self.table.device
        if cells.dtype == torch.uint8:
            return DeviceCodes(bits_of_cells(cells, self.slot_starts), features, values)
        slots = (cells + upload(self.slot_starts[:-1], device)).ravel()
        row_starts = torch.arange(0, len(slots) + 1, cells.shape[1], device=device)
        return DeviceSparse(values[slots], features[slots].int(), row_starts)

    def counts(self, weights: Array | None) -> Array:
        n_slots, n_rows, device = len(self.slots), len(self.table), self.table.device
        block, totals = self.block(np.arange(n_slots), np.ones(n_slots)), np.zeros(n_slots)
        for rows in chunk_spans(n_rows, block.row_bytes, device):
            own = np.ones(rows.stop - rows.start) if weights is None else weights[rows]
            totals += on_host(block.fetch(rows).sums(upload(own[None], device), n_slots)[0])
        return totals


@dataclass(frozen=True)
class Numbers:
    """Columns of numbers, with what one scan shows about each. NaN is missing."""

    columns: Array  # positions in the training table
    cells: Selection
    low: Array
    high: Array
    has_nan: Array
    whole: Array

    def __getitem__(self, marks: Array) -> "Numbers":
        return Numbers(*(values[marks] for values in vars(self).values()))


def parse(
    table: Tensor, columns: Array, discrete: Array, names: Names
) -> tuple[list[Any], Numbers]:
    """The coded parts and the measured columns; `discrete` marks those read as levels."""
    numbers = _scan(columns, Selection(table, columns))
    low, high, discrete = numbers.low, numbers.high, discrete[columns]
    if (infinite := np.isinf(low) | np.isinf(high)).any():
        raise infinity_error(names, int(columns[infinite][0]))
    small = span_few_values(low, high, numbers.has_nan, discrete) & numbers.whole
    coded = [_by_value(numbers[small])] if small.any() else []
    return [*coded, *_by_level(numbers[discrete & ~small], names)], numbers[~discrete & ~small]


def _scan(columns: Array, cells: Selection) -> Numbers:
    found = []
    for _, slab in cells.slabs():
        if slab.is_floating_point():
            missing = slab.isnan()
            low, high = slab.masked_fill(missing, np.inf), slab.masked_fill(missing, -np.inf)
            facts = low.amin(0), high.amax(0), missing.any(0), (slab.floor() < slab).any(0)
        else:
            never = slab.new_zeros(len(columns))
            facts = slab.amin(0), slab.amax(0), never, never
        found.append(torch.stack(facts))
    lows, highs, has_nan, broken = on_host(torch.stack(found, dim=1).double())
    low, high = lows.min(axis=0), highs.max(axis=0)
    low, high = np.where(low > high, np.nan, [low, high])
    return Numbers(columns, cells, low, high, has_nan.any(axis=0), ~broken.any(axis=0))


def _by_value(numbers: Numbers) -> TensorCoded:
    _, starts, slots = number_slots(numbers.low, numbers.high, numbers.has_nan)
    table = numbers.cells.table
    low, has_nan = upload(numbers.low, table.device), upload(numbers.has_nan, table.device)

    def slots_of(slab: Tensor) -> Tensor:
        above = slab - low.to(slab.dtype)
        return (above + has_nan).nan_to_num_(0) if slab.is_floating_point() else above

    cells = partial(numbers.cells.converted, slots_of, torch.uint8)
    return TensorCoded(numbers.columns, cells, starts, slots, table)


def _by_level(numbers: Numbers, names: Names) -> Iterator[TensorCoded]:
    levels, slots = [], []
    for index, column in enumerate(numbers.columns.tolist()):
        cells = numbers.cells.column(index)
        levels.append(torch.unique(cells[cells == cells]))
        labels = labels_of(levels[-1], names, column)
        slots.append(labels + [None] * int(numbers.has_nan[index]))
    n_slots = np.array(list(map(len, slots)))
    for dtype, marks in (torch.uint8, n_slots <= MAX_SLOTS), (torch.int32, n_slots > MAX_SLOTS):
        if len(own := np.flatnonzero(marks)):
            find = partial(_positions, numbers.cells[own], [levels[i] for i in own], dtype)
            joined = np.array([slot for index in own for slot in slots[index]], object)
            starts = starts_of(n_slots[own])
            yield TensorCoded(numbers.columns[own], find, starts, joined, numbers.cells.table)


def _positions(cells: Selection, levels: list[Tensor], dtype: Any, rows: slice) -> Tensor:
    """Each cell's place among its column's sorted `levels`; NaN comes after them all."""
    found = []
    for index, own in enumerate(levels):
        column = cells.column(index, rows).contiguous()
        found.append(
            torch.searchsorted(own, column).masked_fill_(column != column, len(own)).to(dtype)
        )
    return torch.stack(found, dim=1)


def gaps_of(numbers: Numbers) -> TensorCoded:
    """The columns as two slots each: observed, and missing."""
    cells, n_columns = numbers.cells, len(numbers.columns)
    missing = partial(cells.converted, torch.isnan, torch.uint8)
    starts, slots = 2 * np.arange(n_columns + 1), np.tile([0.0, 1.0], n_columns)
    return TensorCoded(numbers.columns, missing, starts, slots, cells.table)
