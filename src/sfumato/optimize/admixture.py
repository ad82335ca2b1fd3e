"""Proportions and sources improved in turn, with Nesterov's momentum.

Alternating steps creep along the directions in which the two can trade off. So each step starts
some way beyond the last, and the momentum is dropped whenever the likelihood has fallen.

A start for an admixture: rows lie in a simplex, whose corners show along the principal axes.

The fit of an admixture: a few starts on a sample, then the best of them on all rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from sfumato.arrays import Array, starts_of
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.simd import LANES, n_panels
from sfumato.engines.data import Statistics, add_statistics
from sfumato.engines.partitions import OnePart, Parts
from sfumato.families.admixture import Admixed, AdmixedTopics
from sfumato.families.fuzzy import Fuzzy
from sfumato.optimize.restarts import SearchSettings
from sfumato.optimize.ward import split_and_merge
from sfumato.transforms.pca import principal_axes

_NEAREST = 0.1  # momentum leaves this much of the way to a bound
_LEAST = 1e-6  # proportion, where steps multiply and so would never leave 0
_WINDOW = 4  # steps over which the gain is judged

_FROM_MEAN = 0.02  # of each first source, so that nothing is impossible in it
_FEW_PASSES, _MOST_PASSES = 1, 20
_LEAD_WANTED = 2.0  # over the noise, in powers of e
_SPARE_AXES, _NEARLY_HARD = 3, 1.2
_LOPSIDED = 0.6  # of a fair share: a corner that holds less may be only a knot of odd rows
_CORNER_SHARE = 0.05  # of a source's fair share of the rows


class AdmixtureState(NamedTuple):
    proportions: Array  # (rows, k)
    sources: Array  # (k, features)


class Run(NamedTuple):
    state: AdmixtureState
    log_likelihood: float
    n_iter: int
    converged: bool


@dataclass(frozen=True)
class Alternation:
    family: Admixed
    parts: Parts  # of the family's cells
    bounds: Array  # (parts + 1,) their rows
    free: Array  # (rows,) False where the proportions are known
    mean_weight: float

    @classmethod
    def of(cls, family: Admixed, parts: Parts, free: Array | None = None) -> "Alternation":
        sizes, counted, weights = np.array(parts.apply(_sizes).gather()).T
        bounds = starts_of(sizes.astype(np.int64))
        free = np.ones(bounds[-1], bool) if free is None else free
        return cls(family, parts, bounds, free, weights.sum() / counted.sum())

    def step(self, state: AdmixtureState) -> tuple[float, AdmixtureState]:
        """The log-likelihood of `state`, and a better one. It is one pass over the rows."""
        by_part = (np.split(by_row, self.bounds[1:-1]) for by_row in (state.proportions, self.free))
        steps = self.parts.apply(partial(_step, self.family.step, state.sources), *by_part)
        log_likelihood, proportions, sums = steps.reduce(add_statistics)
        better = AdmixtureState(np.concatenate(proportions), self.family.moved(state.sources, sums))
        return float(log_likelihood), better

    def run(self, state: AdmixtureState, plan: SearchSettings, stage: str = "fitting") -> Run:
        """Until a step gains less than `tol` for each parameter."""
        k, width = state.sources.shape
        enough = plan.tol * self.mean_weight * (k * width + (k - 1) * len(self.free))
        reached, last, n_ahead = [-np.inf], state, 0
        for n_iter in range(1, plan.max_iter + 1):
            plan.report(stage, n_iter, plan.max_iter)
            log_likelihood, better = self.step(state)
            if n_ahead and not log_likelihood >= reached[-1] - enough / 8:
                state, n_ahead = last, 0
                continue
            reached.append(log_likelihood)
            if np.ptp(reached[-_WINDOW - 1 :]) < _WINDOW * enough:
                return Run(better, log_likelihood, n_iter, True)
            n_ahead += 1
            state, last = self._beyond(last, better, n_ahead / (n_ahead + 3)), better
        return Run(last, reached[-1], plan.max_iter, False)

    def _beyond(
        self, before: AdmixtureState, after: AdmixtureState, momentum: float
    ) -> AdmixtureState:
        proportions, sources = (
            new + momentum * (new - old) for old, new in zip(before, after, strict=True)
        )
        if self.family.multiplies:
            proportions = np.maximum(proportions, np.maximum(_NEAREST * after.proportions, _LEAST))
        proportions = np.maximum(proportions, 0, dtype=np.float64)
        proportions /= proportions.sum(axis=1, keepdims=True)
        proportions[~self.free] = after.proportions[~self.free]
        sources.clip(_NEAREST * after.sources, 1 - _NEAREST * (1 - after.sources), out=sources)
        return AdmixtureState(proportions, self.family.feasible(sources))


def _sizes(cells: Any) -> tuple[float, float, float]:
    weights = np.ones(cells.n_rows) if cells.weights is None else cells.weights
    return cells.n_rows, int(np.count_nonzero(weights)), weights.sum()


def _step(
    step: Callable[..., Statistics], sources: Array, cells: Any, proportions: Array, free: Array
) -> Statistics:
    log_likelihood, better, sums = step(cells, proportions, sources, free)
    return log_likelihood, [better], sums


@dataclass(frozen=True)
class PrincipalScores:
    family: Admixed
    space: Euclidean
    rows: Matrix
    points: Array  # (rows, axes)

    @classmethod
    def of(cls, family: Admixed, rows: Matrix, n_axes: int) -> "PrincipalScores":
        trust: Array | float = 1.0
        if type(family) is AdmixedTopics:
            family, rows, trust = _at_one_length(family, rows)
        features = family.space.features
        spread = family.spread(family.probabilities_of(features.mean[None])[0].astype(float))
        # A rare feature is noisy, so it does not get all the weight that its variance asks for.
        variance = (spread + spread.mean() / 10) * (family.units * family.draws) ** 2
        space = Euclidean(features, 1 / variance).centred_on(rows)
        if type(family) is AdmixedTopics:
            axes = principal_axes(space, rows, n_axes + 1 + _SPARE_AXES, 2 * _FEW_PASSES)[1]
        else:
            axes = _clear_axes(space, rows, max(n_axes, 1))
        return cls(family, space, rows, (trust * space.project(rows, axes)).T.astype(float))

    def sources(self, k: int, rng: np.random.Generator | None) -> Array:
        """By least squares, given rough proportions; `rng` varies those."""
        shares = self._between_corners(k, rng)
        is_lopsided = shares.mean(axis=0).min() < _LOPSIDED * shares.mean()
        if type(self.family) is AdmixedTopics and rng is None and is_lopsided:
            shares = self._by_direction(k)
        shares = shares + 1e-3
        shares /= shares.sum(axis=1, keepdims=True)
        weighted = shares.T * self.rows.row_weights
        solver = np.linalg.pinv(weighted @ shares, 1e-6) @ weighted
        mean, family = self.space.features.mean[None], self.family
        found = family.probabilities_of(
            mean + self.space.combine(self.rows, self.rows.asarray(solver))
        )
        return family.feasible(
            (1 - _FROM_MEAN) * found + _FROM_MEAN * family.probabilities_of(mean)
        )

    def _between_corners(self, k: int, rng: np.random.Generator | None) -> Array:
        points = self.points[:, : k - 1]
        points = np.column_stack([points, np.full(len(points), 3 * self.points.std() + 1e-30)])
        return np.maximum(points @ np.linalg.pinv(_corners(points, k, rng)), 0)

    def _by_direction(self, k: int) -> Array:
        """Among documents a knot would keep its source for good, so they are clustered instead."""
        points = self.points[:, : k + _SPARE_AXES]
        points = points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-30)
        rows = Matrix.of(points.astype(np.float32), weights=self.rows.weights)
        order = np.random.default_rng(0).permutation(rows.n_rows)
        family = Fuzzy(Euclidean.plain(rows.width), m=_NEARLY_HARD)
        return split_and_merge(family, rows.take(order), k).memberships(rows).T.astype(float)


def _at_one_length(family: Admixed, rows: Matrix) -> tuple[Admixed, Matrix, Array]:
    """Length is no topic. It says how much a document weighs, and how far to trust its place."""
    cells = family.cells(rows)
    lengths, usual, counts = cells.n_draws(), family.draws[0], cells.counts
    scales = usual / np.where(lengths > 0, lengths, 1)
    values = counts.values * np.repeat(scales, np.diff(counts.row_starts)).astype(np.float32)
    trust = lengths / (lengths + np.median(lengths) + 1e-30)
    block, weights = replace(counts, values=values), rows.row_weights * trust + 1e-30
    features = family.space.features
    features = replace(features, mean=(features.mean - family.zeros) / family.units)
    family = replace(
        family, space=Euclidean.of(features), zeros=0 * family.zeros, units=1 + 0 * family.units
    )
    return family, Matrix((block,), cells.width, weights=weights), trust


def _clear_axes(space: Euclidean, rows: Matrix, n_axes: int) -> Array:
    """The nearer the weakest axis is to the noise, the more passes it takes to part them."""
    rank = LANES * n_panels(n_axes + 4) - 4  # as many as the same passes give
    values, axes = principal_axes(space, rows, rank, _FEW_PASSES)
    if len(values) == rank and values[-1] > 0:
        lead = np.log(values[n_axes - 1] / values[-1]) + 1e-9
        if (n_passes := min(int(_LEAD_WANTED / lead), _MOST_PASSES)) > 2 * _FEW_PASSES + 1:
            axes = principal_axes(space, rows, rank, n_passes)[1]
    return axes[:n_axes]


def _corners(points: Array, k: int, rng: np.random.Generator | None) -> Array:
    """Successive projection: each is the mean of the rows farthest from the span of the others."""
    rest, corners = points.copy(), np.empty((k, points.shape[1]))
    n_near = max(int(_CORNER_SHARE * len(points) / k), 1)
    for corner in corners:
        lengths = np.einsum("ij,ij->i", rest, rest)
        if rng is None:
            near = np.argsort(-(rest @ rest[lengths.argmax()]))[:n_near]
        else:
            drawn = np.argmax(lengths**2 / rng.exponential(size=len(rest)))
            near = np.argsort(np.square(rest - rest[drawn]).sum(axis=1))[:n_near]
        corner[:], direction = points[near].mean(axis=0), rest[near].mean(axis=0)
        rest -= np.outer(rest @ direction, direction / (direction @ direction + 1e-300))
        rest[near] = 0  # or one far row among them would make the same corner again
    return corners


def first_sources(
    cloud: PrincipalScores, cells: Any, plan: SearchSettings, rng: np.random.Generator
) -> Array:
    """`cells` are those of the cloud's rows."""
    family, k = cloud.family, plan.n_clusters
    starts = [
        cloud.sources(k, rng if trial else None) for trial in range(plan.n_init if k > 1 else 1)
    ]
    if len(starts) == 1:
        return starts[0]
    runs = [fit_from(family, OnePart(cells), start, plan, stage="searching") for start in starts]
    return max(runs, key=lambda run: run.log_likelihood).state.sources


def fit_from(
    family: Admixed,
    parts: Parts,
    sources: Array,
    plan: SearchSettings,
    known: Array | None = None,
    stage: str = "fitting",
) -> Run:
    """`known` gives each row's source, or -1."""
    proportions = np.concatenate(parts.apply(partial(family.rough, sources)).gather())
    if known is None:
        return Alternation.of(family, parts).run(AdmixtureState(proportions, sources), plan, stage)
    is_known, k = known >= 0, len(sources)
    given = np.eye(k)[known[is_known]]
    overlap = (given / np.maximum(given.sum(axis=0), 1)).T @ proportions[is_known]
    order = linear_sum_assignment(overlap, maximize=True)[1]
    proportions = proportions[:, order]
    proportions[is_known] = given
    state = AdmixtureState(proportions, sources[order])
    return Alternation.of(family, parts, ~is_known).run(state, plan, stage)
