"""A table that has its variables down the side, turned so that they are its columns."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from sfumato import limits
from sfumato.arrays import Array, starts_of
from sfumato.columns.reading import Reading
from sfumato.columns.text.distinct import CodedText, TextColumn
from sfumato.columns.text.marks import is_quantity
from sfumato.files.frame import build_frame
from sfumato.files.grid import Grid
from sfumato.files.names import column_names, unique
from sfumato.files.options import ReadOptions
from sfumato.files.side_columns import odd_first_sample, side_columns
from sfumato.files.source import Source
from sfumato.wording import listed

_ID = "id"
_CELLS_JUDGED = 200
_ODD = "{!r} became a row, but is unlike the others. If it is no sample, delete that column."
ReadGrid = Callable[[Source, ReadOptions], tuple[Grid, Reading]]


def read_transposed(read_grid: ReadGrid, source: Source, options: ReadOptions) -> pd.DataFrame:
    """The header names the rows, and the first column the columns. Cells are typed afterwards."""
    grid, reading = _read_as_saved(read_grid, source, options)
    limits.refuse_above(len(grid.columns[0]), limits.MAX_COLUMNS, "rows to turn into columns")
    by_name, notes = dict(zip(grid.names, grid.columns, strict=True)), list(grid.notes)
    cells = {name: _some_cells(column) for name, column in by_name.items()}
    labels = side_columns(cells, bool(reading.header_rows))
    header = [_as_text(by_name[name]).to_pylist() for name in labels[:1]]
    if labels[1:]:
        notes.append(f"Skipped, as they only describe the names: {listed(labels[1:], 12)}.")
    for name in labels:
        del by_name[name], cells[name]
    if not by_name:
        raise ValueError(f"{source.name} has no column of values to make a row of.")
    if odd := odd_first_sample(cells):
        notes.append(_ODD.format(odd))
    names = column_names(header, len(grid.columns[0]))
    columns = _turned(list(by_name.values()))
    if reading.header_rows != 0:
        *names, own = unique([*names, _ID])
        names, columns = [own, *names], [pa.array(list(by_name)), *columns]
        reading = reading._replace(ids=[own])
        options = replace(options, as_typed=[own, *options.as_typed])
    notes.append("Rows and columns are swapped.")
    return build_frame(Grid(names, columns, notes), reading, options)


def _read_as_saved(
    read_grid: ReadGrid, source: Source, options: ReadOptions
) -> tuple[Grid, Reading]:
    """The rules that find a header go by columns of one kind, so they do not apply here."""
    layout = "format", "encoding", "separator", "sheet", "skip_rows", "header_rows", "decimal"
    own = ReadOptions(**{name: getattr(options, name) for name in layout})
    if own.header_rows is not None:
        return read_grid(source, own)
    grid, reading = read_grid(source, replace(own, header_rows=1))
    if reading.header_rows and is_quantity(grid.names[0]):  # no corner, so only numbers
        return read_grid(source, replace(own, header_rows=0))
    return grid, reading


def _some_cells(column: TextColumn) -> list[str]:
    """From all over the column, since markers come sorted by chromosome."""
    rows = np.arange(0, len(column), len(column) // _CELLS_JUDGED + 1)
    if isinstance(column, CodedText):  # these share their strings, in however many columns
        return np.array(column.labels, object)[column.codes[rows]].tolist()
    return _as_text(column.take(rows)).to_pylist()


def _as_text(column: TextColumn) -> pa.Array:
    if isinstance(column, CodedText):
        return pa.array(column.labels, pa.string()).take(column.codes)
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return whole.cast(pa.string()).fill_null("")


def _coded(column: TextColumn) -> tuple[pa.Array, Array]:
    if isinstance(column, CodedText):
        return pa.array(column.labels, pa.large_string()), column.codes
    coded = _as_text(column).dictionary_encode()
    return coded.dictionary.cast(pa.large_string()), coded.indices.to_numpy()


def _turned(columns: list[TextColumn]) -> list[TextColumn]:
    """Only the codes of the distinct cells are moved."""
    labels, codes = zip(*map(_coded, columns), strict=True)
    shared = pa.concat_arrays(labels).dictionary_encode()
    places, starts = shared.indices.to_numpy(), starts_of(np.array(list(map(len, labels))))
    cells = np.stack([places[start:][own] for start, own in zip(starts, codes, strict=False)], 1)
    turned: list[TextColumn] = []
    for row in cells:
        own, found = pd.factorize(row)
        if len(found) < 256:
            turned.append(
                CodedText(shared.dictionary.take(found).to_pylist(), own.astype(np.uint8))
            )
        else:
            turned.append(shared.dictionary.take(row).cast(pa.string()))
    return turned
