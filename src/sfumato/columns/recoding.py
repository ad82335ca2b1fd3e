"""Cells that stand for another value, or for none. Training rows and new rows both pass here."""

from typing import Any

import pandas as pd

# For one column, from a cell's value to what it means. None is a gap, on either side.
Recode = dict[Any, Any]


def recoded(table: Any, recodes: dict[int, Recode]) -> Any:
    """A frame or an array with the columns at these positions recoded. `table` is not changed."""
    if not recodes:
        return table
    frame = pd.DataFrame(table, copy=False).copy(deep=False)
    for position, recode in recodes.items():
        cells = meant = frame.iloc[:, position]
        for value, meaning in recode.items():
            holds = cells.isna() if value is None else cells.isin([value])
            meant = (
                meant.mask(holds) if meaning is None else meant.astype(object).mask(holds, meaning)
            )
        frame.isetitem(position, meant.array)
    return frame
