"""Number columns that hold a few whole numbers, counted by value.

Nothing in such a column says whether 3 is a rating or the third party on a list. The share of
rows that hold a 3 means something either way, and an average does not.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sfumato.analysis import words
from sfumato.arrays import Array, owners_of, starts_of
from sfumato.blocks.codes import Codes
from sfumato.blocks.matrix import Matrix
from sfumato.columns.column import Kind
from sfumato.columns.description import Columns
from sfumato.columns.naming import named, phrases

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
    grids = [words.grid_of(columns.name(column)) for column in items]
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
