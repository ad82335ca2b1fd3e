"""How much columns have in common beyond chance, from their covariances in a part of the table."""

from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array, owners_of
from sfumato.auto.written_out import WrittenOut
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix

_MOST_FEATURES, _MOST_ROWS, _MOST_CELLS = 400, 2000, 2**22
_RARE = 0.01  # keeps a level of a few rows from passing for a pattern
_SIGNIFICANT = 4.0  # standard errors
_LEAST_ROWS = 100  # in fewer, two columns can agree by chance
_MOST_COLUMNS, _LEAST_COLUMNS = 100, 6  # among which a repeated one is looked for
_REPEATED, _APART = 0.35, 2.5  # share of variance in common, and in times that with any third
_UNORDERED = 0.25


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
