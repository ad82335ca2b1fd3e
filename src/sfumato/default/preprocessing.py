"""Some columns of some rows as plain arrays, for steps that move or compare single cells.

How much columns have in common beyond chance, from their covariances in a part of the table.

Columns that are better read another way: genotypes as alleles, and numbers as levels.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array, owners_of
from sfumato.blocks.codes import Codes
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.description import Columns
from sfumato.columns.subsets import picked_features
from sfumato.transforms.base import Transform, Transforms
from sfumato.transforms.preprocessing import are_discrete, are_heaped, count_values, number_cells
from sfumato.transforms.recoding import Alleles, NumbersAsLevels, allele_pairs

_MOST_FEATURES, _MOST_ROWS, _MOST_CELLS = 400, 2000, 2**22
_RARE = 0.01  # keeps a level of a few rows from passing for a pattern
_SIGNIFICANT = 4.0  # standard errors
_LEAST_ROWS = 100  # in fewer, two columns can agree by chance
_MOST_COLUMNS, _LEAST_COLUMNS = 100, 6  # among which a repeated one is looked for
_REPEATED, _APART = 0.35, 2.5  # share of variance in common, and in times that with any third
_UNORDERED = 0.25

_MANY_MARKERS = 5000


class WrittenOut(NamedTuple):
    columns: Array  # positions among the table's
    own: Array  # their features' positions among the table's
    features: Features  # of these columns alone
    values: Array  # (rows, features)
    gaps: Array  # (rows, columns) True where a cell is missing

    @classmethod
    def of(cls, features: Features, rows: Matrix, columns: Array | None = None) -> "WrittenOut":
        columns = np.arange(features.n_columns) if columns is None else columns
        own = np.flatnonzero(np.isin(features.column, columns))
        wanted = np.append(own, features.width + columns) if rows.has_gaps else own
        targets = np.full(rows.width, len(wanted))  # the others are added up in one further column
        targets[wanted] = np.arange(len(wanted))
        cells, gaps = rows.toarray(targets), np.zeros((rows.n_rows, len(columns)), bool)
        if rows.has_gaps:
            gaps = cells[:, len(own) : len(wanted)] > 0
        return cls(columns, own, picked_features([features], columns), cells[:, : len(own)], gaps)

    @classmethod
    def at_random(
        cls, features: Features, rows: Matrix, most_features: int, rng: np.random.Generator
    ) -> "WrittenOut":
        sizes, order = np.diff(features.starts), rng.permutation(features.n_columns)
        order = order[sizes[order] <= most_features // 4]
        return cls.of(features, rows, np.sort(order[np.cumsum(sizes[order]) <= most_features]))

    def drawn(self, donors: Array) -> "WrittenOut":
        """Each cell from the row that `donors` (rows, columns) names. The gaps stay in place."""
        gaps, features = self.gaps[np.arange(len(donors)) % len(self.gaps)], self.features
        values = self.values[features.by_feature(donors), np.arange(features.width)]
        return self._replace(values=values * ~features.by_feature(gaps), gaps=gaps)

    def matrix(self) -> Matrix:
        if not self.gaps.any():
            return Matrix.of(self.values)
        return replace(Matrix.of(np.hstack([self.values, self.gaps])), has_gaps=True)


class _Part(NamedTuple):
    """Some columns of some rows, written out."""

    columns: Array  # positions among the table's
    starts: Array  # (columns + 1,) each one's features here
    features: Array  # positions among the table's
    values: Array  # (rows, features)
    observed: Array  # (rows, features)

    @classmethod
    def of(cls, features: Features, rows: Matrix, rng: np.random.Generator) -> "_Part":
        n_rows = int(np.clip(_MOST_CELLS // features.n_columns, 256, _MOST_ROWS))
        part = WrittenOut.at_random(features, rows.take(slice(n_rows)), _MOST_FEATURES, rng)
        values = part.values.astype(np.float32, copy=False)
        observed = (~part.features.by_feature(part.gaps)).astype(np.float32)
        return cls(part.columns, part.features.starts, part.own, values, observed)

    def residuals(self, features: Features, members: Array) -> Array:
        """From the means of `members` (groups, rows), scaled so that each axis counts alike."""
        members = members.astype(np.float32)
        means = members @ self.values / np.maximum(members @ self.observed, 1e-9)
        offsets = (self.values - members.T @ means) * self.observed
        is_level = features.by_feature(features.nominal)[self.features]
        sizes = np.where(is_level, features.mean[self.features] + _RARE, offsets.var(axis=0))
        return offsets / np.sqrt(sizes + 1e-30).astype(np.float32)

    def shared(self, residuals: Array, probes: Array, owners: Array) -> tuple[Array, float]:
        """Each probe's squared covariances with all columns but its owner, less what chance gives.

        Also the standard error of their sum. `probes` is (rows, probes).
        """
        n_rows, others = len(probes), owners[:, None] != owners_of(self.starts)
        found = np.square(probes.T @ residuals, dtype=float) * others / n_rows**2
        by_chance = (np.square(probes).T @ np.square(residuals)).astype(float) * others / n_rows**2
        return (found - by_chance).sum(axis=1), float(np.sqrt(4 * np.square(by_chance).sum()))


def leftover_dependence(
    features: Features, rows: Matrix, membership: Array, counted: Array, rng: np.random.Generator
) -> float:
    """The strongest pattern within clusters, over that of shuffled columns: 1 if independent.

    Each row is dealt to a cluster by its `membership` (clusters, rows). Its likeliest cluster would
    make the columns look dependent wherever clusters overlap.
    """
    part = _Part.of(features, rows, rng)
    if len(part.columns) < 2:
        return 1.0
    chances = membership[:, : len(part.values)].cumsum(axis=0)
    dealt = (chances > rng.random(chances.shape[1]) * chances[-1]).argmax(axis=0)
    residuals = part.residuals(features, dealt == np.arange(len(membership))[:, None])
    residuals *= features.by_feature(counted)[part.features]
    orders = rng.permuted(np.tile(np.arange(len(residuals)), (len(part.columns), 1)), axis=1)
    shuffled = np.take_along_axis(residuals.T, orders[owners_of(part.starts)], axis=1).T
    return _top_variance(residuals, rng) / max(_top_variance(shuffled, rng), 1e-30)


def _top_variance(residuals: Array, rng: np.random.Generator) -> float:
    axes = rng.standard_normal((residuals.shape[1], min(8, residuals.shape[1])), np.float32)
    for _ in range(6):
        axes = np.linalg.qr(residuals.T @ (residuals @ axes))[0]
    return float(np.linalg.norm(residuals @ axes, 2) ** 2)


def are_repeats(features: Features, rows: Matrix, discrete: Array) -> Array:
    """By column: whether it is the lesser of two `discrete` ones that agree, and with little else.

    Such a pair, like an income and its band, parts the rows more sharply than real clusters do.
    """
    repeats = np.zeros(features.n_columns, bool)
    if not _LEAST_COLUMNS <= features.n_columns <= _MOST_COLUMNS or rows.n_rows < _LEAST_ROWS:
        return repeats
    if discrete.sum() < 2:
        return repeats
    part = _Part.of(features, rows, np.random.default_rng(0))
    if len(part.columns) < _LEAST_COLUMNS:
        return repeats
    residuals, starts = part.residuals(features, np.ones((1, len(part.values)))), part.starts[:-1]
    squares = np.square(residuals.T @ residuals, dtype=float)
    together = np.add.reduceat(np.add.reduceat(squares, starts), starts, axis=1)
    own, n_axes = np.diag(together) + 1e-30, np.maximum(np.diff(part.starts) - 1, 1)
    # This is Cramer's V squared for levels, and the correlation squared for numbers.
    shares = together / np.minimum.outer(own, own) - np.maximum.outer(n_axes, n_axes) / len(
        residuals
    )
    np.fill_diagonal(shares, 0)
    partners, (second, best) = shares.argmax(axis=1), np.sort(shares, axis=1)[:, -2:].T
    is_paired = (best > np.maximum(_REPEATED, _APART * second)) & discrete[part.columns]
    is_paired &= is_paired[partners] & (partners[partners] == np.arange(len(own)))
    ranks = np.lexsort((np.arange(len(own)), -second.round(6), -n_axes)).argsort()
    repeats[part.columns] = is_paired & (ranks > ranks[partners])
    return repeats


def are_unordered(
    features: Features, rows: Matrix, numbers: Array, rng: np.random.Generator
) -> Array:
    """By column: whether its numbers are only names, as 1 for north and 2 for west are.

    The columns in doubt are levels in `rows`, and `numbers` (features,) is NaN for all others. On a
    scale, most of what a column shares with the rest lies along its numbers. Among L names, that
    direction is any one of L - 1.
    """
    part = _Part.of(features, rows, rng)
    owners, unordered = owners_of(part.starts), np.zeros(features.n_columns, bool)
    own = np.flatnonzero(np.isfinite(numbers[part.features]))
    if not len(own):
        return unordered
    doubted, index = np.unique(owners[own], return_inverse=True)
    residuals = part.residuals(features, np.ones((1, len(part.values))))
    shares, values = features.mean[part.features[own]], numbers[part.features[own]]
    slope = (values - np.bincount(index, shares * values)[index]) * np.sqrt(shares + _RARE)
    directions = np.zeros((len(own), len(doubted)), np.float32)
    directions[np.arange(len(own)), index] = slope / np.sqrt(np.bincount(index, slope**2))[index]
    linear = part.shared(residuals, residuals[:, own] @ directions, doubted)[0]
    by_level, error = part.shared(residuals, residuals[:, own], owners[own])
    total = np.bincount(index, by_level)
    if total.sum() - linear.sum() < _SIGNIFICANT * error:
        return unordered
    by_chance = total / np.maximum(1 / np.bincount(index, shares**2) - 1, 2)
    above, room = linear - by_chance, np.maximum(total - by_chance, 0)
    # A column's own evidence counts beside that of an average column.
    unordered[features.column[np.isfinite(numbers)]] = above.sum() < _UNORDERED * room.sum()
    unordered[part.columns[doubted]] = above + above.mean() < _UNORDERED * (room + room.mean())
    return unordered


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
        (levels,) = (step for step in trial.steps if isinstance(step, NumbersAsLevels))
        values = np.full(trial.features.width, np.nan)
        values[trial.features.by_feature(levels.n_values > 0)] = levels.values
        return self._with_levels(
            cells, are_unordered(trial.features, trial.rows, values, rng)[numbers]
        )

    def _with_levels(self, cells: Array, wanted: Array) -> "Recoded":
        wanted = wanted & (cells[:, 0] == cells[:, 0])
        if not wanted.any():
            return self
        step = NumbersAsLevels.of(self.features, cells, wanted)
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
