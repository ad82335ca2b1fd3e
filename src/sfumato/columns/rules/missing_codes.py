"""Numbers such as -99, 999 or 9 that lie off a column's scale, and stand for no answer.

A *far* code, such as 99 or -999, shows itself by its size. A *near* code, such as 9 or -1, could be
a real value, and counts only across a battery: several columns with one rating scale. Any other
number that looks like a code is kept, with a doubt.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import Codebook
from sfumato.columns.counting import ValueCounts
from sfumato.columns.evidence import Evidence
from sfumato.columns.notes import Change, Note
from sfumato.columns.parsing.cells import MIN_DISTINCT

_FAR = {
    *(int(digit * length) for digit in "678" for length in range(2, 10)),
    *(10**length - less for length in range(2, 10) for less in range(1, 6)),
    *(99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99),
}
_ABOVE, _BELOW = {7, 8, 9} | _FAR, {-code for code in (*range(1, 10), *_FAR)}
_RECURRING = 3  # fewer cells may be slips, and fewer columns a coincidence
_FAR_RATIO = 3  # of a far code to the largest other value
_LONGEST_SCALE = 11
_DOUBT = (
    "{0} lies apart from the other values in {cells}, and is kept. If it is a code for no answer, "
    "name it in --missing (missing= in Python)."
)

Scale = tuple[float, float]  # the lowest and highest point


class _Suspect(NamedTuple):
    """A number that is used as a code, and lies beyond the other values of its column."""

    code: float
    n_cells: int
    others: list[float]  # rising

    @property
    def scale(self) -> Scale:
        return self.others[0], self.others[-1]

    @property
    def is_rating(self) -> bool:
        """Whether the others are a few consecutive whole numbers, from 0 or 1."""
        low, high = self.scale
        is_short = low in (0, 1) and low < high <= _LONGEST_SCALE
        return is_short and self.others == list(range(int(low), int(high) + 1))

    @property
    def is_far(self) -> bool:
        """Whether it dwarfs the other values, and those are no list of prices or doses."""
        low, high = self.scale
        if abs(self.code) not in _FAR:
            return False
        if self.code < 0 <= low:
            return True
        are_whole = all(value.is_integer() for value in self.others)
        fill_range = are_whole and 2 * len(self.others) > high - low + 1 > 1
        are_many = abs(self.code) > 100 and len(self.others) >= MIN_DISTINCT
        return abs(self.code) >= _FAR_RATIO * max(-low, high) and (fill_range or are_many)

    @property
    def stands_apart(self) -> bool:
        """Whether a reader of the column would notice the gap."""
        low, high = self.scale
        if abs(self.code) in _FAR:
            return max(low - self.code, self.code - high) >= (high - low) / 4
        return self.is_rating if self.code > 0 else low >= 1


def find_missing_codes(evidence: Evidence) -> Codebook:
    """Rule: a number such as -99 that lies off its column's scale is missing."""
    low, high = evidence.ranges
    marked = may_hold_codes(low, high)
    marked &= ~evidence.have_every_whole_number(marked & (low >= 0))  # no code stands apart
    if not marked.any():
        return evidence.codebook
    counts = evidence.count_values(np.flatnonzero(marked))
    suspects = {column: list(_suspects(counts[column])) for column in counts}
    codes = _find_codes(suspects, low, high)
    entries = {}
    for column in sorted({*codes, *suspects}):
        entry, found = evidence.entry(column), codes.get(column, {})
        doubts = [
            Note.quoting(_DOUBT, [_plain(suspect.code)], n_cells=suspect.n_cells)
            for suspect in suspects.get(column, ())
            if suspect.code not in found and suspect.n_cells >= _RECURRING and suspect.stands_apart
        ]
        occurring = [code for code in found if found[code]]
        changes = [Change(f"{c} is off the scale and is missing", found[c]) for c in occurring]
        if found or doubts:
            entries[evidence.name(column)] = entry._replace(
                recode={**entry.recode, **dict.fromkeys(found)},
                marks_found=[*entry.marks_found, *map(str, occurring)],
                changes=[*entry.changes, *changes],
                doubts=[*entry.doubts, *doubts],
            )
    return evidence.codebook.with_entries(entries)


def may_hold_codes(low: Any, high: Any) -> Array:
    """Codes are a column's extremes, so only the columns marked here need to be counted."""
    is_two_sided = (low == -high) & (high <= 10)
    return (np.isin(low, list(_BELOW)) | np.isin(high, list(_ABOVE))) & (low < high) & ~is_two_sided


def are_signed(low: Array, high: Array) -> Array:
    """Whether each column has negative numbers that are no codes."""
    return (low < 0) & ((low == -high) | ~np.isin(low, list(_BELOW)))


def _plain(code: float) -> float:
    return int(code) if code.is_integer() else code


def _suspects(counts: ValueCounts) -> Iterator[_Suspect]:
    values = counts.values.astype(float).tolist()
    n_cells = dict(zip(values, np.ceil(counts.counts).astype(int).tolist(), strict=True))
    below = _codes_below(values)
    above = _codes_above(values[len(below) :], n_cells)
    others = values[len(below) : len(values) - len(above)]
    if others and others != [1]:  # beside only 1, the code marks an unticked box
        yield from (_Suspect(code, n_cells[code], others) for code in below + above)


def _codes_below(values: list[float]) -> list[float]:
    """The far codes at the low end, and the near ones too if no other value is negative."""
    codes = list(takewhile(_BELOW.__contains__, values))
    far = [code for code in codes if -code in _FAR]
    others = values[len(far) :]
    is_signed = others and (others[0] == -others[-1] or len(codes) < np.searchsorted(values, 0))
    return far if is_signed else codes


def _codes_above(values: list[float], n_cells: Mapping[float, int]) -> list[float]:
    """The longest run of codes at the high end that a gap parts from the other values."""
    n_others = len(values) - len(list(takewhile(_ABOVE.__contains__, reversed(values))))
    for start in range(max(n_others, 1), len(values)):
        near = [code for code in values[start:] if code < 10]
        # If many say 8 or 9, those are the other end of a long scale.
        share = sum(map(n_cells.__getitem__, near)) / sum(n_cells.values())
        if values[start] - values[start - 1] > 1 and share < (0.5 if len(near) == 1 else 0.25):
            return values[start:]
    return []


def _find_codes(
    suspects: Mapping[int, list[_Suspect]], low: Array, high: Array
) -> dict[int, dict[float, int]]:
    """By column, each code with its number of cells.

    `low` and `high` are the extremes of all columns, and NaN where a column is not to be judged.
    A column with a battery's scale gets the battery's codes too, since later rows may hold them.
    """
    every = [suspect for found in suspects.values() for suspect in found]
    batteries = _find_batteries(every, low, high)
    in_use = {suspect.code for suspect in every if _is_sure(suspect)} | set(batteries)
    codes: dict[int, dict[float, int]] = defaultdict(dict)
    low, high = low.copy(), high.copy()
    for column, found in suspects.items():
        for suspect in found:
            if suspect.code in in_use and _fits(suspect, found, in_use, batteries):
                codes[column][_plain(suspect.code)] = suspect.n_cells
                low[column], high[column] = suspect.scale
    for code, scales in batteries.items():
        for first, last in scales:
            for column in np.flatnonzero((low == first) & (high == last)).tolist():
                codes[column].setdefault(_plain(code), 0)
    return codes


def _is_sure(suspect: _Suspect) -> bool:
    """Whether the column alone shows that this is a code."""
    low, recurs = suspect.others[0], suspect.n_cells >= _RECURRING
    if not suspect.is_far:
        return recurs and suspect.is_rating and suspect.code <= -7
    return recurs or (suspect.is_rating and low == 1) or suspect.code < 0 <= low


def _find_batteries(suspects: list[_Suspect], low: Array, high: Array) -> dict[float, list[Scale]]:
    """For each code, the rating scales beside which it stands in several columns."""
    cells = defaultdict(list)
    for suspect in filter(_may_be_of_battery, suspects):
        cells[suspect.code, suspect.scale].append(suspect.n_cells)
    batteries = defaultdict(list)
    for (code, scale), counts in cells.items():
        # Among many columns of counts or differences, a few end in 9 or -1 by chance.
        n_against = np.sum((low == scale[0]) & (high == scale[1]) | (low < code) & (code < 0))
        is_common = len(counts) * (10 if np.median(counts) >= 2 else 1) >= n_against
        # Near codes run down from 9. Alone, 7 or 8 may be days a week or hours a day.
        has_top = code not in (7, 8) or (9, scale) in cells or (scale[0] and (8, scale) in cells)
        if len(counts) >= _RECURRING and is_common and has_top:
            batteries[code].append(scale)
    return dict(batteries)


def _may_be_of_battery(suspect: _Suspect) -> bool:
    if suspect.others[0] != 0:
        return suspect.is_rating
    if -7 < suspect.code < 0:  # next to 0, it may be the scale's lowest point
        return suspect.code == -1 and suspect.others[-1] in (10, 100)
    return suspect.is_rating and suspect.n_cells >= _RECURRING  # counts start at 0 too


def _fits(
    suspect: _Suspect, found: list[_Suspect], in_use: set[float], batteries: Mapping[float, Any]
) -> bool:
    """Whether a code that the table uses is one in this column, which has the suspects `found`."""
    code, (low, high) = suspect.code, suspect.scale
    if suspect.is_far:
        return True
    if not -10 < code < 0:
        is_on_scale = any(first <= low and high <= last for first, last in batteries.get(code, ()))
        return is_on_scale or (suspect.is_rating and low == 1 and suspect.n_cells >= _RECURRING)
    is_signed = any(-10 < other.code < 0 and other.code not in in_use for other in found)
    return low >= 1 or (not is_signed and (code <= -7 or high >= -4 * code))
