"""Whether clusters have merged. Judged by memberships, since hard labels hide a collapse."""

from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.families.family import Family

# Two clusters coincide when their memberships differ by less than about 6% of their size.
_COINCIDE = 2e-3


def membership_products(membership: Any, weights: Any) -> Any:
    """U U' for memberships (clusters, rows), a statistic that adds up over chunks."""
    weighted = membership + 0
    if weights is not None:
        weighted *= weights
    return weighted @ membership.T


def any_coincide(family: Family, rows: Matrix) -> bool:
    return bool(coinciding_pairs(membership_products(family.memberships(rows), rows.weights)))


def are_all_used(membership: Array) -> bool:
    """Whether each cluster is the first choice of some row, and no two coincide."""
    n_used = len(np.unique(membership.argmax(axis=0)))
    return n_used == len(membership) and not coinciding_pairs(membership @ membership.T)


def coinciding_pairs(products: Array) -> list[tuple[int, int]]:
    sizes = np.add.outer(np.diagonal(products), np.diagonal(products))
    same = np.triu(sizes - 2 * products < _COINCIDE * sizes, 1)
    return [(int(first), int(second)) for first, second in np.argwhere(same)]
