"""`read_partitions`: many files, or PLINK genotypes, as one Dask DataFrame."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sfumato.columns.apply import apply_codebook, cells_by_name
from sfumato.columns.codebook import Codebook, attach_codebook
from sfumato.columns.evidence import FileEvidence
from sfumato.columns.inputs.genotypes import GenotypeTable
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.notes import Note
from sfumato.columns.rules.sequence import Caller, run_rules
from sfumato.columns.rules.unseen_boxes import may_have_unseen_boxes
from sfumato.engines.threads import running
from sfumato.files.formats.genotypes.plink import is_plink, read_bed
from sfumato.files.formats.single_cell import tenx_files
from sfumato.files.frame import parse_grid, read_columns
from sfumato.files.logs import read_log
from sfumato.files.options import ReadOptions
from sfumato.files.pieces.cell_counts import Piece, TableCells, count_cells, merge_counts, pieces_of
from sfumato.files.pieces.folders import (
    FileList,
    is_partitioned,
    is_text_folder,
    list_files,
    text_files,
)
from sfumato.files.reader import options_of, read_with
from sfumato.files.reading import warn_of_reading
from sfumato.files.writing import PathLike
from sfumato.wording import counted, spelled

_SAMPLED_PIECES, _SAMPLED_ROWS = 8, 400_000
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
    table = read_partitions_with(location, options_of(**options))
    if options.get("like") is None:
        warn_of_reading(table)
    return table


def reads_in_pieces(location: PathLike, distribute: bool) -> bool:
    return distribute or is_partitioned(location)


def read_any(
    location: PathLike, options: ReadOptions, distribute: bool, n_columns: int | None = None
) -> Any:
    """One file as `read_table` reads it; many, or any to `distribute`, in partitions."""
    if options.log is not None:
        return read_log(location, options, distribute, partial(read_any, distribute=distribute))
    if distribute and is_plink(location) and not options.transpose:
        return replace(read_bed(location, options, lazy=True), distribute=True)
    if reads_in_pieces(location, distribute) and not is_text_folder(location):
        return read_partitions_with(location, options)
    return read_with(location, options, n_columns)


def input_files(location: PathLike) -> list[Any]:
    """Every file that reading `location` would open."""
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
        pieces, codebook = _genotype_pieces(location, options)
        read, example = GenotypeTable.to_frame, pieces[0][:1].to_frame()
    else:
        pieces = pieces_of(location, options)
        example, codebook = _codebook_of_pieces(location, pieces, options)
        read = _PieceReader.of(codebook, example, options)
        if options.like is None:
            codebook = _add_skip_rules(codebook, read, pieces)
            read = _PieceReader.of(codebook, example, options)
    with dask.config.set({"dataframe.convert-string": False}):
        table = dask.dataframe.from_map(
            read, pieces, meta=example.iloc[:0], label="read", enforce_metadata=False
        )
    return attach_codebook(table, codebook)


def _genotype_pieces(location: PathLike, options: ReadOptions) -> tuple[list[Any], Codebook]:
    """A .bed file's pieces and codebook. FID and IID are columns only if `as_typed` names them."""
    table = read_bed(location, options, lazy=True)
    ids, codebook = [name for name in table.people if name in options.as_typed], table.codebook
    assert codebook is not None
    others = set(table.people) - set(ids)
    entries = {name: entry for name, entry in codebook.entries.items() if name not in others}
    pieces = replace(table, people=table.people[ids]).pieces(_FRAME_CELLS)
    return pieces, replace(codebook, entries=entries)


def _codebook_of_pieces(
    location: PathLike, pieces: list[Piece], options: ReadOptions
) -> tuple[pd.DataFrame, Codebook]:
    """A small frame that stands in for the whole table, and the codebook for every piece."""
    from sfumato.engines.dask import DaskParts

    cells: TableCells | None = None
    if pieces:
        declared = [*options.categorical, *options.ordinal, *options.ticks, *options.multi]
        names = pieces[0].names()
        listed_in_full = (
            set(match_columns(declared, names, "categorical or ordinal")) if names else set()
        )
        lines = (options.codebook or {}).items()
        listed_in_full |= {name for name, line in lines if line.answers or line.kind != "number"}
        with running():
            counted_pieces = DaskParts.of_values(pieces).apply(partial(count_cells, listed_in_full))
            cells = counted_pieces.reduce(merge_counts)
    if cells is None:
        raise ValueError(f"{os.fspath(location)} has no data rows.")
    grid, is_exact = cells.stand_in()
    n_files = len({piece.path for piece in pieces})
    grid.notes.insert(0, Note(f"Read {counted(n_files, 'file')} as one table."))
    file = cells.file._replace(source=Path(location).absolute().name)
    columns, codebook, _ = read_columns(grid, file, options)
    if not is_exact:  # the parser counted the cells of the stand-in
        entries = {
            name: entry._replace(notes=[note._replace(n_cells=None) for note in entry.notes])
            for name, entry in codebook.entries.items()
            if entry.notes
        }
        codebook = codebook.with_entries(entries)
    return pd.DataFrame(columns, copy=False), codebook


def _add_skip_rules(codebook: Codebook, read: "_PieceReader", pieces: list[Piece]) -> Codebook:
    """Add the skip rules. They show only in real rows, so evenly spaced pieces are read."""
    without_rules = replace(codebook, skip_rules=None)
    if not may_have_unseen_boxes(without_rules, list(codebook.entries)):
        return codebook
    sampled = pieces[:: len(pieces) // _SAMPLED_PIECES + 1]
    frame = pd.concat([read(piece).iloc[: _SAMPLED_ROWS // len(sampled)] for piece in sampled])
    columns = cells_by_name(frame, list(frame.columns))
    return run_rules(FileEvidence(columns, without_rules, decided=columns), Caller.READER)


@dataclass(frozen=True)
class _PieceReader:
    """Reads a piece by the codebook of the whole table, into the dtypes of `empty`."""

    options: ReadOptions
    empty: pd.DataFrame

    @classmethod
    def of(cls, codebook: Codebook, example: pd.DataFrame, options: ReadOptions) -> "_PieceReader":
        layout = ReadOptions(decimal=options.decimal, date_order=options.date_order, like=codebook)
        return cls(layout, example.iloc[:0].copy())

    def __call__(self, piece: Piece) -> pd.DataFrame:
        codebook, columns = self.options.like, dict[str, Any]()
        assert codebook is not None
        for grid, file in piece.grids():  # a wide piece comes in several
            try:
                columns |= parse_grid(grid, file, self.options).columns
            except ValueError as error:
                raise ValueError(f"{piece.path.name}: {error}") from error
        if not columns:
            return self.empty
        # Parsing has done what the entries say.
        columns = apply_codebook(replace(codebook, entries={}), columns)
        conformed = {
            name: _conform(columns[name], dtype, codebook.entries[name].marks_found)
            for name, dtype in self.empty.dtypes.items()
        }
        return pd.DataFrame(conformed, copy=False)


def _conform(cells: Any, dtype: Any, missing_marks: Any) -> Any:
    """Cast a piece's cells to the table's dtype: a blank elsewhere makes integers floats."""
    if isinstance(dtype, pd.StringDtype) and missing_marks:
        return (column := pd.Series(cells)).mask(column.isin(missing_marks)).array
    if isinstance(dtype, np.dtype) and isinstance(cells, np.ndarray):
        return cells.astype(dtype, copy=False) if np.can_cast(cells.dtype, dtype) else cells
    return cells
