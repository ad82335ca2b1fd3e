"""Rows spread over chunks, and the thread engine that maps functions over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from sfumato.arrays import Array, owners_of, starts_of
from sfumato.engines.threads import parallel_map

# A `blocks.matrix.Matrix`, or its twin on a device. Engines only pass chunks along.
Chunk = Any
Statistics = tuple[Any, ...]
Step = Callable[[Any], Any]
Maps = tuple[Step, ...]


@dataclass(frozen=True)
class Data(ABC):
    """What a fit may ask of its rows. Engines differ in nothing else."""

    maps: Maps = field(default=(), kw_only=True)  # that the rows have been through since encoding

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @abstractmethod
    def total(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        """The sum over chunks of a tuple of statistics, added in row order."""

    @abstractmethod
    def collect(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        """A tuple of per-row arrays (rows first), joined over chunks. They may be lazy."""

    def total_and_collect(
        self, shared: Step, summed: Step, kept: Step
    ) -> tuple[Statistics, Statistics]:
        """`total` of `summed` and `collect` of `kept`, which both take what `shared` gives."""
        to_total, to_collect = (partial(through, (shared, last)) for last in (summed, kept))
        return self.total(to_total), self.collect(to_collect)

    def sample(self, size: int, rng: np.random.Generator) -> Chunk:
        """At most `size` rows with some weight and some answer, in this process's memory."""
        return through(self.maps, self._draw(size, rng))

    def map(self, function: Callable[[Chunk], Chunk]) -> Self:
        """The rows after `function`: stored if there is room, and else made anew in each pass."""
        return replace(self._mapped(function), maps=(*self.maps, function))

    @abstractmethod
    def _draw(self, size: int, rng: np.random.Generator) -> Chunk:
        """A sample of the rows as they were encoded."""

    @abstractmethod
    def _mapped(self, function: Callable[[Chunk], Chunk]) -> Self: ...


def add_statistics(parts: list[Statistics]) -> Statistics:
    """Sum tuples field by field. Order is fixed, so threads do not change the rounding."""
    return tuple(_add(terms) for terms in zip(*parts, strict=True))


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


def answered_weights(matrix: Chunk) -> Array | None:
    """The rows' weights, with 0 for a blank row; None if all count alike."""
    return matrix.weights if matrix.blank is None else matrix.answered_weights


def sample_of(matrix: Chunk, size: int, rng: np.random.Generator) -> Chunk:
    """At most `size` rows. Whole weights become repeats if they fit, so that both act alike."""
    weights = answered_weights(matrix)
    if weights is None and matrix.n_rows <= size:
        return matrix
    if weights is not None and not weights.any():  # blank rows are all that there is
        weights = matrix.weights
    if weights is None or matrix.weights is None:
        return matrix.take(draw_rows(matrix.n_rows, weights, size, rng))
    if weights.sum() <= size and not np.any(weights % 1):
        return replace(matrix.take(owners_of(starts_of(weights.astype(np.int64)))), weights=None)
    if (n_telling := int(np.count_nonzero(weights))) > size:
        matrix = WeightedDraw.of(n_telling, weights.sum(), size, rng).rows(matrix, 0)
        weights = matrix.weights
    return matrix.take(draw_rows(matrix.n_rows, weights, size, rng))


class WeightedDraw(NamedTuple):
    """Half of a row's chance goes by its weight, or a few heavy rows would be missed.

    Each row's luck depends on its place alone, so that partitions draw what memory does.
    """

    chance_each: float
    chance_per_weight: float
    seed: int

    @classmethod
    def of(cls, n_rows: int, total: float, size: int, rng: np.random.Generator) -> Self:
        return cls(size / n_rows / 2, size / float(total) / 2, int(rng.integers(2**63)))

    def rows(self, matrix: Chunk, n_before: int) -> Chunk:
        """The drawn rows, each with the weight of all that it stands for."""
        weights: Any = answered_weights(matrix)
        weights = weights[positions := np.flatnonzero(weights)]
        chances = np.minimum(self.chance_each + self.chance_per_weight * weights, 1)
        luck = np.random.Generator(np.random.PCG64(self.seed).advance(n_before))
        drawn = luck.random(len(positions)) < chances
        usual = 2 * self.chance_each
        scaled = (weights * usual / chances).astype(matrix.weights.dtype)
        return replace(matrix.take(positions[drawn]), weights=scaled[drawn])


@dataclass(frozen=True)
class LocalData(Data):
    """Rows in this process's memory, worked on by threads."""

    source: Chunk
    chunks: list[Chunk]

    @classmethod
    def of(cls, matrix: Chunk) -> "LocalData":
        return cls(matrix, matrix.split())

    @property
    def n_rows(self) -> int:
        return self.source.n_rows

    def total(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        return add_statistics(parallel_map(function, self.chunks))

    def collect(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        return self.total_and_collect(function, lambda _: (), lambda per_row: per_row)[1]

    def total_and_collect(
        self, shared: Step, summed: Step, kept: Step
    ) -> tuple[Statistics, Statistics]:
        """In one pass."""
        if len(self.chunks) == 1:
            return summed(found := shared(self.chunks[0])), kept(found)
        # Results go straight to their place, so that they are never held twice.
        like = kept(shared(self.chunks[0].take(slice(1))))
        results = [np.empty((self.n_rows, *one.shape[1:]), one.dtype, order="F") for one in like]
        starts = starts_of(np.array([chunk.n_rows for chunk in self.chunks]))

        def fill(index: int) -> Statistics:
            totals = summed(found := shared(self.chunks[index]))
            for result, part in zip(results, kept(found), strict=True):
                result[starts[index] : starts[index + 1]] = part
            return totals

        return add_statistics(parallel_map(fill, range(len(self.chunks)))), tuple(results)

    def sample(self, size: int, rng: np.random.Generator) -> Chunk:
        if len(self.chunks) == 1:  # mapped already
            return sample_of(self.chunks[0], size, rng)
        return super().sample(size, rng)

    def _draw(self, size: int, rng: np.random.Generator) -> Chunk:
        return sample_of(self.source, size, rng)

    def _mapped(self, function: Callable[[Chunk], Chunk]) -> Self:
        return replace(self, chunks=parallel_map(function, self.chunks))


def through(maps: Maps, chunk: Chunk) -> Chunk:
    for function in maps:
        chunk = function(chunk)
    return chunk
