"""`estimates`, the fit table of `compare`, and the bootstrap likelihood-ratio test."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import sfumato
from sfumato import LatentClass
from sfumato.selection.likelihood_ratio import _simulate

# Stouffer and Toby's (1951) four dilemmas: how many of 216 people gave each pattern of answers.
COUNTS = [20, 2, 9, 2, 6, 1, 4, 1, 38, 7, 24, 6, 25, 6, 23, 42]
PATTERNS = pd.DataFrame(
    [[1 + int(bit) for bit in f"{n:04b}"] for n in range(16)], columns=list("ABCD")
)
VALUES = PATTERNS.loc[np.repeat(range(16), COUNTS)].reset_index(drop=True)
SYMPTOMS = sfumato.datasets.make_symptoms(600)[0].filter(like="Symptom")


def estimated(table, k=2, sample_weight=None, **settings):
    model = LatentClass(k, n_init=4, random_state=0, **settings)
    return sfumato.estimates(model.fit(table, sample_weight=sample_weight), table, sample_weight)


@pytest.fixture(scope="module")
def values():
    return estimated(VALUES)


def test_the_fit_indices_are_polcas(values):
    polca = [-504.4677, 9, 1026.9353, 1057.3128, 1028.7933, 0.7193, 2.7199, 2.7198, 6]
    assert_allclose(values.fit, polca, atol=0.003)


def test_the_probabilities_and_their_errors_are_polcas(values):
    second = values.items.query("level == 2")
    polca = [0.7136, 0.9932, 0.3296, 0.9398, 0.3540, 0.9265, 0.1324, 0.7691]
    assert_allclose(second["estimate"], polca, atol=0.002)
    # poLCA's errors come from the outer product of the scores, and so differ a little.
    polca = [0.0393, 0.0254, 0.0489, 0.0649, 0.0482, 0.0642, 0.0379, 0.0929]
    assert_allclose(second["se"], polca, rtol=0.05)
    assert_allclose(
        values.shares[["estimate", "se"]], [[0.7208, 0.057], [0.2792, 0.057]], atol=0.002
    )
    assert ((second["low"] < second["estimate"]) & (second["high"] <= 1)).all()


def test_residuals_and_classification_are_polcas(shared_data):
    table = pd.read_csv(shared_data / "lca" / "gss82.csv")
    found = sfumato.estimates(LatentClass(3, random_state=0).fit(table), table)
    polca = [4.2265, 0.5323, 0.4572, 0.2123, 0.1897, 0.0018]
    assert_allclose(np.sort(found.residuals["chi2"])[::-1], polca, atol=0.05)
    assert_allclose(np.sort(np.diag(found.classification)), [0.7965, 0.8825, 0.9477], atol=0.003)


def test_frequency_weights_count_as_rows(values):
    weighted = estimated(PATTERNS, sample_weight=COUNTS, weight_type="frequency")
    assert_allclose(weighted.fit, values.fit, atol=0.005)
    assert_allclose(weighted.items["se"], values.items["se"], atol=0.001)


def test_sampling_weights_give_robust_errors_at_any_scale():
    weights = np.random.default_rng(0).lognormal(0, 0.7, len(SYMPTOMS))
    small, large = (estimated(SYMPTOMS, 1, weights * scale) for scale in (1, 1000))
    assert_allclose(small.fit, large.fit, rtol=1e-5)
    yes = SYMPTOMS.iloc[:, 0] == "Yes"
    offsets = weights * (yes - np.average(yes, weights=weights))
    assert large.items["se"][0] == pytest.approx(np.linalg.norm(offsets) / weights.sum(), 1e-3)


@pytest.mark.parametrize("covariance_type", ["diag", "tied_diag", "tied", "full"])
def test_far_profiles_get_the_errors_of_known_groups(covariance_type):
    table = np.random.default_rng(0).normal(0, 3, (400, 2)) + np.repeat([[0], [60]], [300, 100], 0)
    found = estimated(table, covariance_type=covariance_type)
    assert_allclose(
        found.items["estimate"][:2], [table[:300, 0].mean(), table[300:, 0].mean()], 1e-3
    )
    assert_allclose(found.items["se"], 3 / np.sqrt([300, 100, 300, 100]), rtol=0.15)
    assert_allclose(found.variances.query("column == other")["estimate"], 9, rtol=0.3)


def test_a_pair_that_the_classes_do_not_explain_has_the_largest_residual():
    flipped = np.random.default_rng(0).random(len(SYMPTOMS)) < 0.2
    coin = np.random.default_rng(1).random(len(SYMPTOMS)) < 0.5
    worst = estimated(SYMPTOMS.assign(a=coin, b=coin ^ flipped), 2).residuals.iloc[0]
    assert (worst["column"], worst["other"]) == ("a", "b")


def test_a_model_that_is_not_identified_has_no_errors():
    with pytest.warns(UserWarning, match="not identified"):
        found = estimated(VALUES, 3)
    assert found.items["se"].isna().all()
    assert "not identified" in repr(found)


def test_models_without_a_likelihood_get_what_applies():
    default = sfumato.WeightedKernelFCM(3, random_state=0).fit(SYMPTOMS)
    merged = sfumato.merge_clusters(LatentClass(3, n_init=2, random_state=0).fit(SYMPTOMS), [1, 2])
    for model in default, merged:
        found = sfumato.estimates(model, SYMPTOMS)
        assert found.fit.dropna().index.tolist() == ["entropy"]
        assert_allclose(found.shares["estimate"], model.predict_proba(SYMPTOMS).mean(axis=0), 1e-4)
        assert_allclose(found.items.groupby(["column", "cluster"])["estimate"].sum(), 1, 1e-4)
    with pytest.raises(ValueError, match="not probabilities"):
        sfumato.estimates(sfumato.FCM(2).fit(VALUES), VALUES)


def test_adjusted_and_sparse_models_say_what_they_lack():
    table = SYMPTOMS.assign(mode=["web", "phone"] * 300)
    adjusted = estimated(table, adjust_for="mode")
    assert np.isfinite(adjusted.fit["bic"])
    assert adjusted.items["se"].isna().all()
    assert "adjust_for" in repr(adjusted)
    counts = estimated(sparse.csr_array((SYMPTOMS == "Yes").to_numpy(float)))
    assert "sparse matrix" in repr(counts)


def test_anonymous_estimates_withhold_a_rare_answer():
    table = SYMPTOMS.assign(job=["Mayor"] * 6 + ["Nurse", "Clerk", "Cook"] * 198)
    model = LatentClass(2, n_init=2, keep=["job"], random_state=0).fit(table)
    assert "Mayor" in repr(sfumato.estimates(model, table))
    assert "Mayor" not in sfumato.estimates(model, table, anonymous=True).items.to_csv()


def test_a_notebook_shows_labels_as_text():
    table = VALUES.rename(columns={"A": "<script>"})
    assert "&lt;script&gt;" in estimated(table)._repr_html_()


def test_compare_chooses_by_bic_and_tests_each_number():
    model = LatentClass(n_init=4, random_state=0)
    comparison = sfumato.compare(SYMPTOMS, range(2, 5), model, n_bootstraps=19)
    summary = comparison.summary
    assert comparison.chosen == summary["bic"].idxmin() == 3
    fit = sfumato.estimates(comparison.models[3], SYMPTOMS).fit
    assert_allclose(summary.loc[3, fit.index].astype(float), fit)
    assert summary["blrt_p"].tolist()[:2] == [0.05, 0.05]
    assert summary["blrt_p"][4] > 0.05


def test_the_bootstrap_takes_numbers_and_missing_cells():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(150, 3)) + np.repeat([[0], [4]], 75, axis=0)
    table[rng.random(table.shape) < 0.1] = np.nan
    model = LatentClass(covariance_type="tied", n_init=3, random_state=0)
    p_values = sfumato.compare(table, [1, 2, 3], model, n_bootstraps=9).summary["blrt_p"]
    assert np.isnan(p_values[1])
    assert p_values[2] == 0.1 < p_values[3]


def test_simulated_tables_have_the_moments_of_the_model():
    table = sfumato.datasets.make_symptoms(400)[0].assign(team=list("abcd") * 100)
    family = LatentClass(2, counts=["Sick days"], n_init=2).fit(table).model_.family
    cells = _simulate(family, 40_000, np.random.default_rng(0))
    assert_allclose(cells.mean(axis=0), family.shares[0] @ family.prototypes[0], atol=0.02)
    features = family.space.features
    assert_allclose(features.by_column(cells)[:, features.nominal], 1)
    normal = family.is_normal
    assert_allclose(cells.var(axis=0)[normal], features.variance[normal], rtol=0.05)


@pytest.mark.parametrize(
    ("model", "weights", "message"),
    [(None, None, "for LatentClass"), (LatentClass(), np.linspace(1, 2, 216), "sampling weights")],
)
def test_the_bootstrap_refuses_what_it_cannot_simulate(model, weights, message):
    with pytest.raises(ValueError, match=message):
        sfumato.compare(VALUES, [1, 2], model, weights, n_bootstraps=9)


def test_a_rating_keeps_its_levels_beside_two_measurements():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 2))).assign(rating=rng.integers(1, 6, 300))
    found = estimated(table.rename(columns=str), 1).items.query("column == 'rating'")
    assert found["level"].tolist() == [1, 2, 3, 4, 5]


def test_clipped_outliers_are_noted():
    incomes = np.append(np.random.default_rng(0).normal(60_000, 9000, 599), 9_876_543)
    with pytest.warns(sfumato.ReadingWarning):
        assert "were clipped" in repr(estimated(SYMPTOMS.assign(income=incomes)))


def test_anonymous_figures_keep_their_errors_and_give_no_outlier_away():
    incomes = np.append(np.random.default_rng(0).normal(60_000, 9000, 599), 9_876_543)
    table = SYMPTOMS.assign(income=incomes)
    model = LatentClass(2, ignore=["income"], n_init=2, random_state=0).fit(table)
    plain, anonymous = (sfumato.estimates(model, table, anonymous=x) for x in (False, True))
    assert_allclose(anonymous.items["se"], plain.items["se"], atol=5e-4)
    assert sfumato.relate(model, table, outcomes="income").outcomes["se"].max() > 10_000
    related = sfumato.relate(model, table, outcomes="income", anonymous=True)
    assert related.outcomes["se"].max() < 1000


def test_relate_notes_missing_weights_and_needs_no_training_sizes():
    table = SYMPTOMS.assign(days=np.arange(600) % 17)
    model = LatentClass(2, ignore=["days"], n_init=2, random_state=0)
    model.fit(table, sample_weight=np.linspace(0.5, 2, 600))
    assert "fitted with weights" in repr(sfumato.relate(model, table, outcomes="days"))
    del model.training_sizes_  # as in a model file of format 1
    assert "fitted with weights" not in repr(sfumato.relate(model, table, outcomes="days"))
