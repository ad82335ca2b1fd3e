"""A folder of text files as a table: each file's name, its subfolder and its text."""

import os
from pathlib import Path
from typing import Any

import chardet
import pandas as pd

from sfumato.columns.column import ColumnReading
from sfumato.columns.reading import ATTRIBUTE, Reading
from sfumato.columns.text.documents import TEXT_COLUMN
from sfumato.files.listing import natural_order, text_files
from sfumato.files.options import ReadOptions
from sfumato.wording import counted, listed

_FILE, _FOLDER = "file", "folder"


def read_text_folder(location: Any, options: ReadOptions) -> pd.DataFrame:
    root = Path(location).expanduser().absolute()
    paths, others = text_files(root)
    paths.sort(key=natural_order)
    texts = {_name_of(path, root): _text_of(path, options.encoding) for path in paths}
    notes = [f"Read {counted(len(texts), 'text file')}, a row for each."]
    if names := sorted({path.suffix or path.name for path in others}):
        notes.append(f"Passed over {counted(len(others), 'file')} of other kinds: {listed(names)}.")
    if unread := [name for name, text in texts.items() if text is None]:
        notes.append(f"Not text, and so empty: {listed(unread)}.")
    columns: dict[str, Any] = {_FILE: pd.array(list(texts), "string")}
    readings = {_FILE: ColumnReading("text")}
    folders = pd.Categorical([name.rpartition("/")[0] or None for name in texts])
    if len(folders.categories) > 1:
        columns[_FOLDER] = folders
        readings[_FOLDER] = ColumnReading("category", folders.categories.tolist())
    columns[TEXT_COLUMN] = pd.array(list(texts.values()), "string")
    readings[TEXT_COLUMN] = ColumnReading("text")
    frame = pd.DataFrame(columns)
    frame.attrs[ATTRIBUTE] = Reading(
        readings, root.name, "text files", notes=notes, ids=[_FILE], documents=[TEXT_COLUMN]
    ).to_json()
    return frame


def _name_of(path: Path, root: Path) -> str:
    return os.fsencode(path.relative_to(root).as_posix()).decode(errors="backslashreplace")


def _text_of(path: Path, encoding: str | None) -> str | None:
    """None if the bytes are no text. A stray one costs a word, and not the document."""
    data = path.read_bytes()
    if data.isascii() and b"\0" not in data:
        return data.decode(encoding or "ascii", "replace")
    encoding = encoding or chardet.detect(data)["encoding"]
    return data.decode(encoding, "replace").removeprefix("\ufeff") if encoding else None
