from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse


def test_each_decision_is_shown(run):
    rows = [
        f"{n};{['Yes', 'yes', 'No', 'Yes'][n % 4]};{['?', '1,5', '2'][n % 3]};k" for n in range(24)
    ]
    Path("in.csv").write_text("\n".join(["A title", "n;answer;score;site", *rows]))
    text = run("inspect", "in.csv").out
    for expected in (
        "24 rows and 4 columns",
        "separated by semicolons, 1 header row, decimal commas",
        "'A title'",
        "left out: identifier, copied to the result",
        "No | Yes; 'yes' read as 'Yes'",
        "33%  1.5 to 2, 2 distinct; '?' read as missing",
        "left out: constant",
        "2 columns will be used.",
    ):
        assert expected in text


def test_options_overrule_the_guesses(run, survey):
    options = [
        *("--ordinal", 'Home=Rents,"Lives with family",Owns', "--categorical", "meals*"),
        *("--keep", "Respondent ID", "--ignore", "Area", "--missing", "Handedness=Left"),
    ]
    facts = run("inspect", survey, *options, "--json").json
    columns = {column["name"]: column for column in facts["columns"]}
    assert columns["Home"]["levels"] == ["Rents", "Lives with family", "Owns"]
    assert columns["Meals out a month"]["kind"] == "category"
    assert columns["Respondent ID"]["left_out"] is None
    assert columns["Area"]["left_out"] == "ignored on request"
    assert columns["Handedness"]["missing_marks"] == ["Left"]


def test_no_header(run):
    Path("in.csv").write_text("cat,red\ndog,blue\nemu,grey\n")
    assert run("inspect", "in.csv", "--no-header", "--json").json["rows"] == 3


def test_a_wide_table_is_summarised(run):
    table = pd.DataFrame(np.random.default_rng(0).integers(3, size=(30, 300))).add_prefix("snp")
    table.assign(site="Oslo").to_csv("wide.csv", index=False)
    text = run("inspect", "wide.csv").out
    assert len(text.splitlines()) < 30
    assert "site" in text
    assert "snp299" in run("inspect", "wide.csv", "--all").out


def test_a_matrix(run):
    sparse.save_npz("x.npz", sparse.csr_array([[1, 0, 0], [0, 2, 0]]))
    assert "sparse matrix, 2 entries" in run("inspect", "x.npz").out
