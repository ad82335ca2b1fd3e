"""Rows spread over chunks, and the thread engine that maps functions over them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from sfumato.arrays import Array, owners_of, starts_of
from sfumato.engines.threads import parallel_map

# A `blocks.matrix.Matrix`, or its twin on a device. Engines only pass chunks along.
Chunk = Any
Statistics = tuple[Any, ...]


class Data(Protocol):
    """What the solver may ask of a data set. Engines differ in nothing else."""

    @property
    def n_rows(self) -> int: ...

    @property
    def has_gaps(self) -> bool:
        """Whether the chunks carry gap features. Either all of them do, or none."""

    def total(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        """The sum over chunks of a tuple of statistics, added in row order."""

    def collect(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        """A tuple of per-row arrays (rows first), joined over chunks. They may be lazy."""

    def sample(self, size: int, rng: np.random.Generator) -> Chunk:
        """At most `size` rows of positive weight, from all chunks, in this process's memory."""

    def map(self, function: Callable[[Chunk], Chunk], keep: bool = True) -> "Data":
        """The rows after `function`, which leaves no gaps: stored, or redone in each pass."""


def add_statistics(parts: list[Statistics]) -> Statistics:
    """Sum tuples field by field. Order is fixed, so threads do not change the rounding."""
    return tuple(_add(field) for field in zip(*parts, strict=True))


def _add(terms: tuple[Any, ...]) -> Any:
    first, *rest = terms
    if len(rest) > 16 and isinstance(first, np.ndarray):
        first = first.astype(np.float64)  # long float32 sums drift
    return sum(rest, first)


def draw_rows(n_rows: int, weights: Array | None, size: int, rng: np.random.Generator) -> Array:
    """Sorted positions of at most `size` rows, drawn evenly from those of positive weight."""
    if weights is not None:
        eligible = np.flatnonzero(weights)
        return eligible[draw_rows(len(eligible), None, size, rng)]
    return np.arange(n_rows) if n_rows <= size else np.sort(rng.choice(n_rows, size, replace=False))


def sample_of(matrix: Chunk, size: int, rng: np.random.Generator) -> Chunk:
    """At most `size` rows. Whole weights become repeats if they fit, so that both act alike."""
    weights = matrix.weights
    if weights is None and matrix.n_rows <= size:
        return matrix
    if weights is not None and weights.sum() <= size and not np.any(weights % 1):
        return replace(matrix.take(owners_of(starts_of(weights.astype(np.int64)))), weights=None)
    return matrix.take(draw_rows(matrix.n_rows, weights, size, rng))


@dataclass(frozen=True)
class LocalData:
    """Rows in this process's memory, worked on by threads."""

    source: Chunk
    chunks: list[Chunk]
    stored_maps: tuple[Callable[[Chunk], Chunk], ...] = ()
    pending_maps: tuple[Callable[[Chunk], Chunk], ...] = ()

    @classmethod
    def of(cls, matrix: Chunk) -> "LocalData":
        return cls(matrix, matrix.split())

    @property
    def n_rows(self) -> int:
        return self.source.n_rows

    @property
    def has_gaps(self) -> bool:
        return self.source.has_gaps and not (self.stored_maps or self.pending_maps)

    def _each(self, function: Callable[[Chunk], Any]) -> list[Any]:
        return parallel_map(lambda chunk: function(through(self.pending_maps, chunk)), self.chunks)

    def total(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        return add_statistics(self._each(function))

    def collect(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        if len(self.chunks) == 1:
            return self._each(function)[0]
        # Results go straight to their place, so that they are never held twice.
        like = function(through(self.pending_maps, self.chunks[0].take(slice(1))))
        results = [np.empty((self.n_rows, *one.shape[1:]), one.dtype, order="F") for one in like]
        starts = starts_of(np.array([chunk.n_rows for chunk in self.chunks]))

        def fill(index: int) -> None:
            parts = function(through(self.pending_maps, self.chunks[index]))
            for result, part in zip(results, parts, strict=True):
                result[starts[index] : starts[index + 1]] = part

        parallel_map(fill, range(len(self.chunks)))
        return tuple(results)

    def sample(self, size: int, rng: np.random.Generator) -> Chunk:
        if len(self.chunks) == 1:
            return through(self.pending_maps, sample_of(self.chunks[0], size, rng))
        return through(self.stored_maps + self.pending_maps, sample_of(self.source, size, rng))

    def map(self, function: Callable[[Chunk], Chunk], keep: bool = True) -> "LocalData":
        maps = (*self.pending_maps, function)
        if not keep:
            return replace(self, pending_maps=maps)
        return LocalData(self.source, self._each(function), self.stored_maps + maps)


def through(maps: tuple[Callable[[Chunk], Chunk], ...], chunk: Chunk) -> Chunk:
    for function in maps:
        chunk = function(chunk)
    return chunk
