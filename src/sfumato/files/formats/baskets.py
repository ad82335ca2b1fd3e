"""Baskets: a set of items on each line, ragged or padded with empty cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.arrays import owners_of, starts_of
from sfumato.columns.codebook import ATTRIBUTE, Codebook, FileInfo
from sfumato.columns.inputs.items import ItemTable
from sfumato.columns.notes import Note
from sfumato.columns.parsing.marks import MISSING_MARKS, tidy
from sfumato.columns.rules.identifiers import has_id_name
from sfumato.files.formats.csv.dialect import as_utf8
from sfumato.files.frame import row_jumps
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source, parsing
from sfumato.wording import counted, listed, spelled

_SEPARATORS = "\t", ";", "|", ","  # a comma is the likeliest to be part of a name, so it is last
_HEAD_BYTES, _HEAD_LINES = 2**16, 300
_MIN_LINES, _MIN_LENGTHS = 20, 4  # fewer, and a table with some blanks may look like baskets
_MIN_SHARED = 0.5  # of the cells of one place, whose item is in another place on another line
_MIN_SETS = 0.9  # of the lines hold no item twice
_NUMBERED = re.compile(r"(.*?\D)\d+")

Row = Sequence[str]


def read(source: Source, options: ReadOptions) -> ItemTable:
    """A row for each line that has an item. An item that a line repeats counts once."""
    data, encoding = as_utf8(source, options.encoding)
    text, n_skipped = str(data, "utf-8-sig"), options.skip_rows or 0
    separator = options.separator or _find_separator(text[:_HEAD_BYTES], n_skipped)
    with parsing(source, "baskets", csv.Error):
        # The garbage collector would pass over lists again and again, but skips tuples of text.
        rows: list[Row] = list(map(tuple, islice(_split(text, separator), n_skipped, None)))
    n_header = options.header_rows
    n_header = int(bool(rows) and _is_header(rows[0])) if n_header is None else n_header
    header, rows = rows[0] if n_header and rows else [], rows[n_header:]
    places = np.flatnonzero([any(row) for row in rows])
    rows = [rows[place] for place in places]
    index: pd.Index = pd.RangeIndex(len(rows))
    notes = [f"Read {counted(len(rows), 'basket')}, one from each line that is not blank."]
    if _starts_with_ids(rows, header, options.as_typed):
        index = pd.Index([row[0].strip() for row in rows], name=header[0] if header else "id")
        rows = [row[1:] for row in rows]
        notes.append("The first cell of each line is read as its ID.")
    matrix, items = _as_matrix(rows)
    if not len(items):
        raise ValueError(f"{source.name} has no line with an item.")
    numbers = places + n_skipped + n_header + 1
    jumps = row_jumps(numbers) if places[-1] >= len(places) else ()
    file = FileInfo(source.name, "baskets", encoding, separator, header_rows=n_header)
    codebook = Codebook(file=file._replace(notes=list(map(Note, notes)), row_jumps=jumps))
    summary = pd.DataFrame({"items": np.diff(matrix.indptr)}, index)
    return ItemTable(matrix, items, summary, {ATTRIBUTE: codebook.to_json()})


def refuse_baskets(source: Source, options: ReadOptions) -> None:
    """Raise if a text file, whose format was not given, holds baskets.

    As a table, the first item, the second and so on would be columns, which means nothing.
    """
    head = source.read(_HEAD_BYTES).decode(options.encoding or "utf-8-sig", "ignore")
    separator = options.separator or _find_separator(head, options.skip_rows or 0)
    try:
        rows = list(islice(_split(head, separator), options.skip_rows or 0, _HEAD_LINES))
    except csv.Error:
        return
    if _are_baskets(rows[1:-1], is_numbered=bool(rows) and _is_header(rows[0]), mark=separator):
        raise ValueError(
            f"{source.name} seems to hold a basket of items on each line, such as "
            f"{listed([cell for cell in rows[1] if cell], 3)}. To cluster the lines by them, give "
            f"{spelled('format', 'baskets')}. If it is a table, give {spelled('format', 'csv')}."
        )


def _find_separator(head: str, n_skipped: int) -> str:
    """The first mark that is in at least half as many lines as any other; failing all, a space."""
    lines = re.sub(r'"[^"\n]*"', "", head).splitlines()[n_skipped:]
    n_lines = {mark: sum(mark in line for line in lines) for mark in _SEPARATORS}
    most = max(n_lines.values())
    return next((mark for mark, n in n_lines.items() if n and 2 * n >= most), " ")


def _split(text: str, separator: str) -> Iterator[Row]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _is_header(row: Row) -> bool:
    """Such as item1,item2,item3 or V1,V2,V3, perhaps after the name of an ID."""
    names = [name.strip() for name in row[1:]]
    stems = {match and match[1] for match in map(_NUMBERED.fullmatch, names)}
    if len(names) < 2 or len(stems) > 1 or None in stems:
        return bool(row) and has_id_name(row[0])
    numbers = [int(name[len(next(iter(stems)) or "") :]) for name in names]
    return numbers[0] <= 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _starts_with_ids(rows: list[Row], header: Row, named: Sequence[str]) -> bool:
    """Whether the header says so, or each line's first cell occurs nowhere else."""
    if header and (header[0] in named or has_id_name(header[0])):
        return True
    firsts = {row[0] for row in rows}
    if len(rows) < _MIN_LINES or len(firsts) < len(rows):
        return False
    return firsts.isdisjoint(chain.from_iterable(row[1:] for row in rows))


def _as_matrix(rows: list[Row]) -> tuple[csr_array, pd.Index]:
    codes, spellings = pd.factorize(np.fromiter(chain.from_iterable(rows), object))
    names = [None if name in MISSING_MARKS else name for name in map(tidy, spellings)]
    places, items = pd.factorize(np.array(names, object), sort=True)
    owners, columns = owners_of(starts_of(np.array(list(map(len, rows)), int))), places[codes]
    is_item = columns >= 0
    entries = np.ones(is_item.sum(), bool), (owners[is_item], columns[is_item])
    matrix = csr_array(entries, (len(rows), len(items))).astype(np.int32)
    return matrix, pd.Index(items, dtype=object)


def _are_baskets(rows: Iterable[Row], is_numbered: bool, mark: str) -> bool:
    """Sets of many sizes, with no gaps, whose items turn up in any place of a line."""
    lines = [list(map(str.strip, row)) for row in rows if any(row)]
    is_ragged = len(set(map(len, lines))) >= _MIN_LENGTHS
    for line in lines:
        while line and line[-1] in MISSING_MARKS:
            line.pop()
    if len(lines) < _MIN_LINES or len(set(map(len, lines))) < _MIN_LENGTHS:
        return False
    if any("" in line for line in lines):
        return False
    if sum(len(set(line)) == len(line) for line in lines) < _MIN_SETS * len(lines):
        return False
    cells = [(cell, place) for line in lines for place, cell in enumerate(line)]
    # Words with spaces between may be sentences, and padded numbers a series that ends early.
    have_letters = any(character.isalpha() for cell, _ in cells for character in cell)
    if (have_letters and mark == " ") or not (have_letters or is_ragged):
        return False
    n_places = Counter(cell for cell, _ in set(cells))
    share = sum(n_places[cell] > 1 for cell, _ in cells) / len(cells)
    return share >= _MIN_SHARED or (is_numbered and share > 0)
