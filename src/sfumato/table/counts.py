"""Word counts that were saved as a dense table, read as the sparse matrix that they are."""

import numpy as np
import pandas as pd
from scipy import sparse

from sfumato.arrays import Array, spans
from sfumato.table.cells import Kind
from sfumato.table.inputs import Names, describe_column
from sfumato.table.profile import Profile

_LEAST_TERMS = 500
_MOST_FILLED = 0.1
_ROWS_JUDGED, _CELLS_AT_A_TIME = 256, 2**22


def looks_like_counts(table: pd.DataFrame | Array, profile: Profile, used: Array) -> bool:
    """Whether the columns `used` are many, whole, never negative or missing, and mostly zero."""
    if len(used) < _LEAST_TERMS or np.any(profile.kinds[used] != Kind.NUMBER):
        return False
    if (
        profile.low[used].min() < 0
        or profile.observed[used].min() < 0.999999 * profile.total_weight
    ):
        return False
    cells = _numbers(table, slice(None, None, -(-len(table) // _ROWS_JUDGED)), used)
    return bool(np.mean(cells != 0) <= _MOST_FILLED and not np.any(cells % 1))


def as_counts(
    table: pd.DataFrame | Array, columns: Array, sources: Array, n_columns: int, names: Names
) -> sparse.csr_array:
    """A matrix `n_columns` wide, whose `columns` stand at positions `sources` of `table`."""
    try:
        batches = spans(len(table), _CELLS_AT_A_TIME // len(columns))
        own = sparse.vstack([sparse.csr_array(_numbers(table, rows, sources)) for rows in batches])
    except (TypeError, ValueError) as error:
        is_text = [dtype.kind not in "biuf" for dtype in pd.DataFrame(table).dtypes.iloc[sources]]
        raise ValueError(
            f"Counts must be numbers, but {describe_column(names, columns[np.argmax(is_text)])} "
            f"is not ({error}). Mend it, or leave it out with ignore."
        ) from None
    positions = columns.astype(own.indices.dtype)[own.indices]
    return sparse.csr_array((own.data, positions, own.indptr), (len(table), n_columns))


def _numbers(table: pd.DataFrame | Array, rows: slice, sources: Array) -> Array:
    if isinstance(table, pd.DataFrame):
        return table.iloc[rows, sources].to_numpy(np.float64, na_value=np.nan)
    return table[rows][:, sources].astype(np.promote_types(table.dtype, np.float32))
