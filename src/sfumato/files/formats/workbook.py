"""One sheet of a workbook as columns of text, so that it is typed like a CSV file."""

import datetime
import re
import zipfile
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from sfumato import limits
from sfumato.columns.reading import Reading
from sfumato.files.grid import Grid, columns_from_rows, trim
from sfumato.files.header import HEAD_ROWS, find_header
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source, parsing
from sfumato.wording import listed, spelled

_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


def read_grid(source: Source, options: ReadOptions) -> tuple[Grid, Reading]:
    _check_size(source)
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
    body = ([_as_text(cell) for cell in row[margin:]] for row in rows[header.first_data_row :])
    grid = trim(columns_from_rows(body, len(header.names)), header)
    return grid, Reading({}, source.name, "xlsx", sheet=sheet.name, header_rows=len(header.rows))


def _check_size(source: Source) -> None:
    """A sheet is held as a full rectangle, so one stray cell far away can exhaust the memory."""
    if source.read(2) != b"PK":
        return
    with source.open() as file:
        with parsing(source, "xlsx"):
            archive = zipfile.ZipFile(file)
        limits.check_archive(archive, source.size)
        for member in archive.namelist():
            with parsing(source, "xlsx", RuntimeError), archive.open(member) as part:
                corner = _DIMENSION.search(part.read(4096))
            if corner:
                width = sum(26**power * (c - 64) for power, c in enumerate(corner[1][::-1]))
                fix = "Delete the unused rows and columns, or save the sheet as CSV."
                cells = width * int(corner[2])
                limits.refuse_above(cells, limits.MAX_SHEET_CELLS, "cells in a sheet", fix)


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
