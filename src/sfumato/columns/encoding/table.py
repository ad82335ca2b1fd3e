"""`EncodedTable`, a table's columns and encoded rows, and joining samples of its partitions."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from sfumato.arrays import Array, owners_of, spans
from sfumato.blocks.decoding import decode_cells
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.packing import MAX_SLOTS, Packed, pack
from sfumato.blocks.sparse import Sparse
from sfumato.columns.codebook import Codebook, Kind, attached_codebook
from sfumato.columns.description import Columns
from sfumato.columns.encoding.drift import CellTally, changed_columns
from sfumato.columns.encoding.encoder import EncodedRows, Unseen, encode_packed, merge_unseen
from sfumato.columns.encoding.packing import CodedColumns, PackedRows, pack_rows
from sfumato.columns.encoding.waves import reworded_columns
from sfumato.columns.inputs.containers import NO_WEIGHT, Table
from sfumato.columns.inputs.partitions import PartitionedTable, no_rows_error
from sfumato.columns.summary import ColumnSummary
from sfumato.engines.data import Data, LocalData
from sfumato.engines.partitions import PartitionedData, Parts, by_partition

_CELLS_AT_A_TIME = 2**23
_PLANNED_ROWS = 4096  # every batch is packed as a sample of the usual size would be


class _Rows(NamedTuple):
    packed: Packed | None  # the columns whose slots fit a byte
    others: Array  # (rows, other columns) numbers, or positions among a column's levels
    weights: Array | None
    covariates: Array | None = None


@dataclass(frozen=True)
class TableJoiner:
    """Joins rows from several partitions into one matrix.

    Each partition packs its codes differently, so rows are decoded, repacked in a common layout,
    and encoded together.
    """

    columns: Columns
    nullable: Array  # (columns,) True where a cell may be missing
    lows: Array  # (columns,) the least of a column of few whole numbers; else 0
    n_values: Array  # (columns,) levels, or whole numbers from the least on; 0 for measurements

    @classmethod
    def of(
        cls, columns: Columns, nullable: Array, lows: Array | int = 0, n_numbers: Array | int = 0
    ) -> "TableJoiner":
        n_values = np.where(columns.discrete, np.diff(columns.vocabulary.starts), n_numbers)
        lows = np.where(columns.discrete | (n_values == 0), 0, lows)
        return cls(columns, nullable, lows.astype(np.int64), n_values.astype(np.int64))

    @classmethod
    def for_training(cls, columns: Columns, summary: ColumnSummary) -> "TableJoiner":
        """A joiner for the training rows, which also packs small integer columns as codes."""
        n_numbers = summary.few_whole_numbers * (summary.high - summary.low + 1)
        return cls.of(columns, columns.missing_share > 0, summary.low, n_numbers)

    @cached_property
    def _fits_a_byte(self) -> Array:
        """For each column in use."""
        fits = (self.n_values > 0) & (self.n_values + self.nullable <= MAX_SLOTS)
        return fits[self.columns.used]

    def pack(self, rows: Matrix) -> _Rows:
        features = self.columns.features
        batches = map(rows.take, spans(rows.n_rows, _CELLS_AT_A_TIME // features.n_columns))
        packed = [self._pack(decode_cells(batch, features), batch.weights) for batch in batches]
        return _stacked(packed)._replace(covariates=rows.covariates)

    def _pack(self, cells: Array, weights: Array | None) -> _Rows:
        columns, small, packed = self.columns, self._fits_a_byte, None
        used, nominal = columns.used, columns.features.nominal
        factor = np.where(nominal, 1.0, columns.factor[used])
        centre = np.where(nominal, 0.0, columns.centre[used])
        others = cells[:, ~small] / factor[~small] + centre[~small]
        if small.any():
            cells /= np.where(small, factor, 1).astype(cells.dtype)
            cells += np.where(small, centre - self.lows[used], 0).astype(cells.dtype)
            nullable = self.nullable[used[small]].astype(np.int64)
            n_slots = self.n_values[used[small]] + nullable
            packed = pack(
                np.rint(cells, cells), np.flatnonzero(small), -nullable, n_slots, _PLANNED_ROWS
            )
        return _Rows(packed, others, weights)

    def join(self, packed: list[_Rows]) -> Matrix:
        rows, columns = _stacked(packed), self.columns
        cells = PackedRows(len(rows.others), weights=rows.weights)
        if rows.packed is not None:
            cells.coded.append(self._coded(rows.packed))
        if len(wide := columns.used[~self._fits_a_byte]):
            frame = pd.DataFrame(rows.others, copy=False)
            for index in np.flatnonzero(columns.discrete[wide]):
                frame[index] = self._labels(wide[index], np.rint(rows.others[:, index]))
            others = pack_rows(frame, wide, np.arange(len(wide)), columns.discrete, columns.names)
            cells.coded += others.coded
            cells.measured += others.measured
        return replace(encode_packed(columns, cells).matrix, covariates=rows.covariates)

    def _coded(self, packed: Packed) -> CodedColumns:
        columns, starts = self.columns.used[self._fits_a_byte], packed.slot_starts
        owners = owners_of(starts)
        slot_columns = columns[owners]
        positions = np.arange(starts[-1]) - starts[owners] - self.nullable[slot_columns]
        slots = np.where(positions < 0, np.nan, positions + self.lows[slot_columns])
        if (are_levels := self.columns.kinds[slot_columns] >= Kind.ORDERED).any():
            labels = self._labels(slot_columns[are_levels], slots[are_levels])
            slots = slots.astype(labels.dtype)
            slots[are_levels] = labels
        return CodedColumns(columns, packed, starts, slots)

    def _labels(self, columns: Array, positions: Array) -> Array:
        vocabulary = self.columns.vocabulary
        places = vocabulary.starts[columns] + np.nan_to_num(positions).astype(np.int64)
        return np.where(np.isnan(positions), np.nan, vocabulary.labels[places])


def _stacked(parts: list[_Rows]) -> _Rows:
    packed, others, weights, covariates = zip(*parts, strict=True)
    words = packed[0] and np.concatenate([part.words for part in packed], axis=1)
    codes = packed[0] and replace(packed[0], words=words)
    return _Rows(codes, np.concatenate(others), _joined(weights), _joined(covariates))


def _joined(per_row: tuple[Array | None, ...]) -> Array | None:
    return None if per_row[0] is None else np.concatenate(per_row)  # type: ignore[arg-type]


class SparseJoiner:
    """Sparse rows have one layout already."""

    def pack(self, rows: Matrix) -> Matrix:
        return rows

    def join(self, packed: list[Matrix]) -> Matrix:
        width = packed[0].width
        table = sparse.vstack([rows.blocks[0].to_csr(width) for rows in packed], "csr")  # type: ignore[union-attr]
        weights = _joined(tuple(rows.weights for rows in packed))
        covariates = _joined(tuple(rows.covariates for rows in packed))
        return Matrix((Sparse.of(table),), width, weights=weights, covariates=covariates)


class Batch(NamedTuple):
    """One partition of a stream."""

    result: Any
    cells: pd.DataFrame  # the columns that were asked for, as the user gave them


@dataclass(frozen=True)
class EncodedTable:
    """Estimators and analyses take this in place of a table, and so share one encoding."""

    columns: Columns
    original: PartitionedTable
    parts: Parts  # `EncodedRows` for each partition of the table, or None where there are no rows
    joiner: TableJoiner | None = None  # a tighter layout, valid for training rows of weight > 0
    # What was found of the columns after they were read. It is as private as the rows.
    inferred: Codebook = field(default_factory=Codebook)

    @cached_property
    def codebook(self) -> Codebook:
        """All that the reader and the fit decided, with the doubts that no model keeps."""
        read = attached_codebook(self.original.source) if self.original.names else None
        return self.inferred if read is None else read.with_fitted(self.inferred)

    @cached_property
    def rows(self) -> Data:
        if self.original.in_memory:
            return LocalData.of(self.parts.gather()[0].matrix)
        sizes, n_weighted, counted = np.array(self._overview.sizes).T
        if not n_weighted.any():
            raise ValueError(NO_WEIGHT) if sizes.any() else no_rows_error()
        has_missing, example = self._overview.has_missing, self._overview.example
        as_matrix = partial(_with_missing_indicators, has_missing * self.columns.features.n_columns)
        matrices = self.parts.select(np.flatnonzero(sizes).tolist()).apply(as_matrix)
        joiner = self._joiner(tight=has_missing == self.columns.has_missing)
        total = None if example.matrix.weights is None else self._overview.total_weight
        return PartitionedData(
            matrices, sizes, counted[sizes > 0], total, as_matrix(example), joiner
        )

    @cached_property
    def sources(self) -> Array:
        """Where each column in use stands in the user's table."""
        return self.columns.find(
            self.columns.used, self.original.names, self.original.n_columns, ""
        )

    @property
    def unseen(self) -> Unseen:
        """By column, the levels not seen in training. Such cells are missing, or `WITHHELD`."""
        return (self.parts.gather()[0] if self.original.in_memory else self._overview).unseen

    @property
    def changed(self) -> dict[Hashable, str]:
        """Of new rows: how each column has changed that is reworded, blank or out of range."""
        (tally, n_rows), columns = self._tally(), self.columns.uncentred
        if tally is None:
            return {}
        reworded = reworded_columns(columns, self.original, self.codebook, self.unseen)
        return changed_columns(columns, tally, n_rows) | reworded

    @property
    def n_wordless(self) -> int:
        """Of new rows: the documents in which the model knows no word."""
        tally = self._tally()[0] if self.columns.documents else None
        return 0 if tally is None else int(tally.n_missing[0])

    def _tally(self) -> tuple[CellTally | None, int]:
        if self.original.in_memory:
            return self.parts.gather()[0].tally, self.rows.n_rows
        return self._overview.tally, sum(size for size, *_ in self._overview.sizes)

    def sample(self) -> tuple[Matrix, Array]:
        """The rows at `original.sample_positions`, in memory, and those positions."""
        rows: Any = self.rows
        positions = self.original.sample_positions(rows.n_rows)
        if self.original.in_memory:
            return self.parts.gather()[0].matrix, positions
        hit, within = by_partition(positions, rows.sizes[rows.sizes > 0])
        joiner = rows.joiner if rows.counted.sum() == rows.n_rows else self._joiner(tight=False)
        packed = rows.source.select(hit).apply(Matrix.take, within).apply(joiner.pack)
        return joiner.join(packed.gather()), positions

    def original_rows(self, positions: Array) -> Table:
        """The rows at these sorted positions, as the user gave them."""
        return self.original.take(
            positions, getattr(self.rows, "sizes", np.array([self.rows.n_rows]))
        )

    def stream(
        self, function: Callable[[Data], Any], beside: Sequence[Hashable] = ()
    ) -> Iterator[Batch]:
        """`function` of each partition's rows, in order, with the user's columns `beside` it."""
        originals = [self.original.parts] if beside else []  # else the source is not read again
        batches = self.parts.apply(partial(_batch, function, list(beside)), *originals)
        return (batch for batch in batches.stream() if batch is not None)

    @cached_property
    def _overview(self) -> "_Overview":
        return self.parts.apply(_overview_of).reduce(_merge_overviews)

    def _joiner(self, tight: bool) -> TableJoiner | SparseJoiner:
        if self.columns.sparse:
            return SparseJoiner()
        if tight and self.joiner is not None:
            return self.joiner
        return TableJoiner.of(
            self.columns, np.full(self.columns.n_columns, self._overview.has_missing)
        )


def _batch(
    function: Callable[[Data], Any],
    names: list[Hashable],
    encoded: EncodedRows | None,
    original: Any = None,
) -> Batch | None:
    if encoded is None:
        return None
    cells: Any = pd.DataFrame() if original is None else original.table[names]
    return Batch(function(LocalData.of(encoded.matrix)), cells)


class _Overview(NamedTuple):
    sizes: list[tuple[int, int, int]]  # by partition: all rows, weighted, weighted and not blank
    total_weight: float  # of the rows that are not blank
    has_missing: bool
    unseen: Unseen
    example: Any  # one row as `EncodedRows`, if there is any
    tally: CellTally | None = None


def _overview_of(encoded: EncodedRows | None) -> _Overview:
    if encoded is None:
        return _Overview([(0, 0, 0)], 0, False, {}, None)
    matrix = encoded.matrix
    weights = matrix.answered_weights
    sizes = matrix.n_rows, int(np.count_nonzero(matrix.row_weights)), int(np.count_nonzero(weights))
    example = EncodedRows(matrix.take(np.zeros(1, np.int64)), {})
    unseen = merge_unseen([encoded.unseen])
    return _Overview(
        [sizes], float(weights.sum()), matrix.has_missing, unseen, example, encoded.tally
    )


def _merge_overviews(parts: list[_Overview]) -> _Overview:
    sizes, weights, has_missing, unseen, examples, tallies = zip(*parts, strict=True)
    example = next(filter(None, examples), None)
    present = list(filter(None, tallies))
    tally = CellTally(*np.sum(present, axis=0)) if present else None
    return _Overview(
        list(chain(*sizes)), sum(weights), any(has_missing), merge_unseen(unseen), example, tally
    )


def _with_missing_indicators(n_indicators: int, encoded: EncodedRows) -> Matrix:
    """If any partition has missing-value indicators, all must."""
    matrix = encoded.matrix
    if matrix.has_missing or not n_indicators:
        return matrix
    return replace(matrix, width=matrix.width + n_indicators, has_missing=True)
