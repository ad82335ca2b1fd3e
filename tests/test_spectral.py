"""Spectral clustering: textbook results, robustness, prediction and limits."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, make_blobs, make_circles, make_moons

import sfumato
from sfumato import NJWSpectral
from sfumato.datasets import add_outliers, make_bits, make_categorical, make_survey
from sfumato.metrics import matched_errors

IRIS, SPECIES = load_iris(return_X_y=True)
both_graphs = pytest.mark.parametrize("n_neighbors", ["auto", 10], ids=["full", "sparse"])


def fit(table, n_clusters, sample_weight=None, **settings):
    model = NJWSpectral(n_clusters, random_state=0, **settings)
    return model.fit(table, sample_weight=sample_weight)


def rings(n_rows):
    return make_circles(n_rows, factor=0.5, noise=0.05, random_state=0)


def survey():
    table, labels = make_survey(300)
    return table.drop(columns="Respondent ID"), labels


def plain_njw(table, gamma, n_clusters, n_neighbors=None):
    distances = cdist(table, table, "sqeuclidean")
    affinity = np.exp(-gamma * distances) - np.eye(len(table))
    if n_neighbors:
        near = distances <= np.sort(distances, axis=1)[:, [n_neighbors]]
        affinity *= near | near.T
    root = np.sqrt(affinity.sum(axis=1))
    values, vectors = np.linalg.eigh(affinity / np.outer(root, root))
    vectors = vectors[:, -n_clusters:]
    return values[::-1][:n_clusters], vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "gamma"),
    [(90, 3, 0.2), (300, 12, 0.03), (400, 2, 1.0), (1100, 12, 0.03)],
)
def test_a_full_graph_gives_the_textbook_coordinates(n_rows, n_columns, gamma):
    table, _ = make_blobs(n_rows, n_columns, centers=4, cluster_std=2, random_state=1)
    table = np.vstack([table, table[:9]])
    model = fit(table, 4, gamma=gamma)
    values, points = plain_njw(table, gamma, 4)
    assert_allclose(model.eigenvalues_, values, atol=1e-7)
    placed = model.model_.apply_transforms(model._new_rows(table).source).values
    assert_allclose(placed @ placed.T, points @ points.T, atol=1e-4)


@pytest.mark.parametrize(("n_rows", "n_columns"), [(100, 2), (500, 2), (500, 30)])
def test_a_sparse_graph_gives_the_textbook_eigenvalues(n_rows, n_columns):
    table = np.random.default_rng(0).random((n_rows, n_columns))
    model = fit(table, 4, gamma=1, n_neighbors=8)
    assert_allclose(model.eigenvalues_, plain_njw(table, 1, 4, 8)[0], atol=1e-7)


@pytest.mark.parametrize("n_rows", [300, 1100, 3000])
def test_defaults_find_rings_and_moons(n_rows):
    for table, labels in rings(n_rows), make_moons(n_rows, noise=0.05, random_state=0):
        assert matched_errors(labels, fit(table, 2).labels_) == 0


@both_graphs
def test_units_and_precision_do_not_matter(n_neighbors):
    table, _ = make_moons(400, noise=0.08, random_state=0)
    expected = fit(table, 3, n_neighbors=n_neighbors).labels_
    for moved in table * 1e-8, table * 1e150, table + 1e9, table.astype(np.float32):
        assert matched_errors(expected, fit(moved, 3, n_neighbors=n_neighbors).labels_) == 0


def test_100000_rows_fit_in_little_memory():
    table, labels = rings(100_000)
    tracemalloc.start()
    model = fit(table, 2, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert matched_errors(labels, model.labels_) < 10
    assert_array_equal(model.predict(table[::50]), model.labels_[::50])


def test_a_graph_that_cannot_fit_is_refused_with_the_estimate():
    with pytest.raises(ValueError, match=r"needs about \d+ GB"):
        fit(rings(100_000)[0], 2, n_neighbors=100_000, n_samples=None)


@both_graphs
@pytest.mark.parametrize("n_clusters", [2, 4, 5])
def test_connected_components_are_merged_by_distance_or_split(n_neighbors, n_clusters):
    centres = [[0, 0], [60, 0], [0, 1000], [60, 1000]]
    table, components = make_blobs([90, 80, 50, 40], centers=centres, random_state=0)
    labels = fit(table, n_clusters, n_neighbors=n_neighbors).labels_
    assert len(set(labels)) == n_clusters
    if n_clusters == 2:
        assert matched_errors(components // 2, labels) == 0
    else:
        assert len(set(zip(labels, components, strict=True))) == n_clusters


@both_graphs
@pytest.mark.parametrize("gamma", ["auto", 1.0])
def test_a_far_row_is_no_cluster_and_is_untypical(n_neighbors, gamma):
    table, labels = make_blobs(200, centers=[[0, 0], [7, 0]], random_state=0)
    table = np.vstack([table, [[1e3, 0]]])
    model = fit(table, 2, n_neighbors=n_neighbors, gamma=gamma)
    assert matched_errors(np.append(labels, 1), model.labels_) <= 1
    assert model.score_samples(table).argmin() == 200


def test_typicality_follows_the_shape_and_not_the_centre():
    model = fit(rings(400)[0], 2)
    on_ring, in_hole = model.score_samples([[1, 0], [0, 0]])
    assert in_hole < 0.1 < 0.3 < on_ring
    typicality = fit(IRIS, 3).score_samples(add_outliers(IRIS))
    assert typicality[150:].max() < typicality[:150].min()


@both_graphs
@pytest.mark.parametrize("kind", ["mixed", "ties", "narrow", "sampled"])
def test_a_row_gets_one_result_in_any_batch(kind, n_neighbors):
    table = {
        "ties": make_categorical(300, 12).frame(),
        "narrow": pd.DataFrame(IRIS).mask(np.random.default_rng(0).random(IRIS.shape) < 0.1),
    }.get(kind, survey()[0])
    model = fit(table, 3, n_neighbors=n_neighbors, n_samples=100 if kind == "sampled" else None)
    assert_array_equal(model.predict(table), model.labels_)
    assert_allclose(model.predict_proba(table.iloc[::-1, ::-1]), model.membership_[::-1], atol=1e-5)
    typicality = model.score_samples(table)
    for row in range(0, len(table), 29):
        alone = table.iloc[[row]]
        assert_allclose(model.predict_proba(alone)[0], model.membership_[row], atol=1e-5)
        assert model.score_samples(alone)[0] == pytest.approx(typicality[row], abs=1e-5)


@both_graphs
def test_missing_values_form_no_cluster_and_an_empty_row_has_none(n_neighbors):
    planted = make_categorical(300, 60)
    table = planted.frame().assign(empty=None, constant="same")
    table.iloc[:120, :30] = None
    table.iloc[:20] = None
    model = fit(table, 3, n_neighbors=n_neighbors)
    assert matched_errors(planted.labels[20:], model.labels_[20:]) <= 3
    assert_allclose(model.membership_[:20], 1 / 3, atol=1e-6)


@both_graphs
def test_integer_weights_equal_repeated_rows(n_neighbors):
    weights = np.random.default_rng(0).integers(4, size=150)
    table = IRIS + np.random.default_rng(1).normal(0, 1e-3, IRIS.shape)
    weighted = fit(table, 3, weights, n_neighbors=n_neighbors)
    repeated = fit(table.repeat(weights, axis=0), 3, n_neighbors=n_neighbors)
    assert_allclose(weighted.membership_, repeated.predict_proba(table), atol=1e-6)


def test_copies_do_not_cut_the_graph():
    table, labels = rings(300)
    model = fit(table.repeat(30, axis=0), 2, n_neighbors=10)
    assert matched_errors(labels.repeat(30), model.labels_) == 0


def test_as_many_clusters_as_distinct_rows_and_no_more():
    table = pd.DataFrame({"answer": list("aabbbc")})
    assert matched_errors(table["answer"], fit(table, 3).labels_) == 0
    assert len(set(fit(table.drop_duplicates(), 3).labels_)) == 3
    assert_array_equal(fit(table[:2], 1).membership_, 1)
    with pytest.raises(ValueError, match=r"n_clusters=4 .* 3 distinct"):
        fit(table, 4)


def test_sparse_input_equals_dense():
    table = make_bits()[0].astype(float)
    table[:3] = 0
    assert_allclose(fit(csr_array(table), 3).membership_, fit(table, 3).membership_, atol=1e-4)


def test_one_seed_gives_one_result_on_any_threads():
    table = make_categorical(2500, 30).frame()
    one, two = (fit(table, 3, n_jobs=n_jobs, n_samples=2200) for n_jobs in (1, 2))
    assert_array_equal(one.membership_, two.membership_)


@both_graphs
def test_a_stored_model_predicts_the_same(n_neighbors, tmp_path):
    table, _ = survey()
    model = fit(table, 4, n_neighbors=n_neighbors)
    sfumato.save(model, tmp_path / "model.npz")
    for copy in pickle.loads(pickle.dumps(model)), sfumato.load(tmp_path / "model.npz"):
        assert_array_equal(copy.predict_proba(table), model.predict_proba(table))
        assert_array_equal(copy.score_samples(table), model.score_samples(table))


def test_inconsistent_state_is_refused():
    model = fit(IRIS, 3).model_
    (step,) = model.transforms
    record = step.record()
    for damage in (
        {"coordinates": record["coordinates"][1:]},
        {"sharpness": record["sharpness"][1:]},
        {"n_neighbors": 500},
    ):
        with pytest.raises(ValueError, match="Inconsistent"):
            step.restore(record | damage, model.columns.features)


def test_cuda_is_refused():
    with pytest.raises(ValueError, match="CPU only"):
        fit(IRIS, 3, device="cuda")


def test_dask_is_refused_before_anything_is_computed():
    array = pytest.importorskip("dask.array")
    failing = array.from_array(IRIS).map_blocks(lambda block: 1 / 0, meta=IRIS[:0])
    with pytest.raises(ValueError, match="cannot take Dask input"):
        fit(failing, 3)
