from pathlib import Path

import numpy as np
import pandas as pd
import pytest

openpyxl = pytest.importorskip("openpyxl")


def test_fit_writes_the_tables_and_name_renames_them(run, survey):
    pd.read_csv(survey)[:90].to_csv("few.csv", index=False)
    words = "fit", "few.csv", "-k", 2, "--method", "fcm", "-o", "out"
    assert run(*words, "--json").json["files"]["tables"] == str(Path("out/tables.xlsx"))
    assert run("name", "out", "=1+1", "Savers").code == 0
    headings, shares, *_ = openpyxl.load_workbook("out/tables.xlsx")["Tables"].values
    assert headings[2::2] == ("A · Cluster 0\n=1+1", "B · Cluster 1\nSavers")
    assert shares[4] == pytest.approx(pd.read_csv("out/memberships.csv").cluster.mean())
    assert run(*words, "--no-report").code == 0
    assert not Path("out/tables.xlsx").exists()


def test_a_users_own_file_of_that_name_is_left_alone(run):
    pd.DataFrame({"x": np.arange(12) % 3 * 1.5, "y": [0, 1] * 6}).to_excel(
        "tables.xlsx", index=False
    )
    before = Path("tables.xlsx").read_bytes()
    outcome = run("fit", "tables.xlsx", "-k", 2, "--method", "fcm", "-o", ".")
    assert outcome.code == 0 and "No tables were written" in outcome.err
    assert run("name", ".", "a", "b").code == 0
    assert Path("tables.xlsx").read_bytes() == before


def test_a_matrix_has_no_tables(run):
    np.save("rows.npy", np.arange(24.0).reshape(12, 2) ** 2)
    assert (
        "tables" not in run("fit", "rows.npy", "-k", 2, "--method", "fcm", "--json").json["files"]
    )


def test_anonymous_tables_quote_nobody(run):
    rng, group = np.random.default_rng(0), np.repeat([0, 1, 2], [60, 60, 3])
    table = pd.DataFrame({"x": rng.normal(90 * group), "pay": rng.normal(50, 9, 123)})
    table["pet"] = ["Zqlizard", "Zqrat", *["cat", "dog"] * 60, "cat"]
    table["apps"] = ["Mail;Zqapp"] * 3 + ["Mail;Maps", "Maps", "Chat;Mail", "Chat"] * 30
    table["team"] = ["Zqboss"] + ["other"] * 122
    table.to_csv("people.csv", index=False)
    words = "fit", "people.csv", "-k", 3, "--method", "fcm", "--basis", "x", "-o", "out"
    assert run(*words, "--where", "team!=Zqboss", "--anonymous").code == 0
    book = openpyxl.load_workbook("out/tables.xlsx")
    assert "Zq" not in str([list(sheet.values) for sheet in book])
    lines = {row[0]: row for row in book["Tables"].values}
    assert lines["All other answers"][1] == pytest.approx(1 / 122) and "Maps" in lines
    assert sorted(cell is None for cell in lines["Mean"][2:6:2]) == [False, True]
    assert lines["Mean"][6] is None
