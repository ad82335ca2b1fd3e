"""Dask collections and large memory-mapped arrays, as tables in partitions."""

import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sfumato.arrays import Array, spans, starts_of
from sfumato.columns import partitioned
from sfumato.columns.description import Columns
from sfumato.columns.encoding import Unseen
from sfumato.columns.inputs import as_table, check_weights, is_lazy, names_of
from sfumato.columns.options import Options
from sfumato.columns.partitioned import PartitionedTable
from sfumato.engines.data import Data, draw_rows
from sfumato.engines.partitions import LocalParts, Parts, by_partition
from sfumato.engines.threads import running

_MAPPED_CHUNK_BYTES = 2**24
_LEAST_CHUNK_ROWS = 512  # with fewer, codes pack loosely


def training_rows(
    X: Any, options: Options, sample_weight: Any, device: str
) -> tuple[Columns, Data]:
    return partitioned.learn(_table_of(X, sample_weight, device), options)


def new_rows(
    schema: Columns, X: Any, sample_weight: Any, device: str, owner: str
) -> tuple[Data, Unseen]:
    return partitioned.encode(schema, _table_of(X, sample_weight, device), owner)


def schema_of(X: Any, options: Options, sample_weight: Any) -> Columns:
    """How each column of a frame or a dense array would be read."""
    return partitioned.learn_schema(_table_of(X, sample_weight, "cpu"), options)


def sample_table(X: Any, n_rows: int, seed: int = 0) -> tuple[Any, int]:
    """At most `n_rows` rows drawn evenly from all partitions, in memory, and the total number."""
    with running():
        parts = parts_of(X)
        sizes = _sizes(X, parts)
        drawn = draw_rows(int(sizes.sum()), None, n_rows, np.random.default_rng(seed))
        hit, positions = by_partition(drawn, sizes)
        if not hit:
            raise ValueError("The table has 0 rows in all its partitions; at least 1 is needed.")
        table = stack_rows(parts.select(hit).apply(take_rows, positions).gather())
    if isinstance(table, pd.DataFrame):
        table.attrs.update(getattr(X, "attrs", {}))
    return table, int(sizes.sum())


def take_rows(table: Any, positions: Array) -> Any:
    if isinstance(table, pd.DataFrame):
        return table.iloc[positions]
    return (sparse.csr_array(table) if sparse.issparse(table) else table)[positions]


def stack_rows(tables: list[Any]) -> Any:
    """Rows from `take_rows` as one table."""
    if isinstance(tables[0], pd.DataFrame):
        return pd.concat(tables)
    return sparse.vstack(tables, "csr") if sparse.issparse(tables[0]) else np.concatenate(tables)


def parts_of(X: Any) -> Parts:
    """The partitions of `X`, each with whole rows."""
    if len(shape := _example(X).shape) != 2:
        raise ValueError(f"Expected a table of rows and columns, but X is {len(shape)}-D.")
    if not is_lazy(X):
        return LocalParts([partial(operator.getitem, np.asarray(X), r) for r in _mapped_spans(X)])
    from sfumato.engines.dask import DaskParts

    if hasattr(X, "chunks") and X.numblocks[1] > 1:
        if np.isnan(X.shape).any():
            X = X.copy().compute_chunk_sizes()
        n_rows = max(max(X.chunks[0]) // X.numblocks[1], _LEAST_CHUNK_ROWS)
        X = X.rechunk((n_rows, -1))  # chunks keep their size in bytes
    return DaskParts.of(X)


def _example(X: Any) -> Any:
    """An empty table of the type of the partitions."""
    if is_lazy(X) and not hasattr(X, "_meta"):
        raise ValueError(f"X is a Dask {type(X).__name__}. Pass a Dask array or DataFrame.")
    return X._meta if is_lazy(X) else X


def _mapped_spans(X: Array) -> list[slice]:
    return spans(len(X), max(_MAPPED_CHUNK_BYTES // max(X[:1].nbytes, 1), _LEAST_CHUNK_ROWS))


def _table_of(X: Any, sample_weight: Any, device: str) -> PartitionedTable:
    if device != "cpu":
        raise ValueError(f'Dask input runs on CPUs, but device={device!r}. Pass device="cpu".')
    parts, example = parts_of(X), _example(X)
    if isinstance(example, pd.DataFrame):
        table = PartitionedTable(parts, names_of(example, as_table(example)), example.shape[1])
    elif np.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    else:
        habits = {"sparse": sparse.issparse(example), "parses_small": X.dtype.kind != "f"}
        table = PartitionedTable(parts, None, X.shape[1], **habits)
    if sample_weight is None:
        return table
    sizes = _sizes(X, parts)
    return replace(table, weights=_weights(sample_weight, X, sizes), n_rows=int(sizes.sum()))


def _weights(sample_weight: Any, X: Any, sizes: Array) -> Parts | list[Array]:
    """The weights, cut where the rows are. Lazy ones stay with the workers."""
    n_rows = int(sizes.sum())
    if not (is_lazy(sample_weight) and is_lazy(X)):
        weights = check_weights(sample_weight, n_rows)
        assert weights is not None
        return np.split(weights, starts_of(sizes)[1:-1])
    from sfumato.engines.dask import DaskParts

    if sample_weight.ndim != 1:
        raise ValueError(f"sample_weight is {sample_weight.ndim}-D; expected shape ({n_rows},).")
    parts = DaskParts.of(sample_weight).apply(_as_weights).keep()
    if (own := np.array(parts.apply(len).gather())).sum() != n_rows:
        raise ValueError(f"sample_weight has shape ({own.sum()},); expected ({n_rows},).")
    if np.array_equal(own, sizes):
        return parts
    filled = parts.select(np.flatnonzero(own).tolist())
    (joined,) = filled.apply(_in_tuple).join(own, (np.empty(0),))
    return DaskParts.of(joined.rechunk((tuple(sizes.tolist()),)))


def _as_weights(values: Any) -> Array:
    return np.array(values, np.float64)  # a copy, since a view would keep its whole partition


def _in_tuple(values: Array) -> tuple[Array]:
    return (values,)


def _sizes(X: Any, parts: Parts) -> Array:
    """Rows in each partition. Counting takes a pass unless `X` knows."""
    if not is_lazy(X):
        return np.array([rows.stop - rows.start for rows in _mapped_spans(X)])
    if hasattr(X, "chunks") and X.numblocks[1] == 1 and not np.isnan(X.shape[0]):
        return np.array(X.chunks[0])
    return np.array(parts.apply(_n_rows).gather())


def _n_rows(table: Any) -> int:
    return table.shape[0]
