"""One sheet of a workbook as columns of text, so that it is typed like a CSV file."""

import datetime
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from sfumato.columns.column import ColumnReading
from sfumato.columns.matching import match_columns
from sfumato.columns.reading import Reading
from sfumato.columns.text.dates import DATE_NAME, from_serials
from sfumato.files.formats.sheet_xml import SheetFacts, check_size, sheet_facts
from sfumato.files.grid import Grid, columns_from_rows, trim
from sfumato.files.header import HEAD_ROWS, find_header
from sfumato.files.names import respell
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source, parsing
from sfumato.wording import listed, spelled

Rows = list[list[Any]]

_DAYS_TO_1904 = 1462


def read_grid(source: Source, options: ReadOptions) -> tuple[Grid, Reading]:
    check_size(source)
    with source.open() as file, parsing(source, "xlsx", CalamineError):
        workbook = CalamineWorkbook.from_filelike(file)
    names = _candidate_sheets(workbook, options)
    with parsing(source, "xlsx", CalamineError):
        merges = b"opendocument" not in source.read(100)  # calamine lists none for ods
        sheets = (workbook.get_sheet_by_name(name, load_merged_cells=merges) for name in names)
        sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
        rows = sheet.to_python(skip_empty_area=False)
    margin = sheet.start[1] if sheet.start else 0
    head_rows = rows[: HEAD_ROWS + (options.skip_rows or 0)]
    head = [[_as_text(cell).strip() for cell in row[margin:]] for row in head_rows]
    header = find_header(head, options)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        # A value merged down over several rows holds for each of them.
        for row in rows[top + 1 : bottom + 1] if top >= header.first_data_row else ():
            row[left : left + 1] = rows[top][left : left + 1]
    if len(names) > 1:
        header.notes.append(
            f"Read {sheet.name!r}, the largest of the sheets {listed(names)}; "
            f"{spelled('sheet')} picks another."
        )
    facts, body = sheet_facts(source, sheet.name), rows[header.first_data_row :]
    by_column = dict(enumerate(header.names, margin))
    for column, name in by_column.items():
        if n_styled := facts.n_percentages.get(column):
            _show_percentages(body, column, n_styled, _earlier(name, options))
        if facts.epoch == 1904 and _holds_dates(name, options):
            _count_days_from_1900(body, column)
    cells = ([_as_text(cell) for cell in row[margin:]] for row in body)
    grid = trim(columns_from_rows(cells, len(header.names)), header)
    places = grid.places
    if places is None:
        places = np.arange(len(grid.columns[0])) + header.first_data_row + 1
    _refuse_uncomputed(facts, by_column, places - 1, options)
    reading = Reading({}, source.name, "xlsx", sheet=sheet.name, header_rows=len(header.rows))
    return grid, reading._replace(epoch=facts.epoch)


def _refuse_uncomputed(
    facts: SheetFacts, names: dict[int, str], data_rows: np.ndarray, options: ReadOptions
) -> None:
    """A formula without a result would pass for a blank, or for 0, in a column that is used."""
    for column, rows in facts.uncomputed.items():
        if (name := names.get(column)) is None or not len(found := np.intersect1d(rows, data_rows)):
            continue
        is_unused = options.like is not None and _earlier(name, options).kind == "text"
        if not is_unused and name not in match_columns(
            options.as_typed, list(names.values()), "as_typed"
        ):
            raise ValueError(
                f"Column {name!r} holds formulas that were saved without their results, first in "
                f"row {found[0] + 1:,}. Open the workbook in a spreadsheet program and save it, "
                "or leave the column out with --ignore (as_typed= in Python)."
            )


def _earlier(name: str, options: ReadOptions) -> ColumnReading:
    known = options.like.columns if options.like else {}
    return known.get(name) or known.get(respell([name], known)[0], ColumnReading("text"))


def _show_percentages(rows: Rows, column: int, n_styled: int, earlier: ColumnReading) -> None:
    """A sheet stores 80% as 0.8, and its CSV holds 80%. A model that learned 0.8 keeps that."""
    numbers = [row for row in rows if type(row[column]) in (int, float)]
    knows_percent = earlier.unit == "%" or any(level.endswith("%") for level in earlier.levels)
    if 2 * n_styled > len(numbers) and (earlier.kind == "text" or knows_percent):
        for row in numbers:
            row[column] = _as_text(float(f"{row[column] * 100:.15g}")) + "%"


def _count_days_from_1900(rows: Rows, column: int) -> None:
    """Calamine allows for the 1904 system only in cells that are formatted as dates."""
    numbers = [row for row in rows if type(row[column]) in (int, float)]
    days = np.array([row[column] for row in numbers], float) + _DAYS_TO_1904
    if numbers and from_serials(days) is not None:
        for row, day in zip(numbers, days.tolist(), strict=True):
            row[column] = day


def _holds_dates(name: str, options: ReadOptions) -> bool:
    if (like := options.like) is not None:
        # A model from before the date system was known learned these dates four years early.
        return _earlier(name, options).kind == "date" and not (
            like.format == "xlsx" and not like.epoch
        )
    return bool(DATE_NAME.search(name))


def _candidate_sheets(workbook: CalamineWorkbook, options: ReadOptions) -> list[str]:
    names = workbook.sheet_names
    if options.sheet is None:
        if options.like is not None and options.like.sheet in names:
            return [str(options.like.sheet)]
        shown = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        return shown or names
    wanted = str(options.sheet)
    if named := [name for name in names if name.casefold() == wanted.casefold()]:
        return named
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return [names[int(wanted) - 1]]
    raise ValueError(f"There is no sheet {wanted!r}. Use {listed(names, 20)} or a number from 1.")


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 1e21:
            return str(int(cell))
        text = repr(cell)
        # A stored 1.234 is no 1,234, whatever the text cells around it suggest.
        return text + "0" if text[-4:-3] == "." else text
    if isinstance(cell, datetime.timedelta):
        return repr(cell.total_seconds())
    return str(cell)
