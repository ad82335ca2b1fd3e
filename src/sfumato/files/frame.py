"""From Arrow columns to a DataFrame whose dtypes say how to cluster each column."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sfumato.columns.column import ColumnReading
from sfumato.columns.text.dates import from_serials
from sfumato.columns.text.distinct import AmbiguousError, CodedText, TextColumn, TypedColumn
from sfumato.columns.text.kinds import Hints, declared_numbers, type_column
from sfumato.columns.text.marks import tidy
from sfumato.columns.text.ticks import find_ticks, tick_column
from sfumato.engines.threads import parallel_map, running
from sfumato.files.grid import Grid
from sfumato.files.names import respell
from sfumato.files.options import ReadOptions, match_columns
from sfumato.files.reading import ATTRIBUTE, Reading
from sfumato.wording import listed

_DATE_NAME = re.compile(r"(?i:(\b|_)(date|datum|fecha|timestamp)(\b|_)|_(at|on)$)|[a-z]Date\b")


def build_frame(grid: Grid, reading: Reading, options: ReadOptions) -> pd.DataFrame:
    """Type the columns, and attach the record of the decisions. Empties `grid.columns`."""
    names = respell(grid.names, options.like.columns) if options.like else grid.names
    hints = _hints_by_column(names, options)
    columns, conventions = _type_columns(names, grid.columns, hints, reading, options)
    if reading.format != "parquet" and _ends_in_sums(columns):
        columns = [_without_last_row(column) for column in columns]
        grid.notes.append("Skipped the last row, which holds the sums of the columns.")
    for place in find_ticks(names, columns):
        if hints[place].plan is None:
            columns[place] = tick_column(~pd.isna(columns[place].values))
    for place, column in enumerate(columns):
        if hints[place].plan is None and column.reading.kind == "number":
            columns[place] = _spot_serial_dates(names[place], column)
    by_name = dict(zip(names, columns, strict=True))
    _check_ordinal(by_name, options)
    frame = pd.DataFrame({name: column.values for name, column in by_name.items()}, copy=False)
    frame.attrs[ATTRIBUTE] = reading._replace(
        columns={name: column.reading for name, column in by_name.items()},
        notes=grid.notes,
        decimal=conventions["decimal"],
        date_order=conventions["date_order"],
    ).to_json()
    return frame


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


def _spot_serial_dates(name: str, column: TypedColumn) -> TypedColumn:
    """A spreadsheet saves an unformatted date as a count of days. Only the name can confirm it."""
    if (dates := from_serials(column.values)) is None:
        return column
    example = f"{np.fmin.reduce(column.values):g}"
    meaning = np.datetime_as_string(np.nanmin(dates), "D")
    if _DATE_NAME.search(name):
        note = f"read as spreadsheet dates, in which {example} is {meaning}"
        return TypedColumn(dates, column.reading._replace(kind="date", notes=[note]))
    note = f"read as numbers, though {example} is also how a spreadsheet saves the date {meaning}"
    return column._replace(reading=column.reading._replace(notes=[*column.reading.notes, note]))


def _hints_by_column(names: Sequence[str], options: ReadOptions) -> list[Hints]:
    plans = dict(options.like.columns) if options.like else {}
    declared = {name: frozenset(plan.declared_missing) for name, plan in plans.items()}
    for pattern, marks in options.missing.items():
        for name in match_columns([pattern], names, "missing"):
            declared[name] = declared.get(name, frozenset()) | {mark.strip() for mark in marks}
    for option, kind in (("categorical", "category"), ("numeric", "number"), ("as_typed", "text")):
        for name in match_columns(getattr(options, option), names, option):
            plans[name] = ColumnReading(kind)
    for pattern, levels in options.ordinal.items():
        for name in match_columns([pattern], names, "ordinal"):
            plans[name] = ColumnReading("ordered", list(dict.fromkeys(map(tidy, levels))))
    return [
        Hints(plans.get(name), declared.get(name, frozenset()), options.decimal, options.date_order)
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


def _type_columns(
    names: Sequence[str],
    arrays: list[TextColumn],
    hints: Sequence[Hints],
    reading: Reading,
    options: ReadOptions,
) -> tuple[list[TypedColumn], dict[str, str | None]]:
    """Columns that are ambiguous wait until the others have shown the file's conventions."""
    typed: dict[int, TypedColumn] = {}
    waiting: dict[int, AmbiguousError] = {}

    def attempt(place: int) -> None:
        try:
            typed[place] = _type_named(names[place], arrays[place], hints[place])
            arrays[place] = None  # frees the text
        except AmbiguousError as error:
            waiting[place] = error

    # On short columns, threads would only queue for the interpreter.
    with running(None if len(arrays[0]) >= 1000 else 1):
        parallel_map(attempt, range(len(names)))
    conventions = {
        convention: _convention(convention, list(typed.values()), options)
        for convention in ("decimal", "date_order")
    }
    for place, doubt in sorted(waiting.items()):
        settled = conventions[doubt.convention] or _usual(doubt, reading.separator)
        if settled is None:
            raise ValueError(f"Column {names[place]!r}: {doubt}")
        conventions[doubt.convention] = settled
        known = hints[place]._replace(
            decimal=conventions["decimal"], date_order=conventions["date_order"]
        )
        typed[place] = _type_named(names[place], arrays[place], known)
    return [typed[place] for place in range(len(names))], conventions


def _convention(name: str, columns: Sequence[TypedColumn], options: ReadOptions) -> str | None:
    """The user's choice, else what the columns agree on, else that of the earlier file."""
    proven = {getattr(column, name) for column in columns} - {None}
    agreed = proven.pop() if len(proven) == 1 else None
    return getattr(options, name) or agreed or getattr(options.like, name, None)


def _usual(doubt: AmbiguousError, separator: str | None) -> str | None:
    """Commas between cells go with a decimal point; semicolons go with either mark."""
    if doubt.convention == "decimal" and separator in (",", ";"):
        return "." if separator == "," else None
    return doubt.usual


def _type_named(name: str, array: TextColumn, hints: Hints) -> TypedColumn:
    try:
        if isinstance(array, pa.ChunkedArray):
            array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        return (
            type_column(array, hints) if isinstance(array, CodedText) else _type_array(array, hints)
        )
    except AmbiguousError:
        raise
    except ValueError as error:
        raise ValueError(f"Column {name!r}: {error}") from error


def _type_array(array: pa.Array, hints: Hints) -> TypedColumn:
    kind = hints.plan.kind if hints.plan else None
    types = pa.types
    if types.is_dictionary(array.type):
        if kind is None and array.type.ordered:
            levels = [tidy(level) for level in _as_text(array.dictionary).to_pylist()]
            hints = hints._replace(plan=ColumnReading("ordered", list(dict.fromkeys(levels))))
        elif kind is None and types.is_integer(array.type.value_type):
            hints = hints._replace(plan=ColumnReading("category"))
        return type_column(_as_coded(array), hints)
    is_number = types.is_integer(array.type) or types.is_floating(array.type)
    if kind in (None, "number") and (is_number or types.is_decimal(array.type)):
        return _stored_numbers(array if is_number else array.cast(pa.float64()), hints)
    if kind in (None, "date") and (types.is_timestamp(array.type) or types.is_date(array.type)):
        dates = array.to_numpy(zero_copy_only=False).astype("datetime64[us]")
        return TypedColumn(dates, ColumnReading("date"))
    if kind in (None, "number") and types.is_duration(array.type):
        seconds = array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        return TypedColumn(seconds, ColumnReading("number"))
    if kind in ("category", "ordered", "tick") and (is_number or types.is_boolean(array.type)):
        return type_column(_as_coded(array.dictionary_encode()), hints)
    return type_column(_as_text(array), hints)


def _as_coded(array: pa.DictionaryArray) -> CodedText | pa.Array:
    labels = _as_text(array.dictionary)
    if len(labels) > 254:
        return labels.take(array.indices).fill_null("")
    codes = array.indices.cast(pa.uint8()).fill_null(len(labels)).to_numpy()
    return CodedText([*labels.to_pylist(), ""], codes).take(slice(None))


def _stored_numbers(array: pa.Array, hints: Hints) -> TypedColumn:
    values = array.to_numpy(zero_copy_only=False, writable=True)
    if array.null_count and pa.types.is_integer(array.type) and (np.abs(values) >= 2**53).any():
        return type_column(_as_text(array), hints)  # floats would round these IDs
    if hints.declared and (is_gap := np.isin(values, declared_numbers(hints.declared))).any():
        values = np.where(is_gap, np.nan, values)
    return TypedColumn(values, ColumnReading("number", declared_missing=sorted(hints.declared)))


def _as_text(array: pa.Array) -> pa.Array:
    if array.type != pa.string():
        try:
            array = pc.cast(array, pa.string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, records, raw bytes
            cells = [None if cell is None else str(cell) for cell in array.to_pylist()]
            array = pa.array(cells, pa.string())
    return array.fill_null("") if array.null_count else array
