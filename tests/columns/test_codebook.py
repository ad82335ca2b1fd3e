"""The user's codebook: every edit has its effect, whichever way it reaches the table."""

import io
import shutil
import subprocess
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest

import sfumato
from sfumato.cli.app import main
from sfumato.files.codebook_file import read_codebook, write_codebook_csv
from sfumato.report.excel.codebook import write_codebook_workbook

pytestmark = pytest.mark.filterwarnings("ignore::sfumato.ReadingWarning")
N = 240


def make_survey():
    rng = np.random.default_rng(0)
    group = np.arange(N) % 2
    options = np.array(["Bus", "Tram", "Car", "Bike"])
    ticked = rng.random((N, 4)) < np.where(group[:, None], [0.8, 0.7, 0.2, 0.3], 0.35)
    ticked[~ticked.any(axis=1), 3] = True
    agreement = ["Disagree", "Neutral", "Agree", "Strongly agree", "Don't know"]
    survey = {
        "id": np.arange(1, N + 1),
        "pet": np.where(group, rng.choice(["Cat", "Kitten"], N), rng.choice(["Dog", "Fish"], N)),
        "metal": rng.choice(["Gold", "Tin", "Iron"], N),
        "trust": rng.choice(agreement, N),
        "rating": np.where(rng.random(N) < 0.1, -99, 1 + 3 * group + rng.integers(0, 2, N)),
        "region": rng.integers(1, 4, N),
        "travel": [", ".join(options[row]) for row in ticked],
        "radio": np.where(rng.random(N) < 0.4, "Si", ""),
        "paper": rng.integers(0, 2, N),
        "spend": rng.normal(50 + 20 * group, 5).round(1),
        "w": rng.uniform(2, 4, N).round(2),
    }
    return pd.DataFrame(survey)


SURVEY = make_survey()


def read(survey=SURVEY, **options):
    return sfumato.read_table(io.BytesIO(survey.to_csv(index=False).encode()), **options)


def fit(table, cls=sfumato.WeightedKernelFCM, **parameters):
    return cls(2, random_state=0, n_init=2, **parameters).fit(table)


def lines(*rows):
    return pd.DataFrame([{"column": column, **fields} for column, fields in rows])


def line_of(book, column, answer=None):
    is_answer = book["answer"].isna() if answer is None else book["answer"] == answer
    (index,) = book.index[(book["column"] == column) & is_answer]
    return index


def levels_of(model, name):
    return model.columns_.vocabulary.levels(model.columns_.names.index(name))


def edited():
    book = sfumato.codebook(read())
    for column, answer, field, value in [
        ("pet", "Kitten", "label", "Cat"),
        ("pet", "Fish", "missing", "yes"),
        ("pet", None, "label", "Animal"),
        ("metal", "Tin", "order", 1),
        ("metal", "Iron", "order", 2),
        ("metal", "Gold", "order", 3),
        ("trust", "Strongly agree", "label", "Agree"),
        ("region", None, "kind", "category"),
        ("region", "1", "label", "North"),
        ("radio", None, "kind", "tick"),
        ("radio", None, "question", "Media"),
        ("paper", None, "kind", "tick"),
        ("paper", None, "question", "Media"),
        ("spend", None, "role", "described"),
        ("w", None, "role", "weight"),
    ]:
        book.loc[line_of(book, column, answer), field] = value
    return book


def test_the_codebook_lists_every_guess_with_a_reason():
    book = sfumato.codebook(read())
    assert " ".join(book) == "column answer kind role question label order missing rows why"
    assert book["why"].str.len().min() > 5
    assert book.loc[line_of(book, "id"), "role"] == "id"
    code = book.loc[line_of(book, "rating", "-99")]
    assert (code["missing"], code["rows"]) == ("yes", (SURVEY["rating"] == -99).sum())
    scale = book[book["column"] == "trust"].dropna(subset="order")
    assert scale["answer"].tolist() == ["Disagree", "Neutral", "Agree", "Strongly agree"]
    assert (
        book.loc[line_of(book, "travel", "Bus"), "rows"] == SURVEY["travel"].str.count("Bus").sum()
    )


@pytest.mark.parametrize("cls", [sfumato.WeightedKernelFCM, sfumato.LatentClass, sfumato.FCM])
def test_unedited_it_changes_no_result(cls):
    table = read().drop(columns=["spend", "w"])
    model = fit(table, cls)
    book = sfumato.codebook(table)
    pd.testing.assert_frame_equal(read(codebook=sfumato.codebook(read())), read())
    again = fit(table, cls, codebook=book)
    np.testing.assert_array_equal(again.membership_, model.membership_)
    assert again.ignored_columns_ == model.ignored_columns_


@pytest.mark.parametrize("route", ["reader", "read table", "frame", "both", "partitions"])
def test_edits_hold_by_every_route_and_survive_saving(route, tmp_path):
    book = edited()
    if route == "partitions":
        pytest.importorskip("dask.dataframe")
        SURVEY[:100].to_csv(tmp_path / "a.csv", index=False)
        SURVEY[100:].to_csv(tmp_path / "b.csv", index=False)
        parts = sfumato.read_partitions(tmp_path, codebook=book)
        whole = parts.compute().reset_index(drop=True)
        pd.testing.assert_frame_equal(whole, read(codebook=book))
        return
    table = {"read table": read(), "frame": SURVEY}.get(route, read(codebook=book))
    model = fit(table, codebook=None if route == "reader" else book)
    sfumato.save(model, tmp_path / "model.npz")
    loaded = sfumato.load(tmp_path / "model.npz")
    assert levels_of(loaded, "pet") == ["Cat", "Dog"]
    assert levels_of(loaded, "metal") == ["Tin", "Iron", "Gold"]
    assert levels_of(loaded, "trust") == ["Disagree", "Neutral", "Agree"]
    assert sorted(levels_of(loaded, "region")) == ["2", "3", "North"]
    assert loaded.described_columns_ == ["spend"]
    assert loaded.training_sizes_[1].sum() == pytest.approx(SURVEY["w"].sum())
    stored = sfumato.codebook(loaded)
    assert stored.loc[line_of(stored, "pet", "Kitten"), "label"] == "Cat"
    assert stored.loc[line_of(stored, "pet"), "label"] == "Animal"
    for box in "radio", "paper":
        assert stored.loc[line_of(stored, box), ["kind", "question"]].tolist() == ["tick", "Media"]
    with warnings.catch_warnings(action="error", category=sfumato.UnseenLevelsWarning):
        for rows in SURVEY, table, read(like=loaded):
            np.testing.assert_allclose(loaded.predict_proba(rows), model.membership_, atol=1e-6)
    pd.testing.assert_frame_equal(
        read(codebook=stored), read(codebook=book), check_categorical=False
    )


def test_a_plain_method_follows_the_codebook_of_a_frame():
    model = fit(SURVEY, sfumato.FCM, codebook=edited().drop(columns="why"))
    assert levels_of(model, "trust") == ["Disagree", "Neutral", "Agree"]
    assert levels_of(model, "Bus (travel)") == ["not ticked", "ticked"]
    assert model.columns_.ranges[0, model.columns_.names.index("rating")] == 1
    np.testing.assert_allclose(model.predict_proba(SURVEY), model.membership_, atol=1e-6)


def test_a_guessed_code_can_be_unmarked():
    book = lines(
        ("rating", {"answer": -99, "missing": "no"}),
        ("trust", {"answer": "Don't know", "missing": "no", "order": 2.5}),
    )
    table = read(codebook=book)
    assert table["rating"].tolist() == SURVEY["rating"].tolist()
    assert table["trust"].cat.categories.tolist()[1:4] == ["Neutral", "Don't know", "Agree"]
    assert levels_of(fit(SURVEY, codebook=book), "trust")[2] == "Don't know"
    with pytest.raises(ValueError, match=r"Line 2 .* Give the codebook to read_table"):
        fit(read(), codebook=book)


def test_what_is_blank_is_guessed_after_the_edit():
    survey = SURVEY.assign(trust=SURVEY["trust"].mask(SURVEY.index < 9, "Agre"))
    book = lines(("trust", {"answer": "Agre", "label": "Agree"}))
    assert not read(survey)["trust"].cat.ordered
    assert read(survey, codebook=book)["trust"].cat.ordered
    assert levels_of(fit(survey, codebook=book), "trust")[0] == "Disagree"


def test_a_scale_becomes_numbers_or_a_category_by_its_kind_alone():
    book = sfumato.codebook(read())
    book.loc[line_of(book, "trust"), "kind"] = "number"
    scores = SURVEY["trust"].map({"Disagree": 1, "Neutral": 2, "Agree": 3, "Strongly agree": 4})
    np.testing.assert_array_equal(read(codebook=book)["trust"], scores)
    book.loc[line_of(book, "trust"), "kind"] = "category"
    assert not read(codebook=book)["trust"].cat.ordered


def test_options_of_a_multi_select_are_merged():
    book = sfumato.codebook(read())
    book.loc[book["answer"].isin(["Bus", "Tram"]), "label"] = "Public, local"
    table = read(codebook=book)
    expected = SURVEY["travel"].str.contains("Bus|Tram")
    assert (table["Public, local (travel)"] == "ticked").tolist() == expected.tolist()
    model = fit(SURVEY, codebook=book)
    np.testing.assert_allclose(model.predict_proba(table), model.membership_, atol=1e-6)


def test_roles_bring_a_column_back_and_options_go_over_them():
    book = lines(("id", {"role": "basis"}), ("pet", {"role": "id"}), ("m*", {"role": "left out"}))
    model = fit(read(codebook=book), ignore=["w"])
    assert set(model.ignored_columns_) == {"pet", "metal", "w"}
    assert fit(read(codebook=book), ignore=["id"]).ignored_columns_["id"] == "ignored on request"


def test_a_column_that_is_left_out_cannot_stop_the_reading():
    data = b"day;x\n01/02/2024;1\n03/04/2024;2\n05/06/2024;4\n"
    with pytest.raises(ValueError, match="day"):
        sfumato.read_table(io.BytesIO(data))
    table = sfumato.read_table(io.BytesIO(data), codebook=lines(("day", {"role": "left out"})))
    assert table["day"][0] == "01/02/2024"


@pytest.mark.parametrize(
    ("column", "fields", "message"),
    [
        ("pett", {"role": "id"}, "no such column. Did you mean 'pet'"),
        ("pet", {"kind": "words"}, "kind is 'words'"),
        ("pet", {"role": "main"}, "role is 'main'"),
        ("pet", {"order": 1}, "belongs on an answer's line"),
        ("pet", {"answer": "Cat", "order": "first"}, "use a number"),
        ("pet", {"answer": "Cat", "missing": "maybe"}, "missing is 'maybe'"),
        ("pet", {"answer": "Kiten", "label": "Cat"}, "Did you mean 'Kitten'"),
        ("pet", {"answer": "Cat", "order": 1}, "'Dog' has no order"),
        ("pet", {"kind": "date"}, "has no date"),
        ("pet", {"kind": "tick"}, "ticked in every row"),
        ("pet", {"role": "weight"}, "(weights are numbers|holds no number)"),
        ("pet", {"kind": "number"}, "numbers are expected"),
        ("trust", {"answer": "Agree", "order": 1}, "has the order 1 too"),
        ("trust", {"answer": "Agree", "label": "Don't know"}, "is another answer"),
        ("metal", {"role": "id"}, "differs from that on line 2"),
        (None, {"role": "id"}, "names no column"),
    ],
)
def test_a_mistake_names_its_line(column, fields, message):
    book = lines(("metal", {"role": "basis"}), (column, fields))
    for attempt in lambda: read(codebook=book), lambda: fit(SURVEY, codebook=book):
        with pytest.raises(ValueError, match=f"Line 3 of the codebook.*{message}"):
            attempt()


AWKWARD = ["1-2", "007", "7", "=x", "-1", "+1", "1/2", "50%", "1.50", "'a", "TRUE", "Mar-1", "é"]


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
@pytest.mark.parametrize("resaved", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_it_survives_a_spreadsheet(suffix, resaved, tmp_path):
    survey = pd.DataFrame({"=1+1": AWKWARD * 20, "3-4": np.arange(260) % 3})
    book = sfumato.codebook(survey)
    book.loc[line_of(book, "=1+1", "007"), "label"] = "=y"
    path = tmp_path / f"codebook.{suffix}"
    {"xlsx": write_codebook_workbook, "csv": write_codebook_csv}[suffix](book, path)
    if suffix == "xlsx":
        assert all(x.data_type != "f" for row in openpyxl.load_workbook(path).active for x in row)
    if resaved:
        if not (office := shutil.which("soffice")):
            pytest.skip("needs LibreOffice")
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        detect_numbers = ["--infilter=CSV:44,34,76,1,,1033,false,true"] * (suffix == "csv")
        target = "csv:Text - txt - csv (StarCalc):44,34,76" if suffix == "csv" else "xlsx"
        command = [office, profile, "--headless", *detect_numbers, "--convert-to", target]
        subprocess.run([*command, "--outdir", tmp_path / "out", path], check=True)
        path = tmp_path / "out" / path.name
    assert set(read_codebook(path)["=1+1"].answers) == set(AWKWARD)
    expected = survey["=1+1"].replace("007", "=y").tolist()
    assert read(survey, codebook=path)["=1+1"].tolist() == expected


def test_a_later_wave_is_mapped_by_labels():
    model = fit(read(codebook=edited()))
    later = SURVEY.rename(columns={"pet": "metal", "metal": "Q9"}).assign(pet=0)
    later["metal"] = later["metal"].replace("Kitten", "Young cat")
    later["travel"] = later["travel"].str.replace("Bus", "Bus, or coach")
    book = lines(
        ("metal", {"label": "Animal"}),
        ("metal", {"answer": "Young cat", "label": "Kitten"}),
        ("Q9", {"label": "metal"}),
        ("travel", {"answer": "Bus, or coach", "label": "Bus"}),
    )
    table = read(later, like=model, codebook=book)
    np.testing.assert_allclose(model.predict_proba(table), model.membership_, atol=1e-6)
    book.loc[3, "label"] = "Buss"
    with pytest.raises(ValueError, match=r"Line 5 .* the model has no answer 'Buss'"):
        read(later, like=model, codebook=book)


def test_the_commands_write_and_follow_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    SURVEY.to_csv("survey.csv", index=False)
    assert main(["inspect", "survey.csv", "-o", "book.xlsx"]) == 0
    sheet = (workbook := openpyxl.load_workbook("book.xlsx")).active
    next(row for row in sheet if row[1].value == "Kitten")[5].value = "Cat"
    workbook.save("book.xlsx")
    given = ["survey.csv", "--codebook", "book.xlsx"]
    assert main(["fit", *given, "-k", "2", "-o", "out", "--no-report"]) == 0
    assert levels_of(sfumato.load("out/model.npz"), "pet") == ["Cat", "Dog", "Fish"]
    assert main(["predict", "out", *given, "-o", "scored.csv"]) == 0
    assert main(["shorten", "out", *given, "-n", "1", "--workbook-rows", "1"]) == 0
    assert "Warning" not in capsys.readouterr().err
    assert main(["inspect", *given, "-o", "book.xlsx"]) == 1
    assert main(["inspect", "survey.csv", "-o", "survey.csv"]) == 1


def reading_warnings(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = call()
    found = [record for record in caught if record.category is sfumato.ReadingWarning]
    assert all(record.filename == __file__ for record in found)
    return result, [str(record.message) for record in found]


def test_each_guess_is_warned_of_once():
    survey = SURVEY.assign(comment=[" ".join(["so very good"] * (n + 1)) for n in range(N)], wave=1)
    table, (of_reader,) = reading_warnings(lambda: read(survey))
    assert all(name in of_reader for name in ("'rating'", "'trust'"))
    model, (of_fit,) = reading_warnings(lambda: fit(table))
    assert "'comment'" in of_fit
    assert not any(name in of_fit for name in ("'rating'", "'id'", "'wave'"))
    _, (of_frame,) = reading_warnings(lambda: fit(survey))
    assert all(name in of_frame for name in ("'rating'", "'comment'"))
    for quiet in (
        lambda: model.predict(read(survey, like=model)),
        lambda: fit(read(SURVEY[["id", "pet", "spend"]])),
        lambda: sfumato.codebook(survey),
    ):
        assert reading_warnings(quiet)[1] == []
    assert len(reading_warnings(lambda: sfumato.compare(table, [2, 3]))[1]) == 1


def test_weights_that_are_passed_go_over_the_codebooks():
    model = sfumato.FCM(2, codebook=lines(("w", {"role": "weight"})), random_state=0)
    model.fit(SURVEY[["spend", "w"]], sample_weight=np.full(N, 2))
    assert model.training_sizes_[1].sum() == pytest.approx(2 * N)
    assert list(model.ignored_columns_) == ["w"]


def test_a_label_is_shown_in_place_of_the_name():
    model = fit(table := read(codebook=edited()))
    description = sfumato.describe(model, table)
    assert "Animal" in str(description)
    assert description.profile("pet").equals(description.profile("Animal"))


def test_a_declared_box_keeps_its_missing_code():
    survey = SURVEY.assign(paper=SURVEY["paper"].mask(SURVEY.index < 20, 9))
    book = lines(("paper", {"kind": "tick"}), ("paper", {"answer": 9, "missing": "yes"}))
    expected = survey["paper"].map({0: "not ticked", 1: "ticked"})
    assert read(survey, codebook=book)["paper"].astype(object).equals(expected)
    columns = fit(survey, codebook=book).columns_
    assert columns.missing_share[columns.names.index("paper")] == pytest.approx(20 / N)


@pytest.mark.parametrize("answer", [9, "9 (Refused)"])
@pytest.mark.parametrize("ranges", [None, {"metal": [9]}])
def test_answers_of_an_spss_file_go_by_their_codes(answer, ranges, tmp_path):
    labels = {"metal": {1: "Tin", 2: "Iron", 3: "Gold", 9: "Refused"}}
    pytest.importorskip("pyreadstat").write_sav(
        pd.DataFrame({"metal": [1.0, 2, 3, 9] * 10}),
        path := tmp_path / "metals.sav",
        variable_value_labels=labels,
        variable_measure={"metal": "ordinal"},
        missing_ranges=ranges,
    )
    book = lines(
        ("metal", {"answer": 1, "label": "Pewter"}),
        ("metal", {"answer": answer, "missing": "no", "order": 0}),
    )
    assert sfumato.read_table(path)["metal"].cat.categories.tolist() == ["Tin", "Iron", "Gold"]
    metals = sfumato.read_table(path, codebook=book)["metal"]
    assert metals.cat.categories.tolist() == ["Refused", "Pewter", "Iron", "Gold"]
    assert metals.notna().all()


def test_doubts_come_first_and_stay_out_of_the_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    SURVEY.to_csv("survey.csv", index=False)
    fit_command = ["fit", "survey.csv", "-k", "2", "-o", "out", "--no-report"]
    for command in ["inspect", "survey.csv"], fit_command:
        assert main(command) == 0
        out, err = capsys.readouterr()
        assert out.startswith("Please check:\n  'w': ")
        assert "--codebook" in out and "guess" not in err
    assert not any(e.doubts for e in fit(SURVEY).columns_.codebook.entries.values())
    lines(("w", {"role": "weight"})).to_csv("book.csv", index=False)
    assert main(["inspect", "survey.csv", "--codebook", "book.csv"]) == 0
    assert "Please check" not in capsys.readouterr().out


def test_a_later_waves_own_codebook_maps_nothing_by_chance():
    model = fit(read(codebook=edited()))
    later = SURVEY.assign(**{"Buy - Bus": SURVEY["paper"], "Buy - Van": 1 - SURVEY["paper"]})
    book = sfumato.codebook(read(later))
    book.loc[line_of(book, "Buy - Bus"), ["question", "label"]] = "Buy", "Bus"
    table = read(later, like=model, codebook=book)
    np.testing.assert_allclose(model.predict_proba(table), model.membership_, atol=1e-6)


def test_unedited_it_leaves_a_textbook_method_alone():
    frame = SURVEY.replace("", None)
    for table in frame, read():
        expected = fit(table, sfumato.FCM)
        for book in sfumato.codebook(table), sfumato.codebook(expected):
            again = fit(table, sfumato.FCM, codebook=book)
            np.testing.assert_array_equal(again.membership_, expected.membership_)
    again = fit(read(codebook=sfumato.codebook(table)), sfumato.FCM)
    np.testing.assert_array_equal(again.membership_, expected.membership_)
    book = sfumato.codebook(frame)
    book.loc[line_of(book, "pet", "Kitten"), "label"] = "Cat"
    assert levels_of(fit(frame, sfumato.FCM, codebook=book), "pet") == ["Cat", "Dog", "Fish"]


@pytest.mark.parametrize(
    "options",
    [{"keep": "all"}, {"as_typed": "trust"}, {"categorical": "trust"}, {"missing": "Tin"}],
)
def test_the_readers_options_go_over_an_unedited_codebook(options):
    expected = read(**options)
    pd.testing.assert_frame_equal(read(codebook=sfumato.codebook(read()), **options), expected)
    pd.testing.assert_frame_equal(read(codebook=sfumato.codebook(expected)), expected)


def test_keep_goes_over_a_guessed_role_but_not_over_an_edited_one():
    book = sfumato.codebook(read())
    book.loc[line_of(book, "pet"), "role"] = "left out"
    for model in (
        fit(read(codebook=book), keep=["id", "pet"]),
        fit(read(), codebook=book, keep=["id", "pet"]),
    ):
        assert model.ignored_columns_.keys() & {"id", "pet"} == {"pet"}


def test_a_model_remembers_that_a_code_is_an_answer(tmp_path):
    table = read(codebook=lines(("rating", {"answer": -99, "missing": "no"})))
    sfumato.save(fit(table), tmp_path / "model.npz")
    book = sfumato.codebook(sfumato.load(tmp_path / "model.npz"))
    assert read(codebook=book)["rating"].tolist() == SURVEY["rating"].tolist()


def test_a_code_that_the_user_calls_missing_is_no_guess():
    survey = SURVEY[["rating", "spend"]]
    book = lines(("rating", {"answer": -99, "missing": "yes"}))
    with warnings.catch_warnings(action="error", category=sfumato.ReadingWarning):
        assert read(survey, codebook=book)["rating"].min() == 1
        assert fit(survey, codebook=book).columns_.ranges[0, 0] == 1


def test_mistakes_in_weights_and_in_a_mapping_name_their_lines():
    with pytest.raises(ValueError, match=r"Line 3 .* only one column"):
        read(codebook=lines(("w", {"role": "weight"}), ("spend", {"role": "weight"})))
    with pytest.raises(ValueError, match=r"Line 2 .* holds no number"):
        fit(SURVEY, codebook=lines(("pet", {"role": "weight"})))
    later = SURVEY.rename(columns={"metal": "Q9"})
    with pytest.raises(ValueError, match=r"Line 2 .* Did you mean 'metal'"):
        read(later, like=read(), codebook=lines(("Q9", {"label": "metall"})))


def test_a_models_codebook_gives_no_kind_to_a_column_that_it_never_read():
    book = sfumato.codebook(fit(SURVEY, ignore=["pet"]))
    assert book.loc[line_of(book, "pet"), ["kind", "role"]].tolist() == [None, "left out"]
    assert read(codebook=book)["pet"].tolist() == SURVEY["pet"].tolist()
