"""Clusters at each number, from many down to two, by joining one pair at a time."""

from dataclasses import replace

import numpy as np
from scipy.special import entr

from sfumato.arrays import Array
from sfumato.auto.normal_clusters import settled
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.sphered import SpheredNormal
from sfumato.search.iteration import iterate
from sfumato.search.merging import merge_cheapest, merge_least, ward_rises
from sfumato.search.seeding import spread_out

_CRISP_M = 1.02  # no prototypes coincide, whatever the rank
_STEPS, _TOL = 3, 1e-2


def by_distance(
    rows: Matrix, most: int, n_start: int, rng: np.random.Generator, least: int = 2
) -> dict[int, Array]:
    """Labels of dense `rows`, by number. Starting with far too many leaves few poor optima."""
    data, space = LocalData.of(rows), Euclidean.plain(rows.width)
    crisp, labels = Fuzzy(space, m=_CRISP_M), {}
    (prototypes,) = spread_out(crisp, rows, 1, n_start, rng)
    for n_clusters in range(n_start, least - 1, -1):
        if n_clusters <= most or n_clusters == n_start:
            found = iterate(data, crisp.at(prototypes[None]), _STEPS, _TOL)
            prototypes, mass = found.family.prototypes[0], found.mass[0]
        if n_clusters <= most:
            labels[n_clusters] = space.distances(rows, prototypes).argmin(axis=0)
        freed = merge_cheapest(prototypes, mass, space.weights)
        prototypes, mass = np.delete(prototypes, freed, axis=0), np.delete(mass, freed)
    return dict(sorted(labels.items()))


def by_likelihood(
    sphered: Matrix, finest: Array, least: int = 2
) -> tuple[dict[int, float], dict[int, Array]]:
    """By number: normal clusters' gain in log-likelihood over a single one, and their labels.

    It starts from the labels `finest`. Unlike distance, the likelihood would sooner join the halves
    of a large cluster than two small ones, and it does not depend on the axes' scales.
    """
    view = (finest == np.unique(finest)[:, None]) + 1e-6
    family = settled(SpheredNormal(Euclidean.plain(sphered.width)), sphered, view[None], 1).family
    data, gains, labels = LocalData.of(sphered), {1: 0.0}, {}
    for n_clusters in range(len(view), least - 1, -1):
        found = iterate(data, family, _STEPS, 0)
        gains[n_clusters] = -float(found.objective[0])
        labels[n_clusters] = found.family.distances(sphered)[0].argmin(axis=0)
        family = _joined(found.family)
    return dict(sorted(gains.items())), labels


def _joined(family: SpheredNormal) -> SpheredNormal:
    (axes,), (within,) = family.discriminants()
    (prototypes,), (shares,) = family.prototypes.copy(), family.shares.copy()
    means = prototypes @ axes.T / np.sqrt(within)
    together = np.add.outer(shares, shares)
    entropy = np.add.outer(entr(shares), entr(shares)) - entr(together)
    rises = np.log1p(ward_rises(means, shares, np.ones(len(axes)))) / 2 - entropy
    freed = merge_least(prototypes, shares, rises)
    moved = replace(family, prototypes=prototypes[None], shares=shares[None])
    return moved.reordered(np.delete(np.arange(len(shares)), freed))
