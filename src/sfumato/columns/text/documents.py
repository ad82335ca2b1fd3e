"""Documents in a list or a Series, and in the cells of a frame."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

TEXT_COLUMN = "text"
SENTENCE_WORDS = 4  # on average. A person's name is shorter


def are_texts(X: Any) -> bool:
    """Whether `X` is no table, but one run of strings, such as a list or a Series."""
    if isinstance(X, pd.Series | pd.Index) or (isinstance(X, np.ndarray) and X.ndim == 1):
        return X.dtype.kind in "OUT" and infer_dtype(np.asarray(X, object)) == "string"
    if isinstance(X, list | tuple):
        first = next((cell for cell in X if cell is not None and not isinstance(cell, float)), None)
        return isinstance(first, str) and are_texts(pd.Series(X, dtype=object))
    is_column = isinstance(X, pa.Array | pa.ChunkedArray) or nw.dependencies.is_into_series(X)
    return is_column and are_texts(np.asarray(X, object))


def framed(texts: Any) -> pd.DataFrame:
    """A run of strings as a table of one column, which keeps the name and index of a Series."""
    cells = texts if isinstance(texts, pd.Series) else pd.Series(list(texts), dtype=object)
    return cells.to_frame(cells.name if isinstance(cells.name, str) else TEXT_COLUMN)


def joined_texts(frame: pd.DataFrame, positions: Sequence[int]) -> pd.Series:
    """Each row's document, of which these columns hold the parts. A missing part is empty."""
    parts = [
        [cell if isinstance(cell, str) else "" for cell in frame.iloc[:, position].tolist()]
        for position in positions
    ]
    return pd.Series(list(map("\n".join, zip(*parts, strict=True))), dtype=object)
