"""CSV and TSV files as columns of text."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice, takewhile, zip_longest
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sfumato.columns.codebook import FileInfo
from sfumato.columns.notes import Note
from sfumato.columns.parsing.cells import CodedText, TextColumn, equal_to
from sfumato.engines.threads import parallel_map, running
from sfumato.files.formats.csv.dialect import (
    as_utf8,
    find_separator,
    line_start,
    sample_lines,
    usual_width,
)
from sfumato.files.formats.csv.quotes import repair_quotes
from sfumato.files.formats.signatures import refuse_unsupported
from sfumato.files.layout.grid import WHOLE, Excerpt, Grid, columns_from_rows, is_footnote, trim
from sfumato.files.layout.header import HEAD_ROWS, Header, Row, find_header
from sfumato.files.options import ReadOptions
from sfumato.files.pieces.folders import with_known_keys
from sfumato.files.source import Bytes, Source
from sfumato.wording import counted, listed, spelled

_HEAD_CELLS = 200_000
_BLOCK_BYTES, _LARGEST_BLOCK_BYTES = 2**22, 2**29
_BLOCK_BYTES_PER_COLUMN = 2**12  # Arrow pays for each column once in every block
_FOOTER_BYTES = 2**12
# In earlier versions an error can leave one of Arrow's threads waiting for ever (GH-48741).
_THREADS_ARE_SAFE = pa.cpp_version_info.major >= 24
_REPEATING = pa.dictionary(pa.int32(), pa.string())


class Text(NamedTuple):
    """A text table, ready to be split."""

    data: Bytes  # UTF-8
    encoding: str
    separator: str
    is_padded: bool  # with spaces after the separators
    header: Header
    header_lines: int  # all the lines before the first data row
    first_rows: list[Row]


def read_grid(
    source: Source, options: ReadOptions, excerpt: Excerpt = WHOLE
) -> tuple[Grid, FileInfo]:
    text = open_text(source, options, excerpt)
    with running(None if len(text.data) > _BLOCK_BYTES else 1):
        columns = _split(text, excerpt.lines_before)
    separator, header_rows = text.separator if len(columns) > 1 else None, len(text.header.rows)
    file = FileInfo(source.name, "csv", text.encoding, separator, None, header_rows)
    return with_known_keys(trim(columns, text.header, excerpt), source, options), file


def open_text(source: Source, options: ReadOptions, excerpt: Excerpt = WHOLE) -> Text:
    """Decode the file, and find its separator and header."""
    data, encoding = as_utf8(source, options.encoding, excerpt.lines_before)
    if options.format is None and encoding != "ascii":  # its bytes alone may not have shown it
        refuse_unsupported(source.name, data[: 2**16])
    sample = sample_lines(data, options)
    separator = find_separator(sample, options)
    if separator == " ":
        data = _collapse_spaces(data)
    data = repair_quotes(data, separator, usual_width(sample, separator)[0], excerpt.lines_before)
    head, lines = _read_head(data, separator, options)
    header = find_header(head, options)
    first = min(header.first_data_row, len(head))
    is_padded = any(separator + " " in line for line in sample)
    return Text(data, encoding, separator, is_padded, header, lines[first], head[first:])


def _collapse_spaces(data: Bytes) -> Bytes:
    """Collapse the runs of spaces that align columns. A quick search rules out most files."""
    pairs = b"  ", b" \n", b" \r", b"\n ", b"\r "
    if b" " in (data[:1], data[-1:]) or any(data.find(pair) >= 0 for pair in pairs):
        return re.sub(rb" (?:(?<![^ \r\n] ) *| *(?![^\r\n]))", b"", data)
    return data


def _row_reader(data: Bytes, separator: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))
    text = io.TextIOWrapper(pa.BufferReader(pa.py_buffer(data)), "utf-8", newline="")
    return csv.reader(text, delimiter=separator)


def _read_head(data: Bytes, separator: str, options: ReadOptions) -> tuple[list[Row], list[int]]:
    """The first rows, of any lengths, and how many lines lie before each row and after the last."""
    reader = _row_reader(data, separator)
    declared = (options.skip_rows or 0) + (options.header_rows or 0)
    head: list[Row] = []
    lines, n_cells = [0], 0
    for row in islice(reader, HEAD_ROWS + declared):
        head.append(list(map(str.strip, row)))
        lines.append(reader.line_num)
        n_cells += len(row)
        if n_cells > _HEAD_CELLS and len(head) > declared + 12:
            break
    return head, lines


def _split(text: Text, lines_before: int) -> list[TextColumn]:
    """The rows below the header as columns, blank rows included."""
    start, width = line_start(text.data, text.header_lines), len(text.header.names)
    if start == len(text.data):
        return columns_from_rows([], width)
    # Some programs end each row with a separator, but not the header.
    n_cells = max(width, mode([*map(len, text.first_rows), width]))
    table = _parse_rows(text, start, n_cells, lines_before)
    columns = parallel_map(lambda column: _as_column(column, text.is_padded), table.columns)
    if not all(equal_to(column, "").all() for column in columns[width:]):
        _parse_rows(text, start, width, lines_before)  # raises, and names the line
    return columns[:width]


def _parse_rows(text: Text, start: int, n_cells: int, lines_before: int) -> pa.Table:
    """The data rows. Arrow parses those with `n_cells`, and the ragged ones are fitted singly."""
    footer = _footer(text, start, n_cells)
    body = pa.py_buffer(text.data)[start : len(text.data) - sum(map(len, footer))]
    block_bytes = max(_BLOCK_BYTES, min(n_cells * _BLOCK_BYTES_PER_COLUMN, body.size // 2 + 1))
    ragged: dict[int, str] = {}
    try:
        table = _parse(body, text, n_cells, block_bytes)
    except pa.ArrowInvalid:  # a row of another length, or longer than a block
        table = _parse(body, text, n_cells, body.size + 1, ragged)
    are_in_order = not ragged
    ragged.update(
        enumerate((line.decode().rstrip("\r\n") for line in footer), len(table) + len(ragged))
    )
    if not ragged:
        return table
    rows = (_fit_row(row, place, text, lines_before) for place, row in ragged.items())
    padded = ([*row, *[""] * (n_cells - len(row))] for row in rows)
    fitted = pa.table(columns_from_rows(padded, n_cells), table.column_names).cast(table.schema)
    table = pa.concat_tables([table, fitted])
    if are_in_order:
        return table
    is_ragged = np.isin(np.arange(len(table)), list(ragged))
    return table.take(is_ragged.argsort(kind="stable").argsort())


def _footer(text: Text, start: int, n_cells: int) -> list[bytes]:
    """The ragged lines at the end. Arrow would fail on them only after parsing all the others."""

    def is_ragged(line: bytes) -> bool:
        return b'"' not in line and line.count(text.separator.encode()) != n_cells - 1

    lines = text.data[max(start, len(text.data) - _FOOTER_BYTES) :].splitlines(keepends=True)
    return list(takewhile(is_ragged, lines[:0:-1]))[::-1]


def _parse(
    body: pa.Buffer,
    text: Text,
    n_cells: int,
    block_bytes: int,
    ragged: dict[int, str] | None = None,
) -> pa.Table:
    """Parse with Arrow. A ragged row raises, or is put in `ragged` under its row number.

    Arrow knows row numbers only when it runs in one thread.
    """

    def set_aside(row: Any) -> str:
        assert ragged is not None
        ragged[row.number - 1] = row.text
        return "skip"

    names = list(map(str, range(n_cells)))
    has_quotes = text.data.find(b'"', line_start(text.data, text.header_lines)) >= 0
    firsts = zip_longest(names, *text.first_rows)
    kinds = {name: _arrow_type(cells) for name, *cells in islice(firsts, len(names))}
    return pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(
            use_threads=_THREADS_ARE_SAFE and ragged is None and body.size > block_bytes,
            block_size=min(block_bytes, _LARGEST_BLOCK_BYTES),
            column_names=names,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=text.separator,
            newlines_in_values=has_quotes,
            ignore_empty_lines=False,
            invalid_row_handler=None if ragged is None else set_aside,
        ),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=kinds),
    )


def _arrow_type(first_cells: Sequence[str | None]) -> pa.DataType:
    """Dictionary-encode a column whose cells repeat. This changes only the speed."""
    return _REPEATING if len(set(first_cells)) <= 0.7 * len(first_cells) else pa.string()


def _fit_row(line: str, place: int, text: Text, lines_before: int) -> Row:
    """The cells of a ragged row. Raises unless it is harmless, since cells may have shifted."""
    row, width = next(csv.reader([line], delimiter=text.separator)), len(text.header.names)
    if not "".join(row[width:] if len(row) >= width else row).strip():
        return row[:width]
    if len(row) == 1 and is_footnote(row[0].strip()):
        text.header.notes.append(Note.quoting("Skipped the line {0}.", row, most=5))
        return []
    reader = _row_reader(text.data, text.separator)
    for _ in islice(reader, text.header.first_data_row + place):
        pass
    raise ValueError(
        f"Line {reader.line_num + 1 + lines_before:,} has {counted(len(row), 'cell')}, but the "
        f"table has {counted(width, 'column')}: {listed([line])}. Mend the line, or give the "
        f"right {spelled('separator')} or {spelled('skip_rows')}."
    )


def _as_column(column: pa.ChunkedArray, is_padded: bool) -> TextColumn:
    if column.type == _REPEATING:
        coded = column.combine_chunks()
        if len(coded.dictionary) < 256:
            labels, codes = coded.dictionary, coded.indices.to_numpy().astype(np.uint8)
            if is_padded:
                bare = pc.ascii_ltrim(labels, " ").dictionary_encode()
                labels, codes = bare.dictionary, bare.indices.to_numpy().astype(np.uint8)[codes]
            return CodedText(labels.to_pylist(), codes)
        column = coded.dictionary_decode()
    return pc.ascii_ltrim(column, " ") if is_padded else column
