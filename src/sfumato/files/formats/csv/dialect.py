"""The encoding and the separator of a text table."""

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
_SAMPLE_BYTES = 2**18
_SAMPLE_LINES, _LEAST_ALIGNED = 50, 8
_PADDED = 0.25  # of the lines
_QUOTED = re.compile(r'(?<![^,;|\s])"(?:[^"]|"")*+(?:"|\Z)')
_DECIMAL_COMMA = re.compile(r"-?\d+(,\d+)?")
_PRINTABLE = re.compile(rb"[\t\n\r -~]*")
_NUMBERS = re.compile(r"[-+\d.eE ]+")


def as_utf8(source: Source, encoding: str | None, lines_before: int = 0) -> tuple[Bytes, str]:
    """The text in UTF-8, and the encoding that it was in."""
    data = source.mapped()
    is_ascii = np.frombuffer(data, np.uint8).max() < 128  # then no late accent can matter
    judged = min(len(data), 2**16) if is_ascii else len(data)
    if encoding is None and is_ascii and _PRINTABLE.fullmatch(data[:judged]):
        encoding = "ascii"  # the detector would load its models only to name the language
    encoding = encoding or chardet.detect(data[:judged], max_bytes=judged)["encoding"]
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


def line_start(data: Bytes, line: int) -> int:
    """The position after this many lines."""
    ends = islice(re.finditer(rb"\r\n?|\n|\Z", data), line)
    return max((end.end() for end in ends), default=0)


def sample_lines(data: Bytes, options: ReadOptions) -> list[str]:
    """The first rows, with the text between quotes taken out."""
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
    """Whether a blank runs down through all lines, with cells padded unevenly up to it."""
    if len(lines) < _LEAST_ALIGNED or not any("  " in line for line in lines):
        return False
    first = max(len(line) - len(line.lstrip()) for line in lines)
    inside = range(first, min(len(line.rstrip()) for line in lines))
    blank = [sum(line[place] == " " for line in lines) / len(lines) for place in inside]
    return any(max(pair) == 1 and _PADDED <= min(pair) < 1 for pair in pairwise(blank))


def find_separator(lines: Sequence[str], options: ReadOptions) -> str:
    if options.separator:
        return options.separator
    if lines and (declared := re.fullmatch(r"sep=([ -~\t])", lines[0])):
        return declared[1]
    if _has_decimal_commas(lines, options):
        return ";"
    if not (candidates := _candidates(lines)) and are_aligned(lines):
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


def _candidates(lines: Sequence[str]) -> list[str]:
    """The marks that split the most lines evenly.

    Offered every mark, the detector takes the bar in a genotype such as 0|1, or the semicolon in
    one column of lists such as milk;bread.
    """
    n_even = {mark: usual_width(lines, mark)[1] for mark in SEPARATORS if _splits(lines, mark)}
    most = max(n_even.values(), default=0)
    rows = [line for line in lines if line[0] != "#"]
    if most < len(rows) and _is_spaced(rows):
        return [" "]
    return [mark for mark in n_even if n_even[mark] == most]


def _splits(lines: Sequence[str], mark: str) -> bool:
    """Whether a mark is in the header, or splits the rows between titles and footnotes evenly."""
    marked = [place for place, line in enumerate(lines) if mark in line]
    if not marked or marked[0] == 0:
        return bool(marked)
    rows = lines[(marked[-1] + 1) // 2 : max(marked[-1] + 1, len(lines) - 4)]
    return len(marked) > 1 and usual_width(rows, mark)[1] >= 0.7 * len(rows)


def _is_spaced(rows: Sequence[str]) -> bool:
    """Two words in every line may be names or dates; two numbers, or three words, are cells."""
    body = rows[1:] or rows
    width, n_even = usual_width(body, " ")
    fits_header = len(rows[0].split()) in (width, max(width - 1, 2))  # R names no row names
    is_even = n_even == len(body) and fits_header and not re.search("[,;|\t] |\t", rows[0])
    return is_even and (width > 2 or all(map(_NUMBERS.fullmatch, body)))


def _has_decimal_commas(lines: Sequence[str], options: ReadOptions) -> bool:
    """Whether this is one column of numbers such as 1,5. Only the user can know."""
    body = lines[1:] if lines and not re.search("[,;\t|]", lines[0]) else lines
    example = next((line for line in body if "," in line), None)
    if example is None or not all(map(_DECIMAL_COMMA.fullmatch, body)):
        return False
    if options.decimal is None and options.like is None:
        raise ValueError(
            f"A line such as {example!r} is either one number or two columns. Give "
            f"{spelled('decimal', ',')} for one, or {spelled('separator', ',')} for two."
        )
    return options.decimal == "," or (options.like is not None and len(options.like.columns) == 1)
