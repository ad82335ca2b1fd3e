"""Reading a user's codebook from a frame, a workbook or a CSV file, and writing it as CSV."""

import csv
import io
import os
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from sfumato.columns.user_codebook.declarations import Declarations, from_lines
from sfumato.files.formats.csv.dialect import as_utf8
from sfumato.files.source import Source, format_of, open_source, parsing
from sfumato.files.writing import PathLike, replacing

# What a spreadsheet would run as a formula, or would turn into a number, a date or a truth value.
# In a CSV file, such text follows an apostrophe. A plain whole number comes back as it was.
_AT_RISK = re.compile(
    r"(?!-?(0|[1-9]\d{0,10})$)"
    r"([-=+@'#]|\W*\d|[^\W\d]{3,9}\.?[-/ ]\d+[-/, \d]*$|(mar|sep|oct|dec)\w*\d$|(true|false)$)",
    re.IGNORECASE,
)


def read_codebook(codebook: Any) -> Declarations | None:
    """The lines of a codebook, which is a frame or the path of a file."""
    if codebook is None:
        return None
    if isinstance(codebook, pd.DataFrame):
        # Lines are counted as in a file, whose first holds the headings.
        places = (f"Line {n} of the codebook (index {x})" for n, x in enumerate(codebook.index, 2))
        lines = codebook.itertuples(index=False, name=None)
        return from_lines(list(codebook.columns), zip(places, lines, strict=True))
    if not isinstance(codebook, str | os.PathLike):
        raise ValueError(f"codebook is a {type(codebook).__name__}; give a pandas frame or a path.")
    source = open_source(codebook)
    header, *rows = (_sheet_rows if format_of(source) == "xlsx" else _csv_rows)(source) or [[]]
    return from_lines(header, ((f"Line {n} of {source.name}", x) for n, x in enumerate(rows, 2)))


def _sheet_rows(source: Source) -> Sequence[Sequence[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook

    from sfumato.files.formats.xlsx_metadata import check_size

    check_size(source)
    with source.open() as file, parsing(source, "xlsx", CalamineError):
        book = CalamineWorkbook.from_filelike(file)
        return book.get_sheet_by_index(0, load_merged_cells=False).to_python(skip_empty_area=False)


def _csv_rows(source: Source) -> Sequence[Sequence[Any]]:
    text = bytes(as_utf8(source, None)[0]).decode()
    separator = max(",;\t", key=text.partition("\n")[0].count)
    try:
        rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))
    except csv.Error as error:
        raise ValueError(f"{source.name} is no codebook in CSV: {error}.") from None
    return [[cell[1:] if _is_escaped(cell) else cell for cell in row] for row in rows]


def _is_escaped(cell: str) -> bool:
    return cell.startswith("'") and bool(_AT_RISK.match(cell[1:]))


def write_codebook_csv(frame: pd.DataFrame, path: PathLike) -> None:
    """With a byte order mark, by which Excel knows UTF-8."""
    escaped = frame.map(lambda x: f"'{x}" if isinstance(x, str) and _AT_RISK.match(x) else x)
    with replacing(path) as temporary:
        escaped.to_csv(temporary, index=False, encoding="utf-8-sig", float_format="%.0f")
