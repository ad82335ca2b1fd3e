"""The quality benchmark's comparison with a saved run."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import quality, saved_run
from sfumato.datasets import make_categorical


def run(**changes):
    """Three sets, with `changes` added to the scores of that name."""
    scores = {"ari": 0.5, "brier": 0.4, "auto_ari": 0.3, "auto_brier": 0.6, "auto_k": 3.0}
    table = pd.DataFrame(scores, ["a", "b", "c"])
    return table.assign(**{key: table[key] + steps for key, steps in changes.items()})


def test_a_loss_comes_first_though_the_mean_rose():
    changed = saved_run.changed(run(), run(ari=[0.4, 0.0004, -0.25]))
    assert changed["ari"].to_dict() == {"c": "0.500 to 0.250", "a": "0.500 to 0.900"}
    assert list(changed["loss"].items()) == [("c", 0.25), ("a", 0)]
    assert set(changed["brier"]) == {""}


@pytest.mark.parametrize(
    ("score", "worse"), [("ari", -0.1), ("brier", 0.1), ("auto_ari", -0.1), ("auto_brier", 0.1)]
)
def test_which_way_is_worse(score, worse):
    lost = saved_run.losses(run(), run(**{score: [-worse, worse, 0]}))
    assert lost[score].to_dict() == {"a": -0.1, "b": 0.1, "c": 0}


def test_another_k_is_a_change_but_no_loss():
    assert saved_run.changed(run(), run(auto_k=[0, 2, 0]))["loss"].to_dict() == {"b": 0}


def test_a_missing_score_is_the_worst_loss():
    changed = saved_run.changed(run(), run(ari=[-0.3, np.nan, 0]))
    assert list(changed["loss"].items()) == [("b", np.inf), ("a", 0.3)]


def test_only_the_sets_that_ran_are_compared():
    assert list(saved_run.losses(run(), run()[1:]).index) == ["b", "c"]


def test_the_saved_run_is_complete():
    saved = saved_run.read(saved_run.PATH)
    assert list(saved.columns) == [*run().columns, "seeds"]
    assert len(saved) == 66 and saved.index.is_unique and saved.notna().all(axis=None)


def test_the_command_saves_a_run_and_fails_on_a_loss(tmp_path, capsys):
    planted = make_categorical(90, 20, 3, fidelity=0.9)
    planted.frame().assign(label=planted.labels).to_csv(tmp_path / "toy.csv", index=False)
    (tmp_path / "peer-scores.csv").write_text("dataset,family\ntoy,categorical\n")
    path = tmp_path / "saved.csv"

    def benchmark(options):
        quality.main(f"--data {tmp_path} --saved {path} --seeds 1 {options}".split())
        return capsys.readouterr().out

    benchmark("--save")
    printed = benchmark("--parts changes")
    assert "0 of 1 sets changed" in printed and "Worst loss: none" in printed

    saved = saved_run.read(path)
    saved.assign(auto_ari=saved["auto_ari"] + 0.25).to_csv(path)
    assert "Worst loss: 0.2500 in auto_ari, on toy" in benchmark("--parts changes --tolerance 0.25")
    with pytest.raises(SystemExit, match=r"Lost more than 0\.02: toy"):
        benchmark("--parts changes")
    with pytest.raises(SystemExit, match="Give --seeds 1"):
        benchmark("--parts changes --seeds 2")
    saved.rename({"toy": "other"}).to_csv(path)
    with pytest.raises(SystemExit, match="lacks toy"):
        benchmark("--parts changes")


def test_some_sets_cannot_replace_the_whole_run(tmp_path, capsys):
    with pytest.raises(SystemExit):
        quality.main(["--data", str(tmp_path), "--save", "--only", "zoo"])
    assert "would drop the other sets" in capsys.readouterr().err
