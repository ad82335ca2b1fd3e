"""A file as people save it gives the table of the clean file."""

import gzip
from unittest.mock import ANY

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from sfumato import read_table
from sfumato.files.reading import reading_of

CLEAN = """\
id,city,age,income,joined,member
A01,Zürich,34,52000.5,2024-01-15,Yes
A02,São Paulo,45,1200.75,2024-02-03,No
A03,Zürich,29,,2023-11-28,Yes
A04,Besançon,61,98000,2024-03-04,No
"""
HEADER, BODY = CLEAN.split("\n", 1)

VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("A03", "\n,,,,,\n  \nA03") + ",,,,,\n\n",
    "title": "Members, spring 2024\n\n" + CLEAN,
    "padded title": "Members,,,,,\n,,,,,\n" + CLEAN,
    "export details": "Exported:,2024-05-01,,,,\nBy:,Sales,,,,\n" + CLEAN,
    "code fence": "```csv\n" + CLEAN + "```\n",
    "total": CLEAN + "Total,,169,151201.25,,\n",
    "footnote": CLEAN + "\nSource: the register of members\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the data only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "spaces after separators": CLEAN.replace(",", ", ").replace("Zürich", '"Zürich"'),
    "all quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "joined files": CLEAN.replace("A03", HEADER + "\nA03"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    "gzip": gzip.compress(CLEAN.encode()),
}


def test_clean_file(read):
    table = read(CLEAN)
    assert table["city"].tolist() == ["Zürich", "São Paulo", "Zürich", "Besançon"]
    assert table["age"].tolist() == [34, 45, 29, 61]
    assert table["income"].fillna(-1).tolist() == [52000.5, 1200.75, -1, 98000]
    assert table["joined"][1] == pd.Timestamp(2024, 2, 3)
    assert "".join(dtype.kind for dtype in table.dtypes) == "OOifMO"


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_equals_the_clean_file(read, variant):
    assert_frame_equal(read(VARIANTS[variant]), read(CLEAN))


def test_skipped_rows_are_reported(read):
    notes = " ".join(reading_of(read("Members\n" + VARIANTS["total"])).all_notes())
    assert "'Members'" in notes
    assert "'Total'" in notes


def test_gbk(read):
    text = "城市,年龄,职业\n" + "北京,30,教师\n上海,41,工程师\n广州,25,医生\n" * 3
    assert_frame_equal(read(text.encode("gbk")), read(text))


def test_first_accent_and_first_quote_far_into_the_file(read):
    text = "name,n\n" + f"{'a' * 200},1\n" * 11_000 + '"café, crème",2\n'
    assert read(text.encode("cp1252")).iloc[-1].tolist() == ["café, crème", 2]


def test_encoding_option(read):
    assert read("x,y\n\xe9,1\n".encode("cp850"), encoding="cp850")["x"][0] == "é"
    with pytest.raises(ValueError, match=r"Line 2 .*--encoding"):
        read(b"x,y\n\xe9,1\n", encoding="utf-8")


@pytest.mark.parametrize(
    "cells",
    [
        ["red", "dark blue", "red"],
        [1.5, 2.25, 3.0],
        ["a-b", "c:d", "e f"],
        ["a;b", "a", "a;b;c"] * 4,
    ],
)
def test_one_column(read, cells):
    assert read("\n".join(["x", *map(str, cells)])).to_dict("list") == {"x": cells}


def test_one_column_with_decimal_commas_is_ambiguous(read):
    text = "x\n1,5\n2,25\n3\n"
    with pytest.raises(ValueError, match=r"'1,5'.*--decimal"):
        read(text)
    assert read(text, decimal=",")["x"].tolist() == [1.5, 2.25, 3]
    assert read("1,5\n2,25\n", separator=",").shape == (2, 2)


def test_repeated_and_blank_headers(read):
    table = read("a,a,,a_2,b<br>c\n1,2,3,4,5\n6,7,8,9,10\n")
    assert list(table) == ["a", "a_3", "column_3", "a_2", "b c"]


SURVEY = """\
ID,Do you cook?,Which pets? Select all that apply.,,Rate these,,Age
,Response,Cat,Dog,Tea,Coffee,Response
11,Yes,Cat,,1,5,18-29
12,No,,Dog,2,4,30-44
13,No,Cat,Dog,3,3,45-60
14,,,,,,18-29
"""


def test_two_header_rows_and_tick_boxes(read):
    table = read(SURVEY)
    assert list(table)[1:5] == [
        "Do you cook?",
        "Cat (Which pets?)",
        "Dog (Which pets?)",
        "Tea (Rate these)",
    ]
    assert table["ID"].tolist() == [11, 12, 13, 14]
    assert table["Dog (Which pets?)"][:3].tolist() == ["not ticked", "ticked", "ticked"]
    assert table.iloc[3, 1:6].isna().all()  # who skipped all around them saw no box
    assert table["Do you cook?"].isna().tolist() == [False, False, False, True]


def test_three_header_rows(read):
    ids = ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in (1, 2))
    table = read(f"Q1,Q2\nHow old are you?,How tall?\n{ids}\n30,170\n41,182\n25,166\n")
    assert table.to_dict("list") == {
        "Q1 (How old are you?)": [30, 41, 25],
        "Q2 (How tall?)": [170, 182, 166],
    }


def test_row_of_units(read):
    table = read("name,mass,height\n,kg,cm\nAnn,60,170\nBob,82,181\n")
    assert list(table) == ["name", "mass (kg)", "height (cm)"]
    assert len(table) == 2


@pytest.mark.parametrize(
    "first", ["A00,Oslo,refused,1,2024-01-01,Yes", "A00,,,,,", "A00,Oslo,unknown,unknown,,Maybe"]
)
def test_an_odd_first_respondent_is_no_header(read, first):
    table = read(f"{HEADER}\n{first}\n{BODY}")
    assert list(table) == HEADER.split(",")
    assert len(table) == 5


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3\n4,5,6\n7,8,9\n",
        "0,1,2\n2,1,0\n1,1,2\n",
        "1.5,?,3\n4,5,6\n7,8,9\n",
        "5.1,3.5,setosa\n4.9,3.0,setosa\n6.3,3.3,virginica\n",
        "Ann,34,1.5\nBob,45,2.5\nCy,23,0.5\n",
        "y,n,y\nn,n,y\ny,y,n\n",
    ],
)
def test_first_row_without_a_header_is_data(read, text):
    table = read(text)
    assert list(table) == ["column_1", "column_2", "column_3"]
    assert len(table) == 3


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("country,2019,2020\nChad,1.5,2\nPeru,3,4\n", ["country", "2019", "2020"]),
        ("0,1,2\n" + "0.5,0.25,0.125\n" * 6, ["0", "1", "2"]),
        (",a,b\n0,x,y\n1,z,w\n", ["column_1", "a", "b"]),
        ("a,b\nr1,1,2\nr2,3,4\n", ["column_1", "a", "b"]),
        ("id,,,\n1,2,3,4\n5,6,7,8\n", ["id", "column_2", "column_3", "column_4"]),
    ],
)
def test_unusual_headers(read, text, names):
    assert list(read(text)) == names


@pytest.mark.parametrize(
    "above",
    [
        "Report, by Sales, 2024\n",
        "# made by x, y\n# version 2\n",
        "Exported:,2024-01-01\nBy:,Sales\n\n",
    ],
)
@pytest.mark.parametrize("table", ["a,b,c,d\n1,2,3,4\n5,6,7,8\n", CLEAN])
def test_remarks_above_the_table(read, above, table):
    assert_frame_equal(read(above + table), read(table))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("g,h\n0|1,1|1\n0|0,0|1\n", {"g": ["0|1", "0|0"], "h": ["1|1", "0|1"]}),
        ("A,B\nA,B\nB,B\nA,A\n", {"A": ["A", "B", "A"], "B": ["B", "B", "A"]}),
        ("x1,x2\nx4,x5\nx7,x8\n", {"x1": ["x4", "x7"], "x2": ["x5", "x8"]}),
        ("Title\n\nx\n1\n2\n", {"x": [1, 2]}),
        ("Title\na;b\n1;2\n3;4\nSource: us\nNote: new\n", {"a": [1, 3], "b": [2, 4]}),
        ("x\na\nb;c\nd\n", {"x": ["a", "b;c", "d"]}),
        ("full name\nAnn Lee\nBo Li\n", {"full name": ["Ann Lee", "Bo Li"]}),
        ("id g h\na 0|1 NA\nb 1|1 2\n", {"id": ["a", "b"], "g": ["0|1", "1|1"], "h": [ANY, 2]}),
        ("  a    b\n1.5    2 \n  3    4\n", {"a": [1.5, 3], "b": [2, 4]}),
        ("By:,me\n\na,b\n1,2\n", {"a": [1], "b": [2]}),
        ("Age:,Town:\n30,Oslo\n41,Rome\n", {"Age:": [30, 41], "Town:": ["Oslo", "Rome"]}),
        ("# of cars,town\n1,Oslo\n2,Rome\n", {"# of cars": [1, 2], "town": ["Oslo", "Rome"]}),
        ("a b\n1.5 2\n3 4\n5 6\n", {"a": [1.5, 3, 5], "b": [2, 4, 6]}),
        ("| a | b |\n|---|---|\n| 1 | x |\n", {"a": [1], "b": ["x"]}),
    ],
)
def test_tables_that_invite_a_wrong_guess(read, text, expected):
    assert read(text).to_dict("list") == expected


@pytest.mark.parametrize("label", ["", "Yhteensä"])
def test_a_last_row_of_sums(read, label):
    text = "g,a,b\n" + "x,1,2.5\ny,3,0.5\n" * 3
    assert_frame_equal(read(text + f"{label},12,9\n"), read(text))
    assert len(read(text + f"{label},12,8\n")) == 7


def test_other_text_formats_are_named(read):
    with pytest.raises(ValueError, match="is JSON"):
        read('{"a":1,"b":2}\n{"a":2,"b":3}\n')


def test_options_overrule_the_layout(read):
    assert len(read("cat,red\ndog,blue\n", header_rows=0)) == 2
    assert list(read("1,2,3\n4,5,6\n", header_rows=1)) == ["1", "2", "3"]
    assert list(read("a,b,c\nx,y,z\n1,2,3\n", skip_rows=1)) == ["x", "y", "z"]
    assert read("a  b\n1  2\n", separator="space").to_dict("list") == {"a": [1], "b": [2]}


@pytest.mark.parametrize("row", ["A05,Oslo,30", "A05,Oslo,30,1,2024-01-01,No,extra"])
def test_ragged_row_names_its_line(read, row):
    text = CLEAN.replace("São Paulo", '"São\nPaulo"') + f"\n{row}\n" + BODY
    with pytest.raises(ValueError, match=r"Line 8 has [37] cells, but the table has 6"):
        read(text)


@pytest.mark.parametrize("at", [1, 4])
def test_a_cell_after_a_trailing_separator_is_not_dropped(read, at):
    lines = [HEADER, *(f"{row}," for row in BODY.splitlines()), "A05,Oslo,30,1,2024-01-01,No"]
    assert len(read("\n".join(lines))) == 5
    lines[at] += "extra"
    with pytest.raises(ValueError, match=f"Line {at + 1} has 7 cells, but the table has 6"):
        read("\n".join(lines), header_rows=1)


def test_unclosed_quote_does_not_swallow_rows(read):
    with pytest.raises(ValueError, match="line 3 is never closed"):
        read(CLEAN.replace(",No", ',"No', 1))


@pytest.mark.parametrize("closing", ['"so so" I think', 'about 6"', '"'])
def test_two_stray_quotes(read, closing):
    rows = [["id", "q", "comment"]] + [[str(row), "1", "ok"] for row in range(500)]
    rows[101][2], rows[401][2] = '"great', closing
    with pytest.raises(ValueError, match="line 102 takes in the rows down to line 402"):
        read("\n".join(map(",".join, rows)))
    comments = read("\n".join(map("\t".join, rows)), as_typed="comment")["comment"]
    assert comments.tolist() == [row[2] for row in rows[1:]]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("cell", ["Good\nslow, though", 'a\n"b", c', "a\nb,c", "a, b\n\nc, d\n"])
def test_cells_and_names_of_several_lines(read, cell, separator):
    table = pd.DataFrame({"id": range(30), "Say\nmore, please": cell})
    found = read(table.to_csv(index=False, sep=separator).encode("utf-16"), as_typed="Say*")
    assert list(found) == ["id", "Say more, please"]
    assert found.iloc[:, 1].str.strip().tolist() == [cell.strip()] * 30


def test_a_large_file_with_odd_rows_equals_the_clean_one(read, tmp_path, monkeypatch):
    monkeypatch.setattr("sfumato.files.formats.csv.reader._BLOCK_BYTES", 500)
    monkeypatch.setattr("sfumato.files.source._MAPPED_BYTES", 0)
    rows = [f"{row},{'ab'[row % 2]},{'x' * 30_000 if row == 7 else row / 7}" for row in range(900)]
    clean = read("\n".join(["n,g,v", *rows]))
    rows[300] += ",,"
    (tmp_path / "odd.csv").write_text("\n".join(["n,g,v", *rows[:600], ",", *rows[600:], "* a b"]))
    assert_frame_equal(read_table(tmp_path / "odd.csv"), clean)
    assert clean["n"].tolist() == list(range(900))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "no rows"),
        (HEADER, "no data rows"),
        (bytes(range(256)), "table"),
    ],
)
def test_nothing_to_read(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("name", "shape", "n_ticks"),
    [("StarWars.csv", (1186, 38), 6), ("steak-risk-survey.csv", (550, 15), 0)],
)
def test_real_surveys(shared_data, name, shape, n_ticks):
    table = read_table(shared_data / "surveys" / name)
    assert table.shape == shape
    assert table["RespondentID"].dtype == "int64"
    assert list(table["Age"].cat.categories) == ["18-29", "30-44", "45-60", "> 60"]
    assert table["Household Income"].max() == "$150,000+"
    assert [c.kind for c in reading_of(table).columns.values()].count("tick") == n_ticks


def test_real_missing_marks_and_padded_numbers(shared_data):
    assert read_table(shared_data / "penguins.csv").isna().sum().sum() == 19
    assert read_table(shared_data / "microbov.csv").isna().sum().sum() == 490
    credit = read_table(shared_data / "credit_approval.csv")
    assert credit["A14"][0] == 202
    assert credit.isna().sum().sum() == 67


def test_next_file_is_read_like_the_first(read):
    first = read(SURVEY)
    header = "".join(SURVEY.splitlines(keepends=True)[:2])
    later = read(header.upper().replace("RESPONSE", "Response") + "15,YES,,,4,,30-44\n", like=first)
    assert list(later) == list(first)
    assert later.iloc[0, :5].tolist() == [15, "Yes", "not ticked", "not ticked", 4]
    assert later["Age"].dtype == first["Age"].dtype


def test_next_file_without_a_header(read):
    first = read("cat,red\ndog,blue\n", header_rows=0)
    assert read("cat,blue\n", like=first).iloc[0].tolist() == ["cat", "blue"]


@pytest.mark.parametrize("answer", ["Don\u2019t know", "£20 or more", "€5 a day", "18\u201324"])
def test_the_punctuation_of_cp1252(read, answer):
    answers = ["Strongly disagree", "Neutral", "Agree", answer] * 30
    text = "id,q\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(answers))
    assert read(text.encode("cp1252"), as_typed="q")["q"].tolist() == answers


@pytest.mark.parametrize("word", ["cafe", "café"])
def test_stray_control_characters(read, word):
    table = read(f"note,n\n{word}" + "\x1a" * 9 + f",1\n{word},2\ntea,3\n")
    assert table.to_dict("list") == {"note": [word, word, "tea"], "n": [1, 2, 3]}


@pytest.mark.parametrize(
    ("unit", "total", "footnote"),
    [
        ("Jahre", "Insgesamt", "Anmerkung: geschätzt"),
        ("años", "Total general", "Fuente: INE"),
        ("лет", "ИТОГО:", "Источник: Росстат"),
        ("歳", "総計", "出典\uff1a総務省"),
    ],
)
def test_units_totals_and_footnotes_in_other_languages(read, unit, total, footnote):
    table = read(f"id,a,b\n,{unit},{unit}\nx,31,2\ny,45,3\nz,24,7\n{total},100,12\n{footnote}\n")
    assert table[f"a ({unit})"].tolist() == [31, 45, 24]


def test_a_name_that_was_learned_with_its_filler_or_instruction(read):
    names = ["Alter (Beantwortung)", "Katze (Tiere? (Mehrfachnennungen möglich))", "Hund (Tiere?)"]
    first = read(",".join(names) + "\n30,1,0\n41,0,1\n")
    text = "id,Alter,Tiere? (Mehrfachnennungen möglich),\n,Beantwortung,Katze,Hund\n1,30,1,0\n"
    assert list(read(text)) == ["id", "Alter", "Katze (Tiere?)", "Hund (Tiere?)"]
    assert list(read(text, like=first, header_rows=2)) == ["id", *names]


@pytest.mark.parametrize(
    ("answers", "encodings"),
    [
        ("Très satisfait|Le café était fermé à midi", "cp1252 mac_roman cp850"),
        ("Sehr häufig|Weiß nicht|Die Züge kommen zu spät", "cp1252 mac_roman cp850"),
        ("It\u2019s too dear|I haven\u2019t tried it", "cp1252 mac_roman"),
        ("Bardzo często|Łódź|Obsługa była świetna", "cp1250 iso8859_2"),
        ("Очень доволен|Поезд пришёл слишком поздно", "cp1251 koi8_r cp866"),
        ("非常满意|火车来得太晚了", "gbk"),
        ("とても満足|電車が遅れました", "cp932 euc_jp"),
        ("매우 만족|기차가 너무 늦게 왔습니다", "euc_kr"),
        ("พอใจมาก|รถไฟมาช้าเกินไป", "cp874"),
    ],
)
def test_code_pages_are_detected(read, answers, encodings):
    cells = answers.split("|") * 10
    text = "id,q\r\n" + "".join(f"{row},{cell}\r\n" for row, cell in enumerate(cells))
    for encoding in encodings.split():
        assert read(text.encode(encoding), as_typed="q")["q"].tolist() == cells, encoding
