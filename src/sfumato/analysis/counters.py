"""Number columns that hold a few whole numbers, counted by value.

Nothing in such a column says whether 3 is a rating or the third party on a list. The share of
rows that hold a 3 means something either way, and an average does not.

Each cluster's answers as they were given, in double precision, added up over all rows.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from sfumato.analysis import formatting
from sfumato.analysis.scored import check_clusterer
from sfumato.arrays import Array, owners_of, spans, starts_of
from sfumato.blocks.codes import Codes
from sfumato.blocks.matrix import Matrix
from sfumato.columns.codebook import Kind
from sfumato.columns.description import Columns
from sfumato.columns.encoding.counts import as_dense
from sfumato.columns.encoding.encoder import EncodedRows, collect, slot_terms
from sfumato.columns.encoding.packing import CodedColumns, NumberColumns, parse
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.partitions import merged
from sfumato.columns.rules.identifiers import named, phrases
from sfumato.engines.data import Statistics, add_statistics
from sfumato.engines.threads import parallel_map
from sfumato.model import Model

USUAL_SPAN, _WIDEST_SPAN = 24, 64
_TEN_POINTS, _LEAST_BATTERY = 10, 3
_MOST_COLUMNS = 2000  # a wider table holds genes or pixels, and no answers
_LIST_NAME = phrases(
    r"(.*\b)?(state|region|county|country|province|district|occupation|industry|sector|party"
    r"|religion|language|ethnicity|race|brand|category|type|code|fips)( \d+)?"
)
_AMOUNT_NAME = phrases(
    r"(.*\b)?(how (many|much|often|long|well|good)|number of|age|(year|month|week|day|hour|time)s"
    r"|size|count|score|rat(e|ing)|stars|scale|rank|level|extent|nps|recommend|agree\w*|likel\w+"
    r"|satisf\w+|importan\w+|frequen\w+|quality|trust)\b.*"
)

# A number column may hold ratings or codes, so these values are counted one by one.
POINTS = np.arange(-5, USUAL_SPAN + 1)
_CELLS_AT_A_TIME = 2**19


def _are_lists(columns: Columns, among: Array) -> Array:
    """By column: whether it is called like a list without an order. "Years in industry" is not."""
    lists = named(_LIST_NAME, columns.names, among)
    return lists & ~named(_AMOUNT_NAME, columns.names, lists)


def may_be_names(columns: Columns) -> Array:
    """By column: whole numbers that are called like a list, or that count from 1 as a list does.

    What speaks for a scale is a name such as "Satisfaction", ten points, or a battery of items.
    """
    numbers = (columns.kinds == Kind.NUMBER) & (columns.reasons == 0)
    if columns.ranges is None:
        return _are_lists(columns, numbers)
    low, top = columns.ranges
    numbers &= (low % 1 == 0) & (top % 1 == 0)
    numbers &= ~_in_battery(columns, np.where(numbers & (top <= USUAL_SPAN), top, np.nan))
    from_one = numbers & (low == 1) & (top <= USUAL_SPAN) & (top != _TEN_POINTS)
    return _are_lists(columns, numbers) | from_one & ~named(_AMOUNT_NAME, columns.names, from_one)


def _in_battery(columns: Columns, tops: Array) -> Array:
    """Items stand side by side and share their top, or are named as one grid. NaN is no item."""
    runs = np.cumsum(np.diff(tops, prepend=np.nan) != 0)
    in_battery = np.bincount(runs)[runs] >= _LEAST_BATTERY
    items = np.flatnonzero(tops == tops).tolist()
    grids = [formatting.grid_of(columns.name(column)) for column in items]
    sizes = Counter(filter(None, grids))
    in_battery[items] |= np.array([sizes[grid] >= _LEAST_BATTERY for grid in grids], bool)
    return in_battery


@dataclass(frozen=True)
class CodeCounter:
    """Each column that may hold codes has a *place* for every whole number within its reach."""

    columns: Columns

    @cached_property
    def is_list(self) -> Array:
        """By column in use: whether a number column is called like a list without an order."""
        columns = self.columns
        numbers = (columns.kinds == Kind.NUMBER) & (columns.reasons == 0) & self._may_hold_codes
        return _are_lists(columns, numbers)[columns.used]

    @property
    def _may_hold_codes(self) -> bool:
        return not self.columns.sparse and len(self.columns.used) <= _MOST_COLUMNS

    @cached_property
    def _reach(self) -> Array:
        """By column in use, how far from the mean a code can lie; 0 if the column has none."""
        columns = self.columns
        span = columns.features.extent / columns.factor[columns.used]
        fits = span < np.where(self.is_list, _WIDEST_SPAN, USUAL_SPAN) + 0.5
        fits &= np.isclose(span, span.round()) & (columns.kinds[columns.used] == Kind.NUMBER)
        return np.where(fits & self._may_hold_codes, span.round(), 0).astype(np.int64)

    @cached_property
    def starts(self) -> Array:
        """(columns in use + 1,) each column's places."""
        return starts_of(2 * self._reach + (self._reach > 0))

    @cached_property
    def column(self) -> Array:
        return owners_of(self.starts)

    @cached_property
    def code(self) -> Array:
        """The number at each place."""
        lowest = self.columns.centre[self.columns.used].round() - self._reach
        return lowest[self.column] + np.arange(self.starts[-1]) - self.starts[self.column]

    def sums(self, chunk: Matrix, weights: Array) -> Array:
        """(lanes, places). Whole numbers of a small span are always stored as `Codes`."""
        n_places = self.starts[-1]
        blocks = [block for block in chunk.blocks if n_places and isinstance(block, Codes)]
        if not blocks:
            return np.zeros((len(weights), n_places))
        by_place = Matrix(tuple(map(self._by_place, blocks)), n_places + 1)
        return by_place.sums(weights)[:, :-1].astype(np.float64)

    def _by_place(self, block: Codes) -> Codes:
        """The same cells, adding 1 to their places. All others add to one place past the last."""
        columns, features = self.columns, self.columns.features
        slots = np.flatnonzero((block.features < features.width) & (block.values != 0))
        slots = slots[self._reach[features.column[block.features[slots]]] > 0]
        used = features.column[block.features[slots]]
        centre = columns.centre[columns.used[used]]
        numbers = block.values[slots] / columns.factor[columns.used[used]] + centre
        offsets = numbers.round() - centre.round()
        is_code = (np.abs(numbers - numbers.round()) < 1e-3) & (abs(offsets) <= self._reach[used])
        places = np.full_like(block.features, self.starts[-1])
        places[slots[is_code]] = (self.starts[used] + self._reach[used] + offsets)[is_code]
        return replace(block, features=places, values=np.ones_like(block.values))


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
