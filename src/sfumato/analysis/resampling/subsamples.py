"""The bounded sample of rows that a model is fitted to again, a half at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sfumato.analysis.profiles import are_repeats, weight_marks
from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.inputs.precomputed import training_gram
from sfumato.engines.data import answered_weights, draw_rows
from sfumato.engines.threads import parallel_map
from sfumato.estimators.refit import refitted
from sfumato.families.mixture import Mixture

POOL_ROWS, _ROWS_PER_CLUSTER = 10_000, 40
_FEW_ROWS = 200
_WORK_WORTH_A_THREAD = 2**17


class Part(NamedTuple):
    """Some rows of the pool."""

    positions: Array
    weights: Array | None

    def of(self, rows: Matrix) -> Matrix:
        return replace(rows.take(self.positions), weights=self.weights)


class Refit(NamedTuple):
    """What a fit to a part says of the whole pool."""

    labels: Array  # (rows,)
    probabilities: Array  # (rows, clusters); 0 or 1 from a method that has none


@dataclass(frozen=True)
class Pool:
    rows: Matrix
    positions: Array  # among the rows that it was drawn from
    is_kernel: bool = False  # then a row holds its kernel with each of those

    @classmethod
    def of_table(cls, rows: Matrix, n_clusters: int, rng: np.random.Generator) -> "Pool":
        """Of the rows that have some weight and some answer."""
        size = max(POOL_ROWS, _ROWS_PER_CLUSTER * n_clusters)
        positions = draw_rows(rows.n_rows, answered_weights(rows), size, rng)
        return cls(rows.take(positions), positions)

    @classmethod
    def of_kernel(cls, kernel: Any, sample_weight: Any, rng: np.random.Generator) -> "Pool":
        if np.shape(kernel)[0] != np.shape(kernel)[1]:
            raise ValueError(
                f"Pass the square kernel of the training rows, not {np.shape(kernel)}."
            )
        gram = training_gram(kernel, sample_weight)
        positions = draw_rows(gram.n_rows, gram.weights, POOL_ROWS, rng)
        return cls(gram.take(positions), positions, is_kernel=True)

    @property
    def whole(self) -> Part:
        return Part(np.arange(self.rows.n_rows), self.rows.weights)

    def halves(self, rng: np.random.Generator) -> tuple[Part, Part]:
        """A half varies as much as a bootstrap sample does.

        A bootstrap's repeated rows would be each other's nearest neighbours. A table of a few
        distinct rows needs its counts of repeats halved.
        """
        n_rows, weights = self.rows.n_rows, self.rows.weights
        if (
            weights is not None
            and n_rows <= _FEW_ROWS
            and are_repeats(weight_marks(weights).sum(1))
        ):
            counts = rng.binomial(weights.astype(np.int64), 0.5).astype(np.float64)
            return _counted(counts), _counted(weights - counts)
        half = draw_rows(n_rows, None, (n_rows + 1) // 2, rng)
        return self._part(half), self._part(np.delete(np.arange(n_rows), half))

    def _part(self, positions: Array) -> Part:
        return Part(positions, None if self.rows.weights is None else self.rows.weights[positions])

    def work(self, n_clusters: int) -> float:
        """Vector operations in a pass."""
        return self.rows.n_rows * (sum(block.cost for block in self.rows.blocks) + 4 * n_clusters)

    def map(self, fit: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Small fits would only wait for each other to release the interpreter."""
        is_heavy = self.work(1) > _WORK_WORTH_A_THREAD
        return parallel_map(fit, items) if is_heavy else list(map(fit, items))

    def refit(self, estimator: Any, part: Part, n_clusters: int, seed: int) -> Refit | None:
        """None if the part has too few distinct rows."""
        rows = self.rows
        if len(part.positions) < n_clusters:
            return None
        if self.is_kernel:
            with_part = rows.values[:, self.positions[part.positions]]
            rows = Matrix.of(with_part, residuals=rows.residuals)
        if (model := refitted(estimator, part.of(rows), n_clusters, seed)) is None:
            return None
        membership, labels = model.memberships(rows)
        if isinstance(model.family, Mixture):
            return Refit(labels, membership)
        return Refit(labels, labels[:, None] == np.arange(n_clusters))


def _counted(counts: Array) -> Part:
    return Part(np.flatnonzero(counts), counts[counts > 0])
