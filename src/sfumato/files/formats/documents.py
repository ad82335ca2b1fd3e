"""Documents as a table: a text file with one on each line, or a folder with one in each file."""

import os
import re
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from sfumato.columns.codebook import (
    TEXT_ENTRY,
    Codebook,
    Entry,
    FileInfo,
    Kind,
    Reason,
    attach_codebook,
)
from sfumato.columns.inputs.containers import SENTENCE_WORDS, TEXT_COLUMN
from sfumato.columns.notes import Note
from sfumato.columns.rules.private import n_words
from sfumato.files.formats.csv.dialect import (
    SEPARATORS,
    are_aligned,
    as_utf8,
    detect_encoding,
    sample_lines,
    usual_width,
)
from sfumato.files.frame import row_jumps
from sfumato.files.options import ReadOptions
from sfumato.files.pieces.folders import natural_order, text_files
from sfumato.files.source import Source
from sfumato.wording import counted, spelled

_HEAD_BYTES, _SAMPLE_LINES, _SAMPLE_CHARACTERS = 2**20, 50, 400
_MIN_EVEN_SHARE = 0.7  # of a table's lines have one width; the others are titles and footnotes
_LINE_END = re.compile(r"\r\n?|\n")
_COLUMN_NAME = re.compile(r'"?\w+"?', re.ASCII)
_CELL_END = re.compile(r"[,;|](?! )|\t")  # in prose a space follows
_FILE, _FOLDER = "file", "folder"


def holds_lines(source: Source, options: ReadOptions) -> bool:
    """Whether a .txt file is prose that no separator cuts into columns, with no header above."""
    is_declared_table = options.separator or options.header_rows or options.transpose
    if is_declared_table or set(options.text) - {TEXT_COLUMN}:
        return False
    if not source.name.lower().removesuffix(".gz").endswith(".txt"):
        return False
    head = source.read(_HEAD_BYTES)
    text = head.decode(options.encoding or "utf-8-sig", "ignore").replace("\0", "")
    lines = _LINE_END.split(text)[options.skip_rows or 0 :]
    lines = [line for line in lines if line.strip()][:_SAMPLE_LINES]
    if not lines or (options.header_rows is None and _COLUMN_NAME.fullmatch(lines[0].strip())):
        return False
    if options.like and options.like.file.format == "lines":  # a few lines may look even by chance
        return not _CELL_END.search(lines[0]) or not _are_even(lines)
    lengths = [n_words(_CELL_END.sub("", line[:_SAMPLE_CHARACTERS])) for line in lines]
    if median(lengths) < SENTENCE_WORDS or are_aligned(lines):
        return False
    return _are_sentences(lines) or not (_are_even(lines) or _are_even(sample_lines(head, options)))


def _are_sentences(lines: list[str]) -> bool:
    """Whether all lines end as sentences do. A header may end in "?", but not in a full stop."""
    if all("," in line.split()[0] for line in lines):  # a first cell of one word
        return False
    ends = [line.rstrip()[-1] for line in lines]
    return ends[0] in ".!" and set(ends) <= set(".!?") and not any(map(_CELL_END.search, lines))


def _are_even(lines: list[str]) -> bool:
    """Whether some separator gives most lines the same number of cells.

    For spaces it must be all lines, since many sentences have equally many words by chance.
    """
    n_even = max(usual_width(lines, mark)[1] for mark in SEPARATORS)
    is_spaced = usual_width(lines[1:], " ")[1] == len(lines) - 1
    return len(lines) > 1 and (n_even >= _MIN_EVEN_SHARE * len(lines) or is_spaced)


def read(source: Source, options: ReadOptions) -> pd.DataFrame:
    """A row for each line that is not blank. Commas and quotes are only punctuation."""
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
    jumps = row_jumps(np.array(places) + 1) if places[-1] >= len(places) else ()
    file = FileInfo(source.name, "lines", encoding, notes=[Note(note)], row_jumps=jumps)
    codebook = Codebook({TEXT_COLUMN: TEXT_ENTRY}, documents=[TEXT_COLUMN], file=file)
    return attach_codebook(frame, codebook)


def read_text_folder(location: Any, options: ReadOptions) -> pd.DataFrame:
    """A row for each text file, with its name, its subfolder and its text."""
    root = Path(location).expanduser().absolute()
    paths, others = text_files(root)
    paths.sort(key=natural_order)
    texts = {_relative_name(path, root): _read_text(path, options.encoding) for path in paths}
    notes = [Note(f"Read {counted(len(texts), 'text file')}, a row for each.")]
    if names := sorted({path.suffix or path.name for path in others}):
        passed_over = f"Passed over {counted(len(others), 'file')} of other kinds"
        notes.append(Note.quoting(passed_over + ": {0}.", names, most=5))
    if unread := [name for name, text in texts.items() if text is None]:
        notes.append(Note.quoting("Not text, and so empty: {0}.", unread, most=5))
    columns: dict[str, Any] = {_FILE: pd.array(list(texts), "string")}
    entries = {_FILE: TEXT_ENTRY._replace(reason=Reason.IDENTIFIER)}
    folders = pd.Categorical([name.rpartition("/")[0] or None for name in texts])
    if len(folders.categories) > 1:
        columns[_FOLDER] = folders
        entries[_FOLDER] = Entry(Kind.CATEGORY, folders.categories.tolist(), from_text=True)
    columns[TEXT_COLUMN] = pd.array(list(texts.values()), "string")
    entries[TEXT_COLUMN] = TEXT_ENTRY
    file = FileInfo(root.name, "text files", notes=notes)
    codebook = Codebook(entries, documents=[TEXT_COLUMN], file=file)
    return attach_codebook(pd.DataFrame(columns), codebook)


def _relative_name(path: Path, root: Path) -> str:
    return os.fsencode(path.relative_to(root).as_posix()).decode(errors="backslashreplace")


def _read_text(path: Path, encoding: str | None) -> str | None:
    """The file's text, with undecodable bytes replaced; None if the file is binary."""
    data = path.read_bytes()
    if data.isascii() and b"\0" not in data:
        return data.decode(encoding or "ascii", "replace")
    encoding = encoding or detect_encoding(data)
    return data.decode(encoding, "replace").removeprefix("\ufeff") if encoding else None
