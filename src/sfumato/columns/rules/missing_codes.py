"""Numbers such as -99, 999 or 9 that lie off a column's scale, and stand for no answer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import Codebook
from sfumato.columns.counting import ValueCounts
from sfumato.columns.evidence import Evidence
from sfumato.columns.notes import Change

_NEAR_ABOVE, _NEAR_BELOW = {7, 8, 9}, set(range(-9, 0))
_FAR_ABOVE = {
    *(int(digit * length) for digit in "678" for length in range(2, 10)),
    *(10**length - less for length in range(2, 10) for less in range(1, 6)),
    *(999.9, 9999.9, 999.99, 9999.99),
}
_FAR_BELOW = {-code for code in _FAR_ABOVE} | {-99.9, -99.99}
_ABOVE, _BELOW = _NEAR_ABOVE | _FAR_ABOVE, _NEAR_BELOW | _FAR_BELOW
_ABOVE_ARRAY, _BELOW_ARRAY = np.array(list(_ABOVE)), np.array(list(_BELOW))
_RECURRING = 3  # fewer cells may be slips, and fewer columns a coincidence
_MEASURED = 12  # distinct values, from which on a column is no list of prices or doses


class _Suspect(NamedTuple):
    """A number that is used as a code, and lies beyond the other numbers of its column."""

    code: float
    n_cells: int
    low: float  # of the others
    high: float
    is_scale: bool  # the others are a few whole numbers in a row
    is_sure: bool  # without a look at other columns
    touches: bool = False  # -1 beside 0

    @property
    def scale(self) -> tuple[float, float, float]:
        return self.code, self.low, self.high


def find_missing_codes(evidence: Evidence) -> Codebook:
    """Rule: a number such as -99 that lies off its column's scale is missing."""
    low, high = evidence.ranges
    suspects = may_hold_codes(low, high)
    suspects &= ~evidence.have_every_whole_number(suspects & (low >= 0))  # no code stands apart
    if not suspects.any():
        return evidence.codebook
    entries = {}
    counts = evidence.count_values(np.flatnonzero(suspects))
    for column, codes in _find_codes(counts, low, high).items():
        entry, occurring = evidence.entry(column), [code for code in codes if codes[code]]
        entries[evidence.name(column)] = entry._replace(
            recode=dict.fromkeys(codes),
            marks_found=[*entry.marks_found, *map(str, occurring)],
            changes=[Change(f"{c} is off the scale and is missing", codes[c]) for c in occurring],
        )
    return evidence.codebook.with_entries(entries)


def may_hold_codes(low: Any, high: Any) -> Array:
    """Codes are a column's extremes, so only the columns marked here need to be counted."""
    is_two_sided = (low == -high) & (high <= 10)
    return (np.isin(low, _BELOW_ARRAY) | np.isin(high, _ABOVE_ARRAY)) & (low < high) & ~is_two_sided


def are_signed(low: Array, high: Array) -> Array:
    """Whether each column has negative numbers that are no codes."""
    return (low < 0) & ((low == -high) | ~np.isin(low, _BELOW_ARRAY))


def _find_codes(
    counts: Mapping[int, ValueCounts], low: Array, high: Array
) -> dict[int, dict[Any, int]]:
    """By column, each code with its number of cells.

    `low` and `high` are the extremes of all columns, and NaN where a column is not to be judged.
    One that shares a battery's scale gets its codes too, with no cells, since later rows may.
    """
    suspects = {column: list(_suspects(counts[column])) for column in counts}
    by_chance = _codes_by_chance(suspects, low, high)
    suspects = {c: [s for s in own if s.code not in by_chance] for c, own in suspects.items()}
    every = [suspect for own in suspects.values() for suspect in own]
    batteries = _batteries(every, low, high)
    in_use = {suspect.code for suspect in every if suspect.is_sure} | {b[0] for b in batteries}
    found: dict[int, dict[Any, int]] = {}
    ranges = np.array([low, high], float)
    for column, own in suspects.items():
        is_slope = any(suspect.touches and suspect.code not in in_use for suspect in own)
        for suspect in own:
            if suspect.is_sure or (not is_slope and _follows(suspect, in_use, batteries)):
                found.setdefault(column, {})[_plain(suspect.code)] = suspect.n_cells
                ranges[:, column] = suspect.low, suspect.high
    for code, first, last in batteries:
        for column in np.flatnonzero((ranges[0] == first) & (ranges[1] == last)).tolist():
            found.setdefault(column, {}).setdefault(_plain(code), 0)
    return found


def _plain(code: float) -> float:
    return int(code) if code.is_integer() else code


def _codes_by_chance(suspects: Mapping[int, list[_Suspect]], low: Array, high: Array) -> set[float]:
    """Among many columns of measurements, some end in 99 or -1 as others do in 104 or -12."""
    n_recurring, n_negative = Counter[float](), 0
    far_off_a_scale = Counter[tuple[float, ...]]()
    ends = np.array([-low, high])
    for column, own in suspects.items():
        for suspect in own:
            if suspect.is_sure:  # a column that ends in 99 for "refused" says nothing against 98
                ends[int(suspect.code > 0), column] = np.nan
            if suspect.is_scale and abs(suspect.code) > 9:
                far_off_a_scale[suspect.scale] += suspect.n_cells
        apart = [
            suspect for suspect in own if not suspect.touches or _speaks_for_a_battery(suspect)
        ]
        for suspect in apart:
            n_recurring[suspect.code] += suspect.n_cells >= _RECURRING
        n_negative += any(suspect.code < 0 for suspect in apart)
    found: set[float] = set()
    for code, n_columns in n_recurring.items():
        beyond = max(abs(code), 11) + np.arange(1, 9)
        n_alike = np.isin(ends[int(code > 0)], beyond).sum()
        if n_alike >= _RECURRING and n_columns <= 1 + n_alike / 2:
            found.add(code)
    # Sliders that end at 100 do not explain why ratings of 1 to 5 keep jumping to 99.
    found -= {scale[0] for scale, n_cells in far_off_a_scale.items() if n_cells >= _RECURRING}
    n_signed = np.sum((low < 0) & (high != low + 2))
    return found | _NEAR_BELOW if n_signed > 5 * (n_negative + _RECURRING) else found


def _batteries(suspects: list[_Suspect], low: Array, high: Array) -> list[tuple[float, ...]]:
    """The scales that several columns share, each with its code."""
    cells = defaultdict(list)
    for suspect in filter(_speaks_for_a_battery, suspects):
        cells[suspect.scale].append(suspect.n_cells)

    def is_by_design(scale: tuple[float, ...], counts: list[int]) -> bool:
        """Among many columns of counts, a few have a lone 9 after a gap."""
        if scale[0] == 7 and _is_seven_an_answer(len(counts), suspects, high[low == scale[1]]):
            return False
        n_without = np.sum((low == scale[1]) & (high == scale[2]))
        is_common = np.median(counts) >= 2 and 10 * len(counts) >= n_without
        return bool(is_common or len(counts) >= n_without)

    return [s for s, own in cells.items() if len(own) >= _RECURRING and is_by_design(s, own)]


def _is_seven_an_answer(n_with_gap: int, suspects: list[_Suspect], tops: Array) -> bool:
    """Where no 8 or 9 is a code and other columns run up to 7, the gap is only a rare answer."""
    n_columns = Counter(suspect.code for suspect in suspects)
    n_without_gap = np.sum(tops == 7) - n_columns[7]
    return not (n_columns[8] or n_columns[9]) and bool(5 * n_without_gap >= n_with_gap)


def _speaks_for_a_battery(suspect: _Suspect) -> bool:
    if suspect.touches:
        return suspect.code == -1 and suspect.low == 0 and suspect.high in (10, 100)
    # Counts start at 0, and now and then one of them is 9.
    return suspect.is_scale and (suspect.low != 0 or suspect.n_cells >= _RECURRING)


def _follows(suspect: _Suspect, in_use: set[float], batteries: Sequence[Any]) -> bool:
    """Whether a code that other columns use is one here too."""
    code, low, high = suspect.scale
    if code not in _NEAR_ABOVE:
        return code in in_use and (not suspect.touches or high >= -4 * code)
    is_rating = suspect.is_scale and low == 1 and suspect.n_cells >= _RECURRING
    return any(
        code == used and (is_rating or first <= low <= high <= last)
        for used, first, last in batteries
    )


def _suspects(tally: ValueCounts) -> Iterator[_Suspect]:
    values = tally.values.astype(float).tolist()
    counts = dict(zip(values, np.ceil(tally.counts).astype(int).tolist(), strict=True))
    n_below = _count_codes_below(values)
    below, others = values[:n_below], values[n_below:]
    n_above = _count_codes_above(others, [counts[value] / tally.total for value in others])
    above, others = others[len(others) - n_above :], others[: len(others) - n_above]
    if len(others) < 1 or others == [1]:  # the code is then an unticked box
        return
    low, high, is_scale = others[0], others[-1], _is_scale(others)
    for code in below + above:
        touches = low < 1 and code in _NEAR_BELOW and below[-1] > -7
        is_sure = not touches and _is_sure(code, counts[code], others, is_scale)
        yield _Suspect(code, counts[code], low, high, is_scale, is_sure, touches)


def _is_sure(code: float, n_cells: int, others: list[float], is_scale: bool) -> bool:
    low, high, recurs = others[0], others[-1], n_cells >= _RECURRING
    if len(others) < 2 or code in _NEAR_ABOVE:
        return False
    if code in _FAR_BELOW:
        return recurs or low >= 0
    if code in _NEAR_BELOW:
        return recurs and (len(others) >= _MEASURED or (is_scale and code <= -7))
    if is_scale:
        return recurs or low > 0
    return recurs and (len(others) >= _MEASURED or code - high >= 5 * (high - low))


def _is_small(values: Sequence[float]) -> bool:
    return values[0] >= -5 and values[-1] <= 11 and all(value.is_integer() for value in values)


def _is_scale(values: Sequence[float]) -> bool:
    return _is_small(values) and values[0] <= 1 and 0 < values[-1] - values[0] == len(values) - 1


def _count_codes_below(values: list[float]) -> int:
    n_far = next((n for n, value in enumerate(values) if value not in _FAR_BELOW), len(values))
    others = values[n_far:]
    if not others or (n_far and others[0] < -9 and others[0] - values[n_far - 1] < -others[0]):
        return 0  # the low end of a quantity that is often negative
    negative = [value for value in others if value < 0]
    is_two_sided = others[0] == -others[-1]
    are_codes = _NEAR_BELOW.issuperset(negative) and not is_two_sided
    return n_far + len(negative) * are_codes


def _count_codes_above(values: list[float], shares: list[float]) -> int:
    """The most codes that end `values`, with a clear gap before them."""
    n_codes = next((n for n, value in enumerate(values[::-1]) if value not in _ABOVE), None)
    for n in range(len(values) - 1 if n_codes is None else n_codes, 0, -1):
        if _stand_apart(values[-n:], sum(shares[-n:]), values[:-n]):
            return n
    return 0


def _stand_apart(codes: list[float], share: float, others: list[float]) -> bool:
    gap = codes[0] - others[-1]
    if codes[0] in _NEAR_ABOVE:  # if many say 8 or 9, they are the other end of a long scale
        are_days = (others[0], others[-1], codes[0]) == (0, 5, 7) and 8 not in codes  # few say 6
        is_rare = share < (0.5 if len(codes) == 1 else 0.25)
        return _is_small(others) and gap > 1 and is_rare and not are_days
    if _is_small(others):
        return True
    are_prices = 2 * sum(value % 10 == 9 or value % 1 > 0.89 for value in others) > len(others)
    is_ceiling = codes[0] < 100 and (share >= 0.25 or codes[0] in (95, 96))
    step = np.median(np.diff(others[-6:])) if len(others) > 1 else 0
    are_prices |= bool(codes[0] < 100 and len(others) < _MEASURED and step >= 2)  # 5, 10, 20, 99
    return gap >= max(5 * step, (others[-1] - others[0]) / 10) and not (are_prices or is_ceiling)
