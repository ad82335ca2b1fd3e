"""The default search: a small population that is crossed, mutated and improved by a few steps."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.solver.iteration import Population, Problem, iterate
from sfumato.solver.seeding import draw_by
from sfumato.spaces.euclidean import Euclidean

STEPS_PER_CHILD = 8
_CANDIDATE_ROWS = 32
_SPLIT_REACH = 0.15
_SAME_OBJECTIVE = 1e-5


def evolve(
    problem: Problem, rows: Matrix, start: Array, tol: float, rng: np.random.Generator
) -> Iterator[tuple[Population, int]]:
    """Yield each generation, best member first, and the member-steps that it took."""
    size = len(start)
    newcomers = iterate(problem, start, STEPS_PER_CHILD, tol)
    population = _survivors(newcomers, size)
    while True:
        yield population, int(newcomers.n_iter.sum())
        children = _breed(problem.space, rows, population, size, rng)
        newcomers = iterate(problem, children, STEPS_PER_CHILD, tol)
        both = Population(*map(np.concatenate, zip(population, newcomers, strict=True)))
        population = _survivors(both, size)


def _survivors(population: Population, size: int) -> Population:
    """The best members, without duplicates, which would soon be all that is left."""
    order = np.argsort(population.objective, kind="stable")
    objective = population.objective[order]
    distinct = np.append(True, np.diff(objective) > _SAME_OBJECTIVE * objective[1:])
    return population.take(order[distinct][:size])


def _breed(
    space: Euclidean, rows: Matrix, population: Population, size: int, rng: np.random.Generator
) -> Array:
    candidates = rows.take(draw_by(rows.row_weights[None], _CANDIDATE_ROWS * size, rng)[0])
    n_parents = len(population.objective)
    children = []
    for child in range(size):
        first = rng.integers(n_parents, size=2).min()  # a tournament of two
        prototypes, mass = population.prototypes[first].copy(), population.mass[first].copy()
        crossed = n_parents > 1 and child % 2 == 0
        if crossed:
            second = (first + rng.integers(1, n_parents)) % n_parents
            _cross(space, prototypes, mass, population.take(second), rng)
        if not crossed or rng.random() < 0.5:
            own = candidates.take(slice(child * _CANDIDATE_ROWS, (child + 1) * _CANDIDATE_ROWS))
            _mutate(space, prototypes, mass, own, rng)
        children.append(prototypes)
    return np.stack(children)


def _between(space: Euclidean, left: Array, right: Array) -> Array:
    """Squared distances between two sets of prototypes."""
    weights = space.weights.astype(left.dtype)
    lengths = (left * left) @ weights, (right * right) @ weights
    return np.maximum(lengths[0][:, None] + lengths[1] - 2 * (left * weights) @ right.T, 0)


def _cross(
    space: Euclidean, prototypes: Array, mass: Array, other: Population, rng: np.random.Generator
) -> None:
    """Take about half of the prototypes from the matching clusters of the other parent."""
    _, match = linear_sum_assignment(_between(space, prototypes, other.prototypes))
    taken = rng.random(len(match)) < 0.5
    prototypes[taken], mass[taken] = other.prototypes[match[taken]], other.mass[match[taken]]


def _mutate(
    space: Euclidean, prototypes: Array, mass: Array, rows: Matrix, rng: np.random.Generator
) -> None:
    """Free a prototype by merging two clusters, and split the cluster of a badly served row.

    The freed prototype goes only a little way towards that row. In wide data a prototype that
    sits on one row is far from all others, and would stay there alone.
    """
    if len(prototypes) < 2:
        return
    mass = mass + 1e-9 * mass.sum() + 1e-30
    rise = _between(space, prototypes, prototypes) * np.outer(mass, mass) / np.add.outer(mass, mass)
    rise *= rng.exponential(size=rise.shape) + 0.1  # cheap merges are likeliest, but not certain
    rise[np.tril_indices(len(rise))] = np.inf
    kept, freed = np.unravel_index(np.argmin(rise), rise.shape)
    prototypes[kept] += (
        mass[freed] / (mass[kept] + mass[freed]) * (prototypes[freed] - prototypes[kept])
    )

    distance = np.maximum(space.distances(rows, prototypes), 0)
    distance[freed] = np.inf
    row = draw_by(distance.min(axis=0)[None], 1, rng)[0]
    owner = np.argmin(distance[:, row[0]])
    towards = _SPLIT_REACH * (space.locate(rows.take(row))[0] - prototypes[owner])
    prototypes[freed] = prototypes[owner] + towards
    prototypes[owner] -= towards
