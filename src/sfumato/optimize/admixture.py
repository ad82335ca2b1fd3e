"""Fitting an admixture model: initial sources from PCA, then alternating updates.

Admixed rows lie in a simplex whose corners are the sources. `PrincipalScores` finds those corners
among the leading principal components, and `initial_sources` picks the best of a few such starts.

`fit_admixture` then updates proportions and sources in turn. Plain alternation is slow where the
two trade off, so it uses Nesterov momentum, which is reset when the likelihood falls.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from sfumato.arrays import Array, starts_of
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.simd import LANES, n_panels
from sfumato.engines.data import Statistics, add_statistics
from sfumato.engines.partitions import OnePart, Parts
from sfumato.families.admixture import Admixed
from sfumato.families.fuzzy import Fuzzy
from sfumato.optimize.restarts import SearchSettings
from sfumato.optimize.ward import split_and_merge
from sfumato.transforms.pca import principal_axes

_BOUND_MARGIN = 0.1  # momentum stops this share of the way short of 0 or 1
_LEAST_PROPORTION = 1e-6  # multiplicative steps could never leave 0
_WINDOW = 4  # steps over which the gain is judged

_MEAN_SHARE = 0.02  # of the mean row in each initial source, so that no probability is 0
_MIN_PASSES, _MAX_PASSES = 1, 20
_LOG_SEPARATION = 2.0  # PCA iterates until signal has gained e^2 on the noise eigenvalue
_SPARE_AXES, _NEARLY_HARD_M = 3, 1.2
_LEAST_BALANCE = 0.6  # a source with a mean proportion below 0.6 / k may be a few outliers
_CORNER_SHARE = 0.05  # a corner is the mean of 0.05 n / k rows


class AdmixtureState(NamedTuple):
    proportions: Array  # (rows, k)
    sources: Array  # (k, features)


class AdmixtureResult(NamedTuple):
    state: AdmixtureState
    log_likelihood: float
    n_iter: int
    converged: bool


def initial_sources(
    scores: "PrincipalScores", cells: Any, settings: SearchSettings, rng: np.random.Generator
) -> Array:
    """The initial sources: the best of `n_init` starts, each fitted to the sample.

    `cells` holds the same rows as `scores`.
    """
    family, k = scores.family, settings.n_clusters
    n_starts = settings.n_init if k > 1 else 1
    starts = [scores.sources(k, rng if trial else None) for trial in range(n_starts)]
    if len(starts) == 1:
        return starts[0]
    runs = [
        fit_admixture(family, OnePart(cells), start, settings, stage="searching")
        for start in starts
    ]
    return max(runs, key=lambda run: run.log_likelihood).state.sources


def fit_admixture(
    family: Admixed,
    parts: Parts,
    sources: Array,
    settings: SearchSettings,
    known: Array | None = None,
    stage: str = "fitting",
) -> AdmixtureResult:
    """Fit from initial `sources`. `known` gives each row's source if it is fixed, and else -1."""
    proportions = np.concatenate(parts.apply(partial(family.initial_proportions, sources)).gather())
    if known is None:
        state = AdmixtureState(proportions, sources)
        return Alternation.of(family, parts).run(state, settings, stage)
    is_known, k = known >= 0, len(sources)
    given = np.eye(k)[known[is_known]]
    overlap = (given / np.maximum(given.sum(axis=0), 1)).T @ proportions[is_known]
    order = scipy.optimize.linear_sum_assignment(overlap, maximize=True)[1]
    proportions = proportions[:, order]
    proportions[is_known] = given
    state = AdmixtureState(proportions, sources[order])
    return Alternation.of(family, parts, ~is_known).run(state, settings, stage)


@dataclass(frozen=True)
class Alternation:
    """Alternating updates of the proportions and the sources, over rows held in `parts`."""

    family: Admixed
    parts: Parts  # of the family's cells
    bounds: Array  # (parts + 1,) where each part's rows start
    free: Array  # (rows,) False where the proportions are known
    mean_weight: float

    @classmethod
    def of(cls, family: Admixed, parts: Parts, free: Array | None = None) -> "Alternation":
        sizes, counted, weights = np.array(parts.apply(_sizes).gather()).T
        bounds = starts_of(sizes.astype(np.int64))
        free = np.ones(bounds[-1], bool) if free is None else free
        return cls(family, parts, bounds, free, weights.sum() / counted.sum())

    def step(self, state: AdmixtureState) -> tuple[float, AdmixtureState]:
        """One pass over the rows. Returns the log-likelihood of `state`, and the updated state."""
        by_part = (np.split(by_row, self.bounds[1:-1]) for by_row in (state.proportions, self.free))
        steps = self.parts.apply(partial(_step, self.family.step, state.sources), *by_part)
        log_likelihood, proportions, sums = steps.reduce(add_statistics)
        sources = self.family.update_sources(state.sources, sums)
        return float(log_likelihood), AdmixtureState(np.concatenate(proportions), sources)

    def run(
        self, state: AdmixtureState, settings: SearchSettings, stage: str = "fitting"
    ) -> AdmixtureResult:
        """Iterate until the log-likelihood gains less than `tol` per parameter in a step."""
        k, width = state.sources.shape
        least_gain = settings.tol * self.mean_weight * (k * width + (k - 1) * len(self.free))
        history, last, n_accelerated = [-np.inf], state, 0
        for n_iter in range(1, settings.max_iter + 1):
            settings.report(stage, n_iter, settings.max_iter)
            log_likelihood, better = self.step(state)
            if n_accelerated and not log_likelihood >= history[-1] - least_gain / 8:
                state, n_accelerated = last, 0
                continue
            history.append(log_likelihood)
            if np.ptp(history[-_WINDOW - 1 :]) < _WINDOW * least_gain:
                return AdmixtureResult(better, log_likelihood, n_iter, True)
            n_accelerated += 1
            momentum = n_accelerated / (n_accelerated + 3)
            state, last = self._extrapolate(last, better, momentum), better
        return AdmixtureResult(last, history[-1], settings.max_iter, False)

    def _extrapolate(
        self, before: AdmixtureState, after: AdmixtureState, momentum: float
    ) -> AdmixtureState:
        """Continue the step from `before` to `after` by `momentum`, within the valid range."""
        proportions, sources = (
            new + momentum * (new - old) for old, new in zip(before, after, strict=True)
        )
        if self.family.has_multiplicative_steps:
            floor = np.maximum(_BOUND_MARGIN * after.proportions, _LEAST_PROPORTION)
            proportions = np.maximum(proportions, floor)
        proportions = np.maximum(proportions, 0, dtype=np.float64)
        proportions /= proportions.sum(axis=1, keepdims=True)
        proportions[~self.free] = after.proportions[~self.free]
        low, high = _BOUND_MARGIN * after.sources, 1 - _BOUND_MARGIN * (1 - after.sources)
        sources.clip(low, high, out=sources)
        return AdmixtureState(proportions, self.family.feasible(sources))


def _sizes(cells: Any) -> tuple[float, float, float]:
    """A part's number of rows, number of rows of positive weight, and total weight."""
    weights = np.ones(cells.n_rows) if cells.weights is None else cells.weights
    return cells.n_rows, int(np.count_nonzero(weights)), weights.sum()


def _step(
    step: Callable[..., Statistics], sources: Array, cells: Any, proportions: Array, free: Array
) -> Statistics:
    log_likelihood, better, sums = step(cells, proportions, sources, free)
    return log_likelihood, [better], sums


@dataclass(frozen=True)
class PrincipalScores:
    """A sample's principal component scores, from which initial sources are estimated."""

    family: Admixed
    space: Euclidean
    rows: Matrix
    points: Array  # (rows, axes)

    @classmethod
    def of(cls, family: Admixed, rows: Matrix, n_axes: int) -> "PrincipalScores":
        reliability: Array | float = 1.0
        if family.has_varying_lengths:
            family, rows, reliability = _normalise_lengths(family, rows)
        features = family.space.features
        spread = family.draw_variance(family.probabilities_of(features.mean[None])[0].astype(float))
        # Standardise the features. The added constant keeps rare, noisy ones from dominating.
        variance = (spread + spread.mean() / 10) * (family.units * family.draws) ** 2
        space = Euclidean(features, 1 / variance).centred_on(rows)
        if family.has_varying_lengths:
            axes = principal_axes(space, rows, n_axes + 1 + _SPARE_AXES, 2 * _MIN_PASSES)[1]
        else:
            axes = _converged_axes(space, rows, max(n_axes, 1))
        return cls(family, space, rows, (reliability * space.project(rows, axes)).T.astype(float))

    def sources(self, k: int, rng: np.random.Generator | None) -> Array:
        """Initial sources (k, features), by least squares on rough proportions.

        With `rng`, the corners that give those proportions are chosen at random.
        """
        shares = self._barycentric_proportions(k, rng)
        is_unbalanced = shares.mean(axis=0).min() < _LEAST_BALANCE * shares.mean()
        if self.family.has_varying_lengths and rng is None and is_unbalanced:
            shares = self._cluster_by_cosine(k)
        shares = shares + 1e-3
        shares /= shares.sum(axis=1, keepdims=True)
        weighted = shares.T * self.rows.row_weights
        solver = np.linalg.pinv(weighted @ shares, 1e-6) @ weighted
        mean, family = self.space.features.mean[None], self.family
        offsets = self.space.combine(self.rows, self.rows.asarray(solver))
        estimates, overall = family.probabilities_of(mean + offsets), family.probabilities_of(mean)
        return family.feasible((1 - _MEAN_SHARE) * estimates + _MEAN_SHARE * overall)

    def _barycentric_proportions(self, k: int, rng: np.random.Generator | None) -> Array:
        """Rough proportions (rows, k): each row as a combination of the simplex's corners."""
        points = self.points[:, : k - 1]
        points = np.column_stack([points, np.full(len(points), 3 * self.points.std() + 1e-30)])
        return np.maximum(points @ np.linalg.pinv(_corners(points, k, rng)), 0)

    def _cluster_by_cosine(self, k: int) -> Array:
        """Rough proportions (rows, k) from fuzzy c-means on the scores at unit length.

        This is for documents, where a few near-duplicates can form a corner that EM never leaves.
        """
        points = self.points[:, : k + _SPARE_AXES]
        points = points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-30)
        rows = Matrix.of(points.astype(np.float32), weights=self.rows.weights)
        order = np.random.default_rng(0).permutation(rows.n_rows)
        family = Fuzzy(Euclidean.plain(rows.width), m=_NEARLY_HARD_M)
        return split_and_merge(family, rows.take(order), k).memberships(rows).T.astype(float)


def _normalise_lengths(family: Admixed, rows: Matrix) -> tuple[Admixed, Matrix, Array]:
    """Scale all documents to the mean length, so that length does not look like a topic.

    Returns the family and the rows on that scale, and each row's reliability, which grows with
    length.
    """
    cells = family.cells(rows)
    lengths, mean_length, counts = cells.n_draws(), family.draws[0], cells.counts
    scales = mean_length / np.where(lengths > 0, lengths, 1)
    values = counts.values * np.repeat(scales, np.diff(counts.row_starts)).astype(np.float32)
    reliability = lengths / (lengths + np.median(lengths) + 1e-30)
    block, weights = replace(counts, values=values), rows.row_weights * reliability + 1e-30
    features = family.space.features
    features = replace(features, mean=(features.mean - family.zeros) / family.units)
    family = replace(
        family, space=Euclidean.of(features), zeros=0 * family.zeros, units=1 + 0 * family.units
    )
    return family, Matrix((block,), cells.width, weights=weights), reliability


def _converged_axes(space: Euclidean, rows: Matrix, n_axes: int) -> Array:
    """The leading principal axes, with more passes if the last eigenvalue is near the noise."""
    rank = LANES * n_panels(n_axes + 4) - 4  # fills whole SIMD vectors, at no further cost
    values, axes = principal_axes(space, rows, rank, _MIN_PASSES)
    if len(values) == rank and values[-1] > 0:
        log_ratio = np.log(values[n_axes - 1] / values[-1]) + 1e-9
        if (n_passes := min(int(_LOG_SEPARATION / log_ratio), _MAX_PASSES)) > 2 * _MIN_PASSES + 1:
            axes = principal_axes(space, rows, rank, n_passes)[1]
    return axes[:n_axes]


def _corners(points: Array, k: int, rng: np.random.Generator | None) -> Array:
    """The k corners of the simplex of `points`, by the successive projection algorithm.

    Each corner is the mean of a few rows that lie farthest from the span of the earlier corners.
    """
    residuals, corners = points.copy(), np.empty((k, points.shape[1]))
    n_near = max(int(_CORNER_SHARE * len(points) / k), 1)
    for corner in corners:
        lengths = np.einsum("ij,ij->i", residuals, residuals)
        if rng is None:
            near = np.argsort(-(residuals @ residuals[lengths.argmax()]))[:n_near]
        else:
            drawn = np.argmax(lengths**2 / rng.exponential(size=len(residuals)))
            near = np.argsort(np.square(residuals - residuals[drawn]).sum(axis=1))[:n_near]
        corner[:], direction = points[near].mean(axis=0), residuals[near].mean(axis=0)
        residuals -= np.outer(residuals @ direction, direction / (direction @ direction + 1e-300))
        residuals[near] = 0  # or one far row among them would make the same corner again
    return corners
