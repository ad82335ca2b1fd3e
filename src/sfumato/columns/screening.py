"""Each column's role, and the reason where it is not in the basis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.column import Kind, Reason, Role
from sfumato.columns.identifiers import are_numeric_ids, has_id_name, is_free_text, names_rows
from sfumato.columns.inputs import Names
from sfumato.columns.options import ColumnOptions, Declared
from sfumato.columns.partitions import PartitionedTable, each
from sfumato.columns.summary import ColumnSummary


def screen(
    summary: ColumnSummary,
    declared: Declared,
    names: Names,
    options: ColumnOptions,
    sparse: bool = False,
) -> Array:
    """A `Reason` for each column: the user's, that it is empty, or one that screening finds."""
    reasons = declared.reasons.copy()
    never_stored = sparse & (summary.low == summary.high)
    is_empty = (summary.observed == 0) | (never_stored & (not never_stored.all()))
    reasons[is_empty & ~declared.ignored] = Reason.EMPTY
    for reason, find in SUSPECTS.items() if options.screen and not sparse else ():
        if reason == Reason.CONSTANT and options.keep_constants:
            continue
        marks = find(summary, names) & (reasons == Reason.USED) & ~declared.kept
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


# Each marks the columns to leave out for its reason. The first that applies gives it.
SUSPECTS: dict[Reason, Callable[[ColumnSummary, Names], Array]] = {
    Reason.CONSTANT: _constants,
    Reason.FREE_TEXT: _free_text,
    Reason.IDENTIFIER: are_numeric_ids,
    Reason.TIMESTAMP: lambda summary, names: summary.kinds == Kind.DATE,
}
_ROLES = {Reason.USED: Role.BASIS, Reason.IDENTIFIER: Role.ID, Reason.ROW_WEIGHTS: Role.WEIGHT}
ROLE_BY_REASON = np.array([_ROLES.get(reason, Role.LEFT_OUT) for reason in Reason], np.int8)


def other_ids(table: PartitionedTable, reasons: Array) -> Array:
    """The columns of text, or ignored ones, that name the rows. Comments and times do not."""
    suspects = np.flatnonzero((reasons == Reason.FREE_TEXT) | (reasons == Reason.IGNORED))
    for index in range(len(table.parts)) if table.names and len(suspects) else ():
        (found,) = each(table.parts.select([index]), _name_rows, suspects).gather()
        if found is not None:  # the first partition that has rows decides
            return suspects[found]
    return suspects[:0]


def _name_rows(suspects: Array, partition: Any) -> list[bool]:
    frame, dtypes = partition.table, partition.table.dtypes.tolist()
    return [
        has_id_name(name) or (dtypes[column].kind == "O" and names_rows(frame.iloc[:, column]))
        for column, name in zip(suspects.tolist(), frame.columns[suspects], strict=True)
    ]
