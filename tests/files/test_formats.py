"""Workbooks, Parquet, matrices, standard input, and the limits on each."""

import bz2
import dataclasses
import datetime
import decimal
import gzip
import io
import pickle
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from pandas.testing import assert_frame_equal
from scipy import sparse
from scipy.io import mmwrite
from sklearn.datasets import dump_svmlight_file

from sfumato import limits, read_table
from sfumato.files.reading import Reading, reading_of

CSV = b"""\
code,age,score,joined,answer
007,34,1.234,2024-01-15,Yes
012,45,,2024-02-03,yes
007,29,5.678,2023-11-28,n/a
"""
ROWS = [
    ["code", "age", "score", "joined", "answer"],
    ["007", 34, 1.234, datetime.datetime(2024, 1, 15), "Yes"],
    ["012", 45, None, datetime.datetime(2024, 2, 3), "yes"],
    ["007", 29, 5.678, datetime.datetime(2023, 11, 28), "n/a"],
]
MATRIX = sparse.csr_array([[0, 2, 0], [0, 0, 0], [1.5, 0, 3]])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path / "book.xlsx")
    return path / "book.xlsx"


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": ROWS},
        {"notes": [["Read me first"]], "data": ROWS},
        {"data": [["Members"], [], *ROWS, [], ["Source: the register"]]},
        {"data": [[], *[[None, *row] for row in ROWS]]},
        {"data": [*ROWS[:2], ["012", "45", None, "3 Feb 2024", "yes "], ROWS[3]]},
    ],
)
def test_workbook_equals_csv(tmp_path, sheets):
    assert_frame_equal(read_table(workbook(tmp_path, **sheets)), read_table(io.BytesIO(CSV)))


def test_choosing_a_sheet(tmp_path):
    path = workbook(tmp_path, small=[["x"], [1]], large=ROWS)
    assert "--sheet" in reading_of(read_table(path)).all_notes()[0]
    assert list(read_table(path, sheet="Small")) == list(read_table(path, sheet=1)) == ["x"]
    with pytest.raises(ValueError, match=r"no sheet 'other'.*'small', 'large'"):
        read_table(path, sheet="other")


def test_stored_numbers_ignore_decimal_commas_in_text_cells(tmp_path):
    path = workbook(tmp_path, data=[["a", "b"], [1.234, "0,5"], [2.345, 1.25]])
    assert read_table(path).to_dict("list") == {"a": [1.234, 2.345], "b": [0.5, 1.25]}


def test_a_cell_merged_over_rows_fills_them(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path, data=ROWS))
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "merged.xlsx")
    assert read_table(tmp_path / "merged.xlsx")["age"].tolist() == [34, 34, 29]


def test_parquet_equals_csv(tmp_path):
    pd.DataFrame(ROWS[1:], columns=ROWS[0]).to_parquet(tmp_path / "table.parquet")
    assert_frame_equal(read_table(tmp_path / "table.parquet"), read_table(io.BytesIO(CSV)))


def test_parquet_types(tmp_path):
    sizes = pa.DictionaryArray.from_arrays([1, None], ["S", "M"], ordered=True)
    columns = {
        "size": sizes,
        "flag": [False, None],
        "id": [2**60 + 1, None],
        "price": [decimal.Decimal("1.50"), None],
        "tags": [["a"], None],
        "single": pa.array([1.5, 2], pa.float32()),
        "nothing": [None, None],
    }
    pq.write_table(pa.table(columns), tmp_path / "table.parquet")
    table = read_table(tmp_path / "table.parquet")
    assert table.iloc[0, :5].tolist() == ["M", "false", str(2**60 + 1), 1.5, "['a']"]
    assert table["size"].dtype == pd.CategoricalDtype(["S", "M"], ordered=True)
    assert table["single"].dtype == np.float32
    assert table.drop(columns="single").iloc[1].isna().all()


def test_the_record_survives_pandas(tmp_path):
    table = read_table(io.BytesIO(CSV))
    table[["age", "answer"]].dropna().to_parquet(tmp_path / "part.parquet")
    assert reading_of(pd.concat([table, table]).head()) == reading_of(table)


def test_npy_is_memory_mapped(tmp_path):
    np.save(tmp_path / "x.npy", MATRIX.toarray())
    array = read_table(tmp_path / "x.npy")
    assert isinstance(array, np.memmap)
    assert np.array_equal(array, MATRIX.toarray())


WRITERS = {
    "npz": lambda file: sparse.save_npz(file, MATRIX.tocsc()),
    "mtx": lambda file: mmwrite(file, MATRIX),
    "svmlight": lambda file: dump_svmlight_file(MATRIX.toarray(), [1, 0, 1], file),
    "npy": lambda file: np.save(file, MATRIX.toarray()),
    "parquet": lambda file: pd.DataFrame(MATRIX.toarray()).rename(columns=str).to_parquet(file),
}


def saved(format_name):
    file = io.BytesIO()
    WRITERS[format_name](file)
    return file.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("format_name", WRITERS)
def test_format_is_known_by_content_on_standard_input(monkeypatch, format_name, pack):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pack(saved(format_name)))))
    matrix = read_table("-")
    if format_name in ("npz", "mtx", "svmlight"):
        assert matrix.format == "csr"
        matrix = matrix.toarray()
    assert np.array_equal(matrix, MATRIX.toarray())


def test_svmlight_columns_do_not_depend_on_the_batch():
    later = read_table(io.BytesIO(b"1 1:2\n"), like=MATRIX)
    assert later.toarray().tolist() == [[0, 2, 0]]


@pytest.mark.parametrize("format_name", ["npz", "mtx", "npy", "parquet", "xlsx", "gzip"])
def test_truncated_file(tmp_path, format_name):
    if format_name == "xlsx":
        data = workbook(tmp_path, data=ROWS).read_bytes()
    else:
        data = gzip.compress(CSV) if format_name == "gzip" else saved(format_name)
    (tmp_path / "cut").write_bytes(data[:-12])
    with pytest.raises(ValueError, match="cut is damaged"):
        read_table(tmp_path / "cut")


def test_pickled_array_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="damaged"):
        read_table(tmp_path / "x.npy")


def test_sparse_index_out_of_range_is_refused(tmp_path):
    broken = MATRIX.copy()
    broken.indices[0] = 99
    sparse.save_npz(tmp_path / "x.npz", broken)
    with pytest.raises(ValueError, match="damaged"):
        read_table(tmp_path / "x.npz")


def test_limits_on_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100)
    book = workbook(tmp_path, data=ROWS).read_bytes()
    for data in gzip.compress(CSV), saved("npz"), book, zipped(a=CSV):
        with pytest.raises(ValueError, match=r"limit .* 100"):
            read_table(io.BytesIO(data))


def test_limits_on_columns_and_levels(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LEVELS", 2)
    with pytest.raises(ValueError, match="'age': Found 3 levels; the limit is 2"):
        read_table(io.BytesIO(CSV), categorical="age")
    monkeypatch.setattr(limits, "MAX_COLUMNS", 2)
    for data in CSV, saved("npy"), saved("parquet"):
        with pytest.raises(ValueError, match="columns; the limit is 2"):
            read_table(io.BytesIO(data))


def test_limits_on_announced_shapes(tmp_path):
    with pytest.raises(ValueError, match="columns; the limit"):
        read_table(io.BytesIO(b"1 2000000000:1\n"))
    with pytest.raises(ValueError, match="too short"):
        read_table(io.BytesIO(b"%%MatrixMarket matrix array real general\n900000 900000\n1\n"))
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "x", "stray"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(ValueError, match=r"cells in a sheet.* column XFD and row 1,048,576"):
        read_table(tmp_path / "far.xlsx")


def test_a_formatted_empty_cell_far_away(tmp_path):
    book = openpyxl.Workbook()
    for row in ["a", "b"], [1, 5], [2, 7]:
        book.active.append(row)
    book.active["XFD1048576"].number_format = "0.0"
    book.save(tmp_path / "far.xlsx")
    assert read_table(tmp_path / "far.xlsx").to_dict("list") == {"a": [1, 2], "b": [5, 7]}


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_the_one_table_in_a_zip_file(read, tmp_path):
    beside = {"__MACOSX/._a.csv": "x", "media/": "", "media/1.jpg": "x", "README.txt": "x"}
    assert_frame_equal(read(zipped(**{"export/a.csv": CSV}, **beside)), read(CSV))
    assert_frame_equal(read(zipped(answers=CSV)), read(CSV))
    book = workbook(tmp_path, data=ROWS).read_bytes()
    assert_frame_equal(read(zipped(**{"a.xlsx": book})), read(CSV))
    with pytest.raises(ValueError, match=r"holds 2 files: 'a\.csv', 'b\.csv'"):
        read(zipped(**{"a.csv": CSV, "b.csv": CSV}))


@pytest.mark.parametrize("first", ["1", "1 ", "# made by hand\n1", "1 qid:3\r"])
def test_svmlight_whose_first_row_is_empty(read, first):
    assert read(f"{first}\n0 1:2\n").toarray().tolist() == [[0, 0], [0, 2]]


STRUCTURE = "".join(f"cat{row // 2} 1 {120 + row} -9 131\n" for row in range(14))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", '[\n {"a": 1}]'.encode("utf-16"), "JSON"),
        ("a.sas7bdat", bytes(12) + b"\xc2\xea\x81\x60", "a SAS file"),
        ("a", gzip.compress(b"X\n\0\0\0\3"), "an R data file"),
        ("a.xls", b"<html><table><tr><td>1</td></tr></table>", "HTML"),
        ("a.csv.bz2", bz2.compress(CSV), "packed with bzip2"),
        ("a", pickle.dumps(ROWS), "a Python pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"is {message}.*, which is not read"):
        read_table(tmp_path / name)


def test_tables_that_resemble_other_formats(read):
    assert read("who wave a b c\n" + STRUCTURE).shape == (14, 5)
    assert read(STRUCTURE, format="csv").shape == (14, 5)
    assert read("genre\nRock\nJazz\nPop\nFolk\n").shape == (4, 1)
    assert read("X\n1\n2\n").shape == (2, 1)


def formatted(path, cells, number_format="General", epoch=1900):
    """A sheet with a column of these cells, named `end_date`."""
    book = openpyxl.Workbook()
    if epoch == 1904:
        book.epoch = openpyxl.utils.datetime.CALENDAR_MAC_1904
    book.active.append(["n", "end_date"])
    for row, cell in enumerate(cells, 2):
        book.active.append([44_000 + row, cell])
        book.active.cell(row, 2).number_format = number_format
    book.save(path / "book.xlsx")
    return path / "book.xlsx"


@pytest.mark.parametrize(
    ("number_format", "factor"), [("0%", 100), ("0.0%;-0.0%", 100), ('0.0"%"', 1), ("0.00", 1)]
)
def test_a_percentage_has_the_value_of_its_csv(tmp_path, number_format, factor):
    table = read_table(formatted(tmp_path, [0.07, 0.12345, None, 1], number_format))
    expected = [7, 12.345, -1, 100] if factor == 100 else [0.07, 0.12345, -1, 1]
    assert table["end_date"].fillna(-1).tolist() == expected


def test_percentages_follow_the_earlier_table(read, tmp_path):
    path = formatted(tmp_path, [0.8, 0.5], "0%")
    for earlier, expected in ("10%", [80, 50]), ("0.1", [0.8, 0.5]):
        like = read(f"n,end_date\n1,{earlier}\n2,{earlier}\n")
        assert read_table(path, like=like)["end_date"].tolist() == expected


@pytest.mark.parametrize(("epoch", "days"), [(1900, 45306), (1904, 43844)])
def test_day_counts_in_either_date_system(tmp_path, epoch, days):
    table = read_table(path := formatted(tmp_path, [days, days + 1.5], epoch=epoch))
    assert table["end_date"].tolist() == [pd.Timestamp(2024, 1, 15), pd.Timestamp(2024, 1, 16, 12)]
    assert table["n"].tolist() == [44_002, 44_003]
    assert_frame_equal(read_table(path, like=table), table)


def test_a_reading_with_no_date_system_keeps_its_dates(tmp_path):
    path = formatted(tmp_path, [43844, 43845], epoch=1904)
    codebook = reading_of(read_table(path)).codebook
    # As from a version 1 model.
    like = Reading(dataclasses.replace(codebook, file=codebook.file._replace(epoch=None)))
    assert read_table(path, like=like)["end_date"][0] == pd.Timestamp(2020, 1, 14)


def test_formulas_without_results(tmp_path):
    path = workbook(tmp_path, data=[["a", "b"], [1, 5], [2, "=A3*2"]])
    with pytest.raises(ValueError, match=r"'b' holds formulas .* row 3"):
        read_table(path)
    assert read_table(path, as_typed="b")["a"].tolist() == [1, 2]
    path = workbook(tmp_path, data=[["g", "a"], ["x", 1], ["y", 2], ["Total", "=SUM(B2:B3)"]])
    assert read_table(path)["a"].tolist() == [1, 2]


@pytest.mark.parametrize("results", [(0, 0), (0, 4)])
def test_formulas_with_zeros_in_place_of_results(tmp_path, results):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["a", 0, 2])
        sheet.write(0, 1, "b")
        for row, result in enumerate(results, 1):
            sheet.write_formula(row, 1, f"=A{row + 1}*2", None, result)
    if any(results):
        assert read_table(tmp_path / "book.xlsx")["b"].tolist() == [0, 4]
    else:
        with pytest.raises(ValueError, match="'b' holds formulas"):
            read_table(tmp_path / "book.xlsx")
