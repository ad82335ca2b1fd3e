"""The default method's memberships, on tables whose true probabilities are known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import adjusted_rand_score as ari

import sfumato
from benchmarks import ablation, mixtures
from benchmarks.suite import read_dataset, score
from sfumato import FCM, KernelFCM, WeightedKernelFCM
from sfumato.datasets import make_categorical, make_counts


def fit(table, n_clusters, **given):
    return WeightedKernelFCM(n_clusters, **{"random_state": 0, **given}).fit(table)


def kinds(model):
    return [part.kind for part in (*model.model_.transforms, model.model_.family)]


def reloaded(model, folder):
    sfumato.save(model, folder / "model.npz")
    return sfumato.load(folder / "model.npz")


@pytest.mark.parametrize(
    ("draw", "seed", "step"),
    [
        (mixtures.latent_classes, 1, "latent classes"),
        (mixtures.latent_classes, 4, "latent classes"),
        (mixtures.correlated_normals, 1, "linear discriminants"),
        (mixtures.correlated_normals, 6, "linear discriminants"),
    ],
)
def test_it_is_nearly_as_accurate_as_bayes_and_is_calibrated(draw, seed, step, tmp_path):
    drawn = draw(seed)
    model = fit(drawn.table, drawn.bayes.shape[1])
    accuracy = score(model.membership_, drawn.classes)["accuracy"]
    assert accuracy > drawn.bayes_accuracy - 0.03
    assert model.membership_.max(axis=1).mean() == pytest.approx(accuracy, abs=0.04)
    shares = np.sort(np.bincount(drawn.classes))[::-1] / len(drawn.classes)
    (blank,) = model.predict_proba(drawn.table.head(1).mask(lambda cells: cells.notna()))
    assert_allclose(blank, shares, atol=0.04)
    assert_allclose(reloaded(model, tmp_path).predict_proba(drawn.table), model.membership_)
    with ablation.without(step):
        membership = fit(drawn.table, drawn.bayes.shape[1]).membership_
    assert score(membership, drawn.classes)["accuracy"] < accuracy - 0.03


def test_a_missing_measurement_is_what_the_others_predict():
    drawn = mixtures.correlated_normals(6)
    model, sparse_rows = fit(drawn.table, 4), drawn.table.isna().mean(axis=1).to_numpy() > 0.5
    best = np.mean(drawn.bayes[sparse_rows].argmax(axis=1) == drawn.classes[sparse_rows])
    accuracy = score(model.membership_[sparse_rows], drawn.classes[sparse_rows])["accuracy"]
    assert accuracy > best - 0.04


def test_fewer_answers_give_less_certainty_among_correlated_columns():
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(1500, 3)) @ rng.normal(0, 0.6, (3, 24))
    table = np.clip(np.round(3 + traits + rng.normal(size=traits.shape)), 1, 5)
    model, claimed = fit(table, 3), []
    for n_answers in 1, 6, 12:
        kept = rng.random(table.shape).argsort(axis=1) < n_answers
        membership = model.predict_proba(np.where(kept, table, np.nan))
        claimed.append(membership.max(axis=1).mean())
        same = np.mean(membership.argmax(axis=1) == model.labels_)
        assert claimed[-1] == pytest.approx(same, abs=0.12)
    assert claimed == sorted(claimed)


def test_a_large_cluster_is_not_halved():
    rng = np.random.default_rng(0)
    classes = rng.choice(2, 1500, p=[0.92, 0.08])
    table = rng.normal(size=(1500, 6)) + 1.8 * classes[:, None]
    assert ari(classes, fit(table, 2).labels_) > 0.85


def test_a_number_for_m_gives_fuzzy_memberships():
    table = make_categorical(300, 12, 3, fidelity=0.7).frame()
    model = fit(table, 3, m=1.7)
    rows = model.model_.apply_transforms(
        model._new_rows(table).sample(300, np.random.default_rng(0))
    )
    offsets = rows.values[:, None] - model.model_.family.prototypes[0]
    odds = np.square(offsets).sum(axis=2) ** (-1 / 0.7)
    assert_allclose(model.membership_, odds / odds.sum(axis=1, keepdims=True), atol=1e-6)


def test_category_codes_are_detected(tmp_path):
    planted = make_categorical(800, 120, 10, n_levels=10, n_informative=20, fidelity=0.5)
    model = fit(planted.table, 10)
    declared = ari(planted.labels, fit(planted.table, 10, categorical="all").labels_)
    assert ari(planted.labels, model.labels_) > declared - 0.02
    assert_allclose(reloaded(model, tmp_path).predict_proba(planted.table), model.membership_)
    assert ari(planted.labels, fit(planted.table, 10, m=1.1).labels_) > declared - 0.05
    with ablation.without("detection of category codes"):
        assert ari(planted.labels, fit(planted.table, 10, m=1.1).labels_) < declared - 0.2


def test_scales_are_not_taken_for_category_codes():
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(1000, 2)) @ rng.normal(0, 0.7, (2, 20))
    table = np.clip(np.round(3 + traits + rng.normal(size=traits.shape)), 1, 5).astype(int)
    assert "levels" not in kinds(fit(table, 2))


def test_genotypes_are_counted_by_allele(tmp_path):
    rng = np.random.default_rng(0)
    classes, table = rng.integers(4, size=240), {}
    for locus in range(12):
        frequencies = rng.dirichlet(np.ones(10), 4).cumsum(axis=1)[classes]
        pairs = 180 + 2 * (frequencies[:, :-1] < rng.random((2, 240, 1))).sum(axis=2)
        table[f"locus {locus}"] = [f"{first}/{second}" for first, second in pairs.T]
    table = pd.DataFrame(table)
    model = fit(table, 4)
    assert ari(classes, model.labels_) > 0.95
    assert_allclose(reloaded(model, tmp_path).predict_proba(table), model.membership_)
    with ablation.without("allele coding"):
        assert ari(classes, fit(table, 4).labels_) < 0.8


@pytest.mark.parametrize("kind", ["numbers", "levels"])
def test_a_group_of_one_in_a_thousand_is_found(kind):
    rng = np.random.default_rng(0)
    classes = rng.choice(4, 60_000, p=[0.333, 0.333, 0.333, 0.001])
    table = rng.normal(0, 0.9, (4, 60))[classes] + rng.normal(size=(60_000, 60))
    given = {}
    if kind == "levels":
        noise, given = rng.integers(4, size=table.shape), {"categorical": "all"}
        table = np.where(
            rng.random(table.shape) < 0.8, rng.integers(4, size=(4, 60))[classes], noise
        )

    def max_errors():
        fits = (fit(table, 4, random_state=seed, **given) for seed in range(4))
        return max(sfumato.metrics.matched_errors(classes, model.labels_) for model in fits)

    assert max_errors() <= 3
    with ablation.without("rare groups"):
        assert max_errors() > 20


def test_far_rows_that_are_not_alike_get_no_cluster():
    rng = np.random.default_rng(0)
    table = rng.standard_t(3, (20_000, 10)) + 6 * rng.integers(2, size=(20_000, 1))
    model = fit(table, 3)
    with ablation.without("rare groups"):
        assert np.array_equal(model.labels_, fit(table, 3).labels_)


def test_the_order_of_columns_and_the_names_of_levels_change_nothing():
    table = make_categorical(500, 60, 3, fidelity=0.3).frame()
    changed = table.iloc[:, ::-1].astype(str).map(lambda level: "zyxwvut"[ord(level[-1]) % 7] * 4)
    assert_allclose(fit(changed, 3).membership_, fit(table, 3).membership_, atol=1e-3)


@pytest.mark.parametrize("given", [{}, {"kernel": "rbf"}, {"kernel": "linear"}], ids=str)
def test_empty_documents_form_no_cluster(given, tmp_path):
    counts, classes = make_counts(300, 500, 3, topical=0.6)
    padded = sparse.vstack([counts, sparse.csr_array((150, 500))], format="csr")
    model = reloaded(fit(padded, 3, **given), tmp_path)
    assert ari(classes, model.predict(counts)) > 0.8
    shares = 1 / 3 if given else model.predict_proba(counts).mean(axis=0)
    assert_allclose(model.predict_proba(padded[-1:])[0], shares, atol=0.01)


@pytest.mark.parametrize("extra", ["copy", "band", "unrelated pair", "mostly zero"])
def test_one_odd_column_does_not_become_the_clusters(extra):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        classes, chances = rng.integers(3, size=600), rng.dirichlet(np.ones(4), (3, 12))
        table = (rng.random((600, 12, 1)) > chances[classes].cumsum(axis=2)).sum(axis=2)
        unrelated, often = rng.integers(4, size=(2, 600)), rng.random(600) < 0.7
        added = {
            "copy": [table[:, 0]],
            "band": [table[:, 0] > 1],
            "unrelated pair": [unrelated[0], np.where(often, *unrelated)],
            "mostly zero": [np.where(often, 0, rng.integers(1, 40, 600))],
        }[extra]
        min_ari, wider = (
            ari(classes, fit(table, 3).labels_) - 0.06,
            np.column_stack([table, *added]),
        )
        assert ari(classes, fit(wider, 3).labels_) > min_ari
        if extra == "mostly zero":
            assert ari(classes, sfumato.LatentClass(3, random_state=0).fit_predict(wider)) > min_ari


def test_a_named_kernel_keeps_fuzzy_clusters():
    counts, classes = make_counts(600, 1000, 3, topical=0.4)
    model = fit(counts, 3, kernel="rbf")
    assert kinds(model)[-1] == "fuzzy"
    assert ari(classes, model.labels_) > 0.9 * ari(
        classes, FCM(3, random_state=0).fit_predict(counts)
    )


def test_kernel_fcm_keeps_up_with_fcm_on_documents():
    counts, classes = make_counts(2500, 3000, 4, length=60)
    plain, kernel = (
        ari(classes, method(4, scale="tfidf", random_state=0).fit_predict(counts))
        for method in (FCM, KernelFCM)
    )
    assert kernel > plain - 0.03 > 0.7


def test_segments_of_ratings_under_a_ceiling_differ_in_their_answers(shared_data):
    ratings = sfumato.read_table(shared_data / "surveys" / "bfi.csv").filter(regex=r"^[A-Z]\d$")

    def explained(labels):
        return (ratings.groupby(labels).transform("mean").var() / ratings.var()).mean()

    assert explained(fit(ratings, 4).labels_) > 0.9 * explained(fit(ratings, 4, m=1.1).labels_)


@pytest.mark.parametrize(("n_columns", "fidelity"), [(200, 0.14), (1000, 0.09)])
def test_many_weak_columns_add_up_for_new_rows_too(n_columns, fidelity):
    planted = sfumato.datasets.make_categorical(800, n_columns, 4, fidelity=fidelity)
    model = fit(planted.table[:400], 4, categorical="all")
    labels = np.append(model.labels_, model.predict(planted.table[400:]))
    assert sfumato.metrics.matched_errors(planted.labels, labels) < 0.13 * 800
    assert np.ptp(model.feature_weights_) == 0


def test_a_few_informative_columns_stand_out_among_many_irrelevant_ones():
    planted = sfumato.datasets.make_categorical(300, 3000, 3, n_informative=40, fidelity=0.5)
    model = fit(planted.table, 3, categorical="all")
    assert sfumato.metrics.matched_errors(planted.labels, model.labels_) < 10


def blobs_with_shares(n_rows, shares, seed):
    rng = np.random.default_rng(seed)
    classes = rng.choice(len(shares), n_rows, p=shares)
    return rng.normal(0, 4, (len(shares), 10))[classes] + rng.normal(size=(n_rows, 10)), classes


@pytest.mark.parametrize("seed", range(3))
def test_each_of_two_rare_groups_gets_a_cluster(seed):
    table, classes = blobs_with_shares(60_000, [0.5, 0.3, 0.196, 0.002, 0.002], seed)
    assert sfumato.metrics.matched_errors(classes, fit(table, 5).labels_) <= 3


@pytest.mark.parametrize("seed", range(3))
def test_a_few_rows_of_much_weight_in_a_long_table_are_a_cluster(seed):
    table, classes = blobs_with_shares(100_000, [0.4, 0.3, 0.2999, 0.0001], seed)
    model = WeightedKernelFCM(random_state=0).fit(table, sample_weight=1 + 3000.0 * (classes == 3))
    assert sfumato.metrics.matched_errors(classes, model.labels_) == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_long_table_of_blank_rows_is_fitted_on_the_others(seed):
    table, classes = blobs_with_shares(100_000, [0.2] * 5, seed)
    table[np.arange(len(table)) % 1000 > 0] = np.nan
    assert sfumato.metrics.matched_errors(classes[::1000], fit(table, 5).labels_[::1000]) == 0


@pytest.mark.parametrize(("n_rows", "size"), [(2000, 25), (15_000, 70)])
def test_small_groups_along_single_columns_get_a_cluster_each(n_rows, size):
    """Each makes its column skewed, and a logarithm would hide it."""
    rng = np.random.default_rng(2)
    classes = np.append(np.repeat([2, 3, 4], size), rng.integers(2, size=n_rows - 3 * size))
    centres = np.vstack([np.zeros(7), np.diag([7, -16, 13, 18, 0, 0, 0])[:4]])
    table = centres[classes] + rng.normal(size=(n_rows, 7))
    assert ari(classes, fit(table, 5).labels_) > 0.99


@pytest.mark.parametrize("draw", [mixtures.latent_classes, mixtures.correlated_normals])
def test_the_weights_say_what_each_column_does_in_the_final_model(draw):
    drawn = draw(1)
    table, rng = drawn.table.dropna(), np.random.default_rng(0)
    model = fit(table, drawn.bayes.shape[1])
    assert {"latent classes", "discriminants"} & set(kinds(model))

    def log_odds_of_label(rows):
        logs = np.log(model.predict_proba(rows) + 1e-300)
        return np.mean(logs[np.arange(len(rows)), model.labels_] - logs.mean(axis=1))

    before = log_odds_of_label(table)
    lost = [
        before - log_odds_of_label(table.assign(**{name: rng.permutation(table[name])}))
        for name in table
    ]
    assert np.corrcoef(model.feature_weights_, lost)[0, 1] > 0.9


@pytest.mark.parametrize("n_varieties", [48, 50, 64])
def test_a_balanced_design_with_its_tied_eigenvalues_is_fitted(n_varieties):
    levels = [f"g{variety}" for variety in range(n_varieties)], ["b0", "b1", "b2"], ["x", "y"]
    table = pd.MultiIndex.from_product(levels, names=["gen", "block", "trt"]).to_frame(index=False)
    table["y"] = np.random.default_rng(0).normal(size=len(table))
    for n_clusters in 3, 8, 15:
        assert len(set(fit(table, n_clusters).labels_)) == n_clusters


def test_clusters_of_different_shapes_get_full_covariances():
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=600)
    table = rng.normal(size=(600, 2)) * np.array([[3, 0.3], [0.3, 3]])[classes]
    table += np.array([[0, 0], [3, 3]])[classes]
    assert ari(classes, fit(table, 2).labels_) > 0.8
    with ablation.without("full covariances"):
        assert ari(classes, fit(table, 2).labels_) < 0.6


def test_another_start_finds_what_the_search_misses(shared_data):
    table, species = read_dataset(shared_data, "penguins")
    assert ari(species, fit(table, 3).labels_) > 0.95
    with ablation.without("further starts for the mixture"):
        assert ari(species, fit(table, 3).labels_) < 0.7


def test_documents_of_one_length_let_no_near_duplicates_take_a_cluster(shared_data):
    counts, topics = read_dataset(shared_data, "ng20_relathe")
    assert ari(topics, fit(counts, 2).labels_) > 0.4
    with ablation.without("unit length for documents"):
        assert ari(topics, fit(counts, 2).labels_) < 0.1
