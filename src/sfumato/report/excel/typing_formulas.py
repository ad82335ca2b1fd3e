"""The typing tool's lookup tables, and the formulas that assign a respondent to a segment.

Each question lists its answers, their points, and the other spellings that a cell may hold. The
formulas use no function newer than Excel 2007.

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

from sfumato.analysis.short_form.form import ShortForm, is_rating
from sfumato.arrays import Array, starts_of
from sfumato.columns.codebook import TICK_LEVELS, Kind
from sfumato.columns.encoding.encoder import WITHHELD
from sfumato.columns.encoding.vocabulary import loosely
from sfumato.columns.parsing.marks import is_non_answer, is_quantity
from sfumato.columns.parsing.ticks import marks
from sfumato.report.excel.workbook import DAYS_TO_1970

_USUAL_BLANKS = "NA", "N/A", "NaN", "NULL", "?"

POINTS, SPELLINGS = "Points", "Spellings"
# Rows as a spreadsheet numbers them, from 1. Segments stand side by side from column C on.
NAMES_ROW, START_ROW, UNANSWERED_ROW, FIRST_ANSWER_ROW, FIRST_SPELLING_ROW = 4, 5, 6, 8, 5
FIRST_SEGMENT_COLUMN = 2
INVALID, OUTSIDE = "Not a valid answer", "Beyond the range seen, so taken as the nearest"
NO_ANSWERS = "No answers: this is only the likeliest segment without any"


class TypingQuestion(NamedTuple):
    """One question as the workbook lists it. A "place" is an index into `answers`, or `blank`."""

    name: str
    answers: list[Any]  # the valid answers, or the interpolation knots if `is_measured`
    points: Array  # (answers + 1, segments)
    spellings: list[tuple[Any, int]]  # each accepted cell value, and its answer's place
    empty: int  # the place that an empty cell means
    is_measured: bool  # takes any number, and interpolates the points between the knots
    is_date: bool
    is_case_sensitive: bool  # two answers differ only in letter case

    @property
    def blank(self) -> int:
        """The place of a missing answer, which follows those of the answers."""
        return len(self.answers)


def typing_questions(form: ShortForm) -> list[TypingQuestion]:
    return [_typing_question(form, question) for question in range(len(form.questions))]


def _typing_question(form: ShortForm, question: int) -> TypingQuestion:
    columns, table = form.columns_, form.scorecard.points[question]
    name, knots, points = form.questions[question], table.knots, table.values
    is_date = bool(columns.kinds[question] == Kind.DATE)
    is_measured = len(knots) > 0 and (is_date or not is_rating(knots))
    if is_measured:
        answers = (knots + DAYS_TO_1970 * is_date).tolist()
    elif len(knots):
        answers = list(range(int(knots[0]), int(knots[-1]) + 1))
        points = table.look_up(np.array([*answers, np.nan]))
    else:
        answers = columns.vocabulary.levels(question)
    places = {answer: place for place, answer in enumerate(answers)}
    empty = places.get(columns.entry(question).recode.get(None), len(answers))
    exact = [] if is_measured else list(places.items())
    is_case_sensitive = len({_key(answer, False) for answer, _ in exact}) < len(exact)
    spellings = _unambiguous(
        [exact, *_other_spellings(form, question, places, empty)], is_case_sensitive
    )
    title = f"Column {name}" if columns.names is None else str(name)
    return TypingQuestion(
        title, answers, points, spellings, empty, is_measured, is_date, is_case_sensitive
    )


def _other_spellings(
    form: ShortForm, question: int, places: dict[Any, int], empty: int
) -> list[list[tuple[Any, int]]]:
    """Further spellings that the model accepts, in groups of falling priority."""
    columns, entry = form.columns_, form.columns_.entry(question)
    recoded = [
        (old, places.get(new, empty)) for old, new in entry.recode.items() if old is not None
    ]
    relabelled = [
        (_as_entered(old), places[label])
        for old, new in entry.relabel.items()
        for label in (new, _as_entered(new))
        if label in places
    ]
    groups = [recoded, relabelled, [(_as_entered(mark), empty) for mark in entry.missing]]
    if form.anonymous and entry.kind != Kind.TICK:
        groups = [[pair for pair in group if _is_impersonal(pair[0])] for group in groups]
    # A spreadsheet turns 007 into 7.
    numbers = [(_as_entered(text), n) for text, n in places.items() if isinstance(text, str)]
    ticks = []
    if columns.kinds[question] == Kind.TICK:
        unticked = ["", *sorted(marks("no", "unticked"))]
        ticked = [*sorted(marks("yes", "ticked")), *_options_in(str(columns.name(question)))]
        for spellings, level in zip((unticked, ticked), TICK_LEVELS, strict=True):
            ticks.append([(mark, places[level]) for mark in spellings if level in places])
    return [*groups, numbers, *ticks, [(mark, empty) for mark in _USUAL_BLANKS]]


def _is_impersonal(spelling: Any) -> bool:
    """Any other label that was merged or declared missing may be one person's words."""
    return not isinstance(spelling, str) or is_quantity(spelling) or is_non_answer(spelling)


def _as_entered(text: str) -> Any:
    """The text as a spreadsheet stores it when it is typed: as a number, if it looks like one."""
    number = loosely(text)
    return number if isinstance(number, float) and np.isfinite(number) else text


def _options_in(name: str) -> list[str]:
    """Survey tools mark a ticked box with its option, which starts or ends the column's name."""
    starts = [name[: joint.start()] for joint in re.finditer(r" \(", name)]
    ends = [name[joint.end() :].rstrip("]") for joint in re.finditer(r" - |: |\[", name)]
    return [name, *starts, *ends]


def _unambiguous(
    groups: Iterable[list[tuple[Any, int]]], is_case_sensitive: bool
) -> list[tuple[Any, int]]:
    """Merge the groups. An earlier one wins, and a spelling that fits two answers is dropped."""
    taken, spellings = {""}, []
    for group in groups:
        by_key = defaultdict(list)
        for spelling, place in group:
            by_key[_key(spelling, is_case_sensitive)].append((spelling, place))
        for key, matches in by_key.items():
            if key not in taken and len({place for _, place in matches}) == 1:
                spellings.append(matches[0])
        taken.update(by_key)
    return spellings


def _key(spelling: Any, is_case_sensitive: bool) -> str:
    """The spelling as the formulas compare it: trimmed, and in lower case if case is ignored."""
    text = f"{spelling:.15g}" if isinstance(spelling, float) else str(spelling)
    text = " ".join(filter(None, text.split(" ")))
    return text if is_case_sensitive else text.lower()


@dataclass(frozen=True)
class Formulas:
    """Builds the formulas. Arguments of type str are references to cells, or other formulas.

    A cell becomes trimmed `text`, the text a `row` of the Points sheet (0 if it is not valid), and
    the rows a `total` for each segment. The highest total wins.
    """

    questions: Sequence[TypingQuestion]
    n_segments: int

    @cached_property
    def first_rows(self) -> list[int]:
        """The row of each question's first answer on the Points sheet."""
        sizes = np.array([len(question.points) + 1 for question in self.questions])
        return (FIRST_ANSWER_ROW + starts_of(sizes)).tolist()

    @cached_property
    def first_spellings(self) -> list[int]:
        """The row of each question's first spelling on the Spellings sheet."""
        sizes = np.array([len(question.spellings) for question in self.questions])
        return (FIRST_SPELLING_ROW + starts_of(sizes)).tolist()

    def answers(self, question: int, skip_first: int = 0, skip_last: int = 0) -> str:
        """The range of cells that lists the question's answers."""
        first = self.first_rows[question]
        last = first + len(self.questions[question].answers) - 1
        return f"{POINTS}!$B${first + skip_first}:$B${last - skip_last}"

    def text(self, column: str) -> str:
        """This row's cell as trimmed text. INDEX finds it, so cut and paste breaks no reference."""
        return f'IFERROR(TRIM(INDEX(${column}:${column},ROW())&""),"#error")'

    def row(self, question: int, text: str) -> str:
        """The answer's row on the Points sheet, which is fractional between two knots."""
        listed = self.questions[question]
        first, end = self.first_spellings[question : question + 2]
        spelled, rows = (f"{SPELLINGS}!${column}${first}:${column}${end - 1}" for column in "BD")
        lower = "" if listed.is_case_sensitive else "LOWER"
        lookup = f"SUMPRODUCT(MAX(EXACT({lower}(TRIM({spelled})),{lower}({text}))*{rows}))"
        if listed.is_measured:
            lookup = f"IF({lookup}>0,{lookup},{self._between_knots(question, text)})"
        elif listed.answers[-1] == WITHHELD:  # the model puts every other label there
            lookup = f"IF({lookup}>0,{lookup},{self.first_rows[question] + listed.blank - 1})"
        return f'IF({text}="",{self.first_rows[question] + listed.empty},{lookup})'

    def _between_knots(self, question: int, text: str) -> str:
        """The row for a number. It must convert back to `text`, since VALUE reads 1-2 as a date."""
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
        """Whether a number is beyond the knots. Kept short: a formula has 8,192 characters."""
        knots = self.questions[question].answers
        slack = 1e-13 * max(abs(knots[0]), abs(knots[-1]))  # text has 15 digits
        beyond = f"OR({text}+0<{knots[0] - slack:.15G},{text}+0>{knots[-1] + slack:.15G})"
        return f"IF({self.is_blank(question, row)},0,IFERROR({beyond},0))"

    def total(self, segment: int, rows: Sequence[str], n_blank: str) -> str:
        """The segment's intercept plus the points of each answer."""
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
        """A message on invalid, blank or outlying answers. `n_blank` is -1 if any is invalid."""
        invalid = "&".join(f'IF({row}=0,", {n}","")' for n, row in enumerate(rows, 1))
        outside = "&".join(
            f'IF({self.is_outside(n, texts[n], rows[n])},", {n + 1}","")'
            for n, question in enumerate(self.questions)
            if question.is_measured
        )
        message = (
            f'IF({n_blank}={len(rows)},"{NO_ANSWERS}",IF({n_blank}>0,{n_blank}&" blank. ",""))'
        )
        if outside:
            message += f'&SUBSTITUTE({outside},", ","{OUTSIDE}: question ",1)'
        return f'IF({n_blank}<0,"{INVALID}: question "&MID({invalid},3,999),{message})'
