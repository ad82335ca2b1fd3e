"""Result tables out: whole or chunk by chunk, atomically, and safe to open in a spreadsheet."""

import gzip
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sfumato.files.atomic import PathLike, replacing

_FORMULA = r"^(\s*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r])"
_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_ROWS_AT_ONCE = 100_000


def check_table_path(path: PathLike) -> None:
    """Refuse a name that promises a format which is not written."""
    if Path(path).suffix.lower() in (".xlsx", ".xls", ".ods", ".npy", ".npz", ".json", ".zip"):
        raise ValueError(f"Cannot write {path}; use .csv, .tsv, .csv.gz or .parquet.")


def write_table(table: pd.DataFrame | Iterable[pd.DataFrame], path: PathLike) -> None:
    """Write a table, or its chunks in order, as the suffix says. "-" is CSV on standard output."""
    check_table_path(path)
    chunks = _arrow_chunks([table] if isinstance(table, pd.DataFrame) else table)
    name = os.fspath(path).lower()
    separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    if name == "-":
        sys.stdout.flush()
        _write_text(chunks, sys.stdout.buffer, separator)
        sys.stdout.buffer.flush()
        return
    with replacing(path) as temporary, temporary.open("wb") as file:
        if name.endswith(".parquet"):
            _write_parquet(chunks, file)
        elif name.endswith(".gz"):
            with gzip.GzipFile("", "wb", 3, file, mtime=0) as packed:
                _write_text(chunks, packed, separator)
        else:
            _write_text(chunks, file, separator)


def _arrow_chunks(frames: Iterable[pd.DataFrame]) -> Iterator[pa.Table]:
    for frame in frames:
        columns = [pa.array(column, from_pandas=True) for _, column in frame.items()]
        plain = [
            column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
            for column in columns
        ]
        yield pa.table(plain, names=[str(name) for name in frame.columns])


def _write_parquet(chunks: Iterator[pa.Table], file: Any) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(chunks, pa.table({}))
    while not len(first) and (following := next(chunks, None)) is not None:
        first = following  # an empty chunk may lack its types
    with ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for chunk in filter(len, chunks):
            writer.write_table(chunk.cast(first.schema))


def _write_text(chunks: Iterator[pa.Table], file: Any, separator: str) -> None:
    for number, chunk in enumerate(chunks):
        if number == 0:
            names = _as_cells(pa.array(chunk.column_names, pa.string())).to_pylist()
            file.write((separator.join(names) + "\n").encode())
        for batch in chunk.to_batches(_ROWS_AT_ONCE):
            if len(batch):
                lines = pc.binary_join_element_wise(*map(_as_cells, batch.columns), separator)
                file.write(("\n".join(lines.to_pylist()) + "\n").encode())


def _as_cells(column: pa.Array) -> pa.Array:
    """Text for CSV. What a spreadsheet would run as a formula gets a leading apostrophe."""
    if pa.types.is_floating(column.type):
        # A column of IDs with gaps is held as floats; Arrow would write 1.2345678901e+10.
        is_whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
        whole = column.cast(pa.int64(), safe=False).cast(pa.string())
        return pc.if_else(is_whole, whole, column.cast(pa.string())).fill_null("")
    text = column.cast(pa.string()).fill_null("")
    if pa.types.is_integer(column.type):
        return text
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
    )
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    # Semicolons too: a spreadsheet that splits on them would find a new cell, and its formula.
    return pc.if_else(pc.match_substring_regex(text, r'[",;\t\r\n]'), quoted, text)
