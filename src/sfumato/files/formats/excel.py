"""One sheet of a workbook as columns of text, so that it is parsed like a CSV file."""

import datetime
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from sfumato.columns.codebook import TEXT_ENTRY, Entry, FileInfo, Kind
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.notes import Note
from sfumato.columns.parsing.dates import DATE_NAME, from_serials
from sfumato.files.formats.xlsx_metadata import SheetMetadata, check_size, sheet_metadata
from sfumato.files.layout.grid import Grid, columns_from_rows, trim
from sfumato.files.layout.header import HEAD_ROWS, find_header
from sfumato.files.layout.names import respell
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source, parsing
from sfumato.wording import listed, spelled

Rows = list[list[Any]]

_DAYS_TO_1904 = 1462


def read_grid(source: Source, options: ReadOptions) -> tuple[Grid, FileInfo]:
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
        note = "Read {0}, the largest of the sheets {1}; " + f"{spelled('sheet')} picks another."
        header.notes.append(Note.quoting(note, [sheet.name], names, most=5))
    metadata, body = sheet_metadata(source, sheet.name), rows[header.first_data_row :]
    by_column = dict(enumerate(header.names, margin))
    for column, name in by_column.items():
        if n_styled := metadata.n_percentages.get(column):
            _show_percentages(body, column, n_styled, _earlier_entry(name, options))
        if metadata.epoch == 1904 and _holds_dates(name, options):
            _count_days_from_1900(body, column)
    cells = ([_as_text(cell) for cell in row[margin:]] for row in body)
    grid = trim(columns_from_rows(cells, len(header.names)), header)
    places = grid.places
    if places is None:
        places = np.arange(len(grid.columns[0])) + header.first_data_row + 1
    _refuse_uncomputed(metadata, by_column, places - 1, options)
    info = FileInfo(source.name, "xlsx", sheet=sheet.name, header_rows=len(header.rows))
    return grid, info._replace(epoch=metadata.epoch)


def _refuse_uncomputed(
    metadata: SheetMetadata, names: dict[int, str], data_rows: np.ndarray, options: ReadOptions
) -> None:
    """A formula without a result would pass for a blank, or for 0, in a column that is used."""
    for column, rows in metadata.uncomputed.items():
        if (name := names.get(column)) is None or not len(
            in_data := np.intersect1d(rows, data_rows)
        ):
            continue
        is_unused = options.like is not None and _earlier_entry(name, options).kind == Kind.TEXT
        if not is_unused and name not in match_columns(
            options.as_typed, list(names.values()), "as_typed"
        ):
            raise ValueError(
                f"Column {name!r} holds formulas that were saved without their results, first in "
                f"row {in_data[0] + 1:,}. Open the workbook in a spreadsheet program and save it, "
                "or leave the column out with --ignore (as_typed= in Python)."
            )


def _earlier_entry(name: str, options: ReadOptions) -> Entry:
    """The column's entry in `like`, or that of text if it has none."""
    known = options.like.entries if options.like else {}
    return known.get(name) or known.get(respell([name], known)[0], TEXT_ENTRY)


def _show_percentages(rows: Rows, column: int, n_styled: int, earlier: Entry) -> None:
    """A sheet stores 80% as 0.8, and its CSV holds 80%. A model that learned 0.8 keeps that."""
    numbers = [row for row in rows if type(row[column]) in (int, float)]
    knows_percent = earlier.unit == "%" or any(level.endswith("%") for level in earlier.levels)
    if 2 * n_styled > len(numbers) and (earlier.kind == Kind.TEXT or knows_percent):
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
        return _earlier_entry(name, options).kind == Kind.DATE and not (
            like.file.format == "xlsx" and not like.file.epoch
        )
    return bool(DATE_NAME.search(name))


def _candidate_sheets(workbook: CalamineWorkbook, options: ReadOptions) -> list[str]:
    """The sheet that was asked for or read before, or else all visible ones."""
    names = workbook.sheet_names
    if options.sheet is None:
        if options.like is not None and options.like.file.sheet in names:
            return [str(options.like.file.sheet)]
        visible = [
            s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible
        ]
        return visible or names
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
