"""The two rules that need more than a summary: lists of options, and boxes that nobody saw."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import Kind, Options
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each
from sfumato.columns.options import Declared
from sfumato.columns.recoding import recoded
from sfumato.columns.rules.identifiers import is_free_text
from sfumato.columns.rules.multiselect import (
    cells_may_list_options,
    find_options,
    may_list_options,
    split_change,
    split_frame,
    split_names,
)
from sfumato.columns.rules.unseen_boxes import (
    cells_by_name,
    find_questions,
    may_have_boxes,
    with_unseen_change,
    without_unseen,
)
from sfumato.columns.summary import ColumnSummary


def split_table(table: PartitionedTable, options: dict[Any, Options]) -> PartitionedTable:
    """The table with tick columns in place of those that list options, where it has any."""
    if table.names is None or options.keys().isdisjoint(table.names):
        return table
    names = [name for own in split_names(table.names, options) for name in own]
    parts = each(table.parts, _split, table.names, options)
    return replace(table, parts=parts, names=names, n_columns=len(names))


def _split(names: list[Any], options: dict[Any, Options], partition: Any) -> Partition:
    return partition._replace(table=split_frame(partition.table, names, options))


def with_options_split(
    table: PartitionedTable, summary: ColumnSummary, declared: Declared
) -> tuple[PartitionedTable, Declared] | None:
    """None if no column lists options."""
    if table.names is None:
        return None
    is_open = declared.open & (summary.kinds == Kind.CATEGORY)
    counts = {
        column: dict(zip(labels, summary.n_cells(weights), strict=True))
        for column, labels, weights in summary.text_levels(is_open)
        if may_list_options(labels)
    } | _counts_of_crowded(table, np.flatnonzero(is_open & summary.unlisted))
    found = {
        table.names[column]: options
        for column, own in counts.items()
        if (options := find_options(table.names[column], own, table.names))
    }
    if not found:
        return None
    sizes = np.array(list(map(len, split_names(table.names, found))))
    changes = {
        column: [split_change(summary.n_observed[column])]
        for column in counts
        if table.names[column] in found
    }
    declared = declared.changed(changes).spread(sizes)
    return split_table(table, found), replace(declared, options=declared.options | found)


def _counts_of_crowded(table: PartitionedTable, columns: Array) -> dict[int, dict[Any, int]]:
    """Levels that are too many for a summary, where the first rows look like lists."""
    for index in range(len(table.parts)) if len(columns) else ():
        (found,) = each(table.parts.select([index]), _may_be_lists, columns).gather()
        if found is not None:
            sample: Any = any(found) and table.sample()[0]
            return {c: sample.iloc[:, c].value_counts().to_dict() for c in columns[found].tolist()}
    return {}


def _may_be_lists(columns: Array, partition: Any) -> list[bool]:
    return [cells_may_list_options(partition.table.iloc[:, column].array) for column in columns]


def with_unseen_boxes(
    table: PartitionedTable, summary: ColumnSummary, declared: Declared
) -> Declared | None:
    """None if the table has no question of tick boxes that is still to be judged."""
    names = table.names
    ticks = [column for column in declared.ticks if None in declared.recodes[column]]
    if names is None or declared.questions:
        return None
    if not (ticks or may_have_boxes([names[c] for c in np.flatnonzero(declared.open)])):
        return None
    sample, n_rows = table.sample()
    cells = cells_by_name(recoded(sample, declared.recodes), names)
    answers = ~(declared.kept | declared.ignored | summary.unlisted)
    answers &= ~is_free_text(summary.n_levels, summary.n_observed)
    boxes = {names[column] for column in ticks}
    questions = find_questions(cells, boxes, boxes | {names[c] for c in np.flatnonzero(answers)})
    changes = dict(declared.changes)
    for name, meant in without_unseen(cells, questions).items():
        if n_cells := pd.isna(meant).sum() - pd.isna(cells[name]).sum():
            column, n_cells = names.index(name), round(n_cells * n_rows / len(sample))
            changes[column] = with_unseen_change(changes.get(column, ()), n_cells)
    return replace(declared, changes=changes, questions=questions) if questions else None
