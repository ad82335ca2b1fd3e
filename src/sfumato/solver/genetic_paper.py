"""The genetic search as the paper has it: a chromosome is a whole membership matrix."""

from collections.abc import Iterator

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.solver.iteration import Population
from sfumato.solver.partition import partition
from sfumato.solver.seeding import draw_by, from_memberships, random_memberships
from sfumato.spaces.euclidean import Euclidean

_ELITE_SHARE = 0.1
_CROSSOVER_RATE, _MUTATION_RATE = 0.8, 0.1  # the paper gives no rates; these are customary


def evolve_memberships(
    space: Euclidean,
    rows: Matrix,
    m: float,
    n_clusters: int,
    size: int,
    rng: np.random.Generator,
    local_step: bool = True,
) -> Iterator[tuple[Population, int]]:
    """Yield each generation, best member first, and the member-steps that it took.

    Without `local_step` the members get no kernel FCM step, which is the paper's ablation.
    """
    membership = random_memberships((size, n_clusters, rows.n_rows), rng)
    weights, n_elite = rows.row_weights, max(round(_ELITE_SHARE * size), 1)
    while True:
        prototypes = from_memberships(space, rows, membership, m)
        lanes = prototypes.reshape(size * n_clusters, -1)
        distance = space.distances(rows, lanes).reshape(membership.shape)
        if local_step:
            membership, cost = partition(distance, m)
        else:
            cost = (membership**m * distance).sum(axis=1)
        objective = cost @ weights
        order = np.argsort(objective, kind="stable")
        everyone = Population(prototypes, objective, membership @ weights, np.ones(size, int))
        yield everyone.take(order), size

        fitness = 1 / (1 + np.maximum(objective, 0))
        children = membership[draw_by(fitness[None], size - n_elite, rng)[0]]
        _cross(children, rng)
        _mutate(children, rng)
        membership = np.concatenate([membership[order[:n_elite]], children])


def _cross(children: Array, rng: np.random.Generator) -> None:
    """Neighbours swap all rows after one cut."""
    for first in range(0, len(children) - 1, 2):
        if rng.random() < _CROSSOVER_RATE:
            cut = rng.integers(1, max(children.shape[2], 2))
            children[[first, first + 1], :, cut:] = children[[first + 1, first], :, cut:]


def _mutate(children: Array, rng: np.random.Generator) -> None:
    """Redraw the memberships of one row."""
    for child in children:
        if rng.random() < _MUTATION_RATE:
            child[:, rng.integers(child.shape[1])] = random_memberships((len(child), 1), rng)[:, 0]
