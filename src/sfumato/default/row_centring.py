"""The traces that `center_rows` leaves in a table, which must not be taken for clusters.

A centred row sums to 0, so its columns are dependent. Centred ratings still lie on a grid. And all
straight-liners, who give one answer throughout, land on the same point.
"""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.decoding import decode_cells
from sfumato.blocks.dense import Dense
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Block, Matrix
from sfumato.columns.description import Columns
from sfumato.columns.encoding.centring import centred_ticks
from sfumato.transforms.base import Transforms, transformed
from sfumato.transforms.preprocessing import Logarithm
from sfumato.transforms.recoding import MOST_VALUES

_SAME_ANSWER_TOL = 1e-3  # in steps of the rating scale


@dataclass(frozen=True)
class RowCentring:
    """Which features had their row's mean subtracted. The arrays are 0 for all other features."""

    units: Array  # (features,) converts a feature to the units of the answers
    rating_spacing: Array  # (features,) between adjacent answers, if there are only a few
    tick_spacing: Array  # (features,) between the two answers of a tick box
    straight_line: Array  # (features,) the cells of a row that gives one answer throughout

    @classmethod
    def of(cls, columns: Columns, features: Features, transforms: Transforms) -> "RowCentring":
        """The centring of `columns`, in terms of the `features` that `transforms` give."""
        if not len(columns.centred):
            return NO_CENTRING
        used, ranges = columns.used, columns.uncentred.ranges
        assert ranges is not None
        low, high = ranges[:, used]
        is_centred = np.isin(used, columns.centred) & ~features.nominal
        is_tick = is_centred & np.isin(used, columns.centred[centred_ticks(columns)])
        is_rating = is_centred & (low % 1 == 0) & (high % 1 == 0) & (high - low < MOST_VALUES)
        factor = features.by_feature(columns.factor[used])
        zeros = Matrix.of(features.by_feature(is_centred * -columns.centre[used])[None] * factor)
        logarithms = tuple(step for step in transforms if isinstance(step, Logarithm))
        return cls(
            units=features.by_feature(is_centred) / factor,
            rating_spacing=features.by_feature(is_rating) * factor,
            tick_spacing=features.by_feature(is_tick) * factor,
            straight_line=transformed(logarithms, zeros).values[0],
        )

    @property
    def couples_columns(self) -> bool:
        """Whether rows were centred at all, which makes their columns dependent."""
        return len(self.units) > 0

    @property
    def has_ratings(self) -> bool:
        return bool(self.rating_spacing.any())

    @property
    def has_ticks(self) -> bool:
        return bool(self.tick_spacing.any())

    def mark_ticks_discrete(self, spacing: Array) -> Array:
        """`spacing` (features,), with that of the centred tick boxes filled in.

        A centred tick takes many values, but the two peaks in its column are not clusters.
        """
        if not self.has_ticks:
            return spacing
        return np.where(self.tick_spacing != 0, self.tick_spacing, spacing)

    def thin_straight_liners(self, features: Features, rows: Matrix) -> Matrix:
        """The rows, with no more straight-liners than the next commonest pattern of ratings has.

        Dropping all of them would leave a hole in a table of few columns.
        """
        spacing = self.rating_spacing
        cells = decode_cells(rows, features, wanted=features.by_column(spacing) > 0)
        offsets = (cells - self.straight_line[spacing > 0]) / spacing[spacing > 0]
        is_straight = ~np.any(np.abs(offsets) > _SAME_ANSWER_TOL, axis=1)
        _, counts = np.unique(np.nan_to_num(offsets[~is_straight]), axis=0, return_counts=True)
        surplus = np.flatnonzero(is_straight)[max(counts, default=len(cells)) :]
        return rows.take(np.delete(np.arange(len(cells)), surplus))

    def jitter_ratings(self, rows: Matrix, rng: np.random.Generator) -> Matrix:
        """Add uniform noise, one step wide, to each centred rating.

        Centred ratings lie on a slanted grid, which a null model of single columns cannot copy.
        """
        if not self.has_ratings:
            return rows

        def jitter(block: Block) -> Block:
            if not isinstance(block, Dense):
                return block
            values = block.values
            noise = rng.uniform(-0.5, 0.5, values.shape) * self.rating_spacing[block.features]
            return replace(block, values=values + noise.astype(rows.dtype) * (values != 0))

        return replace(rows, blocks=tuple(map(jitter, rows.blocks)))

    def recentre(self, rows: Matrix) -> Matrix:
        """Centre rows whose columns were permuted, and keep the variance of each column."""
        if not self.couples_columns:
            return rows
        return replace(rows, blocks=tuple(map(self._recentre_block, rows.blocks)))

    def _recentre_block(self, block: Block) -> Block:
        if not isinstance(block, Dense):
            return block
        centred = np.flatnonzero(self.units[block.features])
        if (n_columns := len(centred)) < 2:
            return block
        units = self.units[block.features[centred]]
        cells = block.values[:, centred] * units
        observed, variance = cells != 0, cells.var(axis=0) + 1e-300
        # Centring turns an answer's variance v into v (1 - 2 / n) + mean(v) / n. Invert that.
        raw = (variance - variance.mean() / (n_columns - 1)) * n_columns / max(n_columns - 2, 1)
        cells *= np.sqrt(raw.clip(0) / variance) if n_columns > 2 else np.sqrt(2)
        cells -= (cells.sum(axis=1) / np.maximum(observed.sum(axis=1), 1))[:, None]
        values = block.values.copy()
        values[:, centred] = cells * observed / units
        return replace(block, values=values)


NO_CENTRING = RowCentring(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0))
