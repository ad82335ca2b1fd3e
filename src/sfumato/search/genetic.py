"""The default search: a small population that is crossed, mutated and improved by a few steps."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.families.family import Family
from sfumato.search.iteration import F, Population, iterate
from sfumato.search.merging import distances_between, merge_cheapest
from sfumato.search.seeding import draw_by

STEPS_PER_CHILD = 8
_CANDIDATE_ROWS = 32
_SPLIT_REACH = 0.15
_SAME_OBJECTIVE = 1e-5


def evolve(
    start: F, rows: Matrix, tol: float, rng: np.random.Generator
) -> Iterator[tuple[Population[F], int]]:
    """Yield each generation, best member first, and the member-steps that it took."""
    data, size = LocalData.of(rows), start.n_members
    newcomers = iterate(data, start, STEPS_PER_CHILD, tol)
    population = _survivors(newcomers, size)
    while True:
        yield population, int(newcomers.n_iter.sum())
        children = start.at(_breed(rows, population, size, rng))
        newcomers = iterate(data, children, STEPS_PER_CHILD, tol)
        population = _survivors(population.joined([newcomers]), size)


def _survivors(population: Population[F], size: int) -> Population[F]:
    """The best members, without duplicates, which would soon be all that is left."""
    order = np.argsort(population.objective, kind="stable")
    objective = population.objective[order]
    distinct = np.append(True, np.diff(objective) > _SAME_OBJECTIVE * objective[1:])
    return population.take(order[distinct][:size])


def _breed(rows: Matrix, population: Population, size: int, rng: np.random.Generator) -> Array:
    candidates = rows.take(draw_by(rows.row_weights[None], _CANDIDATE_ROWS * size, rng)[0])
    parents, n_parents = population.family, len(population.objective)
    children = []
    for child in range(size):
        first = rng.integers(n_parents, size=2).min()  # a tournament of two
        prototypes, mass = parents.prototypes[first].copy(), population.mass[first].copy()
        crossed = n_parents > 1 and child % 2 == 0
        if crossed:
            second = (first + rng.integers(1, n_parents)) % n_parents
            cross(prototypes, mass, population.take([second]), rng)
        if not crossed or rng.random() < 0.5:
            own = candidates.take(slice(child * _CANDIDATE_ROWS, (child + 1) * _CANDIDATE_ROWS))
            mutate(parents, prototypes, mass, own, rng)
        children.append(prototypes)
    return np.stack(children)


def cross(prototypes: Array, mass: Array, other: Population, rng: np.random.Generator) -> None:
    """Take about half of the prototypes from the matching clusters of the other parent."""
    (theirs,), (their_mass,) = other.family.prototypes, other.mass
    apart = distances_between(prototypes, theirs, other.family.space.weights)
    _, match = linear_sum_assignment(apart)
    taken = rng.random(len(match)) < 0.5
    prototypes[taken], mass[taken] = theirs[match[taken]], their_mass[match[taken]]


def mutate(
    family: Family, prototypes: Array, mass: Array, rows: Matrix, rng: np.random.Generator
) -> None:
    """Free a prototype by merging two clusters, and split the cluster of a badly served row.

    The freed prototype goes only a little way towards that row. In wide data a prototype that
    sits on one row is far from all others, and would stay there alone.
    """
    if len(prototypes) < 2:
        return
    space = family.space
    chance = rng.exponential(size=(len(mass), len(mass))) + 0.1  # cheap merges are only likeliest
    freed = merge_cheapest(prototypes, mass, space.weights, chance)
    distance = np.maximum(family.at(prototypes[None]).distances(rows)[0], 0)
    distance[freed] = np.inf
    row = draw_by(distance.min(axis=0)[None], 1, rng)[0]
    owner = np.argmin(distance[:, row[0]])
    towards = _SPLIT_REACH * (space.locate(rows.take(row))[0] - prototypes[owner])
    prototypes[freed] = prototypes[owner] + towards
    prototypes[owner] -= towards
