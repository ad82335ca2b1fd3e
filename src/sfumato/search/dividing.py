"""Clusters without luck: divide the rows too finely, then join the parts that are most alike."""

from math import ceil

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.search.iteration import Population, iterate
from sfumato.search.merging import merged_down

MANY = 20  # clusters; of more, nearly every start leaves some merged and others split
_SPARE = 2.5  # times as many parts as clusters
_GROWTH, _SHRINKING = 1.6, 0.8  # of the number of parts, between two runs of the iteration
_STEPS, _LAST_STEPS, _TOL = 3, 20, 1e-2
_ROWS, _ROWS_EACH = 1000, 40
_TURNS = 3
_SHARE_REGROUPED, _MOST_REGROUPINGS, _LEAST_GAIN = 0.15, 4, 0.02  # of one cluster's objective


def by_division(family: Fuzzy, rows: Matrix, n_clusters: int) -> Fuzzy:
    """One member for dense rows in random order. It needs no seed.

    It is the better of two: the clusters on the way down, and those on the way back.
    """
    some = rows.take(slice(max(_ROWS, _ROWS_EACH * n_clusters)))
    mean = np.average(some.values, axis=0, weights=some.weights).astype(rows.dtype)
    down = _divided(family.at(mean[None, None]), some, n_clusters)
    back = _joined(
        _divided(down, some, min(ceil(_SPARE * n_clusters), some.n_rows)), some, n_clusters
    )
    best = iterate(LocalData.of(rows), down.joined([back]), _LAST_STEPS, _TOL).best()
    return _regrouped(best, rows) if n_clusters > MANY else best.family


def _regrouped(best: Population[Fuzzy], rows: Matrix) -> Fuzzy:
    """Split the longest clusters and join the closest, for as long as that pays."""
    n_clusters = best.family.n_clusters
    more = min(ceil((1 + _SHARE_REGROUPED) * n_clusters), rows.n_rows)
    for _ in range(_MOST_REGROUPINGS):
        start = _joined(_divided(best.family, rows, more), rows, n_clusters)
        trial = iterate(LocalData.of(rows), start, _STEPS, _TOL)
        if trial.objective[0] > (1 - _LEAST_GAIN / n_clusters) * best.objective[0]:
            break
        best = trial
    return best.family


def _divided(family: Fuzzy, rows: Matrix, wanted: int) -> Fuzzy:
    while (count := family.n_clusters) < wanted:
        halves = _halved(family, rows, min(ceil(_GROWTH * count), wanted) - count)
        family = iterate(LocalData.of(rows), family.at(halves[None]), _STEPS, _TOL).family
    return family


def _joined(family: Fuzzy, rows: Matrix, wanted: int) -> Fuzzy:
    while (count := family.n_clusters) > wanted:
        found = iterate(LocalData.of(rows), family, _STEPS, _TOL)
        (prototypes,), (mass,) = found.family.prototypes, found.mass
        fewer = max(int(_SHRINKING * count), wanted)
        prototypes = merged_down(prototypes, mass, family.space.weights, fewer)
        family = family.at(prototypes[None])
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
