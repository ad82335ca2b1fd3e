"""A short form's questions as a workbook lists them: answers, their points and their spellings.

The formulas that type one respondent. They use no function newer than Excel 2007.

Answers are compared by EXACT, since MATCH, VLOOKUP and COUNTIF give `*`, `?`, `~`, `<` and `=` a
meaning, ignore letter case, and tell 1 from "1". No user's text stands in a formula.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from xlsxwriter.utility import xl_col_to_name

from sfumato.analysis.short_form.form import MOST_KNOTS, ShortForm
from sfumato.arrays import Array, starts_of
from sfumato.columns.codebook import TICK_LEVELS, Kind
from sfumato.columns.description import Columns
from sfumato.columns.encoding.vocabulary import loosely
from sfumato.columns.rules.ticks import TICKED_MARKS, UNTICKED_MARKS

_USUAL_BLANKS = "NA", "N/A", "NaN", "NULL", "?"
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from the end of 1899

POINTS, SPELLINGS = "Points", "Spellings"
# Rows as a spreadsheet numbers them, from 1. Segments stand side by side from column C on.
NAMES_ROW, START_ROW, UNANSWERED_ROW, FIRST_ANSWER_ROW, FIRST_SPELLING_ROW = 4, 5, 6, 8, 5
FIRST_SEGMENT_COLUMN = 2
INVALID, OUTSIDE = "Not a valid answer", "Beyond the range seen, so taken as the nearest"
NO_ANSWERS = "No answers: this is only the likeliest segment without any"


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


@dataclass(frozen=True)
class Formulas:
    """An answer becomes its text, and that its row among the points; row 0 if it is not valid."""

    questions: Sequence[Listed]
    n_segments: int

    @cached_property
    def first_rows(self) -> list[int]:
        """Of each question among the points. Its name stands above, and its blank below."""
        sizes = np.array([len(question.points) + 1 for question in self.questions])
        return (FIRST_ANSWER_ROW + starts_of(sizes)).tolist()

    @cached_property
    def first_spellings(self) -> list[int]:
        sizes = np.array([len(question.spellings) for question in self.questions])
        return (FIRST_SPELLING_ROW + starts_of(sizes)).tolist()

    def answers(self, question: int, skip_first: int = 0, skip_last: int = 0) -> str:
        first = self.first_rows[question]
        last = first + len(self.questions[question].answers) - 1
        return f"{POINTS}!$B${first + skip_first}:$B${last - skip_last}"

    def text(self, column: str) -> str:
        """The cell in this row is found by its place, so that cutting and pasting moves nothing."""
        return f'IFERROR(TRIM(INDEX(${column}:${column},ROW())&""),"#error")'

    def row(self, question: int, text: str) -> str:
        own, (first, end) = self.questions[question], self.first_spellings[question : question + 2]
        spelled, rows = (f"{SPELLINGS}!${column}${first}:${column}${end - 1}" for column in "BD")
        lower = "" if own.heeds_case else "LOWER"
        found = f"SUMPRODUCT(MAX(EXACT({lower}(TRIM({spelled})),{lower}({text}))*{rows}))"
        if own.is_measured:
            found = f"IF({found}>0,{found},{self._between_knots(question, text)})"
        return f'IF({text}="",{self.first_rows[question] + own.empty},{found})'

    def _between_knots(self, question: int, text: str) -> str:
        """Text must read back as it stands, or VALUE would take 1-2 for a date."""
        x, row = f"VALUE({text})", str(self.first_rows[question])
        if len(self.questions[question].answers) > 1:
            low, high = self.answers(question, skip_last=1), self.answers(question, skip_first=1)
            row += f"+SUMPRODUCT(({x}>={high})+({x}>{low})*({x}<{high})*({x}-{low})/({high}-{low}))"
        return f'IFERROR(IF({x}&""={text},{row},0),0)'

    def is_blank(self, question: int, row: str) -> str:
        return f"({row}={self.first_rows[question] + self.questions[question].blank})"

    def n_blank(self, rows: Sequence[str]) -> str:
        return "0+" + "+".join(self.is_blank(*pair) for pair in enumerate(rows))

    def is_outside(self, question: int, text: str, row: str) -> str:
        """Kept short: one formula has this for every question, and may have 8,192 characters."""
        knots = self.questions[question].answers
        slack = 1e-13 * max(abs(knots[0]), abs(knots[-1]))  # text has 15 digits
        beyond = f"OR({text}+0<{knots[0] - slack:.15G},{text}+0>{knots[-1] + slack:.15G})"
        return f"IF({self.is_blank(question, row)},0,IFERROR({beyond},0))"

    def total(self, segment: int, rows: Sequence[str], n_blank: str) -> str:
        letter = xl_col_to_name(FIRST_SEGMENT_COLUMN + segment)
        points = f"{POINTS}!${letter}$1:${letter}${self.first_rows[-1]}"
        terms = [
            f"INDEX({points},INT({row}))*(1-MOD({row},1))+INDEX({points},INT({row})+1)*MOD({row},1)"
            if question.is_measured
            else f"INDEX({points},{row})"
            for question, row in zip(self.questions, rows, strict=True)
        ]
        start, unanswered = (f"{POINTS}!${letter}${row}" for row in (START_ROW, UNANSWERED_ROW))
        return f"IF({n_blank}={len(rows)},{unanswered},{start}+{'+'.join(terms)})"

    def segment(self, totals: str) -> str:
        return f"MATCH(MAX({totals}),{totals},0)-1"

    def name(self, segment: str) -> str:
        first = xl_col_to_name(FIRST_SEGMENT_COLUMN)
        last = xl_col_to_name(FIRST_SEGMENT_COLUMN + self.n_segments - 1)
        return f"INDEX({POINTS}!${first}${NAMES_ROW}:${last}${NAMES_ROW},1,{segment}+1)"

    def probability(self, total: str, totals: str) -> str:
        return f"EXP({total}-MAX({totals}))/SUMPRODUCT(EXP({totals}-MAX({totals})))"

    def check(self, texts: Sequence[str], rows: Sequence[str], n_blank: str) -> str:
        """What a reader of the result must know of the answers. `n_blank` is -1 if any is bad."""
        invalid = "&".join(f'IF({row}=0,", {n}","")' for n, row in enumerate(rows, 1))
        outside = "&".join(
            f'IF({self.is_outside(n, texts[n], rows[n])},", {n + 1}","")'
            for n, question in enumerate(self.questions)
            if question.is_measured
        )
        said = f'IF({n_blank}={len(rows)},"{NO_ANSWERS}",IF({n_blank}>0,{n_blank}&" blank. ",""))'
        if outside:
            said += f'&SUBSTITUTE({outside},", ","{OUTSIDE}: question ",1)'
        return f'IF({n_blank}<0,"{INVALID}: question "&MID({invalid},3,999),{said})'
