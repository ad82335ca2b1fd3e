"""A Parquet file as columns, whole or in pieces."""

from pyarrow.parquet import ParquetFile

from sfumato import limits
from sfumato.files.grid import Grid
from sfumato.files.names import unique
from sfumato.files.options import ReadOptions
from sfumato.files.reading import Reading
from sfumato.files.source import Source, parsing


def read_grid(source: Source, options: ReadOptions) -> tuple[Grid, Reading]:
    with source.open() as file:
        with parsing(source, "Parquet", OSError):
            parquet = ParquetFile(file)
        n_rows, n_columns = parquet.metadata.num_rows, parquet.metadata.num_columns
        limits.refuse_above(n_columns, limits.MAX_COLUMNS, "columns")
        fix = "Give the command line the file's folder, which it reads piece by piece."
        limits.refuse_above(n_rows * n_columns, limits.MAX_PARQUET_CELLS, "cells", fix)
        if not n_rows * n_columns:
            raise ValueError(f"{source.name} has no data rows.")
        with parsing(source, "Parquet", OSError):
            table = parquet.read()
    names = unique([name or f"column_{place}" for place, name in enumerate(table.column_names, 1)])
    return Grid(names, table.columns, []), Reading({}, source.name)
