"""Refit a model to random halves of a bounded sample of its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.inputs.precomputed import training_gram
from sfumato.engines.data import answered_weights, draw_rows
from sfumato.estimators.nesting import refit_with_steps
from sfumato.estimators.weighted import uncalibrated
from sfumato.estimators.weights import are_frequency_weights, weight_marks
from sfumato.optimize.resampling import Halves, Subsample, map_fits, split_in_halves, work_of_pass

MAX_RESAMPLED_ROWS = 10_000  # the most rows to resample from, unless there are very many clusters
_ROWS_PER_CLUSTER = 40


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

    @property
    def has_counts(self) -> bool:
        """Whether the rows have frequency weights."""
        weights = self.rows.weights
        return weights is not None and are_frequency_weights(weight_marks(weights).sum(1))

    def halves(self, rng: np.random.Generator) -> Halves:
        return split_in_halves(self.rows, self.has_counts, rng)

    def work(self, n_clusters: int) -> float:
        return work_of_pass(self.rows, n_clusters)

    def map(self, fit: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return map_fits(fit, items, self.rows)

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
        estimator, training = uncalibrated(estimator), subsample.take_from(rows)
        if (model := refit_with_steps(estimator, training, n_clusters, seed)) is None:
            return None
        membership, labels = model.memberships(rows)
        if model.family.gives_probabilities:
            return Refit(labels, membership)
        return Refit(labels, labels[:, None] == np.arange(n_clusters))
