"""Latent class models: mixtures in which the columns are independent within a class.

`LatentClasses` is for tables, and `Multinomial` for the term counts of documents. A row's
log-likelihood is linear in its features and their squares, so both the E step and the M step are
matrix products with the rows. A missing cell adds nothing to the likelihood.
"""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import gammaln

from sfumato.arrays import Array, all_positive, namespace, require
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.engines.data import Statistics
from sfumato.families.base import as_lanes
from sfumato.families.mixture import Mixture, not_fitted

_LEAST_PROBABILITY = 1e-15  # also of a Poisson rate; it matters only without smoothing
_LEAST_VARIANCE = 1e-6  # a class's variance, as a share of the whole column's


@dataclass(frozen=True, kw_only=True)
class LatentClasses(Mixture):
    """Nominal columns are categorical, counts are Poisson, and other numbers are normal.

    A prototype holds the levels' probabilities and the numbers' means. A column's log-likelihood is
    multiplied by its entry in `space.weights`.
    """

    is_count: Array  # (features,)
    # A number x is encoded as the feature `zeros + units * x`. Both have shape (features,).
    units: Array
    zeros: Array
    # Pseudo-counts for each class, as a share of all rows, distributed as the whole table is.
    smoothing: Array | float = 0.0
    variances: Array = field(default_factory=not_fitted)  # (restarts, clusters, features)

    kind: ClassVar[str] = "latent classes"
    saved: ClassVar[dict[str, str]] = Mixture.saved | {
        "is_count": "is_count",
        "units": "units",
        "zeros": "zeros",
        "variances": "variances",
    }
    per_restart: ClassVar[tuple[str, ...]] = (*Mixture.per_restart, "variances")

    @property
    def is_level(self) -> Array:
        return self.space.features.by_feature(self.space.features.nominal)

    @property
    def is_normal(self) -> Array:
        return ~(self.is_level | self.is_count)

    @property
    def is_univariate_normal(self) -> Array:
        """The normal features whose densities this class computes, each on its own."""
        return self.is_normal

    @property
    def n_parameters(self) -> int:
        n_free = len(self.zeros) - self.space.features.nominal.sum() + self.is_normal.sum()
        return int(self.n_clusters * (n_free + 1) - 1)

    def dense_cells(self, rows: Matrix) -> tuple[Array, Array]:
        """The rows' features, and whether each is observed. Both are (rows, features)."""
        features = self.space.features
        cells, missing = np.split(rows.toarray().astype(float), [features.width], axis=1)
        if not rows.has_missing:
            return cells, np.ones(cells.shape, bool)
        return cells, features.by_feature(missing < 0.5)

    def with_prototypes(self, prototypes: Array) -> Self:
        """Probabilities and rates start halfway to the table's, so that no level is impossible."""
        features = self.space.features
        softened = np.where(self.is_normal, prototypes, (prototypes + features.mean) / 2)
        variances = np.tile(features.variance + 1e-30, (*prototypes.shape[:2], 1))
        start = super().with_prototypes(softened.astype(prototypes.dtype))
        return replace(start, variances=variances)

    def _build_operand(self, has_missing: bool) -> Operand:
        """The part of -2 ln density that is linear in the features, and its constant."""
        means, variances = as_lanes(self.prototypes), as_lanes(self.variances)
        linear = np.log(np.maximum(means, _LEAST_PROBABILITY))
        if self.is_level.all():  # the usual case, which needs no constants
            linear *= (-2 * self.space.weights).astype(linear.dtype)
            n_indicators = has_missing * self.space.features.n_columns
            return Operand(np.pad(linear, ((0, 0), (0, n_indicators))))
        means, linear = means.astype(float), -2 * linear.astype(float)
        constant = np.zeros(means.shape)
        linear[:, self.is_normal] = 0
        if (normal := self.is_univariate_normal).any():
            mean, variance = means[:, normal], variances[:, normal]
            linear[:, normal] = -2 * mean / variance
            in_units = np.log(2 * np.pi * variance) - 2 * np.log(self.units[normal])
            constant[:, normal] = mean**2 / variance + in_units
        if (count := self.is_count).any():
            rates = (means - self.zeros)[:, count] / self.units[count]
            rates = np.maximum(rates, _LEAST_PROBABILITY)
            linear[:, count] = -2 * np.log(rates) / self.units[count]
            constant[:, count] = 2 * rates - linear[:, count] * self.zeros[count]
        by_column = self.space.features.by_column(constant * self.space.weights)
        linear = np.hstack([linear * self.space.weights, -by_column][: 1 + has_missing])
        return Operand(linear.astype(self.prototypes.dtype), None, by_column.sum(axis=1))

    def deviances(self, chunk: Matrix) -> Any:
        deviance = chunk.dot(self.operand(chunk.has_missing))
        if (normal := self.is_univariate_normal).any():
            precisions = normal * self.space.weights / as_lanes(self.variances)
            deviance += _squared(chunk).dot(Operand(_pad_to_width(precisions, chunk)))
        return deviance.reshape(self.n_restarts, -1, chunk.n_rows)

    def predict_distances(self, chunk: Matrix) -> Any:
        """Adds the Poisson ln(x!) terms, which fitting skips since all classes share them."""
        distance = self.distances(chunk)
        if self.is_count.any():
            distance += self._log_factorials(chunk) * (2 / self.temperature)
        return distance

    def slopes(self) -> Array:
        linear = self.operand(False).coefficients / -2
        normal = self.prototypes[0] / (self.shares[0] @ self.variances[0]) * self.space.weights
        return np.where(self.is_normal, normal, linear)

    def _log_factorials(self, chunk: Matrix) -> Any:
        by_feature = _pad_to_width(np.array([self.is_count / self.units, self.zeros]), chunk)
        scale, zero = chunk.asarray(by_feature)
        logs = chunk.with_cells(lambda x, at: log_factorial((x - zero[at]) * scale[at]) * (x != 0))
        return logs.dot(Operand(_pad_to_width(self.is_count[None], chunk)))

    def sums(self, chunk: Matrix, resp: Any) -> Statistics:
        squares = _squared(chunk).sums(resp) if self.is_univariate_normal.any() else 0
        return *super().sums(chunk, resp), squares

    def m_step(self, totals: Statistics) -> Self:
        _, mass, sums, squares = totals
        features, width, shape = self.space.features, len(self.zeros), self.prototypes.shape
        observed = mass[:, None].astype(float)
        if sums.shape[1] > width:
            observed = features.by_feature(np.maximum(observed - sums[:, width:], 0))
        pseudo_count = (self.smoothing + 1e-12) * mass.sum(dtype=float) / self.n_restarts
        means = (sums[:, :width] + pseudo_count * features.mean) / (observed + pseudo_count)
        updated = replace(self, prototypes=means.reshape(shape).astype(self.prototypes.dtype))
        updated = updated.update_shares(totals)
        if not self.is_univariate_normal.any():
            return updated
        squares = squares[:, :width] + pseudo_count * (features.variance + features.mean**2)
        variances = squares / (observed + pseudo_count) - means**2
        return updated._with_variances(variances.reshape(shape), observed.reshape(*shape[:2], -1))

    def _with_variances(self, variances: Array, observed: Array) -> Self:
        """Constrain the M step's variances. `observed` is the weight of the cells behind each."""
        least = _LEAST_VARIANCE * self.space.features.variance + 1e-30
        return replace(self, variances=np.maximum(variances, least))

    def check(self) -> None:
        super().check()
        by_feature = self.is_count, self.units, self.zeros
        require(all(values.shape == self.space.weights.shape for values in by_feature), "features")
        require(self.variances.shape == self.prototypes.shape, "size")
        require(self.is_count.dtype == bool, "size")
        # A level's variance is not used. It is p (1 - p), which float32 sums can take below 0.
        require(all_positive(self.variances + 0.01 * self.is_level), "variances")


@dataclass(frozen=True, kw_only=True)
class Multinomial(Mixture):
    """A mixture of multinomials. A prototype holds mean counts, of which only the ratios matter."""

    smoothing: float = 0.0  # pseudo-counts of average rows for each class, as a share of all rows

    kind: ClassVar[str] = "multinomial"

    @property
    def n_parameters(self) -> int:
        return self.n_clusters * int(np.count_nonzero(self.space.features.mean)) - 1

    def with_prototypes(self, prototypes: Array) -> Self:
        softened = (prototypes + self.space.features.mean) / 2
        return super().with_prototypes(softened.astype(prototypes.dtype))

    def _build_operand(self, has_missing: bool) -> Operand:
        means = np.maximum(as_lanes(self.prototypes), _LEAST_PROBABILITY)
        return Operand(-2 * np.log(means / means.sum(axis=1, keepdims=True)))

    def deviances(self, chunk: Matrix) -> Any:
        return chunk.dot(self.operand(False)).reshape(self.n_restarts, -1, chunk.n_rows)

    def predict_distances(self, chunk: Matrix) -> Any:
        """Adds the multinomial coefficient, which fitting skips since all classes share it."""
        total = Operand(np.ones((1, chunk.width), chunk.dtype))
        log_factorials = chunk.with_cells(lambda cells, _: log_factorial(cells)).dot(total)
        log_coefficient = log_factorial(chunk.dot(total)) - log_factorials
        return self.distances(chunk) - log_coefficient * (2 / self.temperature)

    def m_step(self, totals: Statistics) -> Self:
        _, mass, sums = totals
        pseudo_count = (self.smoothing + 1e-12) * mass.sum(dtype=float) / self.n_restarts
        means = (sums + pseudo_count * self.space.features.mean) / (mass[:, None] + pseudo_count)
        prototypes = means.reshape(self.prototypes.shape).astype(self.prototypes.dtype)
        return replace(self, prototypes=prototypes).update_shares(totals)


def log_factorial(counts: Any) -> Any:
    xp = namespace(counts)
    return (gammaln if xp is np else xp.lgamma)(xp.clip(counts, 0, None) + 1)


def _squared(chunk: Matrix) -> Matrix:
    return chunk.with_cells(lambda cells, _: cells * cells)


def _pad_to_width(by_lane: Array, chunk: Matrix) -> Array:
    """Pad coefficients with zeros for the chunk's missing-value indicators."""
    return np.pad(by_lane, ((0, 0), (0, chunk.width - by_lane.shape[1]))).astype(chunk.dtype)
