"""Ward's rule for joining two clusters."""

from typing import Any

import numpy as np

from sfumato.arrays import Array


def distances_between(left: Array, right: Array, weights: Array) -> Array:
    """Weighted squared distances between two sets of prototypes."""
    weights = weights.astype(left.dtype)
    lengths = (left * left) @ weights, (right * right) @ weights
    return np.maximum(lengths[0][:, None] + lengths[1] - 2 * (left * weights) @ right.T, 0)


def merge_cheapest(
    prototypes: Array, mass: Array, weights: Array, handicaps: Array | float = 1.0
) -> int:
    """Join, in place, the pair for which the objective rises least. Returns the cluster now free.

    `handicaps` (clusters, clusters) multiply the rises.
    """
    return merge_least(prototypes, mass, ward_rises(prototypes, mass, weights) * handicaps)


def merged_down(prototypes: Array, mass: Array, weights: Array, count: int) -> Array:
    """The `count` prototypes that are left after joining the cheapest pair again and again."""
    rises, is_left = ward_rises(prototypes, mass, weights), np.ones(len(mass), bool)
    np.fill_diagonal(rises, np.inf)
    for _ in range(len(mass) - count):
        kept, freed = sorted(divmod(int(np.argmin(rises)), len(mass)))
        _join(prototypes, mass, kept, freed)
        is_left[freed] = False
        own = np.where(is_left, ward_rises(prototypes, mass, weights, [kept])[0], np.inf)
        rises[kept] = rises[:, kept] = own
        rises[freed] = rises[:, freed] = rises[kept, kept] = np.inf
    return prototypes[is_left]


def ward_rises(prototypes: Array, mass: Array, weights: Array, of: Any = slice(None)) -> Array:
    """The rise in the sum of squares from joining each of the clusters `of` to each cluster."""
    sizes, apart = _never_zero(mass), distances_between(prototypes[of], prototypes, weights)
    return apart * np.outer(sizes[of], sizes) / np.add.outer(sizes[of], sizes)


def merge_least(prototypes: Array, mass: Array, costs: Array) -> int:
    """Join, in place, the pair of the least cost. Returns the cluster now free."""
    costs = np.where(np.tri(len(costs), dtype=bool), np.inf, costs)
    kept, freed = divmod(int(np.argmin(costs)), len(costs))
    _join(prototypes, mass, kept, freed)
    return freed


def _join(prototypes: Array, mass: Array, kept: int, freed: int) -> None:
    sizes = _never_zero(mass)
    share = sizes[freed] / (sizes[kept] + sizes[freed])
    prototypes[kept] += share * (prototypes[freed] - prototypes[kept])
    mass[kept], mass[freed] = mass[kept] + mass[freed], 0


def _never_zero(mass: Array) -> Array:
    return mass + 1e-9 * mass.sum() + 1e-30
