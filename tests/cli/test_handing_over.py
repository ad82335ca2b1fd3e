"""What `fit` writes for a paper and for slides: estimates, corrected figures, grids and charts."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

import sfumato

LCA = "fit", "data.csv", "--method", "lca", "--set", "n_init=4", "-o", "out"


def rows_of(path, sheet):
    return (
        CalamineWorkbook.from_path(path)
        .get_sheet_by_name(sheet, load_merged_cells=False)
        .to_python()
    )


def row_called(rows, label):
    return next(row for row in rows if row[0] == label)


@pytest.fixture
def symptoms(run):
    table = sfumato.datasets.make_symptoms()[0]
    table.to_csv("data.csv", index=False)
    return table


def test_a_latent_class_fit_leads_with_the_model(run, symptoms):
    shown = run(*LCA, "-k", "2-3", "--bootstraps", 9, "--basis", "Symptom*").out
    assert shown.index("BLRT p") < shown.index("in the model") < shown.index("rows assigned")
    page = Path("out/report.html").read_text()
    assert page.index('id="estimates"') < page.index('id="clusters"')
    estimates = sfumato.estimates(sfumato.load("out/model.npz"), symptoms)
    panic = estimates.items.query("column == 'Symptom: panic' and level == 'Yes'")
    written = row_called(rows_of("out/estimates.xlsx", "Items"), "Symptom: panic = Yes")
    assert written[1:] == pytest.approx(panic[["estimate", "se"]].to_numpy().ravel(), abs=1e-5)
    assert row_called(rows_of("out/estimates.xlsx", "Fit"), 3)[4] == pytest.approx(
        estimates.fit["bic"]
    )

    assert run("name", "out", "0=Well", "1=Anxious", "2=Low").code == 0
    assert "Anxious" in rows_of("out/estimates.xlsx", "Items")[2]
    assert run("choose", "out", "data.csv", 2).code == 0
    assert len(rows_of("out/estimates.xlsx", "Items")[2]) == 5
    assert run("fit", "data.csv", "-k", 2, "-o", "out").code == 0
    assert not Path("out/estimates.xlsx").exists()


def test_a_workbook_of_the_users_is_not_replaced(run, symptoms):
    Path("out").mkdir()
    Path("out/estimates.xlsx").write_text("mine")
    assert "No estimates were written" in run(*LCA, "-k", 2).err
    assert Path("out/estimates.xlsx").read_text() == "mine"


def test_bootstraps_need_a_range(run, symptoms):
    assert "Give a range" in run(*LCA, "-k", 3, "--bootstraps", 9).err


def test_tables_have_the_corrected_figures_beside_the_assigned(run, symptoms):
    assert run(*LCA, "-k", 3, "--basis", "Symptom*").code == 0
    related = sfumato.relate(sfumato.load("out/model.npz"), symptoms, outcomes="Sick days").outcomes
    rows = rows_of("out/tables.xlsx", "Tables")
    assert rows[0][0].startswith("Assigned rows")
    means = row_called(rows[::-1], "Mean")
    assert means[2:8:2] == pytest.approx(related["assigned"], abs=1e-4)
    assert means[8:] == pytest.approx(related["estimate"], abs=1e-4)
    assert row_called(rows, "Yes")[8:] == [""] * 3


@pytest.fixture
def ratings():
    rng = np.random.default_rng(0)
    means = np.array([[4.6, 3.8, 1.4, 2.4], [2.2, 1.3, 3.4, 4.6]]).repeat(150, axis=0)
    cells = rng.normal(means, 0.8).round().clip(1, 5).astype(int)
    return pd.DataFrame(cells, columns=[f"Rate us - {x}" for x in ("Price", "Staff", "=x", "App")])


def test_a_battery_gets_one_grid_and_a_chart(run, ratings):
    ratings.to_csv("data.csv", index=False)
    assert run("fit", "data.csv", "-k", 2, "-o", "out").code == 0
    staff = ratings["Rate us - Staff"].groupby(pd.read_csv("out/memberships.csv")["cluster"])
    top, overall = staff.apply(lambda x: (x >= 4).mean()), (staff.obj >= 4).mean()
    expected = [staff.obj.mean(), *staff.mean(), overall, *top, 100, *(100 * top / overall)]
    rows = rows_of("out/tables.xlsx", "Batteries")
    assert row_called(rows, "Staff")[1:] == pytest.approx(expected)
    assert [row[0] for row in rows[-4:]] == ["Price", "Staff", "=x", "App"]
    with zipfile.ZipFile("out/tables.xlsx") as book:
        assert b"Batteries!$C$7:$C$10" in book.read("xl/charts/chart2.xml")


def test_a_card_cuts_all_items_of_a_battery_alike(ratings):
    model = sfumato.WeightedKernelFCM(2, random_state=0).fit(ratings)
    for _, traits in sfumato.describe(model, ratings).traits.groupby("cluster"):
        is_low = traits["relation"].str.contains("most") | (traits["level"] == 1)
        assert len(traits) == 4
        assert len(set(traits["level"] + is_low)) == 1


def test_keep_takes_all(run, symptoms):
    symptoms.assign(id=range(1000)).to_csv("data.csv", index=False)
    assert (
        run("fit", "data.csv", "-k", 2, "--keep", "all", "--no-report", "--json").json["n_used"]
        == 10
    )


def test_choose_keeps_a_named_model_apart(run, symptoms):
    assert run(*LCA, "-k", "2-3", "--no-report").code == 0
    assert run("name", "out", "Well", "Anxious", "Low").code == 0
    assert "kept apart" in run("choose", "out", "data.csv", 2).err
    assert sfumato.load("out/earlier/model.npz").cluster_names_ == ["Well", "Anxious", "Low"]
