"""Word counts that were saved as a dense table, read as the sparse matrix that they are."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from sfumato.arrays import Array, spans
from sfumato.columns.description import Columns
from sfumato.columns.inputs import describe_column
from sfumato.columns.options import Declared, Options
from sfumato.columns.parsing import Kind
from sfumato.columns.profile import Profile

_LEAST_TERMS = 500
_MOST_FILLED = 0.1
_ROWS_JUDGED, _CELLS_AT_A_TIME = 256, 2**22


def before_counting(options: Options) -> Options:
    """The options for the dense schema, which says what columns there are to count."""
    return replace(options, scale=None) if options.scale == "tfidf" else options


def are_counts(
    dense: Columns, profile: Profile, options: Options, tally: Callable[[], Array]
) -> bool:
    """Whether tf-idf was asked for, or is the default and the table plainly holds word counts.

    `tally` gives `tally_cells` of the whole table, and is called only if it must be.
    """
    used = dense.used
    others = used[dense.kinds[used] != Kind.NUMBER]
    if options.scale == "tfidf" and len(others):
        raise ValueError(
            f'scale="tfidf" needs counts, but {describe_column(dense.names, others[0])} holds no '
            "numbers. Leave it out with ignore."
        )
    if options.scale != "auto" or options.sparse_scale != "tfidf":
        return options.scale == "tfidf"
    if len(used) < _LEAST_TERMS or len(others) or dense.has_gaps or profile.low[used].min() < 0:
        return False
    n_cells, n_filled, n_fractions = tally()
    return bool(n_filled <= _MOST_FILLED * n_cells and not n_fractions)


def tally_cells(table: pd.DataFrame | Array, used: Array) -> Array:
    """Among evenly spaced rows: the number of cells, of those above 0, and of those not whole."""
    cells = _numbers(table, slice(None, None, len(table) // _ROWS_JUDGED + 1), used)
    return np.array([cells.size, np.count_nonzero(cells), np.count_nonzero(cells % 1)])


def as_numbers(declared: Declared) -> Declared:
    """Columns that were declared as levels are left out by now."""
    return replace(declared, nominal=np.zeros_like(declared.nominal), orders={})


def with_dense_columns(schema: Columns, dense: Columns) -> Columns:
    """The schema of the counts, with the table's names and its account of the other columns."""
    used = dense.reasons == 0
    return replace(
        schema, names=dense.names, kinds=dense.kinds, vocabulary=dense.vocabulary,
        reasons=np.where(used, schema.reasons, dense.reasons),
        centre=np.where(used, 0, dense.centre), float32_input=dense.float32_input,
    )  # fmt: skip


def as_counts(
    table: pd.DataFrame | Array, schema: Columns, sources: Array | None = None
) -> sparse.csr_array:
    """The columns in use, which stand at `sources` in `table`, in the schema's own positions."""
    columns, names = schema.used, schema.names
    sources = columns if sources is None else sources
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
    return sparse.csr_array((own.data, positions, own.indptr), (len(table), schema.n_columns))


def _numbers(table: pd.DataFrame | Array, rows: slice, sources: Array) -> Array:
    if isinstance(table, pd.DataFrame):
        return table.iloc[rows, sources].to_numpy(np.float64, na_value=np.nan)
    return table[rows][:, sources].astype(np.promote_types(table.dtype, np.float32))
