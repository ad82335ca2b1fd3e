"""Membership rules: how distances become prototype weights, and what the objective is.

`weigh` takes distances (members, clusters, rows), which it may overwrite, and returns weights of
that shape with each row's share of the objective, (members, rows).
"""

from dataclasses import dataclass
from typing import Any

from sfumato.arrays import Array, namespace, require
from sfumato.solver.partition import partition


@dataclass(frozen=True)
class Fuzzy:
    """Fuzzy c-means: J = sum u^m d."""

    m: float

    def weigh(self, distance: Any) -> tuple[Any, Any]:
        return partition(distance, self.m, raised=True)

    def check(self) -> None:
        require(self.m > 1, "fuzzifier")


@dataclass(frozen=True)
class NoiseCluster(Fuzzy):
    """A further cluster at distance `delta` from every row absorbs the rows that fit no other."""

    delta: float

    def weigh(self, distance: Any) -> tuple[Any, Any]:
        return partition(distance, self.m, raised=True, noise=self.delta)

    def typicality(self, distance: Any) -> Any:
        return partition(distance, self.m, noise=self.delta)[0]


@dataclass(frozen=True)
class Possibilistic(Fuzzy):
    """PFCM: J = sum (a u^m + b t^eta) d + sum g (1 - t)^eta, with g the clusters' `scales`."""

    a: float
    b: float
    eta: float
    scales: Array  # (clusters,)

    def _scales_like(self, distance: Any) -> Any:
        xp = namespace(distance)
        return xp.asarray(self.scales[:, None], dtype=distance.dtype, device=distance.device)

    def typicality(self, distance: Any) -> Any:
        # t = 1 / (1 + (b d / g)^(1 / (eta - 1))) is the membership of a cluster at b d / g that
        # competes with noise at 1.
        relative = distance * (self.b / self._scales_like(distance))
        alone = relative.reshape(-1, 1, distance.shape[-1])
        return partition(alone, self.eta, noise=1.0)[0].reshape(distance.shape)

    def weigh(self, distance: Any) -> tuple[Any, Any]:
        scales = self._scales_like(distance)
        alone = (distance * (self.b / scales)).reshape(-1, 1, distance.shape[-1])
        raised, costs = partition(alone, self.eta, raised=True, noise=1.0)
        cost = (costs.reshape(distance.shape) * scales).sum(axis=1)
        fuzzy, fuzzy_cost = partition(distance, self.m, raised=True)
        return self.a * fuzzy + self.b * raised.reshape(distance.shape), self.a * fuzzy_cost + cost


@dataclass(frozen=True)
class Intuitionistic(Fuzzy):
    """Chaira's rule: prototypes weigh rows by their membership plus their hesitation."""

    alpha: float

    def with_hesitation(self, membership: Any) -> Any:
        """u* = 1 - (1 - u^alpha)^(1 / alpha)."""
        remainder = namespace(membership).clip(1 - membership**self.alpha, 0, 1)
        return 1 - remainder ** (1 / self.alpha)

    def weigh(self, distance: Any) -> tuple[Any, Any]:
        membership, _ = partition(distance + 0, self.m)
        weights = self.with_hesitation(membership) ** self.m
        return weights, (weights * distance).sum(axis=1)
