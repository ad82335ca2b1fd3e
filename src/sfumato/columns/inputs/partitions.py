"""Any table as partitions: one if it is in memory, else those of Dask or of a memory map.

After a merge, shuffle or sort, a Dask frame's row order differs between computations. Its weights
and results must then be computed in the same graph as its rows: see `ShuffledData`.
"""

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from sfumato.arrays import Array, spans, starts_of
from sfumato.columns.inputs.containers import (
    NO_WEIGHT,
    Names,
    Table,
    are_texts,
    as_table,
    check_weights,
    is_lazy,
    names_of,
    texts_as_frame,
)
from sfumato.columns.inputs.genotypes import GenotypeTable, column_at, unpacked
from sfumato.columns.inputs.matching import matched_positions
from sfumato.engines.data import Chunk, Maps, Statistics, apply_maps, draw_rows
from sfumato.engines.partitions import (
    InMemory,
    LocalParts,
    OnePart,
    PartitionedData,
    Parts,
    by_partition,
)
from sfumato.wording import listed

_LARGE_MAPPED_BYTES, _MAPPED_CHUNK_BYTES = 2**28, 2**24
_MIN_CHUNK_ROWS = 512  # fewer rows pack inefficiently
_SAMPLE_ROWS, _SAMPLE_CELLS = (1_000, 50_000), 2**25

WEIGHTS = "sfumato sample weight"  # a temporary column that keeps weights with their rows
_ADVICE = "Call .persist() on the frame after its merge, shuffle or sort, and take both from that."


class Partition(NamedTuple):
    table: Table
    weights: Array | None

    @property
    def n_rows(self) -> int:
        return self.table.shape[0]

    def take(self, rows: Array) -> Table:
        return self.table.iloc[rows] if isinstance(self.table, pd.DataFrame) else self.table[rows]

    def counted(self) -> "Partition":
        """The rows of positive weight. Only these determine the levels and scales."""
        if self.weights is None or self.weights.all():
            return self
        rows = np.flatnonzero(self.weights)
        return Partition(self.take(rows), self.weights[rows])


@dataclass(frozen=True)
class PartitionedTable:
    source: Any  # as the user passed it
    parts: Parts  # a `Partition` for each, or None where there are no rows
    names: list[Hashable] | None
    n_columns: int
    sparse: bool
    parse_again: bool = False  # parsing is as cheap as caching its result (floats, genotypes)
    is_shuffled: bool = False  # the source gives its rows in another order at each computation
    weight_column: Hashable | None = None  # the name of the column that holds the weights
    selection: Any = None  # a `where.Selection`, if these are only some of the source's rows

    @property
    def in_memory(self) -> bool:
        return isinstance(self.parts, OnePart)

    def weighted_by(self, column: int) -> "PartitionedTable":
        """The same rows, with the weights that one of their columns holds."""
        within = "" if self.in_memory else " of a file or piece"
        within += " among the chosen rows" * (self.selection is not None)
        parts = each(self.parts, _weights_from_column, column, within)
        if self.in_memory and not parts.gather()[0].weights.any():
            raise ValueError(NO_WEIGHT)
        name = None if self.names is None else self.names[column]
        return replace(self, parts=parts, weight_column=name)

    def weighted_by_name(self, name: str) -> "PartitionedTable":
        if self.names is None or self.sparse:
            raise ValueError(
                f"sample_weight names the column {name!r}, but only a data frame has columns to "
                "name. Pass the weights themselves."
            )
        columns = matched_positions([name], self.names, self.n_columns, "sample_weight")
        if len(columns) > 1:
            raise ValueError(f"sample_weight={name!r} matches several columns; name one.")
        return self.weighted_by(int(columns[0]))

    def sample_positions(self, n_rows: int) -> Array:
        """The positions of a uniform sample of rows; of all rows if the table is in memory."""
        most = int(np.clip(_SAMPLE_CELLS // self.n_columns, *_SAMPLE_ROWS))
        return draw_rows(n_rows, None, n_rows if self.in_memory else most, np.random.default_rng(0))

    def sample(self) -> tuple[Any, int]:
        """The rows at `sample_positions`, in memory, and the total number of rows."""
        if self.in_memory:
            return unpacked((whole := self.parts.gather()[0]).table), whole.n_rows
        sizes = np.array([n or 0 for n in each(self.parts, operator.attrgetter("n_rows")).gather()])
        return self.take(self.sample_positions(int(sizes.sum())), sizes), int(sizes.sum())

    def take(self, positions: Array, sizes: Array) -> Table:
        """The rows at these sorted positions, in memory. Only their partitions are read."""
        hit, rows = by_partition(positions, sizes)
        tables = self.parts.select(hit).apply(Partition.take, rows).apply(unpacked).gather()
        if self.in_memory:
            return tables[0]
        if not isinstance(tables[0], pd.DataFrame):
            return sparse.vstack(tables, "csr") if self.sparse else np.concatenate(tables)
        frame = pd.concat(tables)
        is_numbered = frame.index.name is None and frame.index.dtype.kind in "iu"
        # Such numbers often start again in each partition.
        return frame.set_axis(positions) if is_numbered else frame


def each(parts: Parts, function: Callable[..., Any], *first: Any) -> Parts:
    """`function(*first, value)` for each partition that has rows."""
    return parts.apply(partial(_unless_empty, function, first))


def merged(parts: Parts, merge: Callable[[list[Any]], Any]) -> Any:
    """Reduce the values of the non-empty partitions with `merge`."""
    if (value := parts.reduce(partial(_merge_present, merge))) is None:
        raise no_rows_error()
    return value


def no_rows_error() -> ValueError:
    return ValueError("The table has 0 rows in all its partitions; at least 1 is needed.")


def _unless_empty(function: Callable[..., Any], first: tuple[Any, ...], value: Any) -> Any:
    return None if value is None else function(*first, value)


def _merge_present(merge: Callable[[list[Any]], Any], values: list[Any]) -> Any:
    present = [value for value in values if value is not None]
    return merge(present) if len(present) > 1 else next(iter(present), None)


def open_table(X: Any, sample_weight: Any = None, whole: bool = False) -> PartitionedTable:
    """`X` as partitions. With `whole` there is one, even for a memory map, and Dask is refused."""
    if isinstance(sample_weight, str):
        return open_table(X, None, whole).weighted_by_name(sample_weight)
    if isinstance(X, GenotypeTable):
        return _genotypes(X, check_weights(sample_weight, len(X)), whole)
    is_mapped = isinstance(X, np.memmap) and X.nbytes > _LARGE_MAPPED_BYTES
    if not whole and (is_mapped or is_lazy(X)):
        return _in_partitions(X, sample_weight)
    given = texts_as_frame(X) if are_texts(X) else X
    table = as_table(given)
    if table.shape[0] == 0:
        raise ValueError(f"The table has 0 rows (shape={table.shape}); at least 1 is needed.")
    part = OnePart(Partition(table, check_weights(sample_weight, table.shape[0])))
    is_sparse = isinstance(table, sparse.csr_array)
    return PartitionedTable(X, part, names_of(given, table), table.shape[1], is_sparse)


def _genotypes(X: GenotypeTable, weights: Array | None, whole: bool) -> PartitionedTable:
    parts: Parts = OnePart(Partition(X, weights))
    if not (whole or X.in_memory):
        pieces: list[Any] = X.pieces()
        cuts = np.cumsum(list(map(len, pieces)))[:-1]
        shares: Any = [None] * len(pieces) if weights is None else np.split(weights, cuts)
        partitions = list(map(Partition, pieces, shares))
        # Loading a piece takes little time beside the work on it, so none is held in memory.
        parts = LocalParts(list(map(InMemory, partitions)), memory_bytes=0)
        if X.distribute:
            from sfumato.engines.dask import DaskParts

            parts = DaskParts.of_values(partitions)
    return PartitionedTable(X, parts, X.columns.tolist(), X.shape[1], False, not X.in_memory)


def _in_partitions(X: Any, sample_weight: Any) -> PartitionedTable:
    if is_lazy(X) and not hasattr(X, "_meta"):
        raise ValueError(f"X is a Dask {type(X).__name__}. Pass a Dask array or DataFrame.")
    example = X._meta if is_lazy(X) else X  # has the type of the partitions
    if example.ndim != 2:
        raise ValueError(f"Expected a table of rows and columns, but X is {example.ndim}-D.")
    tables, sizes = _dask_parts(X) if is_lazy(X) else _mapped_parts(X)
    names = names_of(example, as_table(example)) if isinstance(example, pd.DataFrame) else None
    if np.isnan(n_columns := X.shape[1] if names is None else len(names)):
        raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    weights: list[Any] = []
    if is_shuffled := getattr(tables, "is_shuffled", False):
        if sample_weight is not None:
            tables = _dask_parts(with_weights(X, sample_weight))[0]
        tables = tables.keep()  # so that every pass meets the same order
        if sample_weight is not None:
            weights.append(tables.apply(operator.itemgetter(WEIGHTS)))
    elif sample_weight is not None:
        sizes = np.array(sizes or tables.apply(np.shape).apply(operator.itemgetter(0)).gather())
        weights.append(_split_weights(sample_weight, X, sizes))
    parts = tables.apply(partial(_as_partition, names), *weights)
    parse_again = names is None and X.dtype.kind == "f"
    is_sparse = sparse.issparse(example)
    return PartitionedTable(X, parts, names, n_columns, is_sparse, parse_again, is_shuffled)


def _mapped_parts(X: Array) -> tuple[Parts, Any]:
    chunks = spans(len(X), max(_MAPPED_CHUNK_BYTES // max(X[:1].nbytes, 1), _MIN_CHUNK_ROWS))
    loaders: list[Any] = [partial(operator.getitem, np.asarray(X), rows) for rows in chunks]
    return LocalParts(loaders), [rows.stop - rows.start for rows in chunks]


def _dask_parts(X: Any) -> tuple[Parts, Any]:
    """Partitions of whole rows, and their sizes if `X` knows them."""
    from sfumato.engines.dask import DaskParts

    if not hasattr(X, "chunks"):
        return DaskParts.of(X), None
    if X.numblocks[1] > 1:
        if np.isnan(X.shape).any():
            X = X.copy().compute_chunk_sizes()
        n_rows = max(max(X.chunks[0]) // X.numblocks[1], _MIN_CHUNK_ROWS)
        X = X.rechunk((n_rows, -1))  # chunks keep their size in bytes
    return DaskParts.of(X), None if np.isnan(X.shape[0]) else X.chunks[0]


def _as_partition(names: Names, table: Any, weights: Any = None) -> Partition | None:
    if not table.shape[0]:
        return None
    table = as_table(table)
    if names is not None and (actual := names_of(table, table)) != names:
        places = {name: place for place, name in enumerate(actual or ())}
        if absent := [name for name in names if name not in places]:
            raise ValueError(f"A partition lacks the columns {listed(absent)}. Give all the same.")
        table = table.take([places[name] for name in names], axis=1)
    weights = None if weights is None else np.asarray(weights)
    if weights is not None and np.any(weights):  # one partition's weights may all be 0
        weights = check_weights(weights, len(weights))
    return Partition(table, weights)


def _split_weights(sample_weight: Any, X: Any, sizes: Array) -> Parts | list[Array]:
    """The weights, partitioned like the rows. Lazy ones stay on the workers."""
    n_rows = int(sizes.sum())
    if not (is_lazy(sample_weight) and is_lazy(X)):
        weights: Any = check_weights(sample_weight, n_rows)
        return np.split(weights, starts_of(sizes)[1:-1])
    from sfumato.engines.dask import DaskParts

    if sample_weight.ndim != 1:
        raise ValueError(f"sample_weight is {sample_weight.ndim}-D; expected shape ({n_rows},).")
    # Copies, since a view would keep its whole partition.
    parts = DaskParts.of(sample_weight).apply(partial(np.array, dtype=np.float64)).keep()
    if (lengths := np.array(parts.apply(len).gather())).sum() != n_rows:
        raise ValueError(f"sample_weight has shape ({lengths.sum()},); expected ({n_rows},).")
    if np.array_equal(lengths, sizes):
        return parts
    filled = parts.select(np.flatnonzero(lengths).tolist())
    (joined,) = filled.apply(lambda weights: (weights,)).join(lengths, (np.empty(0),))
    return DaskParts.of(joined.rechunk((tuple(sizes.tolist()),)))


def _weights_from_column(column: int, within: str, partition: Partition) -> Partition:
    cells = column_at(partition.table, column)
    numbers = cells if cells.dtype.kind in "biuf" else pd.to_numeric(cells.astype(object), "coerce")
    weights = numbers.to_numpy(float, copy=True, na_value=np.nan)
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        seen = "no number" if np.isnan(weights[bad[0]]) else f"{weights[bad[0]]:g}"
        raise ValueError(
            f"The weight column {cells.name!r} holds {seen} in data row {bad[0] + 1:,}{within}. "
            "Give each row a weight of 0 or more."
        )
    return partition._replace(weights=weights)


def with_weights(X: Any, sample_weight: Any) -> Any:
    """`X` with a last column of weights."""
    is_series = hasattr(sample_weight, "expr") and sample_weight.ndim == 1
    if not (is_series and hasattr(X, "expr") and sample_weight.npartitions == X.npartitions):
        raise ValueError(
            "Dask gives these rows in another order at each computation, so sample_weight must be "
            f"a column of the same Dask frame as X. {_ADVICE}"
        )
    example = X._meta.assign(**{WEIGHTS: 1.0})
    return X.map_partitions(_attach_weights, sample_weight, meta=example, enforce_metadata=False)


def _attach_weights(rows: pd.DataFrame, weights: pd.Series) -> pd.DataFrame:
    if not rows.index.equals(weights.index):
        raise ValueError(f"sample_weight does not line up with the rows of X. {_ADVICE}")
    return rows.assign(**{WEIGHTS: weights.to_numpy(np.float64)})


@dataclass(frozen=True)
class ShuffledData(PartitionedData):
    """Rows of a shuffled Dask frame. Results are lazy, and computed from the user's frame."""

    frame: Any = None
    encode: Callable[[pd.DataFrame], Chunk] | None = None

    def collect(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        results = []
        for field, example in enumerate(function(self._examples(1))):
            empty = _indexed(example[:0], self.frame._meta.index[:0])
            score = _Scorer(partial(_results, self.encode, self.maps, function, field), empty)
            results.append(self.frame.map_partitions(score, meta=empty))
        return tuple(results)


@dataclass(frozen=True)
class _Scorer:
    results: Callable[[pd.DataFrame], Any]
    empty: Any

    def __call__(self, rows: pd.DataFrame) -> Any:
        return _indexed(self.results(rows), rows.index) if len(rows) else self.empty


def _results(encode: Any, maps: Maps, function: Any, field: int, rows: pd.DataFrame) -> Any:
    return np.concatenate(
        [function(apply_maps(maps, chunk))[field] for chunk in encode(rows).split()]
    )


def _indexed(values: Any, index: pd.Index) -> Any:
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index)
