"""Known values of each method. Iris is unscaled, with three clusters and m=2, unless stated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_iris
from sklearn.metrics import roc_auc_score

import sfumato
from sfumato import FCM, IKFCM, PFCM, KernelFCM, WeightedKernelFCM, metrics
from sfumato.blocks.euclidean import Euclidean
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import learn
from sfumato.datasets import add_outliers, make_categorical
from sfumato.families.fuzzy import Fuzzy
from sfumato.optimize.collapse import automatic_fuzzifier
from sfumato.optimize.initialization import density_peaks
from sfumato.transforms.kernels import Kernel
from sfumato.transforms.pca import principal_axes

IRIS, SPECIES = load_iris(return_X_y=True)
FCM_PROTOTYPES = np.array([
    [5.003966, 3.414089, 1.482816, 0.253546],
    [5.888932, 2.761069, 4.363952, 1.397315],
    [6.775011, 3.052382, 5.646782, 2.053547],
])  # fmt: skip
X12 = np.array([
    [-5, 0], [-3.34, 1.67], [-3.34, 0], [-3.34, -1.67], [-1.67, 0], [1.67, 0],
    [3.34, 1.67], [3.34, 0], [3.34, -1.67], [5, 0], [0, 0], [0, 10],
])  # fmt: skip
EXACT = {"m": 2, "tol": 1e-9, "max_iter": 2000, "random_state": 0}
PAPER = {"m": 2, "kernel": "rbf", "feature_weights": "relieff", "smoothing": None}


def errors(model):
    return metrics.matched_errors(SPECIES, model.labels_[:150])


def left_to_right(centres):
    return centres[np.argsort(centres[:, 0])]


def encoded(table, **options):
    columns, rows = learn(table, ColumnOptions(**options))
    return Euclidean.of(columns.features), rows


def test_fcm_on_iris():
    model = FCM(3, **EXACT).fit(IRIS)
    assert model.objective_ == pytest.approx(60.505711, abs=1e-6)
    assert errors(model) == 16
    assert_allclose(left_to_right(model.cluster_centers_), FCM_PROTOTYPES, atol=2e-6)
    assert metrics.partition_coefficient(model) == pytest.approx(0.7833975, abs=1e-7)
    assert metrics.modified_partition_coefficient(model) == pytest.approx(0.6750962, abs=1e-7)
    assert metrics.partition_entropy(model) == pytest.approx(0.3954916, abs=1e-7)
    assert metrics.xie_beni(model, IRIS) == pytest.approx(0.1369082, abs=1e-7)
    assert metrics.fuzzy_silhouette(model, IRIS) == pytest.approx(0.8091446, abs=1e-7)


def test_feature_space_kernel_fcm_on_iris():
    # At this width two prototypes converge to one point; the labels come from what is left.
    with pytest.warns(sfumato.CollapseWarning, match="coincide"):
        model = KernelFCM(3, gamma=1, **EXACT).fit(IRIS)
    assert model.objective_ == pytest.approx(39.1919, abs=1e-4)
    assert errors(model) == 10


def test_the_linear_kernel_gives_fcm():
    for kernel, table in ("linear", IRIS), ("precomputed", IRIS @ IRIS.T):
        model = KernelFCM(3, kernel=kernel, **EXACT).fit(table)
        assert model.objective_ == pytest.approx(60.505711, abs=1e-6)


def test_input_space_kernel_fcm_on_iris():
    for init in FCM_PROTOTYPES, "auto":
        model = KernelFCM(3, gamma=1, prototypes="input", init=init, **EXACT).fit(IRIS)
        assert model.objective_ == pytest.approx(51.499068, abs=1e-6)
        assert errors(model) == 11


@pytest.mark.filterwarnings("ignore::sfumato.CollapseWarning")
@pytest.mark.parametrize("seed", range(3))
def test_random_memberships_trap_input_space_prototypes(seed):
    settings = EXACT | {"init": "random", "n_init": 1, "random_state": seed}
    model = KernelFCM(3, gamma=1, prototypes="input", **settings).fit(IRIS)
    assert model.objective_ == pytest.approx(63.6895, abs=1e-4)
    assert errors(model) == 42


def test_the_gaussian_on_categories_is_the_hamming_kernel():
    table = make_categorical(30, 6).table
    space, rows = encoded(table, categorical="all")
    weights = np.linspace(0.1, 0.6, 6)
    gram = Kernel("rbf", Euclidean.of(space.features, weights), gamma=0.5).gram(rows, rows)
    assert_allclose(gram, np.exp(-((table[:, None] != table) @ weights)), atol=1e-5)


def test_tanimoto_counts_two_empty_rows_as_equal():
    table = np.array([[0, 0, 0], [0, 0, 0], [1, 1, 0], [0, 1, 1]], bool)
    space, rows = encoded(table)
    expected = [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1 / 3], [0, 0, 1 / 3, 1]]
    assert_allclose(Kernel("tanimoto", space).gram(rows, rows), expected, atol=1e-5)


def test_relieff_on_iris():
    scores = sfumato.ReliefF().fit(IRIS, SPECIES).feature_importances_
    assert_allclose(scores, [0.1399, 0.1227, 0.3590, 0.3753], atol=3e-4)


def gamma_at(factor, table):
    """`factor` over the mean squared distance between two rows."""
    return factor / (2 * table.var(axis=0).sum())


def weighted_fit(table, factor):
    """The paper's steps one by one, with the width taken again after weighting."""
    first = KernelFCM(3, m=2, gamma=gamma_at(factor, table), random_state=0).fit(table)
    weights = sfumato.ReliefF().fit(table, first.labels_).feature_importances_.clip(0)
    weighted = table * np.sqrt(weights / weights.sum())
    return first, KernelFCM(3, m=2, gamma=gamma_at(factor, weighted), random_state=0).fit(weighted)


def test_the_papers_16_10_6():
    kernel, weighted = weighted_fit(IRIS, 8)
    assert [errors(model) for model in (FCM(3, **EXACT).fit(IRIS), kernel, weighted)] == [16, 10, 6]


@pytest.mark.filterwarnings("ignore::sfumato.CollapseWarning")
@pytest.mark.parametrize("factor", [1, 2, 3, 4])
def test_six_errors_need_no_tuned_width_on_range_scaled_columns(factor):
    assert errors(weighted_fit(IRIS / np.ptp(IRIS, axis=0), factor)[1]) == 6
    assert errors(weighted_fit(IRIS / IRIS.std(axis=0), factor)[1]) >= 11


def test_a_narrow_kernel_merges_two_clusters_of_range_scaled_iris():
    table = IRIS / np.ptp(IRIS, axis=0)
    with pytest.warns(sfumato.CollapseWarning, match="coincide"):
        KernelFCM(3, m=2, gamma=gamma_at(6, table), random_state=0).fit(table)


@pytest.mark.parametrize("search", ["genetic", "genetic-paper", "restarts"])
def test_the_papers_configuration_makes_six_errors_with_any_search(search):
    for seed in range(10 if search == "genetic" else 2):
        model = WeightedKernelFCM(3, scale="range", search=search, random_state=seed, **PAPER)
        assert errors(model.fit(IRIS)) <= 6


@pytest.mark.parametrize(
    ("name", "bound"), [("splice", 1.0488), ("promoters", 1.1049), ("mushroom", 1.5579)]
)
def test_collapse_bounds(shared_data, name, bound):
    # Read as text, so that "?" is a separate level in the one-hot matrix.
    table = pd.read_csv(shared_data / f"{name}.csv", dtype=str).drop(columns="label")
    space, rows = encoded(table, categorical="all")
    unit_rows = replace(rows, weights=1 / space.lengths(rows))
    (value,), _ = principal_axes(space, unit_rows, 1, n_passes=12)
    assert 1 / (1 - 2 * value * unit_rows.weights.mean()) == pytest.approx(bound, abs=1e-4)
    # The automatic m takes fewer passes, and so errs on the safe side.
    assert 0.36 < (automatic_fuzzifier(space, rows, 2) - 1) / (bound - 1) < 0.401

    settings = {"categorical": "all", "n_init": 1, "random_state": 0, "max_iter": 400}
    below = FCM(2, m=1 + 0.8 * (bound - 1), **settings).fit(table)
    with pytest.warns(sfumato.CollapseWarning):
        above = FCM(2, m=1 + 1.2 * (bound - 1), **settings).fit(table)
    sharpness = metrics.modified_partition_coefficient
    assert sharpness(above) < 1e-3 < 0.05 < sharpness(below)


@pytest.mark.parametrize(
    ("model", "x", "y", "values"),
    [
        (FCM(2, **EXACT), 2.9854, 0.5435, (0.5, 0.5)),
        (PFCM(2, a=0, **EXACT), 2.1464, 0.0189, (0.6311, 0.0703)),
        (PFCM(2, **EXACT), 2.8386, 0.3648, (0.4904, 0.0725)),
        (IKFCM(2, gamma=1 / 16, **EXACT), 3.1977, 0.0005, (0.3510, 0.2634)),
        (sfumato.IntuitionisticFCM(2, **EXACT), 2.7801, 0.7097, (0.5, 0.5)),
    ],
    ids=["FCM", "PCM", "PFCM", "IKFCM", "intuitionistic"],
)
def test_x12(model, x, y, values):
    model.fit(X12)
    assert_allclose(left_to_right(model.cluster_centers_), [[-x, y], [x, y]], atol=1e-4)
    shown = getattr(model, "cluster_typicality_", model.membership_)
    assert_allclose(shown[10:], np.column_stack([values, values]), atol=1e-4)


def test_scales_on_x12():
    assert_allclose(PFCM(2, a=0, **EXACT).fit(X12).model_.family.scales, 7.8814, atol=1e-4)
    assert IKFCM(2, gamma=1 / 16, **EXACT).fit(X12).delta_ == pytest.approx(1.112415, abs=1e-6)


def test_pfcm_and_intuitionistic_fcm_on_iris():
    assert errors(PFCM(3, **EXACT).fit(IRIS)) == 13
    model = sfumato.IntuitionisticFCM(3, **EXACT).fit(IRIS)
    assert errors(model) == 15
    u = model.membership_
    assert_allclose(model.hesitation_, 1 - (1 - u**0.85) ** (1 / 0.85) - u, atol=1e-12)
    plain = sfumato.IntuitionisticFCM(3, alpha=1, **EXACT).fit(IRIS)
    assert_allclose(left_to_right(plain.cluster_centers_), FCM_PROTOTYPES, atol=2e-6)


@pytest.mark.filterwarnings("ignore::sfumato.CollapseWarning")
@pytest.mark.parametrize(
    ("model", "mean_errors", "shift"),
    [(FCM(3), 21.4, 0.81), (PFCM(3), 43.6, 1.62), (IKFCM(3, gamma=1 / 4), 11.0, 0.08)],
    ids=["FCM", "PFCM", "IKFCM"],
)
def test_outliers_from_the_clean_prototypes(model, mean_errors, shift):
    model = replace(model, init=FCM_PROTOTYPES, **EXACT)
    species_means = IRIS.reshape(3, 50, 4).mean(axis=1)
    counts, shifts = [], []
    for seed in range(8):
        model.fit(add_outliers(IRIS, random_state=seed))
        counts.append(errors(model))
        apart = cdist(model.cluster_centers_, species_means)
        shifts.append(apart[linear_sum_assignment(apart)].mean())
    assert np.mean(counts) == pytest.approx(mean_errors, abs=0.05)
    assert np.mean(shifts) == pytest.approx(shift, abs=0.005)


def test_density_seeding_resists_outliers():
    for seed in range(40):
        table = add_outliers(IRIS, random_state=seed)
        gamma = 8 / np.median(pdist(table, "sqeuclidean"))
        assert errors(IKFCM(3, m=2, gamma=gamma, init="density").fit(table)) == 10


@pytest.mark.parametrize(("m", "most_errors"), [("auto", 16), (2, 14)])
def test_ikfcm_with_automatic_gamma_and_start_among_outliers(m, most_errors):
    counts, areas = [], []
    for seed in range(40):
        table = add_outliers(IRIS, random_state=seed)
        model = IKFCM(3, m=m, random_state=seed).fit(table)
        counts.append(errors(model))
        areas.append(roc_auc_score(np.arange(180) < 150, model.score_samples(table)))
    assert np.mean(counts) <= most_errors
    assert max(counts) <= 20
    assert min(areas) > 0.99


def test_the_default_method_finds_random_responders():
    real = make_categorical(2000, 40, 3, fidelity=0.6).table
    table = np.vstack([real, np.random.default_rng(1).integers(4, size=(200, 40))])
    model = WeightedKernelFCM(3, categorical="all", random_state=0).fit(table)
    typicality = model.score_samples(table)
    assert np.mean(typicality[2000:] < np.quantile(typicality[:2000], 0.01)) >= 0.9


def test_njw_on_iris():
    eigenvalues = sfumato.NJWSpectral(4, gamma=0.5).fit(IRIS).eigenvalues_
    assert_allclose(eigenvalues, [1, 0.9769, 0.5329, 0.2776], atol=1e-4)
    assert errors(sfumato.NJWSpectral(3, gamma=0.5, random_state=0).fit(IRIS)) == 16


def test_density_peaks_of_iris():
    space, rows = encoded(IRIS)
    assert density_peaks(Fuzzy(space), rows, 3).tolist() == [78, 7, 112]


def test_fuzzy_k_modes_counts_mismatches_and_takes_the_heaviest_level():
    table = make_categorical(200, 12).table
    model = sfumato.FuzzyKModes(3, m=1.5, random_state=0).fit(table)
    mismatches = np.maximum(12 * cdist(table, model.cluster_centers_, "hamming"), 1e-30)
    membership = mismatches**-2 / (mismatches**-2).sum(axis=1, keepdims=True)
    assert_allclose(model.membership_, membership, atol=1e-5)
    votes = np.einsum("rc,rjl->cjl", membership**1.5, np.eye(4)[table])
    assert (votes.argmax(axis=2) == model.cluster_centers_).all()
