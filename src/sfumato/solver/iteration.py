"""The one loop: measure distances, weigh the rows, move the prototypes.

Prototypes have shape (members, clusters, features). A member is one restart or one individual of
a genetic population, and a single pass over the rows serves them all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.engines.data import Data, Statistics
from sfumato.engines.jit import tight_kernel
from sfumato.solver.rules import Fuzzy
from sfumato.spaces.euclidean import Euclidean

# Called with the name of a stage, the steps done in it and the most that it may take.
Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Step:
    """Turns a chunk of rows into statistics that add up. Every engine maps this same function."""

    space: Euclidean
    rule: Fuzzy
    ruler: Operand
    n_members: int

    def __call__(self, chunk: Matrix) -> Statistics:
        """Weighted sums (lanes, width), their total weights (lanes,) and J (members,)."""
        distance, pull = self.space.measure(chunk, self.ruler)
        weights, cost = self.rule.weigh(distance.reshape(self.n_members, -1, chunk.n_rows))
        weights = weights.reshape(-1, chunk.n_rows)
        if pull is not None:
            weights *= pull
        if chunk.weights is not None:
            weights *= chunk.weights
            cost = cost * chunk.weights
        return chunk.sums(weights), weights.sum(axis=1), cost.sum(axis=1)


class Population(NamedTuple):
    prototypes: Array  # (members, clusters, features)
    objective: Array  # (members,) J before the last move, so an upper bound on the present J
    mass: Array  # (members, clusters) total weight on each prototype
    n_iter: Array  # (members,)

    def take(self, members: Any) -> "Population":
        return Population(*(values[members] for values in self))

    def best(self) -> "Population":
        return self.take([np.argmin(self.objective)])


@dataclass(frozen=True)
class Problem:
    data: Data
    space: Euclidean
    rule: Fuzzy

    def step(self, prototypes: Array) -> tuple[Array, Array, Array]:
        """The next prototypes, J at the given ones, and the clusters' masses."""
        lanes = prototypes.reshape(-1, prototypes.shape[-1])
        ruler = self.space.ruler(lanes, self.data.has_gaps)
        sums, mass, objective = self.data.total(Step(self.space, self.rule, ruler, len(prototypes)))
        moved = self.space.update(sums, mass, lanes).reshape(prototypes.shape)
        return moved, objective, mass.reshape(prototypes.shape[:2])


def iterate(
    problem: Problem,
    start: Array,
    max_iter: int,
    tol: float,
    on_step: Callable[[int], None] | None = None,
) -> Population:
    """Step each member until its prototypes move by less than `tol` times their spread."""
    n_members = len(start)
    state = Population(
        start.copy(), np.zeros(n_members), np.zeros(start.shape[:2]), np.zeros(n_members, int)
    )
    active, prototypes = np.arange(n_members), start
    for iteration in range(1, max_iter + 1):
        moved, state.objective[active], state.mass[active] = problem.step(prototypes)
        state.n_iter[active] = iteration
        if on_step is not None:
            on_step(iteration)
        settled = _has_settled(problem.space, prototypes, moved, tol)
        prototypes = moved
        if settled.any():
            state.prototypes[active[settled]] = moved[settled]
            active, prototypes = active[~settled], moved[~settled]
            if not len(active):
                break
    state.prototypes[active] = prototypes
    return state


def _has_settled(space: Euclidean, before: Array, after: Array, tol: float) -> Array:
    """The spread is the yardstick, not J: near a collapse J is flat while clusters still form."""
    if tol == 0:
        return np.zeros(len(after), bool)
    sizes = np.empty((3, len(after)))
    _measure_move(before, after, space.weights.astype(after.dtype, copy=False), sizes)
    shift, spread, length = sizes
    rounding = (8 * np.finfo(after.dtype).eps) ** 2 * length
    return shift <= tol**2 * (spread + 1e-6 * length) + rounding


@tight_kernel
def _measure_move(before: Array, after: Array, weights: Array, sizes: Array) -> None:
    """Each member's squared shift, spread between neighbouring prototypes, and length."""
    for member in range(len(after)):
        shift = spread = length = 0.0
        for cluster in range(after.shape[1]):
            old, new = before[member, cluster], after[member, cluster]
            other = after[member, cluster - 1]
            for feature in range(len(weights)):
                step, apart = new[feature] - old[feature], new[feature] - other[feature]
                shift += weights[feature] * step * step
                spread += weights[feature] * apart * apart
                length += weights[feature] * new[feature] * new[feature]
        sizes[0, member], sizes[1, member], sizes[2, member] = shift, spread / 2, length
