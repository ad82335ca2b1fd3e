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
        "id             0%  identifier, copied to the result",
        "No | Yes; 'yes' read as 'Yes'",
        "33%  1.5 to 2, 2 distinct; '?' read as missing",
        "left out       0%  constant",
        "--keep COLUMN",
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


def test_a_wide_table_is_summarise_changes(run):
    table = pd.DataFrame(np.random.default_rng(0).integers(3, size=(30, 300))).add_prefix("snp")
    table.assign(site="Oslo").to_csv("wide.csv", index=False)
    text = run("inspect", "wide.csv").out
    assert len(text.splitlines()) < 35
    assert "site" in text
    assert "snp299" in run("inspect", "wide.csv", "--all").out


def test_a_matrix(run):
    sparse.save_npz("x.npz", sparse.csr_array([[1, 0, 0], [0, 2, 0]]))
    assert "sparse matrix, 2 entries" in run("inspect", "x.npz").out


def test_inspect_and_fit_tell_each_decision_and_its_option(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(1, 6, (200, 6))).add_prefix("Q")
    table.iloc[:9, :3] = -99
    table["way"] = ["my own secret way", *np.resize(["bus", "tram"], 199)]
    table["mail"] = [f"secret{row // 4}@example.org" for row in range(200)]
    table.assign(weight=rng.uniform(0.5, 1.5, 200)).to_csv("in.csv", index=False)
    fitted = run("fit", "in.csv", "-k2", "-o", "out").out
    for text in run("inspect", "in.csv").out, fitted:
        assert text.index("27 cells in 'Q0'") < text.index("(rare answers): 1 cell")
        assert "--weight weight" in text and "--keep" in text and "example.org" not in text
        assert ("secret way" in text) == (text is not fitted)  # so that a slip can be merged
    assert "27 cells" in Path("out/report.html").read_text("utf-8")
    facts = run("inspect", "in.csv", "--weight", "weight", "--keep", "Q0", "--json").json
    columns = {column["name"]: column for column in facts["columns"]}
    assert [len(columns[name]["changes"]) for name in ("Q0", "Q1", "way")] == [0, 1, 1]
    assert (columns["mail"]["overrule"], columns["weight"]["role"]) == ("--keep", "weight")
