"""Sampled rows of several partitions as one matrix. Each partition packs its codes its own way."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from sfumato.arrays import Array, owners_of, spans
from sfumato.blocks.cells import cells_of
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.packing import MAX_SLOTS, Packed, pack
from sfumato.blocks.sparse import Sparse
from sfumato.columns.column import Kind
from sfumato.columns.description import Columns
from sfumato.columns.encoding import encode_parsed
from sfumato.columns.parsing import CodedColumns, ParsedRows, parse
from sfumato.columns.summary import ColumnSummary

_CELLS_AT_A_TIME = 2**23
_PLANNED_ROWS = 4096  # every batch is packed as a sample of the usual size would be


class _Rows(NamedTuple):
    packed: Packed | None  # the columns whose slots fit a byte
    others: Array  # (rows, other columns) numbers, or positions among a column's levels
    weights: Array | None


@dataclass(frozen=True)
class TableJoiner:
    """Takes rows back to cells in a layout that the descriptions fix, and encodes them together."""

    columns: Columns
    gappy: Array  # (columns,) True where a cell may be missing
    lows: Array  # (columns,) the least of a column of few whole numbers; else 0
    n_values: Array  # (columns,) levels, or whole numbers from the least on; 0 for measurements

    @classmethod
    def of(
        cls, columns: Columns, gappy: Array, lows: Array | int = 0, n_numbers: Array | int = 0
    ) -> "TableJoiner":
        n_values = np.where(columns.discrete, np.diff(columns.vocabulary.starts), n_numbers)
        lows = np.where(columns.discrete | (n_values == 0), 0, lows)
        return cls(columns, gappy, lows.astype(np.int64), n_values.astype(np.int64))

    @classmethod
    def for_training(cls, columns: Columns, summary: ColumnSummary) -> "TableJoiner":
        """For the rows in `summary`, whose few whole numbers pack as levels do."""
        n_numbers = summary.few_whole_numbers * (summary.high - summary.low + 1)
        return cls.of(columns, columns.missing_share > 0, summary.low, n_numbers)

    @cached_property
    def _fits_a_byte(self) -> Array:
        """For each column in use."""
        return ((self.n_values > 0) & (self.n_values + self.gappy <= MAX_SLOTS))[self.columns.used]

    def pack(self, rows: Matrix) -> _Rows:
        features = self.columns.features
        batches = map(rows.take, spans(rows.n_rows, _CELLS_AT_A_TIME // features.n_columns))
        return _stacked([self._pack(cells_of(batch, features), batch.weights) for batch in batches])

    def _pack(self, cells: Array, weights: Array | None) -> _Rows:
        columns, small, packed = self.columns, self._fits_a_byte, None
        used, nominal = columns.used, columns.features.nominal
        factor = np.where(nominal, 1.0, columns.factor[used])
        centre = np.where(nominal, 0.0, columns.centre[used])
        others = cells[:, ~small] / factor[~small] + centre[~small]
        if small.any():
            cells /= np.where(small, factor, 1).astype(cells.dtype)
            cells += np.where(small, centre - self.lows[used], 0).astype(cells.dtype)
            gappy = self.gappy[used[small]].astype(np.int64)
            n_slots = self.n_values[used[small]] + gappy
            packed = pack(
                np.rint(cells, cells), np.flatnonzero(small), -gappy, n_slots, _PLANNED_ROWS
            )
        return _Rows(packed, others, weights)

    def join(self, packed: list[_Rows]) -> Matrix:
        rows, columns = _stacked(packed), self.columns
        cells = ParsedRows(len(rows.others), weights=rows.weights)
        if rows.packed is not None:
            cells.coded.append(self._coded(rows.packed))
        if len(own := columns.used[~self._fits_a_byte]):
            frame = pd.DataFrame(rows.others, copy=False)
            for index in np.flatnonzero(columns.discrete[own]):
                frame[index] = self._labels(own[index], np.rint(rows.others[:, index]))
            rest = parse(frame, own, np.arange(len(own)), columns.discrete, columns.names)
            cells.coded += rest.coded
            cells.measured += rest.measured
        return encode_parsed(columns, cells).matrix

    def _coded(self, packed: Packed) -> CodedColumns:
        own, starts = self.columns.used[self._fits_a_byte], packed.slot_starts
        owners = owners_of(starts)
        slot_columns = own[owners]
        positions = np.arange(starts[-1]) - starts[owners] - self.gappy[slot_columns]
        slots = np.where(positions < 0, np.nan, positions + self.lows[slot_columns])
        if (are_levels := self.columns.kinds[slot_columns] >= Kind.ORDERED).any():
            labels = self._labels(slot_columns[are_levels], slots[are_levels])
            slots = slots.astype(labels.dtype)
            slots[are_levels] = labels
        return CodedColumns(own, packed, starts, slots)

    def _labels(self, own: Array, positions: Array) -> Array:
        vocabulary = self.columns.vocabulary
        places = vocabulary.starts[own] + np.nan_to_num(positions).astype(np.int64)
        return np.where(np.isnan(positions), np.nan, vocabulary.labels[places])


def _stacked(parts: list[_Rows]) -> _Rows:
    packed, others, weights = zip(*parts, strict=True)
    words = packed[0] and np.concatenate([part.words for part in packed], axis=1)
    return _Rows(
        packed[0] and replace(packed[0], words=words), np.concatenate(others), _joined(weights)
    )


def _joined(weights: tuple[Array | None, ...]) -> Array | None:
    return None if weights[0] is None else np.concatenate(weights)  # type: ignore[arg-type]


class SparseJoiner:
    """Sparse rows have one layout already."""

    def pack(self, rows: Matrix) -> Matrix:
        return rows

    def join(self, packed: list[Matrix]) -> Matrix:
        width = packed[0].width
        table = sparse.vstack([rows.blocks[0].to_csr(width) for rows in packed], "csr")  # type: ignore[union-attr]
        return Matrix((Sparse.of(table),), width, weights=_joined(tuple(r.weights for r in packed)))
