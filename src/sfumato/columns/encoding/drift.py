"""Columns of new rows that cannot mean what they meant in training: blank, or in another unit."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import bdtrc

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.codebook import Kind
from sfumato.columns.description import Columns
from sfumato.columns.encoding.packing import PackedRows
from sfumato.engines.data import LocalData

_NEARLY_ALL = 0.9
_ROWS_SAMPLED, _SURELY_MOST = 1024, 100
# Later rows are never quite like the training rows, so no cell is taken to be rarer than this.
_LEAST_CHANCE = 0.1
_FALSE_ALARMS = 1e-4  # for a whole table


class CellTally(NamedTuple):
    """For each column in use. Tallies of partitions add up."""

    n_gaps: Array
    n_outside: Array  # of the training range


def tally_cells(columns: Columns, rows: PackedRows, matrix: Matrix) -> CellTally:
    """Gaps are estimated from a few rows, unless those leave some column in doubt."""
    n_outside = _count_outside(columns, rows)[columns.used]
    if not matrix.has_missing:
        return CellTally(np.zeros(len(n_outside)), n_outside)
    some = matrix.take(np.arange(0, matrix.n_rows, matrix.n_rows // _ROWS_SAMPLED + 1))
    n_gaps = _count_gaps(some, len(n_outside)) / some.n_rows * matrix.n_rows
    if some.n_rows < matrix.n_rows and np.any(2 * n_outside >= matrix.n_rows - n_gaps):
        n_gaps = _count_gaps(matrix, len(n_outside))
    return CellTally(n_gaps.round(), n_outside)


def tally_documents(counts: csr_array) -> CellTally:
    """A document is one cell, and a gap if it has no known word."""
    return CellTally(np.array([np.sum(np.diff(counts.indptr) == 0)]), np.zeros(1))


def _count_gaps(matrix: Matrix, n_columns: int) -> Array:
    return LocalData.of(matrix).total(_feature_sums)[0][-n_columns:].round()


def _feature_sums(chunk: Matrix) -> tuple[Array]:
    return (chunk.sums(np.ones((1, chunk.n_rows), chunk.dtype))[0].astype(float),)


def _training_range(columns: Columns) -> Array:
    """A model of version 1 knows only the mean and the width, which bound the range."""
    if columns.ranges is not None:
        return columns.ranges
    width = columns.for_all_columns(columns.features.extent) / columns.factor
    return np.array([columns.centre - width, columns.centre + width])


def _count_outside(columns: Columns, rows: PackedRows) -> Array:
    low, high = _training_range(columns)
    rounding = 1e-6 * np.maximum(abs(low), abs(high))
    is_judged = (columns.kinds < Kind.ORDERED) & (low < high)
    low, high = np.where(is_judged, [low - rounding, high + rounding], [[-np.inf], [np.inf]])
    counts = np.zeros(columns.n_columns)
    for part in rows.measured:
        strays = np.flatnonzero((part.low < low[part.columns]) | (part.high > high[part.columns]))
        for index, column in zip(strays, part.columns[strays], strict=True):
            counts[column] = _n_beyond(part.values[:, index], low[column], high[column])
    for coded in rows.coded:
        if coded.slots.dtype != object:
            owners = coded.slot_columns
            if (outside := (coded.slots < low[owners]) | (coded.slots > high[owners])).any():
                counts += np.bincount(owners, coded.counts(None) * outside, len(counts))
    return counts


def _n_beyond(values: Array, low: float, high: float) -> float:
    """Estimated from a few rows, if those show most cells to lie within."""
    some = values[:: len(values) // _ROWS_SAMPLED + 1]
    n_beyond = np.count_nonzero((some < low) | (some > high))
    if 2 * n_beyond < np.count_nonzero(some == some) - _SURELY_MOST:
        return round(n_beyond * len(values) / len(some))
    return int(np.count_nonzero((values < low) | (values > high)))


def changed_columns(columns: Columns, tally: CellTally, n_rows: int) -> dict[Hashable, str]:
    """What is wrong with each column that is so in more rows than chance allows."""
    if columns.documents:
        is_foreign = tally.n_gaps[0] == n_rows and _LEAST_CHANCE**n_rows < _FALSE_ALARMS
        how = f"has no word that the model knows in any of the {n_rows:,} rows"
        return {columns.documents.columns[0]: how} if is_foreign else {}
    used, least = columns.used, _FALSE_ALARMS / len(columns.used)
    n_filled, n_outside = (n_rows - tally.n_gaps).astype(int), tally.n_outside.astype(int)
    is_blank = n_filled == 0
    is_blank &= np.maximum(columns.missing_share[used], _LEAST_CHANCE) ** n_rows < least
    is_outside = (n_outside > 0) & (n_outside >= _NEARLY_ALL * n_filled)
    is_outside[is_outside] = (
        bdtrc(n_outside[is_outside] - 1, n_filled[is_outside], _LEAST_CHANCE) < least
    )
    found, ranges = {}, _training_range(columns)
    for index in np.flatnonzero(is_blank | is_outside).tolist():
        column = int(used[index])
        span = " of {:.6g} to {:.6g}".format(*ranges[:, column])
        is_plain = columns.ranges is not None and columns.kinds[column] == Kind.NUMBER
        found[columns.name(column)] = (
            f"has no known value in any of the {n_rows:,} rows"
            if is_blank[index]
            else f"has {n_outside[index]:,} of {n_filled[index]:,} values outside the training "
            f"range{span * bool(is_plain)}"
        )
    return found
