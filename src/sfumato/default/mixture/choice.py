"""Choose the mixture model that turns the search's fuzzy clusters into probabilities.

The candidates are tried in this order, and the first that suits the sample is kept:

1. A spherical Gaussian mixture with a cluster for each rare group, if there is one.
2. A spherical Gaussian mixture, if its clusters are well separated.
3. A Gaussian mixture along linear discriminants, for correlated measurements.
4. Latent classes, if the columns are independent within the clusters.
5. A Gaussian mixture with full covariances, if they gain enough likelihood, or else spherical ones.

Real clusters seldom follow a model, so the posterior is near 1 for rows that an equally good fit
puts elsewhere. Temperature scaling softens it to match the fits from several initialisations. If
they all agree, the posterior stays as it is.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.default.feature_weights import are_equally_weak, variance_ratio
from sfumato.default.mixture import gaussian
from sfumato.default.mixture.discriminants import fit_discriminants
from sfumato.default.mixture.latent_classes import fit_latent_classes, has_enough_rows, refit_shrunk
from sfumato.default.mixture.rare_groups import add_rare_groups
from sfumato.default.sample import Sample
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.gaussian import SphericalGaussian
from sfumato.families.memberships import posterior
from sfumato.families.mixture import Mixture
from sfumato.optimize.collapse import are_all_used
from sfumato.optimize.em import EMResult, F
from sfumato.optimize.request import FitRequest
from sfumato.transforms.base import Transforms
from sfumato.transforms.projection import Projection

_MIN_RIVAL_GAIN = 0.8  # as a fraction of the best fit's log-likelihood gain over one cluster
_TEMPERATURES = 2 ** np.arange(0, 4.1, 0.5)
_MAX_CALIBRATION_ROWS = 1500


def choose_mixture(
    sample: Sample, projection: Projection, fuzzy: Fuzzy, leading: Array, request: FitRequest
) -> tuple[Transforms, Mixture]:
    """The transforms that follow the sample's, and the mixture of the rows that they give.

    `leading` are the principal axes, before any whitening or smoothing.
    """
    rng, k = request.rng, fuzzy.n_clusters
    may_restart = sample.init_centres is None  # given centres allow no other initialisation
    search_rows = sample.search_rows(k)
    rows, spherical = projection(search_rows), gaussian.spherical_family(fuzzy, projection)
    if sample.profile.equal_variances:
        spherical = replace(spherical, unpooled_share=0)
    inits = gaussian.harden(fuzzy.memberships(rows))[None]
    baseline = gaussian.run_em_from(spherical, rows, inits).family

    has_unseen_rows = search_rows.n_rows < sample.rows.n_rows
    may_miss_group = may_restart and k > 1 and sample.accepted_pilot is None and has_unseen_rows
    if may_miss_group and (
        fit := add_rare_groups(sample, projection, baseline, request.data.n_rows)
    ):
        return fit[:1], fit[1]

    if sample.profile.accept_well_separated and gaussian.is_well_separated(baseline, rows):
        return (projection,), baseline

    may_change_axes = may_restart and not sample.projection_only
    if may_change_axes and (lda := fit_discriminants(sample, inits[0], rng)):
        return lda[:1], lda[1]

    if may_restart:
        unwhitened = sample.project_clipped(leading[: max(k, 2)], search_rows).rows
        others = gaussian.diffusion_clustering(rows, k), gaussian.pilot_clustering(unwhitened, k)
        inits = np.array([*inits, *map(gaussian.harden, others)])
    if classes := _try_latent_classes(sample, search_rows, inits, may_restart, rng):
        return classes

    best, rivals = _best_gaussian(sample, projection, baseline, spherical, rows, inits)
    return (projection,), calibrate_temperature(best, rows, np.concatenate([rivals, inits]))


def calibrate_temperature(mixture: Mixture, rows: Matrix, rivals: Array) -> Mixture:
    """The mixture at the temperature whose posterior is closest to the mean of `rivals`.

    `rivals` are the memberships (fits, clusters, rows) of other fits that are about as good.
    """
    rows, rivals = rows.take(slice(_MAX_CALIBRATION_ROWS)), rivals[..., :_MAX_CALIBRATION_ROWS]
    (deviances,), prior = mixture.deviances(rows), -2 * np.log(mixture.shares[0, :, None])
    untempered = posterior(deviances + prior)[0]
    target = np.mean([_match_clusters(rival, untempered) for rival in rivals], axis=0)
    best, best_error = 1.0, np.inf
    for temperature in _TEMPERATURES.tolist():
        tempered = posterior(deviances / temperature + prior)[0]
        error = np.square(tempered - target).sum(axis=0) @ rows.row_weights
        # At a high temperature the prior wins, and the largest cluster takes all rows of another.
        if error < best_error and are_all_used(tempered):
            best, best_error = temperature, error
    return replace(mixture, temperature=best)


def _try_latent_classes(
    sample: Sample, rows: Matrix, inits: Array, may_restart: bool, rng: np.random.Generator
) -> tuple[Transforms, Mixture] | None:
    """The recoding and the latent class model, or None if that model does not suit `rows`."""
    if not _can_estimate_classes(sample, inits[0].argmax(axis=0)):
        return None
    table = sample.as_categorical(rows, rng)
    if not (fits := fit_latent_classes(table, inits, may_restart, rng)):
        return None
    best, rivals = _best_and_rivals(fits, table.rows)
    shrunk = refit_shrunk(best, table.rows)
    best = shrunk if are_all_used(shrunk.memberships(table.rows)) else best
    if not are_all_used(best.memberships(table.rows)):
        return None
    # A model that fits, and has enough rows for its parameters, is calibrated already.
    if has_enough_rows(best, rows):
        return table.steps, best
    return table.steps, calibrate_temperature(best, table.rows, rivals)


def _can_estimate_classes(sample: Sample, labels: Array) -> bool:
    """Whether a latent class model is allowed, and would be more than noise.

    It has parameters for every column. If all columns are weak, or outnumber the rows, a few
    principal axes classify new rows far better. Genotypes are the exception, since the axes miss
    rare alleles.
    """
    if sample.projection_only:
        return False
    if not sample.suits_relieff:
        return True
    if sample.space.features.n_columns > len(labels):
        return False
    return not are_equally_weak(sample, labels, variance_ratio(sample, labels))


def _best_gaussian(
    sample: Sample,
    projection: Projection,
    baseline: Mixture,
    spherical: SphericalGaussian,
    rows: Matrix,
    inits: Array,
) -> tuple[Mixture, Array]:
    """Use full covariances if AIC favours them, unless they only model ceiling effects."""
    if not sample.profile.equal_variances:
        k, floor = baseline.n_clusters, sample.rounding_covariance(projection.axes)
        full = gaussian.full_covariance_family(rows, k, projection, floor)
        if full and gaussian.aic_favours_full(full, spherical, rows, inits[0]):
            best, rivals = _best_and_rivals(gaussian.run_em_from(full, rows, inits), rows)
            if sample.is_mostly_continuous or gaussian.keeps_between_variance(
                best.memberships(rows),
                baseline.memberships(rows),
                sample.space,
                sample.search_rows(k),
            ):
                return best, rivals
    return _best_and_rivals(gaussian.run_em_from(spherical, rows, inits), rows)


def _best_and_rivals(fits: EMResult[F], rows: Matrix) -> tuple[F, Array]:
    """The likeliest fit with no empty cluster, and the memberships of all about as likely."""
    family = fits.family
    one_cluster = gaussian.run_em_from(family, rows, np.ones((1, 1, rows.n_rows)), 2)
    gains = one_cluster.objective[0] - fits.objective
    memberships = family.memberships_from(family.distances(rows))
    has_empty = [not are_all_used(membership) for membership in memberships]
    best = int(np.lexsort((-gains, has_empty))[0])
    is_rival = gains >= min(_MIN_RIVAL_GAIN * gains[best], gains[best])
    return family.take([best]), memberships[is_rival]


def _match_clusters(membership: Array, reference: Array) -> Array:
    """`membership` (clusters, rows), with its clusters in the order that best fits `reference`."""
    return membership[linear_sum_assignment(reference @ membership.T, maximize=True)[1]]
