"""Merging clusters by Ward's criterion, and a deterministic split-and-merge clustering.

`split_and_merge` splits clusters along their principal axes until there are too many, and then
merges the pairs that raise the within-cluster sum of squares least.
"""

from collections.abc import Iterator
from itertools import islice
from math import ceil
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.memberships import nearest_cluster
from sfumato.optimize.em import EMResult, run_em

MANY_CLUSTERS = 20  # with more clusters, nearly every random start merges some and splits others
_OVERSPLIT = 2.5  # split into this many times the clusters that are wanted
_GROWTH, _SHRINKING = 1.6, 0.8  # factors on the number of clusters between two EM runs
_STEPS, _LAST_STEPS, _TOL = 3, 20, 1e-2
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER = 1000, 40
_POWER_ITERATIONS = 3
_SHARE_REGROUPED, _MAX_REGROUPINGS = 0.15, 4
_LEAST_GAIN = 0.02  # of a regrouping, as a share of an average cluster's objective


def split_and_merge(family: Fuzzy, rows: Matrix, n_clusters: int) -> Fuzzy:
    """Cluster dense rows, which must be in random order, without random starts.

    EM runs from two starts, and the better result is kept. One start splits up to `n_clusters`, and
    the other splits further and merges back.
    """
    sample = rows.take(slice(max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * n_clusters)))
    mean = np.average(sample.values, axis=0, weights=sample.weights).astype(rows.dtype)
    split = _split_until(family.with_prototypes(mean[None, None]), sample, n_clusters)
    oversplit = _split_until(split, sample, min(ceil(_OVERSPLIT * n_clusters), sample.n_rows))
    merged = _merge_until(oversplit, sample, n_clusters)
    best = run_em(LocalData.of(rows), split.joined([merged]), _LAST_STEPS, _TOL).best()
    return (_regroup(best, rows) if n_clusters > MANY_CLUSTERS else best).family


def from_farthest_rows(family: Fuzzy, rows: Matrix, n_clusters: int) -> EMResult[Fuzzy]:
    """Cluster dense rows from seeds that are chosen by farthest-first traversal.

    That is far quicker than splitting, and puts a seed in each cluster if they are well separated.
    Some more seeds are taken and merged back, since outliers and wide clusters draw spare ones.
    """
    seeds = farthest_first(rows.values, ceil((1 + _SHARE_REGROUPED) * n_clusters))
    start = _merge_until(family.with_prototypes(rows.values[seeds][None]), rows, n_clusters)
    return _regroup(run_em(LocalData.of(rows), start, _STEPS, _TOL), rows)


def _regroup(best: EMResult[Fuzzy], rows: Matrix) -> EMResult[Fuzzy]:
    """Split the widest clusters and merge the closest, for as long as the objective falls."""
    n_clusters = best.family.n_clusters
    more = min(ceil((1 + _SHARE_REGROUPED) * n_clusters), rows.n_rows)
    for _ in range(_MAX_REGROUPINGS):
        start = _merge_until(_split_until(best.family, rows, more), rows, n_clusters)
        trial = run_em(LocalData.of(rows), start, _STEPS, _TOL)
        if trial.objective[0] > (1 - _LEAST_GAIN / n_clusters) * best.objective[0]:
            break
        best = trial
    return best


def _split_until(family: Fuzzy, rows: Matrix, n_clusters: int) -> Fuzzy:
    """Split clusters, with a few EM steps after each round, until there are `n_clusters`."""
    while (count := family.n_clusters) < n_clusters:
        halves = _split_widest(family, rows, min(ceil(_GROWTH * count), n_clusters) - count)
        start = family.with_prototypes(halves[None])
        family = run_em(LocalData.of(rows), start, _STEPS, _TOL).family
    return family


def _merge_until(family: Fuzzy, rows: Matrix, n_clusters: int) -> Fuzzy:
    """Merge clusters, with a few EM steps before each round, until there are `n_clusters`."""
    while (count := family.n_clusters) > n_clusters:
        result = run_em(LocalData.of(rows), family, _STEPS, _TOL)
        (prototypes,), (mass,) = result.family.prototypes, result.mass
        fewer = max(int(_SHRINKING * count), n_clusters)
        prototypes = ward_agglomerate(prototypes, mass, family.space.weights, fewer)
        family = family.with_prototypes(prototypes[None])
    return family


def _split_widest(family: Fuzzy, rows: Matrix, count: int) -> Array:
    """The prototypes after splitting the `count` widest clusters along their principal axes."""
    (prototypes,), labels = family.prototypes, nearest_cluster(family.distances(rows)[0])
    weights, starts = rows.row_weights.astype(rows.dtype), np.arange(rows.n_rows + 1)
    if len(prototypes) > 2 * MANY_CLUSTERS:
        one_hot = csc_array((weights, labels, starts), shape=(len(prototypes), rows.n_rows))
    else:
        one_hot = (labels == np.arange(len(prototypes))[:, None]) * weights
    offsets = rows.values - prototypes[labels]
    # Power iteration, from a start that does not depend on the orientation of the axes.
    directions = one_hot @ (offsets * np.einsum("rc,rc->r", offsets, offsets)[:, None])
    for _ in range(_POWER_ITERATIONS):
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-30
        along = np.einsum("rc,rc->r", offsets, directions[labels])
        directions = one_hot @ (offsets * along[:, None])
    # Mean absolute deviations, so that a few outliers do not decide which cluster is split.
    sizes = np.bincount(labels, weights, len(prototypes)).astype(rows.dtype) + 1e-30
    deviation = one_hot @ np.abs(along) / sizes
    widest = np.argsort(-sizes * deviation**2, kind="stable")[:count]
    step = directions * (deviation / (np.linalg.norm(directions, axis=1) + 1e-30))[:, None]
    moved = prototypes.copy()
    moved[widest] -= step[widest]
    return np.vstack([moved, (prototypes + step)[widest]])


def distances_between(left: Array, right: Array, weights: Array) -> Array:
    """Weighted squared distances between two sets of prototypes."""
    weights = weights.astype(left.dtype)
    lengths = (left * left) @ weights, (right * right) @ weights
    return np.maximum(lengths[0][:, None] + lengths[1] - 2 * (left * weights) @ right.T, 0)


def merge_by_ward(
    prototypes: Array, mass: Array, weights: Array, factors: Array | float = 1.0
) -> int:
    """Merge, in place, the pair of the least Ward cost. Returns the index that is freed.

    `factors` (clusters, clusters) multiply the costs.
    """
    return merge_lowest_cost(prototypes, mass, ward_costs(prototypes, mass, weights) * factors)


def ward_agglomerate(prototypes: Array, mass: Array, weights: Array, count: int) -> Array:
    """Ward's agglomeration: the `count` prototypes that remain. The arguments are overwritten."""
    merges = islice(ward_merges(prototypes, mass, weights), max(len(mass) - count, 0))
    return np.delete(prototypes, [freed for _, freed, _ in merges], axis=0)


def ward_merges(prototypes: Array, mass: Array, weights: Array) -> Iterator[tuple[int, int, float]]:
    """Merge in place, a pair at a time. Yields the index kept, the index freed, and the cost."""
    costs, remains = ward_costs(prototypes, mass, weights), np.ones(len(mass), bool)
    np.fill_diagonal(costs, np.inf)
    for _ in range(len(mass) - 1):
        kept, freed = sorted(divmod(int(np.argmin(costs)), len(mass)))
        _merge_pair(prototypes, mass, kept, freed)
        yield kept, freed, float(costs[kept, freed])
        remains[freed] = False
        new_costs = np.where(remains, ward_costs(prototypes, mass, weights, [kept])[0], np.inf)
        costs[kept] = costs[:, kept] = new_costs
        costs[freed] = costs[:, freed] = costs[kept, kept] = np.inf


def farthest_first(points: Array, count: int) -> list[int]:
    """The positions of `count` `points` (rows, rank), each the farthest from those before."""
    points = np.asfortranarray(points)
    half_norms = np.einsum("rc,rc->r", points, points) / 2
    nearest, seeds = np.full(len(points), np.inf, points.dtype), [0]
    while len(seeds) < min(count, len(points)):
        half_distances = half_norms + half_norms[seeds[-1]] - points @ points[seeds[-1]]
        seeds.append(int(np.minimum(nearest, half_distances, out=nearest).argmax()))
    return seeds


def ward_costs(prototypes: Array, mass: Array, weights: Array, of: Any = slice(None)) -> Array:
    """The rise in the sum of squares from merging each of the clusters `of` with each cluster."""
    sizes, distances = _positive_mass(mass), distances_between(prototypes[of], prototypes, weights)
    return distances * np.outer(sizes[of], sizes) / np.add.outer(sizes[of], sizes)


def merge_lowest_cost(prototypes: Array, mass: Array, costs: Array) -> int:
    """Merge, in place, the pair with the lowest of `costs`. Returns the index that is freed."""
    costs = np.where(np.tri(len(costs), dtype=bool), np.inf, costs)
    kept, freed = divmod(int(np.argmin(costs)), len(costs))
    _merge_pair(prototypes, mass, kept, freed)
    return freed


def _merge_pair(prototypes: Array, mass: Array, kept: int, freed: int) -> None:
    sizes = _positive_mass(mass)
    share = sizes[freed] / (sizes[kept] + sizes[freed])
    prototypes[kept] += share * (prototypes[freed] - prototypes[kept])
    mass[kept], mass[freed] = mass[kept] + mass[freed], 0


def _positive_mass(mass: Array) -> Array:
    return mass + 1e-9 * mass.sum() + 1e-30
