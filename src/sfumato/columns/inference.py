"""From a training table to its `Columns`: run the rules, then learn the levels and scales."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import (
    BLANK_ENTRY,
    NUMBER_ENTRY,
    ROLE_BY_REASON,
    TEXT_ENTRY,
    TICK_LEVELS,
    Codebook,
    EntriesByPosition,
    Entry,
    Kind,
    Reason,
    Recode,
    Role,
    SkipRule,
    attached_codebook,
    positions_by_name,
)
from sfumato.columns.description import Columns
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.encoding.scaling import (
    choose_scale,
    features_of,
    refuse_overflow,
    scale_factors,
)
from sfumato.columns.encoding.vocabulary import build_vocabulary, loosely
from sfumato.columns.encoding.waves import are_ratings
from sfumato.columns.evidence import TableEvidence
from sfumato.columns.inputs.partitions import PartitionedTable
from sfumato.columns.options import ColumnOptions
from sfumato.columns.parsing.contacts import holds_contact
from sfumato.columns.parsing.kinds import numeric_marks
from sfumato.columns.rules.outliers import without_outliers
from sfumato.columns.rules.private import may_be_typed, without_withheld
from sfumato.columns.rules.roles import other_ids, refuse_empty_basis
from sfumato.columns.rules.sequence import Caller, run_rules
from sfumato.columns.rules.unseen_boxes import UNSEEN
from sfumato.columns.summary import ColumnSummary
from sfumato.engines.partitions import Parts

_CELLS_WORTH_FLOAT32 = 100_000
_PRIVATE = Reason.FREE_TEXT, Reason.PERSONAL, Reason.BOOKKEEPING, Reason.CODE


class Inference(NamedTuple):
    """In all of these, each multi-select has become a column for each option."""

    columns: Columns
    summary: ColumnSummary
    packed: Parts  # the `PackedRows` of each partition, with the codebook applied
    codebook: Codebook  # all that the options and the fit's rules said, which may be private


def infer_columns(table: PartitionedTable, given: Codebook, options: ColumnOptions) -> Inference:
    """Learn the columns of a dense table. `given` holds the entries of the user's options."""
    evidence = TableEvidence(table, given, options)
    codebook = inferred = run_rules(
        evidence, Caller.SCREENING_FIT if options.screen else Caller.PLAIN_FIT
    )
    summary = without_outliers(without_withheld(evidence.summary_of_basis, evidence), evidence)
    reasons, names = evidence.entries.reasons, evidence.names
    columns = describe_columns(summary, reasons, options, names)
    columns.roles[other_ids(evidence.table, reasons)] = Role.ID
    if names is not None and (attached := attached_codebook(table.source)):
        codebook = _with_readers_entries(codebook, attached, columns)
    # No dtype says that a column holds ticks or free text.
    entries = EntriesByPosition(codebook, names, columns.n_columns)
    may_be_refined = (columns.kinds == Kind.CATEGORY) | np.isin(
        reasons, (Reason.IGNORED, Reason.IDENTIFIER)
    )
    for kind in Kind.TICK, Kind.TEXT:
        columns.kinds[may_be_refined & entries.have_kind(kind)] = kind
    may_be_changed = ~entries.array_of(lambda entry: entry.keep_cells or entry.bounds is not None)
    is_rating = are_ratings(summary) & may_be_changed & (reasons == Reason.USED) & options.screen
    columns = replace(columns, codebook=_for_the_model(codebook, columns), is_rating=is_rating)
    return Inference(columns, summary, evidence.packed, inferred)


def describe_columns(
    summary: ColumnSummary,
    reasons: Array,
    options: ColumnOptions,
    names: list[Hashable] | None,
    sparse: bool = False,
) -> Columns:
    """Give the columns, whose kinds and reasons are known, their levels and scales."""
    n_columns, used = len(reasons), reasons == Reason.USED
    refuse_empty_basis(reasons, names)
    scale = choose_scale(options, summary.kinds[used], sparse)
    factor = scale_factors(summary, scale)
    has_value = used | (reasons == Reason.CONSTANT)
    # An excluded column's mean could disclose personal data.
    centre = np.where(sparse | ~has_value, 0, summary.mean)
    # Small tables gain no speed from float32, and scaled ones lose nothing that matters.
    large = summary.n_rows * used.sum() > _CELLS_WORTH_FLOAT32
    float32_suffices = summary.single_precision or options.scale_numbers
    single = summary.float32_input or bool(large and float32_suffices)
    refuse_overflow(summary, factor * used, names, single)
    # Free text is not kept: it would bloat the model, and may be private.
    owners, labels, _ = summary.levels.of(has_value)
    orders = {column: order for column, order in summary.orders.items() if has_value[column]}
    vocabulary = build_vocabulary(owners, labels, orders, n_columns)
    features = features_of(summary, used, centre, factor, None if sparse else scale)
    missing_share = 1 - summary.observed / summary.total_weight
    never_read = (summary.observed == 0) & (reasons != Reason.EMPTY)
    missing_share[(missing_share < 1e-12) | never_read] = 0
    return Columns(
        names, summary.kinds, ROLE_BY_REASON[reasons], reasons, vocabulary, missing_share,
        centre, factor, features, scale, sparse, single, summary.float32_input,
        ranges=None if sparse else np.where(used, [summary.low, summary.high], 0),
    )  # fmt: skip


def _with_readers_entries(codebook: Codebook, attached: Codebook, columns: Columns) -> Codebook:
    """Join the fit's codebook to the one that the reader applied, so that later files and frames
    are read alike. The user may have changed the frame in between."""
    entries = dict(attached.with_fitted(codebook).entries)
    names = set(columns.names or ())
    multi_selects = {
        name: split
        for name, split in attached.multi_selects.items()
        if not names.isdisjoint(split.columns)
    }
    rules = [
        rule for rule in attached.skip_rules or () if _skip_rule_holds(rule, attached, columns)
    ]
    boxes = {box for rule in rules for box in rule.boxes}
    recoded = [name for name, entry in attached.entries.items() if entry.recode or entry.missing]
    for name, column in zip(recoded, positions_by_name(recoded, columns.names), strict=True):
        if column >= 0 and not (columns.reasons[column] or codebook.entry(name).is_edited):
            recode = _recode_for_frames(entries[name], columns, column, name in boxes)
            entries[name] = _with_recode(entries[name], recode)
    file = attached.file._replace(source="", notes=(), row_jumps=())
    return Codebook(entries, multi_selects | dict(codebook.multi_selects), rules, file=file)


def _skip_rule_holds(rule: SkipRule, attached: Codebook, columns: Columns) -> bool:
    """False if the user has dropped a box, or has filled the cells that the rule made missing."""
    for box, column in zip(rule.boxes, positions_by_name(rule.boxes, columns.names), strict=True):
        if column < 0:
            return False
        was_blanked = any(change.what == UNSEEN for change in attached.entry(box).changes)
        if was_blanked and not (columns.reasons[column] or columns.missing_share[column]):
            return False
    return True


def _recode_for_frames(entry: Entry, columns: Columns, column: int, may_be_unseen: bool) -> Recode:
    """The reader's recode and missing codes, without those that would change a training cell.

    If such a value occurs in the training rows, the user has put it there on purpose.
    """
    recode = dict(entry.recode)
    if columns.discrete[column]:
        levels = set(map(loosely, columns.vocabulary.levels(column)))
        if entry.kind == Kind.TICK and not levels <= set(TICK_LEVELS):
            return {}
        if columns.missing_share[column] and not may_be_unseen:
            recode.pop(None, None)
        return {value: meaning for value, meaning in recode.items() if loosely(value) not in levels}
    if entry.kind != Kind.NUMBER or columns.ranges is None:
        return {}
    codes, (low, high) = numeric_marks(entry.missing_marks), columns.ranges[:, column]
    return dict.fromkeys(map(as_label, codes[(codes < low) | (codes > high)]))


def _with_recode(entry: Entry, recode: Recode) -> Entry:
    """The entry with another recode. In a file, the marks that it drops are still missing."""
    kept = {str(value) for value in recode}
    marks = [mark for mark in entry.missing_marks if mark in entry.missing or mark not in kept]
    return entry._replace(recode=recode, missing=marks)


def _for_the_model(codebook: Codebook, columns: Columns) -> Codebook:
    """Only what is needed to read new rows, and nothing that may be private."""
    is_plain = ((columns.kinds == Kind.NUMBER) & (columns.reasons == Reason.USED)).tolist()
    positions = positions_by_name(codebook.entries, columns.names).tolist()
    entries = {}
    for (name, entry), column in zip(codebook.entries.items(), positions, strict=True):
        if column < 0:  # the file has it, but the user dropped it
            kept = _dropped_entry(entry)
        elif is_plain[column] and entry == NUMBER_ENTRY:  # most columns of a wide table
            continue
        elif columns.reasons[column]:
            kept = _left_out_entry(entry, Reason(columns.reasons[column]))
        else:
            kept = _used_entry(entry, columns, column)
        if kept != BLANK_ENTRY:
            entries[name] = kept
    return replace(codebook, entries=entries)


def _dropped_entry(entry: Entry) -> Entry:
    """A column that the user dropped keeps its label and edits, to match a later file by."""
    has_contacts = any(holds_contact(str(level)) for level in entry.levels)
    kept = _left_out_entry(entry, Reason.PERSONAL if has_contacts else Reason.IGNORED)
    return kept._replace(
        reason=Reason.IGNORED, relabel=entry.relabel, label=entry.label, question=entry.question
    )


def _left_out_entry(entry: Entry, reason: Reason) -> Entry:
    """It is parsed as in training, since the user may want it, but keeps no typed label."""
    if not entry.from_text:
        return BLANK_ENTRY
    if reason in _PRIVATE and entry.kind == Kind.ORDERED:  # street addresses can pass for a scale
        return TEXT_ENTRY
    levels = () if entry.kind == Kind.CATEGORY else entry.levels
    return Entry(entry.kind, levels, True, entry.missing, unit=entry.unit, recode=entry.recode)


def _used_entry(entry: Entry, columns: Columns, column: int) -> Entry:
    kind, levels = (entry.kind, entry.levels) if entry.from_text else (None, ())
    if kind == Kind.CATEGORY:  # the file may have had rows that the fit never saw
        known = set(columns.vocabulary.levels(column))
        were_renamed = not (entry.n_withheld or (known and known <= set(levels)))
        levels = [x for x in levels if x in known or (were_renamed and not may_be_typed(x))]
    return Entry(
        kind, levels, entry.from_text, entry.missing, entry.relabel, unit=entry.unit,
        recode=entry.full_recode, bounds=entry.bounds, label=entry.label, question=entry.question,
        n_withheld=entry.n_withheld, kept_codes=entry.kept_codes, changes=entry.changes,
    )  # fmt: skip
