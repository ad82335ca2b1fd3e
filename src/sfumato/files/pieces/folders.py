"""List the files of a folder or a pattern, and read Hive keys (year=2024) from their paths."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sfumato.columns.parsing.cells import CodedText
from sfumato.files.formats.single_cell import tenx_files
from sfumato.files.layout.grid import Grid
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source
from sfumato.files.writing import PathLike
from sfumato.wording import listed

_SUFFIXES = ".parquet", ".parq", ".pq", ".csv", ".tsv", ".csv.gz", ".tsv.gz"
_TEXT_SUFFIX = re.compile(r"(\.(txt|text|md|markdown|rst|\d+))?", re.IGNORECASE)
_MOST_NOTES = 11  # text files, such as a README, that a folder of tables may hold
_HIDDEN = re.compile(r"(^|/)[._][^/=]*(/|$)")


@dataclass(frozen=True)
class FileList:
    """Files named one by one, as a shell expands a pattern. As a path, it is their folder."""

    paths: Sequence[PathLike]

    def files(self) -> list[Path]:
        return [Path(path).expanduser().absolute() for path in self.paths]

    def __fspath__(self) -> str:
        return os.path.commonpath([path.parent for path in self.files()])


def is_partitioned(location: PathLike) -> bool:
    """Whether `location` is a folder, or a pattern with `*`, `?` or `[`."""
    if tenx_files(location) or is_text_folder(location):
        return False
    path = Path(location).expanduser()
    is_pattern = not path.exists() and glob.escape(str(path)) != str(path)
    return isinstance(location, FileList) or path.is_dir() or is_pattern


def list_files(location: PathLike) -> list[Path]:
    """The data files in order, with part-9 before part-10. Hidden and `_` files are skipped."""
    from pyarrow import dataset

    root = Path(location).expanduser().absolute()
    if root.is_file():
        return [root]
    if isinstance(location, FileList):
        if others := [str(path) for path in location.files() if not path.is_file()]:
            raise ValueError(f"Several names must all be files, but {listed(others)} is none.")
        paths = location.files()
    elif root.is_dir():
        # Given a schema, Arrow opens no file. By default it would skip a folder _key=1.
        names = dataset.dataset(root, pa.schema([]), ignore_prefixes=[]).files
        paths = [Path(name) for name in names if name.lower().endswith(_SUFFIXES)]
        paths = [path for path in paths if not _HIDDEN.search(path.relative_to(root).as_posix())]
    else:
        matches = map(Path, glob.glob(str(root), recursive=True))
        paths = [path for path in matches if not _HIDDEN.search(path.name)]
    if not (files := [path for path in paths if path.is_file() and path.stat().st_size]):
        raise ValueError(f"Found no Parquet or CSV file in {os.fspath(location)}.")
    return sorted(files, key=natural_order)


def is_text_folder(location: Any) -> bool:
    """Whether it is a folder of documents, and not one of tables with a README beside them."""
    if isinstance(location, FileList) or not isinstance(location, str | os.PathLike):
        return False
    if not (root := Path(location).expanduser()).is_dir():
        return False
    texts, others = text_files(root)
    n_tables = sum(path.name.lower().endswith(_SUFFIXES) for path in others)
    return len(texts) > (max(n_tables, _MOST_NOTES) if n_tables else 1)


def text_files(root: Path) -> tuple[list[Path], list[Path]]:
    """The text files in a folder and below it, and the other files that are not hidden."""
    texts, others = list[Path](), list[Path]()
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not _HIDDEN.search(name)]
        for path in (Path(folder, name) for name in names if not name.startswith(".")):
            is_text = _TEXT_SUFFIX.fullmatch(path.suffix) and path.is_file()
            (texts if is_text else others).append(path)
    return texts, others


def natural_order(path: Path) -> list[Any]:
    """A sort key that compares runs of digits as numbers."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def root_of(location: PathLike, files: Sequence[Path]) -> Path:
    """The folder itself, a pattern's part before any wildcard, or the files' common folder."""
    path = Path(location).expanduser().absolute()
    if isinstance(location, FileList) or path.is_dir():
        return path
    return next(folder for folder in path.parents if all(folder in file.parents for file in files))


def hive_keys(path: Path, root: Path, options: ReadOptions) -> dict[str, str]:
    """The key=value folders between `root` and the file, as a value for each column name.

    A folder above `root` counts only if `like` has that column.
    """
    known = options.like.entries if options.like else {}
    above = (
        {name: cell for name, cell in _parse_keys(path).items() if name in known} if known else {}
    )
    return above | _parse_keys(path.relative_to(root))


def _parse_keys(path: Path) -> dict[str, str]:
    if not (names := dict.fromkeys(re.findall(r"(?:^|/)([^/=]+)=[^/]*(?=/)", path.as_posix()))):
        return {}
    from pyarrow import dataset

    scheme = dataset.HivePartitioning(pa.schema([(name, pa.string()) for name in names]))
    keys = dataset.get_partition_keys(scheme.parse(path.as_posix()))
    return {name: keys.get(name) or "" for name in names}


def with_keys(grid: Grid, keys: dict[str, str], n_rows: int) -> Grid:
    """Add a constant column for each key that the grid lacks."""
    keys = {name: cell for name, cell in keys.items() if name not in grid.names}
    columns = [CodedText([cell], np.zeros(n_rows, np.uint8)) for cell in keys.values()]
    return grid._replace(names=[*grid.names, *keys], columns=[*grid.columns, *columns])


def with_known_keys(grid: Grid, source: Source, options: ReadOptions) -> Grid:
    """Add the Hive keys that `like` needs to a file that is read without its folder."""
    if not isinstance(source.content, Path):
        return grid
    path = source.content.absolute()
    return with_keys(grid, hive_keys(path, path.parent, options), len(grid.columns[0]))
