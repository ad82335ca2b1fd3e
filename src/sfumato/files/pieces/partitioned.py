"""`read_partitions`: many files, or PLINK genotypes, as one Dask DataFrame."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sfumato.columns.cleaning import TypedTable, has_boxes
from sfumato.columns.inputs.genotypes import GenotypeTable
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.parsing.cells import TypedColumn
from sfumato.columns.reading import ATTRIBUTE, Reading
from sfumato.columns.recoding import cells_of
from sfumato.columns.rules.unseen_boxes import without_unseen
from sfumato.engines.threads import running
from sfumato.files.formats.genotypes.plink import is_plink, read_bed
from sfumato.files.formats.single_cell import tenx_files
from sfumato.files.frame import build_frame
from sfumato.files.layout.names import respell
from sfumato.files.options import ReadOptions
from sfumato.files.pieces.cell_counts import CellCounts, Piece, count_cells, merge_counts, pieces_of
from sfumato.files.pieces.folders import (
    FileList,
    is_partitioned,
    is_text_folder,
    list_files,
    text_files,
)
from sfumato.files.reader import options_of, read_with
from sfumato.files.reading import reading_of
from sfumato.files.writing import PathLike
from sfumato.wording import counted, spelled

_PIECES_JUDGED, _ROWS_JUDGED = 8, 400_000
_FRAME_CELLS = 2**23


def read_partitions(location: PathLike | Sequence[PathLike], **options: Any) -> Any:
    """Read a table that need not fit in memory, by the rules and options of `read_table`.

    Parameters
    ----------
    location : path, or a list of files
        A folder, a list or a pattern such as "events/*.csv" of Parquet or of CSV files with the
        same columns; one such file; or a PLINK .bed file. Workers must see it at the same path.
    **options
        Those of `read_table`, with the same defaults.

    Returns
    -------
    table : Dask DataFrame of shape (n_rows, n_columns)
        Each column's kind and levels are decided from all the files.

    Examples
    --------
    >>> import tempfile, sfumato
    >>> survey, _ = sfumato.datasets.make_survey(200)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     survey[:100].to_csv(f"{folder}/may.csv", index=False)
    ...     survey[100:].to_csv(f"{folder}/june.csv", index=False)
    ...     table = sfumato.read_partitions(folder)
    ...     table.npartitions, len(table)
    (2, 200)
    """
    if not isinstance(location, str | os.PathLike):
        if not location:
            raise ValueError("The list of files is empty.")
        location = FileList(location)
    return read_partitions_with(location, options_of(**options))


def reads_in_pieces(location: PathLike, distribute: bool) -> bool:
    return distribute or is_partitioned(location)


def read_any(
    location: PathLike, options: ReadOptions, distribute: bool, n_columns: int | None = None
) -> Any:
    """One file as `read_table` reads it; many, or any to `distribute`, in partitions."""
    if distribute and is_plink(location) and not options.transpose:
        return replace(read_bed(location, options, lazy=True), distribute=True)
    if reads_in_pieces(location, distribute) and not is_text_folder(location):
        return read_partitions_with(location, options)
    return read_with(location, options, n_columns)


def input_files(location: PathLike) -> list[Any]:
    if files := tenx_files(location):
        return list(files)
    if is_text_folder(location):
        return text_files(Path(location).expanduser())[0]
    return list_files(location) if is_partitioned(location) else [location]


def require_dask() -> Any:
    try:
        import dask.dataframe
    except ImportError as error:
        raise ImportError(
            'Folders, patterns and PLINK files are read with Dask: pip install "sfumato[dask]".'
        ) from error
    return dask


def read_partitions_with(location: PathLike, options: ReadOptions) -> Any:
    """`read_partitions` with its options in one object."""
    if options.transpose:
        raise ValueError(f"{spelled('transpose')} needs one file, which is read whole.")
    dask = require_dask()
    read: Any
    pieces: list[Any]
    if is_plink(location):
        pieces, reading = _genotype_pieces(location, options)
        read, example = GenotypeTable.to_frame, pieces[0][:1].to_frame()
    else:
        pieces = pieces_of(location, options)
        example, reading = _settle(location, pieces, options)
        if options.like is None and has_boxes({n: c.kind for n, c in reading.columns.items()}):
            reading = _with_questions(reading, _reader(reading, example, options), pieces, options)
        read = _reader(reading, example, options)
    with dask.config.set({"dataframe.convert-string": False}):
        table = dask.dataframe.from_map(
            read, pieces, meta=example.iloc[:0], label="read", enforce_metadata=False
        )
    table.attrs = {ATTRIBUTE: reading.to_json()}
    return table


def _genotype_pieces(location: PathLike, options: ReadOptions) -> tuple[list[Any], Reading]:
    """FID and IID are columns only if `as_typed` names them."""
    table = read_bed(location, options, lazy=True)
    ids, reading = [name for name in table.people if name in options.as_typed], table.reading
    assert reading is not None
    others = set(table.people) - set(ids)
    columns = {name: own for name, own in reading.columns.items() if name not in others}
    pieces = replace(table, people=table.people[ids]).pieces(_FRAME_CELLS)
    return pieces, reading._replace(columns=columns, ids=ids)


def _settle(
    location: PathLike, pieces: list[Piece], options: ReadOptions
) -> tuple[pd.DataFrame, Reading]:
    """A stand-in for the whole table, typed, and the reading that every piece will follow."""
    from sfumato.engines.dask import DaskParts

    cells: CellCounts | None = None
    if pieces:
        declared = [*options.categorical, *options.ordinal, *options.ticks, *options.multi]
        names = pieces[0].names()
        in_full = set(match_columns(declared, names, "categorical or ordinal")) if names else set()
        with running():
            counted_pieces = DaskParts.of_values(pieces).apply(partial(count_cells, in_full))
            cells = counted_pieces.reduce(merge_counts)
    if cells is None:
        raise ValueError(f"{os.fspath(location)} has no data rows.")
    grid, repeats, is_exact = cells.stand_in()
    n_files = len({piece.path for piece in pieces})
    grid.notes.insert(0, f"Read {counted(n_files, 'file')} as one table.")
    # As "parquet", its last row is not taken for a total: the stand-in's rows are made up.
    example = build_frame(grid, cells.reading._replace(format="parquet"), options, repeats)
    reading = reading_of(example)
    assert reading is not None
    columns = {
        name: column if is_exact else column._replace(notes=list(map(_uncounted, column.notes)))
        for name, column in reading.columns.items()
    }
    example.attrs.clear()
    source = Path(location).absolute().name
    return example, reading._replace(columns=columns, source=source, format=cells.reading.format)


def _with_questions(
    reading: Reading, read: "_Reader", pieces: list[Piece], options: ReadOptions
) -> Reading:
    """Which boxes were unseen shows only in whole rows, so some pieces from all over are read."""
    drawn = pieces[:: len(pieces) // _PIECES_JUDGED + 1]
    frame = pd.concat([read(piece).iloc[: _ROWS_JUDGED // len(drawn)] for piece in drawn])
    columns = {
        name: TypedColumn(cells_of(frame[name]), own) for name, own in reading.columns.items()
    }
    table = TypedTable(columns, ())
    questions = table.find_questions(match_columns(options.keep, list(columns), "keep"))
    table.read_unseen(questions)
    by_name = {name: column.reading for name, column in table.columns.items()}
    return reading._replace(columns=by_name, questions=questions)


def _reader(reading: Reading, example: pd.DataFrame, options: ReadOptions) -> "_Reader":
    layout = ReadOptions(decimal=options.decimal, date_order=options.date_order, like=reading)
    return _Reader(layout, example.iloc[:0].copy())


def _uncounted(note: str) -> str:
    return re.sub(r" in [\d,]+ cells?,", " in some cells,", note, count=1)


@dataclass(frozen=True)
class _Reader:
    options: ReadOptions
    empty: pd.DataFrame

    def __call__(self, piece: Piece) -> pd.DataFrame:
        like = self.options.like
        columns: dict[str, pd.Series] = {}
        assert like is not None
        for grid, reading in piece.grids():
            known = like.columns.keys() >= set(grid.names)
            names = grid.names if known else respell(grid.names, [*like.columns, *like.options])
            plans = {name: like.columns[name] for name in names if name not in like.options}
            own = like._replace(columns=plans, questions=())
            try:
                frame = build_frame(grid, reading, replace(self.options, like=own))
            except ValueError as error:
                raise ValueError(f"{piece.path.name}: {error}") from error
            frame.attrs.clear()
            columns |= dict(frame.items())
        if not columns:
            return self.empty
        if like.questions:  # a question's columns may come in several grids
            unseen = without_unseen(
                {n: cells_of(own) for n, own in columns.items()}, like.questions
            )
            columns |= {name: pd.Series(cells, copy=False) for name, cells in unseen.items()}
        typed = {
            name: _conformed(columns[name], dtype, like.columns[name].missing)
            for name, dtype in self.empty.dtypes.items()
        }
        return pd.DataFrame(typed, copy=False)


def _conformed(column: pd.Series, dtype: Any, missing_marks: Any) -> Any:
    """The column as it would be in the whole table, where a gap elsewhere makes integers floats."""
    if isinstance(dtype, pd.StringDtype) and missing_marks:
        return column.mask(column.isin(missing_marks)).array
    if isinstance(dtype, np.dtype) and column.dtype != dtype and np.can_cast(column.dtype, dtype):
        return column.to_numpy(dtype)
    return column.array
