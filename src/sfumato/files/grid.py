"""The data rows of a text table as columns, without the rows that are no data."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sfumato.columns.text.distinct import CodedText, TextColumn, cell_at, equal_to
from sfumato.columns.text.marks import GAP_MARKS, is_quantity
from sfumato.files.header import Header, Row
from sfumato.wording import counted, listed

FOOTNOTE = re.compile(
    r"```|[*†©] ?\w.* |(sources?|notes?|quelle) ?:|(generated|exported|downloaded) |\(\d+ rows\)",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totaal|totale|合计|合計):?", re.IGNORECASE)
_NO_ROWS = "The file has a header, but no data rows."
_BATCH_CELLS = 2_000_000


class NoRowsError(ValueError):
    """An error in a file by itself, but not in one of many."""


class Grid(NamedTuple):
    names: list[str]
    columns: list[TextColumn]
    notes: list[str]


def columns_from_rows(rows: Iterable[Row], width: int) -> list[TextColumn]:
    """Text columns from rows of `width` cells, a batch at a time to bound Python's memory."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    rows = iter(rows)
    while batch := list(islice(rows, max(100, _BATCH_CELLS // width))):
        for column, cells in zip(chunks, zip(*batch, strict=True), strict=True):
            column.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks]


def with_keys(grid: Grid, keys: dict[str, str], n_rows: int) -> Grid:
    """Add a constant column for each key that the grid lacks."""
    keys = {name: cell for name, cell in keys.items() if name not in grid.names}
    columns = [CodedText([cell], np.zeros(n_rows, np.uint8)) for cell in keys.values()]
    return grid._replace(names=[*grid.names, *keys], columns=[*grid.columns, *columns])


def trim(columns: list[TextColumn], header: Header, is_last: bool = True) -> Grid:
    """Drop blank rows, repeats of the header, a closing total, footnotes and unnamed margins.

    Only the last piece of a file can end in a total or a footnote.
    """
    if not len(columns[0]):
        raise NoRowsError(_NO_ROWS)
    keep = np.ones(len(columns[0]), dtype=bool)
    notes = list(header.notes)
    blank = _rows_equal_to([""] * len(columns), columns)
    keep[blank] = False
    if inner := int((blank < np.flatnonzero(keep).max(initial=0)).sum()):
        notes.append(f"Skipped {counted(inner, 'blank row')}.")
    if header.rows and len(repeats := _header_repeats(header.rows, columns)):
        keep[repeats] = False
        notes.append(f"Skipped {counted(len(repeats), 'repeat')} of a header row.")
    for place in np.flatnonzero(keep)[:0:-1] if is_last else ():
        if not (label := _closing_label(columns, int(place))):
            break
        keep[place] = False
        notes.append(f"Skipped the row {listed([label])} below the table.")
    if not keep.any():
        raise NoRowsError(_NO_ROWS)
    if not keep.all():
        rows = np.flatnonzero(keep)
        columns = [column.take(rows) for column in columns]
    used = [
        place
        for place, column in enumerate(columns)
        if any(row[place] for row in header.rows) or not _is_margin(column, place, header)
    ]
    return Grid([header.names[place] for place in used], [columns[place] for place in used], notes)


def _is_margin(column: TextColumn, place: int, header: Header) -> bool:
    # With no header a column is known only by its place, so an empty one within the table stays.
    if not header.rows and place < len(header.names) - 1:
        return False
    return not cell_at(column, 0).strip() and bool(equal_to(column, "").all())


def _rows_equal_to(row: Row, columns: Sequence[TextColumn]) -> np.ndarray:
    """Row numbers; each column narrows the candidates, so the first usually settles it."""
    candidates = np.arange(len(columns[0]))
    for cell, column in zip(row, columns, strict=True):
        if not len(candidates):
            break
        cells = column if len(candidates) == len(column) else column.take(candidates)
        candidates = candidates[equal_to(cells, cell)]
    return candidates


def _header_repeats(header: Sequence[Row], columns: Sequence[TextColumn]) -> np.ndarray:
    """Joined files repeat their header. Answers may equal it too, but then not only there."""
    if len(columns) == 1 or all(map(is_quantity, header[0])):
        return np.empty(0, dtype=int)
    repeats = [_rows_equal_to(row, columns) for row in header]
    only_there = len(repeats[0]) > 0 and all(
        equal_to(column, cell).sum() <= sum(map(len, repeats))
        for cell, column in zip(header[0], columns, strict=True)
        if cell
    )
    return np.concatenate(repeats) if only_there else np.empty(0, dtype=int)


def _closing_label(columns: Sequence[TextColumn], place: int) -> str | None:
    """The text that marks this row as a total or a footnote, if it is one."""
    words = []
    n_filled = 0
    for column in columns:
        cell = cell_at(column, place).strip()
        n_filled += bool(cell)
        if cell not in GAP_MARKS and not is_quantity(cell):
            words.append((cell, column))
            if len(words) > 1 or not (_TOTAL.fullmatch(cell) or FOOTNOTE.match(cell)):
                return None
    if not words or len(columns) == 1:
        return None
    label, column = words[0]
    is_unique = equal_to(column, label).sum() == 1
    return label if is_unique and (n_filled == 1 or _TOTAL.fullmatch(label)) else None
