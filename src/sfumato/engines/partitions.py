"""Rows in partitions, of which only a few need be in memory at a time.

`Parts` is a lazy sequence with one value for each partition. `OnePart` implements it for a table in
memory, `LocalParts` for this process's threads, and `dask.DaskParts` for Dask. `PartitionedData` is
the engine on top of any of them. Between passes, `SpillStore` caches partitions in memory and then
in a temporary file.
"""

import pickle
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import IO, Any, Protocol, Self

import numpy as np

from sfumato.arrays import Array, spans, starts_of
from sfumato.engines.data import (
    Chunk,
    Data,
    LocalData,
    Statistics,
    WeightedDraw,
    add_statistics,
    answered_weights,
    apply_maps,
    draw_rows,
    sample_of,
)
from sfumato.engines.threads import parallel_map

# A `SpillStore` writes what exceeds this to its file, which the system caches while it can.
MEMORY_BYTES = 2**28
# Results are summed in groups of this many on every engine, so that all round alike.
FAN_IN = 8
# Mapped rows that take more bytes than this are recomputed in each pass instead of being cached.
LOCAL_ROOM = 4 * 2**30


class Parts(Protocol):
    """One value for each partition, computed where the partition is and only when asked for."""

    def __len__(self) -> int: ...

    def apply(self, function: Callable[..., Any], *others: Any) -> "Parts":
        """Lazily apply `function(value, *items)`, with one item from each `Parts` or list."""

    def select(self, partitions: Sequence[int]) -> "Parts": ...

    def keep(self) -> "Parts":
        """The same values, computed once and stored as far as there is room."""

    def room(self) -> int:
        """The cache budget in bytes for values that are cheap to recompute."""

    def gather(self) -> list[Any]:
        """Every value, in this process."""

    def reduce(self, combine: Callable[[list[Any]], Any]) -> Any:
        """The values combined in order, `FAN_IN` at a time, until one is left."""

    def stream(self) -> Iterator[Any]:
        """The values in order, with only a few computed ahead."""

    def join(self, sizes: Array, examples: Statistics) -> Statistics:
        """Concatenate the partitions' tuples of arrays, field by field.

        `examples` are such arrays with no rows. `sizes` has a 0 for each empty partition of the
        input, which these parts leave out.
        """


@dataclass(frozen=True)
class OnePart:
    """`Parts` for a table in memory. Each step runs immediately, and may use all threads."""

    value: Any

    def __len__(self) -> int:
        return 1

    def apply(self, function: Callable[..., Any], *others: Any) -> "OnePart":
        items = (other[0] if isinstance(other, list) else other.value for other in others)
        return OnePart(function(self.value, *items))

    def select(self, partitions: Sequence[int]) -> "OnePart":
        return self

    def keep(self) -> "OnePart":
        return self

    def room(self) -> int:
        return 0

    def gather(self) -> list[Any]:
        return [self.value]

    def reduce(self, combine: Callable[[list[Any]], Any]) -> Any:
        return self.value

    def stream(self) -> Iterator[Any]:
        yield self.value

    def join(self, sizes: Array, examples: tuple[Any, ...]) -> Any:
        return self.value


@dataclass(frozen=True)
class LocalParts:
    """`Parts` that are loaded on this process's threads, without Dask."""

    loaders: list[Callable[[], Any]]
    memory_bytes: int | None = None  # the memory budget of `keep`; None is MEMORY_BYTES

    def __len__(self) -> int:
        return len(self.loaders)

    def apply(self, function: Callable[..., Any], *others: Any) -> "LocalParts":
        def load(index: int) -> Any:
            items = (o[index] if isinstance(o, list) else o.loaders[index]() for o in others)
            return function(self.loaders[index](), *items)

        return replace(self, loaders=[partial(load, index) for index in range(len(self))])

    def select(self, partitions: Sequence[int]) -> "LocalParts":
        return replace(self, loaders=[self.loaders[index] for index in partitions])

    def keep(self) -> "LocalParts":
        store = SpillStore(memory_bytes=self.memory_bytes)
        loaders = parallel_map(lambda load: store.put(load()) or load, self.loaders)
        return replace(self, loaders=loaders)

    def room(self) -> int:
        return LOCAL_ROOM

    def gather(self) -> list[Any]:
        return parallel_map(lambda load: load(), self.loaders)

    def reduce(self, combine: Callable[[list[Any]], Any]) -> Any:
        values = [combine(group.gather()) for group in self._groups()]
        while len(values) > 1:
            values = [combine(values[group]) for group in spans(len(values), FAN_IN)]
        return values[0]

    def stream(self) -> Iterator[Any]:
        for group in self._groups():
            yield from group.gather()

    def join(self, sizes: Array, examples: Statistics) -> Statistics:
        starts = starts_of(sizes[sizes > 0])
        joined = [np.empty((starts[-1], *array.shape[1:]), array.dtype) for array in examples]
        for index, arrays in enumerate(self.stream()):
            for result, array in zip(joined, arrays, strict=True):
                result[starts[index] : starts[index + 1]] = array
        return tuple(joined)

    def _groups(self) -> list["LocalParts"]:
        return [LocalParts(self.loaders[group]) for group in spans(len(self), FAN_IN)]


class Joiner(Protocol):
    """Concatenates rows from partitions whose blocks may have different layouts."""

    def pack(self, rows: Chunk) -> Any:
        """The rows in a form that all partitions share, to be sent between processes."""

    def join(self, packed: list[Any]) -> Chunk: ...


@dataclass(frozen=True)
class PartitionedData(Data):
    """The engine for rows in `Parts`. The input's empty partitions are left out."""

    source: Parts  # of matrices, as encoded
    sizes: Array  # rows in each of the input's partitions, so that lazy results line up with it
    counted: Array  # (partitions,) the number of rows that are neither blank nor of weight 0
    total_weight: float | None  # of those rows, if they are weighted
    example: Chunk  # one encoded row, used to find the shapes and sizes of results
    joiner: Joiner
    mapped: Parts | None = None  # of iterables of chunks, once there are `maps`

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    def _map_partitions(
        self, function: Callable[[Chunk], Any], combine: Callable[[Any], Any]
    ) -> Parts:
        """For each partition, `combine` of the results of `function` on its chunks."""
        parts = self.source if self.mapped is None else self.mapped
        return parts.apply(partial(_map_chunks, function, combine))

    def _examples(self, n_rows: int) -> Chunk:
        """`n_rows` copies of the example row, after the maps."""
        return apply_maps(self.maps, self.example.take(np.zeros(n_rows, np.int64)))

    def total(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        return self._map_partitions(function, _sum_results).reduce(add_statistics)

    def collect(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        examples = tuple(array[:0] for array in function(self._examples(1)))
        return self._map_partitions(function, _concatenate).join(self.sizes, examples)

    def _draw(self, size: int, rng: np.random.Generator) -> Chunk:
        """The same rows that `LocalData` would draw from this table with this `rng`."""
        if not (n_counted := int(self.counted.sum())):
            return self.example
        if self.total_weight is not None and n_counted > size:
            draw = WeightedDraw.of(n_counted, self.total_weight, size, rng)
            drawn = self.source.apply(draw.rows, starts_of(self.counted)[:-1].tolist())
            packed = drawn.apply(partial(_pack_if_any, self.joiner)).gather()
            rows = self.joiner.join([part for part in packed if part is not None])
            return rows.take(draw_rows(rows.n_rows, None, size, rng))
        partitions, positions = by_partition(draw_rows(n_counted, None, size, rng), self.counted)
        picked = self.source.select(partitions).apply(partial(_pack_rows, self.joiner), positions)
        return sample_of(self.joiner.join(picked.gather()), size, rng)

    def _mapped(self, function: Callable[[Chunk], Chunk]) -> Self:
        one, two = (size_of(function(self._examples(n_rows))) for n_rows in (1, 2))
        if (two - one) * self.n_rows <= self.source.room():
            return replace(self, mapped=self._map_partitions(function, list).keep())
        return replace(self, mapped=self._map_partitions(function, iter))  # a chunk at a time


def whole_parts(data: Data) -> Parts:
    """One matrix for each partition that has rows, not split into chunks.

    This serves methods that keep a state for each row between passes. A table in memory is one
    part.
    """
    assert isinstance(data, LocalData | PartitionedData)
    parts = OnePart(data.source) if isinstance(data, LocalData) else data.source
    return parts.apply(partial(apply_maps, data.maps))


def by_partition(rows: Array, sizes: Array) -> tuple[list[int], list[Array]]:
    """The partitions that hold any of the sorted `rows`, and those rows' positions within each."""
    starts = starts_of(sizes)
    groups = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    partitions = [index for index, group in enumerate(groups) if len(group)]
    return partitions, [groups[index] - starts[index] for index in partitions]


def _map_chunks(function: Callable[[Chunk], Any], combine: Callable[[Any], Any], part: Any) -> Any:
    return combine(map(function, part if isinstance(part, Iterable) else part.split()))


def _sum_results(results: Iterable[Statistics]) -> Statistics:
    return add_statistics(list(results))


def _concatenate(results: Iterable[Statistics]) -> Statistics:
    return tuple(np.concatenate(field) for field in zip(*results, strict=True))


def _pack_rows(joiner: Joiner, matrix: Chunk, positions: Array) -> Any:
    """Pack the rows at `positions`, which count only rows that can be sampled."""
    if (weights := answered_weights(matrix)) is not None:
        positions = np.flatnonzero(weights)[positions]
    return joiner.pack(matrix.take(positions))


def _pack_if_any(joiner: Joiner, matrix: Chunk) -> Any:
    return joiner.pack(matrix) if matrix.n_rows else None


class SpillStore:
    """A cache that fills a memory budget first, and then a temporary file.

    The file has no name, so nothing is left behind however the process ends.
    """

    def __init__(self, folder: str | None = None, memory_bytes: int | None = None) -> None:
        self.folder = folder or tempfile.gettempdir()
        self.memory_left = MEMORY_BYTES if memory_bytes is None else memory_bytes
        self.disk_left = shutil.disk_usage(self.folder).free // 2
        self.file: IO[bytes] | None = None
        self.lock = threading.Lock()

    def put(self, value: Any) -> Callable[[], Any] | None:
        """Store the value and return a function that loads it, or None if there is no room."""
        size = size_of(value)
        with self.lock:
            if size <= self.memory_left:
                self.memory_left -= size
                return InMemory(value)
            if size > self.disk_left:
                return None
            self.disk_left -= size
            if self.file is None:
                self.file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
                weakref.finalize(self, self.file.close)
            start = self.file.seek(0, 2)
            pickle.dump(value, self.file, pickle.HIGHEST_PROTOCOL)
        return _Spilled(self, start)

    def get(self, start: int) -> Any:
        assert self.file is not None
        with self.lock:
            self.file.seek(start)
            return pickle.load(self.file)


@dataclass(frozen=True)
class _Spilled:
    store: SpillStore
    start: int

    def __call__(self) -> Any:
        return self.store.get(self.start)

    def __reduce__(self) -> tuple[Any, ...]:
        return InMemory, (self(),)  # another process cannot reach the file


@dataclass(frozen=True)
class InMemory:
    """A value in memory, returned by calling. Dask workers use its size to decide what to spill."""

    value: Any

    def __call__(self) -> Any:
        return self.value

    def __sizeof__(self) -> int:
        return size_of(self.value)


def size_of(value: Any) -> int:
    """The approximate size in bytes of the arrays in nested dataclasses, lists and tuples."""
    if isinstance(value, np.ndarray):
        return value.nbytes * (8 if value.dtype == object else 1)  # a guess for objects
    if is_dataclass(value):
        return sum(size_of(getattr(value, field.name)) for field in fields(value))
    return sum(map(size_of, value)) if isinstance(value, list | tuple) else sys.getsizeof(value)
