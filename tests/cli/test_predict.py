import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sfumato


def test_training_rows_get_their_training_results(run, fitted, survey):
    outcome = run("predict", fitted / "model.npz", survey)
    scored, trained = pd.read_csv(io.StringIO(outcome.out)), pd.read_csv(fitted / "memberships.csv")
    pd.testing.assert_frame_equal(scored, trained, atol=1e-4)
    assert outcome.err.startswith("Scored 600 rows.")


def test_one_row_saved_another_way_scores_the_same(run, fitted, survey):
    row = pd.read_csv(survey, dtype=str)[:1].iloc[:, ::-1].assign(extra="x")
    row = row.rename(columns=str.upper).map(lambda cell: str(cell).upper().replace(".", ","))
    row.to_csv("row.csv", sep=";", index=False, encoding="utf-16")
    facts = run("predict", fitted, "row.csv", "-o", "scored.parquet", "--json").json
    assert facts["unseen_levels"] == {}
    expected = pd.read_csv(fitted / "memberships.csv")[:1]
    assert np.allclose(pd.read_parquet("scored.parquet").astype(float), expected, atol=1e-4)


def test_unseen_levels_are_reported(run, fitted, next_month):
    outcome = run("predict", fitted, next_month, "-o", "scored.csv")
    assert "so missing or among the rare answers: Main transport: 'Scooter'" in outcome.out
    assert len(pd.read_csv("scored.csv")) == len(pd.read_csv(next_month))


def test_shifts_in_shares_are_reported(run, fitted, survey):
    trained = pd.read_csv(fitted / "memberships.csv")["cluster"]
    pd.read_csv(survey)[(trained != 2) | (trained.index % 5 == 0)].to_csv("few.csv", index=False)
    clusters = run("predict", fitted, "few.csv", "-o", "scored.csv", "--json").json["clusters"]
    assert [cluster["shifted"] for cluster in clusters] == [False, False, True, False]
    assert clusters[2]["training_share"] == pytest.approx(np.mean(trained == 2))
    assert "shrank" in run("predict", fitted, "few.csv", "-o", "scored.csv").out


def test_a_model_fitted_in_python(run):
    table = pd.DataFrame({0: ["07", "12"] * 5, 1: np.arange(10) % 2 * 3.5, 2: [True, False] * 5})
    model = sfumato.FCM(2, random_state=0).fit(table)
    sfumato.save(model, "model.npz")
    table.to_csv("rows.csv", index=False)
    outcome = run("predict", "model.npz", "rows.csv", "--header-rows", 1)
    assert pd.read_csv(io.StringIO(outcome.out))["cluster"].tolist() == model.labels_.tolist()
    assert "Note" not in outcome.err
    assert "Not seen" not in outcome.err


def test_bad_input(run, fitted, survey):
    pd.read_csv(survey).drop(columns="Area").to_csv("lacking.csv", index=False)
    Path("cut.npz").write_bytes((fitted / "model.npz").read_bytes()[:900])
    for words, message in [
        ((fitted, "lacking.csv", "-o", "out.csv"), "'Area'"),
        ((fitted, "lacking.csv", "-o", "lacking.csv"), "also an input"),
        ((fitted, survey, "-o", fitted / "model.npz"), "Cannot write"),
        ((fitted, survey, "--json"), "give -o FILE"),
        ((fitted, "absent.csv"), "absent.csv: No such file"),
        (("cut.npz", survey), "cut.npz is damaged"),
        ((survey, fitted), "not a sfumato model file"),
    ]:
        outcome = run("predict", *words)
        assert (outcome.code, outcome.out) == (1, "")
        assert message in outcome.err
    assert not Path("out.csv").exists()


def test_tracking_uses_the_weights(run):
    def wave(n_low, n_high, name="w"):
        weights = np.repeat([50 / n_low, 50 / n_high], [n_low, n_high])
        return pd.DataFrame({"x": np.repeat([0.5, 9.5], [n_low, n_high]), name: weights})

    def predict(table, *options):
        table.to_csv("later.csv", sep=";", decimal=",", index=False)
        return run("predict", "model.npz", "later.csv", "-o", "scored.csv", *options)

    model = sfumato.FCM(2, init=wave(1, 1), random_state=0).fit(wave(80, 120), sample_weight="w")
    sfumato.save(sfumato.name_clusters(model, ["Low", "High"]), "model.npz")
    for name, options in ("w", ()), ("other", ("--weight", "other")):
        facts = predict(wave(160, 40, name), "--json", *options).json
        assert (facts["weight"], facts["moved_columns"]) == (name, [])
        assert facts["effective_rows"] == pytest.approx(128)
        low = facts["clusters"][0]
        assert (low["name"], low["rows"], low["shifted"]) == ("Low", 160, False)
        assert [low["share"], low["training_share"]] == pytest.approx([0.5, 0.5])
    assert "x: mean 5 to 2.3" in predict(wave(160, 40).assign(w=1)).out
    for table, cause in (
        (wave(160, 40, "v"), "lacks the model's weight column 'w'"),
        (wave(160, 40).assign(w=-1), "holds -1"),
    ):
        outcome = predict(table)
        assert cause in outcome.err and "0  Low    160    80%          40%  grew" in outcome.out
    assert "no such column" in predict(wave(160, 40), "--weight", "absent").err


def test_a_model_of_version_1_tracks_by_its_counts(run):
    folder = Path(__file__).parents[1] / "files" / "version_1"
    files = folder / "weighted.npz", folder / "synthetic_rows.csv"
    facts = run("predict", *files, "-o", "scored.csv", "--json").json
    counts = sfumato.load(files[0]).training_counts_
    shares = [cluster["training_share"] for cluster in facts["clusters"]]
    assert shares == pytest.approx(counts / counts.sum()) and facts["moved_columns"] is None


def test_a_model_of_some_rows_is_not_compared_with_everyone(run):
    table = pd.DataFrame({"x": [0.5, 9.5] * 60 + [9.5] * 200, "area": ["N"] * 120 + ["S"] * 200})
    table.to_csv("all.csv", index=False)
    fit = "fit", "all.csv", "-k", 2, "--method", "fcm", "--no-report", "-o", "north"
    assert run(*fit, "--where", "area=N").code == 0
    predict = "predict", "north", "all.csv", "-o", "scored.csv"

    def shifted(*more):
        return {cluster["shifted"] for cluster in run(*predict, "--json", *more).json["clusters"]}

    assert shifted() == shifted("--where", "area=N") == shifted("--where", "x=9.5") == {False}
    assert shifted("--all-rows") == {True}
    told = run(*predict).out
    assert "chosen by 'area'" in told and "50%" not in told and "nan" not in told
