"""Cut Parquet or CSV files into pieces, and count the distinct cells of all the pieces.

Files are often sorted, so no single piece shows what a column holds. The counts are expanded into
a small stand-in table, on which the column rules run. They count cells as they are spelled, before
parsing; `columns.counting` counts the parsed values.
"""

import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sfumato.columns.codebook import FileInfo
from sfumato.columns.notes import Note
from sfumato.columns.parsing.cells import CodedText, TextColumn
from sfumato.columns.rules.missing_codes import may_hold_codes
from sfumato.files.formats.csv.pieces import TextPiece, text_pieces
from sfumato.files.formats.parquet import ParquetPiece, parquet_pieces
from sfumato.files.layout.grid import Grid
from sfumato.files.options import ReadOptions
from sfumato.files.pieces.folders import hive_keys, list_files, root_of
from sfumato.files.source import Source, format_of, is_vcf
from sfumato.files.writing import PathLike
from sfumato.wording import listed

PIECE_BYTES = 2**25

Piece = ParquetPiece | TextPiece

MOST_VALUES = 4096  # distinct values counted in one column
_STAND_IN_CELLS = 2**24


def pieces_of(location: PathLike, options: ReadOptions) -> list[Piece]:
    """The files at `location`, cut into pieces of about PIECE_BYTES."""
    files = list_files(location)
    formats = {options.format or _format(path) for path in files}
    if formats not in ({"parquet"}, {"csv"}):
        raise ValueError(
            f"{os.fspath(location)} holds {listed(sorted(formats))} files. Only Parquet files, or "
            "only CSV files, are read in pieces; pick them with a pattern such as '*.parquet'."
        )
    root = root_of(location, files)
    keys = {path: hive_keys(path, root, options) for path in files}
    if formats == {"csv"}:
        return list(text_pieces(keys, options, PIECE_BYTES))
    return [piece for path in files for piece in parquet_pieces(path, keys[path], PIECE_BYTES)]


def _format(path: Path) -> str:
    source = Source(path.name, path)
    is_packed = path.suffix.lower() in (".gz", ".zip") and not is_vcf(source)
    return "csv" if is_packed else format_of(source)


@dataclass(frozen=True)
class ColumnCells:
    """One column's Arrow type, and how often each cell occurs as it is spelled."""

    kind: pa.DataType
    counts: dict[Any, int]  # None counts missing cells; ordered levels keep their order

    def merged(self, other: "ColumnCells") -> "ColumnCells":
        kind = _common_type(self, other)
        first, second = self._cast_counts(kind), other._cast_counts(kind)
        if len(second) > len(first):  # the piece with more levels gives their order
            first, second = second, first
        counts = Counter(first)
        counts.update(second)
        return ColumnCells(kind, _subsample(counts))

    def _cast_counts(self, kind: pa.DataType) -> dict[Any, int]:
        if kind != pa.string() or self.kind == kind:
            return self.counts
        return {value if value is None else _text(value): n for value, n in self.counts.items()}

    def scaled_counts(self, n_rows: int) -> np.ndarray:
        """The counts scaled to a total of `n_rows`, with each value kept at least once."""
        counts = np.array(list(self.counts.values()))
        present = counts > 0
        spare = (counts - present) * (n_rows - present.sum()) // max((counts - present).sum(), 1)
        scaled = present + spare
        scaled[np.argmax(counts)] += n_rows - scaled.sum()
        return scaled

    def repeats(self, n_rows: int) -> np.ndarray:
        """For each cell of the stand-in column, the number of real cells that it represents."""
        scaled = self.scaled_counts(n_rows)
        return np.repeat(np.array(list(self.counts.values())) / np.maximum(scaled, 1), scaled)

    def stand_in(self, n_rows: int) -> pa.Array:
        """A column of `n_rows` cells with the values in about their real proportions."""
        rows = np.repeat(np.arange(len(self.counts)), self.scaled_counts(n_rows))
        if not pa.types.is_dictionary(self.kind):
            return pa.array(list(self.counts), self.kind).take(rows)
        levels = pa.array(list(self.counts), self.kind.value_type)
        places = pa.array(np.cumsum(levels.is_valid()) - 1, mask=np.array(levels.is_null()))
        return pa.DictionaryArray.from_arrays(
            places.take(rows), levels.drop_null(), ordered=self.kind.ordered
        )


def _text(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _common_type(first: ColumnCells, second: ColumnCells) -> pa.DataType:
    if first.kind == second.kind or second.counts.keys() <= {None}:
        return first.kind
    if first.counts.keys() <= {None}:
        return second.kind
    schemas = [pa.schema([("column", values.kind)]) for values in (first, second)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return pa.string()


def _subsample(counts: dict[Any, int]) -> dict[Any, int]:
    """At most MOST_VALUES of the counts: the commonest values, and a sample of the others.

    Missing marks are among the commonest. The sample is chosen by a hash, so that each piece keeps
    its share through any number of merges.
    """
    if len(counts) <= MOST_VALUES:
        return counts
    shuffled = sorted(counts, key=lambda value: crc32(repr(value).encode()))
    commonest = sorted(shuffled, key=counts.__getitem__, reverse=True)[: MOST_VALUES // 2]
    kept = list(dict.fromkeys(commonest + shuffled))[:MOST_VALUES]
    return {value: counts[value] for value in kept}


def _preselect(counts: np.ndarray) -> np.ndarray:
    """Positions of the commonest values and of evenly spaced others; quicker than hashing all."""
    if len(counts) <= MOST_VALUES:
        return np.arange(len(counts))
    ranked, half = np.argsort(-counts, kind="stable"), MOST_VALUES // 2
    spread = np.linspace(half, len(counts) - 1, half, dtype=int)
    return np.sort(np.append(ranked[:half], ranked[spread]))


def _count_column(column: TextColumn) -> ColumnCells:
    if isinstance(column, CodedText):
        counts = np.bincount(column.codes, minlength=len(column.labels)).tolist()
        return ColumnCells(
            pa.string(), {k: n for k, n in zip(column.labels, counts, strict=True) if n}
        )
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_nested(array.type) or pa.types.is_null(array.type):
        array = pa.array(
            [cell and str(cell) for cell in array[:MOST_VALUES].to_pylist()], pa.string()
        )
    if not (is_dictionary := pa.types.is_dictionary(array.type)):
        array = array.dictionary_encode()
    levels, kind = array.dictionary, array.type
    counts = np.bincount(array.indices.drop_null().to_numpy(), minlength=len(levels))
    if not (kind.ordered or (is_dictionary and pa.types.is_integer(kind.value_type))):
        kind = pa.string() if pa.types.is_large_string(levels.type) else levels.type
        occurs = (counts > 0) & ~np.array(pc.is_null(levels, nan_is_null=True))
        levels, counts = levels.filter(occurs), counts[occurs]
    missing = {None: int(n)} if (n := len(array) - counts.sum()) else {}
    kept = _preselect(counts)
    by_value = dict(zip(levels.take(kept).to_pylist(), counts[kept].tolist(), strict=True))
    return ColumnCells(kind, _subsample(by_value | missing))


@dataclass(frozen=True)
class TableCells:
    """The cells of every column, in one piece or in several."""

    source: str  # the first file's name
    file: FileInfo  # of the first file
    columns: dict[str, ColumnCells]
    notes: list[Note]

    def stand_in(self) -> tuple[Grid, bool]:
        """A small table with these cells, and whether it has as many rows as the files."""
        columns = self.columns.values()
        n_rows = max(sum(values.counts.values()) for values in columns)
        n_values = max(len(values.counts) for values in columns)
        size = min(n_rows, MOST_VALUES, max(_STAND_IN_CELLS // len(columns), 4 * n_values, 256))
        arrays = [values.stand_in(size) for values in columns]
        repeats = {name: values.repeats(size) for name, values in self.columns.items()}
        return Grid(list(self.columns), arrays, list(self.notes), repeats=repeats), size == n_rows


def count_cells(listed_in_full: Collection[str], piece: Piece) -> TableCells | None:
    """Count the cells of one piece. Returns None if it has no rows.

    For a numeric Parquet column the footer's range is enough, unless it is `listed_in_full`.
    """
    ranges = {
        name: (kind, counts)
        for name, (kind, counts) in piece.ranges().items()
        if name not in listed_in_full and not _may_hold_codes(counts)
    }
    columns = {name: ColumnCells(kind, counts) for name, (kind, counts) in ranges.items()}
    file, notes = FileInfo(format="parquet"), []
    for grid, file in piece.grids(skipped=ranges):  # noqa: B007
        columns |= dict(zip(grid.names, map(_count_column, grid.columns), strict=True))
        notes += [note.prefixed(f"{piece.path.name}: ") for note in grid.notes]
    ordered = {name: columns[name] for name in piece.names() or columns}
    return TableCells(piece.path.name, file, ordered, notes) if columns else None


def _may_hold_codes(extremes: Collection[Any]) -> bool:
    low, high = (end(value for value in extremes if value is not None) for end in (min, max))
    return low == -1 or bool(may_hold_codes(np.float64(low), np.float64(high)))


def merge_counts(parts: list[TableCells | None]) -> TableCells | None:
    """Add up the counts of several pieces. None stands for a piece with no rows."""
    if not (counted_pieces := [cells for cells in parts if cells is not None]):
        return None
    first, *others = counted_pieces
    columns, notes = dict(first.columns), {note.text(): note for note in first.notes}
    for other in others:
        for lacking, having in (other, first), (first, other):
            if absent := [name for name in having.columns if name not in lacking.columns]:
                raise ValueError(
                    f"{lacking.source} lacks the columns {listed(absent)}, which {having.source} "
                    "has. Give files with the same columns."
                )
        columns = {name: values.merged(other.columns[name]) for name, values in columns.items()}
        notes |= {note.text(): note for note in other.notes}
    return TableCells(first.source, first.file, columns, list(notes.values()))
