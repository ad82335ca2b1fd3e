"""CSV and TSV files as columns of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import chardet
from clevercsv import Detector

from sfumato.columns.text.distinct import TextColumn, cell_at
from sfumato.files.grid import FOOTNOTE, Grid, columns_from_rows, trim
from sfumato.files.header import HEAD_ROWS, Layout, Row, find_layout
from sfumato.files.options import ReadOptions
from sfumato.files.reading import Reading
from sfumato.files.source import Source
from sfumato.wording import counted, listed, spelled

_SEPARATORS = ",;\t|"
SCANNED_BYTES = 2**23  # below this, loading the compiled scanner costs more than it saves
_BYTES_PER_COLUMN = 1024  # that take as long to read row by row as one more column does
_SNIFFED_BYTES = 2**13
_SNIFFED_LINES = 50
_HEAD_CELLS = 200_000
_SPACED = re.compile(r"[-+\d.eE ]+")
_OTHER_FORMATS = {
    "JSON": rb'(\[\s*)?\{\s*"',
    "ARFF": rb"(%.*\s+)*@relation ",
    "HTML or XML": rb"<(!doctype|html|\?xml)",
}
_DECIMAL_COMMA = re.compile(r"-?\d+(,\d+)?")


def read_grid(source: Source, options: ReadOptions) -> tuple[Grid, Reading]:
    data, encoding = _as_utf8(source, options.encoding)
    for name, start_of_file in _OTHER_FORMATS.items() if options.format is None else ():
        if re.match(start_of_file, data[:_SNIFFED_BYTES], re.IGNORECASE):
            raise ValueError(f"{source.name} is {name}, which is not read. Save it as CSV.")
    separator = options.separator or _find_separator(data, options)
    head, lines = _read_head(data, separator, options)
    layout = find_layout(head, options)
    columns = None
    if len(data) + _BYTES_PER_COLUMN * len(layout.names) > SCANNED_BYTES and separator != " ":
        from sfumato.files.formats.scanner import scan

        start = _line_start(data, lines[min(layout.first_data_row, len(head))])
        columns = scan(data, start, separator, len(layout.names))
    if columns is None:
        columns = columns_from_rows(_checked_rows(data, separator, layout), len(layout.names))
        _check_last_quote(data, columns[-1])
    shown_separator = separator if len(columns) > 1 else None
    reading = Reading({}, source.name, "csv", encoding, shown_separator, None, layout.header_rows)
    return trim(columns, layout), reading


def header_of(start: Source, options: ReadOptions) -> tuple[bytes, int]:
    """From the start of a file: its bytes before the first data row, and the header's rows."""
    data, _ = _as_utf8(start, options.encoding)
    head, lines = _read_head(data, options.separator or _find_separator(data, options), options)
    layout, raw = find_layout(head, options), start.read()
    return raw[: _line_start(raw, lines[min(layout.first_data_row, len(head))])], layout.header_rows


def _as_utf8(source: Source, encoding: str | None) -> tuple[bytes, str]:
    data = source.read()
    is_ascii = data.isascii()  # then no late accent can change the answer
    judged = min(len(data), 2**16) if is_ascii else len(data)
    encoding = encoding or chardet.detect(data, max_bytes=judged)["encoding"]
    if is_ascii and encoding == "ascii":
        return data, encoding
    if encoding is None:
        raise ValueError(
            f"{source.name} is not a table in a known format. If it is text, give "
            f"{spelled('encoding')}."
        )
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode(), encoding.lower()
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ValueError(
            f"Line {line:,} of {source.name} is not {encoding} text. Give the right "
            f"{spelled('encoding')}."
        ) from None


def _find_separator(data: bytes, options: ReadOptions) -> str:
    start = _line_start(data, options.skip_rows or 0)
    lines = data[start : start + _SNIFFED_BYTES].decode(errors="ignore").splitlines()
    if lines and (declared := re.fullmatch(r'"?sep=([ -~\t])"?', lines[0])):
        return declared[1]
    lines = [line.replace("\0", "") for line in lines if line.strip()][:_SNIFFED_LINES]
    if _may_be_decimal_commas(lines):
        if options.decimal == "," or (options.like and len(options.like.columns) == 1):
            return ";"
        if options.decimal is None and options.like is None:
            example = next(line for line in lines if "," in line)
            raise ValueError(
                f"A line such as {example!r} is either one number or two columns. Give "
                f"{spelled('decimal', ',')} for one, or {spelled('separator', ',')} for two."
            )
    if _is_spaced(lines):
        return " "
    # Alone, the detector takes the bar of a genotype such as 0|1, though the header has none.
    evenness = {separator: _evenness(lines, separator) for separator in _SEPARATORS}
    likely = [separator for separator in evenness if evenness[separator] == max(evenness.values())]
    if _is_one_column_of_lists(lines, likely[0]):
        return ","
    dialect = Detector().detect("\n".join(lines), delimiters=likely)
    return dialect.delimiter if dialect is not None and dialect.delimiter else likely[0]


def _evenness(lines: Sequence[str], separator: str) -> int:
    """The most lines that this separator splits into one number of cells, other than 1."""
    sizes = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
    return max(sizes.values(), default=0)


def _is_one_column_of_lists(lines: Sequence[str], mark: str) -> bool:
    """Cells such as milk;bread, under a header without the mark, split into all sizes."""
    later = lines[len(lines) // 2 : -1]
    if len(later) < 4 or mark in lines[0] or '"' in "".join(later):
        return False
    return _evenness(later, mark) < 0.7 * len(later)


def _is_spaced(lines: Sequence[str]) -> bool:
    """Numbers with spaces between them, as `numpy.savetxt` writes."""
    whole = [line for line in lines[:-1] if line[0] != "#"] or lines
    sizes = {len(line.split()) for line in whole}
    return min(sizes, default=0) > 1 == len(sizes) and all(
        map(_SPACED.fullmatch, whole[1:] or whole)
    )


def _may_be_decimal_commas(lines: Sequence[str]) -> bool:
    body = lines[1:] if lines and not re.search("[,;\t|]", lines[0]) else lines
    return any("," in line for line in body) and all(map(_DECIMAL_COMMA.fullmatch, body))


def _row_reader(data: bytes, separator: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    return csv.reader(text, delimiter=separator, skipinitialspace=True)


def _read_head(data: bytes, separator: str, options: ReadOptions) -> tuple[list[Row], list[int]]:
    """The first rows, and how many lines lie before each row and after the last."""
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


def _line_start(data: bytes, line: int) -> int:
    """The position after this many lines."""
    ends = islice(re.finditer(rb"\r\n?|\n|\Z", data), line)
    return max((end.end() for end in ends), default=0)


def _checked_rows(data: bytes, separator: str, layout: Layout) -> Iterator[Row]:
    """The data rows, one by one. A ragged row is an error, since its cells may have shifted."""
    reader = _row_reader(data, separator)
    width = len(layout.names)
    for _ in islice(reader, layout.first_data_row):
        pass
    line = reader.line_num + 1
    for row in reader:
        if len(row) >= width and not "".join(row[width:]).strip():
            yield row[:width]
        elif len(row) == 1 and FOOTNOTE.match(row[0]):
            layout.notes.append(f"Skipped line {line:,}: {listed(row)}.")
        elif "".join(row).strip():
            raise ValueError(
                f"Line {line:,} has {counted(len(row), 'cell')}, but the table has "
                f"{counted(width, 'column')}: {listed([separator.join(row)])}. Mend the line, "
                f"or give the right {spelled('separator')} or {spelled('skip_rows')}."
            )
        line = reader.line_num + 1


def _check_last_quote(data: bytes, last_column: TextColumn) -> None:
    """A quote that opens in the last column and never closes swallows the remaining rows."""
    cell = cell_at(last_column, -1) if len(last_column) else ""
    if re.search("[\r\n]", cell.strip()) and data.endswith(b'"' + cell.encode()):
        line = len(data[: -len(cell.encode())].splitlines())
        raise ValueError(f"The quote that opens on line {line:,} is never closed. Mend the line.")
