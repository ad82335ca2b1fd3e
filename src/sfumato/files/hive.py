"""The columns that folder names such as year=2024 give to the rows of the files in them."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from sfumato.columns.text.distinct import CodedText
from sfumato.files.grid import Grid
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source


def hive_keys(path: Path, root: Path, options: ReadOptions) -> dict[str, str]:
    """Those of the folders within `root`. One above it counts only if `like` has that column."""
    known = options.like.columns if options.like else {}
    above = {name: cell for name, cell in _parsed(path).items() if name in known} if known else {}
    return above | _parsed(path.relative_to(root))


def _parsed(path: Path) -> dict[str, str]:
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
    """One file out of a folder gets the columns that it had there, if `like` needs them."""
    if not isinstance(source.content, Path):
        return grid
    path = source.content.absolute()
    return with_keys(grid, hive_keys(path, path.parent, options), len(grid.columns[0]))
