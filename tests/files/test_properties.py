"""Seeded random tables and random bytes."""

import contextlib
import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from sfumato import read_table
from sfumato.columns.parsing.cells import cell_at
from sfumato.files.formats.csv.reader import read_grid
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source
from sfumato.files.writing import write_table

LABELS = ["red", "dark, blue", 'a "b"', "Zürich", "x;y", "a rather long label", "None", "北京"]


def random_table(rng):
    n_rows = int(rng.choice([12, 60, 400]))
    makers = [
        lambda: rng.integers(-3, 9, n_rows),
        lambda: rng.integers(0, 10**9, n_rows),
        lambda: np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows) * 100),
        lambda: pd.Categorical(rng.choice([*LABELS, None], n_rows)),
        lambda: np.datetime64("2020-01-01", "us") + rng.integers(0, 999, n_rows).astype("m8[D]"),
    ]
    columns = {f"column {j}": makers[rng.integers(5)]() for j in range(rng.integers(1, 8))}
    return pd.DataFrame({"row": np.arange(n_rows), **columns})


@pytest.mark.parametrize("seed", range(25))
def test_round_trip_in_any_dialect(read, seed):
    rng = np.random.default_rng(seed)
    table, separator = random_table(rng), str(rng.choice(list(",;\t|")))
    text = table.to_csv(
        index=False,
        sep=separator,
        decimal=str(rng.choice([".", ","])),
        na_rep=str(rng.choice(["", "NA", "?"])),
        lineterminator=str(rng.choice(["\n", "\r\n"])),
        quoting=int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"])
    assert_frame_equal(read(text.encode(encoding)), table, check_exact=True)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "parquet"])
@pytest.mark.parametrize("seed", range(4))
def test_written_tables_read_back(tmp_path, seed, suffix):
    table = random_table(np.random.default_rng(seed))
    write_table(table, tmp_path / f"table.{suffix}")
    assert_frame_equal(read_table(tmp_path / f"table.{suffix}"), table, check_exact=True)


@pytest.mark.parametrize("odd", [None, "1.2.3", "-", ".", "1e3", "1-2", "0.1234567890123456789"])
def test_measurements_are_rounded_as_python_does(read, odd):
    rng = np.random.default_rng(0)
    cells = ["0.5", "", ".25", "7.", "-3"]
    cells += [
        f"{rng.normal() * 10.0 ** rng.integers(6):.{rng.integers(4, 9)}f}" for _ in range(400)
    ]
    expected = [float(cell or "nan") for cell in cells]
    rows = [f"r,{cell}" for cell in [*cells, odd or "1"]]
    values = read("\n".join(["a,x", *rows]))["x"].to_numpy()
    np.testing.assert_array_equal(values[:-1], expected)
    np.testing.assert_equal(
        values[-1], np.nan if odd in ("1.2.3", "-", ".", "1-2") else float(odd or 1)
    )


def test_random_text_gives_a_table_or_a_clear_error(read):
    rng, n_read = np.random.default_rng(1), 0
    pieces = [
        *',,,;;\t\n\n\n"-.$% ',
        "1",
        "23",
        "007",
        "NA",
        "x",
        "1/2/2024",
        "1e999",
        "Total",
        "\0",
    ]
    for _ in range(300):
        with contextlib.suppress(ValueError):
            n_read += len(read("".join(rng.choice(pieces, rng.integers(1, 14))))) > 0
    assert n_read > 30


def grid_rows(text, **options):
    grid, _ = read_grid(Source("x", text.encode()), ReadOptions(**options))
    return [[cell_at(c, row) for c in grid.columns] for row in range(len(grid.columns[0]))]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("n_levels", [3, 255, 256, 700])
def test_properly_quoted_cells_are_kept_whole(n_levels, separator):
    rng = np.random.default_rng(n_levels)
    levels = ["".join(rng.choice(list('aaaab",;\n '), n % 30)) + str(n) for n in range(n_levels)]
    columns = [range(3 * n_levels), *(rng.permutation(levels * 3) for _ in range(4))]
    rows = [[str(cell) for cell in row] for row in zip(*columns, strict=True)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL).writerows([list("vwxyz"), *rows])
    assert grid_rows(text.getvalue()) == rows


TYPED = ['"great', '"', '12" pipe', '"so so" I think', 'about 6"', 'a "b" c', '""', ' "x']


def with_stray_quotes(rng, separator):
    """A table whose writer escaped nothing, and the lines that hold a quote."""
    n_rows, width = int(rng.choice([4, 30, 300])), int(rng.integers(2, 6))
    rows = [[str(row), *rng.choice(["ok", "fine", "7"], width - 1)] for row in range(n_rows)]
    odd = rng.choice(n_rows, rng.integers(1, 4), replace=False)
    for row in odd:
        rows[row][rng.integers(1, width)] = rng.choice(TYPED)
    lines = [separator.join(row) for row in [["id", *"abcd"][:width], *rows]]
    return str(rng.choice(["\n", "\r\n"])).join([*lines, ""]), n_rows, set(odd + 2)


@pytest.mark.parametrize("separator", ",;\t")
def test_rows_in_equal_rows_out_or_an_error_names_the_line(separator):
    rng, n_read = np.random.default_rng(0), 0
    for _ in range(150):
        text, n_rows, odd_lines = with_stray_quotes(rng, separator)
        try:
            rows = grid_rows(text, header_rows=1)
        except ValueError as error:
            assert int(re.search(r"[Ll]ine (\d+)", str(error))[1]) in odd_lines, text
        else:
            assert [row[0] for row in rows] == list(map(str, range(n_rows))), text
            n_read += 1
    assert n_read > (140 if separator == "\t" else 40)
