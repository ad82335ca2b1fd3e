"""No row of data is taken for a header or a total, and no header for a respondent."""

import csv
import io
import json

import numpy as np
import pytest

from sfumato.files.formats.csv.reader import read_grid
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source

NUMBERS = "".join(f"{20 + row % 7},{30 + row % 11},{row}.5\n" for row in range(60))
WORDS = "M,US,Nurse\nF,UK,Clerk\nF,US,Clerk\n" * 20


def grid_of(text):
    return read_grid(Source("x", text.encode()), ReadOptions())[0]


@pytest.mark.parametrize(
    ("first", "body"),
    [
        ("Don't know,Don't know,Don't know", NUMBERS),
        ("Prefer not to say,,", NUMBERS),
        ("Refused,Not sure,Not asked", NUMBERS),
        ("k.A.,k.A.,k.A.", NUMBERS),
        ("Geen idee,,Geen idee", NUMBERS),
        ("<0.1,<0.5,ND", NUMBERS),
        ("BDL,BDL,LOD", NUMBERS),
        ("Other,Iceland,Pilot", WORDS),
    ],
    ids=lambda text: text[:20],
)
def test_a_first_row_of_rare_answers(read, first, body):
    table = read(f"a,b,c\n{first}\n{body}")
    assert list(table) == ["a", "b", "c"] and len(table) == 61


@pytest.mark.parametrize(
    ("header", "body", "name"),
    [
        ("a,b,c\nkg,kg,mg/l", NUMBERS, "a (kg)"),
        ("a,b,c\n[years],,", NUMBERS, "a [years]"),
        ("v1,v2,v3\nAge,Height,Weight", NUMBERS, "v1 (Age)"),
        ("Q1,Q2,Q3\nYour sex?,Country,Job", WORDS, "Q1 (Your sex?)"),
        ("Rate,Rate,Rate\nTea,Milk,Don't know", NUMBERS, "Tea (Rate)"),
        ("Rate,Rate,Age\nTea,Milk,", NUMBERS, "Tea (Rate)"),
    ],
    ids=lambda text: text[:20],
)
def test_a_second_header_row(read, header, body, name):
    table = read(f"{header}\n{body}")
    assert table.columns[0] == name and len(table) == 60


def qualtrics(n_rows, kept, spell=json.dumps):
    header = [
        ["StartDate", "Progress", "Q1", "Q2_1"],
        ["Start Date", "Progress", "Tea or coffee?", "Pets - Cat"],
        [spell({"ImportId": name, "x": 1}) for name in ("startDate", "progress", "QID1", "QID2")],
    ]
    rows = [
        [f"2024-03-{row % 9 + 11} 10:00", 100, "Tea", "Cat" * (row % 2)] for row in range(n_rows)
    ]
    csv.writer(text := io.StringIO()).writerows([header[place] for place in kept] + rows)
    return text.getvalue()


@pytest.mark.parametrize("spell", [json.dumps, repr])
@pytest.mark.parametrize("kept", [[0], [0, 1], [0, 2], [1, 2], [0, 1, 2]])
@pytest.mark.parametrize("n_rows", [1, 2, 5, 40])
def test_header_rows_of_a_survey_export(read, n_rows, kept, spell):
    table = read(qualtrics(n_rows, kept, spell))
    assert len(table) == n_rows and "ImportId" not in "".join(table)


@pytest.mark.parametrize(
    ("last", "is_data"),
    [
        ("Total,200,100,3", True),
        ("Total,1750,187,2.9", False),
        ('Total,"1,751",,', False),  # rounded
        ("Total,583.3,62.3,", False),
        ("Total,,,", False),
    ],
)
def test_a_firm_called_total(read, last, is_data):
    text = "firm,sales,staff,ratio\nAcme,280,70,4\nBolt,1090,31,35\nCrest,380,86,4.4\n"
    assert len(read(text + last)) == 3 + is_data


def test_each_row_knows_its_place_in_the_file():
    assert grid_of('Title\n\na,b\n1,"x\ny"\n,\n\n2,z\na,b\n3,w\n,\n').places.tolist() == [4, 7, 9]
    assert grid_of("a,b\n1,x\n2,y\n,\n").places is None


def test_rows_in_equal_rows_out_whichever_comes_first_or_last():
    rng = np.random.default_rng(0)
    rare = ["Don't know", "Total", "Other", "<0.1", "n/a", "", "Prefer not to say", "none"]
    for _ in range(150):
        pools = [
            ["Yes", "No"],
            ["1", "2", "3", "4", "5"],
            ["20.5", "31.25", "47.0"],
            ["a", "b", "c"],
        ]
        pools = [pools[kind] for kind in rng.integers(4, size=rng.integers(2, 5))]
        rows = [[rng.choice(pool) for pool in pools] for _ in range(rng.choice([12, 80]))]
        rows[0] = [rng.choice(rare[:4]), *rng.choice(rare, len(pools) - 1)]
        text = "\n".join(map(",".join, [[f"q{j}" for j in range(len(pools))], *rows]))
        assert len(grid_of(text).columns[0]) == len(rows), rows[0]
