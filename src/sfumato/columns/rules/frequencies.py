"""A table of distinct answer patterns, with a column that says how many rows each stands for."""

from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import Codebook, Reason
from sfumato.columns.evidence import TableEvidence
from sfumato.columns.inputs.partitions import each
from sfumato.columns.notes import Note
from sfumato.columns.parsing.cells import MIN_DISTINCT
from sfumato.columns.rules.identifiers import holds_whole_numbers, named_as

_TELLING_PAIRS = 3  # if so many pairs of rows should be equal, none is by chance in 5% of tables
_MAY_BE_FREQUENCY = Note(
    "It is clustered on, but may count the rows of each pattern. If so, name it in --weight."
)


def leave_out_frequencies(evidence: TableEvidence) -> Codebook:
    """Rule: a `freq` or `n` beside answers whose patterns all differ is a likely weight.

    In a long questionnaire they differ anyway, so there it must also vary as counts do.
    """
    summary, codebook = evidence.summary_for_roles, evidence.codebook
    used = evidence.entries.reasons == Reason.USED
    counts = used & holds_whole_numbers(summary) & (summary.low >= 0) & (summary.high > 1)
    counts &= ~evidence.entries.array_of(lambda entry: entry.keep_column)
    counts = named_as("roles.frequencies", evidence.names, counts)
    answers = np.flatnonzero(used & ~counts)
    if counts.sum() != 1 or len(answers) < 2 or not summary.coded[answers].all():
        return codebook
    if Reason.ROW_WEIGHTS in evidence.entries.reasons or evidence.table.weight_column is not None:
        return codebook
    found = each(evidence.table.parts, _count_equal_rows, answers).gather()
    n_equal, n_expected = np.sum([pair for pair in found if pair is not None], axis=0)
    if n_equal:
        return codebook
    name = evidence.name(column := int(counts.argmax()))
    is_skewed = summary.deviation[column] > summary.mean[column]
    if n_expected >= _TELLING_PAIRS or (is_skewed and summary.high[column] > MIN_DISTINCT):
        return codebook.with_fields([name], reason=Reason.LIKELY_WEIGHT)
    return codebook.with_fields([name], doubts=[*codebook.entry(name).doubts, _MAY_BE_FREQUENCY])


def _count_equal_rows(columns: Array, partition: Any) -> tuple[int, float]:
    """The rows that repeat another, and the pairs that would if the columns were independent."""
    if not isinstance(partition.table, pd.DataFrame):
        return 1, 0
    frame = partition.table.iloc[:, columns]
    shares = (cells.value_counts(normalize=True, dropna=False) for _, cells in frame.items())
    chance = np.prod([np.square(share).sum() for share in shares])
    return int(frame.duplicated().sum()), float(chance * len(frame) * (len(frame) - 1) / 2)
