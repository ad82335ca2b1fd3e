"""Giving answers the labels of a user's codebook. Answers with one label are merged by that."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sfumato.columns.encoding.packing import as_label
from sfumato.columns.encoding.vocabulary import loosely
from sfumato.columns.parsing.cells import CodedText, TextColumn
from sfumato.columns.parsing.lists import TAGS, is_list, tags_in
from sfumato.columns.parsing.marks import spelling_key, tidy


def as_text(value: Any) -> str:
    """A cell as it stands in a codebook, where 1.0 is 1."""
    return value if isinstance(value, str) else str(as_label(value))


def answer_key(text: str) -> Any:
    """What the spellings of one answer share. A spreadsheet's apostrophe is no part of it."""
    return loosely(spelling_key(text).removeprefix("'"))


def relabelled(cells: Any, relabel: Mapping[str, str], separator: str | None = None) -> Any:
    """A frame's column as text, with its answers relabelled. With a `separator`, each option."""
    codes, values = pd.factorize(pd.Series(cells, copy=False))
    rename = _renamer(relabel, separator)
    texts = [rename(as_text(value)) for value in values.tolist()]
    return np.array([*texts, None], object)[codes]


def relabelled_text(
    column: TextColumn, relabel: Mapping[str, str], separator: str | None = None
) -> TextColumn:
    """`relabelled` for a column of a file."""
    if isinstance(column, CodedText):
        return CodedText(list(map(_renamer(relabel, separator), column.labels)), column.codes)
    return pa.array(relabelled(column.to_pandas(), relabel, separator), pa.string()).fill_null("")


def _renamer(relabel: Mapping[str, str], separator: str | None) -> Callable[[str], str]:
    # A label stays as it is, so that relabelling twice changes nothing more.
    exact = {label: label for label in relabel.values() if label} | dict(relabel)
    loose = {answer_key(answer): label for answer, label in exact.items()}

    def rename(text: str) -> str:
        return exact.get(tidy(text), loose.get(answer_key(text), text))

    if separator is None or not exact:
        return rename
    if separator == TAGS:
        return lambda text: (
            json.dumps([*filter(None, map(rename, tags_in(text)))]) if is_list(text) else text
        )
    # An option may hold the separator, so the longest is looked for first.
    options = "|".join(map(re.escape, sorted(exact, key=len, reverse=True)))
    between = f"[{re.escape(separator)};|,]"
    option = re.compile(rf"(^|{between})\s*({options})\s*?(?={between}|$)", re.IGNORECASE)
    return lambda text: option.sub(lambda match: match[1] + rename(match[2]), tidy(text))
