"""A Parquet file as columns, whole or in pieces."""

import re
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from sfumato import limits
from sfumato.arrays import spans
from sfumato.columns.codebook import FileInfo
from sfumato.files.layout.grid import Grid
from sfumato.files.layout.names import unique
from sfumato.files.options import ReadOptions
from sfumato.files.pieces.folders import with_keys, with_known_keys
from sfumato.files.source import Source, parsing

# A row group can only be decoded from its start, so only a very large one is cut.
_ROW_GROUP_BYTES, _MAX_CUTS = 2**28, 8
_CELLS_AT_A_TIME = 2**22
_SAVED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def read_grid(source: Source, options: ReadOptions) -> tuple[Grid, FileInfo]:
    with source.open() as file:
        with parsing(source, "Parquet", OSError):
            stored = parquet.ParquetFile(file)
        n_rows, n_columns = stored.metadata.num_rows, stored.metadata.num_columns
        limits.refuse_above(n_columns, limits.MAX_COLUMNS, "columns")
        fix = "Give the command line the file's folder, which it reads piece by piece."
        limits.refuse_above(n_rows * n_columns, limits.MAX_PARQUET_CELLS, "cells", fix)
        if not n_rows * n_columns:
            raise ValueError(f"{source.name} has no data rows.")
        with parsing(source, "Parquet", OSError):
            table = stored.read()
    names = _names(table.schema, options.like.entries if options.like else ())
    grid = Grid(list(names), [_nested_as_text(table.column(place)) for place in names.values()], [])
    return with_known_keys(grid, source, options), FileInfo(source.name, "parquet")


@dataclass(frozen=True)
class ParquetPiece:
    """Some row groups of a Parquet file, or some rows of one group."""

    path: Path
    keys: dict[str, str]  # columns that the folder names give, as in year=2024/
    row_groups: list[int]
    rows: slice | None = None  # of a row group that is cut

    def names(self) -> list[str]:
        return list({**_names(_footer(self.path)[1]), **self.keys})

    def grids(self, skipped: Collection[str] = ()) -> Iterator[tuple[Grid, FileInfo]]:
        """The columns a few at a time, since text takes far more room until it is typed."""
        metadata, schema = _footer(self.path)
        n_rows = sum(metadata.row_group(group).num_rows for group in self.row_groups)
        names = {name: stored for name, stored in _stored_names(schema) if name not in skipped}
        column_names, texts = list(names), self._dictionary_texts()
        settings = {"metadata": metadata, "read_dictionary": texts, "pre_buffer": False}
        with _parsing(self.path), parquet.ParquetFile(self.path, **settings) as file:
            for batch in spans(len(column_names), _CELLS_AT_A_TIME // n_rows):
                stored = [names[name] for name in column_names[batch]]
                table = file.read_row_groups(self.row_groups, stored, use_threads=False)
                yield (
                    Grid(
                        column_names[batch],
                        list(map(_nested_as_text, self._select_rows(table))),
                        [],
                    ),
                    FileInfo(format="parquet"),
                )
        if keys := {key: value for key, value in self.keys.items() if key not in schema.names}:
            n_rows = len(range(n_rows)[self.rows or slice(None)])
            yield with_keys(Grid([], [], []), keys, n_rows), FileInfo(format="parquet")

    def _dictionary_texts(self) -> list[str]:
        """The text columns that Arrow can read as dictionaries: not delta-encoded ones."""
        metadata, schema = _footer(self.path)
        texts = {field.name for field in schema if _is_text(field.type)}
        for group in map(metadata.row_group, self.row_groups if texts else ()):
            for chunk in map(group.column, range(group.num_columns)):
                if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
                    texts.discard(chunk.path_in_schema)
        return list(texts)

    def _select_rows(self, table: pa.Table) -> list[Any]:
        if self.rows is None:
            return table.columns
        return [pa.concat_arrays(column.chunks) for column in table[self.rows].columns]  # copies

    def ranges(self) -> dict[str, tuple[pa.DataType, dict[Any, int]]]:
        """For each numeric column, its extremes and its missing cells, from the file's footer."""
        (metadata, schema), ranges = _footer(self.path), {}
        places = {metadata.schema.column(i).path: i for i in range(metadata.num_columns)}
        groups = [metadata.row_group(group) for group in self.row_groups]
        for name, stored in _stored_names(schema):
            kind = schema.field(stored).type
            if not (pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())):
                continue
            statistics = [group.column(places[stored]).statistics for group in groups]
            if all(part and part.has_null_count and part.has_min_max for part in statistics):
                counts = {
                    max(part.max for part in statistics): 1,
                    None: sum(part.null_count for part in statistics),
                }
                counts[min(part.min for part in statistics)] = sum(
                    part.num_values for part in statistics
                )
                ranges[name] = kind, counts
        return ranges


def _parsing(path: Path) -> AbstractContextManager[None]:
    return parsing(Source(path.name, path), "Parquet", OSError)


def _footer(path: Path) -> tuple[parquet.FileMetaData, pa.Schema]:
    status = path.stat()
    return _read_footer(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=4)  # the pieces of one file share its footer, which grows with the file
def _read_footer(path: Path, *_: int) -> tuple[parquet.FileMetaData, pa.Schema]:
    with _parsing(path), parquet.ParquetFile(path) as file:
        return file.metadata, file.schema_arrow


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _names(schema: pa.Schema, known: Collection[str] = ()) -> dict[str, int]:
    """Each column's name and place. Row numbers that pandas or Dask saved are no column."""
    column_names, places = [], []
    for place, field in enumerate(schema):
        is_index = _SAVED_INDEX.fullmatch(field.name) and field.name not in known
        if not (is_index and pa.types.is_integer(field.type)):
            column_names.append("index" if is_index else field.name or f"column_{place + 1}")
            places.append(place)
    return dict(zip(unique(column_names), places, strict=True))


def _stored_names(schema: pa.Schema) -> list[tuple[str, str]]:
    return [(name, schema.field(place).name) for name, place in _names(schema).items()]


def _nested_as_text(column: Any) -> Any:
    """Lists and records become text."""
    if not pa.types.is_nested(column.type):
        return column
    cells = [None if cell is None else str(cell) for cell in column.to_pylist()]
    return pa.chunked_array([cells], pa.string())


def parquet_pieces(path: Path, keys: dict[str, str], piece_bytes: int) -> Iterator[ParquetPiece]:
    """Gather a file's row groups into pieces of about `piece_bytes` once parsed."""
    metadata, schema = _footer(path)
    limits.refuse_above(metadata.num_columns, limits.MAX_COLUMNS, "columns")
    row_bytes = sum(max(kind.bit_width // 8, 1) if _is_fixed(kind) else 2 for kind in schema.types)
    groups: list[int] = []
    n_bytes = 0
    for group in range(metadata.num_row_groups):
        n_rows = metadata.row_group(group).num_rows
        if groups and n_bytes + n_rows * row_bytes > piece_bytes:
            yield ParquetPiece(path, keys, groups)
            groups, n_bytes = [], 0
        if (n_cuts := min(-(-n_rows * row_bytes // _ROW_GROUP_BYTES), _MAX_CUTS)) > 1:
            for rows in spans(n_rows, -(-n_rows // n_cuts)):
                yield ParquetPiece(path, keys, [group], rows)
        elif n_rows:
            groups, n_bytes = [*groups, group], n_bytes + n_rows * row_bytes
    if groups:
        yield ParquetPiece(path, keys, groups)


def _is_fixed(kind: pa.DataType) -> bool:
    return pa.types.is_primitive(kind) and not pa.types.is_null(kind)
