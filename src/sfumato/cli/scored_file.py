"""The file that `sfumato predict -o` writes: the results, alone or after the input's columns."""

import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from sfumato.analysis.names import shown_names
from sfumato.columns.codebook import FileInfo, attached_codebook
from sfumato.files.formats import TABLE_MODULES
from sfumato.files.frame import SKIPPED_SUMS
from sfumato.files.layout.names import unique
from sfumato.files.options import ReadOptions
from sfumato.files.pieces.partitioned import reads_in_pieces
from sfumato.files.stored import StoredColumn, StoredTable, read_stored, with_decimal_points
from sfumato.files.writing import PathLike, check_table_path, write_table
from sfumato.wording import counted, listed

_LABELLED_SUFFIXES = ".sav", ".dta", ".xlsx"
_MISALIGNED = "--append needs a result for each row of the file, but {}. Leave it out."


def check_scored_path(output: str, data: PathLike, append: bool) -> None:
    """Refuse what cannot be written, before any row is read."""
    name = output.lower()
    if name.endswith((".zsav", *(suffix + ".gz" for suffix in _LABELLED_SUFFIXES))):
        raise ValueError(f"Cannot write {output}; use .sav, .dta or .xlsx.")
    if not name.endswith(_LABELLED_SUFFIXES):
        try:
            check_table_path(output)
        except ValueError as error:
            raise ValueError(f"{error} For Excel, SPSS or Stata: .xlsx, .sav or .dta.") from None
    is_pipe = os.path.exists(data) and not (os.path.isfile(data) or os.path.isdir(data))
    if append and (data == "-" or is_pipe):
        raise ValueError("--append reads the input twice, so it needs a file and not a pipe.")


@dataclass(frozen=True)
class InputFile:
    """The input, to be read again as it is stored."""

    location: PathLike
    options: ReadOptions
    info: FileInfo
    in_pieces: bool

    @classmethod
    def of(cls, data: PathLike, options: ReadOptions, table: Any, distribute: bool) -> "InputFile":
        info = codebook.file if (codebook := attached_codebook(table)) else FileInfo()
        if info.format not in TABLE_MODULES or options.transpose:
            raise ValueError(
                "--append is for a CSV, Excel, Parquet, SPSS or Stata table that is not "
                "transposed. Leave it out: the results are in the order of the rows."
            )
        return cls(data, options, info, reads_in_pieces(data, distribute))

    def read(self) -> Iterator[StoredTable]:
        return read_stored(self.location, self.options, str(self.info.format), self.in_pieces)


def write_scored(
    model: Any, appended_to: InputFile | None, frames: Iterable[pd.DataFrame], path: PathLike
) -> None:
    """Write the frames of results in the format that the suffix names."""
    suffix = Path(path).suffix.lower()
    if appended_to is None and suffix not in _LABELLED_SUFFIXES:
        write_table(frames, path)
        return
    names = shown_names(model)
    if appended_to is None:
        tables = iter([_labelled(pd.concat(frames, ignore_index=True), names)])
    else:
        tables = _appended(appended_to, iter(frames), names)
    if suffix not in _LABELLED_SUFFIXES:
        assert appended_to is not None
        _write_without_labels(tables, appended_to, path)
        return
    table = _with_numbers(StoredTable.stacked(list(tables)), appended_to)
    if suffix == ".xlsx":
        from sfumato.report.excel.data import write_data

        write_data(table, path)
    else:
        from sfumato.files.formats.spss_stata_writer import write_spss, write_stata

        (write_spss if suffix == ".sav" else write_stata)(table, path)


def _with_numbers(table: StoredTable, source: InputFile | None) -> StoredTable:
    has_commas = source and source.info.format == "csv" and source.info.decimal == ","
    return (with_decimal_points(table) if has_commas else table).typed()


def _write_without_labels(tables: Iterator[StoredTable], source: InputFile, path: PathLike) -> None:
    """Text stays as it was typed. So it does in pieces, which could differ in their types."""
    is_parquet = Path(path).suffix.lower() == ".parquet"

    def frame_of(table: StoredTable) -> pd.DataFrame:
        table = _with_numbers(table, source) if is_parquet and not source.in_pieces else table
        cells = {c.name: c.plain_values if is_parquet else c.cells for c in table.columns}
        return pa.table(cells).to_pandas(types_mapper=pd.ArrowDtype)

    write_table(map(frame_of, tables), path)
    if source.info.format in ("spss", "stata"):
        advice = "To keep the labels too, write .sav, .dta or .xlsx."
        warnings.warn(f"Only the input's codes were written. {advice}", stacklevel=1)


def _labelled(results: pd.DataFrame, names: list[str]) -> StoredTable:
    """The results with the labels that SPSS and Stata show. Any IDs come first, and have none."""
    details: dict[str, dict[str, Any]] = {
        "cluster": {"label": "Segment", "value_labels": dict(enumerate(names))},
        "name": {"label": "Name of the segment"},
        "typicality": {"label": "Typicality"},
    }
    details |= {f"membership_{n}": {"label": f"Membership: {name}"} for n, name in enumerate(names)}

    def label(column: StoredColumn) -> StoredColumn:
        if column.name not in details:
            return replace(column, is_untyped=pa.types.is_string(column.values.type))
        measure = "nominal" if column.name in ("cluster", "name") else "scale"
        return replace(column, measure=measure, **details[column.name])

    return StoredTable(list(map(label, StoredTable.of_frame(results).columns)))


def _appended(
    source: InputFile, frames: Iterator[pd.DataFrame], names: list[str]
) -> Iterator[StoredTable]:
    """Each piece of the input, followed by as many rows of the results."""
    waiting = next(frames).loc[:, "cluster":]
    for number, table in enumerate(source.read()):
        while len(waiting) < table.n_rows and (frame := next(frames, None)) is not None:
            waiting = pd.concat([waiting, frame[waiting.columns]], ignore_index=True)
        results, waiting = waiting[: table.n_rows], waiting[table.n_rows :]
        has_totals_row = SKIPPED_SUMS.template in (note.template for note in source.info.notes)
        if (n_lacking := table.n_rows - len(results)) > (1 if has_totals_row else 0):
            raise ValueError(_MISALIGNED.format(f"{counted(n_lacking, 'row')} got none"))
        if n_lacking:
            results = results.astype({"cluster": "Int64"}).reindex(range(table.n_rows))
        added = _renamed(_labelled(results, names).columns, table, warn=number == 0)
        yield replace(table, columns=[*table.columns, *added])
    if len(waiting) + sum(map(len, frames)):
        raise ValueError(_MISALIGNED.format("there are more results than rows"))


def _renamed(added: list[StoredColumn], table: StoredTable, warn: bool) -> list[StoredColumn]:
    """The input keeps its names, such as `cluster` from an earlier run. SPSS ignores their case."""
    taken = {column.name.casefold() for column in table.columns}
    names = unique([*taken, *(column.name for column in added)])[len(taken) :]
    if warn and (new := [n for n, column in zip(names, added, strict=True) if n != column.name]):
        text = f"The input has columns with the results' names, so these are called {listed(new)}."
        warnings.warn(text, stacklevel=1)
    return [replace(column, name=name) for name, column in zip(names, added, strict=True)]
