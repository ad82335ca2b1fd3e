"""Proportions and sources improved in turn, with Nesterov's momentum.

Alternating steps creep along the directions in which the two can trade off. So each step starts
some way beyond the last, and the momentum is dropped whenever the likelihood has fallen.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array, starts_of
from sfumato.engines.data import Statistics, add_statistics
from sfumato.engines.partitions import Parts
from sfumato.families.admixture import Admixed
from sfumato.search.searches import Plan

_NEAREST = 0.1  # momentum leaves this much of the way to a bound
_LEAST = 1e-6  # proportion, where steps multiply and so would never leave 0
_WINDOW = 4  # steps over which the gain is judged


class State(NamedTuple):
    proportions: Array  # (rows, k)
    sources: Array  # (k, features)


class Run(NamedTuple):
    state: State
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

    def step(self, state: State) -> tuple[float, State]:
        """The log-likelihood of `state`, and a better one. It is one pass over the rows."""
        by_part = (np.split(by_row, self.bounds[1:-1]) for by_row in (state.proportions, self.free))
        steps = self.parts.apply(partial(_step, self.family.step, state.sources), *by_part)
        log_likelihood, proportions, sums = steps.reduce(add_statistics)
        better = State(np.concatenate(proportions), self.family.moved(state.sources, sums))
        return float(log_likelihood), better

    def run(self, state: State, plan: Plan, stage: str = "fitting") -> Run:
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

    def _beyond(self, before: State, after: State, momentum: float) -> State:
        proportions, sources = (
            new + momentum * (new - old) for old, new in zip(before, after, strict=True)
        )
        if self.family.multiplies:
            proportions = np.maximum(proportions, np.maximum(_NEAREST * after.proportions, _LEAST))
        proportions = np.maximum(proportions, 0, dtype=np.float64)
        proportions /= proportions.sum(axis=1, keepdims=True)
        proportions[~self.free] = after.proportions[~self.free]
        sources.clip(_NEAREST * after.sources, 1 - _NEAREST * (1 - after.sources), out=sources)
        return State(proportions, self.family.feasible(sources))


def _sizes(cells: Any) -> tuple[float, float, float]:
    weights = np.ones(cells.n_rows) if cells.weights is None else cells.weights
    return cells.n_rows, int(np.count_nonzero(weights)), weights.sum()


def _step(
    step: Callable[..., Statistics], sources: Array, cells: Any, proportions: Array, free: Array
) -> Statistics:
    log_likelihood, better, sums = step(cells, proportions, sources, free)
    return log_likelihood, [better], sums
