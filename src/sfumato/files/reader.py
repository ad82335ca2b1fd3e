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
    ticks: str | Sequence[str] = (),
    multi: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
) -> Any:
    r"""Read a table or a matrix. What is not given is worked out from the file.

    Parameters
    ----------
    source : path, open file, or "-" for standard input
        CSV, TSV, xlsx, Parquet, SPSS, Stata, npy, npz, Matrix Market or svmlight. It may be
        gzipped or zipped.
    like : DataFrame or fitted estimator, default=None
        Read each column as it was read for that table or model. Use it for rows to be scored,
        since a small file may suggest other guesses than the training file did.
    missing : values, or a dict from column to values, default=()
        Further marks of a missing cell, such as -99.
    categorical : column names or "all", default=()
        Columns to read as unordered labels. In any name, `*` stands for any text.
    ordinal : dict, default=None
        For each ordered column, its levels from lowest to highest.
    numeric : column names, default=()
        Columns to read as numbers.
    as_typed : column names, default=()
        Columns to leave as text, in which only a blank cell is missing.
    ticks : column names, default=()
        Columns that each hold one tick box. A blank, 0 or "no" is not ticked.
    multi : column names, default=()
        Columns whose cells list several options, such as `bus;tram`. Each option becomes a tick
        column, named as in `bus (Transport)`.
    keep : column names or "all", default=()
        Columns in which no guess may change a cell: -99 and "Don't know" stay answers, a list of
        options stays whole, and a blank among numbers or labels stays missing.
    sheet : str or int, default=None
        A sheet's name, or its number from 1. None takes the largest.
    header_rows : int, default=None
        The number of rows in the header; 0 if there is none.
    skip_rows : int, default=None
        The number of rows above the header.
    decimal : {".", ","}, default=None
        Settles numbers such as 1,234.
    date_order : {"dmy", "mdy"}, default=None
        Settles dates such as 01/02/2024.
    separator : str, default=None
        The character between the cells of a text file, or "tab" or "space".
    encoding : str, default=None
        That of a text file, such as "utf-8" or "cp1252".
    format : str, default=None
        One of "csv", "xlsx", "parquet", "spss", "stata", "npy", "npz", "mtx" and "svmlight".

    Returns
    -------
    table : DataFrame, ndarray or csr_array of shape (n_rows, n_columns)
        A frame for a table, whose dtypes say what each column holds; a memory-mapped array for
        npy; a sparse array for the sparse formats.

    See Also
    --------
    read_partitions : The same for many files, or for one that is too large for memory.
    sfumato.files.reading.reading_of : The decisions that were taken.

    Examples
    --------
    >>> import io, sfumato
    >>> file = io.BytesIO(b"pet;spend\nCat;1,5\ncat;-99\nDog;2,25\n")
    >>> sfumato.read_table(file, missing=-99).to_dict("list")
    {'pet': ['Cat', 'Cat', 'Dog'], 'spend': [1.5, nan, 2.25]}
    """
    options = options_of(**{name: value for name, value in locals().items() if name != "source"})
    n_columns = like.shape[-1] if hasattr(like, "shape") else getattr(like, "n_features_in_", None)
    if like is not None and options.like is None and n_columns is None:
        raise ValueError(f"like is a {type(like).__name__}; give a table or a fitted model.")
    table = read_with(source, options, n_columns)
    for option in ("missing", "categorical", "ordinal", "numeric", "as_typed", "ticks", "multi"):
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
    ticks: Any = (),
    multi: Any = (),
    keep: Any = (),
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
        ticks=_texts(ticks),
        multi=_texts(multi),
        keep=["*"] if _texts(keep) == ["all"] else _texts(keep),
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
