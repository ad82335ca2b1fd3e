"""A folder or glob of Parquet or CSV files, cut into pieces that can be read one by one."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from sfumato import limits
from sfumato.arrays import spans
from sfumato.columns.text.distinct import CodedText
from sfumato.files.atomic import PathLike
from sfumato.files.formats.plink import is_plink
from sfumato.files.grid import Grid, NoRowsError
from sfumato.files.names import unique
from sfumato.files.options import ReadOptions
from sfumato.files.reading import Reading
from sfumato.files.source import Source, format_of, open_source, parsing
from sfumato.wording import listed

PIECE_BYTES = 2**25
# A row group can only be decoded from its start, so a large one is cut reluctantly.
_ROW_GROUP_BYTES, _MOST_CUTS = 2**28, 8
_CELLS_AT_A_TIME = 2**22
_HEAD_BYTES = 2**22
_SUFFIXES = ".parquet", ".parq", ".pq", ".csv", ".tsv", ".csv.gz", ".tsv.gz"
_SAVED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True)
class FileList:
    """Files named one by one, as a shell expands a pattern. As a path, it is their folder."""

    paths: Sequence[PathLike]

    def files(self) -> list[Path]:
        return [Path(path).expanduser().absolute() for path in self.paths]

    def __fspath__(self) -> str:
        return os.path.commonpath([path.parent for path in self.files()])


def is_partitioned(location: PathLike) -> bool:
    """Whether `location` is a folder, a pattern with `*`, `?` or `[`, or a PLINK .bed file."""
    path = Path(location).expanduser()
    is_pattern = not path.exists() and glob.escape(str(path)) != str(path)
    return isinstance(location, FileList) or path.is_dir() or is_pattern or is_plink(path)


def list_files(location: PathLike) -> list[Path]:
    """The data files in order, with part-9 before part-10. Hidden and `_` files are no data."""
    root = Path(location).expanduser()
    if root.is_file():
        return [root.absolute()]
    if isinstance(location, FileList):
        if others := [str(path) for path in location.files() if not path.is_file()]:
            raise ValueError(f"Several names must all be files, but {listed(others)} is none.")
        found = location.files()
    elif root.is_dir():
        found = [
            path
            for path in root.rglob("*")
            if path.name.lower().endswith(_SUFFIXES)
            and not any(map(_is_hidden, path.relative_to(root).parts))
        ]
    else:
        matches = map(Path, glob.glob(str(root), recursive=True))
        found = [path for path in matches if not _is_hidden(path.name)]
    if not (files := [path.absolute() for path in found if path.is_file() and path.stat().st_size]):
        raise ValueError(f"Found no Parquet or CSV file in {os.fspath(location)}.")
    return sorted(files, key=_natural_order)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _natural_order(path: Path) -> list[Any]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


@dataclass(frozen=True)
class ParquetPiece:
    path: Path
    keys: dict[str, str]  # columns that the folder names give, as in year=2024/
    row_groups: list[int]
    rows: slice | None = None  # of a row group that is cut

    def names(self) -> list[str]:
        return list({**_names(_footer(self.path)[1]), **self.keys})

    def grids(self, skipped: Collection[str] = ()) -> Iterator[tuple[Grid, Reading]]:
        """The columns a few at a time, since text takes far more room until it is typed."""
        metadata, schema = _footer(self.path)
        n_rows = sum(metadata.row_group(group).num_rows for group in self.row_groups)
        names = {name: stored for name, stored in _names(schema).items() if name not in skipped}
        shown, texts = list(names), [field.name for field in schema if _is_text(field.type)]
        settings = {"metadata": metadata, "read_dictionary": texts, "pre_buffer": False}
        with _parsing(self.path), parquet.ParquetFile(self.path, **settings) as file:
            for batch in spans(len(shown), _CELLS_AT_A_TIME // n_rows):
                stored = [names[name] for name in shown[batch]]
                table = file.read_row_groups(self.row_groups, stored, use_threads=False)
                yield Grid(shown[batch], self._own_rows(table), []), Reading({})
        if keys := {key: value for key, value in self.keys.items() if key not in schema.names}:
            n_rows = len(range(n_rows)[self.rows or slice(None)])
            yield Grid(list(keys), _key_columns(keys, n_rows), []), Reading({})

    def _own_rows(self, table: pa.Table) -> list[Any]:
        if self.rows is None:
            return table.columns
        return [pa.concat_arrays(column.chunks) for column in table[self.rows].columns]  # copies

    def ranges(self) -> dict[str, tuple[pa.DataType, dict[Any, int]]]:
        """Of each column of numbers, what the file's footer says: its extremes, and its gaps."""
        (metadata, schema), found = _footer(self.path), {}
        places = {metadata.schema.column(i).path: i for i in range(metadata.num_columns)}
        groups = [metadata.row_group(group) for group in self.row_groups]
        for name, stored in _names(schema).items():
            kind = schema.field(stored).type
            if not (pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())):
                continue
            facts = [group.column(places[stored]).statistics for group in groups]
            if all(fact and fact.has_null_count and fact.has_min_max for fact in facts):
                counts = {
                    max(fact.max for fact in facts): 1,
                    None: sum(f.null_count for f in facts),
                }
                counts[min(fact.min for fact in facts)] = sum(fact.num_values for fact in facts)
                found[name] = kind, counts
        return found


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


def _names(schema: pa.Schema) -> dict[str, str]:
    """Each column's name as shown, and as stored. A saved row number is no column."""
    shown = unique([name or f"column_{place}" for place, name in enumerate(schema.names, 1)])
    pairs = zip(shown, schema.names, strict=True)
    return {name: stored for name, stored in pairs if not _SAVED_INDEX.fullmatch(stored)}


def _key_columns(keys: dict[str, str], n_rows: int) -> list[Any]:
    return [CodedText([value], np.zeros(n_rows, np.uint8)) for value in keys.values()]


@dataclass(frozen=True)
class TextPiece:
    path: Path
    keys: dict[str, str]
    options: ReadOptions  # those that say how text is laid out
    header: bytes = b""  # of a file that is cut; it goes before each piece
    span: tuple[int, int] | None = None

    def grids(self, skipped: Collection[str] = ()) -> Iterator[tuple[Grid, Reading]]:
        from sfumato.files.formats.delimited import read_grid  # its sniffer is slow to load

        source = self._source()
        try:
            grid, reading = read_grid(source, self.options)
        except NoRowsError:
            return
        except ValueError as error:
            named = source.name in str(error)
            raise ValueError(str(error) if named else f"{source.name}: {error}") from error
        keys = {key: value for key, value in self.keys.items() if key not in grid.names}
        columns = grid.columns + _key_columns(keys, len(grid.columns[0]))
        yield Grid([*grid.names, *keys], columns, grid.notes), reading

    def _source(self) -> Source:
        if self.span is None:
            return open_source(self.path)
        start, stop = self.span
        with self.path.open("rb") as file:
            file.seek(start)
            content = self.header + file.read(stop - start)
        whole = start == len(self.header)
        return Source(self.path.name + ("" if whole else f" from byte {start:,} on"), content)

    def ranges(self) -> dict[str, tuple[pa.DataType, dict[Any, int]]]:
        return {}

    def names(self) -> list[str]:
        """None are known before the text is read."""
        return []


Piece = ParquetPiece | TextPiece


def pieces_of(location: PathLike, options: ReadOptions) -> list[Piece]:
    files = list_files(location)
    formats = {options.format or _format(path) for path in files}
    if formats not in ({"parquet"}, {"csv"}):
        raise ValueError(
            f"{os.fspath(location)} holds {listed(sorted(formats))} files. Only Parquet files, or "
            "only CSV files, are read in pieces; pick them with a pattern such as '*.parquet'."
        )
    root = Path(location).expanduser().absolute()
    root = root if root.is_dir() else Path(FileList(files))
    keyed = [(path, _keys(path.relative_to(root))) for path in files]
    if formats == {"parquet"}:
        return [piece for path, keys in keyed for piece in _parquet_pieces(path, keys)]
    from sfumato.files.formats.delimited import header_of

    layout = ReadOptions(
        "csv", options.encoding, options.separator, None, options.skip_rows, options.header_rows,
        options.decimal, like=options.like,
    )  # fmt: skip
    # In a short or sorted file a header can look like data, so the largest decides for all.
    largest = max(files, key=lambda path: path.stat().st_size)
    if (head := _head(largest)) is not None:
        layout = replace(layout, header_rows=header_of(head, layout)[1])
    return [piece for path, keys in keyed for piece in _text_pieces(path, keys, layout)]


def _format(path: Path) -> str:
    return "csv" if path.suffix.lower() == ".gz" else format_of(Source(path.name, path))


def _keys(relative: Path) -> dict[str, str]:
    pairs = (unquote(folder).partition("=") for folder in relative.parts[:-1])
    blank = "__HIVE_DEFAULT_PARTITION__"
    return {key: "" if value == blank else value for key, equals, value in pairs if key and equals}


def _parquet_pieces(path: Path, keys: dict[str, str]) -> Iterator[ParquetPiece]:
    metadata, schema = _footer(path)
    limits.refuse_above(metadata.num_columns, limits.MAX_COLUMNS, "columns")
    row_bytes = sum(max(kind.bit_width // 8, 1) if _is_fixed(kind) else 2 for kind in schema.types)
    groups: list[int] = []
    n_bytes = 0
    for group in range(metadata.num_row_groups):
        n_rows = metadata.row_group(group).num_rows
        if groups and n_bytes + n_rows * row_bytes > PIECE_BYTES:
            yield ParquetPiece(path, keys, groups)
            groups, n_bytes = [], 0
        if (n_cuts := min(-(-n_rows * row_bytes // _ROW_GROUP_BYTES), _MOST_CUTS)) > 1:
            for rows in spans(n_rows, -(-n_rows // n_cuts)):
                yield ParquetPiece(path, keys, [group], rows)
        elif n_rows:
            groups, n_bytes = [*groups, group], n_bytes + n_rows * row_bytes
    if groups:
        yield ParquetPiece(path, keys, groups)


def _is_fixed(kind: pa.DataType) -> bool:
    return pa.types.is_primitive(kind) and not pa.types.is_null(kind)


def _head(path: Path) -> Source | None:
    """The first lines, if bytes can be cut at line ends: not in gzip or UTF-16."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES) + file.readline(PIECE_BYTES)
    is_plain = not head.startswith(b"\x1f\x8b") and b"\0" not in head[:4096]
    return Source(path.name, head) if is_plain else None


def _text_pieces(path: Path, keys: dict[str, str], options: ReadOptions) -> list[TextPiece]:
    if path.stat().st_size <= 2 * PIECE_BYTES or (head := _head(path)) is None:
        return [TextPiece(path, keys, options)]
    from sfumato.files.formats.delimited import header_of

    header = header_of(head, options)[0]
    cuts = _record_ends(path, len(header))
    return [TextPiece(path, keys, options, header, span) for span in pairwise(cuts)]


def _record_ends(path: Path, start: int) -> Iterator[int]:
    """`start`, then a line end outside quotes after about every `PIECE_BYTES`."""
    yield start
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(PIECE_BYTES):
            line = file.readline()
            n_quotes = block.count(b'"') + line.count(b'"')
            while n_quotes % 2 and (line := file.readline()):
                n_quotes += line.count(b'"')
            yield file.tell()
