"""Latent classes in the table's own columns, where those are independent within the clusters."""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.auto.dependence import leftover_dependence
from sfumato.auto.normal_clusters import settled
from sfumato.auto.recoding import Recoded
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.families.latent_class import LatentClasses
from sfumato.search.iteration import Population, iterate
from sfumato.search.seeding import random_classes

_LEAST_LEVELLED = 0.5  # share of the columns; measurements are better served by normal clusters
_RANDOM_STARTS, _FIRST_STEPS = 4, 15
_STEPS, _TOL = 300, 1e-6
_HOPELESS, _INDEPENDENT = 2.0, 1.35  # leftover dependence
_MOST_FADED = 50.0


def latent_classes(
    table: Recoded, views: Array, searching: bool, rng: np.random.Generator
) -> Population[LatentClasses] | None:
    """Fits from each of `views` (fits, clusters, rows); None if the model fails."""
    features, rows = table.features, table.rows
    if features.nominal.mean() < _LEAST_LEVELLED:
        return None
    nowhere = np.zeros(features.width)
    family = LatentClasses(
        Euclidean.of(features, table.draws), is_count=nowhere > 0, units=nowhere + 1, zeros=nowhere,
        smoothing=1 / rows.n_rows,
    )  # fmt: skip

    def dependence(found: Population[LatentClasses]) -> float:
        return leftover_dependence(features, rows, found.best().family.memberships(rows), rng)

    starts = [*views, *random_classes(_RANDOM_STARTS * searching, views.shape[1], rows.n_rows, rng)]
    found = settled(family, rows, np.array(starts), _FIRST_STEPS, _TOL)
    if dependence(found) > _HOPELESS:
        return None
    found = iterate(LocalData.of(rows), found.family, _STEPS, _TOL)
    if dependence(found) > _INDEPENDENT:
        return None
    return found


def faded(family: LatentClasses, rows: Matrix) -> LatentClasses:
    """Each column is smoothed by as much of its difference between classes as chance explains.

    That is James and Stein's rule. Many columns that say nothing would otherwise add up to
    confident noise.
    """
    features, k = family.space.features, family.n_clusters
    sizes = family.shares[0] * rows.n_rows
    unit = np.where(family.is_level, features.mean, features.variance) + 1e-30
    apart = sizes @ np.square(family.prototypes[0] - features.mean) / unit * family.space.weights
    by_chance = (k - 1) * np.maximum(np.diff(features.starts) - 1, 1)
    excess = np.maximum(features.by_column(apart) - by_chance, by_chance / _MOST_FADED + 1e-30)
    smoothing = np.maximum(features.by_feature(by_chance / excess) / k, family.smoothing)
    return iterate(LocalData.of(rows), replace(family, smoothing=smoothing), _STEPS, _TOL).family
