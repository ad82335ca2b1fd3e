"""The estimators among scikit-learn's tools, threads and processes."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info

import sfumato
from sfumato import FCM, KernelFCM, ReliefF, WeightedKernelFCM, datasets
from sfumato.engines import jit
from tests.core.support import TEXTBOOK, every_clusterer, make, mixed_table

pytestmark = pytest.mark.slow

_RANDOM_START = (
    "The check reorders the rows, which changes the random start, as it does for KMeans."
)
_NEIGHBOURS = "A weight scales a row's vote, whereas its copies would be its nearest neighbours."
_CLASSIFIER = "The check takes anything with predict_proba for a classifier; see the test below."


def expected_failures(estimator):
    weights = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    if isinstance(estimator, ReliefF):
        return dict.fromkeys(weights, _NEIGHBOURS)
    formats = ["check_estimator_sparse_array", "check_estimator_sparse_matrix"]
    if isinstance(estimator, sfumato.IKFCM | sfumato.NJWSpectral | WeightedKernelFCM):
        weights = []  # their results on the check's table do not depend on the start
    if isinstance(estimator, sfumato.LatentClass | sfumato.Admixture):
        weights = weights[1:]
    return dict.fromkeys(weights, _RANDOM_START) | dict.fromkeys(formats, _CLASSIFIER)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        *(getattr(sfumato, name)(n_init=2) for name in [*TEXTBOOK, "LatentClass"]),
        sfumato.Admixture(),
        WeightedKernelFCM(),
        ReliefF(),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every_clusterer
def test_every_sparse_format_gives_one_result(name):
    counts, _ = datasets.make_counts(60, 40, 3, length=20, topical=0.9)
    expected = make(name).fit(counts).membership_
    long_indices = counts.indices.astype(np.int64), counts.indptr.astype(np.int64)
    others = [
        sparse.csr_matrix(counts),
        sparse.csr_array((counts.data, *long_indices), counts.shape),
    ]
    for other in *others, *map(counts.asformat, ["csc", "coo", "lil", "dok", "bsr"]):
        assert_array_equal(make(name).fit(other).predict_proba(other), expected)


@every_clusterer
def test_one_seed_gives_one_result_and_touches_nothing(name):
    table = datasets.make_categorical(3000, 100, 3, fidelity=0.3, missing=0.02).table
    before, global_state = table.copy(), pickle.dumps(np.random.get_state())  # noqa: NPY002
    first, second = (make(name, n_jobs=n_jobs, n_init=2).fit(table) for n_jobs in (1, 3))
    assert_array_equal(first.membership_, second.membership_)
    assert_array_equal(table, before)
    assert pickle.dumps(np.random.get_state()) == global_state  # noqa: NPY002


@every_clusterer
def test_pickle_clone_and_two_threads(name):
    table, _ = mixed_table()
    blas_before = [library["num_threads"] for library in threadpool_info()]
    model = make(name).fit(table)
    with ThreadPoolExecutor(2) as pool:
        copies = list(pool.map(lambda copy: copy.fit(table), [clone(model), clone(model)]))
    for other in *copies, pickle.loads(pickle.dumps(model)):
        assert_allclose(other.predict_proba(table), model.membership_, atol=1e-6)
    assert [library["num_threads"] for library in threadpool_info()][
        : len(blas_before)
    ] == blas_before


def test_pipeline_in_a_parallel_grid_search():
    table, labels = mixed_table()
    pipeline = make_pipeline(ReliefF(8), WeightedKernelFCM(random_state=0))
    grid = {"weightedkernelfcm__n_clusters": [2, 3]}
    search = GridSearchCV(pipeline, grid, scoring="adjusted_rand_score", cv=2, n_jobs=2)
    assert search.fit(table, labels).best_params_ == {"weightedkernelfcm__n_clusters": 3}


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert jit.kernel(lambda value: value + 1)(1) == 2


def test_a_kernel_on_many_rows_needs_no_square_matrix():
    planted = datasets.make_categorical(100_000, 12, 2, fidelity=0.9)
    tracemalloc.start()
    model = KernelFCM(2, categorical="all", n_init=1, random_state=0).fit(planted.table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6
    assert adjusted_rand_score(planted.labels, model.labels_) > 0.95
    with pytest.raises(ValueError, match=r"100,000 rows needs about \d+ GB"):
        KernelFCM(2, rank=None).fit(planted.table)


def test_a_refit_forgets_the_last_table():
    model = FCM(random_state=0).fit(pd.DataFrame({"x": [0.1, 0.2, 5.0]})).fit(np.eye(3))
    assert not hasattr(model, "feature_names_in_")


def test_a_precomputed_kernel_has_no_centres():
    points = np.random.default_rng(0).normal(size=(20, 3))
    gram = points @ points.T
    assert not hasattr(KernelFCM(kernel="precomputed").fit(gram), "cluster_centers_")
    with pytest.raises(ValueError, match="no centres to start from"):
        KernelFCM(kernel="precomputed", init=gram[:2]).fit(gram)


def test_a_refit_that_fails_leaves_the_last_fit_whole():
    table, _ = mixed_table()
    model = WeightedKernelFCM(3, random_state=0).fit(table)
    with pytest.raises(ValueError, match="distinct rows"):
        model.fit(np.eye(2))
    assert_array_equal(model.predict(table), model.labels_)


def test_progress_goes_to_a_callback_or_standard_error(capsys):
    stages = []
    FCM(verbose=lambda stage, done, most: stages.append(stage)).fit(np.eye(4))
    assert {"searching", "polishing"} <= set(stages)
    FCM(verbose=True).fit(np.eye(4))
    captured = capsys.readouterr()
    assert "polishing" in captured.err
    assert not captured.out
