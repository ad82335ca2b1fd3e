"""Each column's role, and the reason where it is not in the basis."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import Codebook, Kind, Reason
from sfumato.columns.evidence import TableEvidence
from sfumato.columns.inputs.containers import Names, column_title
from sfumato.columns.inputs.genotypes import GenotypeTable
from sfumato.columns.inputs.partitions import PartitionedTable, each
from sfumato.columns.parsing.cells import MIN_DISTINCT, is_free_text
from sfumato.columns.rules.exports import own_columns
from sfumato.columns.rules.identifiers import (
    are_codes,
    are_ids,
    has_id_name,
    named,
    names_rows,
    phrases,
)
from sfumato.columns.rules.private import are_personal
from sfumato.columns.summary import ColumnSummary

_WEIGHT = "(weights?|wts?|wg?h?t|wgts)"
_SURVEY_WEIGHT = phrases(
    r"(.*\b)?(survey|sampling|design|post strat\w*|raking|raked|rim|calibration|expansion|case"
    rf"|analysis|cross sectional|longitudinal) {_WEIGHT}\b.*",
    r"[pd] weight|an weight|p spwght|fnlwgt|perwt|hhwt|asecwt|wtss\w*|wtfinl|wt(int|mec) \d yr",
    "llcp wt",
    "weighting( factor)?|weight factor|gewichtung(sfaktor)?|pondération|ponderador",
)
# Bodies, parcels and specimens have these too.
_ANY_WEIGHT = phrases(
    rf"((final|base|sample|person|household|hh|pop|population) )?{_WEIGHT}( final| w?\d+| var)?",
    "w|pw|gewicht|poids|peso",
)
_WITH_WEIGHT = phrases(rf".*({_WEIGHT}\d*\b|\b(weight|wg?t)|gewicht|\b[xl]w$).*")
_PHYSICAL = phrases(r".*(body|birth|\b(k?g|mg|grams?|lbs?|oz|tons?|net|gross|dry|gain|loss)\b).*")
_SHOWN_COLUMNS = 5


def leave_out_empty(evidence: TableEvidence) -> Codebook:
    """Rule: a column with no value is left out."""
    is_empty = (evidence.summary.observed == 0) & (evidence.entries.reasons == Reason.USED)
    names = map(evidence.name, np.flatnonzero(is_empty).tolist())
    return evidence.codebook.with_fields(names, reason=Reason.EMPTY)


def leave_out_unsuitable(evidence: TableEvidence) -> Codebook:
    """Rule: IDs, free text, constants and other columns that say nothing of a row are left out."""
    codebook, used = evidence.codebook, evidence.entries.reasons == Reason.USED
    kept = evidence.entries.array_of(lambda entry: entry.keep_column)
    for reason, marks in _suspects(evidence.summary_for_roles, evidence.names):
        marks = marks & used & ~kept
        # Rows that are all alike are one cluster, which is an answer.
        if reason == Reason.CONSTANT and (evidence.options.keep_constants or (marks == used).all()):
            continue
        names = map(evidence.name, np.flatnonzero(marks).tolist())
        codebook, used = codebook.with_fields(names, reason=reason), used & ~marks
    return codebook


def _suspects(summary: ColumnSummary, names: Names) -> Iterator[tuple[Reason, Array]]:
    """The columns to leave out for each reason. The first that applies is given."""
    response_ids, bookkeeping = own_columns(summary, names)
    n_levels = np.where(summary.unlisted, summary.n_distinct, summary.n_levels)
    nominal = summary.kinds == Kind.CATEGORY
    yield Reason.BOOKKEEPING, bookkeeping
    yield Reason.FREE_TEXT, is_free_text(n_levels, summary.n_observed)
    yield Reason.PERSONAL, are_personal(summary, names)
    yield Reason.CONSTANT, np.where(nominal, n_levels == 1, summary.low == summary.high)
    yield Reason.CODE, are_codes(summary, names)
    yield Reason.IDENTIFIER, response_ids | are_ids(summary, names)
    yield Reason.TIMESTAMP, summary.kinds == Kind.DATE
    yield Reason.LIKELY_WEIGHT, _survey_weights(summary, names)


def _survey_weights(summary: ColumnSummary, names: Names) -> Array:
    """A plain "weight" must average 1, as survey weights do; roughly so among mere answers."""
    positive = (summary.kinds == Kind.NUMBER) & (summary.low >= 0) & (summary.high > summary.low)
    is_questionnaire = len(positive) > 5 and summary.coded.mean() >= 0.75
    least, most = (0.5, 2) if is_questionnaire else (0.98, 1.02)
    near_one = positive & ~summary.coded & (least <= summary.mean) & (summary.mean <= most)
    is_varied = ~summary.coded | (summary.high > MIN_DISTINCT)  # else a rating of a case's weight
    plain = named(_SURVEY_WEIGHT, names, positive & is_varied) | named(_ANY_WEIGHT, names, near_one)
    return plain | _other_weights(near_one & (abs(summary.mean - 1) <= 0.02), names)


def _other_weights(average_one: Array, names: Names) -> Array:
    """Any name with "weight" in it will do, unless the table's columns were scaled to average 1."""
    found = named(_WITH_WEIGHT, names, average_one)
    are_scaled = 4 * np.sum(average_one & ~found) >= len(found)
    return found & ~named(_PHYSICAL, names, found) & (not are_scaled)


def refuse_empty_basis(reasons: Array, names: Names) -> None:
    """An ID is not clustered for want of anything else."""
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
    """The columns of text, or ignored ones, that name the rows. Comments and times do not."""
    suspects = np.flatnonzero((reasons == Reason.FREE_TEXT) | (reasons == Reason.IGNORED))
    is_frame = table.names and not table.sparse
    for index in range(len(table.parts)) if is_frame and len(suspects) else ():
        (found,) = each(table.parts.select([index]), _name_rows, suspects).gather()
        if found is not None:  # the first partition that has rows decides
            return suspects[found]
    return suspects[:0]


def _name_rows(suspects: Array, partition: Any) -> list[bool]:
    frame = partition.table
    if isinstance(frame, GenotypeTable):  # no variant does
        own = suspects[suspects < frame.people.shape[1]]
        found = _name_rows(own, partition._replace(table=frame.people))
        return found + [False] * (len(suspects) - len(own))
    dtypes = frame.dtypes.tolist()
    return [
        has_id_name(name) or (dtypes[column].kind == "O" and names_rows(frame.iloc[:, column]))
        for column, name in zip(suspects.tolist(), frame.columns[suspects], strict=True)
    ]
