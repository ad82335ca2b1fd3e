"""Which columns are left out of the basis, and why."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import Codebook, Kind, Reason
from sfumato.columns.evidence import TableEvidence
from sfumato.columns.inputs.containers import Names, column_title
from sfumato.columns.inputs.genotypes import GenotypeTable
from sfumato.columns.inputs.partitions import PartitionedTable, each
from sfumato.columns.notes import Note
from sfumato.columns.parsing.cells import MIN_DISTINCT, is_free_text
from sfumato.columns.rules.exports import tool_columns
from sfumato.columns.rules.identifiers import are_codes, are_ids, has_id_name, named_as, names_rows
from sfumato.columns.rules.private import are_personal, n_words
from sfumato.columns.summary import ColumnSummary

_SHOWN_COLUMNS = 5
_LEAST_QUESTIONS = 4
_COMMON_ROWS, _COMMON_SHARE, _LONGEST_NAME = 5, 0.2, 3  # the last in words
_BODY_VARIATION = 0.3  # the most that adults' body weights deviate, as a share of their mean
_MAY_BE_WEIGHT = Note("It is clustered on, but may be a survey weight. If so, name it in --weight.")
_MAY_BE_STAMP = Note(
    "This date is clustered on. If it only says when the row was recorded, name it in --ignore "
    "(ignore= in Python)."
)


def leave_out_empty(evidence: TableEvidence) -> Codebook:
    """Rule: a column with no value is left out."""
    is_empty = (evidence.summary.observed == 0) & (evidence.entries.reasons == Reason.USED)
    names = map(evidence.name, np.flatnonzero(is_empty).tolist())
    return evidence.codebook.with_fields(names, reason=Reason.EMPTY)


def leave_out_unsuitable(evidence: TableEvidence) -> Codebook:
    """Rule: IDs, free text, constants and other columns that say nothing of a row are left out."""
    summary, names, codebook = evidence.summary_for_roles, evidence.names, evidence.codebook
    used = evidence.entries.reasons == Reason.USED
    kept = evidence.entries.array_of(lambda entry: entry.keep_column)
    for reason, marks in _suspects(summary, names):
        marks = marks & used & ~kept
        # Rows that are all alike are one cluster, which is an answer.
        if reason == Reason.CONSTANT and (evidence.options.keep_constants or (marks == used).all()):
            continue
        left_out = map(evidence.name, np.flatnonzero(marks).tolist())
        codebook, used = codebook.with_fields(left_out, reason=reason), used & ~marks
    entries = {}
    for doubt, marks in _doubts(summary, names, used & ~kept):
        for name in map(evidence.name, np.flatnonzero(marks).tolist()):
            entry = codebook.entry(name)
            entries[name] = entry._replace(doubts=[*entry.doubts, doubt])
    return codebook.with_entries(entries)


def _suspects(summary: ColumnSummary, names: Names) -> Iterator[tuple[Reason, Array]]:
    """The columns to leave out for each reason. The first that applies is given."""
    response_ids, bookkeeping = tool_columns(summary, names)
    n_levels = np.where(summary.unlisted, summary.n_distinct, summary.n_levels)
    nominal = summary.kinds == Kind.CATEGORY
    yield Reason.BOOKKEEPING, bookkeeping
    yield Reason.FREE_TEXT, _are_free_text(summary, n_levels)
    yield Reason.PERSONAL, are_personal(summary, names)
    yield Reason.CONSTANT, np.where(nominal, n_levels == 1, summary.low == summary.high)
    yield Reason.CODE, are_codes(summary, names)
    yield Reason.IDENTIFIER, response_ids | are_ids(summary, names)
    yield Reason.TIMESTAMP, _are_timestamps(summary, names)
    yield Reason.LIKELY_WEIGHT, _are_survey_weights(summary, names)


def _doubts(summary: ColumnSummary, names: Names, used: Array) -> Iterator[tuple[Note, Array]]:
    """The columns that stay in the basis on weak evidence."""
    dates = used & (summary.kinds == Kind.DATE)
    yield _MAY_BE_STAMP, dates & ~named_as("roles.event_dates", names, dates)
    if _is_questionnaire(summary):
        yield _MAY_BE_WEIGHT, _are_called_weights(summary, names) & used


def _are_free_text(summary: ColumnSummary, n_levels: Array) -> Array:
    """Labels that seldom repeat, unless they are short names of which several are common.

    The countries of 60 respondents may be 35, and yet the commonest few form groups.
    """
    marks = is_free_text(n_levels, summary.n_observed)
    for column in np.flatnonzero(marks & ~summary.unlisted).tolist():
        _, labels, weights = summary.levels.of_column(column)
        common = weights[weights * summary.n_rows >= _COMMON_ROWS * summary.total_weight]
        if len(common) > 1 and common.sum() >= _COMMON_SHARE * summary.total_weight:
            marks[column] = np.median([n_words(str(label)) for label in labels]) > _LONGEST_NAME
    return marks


def _are_timestamps(summary: ColumnSummary, names: Names) -> Array:
    """The dates that only say when a row was recorded, unlike that of a last purchase."""
    dates = summary.kinds == Kind.DATE
    dates &= ~named_as("roles.event_dates", names, dates)
    has_clock_time = (summary.low % 1 != 0) | (summary.high % 1 != 0)
    is_time_series = summary.monotone & (summary.n_distinct >= MIN_DISTINCT)
    numbers = (summary.kinds == Kind.NUMBER) & ~summary.coded
    return (
        (dates & (has_clock_time | is_time_series))
        | named_as("roles.stamps", names, dates)
        | named_as("roles.timestamps", names, dates | numbers)
    )


def _is_questionnaire(summary: ColumnSummary) -> bool:
    """Whether most columns hold ratings or labels."""
    return bool(summary.coded.mean() >= 0.75 and summary.coded.sum() >= _LEAST_QUESTIONS)


def _may_be_weights(summary: ColumnSummary) -> Array:
    """Numbers that vary, are not negative, and are no rating."""
    low, high = summary.low, summary.high
    is_rating = summary.coded & (high <= MIN_DISTINCT)
    return (summary.kinds == Kind.NUMBER) & (low >= 0) & (high > low) & ~is_rating


def _are_called_weights(summary: ColumnSummary, names: Names) -> Array:
    found = named_as("roles.any_weights", names, _may_be_weights(summary))
    return found & ~named_as("roles.physical_weights", names, found)


def _are_survey_weights(summary: ColumnSummary, names: Names) -> Array:
    """Bodies and parcels have weights too, so the vaguer the name, the more the cells must show."""
    possible, mean = _may_be_weights(summary), summary.mean
    found = named_as("roles.survey_weights", names, possible)
    averages_one = possible & (abs(mean - 1) <= 0.02)
    called_weights = _are_called_weights(summary, names)
    # Where other columns average 1 as well, the whole table was scaled so.
    if 4 * np.sum(averages_one & ~called_weights) < len(possible):
        found |= averages_one & called_weights
    if _is_questionnaire(summary):
        near_one = called_weights & (mean >= 0.5) & (mean <= 2)
        unlike_bodies = called_weights & (summary.deviation > _BODY_VARIATION * mean)
        found |= named_as("roles.plain_weights", names, near_one)
        found |= named_as("roles.likely_weights", names, near_one | unlike_bodies)
    return found


def refuse_empty_basis(reasons: Array, names: Names) -> None:
    """Raise if every column is left out, so that an ID is never clustered as a last resort."""
    if (reasons == Reason.USED).any():
        return
    chosen = np.flatnonzero(reasons != Reason.DESCRIBED)
    found = [
        f"{column_title(names, column)}: {Reason(reasons[column]).word}"
        for column in chosen[:_SHOWN_COLUMNS].tolist()
    ]
    reasons = reasons[chosen]
    more = "; ..." * (len(reasons) > _SHOWN_COLUMNS)
    screened = (reasons > Reason.EMPTY) & (reasons != Reason.ROW_WEIGHTS)
    advice = " To use one all the same, name it in keep (--keep)." * bool(screened.any())
    if len(reasons) == 1 and reasons[0] == Reason.FREE_TEXT:
        advice += " If the file has more columns than one, give its separator."
    raise ValueError(
        f"None of the {len(reasons):,} columns is left to cluster on ({'; '.join(found)}{more})."
        + advice
    )


def other_ids(table: PartitionedTable, reasons: Array) -> Array:
    """Positions of the text columns and ignored columns that identify rows, to copy to results."""
    suspects = np.flatnonzero((reasons == Reason.FREE_TEXT) | (reasons == Reason.IGNORED))
    is_frame = table.names and not table.sparse
    for index in range(len(table.parts)) if is_frame and len(suspects) else ():
        (found,) = each(table.parts.select([index]), _identify_rows, suspects).gather()
        if found is not None:  # the first partition that has rows decides
            return suspects[found]
    return suspects[:0]


def _identify_rows(suspects: Array, partition: Any) -> list[bool]:
    frame = partition.table
    if isinstance(frame, GenotypeTable):  # a variant is never an ID
        of_people = suspects[suspects < frame.people.shape[1]]
        found = _identify_rows(of_people, partition._replace(table=frame.people))
        return found + [False] * (len(suspects) - len(of_people))
    dtypes = frame.dtypes.tolist()
    return [
        has_id_name(name) or (dtypes[column].kind == "O" and names_rows(frame.iloc[:, column]))
        for column, name in zip(suspects.tolist(), frame.columns[suspects], strict=True)
    ]
