"""What a batch of rows shows about each column: its kind, levels and moments."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.arrays import Array, spans
from sfumato.columns.inputs import Names, describe_column
from sfumato.columns.options import Declared
from sfumato.columns.parsing import Cells, Coded, Kind, Measured, are_whole
from sfumato.engines.data import add_statistics
from sfumato.engines.jit import tight_kernel
from sfumato.engines.threads import parallel_map

_CELLS_AT_A_TIME = 2**16
_ROWS_TO_SPOT_REPEATS = 4096


@dataclass
class Profile:
    """Arrays have one entry for each column of the table. Rows of weight 0 must be left out."""

    n_rows: int
    total_weight: float
    kinds: Array
    observed: Array  # total weight of the rows in which the column is not missing
    # Of numbers, dates and the ranks of ordinal levels:
    mean: Array
    deviation: Array
    low: Array
    high: Array
    # Of whole numbers, to tell identifiers from measurements:
    n_distinct: Array  # 0 where values repeat too much to need counting
    monotone: Array
    # The levels of nominal columns, in no order and perhaps repeated:
    level_columns: Array
    level_labels: Array
    level_weights: Array
    orders: dict[int, list[Any]]
    single_precision: bool = True  # whether float32 holds what the table says
    float32_input: bool = False

    @classmethod
    def empty(cls, n_rows: int, n_columns: int, weights: Array | None) -> "Profile":
        total = float(n_rows if weights is None else weights.sum())
        kinds, moments = np.zeros(n_columns, np.int8), np.zeros((5, n_columns))
        counts, monotone = np.zeros(n_columns, np.int64), np.zeros(n_columns, bool)
        levels = np.empty(0, np.int64), np.empty(0), np.empty(0)
        return cls(n_rows, total, kinds, *moments, counts, monotone, *levels, {})  # type: ignore[call-arg]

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

    def set_sparse_moments(self, unit: float, sums: Array, squares: Array) -> None:
        """From weighted sums of every column's entries over `unit`, and of their squares."""
        self.observed[:], mean = self.total_weight, sums / self.total_weight
        self.mean = mean * unit
        self.deviation = np.sqrt(np.maximum(squares / self.total_weight - mean**2, 0)) * unit

    def has_room_for_identifiers(self, columns: Array) -> Array:
        n_observed = self.n_rows * self.observed[columns] / self.total_weight
        return self.high[columns] / 2 - self.low[columns] / 2 > n_observed / 8

    def count_distinct(self, column: int, values: Any, unique: Any = pd.unique) -> None:
        """Of a column of whole numbers, unless its first rows already repeat a lot."""
        values = values[values == values]
        head = values[:_ROWS_TO_SPOT_REPEATS]
        if 4 * len(unique(head)) > len(head):
            self.n_distinct[column] = len(unique(values))
            rising, falling = (values[1:] > values[:-1]).all(), (values[1:] < values[:-1]).all()
            self.monotone[column] = bool(rising or falling)


def profile_cells(
    cells: Cells, declared: Declared, weights: Array | None, names: Names, all_coded_nominal: bool
) -> Profile:
    profile = Profile.empty(cells.n_rows, len(declared.nominal), weights)
    profile.single_precision = all(part.values.dtype == np.float32 for part in cells.measured)
    profile.float32_input = profile.single_precision and cells.float_types == {np.dtype("float32")}
    profile.kinds[list(cells.kinds)] = list(cells.kinds.values())
    for part in cells.coded if all_coded_nominal else ():
        profile.kinds[part.columns[profile.kinds[part.columns] != Kind.DATE]] = Kind.NOMINAL
    profile.kinds[declared.nominal] = Kind.NOMINAL
    profile.kinds[list(declared.orders)] = Kind.ORDINAL
    orders = cells.orders | declared.orders
    profile.orders = {c: order for c, order in orders.items() if profile.kinds[c] == Kind.ORDINAL}
    for part in cells.coded:
        _add_coded(profile, part, part.counts(weights), names)
    for measured in cells.measured:
        _add_measured(profile, measured, weights)
        _add_distinct(profile, measured)
    return profile


def profile_sparse(table: csr_array, weights: Array | None) -> Profile:
    """An entry that is not stored is 0, so every cell is observed."""
    n_rows, n_columns = table.shape
    profile = Profile.empty(n_rows, n_columns, weights)
    profile.single_precision = table.dtype != np.float64
    row_weights = np.ones(n_rows) if weights is None else weights
    unit = float(max(table.data.max(initial=0), -float(table.data.min(initial=0)))) or 1.0

    def scan(rows: slice) -> Array:
        found, starts = np.zeros((n_columns, 4)), table.indptr[rows.start : rows.stop + 1]
        _scan_sparse(table.data, table.indices, starts, row_weights[rows], 1 / unit, found)
        return found

    n_parts = int(np.clip(table.nnz // (16 * n_columns + 2**18), 1, 16))
    parts = np.array(parallel_map(scan, spans(n_rows, -(-n_rows // n_parts))))
    sums, squares = parts[..., :2].sum(axis=0).T
    profile.low, profile.high = parts[..., 2].min(axis=0), parts[..., 3].max(axis=0)
    profile.set_sparse_moments(unit, sums, squares)
    return profile


def _add_coded(profile: Profile, part: Coded, counts: Array, names: Names) -> None:
    seen = (counts > 0) & pd.notna(part.slots)
    columns, slots, counts = part.slot_columns[seen], part.slots[seen], counts[seen]
    n_columns = len(profile.kinds)
    profile.observed += np.bincount(columns, counts, n_columns)
    nominal = profile.kinds[columns] == Kind.NOMINAL
    profile.level_columns = np.append(profile.level_columns, columns[nominal])
    profile.level_labels = np.append(profile.level_labels, slots[nominal])
    profile.level_weights = np.append(profile.level_weights, counts[nominal])

    columns, counts = columns[~nominal], counts[~nominal]
    numbers = _ranked(profile, columns, slots[~nominal], names)
    own, n_values = np.unique(columns, return_counts=True)
    low, high = np.full(n_columns, np.inf), np.full(n_columns, -np.inf)
    np.minimum.at(low, columns, numbers)
    np.maximum.at(high, columns, numbers)
    shares = counts / profile.observed[columns]
    mean = np.bincount(columns, shares * (numbers - low[columns]), n_columns) + low
    variance = np.bincount(columns, shares * (numbers - mean[columns]) ** 2, n_columns)
    profile.mean[own], profile.deviation[own] = mean[own], np.sqrt(variance[own])
    profile.low[own], profile.high[own], profile.n_distinct[own] = low[own], high[own], n_values


def _ranked(profile: Profile, columns: Array, slots: Array, names: Names) -> Array:
    """The slots as numbers: an ordinal level stands for its rank."""
    ordinal = profile.kinds[columns] == Kind.ORDINAL
    numbers = np.empty(len(slots))
    numbers[~ordinal] = slots[~ordinal]
    ranks = {c: {level: r for r, level in enumerate(order)} for c, order in profile.orders.items()}
    for index in np.flatnonzero(ordinal):
        column, level = int(columns[index]), slots[index]
        if level not in ranks[column]:
            raise ValueError(
                f"Found {level!r} in {describe_column(names, column)}, which ordinal does not "
                f"list: {profile.orders[column]}. Add it there, or make those cells missing."
            )
        numbers[index] = ranks[column][level]
    return numbers


def _add_measured(profile: Profile, part: Measured, weights: Array | None) -> None:
    profile.set_range(part.columns, part.low, part.high)
    middle, unit = profile.frame_of(part.columns)
    has_nan = part.has_nan.any()

    def moments(rows: slice) -> tuple[Array, Array, Array]:
        values = part.values[rows] - middle
        values /= unit
        row_weights = np.ones(len(values)) if weights is None else weights[rows]
        observed = np.full(len(unit), row_weights.sum())
        if has_nan:
            missing = np.isnan(values)
            values[missing] = 0
            observed = row_weights @ ~missing
        return observed, row_weights @ values, row_weights @ np.square(values, out=values)

    batches = spans(len(part.values), max(_CELLS_AT_A_TIME // len(unit), 64))
    profile.set_moments(part.columns, *add_statistics(parallel_map(moments, batches)))


def _add_distinct(profile: Profile, part: Measured) -> None:
    """Count distinct values where a column of whole numbers has room to be an identifier."""
    roomy = np.flatnonzero(profile.has_room_for_identifiers(part.columns))
    for index in roomy[are_whole(part.values, roomy)]:
        profile.count_distinct(part.columns[index], part.values[:, index])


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
