"""A latent class model of the columns themselves, for tables with local independence."""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.default.dependence import local_dependence
from sfumato.default.mixture.gaussian import run_em_from
from sfumato.default.preprocessing import Recoded
from sfumato.engines.data import LocalData
from sfumato.families.latent_class import LatentClasses
from sfumato.optimize.em import EMResult, run_em
from sfumato.optimize.initialization import from_responsibilities, random_classes

_MIN_CATEGORICAL_FRACTION = 0.5  # of the columns; measurements suit a Gaussian mixture better
_MIN_ROWS_PER_PARAMETER = 3  # with fewer, the estimates are shrunk and the posterior is tempered
_MAX_SHRINKAGE = 50.0

# The search.
_SHORT_RUN_ITER = 20
_CONFIDENCE_TO_SKIP_RESTARTS = 0.97  # mean top probability
_N_RANDOM_STARTS = 4
_N_FINALISTS = 3
_MAX_ITER = 300
_TOL = 1e-6

# Limits on `local_dependence`, which is about 1 if the model is right.
_MAX_DEPENDENCE_AFTER_SHORT_RUN = 2.0
_MAX_DEPENDENCE = 1.35


def fit_latent_classes(
    table: Recoded, inits: Array, may_restart: bool, rng: np.random.Generator
) -> EMResult[LatentClasses] | None:
    """Run EM from `inits` (restarts, clusters, rows), and from random starts if `may_restart`.

    None if the table is mostly measurements, or its columns are dependent within the classes.
    """
    features, rows = table.features, table.rows
    if (family := latent_class_family(table)) is None:
        return None

    def dependence(fits: EMResult[LatentClasses]) -> float:
        membership = fits.best().family.memberships(rows)
        return local_dependence(features, rows, membership, table.ploidy > 0, rng)

    if not has_enough_rows(initial := from_responsibilities(family, rows, inits[:1]), rows):
        family = replace(family, smoothing=_shrinkage(initial, rows))
    fits = run_em_from(family, rows, inits, _SHORT_RUN_ITER, _TOL)
    if (early_dependence := dependence(fits)) > _MAX_DEPENDENCE_AFTER_SHORT_RUN:
        return None
    early_best = fits.best()
    if may_restart:
        confidence = early_best.family.memberships(rows).max(axis=0).mean()
        if confidence < _CONFIDENCE_TO_SKIP_RESTARTS:
            starts = random_classes(_N_RANDOM_STARTS, inits.shape[1], rows.n_rows, rng)
            fits = fits.joined([run_em_from(family, rows, starts, _SHORT_RUN_ITER, _TOL)])
    order = np.argsort(fits.objective, kind="stable")
    finalists = run_em(LocalData.of(rows), fits.family.take(order[:_N_FINALISTS]), _MAX_ITER, _TOL)
    has_improved = early_best.objective[0] - finalists.objective.min() > 1
    if (dependence(finalists) if has_improved else early_dependence) > _MAX_DEPENDENCE:
        return None
    return finalists.joined([fits.take(order[_N_FINALISTS:])])


def latent_class_family(table: Recoded) -> LatentClasses | None:
    """An unfitted model of the table, or None if that is mostly measurements."""
    if table.features.nominal.mean() < _MIN_CATEGORICAL_FRACTION:
        return None
    width = table.features.width
    return LatentClasses(
        Euclidean.of(table.features, table.ploidy),
        is_count=np.zeros(width, bool),
        units=np.ones(width),
        zeros=np.zeros(width),
        smoothing=1 / table.rows.n_rows,
    )


def has_enough_rows(family: LatentClasses, rows: Matrix) -> bool:
    return rows.n_rows > _MIN_ROWS_PER_PARAMETER * family.n_parameters


def refit_shrunk(family: LatentClasses, rows: Matrix) -> LatentClasses:
    """Run EM again, with each column's class profiles shrunk towards the table's mean."""
    shrunk = replace(family, smoothing=_shrinkage(family, rows))
    return run_em(LocalData.of(rows), shrunk, _MAX_ITER, _TOL).family


def _shrinkage(family: LatentClasses, rows: Matrix) -> Array:
    """By feature: the smoothing that removes the part of the class differences due to chance.

    This is James-Stein shrinkage. Without it, many irrelevant columns add up to confident noise.
    """
    features, k = family.space.features, family.n_clusters
    sizes = family.shares[0] * rows.n_rows
    scale = np.where(family.is_level, features.mean, features.variance) + 1e-30
    chi2 = sizes @ np.square(family.prototypes[0] - features.mean) / scale * family.space.weights
    dof = (k - 1) * np.maximum(np.diff(features.starts) - 1, 1)
    excess = np.maximum(features.by_column(chi2) - dof, dof / _MAX_SHRINKAGE + 1e-30)
    return np.maximum(features.by_feature(dof / excess) / k, 1 / rows.n_rows)
