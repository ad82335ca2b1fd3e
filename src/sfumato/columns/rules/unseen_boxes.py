"""Tick boxes that a respondent never saw. They look unticked, and only other cells can tell."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from sfumato.arrays import Array
from sfumato.columns.apply import NO_TICK, apply_skip_rules, holds, matches_pattern
from sfumato.columns.codebook import TICKED, Codebook, Entry, Kind, Pattern, Reason, SkipRule
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.evidence import Evidence
from sfumato.columns.lexicon import LazyPattern, any_of, words
from sfumato.columns.notes import Change
from sfumato.columns.parsing.marks import spelling_key
from sfumato.columns.parsing.ticks import is_option_label, marks
from sfumato.columns.rules.exports import tools
from sfumato.columns.rules.questions import redcap_field
from sfumato.columns.rules.ticks import unticked_change

UNSEEN = "boxes that a respondent never saw are missing"

_BLANK = [None]
_DENIAL = LazyPattern(lambda: rf"(\d+\W+)?{any_of(map(spelling_key, words('ticks.denials')))}\b")
_COLUMNS_SEARCHED = 30  # on each side of a question
_MAX_FILTER_ANSWERS = 12
_MIN_ROUTED_BOXES = 3  # one or two may well be ticked by nobody in a group
_MAX_ITEM_NONRESPONSE = 0.1  # of a question that everybody is asked
_MAX_FOLLOW_UPS = 2
# Where independent boxes would give so many rows with two ticks, none at all has a chance of 0.1%.
_MIN_EXPECTED_PAIRS = 7


def find_unseen_boxes(evidence: Evidence) -> Codebook:
    """Rule: the boxes of a question that a respondent never saw are missing, not unticked."""
    codebook, names = evidence.codebook, evidence.names
    if names is None or not (codebook.skip_rules or may_have_unseen_boxes(codebook, names)):
        return codebook
    cells, n_rows = evidence.sample()
    if (skip_rules := codebook.skip_rules) is None:
        skip_rules = _find_skip_rules(cells, codebook)
    entries = {}
    for name, column in apply_skip_rules(skip_rules, cells).items():
        if n_sampled := pd.isna(column).sum() - pd.isna(cells[name]).sum():
            n_cells = round(n_sampled * n_rows / len(column))
            entries[name] = _count_unseen(codebook.entry(name), n_cells)
    return replace(codebook.with_entries(entries), skip_rules=skip_rules)


def may_have_unseen_boxes(codebook: Codebook, names: Sequence[Hashable]) -> bool:
    """Whether there are boxes to look at. REDCap's hold 0 or 1, and are known by their names."""
    if codebook.skip_rules is not None:
        return False
    has_ticks = any(map(_is_blank_when_unticked, codebook.entries.values()))
    return has_ticks or bool(redcap_field(" ".join(map(str, names))))


def _is_blank_when_unticked(entry: Entry) -> bool:
    """A tool that marks an unticked box leaves an unseen one blank by itself."""
    return entry.kind == Kind.TICK and not entry.unticked_mark


def _count_unseen(entry: Entry, n_cells: int) -> Entry:
    """The entry, with so many of the cells that it counts as unticked counted as missing."""
    unticked = unticked_change(entry.unticked_mark, 0).what
    earlier = [
        change._replace(n_cells=change.n_cells - n_cells) if change.what == unticked else change
        for change in entry.changes
    ]
    remaining = [change for change in earlier if change.n_cells > 0]
    return entry._replace(changes=[*remaining, Change(UNSEEN, n_cells)])


def _find_skip_rules(columns: Mapping[Any, Any], codebook: Codebook) -> list[SkipRule]:
    """What tells, for each question, who never saw it. `columns` are in the survey's order."""
    answers, questions = set(), defaultdict(list)
    for name, cells in columns.items():
        entry = codebook.entry(name)
        if entry.kind == Kind.TEXT or entry.keep_cells or entry.reason != Reason.USED:
            continue
        answers.add(name)
        is_redcap_box = redcap_field(name) and holds(cells, [*NO_TICK, 1, TICKED]).all()
        if is_redcap_box or _is_blank_when_unticked(entry):
            questions[entry.question or redcap_field(name) or name].append(name)
    survey = _Survey(columns, list(columns), set().union(*questions.values()), answers)
    rules = []
    for boxes in questions.values():
        if redcap_field(boxes[0]) and (form := survey.unopened_form(boxes[0])):
            rules.append(SkipRule(boxes, [form], []))
        elif _is_single_choice(survey.ticks(boxes), list(map(codebook.entry, boxes))):
            rules.append(SkipRule(boxes, [dict.fromkeys(boxes, NO_TICK)], []))
        else:
            rules.append(survey.skip_rule(boxes))
    return [rule for rule in rules if rule.skipped or rule.denied]


def _is_single_choice(ticks: Array, entries: list[Entry]) -> bool:
    """Whether the boxes are the answers of one choice, so that a row with no tick has no answer.

    Flags that exclude each other, such as "died" and "transferred", leave most rows without one.
    """
    n_ticks, n_by_box = ticks.sum(axis=0), ticks.sum(axis=1).astype(float)
    expected_pairs = (n_by_box.sum() ** 2 - np.square(n_by_box).sum()) / 2 / max(n_ticks.sum(), 1)
    hold_labels = all(any(map(is_option_label, entry.recode)) for entry in entries)
    are_exclusive = n_ticks.max() == 1 and expected_pairs >= _MIN_EXPECTED_PAIRS
    return bool(are_exclusive and (hold_labels or n_ticks.mean() >= 0.75))


class _Survey(NamedTuple):
    columns: Mapping[Any, Any]
    names: list[Any]
    boxes: Collection[Any]  # of all questions
    answers: Collection[Any]  # the columns that may give evidence

    def ticks(self, boxes: list[Any]) -> Array:
        """(boxes, rows) whether each is ticked."""
        return ~np.array([matches_pattern(self.columns, {box: NO_TICK}) for box in boxes])

    def skip_rule(self, boxes: list[Any]) -> SkipRule:
        """Who left before the question or came in after it, and who was routed past it."""
        ticks = self.ticks(boxes)
        is_empty = np.asarray(~ticks.any(axis=0))
        if is_empty.all():
            return SkipRule(boxes, [], [])
        before = self.names[: self.names.index(boxes[0])][::-1]
        after = self.names[self.names.index(boxes[-1]) + 1 :]
        skipped = [pattern for side in (after, before) if (pattern := self._blanks(side, ticks))]
        denied: list[Pattern] = []
        for name, answer, is_denial in self._filter_answers(before, is_empty):
            if is_denial:
                denied.append({name: [answer]})
            elif len(boxes) >= _MIN_ROUTED_BOXES:
                skipped.append({name: [answer]})
        return SkipRule(boxes, skipped, denied)

    def _nearest_answers(self, side: list[Any]) -> Iterator[Any]:
        """The first few columns on one side of a question that are no boxes."""
        others = (name for name in side if name not in self.boxes)
        return filter(self.answers.__contains__, islice(others, _COLUMNS_SEARCHED))

    def _blanks(self, side: list[Any], ticks: Array) -> Pattern:
        """The pattern of no answer up to the two nearest questions that everybody is asked.

        One is enough if it is blank far more often in the rows without a tick than in the others.
        There is no pattern if only some rows without a tick are blank, as chance easily explains.
        """
        is_empty = ~ticks.any(axis=0)
        pattern: dict[Any, Any] = {}
        all_blank = np.ones_like(is_empty)
        for n_earlier, (name, is_blank) in enumerate(self._asked_of_all(side, ticks)):
            between = filter(self.boxes.__contains__, side[: side.index(name)])
            pattern |= dict.fromkeys(between, NO_TICK) | {name: _BLANK}
            all_blank &= is_blank
            expected = is_blank[~is_empty].mean() * is_empty.sum()
            if n_earlier or is_blank[is_empty].sum() >= 3 + 4 * expected:
                break
        n_both = np.count_nonzero(all_blank & is_empty)
        p_value = bdtrc(n_both - 1, all_blank.sum(), is_empty.mean())  # the binomial tail
        return {} if 0 < n_both < is_empty.sum() and p_value > 0.2 else pattern

    def _asked_of_all(self, side: list[Any], ticks: Array) -> list[tuple[Any, Array]]:
        """The nearest questions that nearly all who tick a box answer, with their blanks.

        A follow-up, such as the reason for a flag, is filled only with one box. But so is the whole
        rest of a survey after a box that everybody ticked who did not leave.
        """
        blanks = {name: holds(self.columns[name], _BLANK) for name in self._nearest_answers(side)}
        follow_ups = [name for name in blanks if (ticks | blanks[name]).all(axis=1).any()]
        if len(follow_ups) == len(blanks) > _MAX_FOLLOW_UPS:
            follow_ups = []
        has_tick = ticks.any(axis=0)
        return [
            (name, is_blank)
            for name, is_blank in blanks.items()
            if name not in follow_ups and is_blank[has_tick].mean() <= _MAX_ITEM_NONRESPONSE
        ]

    def _filter_answers(
        self, before: list[Any], is_empty: Array
    ) -> Iterator[tuple[Any, Any, bool]]:
        """Each earlier answer after which nobody ticks a box: its column, itself, and if it is no.

        Chance must not explain it. Any answer but a no needs far more evidence.
        """
        for name in self._nearest_answers(before) if is_empty.any() else ():
            cells = self.columns[name]  # a frame's blank can be the empty string
            codes, values = pd.factorize(pd.Series(cells, copy=False).mask(holds(cells, _BLANK)))
            if len(values) > _MAX_FILTER_ANSWERS:
                continue
            n_rows = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
            n_empty = np.bincount(codes + 1, is_empty, len(values) + 1)[1:]
            all_empty, labels = n_rows == n_empty, list(map(as_label, values.tolist()))
            empty_share = (n_empty[~all_empty].sum() + 1) / (n_rows[~all_empty].sum() + 2)
            for level in np.flatnonzero(all_empty).tolist():
                p_value, is_denial = empty_share ** n_rows[level], _is_denial(labels[level], labels)
                if p_value < 1e-3 if is_denial else p_value < 1e-6 and empty_share < 0.3:
                    yield name, labels[level], is_denial

    def unopened_form(self, box: Any) -> Pattern | None:
        """REDCap writes 0 for the boxes and the status of a form that has no answer at all."""
        redcap = tools()["REDCap"]
        ends = [
            position
            for position, name in enumerate(self.names)
            if any(fnmatchcase(str(name), status) for status in redcap.form_status)
        ]
        position = self.names.index(box)
        if (end := next((end for end in ends if end > position), None)) is None:
            return None
        start = max((end + 1 for end in ends if end < position), default=0)
        pattern: dict[Any, Any] = {self.names[end]: [None, 0, *redcap.unfinished]}
        for name in self.names[start:end]:
            if name in self.boxes:
                pattern[name] = NO_TICK
            # The record's ID and event stand before the first form, and are never blank.
            elif start or holds(self.columns[name], _BLANK).any():
                pattern[name] = _BLANK
        return pattern


def _is_denial(answer: Any, answers: list[Any]) -> bool:
    """Whether an answer says no, in words or as the 2 of "1 yes, 2 no"."""
    key = spelling_key(str(answer))
    return key in marks("no") or bool(_DENIAL.match(key)) or (answer, {*answers}) == (2, {1, 2})
