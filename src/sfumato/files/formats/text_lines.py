"""A text file with a document on each line, in which a comma or a quote is only punctuation."""

import re
from statistics import median

import numpy as np
import pandas as pd

from sfumato.columns.column import ColumnReading
from sfumato.columns.private import n_words
from sfumato.columns.reading import ATTRIBUTE, Reading
from sfumato.columns.text.documents import SENTENCE_WORDS, TEXT_COLUMN
from sfumato.files.formats.dialect import (
    SEPARATORS,
    are_aligned,
    as_utf8,
    sample_lines,
    usual_width,
)
from sfumato.files.frame import row_jumps
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source
from sfumato.wording import counted, spelled

_HEAD_BYTES, _LINES_JUDGED, _CHARACTERS_JUDGED = 2**20, 50, 400
_EVEN = 0.7  # of a table's lines have one width. The others are titles and footnotes
_LINE_END = re.compile(r"\r\n?|\n")
_COLUMN_NAME = re.compile(r'"?\w+"?', re.ASCII)
_CELL_END = re.compile(r"[,;|](?! )|\t")  # in prose a blank follows


def holds_lines(source: Source, options: ReadOptions) -> bool:
    """Whether a .txt file is prose that no separator cuts into columns, with no header above."""
    is_told = options.separator or options.header_rows or options.transpose
    if is_told or set(options.text) - {TEXT_COLUMN}:
        return False
    if not source.name.lower().removesuffix(".gz").endswith(".txt"):
        return False
    head = source.read(_HEAD_BYTES)
    text = head.decode(options.encoding or "utf-8-sig", "ignore").replace("\0", "")
    lines = _LINE_END.split(text)[options.skip_rows or 0 :]
    lines = [line for line in lines if line.strip()][:_LINES_JUDGED]
    if not lines or (options.header_rows is None and _COLUMN_NAME.fullmatch(lines[0].strip())):
        return False
    if options.like and options.like.format == "lines":  # a few lines may look even by chance
        return not _CELL_END.search(lines[0]) or not _are_even(lines)
    lengths = [n_words(_CELL_END.sub("", line[:_CHARACTERS_JUDGED])) for line in lines]
    if median(lengths) < SENTENCE_WORDS or are_aligned(lines):
        return False
    return _are_sentences(lines) or not (_are_even(lines) or _are_even(sample_lines(head, options)))


def _are_sentences(lines: list[str]) -> bool:
    """However even their commas. A header may end in a question, but not in a full stop."""
    if all("," in line.split()[0] for line in lines):  # a first cell of one word
        return False
    ends = [line.rstrip()[-1] for line in lines]
    return ends[0] in ".!" and set(ends) <= set(".!?") and not any(map(_CELL_END.search, lines))


def _are_even(lines: list[str]) -> bool:
    """Sentences often have as many words as one another, but hardly all of them do."""
    n_even = max(usual_width(lines, mark)[1] for mark in SEPARATORS)
    is_spaced = usual_width(lines[1:], " ")[1] == len(lines) - 1
    return len(lines) > 1 and (n_even >= _EVEN * len(lines) or is_spaced)


def read(source: Source, options: ReadOptions) -> pd.DataFrame:
    data, encoding = as_utf8(source, options.encoding)
    lines = _LINE_END.split(str(data, "utf-8"))
    first = (options.skip_rows or 0) + (options.header_rows or 0)
    places = [place for place in range(first, len(lines)) if lines[place].strip()]
    if not places:
        raise ValueError(f"{source.name} has no line of text.")
    frame = pd.DataFrame({TEXT_COLUMN: pd.array([lines[place] for place in places], "string")})
    note = (
        f"Read {counted(len(places), 'document')}, one from each line that is not blank. If the "
        f"file is a table, give {spelled('format', 'csv')}."
    )
    frame.attrs[ATTRIBUTE] = Reading(
        {TEXT_COLUMN: ColumnReading("text")},
        source.name,
        "lines",
        encoding,
        notes=[note],
        row_jumps=row_jumps(np.array(places) + 1) if places[-1] >= len(places) else (),
        documents=[TEXT_COLUMN],
    ).to_json()
    return frame
