"""Rows that are mixtures of sources: each draw in a row comes from a source, by the row's own
proportions. Proportions are (rows, k), and the sources' probabilities (k, features)."""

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
from sfumato.families.admixture_steps import LEAST_FREQUENCY, best_frequencies, best_proportions
from sfumato.families.family import Family
from sfumato.families.mixture import posterior

_LEAST_PROBABILITY = 1e-10
_LEAST_PROPORTION = 1e-12
_ROUGH_STEPS, _MOST_STEPS = 6, 100
_SETTLED = 1e-3  # a gain in a row's log-likelihood, after which the next would be its square
_HESSIAN_CELLS = 2**21


@dataclass(frozen=True, kw_only=True)
class Admixed(Family):
    """A prototype is the mean row of its source, `zeros + units * draws * probabilities`.

    A distance is -2 ln(proportion x the row's likelihood), so that it reads as a mixture's does.
    """

    zeros: Array  # (features,) where a feature is when its count is 0
    units: Array  # (features,) how much it grows with each draw
    draws: Array  # (features,) in the cell that it belongs to, or in the average document

    saved: ClassVar[dict[str, str]] = {"zeros": "zeros", "units": "units", "draws": "draws"}
    multiplies: ClassVar[bool] = False  # whether `step` scales each proportion

    @cached_property
    def sources(self) -> Array:
        return self.probabilities_of(self.prototypes[0])

    @property
    def evidence(self) -> float:
        """What a log-likelihood of the `cells` is worth."""
        return 1.0

    def probabilities_of(self, points: Array) -> Array:
        return self.feasible((points - self.zeros) / (self.units * self.draws))

    def with_sources(self, sources: Array) -> Self:
        return self.at((self.zeros + self.units * self.draws * sources)[None])

    @abstractmethod
    def cells(self, rows: Matrix) -> Any:
        """The rows in the form that the kernels take."""

    @abstractmethod
    def feasible(self, sources: Array) -> Array:
        """The nearest probabilities, in float32."""

    @abstractmethod
    def spread(self, mean: Array) -> Array:
        """The variance of a draw of each feature, by which differences are judged."""

    @staticmethod
    @abstractmethod
    def rough(sources: Array, cells: Any) -> Array:
        """Proportions that are near the likeliest, and cheap."""

    @staticmethod
    @abstractmethod
    def step(cells: Any, proportions: Array, sources: Array, free: Array) -> Statistics:
        """The log-likelihood, better proportions for the `free` rows, and sums for `moved`."""

    @abstractmethod
    def moved(self, sources: Array, sums: Array) -> Array:
        """Better sources."""

    def project(self, cells: Any, sources: Array) -> tuple[Array, Array]:
        """The likeliest proportions of each row, and its log-likelihood. The problem is concave."""
        k, n_rows = len(sources), cells.n_rows
        proportions, log_likelihoods = np.empty((n_rows, k)), np.full(n_rows, -np.inf)
        for batch in spans(n_rows, _HESSIAN_CELLS // (k * max(k, 16))):
            rows = np.arange(batch.start, batch.stop)
            trials = self.rough(sources, cells if len(rows) == n_rows else cells.take(rows))
            for _ in range(_MOST_STEPS):
                own = cells if len(rows) == n_rows else cells.take(rows)
                found, gradients, hessians = own.by_rows(trials, sources)
                rose = found >= log_likelihoods[rows] - 1e-7 * np.abs(found)
                proportions[rows[rose]], log_likelihoods[rows[rose]] = trials[rose], found[rose]
                better, gains = best_proportions(trials, gradients, hessians)
                settled = rose & (gains <= _SETTLED * np.minimum(np.abs(found) / 1000, 1) + 1e-12)
                proportions[rows[settled]] = better[settled]
                log_likelihoods[rows[settled]] += gains[settled]
                trials = np.where(rose[:, None], better, (trials + proportions[rows]) / 2)[~settled]
                if not len(rows := rows[~settled]):
                    break
        return proportions, log_likelihoods

    def distances(self, chunk: Matrix) -> Any:
        proportions, log_likelihoods = self.project(self.cells(chunk), self.sources)
        log_likelihoods *= self.evidence
        return -2 * (np.log(np.maximum(proportions.T, _LEAST_PROPORTION)) + log_likelihoods)[None]

    def assess(self, chunk: Matrix) -> Any:
        return self.distances(chunk)

    def share_out(self, distance: Any) -> Any:
        return posterior(distance)[0]

    def weigh(self, distance: Any) -> tuple[Any, Any]:
        return posterior(distance)

    def check(self) -> None:
        super().check()
        for by_feature in self.zeros, self.units, self.draws:
            require(by_feature.shape == self.space.weights.shape, "features")
        require(np.isfinite(self.sources).all(), "sources")


@dataclass(frozen=True, kw_only=True)
class AdmixedGenotypes(Admixed):
    """A cell is two draws of an allele. Both sides move by Newton's steps."""

    kind: ClassVar[str] = "admixed genotypes"

    @property
    def evidence(self) -> float:
        """A cell of one draw, presence or absence, is held as two draws that are alike."""
        return float(self.draws[0]) / 2

    def cells(self, rows: Matrix) -> Dosages:
        return Dosages.of(rows, self.zeros, self.units * self.evidence)

    def feasible(self, sources: Array) -> Array:
        return sources.astype(np.float32).clip(LEAST_FREQUENCY, 1 - LEAST_FREQUENCY)

    def spread(self, mean: Array) -> Array:
        return mean * (1 - mean)

    @staticmethod
    def rough(sources: Array, cells: Dosages) -> Array:
        even = np.full((cells.n_rows, len(sources)), 1 / len(sources))
        return best_proportions(even, *cells.by_rows(even, sources)[1:])[0]

    @staticmethod
    def step(cells: Dosages, proportions: Array, sources: Array, free: Array) -> Statistics:
        log_likelihoods, *derivatives = cells.by_rows(proportions, sources)
        better = np.where(
            free[:, None], best_proportions(proportions, *derivatives)[0], proportions
        )
        total = log_likelihoods.sum() if cells.weights is None else log_likelihoods @ cells.weights
        return total, better, cells.by_variants(better, sources)

    def moved(self, sources: Array, sums: Array) -> Array:
        return best_frequencies(sources, sums)


@dataclass(frozen=True, kw_only=True)
class AdmixedTopics(Admixed):
    """A row is draws of terms. Both sides move by expectation-maximisation."""

    kind: ClassVar[str] = "admixed topics"
    multiplies: ClassVar[bool] = True

    def cells(self, rows: Matrix) -> Draws:
        return Draws.of(rows, self.zeros, self.units, None)

    def remoteness(self, chunk: Matrix) -> Array:
        """The surprise of an average draw, so that a long document is no stranger for that."""
        cells = self.cells(chunk)
        n_draws, guess = cells.n_draws(), np.full(chunk.n_rows, np.log(max(cells.width, 2)))
        surprise = np.maximum(-self.project(cells, self.sources)[1], 0)
        return np.divide(surprise, n_draws, out=guess, where=n_draws > 0)

    def _totals(self, sources: Array) -> Array:
        return sources.sum(axis=1, keepdims=True, dtype=np.float64)

    def feasible(self, sources: Array) -> Array:
        positive = np.maximum(sources, _LEAST_PROBABILITY)
        return (positive / self._totals(positive)).astype(np.float32, order="C")

    def spread(self, mean: Array) -> Array:
        return mean

    @staticmethod
    def rough(sources: Array, cells: Draws) -> Array:
        even = np.full((cells.n_rows, len(sources)), 1 / len(sources))
        return cells.shared_out(even, sources, np.ones(cells.n_rows, bool), _ROUGH_STEPS)[1]

    @staticmethod
    def step(cells: Draws, proportions: Array, sources: Array, free: Array) -> Statistics:
        return cells.shared_out(proportions, sources, free)

    def moved(self, sources: Array, sums: Array) -> Array:
        expected = sums + _LEAST_PROBABILITY * sources  # a source with no draws stays as it is
        return self.feasible(expected / self._totals(expected))


@dataclass(frozen=True, kw_only=True)
class AdmixedLevels(AdmixedTopics):
    """Each column is a draw of its levels, or two of its alleles: grades of membership."""

    kind: ClassVar[str] = "admixed levels"

    def cells(self, rows: Matrix) -> Draws:
        return Draws.of(rows, self.zeros, self.units, self.space.features.column)

    def _totals(self, sources: Array) -> Array:
        features = self.space.features
        return features.by_feature(features.by_column(sources.astype(np.float64)))
