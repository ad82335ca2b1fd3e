"""Parsing a table's columns together: they share a decimal mark and an order of dates."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sfumato.columns.codebook import NUMBER_ENTRY, Entry, FileInfo, Kind, Reason
from sfumato.columns.notes import Note
from sfumato.columns.parsing.cells import (
    AmbiguousError,
    CodedText,
    Hints,
    ParsedColumn,
    TextColumn,
)
from sfumato.columns.parsing.dates import DATE_NAME, from_serials
from sfumato.columns.parsing.kinds import numeric_marks, parse_text
from sfumato.columns.parsing.marks import tidy
from sfumato.engines.threads import parallel_map, running

_CONVENTIONS = "decimal", "date_order"  # fields of `FileInfo`, `Hints` and `ParsedColumn`
_ROWS_WORTH_THREADS = 1000  # on shorter columns, threads would only queue for the interpreter


def parse_columns(
    names: Sequence[Hashable],
    arrays: list[TextColumn],
    entries: Sequence[Entry],
    file: FileInfo,
    earlier: FileInfo | None = None,
    strict: bool = True,
) -> tuple[list[ParsedColumn], FileInfo]:
    """Parse each column as its entry says, and guess the kind where it says none.

    Cells such as 1,234 or 01/02/2024 are settled by the conventions in `file`, else by the other
    columns, else by those of the `earlier` file. Returns `file` with the conventions that were
    used. `arrays` is emptied, to free the text.

    A column that cannot be parsed is an error. It stays text if not `strict`, or if it is outside
    the basis, so that it cannot stop a model from scoring.
    """
    hints_by_entry: dict[int, Hints] = {}  # the columns of a wide table share a few entries
    for entry in entries:
        if id(entry) not in hints_by_entry:
            hints_by_entry[id(entry)] = Hints.of(entry, file.decimal, file.date_order)
    parsed: dict[int, ParsedColumn] = {}
    ambiguous: dict[int, AmbiguousError] = {}

    def refuse(place: int, error: ValueError) -> ParsedColumn:
        if strict and entries[place].reason == Reason.USED:
            raise ValueError(f"Column {names[place]!r}: {error}") from error
        return _parse_array(arrays[place], Hints(Kind.TEXT))

    def attempt(place: int, **conventions: Any) -> None:
        hints = hints_by_entry[id(entries[place])]
        try:
            parsed[place] = _parse_array(arrays[place], hints._replace(**conventions))
        except AmbiguousError as error:
            ambiguous[place] = error
            return
        except ValueError as error:
            parsed[place] = refuse(place, error)
        arrays[place] = None

    with running(None if len(arrays[0]) >= _ROWS_WORTH_THREADS else 1):
        parallel_map(attempt, range(len(names)))
    conventions: dict[str, Any] = {
        name: getattr(file, name) or _agreed(name, parsed.values()) or getattr(earlier, name, None)
        for name in _CONVENTIONS
    }
    for place, error in sorted(ambiguous.items()):
        convention = error.convention
        conventions[convention] = conventions[convention] or _usual(error, file.separator)
        if conventions[convention] is not None:
            attempt(place, **conventions)
        if place not in parsed:
            parsed[place] = refuse(place, ambiguous[place])
    return [parsed[place] for place in range(len(names))], file._replace(**conventions)


def _agreed(convention: str, columns: Iterable[ParsedColumn]) -> str | None:
    """The convention that the columns prove, if they prove only one."""
    proven = {getattr(column, convention) for column in columns} - {None}
    return proven.pop() if len(proven) == 1 else None


def _usual(error: AmbiguousError, separator: str | None) -> str | None:
    """Commas between cells go with a decimal point; semicolons go with either mark."""
    if error.convention == "decimal" and separator in (",", ";"):
        return "." if separator == "," else None
    return error.usual


def with_serial_dates(name: Hashable, column: ParsedColumn) -> ParsedColumn:
    """The column as dates, if it holds a spreadsheet's day counts and its name confirms that."""
    if column.entry.kind != Kind.NUMBER or (dates := from_serials(column.values)) is None:
        return column
    example = f"{np.fmin.reduce(column.values):g}"
    meaning = np.datetime_as_string(np.nanmin(dates), "D")
    if DATE_NAME.search(str(name)):
        note = f"read as spreadsheet dates, in which {example} is {meaning}"
        return ParsedColumn(dates, column.entry._replace(kind=Kind.DATE, notes=[Note(note)]))
    note = f"read as numbers, though {example} is also how a spreadsheet saves the date {meaning}"
    return column._replace(entry=column.entry._replace(notes=[*column.entry.notes, Note(note)]))


def _parse_array(array: TextColumn, hints: Hints) -> ParsedColumn:
    """A column of any Arrow type. Parquet, SPSS and Stata files store numbers and dates as such."""
    if isinstance(array, CodedText):
        return parse_text(array, hints)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind, types = hints.kind, pa.types
    if types.is_dictionary(array.type):
        if kind is None and array.type.ordered:
            levels = map(tidy, _as_text(array.dictionary).to_pylist())
            hints = hints._replace(kind=Kind.ORDERED, levels=tuple(dict.fromkeys(levels)))
        elif kind is None and types.is_integer(array.type.value_type):
            hints = hints._replace(kind=Kind.CATEGORY)
        return parse_text(_as_coded(array), hints)
    is_number = types.is_integer(array.type) or types.is_floating(array.type)
    if kind in (None, Kind.NUMBER) and (is_number or types.is_decimal(array.type)):
        return _stored_numbers(array if is_number else array.cast(pa.float64()), hints)
    if kind in (None, Kind.DATE) and (types.is_timestamp(array.type) or types.is_date(array.type)):
        dates = array.to_numpy(zero_copy_only=False).astype("datetime64[us]")
        return ParsedColumn(dates, Entry(Kind.DATE, from_text=True))
    if kind in (None, Kind.NUMBER) and types.is_duration(array.type):
        seconds = array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        return ParsedColumn(seconds, NUMBER_ENTRY)
    has_levels = kind in (Kind.CATEGORY, Kind.ORDERED, Kind.TICK)
    if has_levels and (is_number or types.is_boolean(array.type)):
        return parse_text(_as_coded(array.dictionary_encode()), hints)
    return parse_text(_as_text(array), hints)


def _as_coded(array: pa.DictionaryArray) -> CodedText | pa.Array:
    labels = _as_text(array.dictionary)
    if len(labels) > 254:
        return labels.take(array.indices).fill_null("")
    codes = array.indices.cast(pa.uint8()).fill_null(len(labels)).to_numpy()
    return CodedText([*labels.to_pylist(), ""], codes).take(slice(None))


def _stored_numbers(array: pa.Array, hints: Hints) -> ParsedColumn:
    values = array.to_numpy(zero_copy_only=False, writable=True)
    if array.null_count and pa.types.is_integer(array.type) and (np.abs(values) >= 2**53).any():
        return parse_text(_as_text(array), hints)  # floats would round these IDs
    if hints.missing and (is_missing := np.isin(values, numeric_marks(hints.missing))).any():
        values = np.where(is_missing, np.nan, values)
    return ParsedColumn(values, NUMBER_ENTRY)


def _as_text(array: pa.Array) -> pa.Array:
    if array.type != pa.string():
        try:
            array = pc.cast(array, pa.string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, records, raw bytes
            cells = [None if cell is None else str(cell) for cell in array.to_pylist()]
            array = pa.array(cells, pa.string())
    return array.fill_null("") if array.null_count else array
