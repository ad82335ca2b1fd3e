"""The columns in which new rows differ most from the means and shares that a model holds."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from sfumato.analysis import words
from sfumato.analysis.codes import may_be_names
from sfumato.analysis.profiles import ratio
from sfumato.analysis.significance import LEVEL, compare_shares, holm, is_small
from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.column import Kind
from sfumato.columns.description import Columns
from sfumato.columns.encoded import EncodedTable
from sfumato.columns.intake import encode_table
from sfumato.engines.data import Statistics

_LEAST_MOVE = 0.1  # standard deviations; less is no news, however many rows there are


class Move(NamedTuple):
    column: Hashable
    level: Any  # None for a mean
    training: float
    new: float
    size: float
    p_value: float
    text: str


class _Compared(NamedTuple):
    """By feature."""

    columns: Columns
    mean: Array
    size: Array
    p: Array


def moved_columns(table: EncodedTable, training_base: float) -> list[Move] | None:
    """The farthest first; None if there is nothing to compare. Word counts are too skewed."""
    own = table.columns
    basis = None if own.sparse else own.uncentred
    tables = [
        table if columns is own else encode_table(columns, table.original, "the model", keep=False)
        for columns in filter(None, [basis, own.described_in(table.original.names)])
    ]
    compared = [_compare(table, training_base) for table in tables]
    if not compared or np.isnan(p := holm(np.concatenate([part.p for part in compared]))).all():
        return None
    adjusted = np.split(p, [len(compared[0].p)])
    moves = [
        move
        for part, own_p in zip(compared, adjusted, strict=False)
        for move in _moves(part._replace(p=own_p))
    ]
    return sorted(moves, key=lambda move: -move.size)


def _sums(rows: Matrix) -> Statistics:
    lanes = np.stack([rows.row_weights, rows.row_weights**2])
    return lanes.sum(axis=1), rows.sums(lanes.astype(rows.dtype)).astype(np.float64)


def _compare(table: EncodedTable, training_base: float) -> _Compared:
    columns, features = table.columns, table.columns.features
    totals, sums = table.rows.total(_sums)
    gaps = sums[:, features.width :] if sums.shape[1] > features.width else np.zeros((2, 1))
    answered = np.broadcast_to(totals[:, None] - gaps, (2, features.n_columns))
    weight, squared = features.by_feature(answered * (answered[0] > 1e-5 * totals[0]))
    mean, n = ratio(sums[0, : features.width], weight), np.nan_to_num(ratio(weight**2, squared))
    m = features.by_feature(training_base * (1 - columns.missing_share[columns.used]))
    is_share = features.by_feature(features.nominal)
    middle = (mean + features.mean) / 2
    variance = np.where(is_share, middle * (1 - middle), features.variance)
    size = np.nan_to_num(ratio(abs(mean - features.mean), np.sqrt(variance.clip(0))))

    p = np.where(is_small(n) | is_small(m), np.nan, 1.0)
    moved = (p == 1) & (size >= _LEAST_MOVE)
    shares, means = moved & is_share, moved & ~is_share
    p[shares] = compare_shares(mean[shares], n[shares], features.mean[shares], m[shares])
    p[means] = 2 * ndtr(-size[means] / np.sqrt(1 / n[means] + 1 / m[means]))
    return _Compared(columns, mean, size, p)


def _moves(compared: _Compared) -> list[Move]:
    """One for each column: its level that moved most, and of two that mirror, the last."""
    moved = np.flatnonzero(compared.p < LEVEL)
    moved = moved[np.argsort(compared.size[moved].round(5), kind="stable")]
    farthest = dict(zip(compared.columns.features.column[moved], moved.tolist(), strict=True))
    are_codes = may_be_names(compared.columns)[compared.columns.used]
    return [_move(compared, place, own, are_codes[place]) for place, own in farthest.items()]


def _move(compared: _Compared, place: int, feature: int, are_codes: bool) -> Move:
    columns, features = compared.columns, compared.columns.features
    column = int(columns.used[place])
    kind, name, level = columns.kinds[column], columns.name(column), None
    values = np.array([features.mean[feature], compared.mean[feature]], float)
    if features.nominal[place]:
        level = columns.vocabulary.levels(column)[feature - features.starts[place]]
        text = "{}, {} to {}".format(words.cell_text(level), *map(words.percent, values))
    else:
        values = values / columns.factor[column] + columns.centre[column] + (kind == Kind.ORDERED)
        text = f"mean {words.number(*values)} to {words.number(*values[::-1])}"
        if kind == Kind.DATE:
            text = "mean {} to {}".format(*map(words.day, values))
        elif are_codes:  # the model holds no shares of them, and their mean only shows a change
            text = f"more {'high' if values[1] > values[0] else 'low'}-numbered answers"
        elif kind == Kind.ORDERED:
            levels = list(map(words.cell_text, columns.vocabulary.levels(column)))
            text += f" (1 = {levels[0]}, {len(levels)} = {levels[-1]})"
    training, new, size, p = map(float, (*values, compared.size[feature], compared.p[feature]))
    return Move(name, level, training, new, size, p, f"{words.column_text(name)}: {text}")
