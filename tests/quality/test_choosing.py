"""The number of clusters, and the verdict on whether there is any structure."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import load_iris, load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score as ari

from benchmarks.planted import shuffled, with_known_number
from sfumato import FCM, KernelFCM, WeightedKernelFCM, load, save
from sfumato.datasets import make_categorical, make_counts, make_survey
from sfumato.estimators.warnings import NoStructureWarning
from sfumato.report import examine, verdict


def fit(table, **given):
    return WeightedKernelFCM(random_state=0, **given).fit(table)


@pytest.mark.parametrize("n_clusters", range(2, 13))
def test_the_planted_number_is_found(n_clusters):
    model = fit(make_categorical(600, 40, n_clusters, random_state=n_clusters).frame())
    assert model.n_clusters_ == max(model.k_scores_, key=model.k_scores_.get) == n_clusters
    assert list(model.k_scores_)[: n_clusters + 1] == list(range(2, n_clusters + 3))
    assert model.has_structure_


def test_the_number_is_found_in_surveys_counts_and_few_columns():
    assert fit(make_survey()[0]).n_clusters_ == 4
    assert fit(make_counts(1000, 2000, 6, topical=0.5)[0]).n_clusters_ == 6
    assert fit(make_categorical(1500, 300, 5, n_informative=20).frame()).n_clusters_ == 5


@pytest.mark.parametrize(
    "kind",
    [
        "4 to 8 yes/no items",
        "blobs in a row",
        "blobs on a grid",
        "80/15/5, levels",
        "30 clusters",
    ],
)
def test_the_number_is_found_where_distances_alone_mislead(kind):
    for _, table, n_clusters in with_known_number(range(2), [kind]):
        assert fit(table).n_clusters_ == n_clusters


@pytest.mark.parametrize(("share", "n_lacking"), [(0.2, 40), (0.85, 40), (0.2, 20)])
def test_people_who_break_off_do_not_double_the_number(share, n_lacking):
    table = make_blobs(600, 80, centers=3, center_box=(-2.5, 2.5), random_state=0)[0]
    table[: int(600 * share), -n_lacking:] = np.nan
    assert fit(table).n_clusters_ == 3


def test_dummies_are_counted_as_the_categories_that_they_are():
    table = make_categorical(600, 12, 3, random_state=0).frame()
    assert fit(pd.get_dummies(table.astype(str))).n_clusters_ == 3


def test_thirty_blobs_in_a_plane_are_counted():
    centres = 7 * np.argwhere(np.ones((6, 5)))
    assert fit(make_blobs(1200, centers=centres, random_state=0)[0]).n_clusters_ == 30


def unit_vectors(n_rows, n_clusters, width=384):
    rng = np.random.default_rng(0)
    classes = rng.choice(n_clusters, n_rows, p=rng.dirichlet(np.full(n_clusters, 8)))
    vectors = rng.normal(size=(n_clusters, width))[classes] + rng.normal(size=(n_rows, width))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_a_number_far_beyond_the_range_is_found_and_explained():
    model = fit(table := unit_vectors(2000, 77, width=100))
    assert model.k_ties_ == [77] and list(model.k_scores_) == [*range(2, 21), 77]
    assert "fall into 77 clusters" in " ".join(verdict(examine(model, table)))


@pytest.mark.slow
def test_hundreds_of_clusters_are_counted_and_called_groups():
    model = fit(unit_vectors(10_000, 500))
    assert abs(model.n_clusters_ - 500) <= 5 and model.structure_ == "groups"


def test_repeated_rows_are_not_many_clusters():
    assert fit(np.repeat(load_iris().data, 20, axis=0)).n_clusters_ <= 4
    rng = np.random.default_rng(0)
    cloud = np.repeat(rng.normal(rng.normal(size=(300, 1)), 1, (300, 10)), 5, axis=0)
    model = fit(rng.normal(cloud, 0.01))
    assert model.n_clusters_ <= 5 and model.structure_ == "continuum"


def test_clusters_of_no_known_shape_are_counted_by_modularity():
    flowers, species = load_iris(return_X_y=True)
    wines, cultivars = load_wine(return_X_y=True)
    assert ari(species, fit(flowers).labels_) > 0.7
    assert ari(cultivars, fit(wines).labels_) > 0.7


def test_a_chosen_number_gives_the_fit_of_that_number():
    table = make_survey(300)[0]
    chosen = fit(table)
    assert np.array_equal(chosen.membership_, fit(table, n_clusters=chosen.n_clusters_).membership_)


def unstructured_tables():
    rng = np.random.default_rng(0)
    yield shuffled(make_survey()[0], 0)
    yield shuffled(make_categorical(300, 100, 3, missing=0.2).frame(), 0)
    yield rng.exponential(size=(400, 6))
    yield pd.DataFrame(rng.integers(300, size=(3000, 3)).astype(str))
    yield csr_array(rng.permuted(make_counts(400, 500, topical=0.6)[0].toarray(), axis=0))


@pytest.mark.parametrize("table", list(unstructured_tables()))
def test_shuffled_columns_have_no_structure(table):
    with pytest.warns(NoStructureWarning, match="arbitrary"):
        assert fit(table).has_structure_ is False


def test_uncorrelated_blobs_have_structure():
    centres = [[0, 0], [8, 0], [-8, 0], [0, 8], [0, -8]]
    points, classes = make_blobs(500, centers=centres, random_state=0)
    model = fit(points)
    assert model.has_structure_
    assert ari(classes, model.labels_) > 0.99


def test_one_column_gets_a_number_but_no_verdict():
    model = fit(make_blobs(300, centers=[[0], [10], [20]], random_state=0)[0])
    assert (model.n_clusters_, model.has_structure_) == (3, None)


@pytest.mark.filterwarnings("ignore:No structure")
@pytest.mark.parametrize(("n_distinct", "repeats"), [(2, 1), (3, 1), (2, 50), (3, 50), (7, 30)])
def test_the_number_never_passes_the_distinct_rows(n_distinct, repeats):
    table = np.repeat(np.random.default_rng(0).normal(size=(n_distinct, 5)), repeats, axis=0)
    assert fit(table).n_clusters_ == (n_distinct if repeats > 1 else 1)


def test_the_other_methods_choose_too():
    points = make_blobs(300, 6, centers=4, random_state=0)[0]
    assert FCM("auto", random_state=0).fit(points).n_clusters_ == 4
    precomputed = KernelFCM("auto", kernel="precomputed", random_state=0).fit(points @ points.T)
    assert (precomputed.n_clusters_, precomputed.has_structure_) == (4, None)


def test_questions_that_are_never_asked_together_are_no_dummies():
    planted = make_categorical(1000, 24, 3, n_levels=2, fidelity=0.85)
    table = planted.table.astype(float)
    table[:, :20][np.add.outer(np.arange(1000), np.arange(20)) % 2 == 0] = np.nan
    assert ari(planted.labels, fit(table).labels_) > 0.85


def test_a_few_dozen_rows_that_answer_5_throughout_are_a_group():
    table = np.random.default_rng(0).integers(1, 6, (2000, 20))
    table[:60] = 5
    model = fit(table)
    assert model.structure_ == "groups" and ari(np.arange(2000) < 60, model.labels_) > 0.95


@pytest.mark.parametrize("kind", ["flat", "skewed", "heavy tails", "stray rows", "customers"])
def test_groups_that_are_not_normal_are_not_cut(kind):
    for _, table, n_clusters in with_known_number([2], [kind]):
        model = fit(table)
        assert model.k_ties_ == [model.n_clusters_] == [n_clusters]


def test_a_continuum_gets_one_number_in_any_order_and_its_ties_are_named(tmp_path):
    rng = np.random.default_rng(0)
    table = rng.normal(rng.normal(size=(400, 1)), 0.3, (400, 4))
    model = fit(table)
    again = WeightedKernelFCM(random_state=1).fit(2.54 * table[::-1])
    assert again.n_clusters_ == model.n_clusters_ and len(model.k_ties_) > 1
    save(model, tmp_path / "model.npz")
    findings = examine(load(tmp_path / "model.npz"), table)
    assert findings.to_dict()["k_ties"] == model.k_ties_
    assert findings.to_dict()["structure_p_values"] == model.structure_p_values_
    other = next(k for k in model.k_ties_ if k != model.n_clusters_)
    assert f"It ties with {other}" in verdict(findings)[1]


@pytest.mark.parametrize(("kind", "seed"), [("flat", 228), ("customers", 205)])
def test_peaks_in_one_column_and_small_counts_are_counted_right(kind, seed):
    ((_, table, n_clusters),) = with_known_number([seed], [kind])
    assert fit(table).n_clusters_ == n_clusters


def test_yes_no_items_beside_one_measurement_are_no_replicates():
    rng = np.random.default_rng(3)
    answers = rng.random((2000, 6)) < rng.choice([0.15, 0.85], (2000, 1))
    assert fit(np.column_stack([answers, rng.normal(40, 10, 2000)])).n_clusters_ == 2


def test_many_topics_of_long_documents_are_counted():
    assert fit(make_counts(1200, 3000, 30, length=400)[0]).n_clusters_ == 30


@pytest.mark.parametrize(("seed", "fewest"), [(0, 8), (2, 18)])
def test_short_texts_on_twenty_topics_get_many_clusters(seed, fewest):
    """The modularity is flat. The first table needs the likelihood, the second the agreement."""
    rng = np.random.default_rng(seed)
    topics, preferred = rng.integers(20, size=1500), rng.integers(800, size=(20, 15))
    counts = np.zeros((1500, 820))
    counts[:, :800] = rng.multinomial(4, (p := 1 / np.arange(8, 808)) / p.sum(), 1500)
    counts[np.arange(1500), 800 + topics] = rng.random(1500) < 0.8
    counts[np.arange(1500), preferred[topics, rng.integers(15, size=1500)]] += (
        rng.random(1500) < 0.5
    )
    assert fit(csr_array(counts)).n_clusters_ >= fewest
