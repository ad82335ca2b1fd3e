import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import sfumato
from sfumato.files.formats.spss_stata import read_stored
from sfumato.files.source import open_source

N = 60
AGREE = {1: "Disagree", 2: "Neutral", 3: "Agree"}
RATINGS = pd.DataFrame({f"q{n}": np.tile([1, 1, 2, 3, 3, 3], N // 6) for n in (1, 2, 3)})
DAY = datetime.date(2024, 5, 17)


pytestmark = pytest.mark.filterwarnings("ignore::sfumato.ReadingWarning")


def save_model(file):
    table = sfumato.read_table(file)
    basis = [name for name in table if name.startswith("q")]
    model = sfumato.FCM(2, basis=basis, random_state=0).fit(table)
    sfumato.save(sfumato.name_clusters(model, ["Keen", "=Wary"]), "model.npz")
    return model.labels_


@pytest.fixture
def spss(run):
    frame = RATINGS.assign(
        q1=RATINGS["q1"].mask(RATINGS.index == 3, 9), town="Zürich", day=DAY, w=1.5, Cluster=7
    )
    frame.insert(0, "remark", "long " * 80 + "end")
    pyreadstat.write_sav(
        frame,
        "in.sav",
        file_label="Wave 1",
        note=["Fieldwork in May"],
        column_labels={"q1": "Price matters"},
        variable_value_labels={"q1": AGREE | {9: "Refused"}, "town": {"Zürich": "ZH"}},
        missing_ranges={"q1": [9], "q2": [{"lo": 97, "hi": 99}], "town": ["?"]},
        variable_measure={"q1": "ordinal"},
        variable_format={"q1": "F1.0", "town": "A20"},
    )
    with open("in.sav", "r+b") as file:  # WEIGHT BY w
        file.seek(76)
        file.write(np.int32(57).tobytes())
    return save_model("in.sav")


def test_spss_gets_back_all_that_it_gave(run, spss):
    outcome = run("predict", "model.npz", "in.sav", "--append", "-o", "out.sav")
    assert "'cluster_2'" in outcome.err
    (before, given), (after, kept) = (
        pyreadstat.read_sav(name, user_missing=True) for name in ("in.sav", "out.sav")
    )
    pd.testing.assert_frame_equal(after[before.columns], before)
    for field in "column_names_to_labels", "variable_value_labels", "missing_ranges":
        assert getattr(given, field).items() <= getattr(kept, field).items()
    assert kept.original_variable_types["q1"] == "F1.0" and kept.variable_measure["q1"] == "ordinal"
    assert (kept.file_label, kept.notes) == ("Wave 1", given.notes)
    weights = [
        read_stored(open_source(name), "spss", None).weight for name in ("in.sav", "out.sav")
    ]
    assert weights == ["w", "w"]
    assert kept.variable_value_labels["cluster_2"] == {0: "Keen", 1: "=Wary"}
    assert after["cluster_2"].tolist() == spss.tolist()


def test_spss_codes_and_labels_reach_the_other_formats(run, spss):
    def append(name):
        outcome = run("predict", "model.npz", "in.sav", "--append", "-o", name)
        assert outcome.code == 0, outcome.err
        return outcome.err

    warned = append("out.dta")
    assert "missing codes of 'q1'" in warned and "value labels of 'town'" in warned
    stata = pd.read_stata("out.dta")
    assert stata.loc[3, ["q1", "day", "town"]].tolist() == ["Refused", pd.Timestamp(DAY), "Zürich"]
    assert set(stata["cluster_2"]) == {"Keen", "=Wary"}
    append("out.xlsx")
    book = openpyxl.load_workbook("out.xlsx")
    assert [cell.value for cell in book["Data"][5][1:6]] == [9, 3, 3, "Zürich", pd.Timestamp(DAY)]
    assert ("q1", 9, "Refused", "yes") in book["Labels"].values
    assert all(cell.data_type != "f" for sheet in book for row in sheet for cell in row)
    assert "Only the input's codes" in append("out.csv")
    assert ",9,3,3,Zürich,2024-05-17,1.5,7," in Path("out.csv").read_text("utf-8")


def test_statas_missing_letters_stay(run):
    frame = RATINGS.assign(q1=RATINGS["q1"].astype(object).mask(RATINGS.index == 3, "b"), day=DAY)
    labels = {"q1": AGREE | {"b": "Refused"}}
    pyreadstat.write_dta(
        frame, "in.dta", variable_value_labels=labels, missing_user_values={"q1": ["b"]}
    )
    save_model("in.dta")
    for name in "out.dta", "out.sav", "out.csv":
        assert run("predict", "model.npz", "in.dta", "--append", "-o", name).code == 0
    after, kept = pyreadstat.read_dta("out.dta", user_missing=True)
    assert after[frame.columns].to_dict() == frame.to_dict()
    assert kept.variable_value_labels["q1"] == labels["q1"]
    after, kept = pyreadstat.read_sav("out.sav")
    assert after["q1"].isna().sum() == 1 and after["day"][0] == DAY
    assert kept.variable_value_labels["q1"][102] == "Refused"
    assert Path("out.csv").read_text().splitlines()[4].startswith(".b,3,3,2024-05-17,")


@pytest.mark.parametrize("suffix", ["sav", "dta", "xlsx", "parquet"])
def test_text_is_typed_only_where_nothing_is_lost(run, suffix):
    cells = {
        "zip": "01234",
        "phone": "+4412345",
        "card": "12345678901234567",
        "Weekly spend?": "1,5",
        "Q7_1 (Pets - Cat)": "-99",
        "by": "Don't know",
        "in": "2024-05-17",
    }
    RATINGS.assign(**cells).to_csv("in.csv", sep=";", index=False)
    labels = save_model("in.csv")
    outcome = run("predict", "model.npz", "in.csv", "--append", "-o", f"out.{suffix}")
    assert outcome.code == 0, outcome.err
    after = {
        "sav": lambda name: pyreadstat.read_sav(name)[0],
        "dta": lambda name: pyreadstat.read_dta(name)[0],
        "xlsx": lambda name: pd.read_excel(name, dtype=object),
        "parquet": pd.read_parquet,
    }[suffix](f"out.{suffix}")
    *first, day = after.iloc[0, 3:10]
    assert first == ["01234", "+4412345", "12345678901234567", 1.5, -99, "Don't know"]
    assert pd.Timestamp(day) == pd.Timestamp(DAY) and after["cluster"].tolist() == labels.tolist()
    if suffix == "sav":
        named = pyreadstat.read_sav("out.sav")[1].column_names_to_labels
        assert (named["Weekly_spend"], named["Q7_1"]) == ("Weekly spend?", "Pets - Cat")


def test_rows_stay_beside_their_results(run):
    table = RATINGS.assign(part=["a", "b"] * (N // 2), n=np.arange(N) % 7, m=np.arange(N) % 5)
    table.to_csv("in.csv", index=False)
    labels = save_model("in.csv")
    lines = Path("in.csv").read_text().splitlines()
    sums = f",,,,{table['n'].sum()},{table['m'].sum()}"
    Path("gaps.csv").write_text("\n".join(["Title", "", *lines[:9], "", *lines[9:], sums]))
    outcome = run(
        "predict", "model.npz", "gaps.csv", "--append", "--where", "part=a", "-o", "o.csv"
    )
    assert outcome.code == 0, outcome.err
    after = pd.read_csv("o.csv")
    assert after["n"].tolist() == [*table["n"], table["n"].sum()]
    assert after["cluster"].dropna().to_dict() == dict(list(enumerate(labels))[::2])


def test_a_folder_is_appended_to_piece_by_piece(run):
    pytest.importorskip("dask")
    table = RATINGS.assign(n=np.arange(N))
    table.to_csv("in.csv", index=False)
    labels = save_model("in.csv")
    Path("parts").mkdir()
    for number, part in enumerate([table[:25], table[25:].iloc[:, ::-1]]):
        part.to_parquet(f"parts/{number}.parquet", index=False)
    for name, read in ("out.parquet", pd.read_parquet), ("out.xlsx", pd.read_excel):
        assert run("predict", "model.npz", "parts", "--append", "-o", name).code == 0
        assert read(name)[["n", "cluster"]].to_numpy().tolist() == np.c_[:N, labels].tolist()


def test_the_results_alone_keep_their_ids(run, fitted, survey):
    assert run("predict", fitted, survey, "-o", "out.sav").code == 0
    after, kept = pyreadstat.read_sav("out.sav")
    expected = pd.read_csv(fitted / "memberships.csv")
    assert after.iloc[:, :2].to_numpy().tolist() == expected.iloc[:, :2].to_numpy().tolist()
    assert kept.variable_value_labels["cluster"][3] == "Cluster 3"


def test_what_cannot_be_appended_to_is_refused(run):
    np.save("in.npy", RATINGS.to_numpy(float))
    sfumato.save(sfumato.FCM(2).fit(np.load("in.npy")), "model.npz")
    assert "--append is for" in run("predict", "model.npz", "in.npy", "--append").err
    assert "not a pipe" in run("predict", "model.npz", "-", "--append").err
    assert ".xlsx, .sav or .dta" in run("predict", "model.npz", "in.npy", "-o", "out.xls").err
