"""Prototypes that are points of the table, at a Gaussian kernel's distance from the rows."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from sfumato.arrays import namespace, require
from sfumato.blocks.matrix import Matrix
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.memberships import fuzzy_memberships


@dataclass(frozen=True, kw_only=True)
class GaussianFuzzy(Fuzzy):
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

    def weigh(self, distance: Any) -> tuple[Any, Any]:
        return fuzzy_memberships(distance, self.m, raised=True, noise=self.delta)

    def pulls(self, chunk: Matrix) -> tuple[Any, Any]:
        exponent = self._exponent(super().distances(chunk))
        xp = namespace(exponent)
        pulls, cost = self.weigh(-2 * xp.expm1(exponent))
        pulls *= xp.exp(exponent)
        return pulls, cost

    def cluster_typicality(self, chunk: Matrix) -> Any:
        """The memberships that are left once the noise cluster has taken its share."""
        return fuzzy_memberships(self.assess(chunk), self.m, noise=self.delta)[0][0]

    def check(self) -> None:
        super().check()
        require(self.gamma > 0 and self.delta > 0, "kernel")
