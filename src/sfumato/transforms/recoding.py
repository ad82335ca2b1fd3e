"""Transforms that recode columns: discrete numbers as levels, and genotypes as allele shares.

As allele shares, genotypes such as 183/185 and 183/187 are half alike. As levels they would simply
differ.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, Record, namespace, owners_of, require, starts_of, within
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.transforms.base import Transform

MOST_VALUES = 12  # a number column with more distinct values is continuous


@dataclass(frozen=True)
class NumbersAsLevels(Transform):
    """One-hot encodes number columns. A cell takes the level of the nearest of `values`."""

    features: Features  # of the input
    n_values: Array  # (columns,) 0 for a column that stays as it is
    values: Array  # the recoded columns' values, one column after another, each ascending

    kind: ClassVar[str] = "levels"

    @classmethod
    def of(cls, features: Features, cells: Array, wanted: Array) -> Self:
        """Recode the number columns in the mask `wanted`.

        `cells` (number columns, rows) are sorted with NaN last, and give the values.
        """
        chosen = cells[wanted]
        is_new = np.hstack([chosen[:, :1] == chosen[:, :1], chosen[:, 1:] > chosen[:, :-1]])
        n_values = np.zeros(features.n_columns, np.int64)
        n_values[np.flatnonzero(~features.nominal)[wanted]] = is_new.sum(axis=1)
        return cls(features, n_values, chosen[is_new].astype(float))

    def features_after(self, features: Features) -> Features:
        sizes = np.where(self.n_values > 0, self.n_values, np.diff(features.starts))
        return features.with_levels(self.n_values > 0, sizes)

    @cached_property
    def _layout(self) -> tuple[Array, Array, int]:
        """Each input feature's first output feature, its levels' lower bounds, and the new width.

        The input features include the missing-value indicators. Unused bounds are infinite.
        """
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
        firsts, bounds, width = self._layout
        firsts, bounds = rows.asindices(firsts), rows.asarray(bounds)
        blocks = [self._recode_block(block, firsts, bounds) for block in rows.blocks]
        return replace(rows, blocks=tuple(blocks), width=rows.width + width - self.features.width)

    @staticmethod
    def _recode_block(block: Any, firsts: Any, bounds: Any) -> Any:
        xp, lower = namespace(block.values), bounds[block.features]
        targets = xp.asarray(firsts[block.features], dtype=block.features.dtype)
        is_level = lower[:, 0] < np.inf
        if block.values.ndim == 1:  # a sparse block: each stored value belongs to one feature
            n_below = (block.values[:, None] > lower[:, 1:]).sum(axis=1)
            levels = xp.asarray(n_below, dtype=targets.dtype)
            values = xp.where(is_level & (block.values != 0), 1, block.values)
            return replace(block, features=targets + levels, values=values)
        kept = lower < np.inf
        kept[:, 0] = True
        sources, levels = xp.where(kept)
        cells, above = block.values[:, sources], xp.roll(lower, -1, 1)[sources, levels]
        below_next = (cells <= above) | (above == -np.inf)
        inside = (cells > lower[sources, levels]) & below_next & (cells != 0)
        values = xp.where(is_level[sources], xp.asarray(inside, dtype=cells.dtype), cells)
        contiguous = np.ascontiguousarray(values) if xp is np else values
        return replace(block, features=targets[sources] + levels, values=contiguous)

    def record(self) -> Record:
        return {"n_values": self.n_values, "values": self.values}

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        n_values, values = record["n_values"], record["values"]
        require(n_values.shape == (features.n_columns,) and n_values.any(), "levels")
        require(within(n_values, MOST_VALUES + 1), "levels")
        require(not n_values[features.nominal].any(), "levels")
        require(values.shape == (n_values.sum(),) and np.isfinite(values).all(), "levels")
        return cls(features, n_values, values)


@dataclass(frozen=True)
class Alleles(Transform):
    """Recodes genotype columns: a cell adds 1/2 to the feature of each of its two alleles."""

    features: Features  # of the input
    is_genotype: Array  # (columns,)
    # Each input feature's two output features, counted within its column, shape (features, 2). A
    # feature that is no genotype has its index twice.
    pairs: Array

    kind: ClassVar[str] = "alleles"

    @classmethod
    def of(cls, features: Features, pairs_by_column: dict[int, Array]) -> Self:
        positions = np.arange(features.width) - features.starts[features.column]
        pairs, is_genotype = np.column_stack([positions] * 2), np.zeros(features.n_columns, bool)
        for column, column_pairs in pairs_by_column.items():
            pairs[features.starts[column] : features.starts[column + 1]] = column_pairs
            is_genotype[column] = True
        return cls(features, is_genotype, pairs)

    @property
    def _sizes(self) -> Array:
        """The number of output features of each column."""
        return np.maximum.reduceat(self.pairs.max(axis=1), self.features.starts[:-1]) + 1

    def features_after(self, features: Features) -> Features:
        return features.with_levels(self.is_genotype, self._sizes)

    def __call__(self, rows: Matrix) -> Matrix:
        old, starts = self.features, starts_of(self._sizes)
        indicators = np.column_stack([starts[-1] + np.arange(old.n_columns)] * 2)
        targets = rows.asindices(np.vstack([starts[old.column, None] + self.pairs, indicators]))
        second = rows.asarray(np.pad(old.by_feature(self.is_genotype) / 2, (0, old.n_columns)))
        blocks = []
        for block in rows.blocks:
            xp, share = namespace(second), second[block.features]
            pair = xp.asarray(targets[block.features], dtype=block.features.dtype)
            # Adding 0 makes a contiguous copy, in both NumPy and PyTorch.
            values = block.values
            blocks.append(replace(block, features=pair[:, 0] + 0, values=values * (1 - share)))
            if share.any():
                blocks.append(replace(block, features=pair[:, 1] + 0, values=values * share))
        return replace(rows, blocks=tuple(blocks), width=rows.width + int(starts[-1]) - old.width)

    def record(self) -> Record:
        return {"is_genotype": self.is_genotype, "alleles": self.pairs}

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        is_genotype, pairs = record["is_genotype"].astype(bool), record["alleles"]
        require(is_genotype.shape == (features.n_columns,), "genotypes")
        require(pairs.shape == (features.width, 2) and within(pairs, 2 * features.width), "alleles")
        step = cls(features, is_genotype, pairs)
        kept = step._sizes == np.diff(features.starts)
        require(np.all(np.where(is_genotype, features.nominal, kept)), "alleles")
        return step
