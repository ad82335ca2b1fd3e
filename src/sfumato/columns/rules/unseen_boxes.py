"""Tick boxes that a respondent never saw. They look unticked, and only other cells can tell."""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.apply import NO_TICK, apply_skip_rules, holds, matches_pattern
from sfumato.columns.codebook import Codebook, Entry, Kind, Pattern, Reason, SkipRule
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.evidence import Evidence
from sfumato.columns.notes import Change
from sfumato.columns.parsing.marks import spelling_key
from sfumato.columns.rules.ticks import questions_of, tick_change

UNSEEN = "boxes that a respondent never saw are missing"

_BLANK = [None]
# REDCap names a box field___code, or "label (choice=...)", and ends each form with its status.
_REDCAP_BOX = re.compile(r"(.+)(___\w+| \(choice=.*\))")
_REDCAP_STATUS = re.compile(r"\w+_complete|Complete\?([._]\d+)?")
_UNFINISHED = [None, 0, "Incomplete"]
_DENIAL = re.compile(
    r"(no|none|never|not|false|nein|nie|non|nee|não|nej|i (do|did|have|am) ?(not|n't))\b.*|0|n"
)
_COLUMNS_SEARCHED, _MOST_ROUTES = 30, 12
_LEAST_ROUTED = 3  # boxes; one or two may well be ticked by nobody in a group
_USUALLY = 0.9


def find_unseen_boxes(evidence: Evidence) -> Codebook:
    """Rule: the boxes of a question that a respondent never saw are missing, not unticked."""
    codebook, names = evidence.codebook, evidence.names
    if names is None or not (codebook.skip_rules or may_have_unseen_boxes(codebook, names)):
        return codebook
    cells, n_rows = evidence.sample()
    if (skip_rules := codebook.skip_rules) is None:
        entries = {name: codebook.entry(name) for name in cells}
        answers = {name for name, entry in entries.items() if _is_answer(entry)}
        ticks = {name for name in answers if _is_blank_when_unticked(entries[name])}
        skip_rules = _find_skip_rules(cells, ticks, answers)
    changed = {}
    for name, column in apply_skip_rules(skip_rules, cells).items():
        if n_cells := pd.isna(column).sum() - pd.isna(cells[name]).sum():
            changed[name] = _count_unseen(
                codebook.entry(name), round(n_cells * n_rows / len(column))
            )
    return replace(codebook.with_entries(changed), skip_rules=skip_rules)


def may_have_unseen_boxes(codebook: Codebook, names: Sequence[Hashable]) -> bool:
    """Whether there are boxes to look at. REDCap's hold 0 or 1, and are known by their names."""
    if codebook.skip_rules is not None:
        return False
    text = " ".join(map(str, names))
    has_ticks = any(map(_is_blank_when_unticked, codebook.entries.values()))
    return has_ticks or "___" in text or " (choice=" in text


def _is_answer(entry: Entry) -> bool:
    return entry.kind != Kind.TEXT and not entry.keep_cells and entry.reason == Reason.USED


def _is_blank_when_unticked(entry: Entry) -> bool:
    """A tool that marks an unticked box leaves an unseen one blank by itself."""
    return entry.kind == Kind.TICK and not entry.unticked_mark


def _count_unseen(entry: Entry, n_cells: int) -> Entry:
    """The entry, with so many of the blanks that counted as unticked now counted as missing."""
    unticked = tick_change("", 0).what
    earlier = [
        change._replace(n_cells=change.n_cells - n_cells) if change.what == unticked else change
        for change in entry.changes
    ]
    remaining = [change for change in earlier if change.n_cells > 0]
    return entry._replace(changes=[*remaining, Change(UNSEEN, n_cells)])


def _find_skip_rules(
    columns: Mapping[Any, Any], ticks: Collection[Any], answers: Collection[Any]
) -> list[SkipRule]:
    """What tells, for each question, who never saw it.

    `columns` are in the order of the survey. Of the `answers`, which are the columns that may be
    judged or give evidence, `ticks` are tick columns.
    """
    names = list(columns)
    written = [name for name in names if name in answers and _is_redcap_box(name, columns[name])]
    boxes = {*ticks, *written}
    survey = _Survey(columns, names, boxes, answers)
    places = [place for place, name in enumerate(names) if name in ticks]
    blocks = [[names[place] for place in block] for block in questions_of(names, places)]
    fields = groupby((name for name in written if name not in ticks), _redcap_field)
    found = [survey.question(block) for block in blocks]
    for _, group in fields:
        block = list(group)
        form = survey.unopened_form(block)
        found.append(SkipRule(block, [form], []) if form else survey.question(block))
    return [question for question in found if question.skipped]


def _redcap_field(name: Any) -> str | None:
    return found[1] if (found := _REDCAP_BOX.fullmatch(str(name))) else None


def _is_redcap_box(name: Any, cells: Any) -> bool:
    return bool(_redcap_field(name) and holds(cells, [*NO_TICK, 1, "Checked"]).all())


class _Survey(NamedTuple):
    columns: Mapping[Any, Any]
    names: list[Any]
    boxes: Collection[Any]
    answers: Collection[Any]

    def question(self, block: list[Any]) -> SkipRule:
        empty = matches_pattern(self.columns, dict.fromkeys(block, NO_TICK))
        if empty.all():
            return SkipRule(block, [], [])
        before = self.names[: self.names.index(block[0])][::-1]
        after = self.names[self.names.index(block[-1]) + 1 :]
        skipped = [gap for side in (after, before) if (gap := self._gap_beside(side, empty))]
        denied: list[Pattern] = []
        for name, value, is_denial in self._routes(before, empty):
            if is_denial:
                denied.append({name: [value]})
            elif len(block) >= _LEAST_ROUTED:
                skipped.append({name: [value]})
        return SkipRule(block, skipped, denied)

    def _answers_among(self, names: list[Any]) -> Iterator[Any]:
        """The first few that are no boxes."""
        others = (name for name in names if name not in self.boxes)
        return filter(self.answers.__contains__, islice(others, _COLUMNS_SEARCHED))

    def _gap_beside(self, side: list[Any], empty: Array) -> Pattern | None:
        """No answer as far as the nearest two questions that those who tick also answer. One is
        enough where its gaps plainly go with those of the boxes."""
        pattern: dict[Any, Any] = {}
        witnessed = None
        for name in self._answers_among(side):
            blank = holds(self.columns[name], _BLANK)
            if (by_chance := blank[~empty].mean()) > 1 - _USUALLY:
                continue
            between = filter(self.boxes.__contains__, side[: side.index(name)])
            pattern |= dict.fromkeys(between, NO_TICK) | {name: _BLANK}
            if witnessed or blank[empty].sum() >= 3 + 4 * by_chance * empty.sum():
                return pattern
            witnessed = True
        return pattern or None

    def _routes(self, before: list[Any], empty: Array) -> Iterator[tuple[Any, Any, bool]]:
        """The earlier answers after which nobody ticks a box, and whether each is a "no"."""
        for name in self._answers_among(before) if empty.any() else ():
            codes, values = pd.factorize(pd.Series(self.columns[name], copy=False))
            if len(values) > _MOST_ROUTES:
                continue
            n_rows = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
            n_empty = np.bincount(codes + 1, empty, len(values) + 1)[1:]
            closed, labels = n_rows == n_empty, list(map(as_label, values.tolist()))
            usual = (n_empty[~closed].sum() + 1) / (n_rows[~closed].sum() + 2)
            for level in np.flatnonzero(closed).tolist():
                label, by_chance = labels[level], usual ** n_rows[level]
                is_denial = _DENIAL.fullmatch(spelling_key(str(label))) is not None
                is_denial |= label == 2 and set(labels) == {1, 2}
                if by_chance < 0.01 if is_denial else by_chance < 1e-6 and usual < 0.3:
                    yield name, label, is_denial

    def unopened_form(self, block: list[Any]) -> Pattern | None:
        """REDCap writes 0 for the boxes and the status of a form that has no answer at all."""
        ends = [n for n, name in enumerate(self.names) if _REDCAP_STATUS.fullmatch(str(name))]
        place = self.names.index(block[0])
        if (end := next((end for end in ends if end > place), None)) is None:
            return None
        start = max((end + 1 for end in ends if end < place), default=0)
        pattern: dict[Any, Any] = {self.names[end]: _UNFINISHED}
        for name in self.names[start:end]:
            if name in self.boxes:
                pattern[name] = NO_TICK
            # The record's ID and event stand before the first form, and are never blank.
            elif start or holds(self.columns[name], _BLANK).any():
                pattern[name] = _BLANK
        return pattern
