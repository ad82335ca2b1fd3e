"""Columns that are better read another way: genotypes as alleles, and numbers as levels."""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.arrays import Array
from sfumato.auto.dependence import are_unordered
from sfumato.blocks.codes import Codes
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.description import Columns
from sfumato.transforms.alleles import Alleles, allele_pairs
from sfumato.transforms.conditioning import are_discrete, are_heaped, count_values, number_cells
from sfumato.transforms.levels import Levels
from sfumato.transforms.transform import Transform, Transforms

_MANY_MARKERS = 5000


@dataclass(frozen=True)
class Recoded:
    """Rows after `steps`, with the features that they then have."""

    features: Features
    rows: Matrix
    draws: Array  # (columns,) 2 for a genotype, which is two draws of an allele; otherwise 1
    steps: Transforms = ()

    @classmethod
    def of(cls, features: Features, rows: Matrix) -> "Recoded":
        return cls(features, rows, np.ones(features.n_columns))

    def after(self, step: Transform, recoded: Array) -> "Recoded":
        """`step` turns the `recoded` columns into levels, whose shares are then counted."""
        features, rows = step.features_after(self.features), step(self.rows)
        shares = Euclidean.of(features).centred_on(rows).features.mean
        is_new, draws = features.by_feature(recoded), features.by_feature(self.draws)
        mean = np.where(is_new, shares, features.mean)
        variance = np.where(is_new, shares * (1 - shares) / draws, features.variance)
        features = replace(features, mean=mean, variance=variance)
        return Recoded(features, rows, self.draws, (*self.steps, step))

    def with_alleles(self, columns: Columns) -> "Recoded":
        genotypes = {}
        if columns.vocabulary.labels.dtype != object:
            return self
        for used in np.flatnonzero(columns.features.nominal).tolist():
            if (pairs := allele_pairs(columns.vocabulary.levels(columns.used[used]))) is not None:
                genotypes[used] = pairs
        if not genotypes:
            return self
        step = Alleles.of(self.features, genotypes)
        return replace(self, draws=1.0 + step.is_genotype).after(step, step.is_genotype)

    def with_discrete_as_levels(
        self, rng: np.random.Generator | None, spared: Array | None = None
    ) -> "Recoded":
        """Every number column of a few values, but the `spared`. Without `rng`, all rows count.

        A column with a heap, such as spending that is mostly 0, becomes a few bands: a normal
        class would shrink on to the heap.
        """
        if self.features.nominal.all():
            return self
        cells = number_cells(self.features, self.rows, rng)
        wanted = True if spared is None else ~spared[~self.features.nominal]
        for column in np.flatnonzero(are_heaped(cells) & wanted):
            cells[column] = _in_bands(cells[column])
        return self._with_levels(cells, are_discrete(cells) & wanted)

    def with_names_as_levels(self, columns: Columns, rng: np.random.Generator) -> "Recoded":
        """The columns of whole numbers whose order the other columns do not bear out."""
        if _counts_alleles(columns):
            return self
        whole = np.zeros(self.rows.width, bool)
        for block in self.rows.blocks:
            whole[block.features[block.values != 0] if isinstance(block, Codes) else []] = True
        doubted = whole[self.features.starts[:-1]] & ~columns.discrete[columns.used]
        if not doubted.any():
            return self
        numbers = ~self.features.nominal
        cells = number_cells(self.features, self.rows, rng)
        doubted = doubted[numbers] & are_discrete(cells) & (count_values(cells) > 2)
        if (trial := self._with_levels(cells, doubted)) is self:
            return self
        (levels,) = (step for step in trial.steps if isinstance(step, Levels))
        values = np.full(trial.features.width, np.nan)
        values[trial.features.by_feature(levels.n_values > 0)] = levels.values
        return self._with_levels(
            cells, are_unordered(trial.features, trial.rows, values, rng)[numbers]
        )

    def _with_levels(self, cells: Array, wanted: Array) -> "Recoded":
        wanted = wanted & (cells[:, 0] == cells[:, 0])
        if not wanted.any():
            return self
        step = Levels.of(self.features, cells, wanted)
        return self.after(step, step.n_values > 0)


def _counts_alleles(columns: Columns) -> bool:
    """Thousands of columns of 0, 1 and 2 are genotypes, whose order is not in doubt."""
    if columns.ranges is None or len(columns.used) < _MANY_MARKERS:
        return False
    low, high = columns.ranges[:, columns.used]
    return bool(low.min() == 0 and high.max() == 2)


def _in_bands(cells: Array) -> Array:
    """Sorted cells that hold only the commonest value, its neighbours, and a few quantiles."""
    values, counts = np.unique(cells[cells == cells], return_counts=True)
    heap = int(counts.argmax())
    others = np.delete(values, heap).repeat(np.delete(counts, heap))
    kept = np.append(values[max(heap - 1, 0) : heap + 2], np.quantile(others, [0.3, 0.6, 0.9]))
    return np.sort(np.resize(kept, len(cells)))
