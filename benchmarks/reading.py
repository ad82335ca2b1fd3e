"""Time `read_table` beside plain `pandas.read_csv` on the same files.

Run `python -m benchmarks.reading`. The files are made in a temporary folder.
"""

import argparse
import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from sfumato import read_table

SHAPES = ((200_000, 200), (2_000, 10_000))
WORDS = pa.array(["red", "green", "blue", "amber", "violet", "teal", "grey", "black", "?"])


def text_column(rng: np.random.Generator, n_rows: int) -> pa.Array:
    levels = rng.choice(len(WORDS), rng.integers(2, 7), replace=False)
    return WORDS.take(rng.choice(levels, n_rows))


def integer_column(rng: np.random.Generator, n_rows: int) -> pa.Array:
    return pa.array(rng.integers(0, rng.integers(2, 8), n_rows))


def decimal_column(rng: np.random.Generator, n_rows: int) -> pa.Array:
    return pa.array(rng.normal(50, 15, n_rows).round(4), mask=rng.random(n_rows) < 0.05)


TABLES = {
    "text": [text_column],
    "integers": [integer_column],
    "mixed": [text_column, integer_column, decimal_column],
    "decimals": [decimal_column],
}
# The mixed table, as other programs and people save it.
UNTIDY: dict[str, Callable[[bytes], bytes]] = {
    "accents": lambda text: text.replace(b"teal", "crème".encode()),
    "padded": lambda text: text.replace(b",", b", "),
    "footnote": lambda text: text + b"\nSource: a survey\n",
    "trailing-comma": lambda text: text.replace(b"\n", b",\n").replace(b",\n", b"\n", 1),
    "multi-line": lambda text: re.sub(rb"(?m)^R\d+", rb'"\g<0>, late.\nSee \g<0>"', text),
}


def write_csv(path: Path, kind: str, n_rows: int, n_columns: int) -> None:
    rng, makers = np.random.default_rng(0), TABLES.get(kind, TABLES["mixed"])
    columns = {f"q{j}": makers[j % len(makers)](rng, n_rows) for j in range(n_columns)}
    if kind in ("mixed", *UNTIDY):
        columns["q0"] = pa.array([f"R{i:07d}" for i in range(n_rows)])
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))
    if kind in UNTIDY:
        path.write_bytes(UNTIDY[kind](path.read_bytes()))


def seconds(read: Callable[[], pd.DataFrame]) -> float:
    start = time.perf_counter()
    read()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="the best run counts")
    kinds = [*TABLES, *UNTIDY]
    parser.add_argument("--tables", nargs="+", choices=kinds, default=kinds)
    arguments = parser.parse_args()
    print("| Table | Cells | MB | `read_table` | `pandas.read_csv` | Ratio |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        write_csv(path, "mixed", 10, 3)
        read_table(path)  # imports are not timed, as for pandas
        for n_rows, n_columns in SHAPES:
            for kind in arguments.tables:
                write_csv(path, kind, n_rows, n_columns)
                readers = (partial(read_table, path), partial(pd.read_csv, path))
                runs = [list(map(seconds, readers)) for _ in range(arguments.repeats)]
                ours, theirs = np.min(runs, axis=0)
                print(
                    f"| {n_rows:,} x {n_columns:,} | {kind} | {path.stat().st_size / 1e6:.0f} "
                    f"| {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
