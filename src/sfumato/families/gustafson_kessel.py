"""Fuzzy clusters with a covariance each (Gustafson and Kessel, 1979). The rows must be dense."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, namespace, require
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Statistics
from sfumato.families.base import as_lanes
from sfumato.families.fuzzy import Fuzzy


@dataclass(frozen=True, kw_only=True)
class EllipsoidalFuzzy(Fuzzy):
    """d = |W (x - v)|^2, where W whitens the cluster and has a determinant of 1.

    Each covariance is shrunk towards a multiple of the identity with the same trace. Otherwise a
    cluster of a few rows, or of one level of a column, would be singular, and infinitely far from
    all other rows.
    """

    shrinkage: float
    # The matrices W, shape (restarts, clusters, rank, rank).
    whiteners: Array = field(default_factory=lambda: np.empty(0))

    kind: ClassVar[str] = "shaped"
    saved: ClassVar[dict[str, str]] = Fuzzy.saved | {
        "shrinkage": "shrinkage",
        "whitening_matrices": "whiteners",
    }
    per_restart: ClassVar[tuple[str, ...]] = ("prototypes", "whiteners")

    def with_prototypes(self, prototypes: Array) -> Self:
        """Clusters start spherical."""
        identity = np.eye(prototypes.shape[2], dtype=prototypes.dtype)
        whiteners = np.tile(identity, (*prototypes.shape[:2], 1, 1))
        return replace(self, prototypes=prototypes, whiteners=whiteners)

    def distances(self, chunk: Matrix) -> Any:
        prototypes, xp = chunk.asarray(as_lanes(self.prototypes)), namespace(chunk.values)
        whiteners = chunk.asarray(self.whiteners.reshape(-1, chunk.width, chunk.width))
        distance = chunk.empty((len(prototypes), chunk.n_rows))
        for lane, (prototype, whitener) in enumerate(zip(prototypes, whiteners, strict=True)):
            offsets = (chunk.values - prototype) @ whitener.T
            distance[lane] = xp.einsum("rc,rc->r", offsets, offsets)
        return distance.reshape(self.n_restarts, -1, chunk.n_rows)

    def sums(self, chunk: Matrix, resp: Any) -> Statistics:
        """Adds the scatter matrices, taken about the current prototypes to avoid cancellation."""
        scatter = chunk.empty((len(resp), chunk.width, chunk.width))
        for lane, prototype in enumerate(chunk.asarray(as_lanes(self.prototypes))):
            offsets = chunk.values - prototype
            scatter[lane] = (offsets.T * resp[lane]) @ offsets
        return *super().sums(chunk, resp), scatter

    def m_step(self, totals: Statistics) -> Self:
        (_, mass, _, scatter), updated = totals, super().m_step(totals)
        shift, rank = as_lanes(updated.prototypes - self.prototypes), scatter.shape[-1]
        spread = scatter.astype(float) - np.einsum("l,li,lj->lij", mass, shift, shift, dtype=float)
        variances, axes = np.linalg.eigh(spread)
        variances = np.maximum(variances, 0) + 1e-300  # a cluster of identical rows stays spherical
        spherical = variances.mean(axis=1, keepdims=True)
        logs = np.log((1 - self.shrinkage) * variances + self.shrinkage * spherical)
        stretch = np.exp((logs.mean(axis=1, keepdims=True) - logs) / 2)
        whiteners = ((axes * stretch[:, None]) @ axes.mT).astype(self.prototypes.dtype)
        return replace(updated, whiteners=whiteners.reshape(self.n_restarts, -1, rank, rank))

    def has_converged(self, before: Self, tol: float) -> Array:
        """The whiteners must converge too: a cluster can rotate about a fixed prototype."""
        change = np.abs(self.whiteners - before.whiteners).max(axis=(1, 2, 3))
        precision = max(10 * tol, 1000 * np.finfo(change.dtype).eps)
        return super().has_converged(before, tol) & (change <= precision)

    def check(self) -> None:
        super().check()
        shape = *self.prototypes.shape, self.prototypes.shape[2]
        require(self.whiteners.shape == shape and np.isfinite(self.whiteners).all(), "shapes")
