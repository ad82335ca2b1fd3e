"""From a grid of cells and the user's options to a frame that carries its codebook."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.columns.codebook import (
    BLANK_ENTRY,
    Codebook,
    Entry,
    FileInfo,
    Kind,
    attach_codebook,
)
from sfumato.columns.encoding.waves import with_new_options
from sfumato.columns.evidence import FileEvidence
from sfumato.columns.notes import Note
from sfumato.columns.parsing.cells import ParsedColumn
from sfumato.columns.parsing.table import parse_columns, with_serial_dates
from sfumato.columns.rules.multiselect import split_entries
from sfumato.columns.rules.sequence import Caller, run_rules
from sfumato.columns.user_codebook.in_reader import Table, read_as_declared
from sfumato.columns.user_codebook.later_wave import for_later_file
from sfumato.columns.user_codebook.relabelling import relabelled_text
from sfumato.files.layout.grid import Grid
from sfumato.files.layout.names import respell
from sfumato.files.options import ReadOptions
from sfumato.wording import listed

SKIPPED_SUMS = Note("Skipped the last row, which holds the sums of the columns.")
# What the parser leaves as it was given.
_KEPT_FIELDS = (
    "missing", "relabel", "separator", "label",
    "question", "is_edited", "declared", "kept_codes", "keep_cells",
)  # fmt: skip


class ParsedTable(NamedTuple):
    """A file's columns, and the codebook that says how they were read."""

    columns: dict[str, Any]
    codebook: Codebook
    decided: Collection[str] = ()  # the columns whose kinds the user or an earlier file gave

    def to_frame(self) -> pd.DataFrame:
        return attach_codebook(pd.DataFrame(self.columns, copy=False), self.codebook)


def read_columns(grid: Grid, file: FileInfo, options: ReadOptions) -> ParsedTable:
    """Parse the columns, run the rules on them, and apply the codebook. Empties `grid.columns`."""
    stated = options.codebook or {}
    if options.like is not None:
        like = for_later_file(options.like, grid.names, stated, grid.declared)
        options = replace(options, like=like)
    given = options.to_codebook(_names_of(grid, options))
    if options.like is not None or not stated:
        return _read_with_entries(grid, file, options, given)

    def read(given: Codebook) -> Table:
        return _read_with_entries(grid._replace(columns=list(grid.columns)), file, options, given)[
            :2
        ]

    columns, codebook = read_as_declared(stated, given, read)
    return ParsedTable(dict(columns), codebook)


def _read_with_entries(
    grid: Grid, file: FileInfo, options: ReadOptions, given: Codebook
) -> ParsedTable:
    columns, codebook, decided = parse_grid(grid, file, options, given)
    repeats = grid.repeats and dict(zip(columns, grid.repeats.values(), strict=True))
    for name in codebook.multi_selects.keys() & columns.keys():  # of an earlier file
        weights = repeats[name] if repeats else None
        codebook = with_new_options(codebook, codebook.multi_selects[name], columns[name], weights)
    evidence = FileEvidence(columns, codebook, decided, repeats)
    codebook = run_rules(evidence, Caller.READER)
    columns = evidence.applied()
    entries = {name: codebook.entries[name] for name in columns}
    return ParsedTable(columns, replace(codebook, entries=entries), decided)


def _names_of(grid: Grid, options: ReadOptions) -> list[str]:
    """The columns' names as the earlier file had them."""
    like = options.like or Codebook()
    names = [like.aliases.get(name, name) for name in grid.names]
    if like.entries and not like.entries.keys() >= set(names):
        return respell(names, [*like.entries, *like.multi_selects])
    return names


def parse_grid(
    grid: Grid, file: FileInfo, options: ReadOptions, given: Codebook | None = None
) -> ParsedTable:
    """Parse each column as its `given` entry says, or else as its cells suggest."""
    like, names = options.like or Codebook(), _names_of(grid, options)
    given = options.to_codebook(names) if given is None else given
    plans = list(map(given.entry, names))
    for place, plan in enumerate(plans):
        if plan.relabel:
            grid.columns[place] = relabelled_text(grid.columns[place], plan.relabel, plan.separator)
    file = file._replace(decimal=options.decimal, date_order=options.date_order)
    parsed, file = parse_columns(names, grid.columns, plans, file, like.file)
    notes = list(grid.notes)
    if grid.may_end_in_total and _ends_in_sums(parsed):
        parsed = list(map(_without_last_row, parsed))
        notes.append(SKIPPED_SUMS)
    columns, entries = {}, {}
    for name, column, planned in zip(names, parsed, plans, strict=True):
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
        if planned.kind == Kind.ORDERED and planned.levels != like.entry(name).levels:
            _check_order(name, planned, entry)
    if options.like is None:  # the user may have named boxes, which a rule is yet to split off
        entries = {**given.entries, **entries}
    decided = [name for name, entry in zip(names, plans, strict=True) if entry.kind is not None]
    for name in like.multi_selects.keys() & entries.keys():
        entries |= split_entries(name, like.multi_selects[name], from_text=True)
    # Skip rules show only in real rows, and a later file follows those of the earlier one.
    skip_rules = (like.skip_rules or []) if options.like or grid.repeats else None
    file = file._replace(notes=notes, row_jumps=row_jumps(grid.places))
    codebook = Codebook(
        entries, like.multi_selects, skip_rules, given.documents, file, like.aliases
    )
    return ParsedTable(columns, codebook, decided)


def row_jumps(places: np.ndarray | None) -> list[tuple[int, int]]:
    """`FileInfo.row_jumps`, from the number that each data row has in the file."""
    if places is None:
        return []
    starts = np.flatnonzero(np.diff(places, prepend=-1) > 1)
    return list(zip(starts.tolist(), places[starts].tolist(), strict=True))


def _complete_entry(parsed: Entry, planned: Entry, declared: Entry | None) -> Entry:
    """What parsing found, with what was given for the column and what the file declares."""
    if planned is not BLANK_ENTRY and any(values := attrgetter(*_KEPT_FIELDS)(planned)):
        kept: dict[str, Any] = dict(zip(_KEPT_FIELDS, values, strict=True))
        kept["missing"] = [*dict.fromkeys([*planned.missing, *parsed.missing])]
        parsed = parsed._replace(**kept)
    if planned.recode and parsed.kind == planned.kind:
        parsed = parsed._replace(recode=planned.recode)
    if declared is None:
        return parsed
    return parsed._replace(
        reason=declared.reason,
        label=parsed.label or declared.label,
        question=parsed.question or declared.question,
        codes=declared.codes,
        declared=[*parsed.declared, *declared.declared],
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


def _check_order(name: str, planned: Entry, parsed: Entry) -> None:
    if unplaced := parsed.levels[len(planned.levels) :]:
        raise ValueError(
            f"Column {name!r} holds {listed(unplaced)}, which its order lacks. Add it to the "
            "order, or declare it missing."
        )
