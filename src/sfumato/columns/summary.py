"""What rows show about each column: its kind, levels and moments. Summaries merge.

Summaries of partitions, merged into the summary that the whole table would have.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.arrays import Array, spans, starts_of
from sfumato.blocks.packing import Packed
from sfumato.columns.codebook import Kind
from sfumato.columns.encoding.packing import (
    MAX_NUMBER_SLOTS,
    CodedColumns,
    NumberColumns,
    ParsedRows,
    are_whole,
    as_label,
)
from sfumato.columns.encoding.vocabulary import level_keys
from sfumato.columns.inputs.containers import NO_WEIGHT, Names, column_title
from sfumato.columns.options import Declared
from sfumato.columns.rules.missing_codes import Tally
from sfumato.engines.data import add_statistics
from sfumato.engines.jit import tight_kernel
from sfumato.engines.threads import parallel_map

_CELLS_AT_A_TIME = 2**19
_ROWS_TO_SPOT_REPEATS = 4096
# More levels than this travel only once the column is known to be no identifier or free text.
_CROWD = 4096

_SKETCH = 4096  # hashes kept to count distinct values, which gives an error of 1.6%


class Levels(NamedTuple):
    """The levels of nominal columns, an entry for each."""

    columns: Array = np.empty(0, np.int64)
    labels: Array = np.empty(0)
    weights: Array = np.empty(0)  # of the rows that hold it

    @classmethod
    def joined(cls, parts: list["Levels"]) -> "Levels":
        """Each level once, sorted so that the order of the rows has no effect."""
        if not parts:
            return cls()
        columns, labels, weights = map(np.concatenate, zip(*parts, strict=True))
        if labels.dtype != object:
            keys, inverse = np.unique(level_keys(columns, labels), return_inverse=True)
            weights = np.bincount(inverse, weights, len(keys))
            return cls(keys.real.astype(np.int64), keys.imag.copy(), weights)
        totals: dict[tuple[int, bool, Any], float] = {}
        for column, label, weight in zip(columns.tolist(), labels, weights.tolist(), strict=True):
            key = column, isinstance(label, str), as_label(label)
            totals[key] = totals.get(key, 0) + weight
        ordered = sorted(totals)
        return cls(
            np.array([key[0] for key in ordered], np.int64),
            np.array([key[2] for key in ordered], object),
            np.array([totals[key] for key in ordered]),
        )

    def of(self, marked_columns: Array) -> "Levels":
        kept = marked_columns[self.columns]
        return Levels(self.columns[kept], self.labels[kept], self.weights[kept])


@dataclass
class ColumnSummary:
    """Arrays have one entry for each column of the table. Rows of weight 0 are not in it."""

    n_rows: int
    total_weight: float
    kinds: Array
    observed: Array  # total weight of the rows in which the column is not missing
    # Of numbers, dates and the ranks of ordinal levels:
    mean: Array
    deviation: Array
    low: Array
    high: Array
    # To tell identifiers from measurements and answers:
    n_distinct: Array  # of whole numbers and unlisted levels; 0 where they plainly repeat
    monotone: Array
    coded: Array  # True where every partition holds the values as slots
    mixed: Array  # True where partitions disagree on the kind
    unlisted: Array  # True where the levels are too many to be in `levels`
    listed: Array  # True where they are there however many they are
    levels: Levels = field(default_factory=Levels)
    orders_seen: dict[int, list[list[Any]]] = field(default_factory=dict)  # partitions may differ
    tallies: dict[int, Tally] = field(default_factory=dict)  # of numbers that may hold codes
    single_precision: bool = True  # whether float32 holds what the table says
    float32_input: bool = False
    has_every_row: bool = True  # False if some had weight 0
    is_merged: bool = False

    @classmethod
    def empty(cls, n_rows: int, n_columns: int, weights: Array | None) -> "ColumnSummary":
        total = float(n_rows if weights is None else weights.sum())
        numbers, flags = np.zeros((6, n_columns)), np.zeros((5, n_columns), bool)
        return cls(n_rows, total, np.zeros(n_columns, np.int8), *numbers, *flags)

    @property
    def orders(self) -> dict[int, list[Any]]:
        ordinal = self.kinds == Kind.ORDERED
        return {column: seen[0] for column, seen in self.orders_seen.items() if ordinal[column]}

    @property
    def n_observed(self) -> Array:
        return np.round(self.n_rows * self.observed / self.total_weight)

    @property
    def n_levels(self) -> Array:
        return np.bincount(self.levels.columns, minlength=len(self.kinds))

    @property
    def has_room_for_identifiers(self) -> Array:
        return self.high / 2 - self.low / 2 > self.n_observed / 8

    @property
    def few_whole_numbers(self) -> Array:
        """The number columns that would be held as codes if the table were in one piece."""
        gappy = self.observed < self.total_weight * (1 - 1e-12)
        narrow = self.high / 2 - self.low / 2 <= (MAX_NUMBER_SLOTS - 1 - gappy) / 2
        return self.coded & narrow & (self.kinds == Kind.NUMBER) & (self.observed > 0)

    def n_cells(self, weights: Any) -> Any:
        """So much weight as a number of rows."""
        return weights * (self.n_rows / self.total_weight)

    def text_levels(self, marked_columns: Array) -> Iterator[tuple[int, list[Any], Array]]:
        """Each marked column with its labels and their weights, unless all labels are numbers."""
        _, labels, weights = self.levels
        starts = starts_of(self.n_levels).tolist()
        for column in np.flatnonzero(marked_columns).tolist() if labels.dtype == object else ():
            own = slice(starts[column], starts[column + 1])
            yield column, labels[own].tolist(), weights[own]

    def checked(self) -> "ColumnSummary":
        if not self.total_weight:
            raise ValueError(NO_WEIGHT)
        return self

    def without_crowds(self) -> "ColumnSummary":
        self.unlisted |= (self.n_levels > _CROWD) & ~self.listed
        if self.unlisted.any():
            self.levels = self.levels.of(~self.unlisted)
        return self

    def frame_of(self, columns: Array) -> tuple[Array, Array]:
        """Middle and half range. Within [-1, 1], no huge value or offset harms a moment."""
        low, high = self.low[columns], self.high[columns]
        return low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1)

    def set_range(self, columns: Array, low: Array, high: Array) -> None:
        self.low[columns], self.high[columns] = np.nan_to_num(low), np.nan_to_num(high)

    def set_moments(self, columns: Array, observed: Array, sums: Array, squares: Array) -> None:
        """From weighted sums of the values in the columns' frame, and of their squares."""
        middle, unit = self.frame_of(columns)
        mean, mean_square = np.array([sums, squares]) / np.where(observed > 0, observed, 1)
        self.observed[columns], self.mean[columns] = observed, middle + unit * mean
        self.deviation[columns] = unit * np.sqrt(np.maximum(mean_square - mean**2, 0))


def summarise(
    declared: Declared, names: Names, listed: Array | bool, rows: ParsedRows
) -> ColumnSummary:
    summary = ColumnSummary.empty(rows.n_rows, len(declared.nominal), rows.weights)
    summary.listed[:], summary.has_every_row = listed, rows.has_every_row
    summary.single_precision = all(part.values.dtype == np.float32 for part in rows.measured)
    summary.float32_input = summary.single_precision and rows.float_types == {np.dtype("float32")}
    summary.kinds[list(rows.kinds)] = list(rows.kinds.values())
    summary.kinds[declared.nominal] = Kind.CATEGORY
    summary.kinds[list(declared.orders)] = Kind.ORDERED
    orders = (rows.orders | declared.orders).items()
    summary.orders_seen = {c: [order] for c, order in orders if summary.kinds[c] == Kind.ORDERED}
    levels = [_add_coded(summary, part, part.counts(rows.weights), names) for part in rows.coded]
    summary.levels = Levels.joined(levels)
    for measured in rows.measured:
        _add_measured(summary, measured, rows.weights)
        _count_distinct(summary, measured)
    return summary.without_crowds()


def summarise_sparse(table: csr_array, weights: Array | None) -> ColumnSummary:
    """An entry that is not stored is 0, so every cell is observed."""
    n_rows, n_columns = table.shape
    summary = ColumnSummary.empty(n_rows, n_columns, weights)
    summary.single_precision = table.dtype != np.float64
    if not n_rows:
        return summary
    row_weights = np.ones(n_rows) if weights is None else weights
    unit = float(max(table.data.max(initial=0), -float(table.data.min(initial=0)))) or 1.0

    def scan(rows: slice) -> Array:
        found, starts = np.zeros((n_columns, 4)), table.indptr[rows.start : rows.stop + 1]
        _scan_sparse(table.data, table.indices, starts, row_weights[rows], 1 / unit, found)
        return found

    n_parts = int(np.clip(table.nnz // (16 * n_columns + 2**18), 1, 16))
    parts = np.array(parallel_map(scan, spans(n_rows, -(-n_rows // n_parts))))
    sums, squares = parts[..., :2].sum(axis=0).T
    summary.low, summary.high = parts[..., 2].min(axis=0), parts[..., 3].max(axis=0)
    summary.observed[:], mean = summary.total_weight, sums / summary.total_weight
    summary.mean = mean * unit
    summary.deviation = np.sqrt(np.maximum(squares / summary.total_weight - mean**2, 0)) * unit
    return summary


def _add_coded(summary: ColumnSummary, part: CodedColumns, counts: Array, names: Names) -> Levels:
    """Add the moments of numbers and ranks, and return the levels of the other columns."""
    summary.coded[part.columns] = True
    seen = (counts > 0) & pd.notna(part.slots)
    columns, slots, counts = part.slot_columns[seen], part.slots[seen], counts[seen]
    n_columns = len(summary.kinds)
    summary.observed += np.bincount(columns, counts, n_columns)
    nominal = summary.kinds[columns] == Kind.CATEGORY
    levels = Levels(columns[nominal], slots[nominal], counts[nominal])

    columns, counts = columns[~nominal], counts[~nominal]
    numbers = _ranked(summary, columns, slots[~nominal], names)
    own, n_values = np.unique(columns, return_counts=True)
    low, high = np.full(n_columns, np.inf), np.full(n_columns, -np.inf)
    np.minimum.at(low, columns, numbers)
    np.maximum.at(high, columns, numbers)
    shares = counts / summary.observed[columns]
    mean = np.bincount(columns, shares * (numbers - low[columns]), n_columns) + low
    variance = np.bincount(columns, shares * (numbers - mean[columns]) ** 2, n_columns)
    summary.mean[own], summary.deviation[own] = mean[own], np.sqrt(variance[own])
    summary.low[own], summary.high[own], summary.n_distinct[own] = low[own], high[own], n_values
    return levels


def _ranked(summary: ColumnSummary, columns: Array, slots: Array, names: Names) -> Array:
    """The slots as numbers: an ordinal level stands for its rank."""
    ordinal = summary.kinds[columns] == Kind.ORDERED
    numbers = np.empty(len(slots))
    numbers[~ordinal] = slots[~ordinal]
    ranks = {c: {level: r for r, level in enumerate(order)} for c, order in summary.orders.items()}
    for index in np.flatnonzero(ordinal):
        column, level = int(columns[index]), slots[index]
        if level not in ranks[column]:
            raise ValueError(
                f"Found {level!r} in {column_title(names, column)}, which ordinal does not "
                f"list: {summary.orders[column]}. Add it there, or make those cells missing."
            )
        numbers[index] = ranks[column][level]
    return numbers


def _add_measured(summary: ColumnSummary, part: NumberColumns, weights: Array | None) -> None:
    summary.set_range(part.columns, part.low, part.high)
    middle, unit = summary.frame_of(part.columns)

    def moments(rows: slice) -> tuple[Array, ...]:
        values, found = part.values[rows], np.zeros((3, len(unit)))
        row_weights = np.ones(len(values)) if weights is None else weights[rows]
        _add_moments(values, row_weights, middle, 1 / np.maximum(unit, 1e-308), *found)
        return tuple(found)

    batches = spans(len(part.values), max(_CELLS_AT_A_TIME // len(unit), 64))
    summary.set_moments(part.columns, *add_statistics(parallel_map(moments, batches)))


def _count_distinct(summary: ColumnSummary, part: NumberColumns) -> None:
    """Where whole numbers have room to be identifiers, and their first rows do not repeat a lot."""
    roomy = np.flatnonzero(summary.has_room_for_identifiers[part.columns])
    for index in roomy[are_whole(part.values, roomy)]:
        column, values = part.columns[index], part.values[:, index]
        values = values[values == values]
        head = values[:_ROWS_TO_SPOT_REPEATS]
        if 4 * len(pd.unique(head)) > len(head):
            summary.n_distinct[column] = len(pd.unique(values))
            rising, falling = (values[1:] > values[:-1]).all(), (values[1:] < values[:-1]).all()
            summary.monotone[column] = rising or falling


@tight_kernel
def _add_moments(
    values: Array,
    weights: Array,
    middle: Array,
    factor: Array,
    observed: Array,
    sums: Array,
    squares: Array,
) -> None:
    for row in range(len(values)):
        cells, weight = values[row], weights[row]
        for column in range(len(cells)):
            value = (cells[column] - middle[column]) * factor[column]
            counted, value = (weight, value) if value == value else (0.0, 0.0)
            observed[column] += counted
            sums[column] += counted * value
            squares[column] += counted * value * value


@tight_kernel
def _scan_sparse(
    values: Array, columns: Array, row_starts: Array, weights: Array, factor: float, found: Array
) -> None:
    """A row of `found` is a column's sum, sum of squares, least and greatest: one cache line."""
    for row in range(len(weights)):
        for entry in range(np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])):
            own, value = found[np.uint32(columns[entry])], np.float64(values[entry])
            own[0] += weights[row] * value * factor
            own[1] += weights[row] * (value * factor) ** 2
            own[2], own[3] = min(own[2], value), max(own[3], value)


def merge_summaries(summaries: list[ColumnSummary]) -> ColumnSummary:
    """`n_distinct` becomes an upper bound and `monotone` False, until sketches settle them."""

    def stacked(name: str) -> Array:
        return np.array([getattr(summary, name) for summary in summaries])

    observed = stacked("observed")
    total = observed.sum(axis=0)
    # A partition with no value in a column has no say on it, unless none has any.
    heard = (observed > 0) | (total == 0)
    low = np.where(heard, stacked("low"), np.inf).min(axis=0)
    high = np.where(heard, stacked("high"), -np.inf).max(axis=0)
    # As within a partition, moments are taken in [-1, 1], where squares cannot overflow.
    middle, unit = low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1)
    shares = observed / np.where(total > 0, total, 1)
    means = (np.where(heard, stacked("mean"), middle) - middle) / unit
    mean = (shares * means).sum(axis=0)
    variance = (shares * ((stacked("deviation") / unit) ** 2 + (means - mean) ** 2)).sum(axis=0)
    kinds = np.where(heard, stacked("kinds"), 0).max(axis=0).astype(np.int8)
    orders: dict[int, list[list[Any]]] = {}
    for summary, has_say in zip(summaries, heard, strict=True):
        for column in filter(has_say.__getitem__, summary.orders_seen):
            known = orders.setdefault(column, [])
            known += [order for order in summary.orders_seen[column] if order not in known]
    return replace(
        summaries[0],
        n_rows=int(stacked("n_rows").sum()),
        total_weight=float(stacked("total_weight").sum()),
        kinds=kinds,
        observed=total,
        mean=middle + unit * mean,
        deviation=unit * np.sqrt(variance),
        low=low,
        high=high,
        n_distinct=stacked("n_distinct").sum(axis=0),
        monotone=np.zeros(len(kinds), bool),
        coded=(stacked("coded") | ~heard).all(axis=0),
        mixed=(stacked("mixed") | ((stacked("kinds") != kinds) & (observed > 0))).any(axis=0),
        unlisted=stacked("unlisted").max(axis=0),
        levels=Levels.joined([summary.levels for summary in summaries]),
        orders_seen=orders,
        single_precision=bool(stacked("single_precision").all()),
        float32_input=bool(stacked("float32_input")[stacked("n_rows") > 0].all()),
        has_every_row=bool(stacked("has_every_row").all()),
        is_merged=True,
    ).without_crowds()


class DistinctSketch(NamedTuple):
    """What tells an identifier from a measurement, in a size that does not grow with the rows."""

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
        smallest = np.sort(np.partition(hashes, min(_SKETCH, len(hashes)) - 1)[:_SKETCH])
        if not are_numbers:
            return cls(smallest)
        whole = bool(np.all(values == np.floor(values)))
        rising, falling = np.all(values[1:] > values[:-1]), np.all(values[1:] < values[:-1])
        return cls(smallest, whole, values[0], values[-1], bool(rising), bool(falling))

    @property
    def n_distinct(self) -> int:
        """Exact below the sketch's size; beyond, estimated from how close the hashes lie."""
        if len(self.hashes) < _SKETCH:
            return len(self.hashes)
        return round((_SKETCH - 1) * 2.0**64 / float(self.hashes[-1]))

    def then(self, later: "DistinctSketch") -> "DistinctSketch":
        return DistinctSketch(
            np.union1d(self.hashes, later.hashes)[:_SKETCH],
            self.whole and later.whole,
            self.first,
            later.last,
            self.rising and later.rising and self.last < later.first,
            self.falling and later.falling and self.last > later.first,
        )


def cells_of_columns(wanted: Array, rows: ParsedRows) -> Iterator[tuple[int, Array]]:
    """Each column that is marked in `wanted`, with its numbers or labels."""
    for measured in rows.measured:
        for index in np.flatnonzero(wanted[measured.columns]):
            yield int(measured.columns[index]), measured.values[:, index]
    for part in rows.coded:
        if len(indices := np.flatnonzero(wanted[part.columns])):
            codes = part.cells.unpack() if isinstance(part.cells, Packed) else part.cells.T
            for index in indices:
                yield int(part.columns[index]), part.slots[part.slot_starts[index] + codes[index]]


def sketch_columns(numbers: Array, labels: Array, rows: ParsedRows) -> dict[int, DistinctSketch]:
    """A sketch for each column that is marked in `numbers` or `labels`, and has a value here."""
    found = cells_of_columns(numbers | labels, rows)
    present = {column: values[pd.notna(values)] for column, values in found}
    return {c: DistinctSketch.of(own, numbers[c]) for c, own in present.items() if len(own)}


def tally_columns(wanted: Array, rows: ParsedRows) -> dict[int, Tally]:
    """A tally for each of the `wanted` columns of numbers."""
    tallies = {}
    for measured in rows.measured:
        for index in np.flatnonzero(wanted[measured.columns]):
            tallies[int(measured.columns[index])] = Tally.of(measured.values[:, index])
    for part in rows.coded:
        if len(indices := np.flatnonzero(wanted[part.columns])):
            counts = part.counts(None)
            for index in indices:
                own = slice(*part.slot_starts[index : index + 2])
                tallies[int(part.columns[index])] = Tally.of(
                    part.slots[own].astype(float), counts[own]
                )
    return tallies


def merge_by_column(parts: list[dict[int, Any]]) -> dict[int, Any]:
    """Of sketches, tallies or whatever else has a `then`."""
    merged: dict[int, Any] = {}
    for part in parts:
        for column, own in part.items():
            merged[column] = merged[column].then(own) if column in merged else own
    return merged
