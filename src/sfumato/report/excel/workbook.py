"""A thin layer over XlsxWriter: shared styles, Excel's limits, and no text run as a formula."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from numbers import Real
from pathlib import Path
from typing import Any

from sfumato import limits
from sfumato.files.writing import PathLike, replacing

MAX_ROWS, MAX_COLUMNS, MAX_CELL_LENGTH = 1_048_576, 16_384, 32_767
_SURROGATE = re.compile("[\ud800-\udfff]")
_LINE_HEIGHT, _MAX_HEIGHT = 13, 409  # points
_A4 = 9  # Excel's code for the paper size
DAYS_TO_1970 = 25_569  # spreadsheets count days from the end of 1899
_CREATED = datetime(2000, 1, 1)

# A style is a dict of XlsxWriter's format properties. Combine them with `|`.
Style = dict[str, Any]
INK, GREY, RULE, TINT = "#1F3A5F", "#6B7280", "#C9CFD8", "#EAEFF6"
PLAIN: Style = {}
WRAPPED: Style = {"text_wrap": True}
TITLE: Style = {"bold": True, "font_size": 14, "font_color": INK}
HEADER: Style = WRAPPED | {"bold": True, "font_color": "#FFFFFF", "bg_color": INK}
SECTION: Style = WRAPPED | {"bold": True, "font_color": INK, "bg_color": TINT}
NOTE: Style = {"font_color": GREY}
LINK: Style = {"font_color": "#0B57D0", "underline": 1}
PERCENT: Style = {"num_format": "0%"}
WHOLE: Style = {"num_format": "#,##0"}


class Book:
    """A workbook that is being written. `raw` is XlsxWriter's object."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self._formats: dict[frozenset[Any], Any] = {}

    def format(self, style: Style) -> Any:
        if (key := frozenset(style.items())) not in self._formats:
            self._formats[key] = self.raw.add_format({"valign": "vcenter"} | style)
        return self._formats[key]

    def add_sheet(self, name: str, widths: Sequence[float], landscape: bool = False) -> "Sheet":
        """A sheet that prints one page wide. `widths` are those of its columns, in characters."""
        limits.refuse_above(len(widths), MAX_COLUMNS, "columns for one sheet of a workbook")
        raw = self.raw.add_worksheet(name)
        for column, width in enumerate(widths):
            raw.set_column(column, column, width)
        raw.hide_gridlines(2)
        raw.set_paper(_A4)
        raw.fit_to_pages(1, 0)
        raw.set_margins(0.5, 0.5, 0.6, 0.7)
        raw.set_footer("&L&8&A&R&8Page &P of &N")
        if landscape:
            raw.set_landscape()
        return Sheet(self, raw)


class Sheet:
    """Rows and columns count from 0. `raw` is XlsxWriter's worksheet, for panes and validation."""

    def __init__(self, book: Book, raw: Any) -> None:
        self.book, self.raw = book, raw

    def put(self, row: int, column: int, value: Any, style: Style = PLAIN) -> None:
        """Write a number, a blank for None and NaN, or else text, which is never a formula."""
        cell = self._cell(row, column)
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if value is None or value == "" or (is_number and not math.isfinite(value)):
            self.raw.write_blank(*cell, None, self.book.format(style))
        elif is_number:
            self.raw.write_number(*cell, value, self.book.format(style))
        else:
            self._put_text(row, column, cell_text(value), style)

    def put_row(self, row: int, column: int, values: Sequence[Any], style: Style = PLAIN) -> None:
        for offset, value in enumerate(values):
            self.put(row, column + offset, value, style)

    def put_across(self, row: int, first: int, last: int, value: Any, style: Style = PLAIN) -> None:
        """Merge the columns from `first` to `last`, and write one value into them."""
        if last > first:
            self.raw.merge_range(*self._cell(row, first), row, last, "", self.book.format(style))
        self.put(row, first, value, style)

    def put_formula(
        self, row: int, column: int, formula: str, style: Style = PLAIN, value: Any = ""
    ) -> None:
        """`formula` must hold no user's text: refer to its cell. `value` is the stored result."""
        self.raw.write_formula(*self._cell(row, column), formula, self.book.format(style), value)

    def put_link(
        self, row: int, column: int, text: Any, target: "Sheet", target_row: int = 0
    ) -> None:
        """Write a link to a row of a sheet of this workbook."""
        place = f"internal:'{target.raw.name}'!A{target_row + 1}"
        self.raw.write_url(*self._cell(row, column), place, string=" ")
        self.put(row, column, text, LINK | WRAPPED)

    def fit_height(self, row: int, texts: Sequence[Any], width: float, least: int = 1) -> float:
        """Set and return the height for text wrapped at `width`. Excel skips merged cells."""
        self.raw.set_row(row, height := height_for(texts, width, least))
        return height

    def _put_text(self, row: int, column: int, text: str, style: Style) -> None:
        if text.startswith(("=", "+", "-", "@")):  # so that it stays text when it is edited, too
            style = style | {"quote_prefix": True}
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would pass it on as XML
            text = cell_text(text + " ")
        self.raw.write_string(row, column, text, self.book.format(style))

    def _cell(self, row: int, column: int) -> tuple[int, int]:
        """Refuse a cell beyond Excel's limits, which XlsxWriter would drop silently."""
        limits.refuse_above(row + 1, MAX_ROWS, "rows for one sheet of a workbook")
        limits.refuse_above(column + 1, MAX_COLUMNS, "columns for one sheet of a workbook")
        return row, column


@contextmanager
def workbook(path: PathLike, title: str = "") -> Iterator[Book]:
    """Yield a workbook, which replaces the file at `path` if all ends well."""
    import xlsxwriter

    options = {
        "in_memory": True,
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "default_format_properties": {"font_name": "Arial", "font_size": 10},
    }
    with replacing(path) as temporary, temporary.open("wb") as file:
        raw = xlsxwriter.Workbook(file, options)
        # A fixed date, so that the same figures give the same bytes.
        raw.set_properties({"title": title, "created": _CREATED})
        yield Book(raw)
        raw.close()


def is_as_written(path: Path) -> bool:
    """Whether `workbook` wrote this file, and no program has saved it since."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("docProps/core.xml") as properties:
            stamp = f"{_CREATED.isoformat()}Z</dcterms:modified>"
            # Some programs keep the stamp, but date the archive's members, unlike XlsxWriter.
            is_undated = all(member.date_time[0] <= 1980 for member in archive.infolist())
            return is_undated and stamp.encode() in properties.read(2**16)
    except (zipfile.BadZipFile, zlib.error, KeyError, RuntimeError):
        return False


def cell_text(value: Any) -> str:
    """The value as valid text, cut to Excel's limit for a cell, which is in UTF-16 units."""
    text = _SURROGATE.sub("\ufffd", str(value))
    if 2 * len(text) <= MAX_CELL_LENGTH:
        return text
    units = text.encode("utf-16-le")
    if len(units) <= 2 * MAX_CELL_LENGTH:
        return text
    return units[: 2 * MAX_CELL_LENGTH - 2].decode("utf-16-le", "ignore") + "…"


def plain_figures(values: Any) -> list[Any]:
    """An array's values for JSON, with None for a figure that is not finite."""
    return [None if isinstance(x, float) and not math.isfinite(x) else x for x in values.tolist()]


def plain_rows(frame: Any) -> list[list[Any]]:
    return list(map(plain_figures, frame.astype(object).to_numpy()))


def height_for(texts: Sequence[Any], width: float, least: int = 1) -> float:
    """The height in points of a row that shows each text wrapped, and at `least` so many lines."""
    lines = max([least, *(_n_lines(text, width) for text in texts)])
    return min(lines * _LINE_HEIGHT + 2, _MAX_HEIGHT)


def _n_lines(text: Any, width: float) -> int:
    """About how many lines the text takes in a column of this width."""
    lines = 0
    for paragraph in str(text)[:MAX_CELL_LENGTH].split("\n"):
        room = 0.0
        for word in paragraph.split(" "):
            if len(word) > room or not room:
                lines += max(math.ceil(len(word) / width), 1)
                room = width * max(math.ceil(len(word) / width), 1)
            room -= len(word) + 1
    return lines
