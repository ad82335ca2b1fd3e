"""From counted answers to the lines of each question: shares, boxes and means.

Questions for passing on: without the answers that few people gave, which they may have typed.
"""

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any, NamedTuple

import numpy as np

from sfumato.analysis.counters import POINTS, AnswerCounter, Counts
from sfumato.analysis.profiles import LEAST_QUOTED
from sfumato.analysis.significance import Moments
from sfumato.arrays import Array
from sfumato.columns.codebook import TICK_LEVELS, Kind, Role
from sfumato.columns.rules.scales import order_scale, parse_band
from sfumato.columns.rules.ticks import questions_of

SHARE, TOP, BOTTOM, MEAN, DATE = "share", "top two", "bottom two", "mean", "mean date"
OTHER = "All other answers"
_MOST_POINTS, _HIGHEST_RATING = 11, 10
_FEW_STRAYS = 0.01  # of a rating's rows may be off its scale
_CODE = re.compile(r"\(?(-?\d\d?)(?:[-.:=) (]+[^\W\d].*)?")
_UP_TO_JOINT = re.compile(r".*(?:_|\.|: | - | \[|/| \(choice=)", re.DOTALL)

NOTE = (
    f"They were made for passing on. Choices of fewer than {LEAST_QUOTED} rows count under "
    f"“{OTHER}”, and such options of a multi-select are not listed. Figures on a base below "
    f"{LEAST_QUOTED} are blank."
)


class Line(NamedTuple):
    column: Hashable
    answer: Any  # a level, an option, or what the figure is
    statistic: str
    sums: Array  # (3, 3, clusters), as in `Moments`
    origin: float = 0.0  # of a mean


class Question(NamedTuple):
    title: Hashable
    kind: str  # "choice", "multi-select", "scale", "number" or "date"
    is_basis: bool
    lines: list[Line]

    @property
    def holds_codes(self) -> bool:
        """Whether it has numbers for answers, and enough of them that a mean might be missed."""
        codes = [line for line in self.lines if type(line.answer) is int]
        return self.kind == "choice" and len(codes) > 2


@dataclass(frozen=True)
class _Answers:
    """One column's counts."""

    name: Hashable
    kind: Kind
    is_basis: bool
    levels: list[Any]
    entries: Array  # (3, levels + 1, clusters)
    powers: Array  # (2, 3, clusters)
    origin: float
    unit: str | None

    @cached_property
    def ticked(self) -> int | None:
        """If the column may be one box of several, the entry that says yes."""
        if self.kind == Kind.TICK or self.levels == list(TICK_LEVELS):
            return self.levels.index(TICK_LEVELS[1]) if TICK_LEVELS[1] in self.levels else None
        is_binary = self.levels == [0, 1] and not self.entries[0, -1].any()
        return 1 if is_binary else None

    def share(self, answer: Any, entries: Any, statistic: str = SHARE) -> Line:
        part = self.entries[:, np.atleast_1d(entries)].sum(axis=1)
        sums = Moments.of_shares(part, self.entries.sum(axis=1)).sums
        return Line(self.name, answer, statistic, sums)

    def question(self) -> Question:
        lines = [self.share(level, entry) for entry, level in enumerate(self.levels)]
        if lines and self.entries[0, -1].any():
            lines.append(self.share(OTHER, -1))
        kind = "choice"
        if self.kind < Kind.ORDERED and len(self.levels) < 3:
            kind = "choice" if lines else self.kind.word
            lines += [self._mean()] * (len(lines) != 2)
        elif self.kind == Kind.NUMBER:
            kind, lines = "scale", [*lines, *self._boxes(), self._mean()]
        elif self.kind == Kind.ORDERED and (mean := self._mean_score()):
            kind, lines = "scale", [*lines, *self._boxes(), mean]
        return Question(self.name, kind, self.is_basis, lines)

    def _mean(self) -> Line:
        sums = np.concatenate([self.entries.sum(axis=1)[None], self.powers])
        if self.kind == Kind.DATE:
            return Line(self.name, "Mean date", DATE, sums, self.origin)
        answer = f"Mean ({self.unit})" if self.unit else "Mean"
        return Line(self.name, answer, MEAN, sums, self.origin)

    def _mean_score(self) -> Line | None:
        """By the labels' own numbers, or else 1, 2, 3. Bands of age or income have no score."""
        labels = list(map(str, self.levels))
        codes = [float(found[1]) for found in map(_CODE.fullmatch, labels) if found]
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
        sums = np.einsum("al,blc->abc", scores ** np.c_[:3], self.entries[:, :-1])
        return Line(self.name, answer, MEAN, sums)

    def _boxes(self) -> Iterator[Line]:
        """Both ends, by name: that 1 is "very important" is known only to the questionnaire."""
        if (n_levels := len(self.levels)) < 4:
            return
        ends = [n_levels - 2, n_levels - 1], [0, 1]
        labels = list(map(str, self.levels))
        starts_at_top = self.kind == Kind.ORDERED and order_scale(labels) == labels[::-1]
        for statistic, entries in zip(
            (TOP, BOTTOM), ends[:: -1 if starts_at_top else 1], strict=True
        ):
            answer = f"{statistic.capitalize()} ({labels[entries[0]]}, {labels[entries[1]]})"
            yield self.share(answer, entries, statistic)


def _are_bands(labels: list[str]) -> bool:
    bands = [parse_band(label) for label in labels]
    return all(bands) and any(band and band.low < band.high for band in bands)


def find_questions(counter: AnswerCounter, counts: Counts) -> list[Question]:
    """In the table's order. The boxes of a multi-select are one question."""
    answers = {
        column: _answers_of(counter, counts, place)
        for place, column in enumerate(counter.wanted.tolist())
    }
    found = {}
    for title, block in _boxes_by_question(counter, answers):
        for is_basis, group in groupby(
            sorted(block, key=lambda c: not answers[c].is_basis), lambda c: answers[c].is_basis
        ):
            columns = list(group)
            boxes = [answers.pop(column) for column in columns]
            lines = [box.share(block[c], box.ticked) for c, box in zip(columns, boxes, strict=True)]
            found[columns[0]] = Question(title, "multi-select", is_basis, lines)
    found |= {column: own.question() for column, own in answers.items()}
    return list(_with_distinct_titles(found[column] for column in sorted(found)))


def _answers_of(counter: AnswerCounter, counts: Counts, place: int) -> _Answers:
    columns, column = counter.columns, int(counter.wanted[place])
    kind, levels = Kind(columns.kinds[column]), columns.vocabulary.levels(column)
    entries = counts.entries[:, counter.starts[place] : counter.starts[place + 1]]
    if kind < Kind.ORDERED:
        known = () if columns.ranges is None else columns.ranges[:, column]
        rows = entries[0].sum(axis=1)
        points = _rating_points(rows, known) if kind == Kind.NUMBER else []
        if counter.may_be_names[column] and rows.any() and rows[-1] <= _FEW_STRAYS * rows.sum():
            kind, points = Kind.CATEGORY, np.flatnonzero(rows[:-1]).tolist()
        rest = np.delete(entries, points, axis=1).sum(axis=1, keepdims=True)
        levels, entries = POINTS[points].tolist(), np.hstack([entries[:, points], rest])
    is_basis = bool(columns.roles[column] == Role.BASIS)
    moments = counts.powers[:, :, place], float(counter.origin[place])
    unit = columns.units.get(column)
    return _Answers(columns.name(column), kind, is_basis, levels, entries, *moments, unit)


def _rating_points(rows: Array, training_range: Any) -> list[int]:
    """The entries from the lowest point to the highest, in either wave; none for a measurement."""
    is_rating = POINTS <= _HIGHEST_RATING
    taken = np.flatnonzero(((rows[:-1] > 0) | np.isin(POINTS, training_range)) & is_rating)
    strays = rows.sum() - rows[taken].sum()
    if not rows.any() or strays > _FEW_STRAYS * rows.sum() or np.ptp(taken) >= _MOST_POINTS:
        return []
    return list(range(taken[0], taken[-1] + 1))


def _boxes_by_question(
    counter: AnswerCounter, answers: dict[int, _Answers]
) -> list[tuple[Hashable, dict[int, Any]]]:
    """Each multi-select's title, and its options by column."""
    boxes = {own.name: column for column, own in answers.items() if own.ticked is not None}
    found: list[tuple[Hashable, dict[int, Any]]] = []
    for name, options in counter.columns.options.items():
        labelled = zip(options.columns, [*options.labels, "Any other"], strict=False)
        found.append((name, {boxes.pop(box): label for box, label in labelled if box in boxes}))
    for block in (
        questions_of(counter.columns.names, list(boxes.values()))
        if boxes and counter.columns.names
        else ()
    ):
        names = [str(answers[column].name) for column in block]
        title, labels = _title_and_options(names) if len(block) > 1 else ("", names)
        if not title and len(block) > 1 and all(answers[c].kind == Kind.TICK for c in block):
            title = f"{names[0]} … {names[-1]}"
        if title:
            found.append((title, dict(zip(block, labels, strict=True))))
    return found


def _title_and_options(names: list[str]) -> tuple[str, list[str]]:
    """What the names share, as in `Q3_1`, `Pets - Cat` or `Cat (Pets)`, and what is left."""
    ending = _shared_start([name[::-1] for name in names])[::-1]
    if bracket := re.search(r" \((.+)\)$", ending):
        return bracket[1], [name.removesuffix(bracket[0]) for name in names]
    if not (stem := _UP_TO_JOINT.match(_shared_start(names))):
        return "", names
    closing = {"[": "]", "=": ")"}.get(stem[0][-1], "")
    options = [name[stem.end() :].removesuffix(closing) for name in names]
    are_words = all(options) and not any(map(str.isdecimal, options))
    return stem[0].removesuffix("(choice=").rstrip("_:-[/ "), options if are_words else names


def _shared_start(texts: list[str]) -> str:
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in alike)


def _with_distinct_titles(questions: Iterator[Question]) -> Iterator[Question]:
    seen = set()
    for question in questions:
        title, number = question.title, 1
        while title in seen:
            title = f"{question.title} ({(number := number + 1)})"
        seen.add(title)
        yield question._replace(title=title)


def without_rare_answers(questions: Iterable[Question]) -> Iterator[Question]:
    for question in questions:
        if question.kind == "choice":
            yield question._replace(lines=_pooled(question.lines))
        elif question.kind != "multi-select":
            yield question
        elif lines := [line for line in question.lines if not _is_rare(line)]:
            yield question._replace(lines=lines)


def _is_rare(line: Line) -> bool:
    is_label = line.statistic == SHARE and isinstance(line.answer, str)
    return is_label and line.sums[1, 0].sum() < LEAST_QUOTED


def _pooled(lines: list[Line]) -> list[Line]:
    """The shares still add up."""
    is_other = [line.answer is OTHER or _is_rare(line) for line in lines]
    if not any(is_other):
        return lines
    sums = np.sum([line.sums for line in lines], axis=0, where=np.reshape(is_other, (-1, 1, 1, 1)))
    sums[0] = lines[0].sums[0]  # the base
    kept = [line for line, goes in zip(lines, is_other, strict=True) if not goes]
    return [*kept, lines[0]._replace(answer=OTHER, sums=sums)]
