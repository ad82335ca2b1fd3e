"""Measures of the dependence between columns, from their covariances in a part of the table.

They tell whether columns are independent within clusters, and whether a column's numbers are only
category codes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array, owners_of
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.subsets import picked_features

# The part of the table that is examined.
_MAX_FEATURES = 400
_MAX_ROWS = 2000
_MAX_CELLS = 2**22
_FREQUENCY_OFFSET = 0.01  # added to a level's frequency, so that a rare level makes no pattern

# Category codes.
_MIN_NONLINEAR_Z = 4.0  # standard errors of the dependence that the numbers do not explain
_MAX_LINEAR_FRACTION = 0.25  # of the dependence beyond chance


class DenseTable(NamedTuple):
    """Some columns as a dense array, for steps that move or compare single cells."""

    columns: Array  # their positions among the whole table's columns
    feature_indices: Array  # their features' positions among the whole table's features
    features: Features  # of these columns alone
    values: Array  # (rows, features)
    missing: Array  # (rows, columns) bool

    @classmethod
    def of(cls, features: Features, rows: Matrix, columns: Array | None = None) -> "DenseTable":
        columns = np.arange(features.n_columns) if columns is None else columns
        indices = np.flatnonzero(np.isin(features.column, columns))
        wanted = np.append(indices, features.width + columns) if rows.has_missing else indices
        targets = np.full(rows.width, len(wanted))  # all other features go to one extra column
        targets[wanted] = np.arange(len(wanted))
        cells, missing = rows.toarray(targets), np.zeros((rows.n_rows, len(columns)), bool)
        if rows.has_missing:
            missing = cells[:, len(indices) : len(wanted)] > 0
        values = cells[:, : len(indices)]
        return cls(columns, indices, picked_features([features], columns), values, missing)

    @classmethod
    def of_random_columns(
        cls, features: Features, rows: Matrix, max_features: int, rng: np.random.Generator
    ) -> "DenseTable":
        """Random columns with at most `max_features` in all. Very wide columns are left out."""
        widths, order = np.diff(features.starts), rng.permutation(features.n_columns)
        order = order[widths[order] <= max_features // 4]
        return cls.of(features, rows, np.sort(order[np.cumsum(widths[order]) <= max_features]))

    def resample(self, donors: Array) -> "DenseTable":
        """Take each cell from the row that `donors` (rows, columns) names.

        Missing values stay where they are. With more rows than the table, their pattern repeats.
        """
        missing, features = self.missing[np.arange(len(donors)) % len(self.missing)], self.features
        values = self.values[features.by_feature(donors), np.arange(features.width)]
        return self._replace(values=values * ~features.by_feature(missing), missing=missing)

    def to_matrix(self) -> Matrix:
        if not self.missing.any():
            return Matrix.of(self.values)
        return replace(Matrix.of(np.hstack([self.values, self.missing])), has_missing=True)


class _Subtable(NamedTuple):
    """Random columns of the first rows, few enough for a covariance matrix."""

    columns: Array  # their positions among the whole table's columns
    starts: Array  # (columns + 1,) where each column's features start in `values`
    feature_indices: Array  # positions among the whole table's features
    values: Array  # (rows, features)
    observed: Array  # (rows, features) 0 or 1

    @classmethod
    def of(cls, features: Features, rows: Matrix, rng: np.random.Generator) -> "_Subtable":
        n_rows = int(np.clip(_MAX_CELLS // features.n_columns, 256, _MAX_ROWS))
        table = DenseTable.of_random_columns(features, rows.take(slice(n_rows)), _MAX_FEATURES, rng)
        values = table.values.astype(np.float32, copy=False)
        observed = (~table.features.by_feature(table.missing)).astype(np.float32)
        return cls(table.columns, table.features.starts, table.feature_indices, values, observed)

    def residuals(self, features: Features, groups: Array) -> Array:
        """Standardised residuals from the means of `groups`, a one-hot array (groups, rows)."""
        groups, indices = groups.astype(np.float32), self.feature_indices
        means = groups @ self.values / np.maximum(groups @ self.observed, 1e-9)
        offsets = (self.values - groups.T @ means) * self.observed
        is_level = features.by_feature(features.nominal)[indices]
        scales = np.where(is_level, features.mean[indices] + _FREQUENCY_OFFSET, offsets.var(axis=0))
        return offsets / np.sqrt(scales + 1e-30).astype(np.float32)

    def excess_covariance(
        self, residuals: Array, variables: Array, sources: Array
    ) -> tuple[Array, float]:
        """Each variable's sum of squared covariances with the other columns, beyond chance.

        `variables` is (rows, variables), and `sources` gives the column that each comes from.
        Also returns the standard error of the total.
        """
        n_rows, others = len(variables), sources[:, None] != owners_of(self.starts)
        squares = np.square(variables.T @ residuals, dtype=float) * others / n_rows**2
        chance = (np.square(variables).T @ np.square(residuals)).astype(float) * others / n_rows**2
        return (squares - chance).sum(axis=1), float(np.sqrt(4 * np.square(chance).sum()))


def local_dependence(
    features: Features, rows: Matrix, membership: Array, used: Array, rng: np.random.Generator
) -> float:
    """The top eigenvalue of the within-cluster residuals, over that with each column permuted.

    It is about 1 if the `used` columns are independent within clusters. Each row's cluster is drawn
    from its `membership` (clusters, rows): taking the likeliest would make the columns look
    dependent wherever clusters overlap.
    """
    part = _Subtable.of(features, rows, rng)
    if len(part.columns) < 2:
        return 1.0
    cumulative = membership[:, : len(part.values)].cumsum(axis=0)
    labels = (cumulative > rng.random(cumulative.shape[1]) * cumulative[-1]).argmax(axis=0)
    residuals = part.residuals(features, labels == np.arange(len(membership))[:, None])
    residuals *= features.by_feature(used)[part.feature_indices]
    orders = rng.permuted(np.tile(np.arange(len(residuals)), (len(part.columns), 1)), axis=1)
    permuted = np.take_along_axis(residuals.T, orders[owners_of(part.starts)], axis=1).T
    return _top_eigenvalue(residuals, rng) / max(_top_eigenvalue(permuted, rng), 1e-30)


def _top_eigenvalue(residuals: Array, rng: np.random.Generator) -> float:
    """The largest eigenvalue of `residuals.T @ residuals`, by subspace iteration."""
    axes = rng.standard_normal((residuals.shape[1], min(8, residuals.shape[1])), np.float32)
    for _ in range(6):
        axes = np.linalg.qr(residuals.T @ (residuals @ axes))[0]
    return float(np.linalg.norm(residuals @ axes, 2) ** 2)


def are_unordered(
    features: Features, rows: Matrix, numbers: Array, rng: np.random.Generator
) -> Array:
    """By column: whether its numbers are only category codes, such as 1 for north and 2 for west.

    The candidate columns are one-hot encoded in `rows`. `numbers` (features,) has the number of
    each of their levels, and NaN elsewhere. On an ordered scale, most of a column's dependence on
    the others is linear in its numbers. For L codes, that is only one of L - 1 equal directions.
    """
    part = _Subtable.of(features, rows, rng)
    column_of, unordered = owners_of(part.starts), np.zeros(features.n_columns, bool)
    levels = np.flatnonzero(np.isfinite(numbers[part.feature_indices]))
    if not len(levels):
        return unordered
    candidates, index = np.unique(column_of[levels], return_inverse=True)
    residuals = part.residuals(features, np.ones((1, len(part.values))))
    frequencies = features.mean[part.feature_indices[levels]]
    values = numbers[part.feature_indices[levels]]
    means = np.bincount(index, frequencies * values)
    slope = (values - means[index]) * np.sqrt(frequencies + _FREQUENCY_OFFSET)
    contrasts = np.zeros((len(levels), len(candidates)), np.float32)
    contrasts[np.arange(len(levels)), index] = slope / np.sqrt(np.bincount(index, slope**2))[index]
    linear = part.excess_covariance(residuals, residuals[:, levels] @ contrasts, candidates)[0]
    by_level, error = part.excess_covariance(residuals, residuals[:, levels], column_of[levels])
    total = np.bincount(index, by_level)
    if total.sum() - linear.sum() < _MIN_NONLINEAR_Z * error:
        return unordered
    chance = total / np.maximum(1 / np.bincount(index, frequencies**2) - 1, 2)
    excess = linear - chance
    limit = np.maximum(total - chance, 0)
    # Candidates outside the subtable follow the overall result. The others are shrunk towards it.
    overall = excess.sum() < _MAX_LINEAR_FRACTION * limit.sum()
    unordered[features.column[np.isfinite(numbers)]] = overall
    by_column = excess + excess.mean() < _MAX_LINEAR_FRACTION * (limit + limit.mean())
    unordered[part.columns[candidates]] = by_column
    return unordered
