"""Centred rows add up to 0, which ties their columns together. Shuffled rows must do the same."""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.auto.sample import Centred, Sample
from sfumato.blocks.dense import Dense
from sfumato.blocks.matrix import Block, Matrix
from sfumato.columns.centring import centred_ticks
from sfumato.columns.description import Columns
from sfumato.transforms.levels import MOST_VALUES


def with_centred_columns(sample: Sample, columns: Columns) -> Sample:
    """The sample, which now knows what is centred. A tick less its row's mean takes many values,
    but is still a tick: the two heaps in its column are no clusters."""
    if not len(columns.centred):
        return sample
    used, features, ranges = columns.used, sample.space.features, columns.uncentred.ranges
    assert ranges is not None
    low, high = ranges[:, used]
    is_centred = np.isin(used, columns.centred) & ~features.nominal
    is_tick = is_centred & np.isin(used, columns.centred[centred_ticks(columns)])
    is_rating = is_centred & (low % 1 == 0) & (high % 1 == 0) & (high - low < MOST_VALUES)
    factor = features.by_feature(columns.factor[used])
    steps = np.where(features.by_feature(is_tick), factor, sample.steps)
    units = features.by_feature(is_centred) / factor
    centred = Centred(units, features.by_feature(is_rating) * factor, bool(is_tick.any()))
    return replace(sample, steps=steps, centred=centred)


def recentred(rows: Matrix, units: Array | None) -> Matrix:
    """Shuffled rows as independent answers of the same spread would be after centring."""
    if units is None:
        return rows
    return replace(rows, blocks=tuple(_recentred(block, units) for block in rows.blocks))


def _recentred(block: Block, by_feature: Array) -> Block:
    if not isinstance(block, Dense) or len(own := np.flatnonzero(by_feature[block.features])) < 2:
        return block
    units, n_columns = by_feature[block.features[own]], len(own)
    cells = block.values[:, own] * units
    answered, seen = cells != 0, cells.var(axis=0) + 1e-300
    # Centring turns an answer's variance v into v (1 - 2 / n) + mean(v) / n.
    before = (seen - seen.mean() / (n_columns - 1)) * n_columns / max(n_columns - 2, 1)
    cells *= np.sqrt(before.clip(0) / seen) if n_columns > 2 else np.sqrt(2)
    cells -= (cells.sum(axis=1) / np.maximum(answered.sum(axis=1), 1))[:, None]
    values = block.values.copy()
    values[:, own] = cells * answered / units
    return replace(block, values=values)
