"""Multi-select answers spread over columns, where a blank cell means no."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sfumato.columns.column import TICK_LEVELS, ColumnReading
from sfumato.columns.text.distinct import TypedColumn
from sfumato.columns.text.labels import categorical
from sfumato.columns.text.marks import spelling_key

UNTICKED = frozenset({"", "0", "no", "n", "false", "unchecked", "not ticked"})
_TICKS = frozenset({"x", "✓", "✔", "☑", "checked", "selected", "ticked", "on"})
_YES = frozenset({"1", "yes", "y", "true"})


def tick_column(ticked: np.ndarray) -> TypedColumn:
    return TypedColumn(
        categorical(ticked.astype(np.int8), TICK_LEVELS), ColumnReading("tick", TICK_LEVELS)
    )


def with_ticks(
    names: Sequence[str], columns: Sequence[TypedColumn], is_settled: Sequence[bool]
) -> list[TypedColumn]:
    marks = [_only_value(column) for column in columns]
    blank = {
        place: float(np.mean(pd.isna(column.values)))
        for place, column in enumerate(columns)
        if marks[place] is not None
    }
    ticks = {place for place in find_ticks(names, marks, blank) if not is_settled[place]}
    return [
        tick_column(~pd.isna(column.values)) if place in ticks else column
        for place, column in enumerate(columns)
    ]


def find_ticks(
    names: Sequence[str], marks: Sequence[str | None], blank: Mapping[int, float]
) -> list[int]:
    """The places of the tick boxes, as opposed to constant columns with gaps.

    `blank` has the share of gaps in each column with one value, and `marks` its `spelling_key`.
    """
    found = []
    for place, share in blank.items():
        mark, name = str(marks[place]), spelling_key(names[place])
        siblings = [
            other
            for other in (place - 1, place + 1)
            if other in blank and _stem(names[other]) == _stem(names[place]) != ""
        ]
        in_series = bool(siblings) and min(blank[p] for p in (place, *siblings)) >= 0.1
        names_itself = len(mark) > 1 and (name == mark or name.startswith(f"{mark} ("))
        is_tick = mark in _TICKS or (mark in _YES - {"1"} and share >= 0.25)
        stands_alone = share > 0 and (names_itself or is_tick)
        is_option = in_series and (mark in _YES or not mark.isdigit())
        if stands_alone or is_option or (names_itself and siblings):
            found.append(place)
    return found


def _only_value(column: TypedColumn) -> str | None:
    reading = column.reading
    if reading.missing:
        return None
    if reading.kind == "category" and len(reading.levels) == 1:
        return spelling_key(reading.levels[0])
    if reading.kind == "number" and column.values.dtype.kind == "f":
        values = column.values
        if not abs(values[0] - 1) > 0 and np.fmin.reduce(values) == 1 == np.fmax.reduce(values):
            return "1"
    return None


def _stem(name: str) -> str:
    """What the options of one question share: Q3 of Q3_1, or the question in brackets."""
    if name.endswith(")") and " (" in name:
        return name.rpartition(" (")[2]
    found = re.match(r"(.+)(_|\.|: | - | \[|/)", name)
    return found[1] if found else ""
