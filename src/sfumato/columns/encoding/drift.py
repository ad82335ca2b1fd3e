"""Drift checks: columns of new rows that are blank throughout, or seem to be in another unit."""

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
_ROWS_SAMPLED, _SAMPLING_MARGIN = 1024, 100
# New rows always differ a little, so a missing or out-of-range cell is at least this probable.
_MIN_PROBABILITY = 0.1
_ALPHA = 1e-4  # the false alarm rate for a whole table (Bonferroni)


class CellTally(NamedTuple):
    """Counts of cells for each column in use, which can be summed over partitions."""

    n_missing: Array
    n_outside: Array  # of the training range


def tally_cells(columns: Columns, rows: PackedRows, matrix: Matrix) -> CellTally:
    """Missing cells are estimated from a sample, unless a column is mostly out of range."""
    n_outside = _count_outside(columns, rows)[columns.used]
    if not matrix.has_missing:
        return CellTally(np.zeros(len(n_outside)), n_outside)
    sample = matrix.take(np.arange(0, matrix.n_rows, matrix.n_rows // _ROWS_SAMPLED + 1))
    n_missing = _count_missing(sample, len(n_outside)) / sample.n_rows * matrix.n_rows
    if sample.n_rows < matrix.n_rows and np.any(2 * n_outside >= matrix.n_rows - n_missing):
        n_missing = _count_missing(matrix, len(n_outside))
    return CellTally(n_missing.round(), n_outside)


def tally_documents(counts: csr_array) -> CellTally:
    """A document counts as one cell, which is missing if it has no known word."""
    return CellTally(np.array([np.sum(np.diff(counts.indptr) == 0)]), np.zeros(1))


def _count_missing(matrix: Matrix, n_columns: int) -> Array:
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
    is_checked = (columns.kinds < Kind.ORDERED) & (low < high)
    low, high = np.where(is_checked, [low - rounding, high + rounding], [[-np.inf], [np.inf]])
    counts = np.zeros(columns.n_columns)
    for part in rows.measured:
        beyond = np.flatnonzero((part.low < low[part.columns]) | (part.high > high[part.columns]))
        for index, column in zip(beyond, part.columns[beyond], strict=True):
            counts[column] = _n_beyond(part.values[:, index], low[column], high[column])
    for coded in rows.coded:
        if coded.slots.dtype != object:
            owners = coded.slot_columns
            if (outside := (coded.slots < low[owners]) | (coded.slots > high[owners])).any():
                counts += np.bincount(owners, coded.counts(None) * outside, len(counts))
    return counts


def _n_beyond(values: Array, low: float, high: float) -> float:
    """Count the values out of range. A sample's estimate suffices if most are clearly within."""
    sample = values[:: len(values) // _ROWS_SAMPLED + 1]
    n_beyond = np.count_nonzero((sample < low) | (sample > high))
    if 2 * n_beyond < np.count_nonzero(sample == sample) - _SAMPLING_MARGIN:
        return round(n_beyond * len(values) / len(sample))
    return int(np.count_nonzero((values < low) | (values > high)))


def changed_columns(columns: Columns, tally: CellTally, n_rows: int) -> dict[Hashable, str]:
    """A message for each column that is blank or out of range too often, by a binomial test."""
    if columns.documents:
        is_foreign = tally.n_missing[0] == n_rows and _MIN_PROBABILITY**n_rows < _ALPHA
        how = f"has no word that the model knows in any of the {n_rows:,} rows"
        return {columns.documents.columns[0]: how} if is_foreign else {}
    used, alpha = columns.used, _ALPHA / len(columns.used)
    n_filled, n_outside = (n_rows - tally.n_missing).astype(int), tally.n_outside.astype(int)
    is_blank = n_filled == 0
    is_blank &= np.maximum(columns.missing_share[used], _MIN_PROBABILITY) ** n_rows < alpha
    is_outside = (n_outside > 0) & (n_outside >= _NEARLY_ALL * n_filled)
    is_outside[is_outside] = (
        bdtrc(n_outside[is_outside] - 1, n_filled[is_outside], _MIN_PROBABILITY) < alpha
    )
    messages, ranges = {}, _training_range(columns)
    for index in np.flatnonzero(is_blank | is_outside).tolist():
        column = int(used[index])
        span = " of {:.6g} to {:.6g}".format(*ranges[:, column])
        is_plain = columns.ranges is not None and columns.kinds[column] == Kind.NUMBER
        messages[columns.name(column)] = (
            f"has no known value in any of the {n_rows:,} rows"
            if is_blank[index]
            else f"has {n_outside[index]:,} of {n_filled[index]:,} values outside the training "
            f"range{span * bool(is_plain)}"
        )
    return messages
