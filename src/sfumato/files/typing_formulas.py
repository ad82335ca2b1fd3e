"""The formulas that type one respondent. They use no function newer than Excel 2007.

Answers are compared by EXACT, since MATCH, VLOOKUP and COUNTIF give `*`, `?`, `~`, `<` and `=` a
meaning, ignore letter case, and tell 1 from "1". No user's text stands in a formula.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xlsxwriter.utility import xl_col_to_name

from sfumato.arrays import starts_of
from sfumato.files.typing_answers import Listed

POINTS, SPELLINGS = "Points", "Spellings"
# Rows as a spreadsheet numbers them, from 1. Segments stand side by side from column C on.
NAMES_ROW, START_ROW, UNANSWERED_ROW, FIRST_ANSWER_ROW, FIRST_SPELLING_ROW = 4, 5, 6, 8, 5
FIRST_SEGMENT_COLUMN = 2
INVALID, OUTSIDE = "Not a valid answer", "Beyond the range seen, so taken as the nearest"
NO_ANSWERS = "No answers: this is only the likeliest segment without any"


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
