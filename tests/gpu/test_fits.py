"""Whole fits on the device against the same fits on the CPU."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs

import sfumato
from sfumato.columns.options import ColumnOptions
from sfumato.datasets import make_categorical, make_counts, make_survey
from sfumato.estimators.inputs import training_rows
from tests.core.routes import ROUTES, fitted_through

SHORT = {"max_iter": 2, "tol": 0, "random_state": 0}
BLOBS = make_blobs(120, 3, random_state=1)[0].astype(np.float32)


def survey():
    table = make_survey(100)[0]
    table["Weekly spend"] **= 3  # skewed, so that the default method bends it
    table.iloc[5, 1:] = np.nan
    return table


def assert_same_fit(model, X, on_gpu=None, sample_weight=None):
    expected = clone(model).fit(X, sample_weight=sample_weight)
    actual = clone(model).set_params(device="cuda")
    actual.fit(X if on_gpu is None else on_gpu, sample_weight=sample_weight)
    assert type(actual.membership_) is np.ndarray
    assert actual.membership_.dtype == expected.membership_.dtype
    assert_allclose(actual.membership_, expected.membership_, atol=1e-4)
    assert_array_equal(actual.labels_, expected.labels_)
    assert actual.objective_ == pytest.approx(expected.objective_, rel=1e-4)
    return actual, expected


@pytest.mark.parametrize(
    "model",
    [
        sfumato.FCM(3, **SHORT),
        sfumato.PFCM(3, **SHORT),
        sfumato.IntuitionisticFCM(3, **SHORT),
        sfumato.FuzzyKModes(3, **SHORT),
        sfumato.GustafsonKessel(3, **SHORT),
        sfumato.LatentClass(3, **SHORT),
        sfumato.IKFCM(3, **SHORT),
        sfumato.KernelFCM(3, **SHORT),
        sfumato.KernelFCM(3, kernel="poly", rank=8, **SHORT),
        sfumato.KernelFCM(3, kernel="tanimoto", rank=8, **SHORT),
        sfumato.KernelFCM(3, prototypes="input", **SHORT),
        sfumato.WeightedKernelFCM(3, kernel="rbf", smoothing=1, **SHORT),
    ],
    ids=lambda model: f"{type(model).__name__}-{getattr(model, 'kernel', '')}",
)
def test_every_method_gives_the_cpus_fit(gpu, model):
    actual, expected = assert_same_fit(model, BLOBS, sample_weight=np.linspace(0, 2, len(BLOBS)))
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-4)
    assert_allclose(actual.score_samples(BLOBS[:2]), expected.score_samples(BLOBS[:2]), atol=1e-4)
    for name in "cluster_typicality_", "hesitation_":
        assert_allclose(getattr(actual, name, 0), getattr(expected, name, 0), atol=1e-4)


@pytest.mark.parametrize("table", [survey(), make_counts(64, 60, 3, length=12, topical=0.7)[0]])
def test_the_default_method_gives_the_cpus_fit_and_predictions(gpu, table):
    actual, expected = assert_same_fit(sfumato.WeightedKernelFCM(3, **SHORT), table)
    assert_allclose(actual.predict_proba(table[:9]), expected.membership_[:9], atol=1e-4)
    assert_allclose(actual.score_samples(table[:9]), expected.score_samples(table[:9]), atol=1e-4)


@pytest.mark.parametrize("kind", ROUTES)
def test_each_probability_model_gives_the_cpus_results(gpu, kind):
    table, model = fitted_through(kind)
    expected = model.predict_proba(table[:48]), model.score(table[:48])
    model.set_params(device="cuda")
    assert_allclose(model.predict_proba(table[:48]), expected[0], atol=1e-3)
    assert model.score(table[:48]) == pytest.approx(expected[1], rel=1e-4)
    assert_same_fit(clone(model).set_params(device="cpu", max_iter=2), table)


def test_rows_that_do_not_fit_on_the_gpu_are_streamed(small_gpu):
    from sfumato.blocks.cuda.matrix import Streamed

    def stored(data):
        return [not isinstance(chunk.blocks[0], Streamed) for chunk in data.chunks]

    small_gpu(1800)
    data = training_rows(BLOBS, ColumnOptions(), None, "cuda")[1]
    assert stored(data) == [True, False]
    narrow = data.map(lambda rows: rows.with_values(rows.values[:, :2]))
    assert stored(narrow) == [True, False]
    assert_array_equal(
        narrow.collect(lambda rows: (rows.values,))[0],
        data.collect(lambda rows: (rows.values[:, :2],))[0],
    )
    assert_same_fit(sfumato.FCM(3, **SHORT), BLOBS)
    assert_same_fit(sfumato.WeightedKernelFCM(3, **SHORT), BLOBS)


def test_a_chunk_that_exhausts_the_gpu_is_halved(torch, gpu):
    def values_of(rows):
        if rows.n_rows > 300:
            raise torch.OutOfMemoryError
        return (rows.values,)

    table = np.random.default_rng(0).normal(size=(1001, 2))
    data = training_rows(table, ColumnOptions(), None, "cuda")[1]
    assert_allclose(data.collect(values_of)[0], table - table.mean(axis=0), atol=1e-12)
    mapped = data.map(lambda rows: rows.with_values(2 * values_of(rows)[0]))
    twice, once = mapped.collect(lambda rows: (rows.values, rows.source.values))
    assert len(mapped.chunks) == 4
    assert_array_equal(twice, 2 * once)
    assert_array_equal(once, data.collect(values_of)[0])


def test_too_few_distinct_rows_are_refused(gpu):
    with pytest.raises(ValueError, match="the 2 distinct rows"):
        sfumato.FCM(3, device="cuda").fit(np.tile(make_categorical(2, 5).table, (50, 1)))


def test_a_fitted_model_moves_to_a_machine_without_a_gpu(gpu, monkeypatch, tmp_path):
    model = sfumato.WeightedKernelFCM(3, device="cuda", **SHORT).fit(BLOBS)
    sfumato.save(model, tmp_path / "model.npz")
    pickled = pickle.dumps(model)
    assert b"torch" not in pickled
    monkeypatch.undo()
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.warns(UserWarning, match='now has device="cpu"'):
        unpickled = pickle.loads(pickled)
    for moved in unpickled, sfumato.load(tmp_path / "model.npz"):
        assert_allclose(moved.predict_proba(BLOBS), model.membership_, atol=1e-4)


@pytest.mark.parametrize("method", [sfumato.WeightedKernelFCM, sfumato.LatentClass])
def test_covariates_reach_the_device(gpu, method):
    table = np.column_stack([BLOBS, np.arange(len(BLOBS)) % 2])
    table[0, 0] = np.nan
    actual, expected = assert_same_fit(method(3, adjust_for=[3], n_init=2, **SHORT), table)
    assert_allclose(actual.score_samples(table), expected.score_samples(table), atol=1e-4)
