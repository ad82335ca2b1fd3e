"""Possibilistic fuzzy c-means."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from sfumato.arrays import Array, namespace, require
from sfumato.blocks.matrix import Matrix
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.memberships import fuzzy_memberships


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

    def weigh(self, distance: Any) -> tuple[Any, Any]:
        typical, costs = self._alone(distance, raised=True)
        fuzzy, fuzzy_cost = super().weigh(distance)
        return self.a * fuzzy + self.b * typical, self.a * fuzzy_cost + costs.sum(axis=1)

    def cluster_typicality(self, chunk: Matrix) -> Any:
        """How well each row fits each cluster by itself."""
        return self._alone(self.assess(chunk), raised=False)[0][0]

    def reordered(self, clusters: Array) -> Self:
        return replace(super().reordered(clusters), scales=self.scales[clusters])

    def check(self) -> None:
        super().check()
        require(self.scales.shape == (self.n_clusters,) and self.eta > 1, "cluster scales")
