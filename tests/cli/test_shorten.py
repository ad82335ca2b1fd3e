import numpy as np
import pandas as pd
import pytest

import sfumato


@pytest.fixture
def wave(run):
    """A fit of a file with IDs, weights and a missing code."""
    rng = np.random.default_rng(0)
    is_keen = np.arange(80) % 2
    table = pd.DataFrame({"id": [f"r{n}" for n in range(80)], "w": 1 + 2 * is_keen})
    table["rating"] = np.where(np.arange(80) < 4, 77, 1 + 3 * is_keen + rng.integers(2, size=80))
    table["shop"] = np.array(["Market", "Online"])[is_keen]
    table["noise"] = rng.normal(size=80)
    table.to_csv("wave.csv", index=False)
    options = "--id id --weight w --missing 77 --method fcm -k 2 --no-report -o fit"
    assert run("fit", "wave.csv", *options.split()).code == 0
    sfumato.save(sfumato.name_clusters(sfumato.load("fit/model.npz"), ["A", "B"]), "fit/model.npz")
    return table


def test_scores_a_file_of_only_the_questions_as_the_first_was_read(run, wave, tmp_path):
    facts = run("shorten", "fit", "wave.csv", "-n", 2, "--workbook-rows", 1, "--json").json
    assert sorted(facts["columns"]) == ["rating", "shop"] and facts["weight"] == "w"
    assert sorted(segment["share"] for segment in facts["segments"]) == pytest.approx([0.25, 0.75])
    assert [segment["name"] for segment in facts["segments"]] == ["A", "B"]
    assert (tmp_path / "fit" / "typing.xlsx").is_file()

    (tmp_path / "new.csv").write_text("shop;id;rating\n MARKET;x;77\nOnline;y;5\n")
    assert run("predict", "fit/short.npz", "new.csv", "-o", "typed.csv").code == 0
    typed, meant = pd.read_csv("typed.csv"), {"shop": ["Market", "Online"], "rating": [None, 5]}
    expected = sfumato.load("fit/short.npz").predict_proba(pd.DataFrame(meant))
    np.testing.assert_allclose(typed.filter(like="membership"), expected, atol=1e-6)
    assert typed["id"].tolist() == ["x", "y"] and "typicality" not in typed
    assert "short form already" in run("shorten", "fit/short.npz", "wave.csv", "-o", "again").err


def test_prints_the_hit_rates(run, wave):
    words = "shorten", "fit", "wave.csv", "--candidates", "sh*", "--workbook-rows", 1
    assert "1    100.0%  shop" in run(*words, "-o", "out").out
    wave.drop(columns="w").to_csv("wave.csv", index=False)
    assert "nothing is weighted" in run(*words).err
    assert "--weight names 'v'" in run(*words, "--weight", "v").err
    assert "give a folder" in run(*words, "-o", "short.xlsx").err


def test_a_fit_on_chosen_rows_is_not_shortened_on_all_unasked(run, wave, tmp_path):
    options = "--id id --where id!=r17 --center-rows rating --center-rows noise --method fcm -k 2"
    assert run("fit", "wave.csv", *options.split(), "--no-report", "-o", "some").code == 0
    words = "shorten", "some", "wave.csv", "-n", 1, "--workbook-rows", 1, "--json"
    assert "rows chosen by 'id'" in run(*words).err
    for option, n_rows in (["--where", "id!=r17"], 79), (["--all-rows"], 80):
        assert sum(segment["rows"] for segment in run(*words, *option).json["segments"]) == n_rows
    for path in (tmp_path / "some").glob("*.npz"):
        assert sfumato.load(path).columns_.chosen_by == ("id",)
        assert b"r17" not in path.read_bytes()


def test_no_outdated_form_stays_beside_a_model_and_no_answers_are_lost(run, wave, tmp_path):
    openpyxl, folder = pytest.importorskip("openpyxl"), tmp_path / "out"
    fit = "fit", "wave.csv", "--method", "fcm", "--no-report", "-o", "out", "-k"
    shorten = "shorten", "out", "wave.csv", "-n", 1, "--workbook-rows", 1
    assert [run(*words).code for words in [(*fit, 2), shorten, shorten, (*fit, 2)]] == [0] * 4
    assert not (folder / "earlier").exists()

    book = openpyxl.load_workbook(folder / "typing.xlsx")
    book["Many respondents"]["A5"] = "first"
    book.save(folder / "typing.xlsx")
    assert "was edited" in run(*shorten).err
    kept = openpyxl.load_workbook(folder / "earlier" / "typing.xlsx")
    assert kept["Many respondents"]["A5"].value == "first"

    assert "shorten` again" in run(*fit, 3).err
    for name in "short.npz", "typing.xlsx":
        assert (folder / "earlier-2" / name).is_file() and not (folder / name).exists()
