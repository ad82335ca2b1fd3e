"""Which tables are the items of one battery: neighbouring scales under one question."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from sfumato.analysis.crosstabs.questions import SHARE
from sfumato.analysis.crosstabs.tabulation import Crosstab
from sfumato.analysis.number_codes import MIN_BATTERY_ITEMS
from sfumato.columns.rules.questions import group_by_name, question_and_options


class Battery(NamedTuple):
    title: str
    labels: list[str]
    items: list[Crosstab]


def find_batteries(tables: Sequence[Crosstab]) -> Iterator[Battery]:
    """Scales whose titles share a question, or else runs of scales with the same answers."""
    titles = [str(table.question.title) for table in tables]
    scales = [place for place, table in enumerate(tables) if table.question.kind == "scale"]
    for group in group_by_name(titles, scales):
        names = [titles[place] for place in group]
        question, labels = question_and_options(names) if len(group) > 1 else ("", [])
        if question:
            yield Battery(question, labels or names, [tables[place] for place in group])
            continue
        for _, run in groupby((tables[place] for place in group), _answers):
            if len(items := list(run)) >= MIN_BATTERY_ITEMS:
                names = [str(item.question.title) for item in items]
                yield Battery(f"{names[0]} … {names[-1]}", names, items)


def _answers(table: Crosstab) -> list[Any]:
    return [line.answer for line in table.question.lines if line.statistic == SHARE]
