"""From counted answers to the lines of each question's table: shares, top-two boxes and means."""

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from sfumato.analysis.crosstabs.counts import POINTS, AnswerCounts
from sfumato.analysis.number_codes import may_be_nominal
from sfumato.analysis.profiles import LEAST_QUOTED
from sfumato.arrays import Array
from sfumato.columns.codebook import TICK_LEVELS, Kind, Role
from sfumato.columns.description import Columns
from sfumato.columns.rules.scales import order_scale, parse_band
from sfumato.columns.rules.ticks import questions_of

SHARE, TOP, BOTTOM, MEAN, DATE = "share", "top two", "bottom two", "mean", "mean date"
OTHER = "All other answers"
_MAX_POINTS, _HIGHEST_RATING = 11, 10
_MAX_OFF_SCALE = 0.01  # the share of a rating's answers that may lie off its scale
_CODE = re.compile(r"\(?(-?\d\d?)(?:[-.:=) (]+[^\W\d].*)?")  # as in "1 - Poor"
# A name up to its last separator, as in "Pets - " of "Pets - Cat".
_STEM = re.compile(r".*(?:_|\.|: | - | \[|/| \(choice=)", re.DOTALL)

ANONYMOUS_NOTE = (
    f"They were made for passing on. Choices of fewer than {LEAST_QUOTED} rows count under "
    f"“{OTHER}”, and such options of a multi-select are not listed. Figures on a base below "
    f"{LEAST_QUOTED} are blank."
)


class Line(NamedTuple):
    """One row of a question's table."""

    column: Hashable
    answer: Any  # a level, an option, or what the figure is
    statistic: str
    sums: Array  # (3, 3, clusters), as in `significance.Moments`
    origin: float = 0.0  # what was subtracted from the numbers before they were added up


class TabulatedQuestion(NamedTuple):
    """One column, or the tick boxes of one multi-select, with the rows of its table."""

    title: Hashable
    kind: str  # "choice", "multi-select", "scale", "number" or "date"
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
    kind: Kind
    is_basis: bool
    levels: list[Any]
    frequencies: Array  # (3, levels + 1, clusters); the last entry holds all other answers
    moments: Array  # (2, 3, clusters) sums of x - origin, and of its square
    origin: float
    unit: str | None

    @cached_property
    def ticked(self) -> int | None:
        """The level that means yes, if the column may be a tick box of a multi-select."""
        if self.kind == Kind.TICK or self.levels == list(TICK_LEVELS):
            return self.levels.index(TICK_LEVELS[1]) if TICK_LEVELS[1] in self.levels else None
        is_binary = self.levels == [0, 1] and not self.frequencies[0, -1].any()
        return 1 if is_binary else None

    @cached_property
    def base(self) -> Array:
        """(3, clusters) of all answers."""
        return self.frequencies.sum(axis=1)

    def share(self, answer: Any, entries: Any, statistic: str = SHARE) -> Line:
        """The line for the share of answers that are at one level, or at any of several."""
        part = self.frequencies[:, np.atleast_1d(entries)].sum(axis=1)
        return Line(self.name, answer, statistic, np.array([self.base, part, part]))

    def question(self) -> TabulatedQuestion:
        """The column as a question by itself. A scale also gets its top two and its mean."""
        lines = [self.share(level, entry) for entry, level in enumerate(self.levels)]
        if lines and self.frequencies[0, -1].any():
            lines.append(self.share(OTHER, -1))
        kind = "choice"
        if self.kind < Kind.ORDERED and len(self.levels) < 3:
            kind = "choice" if lines else self.kind.word
            lines += [self._mean()] * (len(lines) != 2)
        elif self.kind == Kind.NUMBER:
            kind, lines = "scale", [*lines, *self._top_and_bottom_two(), self._mean()]
        elif self.kind == Kind.ORDERED and (mean := self._mean_score()):
            kind, lines = "scale", [*lines, *self._top_and_bottom_two(), mean]
        return TabulatedQuestion(self.name, kind, self.is_basis, lines)

    def _mean(self) -> Line:
        sums = np.concatenate([self.base[None], self.moments])
        if self.kind == Kind.DATE:
            return Line(self.name, "Mean date", DATE, sums, self.origin)
        answer = f"Mean ({self.unit})" if self.unit else "Mean"
        return Line(self.name, answer, MEAN, sums, self.origin)

    def _mean_score(self) -> Line | None:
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

    def _top_and_bottom_two(self) -> Iterator[Line]:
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
    questions = {}
    for title, options in _find_multi_selects(columns, answers):
        # Boxes in the basis are not tested, so they get a table apart from the described ones.
        for is_basis in True, False:
            boxes = {c: answers[c] for c in options if answers[c].is_basis == is_basis}
            if lines := [box.share(options[c], box.ticked) for c, box in boxes.items()]:
                questions[next(iter(boxes))] = TabulatedQuestion(
                    title, "multi-select", is_basis, lines
                )
        for column in options:
            del answers[column]
    questions |= {column: counted.question() for column, counted in answers.items()}
    return list(_number_repeated_titles(questions[column] for column in sorted(questions)))


def _column_counts(
    columns: Columns, counts: AnswerCounts, index: int, is_nominal: bool
) -> _ColumnCounts:
    """The `index`th counted column. Ratings and codes get the values that they take as levels."""
    column = int(counts.counter.columns.used[index])
    kind, levels = Kind(columns.kinds[column]), columns.vocabulary.levels(column)
    frequencies = counts.frequencies(index)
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
        kind=kind,
        is_basis=bool(columns.roles[column] == Role.BASIS),
        levels=levels,
        frequencies=frequencies,
        moments=counts.moments(index),
        origin=counts.origin(index),
        unit=columns.codebook.entry(columns.name(column)).unit,
    )


def _rating_points(rows: Array, training_range: Any) -> list[int]:
    """Positions in `POINTS` from the lowest rating to the highest, here or in training.

    `rows` has the count at each point, and then of all other values. A measurement gives [].
    """
    is_rating = POINTS <= _HIGHEST_RATING
    taken = np.flatnonzero(((rows[:-1] > 0) | np.isin(POINTS, training_range)) & is_rating)
    off_scale = rows.sum() - rows[taken].sum()
    if not rows.any() or off_scale > _MAX_OFF_SCALE * rows.sum() or np.ptp(taken) >= _MAX_POINTS:
        return []
    return list(range(taken[0], taken[-1] + 1))


def _find_multi_selects(
    columns: Columns, answers: dict[int, _ColumnCounts]
) -> list[tuple[Hashable, dict[int, Any]]]:
    """Each multi-select's title, and the label of the option in each of its columns."""
    boxes = {box.name: column for column, box in answers.items() if box.ticked is not None}
    multi_selects: list[tuple[Hashable, dict[int, Any]]] = []
    for name, options in columns.codebook.multi_selects.items():  # given as one column of lists
        labelled = zip(options.columns, [*options.labels, "Any other"], strict=False)
        by_column = {boxes.pop(box): label for box, label in labelled if box in boxes}
        multi_selects.append((name, by_column))
    if not boxes or not columns.names:
        return multi_selects
    for group in questions_of(columns.names, list(boxes.values())):
        names = [str(answers[column].name) for column in group]
        title, labels = _title_and_options(names) if len(group) > 1 else ("", names)
        if not title and len(group) > 1 and all(answers[c].kind == Kind.TICK for c in group):
            title = f"{names[0]} … {names[-1]}"
        if title:
            multi_selects.append((title, dict(zip(group, labels, strict=True))))
    return multi_selects


def _title_and_options(names: list[str]) -> tuple[str, list[str]]:
    """Split names like `Q3_1`, `Pets - Cat` or `Cat (Pets)` into a shared title and options."""
    ending = _common_prefix([name[::-1] for name in names])[::-1]
    if bracket := re.search(r" \((.+)\)$", ending):
        return bracket[1], [name.removesuffix(bracket[0]) for name in names]
    if not (stem := _STEM.match(_common_prefix(names))):
        return "", names
    closing = {"[": "]", "=": ")"}.get(stem[0][-1], "")
    options = [name[stem.end() :].removesuffix(closing) for name in names]
    are_words = all(options) and not any(map(str.isdecimal, options))
    return stem[0].removesuffix("(choice=").rstrip("_:-[/ "), options if are_words else names


def _common_prefix(texts: list[str]) -> str:
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in alike)


def _number_repeated_titles(questions: Iterator[TabulatedQuestion]) -> Iterator[TabulatedQuestion]:
    seen = set()
    for question in questions:
        title, number = question.title, 1
        while title in seen:
            title = f"{question.title} ({(number := number + 1)})"
        seen.add(title)
        yield question._replace(title=title)


def without_rare_answers(questions: Iterable[TabulatedQuestion]) -> Iterator[TabulatedQuestion]:
    """Merge or drop rare answers, which could identify a person in an anonymous report."""
    for question in questions:
        if question.kind == "choice":
            yield question._replace(lines=_merge_rare_answers(question.lines))
        elif question.kind != "multi-select":
            yield question
        elif lines := [line for line in question.lines if not _is_rare(line)]:
            yield question._replace(lines=lines)


def _is_rare(line: Line) -> bool:
    is_label = line.statistic == SHARE and isinstance(line.answer, str)
    return is_label and line.sums[1, 0].sum() < LEAST_QUOTED


def _merge_rare_answers(lines: list[Line]) -> list[Line]:
    """Merge the rare answers into the line for other answers, so that the shares still add up."""
    is_other = [line.answer is OTHER or _is_rare(line) for line in lines]
    if not any(is_other):
        return lines
    sums = np.sum([line.sums for line in lines], axis=0, where=np.reshape(is_other, (-1, 1, 1, 1)))
    sums[0] = lines[0].sums[0]  # the lines share one base
    kept = [line for line, is_merged in zip(lines, is_other, strict=True) if not is_merged]
    return [*kept, lines[0]._replace(answer=OTHER, sums=sums)]
