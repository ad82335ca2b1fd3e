"""Where the table starts in a grid of text: title rows, header rows, then the data."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from sfumato import limits
from sfumato.columns.reading import Reading
from sfumato.columns.text.marks import is_quantity
from sfumato.files.header_rows import Row, count_header_rows, is_data, votes_on
from sfumato.files.names import column_names, respell
from sfumato.files.options import ReadOptions
from sfumato.wording import counted, listed, spelled

HEAD_ROWS = 200


class Header(NamedTuple):
    """The rows that name the columns, and what was decided on the way to them."""

    skip_rows: int
    rows: list[Row]  # padded to one cell a column
    names: list[str]
    notes: list[str]

    @property
    def first_data_row(self) -> int:
        return self.skip_rows + len(self.rows)


def find_header(head: Sequence[Row], options: ReadOptions) -> Header:
    """The header of a table, given its first rows with their cells trimmed."""
    filled = [row for row in head[options.skip_rows or 0 :] if any(row)]
    if not filled:
        raise ValueError("The file holds no rows to read.")
    limits.refuse_above(max(map(len, filled)), limits.MAX_COLUMNS, "columns")
    start = options.skip_rows if options.skip_rows is not None else _count_title_rows(head)
    while not any(head[start]):
        start += 1
    header_rows = options.header_rows
    if header_rows is None:
        header_rows = count_header_rows(head[start:])
    header = _header_at(head, start, header_rows)
    if options.like is not None and options.header_rows is None:
        header = _as_before(head, header, options.like)
    return header


def _header_at(head: Sequence[Row], start: int, header_rows: int) -> Header:
    header = list(head[start : start + header_rows])
    body = [row for row in head[start + header_rows :] if any(row)]
    width = max(map(len, header or body[:1]), default=0)
    if header and _has_row_names(body, width):
        header, width = [["", *row] for row in header], width + 1
    header = [[*row, *[""] * (width - len(row))] for row in header]
    notes = []
    if titles := [next(filter(None, row)) for row in head[:start] if any(row)]:
        notes.append(f"Skipped {counted(len(titles), 'row')} above the table: {listed(titles, 2)}.")
    if len(header) > 1:
        notes.append(f"The names come from {len(header)} header rows.")
    if not header:
        notes.append(f"The first row is read as data; {spelled('header_rows')} overrules that.")
    return Header(start, header, column_names(header, width), notes)


def _has_row_names(body: Sequence[Row], width: int) -> bool:
    """R writes no header cell above its row names."""
    return (
        len(body) > 1
        and width > 1
        and all(len(row) == width + 1 for row in body)
        and any(row[-1] for row in body)
        and len({row[0] for row in body}) == len(body)
    )


def _as_before(head: Sequence[Row], guess: Header, like: Reading) -> Header:
    """A few rows say little about their header, so prefer the one that gives the known names."""

    def known_names(header: Header) -> int:
        return sum(name in like.columns for name in respell(header.names, like.columns))

    if like.header_rows is None or known_names(guess) == len(like.columns):
        return guess
    starts = range(min(guess.first_data_row + 3, len(head)))
    candidates = [_header_at(head, start, like.header_rows) for start in starts]
    if like.header_rows == 0:
        candidates = candidates[guess.skip_rows :]
    return max([guess, *candidates], key=known_names)


def _count_title_rows(head: Sequence[Row]) -> int:
    """Titles and export details fill a cell or two, of a table that is wider."""
    rows = [row for row in head if any(row)]
    sizes = sorted(sum(map(bool, row)) for row in rows)
    usual = sizes[len(sizes) * 3 // 4]
    length = max(Counter(map(len, rows[len(rows) // 2 :])).items(), key=lambda pair: pair[::-1])[0]
    for start, row in enumerate(head):
        cells = list(filter(None, row))
        below = head[start + 1] if start + 1 < len(head) else ()
        if not cells or cells[0].startswith(("```", "sep=", "##")):
            continue
        is_pair = len(cells) == 2 and any(a and b for a, b in pairwise(row))
        narrow = len(cells) < min(usual, 3) and (len(cells) == 1 or is_pair or not any(below))
        is_detail = len(cells) <= 2 and cells[0].endswith(":")
        is_remark = cells[0].startswith("# ") or is_detail or (usual == 1 and not any(below))
        if not (narrow or is_remark or len(row) < length):
            return start
        if not (
            _header_follows(head, start, len(cells))
            or (is_remark and _header_follows(head, start, 0))
        ):
            return start
    return 0


def _header_follows(head: Sequence[Row], start: int, size: int) -> bool:
    """Whether a header of more than `size` cells is to come, and row `start` is not the header."""
    for place in range(start + 1, len(head)):
        row, body = head[place], head[place + 1 :]
        if not any(row) or row[0].startswith("# ") or row[0].endswith(":"):
            continue
        if size == 0:
            votes = votes_on(row, body)
            return bool(votes["word among quantities"] or votes["unseen"] > 1) and not votes["seen"]
        if sum(map(bool, row)) > max(size, 2) or (size == 1 and _is_words(row)):
            if (
                _has_row_names(head[place:], size)
                and not votes_on(row, body)["word among quantities"]
            ):
                return False
            return not any(head[place - 1]) or not is_data(row, body)
    return False


def _is_words(row: Row) -> bool:
    cells = list(filter(None, row))
    return len(cells) > 1 and not any(is_quantity(cell) or cell.endswith(":") for cell in cells)
