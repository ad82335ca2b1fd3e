"""`kernel="distances"`: a square matrix of dissimilarities."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import sfumato
import sfumato.report

RNG = np.random.default_rng(0)
GROUPS = RNG.integers(3, size=130)
ALL = 2 * RNG.normal(size=(3, 5))[GROUPS] + RNG.normal(size=(130, 5))
POINTS, NEW = ALL[:120], ALL[120:]
NAMES = [f"s{row}" for row in range(120)]
D = cdist(POINTS, POINTS)
EXACT = {"m": 2, "tol": 1e-12, "random_state": 0}


@pytest.fixture(scope="module")
def model():
    return sfumato.KernelFCM(3, kernel="distances", **EXACT).fit(pd.DataFrame(D, NAMES, NAMES))


def test_euclidean_distances_give_fuzzy_c_means(model, tmp_path):
    plain = sfumato.FCM(3, **EXACT).fit(POINTS)
    order = [plain.labels_[model.labels_ == cluster][0] for cluster in range(3)]
    np.testing.assert_allclose(model.membership_, plain.membership_[:, order], atol=1e-6)
    assert model.objective_ == pytest.approx(plain.objective_)
    sfumato.save(model, tmp_path / "model.npz")
    new = pd.DataFrame(cdist(NEW, POINTS), columns=NAMES)[NAMES[::-1]]
    scored = sfumato.load(tmp_path / "model.npz").predict_proba(new)
    np.testing.assert_allclose(scored, plain.predict_proba(NEW)[:, order], atol=1e-6)


@pytest.mark.slow
def test_partitions_agree_with_memory(model):
    lazy = pytest.importorskip("dask.array").from_array(D, (50, -1))
    other = sfumato.KernelFCM(3, kernel="distances", **EXACT).fit(lazy)
    np.testing.assert_allclose(np.asarray(other.membership_), model.membership_, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine"])
def test_groups_are_found_and_noise_is_no_groups(metric):
    model = sfumato.WeightedKernelFCM(kernel="distances", random_state=0)
    model.fit(cdist(POINTS, POINTS, metric))
    assert model.structure_ == "groups"
    given = clone(model).set_params(n_clusters=3).fit(cdist(POINTS, POINTS, metric))
    assert adjusted_rand_score(GROUPS[:120], given.labels_) > 0.9
    noise = np.random.default_rng(1).normal(size=(120, 8))
    assert model.fit(cdist(noise, noise, metric)).structure_ == "continuum"


def test_the_table_behind_the_distances_describes_them(model):
    table = pd.DataFrame(POINTS, columns=list("abcde"))
    assert set(sfumato.describe(model, table).traits["column"]) <= set("abcde")
    with pytest.raises(ValueError, match="cannot be anonymous"):
        sfumato.report.examine(model, pd.DataFrame(D, NAMES, NAMES), anonymous=True)


def test_a_cluster_of_distances_splits(model):
    table = pd.DataFrame(D, NAMES, NAMES)
    split = sfumato.split_cluster(model, table, 0, 2)
    assert split.n_clusters_ == 4
    np.testing.assert_array_equal(split.predict(table), split.labels_)


def test_undeclared_distances_name_the_option():
    for model in sfumato.WeightedKernelFCM(3), sfumato.KernelFCM(3, kernel="precomputed"):
        with pytest.raises(ValueError, match='kernel="distances"'):
            model.fit(D)
    with pytest.warns(UserWarning, match='kernel="distances"'):
        sfumato.FCM(3).fit(D)


def test_graphs_and_similarities_are_tables():
    similarities = np.exp(-D / 3) - np.eye(120)
    for matrix in similarities, 1.0 * (similarities > 0.3):
        labels = sfumato.WeightedKernelFCM(3, random_state=0).fit(matrix).labels_
        assert adjusted_rand_score(GROUPS[:120], labels) > 0.8


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (D[:50], "50 rows and 120 columns"),
        (np.tril(D) + np.eye(120, k=1), "not symmetric"),
        (np.exp(-D), "diagonal"),
        (-D, "negative"),
        (np.where(np.eye(120, k=1), np.nan, D), "blank"),
    ],
)
def test_other_matrices_are_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        sfumato.KernelFCM(3, kernel="distances").fit(matrix)
