"""Columns that each hold one tick box: a mark or a blank, or one mark for each state."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sfumato.columns.codebook import TICK_LEVELS, TICKED, UNTICKED, Codebook, Entry, Kind
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.evidence import Evidence
from sfumato.columns.notes import Change, Note
from sfumato.columns.parsing.contacts import holds_contact
from sfumato.columns.parsing.marks import is_non_answer, spelling_key
from sfumato.columns.parsing.ticks import is_option_label, marks
from sfumato.columns.rules.missing_codes import are_signed
from sfumato.columns.rules.private import is_rare
from sfumato.columns.rules.questions import are_siblings, group_by_name
from sfumato.wording import spelled

_MIN_BOXES = 3  # in a group, where only the group shows that they are boxes
_MIN_BLANK_IN_GROUP, _MIN_BLANK_ALONE = 0.1, 0.25  # fewer blanks may be people who left early


class _OneValue(NamedTuple):
    """A column that holds one value and blanks."""

    value: Any
    n_filled: float
    blank_share: float

    @property
    def mark(self) -> str:
        return spelling_key(str(self.value))


def find_tick_columns(evidence: Evidence) -> Codebook:
    """Rule: a column of one value and blanks is a tick box if its mark, name or group says so."""
    if evidence.names is None:
        return evidence.codebook
    columns = _columns_of_one_value(evidence)
    ticks, entries = _which_are_ticks(evidence.names, columns), {}
    for column, cells in columns.items():
        name, entry = evidence.name(column), evidence.entry(column)
        is_initial = len(cells.mark) == 1 and cells.mark.isalpha()  # of yes, in any language
        may_be_flag = cells.blank_share > 0 and (is_initial or cells.mark in marks("yes"))
        if column in ticks or (may_be_flag and _has_follow_up(evidence, column, columns)):
            entry = entry._replace(marks_found=(), notes=())
            entries[name] = _as_tick(entry, None, [cells.value], evidence.n_rows - cells.n_filled)
        elif may_be_flag and cells.blank_share >= _MIN_BLANK_IN_GROUP:
            doubt = f"holds one value and blanks; if a blank means no, use {spelled('ticks')}"
            entries[name] = entry._replace(doubts=[*entry.doubts, Note(doubt)])
    return evidence.codebook.with_entries(entries | _boxes_with_slips(evidence))


def _boxes_with_slips(evidence: Evidence) -> dict[Hashable, Entry]:
    """A doubt for each column that would be a tick box but for a stray label or two."""
    labels = dict(evidence.labels(evidence.changeable & evidence.have_labels, 3))
    ticks = {x for x in set().union(*labels.values()) if spelling_key(str(x)) in marks("ticked")}
    suspects = [c for c in labels if len(labels[c]) > 1 and not ticks.isdisjoint(labels[c])]
    entries = {}
    for column, counts in evidence.count_values(suspects).items():
        slips = {label: n for label, n in counts.items() if label not in ticks}
        has_blanks = counts.total <= (1 - _MIN_BLANK_IN_GROUP) * evidence.n_rows
        if has_blanks and 0 < sum(slips.values()) <= counts.total / 10:
            doubt = (
                f"would be a tick box but for {{0}}; if a blank means no, use {spelled('ticks')}"
            )
            entry = evidence.entry(column)
            doubts = [*entry.doubts, Note.quoting(doubt, list(slips))]
            entries[evidence.name(column)] = entry._replace(doubts=doubts)
    return entries


def _columns_of_one_value(evidence: Evidence) -> dict[int, _OneValue]:
    low, high = evidence.ranges
    columns = np.flatnonzero((low == high) & (np.floor(low) == low)).tolist()
    columns += [
        column
        for column, labels in evidence.labels(evidence.changeable & evidence.have_labels, 1)
        if labels and spelling_key(str(labels[0])) not in marks("unticked")
    ]
    # R writes a blank as NA. Any other mark of a missing cell is no empty box.
    columns = [column for column in columns if set(evidence.entry(column).marks_found) <= {"NA"}]
    return {
        column: _OneValue(
            as_label(counts.values[0]), counts.total, 1 - counts.total / evidence.n_rows
        )
        for column, counts in evidence.count_values(columns).items()
    }


def _is_typed(cells: _OneValue) -> bool:
    """A column's only value may be something that somebody typed under "Other"."""
    n_rows = cells.n_filled / (1 - cells.blank_share)
    return is_option_label(cells.value) and (
        is_rare(cells.n_filled, n_rows) or holds_contact(cells.value)
    )


def _which_are_ticks(names: Sequence[Hashable], columns: Mapping[int, _OneValue]) -> set[int]:
    """The positions of the tick boxes, as opposed to constants with missing cells."""
    named = {c for c, cells in columns.items() if _name_holds_option(names[c], cells.mark)}
    candidates = {c: cells for c, cells in columns.items() if c in named or not _is_typed(cells)}
    ticks = set()
    for group in group_by_name(names, sorted(candidates)):
        boxes = [candidates[column] for column in group]
        if len(group) > 1 and max(box.blank_share for box in boxes) >= _MIN_BLANK_IN_GROUP:
            has_stem = are_siblings(names[group[0]], names[group[1]])
            if named.issuperset(group) or _are_options(boxes, has_stem):
                ticks.update(group)
    for column, cells in candidates.items():
        says_yes = cells.mark in marks("yes") - {"1"} and cells.blank_share >= _MIN_BLANK_ALONE
        if cells.blank_share > 0 and (says_yes or cells.mark in marks("ticked") or column in named):
            ticks.add(column)
    return ticks


def _are_options(boxes: list[_OneValue], names_share_stem: bool) -> bool:
    """Whether neighbouring columns of one value each are the boxes of a question."""
    numbers = [int(box.mark) for box in boxes if box.mark.isdecimal()]
    are_option_numbers = len(numbers) >= _MIN_BOXES and all(np.diff(numbers) == 1)
    if not (set(numbers) <= {1} or are_option_numbers):
        return False
    # Constants that are missing for the same few people have equal shares of blanks.
    shares = {box.blank_share for box in boxes}
    if names_share_stem:
        return len(shares) > 1 or min(shares) >= _MIN_BLANK_IN_GROUP
    marks_agree = len({box.mark for box in boxes}) == 1 or len(numbers) == len(boxes)
    return len(boxes) >= _MIN_BOXES and len(shares) > 1 and marks_agree


def _name_holds_option(name: Hashable, mark: str) -> bool:
    """Whether the mark is an option that also starts or ends the column's name."""
    text = spelling_key(str(name))
    ends = (f"{joint}{mark}{end}" for joint in ("-", ": ", "[", "(", "/") for end in ("", ")", "]"))
    return (
        len(mark) > 1
        and not mark.isdecimal()
        and (text == mark or text.startswith(f"{mark} (") or text.endswith(tuple(ends)))
    )


def _has_follow_up(evidence: Evidence, flag: int, columns: Mapping[int, _OneValue]) -> bool:
    """Whether the next column, such as a reason, is filled in just as many rows as the flag.

    The columns around the two must be fuller, or else the blanks are of people who left early.
    """
    reason = flag + 1
    if reason == evidence.n_columns or reason in columns or not evidence.have_labels[reason]:
        return False
    around = [column for column in (flag - 1, reason + 1) if 0 <= column < evidence.n_columns]
    counts, n_flagged = evidence.count_values([reason, *around]), columns[flag].n_filled
    return counts[reason].total == n_flagged and all(counts[c].total > n_flagged for c in around)


def find_marked_boxes(evidence: Evidence) -> Codebook:
    """Rule: a column is a tick box if one of its two values marks a box that is not ticked.

    Such a tool leaves blank only the boxes that it did not show, so a blank is missing.
    """
    if evidence.names is None:
        return evidence.codebook
    unticked = _signs(evidence) | _unticked_labels(evidence, evidence.names)
    entries = {}
    for column, counts in evidence.count_values(unticked).items():
        mark = unticked[column]
        others = [value for value in map(as_label, counts.values) if value != mark]
        # Alone beside the mark, "Don't know" is the option.
        missing = [value for value in others if len(others) > 1 and is_non_answer(str(value))]
        ticked = [value for value in others if value not in missing]
        if len(ticked) == 1 or not others:
            entry = _as_tick(evidence.entry(column), mark, ticked, counts.count_of(mark))
            recode = {**entry.recode, **dict.fromkeys(missing)}
            entries[evidence.name(column)] = entry._replace(recode=recode)
    return evidence.codebook.with_entries(entries)


def _signs(evidence: Evidence) -> dict[int, Any]:
    """The columns of only 1 and -1, unless the table is mainly signed measurements."""
    low, high = evidence.ranges
    counts = evidence.count_values(np.flatnonzero((low == -1) & (high == 1)))
    signs = [column for column in counts if len(counts[column].values) == 2]
    are_measurements = np.delete(are_signed(low, high), signs).sum() > len(signs)
    return {} if are_measurements else dict.fromkeys(signs, -1)


def _unticked_labels(evidence: Evidence, names: Sequence[Hashable]) -> dict[int, Any]:
    """By column, the label that means not ticked.

    The lexicon knows it, or sibling columns share it while each has an option of its own.
    """
    labels = dict(evidence.labels(evidence.changeable & evidence.have_labels, 3))
    distinct = set().union(*labels.values())  # a wide table repeats a few labels
    known = {label for label in distinct if spelling_key(str(label)) in marks("unticked")}
    found = {column: label for column in labels for label in labels[column] if label in known}
    if len(distinct) <= _MIN_BOXES:
        return found
    for group in group_by_name(names, [column for column in labels if len(labels[column]) == 2]):
        if len(group) >= _MIN_BOXES and are_siblings(names[group[0]], names[group[1]]):
            sets = [set(labels[column]) for column in group]
            shared = set.intersection(*sets)
            options = set(filter(is_option_label, set.union(*sets) - shared))
            if len(shared) == 1 and len(options) == len(group):
                found |= dict.fromkeys(group, shared.pop())
    return found


def unticked_change(mark: Any, n_cells: float) -> Change:
    return Change(f"{'a blank' if mark is None else mark} is an unticked box", round(n_cells))


def _as_tick(entry: Entry, unticked: Any, ticked: Sequence[Any], n_unticked: float) -> Entry:
    recode = {unticked: UNTICKED} | dict.fromkeys(ticked, TICKED)
    changes = [unticked_change(unticked, n_unticked)]
    return entry._replace(kind=Kind.TICK, levels=TICK_LEVELS, recode=recode, changes=changes)
