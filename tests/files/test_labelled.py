"""SPSS and Stata files."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

from sfumato import read_table
from sfumato.files.reading import reading_of

CODES = pd.DataFrame(
    {
        "q1": [1, 3, 8, 9, 3, 1],
        "region": [2, 1, 2, 2, 1, 1],
        "trust": [1, 4, 7, 5, 2, 4],
        "age": [34, 51, 999, 28, 998, 40],
        "store": [10, 20, 10, 20, 10, 10],
        "note": ["a", "b", "a", "", "b", "a"],
    }
)
LABELS = {
    "q1": {1: "Schlecht", 2: "Mittel", 3: "Gut", 8: "Don't know", 9: "Filtered"},
    "region": {1: "West", 2: "East"},
    "trust": {1: "Not at all", 7: "Fully"},
    "age": {998: "Refused"},
}


def spss(folder, codes=CODES, question="How was it?"):
    pyreadstat.write_sav(
        codes,
        folder / "a.sav",
        column_labels={"q1": question},
        variable_value_labels=LABELS,
        missing_ranges={"q1": [9], "age": [{"lo": 999, "hi": 9999}]},
        variable_measure={"q1": "ordinal", "region": "nominal", "store": "nominal", "age": "scale"},
    )
    return folder / "a.sav"


def cells(column):
    return column.astype(object).where(column.notna(), None).tolist()


def test_labels_levels_and_missing_codes(tmp_path):
    table = read_table(spss(tmp_path))
    rating = table["q1 (How was it?)"]
    assert rating.dtype == pd.CategoricalDtype(["Schlecht", "Mittel", "Gut"], ordered=True)
    assert cells(rating) == ["Schlecht", "Gut", None, None, "Gut", "Schlecht"]
    assert table["region"][:2].tolist() == ["East", "West"] and not table["region"].cat.ordered
    assert table["trust"].tolist() == CODES["trust"].tolist()
    assert cells(table["age"]) == [34, 51, None, 28, None, 40]
    assert list(table["store"].cat.categories) == ["10", "20"]
    assert cells(table["note"]) == ["a", "b", "a", None, "b", "a"]
    assert "'9 (Filtered)'" in reading_of(table).all_notes()[0]
    assert reading_of(table).columns["age"].missing == ["999", "998 (Refused)"]


def test_options_speak_of_the_codes(tmp_path):
    table = read_table(spss(tmp_path), numeric="Q1", missing={"region": 2})
    assert cells(table.iloc[:, 0]) == [1, 3, None, None, 3, 1]
    assert cells(table["region"])[:2] == [None, "West"]


def test_a_later_wave_of_one_respondent(tmp_path):
    first = read_table(spss(tmp_path))
    later = read_table(spss(tmp_path, CODES[:1], "How was it, overall?"), like=first)
    assert_frame_equal(later, first[:1], check_dtype=False, check_categorical=False)


@pytest.mark.parametrize("version", [114, 118])
def test_stata(tmp_path, version):
    table = pd.DataFrame(
        {
            "pet": pd.Categorical(["cat", "dog", None, "cat"]),
            "mass": [4.5, np.nan, 3.25, 5],
            "n": [1, 2, 3, 4],
            "seen": pd.to_datetime(["2024-01-15"] * 4).as_unit("us"),
        }
    )
    labels = {"n": "Visits"}
    table.to_stata(tmp_path / "a", write_index=False, version=version, variable_labels=labels)
    expected = table.rename(columns={"n": "n (Visits)"})
    assert_frame_equal(read_table(tmp_path / "a"), expected)


def test_the_missing_codes_of_stata(tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"pet": [1, 2, "a", 1]}),
        tmp_path / "a.dta",
        variable_value_labels={"pet": {1: "cat", 2: "dog", "a": "Skipped"}},
        missing_user_values={"pet": ["a"]},
    )
    assert cells(read_table(tmp_path / "a.dta")["pet"]) == ["cat", "dog", None, "cat"]


def test_a_truncated_file(read, tmp_path):
    with pytest.raises(ValueError, match="is damaged, or is not a file in SPSS format"):
        read(spss(tmp_path).read_bytes()[:-30])
