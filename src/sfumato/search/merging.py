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
    sizes = mass + 1e-9 * mass.sum() + 1e-30
    apart = distances_between(prototypes, prototypes, weights)
    rise = apart * np.outer(sizes, sizes) / np.add.outer(sizes, sizes) * handicaps
    rise[np.tri(len(rise), dtype=bool)] = np.inf
    kept, freed = divmod(int(np.argmin(rise)), len(rise))
    share = sizes[freed] / (sizes[kept] + sizes[freed])
    prototypes[kept] += share * (prototypes[freed] - prototypes[kept])
    mass[kept] += mass[freed]
    return freed
