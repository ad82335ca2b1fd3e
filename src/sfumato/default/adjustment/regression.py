"""K-means with a regression on covariates: a point is its cluster's centre plus common effects.

Effects are estimated within the clusters. So a batch that holds more of one cluster is not taken
for a batch that is shifted towards it, as it is when each batch is centred.

With too many clusters, each batch could get clusters of its own, and any effects would fit. So the
number is raised step by step, and effects that still fit are kept.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.default.mixture.gaussian import pilot_clustering
from sfumato.families.memberships import posterior
from sfumato.optimize.ward import distances_between, ward_agglomerate

PRIOR_ROWS = 1.0  # the ridge of a regression, in rows; it settles effects that no cluster shows
_MAX_STEPS, _SETTLED_SHARE = 30, 0.002  # a run ends once fewer of the rows change their cluster
_TIE = 0.01  # sums of squares this close differ by the luck of the start
_MIN_GAIN = 0.02  # of the sum of squares, for each further cluster; a cut through noise gains less
_GROWTH = 1.25  # of the number of clusters; far less than the doubling that a split by batch needs
_MAX_MOVED_LEVELS = 12  # the largest; each of many levels has too few rows to mislead the centres
_N_EM_STEPS = 20
_LEAST_SHARE = 0.005  # of a cluster in a batch, since a linear model of shares can fall below 0
_COVARIANCE_RIDGE = 0.1  # times the mean variance, so that no discrete column looks exact


class Solution(NamedTuple):
    labels: Array  # (rows,)
    centres: Array  # (clusters, rank)
    effects: Array  # (terms, rank)
    squares: float  # the weighted sum of squared residuals


class _Pilot(NamedTuple):
    """A clustering of some version of the points. Merging gives a start for any fewer clusters."""

    points: Array
    centres: Array
    mass: Array

    def labels(self, n_clusters: int) -> Array:
        ones = np.ones(self.points.shape[1])
        centres = ward_agglomerate(self.centres.copy(), self.mass.copy(), ones, n_clusters)
        return distances_between(self.points, centres, ones).argmin(axis=1)


@dataclass(frozen=True)
class Regression:
    """Points in random order, and the design matrix of their covariates."""

    points: Array  # (rows, rank)
    terms: Array  # (rows, terms), centred
    is_level: Array  # (terms,)
    weights: Array  # (rows,) of mean 1

    def path(self, most_clusters: int) -> list[Solution]:
        """The best solution for a rising number of clusters, from 1 to `most_clusters`.

        A solution has the very `effects` of the one before, unless others fit clearly better.
        """
        zeros = np.zeros((self.terms.shape[1], self.points.shape[1]), self.points.dtype)
        path = [centred := self._fit(np.zeros(len(self.points), np.int64), 1, zeros)]
        # Without the directions in which the batches differ, no cluster can follow a batch.
        directions = np.linalg.svd(centred.effects, full_matrices=False)[2]
        directions = directions[: min(np.linalg.matrix_rank(self._gram), len(zeros.T) // 2)]
        blind = self.points - self.points @ directions.T @ directions
        pilots = [self._pilot(x, most_clusters) for x in (self.points, blind)]
        while (k := len(path[-1].centres)) < most_clusters:
            k = min(max(int(_GROWTH * k), k + 1), most_clusters)
            effects = path[-1].effects
            if len(path) == 1 or effects is not path[-2].effects:
                pilots[2:] = [self._pilot(self.residuals(effects), most_clusters)]
            labels = [pilot.labels(k) for pilot in reversed(pilots)]
            starts = zip(labels, (effects, zeros, zeros), strict=True)
            rivals = [self._run(x, k, start) for x, start in starts]
            best = min(rivals, key=_squares)
            moved = self._moves(best)
            rivals += [self._run(self._pilot(x, k).labels(k), k, best.effects) for x in moved]
            best = min(rivals, key=_squares)
            kept = [self._run(x, k, effects, is_fixed=True) for x in (labels[0], best.labels)]
            limit = (1 + _TIE) * best.squares
            # Batches that share one type fit as well whichever two types are matched.
            tied = [rival for rival in rivals if rival.squares <= limit]
            still_fits = min(kept, key=_squares)
            path.append(still_fits if still_fits.squares <= limit else min(tied, key=self._size))
        return path

    def _size(self, solution: Solution) -> float:
        """The sum of squares of the effects."""
        return float(np.vdot(solution.effects, self._gram @ solution.effects))

    def residuals(self, effects: Array) -> Array:
        return self.points - self.terms @ effects

    @cached_property
    def _gram(self) -> Array:
        return (self.terms.T * self.weights) @ self.terms

    def _pilot(self, points: Array, n_clusters: int) -> _Pilot:
        labels = pilot_clustering(Matrix.of(points, weights=self.weights), n_clusters).argmax(
            axis=0
        )
        resp = self.one_hot(labels, n_clusters) * self.weights
        mass = resp.sum(axis=1)
        return _Pilot(points, resp @ points / (mass[:, None] + 1e-30), mass)

    def one_hot(self, labels: Array, n_clusters: int) -> Array:
        return (labels == np.arange(n_clusters)[:, None]).astype(self.points.dtype)

    def _fit(
        self, labels: Array, n_clusters: int, effects: Array, is_fixed: bool = False
    ) -> Solution:
        """One step: estimate the centres, and the effects unless they are fixed; then relabel."""
        resp = self.one_hot(labels, n_clusters)
        if not is_fixed:
            effects = self.estimate(resp, self.points, effects)[1]
        residuals, resp = self.residuals(effects), resp * self.weights
        centres = resp @ residuals / (resp.sum(axis=1, keepdims=True) + 1e-30)
        labels = (residuals @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1)
        residuals -= centres[labels]
        squares = self.weights @ np.einsum("ij,ij->i", residuals, residuals)
        return Solution(labels, centres, effects, float(squares))

    def estimate(self, resp: Array, values: Array, effects: Array) -> tuple[Array, Array]:
        """Centres and effects for `values` (rows, any width), by least squares.

        The effects are shrunk towards the given ones, and stay there if no cluster shows them.
        """
        weighted = resp * self.weights
        mass = weighted.sum(axis=1, keepdims=True) + 1e-30
        term_sums, means = weighted @ self.terms, weighted @ values / mass
        within = self._gram - term_sums.T @ (term_sums / mass)
        products = self.terms.T @ (values * self.weights[:, None]) - term_sums.T @ means
        ridge = PRIOR_ROWS * np.eye(len(within))
        effects = np.linalg.solve(within + ridge, products + PRIOR_ROWS * effects)
        effects = effects.astype(values.dtype)
        return means - term_sums / mass @ effects, effects

    def _run(
        self, labels: Array, n_clusters: int, effects: Array, is_fixed: bool = False
    ) -> Solution:
        for _ in range(_MAX_STEPS):
            solution = self._fit(labels, n_clusters, effects, is_fixed)
            if np.mean(solution.labels != labels) <= _SETTLED_SHARE:
                break
            labels, effects = solution.labels, solution.effects
        return solution

    def _moves(self, solution: Solution) -> Iterator[Array]:
        """The adjusted points, with the rows of a level moved so as to match other clusters.

        A run cannot undo a match between the largest clusters of two batches, though they may be
        of different types. The largest level stays. In one move each other level takes the match
        that fits best; in another, the match that needs the least effect.
        """
        residuals, centres = self.residuals(solution.effects), solution.centres
        in_level, ones = (self.terms > 0) & self.is_level, np.ones(centres.shape[1])
        order = np.argsort(-in_level.sum(axis=0), kind="stable")[1:_MAX_MOVED_LEVELS]
        levels = [rows for level in order if len(rows := np.flatnonzero(in_level[:, level]))]
        if not levels:
            return
        best_fit, least_effect = residuals.copy(), residuals.copy()
        for rows in levels:
            sizes = np.bincount(solution.labels[rows], minlength=len(centres))
            shifts = centres - centres[sizes.argmax()]
            costs = np.array([
                distances_between(residuals[rows] + shift, centres, ones).min(axis=1).sum()
                for shift in shifts
            ])  # fmt: skip
            if len(levels) == 1:  # the centres were fitted to the present match, and favour it
                costs[sizes.argmax()] = np.inf
            best_fit[rows] += shifts[costs.argmin()]
            shifts = (centres - centres[sizes > sizes.mean() / 2, None]).reshape(-1, len(ones))
            effect = self.terms[rows].mean(axis=0) - np.delete(self.terms, rows, 0).mean(axis=0)
            least_effect[rows] += shifts[
                np.square(effect @ solution.effects - shifts).sum(1).argmin()
            ]
        yield from (moved for moved in (best_fit, least_effect) if np.any(moved != residuals))

    def responsibilities(self, solution: Solution) -> Array:
        """Posteriors (clusters, rows) by EM, with a tied covariance and shares by covariates.

        Where clusters overlap, hard labels would leave a part of a batch's mix in its effects.
        """
        resp, effects = self.one_hot(solution.labels, len(solution.centres)), solution.effects
        identity, total = np.eye(self.points.shape[1]), self.weights.sum()
        ridge = PRIOR_ROWS * np.eye(len(self._gram))
        to_slopes = np.linalg.solve(self._gram + ridge, self.terms.T * self.weights)
        for _ in range(_N_EM_STEPS):
            centres, effects = self.estimate(resp, self.points, effects)
            residuals, mass = self.residuals(effects), resp @ self.weights
            scatter = (residuals.T * self.weights) @ residuals
            covariance = (scatter - (centres.T * mass) @ centres).astype(float)
            floor = max(_COVARIANCE_RIDGE * np.trace(covariance), 1e-5 * np.trace(scatter), 1e-30)
            covariance += floor / len(identity) * identity
            slopes = np.linalg.solve(covariance / total, centres.T).T
            shares = mass[:, None] / total + resp @ to_slopes.T @ self.terms.T
            deviance = (slopes * centres).sum(axis=1, keepdims=True) - 2 * slopes @ residuals.T
            deviance -= 2 * np.log(np.maximum(shares, _LEAST_SHARE))
            resp = posterior(deviance[None])[0][0].astype(self.points.dtype)
        return resp


def penalised(squares: float, n_clusters: int) -> float:
    """The log sum of squares plus a cost for each cluster, so that any numbers can be compared."""
    return float(np.log(squares + 1e-30) + _MIN_GAIN * n_clusters)


def fewest_with_best_effects(path: list[Solution]) -> Solution:
    """The first solution that has the effects of the best one.

    Further clusters only cut through noise, and can then spare some for wrongly matched types.
    Such cuts divide the sum of squares by up to k^(2 / rank).
    """

    def penalised_squares(solution: Solution) -> float:
        k, rank = solution.centres.shape
        return penalised(solution.squares * k ** (2 / rank), k)

    best = min(path, key=penalised_squares)
    return next(solution for solution in path if solution.effects is best.effects)


def _squares(solution: Solution) -> float:
    return solution.squares
