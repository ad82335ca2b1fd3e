"""LatentClass's covariance types, variance bound, weights and identification."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.optimize import minimize
from sklearn.datasets import load_iris

import sfumato
from sfumato import LatentClass
from sfumato.datasets import make_categorical

IRIS = load_iris().data
ANSWERS = make_categorical(300, 6, 2, n_levels=2, fidelity=0.6).frame()
DATA = Path(os.environ.get("SFUMATO_DATA") or "/nonexistent") / "lca"


@pytest.mark.parametrize(
    ("covariance_type", "mclust", "n_parameters"),
    [
        ("tied_diag", -361.4255, 18),
        ("diag", -307.1776, 26),
        ("tied", -256.3540, 24),
        ("full", -180.1855, 44),
    ],
)
def test_the_four_models_reach_mclusts_likelihood(covariance_type, mclust, n_parameters, tmp_path):
    model = LatentClass(3, covariance_type=covariance_type, n_init=8, random_state=0).fit(IRIS)
    assert mclust - 0.05 < model.log_likelihood_ < mclust + 0.5
    assert model.n_parameters_ == n_parameters
    sfumato.save(model, tmp_path / "model.npz")
    assert_allclose(sfumato.load(tmp_path / "model.npz").predict_proba(IRIS), model.membership_)


@pytest.mark.skipif(not DATA.is_dir(), reason="needs SFUMATO_DATA")
@pytest.mark.parametrize(
    ("name", "k", "published"), [("carcinoma", 4, -289.2858), ("gss82", 4, -2746.621)]
)
def test_the_defaults_reach_the_published_likelihood(name, k, published):
    model = LatentClass(k, random_state=0).fit(pd.read_csv(DATA / f"{name}.csv"))
    assert model.log_likelihood_ == pytest.approx(published, abs=0.05)


def test_correlated_columns_with_gaps_are_at_their_maximum_likelihood():
    table = np.where(np.random.default_rng(0).random((60, 3)) < 0.25, np.nan, IRIS[50:110, :3])
    model = LatentClass(1, covariance_type="full", continuous="all", tol=1e-12).fit(table)
    seen = ~np.isnan(table)

    def loss(flat):
        root = np.zeros((3, 3))
        root[np.tril_indices(3)] = flat[3:]
        return -sum(
            stats.multivariate_normal.logpdf(
                table[(seen == has).all(axis=1)][:, has], flat[:3][has], root[has] @ root[has].T
            ).sum()
            for has in np.unique(seen[seen.any(axis=1)], axis=0)
        )

    best = minimize(loss, [6, 3, 4, 0.5, 0.1, 0.3, 0.5, 0, 0.4])
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-3)


@pytest.mark.parametrize("far", [20, 2000])
def test_close_profiles_beside_a_far_one_are_found(far):
    rng = np.random.default_rng(0)
    table = np.vstack([rng.normal(c, sd, (50, 4)) for c, sd in [(0, 0.3), (1, 0.3), (far, 1)]])
    model = LatentClass("auto", random_state=0).fit(table)
    assert_allclose(np.bincount(model.labels_), [50, 50, 50], atol=1)


@pytest.mark.parametrize("covariance_type", ["diag", "full"])
def test_a_class_of_tied_values_keeps_a_quarter_of_the_pooled_variance(covariance_type):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["x", "y"])
    table.loc[:99, "x"] = 9
    model = LatentClass(2, continuous="all", covariance_type=covariance_type, n_init=4)
    with pytest.warns(UserWarning, match="shrank on to tied values .* 'x'"):
        variances = model.set_params(random_state=0).fit(table).model_.family.variances[0, :, 0]
    assert variances.min() / variances.max() == pytest.approx(1 / 8, rel=0.1)


def test_ratings_can_be_taken_as_normal():
    table = pd.DataFrame(IRIS.round(), columns=["a1", "a2", "b", "c"])
    model = LatentClass(2, continuous=["a*"], covariance_type="tied_diag", random_state=0)
    assert model.fit(table).model_.family.is_normal.sum() == 2


@pytest.mark.parametrize(
    ("settings", "table", "message"),
    [
        ({"continuous": [0], "categorical": "all"}, ANSWERS, "continuous names .* unordered"),
        ({"continuous": [0], "counts": [0]}, IRIS.round(), "is in counts"),
        ({"covariance_type": "full"}, ANSWERS, 'continuous="all"'),
        ({"covariance_type": "VVV"}, IRIS, "'tied_diag'"),
        ({"continuous": "all"}, sparse.csr_array(IRIS.round()), "sparse"),
        ({"weight_type": "survey"}, IRIS, "'sampling'"),
    ],
)
def test_bad_settings_are_refused(settings, table, message):
    with pytest.raises(ValueError, match=message):
        LatentClass(2, **settings).fit(table)


def test_no_new_row_is_impossible():
    table = make_categorical(90, 8, 2, n_levels=2, fidelity=1).frame()
    assert LatentClass(2, random_state=0).fit(table).model_.family.prototypes.min() > 1e-6


@pytest.mark.parametrize(("n_columns", "k", "rank"), [(4, 4, 15), (4, 3, 13), (2, 2, 3)])
def test_a_model_that_the_table_cannot_identify_warns(n_columns, k, rank):
    with pytest.warns(UserWarning, match=f"not identified.* only {rank}"):
        LatentClass(k, n_init=1, tol=1e-4, random_state=0).fit(ANSWERS.iloc[:, :n_columns])


def test_an_identified_model_does_not_warn():
    with warnings.catch_warnings(action="error"):
        assert LatentClass(2, n_init=1, random_state=0).fit(ANSWERS.iloc[:, :3]).n_parameters_ == 7


def test_fit_indices_do_not_depend_on_the_scale_of_sampling_weights():
    weights = np.random.default_rng(0).integers(1, 5, len(ANSWERS))
    size = weights.sum() ** 2 / (weights**2).sum()

    def fit(weights, **settings):
        return LatentClass(2, random_state=0, **settings).fit(ANSWERS, sample_weight=weights)

    fractional = fit(weights / 7)
    assert fractional.bic_ == pytest.approx(13 * np.log(size) - 2 * fractional.log_likelihood_)
    for scale in 1, 2000:
        model = fit(scale * weights, weight_type="sampling")
        assert model.log_likelihood_ == pytest.approx(fractional.log_likelihood_, abs=0.01)
    with pytest.warns(UserWarning, match="look like population weights"):
        assert fit(2000 * weights).sample_size_ == 2000 * weights.sum()
    with warnings.catch_warnings(action="error"):
        assert fit(2000 * weights, weight_type="frequency").weight_type_ == "frequency"
