"""A short form's questions as a workbook lists them: answers, their points and their spellings."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sfumato.analysis.question_terms import MOST_KNOTS
from sfumato.analysis.short_form import ShortForm
from sfumato.arrays import Array
from sfumato.columns.column import TICK_LEVELS, Kind
from sfumato.columns.description import Columns
from sfumato.columns.text.ticks import TICKED_MARKS, UNTICKED_MARKS
from sfumato.columns.vocabulary import loosely

_USUAL_BLANKS = "NA", "N/A", "NaN", "NULL", "?"
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from the end of 1899


class Listed(NamedTuple):
    """One question. An answer is known by its place, and a blank's place follows the last."""

    name: str
    answers: list[Any]  # all that are valid, or the rising knots if `is_measured`
    points: Array  # (answers + 1, segments)
    spellings: list[tuple[Any, int]]  # what may stand in a cell, and the place that it means
    empty: int  # the place that an empty cell means
    is_measured: bool
    is_date: bool
    heeds_case: bool

    @property
    def blank(self) -> int:
        return len(self.answers)


def listed_questions(form: ShortForm) -> list[Listed]:
    return [_listed(form, question) for question in range(len(form.questions))]


def _listed(form: ShortForm, question: int) -> Listed:
    columns, table = form.columns_, form.scorecard.points[question]
    name, knots, points = form.questions[question], table.knots, table.values
    is_date = bool(columns.kinds[question] == Kind.DATE)
    is_measured = len(knots) > 0 and (is_date or not _is_rating(knots))
    if is_measured:
        answers = (knots + _SERIAL_OF_1970 * is_date).tolist()
    elif len(knots):
        answers = list(range(int(knots[0]), int(knots[-1]) + 1))
        points = table.looked_up(np.array([*answers, np.nan]))
    else:
        answers = columns.vocabulary.levels(question)
    places = {answer: place for place, answer in enumerate(answers)}
    empty = places.get(columns.recodes.get(question, {}).get(None), len(answers))
    own = [] if is_measured else list(places.items())
    heeds_case = len({_key(answer, False) for answer, _ in own}) < len(own)
    spellings = _unambiguous([own, *_other_spellings(columns, question, places, empty)], heeds_case)
    title = f"Column {name}" if columns.names is None else str(name)
    return Listed(title, answers, points, spellings, empty, is_measured, is_date, heeds_case)


def _is_rating(knots: Array) -> bool:
    return bool(np.ptp(knots) < MOST_KNOTS and not (knots % 1).any())


def _other_spellings(
    columns: Columns, question: int, places: dict[Any, int], empty: int
) -> list[list[tuple[Any, int]]]:
    """What the library also reads, from the most binding to the least."""
    recode = columns.recodes.get(question, {})
    recoded = [(v, places.get(meant, empty)) for v, meant in recode.items() if v is not None]
    declared = [(_as_entered(mark), empty) for mark in columns.missing_marks.get(question, ())]
    # A spreadsheet turns 007 into 7.
    numbers = [(_as_entered(text), n) for text, n in places.items() if isinstance(text, str)]
    ticks = []
    if columns.kinds[question] == Kind.TICK:
        ticked = [*sorted(TICKED_MARKS), *_options_in(str(columns.name(question)))]
        for marks, level in zip((sorted(UNTICKED_MARKS), ticked), TICK_LEVELS, strict=True):
            ticks.append([(mark, places[level]) for mark in marks if level in places])
    return [recoded, declared, numbers, *ticks, [(mark, empty) for mark in _USUAL_BLANKS]]


def _as_entered(text: str) -> Any:
    number = loosely(text)
    return number if isinstance(number, float) and np.isfinite(number) else text


def _options_in(name: str) -> list[str]:
    """Survey tools mark a ticked box with its option, which starts or ends the column's name."""
    starts = [name[: joint.start()] for joint in re.finditer(r" \(", name)]
    ends = [name[joint.end() :].rstrip("]") for joint in re.finditer(r" - |: |\[", name)]
    return [name, *starts, *ends]


def _unambiguous(
    groups: Iterable[list[tuple[Any, int]]], heeds_case: bool
) -> list[tuple[Any, int]]:
    """An earlier group overrules a later. Within one, a spelling of two answers is of neither."""
    taken, spellings = {""}, []
    for group in groups:
        by_key = defaultdict(list)
        for spelling, place in group:
            by_key[_key(spelling, heeds_case)].append((spelling, place))
        for key, found in by_key.items():
            if key not in taken and len({place for _, place in found}) == 1:
                spellings.append(found[0])
        taken.update(by_key)
    return spellings


def _key(spelling: Any, heeds_case: bool) -> str:
    """What the formulas compare."""
    text = f"{spelling:.15g}" if isinstance(spelling, float) else str(spelling)
    text = " ".join(filter(None, text.split(" ")))
    return text if heeds_case else text.lower()
