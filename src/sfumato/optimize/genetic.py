"""Two genetic searches, whose individuals lie on a family's restart axis.

`evolve` is search="genetic". A chromosome is a set of prototypes, and each child is improved by a
few EM steps. `evolve_memberships` is search="genetic-paper", the published algorithm,
in which a chromosome is a whole membership matrix.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.families.base import Family
from sfumato.families.memberships import fuzzy_memberships
from sfumato.optimize.em import EMResult, F, run_em
from sfumato.optimize.initialization import (
    from_responsibilities,
    random_memberships,
    weighted_choice,
)
from sfumato.optimize.ward import distances_between, merge_by_ward

STEPS_PER_CHILD = 8
_CANDIDATE_ROWS = 32  # a mutation splits a cluster towards one of this many random rows
_SPLIT_STEP = 0.15  # the share of the way to that row that the new prototype goes
_SAME_OBJECTIVE = 1e-5  # individuals within this relative difference are duplicates

_ELITE_SHARE = 0.1
_CROSSOVER_RATE, _MUTATION_RATE = 0.8, 0.1  # the paper gives no rates; these are customary


def evolve(
    start: F, rows: Matrix, tol: float, rng: np.random.Generator
) -> Iterator[tuple[EMResult[F], int]]:
    """Yield each generation, best individual first, and the EM iterations that it took in all."""
    data, size = LocalData.of(rows), start.n_restarts
    offspring = run_em(data, start, STEPS_PER_CHILD, tol)
    population = _survivors(offspring, size)
    while True:
        yield population, int(offspring.n_iter.sum())
        children = start.with_prototypes(_breed(rows, population, size, rng))
        offspring = run_em(data, children, STEPS_PER_CHILD, tol)
        population = _survivors(population.joined([offspring]), size)


def _survivors(population: EMResult[F], size: int) -> EMResult[F]:
    """The `size` best individuals. Duplicates are dropped, or they would take over."""
    order = np.argsort(population.objective, kind="stable")
    objective = population.objective[order]
    distinct = np.append(True, np.diff(objective) > _SAME_OBJECTIVE * objective[1:])
    return population.take(order[distinct][:size])


def _breed(rows: Matrix, population: EMResult, size: int, rng: np.random.Generator) -> Array:
    """The prototypes of `size` children, by tournament selection, crossover and mutation."""
    candidates = rows.take(weighted_choice(rows.row_weights[None], _CANDIDATE_ROWS * size, rng)[0])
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
            start = child * _CANDIDATE_ROWS
            child_rows = candidates.take(slice(start, start + _CANDIDATE_ROWS))
            mutate(parents, prototypes, mass, child_rows, rng)
        children.append(prototypes)
    return np.stack(children)


def cross(prototypes: Array, mass: Array, other: EMResult, rng: np.random.Generator) -> None:
    """Uniform crossover, in place: take about half the prototypes from the `other` parent.

    The two parents' clusters are first matched by the Hungarian algorithm.
    """
    (other_prototypes,), (other_mass,) = other.family.prototypes, other.mass
    distances = distances_between(prototypes, other_prototypes, other.family.space.weights)
    _, match = scipy.optimize.linear_sum_assignment(distances)
    taken = rng.random(len(match)) < 0.5
    prototypes[taken], mass[taken] = other_prototypes[match[taken]], other_mass[match[taken]]


def mutate(
    family: Family, prototypes: Array, mass: Array, rows: Matrix, rng: np.random.Generator
) -> None:
    """Merge two clusters and split the cluster of a poorly fitted row, in place.

    The prototype that the merge frees moves only a little towards that row. In high dimensions, a
    prototype that sits on one row is far from all other rows, and would stay there.
    """
    if len(prototypes) < 2:
        return
    space = family.space
    # Random factors on the costs make the cheapest merge likely, but not certain.
    factors = rng.exponential(size=(len(mass), len(mass))) + 0.1
    freed = merge_by_ward(prototypes, mass, space.weights, factors)
    distance = np.maximum(family.with_prototypes(prototypes[None]).distances(rows)[0], 0)
    distance[freed] = np.inf
    row = weighted_choice(distance.min(axis=0)[None], 1, rng)[0]
    owner = np.argmin(distance[:, row[0]])
    towards = _SPLIT_STEP * (space.as_points(rows.take(row))[0] - prototypes[owner])
    prototypes[freed] = prototypes[owner] + towards
    prototypes[owner] -= towards


def evolve_memberships(
    family: F, rows: Matrix, n_clusters: int, size: int, rng: np.random.Generator
) -> Iterator[tuple[EMResult[F], int]]:
    """Yield each generation, best individual first, and the EM iterations that it took in all.

    Selection is by roulette wheel, with elitism. The family must be fuzzy.
    """
    m = family.fuzzifier
    assert m is not None
    membership = random_memberships((size, n_clusters, rows.n_rows), rng)
    weights, n_elite = rows.row_weights, max(round(_ELITE_SHARE * size), 1)
    one_step = np.ones(size, int), np.zeros(size, bool)
    while True:
        individuals = from_responsibilities(family, rows, membership**m)
        membership, cost = local_step(individuals.distances(rows), membership, m)
        objective = cost @ weights
        order = np.argsort(objective, kind="stable")
        yield EMResult(individuals, objective, membership @ weights, *one_step).take(order), size
        fitness = 1 / (1 + np.maximum(objective, 0))
        children = membership[weighted_choice(fitness[None], size - n_elite, rng)[0]]
        _cross(children, rng)
        _mutate(children, rng)
        membership = np.concatenate([membership[order[:n_elite]], children])


def local_step(distance: Array, membership: Array, m: float) -> tuple[Array, Array]:
    """Improve each chromosome by one fuzzy c-means step. Returns memberships and row costs.

    `membership` is there for the benchmark that replaces this step with one that changes nothing.
    """
    return fuzzy_memberships(distance, m)


def _cross(children: Array, rng: np.random.Generator) -> None:
    """One-point crossover, in place: consecutive children swap all rows after a random cut."""
    for first in range(0, len(children) - 1, 2):
        if rng.random() < _CROSSOVER_RATE:
            cut = rng.integers(1, max(children.shape[2], 2))
            children[[first, first + 1], :, cut:] = children[[first + 1, first], :, cut:]


def _mutate(children: Array, rng: np.random.Generator) -> None:
    """Mutation, in place: in some children, redraw the memberships of one row."""
    for child in children:
        if rng.random() < _MUTATION_RATE:
            child[:, rng.integers(child.shape[1])] = random_memberships((len(child), 1), rng)[:, 0]
