"""The rules for surveys, applied to a file's typed columns. `rules.py` applies them to frames."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import TICK_LEVELS, ColumnReading, Options, Question
from sfumato.columns.parsing.cells import TypedColumn
from sfumato.columns.recoding import recoded_column
from sfumato.columns.rules.missing_codes import (
    Tally,
    are_boxes,
    code_changes,
    find_codes,
    is_long_scale,
    may_hold_codes,
)
from sfumato.columns.rules.multiselect import (
    cells_may_list_options,
    find_options,
    may_list_options,
    split_change,
    split_options,
)
from sfumato.columns.rules.ticks import OneValue, as_ticks, find_ticks, tick_change
from sfumato.columns.rules.unseen_boxes import (
    find_questions,
    may_have_boxes,
    with_unseen_change,
    without_unseen,
)

_ROWS_PROBED = 64
_TICK = ColumnReading("tick", TICK_LEVELS)


@dataclass
class TypedTable:
    """Each step changes `columns` in place."""

    columns: dict[str, TypedColumn]
    settled: Collection[str]  # by the user or an earlier file: no guess changes these
    # In a table that stands in for a larger one, how many cells each stands for.
    repeats: Mapping[str, Array] = field(default_factory=dict)

    def note_missing(self, codes: Mapping[str, Sequence[str]]) -> None:
        """Record the file's own missing codes, whose cells are gaps already."""
        for name in codes.keys() & self.columns.keys():
            column = self.columns[name]
            missing = [*column.reading.missing, *codes[name]]
            self.columns[name] = column._replace(reading=column.reading._replace(missing=missing))

    def scale_changes(self) -> None:
        """What typing counted in a stand-in, as cells of the larger table."""
        for name, repeats in self.repeats.items():
            column = self.columns[name]
            changes = [
                c._replace(n_cells=round(c.n_cells * repeats.mean()))
                for c in column.reading.changes
            ]
            self.columns[name] = column._replace(reading=column.reading._replace(changes=changes))

    def read_ticks(self) -> None:
        names, found = list(self.columns), {}
        for place, (name, column) in enumerate(self.columns.items()):
            if name not in self.settled and (value := _only_value(column)) is not None:
                found[place] = OneValue(value, pd.notna(column.values).sum(), len(column.values))
        for name in (names[place] for place in find_ticks(names, found)):
            blank = pd.isna(self.columns[name].values)
            changes = [tick_change("", self._count(name, blank))]
            self.columns[name] = TypedColumn(as_ticks(~blank), _TICK._replace(changes=changes))

    def read_codes(self) -> None:
        """Codes off the scale become gaps. Beside only 1, -1 is an unticked box."""
        names = [
            name
            for name, column in self.columns.items()
            if column.reading.kind == "number" and name not in self.settled
        ]
        cells = [self.columns[name].values for name in names]
        low, high = (np.array(list(map(end.reduce, cells)), float) for end in (np.fmin, np.fmax))
        signs = (low == -1) & (high == 1)
        signs[signs] = [not (abs(cells[place]) < 1).any() for place in np.flatnonzero(signs)]
        for place in np.flatnonzero(are_boxes(signs, low, high)).tolist():
            self._read_signs(names[place])
        tallies = {
            place: Tally.of(cells[place], self.repeats.get(names[place]))
            for place in np.flatnonzero(may_hold_codes(low, high)).tolist()
            if not is_long_scale(low[place], high[place], cells[place][:_ROWS_PROBED])
        }
        for place, codes in find_codes(tallies, low, high).items():
            column, gaps = self.columns[names[place]], dict.fromkeys(codes)
            reading = column.reading._replace(
                missing=[*column.reading.missing, *(str(code) for code in codes if codes[code])],
                declared_missing=[*column.reading.declared_missing, *map(str, codes)],
                changes=code_changes(codes),
            )
            values = recoded_column(column.values, gaps) if reading.changes else column.values
            self.columns[names[place]] = column._replace(values=values, reading=reading)

    def _read_signs(self, name: str) -> None:
        values, reading, *_ = self.columns[name]
        changes = [tick_change("-1", self._count(name, values < 0))]
        reading = reading._replace(kind="tick", levels=TICK_LEVELS, unticked="-1", changes=changes)
        self.columns[name] = TypedColumn(as_ticks(values > 0, values != values), reading)

    def find_options(self, declared: Collection[str]) -> dict[str, Options]:
        """The columns whose cells list several options."""
        found = {}
        for name, column in self.columns.items():
            # In a file of one column, what looks like a list may be a row that was not split.
            is_open = name not in self.settled and len(self.columns) > 1
            if name in declared or (is_open and _may_list_options(column)):
                codes, cells = pd.Series(column.values).factorize()
                counts = np.bincount(codes + 1, self.repeats.get(name), len(cells) + 1)[1:]
                by_cell = dict(zip(cells.tolist(), counts.tolist(), strict=True))
                if options := find_options(name, by_cell, self.columns, name in declared):
                    found[name] = options
        return found

    def split(self, options: Mapping[str, Options]) -> None:
        columns = {}
        for name, column in self.columns.items():
            if name not in options:
                columns[name] = column
                continue
            changes = [split_change(self._count(name, ~pd.isna(column.values)))]
            for option, ticks in split_options(column.values, options[name]).items():
                columns[option], changes = TypedColumn(ticks, _TICK._replace(changes=changes)), []
        self.columns = columns

    def find_questions(self, kept: Collection[str]) -> list[Question]:
        kinds = {name: column.reading.kind for name, column in self.columns.items()}
        if not has_boxes(kinds):
            return []
        answers = {name for name, kind in kinds.items() if kind != "text" and name not in kept}
        # A tool that marks an unticked box leaves an unseen one blank by itself.
        ticks = {n for n in answers if kinds[n] == "tick" and not self.columns[n].reading.unticked}
        return find_questions(self._cells(), ticks, answers)

    def read_unseen(self, questions: Sequence[Question]) -> None:
        for name, values in without_unseen(self._cells(), questions).items() if questions else ():
            column = self.columns[name]
            if n_cells := int(pd.isna(values).sum() - pd.isna(column.values).sum()):
                changes = with_unseen_change(column.reading.changes, n_cells)
                self.columns[name] = TypedColumn(values, column.reading._replace(changes=changes))

    def _cells(self) -> dict[str, Any]:
        return {name: column.values for name, column in self.columns.items()}

    def _count(self, name: str, marked: Array) -> float:
        return float(self.repeats[name] @ marked if name in self.repeats else marked.sum())


def has_boxes(kinds: Mapping[str, str]) -> bool:
    return "tick" in kinds.values() or may_have_boxes(list(kinds))


def _only_value(column: TypedColumn) -> Any:
    reading, values = column.reading, column.values
    if not set(reading.missing) <= {"NA"}:  # which is how R writes a blank
        return None
    if reading.kind == "category" and len(reading.levels) == 1:
        return reading.levels[0]
    if reading.kind != "number" or np.fmin.reduce(values[:8]) < np.fmax.reduce(values[:8]):
        return None
    value = np.fmin.reduce(values)
    return int(value) if value == np.fmax.reduce(values) and float(value).is_integer() else None


def _may_list_options(column: TypedColumn) -> bool:
    if column.reading.kind == "text":
        return cells_may_list_options(column.values)
    return column.reading.kind == "category" and may_list_options(column.reading.levels)
