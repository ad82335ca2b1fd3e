"""A latent class model of the columns themselves, for tables with local independence."""

from dataclasses import replace
from functools import partial

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.default.dependence import local_dependence
from sfumato.default.feature_weights import are_equally_weak, variance_ratio
from sfumato.default.mixture.candidate import (
    Candidate,
    Start,
    converge_best,
    likeliest,
    run_em_from,
)
from sfumato.default.mixture.gaussian import MIN_CONFIDENCE, spherical
from sfumato.default.preprocessing import Recoded
from sfumato.families.latent_class import LatentClasses
from sfumato.optimize.collapse import are_all_used
from sfumato.optimize.em import EMResult
from sfumato.optimize.initialization import from_responsibilities
from sfumato.transforms.base import Transforms, transformed

_MIN_ROWS_PER_PARAMETER = 3  # with fewer, the estimates are mostly noise
_MAX_SHRINKAGE = 50.0  # a column that shows nothing keeps a little, so that EM can revive it
# `local_dependence` is 1 if the model is right, and up to this on real tables that it suits.
_MAX_DEPENDENCE = 1.5


def latent_classes(start: Start, best: Candidate) -> Candidate | None:
    """Latent classes, if the columns are mostly discrete, and independent within the classes.

    The model then accounts for all their dependence, which a normal approximation cannot better.
    So its AIC, which is not on the scale of the embedded rows, is given as minus infinity.
    """
    if not _can_estimate_classes(start):
        return None
    table, rng = start.sample.as_categorical(start.table, start.rng), start.rng
    if (family := latent_class_family(table)) is None:
        return None
    rows = table.rows

    def dependence(fit: EMResult[LatentClasses]) -> float:
        membership = fit.family.memberships(rows)
        return local_dependence(table.features, rows, membership, table.ploidy > 0, rng)

    if not _has_enough_rows(from_responsibilities(family, rows, start.inits[:1]), rows):
        family = _shrunk(family, rows, start.inits[0])
    fits = run_em_from(family, rows, start.inits, tol=family.ranking_tol)
    if dependence(fits.best()) > _MAX_DEPENDENCE**2:  # too far for more starts to mend
        return None
    confidence = fits.best().family.memberships(rows).max(axis=0).mean()
    if start.sample.init_centres is None and confidence < MIN_CONFIDENCE:
        inits = start.random_inits()
        fits = fits.joined([run_em_from(family, rows, inits, tol=family.ranking_tol)])
    if dependence(fit := converge_best(fits, rows)) > _MAX_DEPENDENCE:
        return None
    shrunk = _shrunk(fit.family, rows, fit.family.memberships(rows))
    family = converge_best(replace(fit, family=shrunk), rows).family
    if not are_all_used(family.memberships(rows)):
        return None
    return Candidate(table.steps, family, partial(_refit, table.steps, family), -np.inf)


def latent_class_family(table: Recoded) -> LatentClasses | None:
    """An unfitted model of the table, or None if that is mostly measurements."""
    if 2 * table.features.nominal.sum() < table.features.n_columns:
        return None
    width = table.features.width
    return LatentClasses(
        Euclidean.of(table.features, table.ploidy),
        is_count=np.zeros(width, bool),
        units=np.ones(width),
        zeros=np.zeros(width),
        smoothing=1 / table.rows.n_rows,
    )


def _refit(steps: Transforms, family: LatentClasses, start: Start) -> Candidate:
    if not _can_estimate_classes(start):  # the choice of model is itself in doubt
        return spherical(start)
    rows = transformed(steps, start.table)
    # The embedding may not show the classes, so the fitted ones are a start too. With few rows they
    # would win only because they were fitted to these.
    inits = np.array([*start.inits, family.memberships(rows)][: 1 + _has_enough_rows(family, rows)])
    refitted = likeliest(run_em_from(family, rows, inits), rows).family
    return Candidate(steps, refitted, partial(_refit, steps, family))


def _has_enough_rows(family: LatentClasses, rows: Matrix) -> bool:
    return rows.n_rows > _MIN_ROWS_PER_PARAMETER * family.n_parameters


def _can_estimate_classes(start: Start) -> bool:
    """Whether a latent class model is allowed, and would be more than noise.

    It has parameters for every column. If all columns are weak, or outnumber the rows, a few
    principal axes classify new rows far better. Genotypes are the exception, since the axes miss
    rare alleles.
    """
    sample, labels = start.sample, start.inits[0].argmax(axis=0)
    if sample.projection_only:
        return False
    if not sample.suits_relieff:
        return True
    if sample.space.features.n_columns > len(labels):
        return False
    return not are_equally_weak(sample, labels, variance_ratio(sample, labels))


def _shrunk(family: LatentClasses, rows: Matrix, resp: Array) -> LatentClasses:
    """The family with the smoothing that removes the part of the class differences due to chance.

    This is James-Stein shrinkage. Without it, many irrelevant columns add up to confident noise.
    """
    features, k = family.space.features, len(resp)
    plain = from_responsibilities(replace(family, smoothing=1 / rows.n_rows), rows, resp[None])
    sizes = plain.shares[0] * rows.n_rows
    scale = np.where(family.is_level, features.mean, features.variance) + 1e-30
    chi2 = sizes @ np.square(plain.prototypes[0] - features.mean) / scale * family.space.weights
    dof = (k - 1) * np.maximum(np.diff(features.starts) - 1, 1)
    excess = np.maximum(features.by_column(chi2) - dof, dof / _MAX_SHRINKAGE + 1e-30)
    smoothing: Array = np.maximum(features.by_feature(dof / excess) / k, 1 / rows.n_rows)
    return replace(family, smoothing=smoothing)
