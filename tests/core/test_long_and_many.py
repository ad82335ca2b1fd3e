"""The shortcuts for long tables and for many clusters must not change the results."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn.metrics import adjusted_rand_score

import sfumato
from sfumato.blocks.matrix import Matrix
from sfumato.datasets import make_categorical
from sfumato.default import long_tables, pipeline
from sfumato.engines.data import LocalData
from sfumato.families.memberships import posterior
from sfumato.optimize.request import count_distinct
from sfumato.optimize.ward import merge_by_ward, ward_agglomerate


@pytest.fixture(scope="module")
def long():
    planted = make_categorical(90_000, 12, 3, fidelity=0.6)
    model = sfumato.WeightedKernelFCM(3, categorical="all", random_state=0).fit(planted.table)
    return planted, model


def test_a_long_table_gives_what_all_its_rows_would(long, monkeypatch):
    planted, model = long
    monkeypatch.setattr(long_tables, "SAMPLE_ROWS", len(planted.table) - 1)
    on_all = sfumato.WeightedKernelFCM(3, categorical="all", random_state=0).fit(planted.table)
    assert on_all.objective_ != model.objective_
    ours, theirs = (adjusted_rand_score(planted.labels, m.labels_) for m in (model, on_all))
    assert ours > theirs - 0.002


def test_the_results_of_a_long_table_are_those_of_all_its_rows(long):
    planted, model = long
    assert np.array_equal(model.membership_, model.predict_proba(planted.table))
    assert model.objective_ == pytest.approx(-model.score(planted.table), rel=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_fcm_leaves_none_of_many_clusters_merged(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(30, size=1500)
    points = rng.normal(size=(1500, 100)) + rng.normal(0, 0.9, (30, 100))[labels]
    model = sfumato.FCM(30, random_state=0).fit(points)
    assert adjusted_rand_score(labels, model.labels_) > 0.995


def test_merging_down_is_merging_one_pair_at_a_time():
    rng = np.random.default_rng(0)
    prototypes, mass, weights = rng.normal(size=(20, 4)), rng.uniform(1, 9, 20), rng.random(4)
    at_once = ward_agglomerate(prototypes.copy(), mass.copy(), weights, 7)
    while len(mass) > 7:
        freed = merge_by_ward(prototypes, mass, weights)
        prototypes, mass = np.delete(prototypes, freed, axis=0), np.delete(mass, freed)
    assert np.allclose(at_once, prototypes)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_the_posterior_is_bayes_rule(dtype, error):
    distance = np.random.default_rng(0).normal(50, 20, (2, 5, 37)).astype(dtype)
    probability, cost = posterior(distance.copy())
    assert np.allclose(probability, softmax(-distance / 2, axis=1), rtol=0, atol=error)
    assert np.allclose(cost, -logsumexp(-distance / 2, axis=1), rtol=0, atol=10 * error)


def test_rows_that_differ_little_are_enough_for_as_many_clusters():
    """The lowest values lie closer together than the rounding error of the others."""
    values = np.append(-1000 + np.arange(300) * 1.5e-3, np.linspace(-1, 1, 400)).astype(np.float32)
    assert count_distinct(LocalData.of(Matrix.of(values[:, None])), 100) == 100


def many_blobs(spread):
    rng = np.random.default_rng(0)
    labels = rng.integers(40, size=2000)
    return rng.normal(size=(40, 60))[labels] + spread * rng.normal(size=(2000, 60)), labels


@pytest.mark.parametrize(("spread", "is_short"), [(0.5, True), (1.6, False)])
def test_only_well_separated_clusters_skip_the_feature_weighting(spread, is_short, monkeypatch):
    weighings, weigh = [], pipeline.column_weights
    monkeypatch.setattr(pipeline, "column_weights", lambda *a: weighings.append(a) or weigh(*a))
    table, labels = many_blobs(spread)
    found = sfumato.WeightedKernelFCM(40, random_state=0).fit_predict(table)
    assert is_short == (not weighings)
    assert adjusted_rand_score(labels, found) > (0.999 if is_short else 0.9)
