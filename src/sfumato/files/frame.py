"""From a grid of cells and the user's options to a frame that carries its codebook."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.columns.codebook import (
    BLANK_ENTRY,
    TEXT_ENTRY,
    Codebook,
    Entry,
    FileInfo,
    Kind,
    attach_codebook,
)
from sfumato.columns.evidence import FileEvidence
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.notes import Note
from sfumato.columns.parsing.cells import ParsedColumn
from sfumato.columns.parsing.marks import tidy
from sfumato.columns.parsing.table import parse_columns, with_serial_dates
from sfumato.columns.rules.multiselect import split_entries
from sfumato.columns.rules.sequence import Caller, run_rules
from sfumato.files.layout.grid import Grid
from sfumato.files.layout.names import respell
from sfumato.files.options import ReadOptions
from sfumato.wording import listed

_KIND_BY_OPTION = {
    "categorical": Kind.CATEGORY,
    "numeric": Kind.NUMBER,
    "ticks": Kind.TICK,
    "multi": Kind.TEXT,
    "as_typed": Kind.TEXT,
    "text": Kind.TEXT,
}


class ParsedTable(NamedTuple):
    """A file's columns, and the codebook that says how they were read."""

    columns: dict[str, Any]
    codebook: Codebook
    decided: Collection[str] = ()  # the columns whose kinds the user or an earlier file gave

    def to_frame(self) -> pd.DataFrame:
        return attach_codebook(pd.DataFrame(self.columns, copy=False), self.codebook)


def read_columns(grid: Grid, file: FileInfo, options: ReadOptions) -> ParsedTable:
    """Parse the columns, run the rules on them, and apply the codebook. Empties `grid.columns`."""
    columns, codebook, decided = parse_grid(grid, file, options)
    multi_selects = match_columns(options.multi, list(columns), "multi")
    evidence = FileEvidence(columns, codebook, decided, multi_selects, grid.repeats)
    codebook = run_rules(evidence, Caller.READER)
    columns = evidence.applied()
    entries = {name: codebook.entries[name] for name in columns}
    return ParsedTable(columns, replace(codebook, entries=entries), decided)


def parse_grid(grid: Grid, file: FileInfo, options: ReadOptions) -> ParsedTable:
    """Parse each column as the user or an earlier file says, or else as its cells suggest."""
    like = options.like or Codebook()
    names = grid.names
    if like.entries and not like.entries.keys() >= set(names):
        names = respell(names, [*like.entries, *like.multi_selects])
    given = _given_entries(names, options)
    file = file._replace(decimal=options.decimal, date_order=options.date_order)
    parsed, file = parse_columns(names, grid.columns, given, file, like.file)
    notes = list(grid.notes)
    if grid.may_end_in_total and _ends_in_sums(parsed):
        parsed = list(map(_without_last_row, parsed))
        notes.append(Note("Skipped the last row, which holds the sums of the columns."))
    columns, entries = {}, {}
    for name, column, planned in zip(names, parsed, given, strict=True):
        columns[name], entry, *_ = (
            column if planned.kind is not None else with_serial_dates(name, column)
        )
        declared = grid.declared.get(name)
        if declared and declared.levels and entry.kind == Kind.CATEGORY and not planned.levels:
            ranks = {label: rank for rank, label in enumerate(declared.levels)}  # of their codes
            levels = sorted(entry.levels, key=lambda label: ranks.get(label, len(ranks)))
            columns[name] = columns[name].reorder_categories(levels)
            entry = entry._replace(levels=levels)
        entries[name] = _complete_entry(entry, planned, declared)
    _check_orders(entries, options)
    decided = [name for name, entry in zip(names, given, strict=True) if entry.kind is not None]
    for name in like.multi_selects.keys() & entries.keys():
        entries |= split_entries(name, like.multi_selects[name], from_text=True)
    # Skip rules show only in real rows, and a later file follows those of the earlier one.
    skip_rules = (like.skip_rules or []) if options.like or grid.repeats else None
    documents = match_columns(options.text, names, "text")
    file = file._replace(notes=notes, row_jumps=row_jumps(grid.places))
    codebook = Codebook(entries, like.multi_selects, skip_rules, documents, file)
    return ParsedTable(columns, codebook, decided)


def row_jumps(places: np.ndarray | None) -> list[tuple[int, int]]:
    """`FileInfo.row_jumps`, from the number that each data row has in the file."""
    if places is None:
        return []
    starts = np.flatnonzero(np.diff(places, prepend=-1) > 1)
    return list(zip(starts.tolist(), places[starts].tolist(), strict=True))


def _given_entries(names: Sequence[str], options: ReadOptions) -> list[Entry]:
    """Each column's entry in the earlier file's codebook, with the user's options over it."""
    like = options.like or Codebook()
    codebook = like.with_entries(dict.fromkeys(like.multi_selects, TEXT_ENTRY))

    def declare(patterns: Sequence[str], option: str, kind: Kind, levels: Any = ()) -> Codebook:
        matched = match_columns(patterns, names, option)
        entries = {n: Entry(kind, levels, missing=codebook.entry(n).missing_marks) for n in matched}
        return codebook.with_entries(entries)

    for pattern, marks in options.missing.items():
        entries = {}
        for name in match_columns([pattern], names, "missing"):
            entry = codebook.entry(name)
            entries[name] = entry._replace(missing=sorted({*entry.missing, *map(str.strip, marks)}))
        codebook = codebook.with_entries(entries)
    for option, kind in _KIND_BY_OPTION.items():
        codebook = declare(getattr(options, option), option, kind)
    for pattern, levels in options.ordinal.items():
        codebook = declare(
            [pattern], "ordinal", Kind.ORDERED, list(dict.fromkeys(map(tidy, levels)))
        )
    codebook = codebook.with_fields(match_columns(options.keep, names, "keep"), keep_cells=True)
    return list(map(codebook.entry, names))


def _complete_entry(parsed: Entry, planned: Entry, declared: Entry | None) -> Entry:
    """What parsing found, with what was given for the column and what the file declares."""
    if planned is not BLANK_ENTRY and (planned.missing or planned.recode or planned.keep_cells):
        recode = planned.recode if parsed.kind == planned.kind else {}
        parsed = parsed._replace(
            missing=planned.missing, recode=recode or parsed.recode, keep_cells=planned.keep_cells
        )
    if declared is None:
        return parsed
    return parsed._replace(
        reason=declared.reason,
        label=declared.label,
        question=declared.question,
        codes=declared.codes,
        keep_cells=parsed.keep_cells or declared.keep_cells,
        marks_found=[*parsed.marks_found, *declared.marks_found],
        notes=[*parsed.notes, *declared.notes],
        doubts=declared.doubts,
    )


def _ends_in_sums(columns: Sequence[ParsedColumn]) -> bool:
    """Whether the last row is a total, under a label in any language or under none."""
    n_sums = 0
    for values in (column.values for column in columns if column.entry.kind == Kind.NUMBER):
        if len(values) < 6:
            return False
        if not np.isnan(values[-1]):
            if not math.isclose(values[-1], np.nansum(values[:-1]), rel_tol=1e-6):
                return False
            n_sums += int(np.count_nonzero(values[:-1] > 0) >= 5)
    return n_sums >= 2


def _without_last_row(column: ParsedColumn) -> ParsedColumn:
    values = column.values[:-1]
    if column.entry.kind == Kind.CATEGORY and not (values == column.values[-1]).any():
        values = values.remove_unused_categories()
        return ParsedColumn(values, column.entry._replace(levels=list(values.categories)))
    return column._replace(values=values)


def _check_orders(entries: dict[str, Entry], options: ReadOptions) -> None:
    """Refuse a label that the order in `ordinal` lacks."""
    for pattern, levels in options.ordinal.items():
        for name in match_columns([pattern], list(entries), "ordinal"):
            if unplaced := entries[name].levels[len(set(map(tidy, levels))) :]:
                raise ValueError(
                    f"Column {name!r} holds {listed(unplaced)}, which its order lacks. Add it to "
                    "the order, or declare it missing."
                )
