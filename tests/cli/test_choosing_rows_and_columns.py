"""--basis, --where and --center-rows."""

import numpy as np
import pandas as pd
import pytest

import sfumato

QUICK = "-k", "2", "--method", "fcm", "--no-report"


@pytest.fixture
def table(run):
    """It is saved as survey.csv."""
    rng, n_rows = np.random.default_rng(0), 120
    high = np.arange(n_rows) % 2
    table = pd.DataFrame({f"Q{n}": 2 + 2 * high + rng.integers(-1, 2, n_rows) for n in range(4)})
    table.insert(0, "id", [f"r{row:03}" for row in range(n_rows)])
    table["region"] = np.repeat(["North", "South", "East", ""], n_rows // 4)
    table["wave"] = rng.choice([1, 2, 1500], n_rows)
    table["day"] = rng.choice(["2024-03-01", "2024-03-02"], n_rows)
    pets = np.array(["Cat", "Dog", "Fish"])
    table["pets"] = [";".join(pets[rng.random(3) < 0.6]) or "Dog" for _ in high]
    table["size"] = [f"{kilos:.1f} kg" for kilos in rng.uniform(50, 90, n_rows)]
    table["w"] = np.where(table["region"] == "East", np.nan, rng.uniform(1, 3, n_rows))
    table.to_csv("survey.csv", index=False)
    return table


def test_chosen_rows_are_fitted_as_if_alone_and_the_others_stay_blank(run, table):
    chosen = table["region"].isin(["North", "South"]) & (table["wave"] != 2)
    table[chosen].to_csv("alone.csv", index=False)
    options = *QUICK, "--basis", "q*", "--weight", "w", "--json"
    where = "--where", "REGION=north", "--where", "region = South", "--where", "wave!=2.0"
    facts = run("fit", "survey.csv", *options, *where).json
    assert facts["clusters"] == run("fit", "alone.csv", *options).json["clusters"]
    text = "region is north or South and wave is not 2.0"
    assert facts["where"] == {"condition": text, "rows_in_all": 120}
    found, alone = (
        pd.read_csv(f"{name}-clusters/memberships.csv", dtype=str) for name in ("survey", "alone")
    )
    assert found["id"].tolist() == table["id"].tolist()
    assert found[~chosen].drop(columns="id").isna().all(axis=None)
    pd.testing.assert_frame_equal(found[chosen].reset_index(drop=True), alone)


def test_where_on_input_in_pieces(run, table, tmp_path):
    pytest.importorskip("dask.dataframe")
    (tmp_path / "pieces").mkdir()
    for start in 0, 30, 60, 90:
        table[start : start + 30].to_csv(f"pieces/{start:02}.csv", index=False)
    for data in "pieces", "survey.csv":
        assert run("fit", data, *QUICK, "--basis", "Q*", "--where", "region=South").code == 0
    found, whole = (
        pd.read_csv(f"{name}-clusters/memberships.csv") for name in ("pieces", "survey")
    )
    assert found["cluster"].notna().tolist() == (table["region"] == "South").tolist()
    pd.testing.assert_frame_equal(found, whole, atol=1e-5)


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ("region=", "region == ''"),
        ("region!=North", "region != 'North'"),
        ("wave=1,500", "wave == 1500"),
        ("day=1 March 2024", "day == '2024-03-01'"),
        ("pets=cat", "pets.str.contains('Cat')"),
        ("Fish (pets)=no", "~pets.str.contains('Fish')"),
    ],
)
def test_spellings_of_a_value(run, table, where, query):
    facts = run("inspect", "survey.csv", "--where", where, "--json").json
    assert facts["rows"] == len(table.query(query, engine="python"))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (
            ["region=West"],
            "no row with 'West' in 'region'. Its values are 'East', 'North', 'South'",
        ),
        (["region!=West"], "no row with 'West'"),
        (["pets=Horse"], "'Cat (pets)'"),
        (["regio=North"], "Did you mean 'region'"),
        (["wave>=2"], "write it as COLUMN=VALUE"),
        (["region=North", "id=r100"], "chooses no row"),
    ],
)
def test_conditions_that_choose_nothing(run, table, where, message):
    outcome = run("inspect", "survey.csv", *(f"--where={own}" for own in where))
    assert outcome.code != 0 and message in " ".join(outcome.err.split())


def test_inspect_shows_the_roles(run, table):
    facts = run("inspect", "survey.csv", "--basis", "Q*", "--ignore", "w", "--json").json
    roles = {own["name"]: (own["role"], own["left_out"]) for own in facts["columns"]}
    assert roles["Q1"] == ("basis", None) and roles["w"] == ("left out", "ignored on request")
    assert roles["region"] == roles["Cat (pets)"] == ("described", None)
    assert (facts["n_used"], facts["n_described"]) == (4, 6)


def test_described_columns_never_stop_scoring(run, table):
    assert run("fit", "survey.csv", *QUICK, "--basis", "Q*", "--center-rows", "all").code == 0
    assert len(sfumato.load("survey-clusters/model.npz").columns_.centred) == 4
    expected = pd.read_csv("survey-clusters/memberships.csv")
    table.assign(size="150 lb", wave="second", region="West").to_csv("changed.csv", index=False)
    table[["id", "Q3", "Q2", "Q1", "Q0"]].to_csv("fewer.csv", index=False)
    for data in "changed.csv", "fewer.csv":
        outcome = run("predict", "survey-clusters", data, "-o", "scored.csv")
        assert outcome.code == 0, outcome.err
        pd.testing.assert_frame_equal(pd.read_csv("scored.csv")[expected.columns], expected)


def test_names_reach_the_chosen_rows_only(run, table):
    where = "--where", "region=North"
    assert run("fit", "survey.csv", *QUICK, "--basis", "Q*", *where).code == 0
    assert run("name", "survey-clusters", "Low", "High").code == 0
    assert run("predict", "survey-clusters", "survey.csv", "-o", "scored.csv").code == 0
    fitted, scored = pd.read_csv("survey-clusters/memberships.csv"), pd.read_csv("scored.csv")
    assert scored["name"].tolist() == scored["cluster"].map({0: "Low", 1: "High"}).tolist()
    assert fitted["name"].equals(scored["name"].where(table["region"] == "North"))
