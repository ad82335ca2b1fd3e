"""Seeded properties of the membership formulas, the EM loop and the searches."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from sfumato import FCM, FuzzyKModes, KernelFCM, WeightedKernelFCM, datasets
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import learn
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy, KernelFuzzy, Modes, Possibilistic
from sfumato.families.gaussian import FullGaussian
from sfumato.families.memberships import fuzzy_memberships
from sfumato.optimize.em import run_em
from sfumato.optimize.initialization import kmeans_plusplus
from tests.core.support import every_clusterer, make, mixed_table, random_table

IRIS = load_iris().data


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("m", [1.001, 1.05, 1.3, 2, 7])
@pytest.mark.parametrize("noise", [np.inf, 1.2])
def test_memberships_follow_the_formula(dtype, m, noise):
    rng = np.random.default_rng(0)
    distance = np.exp(rng.normal(0, min(3 * (m - 1), 8), (2, 5, 777))).astype(dtype)
    logits = -np.log(np.concatenate([distance, np.full((2, 1, 777), noise)], axis=1)) / (m - 1)
    expected = np.exp(logits - logits.max(axis=1, keepdims=True))
    expected /= expected.sum(axis=1, keepdims=True)
    tolerance = 30 * np.finfo(dtype).eps / min(m - 1, 1)
    assert_allclose(
        fuzzy_memberships(distance.copy(), m, noise=noise)[0], expected[:, :5], atol=tolerance
    )
    raised, cost = fuzzy_memberships(distance.copy(), m, raised=True, noise=noise)
    assert_allclose(raised, expected[:, :5] ** m, atol=tolerance)
    to_noise = expected[:, 5] ** m * noise if noise < np.inf else 0
    assert_allclose(cost, (expected[:, :5] ** m * distance).sum(axis=1) + to_noise, rtol=tolerance)


def test_a_row_on_two_prototypes_is_shared_between_them():
    membership, cost = fuzzy_memberships(np.array([[[0.0], [3.0], [-1e-17]]]), 1.5)
    assert_allclose(membership.ravel(), [0.5, 0, 0.5])
    assert cost.item() < 1e-200


def random_problem(seed):
    rng = np.random.default_rng(seed)
    table = random_table(rng, 90)
    columns, matrix = learn(table, ColumnOptions(), rng.random(90) if seed % 2 else None)
    space = Euclidean.of(columns.features, rng.random(table.shape[1]) + 0.1)
    scale, m = space.column_variance.sum(), rng.choice([1.01, 1.2, 2.0])
    family = [
        Fuzzy(space, m=m),
        Modes(space, m=m),
        KernelFuzzy(space, m=m, gamma=1 / scale),
        KernelFuzzy(space, m=m, gamma=1 / scale, delta=1.0),
        Possibilistic(space, m=m, a=1, b=2, eta=2.5, scales=rng.random(4) + scale),
    ][seed % 5]
    return LocalData.of(matrix), family.with_prototypes(kmeans_plusplus(family, matrix, 3, 4, rng))


@pytest.mark.parametrize("seed", range(30))
def test_the_objective_never_rises(seed):
    data, family = random_problem(seed)
    objectives = []
    for _ in range(16):
        totals = data.total(family.statistics)
        family = family.m_step(totals)
        objectives.append(totals[0])
    # A start need not be a mode, so the first step may rise.
    assert np.all(np.diff(objectives[1:], axis=0) <= 1e-9 * objectives[0])


@pytest.mark.parametrize("seed", range(10))
def test_restarts_that_share_a_pass_end_where_they_would_alone(seed):
    data, starts = random_problem(seed)
    together = run_em(data, starts, 20, 1e-3)
    for restart in range(starts.n_restarts):
        alone = run_em(data, starts.take([restart]), 20, 1e-3)
        assert_allclose(together.family.prototypes[restart], alone.family.prototypes[0], atol=1e-7)
        assert together.n_iter[restart] == alone.n_iter[0]
        assert together.converged[restart] == alone.converged[0]


@pytest.mark.filterwarnings("ignore::sfumato.CollapseWarning")
@pytest.mark.parametrize("seed", range(12))
def test_memberships_sum_to_one(seed):
    rng = np.random.default_rng(seed)
    estimator = [FCM, KernelFCM, FuzzyKModes, WeightedKernelFCM][seed % 4]
    table = random_table(rng, 60).assign(x=rng.normal(size=60))
    membership = estimator(int(rng.integers(1, 6)), random_state=0).fit(table).membership_
    assert membership.min() >= 0
    assert_allclose(membership.sum(axis=1), 1, rtol=1e-12)


def test_tol_zero_runs_every_iteration():
    with pytest.warns(ConvergenceWarning):
        assert FCM(3, tol=0, max_iter=37, n_init=1, random_state=0).fit(IRIS).n_iter_ == 37


@every_clusterer
def test_a_fit_says_whether_it_converged(name, recwarn):
    assert make(name).fit(IRIS).converged_ is True
    assert not recwarn
    points = np.random.default_rng(0).normal(size=(400, 2))
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        assert make(name, 6, max_iter=1, tol=1e-9).fit(points).converged_ is False


@pytest.mark.parametrize("search", ["genetic", "genetic-paper", "restarts"])
@pytest.mark.parametrize("init", ["k-means++", "random", "density"])
def test_every_search_and_start_finds_planted_clusters(search, init):
    table, labels = mixed_table()
    model = WeightedKernelFCM(3, m=1.2, search=search, init=init, random_state=0).fit(table)
    assert adjusted_rand_score(labels, model.labels_) > 0.97
    assert model.objective_ == pytest.approx(model.search_history_[-1, 1], rel=0.02)


def tanimoto(left, right):
    shared = left @ right.T
    unions = (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1) - shared
    return np.divide(shared, unions, out=np.ones_like(shared), where=unions > 0)


KERNELS = {
    "rbf": lambda left, right: rbf_kernel(left, right, gamma=0.2),
    "poly": lambda left, right: polynomial_kernel(left, right, 3, 0.2, 1),
    "linear": lambda left, right: left @ right.T,
    "tanimoto": tanimoto,
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("form", ["dense", "sparse", "callable", "precomputed"])
def test_feature_space_distances_are_exact_for_new_rows(name, form):
    bits = datasets.make_bits(100, 20, flipped=0.1)[0].astype(float)
    bits[[3, 4, 95]] = 0
    old, new, kernel = bits[:80], bits[80:], KERNELS[name]
    given = {"callable": kernel, "precomputed": "precomputed"}.get(form, name)
    model = KernelFCM(3, m=1.2, kernel=given, gamma=0.2, tol=1e-10, random_state=0)
    diagonal = np.diagonal(kernel(new, new))
    if form == "precomputed":
        membership = model.fit(kernel(old, old)).predict_proba((kernel(new, old), diagonal))
    else:
        container = sparse.csr_array if form == "sparse" else np.asarray
        membership = model.fit(container(old)).predict_proba(container(new))
    shares = model.membership_**1.2 / (model.membership_**1.2).sum(axis=0)
    lengths = np.einsum("ic,ij,jc->c", shares, kernel(old, old), shares)
    expected = (diagonal[:, None] - 2 * kernel(new, old) @ shares + lengths) ** -5.0
    assert_allclose(membership, expected / expected.sum(axis=1, keepdims=True), atol=1e-6)


def test_a_precomputed_kernel_asks_for_the_diagonal_only_when_it_matters():
    model = KernelFCM(3, kernel="precomputed", random_state=0).fit(IRIS @ IRIS.T)
    assert np.array_equal(model.predict(IRIS[:7] @ IRIS.T), model.labels_[:7])
    assert not hasattr(model, "cluster_centers_")
    with pytest.raises(ValueError, match=r"K\(x, x\)"):
        model.predict_proba(IRIS[:7] @ IRIS.T)
    model.fit(rbf_kernel(IRIS))
    assert_allclose(
        model.predict_proba(rbf_kernel(IRIS[:7], IRIS)), model.membership_[:7], atol=1e-8
    )


def test_a_low_rank_kernel_is_close_to_the_exact_one():
    exact = KernelFCM(3, m=1.5, random_state=0).fit(IRIS)
    low_rank = KernelFCM(3, m=1.5, rank=20, random_state=0).fit(IRIS)
    assert_allclose(low_rank.membership_, exact.membership_, atol=2e-3)


@pytest.mark.parametrize("rank", [2, 3, 4])
def test_a_gaussian_mixture_fits_a_few_kernel_coordinates(rank):
    # A kernel's coordinates are never missing, so their noise covariance is singular.
    model = WeightedKernelFCM(3, kernel="rbf", rank=rank, smoothing=2, random_state=0).fit(IRIS)
    assert adjusted_rand_score(load_iris().target, model.labels_) > 0.5


def test_full_gaussian_densities_need_no_noise_covariance():
    covariance, mean = np.cov(IRIS.T), IRIS.mean(axis=0)
    family = FullGaussian(Euclidean.plain(4), noise_covariance=np.zeros((4, 4)))
    family = replace(family.with_prototypes(mean[None, None]), covariances=covariance[None, None])
    expected = -2 * multivariate_normal(mean, covariance).logpdf(IRIS)
    assert_allclose(family.deviances(Matrix.of(IRIS))[0, 0], expected, atol=1e-9)


def test_fuzzy_k_modes_counts_mismatches_with_the_modes():
    planted = datasets.make_categorical(200, 15, 3, fidelity=0.7)
    model = FuzzyKModes(3, m=1.5, random_state=0).fit(planted.table)
    assert sorted(model.cluster_centers_.tolist()) == sorted(planted.templates.tolist())
    mismatches = (planted.table[:, None] != model.cluster_centers_).sum(axis=2)
    assert model.objective_ == pytest.approx((model.membership_**1.5 * mismatches).sum())


def test_very_wide_tables_start_from_their_principal_axes():
    planted = datasets.make_categorical(160, 3000, 8, fidelity=0.15)
    model = FCM(8, categorical="all", random_state=0).fit(planted.table)
    assert adjusted_rand_score(planted.labels, model.labels_) > 0.97


def test_sparse_and_dense_input_give_one_fit():
    counts, _ = datasets.make_counts(200, 100, 3, topical=0.7)
    start = counts[:3].toarray()
    dense = FCM(3, m=1.02, init=start).fit(counts.toarray())
    compressed = FCM(3, m=1.02, init=start, scale=None).fit(counts)
    assert_allclose(compressed.membership_, dense.membership_, atol=1e-6)
    assert_allclose(compressed.cluster_centers_, dense.cluster_centers_, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_a_low_rank_kernel_on_many_terms_does_not_collapse():
    counts, labels = datasets.make_counts(6000, 5000, 6, topical=0.5)
    model = KernelFCM(6, scale="tfidf", random_state=0).fit(counts)
    assert adjusted_rand_score(labels, model.labels_) > 0.8
