"""Recoding of columns: genotypes as counts of alleles, and discrete numbers as levels."""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.codes import Codes
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.description import Columns
from sfumato.columns.parsing.alleles import allele_pairs
from sfumato.default.dependence import are_unordered
from sfumato.transforms.base import Transform, Transforms
from sfumato.transforms.preprocessing import (
    are_discrete,
    count_values,
    have_point_mass,
    number_cells,
)
from sfumato.transforms.recoding import Alleles, NumbersAsLevels

_MIN_GENOTYPE_COLUMNS = 5000  # so many columns of 0, 1 and 2 are taken for allele counts


@dataclass(frozen=True)
class Recoded:
    """Rows after the transforms `steps`, with the features that they then have."""

    features: Features
    rows: Matrix
    ploidy: Array  # (columns,) 2 for a genotype, which is two draws of an allele; otherwise 1
    steps: Transforms = ()

    @classmethod
    def of(cls, features: Features, rows: Matrix) -> "Recoded":
        return cls(features, rows, np.ones(features.n_columns))

    def apply(self, step: Transform, changed: Array) -> "Recoded":
        """Apply a `step` that turns the `changed` columns into levels, and count those levels."""
        features, rows = step.features_after(self.features), step(self.rows)
        frequencies = Euclidean.of(features).centred_on(rows).features.mean
        is_new, ploidy = features.by_feature(changed), features.by_feature(self.ploidy)
        mean = np.where(is_new, frequencies, features.mean)
        variance = np.where(is_new, frequencies * (1 - frequencies) / ploidy, features.variance)
        features = replace(features, mean=mean, variance=variance)
        return Recoded(features, rows, self.ploidy, (*self.steps, step))

    def with_alleles(self, columns: Columns) -> "Recoded":
        """Give each column of genotypes, such as "180/184", a feature for each allele."""
        genotypes = {}
        if columns.vocabulary.labels.dtype != object:
            return self
        for used in np.flatnonzero(columns.features.nominal).tolist():
            if (pairs := allele_pairs(columns.vocabulary.levels(columns.used[used]))) is not None:
                genotypes[used] = pairs
        if not genotypes:
            return self
        step = Alleles.of(self.features, genotypes)
        return replace(self, ploidy=1.0 + step.is_genotype).apply(step, step.is_genotype)

    def with_discrete_as_levels(
        self, rng: np.random.Generator | None, spared: Array | None = None
    ) -> "Recoded":
        """One-hot encode each number column of a few values, except the `spared` ones.

        A column with a point mass, such as spending that is mostly 0, is binned first: a Gaussian
        component would collapse on to that value. The values are found in a sample of the rows, or
        in all of them if `rng` is None.
        """
        if self.features.nominal.all():
            return self
        cells = number_cells(self.features, self.rows, rng)
        wanted = True if spared is None else ~spared[~self.features.nominal]
        for column in np.flatnonzero(have_point_mass(cells) & wanted):
            cells[column] = _bin_around_mode(cells[column])
        return self._one_hot_encode(cells, are_discrete(cells) & wanted)

    def with_codes_as_levels(self, columns: Columns, rng: np.random.Generator) -> "Recoded":
        """One-hot encode the columns of whole numbers that turn out to be unordered codes."""
        if _are_allele_counts(columns):
            return self
        is_whole = np.zeros(self.rows.width, bool)
        for block in self.rows.blocks:
            is_whole[block.features[block.values != 0] if isinstance(block, Codes) else []] = True
        candidates = is_whole[self.features.starts[:-1]] & ~columns.discrete[columns.used]
        if not candidates.any():
            return self
        numbers = ~self.features.nominal
        cells = number_cells(self.features, self.rows, rng)
        candidates = candidates[numbers] & are_discrete(cells) & (count_values(cells) > 2)
        if (trial := self._one_hot_encode(cells, candidates)) is self:
            return self
        (levels,) = (step for step in trial.steps if isinstance(step, NumbersAsLevels))
        values = np.full(trial.features.width, np.nan)
        values[trial.features.by_feature(levels.n_values > 0)] = levels.values
        unordered = are_unordered(trial.features, trial.rows, values, rng)
        return self._one_hot_encode(cells, unordered[numbers])

    def _one_hot_encode(self, cells: Array, wanted: Array) -> "Recoded":
        """Turn the `wanted` number columns into levels, one for each value in their `cells`."""
        wanted = wanted & ~np.isnan(cells[:, 0])  # NaN sorts last, so such a column is empty
        if not wanted.any():
            return self
        step = NumbersAsLevels.of(self.features, cells, wanted)
        return self.apply(step, step.n_values > 0)


def _are_allele_counts(columns: Columns) -> bool:
    """Thousands of columns of 0, 1 and 2 are genotypes, which are certainly ordered."""
    if columns.ranges is None or len(columns.used) < _MIN_GENOTYPE_COLUMNS:
        return False
    low, high = columns.ranges[:, columns.used]
    return bool(low.min() == 0 and high.max() == 2)


def _bin_around_mode(cells: Array) -> Array:
    """As many sorted cells, holding only the mode, the values next to it, and the quartiles."""
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    mode = int(counts.argmax())
    others = np.delete(values, mode).repeat(np.delete(counts, mode))
    quartiles = np.quantile(others, np.linspace(0, 1, 5)[1:-1])
    kept = np.append(values[max(mode - 1, 0) : mode + 2], quartiles)
    return np.sort(np.resize(kept, len(cells)))
