"""A fit on partitions is the fit in memory."""

import os
import pickle
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import sfumato
from sfumato import FCM, KernelFCM, UnseenLevelsWarning, WeightedKernelFCM
from sfumato.datasets import make_categorical, make_counts, make_survey
from sfumato.engines import partitions as spill
from tests.core.routes import ROUTES, fitted_through

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

CUTS = {
    "even": [0, 200, 400, 600],
    "uneven": [0, 1, 4, 31, 47, 90, 91, 130, 200, 201, 590, 600],
    "empty": [0, 0, 250, 250, 600, 600],
}


@pytest.fixture(scope="module")
def survey():
    """Sorted by cluster, with one level that only the last row has."""
    table, labels = make_survey(600)
    table = table.iloc[np.argsort(labels, kind="stable"), 1:].reset_index(drop=True)
    table["Area"] = table["Area"].astype(object)
    table.loc[599, "Area"] = "Houseboat"
    return table


def assert_same_fit(lazy, local, tolerance=1e-9):
    assert isinstance(lazy.labels_, da.Array) and isinstance(lazy.membership_, da.Array)
    assert lazy.membership_.shape == local.membership_.shape
    membership, labels = dask.compute(lazy.membership_, lazy.labels_)
    assert_allclose(membership, local.membership_, atol=tolerance)
    assert_array_equal(labels, local.labels_)
    assert lazy.objective_ == pytest.approx(local.objective_, rel=tolerance)


@pytest.mark.parametrize("cuts", CUTS.values(), ids=CUTS)
def test_a_cluster_gives_the_in_memory_result_from_the_same_start(client, cut, survey, cuts):
    settings = {"m": 1.3, "init": survey.iloc[[0, 250, 400, 598]], "max_iter": 4, "tol": 0}
    local, lazy = FCM(4, **settings).fit(survey), FCM(4, **settings).fit(cut(survey, cuts))
    assert_same_fit(lazy, local)
    assert "Houseboat" in lazy.columns_.vocabulary.levels(2)
    pd.testing.assert_frame_equal(lazy.cluster_centers_, local.cluster_centers_)


def test_the_default_method_on_a_cluster_gives_its_in_memory_result(client, cut, survey):
    local = WeightedKernelFCM(4, random_state=0).fit(survey)
    lazy = WeightedKernelFCM(4, random_state=0).fit(table := cut(survey, CUTS["empty"]))
    assert_same_fit(lazy, local, 1e-4)
    assert_allclose(lazy.feature_weights_, local.feature_weights_, atol=1e-6)
    assert_allclose(lazy.predict_proba(table).compute(), local.membership_, atol=1e-4)


def test_encoded_rows_stay_with_the_workers(client):
    X = da.random.default_rng(0).random((40_000, 10), chunks=(10_000, 10))
    model = FCM(2, max_iter=2, random_state=0).fit(X)
    held = client.nbytes(summary=False)
    blocks = [size for key, size in held.items() if "sfumato-keep" in str(key)]
    # A worker spills by these sizes, so they must be those of the arrays.
    assert sum(size >= 10_000 * 10 * 8 for size in blocks) == 4
    assert model.labels_.chunks == ((10_000,) * 4,)


def test_workers_that_stay_paused_give_an_error(monkeypatch, client):
    def pause_above(share, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = share

    def wait_until_all_are(status):
        while {w["status"] for w in client.scheduler_info()["workers"].values()} != {status}:
            time.sleep(0.02)

    monkeypatch.setattr("sfumato.engines.dask._POLL_SECONDS", 0.01)
    client.run(pause_above, 1e-9)
    try:
        wait_until_all_are("paused")
        with pytest.raises(ValueError, match="paused for lack of memory"):
            FCM().fit(da.eye(4))
    finally:
        client.run(pause_above, 0.8)
        wait_until_all_are("running")


def test_a_worker_killed_during_a_fit_changes_nothing(client, cut, survey):
    table, killed = cut(survey, CUTS["uneven"]), []

    def kill(stage, done, most):
        if stage == "polishing" and done == 2:
            address, keys = max(client.has_what().items(), key=lambda item: len(item[1]))
            assert any("sfumato-keep" in str(key) for key in keys)
            killed.append(client.run(os.getpid, workers=[address])[address])
            os.kill(killed[0], 9)

    settings = {"m": 1.3, "init": survey.iloc[[0, 1, 2, 598]], "max_iter": 4, "tol": 0}
    calm = FCM(4, **settings).fit(table)
    expected, objective = calm.membership_.compute(), calm.objective_
    del calm
    shaken = FCM(4, verbose=kill, **settings).fit(table)
    assert killed and killed[0] not in client.run(os.getpid).values()
    assert_array_equal(shaken.membership_.compute(), expected)
    assert shaken.objective_ == objective


@pytest.mark.parametrize("kind", ["genotypes", "levels"])
def test_an_admixture_in_pieces_is_the_one_in_memory(cut, survey, kind):
    counts = make_categorical(600, 40, 3, n_levels=3, missing=0.05).table
    table = survey if kind == "levels" else pd.DataFrame(counts)
    model, weights = sfumato.Admixture(3, max_iter=6, tol=0, random_state=0), np.arange(600) % 3
    with pytest.warns(UserWarning, match="still moving"):
        lazy, local = (
            clone(model).fit(own, sample_weight=weights)
            for own in (cut(table, CUTS["empty"]), table)
        )
    assert_same_fit(lazy, local, 1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "FCM",
        "PFCM",
        "IntuitionisticFCM",
        "FuzzyKModes",
        "KernelFCM",
        "IKFCM",
        "GustafsonKessel",
        "LatentClass",
    ],
)
def test_each_method_gives_its_in_memory_result(cut, survey, name):
    def fit(table):
        extra = {"rank": 20} if name == "KernelFCM" else {}
        return getattr(sfumato, name)(4, random_state=0, n_init=2, **extra).fit(table)

    local, lazy = fit(survey), fit(table := cut(survey, CUTS["empty"]))
    assert_same_fit(lazy, local, 1e-6)
    assert_allclose(lazy.score_samples(table).compute(), local.score_samples(survey), atol=1e-6)
    assert lazy.score(table) == pytest.approx(local.score(survey))
    for attribute in {"cluster_typicality_", "hesitation_"} & vars(local).keys():
        assert_allclose(getattr(lazy, attribute).compute(), getattr(local, attribute), atol=1e-6)


@pytest.mark.parametrize("kind", ROUTES)
def test_each_probability_model_gives_its_in_memory_result(cut, kind):
    table, local = fitted_through(kind)
    lazy = clone(local).fit(cut(table, [0, 100, 240]))
    assert_allclose(lazy.membership_.compute(), local.membership_, atol=1e-4)


def test_the_sample_comes_from_all_partitions_of_a_sorted_table():
    planted = make_categorical(24_000, 12, 5, fidelity=0.8)
    X = planted.table[np.argsort(planted.labels, kind="stable")]
    settings = {"categorical": "all", "random_state": 0}
    local = WeightedKernelFCM(**settings).fit(X)
    lazy = WeightedKernelFCM(**settings).fit(da.from_array(X, (5000, 7)))
    assert lazy.n_clusters_ == 5
    assert_allclose(lazy.membership_.compute(), local.membership_, atol=1e-3)


@pytest.mark.parametrize("form", ["array", "series", "other chunks"])
@pytest.mark.parametrize("least", [0, 1])
def test_sample_weights(cut, survey, form, least):
    weights = np.random.default_rng(0).integers(least, 4, 600) / 2
    weights[:200] *= least  # a whole partition may count for nothing
    lazy_weights = {
        "array": weights,
        "series": cut(pd.DataFrame({"w": weights}), CUTS["even"])["w"],
        "other chunks": da.from_array(weights, 170),
    }[form]
    local = FCM(3, random_state=0, n_init=2).fit(survey, sample_weight=weights)
    lazy = FCM(3, random_state=0, n_init=2)
    assert_same_fit(lazy.fit(cut(survey, CUTS["even"]), sample_weight=lazy_weights), local)


def test_labels_line_up_with_the_frame_that_dask_reads(tmp_path, cut, survey):
    dd = pytest.importorskip("dask.dataframe")
    cut(survey.drop(columns="Area"), CUTS["empty"]).to_parquet(tmp_path)
    columns = ["Home", "Weekly spend"]
    table = dd.read_parquet(tmp_path)[columns]
    table["cluster"] = FCM(2, random_state=0).fit_predict(table)
    expected = FCM(2, random_state=0).fit_predict(survey[columns])
    assert_array_equal(table["cluster"].compute(), expected)


def test_an_array_of_words():
    X = np.random.default_rng(0).choice(["a", "b", "c"], (90, 5))
    lazy, local = (FCM(2, random_state=0).fit(rows) for rows in (da.from_array(X, (40, 5)), X))
    assert_same_fit(lazy, local)
    assert_array_equal(local.predict(da.from_array(X, (50, 2))).compute(), local.labels_)


def test_sparse_chunks():
    counts, _ = make_counts(300, 100, 3)
    local = WeightedKernelFCM(3, random_state=0).fit(counts)
    lazy = WeightedKernelFCM(3, random_state=0).fit(da.from_array(counts, (110, -1), asarray=False))
    assert lazy.scale_ == "tfidf"
    assert_same_fit(lazy, local, 1e-3)


def test_chunks_of_unknown_size():
    X = np.random.default_rng(0).normal(size=(300, 4))
    lazy = da.from_array(X, (100, 4))
    fits = [FCM(2, random_state=0).fit(table[table[:, 0] > 0]) for table in (lazy, X)]
    assert_same_fit(*fits)


def test_unseen_levels_are_reported_from_every_partition(cut, survey):
    model, new = FCM(3, random_state=0).fit(survey.dropna()), survey.copy()
    new.loc[0, "Area"], new.loc[598, "Area"] = "Moon", "Mars"
    with pytest.warns(UnseenLevelsWarning) as lazily:
        labels = model.predict(cut(new[new.columns[::-1]], CUTS["uneven"]))
    with pytest.warns(UnseenLevelsWarning):
        assert_array_equal(labels.compute(), model.predict(new))
    assert {"Moon", "Mars"} <= set(lazily[0].message.levels["Area"])


@pytest.mark.parametrize("disk_bytes", [0, 10**9], ids=["read again", "spilled"])
def test_short_memory_changes_nothing(monkeypatch, cut, survey, disk_bytes):
    def fit():
        return WeightedKernelFCM(4, random_state=0).fit(cut(survey, CUTS["even"]))

    roomy, usage = fit(), spill.shutil.disk_usage(".")._replace(free=disk_bytes)
    monkeypatch.setattr(spill, "MEMORY_BYTES", 0)
    monkeypatch.setattr(spill.shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr("sfumato.engines.dask.LOCAL_ROOM", 0)
    copy = pickle.loads(pickle.dumps(fit()))
    assert_array_equal(copy.membership_.compute(), roomy.membership_.compute())


def test_a_saved_model_leaves_its_lazy_results_behind(tmp_path, cut, survey):
    model = WeightedKernelFCM(4, random_state=0).fit(cut(survey, CUTS["even"]))
    sfumato.save(model, tmp_path / "model.npz")
    assert_array_equal(
        sfumato.load(tmp_path / "model.npz").predict(survey), model.labels_.compute()
    )


def _never():
    raise AssertionError("The data was read.")


@pytest.mark.parametrize(
    "start",
    [
        lambda X: sfumato.NJWSpectral(2).fit(X),
        lambda X: sfumato.ReliefF().fit(X, np.arange(8) % 2),
        lambda X: KernelFCM(kernel="precomputed").fit(X),
    ],
)
def test_a_method_that_cannot_be_distributed_says_so_before_it_starts(start):
    with pytest.raises(ValueError, match=r"cannot (be distributed|take Dask input)"):
        start(da.from_delayed(dask.delayed(_never)(), (8, 8), float))


@pytest.mark.parametrize(
    ("settings", "shape", "weights", "message"),
    [
        ({}, (0, 3), None, "0 rows"),
        ({}, (9,), None, "1-D"),
        ({"device": "cuda"}, (9, 3), None, "runs on CPUs"),
        ({}, (9, 3), da.ones(8), r"shape \(8,\)"),
        ({}, (9, 3), da.zeros(9), "Every sample_weight is zero"),
        ({}, (9, 3), -da.ones(9), "sample_weight is -1"),
        ({}, (9, 3), None, "1 distinct rows"),
    ],
)
def test_bad_input_is_refused(settings, shape, weights, message):
    with pytest.raises(ValueError, match=message):
        FCM(**settings).fit(da.ones(shape, chunks=4), sample_weight=weights)


def test_dense_word_counts_are_read_as_they_are_in_memory():
    counts = make_counts(300, 800, 3, topical=0.5)[0].toarray()
    local = WeightedKernelFCM(3, random_state=0).fit(counts)
    lazy = WeightedKernelFCM(3, random_state=0).fit(da.from_array(counts, ((100, 0, 200), -1)))
    assert lazy.scale_ == local.scale_ == "tfidf"
    assert_same_fit(lazy, local, 1e-4)
