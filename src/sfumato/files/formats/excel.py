"""What an xlsx file says of a sheet beyond its values, which are all that calamine reports.

One sheet of a workbook as columns of text, so that it is typed like a CSV file.
"""

import datetime
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from sfumato import limits
from sfumato.columns.codebook import (
    TEXT_ENTRY,
    Entry,
    FileInfo,
    Kind,
)
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.notes import Note
from sfumato.columns.parsing.dates import DATE_NAME, from_serials
from sfumato.files.layout.grid import Grid, columns_from_rows, trim
from sfumato.files.layout.header import HEAD_ROWS, find_header
from sfumato.files.layout.names import respell
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source, parsing
from sfumato.wording import listed, spelled

_WORKBOOK = "xl/workbook.xml"
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_ADDRESS = re.compile(rb'\br="([A-Z]+)(\d+)"')
_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c\b([^>]*)>\s*<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)
_LITERAL = re.compile(r'"[^"]*"|[\\_*].')  # in a number format; a % there multiplies nothing
_BUILT_IN_PERCENT = {"9", "10"}
_TRUE = "1", "true"

Rows = list[list[Any]]

_DAYS_TO_1904 = 1462


class SheetFacts(NamedTuple):
    """Rows and columns count from 0."""

    epoch: int = 1900
    n_percentages: Mapping[int, int] = {}  # by column
    uncomputed: Mapping[int, list[int]] = {}  # by column, such formulas' rows


def check_size(source: Source) -> None:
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
                fix = "Delete the unused rows and columns, or save the sheet as CSV."
                cells = (_column(corner[1]) + 1) * int(corner[2])
                limits.refuse_above(cells, limits.MAX_SHEET_CELLS, "cells in a sheet", fix)


def sheet_facts(source: Source, name: str) -> SheetFacts:
    """Nothing is learned of an xls, xlsb or ods file."""
    if source.read(2) != b"PK":
        return SheetFacts()
    with (
        parsing(source, "xlsx", SyntaxError),
        source.open() as file,
        zipfile.ZipFile(file) as archive,
    ):
        if _WORKBOOK not in archive.namelist():
            return SheetFacts()
        book = ElementTree.fromstring(archive.read(_WORKBOOK))
        cells = archive.read(_sheet_path(archive, book, name))
        styles = _percent_styles(archive)
    is_1904 = any(part.get("date1904") in _TRUE for part in book)
    awaits_computing = any(part.get("fullCalcOnLoad") in _TRUE for part in book)
    return SheetFacts(
        1904 if is_1904 else 1900,
        _count_styled(cells, styles),
        _uncomputed(cells, awaits_computing),
    )


def _column(letters: bytes) -> int:
    return sum(26**power * (letter - 64) for power, letter in enumerate(letters[::-1])) - 1


def _sheet_path(archive: zipfile.ZipFile, book: ElementTree.Element, name: str) -> str:
    sheet = {sheet.get("name"): sheet for sheet in book.iterfind(".//{*}sheet")}[name]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    key = next(value for key, value in sheet.items() if key.endswith("}id"))
    target = {link.get("Id"): link.attrib["Target"] for link in links}[key]
    return "xl/" + target.lstrip("/").removeprefix("xl/")


def _percent_styles(archive: zipfile.ZipFile) -> list[int]:
    if "xl/styles.xml" not in archive.namelist():
        return []
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    formats = _BUILT_IN_PERCENT | {
        custom.get("numFmtId")
        for custom in styles.iterfind("{*}numFmts/{*}numFmt")
        if "%" in _LITERAL.sub("", custom.get("formatCode", ""))
    }
    used = styles.iterfind("{*}cellXfs/{*}xf")
    return [place for place, style in enumerate(used) if style.get("numFmtId") in formats]


def _count_styled(cells: bytes, styles: list[int]) -> dict[int, int]:
    """In each column, the cells that have a value and one of these styles."""
    if not styles:
        return {}
    wanted = "|".join(map(str, styles)).encode()
    tags = re.findall(rb'<(?:\w+:)?c\b([^>]*\bs="(?:%b)"[^>]*)(?<!/)>(?!</)' % wanted, cells)
    letters = Counter(found[1] for found in map(_ADDRESS.search, tags) if found)
    return {_column(column): count for column, count in letters.items()}


def _uncomputed(cells: bytes, awaits_computing: bool) -> dict[int, list[int]]:
    """Programs that write formulas store no result, or 0 for all with a request to compute them."""
    if not re.search(rb"</(?:\w+:)?f>", cells):
        return {}
    formulas = _FORMULA_CELL.findall(cells)
    has_no_results = awaits_computing and all(value in (b"", b"0") for _, value in formulas)
    found = defaultdict(list)
    for tag, value in formulas:
        is_uncomputed = has_no_results or not (value or b't="str"' in tag)
        if is_uncomputed and (address := _ADDRESS.search(tag)):
            found[_column(address[1])].append(int(address[2]) - 1)
    return dict(found)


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
    info = FileInfo(source.name, "xlsx", sheet=sheet.name, header_rows=len(header.rows))
    return grid, info._replace(epoch=facts.epoch)


def _refuse_uncomputed(
    facts: SheetFacts, names: dict[int, str], data_rows: np.ndarray, options: ReadOptions
) -> None:
    """A formula without a result would pass for a blank, or for 0, in a column that is used."""
    for column, rows in facts.uncomputed.items():
        if (name := names.get(column)) is None or not len(found := np.intersect1d(rows, data_rows)):
            continue
        is_unused = options.like is not None and _earlier(name, options).kind == Kind.TEXT
        if not is_unused and name not in match_columns(
            options.as_typed, list(names.values()), "as_typed"
        ):
            raise ValueError(
                f"Column {name!r} holds formulas that were saved without their results, first in "
                f"row {found[0] + 1:,}. Open the workbook in a spreadsheet program and save it, "
                "or leave the column out with --ignore (as_typed= in Python)."
            )


def _earlier(name: str, options: ReadOptions) -> Entry:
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
        return _earlier(name, options).kind == Kind.DATE and not (
            like.file.format == "xlsx" and not like.file.epoch
        )
    return bool(DATE_NAME.search(name))


def _candidate_sheets(workbook: CalamineWorkbook, options: ReadOptions) -> list[str]:
    names = workbook.sheet_names
    if options.sheet is None:
        if options.like is not None and options.like.file.sheet in names:
            return [str(options.like.file.sheet)]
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
