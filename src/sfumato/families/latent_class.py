"""Latent classes: within a class, the columns are independent.

The log-likelihood of a row is linear in its features and their squares, so the two products give
it, and also the sums that the next estimates need. A missing cell adds nothing.

Latent classes of documents: each class has a probability for every term.
"""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import gammaln

from sfumato.arrays import Array, namespace, require
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.engines.data import Statistics
from sfumato.families.base import lanes_of
from sfumato.families.mixture import Mixture, unset

_LEAST = 1e-15  # probability or rate, if there is no smoothing
_LEAST_VARIANCE = 1e-6  # of a class, as a share of its column's


@dataclass(frozen=True, kw_only=True)
class LatentClasses(Mixture):
    """Levels have probabilities, counts a Poisson rate, and other numbers a mean and a variance.

    A prototype holds the probabilities and the means. `space.weights` says how many times a
    feature's column counts.
    """

    is_count: Array  # (features,)
    units: Array  # (features,) how much a number's feature grows when the number grows by 1
    zeros: Array  # (features,) where it is when the number is 0
    # Each class gets this share of all rows again, spread like the whole table's.
    smoothing: Array | float = 0.0
    variances: Array = field(default_factory=unset)  # (members, clusters, features)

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
    def n_parameters(self) -> int:
        n_free = len(self.zeros) - self.space.features.nominal.sum() + self.is_normal.sum()
        return int(self.n_clusters * (n_free + 1) - 1)

    def with_prototypes(self, prototypes: Array) -> Self:
        """Classes start half way to the whole table, so that no level is impossible."""
        features = self.space.features
        softened = np.where(self.is_normal, prototypes, (prototypes + features.mean) / 2)
        variances = np.tile(features.variance + 1e-30, (*prototypes.shape[:2], 1))
        return replace(
            super().with_prototypes(softened.astype(prototypes.dtype)), variances=variances
        )

    def _build_operand(self, has_gaps: bool) -> Operand:
        means, variances = lanes_of(self.prototypes), lanes_of(self.variances)
        linear = np.log(np.maximum(means, _LEAST))
        if self.is_level.all():  # the usual case, which needs no constants
            linear *= (-2 * self.space.weights).astype(linear.dtype)
            return Operand(np.pad(linear, ((0, 0), (0, has_gaps * self.space.features.n_columns))))
        means, linear, constant = (
            means.astype(float),
            -2 * linear.astype(float),
            np.zeros(means.shape),
        )
        if (normal := self.is_normal).any():
            mean, variance = means[:, normal], variances[:, normal]
            linear[:, normal] = -2 * mean / variance
            in_units = np.log(2 * np.pi * variance) - 2 * np.log(self.units[normal])
            constant[:, normal] = mean**2 / variance + in_units
        if (count := self.is_count).any():
            rates = np.maximum((means - self.zeros)[:, count] / self.units[count], _LEAST)
            linear[:, count] = -2 * np.log(rates) / self.units[count]
            constant[:, count] = 2 * rates - linear[:, count] * self.zeros[count]
        by_column = self.space.features.by_column(constant * self.space.weights)
        linear = np.hstack([linear * self.space.weights, -by_column][: 1 + has_gaps])
        return Operand(linear.astype(self.prototypes.dtype), None, by_column.sum(axis=1))

    def deviances(self, chunk: Matrix) -> Any:
        misfits = chunk.dot(self.operand(chunk.has_gaps))
        if (normal := self.is_normal).any():
            precisions = normal * self.space.weights / lanes_of(self.variances)
            misfits += _squared(chunk).dot(Operand(_widened(precisions, chunk)))
        return misfits.reshape(self.n_restarts, -1, chunk.n_rows)

    def predict_distances(self, chunk: Matrix) -> Any:
        """With the counts' factorials, which are the same in every class."""
        distance = self.distances(chunk)
        if self.is_count.any():
            distance += self._log_factorials(chunk) * (2 / self.temperature)
        return distance

    def _log_factorials(self, chunk: Matrix) -> Any:
        by_feature = _widened(np.array([self.is_count / self.units, self.zeros]), chunk)
        scale, zero = chunk.asarray(by_feature)
        logs = chunk.with_cells(lambda x, at: log_factorial((x - zero[at]) * scale[at]) * (x != 0))
        return logs.dot(Operand(_widened(self.is_count[None], chunk)))

    def sums(self, chunk: Matrix, pulls: Any) -> Statistics:
        squares = _squared(chunk).sums(pulls) if self.is_normal.any() else 0
        return *super().sums(chunk, pulls), squares

    def m_step(self, totals: Statistics) -> Self:
        _, mass, sums, squares = totals
        features, width, shape = self.space.features, len(self.zeros), self.prototypes.shape
        observed = mass[:, None].astype(float)
        if sums.shape[1] > width:
            observed = features.by_feature(np.maximum(observed - sums[:, width:], 0))
        extra = (self.smoothing + 1e-12) * mass.sum(dtype=float) / self.n_restarts
        means = (sums[:, :width] + extra * features.mean) / (observed + extra)
        moved = replace(self, prototypes=means.reshape(shape).astype(self.prototypes.dtype))
        if self.is_normal.any():
            usual = features.variance + features.mean**2
            variances = (squares[:, :width] + extra * usual) / (observed + extra) - means**2
            variances = np.maximum(variances, _LEAST_VARIANCE * features.variance + 1e-30)
            moved = replace(moved, variances=variances.reshape(shape))
        return moved.with_shares(totals)

    def check(self) -> None:
        super().check()
        by_feature = self.is_count, self.units, self.zeros
        require(all(values.shape == self.space.weights.shape for values in by_feature), "features")
        require(
            self.variances.shape == self.prototypes.shape and self.is_count.dtype == bool, "size"
        )


def log_factorial(counts: Any) -> Any:
    xp = namespace(counts)
    return (gammaln if xp is np else xp.lgamma)(xp.clip(counts, 0, None) + 1)


def _squared(chunk: Matrix) -> Matrix:
    return chunk.with_cells(lambda cells, _: cells * cells)


def _widened(by_lane: Array, chunk: Matrix) -> Array:
    """With zeros for the gap features."""
    return np.pad(by_lane, ((0, 0), (0, chunk.width - by_lane.shape[1]))).astype(chunk.dtype)


@dataclass(frozen=True, kw_only=True)
class Multinomial(Mixture):
    """A prototype holds mean counts. Only their proportions matter, so length is no trait."""

    smoothing: float = 0.0  # each class gets this share of all rows again, as average rows

    kind: ClassVar[str] = "multinomial"

    @property
    def n_parameters(self) -> int:
        return self.n_clusters * int(np.count_nonzero(self.space.features.mean)) - 1

    def with_prototypes(self, prototypes: Array) -> Self:
        return super().with_prototypes(
            ((prototypes + self.space.features.mean) / 2).astype(prototypes.dtype)
        )

    def _build_operand(self, has_gaps: bool) -> Operand:
        means = np.maximum(lanes_of(self.prototypes), 1e-15)
        return Operand(-2 * np.log(means / means.sum(axis=1, keepdims=True)))

    def deviances(self, chunk: Matrix) -> Any:
        return chunk.dot(self.operand(False)).reshape(self.n_restarts, -1, chunk.n_rows)

    def predict_distances(self, chunk: Matrix) -> Any:
        """With the number of orders that a row's terms can come in, the same in every class."""
        total = Operand(np.ones((1, chunk.width), chunk.dtype))
        repeats = chunk.with_cells(lambda cells, _: log_factorial(cells)).dot(total)
        orders = log_factorial(chunk.dot(total)) - repeats
        return self.distances(chunk) - orders * (2 / self.temperature)

    def m_step(self, totals: Statistics) -> Self:
        _, mass, sums = totals
        extra = (self.smoothing + 1e-12) * mass.sum(dtype=float) / self.n_restarts
        means = (sums + extra * self.space.features.mean) / (mass[:, None] + extra)
        prototypes = means.reshape(self.prototypes.shape).astype(self.prototypes.dtype)
        return replace(self, prototypes=prototypes).with_shares(totals)
