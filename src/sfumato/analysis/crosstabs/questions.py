"""From counted answers to the lines of each question's table: shares, top-two boxes and means."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sfumato.analysis.crosstabs.counts import POINTS, AnswerCounts
from sfumato.analysis.crosstabs.medians import Medians
from sfumato.analysis.number_codes import may_be_nominal
from sfumato.arrays import Array
from sfumato.columns.codebook import TICK_LEVELS, TICKED, Codebook, Kind, Role
from sfumato.columns.description import Columns
from sfumato.columns.parsing.marks import is_non_answer, spelling_key
from sfumato.columns.parsing.ticks import marks
from sfumato.columns.rules.questions import with_questions
from sfumato.columns.rules.scales import order_scale, parse_band

SHARE, TOP, BOTTOM, MEAN, DATE = "share", "top two", "bottom two", "mean", "mean date"
MEDIAN = "median"
OTHER = "All other answers"
_MAX_POINTS, _HIGHEST_RATING = 11, 10
_MAX_OFF_SCALE = 0.01  # the share of a rating's answers that may lie off its scale
_CODE = re.compile(r"\(?(-?\d\d?)(?:[-.:=) (]+[^\W\d].*)?")  # as in "1 - Poor"


class Line(NamedTuple):
    """One row of a question's table."""

    column: Hashable
    answer: Any  # a level, an option, or what the figure is
    statistic: str
    sums: Array  # (3, 3, clusters), as in `significance.Moments`
    origin: float = 0.0  # what was subtracted from the numbers before they were added up
    medians: Medians | None = None  # on the lines of the mean and the median, if there are outliers


class TabulatedQuestion(NamedTuple):
    """One column, or the columns that share an `Entry.question`, with the rows of its table."""

    title: Hashable
    kind: str  # "choice", "multi-select", "scale", "number", "date" or "battery"
    is_basis: bool
    lines: list[Line]

    @property
    def holds_codes(self) -> bool:
        """Whether its answers are whole numbers, of which a reader might expect a mean."""
        codes = [line for line in self.lines if type(line.answer) is int]
        return self.kind == "choice" and len(codes) > 2


@dataclass(frozen=True)
class _ColumnCounts:
    name: Hashable
    title: Hashable
    kind: Kind
    is_basis: bool
    levels: list[Any]
    frequencies: Array  # (3, levels + 1, clusters); the last entry holds all other answers
    moments: Array  # (2, 3, clusters) sums of x - origin, and of its square
    origin: float
    unit: str | None
    medians: Medians | None

    @property
    def is_tick(self) -> bool:
        return self.kind == Kind.TICK or self.levels == list(TICK_LEVELS)

    @cached_property
    def ticked(self) -> list[int] | None:
        """The level that means yes, in a list. None if the column can be no tick box."""
        if self.is_tick:
            return [place for place, level in enumerate(self.levels) if level == TICKED]
        keys = [spelling_key(str(level)) for level in self.levels]
        yes = [place for place, key in enumerate(keys) if key in marks("yes", "ticked")]
        no = [key for key in keys if key in marks("no", "unticked")]
        has_others = len(yes) + len(no) < len(keys) or self.frequencies[0, -1].any()
        return None if has_others or not keys else yes

    @cached_property
    def base(self) -> Array:
        """(3, clusters) of all answers."""
        return self.frequencies.sum(axis=1)

    def share(self, answer: Any, entries: Any, statistic: str = SHARE) -> Line:
        """The line for the share of answers that are at one level, or at any of several."""
        part = self.frequencies[:, np.array(entries, int, ndmin=1)].sum(axis=1)
        return Line(self.name, answer, statistic, np.array([self.base, part, part]))

    def question(self) -> TabulatedQuestion:
        """The column as a question by itself. A scale also gets its top two and its mean."""
        lines = [self.share(level, entry) for entry, level in enumerate(self.levels)]
        if lines and self.frequencies[0, -1].any():
            lines.append(self.share(OTHER, -1))
        kind = "choice"
        if self.kind < Kind.ORDERED and len(self.levels) < 3:
            kind = "choice" if lines else self.kind.word
            lines += self._averages() * (len(lines) != 2)
        elif self.kind == Kind.NUMBER:
            kind, lines = "scale", [*lines, *self.top_and_bottom_two(), *self._averages()]
        elif self.kind == Kind.ORDERED and (mean := (scale := self._on_scale()).mean_score()):
            kind, lines = "scale", [*lines, *scale.top_and_bottom_two(), mean]
        return TabulatedQuestion(self.title, kind, self.is_basis, lines)

    def _on_scale(self) -> "_ColumnCounts":
        """Without refusals at the ends of a declared order. "Not sure" inside it is a midpoint."""
        answers = [n for n, level in enumerate(self.levels) if not is_non_answer(str(level))]
        kept = range(answers[0], answers[-1] + 1) if answers else ()
        levels = [self.levels[entry] for entry in kept]
        return replace(self, levels=levels, frequencies=self.frequencies[:, [*kept, -1]])

    def _averages(self) -> list[Line]:
        """The mean, and the median if an outlier has moved the mean."""
        sums = np.concatenate([self.base[None], self.moments])
        if self.kind == Kind.DATE:
            return [Line(self.name, "Mean date", DATE, sums, self.origin)]
        unit = f" ({self.unit})" if self.unit else ""
        mean = Line(self.name, f"Mean{unit}", MEAN, sums, self.origin)
        if self.medians is None or not self.medians.has_outlier.any():
            return [mean]
        mean = mean._replace(medians=self.medians)
        return [mean, mean._replace(answer=f"Median{unit}", statistic=MEDIAN)]

    def mean_score(self) -> Line | None:
        """The mean of an ordinal column, scored by the numbers in its labels or else 1, 2, 3...

        None for bands, such as of age or income.
        """
        labels = list(map(str, self.levels))
        codes = [float(match[1]) for match in map(_CODE.fullmatch, labels) if match]
        if len(labels) < 3:
            return None
        if not any(isinstance(level, str) for level in self.levels):
            scores, answer = np.array(self.levels, float), "Mean"
        elif len(set(codes)) == len(labels) and not _are_bands(labels):
            scores, answer = np.array(codes), "Mean"
        elif _are_bands(labels):
            return None
        else:
            scores = np.arange(1.0, len(labels) + 1)
            answer = f"Mean (1 = {labels[0]}, {len(labels)} = {labels[-1]})"
        sums = np.einsum("al,blc->abc", scores ** np.c_[:3], self.frequencies[:, :-1])
        return Line(self.name, answer, MEAN, sums)

    def top_and_bottom_two(self) -> Iterator[Line]:
        """Both ends of a scale, each with its labels, since 1 may mean best or worst."""
        if (n_levels := len(self.levels)) < 4:
            return
        ends = [n_levels - 2, n_levels - 1], [0, 1]
        labels = list(map(str, self.levels))
        starts_at_top = self.kind == Kind.ORDERED and order_scale(labels) == labels[::-1]
        ends = ends[::-1] if starts_at_top else ends
        for statistic, entries in zip((TOP, BOTTOM), ends, strict=True):
            answer = f"{statistic.capitalize()} ({labels[entries[0]]}, {labels[entries[1]]})"
            yield self.share(answer, entries, statistic)


def _are_bands(labels: list[str]) -> bool:
    """Whether the labels are ranges of numbers, such as "18-29"."""
    bands = [parse_band(label) for label in labels]
    return all(bands) and any(band and band.low < band.high for band in bands)


def find_questions(columns: Columns, counts: AnswerCounts) -> list[TabulatedQuestion]:
    """The counted columns as questions, in the table's order. A multi-select is one question."""
    is_nominal = may_be_nominal(columns)
    answers = {
        column: _column_counts(columns, counts, index, is_nominal[column])
        for index, column in enumerate(counts.counter.columns.used.tolist())
    }
    codebook, by_question = _with_all_questions(columns, answers), defaultdict(list)
    for column, counted in answers.items():
        question = codebook.entry(counted.name).question
        # Columns in the basis are not tested, so they get a table apart from the described ones.
        by_question[question, counted.is_basis if question else column].append(counted)
    tables = []
    for (question, _), items in by_question.items():
        labelled = [(codebook.entry(item.name).label or item.name, item) for item in items]
        tables += _joined_tables(question, labelled) if question else [items[0].question()]
    return list(_number_repeated_titles(tables))


def _with_all_questions(columns: Columns, answers: dict[int, _ColumnCounts]) -> Codebook:
    """Textbook methods run no rules, and the models of earlier releases hold no questions."""
    if columns.names is None:
        return columns.codebook
    ticks = [column for column, counted in answers.items() if counted.is_tick]
    binary = [c for c, counted in answers.items() if counted.levels == [0, 1] and counted.ticked]
    return with_questions(columns.codebook, columns.names, ticks, binary)


def _joined_tables(
    question: str, items: list[tuple[Any, _ColumnCounts]]
) -> list[TabulatedQuestion]:
    """One table of the boxes, one of a battery's means, and one for each item that is no box."""
    is_basis, tables = items[0][1].is_basis, []
    if boxes := [box.share(label, box.ticked) for label, box in items if box.ticked is not None]:
        bases, ticks = np.array([box.sums[:2, 0] for box in boxes]).swapaxes(0, 1)
        is_single = len(boxes) > 1 and (bases == ticks.sum(axis=0)).all()  # a tick for each row
        kind = "choice" if is_single else "multi-select"
        tables.append(TabulatedQuestion(question, kind, is_basis, boxes))
    others = [(label, item.question()) for label, item in items if item.ticked is None]
    means = [
        line._replace(answer=label)
        for label, table in others
        for line in table.lines
        if line.statistic == MEAN
    ]
    if len(means) > 1:
        tables.append(TabulatedQuestion(question, "battery", is_basis, means))
    return tables + [table._replace(title=f"{question}: {label}") for label, table in others]


def _column_counts(
    columns: Columns, counts: AnswerCounts, index: int, is_nominal: bool
) -> _ColumnCounts:
    """The `index`th counted column. Ratings and codes get the values that they take as levels."""
    column = int(counts.counter.columns.used[index])
    kind, levels = Kind(columns.kinds[column]), columns.vocabulary.levels(column)
    frequencies, entry = counts.frequencies(index), columns.codebook.entry(columns.name(column))
    if kind == Kind.CATEGORY:  # the codebook's order may be that of a file's codes
        ranks = {level: rank for rank, level in enumerate(entry.levels)}
        order = sorted(range(len(levels)), key=lambda place: ranks.get(levels[place], len(ranks)))
        levels, frequencies = [levels[place] for place in order], frequencies[:, [*order, -1]]
    if kind < Kind.ORDERED:
        training_range = () if columns.ranges is None else columns.ranges[:, column]
        rows = frequencies[0].sum(axis=1)
        points = _rating_points(rows, training_range) if kind == Kind.NUMBER else []
        if is_nominal and rows.any() and rows[-1] <= _MAX_OFF_SCALE * rows.sum():
            kind, points = Kind.CATEGORY, np.flatnonzero(rows[:-1]).tolist()
        others = np.delete(frequencies, points, axis=1).sum(axis=1, keepdims=True)
        levels, frequencies = POINTS[points].tolist(), np.hstack([frequencies[:, points], others])
    return _ColumnCounts(
        name=columns.name(column),
        title=columns.shown_name(column),
        kind=kind,
        is_basis=bool(columns.roles[column] == Role.BASIS),
        levels=levels,
        frequencies=frequencies,
        moments=counts.moments(index),
        origin=counts.origin(index),
        unit=entry.unit,
        medians=counts.medians.get(column),
    )


def _rating_points(rows: Array, training_range: Any) -> list[int]:
    """Positions in `POINTS` from the lowest rating to the highest, here or in training.

    `rows` has the count at each point, and then of all other values. A measurement gives [].
    """
    is_rating = POINTS <= _HIGHEST_RATING
    taken = np.flatnonzero(((rows[:-1] > 0) | np.isin(POINTS, training_range)) & is_rating)
    off_scale = rows.sum() - rows[taken].sum()
    if rows[:-1][POINTS == _HIGHEST_RATING + 1].any():  # a count that tails off past the ratings
        return []
    if not rows.any() or off_scale > _MAX_OFF_SCALE * rows.sum() or np.ptp(taken) >= _MAX_POINTS:
        return []
    return list(range(taken[0], taken[-1] + 1))


def _number_repeated_titles(questions: list[TabulatedQuestion]) -> Iterator[TabulatedQuestion]:
    seen = set()
    for question in questions:
        title, number = question.title, 1
        while title in seen:
            title = f"{question.title} ({(number := number + 1)})"
        seen.add(title)
        yield question._replace(title=title)
