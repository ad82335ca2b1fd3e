"""What anonymous tables leave out: rare answers, and figures that rest on a few rows."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from sfumato.analysis.crosstabs.questions import MEAN, OTHER, SHARE, Line, TabulatedQuestion
from sfumato.analysis.suppression import LEAST_QUOTED, suppressed
from sfumato.arrays import Array

ANONYMOUS_NOTE = (
    f"They were made for passing on. Choices of fewer than {LEAST_QUOTED} rows count under "
    f"“{OTHER}”, and such options of a multi-select are not listed. Figures on a base below "
    f"{LEAST_QUOTED} are blank. So are those of the next smallest cluster, where they and the "
    "total would give the blank ones away. A mean that an outlier has moved is left out, and "
    "weighted shares are rounded to whole percents."
)


def suppressed_figures(questions: list[TabulatedQuestion], sizes: Array) -> list[Array]:
    """For each question, (lines, clusters + 1) True where the figure is hidden.

    A column's lines are hidden together, since its mean follows from its shares.
    """
    by_column: dict[Hashable, Array] = {}
    for line in (line for question in questions for line in question.lines):
        bases = line.sums[0, 0]
        hidden = np.append(suppressed(sizes, bases[:, None]), bases.sum() < LEAST_QUOTED)
        by_column[line.column] = hidden | by_column.get(line.column, False)
    return [np.array([by_column[line.column] for line in question.lines]) for question in questions]


def without_rare_answers(questions: Iterable[TabulatedQuestion]) -> Iterator[TabulatedQuestion]:
    """Merge or drop rare answers, and drop the means that would give an outlier away."""
    for question in questions:
        if question.kind == "choice":
            yield question._replace(lines=_merge_rare_answers(question.lines))
            continue
        is_left_out = _is_rare if question.kind == "multi-select" else _has_outlier
        if lines := [line for line in question.lines if not is_left_out(line)]:
            yield question._replace(lines=lines)


def _has_outlier(line: Line) -> bool:
    return line.statistic == MEAN and line.medians is not None


def _is_rare(line: Line) -> bool:
    return line.statistic == SHARE and line.sums[1, 0].sum() < LEAST_QUOTED


def _merge_rare_answers(lines: list[Line]) -> list[Line]:
    """Merge the rare answers into the line for other answers, so that the shares still add up."""
    is_other = [line.answer is OTHER or _is_rare(line) for line in lines]
    if not any(is_other):
        return lines
    sums = np.sum([line.sums for line in lines], axis=0, where=np.reshape(is_other, (-1, 1, 1, 1)))
    sums[0] = lines[0].sums[0]  # the lines share one base
    kept = [line for line, is_merged in zip(lines, is_other, strict=True) if not is_merged]
    return [*kept, lines[0]._replace(answer=OTHER, sums=sums)]
