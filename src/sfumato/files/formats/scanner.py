"""Compiled splitting of a large CSV file, straight into a byte a cell where cells repeat.

Arrow's parser alone takes as long as `pandas.read_csv`, before a single cell is judged.
"""

import math
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sfumato.arrays import starts_of
from sfumato.columns.text.distinct import CodedText, TextColumn
from sfumato.engines.jit import kernel
from sfumato.engines.threads import parallel_map, running

_QUOTE, _NEWLINE, _RETURN, _SPACE = b'"\n\r '
_MAX_LEVELS = 255
_PARTS = 8
_SLOT_BITS = 10
# Columns are walked in groups, a run of rows at a time, so that the cells stay in the cache.
_GROUP, _RUN = 128, 128
_MIX = np.uint64(0x9E3779B97F4A7C15)
_LAST_BYTES = np.array([2**64 - 2 ** (64 - 8 * size) for size in range(9)], dtype=np.uint64)


class _Split(NamedTuple):
    data: np.ndarray  # bytes
    words: np.ndarray  # the 8 bytes from each position, as one integer
    starts: np.ndarray  # of each row
    ends: np.ndarray  # rows x columns, from the row's start


def scan(data: bytes, start: int, separator: str, width: int) -> list[TextColumn] | None:
    """The columns of the UTF-8 rows from byte `start`, or None if any row is irregular."""
    if start >= len(data):
        return None
    if start < 8 or not data.endswith(b"\n"):  # a cell is read as the 8 bytes up to its end
        data, start = b"".join((bytes(8), memoryview(data)[start:], b"\n")), 8
    octets = np.frombuffer(data, np.uint8)
    words = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    # A quoted cell may hold a line end, and then no line is known to start a row.
    n_parts = 1 if data.find(b'"', start) >= 0 else _PARTS
    steps = np.linspace(start, len(data) - 1, n_parts + 1)[1:].astype(int).tolist()
    bounds = [start, *(data.index(b"\n", step) + 1 for step in steps)]
    with running():
        rows = _split_parts(octets, bounds, ord(separator), width)
    if rows is None:
        return None
    split = _Split(octets, words, *rows)
    size = math.ceil(width / max(2, math.ceil(width / _GROUP)))
    groups = [range(width)[first : first + size] for first in range(0, width, size)]
    with running():
        parts = parallel_map(partial(_read_group, data, split), groups)
    return [column for part in parts for column in part]


def _split_parts(
    data: np.ndarray, bounds: list[int], separator: int, width: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """The `starts` and `ends` of all rows, with the bytes between `bounds` split in parallel."""
    parts = list(pairwise(bounds))
    n_lines = parallel_map(lambda part: _count_lines(data[part[0] : part[1]]), parts)
    room = np.minimum(n_lines, np.diff(bounds) // width)
    firsts = starts_of(room)
    starts, ends = np.empty(firsts[-1], np.int64), np.empty((firsts[-1], width), np.uint32)

    def split(part: int) -> int:
        (begin, end), own = parts[part], slice(firsts[part], firsts[part + 1])
        return _split(data[:end], begin, separator, width, starts[own], ends[own].reshape(-1))

    n_rows = np.array(parallel_map(split, range(len(parts))))
    if n_rows.min() < 0 or not n_rows.any():
        return None
    if np.array_equal(n_rows[:-1], room[:-1]):
        return starts[: n_rows.sum()], ends[: n_rows.sum()]
    used = np.arange(len(starts)) < np.repeat(firsts[:-1] + n_rows, room)  # some lines were empty
    return starts[used], ends[used]


def _read_group(data: bytes, split: _Split, group: range) -> list[TextColumn]:
    n_rows, first, size = len(split.starts), group.start, len(group)
    codes = np.empty((size, n_rows), np.uint8)
    spans = np.empty((size, _MAX_LEVELS, 2), np.int64)
    n_levels = np.zeros(size, np.int64)
    slots, keys = np.zeros((size, 2**_SLOT_BITS), np.uint8), np.empty(spans.shape[:2], np.uint64)
    _encode(*split, first, codes, spans, n_levels, slots, keys)
    texts = iter(_read_text(split, first + np.flatnonzero(n_levels > _MAX_LEVELS)))
    columns: list[TextColumn] = []
    for place, count in enumerate(n_levels.tolist()):
        if count > _MAX_LEVELS:
            columns.append(next(texts))
        else:
            cells = (data[begin:end] for begin, end in spans[place, :count].tolist())
            columns.append(CodedText(list(map(_unquote, cells)), codes[place]))
    return columns


def _unquote(cell: bytes) -> str:
    return (cell[1:-1].replace(b'""', b'"') if cell[:1] == b'"' else cell).decode()


def _read_text(split: _Split, places: np.ndarray) -> list[pa.Array]:
    if not len(places):
        return []
    n_rows = len(split.starts)
    sizes = np.zeros(len(places), np.int64)
    _measure(split.ends, places, sizes)
    # The copy moves 8 bytes at a time, so each column gets that much slack.
    bounds = np.concatenate([[0], np.cumsum(sizes + 8)])
    text = np.empty(bounds[-1], np.uint8)
    text_words = np.ndarray((len(text) - 7,), "<u8", text.data, strides=(1,))
    offsets = np.zeros((len(places), n_rows + 1), np.int32 if sizes.max() < 2**31 else np.int64)
    _gather(*split, places, text, text_words, bounds, offsets)
    kind = pa.string() if offsets.dtype == np.int32 else pa.large_string()
    columns = []
    for place, begin in enumerate(bounds[:-1].tolist()):
        buffers = [None, pa.py_buffer(offsets[place]), pa.py_buffer(text[begin:])]
        columns.append(pa.Array.from_buffers(kind, n_rows, buffers))
    return columns


@kernel
def _count_lines(data: np.ndarray) -> int:
    count = 0
    for position in range(len(data)):
        count += data[position] == _NEWLINE
    return count


@kernel
def _split(
    data: np.ndarray, start: int, separator: int, width: int, starts: np.ndarray, ends: np.ndarray
) -> int:
    """Fill `starts` and `ends` and return the number of rows, or -1. `data` ends in a newline."""
    n_rows, row_start, position = 0, start, start
    n_cells = np.uint64(0)  # unsigned, which spares the test for a negative index
    while position < len(data):
        byte = data[np.uint64(position)]
        if n_cells >= np.uint64(len(ends)):  # there is no room for more than empty lines
            if byte not in (_NEWLINE, _RETURN) or position != row_start:
                return -1
            position += 1
            row_start = position
            continue
        ends[n_cells] = position - row_start
        n_cells += np.uint64(byte == separator)
        position += 1
        if byte > _QUOTE:
            continue
        if byte == _QUOTE:
            before = data[position - 2]
            if position - 1 == row_start or before == separator:
                position = _after_quoted(data, position, separator)
            elif before == _SPACE and _is_indented(data, position - 2, row_start, separator):
                position = -1
            if position < 0:
                return -1
        elif byte in (_NEWLINE, _RETURN):
            length = position - 1 - row_start
            if byte == _RETURN:
                if data[position] != _NEWLINE:
                    return -1
                position += 1
            if length:
                n_cells += np.uint64(1)
                starts[n_rows] = row_start
                n_rows += 1
                if n_cells != np.uint64(n_rows * width) or length >= 2**32:
                    return -1
            row_start = position
    return n_rows


@kernel
def _after_quoted(data: np.ndarray, position: int, separator: int) -> int:
    """The position after a cell's closing quote; -1 if there is none, or if text follows it."""
    while position < len(data) - 1:
        position += 1
        if data[position - 1] == _QUOTE:
            after = data[position]
            if after != _QUOTE:
                return position if after == separator or after in (_NEWLINE, _RETURN) else -1
            position += 1
    return -1


@kernel
def _is_indented(data: np.ndarray, position: int, row_start: int, separator: int) -> bool:
    while position >= row_start and data[position] == _SPACE:
        position -= 1
    return position < row_start or data[position] == separator


@kernel
def _touch(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, first_row: int, first: int, last: int
) -> int:
    """Load a run of rows into the cache with reads that overlap, which is a third faster.

    Callers return the sum, or the compiler would drop the reads.
    """
    total = 0
    rows = range(first_row, min(first_row + _RUN, len(starts)))
    for row in rows:
        for column in range(first, last, 16):
            total += ends[row, column]
        total += ends[row, last]
    for row in rows:
        for position in range(starts[row] + ends[row, first], starts[row] + ends[row, last], 64):
            total += data[position]
    return total


@kernel
def _encode(
    data: np.ndarray,
    words: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    first: int,
    codes: np.ndarray,
    spans: np.ndarray,
    n_levels: np.ndarray,
    slots: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Number each column's distinct cells by open addressing, until it has too many."""
    size, n_rows = codes.shape
    touched = 0
    for first_row in range(0, n_rows, _RUN):
        touched += _touch(data, starts, ends, first_row, first, first + size - 1)
        for place in range(size):
            column, count = np.uint64(first + place), n_levels[place]
            for row in range(np.uint64(first_row), np.uint64(min(first_row + _RUN, n_rows))):
                if count > _MAX_LEVELS:
                    break
                end = starts[row] + ends[row, column]
                begin = starts[row] + (ends[row, column - np.uint64(1)] + 1 if column else 0)
                length = end - begin
                key = words[np.uint64(end - 8)] & _LAST_BYTES[np.uint64(min(length, 8))]
                for position in range(begin, end - 8, 8):
                    key = key * _MIX + words[position]
                slot = (key * _MIX) >> np.uint64(64 - _SLOT_BITS)
                while slots[place, slot]:
                    level = np.uint64(slots[place, slot] - 1)
                    known = spans[place, level, 0]
                    same = keys[place, level] == key and spans[place, level, 1] - known == length
                    for shift in range(0, length - 8 if same else 0, 8):
                        same &= words[begin + shift] == words[known + shift]
                    if same:
                        break
                    slot = (slot + np.uint64(1)) & np.uint64(2**_SLOT_BITS - 1)
                else:
                    level = np.uint64(count)
                    count += 1
                    if count <= _MAX_LEVELS:
                        slots[place, slot], keys[place, level] = count, key
                        spans[place, level, 0], spans[place, level, 1] = begin, end
                codes[place, row] = level
            n_levels[place] = count
    return touched


@kernel
def _measure(ends: np.ndarray, columns: np.ndarray, sizes: np.ndarray) -> None:
    for row in range(len(ends)):
        for place in range(len(columns)):
            column = columns[place]
            sizes[place] += np.int64(ends[row, column]) - (
                ends[row, column - 1] + 1 if column else 0
            )


@kernel
def _gather(
    data: np.ndarray,
    words: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    columns: np.ndarray,
    text: np.ndarray,
    text_words: np.ndarray,
    bounds: np.ndarray,
    offsets: np.ndarray,
) -> int:
    """Copy each column's cells end to end, unquoted, as Arrow holds text."""
    touched = 0
    for first_row in range(0, len(starts), _RUN):
        touched += _touch(data, starts, ends, first_row, columns[0], columns[-1])
        for place in range(len(columns)):
            column, base, size = columns[place], bounds[place], np.int64(offsets[place, first_row])
            for row in range(np.uint64(first_row), np.uint64(min(first_row + _RUN, len(starts)))):
                end = starts[row] + ends[row, column]
                begin = starts[row] + (ends[row, column - 1] + 1 if column else 0)
                is_quoted = data[np.uint64(begin)] == _QUOTE
                if is_quoted or begin + (end - begin) // 8 * 8 >= len(words):
                    begin, end = begin + is_quoted, end - is_quoted
                    while begin < end:
                        text[base + size] = data[begin]
                        size += 1
                        begin += 2 if is_quoted and data[begin] == _QUOTE else 1
                else:
                    for shift in range(0, end - begin, 8):
                        text_words[np.uint64(base + size + shift)] = words[np.uint64(begin + shift)]
                    size += end - begin
                offsets[place, row + np.uint64(1)] = size
    return touched
