"""Weighted counts of levels and sums of numbers by cluster, computed from encoded rows.

Each sum is the product `weights @ block`, after the block's feature indices are replaced by those
of the levels or histogram bins to count. Its precision is that of the encoding: the model's for
`describe` and `track`, and unscaled float64 for `crosstabs`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sfumato.analysis.describe.lift import as_shares
from sfumato.arrays import Array, owners_of, starts_of
from sfumato.blocks.codes import Codes
from sfumato.blocks.dense import Dense
from sfumato.blocks.matrix import Block, Matrix
from sfumato.blocks.sparse import Sparse
from sfumato.columns.codebook import Kind
from sfumato.columns.description import SPARSE_SCALES, Columns
from sfumato.columns.encoding.encoder import NEARLY_ZERO
from sfumato.engines.data import add_statistics

# A decoded number this close to an integer counts as that integer.
_SCALED_TOLERANCE, _EXACT_TOLERANCE = 1e-3, 2 * NEARLY_ZERO[np.float64]


class CellSums(NamedTuple):
    """Weighted sums of cells. The first axis has the groups of rows, such as the clusters."""

    entries: Array  # (groups, entries) the weight at a level, or the sum of an encoded number
    missing: Array  # (groups, columns in use) the weight of the missing cells
    values: Array  # (groups, bins) the weight at each value that has a bin
    other_values: Array  # (groups, columns in use) the weight at other values; empty without bins
    squares: Array  # (groups, entries) sums of squares; empty unless the counter is exact


@dataclass(frozen=True)
class ValueBins:
    """Histogram bins for a range of consecutive integers in each column in use."""

    lowest: Array  # by column in use, the value of its first bin
    sizes: Array  # by column in use, its number of bins, which may be 0

    @cached_property
    def starts(self) -> Array:
        """(columns in use + 1,) each column's first bin."""
        return starts_of(self.sizes)

    @cached_property
    def column(self) -> Array:
        """The column of each bin."""
        return owners_of(self.starts)

    @cached_property
    def value(self) -> Array:
        """The number that each bin counts."""
        return self.lowest[self.column] + np.arange(self.starts[-1]) - self.starts[self.column]

    def find(self, used: Array, numbers: Array, tolerance: float) -> Array:
        """The bin of each number in the columns `used`, or n_bins + its column if it has none."""
        rounded, lowest = numbers.round(), self.lowest[used]
        has_bin = abs(numbers - rounded) <= tolerance
        has_bin &= (rounded >= lowest) & (rounded < lowest + self.sizes[used])
        bins = np.where(has_bin, rounded + (self.starts[used] - lowest), self.starts[-1] + used)
        return bins.astype(np.int32)


@dataclass(frozen=True)
class ClusterCounter:
    """Adds up rows that `columns` encoded, by cluster and entry.

    A nominal or ordinal column has an *entry* for each level, and a number column has one.
    """

    columns: Columns
    bins: ValueBins | None = None
    # Whether the rows are unscaled float64. If so, squares are summed too and every block is
    # binned. If not, only `Codes` blocks are, which hold the columns with few distinct values.
    exact: bool = False

    @cached_property
    def kinds(self) -> Array:
        """The kind of each column in use."""
        return self.columns.kinds[self.columns.used]

    @cached_property
    def starts(self) -> Array:
        """(columns in use + 1,) each column's first entry."""
        n_levels = np.diff(self.columns.vocabulary.starts)[self.columns.used]
        return starts_of(np.maximum(n_levels, 1))

    @cached_property
    def column(self) -> Array:
        """The column of each entry, among the columns in use."""
        return owners_of(self.starts)

    @cached_property
    def level(self) -> Array:
        """The position of each entry within its column: for an ordinal level, its rank."""
        return np.arange(self.starts[-1]) - self.starts[self.column]

    @cached_property
    def counts_terms(self) -> bool:
        """Whether a cell only counts as present or absent, as in a sparse table of words."""
        columns, features = self.columns, self.columns.features
        if not columns.sparse:
            return False
        # A column that is mostly zeros has a mean below its standard deviation.
        mostly_zeros = np.median(features.variance - features.mean**2) > 0
        return bool(columns.scale in SPARSE_SCALES or mostly_zeros)

    def sums(self, rows: Matrix, weights: Array) -> CellSums:
        """Add up the cells of `rows`, once for each group in `weights`, shape (groups, rows)."""
        by_block = [tuple(self._block_sums(block, weights)) for block in rows.blocks]
        return CellSums(*add_statistics(by_block))

    def by_feature(self, entries: Array) -> Array:
        """Convert one group's sums by entry to sums by encoded feature."""
        is_ordinal = (self.kinds == Kind.ORDERED)[self.column]
        positions = self.columns.used[self.column]
        ranks = (self.level - self.columns.centre[positions]) * self.columns.factor[positions]
        features = self.columns.features.starts[self.column] + self.level * ~is_ordinal
        return np.bincount(features, entries * np.where(is_ordinal, ranks, 1))

    def _block_sums(self, block: Block, weights: Array) -> CellSums:
        n_entries, n_columns = self.starts[-1], len(self.kinds)
        n_bins = 0 if self.bins is None else self.bins.starts[-1]
        values = squares = np.zeros((len(weights), 0))
        if n_bins and isinstance(block, Codes):
            block, weights = _aggregate_by_value(block, weights)
            values = self._by_value(block).sums(weights, n_bins + n_columns)
        elif n_bins and self.exact:
            values = self._by_value(block).sums(weights, n_bins + n_columns)
        elif n_bins:
            values = np.zeros((len(weights), n_bins + n_columns))

        block = self._by_entry(block)
        entries = block.sums(weights, n_entries + n_columns)
        if self.exact:
            squares = replace(block, values=block.values**2).sums(weights, n_entries + n_columns)
        entries, values = entries.astype(np.float64), values.astype(np.float64)
        return CellSums(
            entries=entries[:, :n_entries],
            missing=entries[:, n_entries:],
            values=values[:, :n_bins],
            other_values=values[:, n_bins:],
            squares=squares[:, :n_entries],
        )

    def _by_entry(self, block: Block) -> Block:
        """The same cells, relabelled to add to their entries. Missing cells follow the entries."""
        if self.columns.lift == "share" and isinstance(block, Sparse):
            return as_shares(self.columns, block)
        if self.counts_terms:
            return replace(block, values=(block.values != 0).astype(block.values.dtype))
        if not self._is_ordinal.any():
            return block  # each feature is an entry
        entries = self._entry_of_feature[block.features].astype(block.features.dtype)
        if isinstance(block, Dense):
            return replace(block, features=entries)
        # An ordinal level is encoded as its scaled rank. A stored 0 is no cell.
        slots = np.flatnonzero(self._is_ordinal[block.features] & (block.values != 0))
        ranks = self._decode(self.column[entries[slots]], block.values[slots])
        entries[slots] += ranks.round().astype(entries.dtype)
        values = block.values.copy()
        values[slots] = 1
        return replace(block, features=entries, values=values)

    def _by_value(self, block: Block) -> Sparse:
        """The cells of the number columns, relabelled to add 1 to the bins of their values."""
        assert self.bins is not None and not isinstance(block, Codes)
        used, is_counted = self._column_of_feature[block.features], self._has_bins[block.features]
        tolerance = _EXACT_TOLERANCE if self.exact else _SCALED_TOLERANCE
        bins = self.bins.find(used, self._decode(used, block.values), tolerance)
        ones = (is_counted & (block.values != 0)).astype(block.values.dtype)
        if isinstance(block, Sparse):
            return Sparse(ones, bins, block.row_starts)
        return Sparse(ones.ravel(), bins.ravel(), np.arange(block.n_rows + 1) * len(used))

    def _decode(self, used: Array, values: Array) -> Array:
        """Undo the centring and scaling of `values` in the columns `used`."""
        positions = self.columns.used[used]
        return values / self.columns.factor[positions] + self.columns.centre[positions]

    # These arrays are indexed by feature, then by each column's missing-value indicator.

    @cached_property
    def _column_of_feature(self) -> Array:
        return np.append(self.columns.features.column, np.arange(len(self.kinds)))

    @cached_property
    def _entry_of_feature(self) -> Array:
        """An ordinal column has one feature, which maps to the entry of its first level."""
        features = self.columns.features
        shifts = features.by_feature(self.starts[:-1] - features.starts[:-1])
        missing = self.starts[-1] + np.arange(features.n_columns)
        return np.append(np.arange(features.width) + shifts, missing)

    @cached_property
    def _is_ordinal(self) -> Array:
        return self._mark_features(self.kinds == Kind.ORDERED)

    @cached_property
    def _has_bins(self) -> Array:
        assert self.bins is not None
        return self._mark_features(self.bins.sizes > 0)

    def _mark_features(self, by_column: Array) -> Array:
        """True for the features of the marked columns, and for no indicator of missing cells."""
        return np.append(self.columns.features.by_feature(by_column), np.zeros_like(by_column))


def _aggregate_by_value(block: Codes, weights: Array) -> tuple[Sparse, Array]:
    """Aggregate `block` to one weighted row for each distinct (column, value), with equal sums.

    Several kinds of sum then cost one pass over the original rows.
    """
    n_slots = len(block.values)
    by_slot = replace(block, features=np.arange(n_slots), values=np.ones_like(block.values))
    slots = Sparse(block.values, block.features.astype(np.int32), np.arange(n_slots + 1))
    return slots, by_slot.sums(weights, n_slots)
