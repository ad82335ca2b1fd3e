"""Detect the encoding and the separator of a text table."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise

import chardet
import numpy as np

from sfumato.files.options import ReadOptions
from sfumato.files.source import Bytes, Source
from sfumato.wording import spelled

SEPARATORS = ",;\t|"
# What spreadsheets and databases write. A table has few accented letters, so with every code page
# to choose from, chardet takes a quarter of small cp1252 tables for something else.
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le"),
    *("utf-32", "utf-32-be", "utf-32-le"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))),  # Windows
    *("gb18030", "big5hkscs", "shift_jis_2004", "euc_jis_2004", "iso2022_jp_2", "euc_kr"),
    *("mac-roman", "cp850", "cp866", "koi8-r", "koi8-u", "iso8859-2", "iso8859-5", "iso8859-7"),
]
_SAMPLE_BYTES = 2**18
_SAMPLE_LINES, _MIN_ALIGNED_LINES = 50, 8
_MIN_PADDED_SHARE = 0.25  # of the lines of a fixed-width table
_QUOTED = re.compile(r'(?<![^,;|\s])"(?:[^"]|"")*+(?:"|\Z)')
_DECIMAL_COMMA = re.compile(r"-?\d+(,\d+)?")
_NUMBERS = re.compile(r"[-+\d.eE ]+")


def as_utf8(source: Source, encoding: str | None, lines_before: int = 0) -> tuple[Bytes, str]:
    """The text in UTF-8, and the encoding that it was in."""
    data = source.mapped()
    is_ascii = np.frombuffer(data, np.uint8).max() < 128  # then the first bytes are enough
    n_sampled = min(len(data), 2**16) if is_ascii else len(data)
    if encoding is None and is_ascii and b"\0" not in data[:n_sampled]:  # UTF-16 has NULs
        encoding = "ascii"
    encoding = encoding or detect_encoding(data[:n_sampled])
    if is_ascii and encoding == "ascii":
        return data, encoding
    if encoding is None:
        raise ValueError(
            f"{source.name} is not a table in a known format. If it is text, give "
            f"{spelled('encoding')}."
        )
    try:
        return str(data, encoding).removeprefix("\ufeff").encode(), encoding.lower()
    except UnicodeError as error:
        line = data[: getattr(error, "start", 0)].count(b"\n") + 1 + lines_before
        raise ValueError(
            f"Line {line:,} of {source.name} is not {encoding} text. Give the right "
            f"{spelled('encoding')}."
        ) from None


def detect_encoding(data: bytes) -> str | None:
    """The likeliest of `_ENCODINGS`, or None for binary data."""
    return chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]


def find_separator(lines: Sequence[str], options: ReadOptions) -> str:
    """The declared separator, or else the one that splits the sampled lines most evenly."""
    if options.separator:
        return options.separator
    if lines and (declared := re.fullmatch(r"sep=([ -~\t])", lines[0])):
        return declared[1]
    if _has_decimal_commas(lines, options):
        return ";"
    if not (candidates := _candidate_separators(lines)) and are_aligned(lines):
        raise ValueError(
            "The columns are lined up with blanks, but cells hold blanks too, or are empty. Save "
            f"the table as CSV. If it is one column, give {spelled('separator', ',')}."
        )
    first, *others = candidates or [","]
    if not others:
        return first
    from clevercsv import Detector  # slow to load

    dialect = Detector().detect("\n".join(lines)[: 2**13], delimiters=[first, *others])
    return dialect.delimiter if dialect is not None and dialect.delimiter else first


def line_start(data: Bytes, line: int) -> int:
    """The byte offset that follows this many lines."""
    ends = islice(re.finditer(rb"\r\n?|\n|\Z", data), line)
    return max((end.end() for end in ends), default=0)


def sample_lines(data: Bytes, options: ReadOptions) -> list[str]:
    """The first non-blank lines, with quoted cells emptied so that they hold no separator."""
    start = line_start(data, options.skip_rows or 0)
    end = data.find(b"\n", start + _SAMPLE_BYTES)
    text = data[start : end if end > 0 else None].decode("utf-8-sig", "ignore")
    text = re.sub(r'^"(sep=.)"|\0', r"\1", text)
    return [line for line in _QUOTED.sub('""', text).splitlines() if line.strip()][:_SAMPLE_LINES]


def usual_width(lines: Sequence[str], separator: str) -> tuple[int, int]:
    """The commonest number of cells in a line, other than 1, and how many lines have it."""
    sizes = Counter(len(line.split(None if separator == " " else separator)) for line in lines)
    del sizes[1]
    return max(sizes.items(), key=lambda pair: pair[::-1], default=(1, 0))


def are_aligned(lines: Sequence[str]) -> bool:
    """Whether the lines look fixed-width: one position is always a space, next to padding."""
    if len(lines) < _MIN_ALIGNED_LINES or not any("  " in line for line in lines):
        return False
    first = max(len(line) - len(line.lstrip()) for line in lines)
    inside = range(first, min(len(line.rstrip()) for line in lines))
    blank = [sum(line[index] == " " for line in lines) / len(lines) for index in inside]
    return any(max(pair) == 1 and _MIN_PADDED_SHARE <= min(pair) < 1 for pair in pairwise(blank))


def _candidate_separators(lines: Sequence[str]) -> list[str]:
    """The separators that give the most lines the same number of cells.

    CleverCSV only breaks ties among these. Given a free choice, it takes the bar in a genotype such
    as 0|1, or the semicolon in a single column of lists such as milk;bread.
    """
    n_even = {
        mark: usual_width(lines, mark)[1] for mark in SEPARATORS if _could_separate(lines, mark)
    }
    most_even = max(n_even.values(), default=0)
    rows = [line for line in lines if line[0] != "#"]
    if most_even < len(rows) and _is_space_separated(rows):
        return [" "]
    return [mark for mark in n_even if n_even[mark] == most_even]


def _could_separate(lines: Sequence[str], mark: str) -> bool:
    """Whether `mark` is in the first line, or evenly splits the lines below the titles."""
    marked = [index for index, line in enumerate(lines) if mark in line]
    if not marked or marked[0] == 0:
        return bool(marked)
    rows = lines[(marked[-1] + 1) // 2 : max(marked[-1] + 1, len(lines) - 4)]
    return len(marked) > 1 and usual_width(rows, mark)[1] >= 0.7 * len(rows)


def _is_space_separated(rows: Sequence[str]) -> bool:
    """Whether spaces separate the cells.

    Two words in every line may be names or dates, so it takes two numbers or three words.
    """
    body = rows[1:] or rows
    width, n_even = usual_width(body, " ")
    fits_header = len(rows[0].split()) in (width, max(width - 1, 2))  # R's row names have no header
    is_even = n_even == len(body) and fits_header and not re.search("[,;|\t] |\t", rows[0])
    return is_even and (width > 2 or all(map(_NUMBERS.fullmatch, body)))


def _has_decimal_commas(lines: Sequence[str], options: ReadOptions) -> bool:
    """Whether this is one column of numbers such as 1,5. Raises if the options do not say."""
    body = lines[1:] if lines and not re.search("[,;\t|]", lines[0]) else lines
    example = next((line for line in body if "," in line), None)
    if example is None or not all(map(_DECIMAL_COMMA.fullmatch, body)):
        return False
    if options.decimal is None and options.like is None:
        raise ValueError(
            f"A line such as {example!r} is either one number or two columns. Give "
            f"{spelled('decimal', ',')} for one, or {spelled('separator', ',')} for two."
        )
    return options.decimal == "," or (options.like is not None and len(options.like.entries) == 1)
