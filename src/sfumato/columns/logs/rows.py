"""Add up a log's lines: each ID's items, recency, frequency and total."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import coo_array, csr_array

from sfumato.arrays import Array
from sfumato.columns.codebook import (
    ATTRIBUTE,
    NUMBER_ENTRY,
    TEXT_ENTRY,
    Aggregation,
    Codebook,
    FileInfo,
    Kind,
    Reason,
    attach_codebook,
)
from sfumato.columns.inputs.items import ItemTable
from sfumato.columns.logs.lines import BLANK, Lines, parse_days
from sfumato.columns.logs.window import first_day, usual_span, with_window
from sfumato.columns.notes import Note
from sfumato.wording import counted, listed, spelled

_ROUNDING = 1e-9  # of the mean amount: what may be left of purchases that were all returned
_NO_DATE = np.iinfo(np.int32).min


def aggregate_lines(lines: Lines, plan: Aggregation, read: Codebook) -> Any:
    """A frame, or with items an `ItemTable`. `read` is the codebook that the log was read by."""
    notes: list[str] = []
    file, ages = read.file, None
    is_kept = _skip(None, lines.ids.codes == BLANK, f"with a blank {plan.per}", notes)
    if not is_kept.any():
        raise ValueError(f"Every line is blank in {plan.per!r}, which {spelled('per')} names.")
    if lines.dates is not None:
        ages, plan, file = _ages(lines, plan, file, notes)
        is_kept = _skip(is_kept, ages == _NO_DATE, f"with a blank {plan.date}", notes)
        is_kept = _skip(is_kept, ages < 0, f"after {plan.as_of}", notes)
        is_kept = _skip(is_kept, ages >= (plan.days or 0), f"before {first_day(plan)}", notes)
        if not is_kept.any():
            raise ValueError(f"The log has no line from {first_day(plan)} to {plan.as_of}.")

    kept = _selector(is_kept)
    owners, amounts = lines.ids.codes[kept], _amounts(lines, kept, plan, notes)
    n_ids = len(lines.ids.values)
    has_lines = np.zeros(n_ids, bool)
    has_lines[owners] = True
    figures = _figures(owners, None if ages is None else ages[kept], amounts, n_ids, plan.days)
    del ages
    matrix = None
    if lines.items is not None:
        items = lines.items.codes[kept]
        if n_blank := int(np.count_nonzero(items == BLANK)):
            notes.append(f"{counted(n_blank, 'line')} with a blank {plan.items} add to no item.")
        matrix = _pivot(owners, items, amounts, (n_ids, len(lines.items.values)))
        figures["items"] = np.diff(matrix.indptr)
        if n_empty := int(np.count_nonzero(has_lines & (figures["items"] == 0))):
            notes.append(
                f"No item counts for {counted(n_empty, 'ID')}, so their segment is a guess."
            )

    rows = _selector(has_lines)
    constants = {
        f"{name} (in the log)" if name in figures else name: _as_column(cells, name, read)
        for name, cells in lines.constants.items()
    }
    ids = pd.Index(lines.ids.values.to_pandas(), name=plan.per)
    summary = pd.DataFrame(figures | constants, ids).iloc[rows]
    notes = _notes(lines, plan, len(owners), len(summary), notes)
    plan = plan._replace(constants=list(lines.constants))
    file = file._replace(notes=[*file.notes, *map(Note, notes)], row_jumps=(), aggregation=plan)
    if matrix is None or lines.items is None:
        return _with_roles(summary, list(figures), file)
    return _item_table(
        matrix if has_lines.all() else matrix[rows], lines.items.values, summary, file
    )


def _selector(mask: Array) -> Any:
    """A slice copies nothing."""
    return slice(None) if mask.all() else mask


def _skip(is_kept: Array | None, is_skipped: Array, which: str, notes: list[str]) -> Array:
    """The lines that are still kept. A line is counted under its first reason only."""
    if n_lines := int(np.count_nonzero(is_skipped if is_kept is None else is_skipped & is_kept)):
        notes.append(f"Skipped {counted(n_lines, 'line')} {which}.")
    return ~is_skipped if is_kept is None else is_kept & ~is_skipped


def _ages(
    lines: Lines, plan: Aggregation, file: FileInfo, notes: list[str]
) -> tuple[Array, Aggregation, FileInfo]:
    """Each line's days before `as_of`, and the plan with its window."""
    assert lines.dates is not None and plan.date is not None
    days, file = parse_days(plan.date, lines.dates, file)
    if np.isnat(days).all():
        raise ValueError(f"Every line is blank in {plan.date!r}, which {spelled('date')} names.")
    why = "" if plan.as_of else f", the log's last day. {spelled('as_of')} sets another"
    n_lines = np.bincount(lines.dates.codes[lines.dates.codes != BLANK], minlength=len(days))
    plan = with_window(plan, *usual_span(days, n_lines))
    window = f"The window is the {counted(plan.days or 0, 'day')} from {first_day(plan)}"
    notes.insert(0, f"{window}. Recency is in days before {plan.as_of}{why}.")
    ages = (np.datetime64(plan.as_of, "D") - days).astype(np.int64)
    ages = np.where(np.isnat(days), _NO_DATE, ages).astype(np.int32)
    return lines.dates.by_line(ages, _NO_DATE), plan, file


def _amounts(lines: Lines, kept: Any, plan: Aggregation, notes: list[str]) -> Array | None:
    if lines.amounts is None:
        return None
    amounts = lines.amounts[kept]
    if n_blank := int(np.count_nonzero(is_blank := np.isnan(amounts))):
        if is_blank.all():
            raise ValueError(f"{plan.amount!r}, which {spelled('amount')} names, holds no numbers.")
        notes.append(f"The {plan.amount} is no number in {counted(n_blank, 'line')}, and adds 0.")
        amounts[is_blank] = 0
    if n_returns := int(np.count_nonzero(amounts < 0)):
        notes.append(
            f"Read {counted(n_returns, 'line')} with a negative {plan.amount} as returns. They "
            "are subtracted, and count in neither recency nor frequency."
        )
    return amounts


def _figures(
    owners: Array, ages: Array | None, amounts: Array | None, n_ids: int, n_days: int | None
) -> dict[str, Any]:
    """Frequency is the number of days with a purchase, or without dates the number of lines."""
    totals = {} if amounts is None else {"total": np.bincount(owners, amounts, n_ids).round(9)}
    bought = slice(None) if amounts is None else _selector(amounts >= 0)
    if ages is None:
        return {"frequency": np.bincount(owners[bought], minlength=n_ids), **totals}
    buyers = owners[bought]
    marks = np.ones(len(buyers), bool), (buyers, ages[bought])
    visits = coo_array(marks, (n_ids, int(ages.max()) + 1)).tocsr()  # each day once, latest first
    frequency = np.diff(visits.indptr).astype(np.int64)
    recency = np.full(n_ids, n_days, float)  # who has only returns last bought before the window
    recency[frequency > 0] = visits.indices[visits.indptr[:-1][frequency > 0]]
    return {"recency": recency, "frequency": frequency, **totals}


def _pivot(owners: Array, items: Array, amounts: Array | None, shape: tuple[int, int]) -> csr_array:
    """Each ID's count or net amount of each item. More returned than bought is 0."""
    named = _selector(items != BLANK)
    values = np.ones(len(items), np.int32) if amounts is None else amounts
    matrix = coo_array((values[named], (owners[named], items[named])), shape).tocsr()
    if amounts is not None and amounts.min() < 0:
        matrix.data[matrix.data <= _ROUNDING * np.abs(amounts).mean()] = 0
    matrix.eliminate_zeros()
    return matrix


def _as_column(cells: pa.Array, name: str, read: Codebook) -> Any:
    """A constant column, with the order of its levels if the reader found one."""
    if (entry := read.entry(name)).kind == Kind.ORDERED:
        return pd.Categorical(cells.to_pandas(), entry.levels, ordered=True)
    is_text = pa.types.is_string(cells.type)
    return (cells.dictionary_encode() if is_text else cells).to_pandas(date_as_object=False).array


def _notes(
    lines: Lines, plan: Aggregation, n_lines: int, n_rows: int, more: list[str]
) -> list[str]:
    notes = [f"Made a row for each {plan.per} from {counted(n_lines, 'line')}.", *more]
    if n_absent := len(lines.ids.values) - n_rows:
        notes.append(f"No row for {counted(n_absent, 'ID')} with no line in the window.")
    if lines.varying:
        notes.append(f"Not used, since they vary within one {plan.per}: {listed(lines.varying)}.")
    return notes


def _with_roles(summary: pd.DataFrame, basis: list[str], file: FileInfo) -> pd.DataFrame:
    """The frame, with a codebook by which the figures are clustered and the rest described."""
    if (per := summary.index.name) in summary:
        raise ValueError(f"The ID column cannot be called {per!r}, as a figure is. Rename it.")
    codebook = Codebook(dict.fromkeys(basis, NUMBER_ENTRY), skip_rules=[], file=file)
    codebook = codebook.with_entries({per: TEXT_ENTRY._replace(reason=Reason.IDENTIFIER)})
    codebook = codebook.with_fields(summary.columns.drop(basis), reason=Reason.DESCRIBED)
    return attach_codebook(summary.reset_index(), codebook)


def _item_table(
    matrix: csr_array, names: pa.Array, summary: pd.DataFrame, file: FileInfo
) -> ItemTable:
    """Without the items that only skipped or returned lines had."""
    is_held = np.zeros(len(names), bool)
    is_held[matrix.indices] = True
    if not is_held.any():
        raise ValueError(f"No line that counts has an item in the column of {spelled('items')}.")
    table = ItemTable(matrix, pd.Index(names.to_pylist(), dtype=object), summary)
    if not is_held.all():
        places = (np.cumsum(is_held, dtype=matrix.indices.dtype) - 1)[matrix.indices]
        matrix = csr_array((matrix.data, places, matrix.indptr), (len(summary), is_held.sum()))
        table = replace(table, matrix=matrix, columns=table.columns[is_held])
    return replace(table, attrs={ATTRIBUTE: Codebook(file=file).to_json()})
