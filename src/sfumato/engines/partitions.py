"""Rows that come in partitions, of which only a few are in memory at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from sfumato.arrays import Array, spans, starts_of
from sfumato.engines.data import Chunk, Statistics, add_statistics, draw_rows, sample_of
from sfumato.engines.shelf import Shelf, size_of
from sfumato.engines.threads import parallel_map

# Results are combined in groups of this many, whatever the engine and the number of workers.
FAN_IN = 8
# Mapped rows that would take more of this machine's disk cache are made anew in each pass.
LOCAL_ROOM = 4 * 2**30


class Parts(Protocol):
    """One value for each partition, computed where the partition is and only when asked for."""

    def __len__(self) -> int: ...

    def apply(self, function: Callable[..., Any], *others: Any) -> "Parts":
        """`function(value, *items)`. Each of `others` is `Parts` or a list, an item a partition."""

    def select(self, partitions: Sequence[int]) -> "Parts": ...

    def keep(self) -> "Parts":
        """The same values, computed once and stored as far as there is room."""

    def room(self) -> int:
        """Bytes worth storing of values that are cheap to make again."""

    def gather(self) -> list[Any]:
        """Every value, in this process."""

    def reduce(self, combine: Callable[[list[Any]], Any]) -> Any:
        """The values combined in order, `FAN_IN` at a time, until one is left."""

    def stream(self) -> Iterator[Any]:
        """The values in order, with only a few computed ahead."""

    def join(self, sizes: Array, examples: Statistics) -> Statistics:
        """Tuples of arrays, joined field by field. `examples` are such arrays with no rows.

        A 0 among the partitions' `sizes` stands for an empty one that is not among these.
        """


@dataclass(frozen=True)
class LocalParts:
    """Partitions that this process's threads load. It needs no Dask."""

    loaders: list[Callable[[], Any]]

    def __len__(self) -> int:
        return len(self.loaders)

    def apply(self, function: Callable[..., Any], *others: Any) -> "LocalParts":
        def load(index: int) -> Any:
            items = (o[index] if isinstance(o, list) else o.loaders[index]() for o in others)
            return function(self.loaders[index](), *items)

        return LocalParts([partial(load, index) for index in range(len(self))])

    def select(self, partitions: Sequence[int]) -> "LocalParts":
        return LocalParts([self.loaders[index] for index in partitions])

    def keep(self) -> "LocalParts":
        shelf = Shelf()
        return LocalParts(parallel_map(lambda load: shelf.put(load()) or load, self.loaders))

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
            for whole, array in zip(joined, arrays, strict=True):
                whole[starts[index] : starts[index + 1]] = array
        return tuple(joined)

    def _groups(self) -> list["LocalParts"]:
        return [LocalParts(self.loaders[group]) for group in spans(len(self), FAN_IN)]


class Joiner(Protocol):
    """Makes one chunk of rows from several partitions, each of which has a layout of its own."""

    def pack(self, rows: Chunk) -> Any:
        """The rows in a form that all partitions share. This is what travels."""

    def join(self, packed: list[Any]) -> Chunk: ...


Maps = tuple[Callable[[Chunk], Chunk], ...]


@dataclass(frozen=True)
class PartitionedData:
    """The `Data` protocol over `Parts`, which leave out the input's empty partitions."""

    source: Parts  # of matrices, as encoded
    sizes: Array  # rows in each of the input's partitions, so that lazy results line up with it
    counted: Array  # (partitions,) rows of positive weight
    example: Chunk  # one row as encoded, from which the shapes and sizes of results are learnt
    joiner: Joiner
    stored: Parts | None = None  # of lists of chunks, after `stored_maps`
    stored_maps: Maps = ()
    pending_maps: Maps = ()

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    @property
    def has_gaps(self) -> bool:
        return self.example.has_gaps and not (self.stored_maps or self.pending_maps)

    def _each(self, function: Callable[[Chunk], Any], combine: Callable[[list], Any]) -> Parts:
        parts = self.source if self.stored is None else self.stored
        return parts.apply(partial(_over_chunks, (*self.pending_maps, function), combine))

    def _examples(self, n_rows: int) -> Chunk:
        rows = self.example.take(np.zeros(n_rows, np.int64))
        return _chain(self.stored_maps + self.pending_maps, rows)

    def total(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        return self._each(function, add_statistics).reduce(add_statistics)

    def collect(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        examples = tuple(array[:0] for array in function(self._examples(1)))
        return self._each(function, _concatenate).join(self.sizes, examples)

    def sample(self, size: int, rng: np.random.Generator) -> Chunk:
        """The very rows that the thread engine draws from the same table with the same `rng`."""
        drawn = draw_rows(int(self.counted.sum()), None, size, rng)
        hit, positions = by_partition(drawn, self.counted)
        packed = self.source.select(hit).apply(partial(_pack_rows, self.joiner), positions)
        rows = sample_of(self.joiner.join(packed.gather()), size, rng)
        return _chain(self.stored_maps + self.pending_maps, rows)

    def map(self, function: Callable[[Chunk], Chunk], keep: bool = True) -> "PartitionedData":
        maps = (*self.pending_maps, function)
        one, two = (size_of(function(self._examples(n_rows))) for n_rows in (1, 2))
        if keep and (two - one) * self.n_rows <= self.source.room():
            stored = self._each(function, list).keep()
            return replace(
                self, stored=stored, stored_maps=self.stored_maps + maps, pending_maps=()
            )
        return replace(self, pending_maps=maps)


def by_partition(rows: Array, sizes: Array) -> tuple[list[int], list[Array]]:
    """The partitions that hold any of the sorted `rows`, and those rows' positions within each."""
    starts = starts_of(sizes)
    groups = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    hit = [index for index, group in enumerate(groups) if len(group)]
    return hit, [groups[index] - starts[index] for index in hit]


def _chain(functions: Maps, chunk: Chunk) -> Any:
    for function in functions:
        chunk = function(chunk)
    return chunk


def _over_chunks(functions: Maps, combine: Callable[[list], Any], part: Any) -> Any:
    chunks = part if isinstance(part, list) else part.split()
    return combine([_chain(functions, chunk) for chunk in chunks])


def _concatenate(results: list[Statistics]) -> Statistics:
    return tuple(np.concatenate(field) for field in zip(*results, strict=True))


def _pack_rows(joiner: Joiner, matrix: Chunk, positions: Array) -> Any:
    if matrix.weights is not None:
        positions = np.flatnonzero(matrix.weights)[positions]
    return joiner.pack(matrix.take(positions))
