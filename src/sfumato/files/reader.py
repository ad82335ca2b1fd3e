"""`read_table`: a file as people save it, to a table that the estimators take."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

import pandas as pd

from sfumato.files.codebook_file import read_codebook
from sfumato.files.formats import SAMPLE_MODULES, TABLE_MODULES
from sfumato.files.formats.baskets import refuse_baskets
from sfumato.files.formats.documents import holds_lines, read_text_folder
from sfumato.files.formats.genotypes.plink import is_plink, read_bed
from sfumato.files.formats.single_cell import tenx_files
from sfumato.files.frame import read_columns
from sfumato.files.layout.transposing import read_transposed
from sfumato.files.options import ReadOptions
from sfumato.files.pieces.folders import is_text_folder
from sfumato.files.reading import codebook_of, warn_of_reading
from sfumato.files.source import SourceLike, format_of, open_source
from sfumato.wording import spelled

_OF_TABLES = "missing", "categorical", "ordinal", "numeric", "as_typed", "ticks", "multi", "text"


def read_table(
    source: SourceLike,
    *,
    like: Any = None,
    codebook: Any = None,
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
    text: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    transpose: bool = False,
) -> Any:
    r"""Read a table or a matrix. What is not given is worked out from the file.

    Parameters
    ----------
    source : path, open file, or "-" for standard input
        CSV, TSV, xlsx, Parquet, SPSS, Stata, npy, npz, Matrix Market or svmlight; genotypes as VCF,
        BCF, PLINK .bed, .raw or .traw, STRUCTURE or Genepop; single cells as h5ad or from 10x (a
        folder or an .h5 file); documents as a folder of text files, or one on each line of a .txt
        file. It may be gzipped or zipped.
    like : DataFrame or fitted estimator, default=None
        Read each column as it was read for that table or model. Use it for rows to be scored,
        since a small file may suggest other guesses than the training file did.
    codebook : DataFrame or path, default=None
        A `sfumato.codebook`, whole or in part, which overrules the guesses. The options below go
        over it. With `like`, it maps this file's columns and wording to the earlier ones.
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
    text : column names, default=()
        A column of documents, or several that hold their parts. The rows are then clustered by
        their words, and the other columns are described. A folder of text files needs no `text`.
    keep : column names or "all", default=()
        Columns in which no guess may change a cell: -99 and "Don't know" stay answers, a list of
        options stays whole, and a blank among numbers or labels stays missing.
    transpose : bool, default=False
        Swap rows and columns, for a file with its genes or markers down the side. Its first column
        then names the columns, and its header becomes the column `id`. Columns that describe the
        genes or markers, such as their length or position, are skipped.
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
        That of a text, SPSS or Stata file, such as "utf-8" or "cp1252".
    format : str, default=None
        One of "csv", "xlsx", "parquet", "spss", "stata", "npy", "npz", "mtx", "svmlight", "vcf"
        (also for BCF), "raw" (also for .traw), "structure", "genepop", "h5ad", "lines" and
        "baskets", which has a set of items on each line and gives an `ItemTable`; see `aggregate`.

    Returns
    -------
    table : DataFrame, ndarray, csr_array or AnnData of shape (n_rows, n_columns)
        A frame for a table, whose dtypes say what each column holds; a memory-mapped array for
        npy; a sparse array for the sparse formats; AnnData for single cells. Genotypes from .bed,
        VCF or BCF stay packed: every estimator takes them, and `.to_frame()` gives a frame.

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
    for option in _OF_TABLES:
        if getattr(options, option) and not isinstance(table, pd.DataFrame):
            raise ValueError(f"{option} applies to tables, but this file holds a matrix.")
    if options.codebook and not isinstance(table, pd.DataFrame):
        raise ValueError("This file holds a matrix. Give the codebook to the clusterer.")
    if like is None:
        warn_of_reading(table)
    return table


def options_of(
    like: Any = None,
    codebook: Any = None,
    missing: Any = (),
    categorical: Any = (),
    ordinal: Mapping[str, Sequence[Any]] | None = None,
    numeric: Any = (),
    as_typed: Any = (),
    ticks: Any = (),
    multi: Any = (),
    text: Any = (),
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
        text=_texts(text),
        keep=["*"] if _texts(keep) == ["all"] else _texts(keep),
        like=codebook_of(like),
        codebook=read_codebook(codebook),
        **layout,
    )


def _texts(values: Any) -> list[str]:
    is_many = isinstance(values, Iterable) and not isinstance(values, str)
    return [str(value) for value in (values if is_many else [values])]


def read_with(location: SourceLike, options: ReadOptions, n_columns: int | None = None) -> Any:
    """`read_table` with its options in one object: detect the format, and call its reader.

    `n_columns` is the width of the training data, which a sparse file may not state.
    """
    if options.format is None and (files := tenx_files(location)):
        from sfumato.files.formats.single_cell import read_tenx

        _refuse_transposing(options, files.matrix.name, "cell")
        return read_tenx(files)
    if options.format is None and is_plink(location):
        _refuse_transposing(options, "A .bed file", "individual")
        return read_bed(location, options)
    if options.format is None and is_text_folder(location):
        return read_text_folder(location, options)
    source = open_source(location)
    format_name = options.format or format_of(source)
    if format_name == "csv" and options.format is None:
        if options.like and options.like.file.format == "baskets":
            format_name = "baskets"
        elif holds_lines(source, options):
            format_name = "lines"
        elif options.like is None and not options.text:
            refuse_baskets(source, options)
    if format_name in TABLE_MODULES:
        module = import_module(f"sfumato.files.formats.{TABLE_MODULES[format_name]}")
        if options.transpose:
            return read_transposed(module.read_grid, source, options)
        grid, info = module.read_grid(source, options)
        return read_columns(grid, info, options).to_frame()
    if format_name in SAMPLE_MODULES:
        if format_name != "h5ad":
            _refuse_transposing(
                options,
                source.name,
                "line" if format_name in ("lines", "baskets") else "individual",
            )
        module = import_module(f"sfumato.files.formats.{SAMPLE_MODULES[format_name]}")
        table = module.read(source, options)
        return table.T if options.transpose else table
    from sfumato.files.formats.matrices import read_matrix

    return read_matrix(source, format_name, n_columns, options.transpose)


def _refuse_transposing(options: ReadOptions, name: str, row: str) -> None:
    """Raise if `transpose` is asked of a format whose rows are fixed."""
    if options.transpose:
        raise ValueError(
            f"{name} is read with a row for each {row} as it is. Leave out {spelled('transpose')}."
        )
