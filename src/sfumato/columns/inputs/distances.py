"""Square matrices of distances, in which a row's columns are its distances to the training rows."""

import warnings
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.inputs.partitions import PartitionedTable, each
from sfumato.columns.options import ColumnOptions
from sfumato.wording import spelled

OPTION = '--set kernel=distances (kernel="distances" in Python)'
_ROUNDING = 1e-3  # of the largest distance: a file may hold only three digits
_MIN_ROWS, _ROWS_JUDGED = 8, 200  # a smaller table may be symmetric by design
_MIN_APART = 0.75  # of the pairs. In a graph's matrix, most pairs are 0
_NO_COLUMN_OPTIONS = "categorical", "ordinal", "basis", "center_rows"


def for_distances(table: PartitionedTable, options: ColumnOptions) -> ColumnOptions:
    """The options that leave distances as they are. Objects to distances that nobody declared."""
    if not options.distances:
        if not options.keep and _holds_distances(table):
            _object_to_distances(options.screen)
        return options
    given = [name for name in _NO_COLUMN_OPTIONS if getattr(options, name) is not None]
    if given := given + ["scale"] * (options.scale not in ("auto", None)):
        raise ValueError(f"{given[0]} does not apply to a matrix of distances. Leave it unset.")
    if table.sparse:
        raise ValueError('kernel="distances" needs every distance, but the matrix is sparse.')
    n_rows = sum(filter(None, each(table.parts, attrgetter("n_rows")).gather()))
    are_named = options.ids or options.ignore or options.weight
    if table.names and table.n_columns == n_rows + 1 and not are_named:
        options = replace(options, ids=[table.names[0]])
    return replace(options, scale=None, keep=None, screen=False, scale_numbers=False)


def flaw_of(square: Array) -> str | None:
    """Why this square matrix holds no distances; None if it may."""
    if not np.isfinite(square).all():
        return "has blank cells"
    tolerance = _ROUNDING * square.max()
    if square.min() < -tolerance:
        return "has negative cells"
    if np.diagonal(square).max() > tolerance:
        return "is not 0 on its diagonal"
    return "is not symmetric" if np.abs(square - square.T).max() > tolerance else None


def are_distances(matrix: Any) -> bool:
    """Whether a square matrix holds distances, and not the links of a graph or shared counts."""
    picked = np.unique(np.linspace(0, len(matrix) - 1, _ROWS_JUDGED).astype(int))
    try:
        square = pd.DataFrame(matrix, copy=False).iloc[picked, picked].to_numpy(np.float64)
    except (TypeError, ValueError):
        return False
    if len(square) < _MIN_ROWS or flaw_of(square):
        return False
    pairs = np.triu_indices(len(square), 1)
    between = square[pairs]
    if np.mean(between > 0) < _MIN_APART or len(np.unique(between)) <= 2:
        return False
    # Rows that are far apart differ in their distances to the others. Similar rows do not.
    others = square + np.diag(square.mean(axis=0))
    squares = np.square(others).sum(axis=1)
    differences = (squares[:, None] + squares - 2 * others @ others.T)[pairs]
    return bool(np.cov(between, differences)[0, 1] > 0)


def starts_with_header(table: Any) -> bool:
    """Whether a reader took the numbers that name a matrix's columns for its first row."""
    if not isinstance(table, pd.DataFrame) or table.empty:
        return False
    n_rows, n_columns = table.shape
    return n_rows == n_columns + 1 or (n_rows == n_columns and bool(pd.isna(table.iat[0, 0])))


def _holds_distances(table: PartitionedTable) -> bool:
    if table.sparse or not table.in_memory:
        return False
    cells = table.parts.gather()[0].table
    if not isinstance(cells, pd.DataFrame | np.ndarray) or abs(len(cells) - table.n_columns) > 1:
        return False
    size = min(cells.shape) - 1  # the first column may name the rows, and the first row the columns
    return size >= _MIN_ROWS and are_distances(getattr(cells, "iloc", cells)[-size:, -size:])


def _object_to_distances(refuse: bool) -> None:
    problem = (
        "This seems to be a square matrix of distances. Taken as a table, it shows groups even in "
        f"noise. Fit WeightedKernelFCM, the default, or KernelFCM with {OPTION}."
    )
    if refuse:
        raise ValueError(f"{problem} If it is a table, give {spelled('keep', '*')}.")
    warnings.warn(problem, stacklevel=2)
