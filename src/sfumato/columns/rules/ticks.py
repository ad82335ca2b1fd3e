"""Multi-select answers spread over columns, where a blank cell means no."""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sfumato.columns.codebook import TICK_LEVELS, TICKED, UNTICKED, Codebook, Entry, Kind, Recode
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.evidence import Evidence
from sfumato.columns.notes import Change
from sfumato.columns.parsing.marks import spelling_key
from sfumato.columns.parsing.ticks import TICK_SIGNS, YES_MARKS
from sfumato.columns.rules.missing_codes import are_signed
from sfumato.columns.rules.private import is_private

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


def find_tick_columns(evidence: Evidence) -> Codebook:
    """Rule: a column of one value and blanks is a tick box, if its name or neighbours say so."""
    if evidence.names is None:
        return evidence.codebook
    low, high = evidence.ranges
    candidates = np.flatnonzero((low == high) & (np.floor(low) == low)).tolist()
    may_have_one_label = evidence.changeable & evidence.have_labels
    candidates += [column for column, labels in evidence.labels(may_have_one_label, 1) if labels]
    # R writes a blank as NA. Any other mark of a missing cell is no empty box.
    candidates = [c for c in candidates if set(evidence.entry(c).marks_found) <= {"NA"}]
    columns = {
        column: OneValue(as_label(counts.values[0]), counts.total, evidence.n_rows)
        for column, counts in evidence.count_values(candidates).items()
    }
    entries = {}
    for column in _which_are_ticks(evidence.names, columns):
        value, n_filled, n_rows = columns[column]
        recode = {None: UNTICKED, value: TICKED}
        entry = evidence.entry(column)._replace(marks_found=(), notes=())
        entries[evidence.name(column)] = _as_tick(entry, recode, tick_change("", n_rows - n_filled))
    return evidence.codebook.with_entries(entries)


def find_sign_columns(evidence: Evidence) -> Codebook:
    """Rule: in a column of only 1 and -1 the latter is an unticked box, unless the table is
    mainly signed measurements."""
    low, high = evidence.ranges
    candidates = (low == -1) & (high == 1) & (evidence.names is not None)
    counts = evidence.count_values(np.flatnonzero(candidates))
    signs = [column for column, column_counts in counts.items() if len(column_counts.values) == 2]
    if np.delete(are_signed(low, high), signs).sum() > len(signs):
        return evidence.codebook
    entries = {}
    for column in signs:
        change = tick_change("-1", counts[column].count_of(-1))
        recode = {-1: UNTICKED, 1: TICKED}
        entries[evidence.name(column)] = _as_tick(evidence.entry(column), recode, change)
    return evidence.codebook.with_entries(entries)


def tick_change(unticked_mark: str, n_cells: float) -> Change:
    return Change(f"{unticked_mark or 'a blank'} is an unticked box", round(n_cells))


def _as_tick(entry: Entry, recode: Recode, change: Change) -> Entry:
    return entry._replace(kind=Kind.TICK, levels=TICK_LEVELS, recode=recode, changes=[change])


def _which_are_ticks(names: Sequence[Hashable], columns: Mapping[int, OneValue]) -> list[int]:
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
        is_tick = mark in TICK_SIGNS or (mark in YES_MARKS - {"1"} and share >= 0.25)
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
