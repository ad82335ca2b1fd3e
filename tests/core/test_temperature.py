"""The temperature softens a mixture's memberships as far as refits disagree with them."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

import sfumato
from benchmarks import ablation
from benchmarks.runs import refit_agreement
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.datasets import make_categorical, make_counts
from sfumato.default import pipeline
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


@pytest.mark.parametrize("temperature", [1, 3, 40])
def test_a_tempered_mixture_keeps_its_labels_its_likelihood_and_the_shares_of_a_blank_row(
    temperature,
):
    model, rows = Model(None, (), mixture().tempered(temperature)), Matrix.of(POINTS[:, None])
    membership, labels = model.memberships(rows)
    bayes = posterior(POINTS, 1)
    assert_allclose(membership.T, softmax(np.log(bayes) / temperature, axis=0), atol=1e-9)
    assert np.array_equal(labels, bayes.argmax(axis=0))
    log_likelihood = logsumexp(log_densities(POINTS), axis=0, b=SHARES[:, None])
    half_blank = replace(rows, blank=POINTS > 0)
    assert model.objective(half_blank)[0] == pytest.approx(-log_likelihood[POINTS <= 0].sum())
    assert_allclose(model.memberships(half_blank)[0][-1], SHARES)


def fit(table, n_clusters, seed=0, **given):
    return sfumato.WeightedKernelFCM(n_clusters, random_state=seed, **given).fit(table)


def mean_top(model):
    return model.membership_.max(axis=1).mean()


@pytest.mark.parametrize(("shape", "k"), [((120, 800), 4), ((30, 3000), 2), ((90, 2000), 2)])
def test_wide_noise_gets_no_confident_memberships(shape, k):
    table = np.random.default_rng(1).normal(size=shape)
    model = fit(table, k)
    assert mean_top(model) < 1 / k + 0.2
    with ablation.without("temperature scaling"):
        plain = fit(table, k)
    assert mean_top(plain) > 0.9
    assert np.array_equal(plain.labels_, model.labels_)
    assert model.score(table) == pytest.approx(plain.score(table), rel=1e-5)


@pytest.mark.parametrize("distance", [4, 30])
def test_groups_that_can_be_joined_in_several_ways_leave_doubt(distance, tmp_path):
    groups = np.eye(7)[np.arange(700) % 7]
    table = np.random.default_rng(0).normal(size=groups.shape) + distance * groups
    model = fit(table, 3)
    assert mean_top(model) < refit_agreement(table, model.labels_, 3, n_refits=4) + 0.1 < 0.95
    sfumato.save(model, tmp_path / "model.npz")
    assert_allclose(sfumato.load(tmp_path / "model.npz").predict_proba(table), model.membership_)


def test_clear_clusters_stay_certain_and_learn_their_axes_once(monkeypatch):
    learn = Mock(wraps=pipeline.learn_embedding)
    monkeypatch.setattr(pipeline, "learn_embedding", learn)
    model = fit(make_categorical(600, 30, 3, fidelity=0.8).frame(), 3)
    assert mean_top(model) > 0.999
    assert learn.call_count == 1


def test_a_table_of_frequencies_is_as_certain_as_its_rows():
    rng = np.random.default_rng(0)
    answers = (rng.random((40_000, 5)) < 0.1) ^ (rng.random((40_000, 1)) < 0.5)
    table = pd.DataFrame(np.where(answers, "yes", "no")).add_prefix("q")
    patterns = table.value_counts().reset_index(name="n")
    model = sfumato.WeightedKernelFCM(2, random_state=0).fit(patterns, sample_weight="n")
    certainty = model.predict_proba(table).max(axis=1).mean()
    assert certainty == pytest.approx(mean_top(fit(table, 2)), abs=0.02)


def test_the_refits_of_stability_are_not_refitted_in_turn(monkeypatch):
    table = np.random.default_rng(0).normal(size=(200, 4))
    model, agreement = fit(table, 2), Mock(return_value=1.0)
    monkeypatch.setattr(pipeline, "refit_agreement", agreement)
    sfumato.stability(model, table, n_resamples=2)
    assert not agreement.called


@pytest.mark.slow
def test_faint_topics_that_only_a_long_table_shows_are_not_doubted():
    counts, topics = make_counts(20_000, 10_000, 10, length=60, topical=0.25)
    model = fit(counts, 10)
    accuracy = 1 - sfumato.metrics.matched_errors(topics, model.labels_) / len(topics)
    assert mean_top(model) == pytest.approx(accuracy, abs=0.06)
