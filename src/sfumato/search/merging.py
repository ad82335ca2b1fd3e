"""Ward's rule for joining two clusters."""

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


def ward_rises(prototypes: Array, mass: Array, weights: Array) -> Array:
    """By how much joining each two clusters would raise the sum of squares."""
    sizes, apart = _never_zero(mass), distances_between(prototypes, prototypes, weights)
    return apart * np.outer(sizes, sizes) / np.add.outer(sizes, sizes)


def merge_least(prototypes: Array, mass: Array, costs: Array) -> int:
    """Join, in place, the pair of the least cost. Returns the cluster now free."""
    sizes, costs = _never_zero(mass), np.where(np.tri(len(costs), dtype=bool), np.inf, costs)
    kept, freed = divmod(int(np.argmin(costs)), len(costs))
    share = sizes[freed] / (sizes[kept] + sizes[freed])
    prototypes[kept] += share * (prototypes[freed] - prototypes[kept])
    mass[kept] += mass[freed]
    return freed


def _never_zero(mass: Array) -> Array:
    return mass + 1e-9 * mass.sum() + 1e-30
