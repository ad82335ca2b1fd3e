"""The temperature divides a mixture's log densities, and leaves its shares and likelihood alone."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

import sfumato
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.datasets import make_categorical
from sfumato.default.mixture.choice import calibrate_temperature
from sfumato.families.gaussian import SphericalGaussian
from sfumato.model import Model

MEANS, SHARES = np.array([-2.0, 0.0, 3.0]), np.array([0.5, 0.2, 0.3])
POINTS = np.linspace(-20, 20, 161)


def mixture(temperature=1.0, shares=SHARES):
    return SphericalGaussian(
        Euclidean.plain(1),
        MEANS.reshape(1, 3, 1),
        n_axes=1,
        shares=shares[None],
        variances=np.ones((1, 3)),
        temperature=temperature,
    )


def log_densities(points):
    return stats.norm.logpdf(points, MEANS[:, None])


def posterior(points, temperature, shares=SHARES):
    return softmax(log_densities(points) / temperature + np.log(shares)[:, None], axis=0)


@pytest.mark.parametrize("temperature", [1, 2, 5.5])
def test_the_posterior_is_tempered_and_the_likelihood_is_not(temperature):
    model, rows = Model(None, (), mixture(temperature)), Matrix.of(POINTS[:, None])
    assert_allclose(model.memberships(rows)[0].T, posterior(POINTS, temperature), atol=1e-9)
    log_likelihood = logsumexp(log_densities(POINTS), axis=0, b=SHARES[:, None]).sum()
    assert model.objective(rows)[0] == pytest.approx(-log_likelihood)


@pytest.mark.parametrize(
    ("planted", "expected"), [(0.5, 1), (1, 1), (2**0.5, 2**0.5), (4, 4), (16, 16), (64, 16)]
)
def test_the_temperature_of_other_fits_is_found_between_1_and_16(planted, expected):
    points, shares = 3 * POINTS, np.array([0.3, 0.45, 0.25])
    other = posterior(points, planted, shares)
    relabelled = np.array([other[[1, 2, 0]], other[[0, 2, 1]]])
    found = calibrate_temperature(mixture(shares=shares), Matrix.of(points[:, None]), relabelled)
    assert found.temperature == pytest.approx(expected)


def test_rows_count_by_their_weight_in_the_choice():
    points = np.tile(POINTS, 2)
    others = np.hstack([posterior(POINTS, 1), posterior(POINTS, 2)])[None]
    for weights, expected in ([1, 1e-3], 1), ([1e-3, 1], 2):
        rows = Matrix.of(points[:, None], weights=np.repeat(weights, len(POINTS)))
        assert calibrate_temperature(mixture(), rows, others).temperature == expected


def test_no_cluster_is_tempered_until_it_wins_no_row():
    # The middle cluster wins at x = 0.9 up to a temperature of 4.1, and nowhere beyond 4.3.
    points = np.append(POINTS, 0.9)
    rows = Matrix.of(points[:, None])
    assert calibrate_temperature(mixture(), rows, posterior(points, 8)[None]).temperature == 4
    # No temperature gives that cluster one of these rows.
    outer = POINTS[abs(POINTS) > 4]
    assert (
        calibrate_temperature(
            mixture(), Matrix.of(outer[:, None]), posterior(outer, 8)[None]
        ).temperature
        == 1
    )


def five_groups_of_numbers(seed):
    return np.random.default_rng(seed).normal(size=(300, 5)) + 4 * np.eye(5)[np.arange(300) % 5]


def six_groups_of_answers(seed):
    return make_categorical(120, 10, 6, fidelity=0.5, random_state=seed).frame()


@pytest.mark.parametrize(
    ("draw", "kind"), [(five_groups_of_numbers, "normal"), (six_groups_of_answers, "latent")]
)
def test_the_default_method_is_less_sure_where_equally_good_fits_disagree(draw, kind):
    """More groups than clusters can be joined in several ways. Not every draw shows two of them."""
    softened = []
    for table in map(draw, range(4)):
        model = sfumato.WeightedKernelFCM(3, random_state=0).fit(table)
        family, plain = model.model_.family, copy(model)
        plain.model_ = replace(model.model_, family=replace(family, temperature=1.0))
        bayes, shares = plain.predict_proba(table), family.shares[0]
        expected = softmax(np.log(bayes / shares) / family.temperature + np.log(shares), axis=1)
        assert_allclose(model.membership_, expected, atol=1e-3)
        assert model.score(table) == pytest.approx(plain.score(table), rel=1e-5)
        if model.membership_.max(axis=1).mean() < bayes.max(axis=1).mean() - 0.01:
            softened.append(family.kind)
    assert any(kind in own for own in softened)
