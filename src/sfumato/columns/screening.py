"""Which columns say nothing about clusters, and why."""

from collections.abc import Collection
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.column import Kind, Reason
from sfumato.columns.identifiers import are_numeric_ids, has_id_name, is_free_text, names_rows
from sfumato.columns.inputs import Names
from sfumato.columns.options import Declared
from sfumato.columns.partitions import PartitionedTable, each
from sfumato.columns.summary import ColumnSummary


def screen(
    summary: ColumnSummary,
    declared: Declared,
    names: Names,
    suspects: Collection[Reason],
    sparse: bool = False,
) -> Array:
    """A `Reason` for each column: the user's, that it is empty, or one of the `suspects`."""
    reasons = declared.reasons.copy()
    never_stored = sparse & (summary.low == summary.high)
    is_empty = (summary.observed == 0) | (never_stored & (not never_stored.all()))
    reasons[is_empty & ~declared.ignored] = Reason.EMPTY
    for reason in suspects:
        marks = _RULES[reason](summary, names) & (reasons == Reason.USED) & ~declared.kept
        # A suspect stays if it is all that there is to cluster on.
        if marks.sum() < np.sum(reasons == Reason.USED):
            reasons[marks] = reason
    return reasons


def _constants(summary: ColumnSummary, names: Names) -> Array:
    nominal = summary.kinds == Kind.CATEGORY
    return np.where(nominal, summary.n_levels == 1, summary.low == summary.high)


def _free_text(summary: ColumnSummary, names: Names) -> Array:
    n_levels = np.where(summary.unlisted, summary.n_distinct, summary.n_levels)
    return is_free_text(n_levels, summary.n_observed)


def _timestamps(summary: ColumnSummary, names: Names) -> Array:
    return summary.kinds == Kind.DATE


def _identifiers(summary: ColumnSummary, names: Names) -> Array:
    return (summary.kinds == Kind.NUMBER) & are_numeric_ids(summary, names)


_RULES = {
    Reason.CONSTANT: _constants,
    Reason.FREE_TEXT: _free_text,
    Reason.IDENTIFIER: _identifiers,
    Reason.TIMESTAMP: _timestamps,
}


def find_ids(table: PartitionedTable, reasons: Array) -> Array:
    """Whether each column names the rows. Of those that are left out, comments and times do not."""
    ids = reasons == Reason.IDENTIFIER
    suspects = np.flatnonzero((reasons == Reason.FREE_TEXT) | (reasons == Reason.IGNORED))
    if table.names is not None and len(suspects):
        for index in range(len(table.parts)):  # the first partition that has rows decides
            (found,) = each(table.parts.select([index]), _name_rows, suspects).gather()
            if found is not None:
                ids[suspects] = found
                break
    return ids


def _name_rows(suspects: Array, partition: Any) -> list[bool]:
    frame, dtypes = partition.table, partition.table.dtypes.tolist()
    return [
        has_id_name(name) or (dtypes[column].kind == "O" and names_rows(frame.iloc[:, column]))
        for column, name in zip(suspects.tolist(), frame.columns[suspects], strict=True)
    ]
