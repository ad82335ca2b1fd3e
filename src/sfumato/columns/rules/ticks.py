"""Multi-select answers spread over columns, where a blank cell means no."""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.columns.codebook import TICK_LEVELS, Change, ColumnReading
from sfumato.columns.parsing.cells import DistinctCells, TypedColumn
from sfumato.columns.parsing.labels import categorical
from sfumato.columns.parsing.marks import MISSING_MARKS, spelling_key
from sfumato.columns.rules.private import is_private

UNTICKED_MARKS = frozenset({"", "0", "no", "n", "false", "unchecked", "not ticked"})
# Where the user says that a column holds ticks, one of these may mean no.
_OTHER_UNTICKED = "-1", "-99", "not selected", "off"
_TICKS = frozenset({"x", "✓", "✔", "☑", "checked", "selected", "ticked", "on"})
_YES = frozenset({"1", "yes", "y", "true"})
TICKED_MARKS = _TICKS | _YES
_JOINT = re.compile(r"_|\.|: | - | \[|/")
_LEAST_NAMELESS = 3


class OneValue(NamedTuple):
    """A column that holds one value and perhaps gaps."""

    value: Any
    n_filled: float
    n_rows: int

    @property
    def blank_share(self) -> float:
        return 1 - self.n_filled / self.n_rows


def as_ticks(ticked: np.ndarray, gaps: np.ndarray | None = None) -> pd.Categorical:
    codes = ticked if gaps is None else np.where(gaps, -1, ticked)
    return categorical(codes.astype(np.int8), TICK_LEVELS)


def read_ticks(cells: DistinctCells, plan: ColumnReading, declared: frozenset[str]) -> TypedColumn:
    """A column that is known to hold ticks. A plan with no levels is the user's."""
    keys = [re.sub(r"^(-\d+)\.0$", r"\1", spelling_key(own)) for own in cells.levels.to_pylist()]
    unticked = plan.unticked
    if not plan.levels:
        unticked = next((mark for mark in _OTHER_UNTICKED if mark in keys), None)
    is_blank = np.isin(keys, [spelling_key(mark) for mark in MISSING_MARKS | declared])
    ticked = ~is_blank & ~np.isin(keys, [*UNTICKED_MARKS, unticked or ""])
    values = as_ticks(cells.spread(ticked), cells.spread(is_blank) if unticked else None)
    return TypedColumn(values, ColumnReading("tick", TICK_LEVELS, unticked=unticked))


def tick_change(unticked: str, n_cells: float) -> Change:
    return Change(f"{unticked or 'a blank'} is an unticked box", round(n_cells))


def find_ticks(names: Sequence[Hashable], columns: Mapping[int, OneValue]) -> list[int]:
    """The places of the tick boxes, as opposed to constant columns with gaps."""
    marks = {place: spelling_key(str(own.value)) for place, own in columns.items()}
    # The only comment under "Other" is no mark of a tick.
    columns = {
        place: own
        for place, own in columns.items()
        if not is_private(own.value, own.n_filled) or _names_itself(str(names[place]), marks[place])
    }
    found = set()
    for block in questions_of(names, sorted(columns)):
        shares = [columns[place].blank_share for place in block]
        if len(block) > 1 and _are_options(names, block, [marks[p] for p in block], shares):
            found.update(block)
    for place, own in columns.items():
        mark, share = marks[place], own.blank_share
        is_tick = mark in _TICKS or (mark in _YES - {"1"} and share >= 0.25)
        if share > 0 and (is_tick or _names_itself(str(names[place]), mark)):
            found.add(place)
    return sorted(found)


def _are_options(
    names: Sequence[Hashable], block: list[int], marks: list[str], blank_shares: list[float]
) -> bool:
    if max(blank_shares) < 0.1:
        return False
    if all(_names_itself(str(names[p]), mark) for p, mark in zip(block, marks, strict=True)):
        return True
    numbers = [int(mark) for mark in marks if mark.isdecimal()]
    # Some tools write each option's own number.
    are_marks = set(numbers) <= {1} or (len(numbers) > 2 and all(np.diff(numbers) == 1))
    if _are_siblings(names, block[0], block[1]):
        return are_marks and (min(blank_shares) >= 0.1 or len(set(blank_shares)) > 1)
    # Settings that are blank for the same few people have equal shares of gaps.
    is_long = len(block) >= _LEAST_NAMELESS and len(set(blank_shares)) > 1
    return are_marks and is_long and (len(set(marks)) == 1 or len(numbers) == len(marks))


def _names_itself(name: str, mark: str) -> bool:
    """The cell repeats the option, which starts or ends the column's name."""
    name = spelling_key(name)
    ends = (f"{joint}{mark}{end}" for joint in ("-", ": ", "[", "(", "/") for end in ("", ")", "]"))
    return (
        len(mark) > 1
        and not mark.isdecimal()
        and (name == mark or name.startswith(f"{mark} (") or name.endswith(tuple(ends)))
    )


def questions_of(names: Sequence[Hashable], places: Sequence[int]) -> list[list[int]]:
    """These rising places in groups: by what their names share, or else by being neighbours."""
    are_joined = [b - a <= 3 and _are_siblings(names, a, b) for a, b in pairwise(places)]
    has_sibling = [a or b for a, b in pairwise([False, *are_joined, False])]
    blocks = [[place] for place in places[:1]]
    for n, (last, place) in enumerate(pairwise(places)):
        if are_joined[n] or (place == last + 1 and not any(has_sibling[n : n + 2])):
            blocks[-1].append(place)
        else:
            blocks.append([place])
    return blocks


def _are_siblings(names: Sequence[Hashable], first: int, second: int) -> bool:
    return not _stems(str(names[first])).isdisjoint(_stems(str(names[second])))


@lru_cache(maxsize=1024)
def _stems(name: str) -> frozenset[str]:
    """What the options of one question may share: Q3 of Q3_1, or the question in brackets."""
    starts = [name[: joint.start()] for joint in _JOINT.finditer(name)]
    ends = [name[joint.start() :] for joint in re.finditer(r" \(", name) if name.endswith(")")]
    return frozenset(starts + ends[-1:] * (not name.endswith("specify)")) + ends[:-1]) - {""}
