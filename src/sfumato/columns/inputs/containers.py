"""The supported input types, converted to a pandas frame, an array or a CSR matrix."""

import sys
from collections.abc import Hashable, Iterable, Sequence
from os import PathLike
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_scalar
from scipy import sparse

from sfumato.arrays import Array
from sfumato.columns.inputs.genotypes import unpacked
from sfumato.columns.inputs.items import ItemTable
from sfumato.wording import listed

Table: TypeAlias = pd.DataFrame | Array | sparse.csr_array
Names = Sequence[Hashable] | None

MAX_COLUMNS = 20_000_000
NO_WEIGHT = "Every sample_weight is zero. Give at least one row a positive weight."

_LISTS = list, np.ndarray, set, frozenset  # a tuple is hashable, and serves as a label
_NESTING = np.object_, list  # the `type` of NumPy's objects, and of Arrow's lists

TEXT_COLUMN = "text"
SENTENCE_WORDS = 4  # on average. A person's name is shorter


def is_lazy(X: Any) -> bool:
    """Whether `X` is a Dask collection."""
    return hasattr(type(X), "__dask_graph__")


def refuse_lazy(X: Any) -> None:
    if is_lazy(X):
        raise ValueError(
            "This method needs all rows in memory at once, so it cannot be distributed over a "
            "Dask collection. Pass X.compute() or a sample, or use WeightedKernelFCM or another "
            "method with prototypes, and a kernel that is not precomputed."
        )


def as_table(X: Any) -> Table:
    """`X` as a frame, a 2-D array of numbers or a CSR array. Nothing is copied without need."""
    refuse_lazy(X)
    X = X.matrix if isinstance(X, ItemTable) else X
    X = _cells_by_genes(X) if is_anndata(X) else on_host(unpacked(X))
    if not isinstance(X, pd.DataFrame | np.ndarray) and nw.dependencies.is_into_dataframe(X):
        X = nw.from_native(X, eager_only=True).to_pandas()
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(X.mask, np.nan if X.dtype.kind in "biuf" else None, X.data)  # type: ignore[arg-type]
    if isinstance(X, pd.DataFrame):
        table = _with_lists_as_text(X)
    elif sparse.issparse(X):
        table = _as_csr(X)
    else:
        table = _as_array_or_frame(X)
    n_columns = table.shape[1]
    if n_columns == 0:
        raise ValueError(
            f"Found 0 feature(s) (shape={table.shape}) while a minimum of 1 is required. "
            "Pass a table with at least one column."
        )
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"The table has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}.")
    return table


def _with_lists_as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Cells that hold lists, as a CSV file has them, so that one rule reads both."""
    given, dtypes = frame, enumerate(frame.dtypes.tolist())
    positions = [at for at, dtype in dtypes if dtype.kind == "O" and dtype.type in _NESTING]
    first_row = frame.iloc[:1].take(positions, axis=1).to_numpy(object).ravel() if positions else ()
    for position, first_cell in zip(positions, first_row, strict=False):
        if isinstance(first_cell, str):  # spares most columns a closer look
            continue
        cells = given.iloc[:, position]
        first = next((cell for cell in cells if not (is_scalar(cell) and pd.isna(cell))), None)
        if isinstance(first, _LISTS):
            frame = frame.copy(deep=False) if frame is given else frame
            frame.isetitem(position, np.array(list(map(_list_as_text, cells)), object))
    return frame


def _list_as_text(cell: Any) -> Any:
    if not isinstance(cell, _LISTS):
        return cell
    items = sorted(cell, key=str) if isinstance(cell, set | frozenset) else cell
    return str([item.item() if isinstance(item, np.generic) else item for item in items])


def is_anndata(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("anndata"), "AnnData", ()))


def _cells_by_genes(annotated: Any) -> Any:
    if (X := annotated.X) is None:
        raise ValueError(
            "This AnnData has no X. Set it to the layer to cluster, as in "
            f"adata.X = adata.layers['counts']; its layers are: {listed([*annotated.layers])}."
        )
    if hasattr(X, "to_memory"):  # sparse, in a file
        X = X.to_memory()
    X = X.compute() if is_lazy(X) else X
    if sparse.issparse(X):
        return X
    return pd.DataFrame(np.asarray(X), row_names_of(annotated), gene_names(annotated), copy=False)


def gene_names(X: Any) -> list[Any]:
    """Symbols repeat in most references. They are numbered as `var_names_make_unique` does."""
    from anndata.utils import make_index_unique

    return make_index_unique(X.var_names.astype(object)).tolist()


def row_names_of(X: Any) -> pd.Index | None:
    """An AnnData's `obs_names`, as an index named "cell"; an `ItemTable`'s IDs; else None."""
    if isinstance(X, ItemTable):
        return None if X.index.name is None else X.index
    return X.obs_names.rename("cell") if is_anndata(X) else None


def on_host(X: Any) -> Any:
    """A PyTorch tensor as a NumPy or SciPy array. Anything else passes unchanged."""
    torch: Any = sys.modules.get("torch")
    if torch is None or not isinstance(X, torch.Tensor):
        return X
    X = X.detach().cpu()
    X = X.float() if X.is_floating_point() and X.itemsize < 4 else X  # NumPy has no bfloat16
    if X.layout == torch.strided:
        return X.numpy()
    X = X.to_sparse_coo().coalesce()
    return sparse.coo_array((X.values().numpy(), tuple(X.indices().numpy())), tuple(X.shape))


def _checked(X: Any, **options: Any) -> Any:
    from sklearn.utils import check_array  # `sfumato inspect` need not load it for a table

    return check_array(
        X, ensure_all_finite=False, ensure_min_samples=0, ensure_min_features=0, **options
    )


def _as_csr(X: Any) -> sparse.csr_array:
    table = sparse.csr_array(_checked(X, accept_sparse="csr", dtype=None))
    if not within_bounds(table):
        raise ValueError("The sparse matrix is damaged: an index lies outside its shape.")
    if not table.has_canonical_format:
        table = table.copy()
        table.sum_duplicates()
    return table


def within_bounds(table: sparse.csr_array) -> bool:
    """Whether all indices are valid. SciPy does not check this, and the kernels rely on it."""
    rising = bool(np.all(np.diff(table.indptr) >= 0))
    unsigned = table.indices.view(f"u{table.indices.itemsize}")
    return rising and (not table.nnz or unsigned.max() < table.shape[1])


def _as_array_or_frame(X: Any) -> Table:
    if isinstance(X, str | PathLike):
        raise ValueError(f"Expected a table, not a path. Pass sfumato.read_table({str(X)!r}).")
    if isinstance(X, np.ndarray):
        X = np.asarray(X)  # a matrix or a memory map as a plain array
    if isinstance(X, list | tuple):
        plain = np.array(X)  # turns the numbers of a mixed row into text
        X = plain if plain.dtype.kind in "biufc" else np.array(X, dtype=object)
    is_ready = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind != "c"
    array = X if is_ready else _checked(X, dtype=None)
    return array if array.dtype.kind in "biuf" else pd.DataFrame(array)


def names_of(X: Any, table: Table) -> list[Hashable] | None:
    """The column names of a frame, which must be unique, or of an AnnData; else None."""
    if is_anndata(X):
        return gene_names(X)
    if isinstance(X, ItemTable):
        return X.columns.tolist()
    if not isinstance(table, pd.DataFrame):  # spares arrays the slower test
        return None
    if not (isinstance(X, pd.DataFrame) or nw.dependencies.is_into_dataframe(X)):
        return None
    columns = table.columns
    if not columns.is_unique:
        repeated = columns[columns.duplicated()][0]
        raise ValueError(f"Column name {repeated!r} appears twice. Give each column its own name.")
    return [name if isinstance(name, str | int) else str(name) for name in columns.tolist()]


def column_title(names: Names, position: int) -> str:
    return f"column {position if names is None else names[position]!r}"


def positions_of(wanted: Any, names: Names, n_columns: int, parameter: str) -> Array:
    """The positions that a parameter names, by name, position or mask. "all" is every column."""
    if wanted is None:
        return np.empty(0, np.int64)
    if isinstance(wanted, str) and wanted == "all":
        return np.arange(n_columns)
    items = (
        list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    )
    if len(items) == n_columns and all(isinstance(item, bool | np.bool_) for item in items):
        return np.flatnonzero(items)
    known = {name: position for position, name in enumerate(names or ())}

    def position_of(item: Any) -> int:
        if isinstance(item, Hashable) and item in known:
            return known[item]
        if isinstance(item, int | np.integer) and -n_columns <= item < n_columns:
            return int(item) % n_columns
        have = f"positions 0 to {n_columns - 1}" if names is None else listed(names)
        raise ValueError(f"{parameter} names {item!r}, which is no column. The table has {have}.")

    return np.array([position_of(item) for item in items], np.int64)


def check_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Sample weights as a float64 copy, or None if there are none."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, str):
        raise ValueError(
            f"sample_weight names the column {sample_weight!r}, but there is no table with column "
            "names here. Pass the weights themselves."
        )
    weights = np.array(np.asarray(on_host(sample_weight)), np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected ({n_rows},).")
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(bad):
        raise ValueError(
            f"sample_weight is {weights[bad[0]]} in row {bad[0]}. Use finite weights of 0 or more."
        )
    if not weights.any():
        raise ValueError(NO_WEIGHT)
    return weights


def are_texts(X: Any) -> bool:
    """Whether `X` is a 1-D sequence of strings, such as a list or a Series."""
    if isinstance(X, pd.Series | pd.Index) or (isinstance(X, np.ndarray) and X.ndim == 1):
        return X.dtype.kind in "OUT" and infer_dtype(np.asarray(X, object)) == "string"
    if isinstance(X, list | tuple):
        first = next((cell for cell in X if cell is not None and not isinstance(cell, float)), None)
        return isinstance(first, str) and are_texts(pd.Series(X, dtype=object))
    is_column = isinstance(X, pa.Array | pa.ChunkedArray) or nw.dependencies.is_into_series(X)
    return is_column and are_texts(np.asarray(X, object))


def texts_as_frame(texts: Any) -> pd.DataFrame:
    """Strings as a frame of one column, which keeps the name and index of a Series."""
    cells = texts if isinstance(texts, pd.Series) else pd.Series(list(texts), dtype=object)
    return cells.to_frame(cells.name if isinstance(cells.name, str) else TEXT_COLUMN)


def joined_texts(frame: pd.DataFrame, positions: Sequence[int]) -> pd.Series:
    """Each row's cells in these columns, joined into one document. A missing cell is empty."""
    parts = [
        [cell if isinstance(cell, str) else "" for cell in frame.iloc[:, position].tolist()]
        for position in positions
    ]
    return pd.Series(list(map("\n".join, zip(*parts, strict=True))), dtype=object)
