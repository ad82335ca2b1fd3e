"""Contact details and sentences that respondents typed. A model keeps none of them as levels."""

import re
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import Codebook, Reason
from sfumato.columns.counting import ValueCounts, count_values
from sfumato.columns.evidence import TableEvidence
from sfumato.columns.inputs.containers import Names
from sfumato.columns.inputs.partitions import each, merged
from sfumato.columns.parsing.cells import MIN_DISTINCT
from sfumato.columns.rules.identifiers import (
    has_many_labels,
    holds_whole_numbers,
    named,
    parts_of,
    phrases,
)
from sfumato.columns.summary import ColumnSummary

_FEW_ROWS = 10  # one person may fill this many rows, with the same words in each
_MOST_WITHHELD = 0.2  # of a column's cells; beyond, it is no set of answers with a box for others
_CHARACTERS_JUDGED = 400
_LONGEST_QUOTE = 60
_LEAST_HOUSES, _LEAST_ONE_OFFS = 5, 2

_CONTACT = re.compile(
    r"[\w.+'-]{1,64}@[\w-]+(\.[\w-]+)+"
    r"|\+\d([ ()./-]{0,2}\d){7,14}"
    r"|(?<![\d.,])(\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}(?!\d)"
    r"|(?<![\d.,/-])\(?0[1-9]([ ()./-]{0,2}\d){7,11}(?![\d:])"
)
_STREET = re.compile(
    r"\b\d{1,5}[a-z]?,? (\w+\.? ){1,3}"
    r"(street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|court|way|place|close)\b"
    r"|(straße|strasse|str\.|weg|gasse|platz|straat|laan|gatan|vej) \d"
    r"|\b(rue|avenue|calle|avenida|rua|viale) \D{2,40}\d|\d,? (rue|avenue|boulevard) "
    r"|\b\d{1,3}(\.\d{1,3}){3}\b",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d_]+")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")  # Thai, Japanese, Chinese

_PHONE_NAME = phrases(
    r"(.*\b)?((tele|cell|mobile )?phone|tel[eé]fono?|téléphone|tel|mobile|cell|handy|fax|whats app"
    r"|msisdn|contact|ssn|social security)( number| nummer| no| nr| num)?( \d)?"
)
_PERSON_NAME = phrases(
    r"(.*\b)?((first|last|full|given|family|user|your|respondent|patient|customer) name|surname"
    r"|(street|home|postal|mailing|ip|e mail) address)\b.*", r"address( line)?( \d)?|street",
)  # fmt: skip
_COMMENT_NAME = phrases(
    r"(.*\b)?(comments?|remarks?|notes?|feedback|please specify|other text|free text)( \d+)?",
    r"q[\d ]+text",
)


def n_words(text: str) -> float:
    return len(_WORD.findall(text)) + len(_UNSPACED.findall(text)) / 3


def is_private(label: Any, n_rows: float = 1) -> bool:
    """Whether a label that so many rows hold was typed by a respondent, and may identify one."""
    if not isinstance(label, str):
        return False
    text = label[:_CHARACTERS_JUDGED].strip()
    if _CONTACT.fullmatch(text):
        return True
    return n_rows <= _FEW_ROWS and (holds_contact(text) or (n_rows <= 1 and n_words(text) >= 3))


def holds_contact(text: str) -> bool:
    text = text[:_CHARACTERS_JUDGED]
    return bool(_CONTACT.search(text) or _STREET.search(text))


def has_personal_name(name: Hashable) -> bool:
    return any(
        _PHONE_NAME.fullmatch(part) or _PERSON_NAME.fullmatch(part) for part in parts_of(name)
    )


def are_personal(summary: ColumnSummary, names: Names) -> Array:
    """The columns that are called, and look like, phone numbers, people's names or addresses."""
    long_numbers = holds_whole_numbers(summary) & (summary.mean >= 1e6)
    marks = named(_PHONE_NAME, names, long_numbers)
    for column, order in summary.orders.items():  # house numbers pass for the steps of a scale
        marks[column] = len(order) >= _LEAST_HOUSES and all(map(holds_contact, map(str, order)))
    return marks | named(_PERSON_NAME, names, has_many_labels(summary))


def withhold_private_labels(evidence: TableEvidence) -> Codebook:
    """Rule: private labels become no levels, so their cells are missing. A column that is mainly
    such text is left out."""
    summary, names, codebook = evidence.summary_of_basis, evidence.names, evidence.codebook
    reasons, kept = evidence.entries.reasons, evidence.entries.array_of(lambda e: e.keep_column)
    listed = np.isin(reasons, (Reason.USED, Reason.CONSTANT)) & ~kept
    owners, labels, weights = summary.levels
    is_weighted = summary.total_weight != summary.n_rows or np.any(weights % 1)
    may_be_rare = is_weighted | (weights <= _FEW_ROWS)
    # Most tables have only a few labels, which are looked at once each.
    suspects = set(filter(is_private, pd.unique(labels[listed[owners] & may_be_rare])))
    common = pd.unique(labels[listed[owners] & ~may_be_rare])
    suspects |= {label for label in common if is_private(label, np.inf)}
    about_comments = named(_COMMENT_NAME, names, listed)
    may_be_typed = about_comments[owners] & may_be_rare & (labels.dtype == object)
    if not (suspects or may_be_typed.any()):
        return codebook
    n_rows = _rows_by_level(evidence, summary.levels) if is_weighted else weights
    levels = pd.DataFrame({"column": owners, "label": labels, "n_rows": n_rows})[listed[owners]]
    # Under "please specify", even a word or two may be someone's name.
    private = may_be_typed & (n_rows <= 1)
    private[private] = [isinstance(label, str) for label in labels[private]]
    private &= np.bincount(owners, private, len(reasons))[owners] >= _LEAST_ONE_OFFS
    private[_private_levels(levels[levels["label"].isin(suspects)], about_comments)] = True

    def by_column(values: Array) -> Array:
        return np.bincount(owners, values, len(reasons))

    n_cells, n_private = by_column(n_rows * private), by_column(private)
    is_much = (n_cells > _MOST_WITHHELD * by_column(n_rows)) & (n_private >= MIN_DISTINCT)
    is_text = (n_private > 0) & (is_much | about_comments | (by_column(~private) < 2))
    contacts = np.zeros(len(owners), bool)
    contacts[private] = list(map(holds_contact, labels[private]))
    why = np.where(by_column(contacts) > n_private / 2, Reason.PERSONAL, Reason.FREE_TEXT)
    entries = {}
    for column in np.flatnonzero(n_private).tolist():
        entry = evidence.entry(column)
        if is_text[column]:
            entry = entry._replace(reason=Reason(why[column]))
        else:
            withheld = labels[private & (owners == column)].tolist()
            entry = entry._replace(withheld=withheld, n_withheld=int(n_cells[column]))
        entries[evidence.name(column)] = entry
    return codebook.with_entries(entries)


def without_withheld(summary: ColumnSummary, evidence: TableEvidence) -> ColumnSummary:
    """The summary as if the cells with withheld labels were missing."""
    owners, labels, weights = summary.levels
    gone = np.zeros(len(owners), bool)
    for column in np.flatnonzero(
        evidence.entries.array_of(lambda entry: entry.n_withheld)
    ).tolist():
        gone[owners == column] = pd.Index(labels[owners == column]).isin(
            evidence.entry(column).withheld
        )
    if not gone.any():
        return summary
    observed = summary.observed - np.bincount(owners, weights * gone, len(summary.kinds))
    return replace(summary, levels=summary.levels.take(~gone), observed=observed)


def _private_levels(suspects: pd.DataFrame, about_comments: Array) -> Array:
    """An answer that was offered is chosen by several people, often in several columns."""
    in_all = suspects.groupby("label")["n_rows"].transform("sum")
    certain = np.array(list(map(is_private, suspects["label"], in_all)), bool)
    is_long = suspects["label"].str[:_CHARACTERS_JUDGED].map(n_words) >= 4
    rare = is_long & (in_all <= _FEW_ROWS)
    in_crowd = rare.groupby(suspects["column"]).transform("sum") >= MIN_DISTINCT
    is_comment = about_comments[suspects["column"]] & (suspects["n_rows"] <= _FEW_ROWS)
    return suspects.index[certain | (rare & in_crowd) | is_comment].to_numpy()


def _rows_by_level(evidence: TableEvidence, levels: ValueCounts) -> Array:
    """Privacy goes by people, whatever their weights."""
    wanted = np.bincount(levels.columns, minlength=evidence.n_columns) > 0
    counted = merged(each(evidence.packed, count_values, wanted), ValueCounts.merged)
    n_rows = dict(zip(zip(*counted[:2], strict=True), counted.counts, strict=True))
    return np.array([n_rows.get(key, 0) for key in zip(*levels[:2], strict=True)])


def must_be_hidden(quote: str) -> bool:
    """Whether a note for a page that is handed on may not quote this cell."""
    return is_private(quote) or len(quote) > _LONGEST_QUOTE
