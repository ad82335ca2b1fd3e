"""Rows that are mixtures of sources: each draw in a row comes from a source, by the row's own
proportions. Proportions are (rows, k), and the sources' probabilities (k, features).

Newton steps under constraints: proportions on the simplex, and frequencies between bounds.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, require, spans
from sfumato.blocks.dosages import Dosages, in_panels, places
from sfumato.blocks.draws import Draws
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.simd import LANES, load, maximum, minimum, splat, store
from sfumato.engines.data import Statistics
from sfumato.engines.jit import kernel, tight_kernel
from sfumato.engines.threads import parallel_map
from sfumato.families.base import Family
from sfumato.families.mixture import posterior

_LEAST_PROBABILITY = 1e-10
_LEAST_PROPORTION = 1e-12
_ROUGH_STEPS, _MOST_STEPS = 6, 100
_SETTLED = 1e-3  # a gain in a row's log-likelihood, after which the next would be its square
_HESSIAN_CELLS = 2**21

LEAST_FREQUENCY = 1e-5
_RIDGE = 1e-6  # of a Hessian's diagonal, which is summed in float32
_SWEEPS = 12
# Newton's step for ln p overshoots on the way down, and then only doubles on the way back.
_SHRINKS_TO = 1 / 8
_AT_A_TIME = 512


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
        return self.with_prototypes((self.zeros + self.units * self.draws * sources)[None])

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

    def outlier_distance(self, chunk: Matrix) -> Array:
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


def best_proportions(start: Array, gradients: Array, hessians: Array) -> tuple[Array, Array]:
    """Where each row's quadratic model is highest on the simplex, and what it gains there."""
    found, gains = start.astype(np.float64, order="C"), np.zeros(len(start))
    parallel_map(
        lambda rows: _climb_simplex(found[rows], gradients[rows], hessians[rows], gains[rows]),
        spans(len(start), 8 * _AT_A_TIME),
    )
    return found, gains


def best_frequencies(sources: Array, sums: Array) -> Array:
    """The same for each variant, given the sums of `Dosages.by_variants`; (k, variants)."""
    (k, n_variants), panels = sources.shape, in_panels(sources, 0.5)
    sums, at = sums.astype(np.float32, copy=False), places(k)
    parallel_map(
        lambda own: _climb_box(panels[own], sums[own], at, np.empty((3, k, LANES), np.float32)),
        spans(len(panels), _AT_A_TIME),
    )
    return panels.transpose(1, 0, 2).reshape(k, -1)[:, :n_variants]


@kernel
def _climb_simplex(points: Array, gradients: Array, hessians: Array, gains: Array) -> None:
    """An active-set method. The largest proportion, the pivot, gives what the others take."""
    k = points.shape[1]
    slope, step, system = np.empty(k), np.empty(k), np.empty((k, k))
    is_free, moving = np.empty(k, np.bool_), np.empty(k, np.int64)
    for row in range(len(points)):
        point, hessian = points[row], hessians[row]
        for source in range(k):
            slope[source], is_free[source] = gradients[row, source], point[source] > 0
        for _ in range(4 * k):
            pivot, n_moving = 0, 0
            for source in range(k):
                pivot = source if point[source] > point[pivot] else pivot
            for source in range(k):
                if is_free[source] and source != pivot:
                    moving[n_moving], n_moving = source, n_moving + 1
            _newton_step(hessian, slope, moving[:n_moving], pivot, system, step)
            moving[n_moving] = pivot
            blocked, gain = _advance(point, slope, hessian, moving[: n_moving + 1], step)
            gains[row] += gain
            if blocked >= 0:
                is_free[blocked] = False
                continue
            steepest = pivot
            for source in range(k):
                if not is_free[source] and slope[source] > slope[steepest]:
                    steepest = source
            if steepest == pivot:
                break
            is_free[steepest] = True


@tight_kernel
def _newton_step(
    hessian: Array, slope: Array, moving: Array, pivot: int, system: Array, step: Array
) -> None:
    """By Cholesky's factors. The pivot's own step comes last."""
    size, corner = len(moving), hessian[pivot, pivot]
    for i in range(size):
        a = moving[i]
        ridge = _RIDGE * (hessian[a, a] + corner) + 1e-30
        step[i] = slope[a] - slope[pivot]
        for j in range(i + 1):
            b = moving[j]
            entry = hessian[a, b] - hessian[a, pivot] - hessian[b, pivot] + corner
            for inner in range(j):
                entry -= system[i, inner] * system[j, inner]
            if j < i:
                system[i, j] = entry / system[j, j]
                step[i] -= system[i, j] * step[j]
            else:
                system[i, i] = np.sqrt(max(entry, 0) + ridge)
        step[i] /= system[i, i]
    step[size] = 0
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            step[i] -= system[j, i] * step[j]
        step[i] /= system[i, i]
        step[size] -= step[i]


@tight_kernel
def _advance(
    point: Array, slope: Array, hessian: Array, moving: Array, step: Array
) -> tuple[int, float]:
    """Go as far along `step` as the simplex allows. Returns what stopped it or -1, and the gain."""
    length, blocked, gain = 1.0, -1, 0.0
    for i, source in enumerate(moving):
        if point[source] + length * step[i] < 0:
            length, blocked = -point[source] / step[i], source
    for i, source in enumerate(moving):
        change = length * step[i]
        gain += change * (slope[source] - change * hessian[source, source] / 2)
        point[source] = 0 if source == blocked else max(point[source] + change, 0)
        for other in range(len(point)):
            slope[other] -= change * hessian[source, other]
    return blocked, gain


@tight_kernel
def _climb_box(panels: Array, sums: Array, at: Array, scratch: Array) -> None:
    """One source at a time, for sixteen variants together."""
    slopes, lows, highs = scratch[0], scratch[1], scratch[2]
    one, least = splat(sums, 1), splat(sums, LEAST_FREQUENCY)
    shrink, tiny = splat(sums, _SHRINKS_TO), splat(sums, 1e-20)
    for panel in range(len(panels)):
        point, own = panels[panel], sums[panel]
        for lane in range(0, len(at) * LANES, LANES):
            start = load(point, lane)
            store(slopes, lane, load(own, lane))
            store(lows, lane, maximum(start * shrink, least))
            store(highs, lane, one - maximum((one - start) * shrink, least))
        for _ in range(_SWEEPS):
            for source in range(len(at)):
                lane = source * LANES
                before, curvature = load(point, lane), load(own, at[source, source] * LANES)
                after = before + load(slopes, lane) / (curvature + tiny)
                after = minimum(maximum(after, load(lows, lane)), load(highs, lane))
                store(point, lane, after)
                for other in range(len(at)):
                    pull = (after - before) * load(own, at[source, other] * LANES)
                    store(slopes, other * LANES, load(slopes, other * LANES) - pull)
