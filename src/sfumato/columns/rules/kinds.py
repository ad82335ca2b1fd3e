"""The kinds of a frame's columns, where their dtypes do not say them."""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from sfumato.columns.apply import is_text, text_array, with_labels
from sfumato.columns.codebook import FRAME_OF_TEXT, Codebook, Entry, Kind, Reason
from sfumato.columns.evidence import TableEvidence
from sfumato.columns.parsing.cells import MIN_DISTINCT, is_free_text
from sfumato.columns.parsing.kinds import stays_text
from sfumato.columns.parsing.marks import (
    MISSING_AMONG_NUMBERS,
    TIME_LIKE,
    is_quantity,
    spelling_key,
    tidy,
)
from sfumato.columns.parsing.table import parse_columns, with_serial_dates

_FOUND_BY_PARSING = "kind", "levels", "from_text", "unit", "marks_found", "notes"


def reconcile_partitions(evidence: TableEvidence) -> Codebook:
    """Rule: as in one frame, a column of numbers here and words there holds labels.

    Orders that differ between partitions become the longest, if all others keep to it.
    """
    summary, codebook = evidence.summary, evidence.codebook
    mixed = summary.mixed.copy()
    for column, orders in summary.orders_seen.items():
        if len(orders) > 1 and not mixed[column]:
            longest = max(orders, key=len)
            if all(_is_subsequence(order, longest) for order in orders):
                name = evidence.name(column)
                codebook = codebook.with_fields([name], kind=Kind.ORDERED, levels=longest)
            else:
                mixed[column] = True
    return codebook.with_fields(
        map(evidence.name, np.flatnonzero(mixed).tolist()), kind=Kind.CATEGORY
    )


def _is_subsequence(order: list[Hashable], longer: list[Hashable]) -> bool:
    remaining = iter(longer)
    return all(level in remaining for level in order)


def parse_text_columns(evidence: TableEvidence) -> Codebook:
    """Rule: a frame's columns of text get the kinds, marks and spellings that a file's would."""
    codebook, summary = evidence.codebook, evidence.summary
    if not (texts := _texts_to_parse(evidence)):
        return codebook
    names = list(map(evidence.name, texts))
    entries = [_declared_entry(evidence, column) for column in texts]
    arrays = list(texts.values())
    parsed, file = parse_columns(names, arrays, entries, FRAME_OF_TEXT, strict=False)
    proposed = {}
    for column, name, planned, found in zip(texts, names, entries, parsed, strict=True):
        entry = (found if planned.kind else with_serial_dates(name, found)).entry
        stays = entry.kind == Kind.TEXT
        if not (evidence.table.in_memory or planned.kind) and (stays or entry.levels):
            stays = _stays_text_in_all(evidence, column)  # one partition cannot show it
        if stays:
            proposed[name] = codebook.entry(name)._replace(kind=Kind.TEXT)
        elif entry.kind == Kind.TEXT:
            continue
        elif not entry.levels or {*entry.levels} != {*summary.levels.of_column(column).values}:
            fields = {key: getattr(entry, key) for key in _FOUND_BY_PARSING}
            fields["relabel"] = {**entry.relabel, **codebook.entry(name).relabel}
            proposed[name] = codebook.entry(name)._replace(**fields)
    if any(entry.from_text for entry in proposed.values()) and codebook.file.format is None:
        codebook = replace(codebook, file=file._replace(separator=None))
    return codebook.with_entries(proposed)


def _stays_text_in_all(evidence: TableEvidence, column: int) -> bool:
    summary = evidence.summary_for_roles if evidence.summary.unlisted[column] else evidence.summary
    n_labels = summary.n_distinct if summary.unlisted[column] else summary.n_levels
    return stays_text(n_labels[column], summary.n_observed[column])


def _texts_to_parse(evidence: TableEvidence) -> dict[int, Any]:
    """The cells of the text columns that parsing might change. Plain labels need none."""
    summary = evidence.summary
    among = evidence.have_labels | evidence.entries.have_kind(Kind.ORDERED)
    among &= ~evidence.mask_of(evidence.read_from_file) & (evidence.entries.reasons == Reason.USED)
    suspects = among & (summary.unlisted | is_free_text(summary.n_levels, summary.n_observed))
    suspects |= among & (summary.n_levels == 0)
    labels = dict(evidence.labels(among & ~suspects, np.inf))
    suspects[[column for column in labels if _may_need_parsing(tuple(labels[column]))]] = True
    texts = {}
    for column, cells in evidence.first_cells(np.flatnonzero(suspects)).items():
        if is_text(cells := with_labels(cells, evidence.entry(column))) and all(
            isinstance(level, str) for level in evidence.entry(column).levels
        ):
            texts[column] = text_array(cells)
            if not evidence.table.in_memory:  # other partitions may have other labels
                others = summary.levels.of_column(column).values.astype(str).astype(object)
                texts[column] = pa.chunked_array([texts[column], text_array(others)])
    return texts


@lru_cache(maxsize=4096)
def _may_need_parsing(labels: tuple[Any, ...]) -> bool:
    texts = [label for label in labels if isinstance(label, str)]
    if len(texts) < len(labels):  # a few numbers and words are levels, and keep their types
        is_measured = len(labels) > MIN_DISTINCT or MISSING_AMONG_NUMBERS.issuperset(texts)
        return bool(texts) and is_measured
    has_twins = len(set(map(spelling_key, texts))) < len(texts)
    return has_twins or any(
        text in MISSING_AMONG_NUMBERS
        or text != tidy(text)
        or is_quantity(text)
        or TIME_LIKE.fullmatch(text)
        for text in texts
    )


def _declared_entry(evidence: TableEvidence, column: int) -> Entry:
    entry = evidence.entry(column)
    kind = entry.kind or (Kind.CATEGORY if evidence.all_nominal else None)
    return Entry(kind, entry.levels, missing=entry.missing)
