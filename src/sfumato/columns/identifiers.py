"""What tells a column that names its rows from one that measures or answers something."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.column import Kind

MIN_DISTINCT = 12  # fewer distinct values may well be a scale or a set of answers
# "id" as a word of its own, in snake_case or camelCase; "grid" and "PAID" are no match.
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|uuid|identifier)($|[\W_]))|[a-z](ID|Id)$")
_MEASUREMENT = re.compile(r"-?\d*[.,]\d+|.*\d:\d\d.*")
_LONGEST_ID, _ROWS_JUDGED = 64, 10_000


def has_id_name(name: Hashable) -> bool:
    return bool(_ID_NAME.search(str(name)))


def nearly_all_distinct(n_distinct: Any, n_cells: Any) -> Any:
    return n_distinct >= 0.9 * n_cells


def is_free_text(n_labels: Any, n_cells: Any) -> Any:
    """Whether labels repeat too seldom to be a set of answers."""
    return (n_labels >= MIN_DISTINCT) & (n_labels >= n_cells / 2)


def may_be_numeric_id(n_distinct: Any, n_cells: Any) -> Any:
    """Fewer distinct numbers than this are no identifier, whatever the column is called."""
    return (n_distinct >= MIN_DISTINCT) & (n_distinct >= n_cells / 4)


def are_numeric_ids(summary: Any, names: Sequence[Hashable] | None) -> Array:
    """For each column of a `ColumnSummary`, whether its whole numbers name the rows."""
    n_distinct, n_cells = summary.n_distinct, summary.n_observed
    fills_range = n_distinct / 2 >= 0.75 * (summary.high / 2 - summary.low / 2)
    # Serial numbers and epoch times skip values, but are long and come in order.
    serial = summary.monotone & (summary.low >= 1e8)
    marks = nearly_all_distinct(n_distinct, n_cells) & (fills_range | serial)
    possible = may_be_numeric_id(n_distinct, n_cells) & (summary.kinds == Kind.NUMBER)
    if names is not None:
        for column in np.flatnonzero(possible).tolist():
            marks[column] |= has_id_name(names[column])
    return marks & possible


def names_rows(column: pd.Series) -> bool:
    """Whether a column of text holds a short name for each row, and not comments or times."""
    head = column.iloc[:_ROWS_JUDGED]
    labels = [str(label) for label in head.dropna().unique()]
    return (
        nearly_all_distinct(len(labels), len(head))
        and max(map(len, labels)) <= _LONGEST_ID
        and not any(map(_MEASUREMENT.fullmatch, labels))
    )
