"""The default method's normal mixtures against scipy's densities and EM written out plainly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.families.gaussian import FullGaussian, SphericalGaussian, TiedGaussian, whiten

N_ROWS, RANK = 80, 3
RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(N_ROWS, RANK)) + 2 * np.eye(RANK)[np.arange(N_ROWS) % 2] + 1
WEIGHTS, ANSWERED = RNG.uniform(0.5, 2, N_ROWS), RNG.uniform(0.6, 1, N_ROWS)
# Two restarts share the pass, so that a sum over the wrong axis shows.
MEANS, SHARES = RNG.normal(1.5, 1, (2, 2, RANK)), np.array([[0.7, 0.3], [0.4, 0.6]])
VARIANCES = RNG.uniform(0.5, 2, (2, 2))
COVARIANCES = stats.wishart.rvs(8, np.eye(RANK) / 8, (2, 2), random_state=0)
GAP_COVARIANCE = stats.wishart.rvs(8, np.eye(RANK) / 8, random_state=1)
SPACE = Euclidean.plain(RANK)

with_and_without_gaps = pytest.mark.parametrize("answered", [None, ANSWERED], ids=["full", "gaps"])


def em_step(family, answered):
    """The log-likelihood of each restart before the step, and the family after it."""
    totals = family.statistics(Matrix.of(POINTS, weights=WEIGHTS, answered=answered))
    return -totals[0], family.m_step(totals)


def noise_of(answered):
    return np.zeros(N_ROWS) if answered is None else 1 / answered - 1


def e_step(means, shares, covariances):
    """The log-likelihood and weighted responsibilities, for a covariance by cluster and row."""
    logs = np.log(shares)[:, None] + [
        [
            stats.multivariate_normal.logpdf(x, mean, own)
            for x, own in zip(POINTS, by_row, strict=True)
        ]
        for mean, by_row in zip(means, covariances, strict=True)
    ]
    return logsumexp(logs, axis=0) @ WEIGHTS, softmax(logs, axis=0) * WEIGHTS


@with_and_without_gaps
def test_an_em_step_of_spherical_clusters(answered):
    settings = {"n_axes": RANK, "unpooled_share": 0.3, "noise_variance": 0.8}
    family = SphericalGaussian(SPACE, MEANS, shares=SHARES, variances=VARIANCES, **settings)
    log_likelihoods, after = em_step(family, answered)
    for run in range(2):
        seen = VARIANCES[run, :, None] + 0.8 * noise_of(answered)
        total, weights = e_step(MEANS[run], SHARES[run], seen[..., None, None] * np.eye(RANK))
        assert log_likelihoods[run] == pytest.approx(total)
        assert_allclose(after.shares[run], weights.sum(axis=1) / WEIGHTS.sum(), rtol=1e-6)
        # A noisy row counts by its reliability, and its squared distance shrinks by the same.
        reliability = VARIANCES[run, :, None] / seen
        weights *= reliability
        sizes = weights.sum(axis=1)
        assert_allclose(after.prototypes[run], weights @ POINTS / sizes[:, None], rtol=1e-6)
        squares = np.square(POINTS - MEANS[run, :, None]).sum(axis=2) * reliability
        scatter = (weights * squares).sum(axis=1)
        variances = (0.3 * scatter / sizes + 0.7 * scatter.sum() / sizes.sum()) / RANK
        assert_allclose(after.variances[run], variances, rtol=1e-6)


def test_clusters_of_identical_rows_keep_a_variance_in_proportion_to_the_data():
    for unit in 1e-3, 1e3:
        points = unit * np.repeat([[-1.0], [1.0]], 5, axis=0)
        family = SphericalGaussian(Euclidean.plain(1), n_axes=1).with_prototypes(
            points[None, [0, -1]]
        )
        sums = family.sums(Matrix.of(points), np.repeat(np.eye(2), 5, axis=1))
        variances = family.m_step((np.zeros(1), *sums)).variances / unit**2
        assert np.all((variances > 1e-7) & (variances < 1e-3))


@with_and_without_gaps
def test_an_em_step_of_full_covariances(answered):
    floor = np.diag([0.01, 0.02, 0.03])
    settings = {"noise_covariance": GAP_COVARIANCE, "floor": floor, "n_rows": N_ROWS}
    family = FullGaussian(SPACE, MEANS, shares=SHARES, covariances=COVARIANCES, **settings)
    log_likelihoods, after = em_step(family, answered)
    for run in range(2):
        priors = COVARIANCES[run, :, None]
        seen = priors + noise_of(answered)[:, None, None] * GAP_COVARIANCE
        total, weights = e_step(MEANS[run], SHARES[run], seen)
        assert log_likelihoods[run] == pytest.approx(total)
        shares, own = weights.sum(axis=1) / WEIGHTS.sum(), []
        assert_allclose(after.shares[run], shares, rtol=1e-6)
        # Extreme deconvolution: each row's posterior mean and covariance without its noise.
        for cluster, gain in enumerate(priors @ np.linalg.inv(seen)):
            mean, prior, weight = MEANS[run, cluster], priors[cluster], weights[cluster]
            clean = mean + np.einsum("rij,rj->ri", gain, POINTS - mean)
            assert_allclose(after.prototypes[run, cluster], np.average(clean, 0, weight), rtol=1e-6)
            spread = np.cov(clean.T, aweights=weight, bias=True)
            own.append(spread + np.average(prior - gain @ prior, 0, weight))
        # The pooled covariance counts as four rows for each axis.
        pooled, sizes = np.average(own, 0, shares), N_ROWS * shares[:, None, None]
        shrunk = (sizes * own + 4 * RANK * pooled) / (sizes + 4 * RANK)
        ridge = np.trace(pooled) / N_ROWS * np.eye(RANK)
        assert_allclose(after.covariances[run], shrunk + ridge + floor, atol=1e-6)


def test_sphering_whitens_the_weighted_rows_with_the_leading_axis_first():
    points = POINTS @ np.triu(np.ones((RANK, RANK))) * [1, 30, 0.1]
    rows, matrix = whiten(Matrix.of(points, weights=WEIGHTS))
    assert_allclose(np.cov(rows.values.T, aweights=WEIGHTS, bias=True), np.eye(RANK), atol=1e-5)
    assert_allclose(rows.values, (points - np.average(points, 0, WEIGHTS)) @ matrix.T, atol=1e-5)
    covariance = np.cov(points.T, aweights=WEIGHTS, bias=True)
    deviations = np.sqrt(np.diag(covariance))
    variances = np.linalg.eigvalsh(covariance / np.outer(deviations, deviations))[::-1]
    assert_allclose(np.linalg.norm(matrix * deviations, axis=1) ** -2, variances)


def test_sphered_clusters_share_the_covariance_that_is_left_within_them():
    rows = whiten(Matrix.of(POINTS))[0]
    points, classes = rows.values.astype(float), np.digitize(POINTS[:, 0] - POINTS[:, 1], [-2, 1])
    means = np.array([points[classes == own].mean(axis=0) for own in range(3)])
    shares, within = np.bincount(classes) / N_ROWS, np.cov((points - means[classes]).T, bias=True)
    logs = np.log(shares)[:, None] + [
        stats.multivariate_normal.logpdf(points, mean, within) for mean in means
    ]
    family = TiedGaussian(SPACE, means[None].astype(np.float32), shares=shares[None])
    assert_allclose(family.memberships(rows), softmax(logs, axis=0), atol=1e-4)
    # The objective is minus the gain in log-likelihood over one standard normal.
    gain = logsumexp(logs, axis=0).sum() - stats.norm.logpdf(points).sum()
    assert -family.statistics(rows)[0][0] == pytest.approx(gain, rel=1e-4)
