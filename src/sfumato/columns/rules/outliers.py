"""A few numbers that lie far from all others of their column, such as 999 for an age.

One is enough to flatten a standardised column. The column is therefore scaled by its other
cells, and the outliers are clipped to where they only make their rows unusual.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import Codebook, Kind
from sfumato.columns.counting import cells_of_columns, merge_by_column
from sfumato.columns.encoding.packing import NumberColumns, PackedRows
from sfumato.columns.evidence import TableEvidence
from sfumato.columns.inputs.partitions import each, merged
from sfumato.columns.notes import Change
from sfumato.columns.summary import (
    ColumnSummary,
    DeclaredKinds,
    merge_summaries,
    summarise,
)

_LEAST_CELLS = 20
_GAP = 3  # between an outlier and the other cells, in multiples of their range
_BEYOND_COUNTS = 1e6  # a column that is mostly 0 and stays below this holds counts
_CLIPPED = "a number far from all others is clipped"


class _Ends(NamedTuple):
    """A column's `size` lowest and `size` highest numbers, both in rising order."""

    size: int
    lowest: Array
    highest: Array
    n_zeros: int

    @classmethod
    def of(cls, values: Array, size: int) -> "_Ends":
        values = values[values == values]
        n_zeros = len(values) - np.count_nonzero(values)
        lowest = highest = values
        if len(values) > size:
            lowest, highest = np.partition(values, size)[:size], np.partition(values, -size)[-size:]
        return cls(size, np.sort(lowest), np.sort(highest), int(n_zeros))

    def then(self, later: "_Ends") -> "_Ends":
        lowest = np.sort(np.append(self.lowest, later.lowest))[: self.size]
        highest = np.sort(np.append(self.highest, later.highest))[-self.size :]
        return _Ends(self.size, lowest, highest, self.n_zeros + later.n_zeros)

    def inlier_range(self) -> tuple[float, float, int]:
        """Widen the range from the middle until a wide gap stops it, and count the cells beyond."""
        ends = np.append(self.lowest, self.highest).astype(float)
        low, high = ends[self.size - 1], ends[self.size]
        while True:
            reach = _GAP * (high - low)
            near = ends[(ends >= low - reach) & (ends <= high + reach)]
            if (near[0], near[-1]) == (low, high):
                return float(low), float(high), len(ends) - len(near)
            low, high = near[0], near[-1]


def clip_outliers(evidence: TableEvidence) -> Codebook:
    """Rule: a few numbers that a wide gap cuts off from the rest of their column are clipped."""
    summary, codebook = evidence.summary_of_basis, evidence.codebook
    if evidence.options.keep_constants:  # textbook methods take cells as they are
        return codebook
    n_cells = summary.n_observed
    # More outliers than this, at one end of a column, are a real group.
    most = np.maximum(np.clip(n_cells // 50, 1, 3), n_cells // 500).astype(int)
    may_be_clipped = evidence.entries.array_of(lambda e: not (e.reason or e.keep_column))
    suspects = may_be_clipped & _may_have_outliers(summary, most)
    suspects &= ~summary.coded | (summary.high - summary.low > _GAP)  # genotypes have no room
    if not suspects.any():
        return codebook
    entries = {}
    all_ends = merged(each(evidence.packed, _ends_of, suspects, most + 1), merge_by_column)
    for column, ends in all_ends.items():
        is_mostly_zero = 2 * ends.n_zeros > n_cells[column] and ends.highest[-1] < _BEYOND_COUNTS
        if is_mostly_zero or ends.lowest[-1] >= ends.highest[0]:
            continue
        low, high, n_outliers = ends.inlier_range()
        if n_outliers:
            entry = evidence.entry(column)
            entries[evidence.name(column)] = entry._replace(
                bounds=(low - (high - low), high + (high - low)),
                changes=[*entry.changes, Change(_CLIPPED, n_outliers)],
            )
    return codebook.with_entries(entries)


def without_outliers(summary: ColumnSummary, evidence: TableEvidence) -> ColumnSummary:
    """The summary with the ranges and moments of the cells that lie within their bounds."""
    columns = np.flatnonzero(evidence.entries.array_of(lambda entry: bool(entry.bounds))).tolist()
    if not columns:
        return summary
    bounds = {column: evidence.entry(column).bounds for column in columns}
    summaries = each(evidence.packed, _summarise_within, bounds, evidence.n_columns)
    within, fields = merged(summaries, merge_summaries), dict[str, Any]()
    for name in "mean", "deviation", "low", "high", "coded":
        fields[name] = getattr(summary, name).copy()
        fields[name][columns] = getattr(within, name)[columns]
    return replace(summary, **fields)


def _may_have_outliers(summary: ColumnSummary, most: Array) -> Array:
    """A quick test on the moments: `most` outliers would lie many deviations from the mean."""
    n_cells, mean = summary.n_observed, summary.mean
    farthest = np.maximum(summary.high / 2 - mean / 2, mean / 2 - summary.low / 2)
    is_far = farthest / np.minimum(5.5, 0.6 * np.sqrt((n_cells + 1) / most)) > summary.deviation / 2
    is_rare_count = summary.coded & (summary.low == 0) & (mean < 1)
    return (summary.kinds == Kind.NUMBER) & (n_cells >= _LEAST_CELLS) & is_far & ~is_rare_count


def _ends_of(wanted: Array, sizes: Array, rows: PackedRows) -> dict[int, _Ends]:
    return {
        column: _Ends.of(cells.astype(float), int(sizes[column]))
        for column, cells in cells_of_columns(wanted, rows)
    }


def _summarise_within(ranges: dict[int, Any], n_columns: int, rows: PackedRows) -> ColumnSummary:
    wanted = np.bincount(list(ranges), minlength=n_columns) > 0
    within = PackedRows(rows.n_rows, weights=rows.weights)
    for column, cells in cells_of_columns(wanted, rows):
        low, high = ranges[column]
        values = cells.astype(float)[:, None]
        values[(values < low) | (values > high)] = np.nan
        extremes = np.fmin.reduce(values), np.fmax.reduce(values), np.array([True])
        within.measured.append(NumberColumns(np.array([column]), values, *extremes))
    return summarise(DeclaredKinds.none(n_columns), None, False, within)
