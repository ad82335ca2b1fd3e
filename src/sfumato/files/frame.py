"""From a grid and the user's options to a DataFrame whose dtypes say what each column holds."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.cleaning import TypedTable
from sfumato.columns.codebook import ColumnReading
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.parsing.cells import TypedColumn
from sfumato.columns.parsing.kinds import Hints
from sfumato.columns.parsing.marks import tidy
from sfumato.columns.parsing.table import type_columns, with_serial_dates
from sfumato.columns.reading import ATTRIBUTE, Reading
from sfumato.files.layout.grid import Grid
from sfumato.files.layout.names import respell
from sfumato.files.options import ReadOptions
from sfumato.wording import listed

_KIND_BY_OPTION = {
    "categorical": "category", "numeric": "number", "ticks": "tick", "multi": "text",
    "as_typed": "text", "text": "text",
}  # fmt: skip


def build_frame(
    grid: Grid, reading: Reading, options: ReadOptions, repeats: Mapping[str, Array] | None = None
) -> pd.DataFrame:
    """Type the columns, and attach the record of the decisions. Empties `grid.columns`.

    A grid with `repeats` stands in for a larger table: each cell for so many, and no row for any.
    """
    like = options.like
    names = respell(grid.names, [*like.columns, *like.options]) if like else grid.names
    hints = _hints_by_column(names, options)
    earlier = {name: getattr(options.like, name, None) for name in ("decimal", "date_order")}
    columns, conventions = type_columns(names, grid.columns, hints, earlier, reading.separator)
    if reading.format in ("csv", "xlsx") and _ends_in_sums(columns):
        columns = [_without_last_row(column) for column in columns]
        grid.notes.append("Skipped the last row, which holds the sums of the columns.")
    table = TypedTable(
        dict(zip(names, with_serial_dates(names, columns, hints), strict=True)),
        {name for name, hint in zip(names, hints, strict=True) if hint.plan or hint.keep},
        repeats or {},
    )
    table.note_missing({name: own.missing for name, own in grid.declared.items() if own.missing})
    _check_ordinal(table.columns, options)
    reading = _read_as_survey(table, reading, options)
    by_name = table.columns
    frame = pd.DataFrame({name: column.values for name, column in by_name.items()}, copy=False)
    frame.attrs[ATTRIBUTE] = reading._replace(
        columns={name: column.reading for name, column in by_name.items()},
        notes=grid.notes,
        documents=match_columns(options.text, names, "text"),
        row_jumps=row_jumps(grid.places),
        decimal=conventions["decimal"],
        date_order=conventions["date_order"],
    ).to_json()
    return frame


def row_jumps(places: np.ndarray | None) -> list[tuple[int, int]]:
    if places is None:
        return []
    starts = np.flatnonzero(np.diff(places, prepend=-1) > 1)
    return list(zip(starts.tolist(), places[starts].tolist(), strict=True))


def _read_as_survey(table: TypedTable, reading: Reading, options: ReadOptions) -> Reading:
    """Settle ticks, codes, lists of options and unseen boxes, or follow the earlier file."""
    multi = match_columns(options.multi, list(table.columns), "multi")
    lists = dict(options.like.options) if options.like else {}
    table.scale_changes()
    table.read_ticks()
    table.read_codes()
    lists = table.find_options([name for name in multi if name not in lists]) | lists
    table.split(lists)
    if options.like or table.repeats:
        questions = options.like.questions if options.like else []
    else:
        questions = table.find_questions(match_columns(options.keep, list(table.columns), "keep"))
    table.read_unseen(questions)
    return reading._replace(options=lists, questions=questions)


def _ends_in_sums(columns: Sequence[TypedColumn]) -> bool:
    """Whether the last row is a total, under a label in any language or under none."""
    n_sums = 0
    for values in (column.values for column in columns if column.reading.kind == "number"):
        if len(values) < 6:
            return False
        if not np.isnan(values[-1]):
            if not math.isclose(values[-1], np.nansum(values[:-1]), rel_tol=1e-6):
                return False
            n_sums += int(np.count_nonzero(values[:-1] > 0) >= 5)
    return n_sums >= 2


def _without_last_row(column: TypedColumn) -> TypedColumn:
    values = column.values[:-1]
    if column.reading.kind == "category" and not (values == column.values[-1]).any():
        values = values.remove_unused_categories()
        return TypedColumn(values, column.reading._replace(levels=list(values.categories)))
    return column._replace(values=values)


def _hints_by_column(names: Sequence[str], options: ReadOptions) -> list[Hints]:
    plans = dict(options.like.columns) if options.like else {}
    declared = {name: frozenset(plan.declared_missing) for name, plan in plans.items()}
    for pattern, marks in options.missing.items():
        for name in match_columns([pattern], names, "missing"):
            declared[name] = declared.get(name, frozenset()) | {mark.strip() for mark in marks}
    plans |= dict.fromkeys(options.like.options if options.like else (), ColumnReading("text"))
    for option, kind in _KIND_BY_OPTION.items():
        for name in match_columns(getattr(options, option), names, option):
            plans[name] = ColumnReading(kind)
    for pattern, levels in options.ordinal.items():
        for name in match_columns([pattern], names, "ordinal"):
            plans[name] = ColumnReading("ordered", list(dict.fromkeys(map(tidy, levels))))
    kept = set(match_columns(options.keep, names, "keep"))
    conventions = options.decimal, options.date_order
    return [
        Hints(plans.get(name), declared.get(name, frozenset()), *conventions, name in kept)
        for name in names
    ]


def _check_ordinal(columns: dict[str, TypedColumn], options: ReadOptions) -> None:
    for pattern, levels in options.ordinal.items():
        for name in match_columns([pattern], list(columns), "ordinal"):
            if unplaced := columns[name].reading.levels[len(set(map(tidy, levels))) :]:
                raise ValueError(
                    f"Column {name!r} holds {listed(unplaced)}, which its order lacks. Add it to "
                    "the order, or declare it missing."
                )
