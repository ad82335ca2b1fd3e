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


def test_a_matrix_has_no_tables(run):
    np.save("rows.npy", np.arange(24.0).reshape(12, 2) ** 2)
    assert (
        "tables" not in run("fit", "rows.npy", "-k", 2, "--method", "fcm", "--json").json["files"]
    )
