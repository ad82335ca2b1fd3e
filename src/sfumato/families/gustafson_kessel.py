"""Gustafson and Kessel's fuzzy clusters, each with a shape of its own. The rows must be dense."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, namespace, require
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Statistics
from sfumato.families.base import lanes_of
from sfumato.families.fuzzy import Fuzzy


@dataclass(frozen=True, kw_only=True)
class EllipsoidalFuzzy(Fuzzy):
    """d = |W (x - v)|^2, where W makes the cluster round and has a determinant of 1.

    Each covariance is shrunk towards a sphere of its own trace. Otherwise a cluster on a few rows,
    or on one level of a column, would be flat, and infinitely far from all other rows.
    """

    shrinkage: float
    whiteners: Array = field(default_factory=lambda: np.empty(0))  # (members, clusters, rank, rank)

    kind: ClassVar[str] = "shaped"
    saved: ClassVar[dict[str, str]] = Fuzzy.saved | {
        "shrinkage": "shrinkage",
        "whitening_matrices": "whiteners",
    }
    per_restart: ClassVar[tuple[str, ...]] = ("prototypes", "whiteners")

    def with_prototypes(self, prototypes: Array) -> Self:
        """Clusters start round."""
        identity = np.eye(prototypes.shape[2], dtype=prototypes.dtype)
        whiteners = np.tile(identity, (*prototypes.shape[:2], 1, 1))
        return replace(self, prototypes=prototypes, whiteners=whiteners)

    def distances(self, chunk: Matrix) -> Any:
        prototypes, xp = chunk.asarray(lanes_of(self.prototypes)), namespace(chunk.values)
        whiteners = chunk.asarray(self.whiteners.reshape(-1, chunk.width, chunk.width))
        distance = chunk.empty((len(prototypes), chunk.n_rows))
        for lane, (prototype, whitener) in enumerate(zip(prototypes, whiteners, strict=True)):
            offsets = (chunk.values - prototype) @ whitener.T
            distance[lane] = xp.einsum("rc,rc->r", offsets, offsets)
        return distance.reshape(self.n_restarts, -1, chunk.n_rows)

    def sums(self, chunk: Matrix, pulls: Any) -> Statistics:
        """With the scatter about the present prototypes, which loses no digits."""
        scatter = chunk.empty((len(pulls), chunk.width, chunk.width))
        for lane, prototype in enumerate(chunk.asarray(lanes_of(self.prototypes))):
            offsets = chunk.values - prototype
            scatter[lane] = (offsets.T * pulls[lane]) @ offsets
        return *super().sums(chunk, pulls), scatter

    def m_step(self, totals: Statistics) -> Self:
        (_, mass, _, scatter), moved = totals, super().m_step(totals)
        shift, rank = lanes_of(moved.prototypes - self.prototypes), scatter.shape[-1]
        spread = scatter.astype(float) - np.einsum("l,li,lj->lij", mass, shift, shift, dtype=float)
        sizes, axes = np.linalg.eigh(spread)
        sizes = np.maximum(sizes, 0) + 1e-300  # a cluster of identical rows stays round
        sizes = (1 - self.shrinkage) * sizes + self.shrinkage * sizes.mean(axis=1, keepdims=True)
        logs = np.log(sizes)
        stretch = np.exp((logs.mean(axis=1, keepdims=True) - logs) / 2)
        whiteners = ((axes * stretch[:, None]) @ axes.mT).astype(self.prototypes.dtype)
        return replace(moved, whiteners=whiteners.reshape(self.n_restarts, -1, rank, rank))

    def has_converged(self, before: Self, tol: float) -> Array:
        """Shapes can go on turning about prototypes that stand still."""
        turn = np.abs(self.whiteners - before.whiteners).max(axis=(1, 2, 3))
        precision = max(10 * tol, 1000 * np.finfo(turn.dtype).eps)
        return super().has_converged(before, tol) & (turn <= precision)

    def check(self) -> None:
        super().check()
        shape = *self.prototypes.shape, self.prototypes.shape[2]
        require(self.whiteners.shape == shape and np.isfinite(self.whiteners).all(), "shapes")
