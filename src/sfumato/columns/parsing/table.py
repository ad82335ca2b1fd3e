"""The types of a file's columns, where they depend on each other or on their names.

A column of any Arrow type. Parquet files hold numbers and dates that are typed already.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sfumato.columns.codebook import ColumnReading
from sfumato.columns.parsing.cells import AmbiguousError, CodedText, TextColumn, TypedColumn
from sfumato.columns.parsing.dates import DATE_NAME, from_serials
from sfumato.columns.parsing.kinds import Hints, declared_numbers, type_column
from sfumato.columns.parsing.marks import tidy
from sfumato.engines.threads import parallel_map, running

Conventions = dict[str, str | None]  # the decimal mark and the order of dates


def type_columns(
    names: Sequence[str],
    arrays: list[TextColumn],
    hints: Sequence[Hints],
    earlier: Conventions,
    separator: str | None,
) -> tuple[list[TypedColumn], Conventions]:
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
    # The user's choice, else what the columns agree on, else that of the earlier file.
    conventions = {
        name: getattr(hints[0], name) or _agreed(name, typed.values()) or before
        for name, before in earlier.items()
    }
    for place, doubt in sorted(waiting.items()):
        settled = conventions[doubt.convention] or _usual(doubt, separator)
        if settled is None:
            raise ValueError(f"Column {names[place]!r}: {doubt}")
        conventions[doubt.convention] = settled
        known = hints[place]._replace(
            decimal=conventions["decimal"], date_order=conventions["date_order"]
        )
        typed[place] = _type_named(names[place], arrays[place], known)
    return [typed[place] for place in range(len(names))], conventions


def _agreed(convention: str, columns: Iterable[TypedColumn]) -> str | None:
    proven = {getattr(column, convention) for column in columns} - {None}
    return proven.pop() if len(proven) == 1 else None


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
            type_column(array, hints) if isinstance(array, CodedText) else type_array(array, hints)
        )
    except ValueError as error:
        if hints.plan and hints.plan.optional:
            return _type_named(name, array, Hints(ColumnReading("text")))
        if isinstance(error, AmbiguousError):
            raise
        raise ValueError(f"Column {name!r}: {error}") from error


def with_serial_dates(
    names: Sequence[str], columns: Sequence[TypedColumn], hints: Sequence[Hints]
) -> list[TypedColumn]:
    return [
        column if hint.plan or column.reading.kind != "number" else _spot_serial_dates(name, column)
        for name, column, hint in zip(names, columns, hints, strict=True)
    ]


def _spot_serial_dates(name: str, column: TypedColumn) -> TypedColumn:
    """A spreadsheet saves an unformatted date as a count of days. Only the name can confirm it."""
    if (dates := from_serials(column.values)) is None:
        return column
    example = f"{np.fmin.reduce(column.values):g}"
    meaning = np.datetime_as_string(np.nanmin(dates), "D")
    if DATE_NAME.search(name):
        note = f"read as spreadsheet dates, in which {example} is {meaning}"
        return TypedColumn(dates, column.reading._replace(kind="date", notes=[note]))
    note = f"read as numbers, though {example} is also how a spreadsheet saves the date {meaning}"
    return column._replace(reading=column.reading._replace(notes=[*column.reading.notes, note]))


def type_array(array: pa.Array, hints: Hints) -> TypedColumn:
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
