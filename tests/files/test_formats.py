"""Workbooks, Parquet, matrices, standard input, and the limits on each."""

import datetime
import decimal
import gzip
import io
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse
from scipy.io import mmwrite
from sklearn.datasets import dump_svmlight_file

from sfumato import limits, read_table
from sfumato.files.reading import reading_of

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
    for data in gzip.compress(CSV), saved("npz"), workbook(tmp_path, data=ROWS).read_bytes():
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
    with pytest.raises(ValueError, match="cells in a sheet"):
        read_table(tmp_path / "far.xlsx")


def test_a_zip_of_something_else(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data.csv", CSV)
    with pytest.raises(ValueError, match="not a file in xlsx format"):
        read_table(tmp_path / "data.zip")
