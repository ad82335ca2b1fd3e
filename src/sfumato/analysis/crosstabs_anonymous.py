"""Questions for passing on: without the answers that few people gave, which they may have typed."""

from collections.abc import Iterable, Iterator

import numpy as np

from sfumato.analysis.crosstabs_questions import OTHER, SHARE, Line, Question
from sfumato.analysis.profiles import LEAST_QUOTED

NOTE = (
    f"They were made for passing on. Choices of fewer than {LEAST_QUOTED} rows count under "
    f"“{OTHER}”, and such options of a multi-select are not listed. Figures on a base below "
    f"{LEAST_QUOTED} are blank."
)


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
