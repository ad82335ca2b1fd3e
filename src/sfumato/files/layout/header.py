"""Find where a table starts in a grid of text: title rows, header rows, and then the data.

Whether a row names the columns or holds data is decided by a vote of its cells, each of which is
compared with the cells below it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from sfumato import limits
from sfumato.columns.codebook import Codebook
from sfumato.columns.lexicon import LazyPattern
from sfumato.columns.notes import Note
from sfumato.columns.parsing.marks import (
    CURRENCY,
    MISSING_AMONG_NUMBERS,
    is_non_answer,
    is_quantity,
    spelling_key,
)
from sfumato.files.layout.names import RULE, column_names, import_id, is_filler, respell
from sfumato.files.options import ReadOptions
from sfumato.wording import counted, spelled

HEAD_ROWS = 200

Row = Sequence[str]

_VOTING_COLUMNS = 120
_MAX_HEADER_ROWS = 3
# A laboratory's marks for a value outside the range that it measures.
_REMARK = LazyPattern(r"[<>\u2264\u2265]=? ?[\d.,]+|n\.?d|bdl|<?lo[dq]|(?i:{layout.rare_answers})")
_UNIT_WORD = LazyPattern("(?i){layout.units}")
_UNIT_SYMBOL = re.compile(
    rf"[(\[].*[)\]]|\S*(?:[/%°\u2030]|{CURRENCY})\S*|(?:deg|in) ?\w+|[A-Z]{{3}}"
    r"|[kMGhdcmµμun]?(?:[mgslLAVWKNJBMTt]|Wh|Pa|Hz|mol|bar|cal|eV|Ohm)(?:\^?-?[1-3²³])?"
    r"|(?i:[CFh]|ha|ft|in|mi|lbs?|oz|mmhg|psi|pp[mbt]|rpm|bpm|mph|kph|db|ph)"
)


class Header(NamedTuple):
    """The rows that name the columns, and what was decided on the way to them."""

    skip_rows: int
    rows: list[Row]  # padded to one cell a column
    names: list[str]
    notes: list[Note]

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
        header_rows = _count_header_rows(head[start:])
    header = _header_at(head, start, header_rows)
    if options.like is not None and options.header_rows is None:
        header = _match_known_names(head, header, options.like)
    return header


def _header_at(head: Sequence[Row], start: int, header_rows: int) -> Header:
    """The header that has `header_rows` rows from row `start`."""
    header = list(head[start : start + header_rows])
    body = [row for row in head[start + header_rows :] if any(row)]
    width = max(map(len, header or body[:1]), default=0)
    if header and _has_row_names(body, width):
        header, width = [["", *row] for row in header], width + 1
    header = [[*row, *[""] * (width - len(row))] for row in header]
    notes = []
    if titles := [next(filter(None, row)) for row in head[:start] if any(row)]:
        skipped = f"Skipped {counted(len(titles), 'row')} above the table"
        notes.append(Note.quoting(skipped + ": {0}.", titles, most=2))
    if len(header) > 1:
        notes.append(Note(f"The names come from {len(header)} header rows."))
    if not header:
        option = spelled("header_rows")
        notes.append(Note(f"The first row is read as data; {option} overrules that."))
    return Header(start, header, column_names(header, width), notes)


def _has_row_names(body: Sequence[Row], width: int) -> bool:
    """Whether the rows start with R's row names, above which it writes no header cell."""
    return (
        len(body) > 1
        and width > 1
        and all(len(row) == width + 1 for row in body)
        and any(row[-1] for row in body)
        and len({row[0] for row in body}) == len(body)
    )


def _match_known_names(head: Sequence[Row], guess: Header, like: Codebook) -> Header:
    """The header that gives the most of the names in `like`. A few rows are weak evidence."""

    def known_names(header: Header) -> int:
        return sum(name in like.entries for name in respell(header.names, like.entries))

    if like.file.header_rows is None or known_names(guess) == len(like.entries):
        return guess
    starts = range(min(guess.first_data_row + 3, len(head)))
    candidates = [_header_at(head, start, like.file.header_rows) for start in starts]
    if like.file.header_rows == 0:
        candidates = candidates[guess.skip_rows :]
    return max([guess, *candidates], key=known_names)


def _count_title_rows(head: Sequence[Row]) -> int:
    """The number of rows above the header. Titles fill only a cell or two of a wider table."""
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
            votes = _count_votes(row, body)
            return bool(votes["word among quantities"] or votes["unseen"] > 1) and not votes["seen"]
        if sum(map(bool, row)) > max(size, 2) or (size == 1 and _is_words(row)):
            if (
                _has_row_names(head[place:], size)
                and not _count_votes(row, body)["word among quantities"]
            ):
                return False
            return not any(head[place - 1]) or not _is_data(row, body)
    return False


def _is_words(row: Row) -> bool:
    cells = list(filter(None, row))
    return len(cells) > 1 and not any(is_quantity(cell) or cell.endswith(":") for cell in cells)


def _count_header_rows(rows: Sequence[Row]) -> int:
    """How many of the first rows name the columns: 0 to 3."""
    for count, row in enumerate(rows[:_MAX_HEADER_ROWS], 1):
        if any(map(import_id, row)):
            return count
    if _is_data(rows[0], rows[1:]):
        return 0
    count = 1
    while count < min(_MAX_HEADER_ROWS, len(rows)) and _continues_header(rows, count):
        count += 1
    return count


def _continues_header(rows: Sequence[Row], place: int) -> bool:
    """Whether the row at `place` is a further header row.

    To differ from the rows below is not enough, since a respondent with rare answers does too.
    """
    upper, row = rows[place - 1], rows[place]
    cells = set(row)
    if cells == {"", "-"} or (any(cells) and all(map(RULE.fullmatch, cells - {""}))):
        return True  # units for columns that have none, or a line under the names
    if _spells_out(upper, row):
        return True
    votes = _count_votes(row, rows[place + 1 :])
    n_words = votes["word among quantities"]
    in_favour = n_words + votes["unseen"] + votes["filler"]
    if votes["quantity"] + votes["seen"] + votes["alike"] > in_favour // 10:
        return False
    filled = [cell for cell in row if cell not in MISSING_AMONG_NUMBERS]
    n_answers = sum(map(_is_rare_answer, filled))
    # Under a heading, "Don't know" may be the name of one tick box among several.
    if votes["filler"] or (_completes(upper, row) and 2 * n_answers < len(filled)):
        return in_favour >= 2 or n_words > 0
    if n_answers > len(filled) // 10:
        return False
    if n_words and 2 * sum(map(_is_unit, filled)) >= n_words:
        # One odd cell is a unit only if no other cell of the row could be an answer.
        return in_favour >= 2 or (len(row) > 1 and not votes["no evidence"])
    labels_each = len(set(filled)) > 0.7 * len(row)
    has_question = any(cell.endswith(("?", ":")) or cell.count(" ") > 2 for cell in filled)
    return labels_each and in_favour >= (2 if n_words or has_question else 5)


def _is_rare_answer(cell: str) -> bool:
    """Whether a cell is an answer that may stand among numbers, such as "Don't know" or "<5"."""
    return bool(_REMARK.fullmatch(spelling_key(cell))) or is_non_answer(cell)


def _is_unit(cell: str) -> bool:
    return bool(_UNIT_SYMBOL.fullmatch(cell) or _UNIT_WORD.fullmatch(cell))


def _spells_out(upper: Row, row: Row) -> bool:
    """Whether a row respells the names above it, as Qualtrics has Start Date under StartDate."""
    pairs = [
        (a, b) for a, b in zip(upper, row, strict=False) if a.casefold() == _without_spaces(b) != ""
    ]
    is_respelled = any(" " in label for _, label in pairs)
    return len(pairs) > 1 and is_respelled and not any(map(is_quantity, row))


def _without_spaces(cell: str) -> str:
    return cell.replace(" ", "").casefold()


def _completes(upper: Row, row: Row) -> bool:
    """Whether a row tells apart columns that share a heading, or that have none."""
    pairs = list(zip(upper, row, strict=False))
    return any(label and not heading for heading, label in pairs[1:]) or any(
        first[0] == second[0] != "" and first[1] != second[1] for first, second in pairwise(pairs)
    )


def _is_data(row: Row, body: Sequence[Row]) -> bool:
    """Whether a first row holds data like the `body` below it, and not names."""
    cells = [cell for cell in row if cell not in MISSING_AMONG_NUMBERS]
    quantities = [cell for cell in cells if is_quantity(cell)]
    if len(quantities) == len(cells):
        return bool(cells) and not _numbers_the_columns(cells, body)
    votes = _count_votes(row, body)
    if votes["word among quantities"] or votes["unseen"] > (votes["seen"] + votes["alike"]) / 4:
        return False
    if votes["quantity"]:
        return not (votes["no evidence"] and _is_axis(quantities))
    if len(set(cells)) < len(cells):  # names seldom repeat; answers do
        return votes["seen"] > len(cells[:_VOTING_COLUMNS]) / 2
    return votes["seen"] == len(cells) > 1 and row not in body and cells != sorted(cells)


def _numbers_the_columns(cells: Sequence[str], body: Sequence[Row]) -> bool:
    """Whether a row is the 0, 1, 2... that pandas writes above an array, or 1, 2, 3, 4..."""
    first = 1 if cells[0] == "1" and len(cells) > 3 else 0
    if len(cells) < 2 or list(cells) != [str(first + place) for place in range(len(cells))]:
        return False
    last = [row[-1] for row in body if row and row[-1] not in MISSING_AMONG_NUMBERS]
    return len(last) > 4 and all(
        not cell.isdecimal() or int(cell) < len(cells) - 2 for cell in last
    )


def _is_axis(quantities: Sequence[str]) -> bool:
    """Whether numbers in a first row could name columns: years, dates, items, wavelengths."""
    try:
        values = [float(cell) for cell in quantities]
    except ValueError:
        return len(quantities) > 1 and len(set(map(_shape, quantities))) == 1
    if all(1800 <= value <= 2200 and value.is_integer() for value in values):
        return True
    return len(values) > 1 and all(a < b for a, b in pairwise(values))


def _count_votes(row: Row, body: Sequence[Row]) -> Counter[str]:
    """The tally of `_vote` over a row's cells; in a wide table, over those at both ends."""
    half = _VOTING_COLUMNS // 2
    places = sorted({*range(len(row))[:half], *range(len(row))[-half:]})
    return Counter(
        _vote(row[place], [other[place] for other in body if place < len(other)])
        for place in places
        if row[place] not in MISSING_AMONG_NUMBERS
    )


def _vote(cell: str, below: Sequence[str]) -> str:
    """How a cell relates to the cells below it.

    "quantity", "seen" (it recurs) and "alike" (a code of the same shape) speak for data. "word
    among quantities", "unseen" (the column has few levels, and not this one) and "filler" speak
    for a header.
    """
    if is_filler(cell) and cell not in below:
        return "filler"
    below = [other for other in below if other not in MISSING_AMONG_NUMBERS]
    levels = {spelling_key(other) for other in below}
    if levels == {spelling_key(cell)} and not is_quantity(cell):
        return "tick box"
    sample = below[-20:]
    if sample and sum(map(is_quantity, sample)) >= 0.75 * len(sample):
        return "quantity" if is_quantity(cell) else "word among quantities"
    if spelling_key(cell) in levels:
        return "seen"
    if any(map(str.isdigit, cell)) and _shape(cell) in map(_shape, sample):
        return "alike"
    return "unseen" if len(below) >= 8 and len(levels) <= len(below) / 4 else "no evidence"


def _shape(cell: str) -> str:
    """The cell with each run of digits as 9, so that A12 and A7 have one shape."""
    return re.sub(r"\d+", "9", cell)
