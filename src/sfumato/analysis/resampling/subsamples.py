"""Refit a model to random halves of a bounded sample of its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sfumato.analysis.profiles import are_frequency_weights, weight_marks
from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.inputs.precomputed import training_gram
from sfumato.engines.data import answered_weights, draw_rows
from sfumato.engines.threads import parallel_map
from sfumato.estimators.refit import refit_model

MAX_RESAMPLED_ROWS = 10_000  # the most rows to resample from, unless there are very many clusters
_ROWS_PER_CLUSTER = 40
_MAX_FREQUENCY_ROWS = 200  # up to this many rows, integer weights may be frequencies
_MIN_PARALLEL_WORK = 2**17  # vector operations in a pass


class Subsample(NamedTuple):
    """The positions and weights of some of a `Resampler`'s rows."""

    positions: Array
    weights: Array | None

    def take_from(self, rows: Matrix) -> Matrix:
        return replace(rows.take(self.positions), weights=self.weights)


class Refit(NamedTuple):
    """What a model fitted to a subsample predicts for all of the `Resampler`'s rows."""

    labels: Array  # (rows,)
    probabilities: Array  # (rows, clusters); one-hot if the method is not a mixture model


@dataclass(frozen=True)
class Resampler:
    """A bounded sample of rows, from which subsamples are drawn and refitted."""

    rows: Matrix
    positions: Array  # of `rows` in the table that they were drawn from
    is_kernel: bool = False  # if so, a row holds its kernel value with each row of that table

    @classmethod
    def from_table(cls, rows: Matrix, n_clusters: int, rng: np.random.Generator) -> "Resampler":
        """Sample from the rows that have weight and are not all missing."""
        size = max(MAX_RESAMPLED_ROWS, _ROWS_PER_CLUSTER * n_clusters)
        positions = draw_rows(rows.n_rows, answered_weights(rows), size, rng)
        return cls(rows.take(positions), positions)

    @classmethod
    def from_kernel(cls, kernel: Any, sample_weight: Any, rng: np.random.Generator) -> "Resampler":
        if np.shape(kernel)[0] != np.shape(kernel)[1]:
            raise ValueError(
                f"Pass the square kernel of the training rows, not {np.shape(kernel)}."
            )
        gram = training_gram(kernel, sample_weight)
        positions = draw_rows(gram.n_rows, gram.weights, MAX_RESAMPLED_ROWS, rng)
        return cls(gram.take(positions), positions, is_kernel=True)

    @property
    def whole(self) -> Subsample:
        return Subsample(np.arange(self.rows.n_rows), self.rows.weights)

    def halves(self, rng: np.random.Generator) -> tuple[Subsample, Subsample]:
        """Split the rows at random. An estimate from a half varies about as a bootstrap's does.

        A bootstrap is not used, because its repeated rows would be each other's nearest neighbours.
        A short table with frequency weights is split by dividing each row's count instead.
        """
        n_rows, weights = self.rows.n_rows, self.rows.weights
        if (
            weights is not None
            and n_rows <= _MAX_FREQUENCY_ROWS
            and are_frequency_weights(weight_marks(weights).sum(1))
        ):
            counts = rng.binomial(weights.astype(np.int64), 0.5).astype(np.float64)
            return _subsample_of_counts(counts), _subsample_of_counts(weights - counts)
        half = draw_rows(n_rows, None, (n_rows + 1) // 2, rng)
        return self._subsample(half), self._subsample(np.delete(np.arange(n_rows), half))

    def _subsample(self, positions: Array) -> Subsample:
        return Subsample(
            positions, None if self.rows.weights is None else self.rows.weights[positions]
        )

    def work(self, n_clusters: int) -> float:
        """The approximate number of vector operations in one pass over the rows."""
        return self.rows.n_rows * (sum(block.cost for block in self.rows.blocks) + 4 * n_clusters)

    def map(self, fit: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Apply `fit` to each item. Small fits run serially, as they would contend for the GIL."""
        is_large = self.work(1) > _MIN_PARALLEL_WORK
        return parallel_map(fit, items) if is_large else list(map(fit, items))

    def refit(
        self, estimator: Any, subsample: Subsample, n_clusters: int, seed: int
    ) -> Refit | None:
        """Fit to `subsample` and predict all rows. None if it has too few distinct rows."""
        rows = self.rows
        if len(subsample.positions) < n_clusters:
            return None
        if self.is_kernel:
            # The refit takes only the kernel values with its training rows.
            kernel = rows.values[:, self.positions[subsample.positions]]
            rows = Matrix.of(kernel, residuals=rows.residuals)
        if (model := refit_model(estimator, subsample.take_from(rows), n_clusters, seed)) is None:
            return None
        membership, labels = model.memberships(rows)
        if model.family.gives_probabilities:
            return Refit(labels, membership)
        return Refit(labels, labels[:, None] == np.arange(n_clusters))


def _subsample_of_counts(counts: Array) -> Subsample:
    return Subsample(np.flatnonzero(counts), counts[counts > 0])
