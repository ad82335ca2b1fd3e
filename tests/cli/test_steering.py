"""`sfumato split`, `merge` and `choose`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sfumato
from sfumato.cli import main

SIZES = [80, 60, 110, 90]


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    """Four groups, of which the first two lie close. The file needs options to be read right."""
    folder, rng = tmp_path_factory.mktemp("steering"), np.random.default_rng(0)
    centres = np.array([[0, 0, 0], [0, 0, 7], [30, 0, 0], [0, 30, 0]])
    cells = np.tile(centres.repeat(SIZES, axis=0), 2) + rng.normal(size=(sum(SIZES), 6))
    table = pd.DataFrame(cells).add_prefix("x").assign(code=range(len(cells)), wave="new")
    table = pd.concat([table, table[:20].assign(wave="old")])
    (folder / "data.csv").write_text("Exported,today\n" + table.to_csv(index=False))
    fit = ["fit", str(folder / "data.csv"), "--skip-rows", "1", "--id", "code"]
    fit += ["--where", "wave=new", "--no-report"]
    assert main([*fit, "-k", "3", "-o", str(folder / "out")]) == 0
    assert main([*fit, "-k", "2-4", "-o", str(folder / "range")]) == 0
    return folder


@pytest.fixture
def run(run, fits):
    shutil.copytree(fits, ".", dirs_exist_ok=True)
    return run


def memberships(path):
    return pd.read_csv(path).dropna(subset="cluster")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_split_reads_the_data_as_the_fit_did_and_keeps_the_others(run):
    run("name", "out", "Near", "East", "North")
    before = memberships("out/memberships.csv")
    facts = run("split", "out", "data.csv", 0, "--json").json
    after = memberships("out/memberships.csv")
    assert facts["change"]["changed_rows"] == (before.cluster != after.cluster).sum() == 60
    assert after.groupby("name").size().to_dict() == dict(
        zip(["Near 1", "Near 2", "East", "North"], SIZES, strict=True)
    )
    kept = ["code", "membership_1", "membership_2"]
    assert after[kept].equals(before[kept])
    assert_allclose(after.filter(like="membership").sum(axis=1), 1, atol=1e-5)
    assert run("predict", "out", "data.csv", "--skip-rows", 1, "-o", "again.csv").code == 0
    assert_allclose(pd.read_csv("again.csv").cluster[: len(after)], after.cluster)


def test_a_merge_says_what_moved_and_may_write_elsewhere(run):
    before = contents("out")
    printed = run("merge", "out", "data.csv", 1, 0, "-o", "merged").out
    assert "110 rows changed their label" in printed and "2 is now 1" in printed
    assert memberships("merged/memberships.csv").cluster.value_counts().tolist() == [250, 90]
    assert contents("out") == before


def test_choose_adopts_a_solution_with_its_numbers_also_after_a_merge(run):
    solutions = contents("range/solutions")
    assert run("merge", "range", "data.csv", 0, 1).code == 0
    assert contents("range/solutions") == solutions
    assert "It replaces the clusters" in run("choose", "range", "data.csv", 2).out
    assert (
        Path("range/memberships.csv").read_bytes()
        == solutions[Path("range/solutions/memberships-2.csv")]
    )
    assert pd.read_csv("range/solutions/comparison.csv").chosen.tolist() == [True, False, False]
    run("name", "range", "Many", "Few")
    assert sfumato.load("range/solutions/model-2.npz").cluster_names_ == ["Many", "Few"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("split out data.csv 3", "There is no cluster 3"),
        ("split out data.csv 1", "No structure was found in cluster 1. Nothing was changed"),
        ("split out data.csv 0 -k 1", "give the number of parts"),
        ("split out data.csv", "and then the number"),
        ("split out other.csv 0", "not the data that out was fitted to"),
        ("split data.csv out 0", "is not a folder"),
        ("split . data.csv 0", "Run the same `sfumato fit`"),
        ("merge out data.csv 1 1", "two or more different"),
        ("choose out data.csv 3", "holds no compared solutions"),
        ("choose range data.csv 5", "compared numbers of clusters: 2, 3, 4"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(run, words, message):
    table = pd.read_csv("data.csv", skiprows=1)
    Path("other.csv").write_text("Exported\n" + table.assign(x0=table.x0 + 1).to_csv(index=False))
    before = contents(".")
    outcome = run(*words.split())
    assert outcome.code == 1 and message in outcome.err
    assert contents(".") == before


def test_damaged_options_are_named(run):
    Path("out/sfumato-options.json").write_text('{"version": 1}')
    assert "is damaged" in run("merge", "out", "data.csv", 0, 1).err


@pytest.mark.slow
def test_the_verdict_advises_a_split_and_the_report_then_draws_it(run):
    fit = "fit", "data.csv", "--skip-rows", 1, "--ignore", "code", "--where", "wave=new"
    assert "Cluster 0 holds distinct groups" in run(*fit, "-k", 3, "-o", "out").out
    with open("out/report.html", "a") as report:
        report.write("My notes")
    outcome = run("split", "out", "data.csv", 0)
    assert "was split into 0 and 3" in outcome.out and "holds distinct" not in outcome.out
    page = Path("out/report.html").read_text("utf-8")
    assert "How the clusters nest" in page and "sfumato split out data.csv 0" in page
    assert Path("out/earlier/report.html").read_text("utf-8").endswith("My notes")
    assert run("name", "out", "3=Opened").code == 0
    assert "Opened" in Path("out/report.html").read_text("utf-8")


@pytest.mark.slow
def test_an_anonymous_fit_stays_anonymous(run):
    fit = "fit", "data.csv", "--skip-rows", 1, "--ignore", "code", "--where", "wave=new"
    run(*fit, "-k", 3, "-o", "out", "--anonymous")
    assert run("split", "out", "data.csv", 0, "--json").json["anonymous"]
    for name in "report.html", "findings.json":
        text = Path("out", name).read_text("utf-8")
        assert "data.csv" not in text and "wave=new" not in text
