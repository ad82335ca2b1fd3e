"""Proportions and sources improved in turn, with Anderson's acceleration.

Alternating steps creep along the directions in which the two can trade off. A few earlier steps
show where the creeping leads, and a jump there is kept if the likelihood has not fallen.
"""

import operator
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

_MEMORY = 6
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
        history, reached, plain = _History(), [-np.inf], state
        for n_iter in range(1, plan.max_iter + 1):
            plan.report(stage, n_iter, plan.max_iter)
            log_likelihood, better = self.step(state)
            if state is not plain and not log_likelihood >= reached[-1] - enough / 8:
                state = plain
                history.forget()
                continue
            reached.append(log_likelihood)
            plain = better
            recent = reached[-_WINDOW - 1 :]
            if np.ptp(recent) < _WINDOW * enough:
                return Run(plain, log_likelihood, n_iter, True)
            jump = history.jump(_joined(state), _joined(plain))
            state = plain if jump is None else self._feasible(jump, plain)
        return Run(plain, reached[-1], plan.max_iter, False)

    def _feasible(self, jump: Array, plain: State) -> State:
        n_shares = plain.proportions.size
        proportions = jump[:n_shares].reshape(plain.proportions.shape)
        proportions = np.maximum(
            proportions, plain.proportions * 0.1 * (self.family.least_proportion > 0)
        )
        proportions = np.maximum(proportions, self.family.least_proportion, dtype=np.float64)
        proportions /= proportions.sum(axis=1, keepdims=True)
        sources = np.maximum(jump[n_shares:].reshape(plain.sources.shape), plain.sources * 0.1)
        sources = self.family.feasible(np.minimum(sources, 1 - (1 - plain.sources) * 0.1))
        return State(np.where(self.free[:, None], proportions, plain.proportions), sources)


def _sizes(cells: Any) -> tuple[float, float, float]:
    weights = np.ones(cells.n_rows) if cells.weights is None else cells.weights
    return cells.n_rows, int(np.count_nonzero(weights)), weights.sum()


def _step(
    step: Callable[..., Statistics], sources: Array, cells: Any, proportions: Array, free: Array
) -> Statistics:
    log_likelihood, better, sums = step(cells, proportions, sources, free)
    return log_likelihood, [better], sums


def _joined(state: State) -> Array:
    return np.concatenate([part.ravel() for part in state], dtype=np.float32)


class _History:
    """How the last steps' ends, and the moves that led to them, differ from one to the next."""

    def __init__(self) -> None:
        self.last: tuple[Array, Array] | None = None
        self.count = 0

    def forget(self) -> None:
        self.count = 0

    def jump(self, start: Array, end: Array) -> Array | None:
        """The mixture of recent ends whose moves cancel best."""
        move, last, self.last = end - start, self.last, (end - start, end)
        if last is None:
            self.moves, self.ends = np.empty((2, _MEMORY, len(end)), np.float32)
            return None
        place, self.count = self.count % _MEMORY, self.count + 1
        self.moves[place], self.ends[place] = map(operator.sub, (move, end), last)
        moves, ends = self.moves[: self.count], self.ends[: self.count]
        products = (moves @ moves.T).astype(np.float64)
        products += np.diag(1e-5 * products.diagonal() + 1e-30)
        return end - np.linalg.solve(products, moves @ move).astype(np.float32) @ ends
