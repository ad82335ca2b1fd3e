"""Row centring (ipsatisation): subtract each row's mean from its ratings, ticks or time points.

The model's `Columns` describe the differences, so every method and engine sees plain numbers. The
uncentred answers are described in `Columns.before_centring`.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.decoding import decode_cells
from sfumato.blocks.features import Features
from sfumato.columns.apply import split_names
from sfumato.columns.codebook import Kind, Reason, attached_codebook
from sfumato.columns.description import COUNT_SCALES, Columns
from sfumato.columns.encoding.encoder import EncodedRows, encode_packed
from sfumato.columns.encoding.packing import PackedRows, pack_rows
from sfumato.columns.encoding.vocabulary import loosely, yes_or_no
from sfumato.columns.inference import describe_columns
from sfumato.columns.inputs.containers import column_title
from sfumato.columns.inputs.matching import matched_positions, means_all
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each, merged
from sfumato.columns.options import ColumnOptions
from sfumato.columns.subsets import picked_features
from sfumato.columns.summary import ColumnSummary, DeclaredKinds, merge_summaries, summarise

_MAX_RANGE_RATIO = 4  # of a centred column's range to the median range


def before_centring(options: ColumnOptions, table: PartitionedTable) -> ColumnOptions:
    """Validate `center_rows`, and return options that never treat the answers as counts."""
    if options.center_rows is None:
        return options
    if isinstance(options.center_rows, bool):
        raise ValueError(
            f'center_rows={options.center_rows} is not valid. Give the columns, "all", or None.'
        )
    if options.small_integers_are_levels or not options.takes_centred_rows:
        raise ValueError(
            "center_rows turns answers into measurements, and this method is for levels or "
            "counts. Leave it unset, or choose another method."
        )
    if table.sparse or options.scale in COUNT_SCALES:
        raise ValueError(
            "center_rows does not apply to sparse input or word counts, whose empty cells it would "
            "fill. Leave it unset, or pass a dense table of ratings or time points."
        )
    return replace(options, sparse_scale=None)


def chosen_columns(wanted: Any, columns: Columns, table: PartitionedTable) -> Array:
    """The basis columns that `center_rows` means in the user's `table`."""
    codebook = attached_codebook(table.source)
    chosen = matched_positions(wanted, table.names, table.n_columns, "center_rows", codebook)
    if table.names is not None and columns.names is not None:
        unsplit = [table.names[column] for column in chosen]
        names = set(split_names(unsplit, columns.codebook.multi_selects))
        chosen = np.flatnonzero([name in names for name in columns.names])
    chosen = chosen[columns.reasons[chosen] == Reason.USED]
    unordered = [c for c, scores in _level_scores(columns, chosen).items() if scores is None]
    if unordered and not means_all(wanted, table.names):
        raise ValueError(
            f"center_rows includes {column_title(columns.names, unordered[0])}, whose answers have "
            "no order and so no mean. Take it off the list, or give its order with ordinal."
        )
    if len(chosen := np.setdiff1d(chosen, unordered)) < 2:
        raise ValueError(
            f"center_rows needs at least 2 of the columns that are clustered on, and finds "
            f"{len(chosen)}. They must hold numbers, ordered answers or ticks."
        )
    return chosen


def _level_scores(columns: Columns, chosen: Array) -> dict[int, Array | None]:
    """The numeric score of each level, by categorical column; None if the levels have no order.

    Ranks start at 1, as numbered ratings do. They are those of the longest scale that has all the
    column's levels, since nobody may have given one of its answers.
    """
    levels = {c: columns.vocabulary.levels(c) for c in chosen[columns.discrete[chosen]].tolist()}
    orders = {
        column: tuple(map(loosely, labels))
        for column, labels in levels.items()
        if columns.kinds[column] == Kind.ORDERED
    }
    scales = sorted(dict.fromkeys(orders.values()), key=len, reverse=True)

    def scores_of(column: int) -> Array | None:
        if None not in (ticks := list(map(yes_or_no, levels[column]))):
            return np.array(ticks, float)
        if (order := orders.get(column)) is None:
            return None
        scale = next(s for s in scales if tuple(filter(order.__contains__, s)) == order)
        return 1.0 + np.flatnonzero([level in order for level in scale])

    return {column: scores_of(column) for column in levels}


def learn_centring(
    answers: Columns, centred: Array, table: PartitionedTable, options: ColumnOptions
) -> Columns:
    """The differences from each row's mean, scaled as the answers would have been."""
    plain = ColumnOptions(scale=answers.scale, scale_numbers=options.scale_numbers)
    all_used = np.zeros(len(centred), np.int8)
    summaries = each(table.parts, _summarise_differences, answers, centred)
    names = [answers.name(column) for column in centred.tolist()]
    diffs = describe_columns(merged(summaries, merge_summaries), all_used, plain, names)
    assert diffs.ranges is not None
    return with_centring(answers, centred, diffs.centre, diffs.factor, diffs.ranges, diffs.features)


def _summarise_differences(answers: Columns, centred: Array, partition: Partition) -> ColumnSummary:
    table, weights = counted = partition.counted()
    rows, places = PackedRows(0), np.arange(len(centred))
    declared = DeclaredKinds.none(len(centred))
    if counted.n_rows:
        given = _parsed(answers, answers.apply_codebook(table, answers.used), centred, centred)
        differences = _differences(answers, centred, _unscaled(answers, given))
        rows = pack_rows(differences, places, places, declared.discrete, None)
    return summarise(declared, None, False, replace(rows, weights=weights))


def with_centring(
    answers: Columns,
    centred: Array,
    centre: Array,
    factor: Array,
    ranges: Array,
    features: Features,
) -> Columns:
    """`answers`, with the given scaling and features in place of those of the columns `centred`."""
    fields: dict[str, Any] = {
        "kinds": Kind.NUMBER,
        "centre": centre,
        "factor": factor,
        "ranges": ranges,
    }
    for key, values in fields.items():
        fields[key] = getattr(answers, key).copy()
        fields[key][..., centred] = values
    picks = np.arange(len(answers.used))
    picks[answers.used_index[centred]] = len(picks) + np.arange(len(centred))
    return replace(
        answers,
        features=picked_features([answers.features, features], picks),
        centred=centred,
        before_centring=answers,
        **fields,
    )


def encode_centred(columns: Columns, table: Any, sources: Array, given: PackedRows) -> EncodedRows:
    """`table` is recoded already, and `given` is its answers, parsed."""
    answers, centred = columns.uncentred, columns.centred
    unscaled, are_others = _unscaled(answers, given), ~np.isin(columns.used, centred)
    differences = _differences(answers, centred, unscaled)
    rows = _parsed(columns, differences, centred, np.arange(len(centred)))
    if are_others.any():
        others = _parsed(columns, table, columns.used[are_others], sources[are_others])
        rows.coded += others.coded
        rows.measured += others.measured
    encoded = encode_packed(columns, replace(rows, weights=given.weights))
    return encoded._replace(unseen=unscaled.unseen)


def _parsed(columns: Columns, table: Any, wanted: Array, sources: Array) -> PackedRows:
    return pack_rows(table, wanted, sources, columns.discrete, columns.names)


def _unscaled(answers: Columns, rows: PackedRows) -> EncodedRows:
    zeros = np.zeros(answers.n_columns)
    return encode_packed(
        replace(answers, centre=zeros, factor=zeros + 1, single_precision=False), rows
    )


def _differences(answers: Columns, centred: Array, unscaled: EncodedRows) -> Array:
    """Shape (rows, centred columns): each answer minus its row's mean over the answered ones."""
    cells = decode_cells(unscaled.matrix, answers.features, wanted=np.isin(answers.used, centred))
    for column, scores in _level_scores(answers, centred).items():
        assert scores is not None
        ranks = cells[:, np.searchsorted(centred, column)]
        ranks[:] = np.append(scores, np.nan)[np.nan_to_num(ranks, nan=-1).round().astype(np.int64)]
    answered = cells == cells
    n_answers = np.maximum(answered.sum(axis=1, keepdims=True), 1)
    totals = cells.sum(axis=1, keepdims=True, where=answered)
    # In this order, whole numbers give equal differences to the last bit.
    return (cells * n_answers - totals) / n_answers


def centred_ticks(columns: Columns) -> Array:
    """Whether each centred column holds a yes or a no, as words or as 0 and 1."""
    answers, centred = columns.uncentred, columns.centred
    assert answers.ranges is not None
    low, high = answers.ranges[:, centred]
    share = answers.centre[centred]
    variance = answers.features.variance[answers.features.starts[answers.used_index[centred]]]
    # Within [0, 1], only a Bernoulli variable has the variance p(1 - p).
    is_binary = np.isclose(variance / answers.factor[centred] ** 2, share * (1 - share))
    return (answers.kinds[centred] >= Kind.CATEGORY) | ((low == 0) & (high == 1) & is_binary)


def on_another_scale(columns: Columns) -> list[Any]:
    """The centred columns that seem to share no scale with most of them."""
    answers, centred = columns.uncentred, columns.centred
    if not len(centred) or answers.ranges is None:
        return []
    are_ticks = centred_ticks(columns)
    spans = np.where(are_ticks, 1, np.ptp(answers.ranges[:, centred], axis=0))
    is_odd = (spans > _MAX_RANGE_RATIO * np.median(spans)) | (are_ticks != (are_ticks.mean() > 0.5))
    return list(map(answers.name, centred[is_odd].tolist()))
