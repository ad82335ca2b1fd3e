"""Summary statistics of each column: its kind, levels and moments.

Each partition is summarised by itself, and the summaries are merged.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.arrays import Array, spans
from sfumato.columns.codebook import Kind
from sfumato.columns.counting import ValueCounts, cells_of_columns, merge_by_column, sketch_columns
from sfumato.columns.encoding.packing import (
    MAX_NUMBER_SLOTS,
    CodedColumns,
    NumberColumns,
    PackedRows,
    are_whole,
)
from sfumato.columns.inputs.containers import NO_WEIGHT, Names, column_title
from sfumato.columns.inputs.partitions import each, merged
from sfumato.columns.parsing.cells import MIN_DISTINCT
from sfumato.engines.data import add_statistics
from sfumato.engines.jit import in_common_form, tight_kernel
from sfumato.engines.partitions import Parts
from sfumato.engines.threads import parallel_map

_CELLS_AT_A_TIME = 2**19
_ROWS_TO_SPOT_REPEATS = 4096
# A column with more levels is summarised without them until it is known not to be an ID or text.
_MOST_LISTED_LEVELS = 4096


class DeclaredKinds(NamedTuple):
    """The columns that are categorical, whatever their dtypes."""

    nominal: Array
    orders: dict[int, list[Any]]  # by position, the levels from lowest to highest

    @classmethod
    def none(cls, n_columns: int) -> "DeclaredKinds":
        return cls(np.zeros(n_columns, bool), {})

    @property
    def discrete(self) -> Array:
        discrete = self.nominal.copy()
        discrete[list(self.orders)] = True
        return discrete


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
    n_distinct: Array  # of whole numbers and unlisted levels; 0 if the first rows often repeat
    monotone: Array
    coded: Array  # True where every partition stores the column as `CodedColumns`
    mixed: Array  # True where partitions disagree on the kind
    unlisted: Array  # True where `levels` omits the column, which has too many
    listed: Array  # True where `levels` must include the column, however many it has
    levels: ValueCounts = field(default_factory=ValueCounts)  # of nominal columns, by weight
    orders_seen: dict[int, list[list[Any]]] = field(default_factory=dict)  # partitions may differ
    single_precision: bool = True  # whether float32 represents the input without loss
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
    def may_be_numeric_ids(self) -> Array:
        """The number columns with enough distinct values to identify rows."""
        enough = (self.n_distinct >= MIN_DISTINCT) & (self.n_distinct >= self.n_observed / 4)
        return enough & (self.kinds == Kind.NUMBER)

    @property
    def few_whole_numbers(self) -> Array:
        """The integer columns whose range over all partitions is small enough to store as codes."""
        has_missing = self.observed < self.total_weight * (1 - 1e-12)
        narrow = self.high / 2 - self.low / 2 <= (MAX_NUMBER_SLOTS - 1 - has_missing) / 2
        return self.coded & narrow & (self.kinds == Kind.NUMBER) & (self.observed > 0)

    def checked(self) -> "ColumnSummary":
        if not self.total_weight:
            raise ValueError(NO_WEIGHT)
        return self

    def without_large_vocabularies(self) -> "ColumnSummary":
        self.unlisted |= (self.n_levels > _MOST_LISTED_LEVELS) & ~self.listed
        if self.unlisted.any():
            self.levels = self.levels.of(~self.unlisted)
        return self

    def midrange_and_radius(self, columns: Array) -> tuple[Array, Array]:
        """Centre and scale that map each column to [-1, 1], where moments cannot overflow."""
        low, high = self.low[columns], self.high[columns]
        return low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1)

    def set_moments(self, columns: Array, observed: Array, sums: Array, squares: Array) -> None:
        """Takes weighted sums of the values, mapped to [-1, 1], and of their squares."""
        middle, unit = self.midrange_and_radius(columns)
        mean, mean_square = np.array([sums, squares]) / np.where(observed > 0, observed, 1)
        self.observed[columns], self.mean[columns] = observed, middle + unit * mean
        self.deviation[columns] = unit * np.sqrt(np.maximum(mean_square - mean**2, 0))


def summarise(
    declared: DeclaredKinds, names: Names, listed: Array | bool, rows: PackedRows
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
    summary.levels = ValueCounts.merged(levels)
    for measured in rows.measured:
        _add_measured(summary, measured, rows.weights)
        _count_distinct(summary, measured)
    _find_monotone(summary, rows)
    return summary.without_large_vocabularies()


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
        stats, starts = np.zeros((n_columns, 4)), table.indptr[rows.start : rows.stop + 1]
        _scan_sparse(table.data, table.indices, starts, row_weights[rows], 1 / unit, stats)
        return stats

    n_parts = int(np.clip(table.nnz // (16 * n_columns + 2**18), 1, 16))
    parts = np.array(parallel_map(scan, spans(n_rows, -(-n_rows // n_parts))))
    sums, squares = parts[..., :2].sum(axis=0).T
    summary.low, summary.high = parts[..., 2].min(axis=0), parts[..., 3].max(axis=0)
    summary.observed[:], mean = summary.total_weight, sums / summary.total_weight
    summary.mean = mean * unit
    summary.deviation = np.sqrt(np.maximum(squares / summary.total_weight - mean**2, 0)) * unit
    return summary


def _add_coded(
    summary: ColumnSummary, part: CodedColumns, counts: Array, names: Names
) -> ValueCounts:
    """Add the moments of numbers and ranks, and return the levels of the other columns."""
    summary.coded[part.columns] = True
    seen = (counts > 0) & pd.notna(part.slots)
    columns, slots, counts = part.slot_columns[seen], part.slots[seen], counts[seen]
    n_columns = len(summary.kinds)
    summary.observed += np.bincount(columns, counts, n_columns)
    nominal = summary.kinds[columns] == Kind.CATEGORY
    levels = ValueCounts(columns[nominal], slots[nominal], counts[nominal])

    columns, counts = columns[~nominal], counts[~nominal]
    numbers = _ranked(summary, columns, slots[~nominal], names)
    filled, n_values = np.unique(columns, return_counts=True)
    low, high = np.full(n_columns, np.inf), np.full(n_columns, -np.inf)
    np.minimum.at(low, columns, numbers)
    np.maximum.at(high, columns, numbers)
    shares = counts / summary.observed[columns]
    mean = np.bincount(columns, shares * (numbers - low[columns]), n_columns) + low
    variance = np.bincount(columns, shares * (numbers - mean[columns]) ** 2, n_columns)
    summary.mean[filled], summary.deviation[filled] = mean[filled], np.sqrt(variance[filled])
    summary.low[filled], summary.high[filled] = low[filled], high[filled]
    summary.n_distinct[filled] = n_values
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
    summary.low[part.columns] = np.nan_to_num(part.low)
    summary.high[part.columns] = np.nan_to_num(part.high)
    middle, unit = summary.midrange_and_radius(part.columns)

    def moments(rows: slice) -> tuple[Array, ...]:
        values, totals = in_common_form(part.values[rows]), np.zeros((3, len(unit)))
        row_weights = np.ones(len(values)) if weights is None else weights[rows]
        _add_moments(values, row_weights, middle, 1 / np.maximum(unit, 1e-308), *totals)
        return tuple(totals)

    batches = spans(len(part.values), max(_CELLS_AT_A_TIME // len(unit), 64))
    summary.set_moments(part.columns, *add_statistics(parallel_map(moments, batches)))


def _count_distinct(summary: ColumnSummary, part: NumberColumns) -> None:
    """Set `n_distinct` for the integer columns that may be identifiers."""
    candidates = np.flatnonzero(summary.has_room_for_identifiers[part.columns])
    for index in candidates[are_whole(part.values, candidates)]:
        column, values = part.columns[index], part.values[:, index]
        values = values[values == values]
        head = values[:_ROWS_TO_SPOT_REPEATS]
        if 4 * len(pd.unique(head)) > len(head):
            summary.n_distinct[column] = len(pd.unique(values))


def _find_monotone(summary: ColumnSummary, rows: PackedRows) -> None:
    """Set `monotone` for the columns of numbers or dates with many distinct values."""
    has_many = summary.n_distinct >= max(rows.n_rows / 4, MIN_DISTINCT)
    for column, cells in cells_of_columns(has_many & (summary.kinds <= Kind.DATE), rows):
        values = cells[cells == cells]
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
    values: Array, columns: Array, row_starts: Array, weights: Array, factor: float, stats: Array
) -> None:
    """A row of `stats` is a column's sum, sum of squares, minimum and maximum: one cache line."""
    for row in range(len(weights)):
        for entry in range(np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])):
            cell, value = stats[np.uint32(columns[entry])], np.float64(values[entry])
            cell[0] += weights[row] * value * factor
            cell[1] += weights[row] * (value * factor) ** 2
            cell[2], cell[3] = min(cell[2], value), max(cell[3], value)


def merge_summaries(summaries: list[ColumnSummary]) -> ColumnSummary:
    """`n_distinct` is only an upper bound, and `monotone` False, in the merged summary."""

    def stacked(name: str) -> Array:
        return np.array([getattr(summary, name) for summary in summaries])

    observed = stacked("observed")
    total = observed.sum(axis=0)
    # Skip the partitions in which a column is empty, unless it is empty in all.
    included = (observed > 0) | (total == 0)
    low = np.where(included, stacked("low"), np.inf).min(axis=0)
    high = np.where(included, stacked("high"), -np.inf).max(axis=0)
    # As within a partition, moments are taken in [-1, 1], where squares cannot overflow.
    middle, unit = low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1)
    shares = observed / np.where(total > 0, total, 1)
    means = (np.where(included, stacked("mean"), middle) - middle) / unit
    mean = (shares * means).sum(axis=0)
    variance = (shares * ((stacked("deviation") / unit) ** 2 + (means - mean) ** 2)).sum(axis=0)
    kinds = np.where(included, stacked("kinds"), 0).max(axis=0).astype(np.int8)
    orders: dict[int, list[list[Any]]] = {}
    for summary, is_included in zip(summaries, included, strict=True):
        for column in filter(is_included.__getitem__, summary.orders_seen):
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
        coded=(stacked("coded") | ~included).all(axis=0),
        mixed=(stacked("mixed") | ((stacked("kinds") != kinds) & (observed > 0))).any(axis=0),
        unlisted=stacked("unlisted").max(axis=0),
        levels=ValueCounts.merged([summary.levels for summary in summaries]),
        orders_seen=orders,
        single_precision=bool(stacked("single_precision").all()),
        float32_input=bool(stacked("float32_input")[stacked("n_rows") > 0].all()),
        has_every_row=bool(stacked("has_every_row").all()),
        is_merged=True,
    ).without_large_vocabularies()


def count_distinct_across_partitions(
    summary: ColumnSummary, parsed: Parts, screened: bool
) -> ColumnSummary:
    """The summary with `n_distinct` and `monotone` of possible IDs, free text and dates."""
    if not (summary.is_merged or summary.unlisted.any()):
        return summary
    numbers = summary.may_be_numeric_ids | (summary.kinds == Kind.DATE)
    numbers &= summary.has_room_for_identifiers & screened
    n_distinct, monotone = np.zeros_like(summary.n_distinct), np.zeros(len(numbers), bool)
    if numbers.any() or summary.unlisted.any():
        sketches = merged(each(parsed, sketch_columns, numbers, summary.unlisted), merge_by_column)
        for column, sketch in sketches.items():
            if sketch.whole or summary.unlisted[column]:
                n_distinct[column] = sketch.n_distinct
                monotone[column] = sketch.rising or sketch.falling
    return replace(summary, n_distinct=np.fmin(n_distinct, summary.n_observed), monotone=monotone)
