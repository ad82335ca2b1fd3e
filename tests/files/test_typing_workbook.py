import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.analysis.short_form.shorten import MAX_QUESTIONS
from sfumato.report.excel.typing_formulas import Formulas, TypingQuestion
from sfumato.report.excel.typing_tool import write_typing_workbook

openpyxl = pytest.importorskip("openpyxl")

NAMES = ["=1+1", "<b>", "a*"]
LEVELS = ["=1+1", "a*", "ab", "a?", "~a", "<5", "1-2", "007"]
FIRST_ROW = 5


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    rng, n = np.random.default_rng(0), 150
    table = pd.DataFrame(
        {
            "=label": rng.choice(LEVELS, n),
            "genotype": rng.choice(["AA", "Aa", "aa", ""], n),
            "rating": rng.choice([1, 2, 4, 5, -99], n, p=[0.24] * 4 + [0.04]),
            "spend": rng.lognormal(size=n).round(2),
            "joined": np.datetime64("2020-01-01") + rng.integers(900, size=n),
            "Pets - Cat": rng.choice(["Cat", ""], n),
        }
    )
    text = io.BytesIO(table.to_csv(index=False).encode())
    table = sfumato.read_table(text, missing={"rating": ["-99"]}, categorical=["=label"])
    model = sfumato.name_clusters(sfumato.FCM(3, m=1.3, random_state=0).fit(table), NAMES)
    form, path = sfumato.shorten(model, table), tmp_path_factory.mktemp("typing") / "typing.xlsx"
    write_typing_workbook(form, path, n_rows=45)
    return form, table[form.columns].head(20), path


def test_labels_stay_text_and_functions_are_old(made):
    cells = [cell for sheet in openpyxl.load_workbook(made[2]) for row in sheet for cell in row]
    assert {"=1+1", "=label", "<b>"} <= {cell.value for cell in cells if cell.data_type == "s"}
    formulas = "".join(cell.value for cell in cells if cell.data_type == "f")
    old = "COUNTA EXACT EXP IF IFERROR INDEX INT LOWER MATCH MAX MID MIN MOD OR ROW ROWS"
    old += " SUBSTITUTE SUMPRODUCT TRIM VALUE"
    assert set(re.findall(r"([\w.]+)\(", formulas)) == set(old.split())


def test_the_longest_form_fits_the_formulas_of_excel():
    knots = np.linspace(-1e-100, 1e100, 11) / 3
    question = TypingQuestion(
        "q", knots.tolist(), np.zeros((12, 2)), [("NA", 11)], 11, True, False, False
    )
    formulas, cells = Formulas([question] * MAX_QUESTIONS, 2), ["$AZ20004"] * MAX_QUESTIONS
    for formula in formulas.check(cells, cells, cells[0]), formulas.total(1, cells, cells[0]):
        assert len(formula) < 8192 - 50


def test_stored_results_are_those_of_no_answers(made):
    form, table, path = made
    expected = form.predict_proba(table.head(1).map(lambda cell: None))[0]
    sheet = openpyxl.load_workbook(path, data_only=True)["One respondent"]
    np.testing.assert_allclose([sheet[f"C{row}"].value for row in (16, 17, 18)], expected)
    assert sheet["B13"].value == NAMES[expected.argmax()]


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_libreoffice_gives_the_answers_of_the_library(made, tmp_path):
    form, table, path = made
    meant = table.astype(object).where(table.notna(), None).to_dict("records")
    typed, usual = list(meant), meant[0] | {"genotype": "AA", "rating": 1}
    for column, cell, meaning in [
        *(("=label", level, level) for level in LEVELS),
        *(("=label", cell, level) for cell, level in [(" AB ", "ab"), (7, "007"), ("N/A", None)]),
        *(("rating", cell, number) for cell, number in [("4", 4), (3, 3), (-99, None)]),
        *(("spend", cell, number) for cell, number in [("1.5", 1.5), (1e6, 1e6)]),
        ("Pets - Cat", "Cat", "ticked"),
    ]:
        typed.append(usual | {column: cell})
        meant.append(usual | {column: meaning})
    invalid = [("=label", "*"), ("genotype", "aA"), ("rating", 9), ("spend", "1-2")]
    typed += [usual | {column: cell} for column, cell in invalid]

    book = openpyxl.load_workbook(path)  # which drops the stored results
    one, many = book["One respondent"], book["Many respondents"]
    for place, name in enumerate(form.questions):
        cells = [many.cell(FIRST_ROW + row, 2 + place) for row in range(len(typed))]
        for cell, row in zip(
            [one.cell(FIRST_ROW + place, 3), *cells], [typed[0], *typed], strict=True
        ):
            cell.value = row[name]
            cell.data_type = "s" if isinstance(row[name], str) else cell.data_type
    many["B60"] = "below the last row"
    book.save(tmp_path / "filled.xlsx")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", "--headless", profile, "--convert-to", "xlsx", "--outdir", "out"]
    subprocess.run([*command, "filled.xlsx"], cwd=tmp_path, check=True, timeout=120)

    book = openpyxl.load_workbook(tmp_path / "out" / "filled.xlsx", data_only=True)
    one, many = book["One respondent"], book["Many respondents"]
    results = list(many.iter_rows(FIRST_ROW, FIRST_ROW + len(typed), 8, 13, values_only=True))
    expected, scored = form.predict_proba(pd.DataFrame(meant)), results[: len(meant)]
    np.testing.assert_allclose([row[3:] for row in scored], expected, atol=1e-9)
    assert [row[:2] for row in scored] == [(n, NAMES[n]) for n in expected.argmax(axis=1)]
    np.testing.assert_allclose([one[f"C{row}"].value for row in (16, 17, 18)], expected[0])
    assert "Beyond the range" in scored[-2][2]
    for (column, _), row in zip(invalid, results[len(meant) :], strict=False):
        assert row[2] == f"Not a valid answer: question {form.questions.index(column) + 1}"
        assert not any(row[:2] + row[3:])
    assert not any(results[-1]) and "below the last row" in many["C1"].value
