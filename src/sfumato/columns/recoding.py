"""Cells that stand for another value, or for none. Training rows and new rows both pass here."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.encoding.vocabulary import loosely
from sfumato.columns.inputs.genotypes import unpacked

# For one column, from a cell's value to what it means. None is a gap, on either side.
Recode = dict[Any, Any]


def cells_of(series: pd.Series) -> Any:
    """A NumPy array where that is what the series holds, else its extension array."""
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def holds(cells: Any, values: Collection[Any]) -> Array:
    """Whether each cell is one of `values`, however a program spelled it. None is a gap."""
    cells = cells_of(cells) if isinstance(cells, pd.Series) else cells
    wanted = {value if value is None else loosely(value) for value in values}
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iuf":
        found = cells != cells if None in wanted else np.zeros(len(cells), bool)
        for number in (value for value in wanted if isinstance(value, float)):
            found |= cells == number
        return found
    if isinstance(cells, pd.Categorical):
        codes, levels = cells.codes, cells.categories
    else:
        codes, levels = pd.factorize(cells)
    keys = (None if (key := loosely(level)) == "" else key for level in levels.tolist())
    return np.array([key in wanted for key in (*keys, None)])[codes]


def recoded(table: Any, recodes: Mapping[int, Recode]) -> Any:
    """A frame or an array with the columns at these positions recoded. `table` is not changed."""
    if not recodes:
        return table
    if isinstance(table, np.ndarray) and not any(any(own.values()) for own in recodes.values()):
        return _array_with_gaps(table, recodes, np.promote_types(table.dtype, np.float32))
    frame = pd.DataFrame(unpacked(table), copy=False)
    frame, recodes = _with_gaps_in_numbers(frame, recodes)
    columns = frame.take(list(recodes), axis=1).items()
    changed = {
        position: meant
        for position, (_, cells) in zip(recodes, columns, strict=True)
        if (meant := recoded_column(cells_of(cells), recodes[position])) is not None
    }
    return with_columns(frame, changed)


def recoded_column(cells: Any, recode: Recode) -> Any:
    """None if no cell changes."""
    if any(meaning is not None for meaning in recode.values()):
        codes, levels = pd.factorize(cells)
        by_key = {loosely(value): meaning for value, meaning in recode.items()}
        by_key[""] = recode.get(None)
        meanings = [by_key.get(loosely(level), level) for level in [*levels.tolist(), ""]]
        return pd.Categorical(meanings).take(codes)
    return with_gaps(cells, gaps) if (gaps := holds(cells, recode)).any() else None


def with_gaps(cells: Any, rows: Array) -> Any:
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf":
        return np.where(rows, np.nan, cells)
    return cells_of(pd.Series(cells, copy=False).mask(rows))


def _with_gaps_in_numbers(
    frame: pd.DataFrame, recodes: Mapping[int, Recode]
) -> tuple[pd.DataFrame, Mapping[int, Recode]]:
    """Plain numbers are recoded a dtype at a time. Returns the recodes that are left, too."""
    dtypes, left = frame.dtypes.tolist(), {}
    by_dtype: dict[Any, dict[int, Recode]] = defaultdict(dict)
    for position, recode in recodes.items():
        is_plain = isinstance(dtype := dtypes[position], np.dtype) and dtype.kind in "iuf"
        if is_plain and all(meaning is None for meaning in recode.values()):
            by_dtype[dtype][position] = recode
        else:
            left[position] = recode
    for dtype, own in by_dtype.items():
        numbers = frame.take(list(own), axis=1).to_numpy()
        meant = _array_with_gaps(
            numbers, dict(enumerate(own.values())), np.result_type(dtype, np.nan)
        )
        frame = _replaced(frame, list(own), pd.DataFrame(meant, frame.index, copy=False))
    return frame, left


def _array_with_gaps(table: Array, recodes: Mapping[int, Recode], dtype: Any) -> Array:
    positions = defaultdict(list)
    for position, recode in recodes.items():
        for code in recode:
            positions[code].append(position)
    meant = table.astype(dtype)
    for code, own in positions.items():
        if code is not None and isinstance(number := loosely(code), float):
            is_coded = np.bincount(own, minlength=table.shape[1]) > 0
            np.copyto(meant, np.nan, where=(meant == number) & is_coded)
    return meant


def with_columns(frame: pd.DataFrame, changed: Mapping[int, Any]) -> pd.DataFrame:
    """A frame with other cells at these positions. Setting them one by one takes quadratic time."""
    if not changed:
        return frame
    return _replaced(frame, list(changed), pd.DataFrame(changed, frame.index, copy=False))


def _replaced(frame: pd.DataFrame, positions: list[int], others: pd.DataFrame) -> pd.DataFrame:
    kept = np.delete(np.arange(frame.shape[1]), positions)
    both = pd.concat([frame.take(kept, axis=1), others], axis=1) if len(kept) else others
    order = np.argsort(np.append(kept, positions))
    return both.take(order, axis=1).set_axis(frame.columns, axis=1)
