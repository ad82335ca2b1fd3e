"""Admixture's proportions meet the Karush-Kuhn-Tucker conditions, also for rows of few draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sfumato import Admixture
from sfumato.families.admixture import best_proportions


def assert_is_highest_on_the_simplex(points, slopes, tolerance):
    assert points.min() >= 0
    assert_allclose(points.sum(axis=1), 1, atol=1e-6)
    # For a concave function, this gap bounds what any other point could gain.
    assert (slopes.max(axis=1) - (slopes * points).sum(axis=1)).max() < tolerance


@pytest.mark.parametrize("start", ["centre", "corner"])
def test_one_newton_step_solves_a_quadratic_on_the_simplex(start):
    rng, k = np.random.default_rng(0), 5
    roots = rng.normal(size=(200, k, 2 * k))
    hessians, gradients = roots @ roots.mT, rng.normal(0, 6, (200, k))
    points = np.full((200, k), 1 / k) if start == "centre" else np.eye(k)[np.arange(200) % k]
    found, gains = best_proportions(points, gradients, hessians)
    step = found - points
    bend = np.einsum("rij,rj->ri", hessians, step)
    assert_is_highest_on_the_simplex(found, gradients - bend, 1e-3)
    assert_allclose(gains, (step * (gradients - bend / 2)).sum(axis=1), atol=1e-9)


@pytest.fixture(scope="module")
def topics():
    """The model, its topics, its training documents, and short documents on any mix of them."""
    rng = np.random.default_rng(0)
    terms = rng.dirichlet(np.full(30, 0.3), 4)
    counts = rng.multinomial(200, rng.dirichlet(np.full(4, 0.3), 60) @ terms)
    model = Admixture(4, n_init=1, random_state=0).fit(sparse.csr_array(counts))
    sources = model.profiles_.to_numpy(float)
    chances = rng.dirichlet(np.full(4, 0.3), 300) @ sources
    short = rng.multinomial(rng.integers(2, 60, 300), chances / chances.sum(axis=1, keepdims=True))
    return model, sources, counts, short


def test_short_documents_get_their_likeliest_proportions(topics):
    model, sources, _, short = topics
    proportions = model.predict_proba(sparse.csr_array(short))
    chances = np.maximum(proportions @ sources, 1e-300)
    slopes = short / chances @ sources.T / short.sum(axis=1, keepdims=True)
    assert_is_highest_on_the_simplex(proportions, slopes, 1e-3)
    log_likelihood = (short * np.log(chances)).sum()
    assert model.score(sparse.csr_array(short)) == pytest.approx(log_likelihood, rel=1e-5)


def test_a_documents_typicality_follows_the_surprise_of_its_average_word(topics):
    model, sources, training, short = topics

    def surprise(counts):
        chances = np.maximum(model.predict_proba(sparse.csr_array(counts)) @ sources, 1e-300)
        return -(counts * np.log(chances)).sum(axis=1) / counts.sum(axis=1)

    expected = 1 / (1 + surprise(short) / np.median(surprise(training)))
    assert_allclose(model.score_samples(sparse.csr_array(short)), expected, rtol=1e-3)


def test_a_topics_centre_is_its_document_of_average_length(topics):
    model, sources, _, _ = topics
    assert_allclose(model.cluster_centers_, 200 * sources, rtol=1e-4, atol=1e-6)


def test_a_row_with_an_allele_that_no_source_has_gets_its_likeliest_proportions():
    rng = np.random.default_rng(0)
    frequencies = rng.choice([0, 0.1, 0.9, 1], (3, 40))
    model = Admixture(3, n_init=1, random_state=0)
    model.fit(rng.binomial(2, frequencies[np.arange(90) % 3]).astype(float))
    later = np.where(rng.random((300, 40)) < 0.2, rng.integers(3, size=(300, 40)), np.nan)
    proportions, sources = model.predict_proba(later), model.profiles_.to_numpy(float)
    assert 0 < sources.min() < sources.max() < 1
    counts = np.nan_to_num(np.hstack([later, 2 - later]))
    sources = np.hstack([sources, 1 - sources])
    slopes = counts / (proportions @ sources) @ sources.T / counts.sum(axis=1, keepdims=True)
    assert_is_highest_on_the_simplex(proportions, slopes, 1e-2)
