import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import silhouette_samples

import sfumato
from sfumato import FCM, KernelFCM, metrics
from sfumato.datasets import make_categorical, make_survey

IRIS, SPECIES = load_iris(return_X_y=True)
SQUARES = cdist(IRIS, IRIS, "sqeuclidean")
GRAM = np.exp(-0.5 * SQUARES)


def plain_silhouette(distances, model):
    second, first = np.sort(model.membership_, axis=1)[:, -2:].T
    silhouettes = silhouette_samples(distances, model.labels_, metric="precomputed")
    return np.average(silhouettes, weights=first - second)


def test_hard_and_collapsed_partitions_are_the_ends_of_each_scale():
    hard, collapsed = np.eye(4)[[0, 1, 2, 3, 0]], np.full((5, 4), 0.25)
    for index, ends in [
        (metrics.partition_coefficient, (1, 0.25)),
        (metrics.modified_partition_coefficient, (1, 0)),
        (metrics.partition_entropy, (0, np.log(4))),
    ]:
        assert (index(hard), index(pd.DataFrame(collapsed))) == pytest.approx(ends)


@pytest.mark.parametrize(
    ("model", "table"),
    [
        (KernelFCM(3, gamma=0.5), IRIS),
        (KernelFCM(3, kernel="precomputed"), GRAM),
        (KernelFCM(3, gamma=0.5, prototypes="input"), IRIS),
        (sfumato.IKFCM(3, gamma=0.5), IRIS),
    ],
)
def test_silhouette_goes_through_the_kernel(model, table):
    model.set_params(random_state=0).fit(table)
    expected = plain_silhouette(2 - 2 * GRAM, model)
    assert metrics.fuzzy_silhouette(model, table) == pytest.approx(expected, abs=1e-6)


def test_silhouette_of_modes_counts_mismatches():
    table = make_categorical(120, 10).table
    model = sfumato.FuzzyKModes(3, random_state=0).fit(table)
    expected = plain_silhouette(cdist(table, table, "hamming"), model)
    assert metrics.fuzzy_silhouette(model, table) == pytest.approx(expected, abs=1e-5)


def test_xie_beni_in_feature_space():
    model = KernelFCM(3, m=2, gamma=0.5, tol=1e-9, random_state=0).fit(IRIS)
    shares = model.membership_**2 / (model.membership_**2).sum(axis=0)
    least = min((a - b) @ GRAM @ (a - b) for a, b in shares.T[[[0, 1], [0, 2], [1, 2]]])
    assert metrics.xie_beni(model, IRIS) == pytest.approx(model.objective_ / 150 / least)


def test_xie_beni_with_prototypes_in_input_space():
    model = KernelFCM(3, gamma=0.5, prototypes="input", random_state=0).fit(IRIS)
    between = cdist(model.cluster_centers_, model.cluster_centers_, "sqeuclidean")
    least = 2 - 2 * np.exp(-0.5 * between[np.triu_indices(3, 1)].min())
    assert metrics.xie_beni(model, IRIS) == pytest.approx(model.objective_ / 150 / least)


@pytest.mark.parametrize("name", ["WeightedKernelFCM", "PFCM", "NJWSpectral"])
def test_indices_prefer_the_planted_number_of_clusters_in_a_raw_table(name):
    table = make_survey(300)[0].drop(columns="Respondent ID")
    table.iloc[0] = None
    right, wrong = (getattr(sfumato, name)(k, random_state=0).fit(table) for k in (4, 7))
    assert metrics.xie_beni(right, table) < metrics.xie_beni(wrong, table)
    assert metrics.fuzzy_silhouette(right, table) > metrics.fuzzy_silhouette(wrong, table)


@pytest.mark.parametrize("sample_size", [200, None, 4000])
def test_integer_weights_equal_repeated_rows(sample_size):
    weights = np.random.default_rng(0).integers(5, size=150)
    model, repeated = FCM(3, random_state=0).fit(IRIS), IRIS.repeat(weights, axis=0)
    weighted = metrics.fuzzy_silhouette(model, IRIS, weights, sample_size=sample_size)
    assert weighted == pytest.approx(metrics.fuzzy_silhouette(model, repeated))
    assert metrics.xie_beni(model, IRIS, weights) == pytest.approx(
        metrics.xie_beni(model, repeated)
    )
    assert metrics.partition_entropy(model, weights) == pytest.approx(
        metrics.partition_entropy(model.predict_proba(repeated))
    )


def test_100000_rows_need_no_square_matrix():
    table, _ = make_blobs(100_000, 4, centers=3, cluster_std=2, random_state=0)
    model = FCM(3, n_init=2, random_state=0, n_jobs=2).fit(table)
    tracemalloc.start()
    sampled, index = metrics.fuzzy_silhouette(model, table), metrics.xie_beni(model, table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6
    assert sampled == pytest.approx(metrics.fuzzy_silhouette(model, table[:3000]), abs=0.02)
    assert index == pytest.approx(metrics.xie_beni(model, table[:3000]), rel=0.1)


def test_rows_of_one_cluster_have_no_silhouette():
    assert metrics.fuzzy_silhouette(FCM(3, random_state=0).fit(IRIS), IRIS[:20]) == 0


def test_matched_errors():
    assert metrics.matched_errors(list("aabbcc"), [2, 2, 0, 0, 1, 0]) == 1
    assert metrics.matched_errors([0, 0, 0, 0], [0, 0, 1, 2]) == 2
    assert metrics.matched_errors(pd.Series([1, "1", 1], index=[7, 3, 5]), [0, 1, 0]) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.partition_coefficient(np.full((2, 9), 0.5)), "transpose"),
        (lambda: metrics.partition_entropy([[np.nan, 1]]), "Row 0"),
        (lambda: metrics.partition_entropy([0, 1, 1]), r"shape \(3,\)"),
        (lambda: metrics.modified_partition_coefficient(np.ones((3, 1))), "at least 2"),
        (lambda: metrics.xie_beni(IRIS, SPECIES), "fitted_model"),
        (lambda: metrics.xie_beni(FCM(1).fit(IRIS), IRIS), "at least 2"),
        (lambda: metrics.fuzzy_silhouette(FCM().fit(IRIS), IRIS, sample_size=0), "sample_size=0"),
        (lambda: metrics.matched_errors([0, 1], [0, 1, 1]), "2 rows, but labels has 3"),
        (lambda: metrics.matched_errors([0, None], [0, 1]), "missing in row 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_unfitted_model_is_refused():
    with pytest.raises(NotFittedError):
        metrics.fuzzy_silhouette(FCM(), IRIS)
