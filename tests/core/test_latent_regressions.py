"""`adjust_for` in `LatentClass`, against a likelihood that is written out in full."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import log_softmax, logsumexp
from sklearn.metrics import adjusted_rand_score

import sfumato
from sfumato.estimators.refit import encode_for_prediction

LEVELS, ITEMS = np.array(["blue", "green", "red"]), ["a", "b", "c", "d", "e"]


@pytest.fixture(scope="module")
def planted():
    """Two classes, mixed 80/20 in one mode and 20/80 in the other. Mode and age shift answers."""
    rng, n_rows = np.random.default_rng(0), 400
    mode, age = np.arange(n_rows) % 2, rng.integers(-15, 16, n_rows) / 10
    classes = (rng.random(n_rows) < 0.2 + 0.6 * mode).astype(int)
    logits = np.column_stack([classes - 0.5, mode - 0.5, age / 3]) @ rng.normal(0, 1.5, (3, 15))
    codes = (logits + rng.gumbel(size=logits.shape)).reshape(n_rows, 5, 3).argmax(axis=2)
    table = pd.DataFrame(LEVELS[codes], columns=ITEMS)
    table["score"] = 20 + 4 * classes - 6 * mode + age + rng.normal(size=n_rows)
    table["visits"] = rng.poisson(8 * np.exp(0.4 * classes - 0.7 * mode))
    table = table.mask(rng.random(table.shape) < 0.05)
    return table.assign(mode=np.array(["phone", "web"])[mode], age=age), classes


@pytest.fixture(scope="module")
def model(planted):
    parameters = {"counts": ["visits"], "n_init": 4, "random_state": 0}
    return sfumato.LatentClass(2, adjust_for=["mode", "age"], **parameters).fit(planted[0])


def log_joint(model, family, table):
    """(classes, rows) from the family's parameters."""
    terms = family.design.terms(encode_for_prediction(model, table).source)
    means, shifts = family.prototypes[0], terms @ family.effects[0]
    starts, in_units = family.space.features.starts, (means - family.zeros) / family.units
    logs = log_softmax(family.share_effects[0] @ np.insert(terms, 0, 1, axis=1).T, axis=0)
    for name, start in zip(table.columns[:7], starts, strict=False):
        cells, at = table[name], slice(start, start + 3)
        if name in ITEMS:
            by_level = log_softmax(np.log(means[:, None, at]) + shifts[:, at], axis=2)
            codes = pd.Index(model.columns_.vocabulary.levels(ITEMS.index(name))).get_indexer(cells)
            cell_logs = by_level[:, np.arange(len(table)), codes]
        elif name == "score":
            centre = in_units[:, start, None] + shifts[:, start] / family.units[start]
            deviation = np.sqrt(family.variances[0, :, start, None]) / family.units[start]
            cell_logs = stats.norm.logpdf(cells.to_numpy(), centre, deviation)
        else:
            rates = in_units[:, start, None] * np.exp(shifts[:, start])
            cell_logs = stats.poisson.logpmf(cells.to_numpy(), rates)
        logs += np.where(cells.notna(), cell_logs, 0)
    return logs


def test_classes_are_found_when_the_modes_have_unequal_mixes(model, planted):
    assert adjusted_rand_score(planted[1], model.labels_) > 0.9


def test_the_likelihood_and_the_posteriors_are_those_of_the_model(model, planted):
    logs = log_joint(model, model.model_.family, planted[0])
    assert model.log_likelihood_ == pytest.approx(logsumexp(logs, axis=0).sum(), abs=1e-4)
    np.testing.assert_allclose(model.membership_.T, np.exp(log_softmax(logs, axis=0)), atol=1e-6)
    n_free = 5 * 2 + 2
    assert model.n_parameters_ == 2 * (n_free + 1) + 1 + 2 * (n_free + 1)


@pytest.mark.parametrize("name", ["prototypes", "variances", "effects", "share_effects"])
def test_no_small_step_raises_the_likelihood(model, planted, name):
    family = model.model_.family
    values = getattr(family, name)
    step = 0.02 * values * np.random.default_rng(0).normal(size=values.shape)
    for moved in values + step, values - step:
        logs = log_joint(model, replace(family, **{name: moved}), planted[0])
        assert logsumexp(logs, axis=0).sum() < model.log_likelihood_ + 0.005


def test_a_saved_model_scores_rows_of_any_mode(model, planted, tmp_path):
    sfumato.save(model, tmp_path / "model")
    loaded, rows = sfumato.load(tmp_path / "model"), planted[0][:9]
    np.testing.assert_allclose(loaded.predict_proba(rows), model.membership_[:9], atol=1e-9)
    with pytest.warns(sfumato.UnseenLevelsWarning, match="no effect for 'mail'"):
        assert np.allclose(loaded.predict_proba(rows.assign(mode="mail")).sum(axis=1), 1)


def test_what_cannot_be_honoured_is_refused(planted):
    with pytest.raises(ValueError, match="does not work with covariance_type='full'"):
        sfumato.LatentClass(2, adjust_for="mode", covariance_type="full").fit(planted[0])
    with pytest.raises(ValueError, match="at most 60"):
        sfumato.LatentClass(2, adjust_for="town").fit(
            planted[0].assign(town=[f"t{row % 80}" for row in range(400)])
        )
    counts = sparse.csr_array(np.random.default_rng(0).poisson(1, (50, 8)))
    with pytest.raises(ValueError, match="on a sparse matrix"):
        sfumato.LatentClass(2, adjust_for=[0]).fit(counts)
