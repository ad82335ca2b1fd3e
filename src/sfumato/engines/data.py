"""`Data`, the map-reduce interface to rows in chunks; its engine for threads; and row sampling."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from sfumato.arrays import Array, owners_of, starts_of
from sfumato.engines.threads import parallel_map

# A `blocks.matrix.Matrix`, or its GPU subclass. Engines only pass chunks along.
Chunk = Any
Statistics = tuple[Any, ...]
Step = Callable[[Any], Any]
Maps = tuple[Step, ...]


@dataclass(frozen=True)
class Data(ABC):
    """The operations that a fit may apply to its rows. Each engine implements them."""

    maps: Maps = field(default=(), kw_only=True)  # applied to the rows since they were encoded

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @abstractmethod
    def total(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        """Apply `function` to each chunk, and sum its tuples of statistics in row order."""

    @abstractmethod
    def collect(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        """Apply `function` to each chunk, and concatenate its per-row arrays. They may be lazy."""

    def total_and_collect(
        self, shared: Step, summed: Step, collected: Step
    ) -> tuple[Statistics, Statistics]:
        """Sum `summed(shared(chunk))`, and concatenate `collected(shared(chunk))`."""
        to_total, to_collect = (partial(apply_maps, (shared, last)) for last in (summed, collected))
        return self.total(to_total), self.collect(to_collect)

    def sample(self, size: int, rng: np.random.Generator) -> Chunk:
        """At most `size` rows in this process's memory, none of them blank or of weight 0."""
        return apply_maps(self.maps, self._draw(size, rng))

    def map(self, function: Callable[[Chunk], Chunk]) -> Self:
        """The rows after `function`: stored if there is room, and else recomputed in each pass."""
        return replace(self._mapped(function), maps=(*self.maps, function))

    @abstractmethod
    def _draw(self, size: int, rng: np.random.Generator) -> Chunk:
        """A sample of the rows as they were encoded, before any map."""

    @abstractmethod
    def _mapped(self, function: Callable[[Chunk], Chunk]) -> Self: ...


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
        self, shared: Step, summed: Step, collected: Step
    ) -> tuple[Statistics, Statistics]:
        """Compute both in one pass, so that `shared` runs once for each chunk."""
        if len(self.chunks) == 1:
            return summed(common := shared(self.chunks[0])), collected(common)
        # Results are written into preallocated arrays, so that they are never held twice.
        examples = collected(shared(self.chunks[0].take(slice(1))))
        results = [
            np.empty((self.n_rows, *array.shape[1:]), array.dtype, order="F") for array in examples
        ]
        starts = starts_of(np.array([chunk.n_rows for chunk in self.chunks]))

        def fill(index: int) -> Statistics:
            totals = summed(common := shared(self.chunks[index]))
            for result, part in zip(results, collected(common), strict=True):
                result[starts[index] : starts[index + 1]] = part
            return totals

        return add_statistics(parallel_map(fill, range(len(self.chunks)))), tuple(results)

    def sample(self, size: int, rng: np.random.Generator) -> Chunk:
        if len(self.chunks) == 1:  # the maps have been applied to it already
            return sample_of(self.chunks[0], size, rng)
        return super().sample(size, rng)

    def _draw(self, size: int, rng: np.random.Generator) -> Chunk:
        return sample_of(self.source, size, rng)

    def _mapped(self, function: Callable[[Chunk], Chunk]) -> Self:
        return replace(self, chunks=parallel_map(function, self.chunks))


def apply_maps(maps: Maps, chunk: Chunk) -> Chunk:
    """Apply each of `maps` to the chunk in turn."""
    for function in maps:
        chunk = function(chunk)
    return chunk


def add_statistics(parts: list[Statistics]) -> Statistics:
    """Sum tuples field by field. Order is fixed, so threads do not change the rounding."""
    return tuple(_add(terms) for terms in zip(*parts, strict=True))


def _add(terms: tuple[Any, ...]) -> Any:
    first, *others = terms
    if len(others) > 16 and isinstance(first, np.ndarray):
        first = first.astype(np.float64)  # long float32 sums drift
    return sum(others, first)


def draw_rows(n_rows: int, weights: Array | None, size: int, rng: np.random.Generator) -> Array:
    """Sorted positions of at most `size` rows, drawn uniformly from those of positive weight."""
    if weights is not None:
        eligible = np.flatnonzero(weights)
        return eligible[draw_rows(len(eligible), None, size, rng)]
    return np.arange(n_rows) if n_rows <= size else np.sort(rng.choice(n_rows, size, replace=False))


def answered_weights(matrix: Chunk) -> Array | None:
    """The sample weights with 0 for a blank row, or None if all rows weigh the same."""
    return matrix.weights if matrix.blank is None else matrix.answered_weights


def sample_of(matrix: Chunk, size: int, rng: np.random.Generator) -> Chunk:
    """A random sample of at most `size` rows.

    Integer weights become repeated rows if those fit, so that weights and repeats give one result.
    """
    weights = answered_weights(matrix)
    if weights is None and matrix.n_rows <= size:
        return matrix
    if weights is not None and not weights.any():  # every row is blank
        weights = matrix.weights
    if weights is None or matrix.weights is None:
        return matrix.take(draw_rows(matrix.n_rows, weights, size, rng))
    if weights.sum() <= size and not np.any(weights % 1):
        return replace(matrix.take(owners_of(starts_of(weights.astype(np.int64)))), weights=None)
    if (n_eligible := int(np.count_nonzero(weights))) > size:
        matrix = WeightedDraw.of(n_eligible, weights.sum(), size, rng).rows(matrix, 0)
        weights = matrix.weights
    return matrix.take(draw_rows(matrix.n_rows, weights, size, rng))


class WeightedDraw(NamedTuple):
    """Poisson sampling, with inclusion probabilities half uniform and half proportional to weight.

    Uniform sampling would miss a few heavy rows. A row's random number depends only on its
    position, so partitioned data gives the same sample as data in memory.
    """

    base_probability: float
    probability_per_weight: float
    seed: int

    @classmethod
    def of(cls, n_rows: int, total: float, size: int, rng: np.random.Generator) -> Self:
        return cls(size / n_rows / 2, size / float(total) / 2, int(rng.integers(2**63)))

    def rows(self, matrix: Chunk, n_before: int) -> Chunk:
        """The sampled rows of one partition, reweighted by their inverse inclusion probabilities.

        `n_before` is the number of eligible rows in earlier partitions.
        """
        weights: Any = answered_weights(matrix)
        weights = weights[positions := np.flatnonzero(weights)]
        probabilities = np.minimum(self.base_probability + self.probability_per_weight * weights, 1)
        rng = np.random.Generator(np.random.PCG64(self.seed).advance(n_before))
        drawn = rng.random(len(positions)) < probabilities
        uniform = 2 * self.base_probability
        scaled = (weights * uniform / probabilities).astype(matrix.weights.dtype)
        return replace(matrix.take(positions[drawn]), weights=scaled[drawn])
