"""Cells that hold a list, as Python, JSON or NumPy print one: tags, or a vector of numbers."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array

# These stand in place of the separator of a `MultiSelect`.
TAGS, VECTOR = "[tags]", "[vector]"

_ITEM = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,\s][^,]*)""")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\(.)")
_NO_VALUE = "None", "null"


def is_list(cell: Any) -> bool:
    """Whether a cell is one pair of square brackets with no other pair inside.

    `[1,]` is no list, but how R names the row of a matrix.
    """
    is_bracketed = isinstance(cell, str) and cell[:1] + cell[-1:] == "[]"
    return is_bracketed and cell[1] not in "[{(" and cell[-2] != ","


def tags_in(cell: str) -> list[str]:
    """The items of a list, with or without quotes. A cell without brackets is a list too."""
    items = _ITEM.findall(cell[1:-1] if is_list(cell) else cell)
    return [
        _ESCAPE.sub(_unescaped, single or double or bare)
        for single, double, bare in items
        if bare not in _NO_VALUE
    ]


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else escape[2]


def numbers_in(cell: str) -> Array | None:
    """The numbers in a list, or None if it holds anything else."""
    for word in _NO_VALUE:
        cell = cell.replace(word, "nan")
    try:
        return np.array(cell.strip("[]").replace(",", " ").split(), float)
    except ValueError:
        return None


def split_vectors(cells: Any, columns: Sequence[str]) -> dict[str, Array]:
    """A column for each place in the vectors. A cell without a vector is missing."""
    codes, distinct = pd.factorize(pd.Series(cells, copy=False))
    vectors = np.full((len(distinct) + 1, len(columns)), np.nan)  # the last row is for blanks
    for row, cell in enumerate(distinct.tolist()):
        if not is_list(cell) or cell == "[]":
            continue
        if (numbers := numbers_in(cell)) is None or len(numbers) != len(columns):
            raise ValueError(
                f"Expected a list of {len(columns):,} numbers for the columns {columns[0]!r} to "
                f"{columns[-1]!r}, but a cell holds {cell[:40]!r}. Give all lists that length."
            )
        vectors[row] = numbers
    return dict(zip(columns, vectors.T[:, codes], strict=True))
