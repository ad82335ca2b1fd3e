"""SPSS and Stata files."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

from sfumato import read_table
from sfumato.columns.codebook import Reason
from sfumato.files.formats.value_labels import non_answer_codes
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


def read_sav(folder, columns, labels=None, measure="unknown", options=None, **settings):
    """Write these columns, all with the same value labels and measurement level, and read them."""
    pyreadstat.write_sav(
        pd.DataFrame(columns),
        folder / "a.sav",
        variable_value_labels=dict.fromkeys(columns, labels) if labels else None,
        variable_measure=dict.fromkeys(columns, measure),
        **settings,
    )
    return read_table(folder / "a.sav", **options or {})


def worded(*codes):
    """Labels in no language."""
    return {code: "Zx" + "qwrtypsdfghjklm"[place] for place, code in enumerate(codes)}


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        ((), worded(1, 2, 3, 4, 5, 8, 9), [8, 9]),
        ((), worded(-9, -1, 1, 2, 3, 4), [-9, -1]),
        ((), worded(*range(11), 77, 88, 99), [77, 88, 99]),
        ((), worded(-99, -2, -1, 0, 1, 2), [-99]),
        ((), worded(*range(-8, 0), *range(1, 6)), list(range(-8, 0))),
        (range(18, 98), {97: "97 tai yli", 99: "Ei vastausta"}, [99]),
        (range(1, 11), {1: "Ei", 10: "Kyllä", 88: "88.- Ei tiedä"}, [88]),
        ((), {**worded(1, 2, 3), 4: "Refused"}, [4]),
        ((), {**worded(1, 2, 4, 5), 3: "Not sure"}, []),
        ((), worded(*range(1, 10)), []),
        ((), worded(-2, -1, 1, 2), []),
        ((), worded(1, 3, 5, 7, 9), []),
        ((), worded(0, 33, 66, 99), []),
        ((), worded(0, 1, 3, 7), []),
        ((), worded(0, 1, 7, 30, 365), []),
        ((1, 2, 3), worded(1, 7), []),
        ((-1, 0, 2), worded(-3, 3), []),
        (range(18, 80), {90: "90 tai yli"}, []),
        (range(10, 60), worded(0), []),
    ],
)
def test_codes_that_are_no_point_of_the_scale(values, labels, expected):
    assert non_answer_codes(values, labels) == expected


@pytest.mark.parametrize("measure", ["nominal", "ordinal", "scale"])
def test_a_rating_in_an_unknown_language(tmp_path, measure):
    labels = {1: "Ei lainkaan", 2: "2", 3: "3", 4: "4", 5: "Paljon", 88: "Ei tiedä"}
    rating = read_sav(tmp_path, {"q": [5, 88, 2, 1]}, labels, measure)["q"]
    assert rating.dtype == pd.CategoricalDtype(list(labels.values())[:5], ordered=True)
    assert cells(rating) == ["Paljon", None, "2", "Ei lainkaan"]
    kept = read_sav(tmp_path, {"q": [5, 88, 2, 1]}, labels, measure, {"keep": "q"})
    assert kept["q"][1] == "Ei tiedä"


def test_the_measure_scale_orders_only_ratings(tmp_path):
    codes = [1, 2, 3, 4]
    regions = dict(enumerate(["Northeast", "Midwest", "South", "West"], 1))
    table = read_sav(tmp_path, {"q": codes}, regions, "scale")
    assert not table["q"].cat.ordered and list(table["q"].cat.categories) == [*regions.values()]
    assert reading_of(table).codebook.entry("q").codes["2"] == "Midwest"
    grades = dict(enumerate(["Very good", "Good", "Fair", "Poor"], 1))
    for columns, labels in ("a", grades), ("abc", worded(*codes)):
        rating = read_sav(tmp_path, dict.fromkeys(columns, codes), labels, "scale")["a"]
        assert rating.dtype == pd.CategoricalDtype(list(labels.values()), ordered=True)


def test_codes_that_share_a_label_stay_apart(tmp_path):
    labels = {1: "Low", 2: "-", 3: "-", 4: "High"}
    rating = read_sav(tmp_path, {"q": [3, 2, 1, 4]}, labels, "ordinal")["q"]
    assert rating.cat.codes.tolist() == [2, 1, 0, 3] and rating[0] == "3 (-)"


def test_a_blank_string_is_no_level(tmp_path):
    table = read_sav(tmp_path, {"q": ["a", "", "b"]}, {"a": "Low", "b": "High"}, "ordinal")
    assert cells(table["q"]) == ["Low", None, "High"]


def test_durations_and_missing_dates(tmp_path):
    day = (np.datetime64("2020-01-01") - np.datetime64("1582-10-14")) / np.timedelta64(1, "s")
    table = read_sav(
        tmp_path,
        {"t": [60, 90_000], "d": [day, -99]},
        variable_format={"t": "TIME8", "d": "EDATE10"},
        missing_ranges={"d": [-99]},
    )
    assert table["t"].tolist() == [60, 90_000]
    assert cells(table["d"]) == [pd.Timestamp("2020-01-01"), None]


def test_the_encoding_of_an_old_stata_file(tmp_path):
    towns = ["Москва", "Омск"]
    stored = pd.DataFrame({"town": [town.encode("cp1251").decode("latin1") for town in towns]})
    stored.to_stata(tmp_path / "a.dta", version=114, write_index=False)
    assert read_table(tmp_path / "a.dta", encoding="cp1251")["town"].tolist() == towns


@pytest.mark.parametrize(("n_letters", "position"), [(3, 2), (20, 4), (300, 39)])
def test_a_declared_weight(read, tmp_path, n_letters, position):
    read_sav(tmp_path, {"s": ["x" * n_letters, "y"], "f": [0.5, 3], "a": [1.5, 2]})
    data = bytearray((tmp_path / "a.sav").read_bytes())
    data[76] = position
    assert reading_of(read(data)).codebook.names_with(Reason.LIKELY_WEIGHT) == ["f"]


def test_a_damaged_variable_name(read, tmp_path):
    read_sav(tmp_path, {"a": [1.0, 2], "b": [3.0, 4]})
    data = bytearray((tmp_path / "a.sav").read_bytes())
    data[232] = 214
    with pytest.raises(ValueError, match="is damaged"):
        read(data)
