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
_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c\b([^>]*)>\s*<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)
_LITERAL = re.compile(r'"[^"]*"|[\\_*].')  # in a number format; a % there multiplies nothing
_BUILT_IN_PERCENT = {"9", "10"}
_TRUE = "1", "true"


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
