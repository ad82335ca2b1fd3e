"""`read_table`: a file as people save it, to a table that the estimators take."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

import pandas as pd

from sfumato.files.formats import TABLE_MODULES
from sfumato.files.frame import build_frame
from sfumato.files.options import ReadOptions
from sfumato.files.reading import reading_of
from sfumato.files.source import SourceLike, format_of, open_source


def read_table(
    source: SourceLike,
    *,
    like: Any = None,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    sheet: str | int | None = None,
    skip_rows: int | None = None,
    header_rows: int | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    missing: str | Sequence[Any] | Mapping[str, Any] = (),
    categorical: str | Sequence[str] = (),
    ordinal: Mapping[str, Sequence[Any]] | None = None,
    numeric: str | Sequence[str] = (),
    as_typed: str | Sequence[str] = (),
) -> Any:
    """Read a table or a matrix. What is not given is worked out from the file.

    Parameters
    ----------
    source : path, "-" for standard input, or an open file
        CSV, TSV, xlsx, Parquet, npy, npz, Matrix Market or svmlight, gzipped or not.
    like : table from `read_table`, or fitted model
        Read each column as it was read there. Use it for rows that a model is to score.
    format : {"csv", "xlsx", "parquet", "npy", "npz", "mtx", "svmlight"}
    encoding, separator : str
        Of a text file.
    sheet : str or int
        A sheet's name, or its number from 1. By default the largest.
    skip_rows, header_rows : int
        The number of rows above the header, and in it; 0 header rows means none.
    decimal : {".", ","}
        Settles numbers such as 1,234.
    date_order : {"dmy", "mdy"}
        Settles dates such as 01/02/2024.
    missing : values, or a dict from column to values
        Further marks of a missing cell, such as -99.
    categorical, numeric, as_typed : column names
        Columns to read as unordered labels, as numbers, or as untouched text. In a name, `*`
        stands for any text; `categorical="all"` means every column.
    ordinal : dict from column to its levels, lowest first

    Returns
    -------
    DataFrame for CSV, xlsx and Parquet; ndarray (memory-mapped) for npy; CSR array for sparse
    formats. Rows x columns.
    """
    options = options_of(
        like=like,
        format=format,
        encoding=encoding,
        separator=separator,
        sheet=sheet,
        skip_rows=skip_rows,
        header_rows=header_rows,
        decimal=decimal,
        date_order=date_order,
        missing=missing,
        categorical=categorical,
        ordinal=ordinal,
        numeric=numeric,
        as_typed=as_typed,
    )
    n_columns = like.shape[-1] if hasattr(like, "shape") else getattr(like, "n_features_in_", None)
    if like is not None and options.like is None and n_columns is None:
        raise ValueError(f"like is a {type(like).__name__}; give a table or a fitted model.")
    table = read_with(source, options, n_columns)
    for option in ("missing", "categorical", "ordinal", "numeric", "as_typed"):
        if getattr(options, option) and not isinstance(table, pd.DataFrame):
            raise ValueError(f"{option} applies to tables, but this file holds a matrix.")
    return table


def options_of(
    like: Any = None,
    missing: Any = (),
    categorical: Any = (),
    ordinal: Mapping[str, Sequence[Any]] | None = None,
    numeric: Any = (),
    as_typed: Any = (),
    **layout: Any,
) -> ReadOptions:
    """The keyword arguments of `read_table` in one object."""
    marks = missing if isinstance(missing, Mapping) else {"*": missing}
    return ReadOptions(
        missing={column: texts for column in marks if (texts := _texts(marks[column]))},
        categorical=["*"] if _texts(categorical) == ["all"] else _texts(categorical),
        ordinal={column: _texts(levels) for column, levels in (ordinal or {}).items()},
        numeric=_texts(numeric),
        as_typed=_texts(as_typed),
        like=reading_of(like),
        **layout,
    )


def _texts(values: Any) -> list[str]:
    is_many = isinstance(values, Iterable) and not isinstance(values, str)
    return [str(value) for value in (values if is_many else [values])]


def read_with(location: SourceLike, options: ReadOptions, n_columns: int | None = None) -> Any:
    """`read_table` with its options in one object."""
    source = open_source(location)
    format_name = options.format or format_of(source)
    if format_name in TABLE_MODULES:
        module = import_module(f"sfumato.files.formats.{TABLE_MODULES[format_name]}")
        grid, reading = module.read_grid(source, options)
        return build_frame(grid, reading, options)
    from sfumato.files.formats.matrices import read_matrix

    return read_matrix(source, format_name, n_columns)
