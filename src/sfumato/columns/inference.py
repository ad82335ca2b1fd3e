"""From the summary of a table to the description of each column. All judging starts here."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import Kind, Reason, Role
from sfumato.columns.description import Columns
from sfumato.columns.encoding.packing import MAX_LEVELS, ParsedRows, parse
from sfumato.columns.encoding.scaling import (
    choose_scale,
    features_of,
    refuse_overflow,
    scale_factors,
)
from sfumato.columns.encoding.vocabulary import build_vocabulary
from sfumato.columns.inputs.containers import Names, column_title
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each, merged
from sfumato.columns.options import ColumnOptions, Declared
from sfumato.columns.reading import attached_reading
from sfumato.columns.recoding import recoded
from sfumato.columns.rereading import recodes_of
from sfumato.columns.row_rules import with_options_split, with_unseen_boxes
from sfumato.columns.rules.identifiers import may_be_numeric_id
from sfumato.columns.rules.missing_codes import may_hold_codes
from sfumato.columns.rules.outliers import Bounds, tame_wild_cells
from sfumato.columns.rules.private import withhold
from sfumato.columns.rules.roles import ROLE_BY_REASON, other_ids, refuse_empty_basis, screen
from sfumato.columns.rules.sequence import revised
from sfumato.columns.rules.unseen_boxes import with_gaps_for_unseen
from sfumato.columns.summary import (
    ColumnSummary,
    merge_by_column,
    merge_summaries,
    sketch_columns,
    summarise,
    tally_columns,
)
from sfumato.engines.partitions import Parts

_CELLS_WORTH_FLOAT32 = 100_000


def infer_columns(
    table: PartitionedTable, declared: Declared, options: ColumnOptions
) -> tuple[Columns, ColumnSummary, Parts]:
    """The descriptions, the summary that they rest on, and each partition's `ParsedRows`.

    In all three, a column that lists several options has become a column for each.
    """
    reading = attached_reading(table.source)
    if reading is not None and table.names is not None:  # the reader has applied the same rules
        was_read = np.array([name in reading.columns for name in table.names])
        declared = replace(declared, settled=declared.settled | was_read)
    table, declared, summary, parsed = _after_the_rules(table, declared, options)
    summary = _with_distinct_counts(summary, parsed, options.screen)
    reasons = screen(summary, declared, table.names, options)
    used = reasons == Reason.USED
    if options.small_integers_are_levels or summary.unlisted.any():
        summary = _with_all_levels(summary, parsed, declared, used, table.names, options)
    withheld: dict[int, int] = {}
    bounds: Bounds = {}
    if options.screen:
        summary, reasons, withheld = withhold(summary, reasons, declared.kept, table.names, parsed)
        used = reasons == Reason.USED
    if options.screen and not options.keep_constants:  # textbook methods take cells as they are
        summary, declared, bounds = tame_wild_cells(summary, parsed, declared, used)
    columns = replace(describe_columns(summary, reasons, options, table.names), withheld=withheld)
    columns.roles[other_ids(table, reasons)] = Role.ID
    columns.kinds[[column for column in declared.ticks if used[column]]] = Kind.TICK
    recodes = recodes_of(reading, summary, table.names) | declared.recodes
    columns = replace(
        columns,
        recodes={column: recode for column, recode in recodes.items() if used[column]},
        bounds=bounds,
        options=declared.options,
        questions=declared.questions,
        changes=declared.changes,
    )
    return columns, summary, parsed


def _after_the_rules(
    table: PartitionedTable, declared: Declared, options: ColumnOptions
) -> tuple[PartitionedTable, Declared, ColumnSummary, Parts]:
    """Summarise the table until no rule has anything to add."""
    parsed = None
    while True:
        if parsed is None:
            parsed = each(table.parts, _parse, declared, table.names)
            parsed = parsed if table.parse_again else parsed.keep()
        summary = _summary_of(parsed, declared, table.names, listed=table.in_memory)
        summary = _with_tallies(summary, parsed, declared) if options.screen else summary
        if decided := revised(summary, declared, table.names, options):
            is_only_order = (
                decided.recodes == declared.recodes and decided.nominal is declared.nominal
            )
            declared, parsed = decided, parsed if is_only_order else None
        elif options.screen and (split := with_options_split(table, summary, declared)):
            (table, declared), parsed = split, None
        elif options.screen and (decided := with_unseen_boxes(table, summary, declared)):
            declared, parsed = decided, None
        else:
            return table, declared, summary, parsed


def _with_tallies(summary: ColumnSummary, parsed: Parts, declared: Declared) -> ColumnSummary:
    wanted = declared.open & (summary.kinds == Kind.NUMBER) & ~summary.mixed
    wanted &= may_hold_codes(summary.low, summary.high)
    if not summary.is_merged:  # whose counts of distinct numbers are exact
        has_no_gap = summary.coded & (summary.n_distinct - 1 + summary.low == summary.high)
        wanted &= ~has_no_gap | (summary.low < 0)
    if not wanted.any():
        return summary
    return replace(summary, tallies=merged(each(parsed, tally_columns, wanted), merge_by_column))


def describe_columns(
    summary: ColumnSummary,
    reasons: Array,
    options: ColumnOptions,
    names: list[Hashable] | None,
    sparse: bool = False,
) -> Columns:
    """Give the columns, whose kinds and reasons are settled, their levels and scales."""
    n_columns, used = len(reasons), reasons == Reason.USED
    refuse_empty_basis(reasons, names)
    scale = choose_scale(options, summary.kinds[used], sparse)
    factor = scale_factors(summary, scale)
    has_value = used | (reasons == Reason.CONSTANT)
    centre = np.where(sparse | ~has_value, 0, summary.mean)  # the mean of one phone number is it
    # Small tables gain no speed from float32, and scaled ones lose nothing that matters.
    large = summary.n_rows * used.sum() > _CELLS_WORTH_FLOAT32
    is_enough = summary.single_precision or options.scale_numbers
    single = summary.float32_input or bool(large and is_enough)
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


def _parse(declared: Declared, names: Names, partition: Partition) -> ParsedRows:
    counted, columns = partition.counted(), np.flatnonzero(~declared.ignored)
    rows = ParsedRows(0)
    if counted.n_rows:
        table = with_gaps_for_unseen(
            recoded(counted.table, declared.recodes), names, declared.questions
        )
        rows = parse(table, columns, columns, declared.discrete, names)
    rows.weights, rows.has_every_row = counted.weights, counted is partition
    return rows


def _summary_of(
    parsed: Parts, declared: Declared, names: Names, listed: Array | bool
) -> ColumnSummary:
    """`listed` marks the columns whose levels are wanted however many they are."""
    return merged(each(parsed, summarise, declared, names, listed), merge_summaries).checked()


def _with_distinct_counts(summary: ColumnSummary, parsed: Parts, screened: bool) -> ColumnSummary:
    """Count across partitions, in the columns that may be identifiers or free text."""
    if not (summary.is_merged or summary.unlisted.any()):
        return summary
    numbers = may_be_numeric_id(summary.n_distinct, summary.n_observed)
    numbers &= summary.has_room_for_identifiers & (summary.kinds == Kind.NUMBER) & screened
    n_distinct, monotone = np.zeros_like(summary.n_distinct), np.zeros(len(numbers), bool)
    if numbers.any() or summary.unlisted.any():
        sketches = merged(each(parsed, sketch_columns, numbers, summary.unlisted), merge_by_column)
        for column, sketch in sketches.items():
            if sketch.whole or summary.unlisted[column]:
                n_distinct[column] = sketch.n_distinct
                monotone[column] = sketch.rising or sketch.falling
    return replace(summary, n_distinct=np.fmin(n_distinct, summary.n_observed), monotone=monotone)


def _with_all_levels(
    summary: ColumnSummary,
    parsed: Parts,
    declared: Declared,
    used: Array,
    names: Names,
    options: ColumnOptions,
) -> ColumnSummary:
    """Now that the basis is known, list its crowded levels, and the integers that are levels."""
    n_levels = summary.n_distinct * (summary.unlisted & used)
    if n_levels[column := int(np.argmax(n_levels))] > MAX_LEVELS:
        raise ValueError(
            f"Found about {n_levels[column]:,.0f} levels in {column_title(names, column)}; the "
            f"limit is {MAX_LEVELS:,}. Leave it out with ignore."
        )
    as_levels = summary.few_whole_numbers | (summary.kinds == Kind.ORDERED)
    as_levels &= used & options.small_integers_are_levels
    if not (as_levels.any() or n_levels.any()):
        return summary
    return _summary_of(parsed, replace(declared, nominal=declared.nominal | as_levels), names, used)
