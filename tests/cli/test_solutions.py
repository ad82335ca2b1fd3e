from pathlib import Path

import pandas as pd
import pytest

QUICK = "--method", "fcm", "-o", "out"


def names(folder):
    return {path.name for path in Path(folder).iterdir()}


def test_every_solution_is_written_and_can_be_used(run, survey):
    facts = run("fit", survey, "-k", "3-5", *QUICK, "--json").json
    assert facts["chosen"] == facts["n_clusters"] == 4
    summary = pd.read_csv("out/solutions/comparison.csv", index_col=0)
    assert summary["chosen"].to_dict() == {3: False, 4: True, 5: False}
    chosen = Path("out/solutions/memberships-4.csv").read_bytes()
    assert Path("out/memberships.csv").read_bytes() == chosen
    assert run("predict", "out/solutions/model-5.npz", survey, "-o", "again.csv").code == 0
    written = pd.read_csv("out/solutions/memberships-5.csv")
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), written, atol=1e-5)
    assert "From 4 to 5 clusters" in Path("out/report.html").read_text("utf-8")


def test_no_solution_of_an_earlier_run_stays(run, survey):
    assert run("fit", survey, "-k", "2,4", *QUICK, "--no-report").code == 0
    assert "chosen: " in run("fit", survey, "-k", "2-3", *QUICK, "--no-report").out
    expected = {"memberships-2.csv", "memberships-3.csv", "model-2.npz", "model-3.npz"}
    assert names("out/solutions") == {"comparison.csv", *expected}
    assert "also an input" in run("fit", "out/solutions/memberships-3.csv", "-k", 2, *QUICK).err
    Path("out/solutions/notes.txt").write_text("mine")
    assert run("fit", survey, "-k", 2, *QUICK, "--no-report").code == 0
    assert names("out/solutions") == {"notes.txt"}


@pytest.mark.parametrize("text", ["7-3", "0-3", "3-", "3,,4", "2-999999999"])
def test_a_bad_range_is_refused(run, survey, text):
    outcome = run("fit", survey, "-k", text)
    assert (outcome.code, f"-k is {text!r}" in outcome.err) == (1, True)
