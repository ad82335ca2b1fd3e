"""Properties of the parsers: what is written in a documented way is read back as it was meant."""

import csv
import gzip
import io
from datetime import date
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import mmwrite

from sfumato import read_table


def seeded(n_examples):
    return settings(max_examples=n_examples, derandomize=True, database=None, deadline=None)


def as_text(columns, separator=",", **dialect):
    """Named lists of cells as delimited text, after a column of row names."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, **dialect)
    writer.writerow(["id", *columns])
    rows = zip(*columns.values(), strict=True)
    writer.writerows([f"r{index}", *row] for index, row in enumerate(rows))
    return text.getvalue()


def read_column(cells, separator=",", **options):
    return read_table(io.BytesIO(as_text({"x": cells}, separator).encode()), **options)["x"]


separators = st.sampled_from(",;\t|")
amounts = st.integers(-(10**9), 10**9).map(lambda cents: Decimal(cents) / 100)

NUMBER_SPELLINGS = {
    "plain": lambda x: f"{x:.2f}",
    "thousands": lambda x: f"{x:,.2f}",
    "decimal comma": lambda x: f"{x:.2f}".replace(".", ","),
    "continental": lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,")),
    "exponent": lambda x: f"{x:.12e}",
    "currency": lambda x: f"{'-' * (x < 0)}${abs(x):,.2f}",
    "percent": lambda x: f"{x:.2f}%",
    "unit": lambda x: f"{x:.2f} kg",
    "accounting": lambda x: f"({-x:,.2f})" if x < 0 else f"{x:,.2f}",
}


@pytest.mark.parametrize("spelling", NUMBER_SPELLINGS)
@seeded(8)
@given(st.lists(amounts, min_size=3, max_size=20), separators)
def test_numbers_in_any_spelling(spelling, numbers, separator):
    cells = list(map(NUMBER_SPELLINGS[spelling], numbers))
    # `keep` switches off the survey rules, for which an outlying -99 is a missing code.
    assert read_column(cells, separator, keep="all").tolist() == list(map(float, numbers))


@seeded(20)
@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=20))
def test_floats_are_read_to_the_last_bit(numbers):
    numbers = [0.5, *numbers]
    assert read_column(list(map(repr, numbers)), keep="all").tolist() == numbers


@seeded(20)
@given(
    st.lists(st.integers(1, 5), min_size=5, max_size=20),
    st.lists(
        st.sampled_from(["", "?", "NA", "n/a", "NaN", "null", "#DIV/0!", "-", "."]), max_size=4
    ),
    st.data(),
)
def test_missing_marks_among_numbers(numbers, marks, data):
    cells = data.draw(st.permutations([*map(str, numbers), *marks]))
    expected = [np.nan if cell in marks else int(cell) for cell in cells]
    np.testing.assert_array_equal(read_column(cells), expected)


DATE_SPELLINGS = {
    "ISO": lambda day: day.isoformat(),
    "day first": lambda day: f"{day:%d/%m/%Y}",
    "dots": lambda day: f"{day:%d.%m.%Y}",
    "month first": lambda day: f"{day.month}/{day.day}/{day:%y}",
    "month's name": lambda day: f"{day.day} {day:%b %Y}",
}


@pytest.mark.parametrize("spelling", DATE_SPELLINGS)
@seeded(8)
@given(st.lists(st.dates(date(1980, 1, 1), date(2025, 12, 31)), min_size=2, max_size=20), st.data())
def test_one_unambiguous_date_decides_how_all_are_read(spelling, days, data):
    days = data.draw(st.permutations([date(2024, 1, 31), *days]))
    assert read_column(list(map(DATE_SPELLINGS[spelling], days))).dt.date.tolist() == days


@seeded(10)
@given(st.lists(st.tuples(st.integers(0, 10**9), st.integers(-12, 14)), min_size=2, max_size=10))
def test_offsets_become_utc(moments):
    utc = [pd.Timestamp(seconds, unit="s") for seconds, _ in moments]
    cells = [
        f"{(time + pd.Timedelta(hours=hours)).isoformat()}{hours:+03}:00"
        for time, (_, hours) in zip(utc, moments, strict=True)
    ]
    assert read_column(cells).tolist() == utc


@seeded(20)
@given(st.lists(st.integers(1, 60), min_size=3, max_size=7, unique=True), st.data())
def test_bands_are_ordered_by_their_bounds(steps, data):
    bounds = [13 + 2 * step for step in sorted(steps)]
    bands = [f"{low}-{high - 1}" for low, high in pairwise(bounds)] + [f"{bounds[-1]}+"]
    cells = data.draw(st.permutations(bands * 3))
    column = read_column(cells)
    assert column.tolist() == cells
    assert column.cat.ordered and column.cat.categories.tolist() == bands


letters = st.characters(categories=["Lu", "Ll", "Lo"])
# A label begins and ends with a letter, since blanks around a cell are no part of it.
labels = st.tuples(letters, st.text(letters | st.sampled_from(",;|\"' \t\n"), max_size=8), letters)


@seeded(40)
@given(
    st.lists(labels.map("".join), min_size=2, max_size=6),
    separators,
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_labels_in_any_script_and_dialect(levels, separator, line_end, quoting, encoding):
    cells = levels * 3
    columns = {"x": cells, "y": range(len(cells))}
    text = as_text(columns, separator, lineterminator=line_end, quoting=quoting)
    table = read_table(io.BytesIO(text.encode(encoding)), as_typed=["x"])
    assert table["x"].tolist() == cells
    assert table["y"].tolist() == list(range(len(cells)))


WORDS_BY_ENCODING = {
    "cp1252": ["Zürich", "Besançon", "Málaga", "Århus"],
    "cp1251": ["Москва", "Київ", "Минск", "София"],
    "shift_jis": ["東京", "大阪", "さっぽろ", "ナゴヤ"],
    "utf-32": ["Zürich", "Київ", "東京", "القاهرة"],
}


@pytest.mark.parametrize("encoding", WORDS_BY_ENCODING)
@seeded(4)
@given(st.data(), separators, st.booleans())
def test_a_declared_encoding_is_followed(encoding, data, separator, is_gzipped):
    cells = data.draw(st.permutations(WORDS_BY_ENCODING[encoding] * 3))
    content = as_text({"x": cells}, separator).encode(encoding)
    content = gzip.compress(content) if is_gzipped else content
    assert read_table(io.BytesIO(content), encoding=encoding)["x"].tolist() == cells


def assert_table_or_value_error(content):
    try:
        table = read_table(io.BytesIO(content))
    except ValueError as error:
        assert str(error)
    else:
        assert table.ndim == 2


# The first bytes of gzip, zip, Parquet, npy, Matrix Market, xls, SPSS, Stata and UTF-16 files.
MAGIC_NUMBERS = [
    *(b"", b"\x1f\x8b", b"PK\x03\x04", b"PAR1\x15", b"\x93NUMPY\x01\x00", b"%%MatrixMarket "),
    *(b"\xd0\xcf\x11\xe0", b"$FL2", b"<stata_dta>", b"\xff\xfe"),
]


@seeded(100)
@given(st.sampled_from(MAGIC_NUMBERS), st.binary(max_size=200))
def test_any_bytes_give_a_table_or_a_value_error(magic_number, content):
    assert_table_or_value_error(magic_number + content)


PIECES = [*',;\t|\n\r"-.$%() #\0', "1", "23", "007", "NA", "x", "1/2/2024", "1e999", "Total", "60+"]


@seeded(100)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30))
def test_any_text_gives_a_table_or_a_value_error(pieces):
    assert_table_or_value_error("".join(pieces).encode())


@seeded(60)
@given(st.lists(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=3), min_size=1))
def test_any_quoted_cells_give_a_table_or_a_value_error(cells):
    cells = ["".join(pieces).replace("\0", "") for pieces in cells]
    assert_table_or_value_error(as_text({"x": cells, "y": cells[::-1]}).encode())


TABLE = pd.DataFrame({"x": [1.5, 2, 3, 4], "y": list("abab")})
WRITERS = {
    "gzip": lambda file: file.write(gzip.compress(TABLE.to_csv().encode(), mtime=0)),
    "npy": lambda file: np.save(file, np.eye(3)),
    "mtx": lambda file: mmwrite(file, sparse.csr_array(np.eye(3) / 1e9)),
    "parquet": TABLE.to_parquet,
}


@pytest.mark.parametrize("format_name", WRITERS)
@seeded(25)
@given(st.floats(0, 1, exclude_max=True), st.binary(max_size=1), st.booleans())
def test_a_damaged_file_gives_a_table_or_a_value_error(format_name, where, new_byte, is_cut):
    WRITERS[format_name](file := io.BytesIO())
    content = file.getvalue()
    position = int(where * len(content))
    tail = b"" if is_cut else content[position + 1 :]
    assert_table_or_value_error(content[:position] + new_byte + tail)


def test_an_npy_header_with_an_open_bracket_is_refused(read):
    np.save(file := io.BytesIO(), np.eye(3))
    with pytest.raises(ValueError, match="damaged"):
        read(file.getvalue().replace(b"}", b"["))


MATRIX_MARKET = "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 3\n2 2 4"


@pytest.mark.parametrize("ending", ["", " ", "\r", "\n"])
def test_the_last_line_of_a_matrix_market_file_needs_no_line_end(read, ending):
    assert read(MATRIX_MARKET + ending).toarray().tolist() == [[3, 0], [0, 4]]


def test_a_nul_byte_in_a_matrix_market_file_is_refused(read):
    with pytest.raises(ValueError, match="NUL byte"):
        read(MATRIX_MARKET + "\0\n")
