"""A table's cells as columns of text, without blank rows, totals and footnotes."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sfumato.columns.codebook import Entry
from sfumato.columns.lexicon import LazyPattern
from sfumato.columns.notes import Note
from sfumato.columns.parsing.cells import DistinctCells, TextColumn, cell_at, equal_to
from sfumato.columns.parsing.marks import MISSING_AMONG_NUMBERS, is_quantity
from sfumato.columns.parsing.numbers import parse_numbers
from sfumato.files.layout.header import Header, Row
from sfumato.wording import counted

_NO_ROWS = "The file has a header, but no data rows."
_BATCH_CELLS = 2_000_000
# Markdown's fence, a footnote's sign, or the count of rows that psql prints.
_FOOTNOTE = LazyPattern(
    r"```|[*†©※] ?\w.* |\(\d+ rows\)|(?i:{layout.footnotes} ?[:\uff1a]|{layout.export_stamps} )"
)
_TOTAL = LazyPattern(r"(?i){layout.totals} ?[:\uff1a]?")
_MAX_SUMMED_COLUMNS = 30


class NoRowsError(ValueError):
    """A file has no data rows. Among many files, such a one is skipped."""


class Grid(NamedTuple):
    """A table's cells before they are parsed."""

    names: list[str]
    columns: list[TextColumn]
    notes: list[Note]
    # Each row's number as a spreadsheet shows it, if rows were skipped between the data rows.
    places: np.ndarray | None = None
    may_end_in_total: bool = False  # as tables that people type do
    # By column, what the file itself declares, such as a role or the missing codes that occurred.
    declared: Mapping[str, Entry] = {}
    # If the grid stands in for a larger table: by column, how many cells each cell stands for.
    repeats: Mapping[str, np.ndarray] | None = None


class Excerpt(NamedTuple):
    """Where a piece, which is a file's header and a run of its rows, lies in that file."""

    lines_before: int = 0  # the lines between the header and these rows
    is_last: bool = True


WHOLE = Excerpt()


def columns_from_rows(rows: Iterable[Row], width: int) -> list[TextColumn]:
    """Text columns from rows of `width` cells, a batch at a time to bound Python's memory."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    rows = iter(rows)
    while batch := list(islice(rows, max(100, _BATCH_CELLS // width))):
        for column, cells in zip(chunks, zip(*batch, strict=True), strict=True):
            column.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks]


def trim(columns: list[TextColumn], header: Header, excerpt: Excerpt = WHOLE) -> Grid:
    """Drop blank rows, repeats of the header, a closing total, footnotes and unnamed margins."""
    if not len(columns[0]):
        raise NoRowsError(_NO_ROWS)
    keep = np.ones(len(columns[0]), dtype=bool)
    notes = list(header.notes)
    blank = _rows_equal_to([""] * len(columns), columns)
    keep[blank] = False
    if inner := int((blank < np.flatnonzero(keep).max(initial=0)).sum()):
        notes.append(Note(f"Skipped {counted(inner, 'blank row')}."))
    if header.rows and len(repeats := _header_repeats(header.rows, columns)):
        keep[repeats] = False
        notes.append(Note(f"Skipped {counted(len(repeats), 'repeat')} of a header row."))
    for place in np.flatnonzero(keep)[:0:-1] if excerpt.is_last else ():
        if not (label := _closing_label(columns, int(place), excerpt == WHOLE)):
            break
        keep[place] = False
        notes.append(Note.quoting("Skipped the row {0} below the table.", [label]))
    if not keep.any():
        raise NoRowsError(_NO_ROWS)
    rows, places = np.flatnonzero(keep), None
    if rows[-1] >= len(rows) and excerpt == WHOLE:
        places = rows + header.first_data_row + 1
    if not keep.all():
        columns = [column.take(rows) for column in columns]
    used = [
        place
        for place, column in enumerate(columns)
        if any(row[place] for row in header.rows) or not _is_margin(column, place, header)
    ]
    names, columns = [header.names[place] for place in used], [columns[place] for place in used]
    return Grid(names, columns, notes, places, may_end_in_total=True)


def _is_margin(column: TextColumn, place: int, header: Header) -> bool:
    """Whether a column without a name is empty, and can be dropped."""
    # With no header a column is known only by its place, so an empty one within the table stays.
    if not header.rows and place < len(header.names) - 1:
        return False
    return not cell_at(column, 0).strip() and bool(equal_to(column, "").all())


def _rows_equal_to(row: Row, columns: Sequence[TextColumn]) -> np.ndarray:
    """The positions of the rows that equal `row`. The first column usually rules out most."""
    candidates = np.arange(len(columns[0]))
    for cell, column in zip(row, columns, strict=True):
        if not len(candidates):
            break
        cells = column if len(candidates) == len(column) else column.take(candidates)
        candidates = candidates[equal_to(cells, cell)]
    return candidates


def _header_repeats(header: Sequence[Row], columns: Sequence[TextColumn]) -> np.ndarray:
    """The positions of rows that repeat the header, as in concatenated files.

    If the header's words also occur in other rows they are answers, and no row is a repeat.
    """
    if len(columns) == 1 or all(map(is_quantity, header[0])):
        return np.empty(0, dtype=int)
    repeats = [_rows_equal_to(row, columns) for row in header]
    only_there = len(repeats[0]) > 0 and all(
        equal_to(column, cell).sum() <= sum(map(len, repeats))
        for cell, column in zip(header[0], columns, strict=True)
        if cell
    )
    return np.concatenate(repeats) if only_there else np.empty(0, dtype=int)


def _closing_label(columns: Sequence[TextColumn], place: int, is_whole: bool) -> str | None:
    """The text that marks this row as a total or a footnote, if it is one."""
    label, quantities = None, []
    for column in columns:
        if is_quantity(cell := cell_at(column, place).strip()):
            quantities.append(column)
        elif cell not in MISSING_AMONG_NUMBERS:
            is_mark = _TOTAL.fullmatch(cell) or is_footnote(cell)
            if label or not is_mark or equal_to(column, cell).sum() > 1:
                return None
            label = cell
    if label is None or len(columns) == 1:
        return None
    if not quantities:
        return label
    # A firm may be called Total. Not every cell of a total is a sum, though: some are ratios.
    summed = quantities[:_MAX_SUMMED_COLUMNS] if _TOTAL.fullmatch(label) else []
    n_sums = sum(_sums_up(column, place, is_whole) for column in summed)
    return label if n_sums and 3 * n_sums >= len(summed) else None


def is_footnote(cell: str) -> bool:
    """Whether a cell starts as a remark below a table does, such as "Source: ..."."""
    return bool(_FOOTNOTE.match(cell))


def _sums_up(column: TextColumn, place: int, is_whole: bool) -> bool:
    """Whether a cell is the sum, the mean or the count of those above it, after rounding."""
    rows = column.take(np.arange(place + 1))
    cells = DistinctCells.of(rows.combine_chunks() if isinstance(rows, pa.ChunkedArray) else rows)
    text, sample = cells.without(MISSING_AMONG_NUMBERS)[0], cells.sample(MISSING_AMONG_NUMBERS)
    for decimal in ".,":
        values = cells.spread(parse_numbers(text, sample, decimal).values)
        above, total = values[:-1][np.isfinite(values[:-1])], values[-1]
        if not above.any():
            continue
        if not is_whole and total >= above.sum() > 0:  # other pieces hold the remaining rows
            return True
        is_sum = np.isclose(total, above.sum(), rtol=0.01)
        is_mean = np.isclose(total, above.mean(), rtol=0.002) and np.ptp(above) > 0
        if is_sum or is_mean or (total == len(above) > above.max()):
            return True
    return False
