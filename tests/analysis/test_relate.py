import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sfumato
from benchmarks.three_step import ITEMS, one_draw, simulate
from sfumato.cli import main


def fit(table, weights=None, method="LatentClass"):
    settings = {"n_init": 3} if method == "LatentClass" else {}
    model = getattr(sfumato, method)(3, basis=ITEMS, random_state=0, **settings)
    return model.fit(table, sample_weight=weights)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table, classes, _ = simulate(rng, 3000, 0.8, False)
    likes_tea = rng.random(len(table)) < np.array([0.2, 0.5, 0.8])[classes]
    return table.assign(drink=np.where(likes_tea, "tea", "coffee"), noise=rng.normal(size=3000))


@pytest.fixture(scope="module")
def model(table):
    return fit(table)


def assert_same(first, second, tolerance=1e-6):
    for name in "covariates", "outcomes":
        figures = (
            getattr(found, name)[["estimate", "se"]].astype(float) for found in (first, second)
        )
        np.testing.assert_allclose(*figures, rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize("method", ["LatentClass", "WeightedKernelFCM"])
def test_the_gap_that_assigned_rows_understate_is_recovered(table, method):
    found = sfumato.relate(fit(table, method=method), table, outcomes=["y", "drink", "noise"])
    y, tea = found.outcomes.query("column == 'y'"), found.outcomes.query("level == 'tea'")
    assert np.ptp(y["estimate"]) == pytest.approx(2, abs=0.15) and np.ptp(y["assigned"]) < 1.75
    assert sorted(tea["estimate"]) == pytest.approx([0.2, 0.5, 0.8], abs=0.06)
    tests = found.tests.set_index("column")
    assert tests["df"].tolist() == [2, 2, 2]
    assert (tests["p_value"] < 0.001).to_dict() == {"y": True, "drink": True, "noise": False}


def test_slopes_are_recovered_against_any_reference(model, table):
    lowest = int(sfumato.relate(model, table, outcomes="y").outcomes["estimate"].argmin())
    found = sfumato.relate(model, table, ["x", "noise"], reference=lowest)
    slopes = found.covariates.query("term == 'x'")
    assert sorted(slopes["estimate"]) == pytest.approx([0.5, 1], abs=0.15)
    np.testing.assert_allclose(np.log(slopes["odds_ratio"]), slopes["estimate"])
    other = sfumato.relate(model, table, ["x", "noise"], reference=(lowest + 1) % 3)
    np.testing.assert_allclose(found.tests["wald"], other.tests["wald"], rtol=1e-4)


def test_tempering_saving_and_the_scale_of_weights_change_nothing(model, table, tmp_path):
    weights = np.random.default_rng(1).uniform(0.5, 2, len(table))
    expected = sfumato.relate(model, table, "x", "y", sample_weight=weights)
    sfumato.save(model, tmp_path / "model.npz")
    loaded = sfumato.load(tmp_path / "model.npz")
    loaded.model_ = replace(loaded.model_, family=loaded.model_.family.tempered(1.5))
    assert_same(sfumato.relate(loaded, table, "x", "y", sample_weight=weights * 1234.5), expected)


def test_whole_weights_count_as_rows(model, table):
    some, repeats = table[:1000], np.arange(1000) % 4
    repeated = sfumato.relate(model, some.loc[some.index.repeat(repeats)], "x", "y")
    assert_same(sfumato.relate(model, some, "x", "y", sample_weight=repeats), repeated, 0.01)


def test_columns_that_the_model_never_saw_and_blanks(model, table):
    later = table.assign(z=table["y"].mask(table.index % 3 == 0), pot=table["drink"])
    found = sfumato.relate(model, later, ["z", "pot"], ["z", "pot"])
    assert found.tests["rows"].tolist() == [2000, 2000, 2000, 3000]
    assert "pot = tea (vs coffee)" in repr(found) and "1,000 rows with a blank" in repr(found)
    described = sfumato.relate(model, table, outcomes="drink").outcomes["estimate"]
    np.testing.assert_allclose(found.outcomes.query("column == 'pot'")["estimate"], described)


def test_arrays_and_partitions_agree_with_frames(model, table):
    expected, array = sfumato.relate(model, table, "x", "y"), table.iloc[:, :8].to_numpy()
    for role in {"basis": range(6)}, {"ignore": [6, 7]}:
        of_array = sfumato.LatentClass(3, n_init=3, random_state=0, **role).fit(array)
        assert_same(sfumato.relate(of_array, array, 6, 7), expected, 0.01)
    lazy = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=3)
    assert_same(sfumato.relate(model, lazy, "x", "y"), expected, 0.01)


def test_a_level_that_a_class_lacks_has_no_odds_ratio(model, table):
    sure = model.membership_[:, 0] > 0.9
    found = sfumato.relate(model, table.assign(club=np.where(sure, "yes", "no")), ["club", "noise"])
    estimates = found.covariates.set_index("term")["estimate"]
    assert estimates["club = yes (vs no)"].isna().all() and estimates["noise"].notna().all()
    assert "No finite odds ratio" in found.notes[0]


def test_anonymous_results_name_no_rare_level_and_rest_on_ten_rows(model, table):
    later = table.assign(town=np.where(table.index < 4, "Tiny", table["drink"]), z=table["y"][:15])
    assert "Tiny" in repr(sfumato.relate(model, later, "town", "town"))
    found = sfumato.relate(model, later, "town", ["town", "z"], anonymous=True)
    assert "Tiny" not in repr(found) and set(found.outcomes["column"]) == {"town"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "at least one column"),
        ({"outcomes": "a"}, "on which the clusters were made"),
        ({"covariates": "nois"}, "Did you mean 'noise'"),
        ({"covariates": ["x", "twice"]}, "'twice' follows from"),
        ({"outcomes": "same"}, "one value"),
        ({"outcomes": "label"}, "limit is 50"),
        ({"outcomes": "y", "reference": 3}, "from 0 to 2"),
    ],
)
def test_bad_requests_are_refused(model, table, arguments, message):
    labels = [f"L{row % 60}" for row in range(len(table))]
    with pytest.raises(ValueError, match=message):
        sfumato.relate(model, table.assign(twice=2 * table["x"], same=1, label=labels), **arguments)


def test_labels_stay_text_in_a_notebook(model, table):
    later = table.assign(**{"<b>": table["drink"].replace("tea", "<script>")})
    html = sfumato.relate(model, later, "<b>", "<b>")._repr_html_()
    assert "&lt;b&gt; = &lt;script&gt;" in html and "<script>" not in html


def test_fuzzy_memberships_are_refused(table):
    with pytest.raises(ValueError, match="not probabilities"):
        sfumato.relate(fit(table, method="FCM"), table, outcomes="y")


def test_the_command_keeps_related_columns_out_of_the_basis(table, tmp_path, capsys):
    table[[*ITEMS, "x", "y"]].to_csv(tmp_path / "data.csv", index=False)
    words = ["fit", str(tmp_path / "data.csv"), "-o", str(tmp_path), "-k", "3", "--no-report"]
    words += ["--covariate", "x", "--outcome", "y", "--json", "--method"]
    assert main([*words, "fcm"]) == 1
    assert main([*words, "lca"]) == 0
    outcomes = json.loads(capsys.readouterr().out)["relations"]["outcomes"]
    assert np.ptp([row["estimate"] for row in outcomes]) == pytest.approx(2, abs=0.15)


def test_the_workbook_has_them_and_a_failure_keeps_the_fit(table, tmp_path, capsys):
    table[:600].assign(twice=2 * table["x"]).to_csv(tmp_path / "data.csv", index=False)
    words = ["fit", str(tmp_path / "data.csv"), "-o", str(tmp_path), "-k", "2", "--ignore", "noise"]
    words += ["--covariate", "x", "--outcome", "y", "--outcome", "drink"]
    assert main([*words, "--covariate", "twice", "--no-report"]) == 0
    assert "'twice' follows from" in capsys.readouterr().err
    assert sfumato.load(tmp_path / "model.npz").basis == ITEMS
    assert main([*words, "--ignore", "twice"]) == 0
    assert main(["name", str(tmp_path), "Low", "High"]) == 0
    rows = pd.read_excel(tmp_path / "tables.xlsx", "Relations", header=None).to_numpy().tolist()
    assert ["x", "High", "Low"] in [row[:3] for row in rows]


def test_the_means_are_those_of_stepmix(shared_data):
    election = pd.read_csv(shared_data / "surveys" / "election.csv")
    election = election[[*election.columns[:12], "PARTY"]].dropna()
    model = sfumato.LatentClass(3, ignore="PARTY", smoothing=0, random_state=0).fit(election)
    means = sfumato.relate(model, election, outcomes="PARTY").outcomes["estimate"]
    assert sorted(means) == pytest.approx([2.0833, 4.1017, 5.4251], abs=0.005)


@pytest.mark.slow
def test_intervals_cover_at_an_entropy_of_two_thirds():
    draws = [row for seed in range(80) for row in one_draw("LatentClass", seed, 1000, 0.8, True)]
    covers = [abs(error) < 1.96 * se for _, error, se in draws if np.isfinite(se)]
    assert 0.92 < np.mean(covers) < 0.98
