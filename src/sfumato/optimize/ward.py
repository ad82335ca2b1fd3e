"""Ward's rule for joining two clusters.

Clusters without luck: divide the rows too finely, then join the parts that are most alike.
"""

from math import ceil
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.optimize.em import Population, run_em

MANY = 20  # clusters; of more, nearly every start leaves some merged and others split
_SPARE = 2.5  # times as many parts as clusters
_GROWTH, _SHRINKING = 1.6, 0.8  # of the number of parts, between two runs of the iteration
_STEPS, _LAST_STEPS, _TOL = 3, 20, 1e-2
_ROWS, _ROWS_EACH = 1000, 40
_TURNS = 3
_SHARE_REGROUPED, _MOST_REGROUPINGS, _LEAST_GAIN = 0.15, 4, 0.02  # of one cluster's objective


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


def split_and_merge(family: Fuzzy, rows: Matrix, n_clusters: int) -> Fuzzy:
    """One member for dense rows in random order. It needs no seed.

    It is the better of two: the clusters on the way down, and those on the way back.
    """
    some = rows.take(slice(max(_ROWS, _ROWS_EACH * n_clusters)))
    mean = np.average(some.values, axis=0, weights=some.weights).astype(rows.dtype)
    down = _divided(family.with_prototypes(mean[None, None]), some, n_clusters)
    back = _joined(
        _divided(down, some, min(ceil(_SPARE * n_clusters), some.n_rows)), some, n_clusters
    )
    best = run_em(LocalData.of(rows), down.joined([back]), _LAST_STEPS, _TOL).best()
    return _regrouped(best, rows) if n_clusters > MANY else best.family


def _regrouped(best: Population[Fuzzy], rows: Matrix) -> Fuzzy:
    """Split the longest clusters and join the closest, for as long as that pays."""
    n_clusters = best.family.n_clusters
    more = min(ceil((1 + _SHARE_REGROUPED) * n_clusters), rows.n_rows)
    for _ in range(_MOST_REGROUPINGS):
        start = _joined(_divided(best.family, rows, more), rows, n_clusters)
        trial = run_em(LocalData.of(rows), start, _STEPS, _TOL)
        if trial.objective[0] > (1 - _LEAST_GAIN / n_clusters) * best.objective[0]:
            break
        best = trial
    return best.family


def _divided(family: Fuzzy, rows: Matrix, wanted: int) -> Fuzzy:
    while (count := family.n_clusters) < wanted:
        halves = _halved(family, rows, min(ceil(_GROWTH * count), wanted) - count)
        family = run_em(
            LocalData.of(rows), family.with_prototypes(halves[None]), _STEPS, _TOL
        ).family
    return family


def _joined(family: Fuzzy, rows: Matrix, wanted: int) -> Fuzzy:
    while (count := family.n_clusters) > wanted:
        found = run_em(LocalData.of(rows), family, _STEPS, _TOL)
        (prototypes,), (mass,) = found.family.prototypes, found.mass
        fewer = max(int(_SHRINKING * count), wanted)
        prototypes = merged_down(prototypes, mass, family.space.weights, fewer)
        family = family.with_prototypes(prototypes[None])
    return family


def _halved(family: Fuzzy, rows: Matrix, count: int) -> Array:
    """The prototypes, with the `count` longest clusters each split across its length."""
    (prototypes,), labels = family.prototypes, family.distances(rows)[0].argmin(axis=0)
    members = ((labels == np.arange(len(prototypes))[:, None]) * rows.row_weights).astype(
        rows.dtype
    )
    offsets = rows.values - prototypes[labels]
    directions = (members * np.square(offsets).sum(axis=1)) @ offsets  # turns as the rows do
    for _ in range(_TURNS):
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-30
        along = np.einsum("rc,rc->r", offsets, directions[labels])
        directions = (members * along) @ offsets
    # Absolute deviations, so that a few far rows do not draw the split to them.
    sizes = members.sum(axis=1) + 1e-30
    reach = members @ np.abs(along) / sizes
    longest = np.argsort(-sizes * reach**2, kind="stable")[:count]
    step = directions * (reach / (np.linalg.norm(directions, axis=1) + 1e-30))[:, None]
    moved = prototypes.copy()
    moved[longest] -= step[longest]
    return np.vstack([moved, (prototypes + step)[longest]])
