"""Tick boxes that a respondent never saw. They look unticked, and only other cells can tell."""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import TICK_LEVELS, Change, Pattern, Question
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.parsing.marks import spelling_key
from sfumato.columns.recoding import cells_of, holds, with_columns, with_gaps
from sfumato.columns.rules.ticks import questions_of, tick_change

UNSEEN = "boxes that a respondent never saw are missing"

_BLANK, _UNTICKED = [None], [None, TICK_LEVELS[0], 0, "Unchecked"]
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


def with_unseen_change(changes: Sequence[Change], n_cells: int) -> list[Change]:
    """A column's changes, once so many of the blanks that counted as unticked are missing."""
    unticked = tick_change("", 0).what
    earlier = [
        own._replace(n_cells=own.n_cells - n_cells) if own.what == unticked else own
        for own in changes
    ]
    return [*(own for own in earlier if own.n_cells > 0), Change(UNSEEN, n_cells)]


def may_have_boxes(names: Sequence[Hashable]) -> bool:
    """Whether boxes may be there that hold 0 or 1, and are no tick columns."""
    text = " ".join(map(str, names))
    return "___" in text or " (choice=" in text


def without_unseen(columns: Mapping[Any, Any], questions: Sequence[Question]) -> dict[Any, Any]:
    """The columns that change, with gaps for the boxes that were never seen."""
    changed = {}
    for question in questions:
        if (rows := _unseen_rows(columns, question)).any():
            for box in question.boxes:
                changed[box] = with_gaps(columns[box], rows)
    return changed


def cells_by_name(frame: pd.DataFrame, names: Sequence[Hashable]) -> dict[Any, Any]:
    return {name: cells_of(cells) for name, (_, cells) in zip(names, frame.items(), strict=True)}


def with_gaps_for_unseen(table: Any, names: Any, questions: Sequence[Question]) -> Any:
    """The same for a frame whose columns have these names."""
    if not questions:
        return table
    frame, places = pd.DataFrame(table, copy=False), {name: n for n, name in enumerate(names)}
    changed = without_unseen(cells_by_name(frame, names), questions)
    return with_columns(frame, {places[name]: cells for name, cells in changed.items()})


def _unseen_rows(columns: Mapping[Any, Any], question: Question) -> Array:
    """A column that is lacking might have spoken against it, and does not speak for it."""
    needed = chain(question.boxes, *question.denied)
    if not all(name in columns for name in needed):
        return np.zeros(0, bool)
    skipped = [_fits(columns, p) for p in question.skipped if all(name in columns for name in p)]
    denied = [_fits(columns, pattern) for pattern in question.denied]
    empty = _fits(columns, dict.fromkeys(question.boxes, _UNTICKED))
    return empty & np.any(skipped, axis=0) & ~np.any(denied, axis=0)


def _fits(columns: Mapping[Any, Any], pattern: Pattern) -> Array:
    return np.all([holds(columns[name], values) for name, values in pattern.items()], axis=0)


def find_questions(
    columns: Mapping[Any, Any], ticks: Collection[Any], answers: Collection[Any]
) -> list[Question]:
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
        found.append(Question(block, [form], []) if form else survey.question(block))
    return [question for question in found if question.skipped]


def _redcap_field(name: Any) -> str | None:
    return found[1] if (found := _REDCAP_BOX.fullmatch(str(name))) else None


def _is_redcap_box(name: Any, cells: Any) -> bool:
    return bool(_redcap_field(name) and holds(cells, [*_UNTICKED, 1, "Checked"]).all())


class _Survey(NamedTuple):
    columns: Mapping[Any, Any]
    names: list[Any]
    boxes: Collection[Any]
    answers: Collection[Any]

    def question(self, block: list[Any]) -> Question:
        empty = _fits(self.columns, dict.fromkeys(block, _UNTICKED))
        if empty.all():
            return Question(block, [], [])
        before = self.names[: self.names.index(block[0])][::-1]
        after = self.names[self.names.index(block[-1]) + 1 :]
        skipped = [gap for side in (after, before) if (gap := self._gap_beside(side, empty))]
        denied: list[Pattern] = []
        for name, value, is_denial in self._routes(before, empty):
            if is_denial:
                denied.append({name: [value]})
            elif len(block) >= _LEAST_ROUTED:
                skipped.append({name: [value]})
        return Question(block, skipped, denied)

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
            pattern |= dict.fromkeys(between, _UNTICKED) | {name: _BLANK}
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
                pattern[name] = _UNTICKED
            # The record's ID and event stand before the first form, and are never blank.
            elif start or holds(self.columns[name], _BLANK).any():
                pattern[name] = _BLANK
        return pattern
