"""What an xlsx file says of a sheet beyond its values, which are all that calamine reports."""

import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple
from xml.etree import ElementTree

from sfumato import limits
from sfumato.files.source import Source, parsing

_WORKBOOK = "xl/workbook.xml"
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_ADDRESS = re.compile(rb'\br="([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\b[^>]*\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')
_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c\b([^>]*)>\s*<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)
_LITERAL = re.compile(r'"[^"]*"|[\\_*].')  # in a number format; a % there multiplies nothing
_BUILT_IN_PERCENT = {"9", "10"}
_TRUE = "1", "true"


class SheetMetadata(NamedTuple):
    """A sheet's date system, percentages and formulas. Rows and columns count from 0."""

    epoch: int = 1900
    n_percentages: Mapping[int, int] = {}  # by column, the cells formatted as percentages
    uncomputed: Mapping[int, list[int]] = {}  # by column, the rows of formulas with no result


def check_size(source: Source) -> None:
    """Refuse a huge sheet. calamine holds a full rectangle, so one far cell can fill the memory."""
    if source.read(2) != b"PK":
        return
    with source.open() as file:
        with parsing(source, "xlsx"):
            archive = zipfile.ZipFile(file)
        limits.check_archive(archive, source.size)
        for member in archive.namelist():
            with parsing(source, "xlsx", RuntimeError), archive.open(member) as part:
                corner = _DIMENSION.search(part.read(4096))
            if corner and (_column_index(corner[1]) + 1) * int(corner[2]) > limits.MAX_SHEET_CELLS:
                with parsing(source, "xlsx"):
                    sheet = archive.read(member)
                _check_filled_size(sheet)


def _check_filled_size(sheet: bytes) -> None:
    """A sheet's stated size includes cells that are formatted but empty, which calamine skips."""
    last_column, last_row = b"A", 1
    for cell in _FILLED_CELL.finditer(sheet):
        last_column = max(last_column, cell[1], key=_column_index)
        last_row = max(last_row, int(cell[2]))
    fix = (
        f"Its values reach to column {last_column.decode()} and row {last_row:,}. Delete any stray "
        "ones, or save the sheet as CSV."
    )
    n_cells = (_column_index(last_column) + 1) * last_row
    limits.refuse_above(n_cells, limits.MAX_SHEET_CELLS, "cells in a sheet", fix)


def sheet_metadata(source: Source, name: str) -> SheetMetadata:
    """The metadata of the sheet `name`; the defaults for an xls, xlsb or ods file."""
    if source.read(2) != b"PK":
        return SheetMetadata()
    with (
        parsing(source, "xlsx", SyntaxError),
        source.open() as file,
        zipfile.ZipFile(file) as archive,
    ):
        if _WORKBOOK not in archive.namelist():
            return SheetMetadata()
        book = ElementTree.fromstring(archive.read(_WORKBOOK))
        cells = archive.read(_sheet_path(archive, book, name))
        styles = _percent_styles(archive)
    is_1904 = any(part.get("date1904") in _TRUE for part in book)
    awaits_computing = any(part.get("fullCalcOnLoad") in _TRUE for part in book)
    return SheetMetadata(
        1904 if is_1904 else 1900,
        _count_styled(cells, styles),
        _find_uncomputed(cells, awaits_computing),
    )


def _column_index(letters: bytes) -> int:
    """The position of a column such as AB, from 0."""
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
    letters = Counter(address[1] for address in map(_ADDRESS.search, tags) if address)
    return {_column_index(column): count for column, count in letters.items()}


def _find_uncomputed(cells: bytes, awaits_computing: bool) -> dict[int, list[int]]:
    """By column, the rows of the formulas that have no result.

    Libraries that write formulas store none, or store 0 and ask Excel to compute on opening.
    """
    if not re.search(rb"</(?:\w+:)?f>", cells):
        return {}
    formulas = _FORMULA_CELL.findall(cells)
    has_no_results = awaits_computing and all(value in (b"", b"0") for _, value in formulas)
    rows = defaultdict(list)
    for tag, value in formulas:
        is_uncomputed = has_no_results or not (value or b't="str"' in tag)
        if is_uncomputed and (address := _ADDRESS.search(tag)):
            rows[_column_index(address[1])].append(int(address[2]) - 1)
    return dict(rows)
