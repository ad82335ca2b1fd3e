"""What a model must not keep: columns of personal details, and labels that few rows hold."""

import re
from collections.abc import Hashable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import Codebook, Kind, Reason, attached_codebook
from sfumato.columns.counting import ValueCounts, count_values
from sfumato.columns.encoding.encoder import MOST_RARE_ROWS, WITHHELD
from sfumato.columns.encoding.vocabulary import yes_or_no
from sfumato.columns.evidence import TableEvidence
from sfumato.columns.inputs.containers import Names
from sfumato.columns.inputs.partitions import each, merged
from sfumato.columns.lexicon import pattern_of_names, words
from sfumato.columns.notes import Note
from sfumato.columns.parsing.alleles import allele_pairs
from sfumato.columns.parsing.cells import is_free_text
from sfumato.columns.parsing.contacts import CHARACTERS_JUDGED, CONTACT, holds_contact
from sfumato.columns.parsing.marks import MISSING_MARKS
from sfumato.columns.rules.identifiers import (
    at_the_ends,
    has_many_labels,
    holds_whole_numbers,
    named,
    named_as,
    parts_of,
)
from sfumato.columns.summary import ColumnSummary

_MOST_RARE_SHARE = 0.1  # a label that a tenth of a small table holds may well mark a cluster
_MOST_ROWS_OF_A_PERSON = 10
_LABELS_JUDGED = 50
_LEAST_ADDRESSES = 5  # fewer may be options, such as "2 lane road"
_SENTENCE_WORDS, _ROWS_PER_COMMENT = 5, 3
_MAY_BE_PERSONAL = Note(
    "It is clustered on, and the model keeps its labels, but it may hold personal details. If so, "
    "name it in --ignore (ignore= in Python)."
)

_BASES = re.compile(r"[ACGTUNID*-]+")
_WORD = re.compile(r"[^\W\d_]+")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")  # Thai, Japanese, Chinese


def is_rare(n_rows: Any, n_total: float) -> Any:
    """Whether a label that `n_rows` of `n_total` rows hold could identify someone."""
    return (n_rows <= MOST_RARE_ROWS) & (n_rows < _MOST_RARE_SHARE * n_total)


def withhold_private_labels(evidence: TableEvidence) -> Codebook:
    """Rule: a column's rare labels and contact details are pooled into one unnamed answer. A
    column that has no other label is left out."""
    summary = evidence.summary_of_basis
    among = np.isin(evidence.entries.reasons, (Reason.USED, Reason.CONSTANT))
    among &= ~evidence.entries.array_of(lambda entry: entry.keep_column)
    codebook = evidence.codebook
    if (unjudged := among & evidence.summary_for_roles.unlisted).any():
        personal = unjudged & are_personal(summary, evidence.names)
        left_out = map(evidence.name, np.flatnonzero(personal).tolist())
        codebook, among = codebook.with_fields(left_out, reason=Reason.PERSONAL), among & ~personal
    levels = summary.levels.of(among)
    if levels.values.dtype != object:
        return codebook
    levels = _counted_by_rows(levels, evidence)
    rare = is_rare(levels.counts, summary.n_rows)
    # A label that is common in another column was offered as an answer, and the model has it.
    rare[rare] = ~pd.Index(levels.values[rare]).isin(pd.unique(levels.values[~rare]))
    rare |= _are_contacts(levels)
    attached, entries = attached_codebook(evidence.table.source) or Codebook(), {}
    for column in np.unique(levels.columns[rare]).tolist():
        name, entry = evidence.name(column), evidence.entry(column)
        span = slice(*levels.columns.searchsorted([column, column + 1]))
        declared = {*entry.declared, *attached.entry(name).declared}
        rare[span] &= _may_be_withheld(levels.values[span].tolist(), declared)
        if len((withheld := levels.take(span).take(rare[span])).values):
            reason = Reason.FREE_TEXT if rare[span].all() else entry.reason
            entries[name] = entry._replace(
                withheld=withheld.values.tolist(), n_withheld=round(withheld.total), reason=reason
            )
    codebook = codebook.with_entries(entries)
    for column in _may_be_personal(levels.take(~rare), evidence.names, evidence.n_columns):
        doubts = [*codebook.entry(evidence.name(column)).doubts, _MAY_BE_PERSONAL]
        codebook = codebook.with_fields([evidence.name(column)], doubts=doubts)
    return codebook


def _are_contacts(levels: ValueCounts) -> Array:
    """By label: whether it is a contact detail. One person may give that in many rows."""
    texts = [label for label in pd.unique(levels.values) if isinstance(label, str)]
    labels = pd.Index(levels.values)
    # "2 lane road" passes for an address, so a looser match counts only in a few rows.
    are_few = labels.isin([*filter(holds_contact, texts)]) & (
        levels.counts <= _MOST_ROWS_OF_A_PERSON
    )
    return are_few | labels.isin([*filter(CONTACT.fullmatch, texts)])


def _counted_by_rows(levels: ValueCounts, evidence: TableEvidence) -> ValueCounts:
    """Privacy goes by people, whatever their weights."""
    table, summary = evidence.table, evidence.summary
    if table.in_memory:
        is_weighted = table.parts.gather()[0].weights is not None
    else:  # asking would cost a pass over the partitions
        is_weighted = summary.total_weight != summary.n_rows or bool(np.any(levels.counts % 1))
    if not is_weighted:
        return levels
    wanted = np.bincount(levels.columns, minlength=evidence.n_columns) > 0
    return merged(each(evidence.packed, count_values, wanted), ValueCounts.merged)


def _may_be_withheld(labels: list[Any], declared: set[str]) -> Array:
    """By label of one column: False for codes, yes and no, alleles, and declared labels."""
    texts = [label for label in labels if isinstance(label, str)]
    # The parser leaves labels that differ only in case if they are alleles, as in AA, Aa and aa.
    is_genetic = len(set(map(str.lower, texts))) < len(texts) and max(map(len, texts)) <= 6
    if is_genetic or all(map(_BASES.fullmatch, texts)) or allele_pairs(labels) is not None:
        return np.zeros(len(labels), bool)
    public = declared | MISSING_MARKS
    return np.array(
        [isinstance(x, str) and x not in public and yes_or_no(x) is None for x in labels]
    )


def without_withheld(summary: ColumnSummary, evidence: TableEvidence) -> ColumnSummary:
    """The summary with one last level, `WITHHELD`, in place of a column's withheld labels."""
    pooled = np.flatnonzero(evidence.entries.array_of(lambda entry: entry.n_withheld))
    if not len(pooled):
        return summary
    levels = summary.levels
    gone = np.zeros(len(levels.values), bool)
    for column in pooled.tolist():
        span = slice(*levels.columns.searchsorted([column, column + 1]))
        withheld = [*evidence.entry(column).withheld, WITHHELD]
        gone[span] = pd.Index(levels.values[span]).isin(withheld)
    weights = np.bincount(levels.columns, levels.counts * gone)[pooled]
    pools = pooled, np.full(len(pooled), WITHHELD, object), weights
    levels = ValueCounts(*map(np.append, levels.take(~gone), pools))
    return replace(summary, levels=levels.take(np.argsort(levels.columns, kind="stable")))


def are_personal(summary: ColumnSummary, names: Names) -> Array:
    """The columns of people's names, contact details, identity and card numbers, or comments.

    A name such as "surname" is enough. One such as "phone" or "notes" needs cells that bear it out.
    """
    levels, n_levels, n_cells = summary.levels, summary.n_levels, summary.n_observed
    # Rows are estimated from their weights, which is close enough to judge a whole column.
    rare = levels.counts * summary.n_rows <= MOST_RARE_ROWS * summary.total_weight
    n_rare = np.bincount(levels.columns, rare, len(n_levels))
    are_mostly_rare = (n_rare > n_levels / 2) & is_rare(1, summary.n_rows)
    seldom_repeat = has_many_labels(summary) & (_ROWS_PER_COMMENT * n_levels >= n_cells)
    numbers = holds_whole_numbers(summary) & (summary.mean >= 1e6)

    marks = named_as("private.names", names, numbers | (summary.kinds == Kind.CATEGORY))
    marks |= named(_personal_name(), names, numbers | are_mostly_rare | has_many_labels(summary))
    marks |= named_as("private.comments", names, are_mostly_rare | seldom_repeat)
    for column in np.flatnonzero(numbers & (summary.low >= 1e14) & (summary.high < 2**53)).tolist():
        marks[column] |= _is_card(summary.low[column]) and _is_card(summary.high[column])
    # Rare labels are withheld anyway, so a few write-ins do not cost a question its place.
    common = levels.take(~rare | (n_rare == n_levels)[levels.columns])
    for column in at_the_ends(np.flatnonzero((n_levels > 0) & ~is_free_text(n_levels, n_cells))):
        labels = common.of_column(column).values
        marks[column] |= _are_personal_texts(labels, seldom_repeat[column])
    for column, order in summary.orders.items():  # house numbers can pass for a scale's points
        marks[column] |= len(order) >= _LEAST_ADDRESSES and _are_personal_texts(order, False)
    return marks


def _are_personal_texts(labels: Any, seldom_repeat: bool) -> bool:
    """Whether most labels are contact details, or are sentences that seldom repeat."""
    labels = labels[:: len(labels) // _LABELS_JUDGED + 1]
    texts = [label[:CHARACTERS_JUDGED] for label in labels if isinstance(label, str)]
    is_contact = holds_contact if len(labels) >= _LEAST_ADDRESSES else CONTACT.fullmatch
    n_personal = sum(
        bool(is_contact(text)) or (seldom_repeat and n_words(text) >= _SENTENCE_WORDS)
        for text in texts
    )
    return n_personal > len(labels) / 2


def _may_be_personal(levels: ValueCounts, names: Names, n_columns: int) -> list[int]:
    """The columns that keep several labels under a personal name."""
    are_several = np.bincount(levels.columns, minlength=n_columns) > _LEAST_ADDRESSES
    return np.flatnonzero(named(_personal_name(), names, are_several)).tolist()


def _is_card(number: float) -> bool:
    """The Luhn check, which every payment card's number passes."""
    digits = list(map(int, reversed(str(int(number)))))
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


@cache
def _personal_name() -> re.Pattern[str]:
    within_a_name = (f"* {phrase} *" for phrase in words("private.names"))
    return pattern_of_names([*within_a_name, *words("private.details")])


def has_personal_name(name: Hashable) -> bool:
    return any(map(_personal_name().fullmatch, parts_of(name)))


def n_words(text: str) -> float:
    """About how many words the text has, also in scripts that put no spaces between them."""
    n_spaced = sum(bool(_WORD.search(token)) for token in re.split(r"[\s!-/:-@\[-`{-~]+", text))
    return n_spaced + len(_UNSPACED.findall(text)) / 3


def may_be_typed(label: Any) -> bool:
    """Whether a label whose rows were not counted looks like someone's own words."""
    return isinstance(label, str) and (holds_contact(label) or n_words(label) >= 3)
