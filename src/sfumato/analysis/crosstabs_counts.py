"""Each cluster's answers as they were given, in double precision, added up over all rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from sfumato.analysis.codes import USUAL_SPAN, may_be_names
from sfumato.analysis.scored import check_clusterer
from sfumato.arrays import Array, spans, starts_of
from sfumato.columns.column import Kind
from sfumato.columns.counts import as_dense
from sfumato.columns.description import Columns
from sfumato.columns.encoded import EncodedTable
from sfumato.columns.encoding import EncodedRows, collect, slot_terms
from sfumato.columns.parsing import CodedColumns, NumberColumns, parse
from sfumato.columns.partitions import merged
from sfumato.engines.data import Statistics, add_statistics
from sfumato.engines.threads import parallel_map
from sfumato.model import Model

# A number column may hold ratings or codes, so these values are counted one by one.
POINTS = np.arange(-5, USUAL_SPAN + 1)
_CELLS_AT_A_TIME = 2**19


def check_table_model(model: Any, caller: str) -> None:
    check_clusterer(model)
    if not hasattr(model, "columns_"):
        raise ValueError(
            f"{caller} needs a model of a table's columns, not of a precomputed kernel."
        )


class Counts(NamedTuple):
    """Axes of length 3 hold rows, weights and squared weights. Rows of weight 0 are in none."""

    sizes: Array  # (3, clusters)
    entries: Array  # (3, entries, clusters)
    powers: Array  # (2, 3, columns, clusters) times a number less its origin, and that squared
    n_blank: int  # rows that answered nothing of the basis


@dataclass(frozen=True)
class AnswerCounter:
    """A column has an *entry* for each of its levels or of `POINTS`, then one for all else."""

    columns: Columns
    wanted: Array  # rising positions, of columns in use

    @cached_property
    def starts(self) -> Array:
        n_levels = np.diff(self.columns.vocabulary.starts)[self.wanted]
        return starts_of(np.where(self.columns.discrete[self.wanted], n_levels, len(POINTS)) + 1)

    @cached_property
    def may_be_names(self) -> Array:
        return may_be_names(self.columns)

    @cached_property
    def origin(self) -> Array:
        """By wanted column. Squares of numbers that are far from 0 would lose their spread."""
        centre = self.columns.centre[self.wanted]
        return np.where(abs(centre) > POINTS[-1], centre, 0)

    def count(self, model: Model, table: EncodedTable) -> Counts:
        """`table` is encoded for `model`, and gives the labels. The answers are read anew."""
        original = table.original
        sources = self.columns.find(self.columns.used, original.names, original.n_columns, "")
        parts = table.parts.apply(partial(self._of_partition, model, sources), original.parts)
        return Counts(*merged(parts, add_statistics))

    def _of_partition(
        self, model: Model, sources: Array, encoded: EncodedRows | None, partition: Any
    ) -> Statistics | None:
        if encoded is None:
            return None
        columns, weights = self.columns, encoded.matrix.weights
        (labels,) = collect(encoded.matrix, model.labels)
        cells = (as_dense(partition) if sparse.issparse(partition.table) else partition).table
        own = sources[columns.used_index[self.wanted]]
        rows = parse(
            columns.recoded(cells, sources), self.wanted, own, columns.discrete, columns.names
        )
        coded = list(map(self._slots_of, rows.coded))
        n_clusters = model.family.n_clusters

        def count(span: slice) -> Statistics:
            lanes = _lanes(labels[span], n_clusters, None if weights is None else weights[span])
            counts = self._of_span(lanes, span, coded, rows.measured)
            return tuple(map(partial(_by_power, n_clusters), counts))

        size = max(_CELLS_AT_A_TIME // max(3 * n_clusters, len(self.wanted)), 4096)
        sizes, entries, first, second = add_statistics(
            parallel_map(count, spans(rows.n_rows, size))
        )
        blank = encoded.matrix.blank
        n_blank = 0 if blank is None else np.count_nonzero(encoded.matrix.row_weights[blank])
        return sizes[:, 0], entries, np.stack([first, second]), n_blank

    def _of_span(
        self, lanes: Array, span: slice, coded: list["_Slots"], measured: list[NumberColumns]
    ) -> Iterator[Array]:
        """The lanes' totals, and their sums by entry, of the numbers and of their squares."""
        entries = np.zeros((self.starts[-1], len(lanes)))
        powers = np.zeros((2, len(self.wanted), len(lanes)))
        for slots in coded:
            sums = slots.block.take(span).sums(lanes, len(slots.answered)).T[slots.answered]
            np.add.at(entries, slots.entries, sums)
            for power, total in enumerate(powers, 1):
                np.add.at(total, slots.places, sums * slots.offsets[:, None] ** power)
        for part in measured:
            places = np.searchsorted(self.wanted, part.columns)
            values = part.values[span].astype(np.float64)
            offsets = np.nan_to_num(values - self.origin[places])
            powers[:, places] = (lanes @ offsets).T, (lanes @ offsets**2).T
            entries += self._by_entry(values, places) @ lanes.T
        yield from (lanes.sum(axis=1)[None], entries, *powers)

    def _by_entry(self, values: Array, places: Array) -> sparse.csc_array:
        """(entries, rows): 1 where a row has the entry."""
        answered = values == values
        entries = (self.starts[places] + _point_of(values))[answered]
        cells = np.ones(len(entries)), entries, starts_of(answered.sum(axis=1))
        return sparse.csc_array(cells, (self.starts[-1], len(values)))

    @cached_property
    def _unscaled(self) -> Columns:
        zeros = np.zeros(self.columns.n_columns)
        return replace(
            self.columns, centre=zeros, factor=zeros + 1, bounds={}, single_precision=False
        )

    def _slots_of(self, part: CodedColumns) -> "_Slots":
        features, positions = self.columns.features, part.slot_columns
        found, numbers = slot_terms(self._unscaled, part, {})
        numbers[abs(numbers) < 1e-150] = 0  # the encoding has no true zero
        places, kinds = np.searchsorted(self.wanted, positions), self.columns.kinds[positions]
        is_known, is_nominal = found < features.width, kinds >= Kind.CATEGORY
        is_number = kinds < Kind.ORDERED
        levels = np.where(
            is_nominal, found - features.starts[self.columns.used_index[positions]], 0
        )
        levels += np.where(is_number, _point_of(numbers), numbers * ~is_nominal).astype(int)
        entries = np.where(is_known, self.starts[places] + levels, self.starts[places + 1] - 1)
        # A new label is an answer too. Beside numbers or a scale it is a "Don't know".
        answered = pd.notna(part.slots) & (is_known | is_nominal) & (levels >= 0)
        offsets = (numbers - self.origin[places]) * is_number
        block = part.block(np.arange(len(found)), np.ones(len(found)))
        return _Slots(block, answered, entries[answered], places[answered], offsets[answered])


class _Slots(NamedTuple):
    block: Any  # with a feature for each slot
    answered: Array  # by slot; the other fields are by slot that holds an answer
    entries: Array
    places: Array  # among the wanted columns
    offsets: Array  # from the origin


def _point_of(numbers: Array) -> Array:
    is_point = (numbers >= POINTS[0]) & (numbers <= POINTS[-1]) & (numbers == numbers.round())
    return np.where(is_point, numbers - POINTS[0], len(POINTS)).astype(np.int64)


def _lanes(labels: Array, n_clusters: int, weights: Array | None) -> Array:
    """A lane for each cluster; with weights, one for its rows, weights and squared weights."""
    members = (labels == np.arange(n_clusters)[:, None]).astype(np.float64)
    if weights is None:
        return members
    return np.vstack([members * (weights > 0), members * weights, members * weights**2])


def _by_power(n_clusters: int, by_lane: Array) -> Array:
    """From (n, lanes) to (3, n, clusters)."""
    sums = by_lane.reshape(len(by_lane), -1, n_clusters).swapaxes(0, 1)
    return np.broadcast_to(sums, (3, *sums.shape[1:]))
