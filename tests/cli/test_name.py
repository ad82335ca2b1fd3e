import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.cli import main

NAMES = ["=1+1", 'Owners, "settled"']


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder, group = tmp_path_factory.mktemp("named"), np.repeat([0, 1], [30, 20])
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)) + 9 * group[:, None])
    table = table.add_prefix("x").assign(name=[f"00{row}" for row in range(50)], w=0.5 + 2 * group)
    table.to_csv(folder / "in.csv", index=False)
    words = ["fit", folder / "in.csv", "-k", "2,3", "--id", "name", "--weight", "w"]
    assert main([*map(str, words), "--method", "fcm", "-o", str(folder / "out")]) == 0
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original / "out", tmp_path / "out")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_names_reach_every_file_and_predict(run, folder, original):
    before = pd.read_csv(folder / "memberships.csv", dtype=str)
    facts = run("name", folder, *NAMES, "--json").json
    assert (facts["names"], facts["not_renamed"]) == (NAMES, [])
    after = pd.read_csv(folder / "memberships.csv", dtype=str)
    assert after.pop("name").tolist() == [["'=1+1", NAMES[1]][int(k)] for k in before["cluster"]]
    assert after.rename(columns={"name_2": "name"}).equals(before)
    assert "<bdi>Owners, &#34;settled&#34;</bdi>" in (folder / "report.html").read_text("utf-8")
    assert sfumato.load(folder / "solutions/model-2.npz").cluster_names_ == NAMES
    assert shown_bytes(folder, "solutions/memberships-2.csv") == shown_bytes(folder)
    assert run("predict", folder, original / "in.csv", "-o", "again.csv").code == 0
    assert Path("again.csv").read_bytes() == shown_bytes(folder)


def shown_bytes(folder, name="memberships.csv"):
    return (folder / name).read_bytes()


def test_one_name_changes_and_all_can_go(run, folder):
    page = shown_bytes(folder, "report.html")
    run("name", folder, *NAMES)
    assert run("name", folder, "0=Savers", "--json").json["names"] == ["Savers", NAMES[1]]
    assert "Savers" in run("name", folder).out
    assert run("name", folder, "--clear").code == 0
    assert b"Savers" not in shown_bytes(folder) and shown_bytes(folder, "report.html") == page


def test_another_solution_is_named_alone(run, folder):
    files = run("name", folder / "solutions/model-3.npz", "a", "b", "c", "--json").json["files"]
    assert [Path(file).name for file in files] == ["model-3.npz", "memberships-3.csv"]


def test_no_file_is_left_stale_in_silence(run, folder):
    (folder / "june.csv").write_text("cluster\n0\n")
    assert "Not renamed: 'june.csv'" in run("name", folder, *NAMES).err


@pytest.mark.parametrize("spoilt", ["memberships.csv", "report.html"])
def test_a_file_that_cannot_take_the_names_changes_nothing(run, folder, spoilt):
    (folder / spoilt).write_text("id;cluster\n1;0\n")
    before, outcome = contents(folder), run("name", folder, *NAMES)
    assert outcome.code == 1 and f"{spoilt} cannot take the names" in outcome.err
    assert contents(folder) == before


def test_rows_that_were_not_chosen_get_no_name(run, original):
    words = "fit", original / "in.csv", "-k", 2, "--where", "w=0.5", "--method", "fcm", "-o", "o"
    assert run(*words, "--anonymous").code == run("name", "o", "a", "b").code == 0
    names = pd.read_csv("o/memberships.csv")["name"]
    assert names.notna().tolist() == [True] * 30 + [False] * 20
    assert not re.search(r"in\.csv|w is|w=", Path("o/report.html").read_text("utf-8"))


@pytest.mark.parametrize("more", [[], ["--no-report"]])
def test_shares_are_weighted(run, original, more):
    words = "fit", original / "in.csv", "-k", 2, "--weight", "w", "--method", "fcm", *more
    facts = run(*words, "--json").json
    shares = {cluster["rows"]: cluster["share"] for cluster in facts["clusters"]}
    assert facts["weighted"] and shares == pytest.approx({30: 15 / 65, 20: 50 / 65})
