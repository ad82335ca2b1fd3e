"""A few numbers that lie far from all others of their column, such as 999 for an age.

One is enough to flatten a standardised column. The column is therefore scaled by its other
cells, and the wild ones are drawn in to where they only make their rows unusual.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import Change, Kind
from sfumato.columns.encoding.packing import NumberColumns, ParsedRows
from sfumato.columns.inputs.partitions import each, merged
from sfumato.columns.options import Declared
from sfumato.columns.summary import (
    ColumnSummary,
    cells_of_columns,
    merge_by_column,
    merge_summaries,
    summarise,
)
from sfumato.engines.partitions import Parts

_LEAST_CELLS = 20
_GAP = 3  # ranges of the other cells, by which a wild one is cut off
_BEYOND_COUNTS = 1e6

Bounds = dict[int, tuple[float, float]]


class _Ends(NamedTuple):
    """A column's `size` lowest and highest numbers, each rising."""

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

    def ordinary(self) -> tuple[float, float, int]:
        """The range that grows from the middle while no wide gap stops it, and the cells beyond."""
        ends = np.append(self.lowest, self.highest).astype(float)
        low, high = ends[self.size - 1], ends[self.size]
        while True:
            reach = _GAP * (high - low)
            near = ends[(ends >= low - reach) & (ends <= high + reach)]
            if (near[0], near[-1]) == (low, high):
                return float(low), float(high), len(ends) - len(near)
            low, high = near[0], near[-1]


def tame_wild_cells(
    summary: ColumnSummary, parsed: Parts, declared: Declared, used: Array
) -> tuple[ColumnSummary, Declared, Bounds]:
    """The summary without the wild cells, and the bounds to which any row's cells are clipped."""
    n_cells = summary.n_observed
    most = np.maximum(np.clip(n_cells // 50, 1, 3), n_cells // 500).astype(int)
    suspects = used & ~declared.kept & _may_be_wild(summary, most)
    suspects &= ~summary.coded | (summary.high - summary.low > _GAP)  # genotypes have no room
    if not suspects.any():
        return summary, declared, {}
    ordinary, changes = {}, {}
    for column, ends in merged(each(parsed, _ends_of, suspects, most + 1), merge_by_column).items():
        is_sparse = 2 * ends.n_zeros > n_cells[column] and ends.highest[-1] < _BEYOND_COUNTS
        if is_sparse or ends.lowest[-1] >= ends.highest[0]:
            continue
        low, high, n_wild = ends.ordinary()
        if n_wild:
            ordinary[column] = low, high
            changes[column] = [Change("a number far from all others is clipped", n_wild)]
    if not ordinary:
        return summary, declared, {}
    rest = merged(each(parsed, _summarise_within, ordinary, declared), merge_summaries)
    bounds = {c: (low - (high - low), high + (high - low)) for c, (low, high) in ordinary.items()}
    return _with_moments(summary, rest, list(ordinary)), declared.changed(changes), bounds


def _may_be_wild(summary: ColumnSummary, most: Array) -> Array:
    """So few cells so far out are many deviations from the mean, however they inflate those."""
    n_cells, mean = summary.n_observed, summary.mean
    farthest = np.maximum(summary.high / 2 - mean / 2, mean / 2 - summary.low / 2)
    is_far = farthest / np.minimum(5.5, 0.6 * np.sqrt((n_cells + 1) / most)) > summary.deviation / 2
    is_rare_count = summary.coded & (summary.low == 0) & (mean < 1)
    return (summary.kinds == Kind.NUMBER) & (n_cells >= _LEAST_CELLS) & is_far & ~is_rare_count


def _ends_of(wanted: Array, sizes: Array, rows: ParsedRows) -> dict[int, _Ends]:
    return {
        column: _Ends.of(cells.astype(float), int(sizes[column]))
        for column, cells in cells_of_columns(wanted, rows)
    }


def _summarise_within(ranges: Bounds, declared: Declared, rows: ParsedRows) -> ColumnSummary:
    wanted = np.bincount(list(ranges), minlength=len(declared.kept)) > 0
    within = ParsedRows(rows.n_rows, weights=rows.weights)
    for column, cells in cells_of_columns(wanted, rows):
        low, high = ranges[column]
        values = cells.astype(float)[:, None]
        values[(values < low) | (values > high)] = np.nan
        extremes = np.array([low]), np.array([high]), np.array([True])
        within.measured.append(NumberColumns(np.array([column]), values, *extremes))
    return summarise(declared, None, False, within)


def _with_moments(summary: ColumnSummary, rest: ColumnSummary, columns: list[int]) -> ColumnSummary:
    fields: dict[str, Any] = {}
    for name in "mean", "deviation", "low", "high", "coded":
        fields[name] = getattr(summary, name).copy()
        fields[name][columns] = getattr(rest, name)[columns]
    return replace(summary, **fields)
