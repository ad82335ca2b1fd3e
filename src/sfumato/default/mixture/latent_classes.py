"""Latent classes in the table's own columns, where those are independent within the clusters."""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.default.mixture.gaussian import run_em_from
from sfumato.default.preprocessing import Recoded, leftover_dependence
from sfumato.engines.data import LocalData
from sfumato.families.latent_class import LatentClasses
from sfumato.optimize.em import Population, run_em
from sfumato.optimize.initialization import from_responsibilities, random_classes

_LEAST_LEVELLED = 0.5  # share of the columns; measurements are better served by normal clusters
_RANDOM_STARTS, _FIRST_STEPS, _FINALISTS = 4, 20, 3
_SURE = 0.97  # mean top probability, above which the views cannot have missed the classes
_STEPS, _TOL = 300, 1e-6
_HOPELESS, _INDEPENDENT = 2.0, 1.35  # leftover dependence
_ROWS_FOR_A_PARAMETER = 3
_MOST_FADED = 50.0


def latent_classes(
    table: Recoded, views: Array, searching: bool, rng: np.random.Generator
) -> Population[LatentClasses] | None:
    """Fits from each of `views` (fits, clusters, rows); None if the model fails."""
    features, rows = table.features, table.rows
    if (family := family_for(table)) is None:
        return None

    def dependence(found: Population[LatentClasses]) -> float:
        membership = found.best().family.memberships(rows)
        return leftover_dependence(features, rows, membership, table.draws > 0, rng)

    if not is_firm(first := from_responsibilities(family, rows, views[:1]), rows):
        family = replace(family, smoothing=_fading(first, rows))
    found = run_em_from(family, rows, views, _FIRST_STEPS, _TOL)
    if (at_first := dependence(found)) > _HOPELESS:
        return None
    leader = found.best()
    if searching and leader.family.memberships(rows).max(axis=0).mean() < _SURE:
        starts = random_classes(_RANDOM_STARTS, views.shape[1], rows.n_rows, rng)
        found = found.joined([run_em_from(family, rows, starts, _FIRST_STEPS, _TOL)])
    order = np.argsort(found.objective, kind="stable")
    finalists = run_em(LocalData.of(rows), found.family.take(order[:_FINALISTS]), _STEPS, _TOL)
    has_moved = leader.objective[0] - finalists.objective.min() > 1
    if (dependence(finalists) if has_moved else at_first) > _INDEPENDENT:
        return None
    return finalists.joined([found.take(order[_FINALISTS:])])


def family_for(table: Recoded) -> LatentClasses | None:
    """None for a table that is mostly measurements."""
    if table.features.nominal.mean() < _LEAST_LEVELLED:
        return None
    space, nowhere = Euclidean.of(table.features, table.draws), np.zeros(table.features.width)
    return LatentClasses(
        space,
        is_count=nowhere > 0,
        units=nowhere + 1,
        zeros=nowhere,
        smoothing=1 / table.rows.n_rows,
    )


def is_firm(family: LatentClasses, rows: Matrix) -> bool:
    return rows.n_rows > _ROWS_FOR_A_PARAMETER * family.n_parameters


def faded(family: LatentClasses, rows: Matrix) -> LatentClasses:
    smoothed = replace(family, smoothing=_fading(family, rows))
    return run_em(LocalData.of(rows), smoothed, _STEPS, _TOL).family


def _fading(family: LatentClasses, rows: Matrix) -> Array:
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
    return np.maximum(features.by_feature(by_chance / excess) / k, 1 / rows.n_rows)
