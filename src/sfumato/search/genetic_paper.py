"""The genetic search as the paper has it: a chromosome is a whole membership matrix."""

from collections.abc import Iterator

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.memberships import fuzzy_memberships
from sfumato.search.iteration import Population
from sfumato.search.seeding import draw_by, from_pulls, random_memberships

_ELITE_SHARE = 0.1
_CROSSOVER_RATE, _MUTATION_RATE = 0.8, 0.1  # the paper gives no rates; these are customary


def evolve_memberships(
    family: Fuzzy, rows: Matrix, n_clusters: int, size: int, rng: np.random.Generator
) -> Iterator[tuple[Population[Fuzzy], int]]:
    """Yield each generation, best member first, and the member-steps that it took."""
    membership = random_memberships((size, n_clusters, rows.n_rows), rng)
    weights, n_elite = rows.row_weights, max(round(_ELITE_SHARE * size), 1)
    one_step = np.ones(size, int), np.zeros(size, bool)
    while True:
        members = from_pulls(family, rows, membership**family.m)
        membership, cost = local_step(members.distances(rows), membership, family.m)
        objective = cost @ weights
        order = np.argsort(objective, kind="stable")
        yield Population(members, objective, membership @ weights, *one_step).take(order), size
        fitness = 1 / (1 + np.maximum(objective, 0))
        children = membership[draw_by(fitness[None], size - n_elite, rng)[0]]
        _cross(children, rng)
        _mutate(children, rng)
        membership = np.concatenate([membership[order[:n_elite]], children])


def local_step(distance: Array, membership: Array, m: float) -> tuple[Array, Array]:
    """What becomes of each `membership`, and its rows' parts of J: one step of kernel FCM."""
    return fuzzy_memberships(distance, m)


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
