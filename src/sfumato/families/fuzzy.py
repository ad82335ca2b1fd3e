"""Fuzzy c-means, and Chaira's intuitionistic variant.

Possibilistic fuzzy c-means.

Prototypes that are points of the table, at a Gaussian kernel's distance from the rows.

Fuzzy k-modes.
"""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import singledispatch
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, namespace, require
from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoding.encoder import modal_levels
from sfumato.engines.data import Statistics
from sfumato.families.base import Family
from sfumato.families.memberships import fuzzy_memberships

LEAST_M, GREATEST_M = 1.00005, 2.0  # below the least, float32 rounding would move memberships


@dataclass(frozen=True)
class Fuzzy(Family):
    """J = sum u^m d. A prototype is the u^m-weighted mean of the rows."""

    _: KW_ONLY
    m: float = GREATEST_M

    kind: ClassVar[str] = "fuzzy"
    saved: ClassVar[dict[str, str]] = {"fuzzifier": "m"}

    def memberships_from(self, distance: Any) -> Any:
        return fuzzy_memberships(distance, self.m)[0]

    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        return fuzzy_memberships(distance, self.m, raised=True)

    def statistics(self, chunk: Matrix) -> Statistics:
        return fused_statistics(chunk, self) or super().statistics(chunk)

    def check(self) -> None:
        super().check()
        require(self.m > 1, "fuzzifier")


@singledispatch
def fused_statistics(chunk: Matrix, family: Fuzzy) -> Statistics | None:
    """The statistics from one read of the rows. A device registers the kernel that it has."""
    return None


@dataclass(frozen=True, kw_only=True)
class Intuitionistic(Fuzzy):
    """Prototypes weigh rows by their membership plus their hesitation."""

    alpha: float

    kind: ClassVar[str] = "intuitionistic"
    saved: ClassVar[dict[str, str]] = Fuzzy.saved | {"alpha": "alpha"}

    def with_hesitation(self, membership: Any) -> Any:
        """u* = 1 - (1 - u^alpha)^(1 / alpha)."""
        remainder = namespace(membership).clip(1 - membership**self.alpha, 0, 1)
        return 1 - remainder ** (1 / self.alpha)

    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        pulls = self.with_hesitation(self.memberships_from(distance + 0)) ** self.m
        return pulls, (pulls * distance).sum(axis=1)

    def hesitation(self, chunk: Matrix) -> Any:
        membership = self.memberships(chunk)
        return self.with_hesitation(membership) - membership


@dataclass(frozen=True, kw_only=True)
class Possibilistic(Fuzzy):
    """J = sum (a u^m + b t^eta) d + sum g (1 - t)^eta, with g the clusters' `scales`."""

    a: float
    b: float
    eta: float
    scales: Array  # (clusters,)

    kind: ClassVar[str] = "possibilistic"
    saved: ClassVar[dict[str, str]] = Fuzzy.saved | {
        "membership_weight": "a",
        "typicality_weight": "b",
        "typicality_fuzzifier": "eta",
        "cluster_scales": "scales",
    }

    def _alone(self, distance: Any, raised: bool) -> tuple[Any, Any]:
        """t (or t^eta) and each cluster's part of J, both shaped like `distance`.

        t = 1 / (1 + (b d / g)^(1 / (eta - 1))) is the membership of a cluster at b d / g that
        competes with noise at 1.
        """
        xp = namespace(distance)
        scales = xp.asarray(self.scales[:, None], dtype=distance.dtype, device=distance.device)
        relative = (distance * (self.b / scales)).reshape(-1, 1, distance.shape[-1])
        typicality, costs = fuzzy_memberships(relative, self.eta, raised=raised, noise=1.0)
        return typicality.reshape(distance.shape), costs.reshape(distance.shape) * scales

    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        typical, costs = self._alone(distance, raised=True)
        fuzzy, fuzzy_cost = super().responsibilities(distance)
        return self.a * fuzzy + self.b * typical, self.a * fuzzy_cost + costs.sum(axis=1)

    def cluster_typicality(self, chunk: Matrix) -> Any:
        """How well each row fits each cluster by itself."""
        return self._alone(self.predict_distances(chunk), raised=False)[0][0]

    def reordered(self, clusters: Array) -> Self:
        return replace(super().reordered(clusters), scales=self.scales[clusters])

    def check(self) -> None:
        super().check()
        require(self.scales.shape == (self.n_clusters,) and self.eta > 1, "cluster scales")


@dataclass(frozen=True, kw_only=True)
class KernelFuzzy(Fuzzy):
    """d = 2 (1 - K(x, v)), and a row pulls on v in proportion to K, so far rows barely do.

    A noise cluster, at distance `delta` from every row, absorbs the rows that fit no other.
    """

    gamma: float
    delta: float = math.inf

    kind: ClassVar[str] = "gaussian kernel"
    saved: ClassVar[dict[str, str]] = Fuzzy.saved | {"gamma": "gamma", "noise_distance": "delta"}

    def _exponent(self, squared: Any) -> Any:
        # Clipped, so that K stays clear of denormal numbers and a lone prototype can still move.
        return namespace(squared).clip(squared * -self.gamma, -40, 0)

    def through_kernel(self, squared: Any) -> Any:
        """d for squared Euclidean distances."""
        return -2 * namespace(squared).expm1(self._exponent(squared))

    def distances(self, chunk: Matrix) -> Any:
        return self.through_kernel(super().distances(chunk))

    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        return fuzzy_memberships(distance, self.m, raised=True, noise=self.delta)

    def e_step(self, chunk: Matrix) -> tuple[Any, Any]:
        exponent = self._exponent(super().distances(chunk))
        xp = namespace(exponent)
        pulls, cost = self.responsibilities(-2 * xp.expm1(exponent))
        pulls *= xp.exp(exponent)
        return pulls, cost

    def cluster_typicality(self, chunk: Matrix) -> Any:
        """The memberships that are left once the noise cluster has taken its share."""
        return fuzzy_memberships(self.predict_distances(chunk), self.m, noise=self.delta)[0][0]

    def check(self) -> None:
        super().check()
        require(self.gamma > 0 and self.delta > 0, "kernel")


@dataclass(frozen=True, kw_only=True)
class Modes(Fuzzy):
    """Prototypes hold one level of each nominal column. With weights of 1/2, d counts mismatches.

    Number columns keep their means, as in k-prototypes, unless they are `binary` presence marks.
    """

    binary: bool = False

    kind: ClassVar[str] = "modes"
    saved: ClassVar[dict[str, str]] = Fuzzy.saved | {"presence_only": "binary"}

    def m_step(self, totals: Statistics) -> Self:
        means, features = super().m_step(totals).prototypes, self.space.features
        if self.binary:
            return self.with_prototypes((means > 0.5).astype(means.dtype))
        modes = np.zeros_like(means)
        np.put_along_axis(modes, features.starts[:-1] + modal_levels(features, means), 1, axis=2)
        return self.with_prototypes(np.where(features.by_feature(features.nominal), modes, means))
