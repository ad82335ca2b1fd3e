"""Clusters that are probability distributions, each with a share of the rows.

A distance is -2 ln(share x density), memberships are Bayes' posterior, and the objective is minus
the log-likelihood. The one iteration is then expectation-maximisation.
"""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, namespace, require
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Statistics
from sfumato.families.base import Family
from sfumato.families.memberships import posterior

_LEAST_SHARE = 1e-12


def unset() -> Array:
    return np.empty(0)


@dataclass(frozen=True, kw_only=True)
class Mixture(Family):
    """The evidence of a row's cells is divided by `temperature` before it meets the shares."""

    shares: Array = field(default_factory=unset)  # (members, clusters)
    temperature: float = 1.0
    mean_nll: Array = field(default_factory=unset)  # (members,) before the last update

    saved: ClassVar[dict[str, str]] = {"shares": "shares", "temperature": "temperature"}
    per_restart: ClassVar[tuple[str, ...]] = ("prototypes", "shares", "mean_nll")
    ranking_tol: ClassVar[float] = 1e-6

    @abstractmethod
    def deviances(self, chunk: Matrix) -> Any:
        """-2 ln of each cluster's density at each row, shape (members, clusters, rows)."""

    def _surprise(self, like: Any) -> Any:
        xp = namespace(like)
        return xp.asarray(-2 * np.log(self.shares)[..., None], dtype=like.dtype, device=like.device)

    def distances(self, chunk: Matrix) -> Any:
        return self.with_priors(self.deviances(chunk), chunk)

    def with_priors(self, distance: Any, chunk: Matrix) -> Any:
        """Misfits become distances, in place."""
        if self.temperature != 1:
            distance /= self.temperature
        if chunk.blank is not None:
            distance[:, :, chunk.blank] = 0
        distance += self._surprise(distance)
        return distance

    def predict_distances(self, chunk: Matrix) -> Any:
        return self.distances(chunk)

    def memberships_from(self, distance: Any) -> Any:
        return posterior(distance)[0]

    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        """At a temperature of 1, so that the objective stays the model's own likelihood."""
        if self.temperature != 1:
            distance *= self.temperature
            distance -= (self.temperature - 1) * self._surprise(distance)
        return posterior(distance)

    def with_shares(self, totals: Statistics) -> Self:
        objective, mass = totals[0], totals[1].reshape(self.n_restarts, -1).astype(float)
        weight = np.maximum(mass.sum(axis=1), 1e-300)
        shares = np.maximum(mass / weight[:, None], _LEAST_SHARE)
        return replace(self, shares=shares, mean_nll=objective / weight)

    def has_converged(self, before: Self, tol: float) -> Array:
        """When a step gains less than `tol` in log-likelihood for each row."""
        rounding = np.finfo(self.prototypes.dtype).eps * np.abs(self.mean_nll) / 8
        return np.abs(before.mean_nll - self.mean_nll) <= tol + rounding

    def with_prototypes(self, prototypes: Array) -> Self:
        n_members, n_clusters, _ = prototypes.shape
        shares = np.full((n_members, n_clusters), 1 / n_clusters)
        unknown = np.full(n_members, np.inf)
        return replace(self, prototypes=prototypes, shares=shares, mean_nll=unknown)

    def reordered(self, clusters: Array) -> Self:
        moved = [name for name in self.per_restart if name != "mean_nll"]
        return replace(self, **{name: getattr(self, name)[:, clusters] for name in moved})

    def check(self) -> None:
        super().check()
        require(self.shares.shape == self.prototypes.shape[:2] and self.shares.min() > 0, "shares")
        require(self.temperature > 0, "temperature")
