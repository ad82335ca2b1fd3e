"""Encoding parsed cells as feature blocks, and decoding points back to the user's columns."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.arrays import Array, namespace, spans
from sfumato.blocks.codes import Codes
from sfumato.blocks.dense import Dense
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Block, Matrix
from sfumato.blocks.operand import Operand
from sfumato.blocks.packing import pack
from sfumato.blocks.sparse import Sparse
from sfumato.columns.codebook import Kind, Reason
from sfumato.columns.description import COUNT_SCALES, Columns
from sfumato.columns.encoding.packing import (
    DAY,
    EPOCH,
    CodedColumns,
    NumberColumns,
    PackedRows,
    as_label,
    days_of,
)
from sfumato.columns.encoding.vocabulary import loosely
from sfumato.columns.parsing.contacts import holds_contact
from sfumato.columns.parsing.marks import MISSING_MARKS, tidy
from sfumato.engines.data import LocalData, Statistics
from sfumato.engines.jit import tight_kernel
from sfumato.engines.threads import parallel_map

Unseen = dict[Hashable, list[Any]]
# The last level of a column whose rare labels were withheld. A model cannot tell those from new
# labels, so it takes every label that it does not know.
WITHHELD = "(rare answers)"
MOST_RARE_ROWS = 2
MAX_UNSEEN = 1000  # levels reported for one column of a table in partitions
_CELLS_AT_A_TIME = 2**17
# Beyond this many standard units a new value is clipped, so that its square stays finite.
MAX_SCALED = {np.float32: 1e16, np.float64: 1e152}
# A stored 0 means a missing cell, so a value equal to its column's mean is stored as this.
NEARLY_ZERO = {np.float32: 1e-18, np.float64: 1e-153}


class EncodedRows(NamedTuple):
    matrix: Matrix
    unseen: Unseen  # levels not seen in training, which are encoded as missing or as `WITHHELD`
    tally: Any = None  # of new rows, a `drift.CellTally`


def merge_unseen(parts: Iterable[Unseen]) -> Unseen:
    """Each column's unseen levels from all partitions, once each."""
    merged: dict[Hashable, dict[Any, None]] = {}
    for unseen in parts:
        for column, levels in unseen.items():
            if len(known := merged.setdefault(column, {})) < MAX_UNSEEN:
                known.update(dict.fromkeys(levels))
    return {column: list(levels)[:MAX_UNSEEN] for column, levels in merged.items()}


def encode_packed(columns: Columns, rows: PackedRows) -> EncodedRows:
    features = columns.features
    unseen: Unseen = {}
    blocks: list[Block] = [part.block(*slot_terms(columns, part, unseen)) for part in rows.coded]
    blocks += _measured_blocks(columns, rows.measured)
    has_missing = columns.has_missing or any(
        block.features.max() >= features.width for block in blocks
    )
    width = features.width + features.n_columns * has_missing
    matrix = Matrix(tuple(blocks), width, has_missing, rows.weights)
    matrix = _mark_blank_rows(matrix, features.n_columns) if has_missing else matrix
    return EncodedRows(matrix, unseen)


def slot_terms(columns: Columns, part: CodedColumns, unseen: Unseen) -> tuple[Array, Array]:
    """The feature that each slot adds to, and what it adds."""
    positions, slots = part.slot_columns, part.slots
    used = columns.reasons[positions] == 0
    present = pd.notna(slots) & used
    discrete = present & columns.discrete[positions]
    numbers = np.full(len(slots), np.nan)
    if discrete.any():
        ranks = columns.vocabulary.find(positions[discrete], slots[discrete])
        numbers[discrete] = np.where(ranks < 0, np.nan, ranks)
    if (plain := present & ~discrete).any():
        numbers[plain] = _as_numbers(slots[plain], columns.kinds[positions[plain]])
    if (unknown := present & ~np.isfinite(numbers)).any():
        n_rows, labels = part.counts(None), unknown & discrete
        # A slot that no cell uses must not add a missing indicator or be reported.
        used &= ~unknown | (n_rows > 0)
        numbers[labels] = _withheld_ranks(columns, positions[labels], slots[labels])
        # A rare label or a contact detail may be one that training had, and withheld.
        is_pooled = np.isfinite(numbers)
        for slot in np.flatnonzero(unknown & used & ~(is_pooled & (n_rows <= MOST_RARE_ROWS))):
            if not (is_pooled[slot] and holds_contact(str(slots[slot]))):
                unseen.setdefault(columns.name(positions[slot]), []).append(as_label(slots[slot]))
    known = np.isfinite(numbers)

    index, nominal = columns.used_index[positions], columns.kinds[positions] >= Kind.CATEGORY
    firsts = columns.features.starts[index] + np.where(known & nominal, numbers, 0).astype(np.int64)
    features = np.where(known, firsts, columns.features.width + index) * used
    if columns.bounds:
        numbers = numbers.clip(*columns.all_bounds[:, positions])
    scaled = (numbers - columns.centre[positions]) * columns.factor[positions]
    scaled[scaled == 0] = NEARLY_ZERO[columns.dtype]
    values = np.where(known & ~nominal, scaled, 1.0) * used
    return features, values.astype(columns.dtype)


def _withheld_ranks(columns: Columns, positions: Array, labels: Array) -> Array:
    """For labels that the model lacks, the rank of their column's level `WITHHELD`. NaN if it has
    none, and for a mark of a missing cell."""
    ranks, vocabulary = np.full(len(labels), np.nan), columns.vocabulary
    for column in np.unique(positions).tolist() if vocabulary.labels.dtype == object else ():
        first, end = vocabulary.starts[column : column + 2]
        if end > first and vocabulary.labels[end - 1] == WITHHELD:
            marks = set(map(loosely, columns.codebook.entry(columns.name(column)).missing_marks))
            for slot in np.flatnonzero(positions == column):
                text = tidy(str(labels[slot]))
                if text not in MISSING_MARKS and loosely(text) not in marks:
                    ranks[slot] = end - 1 - first
    return ranks


def is_withheld(columns: Columns, column: int, label: Any) -> bool:
    """Whether the model takes this label as `WITHHELD`, so that no result may quote it."""
    if column not in columns.withheld:
        return False
    return bool(columns.vocabulary.find(np.array([column]), np.array([label], object))[0] < 0)


def _as_numbers(slots: Array, kinds: Array) -> Array:
    """Numbers and dates may arrive as text in a later batch."""
    if slots.dtype != object:
        return slots
    numbers = np.array(pd.to_numeric(slots, errors="coerce"), np.float64)
    dates = kinds == Kind.DATE
    numbers[dates] = days_of(slots[dates])
    return numbers


def _measured_blocks(columns: Columns, parts: list[NumberColumns]) -> list[Block]:
    parts = [part for part in (_in_use(columns, part) for part in parts) if len(part.columns)]
    if not parts:
        return []
    positions = np.sort(np.concatenate([part.columns for part in parts]))
    scaled = np.empty((len(parts[0].values), len(positions)), columns.dtype)
    blocks: list[Block] = [Dense(scaled, columns.features.starts[columns.used_index[positions]])]
    for part in parts:
        _scale_into(scaled, np.searchsorted(positions, part.columns), columns, part)
        if part.has_nan.any():
            blocks.append(_missing_indicators(columns, part))
    for column in filter(positions.__contains__, columns.bounds):
        cells = scaled[:, np.searchsorted(positions, column)]
        bounds = (columns.all_bounds[:, column] - columns.centre[column]) * columns.factor[column]
        cells.clip(*bounds, out=cells)
    return blocks


def _in_use(columns: Columns, part: NumberColumns) -> NumberColumns:
    used = columns.reasons[part.columns] == 0
    if used.all():
        return part
    extremes = part.low[used], part.high[used], part.has_nan[used]
    return NumberColumns(part.columns[used], part.values[:, used], *extremes)


def _scale_into(scaled: Array, targets: Array, columns: Columns, part: NumberColumns) -> None:
    centre, factor = columns.centre[part.columns], columns.factor[part.columns]
    limits = NEARLY_ZERO[columns.dtype], MAX_SCALED[columns.dtype]
    parallel_map(
        lambda rows: _scale(
            part.values, centre, factor, limits, targets, *rows.indices(len(scaled))[:2], scaled
        ),
        spans(len(scaled), max(8 * _CELLS_AT_A_TIME // len(targets), 64)),
    )


@tight_kernel
def _scale(
    values: Array,
    centre: Array,
    factor: Array,
    limits: tuple[float, float],
    targets: Array,
    first_row: int,
    end_row: int,
    scaled: Array,
) -> None:
    nearly_zero, limit = limits
    in_place = len(targets) == scaled.shape[1]  # the loop then vectorises
    for row in range(first_row, end_row):
        source, target = values[row], scaled[row]
        for column in range(len(targets)):
            value = (source[column] - centre[column]) * factor[column]
            value = limit if value > limit else -limit if value < -limit else value
            value = nearly_zero if value == 0 else value
            target[column if in_place else targets[column]] = value if value == value else 0


def _missing_indicators(columns: Columns, part: NumberColumns) -> Codes:
    incomplete = np.flatnonzero(part.has_nan)
    missing = np.isnan(part.values[:, incomplete]).view(np.uint8)
    zeros = np.zeros(len(incomplete), np.int64)
    packed = pack(missing, np.arange(len(incomplete)), zeros, zeros + 2)
    features = np.repeat(columns.features.width + columns.used_index[part.columns[incomplete]], 2)
    return Codes(packed, features, np.tile(np.array([0, 1], columns.dtype), len(incomplete)))


def collect(matrix: Matrix, function: Callable[[Matrix], Statistics]) -> Statistics:
    """Per-row results of rows that are in memory, computed by the threads."""
    return LocalData.of(matrix).collect(function)


def count_gaps(matrix: Matrix, n_columns: int) -> Array:
    """The number of missing cells in each row."""
    is_indicator = np.arange(matrix.width)[None] >= matrix.width - n_columns
    counter = Operand(is_indicator.astype(matrix.dtype))
    return collect(matrix, lambda chunk: (chunk.dot(counter)[0],))[0]


def _mark_blank_rows(matrix: Matrix, n_columns: int) -> Matrix:
    blank = count_gaps(matrix, n_columns) > n_columns - 0.5
    return replace(matrix, blank=blank) if blank.any() else matrix


def encode_sparse(columns: Columns, table: csr_array, weights: Array | None) -> Matrix:
    """`table` has the described columns, and only finite entries."""
    block = Sparse(
        np.empty(table.nnz, columns.dtype),
        np.empty(table.nnz, np.int32),
        table.indptr.astype(np.int64),
    )
    used = columns.reasons == 0
    # An entry in a column that is left out stays, as a zero, so that no row has to be moved.
    features, factor = (columns.used_index * used).astype(np.int32), columns.factor * used

    def fill(rows: slice) -> None:
        starts = block.row_starts[rows.start : rows.stop + 1]
        entries = slice(starts[0], starts[-1])
        values, positions = block.values[entries], table.indices[entries]
        values[:] = table.data[entries]
        if columns.scale == "presence":
            values[:] = values != 0
        elif columns.scale == "tfidf":
            sublinear_tf(values)
        elif columns.scale == "hellinger":  # at unit length, these are the roots of the shares
            values[:] = np.sqrt(values.clip(0))
        unit = columns.scale in COUNT_SCALES
        _weigh_rows(
            values, positions, starts - starts[0], features, factor, unit, block.features[entries]
        )

    parallel_map(fill, spans(block.n_rows, int(_CELLS_AT_A_TIME / max(block.cost / 2, 1))))
    return Matrix((block,), columns.features.width, weights=weights)


def sublinear_tf(counts: Any) -> None:
    """1 + log(count) from a count of 1 upward, so that a repeated word does not swamp a row."""
    xp = namespace(counts)
    counts[:] = xp.clip(counts, None, 1) + xp.log(xp.clip(counts, 1, None))


@tight_kernel
def _weigh_rows(
    values: Array,
    positions: Array,
    row_starts: Array,
    features: Array,
    factor: Array,
    unit_length: bool,
    row_features: Array,
) -> None:
    for row in range(len(row_starts) - 1):
        entries = slice(row_starts[row], row_starts[row + 1])
        cells, cell_columns = values[entries], positions[entries]
        cell_features = row_features[entries]
        squared_length = 0.0
        for entry in range(len(cells)):
            column = np.uint32(cell_columns[entry])
            value = cells[entry] * factor[column]
            cells[entry], cell_features[entry] = value, features[column]
            squared_length += value * value
        if unit_length and squared_length > 0:
            shrink = 1 / np.sqrt(squared_length)
            for entry in range(len(cells)):
                cells[entry] *= shrink


def modal_levels(features: Features, points: Array) -> Array:
    """For points (..., features), the position of each column's first largest feature."""
    starts = features.starts[:-1]
    largest = features.by_feature(np.maximum.reduceat(points, starts, axis=-1))
    candidates = np.where(points == largest, np.arange(features.width), features.width)
    return np.minimum.reduceat(candidates, starts, axis=-1) - starts


def decode(columns: Columns, points: Array) -> Array | pd.DataFrame:
    """Points (k, features) as k rows of the table: a frame if it was one or holds text.

    A nominal column shows its likeliest level and an ordinal column its nearest. A column that
    was left out shows its value if it was constant, and is otherwise missing.
    """
    features, used = columns.features, columns.used
    has_value = (columns.reasons == Reason.CONSTANT) | (columns.reasons == Reason.USED)
    never_stored = columns.sparse & (columns.reasons == Reason.EMPTY)
    numbers = np.tile(np.where(has_value | never_stored, columns.centre, np.nan), (len(points), 1))
    points = np.where(np.abs(points) > 2 * NEARLY_ZERO[columns.dtype], points, 0)
    numbers[:, used] += points[:, features.starts[:-1]] / columns.factor[used]
    if features.nominal.any():
        numbers[:, used[features.nominal]] = modal_levels(features, points)[:, features.nominal]
    discrete = np.flatnonzero(columns.discrete & has_value)
    starts = columns.vocabulary.starts
    levels = starts[discrete] + np.round(numbers[:, discrete]).astype(np.int64)
    labels = columns.vocabulary.labels[levels.clip(starts[discrete], starts[discrete + 1] - 1)]
    dates = np.flatnonzero(columns.kinds == Kind.DATE)
    if labels.dtype != object or not len(discrete):
        numbers[:, discrete], discrete = labels, discrete[:0]
    if not len(discrete) and not len(dates):
        numbers = numbers.astype(np.float32 if columns.float32_input else np.float64, copy=False)
        return numbers if columns.names is None else pd.DataFrame(numbers, columns=columns.names)
    return _frame(columns, numbers, dates, discrete, labels)


def _frame(
    columns: Columns, numbers: Array, dates: Array, discrete: Array, labels: Array
) -> pd.DataFrame:
    plain = np.setdiff1d(np.arange(columns.n_columns), np.append(dates, discrete))
    stamps: dict[int, Any] = {
        column: (EPOCH + pd.Series(numbers[:, column]) * DAY).dt.tz_localize(None).dt.round("s")
        for column in dates
    }
    parts = [
        pd.DataFrame(numbers[:, plain], columns=plain),
        pd.DataFrame(labels[:, : len(discrete)], columns=discrete, dtype=object),
        pd.DataFrame(stamps),
    ]
    frame = pd.concat([part for part in parts if part.shape[1]], axis=1).sort_index(axis=1)
    return frame if columns.names is None else frame.set_axis(columns.names, axis=1)
