"""Refits to random halves of some rows, drawn in batches until their result is clear.

The memberships of the default method and the grades of stability both rest on them.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import draw_rows
from sfumato.engines.threads import parallel_map

Result = TypeVar("Result")

_MAX_FREQUENCY_ROWS = 200  # with more, half of the rows stand for the table well enough
_MIN_PARALLEL_WORK = 2**17  # vector operations in a pass


class Subsample(NamedTuple):
    """The positions and weights of some rows."""

    positions: Array
    weights: Array | None

    def take_from(self, rows: Matrix) -> Matrix:
        return replace(rows.take(self.positions), weights=self.weights)


Halves = tuple[Subsample, Subsample]


def refit_halves(
    rows: Matrix,
    are_counts: bool,
    refit: Callable[[Subsample, Subsample, int], Result],
    batch_sizes: Iterable[int],
    is_clear: Callable[[list[Result]], bool],
    rng: np.random.Generator,
) -> list[Result]:
    """The results of `refit(half, other half, seed)`, a batch at a time until they are clear."""

    def split_and_refit(seed: int) -> Result:
        return refit(*split_in_halves(rows, are_counts, np.random.default_rng(seed)), seed)

    results: list[Result] = []
    for size in batch_sizes:
        results += map_fits(split_and_refit, rng.integers(2**31, size=size).tolist(), rows)
        if is_clear(results):
            break
    return results


def split_in_halves(rows: Matrix, are_counts: bool, rng: np.random.Generator) -> Halves:
    """Split the rows at random. An estimate from a half varies about as a bootstrap's does.

    A bootstrap is not used, because its repeated rows would be each other's nearest neighbours.
    If the weights of a short table `are_counts`, each row's count is divided instead.
    """
    n_rows, weights = rows.n_rows, rows.weights
    if weights is not None and are_counts and n_rows <= _MAX_FREQUENCY_ROWS:
        counts = rng.binomial(weights.astype(np.int64), 0.5).astype(np.float64)
        return _with_counts(counts), _with_counts(weights - counts)
    half = draw_rows(n_rows, None, (n_rows + 1) // 2, rng)
    rest = np.delete(np.arange(n_rows), half)
    if weights is None:
        return Subsample(half, None), Subsample(rest, None)
    return Subsample(half, weights[half]), Subsample(rest, weights[rest])


def _with_counts(counts: Array) -> Subsample:
    return Subsample(np.flatnonzero(counts), counts[counts > 0])


def work_of_pass(rows: Matrix, n_clusters: int) -> float:
    """The approximate number of vector operations in one pass over the rows."""
    return rows.n_rows * (sum(block.cost for block in rows.blocks) + 4 * n_clusters)


def map_fits(fit: Callable[[Any], Result], items: Sequence[Any], rows: Matrix) -> list[Result]:
    """Apply `fit` to each item. Fits to few `rows` run serially, or they contend for the GIL."""
    is_large = work_of_pass(rows, 1) > _MIN_PARALLEL_WORK
    return parallel_map(fit, items) if is_large else list(map(fit, items))
