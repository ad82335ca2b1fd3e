"""Fuzzy c-means and its variants: intuitionistic, possibilistic, Gaussian-kernel and k-modes.

In the formulas, u is a membership, m the fuzzifier, d the distance from a row x to a prototype v,
and J the objective. The "responsibility" of the E step is u^m, or the variant's equivalent.
"""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import singledispatch
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, all_positive, namespace, require
from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoding.encoder import modal_levels
from sfumato.engines.data import Statistics
from sfumato.families.base import Family
from sfumato.families.memberships import fuzzy_memberships

# The range of the automatic fuzzifier. Nearer to 1, float32 rounding would change the memberships.
LEAST_M, GREATEST_M = 1.00005, 2.0


@dataclass(frozen=True)
class Fuzzy(Family):
    """Fuzzy c-means (Bezdek, 1981): J = sum u^m d. A prototype is the u^m-weighted mean row."""

    _: KW_ONLY
    m: float = GREATEST_M

    kind: ClassVar[str] = "fuzzy"
    saved: ClassVar[dict[str, str]] = {"fuzzifier": "m"}
    has_point_distances: ClassVar[bool] = True

    @property
    def fuzzifier(self) -> float:
        return self.m

    def with_fuzzifier(self, m: float) -> Self:
        return replace(self, m=m)

    def memberships_from(self, distance: Any) -> Any:
        return fuzzy_memberships(distance, self.m)[0]

    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        return fuzzy_memberships(distance, self.m, raised=True)

    def statistics(self, chunk: Matrix) -> Statistics:
        return fused_statistics(chunk, self) or super().statistics(chunk)

    def check(self) -> None:
        super().check()
        require(1 < self.m < math.inf, "fuzzifier")


@singledispatch
def fused_statistics(chunk: Matrix, family: Fuzzy) -> Statistics | None:
    """`Family.statistics` from one fused kernel, or None if there is none for this chunk.

    `families.cuda` registers the kernel for the GPU.
    """
    return None


@dataclass(frozen=True, kw_only=True)
class Intuitionistic(Fuzzy):
    """Intuitionistic fuzzy c-means (Chaira, 2011): rows count by membership plus hesitation."""

    alpha: float

    kind: ClassVar[str] = "intuitionistic"
    saved: ClassVar[dict[str, str]] = Fuzzy.saved | {"alpha": "alpha"}

    def with_hesitation(self, membership: Any) -> Any:
        """Membership plus hesitation: u* = 1 - (1 - u^alpha)^(1 / alpha)."""
        remainder = namespace(membership).clip(1 - membership**self.alpha, 0, 1)
        return 1 - remainder ** (1 / self.alpha)

    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        resp = self.with_hesitation(self.memberships_from(distance + 0)) ** self.m
        return resp, (resp * distance).sum(axis=1)

    def hesitation(self, chunk: Matrix) -> Any:
        """The hesitation degrees u* - u, shape (clusters, rows)."""
        membership = self.memberships(chunk)
        return self.with_hesitation(membership) - membership

    def check(self) -> None:
        super().check()
        require(0 < self.alpha <= 1, "alpha")


@dataclass(frozen=True, kw_only=True)
class Possibilistic(Fuzzy):
    """Possibilistic fuzzy c-means (Pal, Pal, Keller and Bezdek, 2005).

    J = sum (a u^m + b t^eta) d + sum g (1 - t)^eta, where t is a row's typicality for a cluster and
    g is the cluster's entry in `scales`.
    """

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

    def _typicalities(self, distance: Any, raised: bool) -> tuple[Any, Any]:
        """t (t^eta if `raised`) and its terms of J, both shaped like `distance`.

        t = 1 / (1 + (b d / g)^(1 / (eta - 1))). That equals the fuzzy membership of a single
        cluster at distance b d / g beside a noise cluster at distance 1, so the same kernel
        computes it.
        """
        xp = namespace(distance)
        scales = xp.asarray(self.scales[:, None], dtype=distance.dtype, device=distance.device)
        relative = (distance * (self.b / scales)).reshape(-1, 1, distance.shape[-1])
        typicality, costs = fuzzy_memberships(relative, self.eta, raised=raised, noise=1.0)
        return typicality.reshape(distance.shape), costs.reshape(distance.shape) * scales

    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        typical, costs = self._typicalities(distance, raised=True)
        fuzzy, fuzzy_cost = super().responsibilities(distance)
        return self.a * fuzzy + self.b * typical, self.a * fuzzy_cost + costs.sum(axis=1)

    def cluster_typicality(self, chunk: Matrix) -> Any:
        """The typicalities t, shape (clusters, rows). They need not sum to 1."""
        return self._typicalities(self.predict_distances(chunk), raised=False)[0][0]

    def reordered(self, clusters: Array) -> Self:
        return replace(super().reordered(clusters), scales=self.scales[clusters])

    def check(self) -> None:
        super().check()
        require(self.scales.shape == (self.n_clusters,) and self.eta > 1, "cluster scales")
        require(all_positive(self.scales), "cluster scales")
        require(0 <= self.a < math.inf and all_positive(self.b), "weights of the objective")


@dataclass(frozen=True, kw_only=True)
class KernelFuzzy(Fuzzy):
    """Kernel fuzzy c-means with prototypes in the input space: d = 2 (1 - K(x, v)).

    K is a Gaussian kernel. A row's responsibility is u^m K, so far rows barely move a prototype. A
    noise cluster (Dave, 1991), at distance `delta` from every row, absorbs the rows that fit no
    other.
    """

    gamma: float
    delta: float = math.inf

    kind: ClassVar[str] = "gaussian kernel"
    saved: ClassVar[dict[str, str]] = Fuzzy.saved | {"gamma": "gamma", "noise_distance": "delta"}
    saturates: ClassVar[bool] = True

    @property
    def kernel_gamma(self) -> float:
        return self.gamma

    def _exponent(self, squared: Any) -> Any:
        # Clipping keeps K clear of denormal numbers, and lets an isolated prototype still move.
        return namespace(squared).clip(squared * -self.gamma, -40, 0)

    def through_kernel(self, squared: Any) -> Any:
        return -2 * namespace(squared).expm1(self._exponent(squared))

    def distances(self, chunk: Matrix) -> Any:
        return self.through_kernel(super().distances(chunk))

    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        return fuzzy_memberships(distance, self.m, raised=True, noise=self.delta)

    def e_step(self, chunk: Matrix) -> tuple[Any, Any]:
        exponent = self._exponent(super().distances(chunk))
        xp = namespace(exponent)
        resp, cost = self.responsibilities(-2 * xp.expm1(exponent))
        resp *= xp.exp(exponent)
        return resp, cost

    def cluster_typicality(self, chunk: Matrix) -> Any:
        """Memberships (clusters, rows) that sum to 1 less the noise cluster's share."""
        return fuzzy_memberships(self.predict_distances(chunk), self.m, noise=self.delta)[0][0]

    def check(self) -> None:
        super().check()
        require(all_positive(self.gamma) and self.delta > 0, "kernel")


@dataclass(frozen=True, kw_only=True)
class Modes(Fuzzy):
    """Fuzzy k-modes (Huang and Ng, 1999): a prototype holds one level of each nominal column.

    With feature weights of 1/2, d counts mismatches. Number columns keep their means, as in
    k-prototypes. If `binary`, all features mark presence, and their means are rounded to 0 or 1.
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
