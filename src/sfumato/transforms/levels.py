"""Number columns of a few values, read as levels that have no order."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, Record, namespace, owners_of, require, starts_of, within
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.transforms.transform import Transform

MOST_VALUES = 12  # of a number column that is still discrete


@dataclass(frozen=True)
class Levels(Transform):
    """A cell takes the level of the nearest of its column's `values`."""

    features: Features  # that go in
    n_values: Array  # (columns,) 0 for a column that stays as it is
    values: Array  # rising within each column

    kind: ClassVar[str] = "levels"

    @classmethod
    def of(cls, features: Features, cells: Array, wanted: Array) -> Self:
        """`cells` (number columns, rows) are sorted with NaN last; `wanted` marks some of them."""
        own = cells[wanted]
        is_new = np.hstack([own[:, :1] == own[:, :1], own[:, 1:] > own[:, :-1]])
        n_values = np.zeros(features.n_columns, np.int64)
        n_values[np.flatnonzero(~features.nominal)[wanted]] = is_new.sum(axis=1)
        return cls(features, n_values, own[is_new].astype(float))

    def features_after(self, features: Features) -> Features:
        sizes = np.where(self.n_values > 0, self.n_values, np.diff(features.starts))
        return features.with_levels(self.n_values > 0, sizes)

    @cached_property
    def _plan(self) -> tuple[Array, Array, int]:
        """For each old feature, gaps too: its first new one, and where its later levels begin."""
        old, new = self.features, self.features_after(self.features)
        firsts = np.arange(old.width) + old.by_feature(new.starts[:-1] - old.starts[:-1])
        bounds = np.full((old.width + old.n_columns, self.n_values.max()), np.inf)
        starts = starts_of(self.n_values)
        column = owners_of(starts)
        places = np.arange(len(column)) - starts[column]
        halfway = (self.values + np.roll(self.values, 1)) / 2
        bounds[old.starts[column], places] = np.where(places > 0, halfway, -np.inf)
        return np.append(firsts, new.width + np.arange(old.n_columns)), bounds, new.width

    def __call__(self, rows: Matrix) -> Matrix:
        firsts, bounds, width = self._plan
        firsts, bounds = rows.asindices(firsts), rows.asarray(bounds)
        blocks = [self._recoded(block, firsts, bounds) for block in rows.blocks]
        return replace(rows, blocks=tuple(blocks), width=rows.width + width - self.features.width)

    @staticmethod
    def _recoded(block: Any, firsts: Any, bounds: Any) -> Any:
        xp, own = namespace(block.values), bounds[block.features]
        targets = xp.asarray(firsts[block.features], dtype=block.features.dtype)
        is_level = own[:, 0] < np.inf
        if block.values.ndim == 1:  # each stored value has a feature of its own
            levels = xp.asarray(
                (block.values[:, None] > own[:, 1:]).sum(axis=1), dtype=targets.dtype
            )
            values = xp.where(is_level & (block.values != 0), 1, block.values)
            return replace(block, features=targets + levels, values=values)
        kept = own < np.inf
        kept[:, 0] = True
        sources, levels = xp.where(kept)
        cells, above = block.values[:, sources], xp.roll(own, -1, 1)[sources, levels]
        inside = (
            (cells > own[sources, levels]) & ((cells <= above) | (above == -np.inf)) & (cells != 0)
        )
        values = xp.where(is_level[sources], xp.asarray(inside, dtype=cells.dtype), cells)
        contiguous = np.ascontiguousarray(values) if xp is np else values
        return replace(block, features=targets[sources] + levels, values=contiguous)

    def record(self) -> Record:
        return {"n_values": self.n_values, "values": self.values}

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        n_values, values = record["n_values"], record["values"]
        require(n_values.shape == (features.n_columns,) and n_values.any(), "levels")
        require(
            within(n_values, MOST_VALUES + 1) and not n_values[features.nominal].any(), "levels"
        )
        require(values.shape == (n_values.sum(),) and np.isfinite(values).all(), "levels")
        return cls(features, n_values, values)
