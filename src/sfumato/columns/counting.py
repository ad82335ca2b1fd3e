"""Counting the values of columns, in ways that can be merged over partitions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.blocks.packing import Packed
from sfumato.columns.encoding.packing import PackedRows, as_label
from sfumato.columns.encoding.vocabulary import level_keys

_KEPT_AT_EACH_END = 32  # of a column's distinct numbers; missing codes are among these
_SKETCH_SIZE = 4096  # hashes kept to count distinct values, which gives an error of 1.6%


class ValueCounts(NamedTuple):
    """The distinct values of one or more columns, with the number or weight of rows that hold each.

    All columns share three flat arrays, so that very wide tables need no loop over columns.
    """

    columns: Array = np.empty(0, np.int64)
    values: Array = np.empty(0)  # float64 if all are numbers, else objects
    counts: Array = np.empty(0)

    @classmethod
    def of_cells(cls, cells: Any, weights: Array | None = None, column: int = 0) -> "ValueCounts":
        """Count one column's cells, other than missing ones. Numbers come in rising order."""
        if isinstance(cells, pd.Categorical):
            codes, values = cells.codes, cells.categories.to_numpy(object)
        elif isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf":
            codes, values = pd.factorize(cells, sort=True)
            values = values.astype(float)
        else:
            codes, values = pd.factorize(pd.Series(cells, copy=False))
            values = values.to_numpy(object)
        counts = np.bincount(codes.astype(np.intp) + 1, weights, len(values) + 1)[1:].astype(float)
        return cls(
            np.full(np.count_nonzero(counts), column), values[counts > 0], counts[counts > 0]
        )

    @classmethod
    def merged(cls, parts: list["ValueCounts"]) -> "ValueCounts":
        """Each value of each column once, sorted so that the order of the rows has no effect."""
        if not parts:
            return cls()
        columns, values, counts = map(np.concatenate, zip(*parts, strict=True))
        if values.dtype != object:
            keys, inverse = np.unique(level_keys(columns, values), return_inverse=True)
            counts = np.bincount(inverse, counts, len(keys))
            return cls(keys.real.astype(np.int64), keys.imag.copy(), counts)
        totals: dict[tuple[int, bool, Any], float] = {}
        for column, value, count in zip(columns.tolist(), values, counts.tolist(), strict=True):
            key = column, isinstance(value, str), as_label(value)
            totals[key] = totals.get(key, 0) + count
        ordered = sorted(totals)
        return cls(
            np.array([key[0] for key in ordered], np.int64),
            np.array([key[2] for key in ordered], object),
            np.array([totals[key] for key in ordered]),
        )

    def take(self, entries: Any) -> "ValueCounts":
        return ValueCounts(self.columns[entries], self.values[entries], self.counts[entries])

    def of(self, marked_columns: Array) -> "ValueCounts":
        return self.take(marked_columns[self.columns])

    def of_column(self, column: int) -> "ValueCounts":
        return self.take(slice(*self.columns.searchsorted([column, column + 1])))

    # Of a single column:

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    def items(self) -> Iterator[tuple[Any, float]]:
        return zip(self.values.tolist(), self.counts.tolist(), strict=True)

    def count_of(self, value: Any) -> int:
        return round(self.counts[self.values == value].sum())

    def extremes(self) -> "ValueCounts":
        """Keep the lowest and highest numbers. The last low one gets the count of those dropped."""
        if len(self.values) <= 2 * _KEPT_AT_EACH_END:
            return self
        ends = self.take(np.r_[:_KEPT_AT_EACH_END, -_KEPT_AT_EACH_END:0])
        ends.counts[_KEPT_AT_EACH_END - 1] += self.total - ends.total
        return ends


def count_values(wanted: Array, rows: PackedRows) -> ValueCounts:
    """Count the rows, whatever their weights, in the `wanted` columns.

    Of a column of measurements only the extremes are counted, so that the result stays small.
    """
    parts = [
        ValueCounts.of_cells(cells, column=column).extremes()
        for column, cells in _measured_cells(wanted, rows)
    ]
    for part in rows.coded:
        if wanted[part.columns].any():
            counts = ValueCounts(part.slot_columns, part.slots, part.counts(None))
            parts.append(counts.take(pd.notna(part.slots) & (counts.counts > 0)).of(wanted))
    return ValueCounts.merged(parts)


def cells_of_columns(wanted: Array, rows: PackedRows) -> Iterator[tuple[int, Array]]:
    """Each column that is marked in `wanted`, with its numbers or labels."""
    yield from _measured_cells(wanted, rows)
    for part in rows.coded:
        if len(indices := np.flatnonzero(wanted[part.columns])):
            codes = part.cells.unpack() if isinstance(part.cells, Packed) else part.cells.T
            for index in indices:
                yield int(part.columns[index]), part.slots[part.slot_starts[index] + codes[index]]


def _measured_cells(wanted: Array, rows: PackedRows) -> Iterator[tuple[int, Array]]:
    for part in rows.measured:
        for index in np.flatnonzero(wanted[part.columns]):
            yield int(part.columns[index]), part.values[:, index]


class DistinctSketch(NamedTuple):
    """A k-minimum-values sketch of a column, and whether it is whole numbers and monotone."""

    hashes: Array  # the smallest hashes of the distinct values
    whole: bool = False
    first: float = 0
    last: float = 0
    rising: bool = False
    falling: bool = False

    @classmethod
    def of(cls, values: Array, are_numbers: bool) -> "DistinctSketch":
        values = values.astype(np.float64 if are_numbers else object)
        hashes = pd.unique(pd.util.hash_array(values, categorize=False))
        smallest = np.sort(np.partition(hashes, min(_SKETCH_SIZE, len(hashes)) - 1)[:_SKETCH_SIZE])
        if not are_numbers:
            return cls(smallest)
        whole = bool(np.all(values == np.floor(values)))
        rising, falling = np.all(values[1:] > values[:-1]), np.all(values[1:] < values[:-1])
        return cls(smallest, whole, values[0], values[-1], bool(rising), bool(falling))

    @property
    def n_distinct(self) -> int:
        """Exact below the sketch's size; beyond, estimated from how close the hashes lie."""
        if len(self.hashes) < _SKETCH_SIZE:
            return len(self.hashes)
        return round((_SKETCH_SIZE - 1) * 2.0**64 / float(self.hashes[-1]))

    def then(self, later: "DistinctSketch") -> "DistinctSketch":
        return DistinctSketch(
            np.union1d(self.hashes, later.hashes)[:_SKETCH_SIZE],
            self.whole and later.whole,
            self.first,
            later.last,
            self.rising and later.rising and self.last < later.first,
            self.falling and later.falling and self.last > later.first,
        )


def sketch_columns(numbers: Array, labels: Array, rows: PackedRows) -> dict[int, DistinctSketch]:
    """A sketch for each column that is marked in `numbers` or `labels`, and has a value here."""
    selected = cells_of_columns(numbers | labels, rows)
    present = {column: values[pd.notna(values)] for column, values in selected}
    return {c: DistinctSketch.of(cells, numbers[c]) for c, cells in present.items() if len(cells)}


def merge_by_column(parts: list[dict[int, Any]]) -> dict[int, Any]:
    """Merge each column's values from successive partitions with their method `then`."""
    merged: dict[int, Any] = {}
    for part in parts:
        for column, value in part.items():
            merged[column] = merged[column].then(value) if column in merged else value
    return merged
