"""What centring does to rows, and must not pass for clusters.

They add up to 0, which ties their columns together. Ratings still heap a step apart, and all who
give one answer throughout land on one point.
"""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.decoding import cells_of
from sfumato.blocks.dense import Dense
from sfumato.blocks.matrix import Block, Matrix
from sfumato.columns.description import Columns
from sfumato.columns.encoding.centring import centred_ticks
from sfumato.default.sample import Centred, Sample
from sfumato.transforms.base import transformed
from sfumato.transforms.preprocessing import Logarithm
from sfumato.transforms.recoding import MOST_VALUES

_NO_DIFFERENCE = 1e-3  # of a step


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
    level = Matrix.of(features.by_feature(is_centred * -columns.centre[used])[None] * factor)
    level = transformed(tuple(own for own in sample.before if isinstance(own, Logarithm)), level)
    rating_steps = features.by_feature(is_rating) * factor
    centred = Centred(units, rating_steps, level.values[0], bool(is_tick.any()))
    return replace(sample, steps=steps, centred=centred)


def for_choosing(sample: Sample) -> Sample:
    """Centred ratings count as discrete, and straight-liners as no commoner than any other pattern.

    To leave them all out would make a hole where the columns are few.
    """
    if sample.centred is None or not sample.has_centred_ratings:
        return sample
    features, (_, steps, level, _) = sample.space.features, sample.centred
    cells = cells_of(sample.rows, features, wanted=features.by_column(steps) > 0)
    apart = (cells - level[steps > 0]) / steps[steps > 0]
    is_level = ~np.any(np.abs(apart) > _NO_DIFFERENCE, axis=1)
    _, counts = np.unique(np.nan_to_num(apart[~is_level]), axis=0, return_counts=True)
    spare = np.flatnonzero(is_level)[max(counts, default=len(cells)) :]
    rows = sample.rows.take(np.delete(np.arange(len(cells)), spare))
    steps = np.maximum(sample.steps, steps)
    return replace(sample, space=sample.space.centred_on(rows), rows=rows, steps=steps)


def unrounded(rows: Matrix, sample: Sample, rng: np.random.Generator) -> Matrix:
    """Each rating anywhere within its step. Centred ratings lie on a slanting grid, whose gaps a
    cloud that is drawn column by column would lack."""
    if sample.centred is None or not sample.has_centred_ratings:
        return rows
    steps = sample.centred.steps

    def blurred(block: Block) -> Block:
        if not isinstance(block, Dense):
            return block
        noise = rng.uniform(-0.5, 0.5, block.values.shape) * steps[block.features]
        return replace(block, values=block.values + noise.astype(rows.dtype) * (block.values != 0))

    return replace(rows, blocks=tuple(map(blurred, rows.blocks)))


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
