import errno
import io
import os
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import sfumato
from sfumato.cli import fit as fitting
from sfumato.cli.arguments import ESTIMATORS
from sfumato.cli.folder import default_folder
from sfumato.columns import evidence, pipeline
from sfumato.datasets import make_categorical, make_counts, make_survey

SEGMENTS = make_survey(600, random_state=0)[1]
QUICK = "-k", 2, "--method", "fcm", "--no-report", "-o", "out"


def memberships(folder="out", **options):
    return pd.read_csv(Path(folder) / "memberships.csv", **options)


def small_table(**columns):
    group = np.arange(40) % 2
    table = pd.DataFrame({"a": np.array(["x", "y"])[group], "b": group * 5 + np.arange(40) % 3})
    table.assign(**columns).to_csv("in.csv", index=False)
    return "in.csv"


def test_the_file_is_all_it_needs(run, survey):
    outcome = run("fit", survey)
    assert (outcome.code, outcome.err) == (0, "")
    assert outcome.out.startswith("4 clusters from 600 rows and 14 columns.")
    assert "Left out (identifier): Respondent ID" in outcome.out
    assert "Weightiest columns" in outcome.out
    folder = Path("synthetic_survey-clusters")
    assert sorted(os.listdir(folder)) == [
        "findings.json",
        "memberships.csv",
        "model.npz",
        "report.html",
        "sfumato-options.json",
        "tables.xlsx",
    ]
    assert "sfumato fit" in (folder / "report.html").read_text("utf-8")
    assert adjusted_rand_score(SEGMENTS, memberships(folder)["cluster"]) > 0.8


def test_result_table(fitted):
    result = memberships(fitted)
    shares = [f"membership_{cluster}" for cluster in range(4)]
    assert list(result) == ["Respondent ID", "cluster", *shares, "typicality"]
    assert result["Respondent ID"].tolist() == list(range(1001, 1601))
    assert np.allclose(result[shares].sum(axis=1), 1, atol=1e-5)
    assert (result[shares].to_numpy().argmax(axis=1) == result["cluster"]).all()


def test_repeatable_from_standard_input_with_any_threads(run, survey, fitted, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(survey.read_bytes())))
    assert run("fit", "-", "-k", 4, "--no-report", "--jobs", 1).code == 0
    assert memberships("sfumato-clusters").equals(memberships(fitted))


@pytest.mark.parametrize("method", ESTIMATORS)
def test_every_method(run, survey, method):
    facts = run("fit", survey, "-k", 4, "--method", method, "-o", "out", "--json").json
    assert facts["method"] == ESTIMATORS[method]
    assert facts["left_out"] == {"Respondent ID": "identifier", "Weight": "likely a survey weight"}
    assert [c["rows"] for c in facts["clusters"]] == np.bincount(memberships()["cluster"]).tolist()
    assert adjusted_rand_score(SEGMENTS, memberships()["cluster"]) > 0.5
    assert type(sfumato.load(facts["files"]["model"])).__name__ == ESTIMATORS[method]


def test_settings_reach_the_estimator(run):
    settings = "--method", "kernel", "-m", 1.5, "--set", "kernel=poly", "--set", "scale=none"
    assert run("fit", small_table(), *QUICK, *settings, "--seed", 7).code == 0
    model = sfumato.load("out/model.npz")
    assert (model.m, model.kernel, model.scale, model.random_state) == (1.5, "poly", None, 7)


def test_ids_reach_the_result_as_typed_and_comments_do_not(run):
    columns = {
        "code": [f"{n:04}" for n in range(40)],
        "cluster": [f"{'Aa'[n % 2]}b{n // 2}" for n in range(40)],
        "visit": ["1.10", "=1+1"] * 20,
        "comment": [f"{n}: " + "a long and private remark " * 4 for n in range(40)],
        "when": pd.date_range("2024-01-01", periods=40, freq="h"),
    }
    assert run("fit", small_table(**columns), *QUICK, "--id", "visit", "--ignore", "code").code == 0
    result = memberships(dtype=str)
    assert list(result)[:4] == ["code", "cluster_2", "visit", "cluster"]
    assert result["code"].tolist() == columns["code"]
    assert result["cluster_2"].tolist() == columns["cluster"]
    assert result["visit"][:2].tolist() == ["1.10", "'=1+1"]


def test_an_ignored_column_cannot_stop_the_run(run):
    data = small_table(day=["01/02/2024", "03/04/2024"] * 20)
    assert "--date-order" in run("fit", data, *QUICK).err
    assert run("fit", data, *QUICK, "--ignore", "DAY").code == 0


def test_weights(run):
    weights = np.arange(40) % 5
    facts = run("fit", small_table(w=weights), *QUICK, "--weight", "w", "--json").json
    assert facts["left_out"] == {"w": "row weights"}
    table = sfumato.read_table("in.csv")[["a", "b"]]
    expected = sfumato.FCM(2, random_state=0).fit(table, sample_weight=weights).membership_
    assert np.allclose(memberships()["membership_0"], expected[:, 0], atol=1e-6)


def test_a_row_without_a_weight(run):
    outcome = run("fit", small_table(w=[1, None] * 20), *QUICK, "--weight", "w")
    assert "'w' holds no number in data row 2" in outcome.err


def test_sparse_matrix_with_terms(run):
    counts, topics = make_counts(200, 150, 3, topical=0.9)
    sparse.save_npz("counts.npz", counts)
    Path("terms.txt").write_text("\n".join(f"word{n}" for n in range(150)))
    outcome = run("fit", "counts.npz", "-k", 3, "--terms", "terms.txt", "-o", "out")
    assert "word" in outcome.out
    assert adjusted_rand_score(topics, memberships()["cluster"]) > 0.8
    assert run("predict", "out", "counts.npz", "-o", "again.csv").code == 0
    assert pd.read_csv("again.csv")["cluster"].equals(memberships()["cluster"])


def test_array_columns_go_by_position(run):
    np.save("codes.npy", make_categorical(60, 8, 2)[0])
    assert run("fit", "codes.npy", *QUICK, "--categorical", "all", "--ignore", 7).code == 0
    model = sfumato.load("out/model.npz")
    assert (model.categorical, model.ignore) == ("all", [7])
    assert "positions, here 0 to 7" in run("fit", "codes.npy", *QUICK, "--ignore", "age").err


def test_a_collapse_is_a_warning_on_standard_error(run, survey):
    outcome = run("fit", survey, *QUICK, "-m", 9)
    assert outcome.code == 0
    assert outcome.err.startswith("Warning: The fit collapsed")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-k", "three"], "-k is 'three'"),
        (["-k", 0], "n_clusters=0"),
        (["-k", 30], "6 distinct rows"),
        (["-m", 1], "m=1 is not valid"),
        (["--ignore", "bb"], "'bb', but there is no such column. Did you mean 'b'?"),
        (["--ignore", "*"], "left to cluster on"),
        (["--set", "kernal=rbf"], "no setting 'kernal'"),
        (["--set", "kernel"], "NAME=VALUE"),
        (["--ordinal", "a"], "size=small,medium,large"),
        (["--weight", "a"], "'a': numbers are expected"),
        (["--device", "tpu"], "device='tpu'"),
        (["-o", "in.csv"], "needs a folder"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(run, words, message):
    outcome = run("fit", small_table(), *QUICK, *words)
    assert (outcome.code, outcome.out) == (1, "")
    assert message in outcome.err
    assert outcome.err.count("\n") == 1
    assert os.listdir() == ["in.csv"]


def test_a_stale_report_is_taken_away(run):
    os.mkdir("out")
    Path("out/report.html").touch()
    run("fit", small_table(), *QUICK)
    assert sorted(os.listdir("out")) == ["memberships.csv", "model.npz", "sfumato-options.json"]


def test_the_input_is_never_overwritten(run):
    os.mkdir("out")
    os.rename(small_table(), "out/memberships.csv")
    assert "also an input" in run("fit", "out/memberships.csv", *QUICK).err
    assert list(memberships()) == ["a", "b"]


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (KeyboardInterrupt(), 130, ""),
        (OSError(errno.ENOSPC, "No space left on device"), 1, "No space left"),
        (RuntimeError("surprise"), 1, "Unexpected RuntimeError: surprise"),
    ],
)
def test_a_failure_while_writing_keeps_all_earlier_results(run, monkeypatch, error, code, message):
    def fail(model, file):
        raise error

    run("fit", small_table(), *QUICK)
    earlier = {path: path.read_bytes() for path in Path("out").iterdir()}
    monkeypatch.setattr(fitting, "write_model", fail)
    outcome = run("fit", "in.csv", *QUICK, "-k", 3)
    assert outcome.code == code
    assert message in outcome.err
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == earlier


@pytest.mark.parametrize("method", ESTIMATORS)
def test_the_table_is_parsed_and_encoded_once(run, survey, monkeypatch, method):
    calls = Counter()

    def count(module, name):
        def counting(*arguments):
            calls[name] += 1
            return original(*arguments)

        original = getattr(module, name)
        monkeypatch.setattr(module, name, counting)

    count(evidence, "pack_rows"), count(pipeline, "pack_rows"), count(pipeline, "encode_packed")
    assert run("fit", survey, "-k", 4, "--method", method, "-o", "out").code == 0
    assert os.path.exists("out/report.html")
    assert calls == {"pack_rows": 1, "encode_packed": 1}


def test_the_result_says_where_each_row_was_if_rows_were_skipped(run):
    lines = ["Survey of May", "", "a,b", *(f"{row % 7},{row % 2 * 9}" for row in range(40))]
    lines[8] = lines[20] = lines[21] = ","
    Path("in.csv").write_text("\n".join(lines))
    places = [number for number in range(4, 44) if number not in (9, 21, 22)]
    assert run("fit", "in.csv", "-k2", "--no-report", "-o", "out").code == 0
    assert run("predict", "out", "in.csv", "-o", "again.csv").code == 0
    for result in "out/memberships.csv", "again.csv":
        assert pd.read_csv(result)["row"].tolist() == places


@pytest.mark.parametrize("seed", range(8))
def test_rows_in_equal_rows_out_or_an_error(run, seed):
    rng = np.random.default_rng(seed)
    table = pd.read_csv(small_table(c=rng.integers(1, 6, 40)), dtype=str)
    odd = rng.choice(["", "NA", "-99", "Don't know", '12" pipe', "Total"], table.shape)
    table = table.mask(rng.random(table.shape) < 0.1, odd)
    table.iloc[rng.choice(40, 3)] = ""
    table.insert(0, "id", [f"r{row}" for row in range(40)])
    if stray_quote := seed % 4 == 3:
        table.iloc[rng.choice(40, 2), 1] = '"so so'
    lines = map(str(rng.choice(list(",;\t"))).join, [table.columns, *table.to_numpy()])
    Path("in.csv").write_text("\n".join(lines))
    outcome = run("fit", "in.csv", "-k2", "--no-report", "-o", "out")
    if outcome.code:
        assert stray_quote and "line" in outcome.err.lower() and not Path("out").exists()
        return
    assert run("predict", "out", "in.csv", "-o", "again.csv").code == 0
    for result in "out/memberships.csv", "again.csv":
        assert pd.read_csv(result)["id"].tolist() == table["id"].tolist()


@pytest.mark.parametrize(
    ("data", "folder"),
    [
        ("logs/2026-??.csv", "2026-clusters"),
        ("a*b[12].csv.gz", "a-b-12-clusters"),
        ('who: "we" <3|.csv', "who- -we- -3-clusters"),
        ("aux.v2.csv", "aux-v2-clusters"),
        ("*.csv", "sfumato-clusters"),
        ("é" * 125 + ".csv", "é" * 100 + "-clusters"),
    ],
)
def test_the_default_folder_has_a_name_that_windows_allows(data, folder):
    assert default_folder(data) == Path(folder)
