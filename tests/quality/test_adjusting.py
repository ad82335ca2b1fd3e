"""`adjust_for` in the default method, and the verdict on clusters that follow a batch."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import sfumato
from sfumato import report
from sfumato.analysis.describe.nuisances import followed_nuisance
from sfumato.report.verdicts import answers, headline

UNEQUAL = [[6, 3, 1], [1, 3, 6]]


def embedding(mixes=UNEQUAL, sizes=(200, 200), seed=0):
    """Types about 8 deviations apart, in batches that lie farther apart."""
    rng, mixes = np.random.default_rng(seed), np.array(mixes) / np.sum(mixes, 1, keepdims=True)
    batches = np.arange(len(sizes)).repeat(sizes)
    types = np.array([rng.choice(mixes.shape[1], p=mixes[batch]) for batch in batches])
    centres, shifts = (rng.normal(size=(size, 20)) for size in mixes.shape[::-1])
    points = 1.3 * centres[types] + 2 * shifts[batches] + rng.normal(size=(len(types), 20))
    return pd.DataFrame(points).add_prefix("x").assign(batch=np.array([*"ABC"])[batches]), types


def fit(table, k=3, adjust_for="batch", **parameters):
    model = sfumato.WeightedKernelFCM(k, adjust_for=adjust_for, random_state=0, **parameters)
    return model.fit(table)


def cells_of(counts, batches):
    obs = pd.DataFrame({"batch": np.asarray(batches)}, map(str, range(len(batches))))
    return pytest.importorskip("anndata").AnnData(sparse.csr_matrix(counts), obs)


@pytest.fixture(scope="module")
def fitted():
    table, types = embedding()
    return fit(table), table, types


@pytest.mark.parametrize(
    "mixes", [UNEQUAL, [[9, 1], [1, 9]], [[1, 1, 1, 0], [1, 1, 1, 1]], [[1, 1, 1, 0], [1, 1, 0, 1]]]
)
def test_types_are_found_whatever_the_batches_mixes(mixes):
    table, types = embedding(mixes)
    assert adjusted_rand_score(types, fit(table, len(mixes[0])).labels_) > 0.97


def test_counts_are_adjusted_for_a_column_of_obs(tmp_path):
    table, types = sfumato.datasets.make_batches(400, 300)
    cells = cells_of(table.iloc[:, 1:].to_numpy(), table["batch"])
    assert adjusted_rand_score(types, fit(cells, 4, None).labels_) < 0.8
    model = fit(cells, 4)
    assert adjusted_rand_score(types, model.labels_) > 0.97
    sfumato.save(model, tmp_path / "model")
    scored = sfumato.load(tmp_path / "model").predict_proba(cells[:5])
    np.testing.assert_allclose(scored, model.membership_[:5], atol=1e-5)


def test_a_number_is_taken_out_of_a_table_with_blanks():
    table, types = embedding([[1, 1, 1]], [400])
    rng = np.random.default_rng(1)
    age = rng.uniform(20, 80, 400)
    table = table.drop(columns="batch") + np.outer(age, rng.normal(0, 0.2, 20))
    table = table.mask(rng.random(table.shape) < 0.1).assign(age=age)
    assert adjusted_rand_score(types, fit(table, adjust_for="age").labels_) > 0.95


def test_the_number_is_chosen_without_matching_each_batchs_largest_type():
    table, _ = embedding([[9, 1], [1, 9]], (500, 500))
    assert fit(table, "auto").n_clusters_ == 2


def test_noise_in_batches_has_no_structure():
    table, _ = embedding([[1], [1]])
    with pytest.warns(sfumato.NoStructureWarning):
        assert fit(table, "auto").n_clusters_ == 1


def test_a_saved_model_scores_each_row_alone(fitted, tmp_path):
    model, table, _ = fitted
    sfumato.save(model, tmp_path / "model")
    loaded, row = sfumato.load(tmp_path / "model"), table.iloc[[7], ::-1]
    np.testing.assert_allclose(loaded.predict_proba(row), model.membership_[[7]], atol=1e-9)
    np.testing.assert_allclose(loaded.score_samples(row), model.score_samples(table)[7])


def test_an_unseen_batch_is_scored_as_a_blank_one_and_reported(fitted):
    model, table, _ = fitted
    with pytest.warns(sfumato.UnseenLevelsWarning, match="no effect for 'C' in 'batch'"):
        unseen = model.predict_proba(table.assign(batch="C"))
    np.testing.assert_array_equal(unseen, model.predict_proba(table.assign(batch=None)))
    with pytest.raises(ValueError, match="lack 'batch'"):
        model.predict(table.drop(columns="batch"))


def test_the_rows_of_a_small_batch_are_as_typical_as_the_others():
    table, _ = embedding(sizes=(360, 40))
    typicality = fit(table).score_samples(table)
    assert typicality[360:].mean() == pytest.approx(typicality[:360].mean(), abs=0.03)


def test_partitions_agree_with_memory(fitted):
    model, table, _ = fitted
    labels = np.asarray(fit(dd.from_pandas(table, npartitions=3)).labels_)
    assert adjusted_rand_score(model.labels_, labels) > 0.99


@pytest.mark.parametrize(
    ("adjust_for", "parameters", "message"),
    [
        ("btach", {}, "Did you mean 'batch'"),
        ("all", {}, "names of some columns"),
        ("empty", {}, "blank in every row"),
        ("name", {}, "too many"),
        ("batch", {"kernel": "rbf"}, "does not work with kernel='rbf'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(fitted, adjust_for, parameters, message):
    table = fitted[1].assign(empty=np.nan, name=[f"n{row}" for row in range(400)])
    with pytest.raises(ValueError, match=message):
        fit(table, 3, adjust_for, **parameters)


def test_the_verdict_on_clusters_that_follow_a_batch_is_not_green():
    table, _ = embedding([[1, 1], [1, 1]], (100, 100))
    findings = report.examine(fit(table, 2, None), table, anonymous=True)
    first = answers(findings)[0]
    assert first.tone == "mixed"
    assert "--adjust-for" in first.sentence
    assert headline(findings) == "2 clusters that largely follow “batch”"
    assert findings.to_dict()["follows_column"] == "batch"


@pytest.mark.slow
def test_the_report_says_what_was_taken_out(fitted):
    findings = report.examine(*fitted[:2])
    assert findings.nuisance is None
    assert "Adjusted for batch." in report.render_html(findings)


@pytest.mark.parametrize(
    ("name", "values", "is_followed"),
    [
        ("Survey mode", ["web", "phone", "phone"], True),
        ("site", [1, 2, 3], True),
        ("seq_batch", [0, 1, 1], True),
        ("diagnosis", ["a", "b", "c"], False),
        ("site", ["a", "a", "a"], False),
    ],
)
def test_a_nuisance_is_known_by_its_name(fitted, name, values, is_followed):
    table, types = fitted[1].assign(**{name: np.array(values)[fitted[2]]}), fitted[2]
    model = fit(table, basis=[f"x{column}" for column in range(20)])
    assert adjusted_rand_score(types, model.labels_) > 0.97
    nuisance = followed_nuisance(sfumato.describe(model, table), ["batch"])
    assert (nuisance and nuisance.column) == (name if is_followed else None)


@pytest.mark.slow
def test_cell_lines_are_found_across_protocols(shared_data):
    stem = shared_data / "cells" / "mixology"
    batches, lines = (
        stem.with_suffix(f".{name}.txt").read_text().splitlines() for name in ("batch", "labels")
    )
    cells = cells_of(sparse.load_npz(f"{stem}.npz"), batches)
    assert adjusted_rand_score(lines, fit(cells).labels_) >= 0.95


@pytest.mark.parametrize("seed", range(2))
def test_adjusted_noise_in_counts_has_no_structure(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.poisson(rng.lognormal(0, 1, 400) / 2, (200, 400))).add_prefix("g")
    table["batch"] = rng.choice(["a", "b"], 200)
    with pytest.warns(sfumato.NoStructureWarning):
        assert sfumato.WeightedKernelFCM(adjust_for="batch").fit(table).n_clusters_ == 1
