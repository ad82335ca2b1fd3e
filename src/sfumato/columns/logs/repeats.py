"""Notice a log that is being clustered line by line."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from sfumato.columns.codebook import Role
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.partitions import each
from sfumato.columns.parsing.cells import MIN_DISTINCT
from sfumato.columns.rules.identifiers import named_as
from sfumato.wording import listed

# An ID with fewer has some duplicates, or a few subjects who were measured twice.
_MIN_LINES_PER_ID = 1.25
_ROWS_JUDGED = 1_000_000


def repeated_id(table: EncodedTable) -> Hashable | None:
    """The column of customers or other subjects that have several rows each, if there is one.

    It is judged by the first partition. Beside a line's own ID, only a person's ID counts.
    """
    original, columns = table.original, table.columns
    if original.sparse or not columns.names or not len(original.parts):
        return None
    everywhere = np.ones(columns.n_columns, bool)
    are_people = named_as("roles.people", columns.names, everywhere)
    are_ids = np.array(columns.roles == Role.ID)
    are_ids &= ~named_as("roles.shared_ids", columns.names, are_ids)
    people, others = (
        [columns.names[column] for column in np.flatnonzero(marks)]
        for marks in (are_people, are_ids & ~are_people)
    )
    if not (people or others):
        return None
    repeats = each(original.parts.select([0]), _repeats, people + others).gather()[0] or {}
    for names in people, others:
        if judged := [name for name in names if name in repeats]:
            return judged[0] if all(map(repeats.get, judged)) else None
    return None


def repeated_id_sentence(name: Hashable) -> str:
    return (
        f"The ID {listed([name])} repeats, so these are clusters of lines, and one ID can be in "
        "several. To cluster the IDs, name it in --per (sfumato.aggregate in Python)."
    )


def _repeats(names: list[Hashable], partition: Any) -> dict[Hashable, bool]:
    """For each of these columns that has many values, whether they repeat."""
    frame, repeats = partition.table, {}
    for name in names if isinstance(frame, pd.DataFrame) else ():
        if name in frame:
            # The commonest may stand for all who are unknown, as "guest" does.
            counts = frame[name].iloc[:_ROWS_JUDGED].value_counts().iloc[1:]
            if len(counts := counts[counts > 0]) >= MIN_DISTINCT:
                repeats[name] = bool(counts.mean() >= _MIN_LINES_PER_ID)
    return repeats
