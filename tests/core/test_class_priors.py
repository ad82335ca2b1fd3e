"""LatentClass's smoothing, floors, starts and BIC against the estimates written out plainly."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import logsumexp, softmax

from sfumato import LatentClass

RNG, CLASSES = np.random.default_rng(0), np.arange(80) % 2
TABLE = pd.DataFrame({
    "height": RNG.normal(160 + 15 * CLASSES, 4 + 3 * CLASSES),
    "visits": RNG.poisson(1 + 4 * CLASSES),
    "colour": np.where(RNG.random(80) < 0.2 + 0.6 * CLASSES, "red", "blue"),
})  # fmt: skip


def test_smoothing_gives_each_class_that_many_rows_spread_like_the_whole_table():
    model = LatentClass(2, smoothing=6, counts=["visits"], tol=1e-13, random_state=0).fit(TABLE)
    height, visits, is_red = TABLE.height, TABLE.visits, TABLE.colour == "red"
    logs = np.log(model.class_shares_) + np.zeros((80, 2))
    for own, weights in enumerate(model.membership_.T + 6 / 80):
        mean, rate, red = (np.average(cells, weights=weights) for cells in (height, visits, is_red))
        spread = np.sqrt(np.average((height - mean) ** 2, weights=weights))
        logs[:, own] += stats.norm.logpdf(height, mean, spread) + stats.poisson.logpmf(visits, rate)
        logs[:, own] += stats.bernoulli.logpmf(is_red, red)
    assert_allclose(model.membership_, softmax(logs, axis=1), atol=1e-4)
    assert model.log_likelihood_ == pytest.approx(logsumexp(logs, axis=1).sum(), abs=1e-3)


def test_smoothed_term_counts_and_their_bic():
    topics = np.array([[0.5, 0.3, 0.1, 0.1, 0], [0.1, 0.1, 0.3, 0.5, 0]])
    counts = np.random.default_rng(0).multinomial(12, topics[CLASSES]).astype(float)
    model = LatentClass(2, smoothing=6, tol=1e-13, random_state=0).fit(sparse.csr_array(counts))
    weights = model.membership_.T + 6 / 80
    means = weights @ counts / weights.sum(axis=1, keepdims=True)
    assert_allclose(model.cluster_centers_, means, atol=1e-4)
    # One share, and three free probabilities in each class: a term that never occurs has none.
    assert model.bic_ == pytest.approx(7 * np.log(80) - 2 * model.log_likelihood_)


def test_a_class_that_starts_at_a_row_is_half_way_to_the_whole_table():
    table = pd.DataFrame({"colour": ["red"] * 6 + ["blue"] * 2, "tree": ["ash", "elm"] * 4})
    family = LatentClass(2, random_state=0).fit(table).model_.family
    rows = np.array([[[0.0, 1, 1, 0], [1, 0, 0, 1]]])
    start = family.with_prototypes(rows)
    assert_allclose(start.prototypes, (rows + family.space.features.mean) / 2)
    assert_allclose(start.shares, 0.5)


def test_light_weights_and_a_blank_row_change_no_estimate():
    table = TABLE.mask(np.random.default_rng(0).random(TABLE.shape) < 0.1)
    model, light = (
        LatentClass(2, smoothing=0, random_state=0).fit(table, sample_weight=weights)
        for weights in (None, np.full(80, 1e-3))
    )
    assert light.score(table) == pytest.approx(model.score(table), abs=1e-2)
    with_blank = table.reindex(range(81))
    assert model.score(with_blank) == pytest.approx(model.score(table), abs=1e-3)


def test_columns_that_count_twice_at_twice_the_temperature_give_the_same_posterior():
    model = LatentClass(2, counts=["visits"], random_state=0).fit(TABLE)
    family = model.model_.family
    hot = replace(family, temperature=2.0)
    model.model_ = replace(model.model_, family=hot)
    assert model.score(TABLE) == pytest.approx(model.log_likelihood_)
    twice = replace(hot, space=replace(family.space, weights=2 * family.space.weights))
    model.model_ = replace(model.model_, family=twice)
    assert_allclose(model.predict_proba(TABLE), model.membership_, atol=1e-5)


def test_a_missing_count_adds_nothing_to_the_log_likelihood():
    """With so many different values, the column is stored as numbers and not as codes."""
    counts = np.random.default_rng(0).poisson(np.repeat([2000, 3000], 400)).astype(float)
    table = pd.DataFrame({"visits": counts, "colour": np.repeat(["red", "blue"], 400)})
    table.loc[::10, "visits"] = np.nan
    model = LatentClass(2, smoothing=0, counts=["visits"], random_state=0).fit(table)
    rates = table.groupby("colour").visits.transform("mean")
    expected = 800 * np.log(0.5) + np.nansum(stats.poisson.logpmf(table.visits, rates))
    assert model.log_likelihood_ == pytest.approx(expected, rel=1e-4)
