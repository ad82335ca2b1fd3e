"""A file's columns as it stores them, to be written back: no rule has changed a cell.

The rows are those that `read_table` gives, so results by row can be set beside them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sfumato.columns.parsing.cells import CodedText
from sfumato.files.formats import TABLE_MODULES
from sfumato.files.layout.grid import Grid
from sfumato.files.options import ReadOptions
from sfumato.files.pieces.cell_counts import pieces_of
from sfumato.files.source import open_source
from sfumato.files.writing import PathLike

# A code such as 007 or +44 is no number, nor is an ID with more digits than a float holds.
NUMBER = r"-?(0|[1-9]\d{0,14})(\.\d+([eE][-+]?\d+)?|[eE][-+]\d+)?"
_BLANKS = ["", "NA", "NaN", "nan", "NULL", "."]  # as programs write a missing number
_DATE = r"\d{4}-\d\d-\d\d"
_PATTERNS = {
    r"-?(0|[1-9]\d{0,14})": pa.int64(),
    NUMBER: pa.float64(),
    _DATE: pa.date32(),
    _DATE + r"[ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?": pa.timestamp("us"),
}


@dataclass(frozen=True)
class StoredColumn:
    """One column, with all that SPSS or Stata say of it."""

    name: str
    values: pa.Array  # codes, and not their labels
    is_untyped: bool = False  # its cells are text that may spell numbers or dates
    label: str | None = None
    value_labels: Mapping[Any, str] = field(default_factory=dict)
    missing_ranges: Sequence[Mapping[str, Any]] = ()  # SPSS's, each from "lo" to "hi"
    missing_letters: pa.Array | None = None  # by row, Stata's .a to .z without the dot
    measure: str = "unknown"
    display_format: str | None = None
    display_width: int | None = None
    dates: pa.Array | None = None  # if `values` count time in the manner of the file's program

    @property
    def plain_values(self) -> pa.Array:
        """The values for a file of another format."""
        return self.values if self.dates is None else self.dates

    @property
    def cells(self) -> pa.Array:
        """The values for a file of text, in which Stata's missing codes can stay."""
        if self.missing_letters is None:
            return self.plain_values
        marks = pc.binary_join_element_wise(".", self.missing_letters, "")
        return pc.coalesce(marks, self.plain_values.cast(pa.string()))

    def typed(self) -> "StoredColumn":
        """As numbers or dates, if every cell is one or is blank."""
        if not self.is_untyped:
            return self
        cells = pc.if_else(pc.is_in(self.values, pa.array(_BLANKS)), None, self.values)
        distinct = cells.unique().drop_null()
        for pattern, kind in _PATTERNS.items():
            if pc.all(pc.match_substring_regex(distinct, f"^({pattern})$")).as_py():
                try:
                    return replace(self, values=cells.cast(kind), is_untyped=False)
                except pa.ArrowInvalid:  # such as the 31st of February
                    break
        return self


@dataclass(frozen=True)
class StoredTable:
    """Columns of one length, and what holds for their whole file."""

    columns: list[StoredColumn]
    format: str | None = None
    label: str = ""
    documents: Sequence[str] = ()  # the notes that SPSS and Stata keep in a file
    weight: str | None = None  # the variable of SPSS's WEIGHT BY
    has_response_sets: bool = False

    @property
    def n_rows(self) -> int:
        return len(self.columns[0].values) if self.columns else 0

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> "StoredTable":
        columns = ((name, pa.array(cells, from_pandas=True)) for name, cells in frame.items())
        return cls([StoredColumn(str(name), _plain_array(cells)) for name, cells in columns])

    @classmethod
    def stacked(cls, tables: Sequence["StoredTable"]) -> "StoredTable":
        """The rows of tables that have the same columns."""
        if len(tables) == 1:
            return tables[0]
        names = [column.name for column in tables[0].columns]
        parts = [pa.table([column.values for column in table.columns], names) for table in tables]
        whole = pa.concat_tables(parts, promote_options="permissive")
        columns = [replace(c, values=_plain_array(whole[c.name])) for c in tables[0].columns]
        return replace(tables[0], columns=columns)

    def typed(self) -> "StoredTable":
        return replace(self, columns=[column.typed() for column in self.columns])


def read_stored(
    location: PathLike, options: ReadOptions, format_name: str, in_pieces: bool
) -> Iterator[StoredTable]:
    """The table, whole or a piece at a time. `format_name` is one of `TABLE_MODULES`."""
    if in_pieces:
        yield from _read_pieces(location, options, format_name)
        return
    module = import_module(f"sfumato.files.formats.{TABLE_MODULES[format_name]}")
    if format_name in ("spss", "stata"):
        yield module.read_stored(open_source(location), format_name, options.encoding)
    else:
        grid, _ = module.read_grid(open_source(location), options)
        yield StoredTable(_columns_of(grid, format_name), format_name)


def _read_pieces(
    location: PathLike, options: ReadOptions, format_name: str
) -> Iterator[StoredTable]:
    """Files may have their columns in different orders, and the first decides."""
    names: list[str] = []
    for piece in pieces_of(location, options):
        found = {c.name: c for grid, _ in piece.grids() for c in _columns_of(grid, format_name)}
        if found:
            names = names or list(found)
            yield StoredTable([found[name] for name in names], format_name)


def _columns_of(grid: Grid, format_name: str) -> list[StoredColumn]:
    return [
        StoredColumn(name, _plain_array(cells), is_untyped=format_name != "parquet")
        for name, cells in zip(grid.names, grid.columns, strict=True)
    ]


def _plain_array(cells: Any) -> pa.Array:
    """In one chunk, and without a dictionary."""
    if isinstance(cells, CodedText):
        return pa.array(cells.labels, pa.string()).take(cells.codes)
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def with_decimal_points(table: StoredTable) -> StoredTable:
    """For a file that writes 1,5 for 1.5: the columns of such numbers, as numbers."""

    def convert(column: StoredColumn) -> StoredColumn:
        if not column.is_untyped:
            return column
        if pc.any(pc.match_substring_regex(column.values, r"^-?\d{1,3}\.\d{3}$")).as_py():
            return replace(column, is_untyped=False)  # the dot may stand between thousands
        typed = replace(column, values=pc.replace_substring(column.values, ",", ".")).typed()
        return column if typed.is_untyped else typed

    return replace(table, columns=list(map(convert, table.columns)))
