"""What the intake gives: a table with its columns described and its rows encoded."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.description import Columns
from sfumato.columns.drift import CellTally, changed_columns
from sfumato.columns.encoding import EncodedRows, Unseen, merge_unseen
from sfumato.columns.inputs import NO_WEIGHT, Table
from sfumato.columns.joining import SparseJoiner, TableJoiner
from sfumato.columns.partitions import PartitionedTable, no_rows_error
from sfumato.engines.data import Data, LocalData
from sfumato.engines.partitions import PartitionedData, Parts, by_partition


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
    joiner: TableJoiner | None = None  # packs the rows that count more tightly than any others

    @cached_property
    def rows(self) -> Data:
        if self.original.in_memory:
            return LocalData.of(self.parts.gather()[0].matrix)
        sizes, weighty, counted = np.array(self._overview.sizes).T
        if not weighty.any():
            raise ValueError(NO_WEIGHT) if sizes.any() else no_rows_error()
        has_gaps, example = self._overview.has_gaps, self._overview.example
        as_matrix = partial(_with_gap_features, has_gaps * self.columns.features.n_columns)
        matrices = self.parts.select(np.flatnonzero(sizes).tolist()).apply(as_matrix)
        joiner = self._joiner(tight=has_gaps == self.columns.has_gaps)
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
        """By column, the levels that the descriptions lack. Such cells are gaps."""
        return (self.parts.gather()[0] if self.original.in_memory else self._overview).unseen

    @property
    def changed(self) -> dict[Hashable, str]:
        """Of new rows: the columns that are blank or out of range throughout, and how."""
        tally, n_rows = self._tally()
        return {} if tally is None else changed_columns(self.columns.uncentred, tally, n_rows)

    @property
    def n_wordless(self) -> int:
        """Of new rows: the documents in which the model knows no word."""
        tally = self._tally()[0] if self.columns.documents else None
        return 0 if tally is None else int(tally.n_gaps[0])

    def _tally(self) -> tuple[CellTally | None, int]:
        if self.original.in_memory:
            return self.parts.gather()[0].tally, self.rows.n_rows
        return self._overview.tally, sum(size for size, *_ in self._overview.sizes)

    def sample(self) -> tuple[Matrix, Array]:
        """The rows that stand for the table, in memory, and their positions in it."""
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
            self.columns, np.full(self.columns.n_columns, self._overview.has_gaps)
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
    sizes: list[tuple[int, int, int]]  # of each partition: rows; with weight; and an answer too
    total_weight: float  # of the last
    has_gaps: bool
    unseen: Unseen
    example: Any  # one row as `EncodedRows`, if there is any
    tally: CellTally | None = None


def _overview_of(encoded: EncodedRows | None) -> _Overview:
    if encoded is None:
        return _Overview([(0, 0, 0)], 0, False, {}, None)
    matrix = encoded.matrix
    telling = matrix.answered_weights
    sizes = matrix.n_rows, int(np.count_nonzero(matrix.row_weights)), int(np.count_nonzero(telling))
    example = EncodedRows(matrix.take(np.zeros(1, np.int64)), {})
    unseen = merge_unseen([encoded.unseen])
    return _Overview([sizes], float(telling.sum()), matrix.has_gaps, unseen, example, encoded.tally)


def _merge_overviews(parts: list[_Overview]) -> _Overview:
    sizes, weights, gaps, unseen, examples, tallies = zip(*parts, strict=True)
    example = next(filter(None, examples), None)
    present = list(filter(None, tallies))
    tally = CellTally(*np.sum(present, axis=0)) if present else None
    return _Overview(
        list(chain(*sizes)), sum(weights), any(gaps), merge_unseen(unseen), example, tally
    )


def _with_gap_features(n_gap_features: int, encoded: EncodedRows) -> Matrix:
    """If any partition has gap features, all must."""
    matrix = encoded.matrix
    if matrix.has_gaps or not n_gap_features:
        return matrix
    return replace(matrix, width=matrix.width + n_gap_features, has_gaps=True)
