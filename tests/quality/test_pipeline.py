"""Each step of the default method's search, on a table that needs it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.preprocessing import OneHotEncoder

from benchmarks import ablation
from benchmarks.planted import stress_sets
from benchmarks.suite import score
from sfumato import FCM, WeightedKernelFCM
from sfumato.datasets import make_categorical, make_counts, make_survey
from sfumato.default.sample import Sample

IRIS = load_iris()


def fit(table, n_clusters, **given):
    return WeightedKernelFCM(n_clusters, random_state=0, **given).fit(table)


@pytest.fixture(scope="module")
def stress():
    return {dataset.name: dataset for dataset in stress_sets()}


@pytest.mark.parametrize(
    ("step", "name", "min_ari", "max_ari_without"),
    [
        ("column scaling", "long tails", 0.75, 0.4),
        ("column weights", "20 of 500", 0.87, 0.8),
        ("whitening", "yea-sayers", 0.8, 0.5),
        ("second start for the whitening", "yea-sayers", 0.8, 0.6),
        ("norm clipping", "Iris + 2 wild", 0.7, 0.6),
        ("refinement of the axes", "20,000 documents", 0.85, 0.5),
    ],
)
def test_tables_that_need_one_step(stress, step, name, min_ari, max_ari_without):
    dataset = stress[name]

    def quality():
        """With a number for m, so that no mixture model makes up for the step."""
        return ari(dataset.classes, fit(dataset.table, dataset.n_classes, m=1.1).labels_)

    assert quality() > min_ari
    with ablation.without(step):
        assert quality() < max_ari_without


def test_an_independent_yes_or_no_column_is_no_cluster(stress):
    table = stress["Iris + yes/no"].table
    assert ari(IRIS.target, fit(table, 3).labels_) > 0.85
    model = FCM(2, scale="standard")
    rows = model.fit(table)._new_rows(table).sample(150, np.random.default_rng(0))
    space = model.model_.family.space
    spacing = space.features.by_feature(space.features.nominal) * 1.0
    sample = Sample(space, rows, (), spacing, np.ones(space.features.n_columns))
    petals, yes_no = np.zeros((2, rows.width))
    petals[2:4], yes_no[4] = 1, 1
    kept = sample.shrink_unique_variance(np.array([petals, yes_no]), rows).max(axis=1)
    assert kept == pytest.approx([1.05, 0.05], abs=0.01)


def test_few_informative_columns_are_found():
    planted = make_categorical(2000, 500, 5, n_informative=20, fidelity=0.45)
    model = fit(planted.frame(), 5)
    assert np.isin(np.argsort(-model.feature_weights_)[:20], planted.informative).sum() >= 19
    assert ari(planted.labels, model.labels_) > ari(planted.labels, planted.bayes_labels()) - 0.03


def test_columns_that_are_all_weak_keep_their_weight():
    planted = make_categorical(3000, 200, 2, fidelity=0.15)
    plain = FCM(2, random_state=0).fit_predict(planted.frame())
    assert ari(planted.labels, fit(planted.frame(), 2).labels_) > ari(planted.labels, plain) - 0.02


def test_stretched_clusters_are_whitened():
    assert ari(IRIS.target, fit(IRIS.data, 3).labels_) > 0.85


def test_a_small_far_cluster_survives_norm_clipping():
    points, classes = make_blobs([470, 30], centers=[[0, 0], [9, 9]], random_state=0)
    assert ari(classes, fit(points, 2).labels_) == 1


def test_smoothing_helps_word_counts_and_carries_to_new_rows():
    counts, classes = make_counts(4000, 5000, 10, length=60, topical=0.3)
    smoothed, plain = fit(counts[:3000], 10), fit(counts[:3000], 10, smoothing=None)
    assert (smoothed.smoothing_, plain.smoothing_) == (3, 0)
    assert ari(classes[:3000], smoothed.labels_) > ari(classes[:3000], plain.labels_) + 0.1
    assert ari(classes[3000:], smoothed.predict(counts[3000:])) > 0.5
    assert np.array_equal(smoothed.predict(counts[:3000]), smoothed.labels_)


def test_a_one_hot_matrix_is_read_as_a_table():
    planted = make_categorical(1000, 200, 4, n_informative=20, fidelity=0.55)
    model = fit(OneHotEncoder().fit_transform(planted.table), 4)
    assert model.smoothing_ == 0
    assert ari(planted.labels, model.labels_) > 0.9


def test_soft_memberships_beat_hard_labels():
    planted = make_categorical(1500, 20, 4, fidelity=0.35)
    scores = score(fit(planted.frame(), 4).membership_, planted.labels)
    assert scores["brier"] < 0.9 * scores["brier_hard"]


def test_random_responders_are_atypical():
    real = make_categorical(2000, 40, 3).table
    table = np.vstack([real, np.random.default_rng(0).integers(4, size=(200, 40))])
    typicality = fit(table, 3, categorical="all").score_samples(table)
    assert np.mean(typicality[2000:] < np.quantile(typicality[:2000], 0.01)) >= 0.9


@pytest.mark.parametrize("n_clusters", [3, "auto"])
def test_half_blank_rows_join_their_own_cluster(n_clusters):
    planted = make_categorical(900, 40, 3, fidelity=0.7)
    table = planted.table.astype(float)
    table[:300, :24] = np.nan
    model = fit(table, n_clusters, categorical="all")
    assert model.n_clusters_ == 3
    assert ari(planted.labels, model.labels_) > 0.98


def test_blank_rows_shape_nothing():
    blanks = np.vstack([IRIS.data, np.full((100, 4), np.nan)])
    model = fit(blanks, 3)
    assert ari(model.labels_[:150], fit(IRIS.data, 3).labels_) > 0.97
    assert np.allclose(model.membership_[150:], model.membership_[:150].mean(axis=0), atol=0.01)


def test_skewed_columns_ignore_units_and_take_new_extremes(stress):
    table = stress["long tails"].table
    model = fit(table, 3)
    assert model.model_.transforms[0].kind == "logarithm"
    assert ari(model.labels_, fit(table * np.logspace(-8, 100, 8) - 1e-9, 3).labels_) == 1
    assert np.isfinite(model.predict_proba(np.array([[-1e6] * 8, [1e12] * 8]))).all()


def test_whole_weights_equal_repeated_rows():
    table = make_survey(200)[0].drop(columns="Respondent ID")
    repeats = np.random.default_rng(0).integers(1, 4, len(table))
    weighted = WeightedKernelFCM(4, random_state=0).fit(table, sample_weight=repeats)
    repeated = fit(table.loc[table.index.repeat(repeats)], 4)
    assert np.allclose(weighted.membership_, repeated.predict_proba(table), atol=1e-3)


def test_centres_passed_back_keep_their_clusters():
    table = make_survey()[0]
    first = fit(table, 4)
    again = WeightedKernelFCM(init=first.cluster_centers_, random_state=1).fit(table)
    assert np.mean(first.labels_ == again.labels_) > 0.97


@pytest.mark.parametrize(
    ("given", "rank"),
    [
        ({"kernel": "rbf"}, 240),
        ({"kernel": "rbf", "smoothing": 2}, 12),
        ({"kernel": "linear"}, None),
        ({"kernel": "linear", "smoothing": 1}, 12),
        ({"kernel": "linear", "rank": 5}, 5),
        ({"kernel": "tanimoto", "feature_weights": None, "n_clusters": "auto"}, 240),
        ({"gamma": 0.1}, 240),
        ({"rank": 3}, 3),
        ({"rank": None}, None),
        ({"smoothing": 3}, 12),
        ({"feature_weights": "relieff"}, 12),
        ({"feature_weights": {"q0": 0}, "n_clusters": "auto"}, 12),
        ({"scale": "range", "m": 1.3, "search": "restarts"}, 12),
        ({"search": "genetic-paper", "n_generations": 20}, 12),
    ],
    ids=str,
)
def test_given_settings_combine(given, rank):
    planted = make_categorical(240, 20, 3, fidelity=0.7, missing=0.05)
    model = WeightedKernelFCM(3, random_state=0).set_params(**given).fit(planted.frame())
    assert ari(planted.labels, model.labels_) > 0.95
    assert np.array_equal(model.predict(planted.frame()), model.labels_)
    assert model.smoothing_ == given.get("smoothing", 0)
    assert model.rank_ == rank


def test_a_column_of_weight_zero_has_no_effect():
    table = pd.DataFrame(IRIS.data).assign(noise=np.arange(150) % 2 * 1.0)
    model = fit(table, 3, feature_weights={"noise": 0})
    assert np.allclose(model.predict_proba(table.assign(noise=0.5)), model.membership_)


@pytest.mark.parametrize(("n_clusters", "is_searched"), [(24, False), (28, True)])
def test_many_clusters_are_searched_for_unless_the_pilot_is_well_separated(n_clusters, is_searched):
    rng = np.random.default_rng(0)
    classes = rng.integers(24, size=2400)
    table = rng.normal(0, 2, (24, 40))[classes] + rng.normal(size=(2400, 40))
    model = WeightedKernelFCM(n_clusters, random_state=0).fit(table[:2000])
    assert (len(model.search_history_) > 1) == is_searched
    counts = pd.crosstab(model.predict(table[2000:]), classes[2000:])
    assert ((counts > 0).sum(axis=1) == 1).all()
