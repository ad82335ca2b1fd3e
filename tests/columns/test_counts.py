"""Counts give one answer, whatever their storage and unit. Other numbers are no counts."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import sfumato
from sfumato.columns.pipeline import encode, learn

RNG = np.random.default_rng(0)
SHAPE = 120, 600


def counts(n_columns=600, depth=900, least=1):
    rng = np.random.default_rng(1)
    topics = rng.dirichlet(np.full(n_columns, 0.1), 3)
    table = rng.poisson(topics[np.arange(120) % 3] * rng.uniform(0.5, 2, (120, 1)) * depth)
    return (table * (table >= least))[:, (table >= least).any(axis=0)]


def shares(table, total=1):
    return total * table / table.sum(axis=1, keepdims=True)


def read_by(method, table):
    return learn(table, method().column_options())


FORMS = {
    "dense": np.asarray,
    "frame": pd.DataFrame,
    "shares": shares,
    "sparse percentages": lambda table: csr_array(shares(table, 100).astype(np.float32)),
    "per million, then filtered": lambda table: table * 1e6 / (table.sum(1)[:, None] + 37),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("table", [counts(), counts(2000, 60), counts(300, 9000, least=5)])
def test_counts_are_encoded_alike_in_any_form(form, table):
    expected = read_by(sfumato.WeightedKernelFCM, csr_array(table))[1].toarray()
    columns, rows = read_by(sfumato.WeightedKernelFCM, FORMS[form](table))
    assert columns.scale == "tfidf"
    assert np.allclose(rows.toarray(), expected, atol=1e-5)
    assert np.allclose(encode(columns, FORMS[form](table)[:1])[0].toarray(), expected[0], atol=1e-5)


def test_rounded_percentages_and_a_saved_model_give_the_same_clusters(tmp_path):
    table = shares(counts(), 100).round(2)
    model = sfumato.WeightedKernelFCM(3, random_state=0).fit(table)
    assert model.scale_ == "tfidf" and len(set(zip(model.labels_, np.arange(120) % 3))) == 3  # noqa: B905
    sfumato.save(model, tmp_path / "model.npz")
    loaded = sfumato.load(tmp_path / "model.npz")
    assert np.array_equal(loaded.predict_proba(table), model.predict_proba(table))


NO_COUNTS = {
    "ratings": RNG.integers(1, 6, SHAPE) * (RNG.random(SHAPE) < 0.3),
    "pixels": (RNG.normal(-150, 220, SHAPE)).clip(0, 255).round(),
    "genotypes": RNG.binomial(2, RNG.uniform(0.02, 0.4, 600), SHAPE),
}


@pytest.mark.parametrize("store", [np.asarray, csr_array])
@pytest.mark.parametrize("kind", NO_COUNTS)
def test_values_on_a_scale_are_no_counts_in_any_storage(kind, store):
    columns, rows = read_by(sfumato.WeightedKernelFCM, store(NO_COUNTS[kind]))
    assert columns.scale == "standard"
    assert np.allclose(encode(columns, store(NO_COUNTS[kind]))[0].toarray(), rows.toarray())
    assert read_by(sfumato.FCM, store(NO_COUNTS[kind]))[0].scale is None


@pytest.mark.parametrize(
    "table",
    [
        shares(RNG.poisson(RNG.lognormal(0, 1.5, 8), (120, 8)) + np.eye(1, 8)),
        RNG.random((120, 200)) < 0.05,
        RNG.integers(1, 6, SHAPE) * (RNG.random(SHAPE) < 0.05),
        RNG.lognormal(3, 1.5, SHAPE).round() + 1,
        np.column_stack([RNG.random((120, 150)) < 0.3, RNG.integers(18, 80, 120)]),
        np.column_stack([RNG.geometric(0.5, (120, 150)).clip(1, 5) - 1, RNG.integers(18, 80, 120)]),
    ],
    ids=["budget shares", "boxes", "seldom rated", "intensities", "boxes, age", "symptoms, age"],
)
def test_other_dense_numbers_are_no_counts(table):
    assert read_by(sfumato.WeightedKernelFCM, table)[0].scale == "standard"


@pytest.mark.parametrize("method", [sfumato.FCM, sfumato.KernelFCM, sfumato.PFCM])
def test_textbook_methods_take_tfidf_for_sparse_counts_only(method):
    assert read_by(method, csr_array(counts()))[0].scale == "tfidf"
    assert read_by(method, counts())[0].scale is None
    assert read_by(method, csr_array(counts() * RNG.random(counts().shape)))[0].scale is None


@pytest.mark.parametrize("rate", [0.05, 0.12, 0.3, 1, 3])
@pytest.mark.parametrize("shape", [(30, 50), (250, 600)])
def test_counts_at_one_even_rate_are_not_taken_for_a_scale(rate, shape):
    table = csr_array(np.random.default_rng(0).poisson(rate, shape))
    assert read_by(sfumato.WeightedKernelFCM, table)[0].scale == "tfidf"


@pytest.mark.parametrize("n_columns", [95, 100, 240])
def test_amounts_keep_their_size_in_any_number_of_columns(n_columns):
    rng = np.random.default_rng(3)
    classes = rng.integers(2, size=300)
    amounts = rng.gamma(1, 6 + 14 * classes[:, None], (300, n_columns)).round()
    amounts *= rng.random(amounts.shape) < 0.6
    model = sfumato.WeightedKernelFCM(2, random_state=0).fit(amounts)
    assert sfumato.metrics.matched_errors(classes, model.labels_) == 0


@pytest.mark.parametrize("form", [np.asarray, csr_array, shares])
def test_counts_that_differ_in_their_commonest_columns_take_the_roots_of_shares(form, tmp_path):
    rng, classes = np.random.default_rng(3), np.arange(200) % 2
    profiles = np.tile(1 / np.arange(1, 401) ** 1.3, (2, 1))
    profiles[1, :4] = profiles[0, 3::-1]
    mixes = [rng.dirichlet(80 * profile / profile.sum()) for profile in profiles[classes]]
    table = rng.multinomial(rng.integers(500, 8000, 200), mixes)
    table = table[:, table.any(axis=0)]
    columns, rows = read_by(sfumato.WeightedKernelFCM, form(table))
    assert columns.scale == "hellinger"
    assert np.allclose(rows.toarray(), np.sqrt(shares(table))[:, columns.used], atol=1e-5)
    model = sfumato.WeightedKernelFCM(2, random_state=0).fit(form(table))
    assert sfumato.metrics.matched_errors(classes, model.labels_) <= 2
    sfumato.save(model, tmp_path / "model.npz")
    loaded = sfumato.load(tmp_path / "model.npz")
    assert np.allclose(loaded.predict_proba(form(table)), model.membership_, atol=1e-5)
