"""From the command line's options to a table, and to what its columns are for."""

import csv
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from sfumato.cli.arguments import ColumnArguments, FileArguments, RunArguments
from sfumato.columns.description import Columns
from sfumato.columns.inputs import is_lazy
from sfumato.columns.screening import ID_NAME, Reason
from sfumato.engines.threads import running
from sfumato.estimators.sources import schema_of
from sfumato.estimators.weighted import WeightedKernelFCM
from sfumato.files.atomic import PathLike
from sfumato.files.formats.plink import ID_COLUMNS, is_plink
from sfumato.files.options import ReadOptions, match_columns
from sfumato.files.pieces import is_partitioned, list_files
from sfumato.files.reader import read_with
from sfumato.files.reading import Reading, reading_of

_LONGEST_ID = 64


@dataclass(frozen=True)
class Input:
    """A table or matrix, with the user's word on its columns: by name, or by position from 0."""

    table: Any
    left_out: dict[Hashable, str] = field(default_factory=dict)  # with the reason
    ids: list[str] = field(default_factory=list)
    keep: list[Any] = field(default_factory=list)
    categorical: Any = None  # for a matrix; a table says it through its dtypes
    weights: Any = None  # lazy if the table is

    @property
    def notes(self) -> list[str]:
        reading = reading_of(self.table)
        return reading.all_notes() if reading else []

    def column_parameters(self) -> dict[str, Any]:
        """The flagship's parameters that say the same."""
        given = {"ignore": list(self.left_out), "keep": self.keep, "categorical": self.categorical}
        return {name: columns for name, columns in given.items() if columns}

    def schema(self) -> Columns:
        """How the flagship would read each column."""
        with running():
            options = WeightedKernelFCM(**self.column_parameters())._options()
            return schema_of(self.table, options, self.weights)


def read_options(
    file: FileArguments, columns: ColumnArguments | None = None, like: Reading | None = None
) -> ReadOptions:
    columns = columns or ColumnArguments()
    if file.no_header and file.header_rows:
        raise ValueError(f"--no-header contradicts --header-rows {file.header_rows}.")
    missing: dict[str, list[str]] = {}
    for entry in file.missing or ():
        column, _, mark = entry.rpartition("=")
        missing.setdefault(column or "*", []).append(mark)
    # Columns that are left out stay text, so that no doubt about their cells can stop the run.
    untouched = [*(file.id or ()), *(columns.ignore or ()), *(columns.as_typed or ())]
    return ReadOptions(
        format=file.format,
        encoding=file.encoding,
        separator=file.separator,
        sheet=file.sheet,
        skip_rows=file.skip_rows,
        header_rows=0 if file.no_header else file.header_rows,
        decimal=file.decimal,
        date_order=file.date_order,
        missing=missing,
        categorical=["*" if name == "all" else name for name in columns.categorical or ()],
        ordinal=dict(map(_parse_order, columns.ordinal or ())),
        numeric=[*(columns.numeric or ()), *filter(None, [columns.weight])],
        as_typed=untouched,
        like=like,
    )


def _parse_order(entry: str) -> tuple[str, list[str]]:
    column, _, levels = entry.partition("=")
    order = next(csv.reader([levels], skipinitialspace=True), [])
    if not column or len(order) < 2:
        raise ValueError(f"--ordinal is {entry!r}; write it as 'size=small,medium,large'.")
    return column, order


def in_pieces(data: PathLike, run: RunArguments | None = None) -> bool:
    """Whether the input is read through Dask."""
    if run is None or run.scheduler is None:
        return is_partitioned(data)
    if data == "-":
        raise ValueError("Workers cannot read standard input; give --scheduler files instead.")
    return True


def input_files(data: PathLike) -> list[Any]:
    return list_files(data) if is_partitioned(data) and not is_plink(data) else [data]


def workers_for(data: PathLike, run: RunArguments) -> AbstractContextManager[None]:
    if not in_pieces(data, run):
        return nullcontext()
    from sfumato.cli.scheduler import scheduler

    return scheduler(run)


def with_plink_ids(data: PathLike, file: FileArguments) -> FileArguments:
    """The .fam file's two columns name the individuals."""
    return replace(file, id=file.id or list(ID_COLUMNS)) if is_plink(data) else file


def read_input(
    data: PathLike, options: ReadOptions, run: RunArguments | None, n_columns: int | None = None
) -> Any:
    if not in_pieces(data, run):
        return read_with(data, options, n_columns)
    from sfumato.files.partitioned import read_partitions_with

    return read_partitions_with(data, options)


def load_input(
    data: PathLike, file: FileArguments, columns: ColumnArguments, run: RunArguments | None = None
) -> Input:
    file = with_plink_ids(data, file)
    table = read_input(data, read_options(file, columns), run)
    if is_plink(data):  # its counts stay numbers, so the estimator must be told
        patterns = read_options(file, columns).categorical
        levels = match_columns(patterns, list(table.columns), "--categorical")
        return replace(table_input(table, file, columns), categorical=levels)
    if hasattr(table, "columns"):
        return table_input(table, file, columns)
    return matrix_input(table, file, columns)


def table_input(table: pd.DataFrame, file: FileArguments, columns: ColumnArguments) -> Input:
    names = list(table.columns)

    def named(patterns: Sequence[str] | None, option: str) -> list[str]:
        return match_columns(patterns or (), names, option)

    ids = named(file.id, "--id")
    left_out: dict[Hashable, str] = {
        **dict.fromkeys(named(columns.ignore, "--ignore"), Reason.IGNORED.text),
        **dict.fromkeys(ids, Reason.IDENTIFIER.text),
    }
    declared = [name for name in columns.categorical or () if name != "all"]
    declared += [_parse_order(entry)[0] for entry in columns.ordinal or ()]
    keep = named(columns.keep, "--keep") + named(declared, "--categorical")
    loaded = Input(table, left_out, ids, [name for name in keep if name not in left_out])
    if columns.weight is None:
        return loaded
    name, *others = named([columns.weight], "--weight")
    if others:
        raise ValueError(f"--weight {columns.weight!r} matches several columns; name one.")
    column: Any = table[name]
    if is_lazy(column):
        weights = column.map_partitions(_piece_weights, meta=(name, float))
    else:
        weights = _weights(column)
    return replace(loaded, left_out=left_out | {name: "row weights"}, weights=weights)


def _piece_weights(column: pd.Series) -> pd.Series:
    return pd.Series(_weights(column, " of a file or piece"), column.index)


def _weights(column: pd.Series, within: str = "") -> np.ndarray:
    weights = column.to_numpy(float)
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        seen = "no number" if np.isnan(weights[bad[0]]) else f"{weights[bad[0]]:g}"
        raise ValueError(
            f"The weight column {column.name!r} holds {seen} in data row {bad[0] + 1:,}"
            f"{within}. Give each row a weight of 0 or more."
        )
    return weights


def matrix_input(matrix: Any, file: FileArguments, columns: ColumnArguments) -> Input:
    for option in ("id", "missing", "ordinal", "numeric", "as_typed", "weight"):
        if getattr(file, option, None) or getattr(columns, option, None):
            raise ValueError(f"--{option.replace('_', '-')} applies to tables, not to a matrix.")

    def positions(texts: Sequence[str] | None, option: str) -> list[int]:
        for text in texts or ():
            if not (text.isdecimal() and int(text) < matrix.shape[1]):
                raise ValueError(
                    f"{option} is {text!r}, but a matrix's columns are known by their positions, "
                    f"here 0 to {matrix.shape[1] - 1}."
                )
        return [int(text) for text in texts or ()]

    everything = columns.categorical == ["all"]
    return Input(
        matrix,
        dict.fromkeys(positions(columns.ignore, "--ignore"), Reason.IGNORED.text),
        keep=positions(columns.keep, "--keep"),
        categorical="all" if everything else positions(columns.categorical, "--categorical"),
    )


def id_columns(table: Any, left_out: dict[Hashable, str]) -> list[str]:
    """The columns that name rows, among those left out. Comments and timestamps do not."""
    if not (left_out and hasattr(table, "columns")):
        return []
    if is_lazy(table):
        from sfumato.cli.scheduler import first_rows

        table = first_rows(table[[name for name in table.columns if name in left_out]])
    suspects = Reason.FREE_TEXT.text, Reason.IGNORED.text
    return [
        name
        for name in table.columns
        if left_out.get(name) == Reason.IDENTIFIER.text
        or (left_out.get(name) in suspects and _names_rows(table[name]))
    ]


def _names_rows(column: pd.Series) -> bool:
    if ID_NAME.search(str(column.name)):
        return True
    cells = column.iloc[:10_000].dropna().astype(str)
    is_distinct = cells.nunique() >= 0.9 * min(len(column), 10_000)
    is_measured = cells.str.fullmatch(r"-?\d*[.,]\d+|.*\d:\d\d.*").any()
    return bool(is_distinct and not is_measured and cells.str.len().max() <= _LONGEST_ID)
