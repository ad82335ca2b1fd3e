import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.analysis.scored import score_table
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import learn_table
from sfumato.report import examine, render_html
from sfumato.report.findings import row_names


@pytest.fixture(scope="module")
def fitted():
    rng, group = np.random.default_rng(0), np.arange(120) % 2
    table = pd.DataFrame(rng.normal(size=(120, 3)) + 9 * group[:, None]).add_prefix("x")
    table["home"] = np.where(rng.random(120) < 0.1 + 0.8 * group, "<b>owns", "=1+1")
    table["pet"] = [*["Zqlizard"] * 3, *rng.choice(["cat", "dog"], 119)[2:]]
    table["secret"], table["w"] = 7.5 * group, rng.uniform(0.5, 2, 120)
    model = sfumato.FCM(2, basis=["x*"], ignore=["secret"], random_state=0)
    return model.fit(table, sample_weight="w"), table


def test_described_columns_are_profiled_with_the_models_weights(fitted):
    model, table = fitted
    description = sfumato.describe(model, table)
    shares = pd.crosstab(table["home"], model.labels_, table["w"], aggfunc="sum", normalize=1)
    assert description.profile("home").to_numpy()[:, :2] == pytest.approx(shares.to_numpy())
    assert set(description.traits.query("not used")["column"]) == {"home"}
    assert "  Not used for the clusters:\n    home = " in str(description)
    assert set(description.separation.index) == {"x0", "x1", "x2"}
    assert description.described_separation.index.tolist() == ["home", "pet"]
    with pytest.raises(ValueError, match="ignored on request"):
        description.profile("secret")


def test_rows_without_a_described_column_are_described_too(fitted):
    description = sfumato.describe(fitted[0], fitted[1].drop(columns="home"))
    assert description.described_separation.index.tolist() == ["pet"]


def test_partitions_give_the_same_description(fitted):
    model, table = fitted
    lazy = pytest.importorskip("dask.dataframe").from_pandas(table, 3)
    assert str(sfumato.describe(model, lazy)) == str(sfumato.describe(model, table))


def test_the_report_marks_them_and_keeps_rare_answers_from_being_passed_on(fitted):
    page = render_html(examine(*fitted))
    section = page.split('id="described"')[1].split("</section>")[0]
    assert all(text in section for text in ["not used for", "&lt;b&gt;owns", "=1+1", "Zqlizard"])
    assert "secret" not in page.split('id="left-out"')[0]
    passed_on = sfumato.html_report(*fitted, anonymous=True)
    assert "Zq" not in passed_on and "1 rarer answer not shown" in passed_on


def test_people_go_by_iid_with_fid_only_where_it_tells_them_apart():
    table = pd.DataFrame({"FID": [f"F{row // 2}" for row in range(40)]})
    table["IID"] = ["mother", "kim", "mother", *(f"p{row}" for row in range(37))]
    table["x"], table["y"] = np.random.default_rng(0).normal(size=(2, 40))
    options = ColumnOptions(ids=["FID", "IID"])
    encoded = learn_table(open_table(table), options)
    scored = score_table(sfumato.FCM(2, random_state=0).fit(encoded), encoded)
    assert row_names(scored, [1, 2]) == {1: "IID kim", 2: "IID mother (FID F1)"}
