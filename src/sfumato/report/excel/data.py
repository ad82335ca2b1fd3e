"""A table of data as a workbook: a sheet of its cells, and one of any labels for its codes."""

import datetime
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from sfumato import limits
from sfumato.files.stored import NUMBER, StoredColumn, StoredTable
from sfumato.files.writing import PathLike
from sfumato.report.excel.workbook import HEADER, MAX_ROWS, WRAPPED, Book, Sheet, workbook

_NUMBER, _PERCENTAGE = re.compile(NUMBER), re.compile(r"(-?\d{1,15}(\.\d+)?)%")
_MOST_DIGITS = 15  # that a spreadsheet keeps of a number
_FIRST_YEAR = 1901  # spreadsheets have no earlier dates, or disagree on them
_WIDTH, _WIDTH_OF_TIMES = 14, 19
_MOST_HEADER_LENGTH = 60  # characters of a name that the header is made high enough for


def write_data(table: StoredTable, path: PathLike) -> None:
    limits.refuse_above(table.n_rows, MAX_ROWS - 1, "rows for a workbook", "Use .csv or .parquet.")
    columns = table.typed().columns
    with workbook(path) as book:
        widths = [
            _WIDTH_OF_TIMES if str(column.plain_values.type).startswith("timestamp") else _WIDTH
            for column in columns
        ]
        sheet = book.add_sheet("Data", widths, landscape=True)
        sheet.raw.hide_gridlines(0)
        sheet.raw.freeze_panes(1, 0)
        sheet.raw.autofilter(0, 0, table.n_rows, len(columns) - 1)
        sheet.put_row(0, 0, [column.name for column in columns], HEADER)
        sheet.fit_height(0, [column.name[:_MOST_HEADER_LENGTH] for column in columns], _WIDTH)
        for place, column in enumerate(columns):
            is_untyped = column.is_untyped or column.missing_letters is not None
            put: Callable[..., None] = _put_untyped if is_untyped else _put_typed
            for row, cell in enumerate(column.cells.to_pylist(), 1):
                if cell is not None and cell != "":
                    put(sheet, row, place, cell)
        if labelled := [column for column in columns if column.label or column.value_labels]:
            _write_labels(book, labelled)


def _put_untyped(sheet: Sheet, row: int, column: int, cell: str) -> None:
    """A number among words, such as "Don't know", is a number again."""
    if _NUMBER.fullmatch(cell) and abs(float(cell)) < float("inf"):
        sheet.put(row, column, float(cell))
    elif percentage := _PERCENTAGE.fullmatch(cell):
        decimals = ".0" if percentage[2] else ""
        sheet.put(row, column, float(Decimal(percentage[1]) / 100), {"num_format": f"0{decimals}%"})
    else:
        sheet.put(row, column, cell)


def _put_typed(sheet: Sheet, row: int, column: int, cell: Any) -> None:
    if isinstance(cell, bool):
        sheet.raw.write_boolean(row, column, cell)
    elif isinstance(cell, datetime.date) and cell.year >= _FIRST_YEAR:
        shown = "yyyy-mm-dd"
        if isinstance(cell, datetime.datetime):
            cell, shown = cell.replace(tzinfo=None), f"{shown} hh:mm:ss"
        sheet.raw.write_datetime(row, column, cell, sheet.book.format({"num_format": shown}))
    elif isinstance(cell, int) and abs(cell) >= 10**_MOST_DIGITS:
        sheet.put(row, column, str(cell))
    else:
        sheet.put(row, column, float(cell) if isinstance(cell, Decimal) else cell)


def _write_labels(book: Book, columns: list[StoredColumn]) -> None:
    """A line for each column, and under it a line for each code that has a label or is missing."""
    sheet = book.add_sheet("Labels", [24, 12, 70, 10])
    sheet.put_row(0, 0, ["Column", "Code", "Label", "Missing"], HEADER)
    sheet.raw.freeze_panes(1, 0)
    row = 0
    for column in columns:
        sheet.put_row(
            row := row + 1, 0, [column.name, None, column.label], WRAPPED | {"bold": True}
        )
        spans = [(span["lo"], span["hi"]) for span in column.missing_ranges]
        singles = {low: "" for low, high in spans if low == high}
        holds_text = str(column.values.type) == "string"
        for code, label in {**singles, **column.value_labels}.items():
            is_letter = isinstance(code, str) and not holds_text
            is_missing = is_letter or any(low <= code <= high for low, high in spans)
            cells = [column.name, f".{code}" if is_letter else code, label, "yes" * is_missing]
            sheet.put_row(row := row + 1, 0, cells, WRAPPED)
        for low, high in spans:
            if low != high:
                sheet.put_row(row := row + 1, 0, [column.name, f"{low} to {high}", None, "yes"])
