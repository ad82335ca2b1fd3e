"""Tell quoted cells that span several lines from stray quotes.

To a CSV parser a stray quote also opens a cell, which then silently swallows the following rows.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sfumato.files.source import Bytes

_QUOTED_CELL = re.compile(rb'"(?:[^"]++|"")*+("?)')
_ONE_LINE_CELL = re.compile(rb'"[^"\r\n]*"')
_LINE_END = re.compile(rb"[\r\n]")
_MANY_SEPARATORS = 8  # so many do not match the table's width by chance


class QuotedCell(NamedTuple):
    indent: int  # where the spaces before it begin
    start: int  # at its opening quote
    end: int  # after its closing quote, or at the end of the text
    is_closed: bool


def repair_quotes(data: Bytes, separator: str, width: int, lines_before: int = 0) -> Bytes:
    """The text, rewritten if need be so that Arrow parses its quotes correctly.

    Spaces before an opening quote are removed. A stray quote raises a ValueError that names its
    line, except in tab-separated text, which is often written without quoting: there it is kept.
    """
    cells = list(_unusual_cells(data, separator))
    if stray := _first_stray(data, cells, separator, width):
        if separator != "\t":
            raise ValueError(_stray_quote_message(data, stray, lines_before))
        return _escape_stray_quotes(data)
    starts, stops = [0, *(cell.start for cell in cells)], [*(cell.indent for cell in cells), None]
    if starts[1:] == stops[:-1]:
        return data
    return b"".join(data[start:stop] for start, stop in zip(starts, stops, strict=True))


def ends_in_quotes(data: Bytes, separator: str) -> bool:
    """Whether the text ends inside a quoted cell."""
    return not all(cell.is_closed for cell in _unusual_cells(data, separator))


def _unusual_cells(
    data: Bytes, separator: str, include_prose: bool = False
) -> Iterator[QuotedCell]:
    """Yield the quoted cells that hold a line end, never close, or follow spaces.

    Unless `include_prose`, a cell is skipped if it reads as prose: a space follows every separator
    inside it, but not the separator after it.
    """
    if _has_only_usual_cells(data, separator):
        return
    mark = rb"\x%02x" % ord(separator)
    ends = mark + rb"\r\n"
    cells = rb'"(?:[^"\r\n]++|"")*+"'
    if not include_prose:
        cells += rb'|"(?:[^"%b]++|""|%b(?= ))*+"(?=%b(?! )|[\r\n]|\Z)' % (mark, mark, mark)
    # The third alternative is a quote within a cell, as in 12" pipe.
    usual = re.compile(rb'(?:[^"]++|(?<![^%b])(?:%b)|(?<=[^%b ])")*+' % (ends, cells, ends))
    position = 0
    while (match := usual.match(data, position)) and (start := match.end()) < len(data):
        indent, position = start, start + 1
        while separator != " " and data[indent - 1 : indent] == b" ":
            indent -= 1
        if data[indent - 1 : indent] in (b"", b"\r", b"\n", separator.encode()):
            cell = next(_QUOTED_CELL.finditer(data, start))
            position = cell.end()
            yield QuotedCell(indent, start, position, bool(cell[1]))


def _has_only_usual_cells(data: Bytes, separator: str) -> bool:
    """A quick check with Arrow's regex engine, which is much faster but gives no positions."""
    text = pa.py_buffer(data)[: data.rfind(b'"') + 1]
    ends = rf"\x{ord(separator):02x}\r\n"
    cell = rf'(?:(?:"[^"\r\n]*")+(?:[^"{ends}][^{ends}]*)?| *(?:[^ "{ends}][^{ends}]*)?)'
    offsets = pa.array([0, text.size], pa.int64()).buffers()[1]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, text])
    return pc.match_substring_regex(whole, rf"^{cell}(?:[{ends}]{cell})*$")[0].as_py()


def _first_stray(
    data: Bytes, cells: list[QuotedCell], separator: str, width: int
) -> QuotedCell | None:
    """The first of `cells` that seems to be opened by a stray quote, if any."""

    def scored(candidates: Iterable[QuotedCell]) -> Iterator[tuple[QuotedCell, int]]:
        for cell in candidates:
            if not cell.is_closed or _line_end(data, cell.start) < cell.end:
                yield cell, _stray_score(data, cell, separator.encode(), width)

    if not (suspects := [(cell, score) for cell, score in scored(cells) if score]):
        return None
    # If the file has real multi-line cells, a low score may be a coincidence.
    all_scored = scored(_unusual_cells(data, separator, include_prose=True))
    threshold = 1 if all(score for _, score in all_scored) else _MANY_SEPARATORS
    return next((cell for cell, score in suspects if score >= threshold), None)


def _line_end(data: Bytes, position: int) -> int:
    return end.start() if (end := _LINE_END.search(data, position)) else len(data)


def _stray_score(data: Bytes, cell: QuotedCell, separator: bytes, width: int) -> int:
    """How strongly a multi-line cell looks like swallowed rows; 0 if it does not.

    The score is the number of separators inside it, if its lines have the width of the table. A
    cell that is not closed properly scores `_MANY_SEPARATORS`.
    """
    after = data[cell.end : _line_end(data, cell.end)]
    if not cell.is_closed or after.lstrip(b" " * (separator != b" "))[:1] not in (b"", separator):
        return _MANY_SEPARATORS
    inside = data[cell.start + 1 : cell.end - 1]
    if not (n_separators := inside.count(separator)):
        return 0
    line_start = data.rfind(b"\n", 0, cell.start) + 1
    before = data[line_start : cell.start].rpartition(b"\r")[2]
    before, after = _ONE_LINE_CELL.sub(b"", before), _ONE_LINE_CELL.sub(b"", after)
    spaced = separator + b" "
    if 2 * inside.count(spaced) > n_separators and spaced not in before + after:
        return 0  # prose
    lines = list(filter(None, (before + inside + after).splitlines()))
    n_rows = sum(line.count(separator) == width - 1 for line in lines)
    begin_alike = len({line[:1].isdigit() for line in lines}) == 1
    is_table = n_rows > 0.8 * len(lines) and (begin_alike or n_separators >= _MANY_SEPARATORS)
    return n_separators if is_table else 0


def _stray_quote_message(data: Bytes, cell: QuotedCell, lines_before: int) -> str:
    first, last = (
        len(data[:end].splitlines()) + lines_before for end in (cell.start + 1, cell.end)
    )
    problem = f"takes in the rows down to line {last:,}" if cell.is_closed else "is never closed"
    return (
        f"The quote that opens on line {first:,} {problem}. Delete it or close it; a quote within "
        'a quoted cell is written twice, as in "a ""fine"" day".'
    )


def _escape_stray_quotes(data: Bytes) -> bytes:
    """Quote the tab-separated cells that begin with a quote, unless they are properly quoted."""
    stray = re.compile(rb'(?<![^\t\r\n]) *(?!"(?:[^"\t\r\n]|"")*+"(?![^\t\r\n]))("[^\t\r\n]*)')
    return stray.sub(lambda cell: b'"%b"' % cell[1].replace(b'"', b'""'), data)
