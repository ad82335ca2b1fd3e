"""Avoiding and detecting collapse, in which fuzzy clusters converge to the same prototype.

Let lam be an eigenvalue of the mean outer product of the centred, unit-length rows. Along its
eigenvector, the solution in which all prototypes coincide is stable once m > 1 / (1 - 2 lam).
`automatic_fuzzifier` stays below that bound.

Collapse is detected from the memberships, since hard labels still split coinciding clusters.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.families.base import Family
from sfumato.families.fuzzy import GREATEST_M, LEAST_M
from sfumato.transforms.pca import principal_axes

_SHARE_OF_BOUND = 0.4

# Two clusters coincide when their memberships differ by less than about 6% of their size.
_COINCIDE = 2e-3


def automatic_fuzzifier(space: Euclidean, rows: Matrix, n_clusters: int) -> float:
    """A fuzzifier well below the bound for eigenvalue k - 1, as k clusters span k - 1 axes."""
    weights = rows.row_weights
    space = space.centred_on(rows)
    lengths = space.lengths(rows).astype(np.float64)
    off_centre = lengths > 1e-6 * np.median(lengths)
    unit_weights = np.divide(weights, lengths, out=np.zeros(len(weights)), where=off_centre)
    if n_clusters < 2 or not unit_weights.any():
        return GREATEST_M
    values, _ = principal_axes(space, replace(rows, weights=unit_weights), n_clusters - 1, 2)
    values *= unit_weights.sum() / weights[off_centre].sum()
    # If the rows span fewer axes, as points on a map do, use the last eigenvalue that is not 0.
    value = values[values >= 1e-4 * values[0]][-1]
    if value >= 0.5:
        return GREATEST_M
    bound = 1 / (1 - 2 * value)
    return float(np.clip(1 + _SHARE_OF_BOUND * (bound - 1), LEAST_M, GREATEST_M))


def membership_products(membership: Any, weights: Any) -> Any:
    """U U' for memberships (clusters, rows), a statistic that adds up over chunks."""
    weighted = membership + 0
    if weights is not None:
        weighted *= weights
    return weighted @ membership.T


def any_coincide(family: Family, rows: Matrix) -> bool:
    """Whether any two clusters have nearly the same memberships on these rows."""
    return bool(coinciding_pairs(membership_products(family.memberships(rows), rows.weights)))


def are_all_used(membership: Array) -> bool:
    """Whether no cluster is empty under hard labels, and no two coincide."""
    n_used = len(np.unique(membership.argmax(axis=0)))
    return n_used == len(membership) and not coinciding_pairs(membership @ membership.T)


def coinciding_pairs(products: Array) -> list[tuple[int, int]]:
    """The pairs of clusters with nearly the same memberships, from `membership_products`.

    Two clusters that hold next to none of these rows, as rare ones may in a sample, are no pair.
    """
    sizes = np.add.outer(np.diagonal(products), np.diagonal(products))
    is_seen = sizes > 1e-9 * sizes.max()
    same = np.triu(is_seen & (sizes - 2 * products < _COINCIDE * sizes), 1)
    return [(int(first), int(second)) for first, second in np.argwhere(same)]
