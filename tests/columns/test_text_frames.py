"""A frame of a CSV file's cells as text is read as `read_table` reads the file."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sfumato
from sfumato.columns.codebook import Kind

METHODS = [sfumato.WeightedKernelFCM, sfumato.LatentClass, sfumato.Admixture]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def messy_survey(n_rows=240):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=n_rows)

    def answers(first, second):
        return np.where(group, rng.choice(first, n_rows), rng.choice(second, n_rows))

    return pd.DataFrame(
        {
            "respondent": [f"R{row:04d}" for row in range(n_rows)],
            "started": [f"{1 + row % 28:02d}/03/2026" for row in range(n_rows)],
            "pet": answers(["Cat", "cat", " CAT ", "?"], ["Dog", "Dog.", "Cat", ""]),
            "agree": answers(["Agree", "Strongly agree", "Don't know"], ["Disagree", "Neutral"]),
            "rating": answers(["1", "2", "3", "-99"], ["3", "4", "5", "NA"]),
            "spend": answers(["$1,200", "$1,210", "n/a"], ["$1,220", "$1,230"]),
            "Q5_1": answers(["1", "1", ""], ["", "", "1"]),
            "Q5_2": answers(["1", "", ""], ["1", "1", ""]),
            "No (Allergies)": answers(["No", "No", ""], ["", "", "No"]),
            "sign": answers(["1", "1", "-1"], ["-1", "-1", ""]),
            "travel": answers(["bus;tram", "bus", "tram;car"], ["car", "car;bus", "tram", ""]),
            "code": answers(["007", "012"], ["012", "099"]),
            "lead": answers(["<LOD", "ND", "0.42"], ["1.25", "2.5", "3.75"]),
            "lap": answers(["4:57", "5:03"], ["5:41", "6:12"]),
            "empty": "",
        }
    )


def as_file(cells):
    return io.BytesIO(cells.to_csv(index=False).encode())


def assert_fitted_alike(method, cells, table):
    found, expected = (method(2, random_state=0).fit(given) for given in (cells, table))
    for field in "names", "kinds", "roles", "reasons":
        assert list(getattr(found.columns_, field)) == list(getattr(expected.columns_, field))
    assert found.columns_.named_changes() == expected.columns_.named_changes()
    # The same cells can be added up in another order, and float32 then ends EM a step apart.
    tolerance = 5e-3 if found.columns_.single_precision else 1e-6
    assert_allclose(found.membership_, expected.membership_, atol=tolerance)
    return found, expected


@pytest.mark.parametrize("dtype", [object, "string"])
@pytest.mark.parametrize("method", METHODS)
def test_kinds_roles_and_memberships_are_those_of_the_file(method, dtype, tmp_path):
    cells = messy_survey().astype(dtype)
    table = sfumato.read_table(as_file(cells))
    for model in assert_fitted_alike(method, cells, table):
        sfumato.save(model, tmp_path / "model.npz")
        expected = model.predict_proba(table)
        for scorer in model, sfumato.load(tmp_path / "model.npz"):
            for rows in slice(None), slice(3, 4):
                later = sfumato.read_table(as_file(cells[rows]), like=scorer)
                assert_allclose(scorer.predict_proba(later), expected[rows], atol=1e-6)
                assert_allclose(scorer.predict_proba(cells[rows]), expected[rows], atol=1e-6)


def test_each_column_of_text_gets_its_kind():
    columns = sfumato.WeightedKernelFCM(2, random_state=0).fit(messy_survey()).columns_
    kinds = {name: Kind(kind).word for name, kind in zip(columns.names, columns.kinds, strict=True)}
    assert [kinds[name] for name in ("started", "pet", "agree", "rating", "spend", "code")] == [
        "date", "category", "ordered", "number", "number", "category",
    ]  # fmt: skip
    assert kinds["Q5_1"] == kinds["sign"] == kinds["bus (travel)"] == "tick"
    assert columns.vocabulary.levels(columns.names.index("pet")) == ["Cat", "Dog"]


def test_partitions_of_text_are_read_as_the_whole_is():
    cells = messy_survey().sort_values("rating", ignore_index=True)
    lazy = pytest.importorskip("dask.dataframe").from_pandas(cells, npartitions=4)
    found, expected = (sfumato.LatentClass(2, random_state=0).fit(x) for x in (lazy, cells))
    assert list(found.columns_.kinds) == list(expected.columns_.kinds)
    assert found.ignored_columns_ == expected.ignored_columns_
    assert_allclose(found.columns_.missing_share, expected.columns_.missing_share)


def test_digits_stay_labels_if_declared_or_categorical_or_for_a_textbook_method():
    cells = messy_survey()[["rating", "agree"]].replace({"-99": "2", "NA": "4"})
    for model, given in [
        (sfumato.WeightedKernelFCM(2, categorical=["rating"]), cells),
        (sfumato.WeightedKernelFCM(2), cells.astype("category")),
        (sfumato.FCM(2), cells),
    ]:
        assert model.set_params(random_state=0).fit(given).columns_.kinds[0] == Kind.CATEGORY


def test_text_that_cannot_be_parsed_stays_text_and_stops_no_fit():
    cells = messy_survey().assign(started=["01/02/2026", "03/04/2026"] * 120)
    with pytest.raises(ValueError, match="day or the month first"):
        sfumato.read_table(as_file(cells))
    assert sfumato.WeightedKernelFCM(2, random_state=0).fit(cells).columns_.kinds[1] == Kind.TEXT


def test_the_parser_leaves_no_typed_text_in_the_model():
    cells = messy_survey().assign(age=[str(20 + row % 50) for row in range(240)])
    cells.loc[0, "age"] = "ask my daughter Jane"
    cells.loc[1, "pet"] = "write to jane@example.org"
    assert b"ane" not in pickle.dumps(sfumato.LatentClass(2, random_state=0).fit(cells).columns_)


def plain_tables(folder):
    """The real tables with one header row and no row that the reader skips."""
    for path in sorted(folder.rglob("*.csv")):
        table = sfumato.read_table(path)
        file = sfumato.files.reading.reading_of(table).codebook.file
        if file.header_rows == 1 and not file.notes:
            yield path, file, table


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", METHODS)
def test_real_tables(method, shared_data):
    n_tables = 0
    for path, file, table in plain_tables(shared_data):
        cells = pd.read_csv(path, dtype=str, keep_default_na=False, encoding=file.encoding)
        cells.columns = list(sfumato.read_table(path, as_typed="*"))
        try:
            method(2, random_state=0).fit(table)
        except ValueError as error:  # as Admixture does for measurements
            with pytest.raises(ValueError) as same:
                method(2, random_state=0).fit(cells)
            assert str(same.value) == str(error), path.name
        else:
            assert_fitted_alike(method, cells, table)
            n_tables += 1
    assert n_tables >= 30


def test_a_question_mark_among_numbers_of_an_object_column():
    numbers = np.random.default_rng(0).normal(5, 1, (60, 2)).round(2)
    table = pd.DataFrame(numbers, columns=["glucose", "other"])
    mixed = table.astype({"glucose": object})
    mixed.loc[3, "glucose"], table.loc[3, "glucose"] = "?", np.nan
    found, expected = (sfumato.WeightedKernelFCM(2, random_state=0).fit(x) for x in (mixed, table))
    assert found.columns_.kinds[0] == Kind.NUMBER
    assert_allclose(found.predict_proba(mixed), expected.membership_, atol=1e-6)


def test_only_the_columns_that_a_rule_changes_are_factorized_again(monkeypatch):
    frame = pd.DataFrame({"a": ["x", "y", "?"] * 20, "b": ["u", None, "v", "w"] * 15}, dtype=object)
    factorize, firsts = pd.factorize, []
    monkeypatch.setattr(pd, "factorize", lambda x, **k: firsts.append(x[0]) or factorize(x, **k))
    columns = sfumato.WeightedKernelFCM(2, random_state=0).fit(frame).columns_
    assert firsts.count("u") == 1
    assert [columns.vocabulary.levels(c) for c in (0, 1)] == [["x", "y"], ["u", "v", "w"]]
    assert columns.missing_share.tolist() == pytest.approx([1 / 3, 1 / 4])


def test_open_bands_are_no_negative_numbers_and_names_of_regions_no_postcodes():
    regions = [f"{letter}land" for letter in "ABCDEFGHIJKL"]
    cells = messy_survey().assign(age=["50-", "55-", "60-"] * 80, state_fips=regions * 20)
    columns = sfumato.LatentClass(2, random_state=0).fit(cells).columns_
    assert columns.vocabulary.levels(columns.names.index("age")) == ["50-", "55-", "60-"]
    assert "state_fips" not in columns.left_out()


def test_an_empty_string_is_no_answer_that_routes_past_boxes():
    rng = np.random.default_rng(0)
    boxes = {f"Sides - {x}": rng.choice([x, ""], 200) for x in ("Corn", "Peas", "Rolls", "Yams")}
    cells = pd.DataFrame({"Gravy": rng.choice(["Lots", "Some"], 200), **boxes}, dtype=object)
    cells.iloc[:30] = ""
    cells["Home"] = rng.choice(["Owns", "Rents"], 200)
    table = sfumato.read_table(io.BytesIO(cells.to_csv(index=False).encode()))
    assert_fitted_alike(sfumato.LatentClass, cells, table)
