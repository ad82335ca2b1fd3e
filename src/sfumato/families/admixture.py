"""Admixture models, in which each row is a blend of k sources.

Every draw in a row (an allele, a word or an answer) comes from one source, chosen with the row's
proportions. Proportions have shape (rows, k), and the sources' probabilities (k, features). These
families are fitted by `optimize.admixture`, not by `run_em`.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, require, spans
from sfumato.blocks.dosages import Dosages
from sfumato.blocks.draws import Draws
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Statistics
from sfumato.families.base import Family
from sfumato.families.memberships import posterior
from sfumato.families.newton import LEAST_FREQUENCY, best_frequencies, best_proportions

_LEAST_PROBABILITY = 1e-10
_LEAST_PROPORTION = 1e-12
_INITIAL_EM_STEPS, _MAX_NEWTON_STEPS = 6, 100
_CONVERGED_GAIN = 1e-3  # in a row's log-likelihood; Newton's next gain would be its square
_HESSIAN_CELLS = 2**21


@dataclass(frozen=True, kw_only=True)
class Admixed(Family):
    """The base class. A prototype is a source's mean row, `zeros + units * draws * probabilities`.

    A distance is -2 ln(proportion x the row's likelihood). So, as in a mixture, `posterior` gives
    the memberships, which here are the proportions, and the negative log-likelihood.
    """

    zeros: Array  # (features,) the encoded value of a count of 0
    units: Array  # (features,) what each draw adds to the encoded value
    draws: Array  # (features,) the number of draws in a cell, or in the average document

    saved: ClassVar[dict[str, str]] = {"zeros": "zeros", "units": "units", "draws": "draws"}
    # Whether `step` multiplies each proportion, so that one of 0 would stay 0.
    has_multiplicative_steps: ClassVar[bool] = False
    # Whether rows differ in their number of draws, as documents do.
    has_varying_lengths: ClassVar[bool] = False

    @cached_property
    def sources(self) -> Array:
        """The sources' probabilities, shape (k, features)."""
        return self.probabilities_of(self.prototypes[0])

    @property
    def evidence(self) -> float:
        """The factor from the log-likelihood of the `cells` to that of the rows."""
        return 1.0

    def probabilities_of(self, points: Array) -> Array:
        """Convert mean rows (n, features) to probabilities."""
        return self.feasible((points - self.zeros) / (self.units * self.draws))

    def with_sources(self, sources: Array) -> Self:
        return self.with_prototypes((self.zeros + self.units * self.draws * sources)[None])

    @abstractmethod
    def cells(self, rows: Matrix) -> Any:
        """The rows as raw counts, in the form that the likelihood's kernels take."""

    @abstractmethod
    def feasible(self, sources: Array) -> Array:
        """`sources` clipped or normalised to valid probabilities, in float32."""

    @abstractmethod
    def draw_variance(self, mean: Array) -> Array:
        """The variance of one draw of each feature, given its mean probability."""

    @staticmethod
    @abstractmethod
    def initial_proportions(sources: Array, cells: Any) -> Array:
        """A cheap approximation to the maximum-likelihood proportions."""

    @staticmethod
    @abstractmethod
    def step(cells: Any, proportions: Array, sources: Array, free: Array) -> Statistics:
        """The log-likelihood, updated proportions where `free`, and sufficient statistics."""

    @abstractmethod
    def update_sources(self, sources: Array, sums: Array) -> Array:
        """Sources re-estimated from the sufficient statistics of `step`."""

    def project(self, cells: Any, sources: Array) -> tuple[Array, Array]:
        """Each row's maximum-likelihood proportions for fixed sources, and its log-likelihood.

        The problem is concave. It is solved by Newton steps, halved where the likelihood would
        fall.
        """
        k, n_rows = len(sources), cells.n_rows
        proportions, log_likelihoods = np.empty((n_rows, k)), np.full(n_rows, -np.inf)
        for batch in spans(n_rows, _HESSIAN_CELLS // (k * max(k, 16))):
            rows = np.arange(batch.start, batch.stop)
            active = cells if len(rows) == n_rows else cells.take(rows)
            trials = self.initial_proportions(sources, active)
            for _ in range(_MAX_NEWTON_STEPS):
                active = cells if len(rows) == n_rows else cells.take(rows)
                trial_loglik, gradients, hessians = active.by_rows(trials, sources)
                improved = trial_loglik >= log_likelihoods[rows] - 1e-7 * np.abs(trial_loglik)
                proportions[rows[improved]] = trials[improved]
                log_likelihoods[rows[improved]] = trial_loglik[improved]
                better, gains = best_proportions(trials, gradients, hessians)
                tolerance = _CONVERGED_GAIN * np.minimum(np.abs(trial_loglik) / 1000, 1) + 1e-12
                converged = improved & (gains <= tolerance)
                proportions[rows[converged]] = better[converged]
                log_likelihoods[rows[converged]] += gains[converged]
                halved = (trials + proportions[rows]) / 2
                trials = np.where(improved[:, None], better, halved)[~converged]
                if not len(rows := rows[~converged]):
                    break
        return proportions, log_likelihoods

    def distances(self, chunk: Matrix) -> Any:
        proportions, log_likelihoods = self.project(self.cells(chunk), self.sources)
        log_likelihoods *= self.evidence
        return -2 * (np.log(np.maximum(proportions.T, _LEAST_PROPORTION)) + log_likelihoods)[None]

    def predict_distances(self, chunk: Matrix) -> Any:
        return self.distances(chunk)

    def memberships_from(self, distance: Any) -> Any:
        return posterior(distance)[0]

    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        return posterior(distance)

    def check(self) -> None:
        super().check()
        for by_feature in self.zeros, self.units, self.draws:
            require(by_feature.shape == self.space.weights.shape, "features")
        require(np.isfinite(self.sources).all(), "sources")


@dataclass(frozen=True, kw_only=True)
class AdmixedGenotypes(Admixed):
    """Each cell is two draws of an allele. Proportions and frequencies take Newton steps."""

    kind: ClassVar[str] = "admixed genotypes"

    @property
    def evidence(self) -> float:
        """1/2 for presence/absence data, whose single draw is stored as two equal draws; else 1."""
        return float(self.draws[0]) / 2

    def cells(self, rows: Matrix) -> Dosages:
        return Dosages.of(rows, self.zeros, self.units * self.evidence)

    def feasible(self, sources: Array) -> Array:
        return sources.astype(np.float32).clip(LEAST_FREQUENCY, 1 - LEAST_FREQUENCY)

    def draw_variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    @staticmethod
    def initial_proportions(sources: Array, cells: Dosages) -> Array:
        even = np.full((cells.n_rows, len(sources)), 1 / len(sources))
        return best_proportions(even, *cells.by_rows(even, sources)[1:])[0]

    @staticmethod
    def step(cells: Dosages, proportions: Array, sources: Array, free: Array) -> Statistics:
        log_likelihoods, *derivatives = cells.by_rows(proportions, sources)
        stepped, _ = best_proportions(proportions, *derivatives)
        better = np.where(free[:, None], stepped, proportions)
        total = log_likelihoods.sum() if cells.weights is None else log_likelihoods @ cells.weights
        return total, better, cells.by_variants(better, sources)

    def update_sources(self, sources: Array, sums: Array) -> Array:
        return best_frequencies(sources, sums)


@dataclass(frozen=True, kw_only=True)
class AdmixedTopics(Admixed):
    """A topic model (probabilistic latent semantic analysis), fitted by EM. A draw is a word."""

    kind: ClassVar[str] = "admixed topics"
    has_multiplicative_steps: ClassVar[bool] = True
    has_varying_lengths: ClassVar[bool] = True

    def cells(self, rows: Matrix) -> Draws:
        return Draws.of(rows, self.zeros, self.units, None)

    def outlier_distance(self, chunk: Matrix) -> Array:
        """The negative log-likelihood per word, so that length does not make an outlier."""
        cells = self.cells(chunk)
        n_draws, uniform_nll = cells.n_draws(), np.full(chunk.n_rows, np.log(max(cells.width, 2)))
        nll = np.maximum(-self.project(cells, self.sources)[1], 0)
        return np.divide(nll, n_draws, out=uniform_nll, where=n_draws > 0)

    def _totals(self, sources: Array) -> Array:
        return sources.sum(axis=1, keepdims=True, dtype=np.float64)

    def feasible(self, sources: Array) -> Array:
        positive = np.maximum(sources, _LEAST_PROBABILITY)
        return (positive / self._totals(positive)).astype(np.float32, order="C")

    def draw_variance(self, mean: Array) -> Array:
        return mean

    @staticmethod
    def initial_proportions(sources: Array, cells: Draws) -> Array:
        even = np.full((cells.n_rows, len(sources)), 1 / len(sources))
        return cells.em_steps(even, sources, np.ones(cells.n_rows, bool), _INITIAL_EM_STEPS)[1]

    @staticmethod
    def step(cells: Draws, proportions: Array, sources: Array, free: Array) -> Statistics:
        return cells.em_steps(proportions, sources, free)

    def update_sources(self, sources: Array, sums: Array) -> Array:
        expected = sums + _LEAST_PROBABILITY * sources  # a source with no draws stays as it is
        return self.feasible(expected / self._totals(expected))


@dataclass(frozen=True, kw_only=True)
class AdmixedLevels(AdmixedTopics):
    """A grade-of-membership model: each column is one draw of a level, or two of an allele."""

    kind: ClassVar[str] = "admixed levels"
    has_varying_lengths: ClassVar[bool] = False

    def cells(self, rows: Matrix) -> Draws:
        return Draws.of(rows, self.zeros, self.units, self.space.features.column)

    def _totals(self, sources: Array) -> Array:
        features = self.space.features
        return features.by_feature(features.by_column(sources.astype(np.float64)))
