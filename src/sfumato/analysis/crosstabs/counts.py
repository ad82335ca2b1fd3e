"""Each cluster's answers as they were given, added up over all rows.

The model's encoding is scaled, clipped and often float32, and treats an unseen label as missing.
So the questions are encoded again without loss, and `ClusterCounter` sums that encoding.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from sfumato.analysis.counters import CellSums, ClusterCounter, ValueBins
from sfumato.analysis.crosstabs.medians import (
    Medians,
    mark_outliers,
    medians_of,
    merge_weights,
    outlier_bounds,
    weigh_values,
)
from sfumato.analysis.number_codes import USUAL_SPAN
from sfumato.analysis.routing import as_asked
from sfumato.arrays import Array, spans
from sfumato.blocks.dense import Dense
from sfumato.blocks.matrix import Block, Matrix
from sfumato.columns.codebook import Codebook, Kind, Reason
from sfumato.columns.counting import cells_of_columns
from sfumato.columns.description import Columns
from sfumato.columns.encoding.counts import as_dense
from sfumato.columns.encoding.encoder import NEARLY_ZERO, EncodedRows, collect, slot_terms
from sfumato.columns.encoding.packing import CodedColumns, NumberColumns, PackedRows, pack_rows
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.partitions import merged
from sfumato.columns.subsets import picked_features
from sfumato.engines.data import Statistics, add_statistics
from sfumato.engines.threads import parallel_map
from sfumato.model import Model

# Any number column may hold ratings or codes, so these values are counted one by one.
POINTS = np.arange(-5, USUAL_SPAN + 1)
_ZERO = NEARLY_ZERO[np.float64]  # how a block stores 0, since a stored 0 is a missing cell
_CELLS_AT_A_TIME, _MIN_BATCH_ROWS = 2**19, 4096


class AnswerCounts(NamedTuple):
    """Axes of length 3 hold rows, weights and squared weights. Rows of weight 0 are left out."""

    counter: ClusterCounter
    sizes: Array  # (3, clusters)
    sums: CellSums  # each of shape (3, n, clusters)
    n_blank: int  # rows that answered no basis question
    medians: dict[int, Medians]  # by position, of the columns that hold an outlier

    def frequencies(self, index: int) -> Array:
        """(3, answers + 1, clusters) of one column: its levels or `POINTS`, then other answers."""
        counter, sums = self.counter, self.sums
        assert counter.bins is not None
        if counter.kinds[index] < Kind.ORDERED:
            listed, starts, others = sums.values, counter.bins.starts, sums.other_values
        else:  # the exact encoding marks only new labels as missing
            listed, starts, others = sums.entries, counter.starts, sums.missing
        return np.hstack([listed[:, starts[index] : starts[index + 1]], others[:, [index]]])

    def moments(self, index: int) -> Array:
        """(2, 3, clusters) of a number column: the sums of x less its origin, and of its square."""
        entry = self.counter.starts[index]
        moments = np.stack([self.sums.entries[:, entry], self.sums.squares[:, entry]])
        is_zero = abs(moments[0]) <= 2 * _ZERO * self.sizes
        moments[0, is_zero] = 0
        moments[1, moments[1] <= 2 * _ZERO**2 * self.sizes] = 0
        return moments

    def origin(self, index: int) -> float:
        """What was subtracted from a number column before its moments were taken."""
        columns = self.counter.columns
        return float(columns.centre[columns.used[index]])


@dataclass(frozen=True)
class QuestionColumns:
    """The columns that get a table."""

    columns: Columns
    positions: Array  # sorted; all are columns in use

    def count(self, model: Model, table: EncodedTable) -> AnswerCounts:
        """`table` is encoded for `model`, and gives the labels. The answers are parsed again."""
        original = table.original
        sources = self.columns.find(self.columns.used, original.names, original.n_columns, "")
        parts = table.parts.apply(partial(self._count_partition, model, sources), original.parts)
        n_blank, outliers, sizes, *sums = merged(parts, add_statistics)
        medians = {}
        if outliers.any():  # only then are the rows read again
            weigh = partial(self._weigh_partition, model, sources, np.flatnonzero(outliers))
            by_column = merged(table.parts.apply(weigh, original.parts), merge_weights)
            for column, weights in by_column.items():
                bounds = self._bounds[:, column]
                medians[column] = medians_of(weights, model.family.n_clusters, bounds)
        by_power = partial(_by_power_of_weight, model.family.n_clusters)
        sizes = by_power(sizes[:, None])[:, 0]
        return AnswerCounts(self._counter, sizes, CellSums(*map(by_power, sums)), n_blank, medians)

    @cached_property
    def _as_asked(self) -> Columns:
        """A table's base is only those who were asked."""
        return as_asked(self.columns)

    @cached_property
    def _bounds(self) -> Array:
        return outlier_bounds(self.columns)

    @cached_property
    def _counter(self) -> ClusterCounter:
        """A counter for these columns alone, encoded in float64 without scaling or clipping."""
        columns = self.columns
        reasons = np.full_like(columns.reasons, Reason.DESCRIBED)
        reasons[self.positions] = Reason.USED
        exact = replace(
            columns,
            reasons=reasons,
            features=picked_features([columns.features], columns.used_index[self.positions]),
            # Squares of numbers that are far from 0 would lose their variance to rounding.
            centre=np.where(abs(columns.centre) > POINTS[-1], columns.centre.round(), 0),
            factor=np.ones(columns.n_columns),
            codebook=Codebook(),
            single_precision=False,
        )
        n_points = np.where(columns.discrete[self.positions], 0, len(POINTS))
        bins = ValueBins(np.full(len(n_points), float(POINTS[0])), n_points)
        return ClusterCounter(exact, bins, exact=True)

    def _count_partition(
        self, model: Model, sources: Array, encoded: EncodedRows | None, partition: Any
    ) -> Statistics | None:
        """The number of blank rows, where outliers are, the groups' weights, and `CellSums`."""
        if encoded is None:
            return None
        matrix, n_clusters = encoded.matrix, model.family.n_clusters
        (labels,) = collect(matrix, model.labels)
        parsed = self._parse(self.positions, sources, partition)
        coded = list(map(self._encode_slots, parsed.coded))

        def count(rows: slice) -> Statistics:
            weights = None if matrix.weights is None else matrix.weights[rows]
            groups = _group_weights(labels[rows], n_clusters, weights)
            blocks = [block.take(rows) for block in coded]
            blocks += [self._encode_numbers(part, rows) for part in parsed.measured]
            width = self._counter.columns.features.width + len(self.positions)
            return groups.sum(axis=1), *self._counter.sums(Matrix(tuple(blocks), width), groups)

        cells_per_row = max(3 * n_clusters, len(self.positions))
        size = max(_CELLS_AT_A_TIME // cells_per_row, _MIN_BATCH_ROWS)
        n_blank = 0 if matrix.blank is None else np.count_nonzero(matrix.row_weights[matrix.blank])
        sums = add_statistics(parallel_map(count, spans(parsed.n_rows, size)))
        return n_blank, mark_outliers(parsed, self._bounds), *sums

    def _weigh_partition(
        self,
        model: Model,
        sources: Array,
        wanted: Array,
        encoded: EncodedRows | None,
        partition: Any,
    ) -> dict[int, pd.Series] | None:
        """`weigh_values` of the columns at the `wanted` positions."""
        if encoded is None:
            return None
        (labels,) = collect(encoded.matrix, model.labels)
        parsed = self._parse(wanted, sources, partition)
        return {
            column: weigh_values(values, labels, encoded.matrix.weights)
            for column, values in cells_of_columns(np.ones(self.columns.n_columns, bool), parsed)
        }

    def _parse(self, positions: Array, sources: Array, partition: Any) -> PackedRows:
        columns = self._as_asked
        cells = (as_dense(partition) if sparse.issparse(partition.table) else partition).table
        applied, places = columns.apply_codebook(cells, sources), columns.used_index[positions]
        return pack_rows(applied, positions, sources[places], columns.discrete, columns.names)

    def _encode_slots(self, part: CodedColumns) -> Block:
        """Encode coded columns, so that the missing indicator counts unseen nominal labels.

        Blanks are not counted, nor are unseen labels on a scale, which likely mean "Don't know".
        """
        exact = self._counter.columns
        features, values = slot_terms(exact, part, {})
        is_label = pd.notna(part.slots) & (exact.kinds[part.slot_columns] >= Kind.CATEGORY)
        return part.block(features, values * (is_label | (features < exact.features.width)))

    def _encode_numbers(self, part: NumberColumns, rows: slice) -> Dense:
        exact = self._counter.columns
        values = np.subtract(part.values[rows], exact.centre[part.columns], order="C")
        values[values == 0] = _ZERO
        values[np.isnan(values)] = 0
        return Dense(values, exact.features.starts[exact.used_index[part.columns]])


def _group_weights(labels: Array, n_clusters: int, weights: Array | None) -> Array:
    """(groups, rows): one group a cluster, or three, for rows, weights and squared weights."""
    in_cluster = (labels == np.arange(n_clusters)[:, None]).astype(np.float64)
    if weights is None:
        return in_cluster
    return np.vstack([in_cluster * (weights > 0), in_cluster * weights, in_cluster * weights**2])


def _by_power_of_weight(n_clusters: int, by_group: Array) -> Array:
    """From (groups, n) to (3, n, clusters). Without weights, all three are the same."""
    sums = by_group.reshape(len(by_group) // n_clusters, n_clusters, -1).swapaxes(1, 2)
    return np.broadcast_to(sums, (3, *sums.shape[1:]))
