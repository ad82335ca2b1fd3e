"""Fuzzy c-means, and Chaira's intuitionistic variant."""

from dataclasses import KW_ONLY, dataclass
from functools import singledispatch
from typing import Any, ClassVar

from sfumato.arrays import namespace, require
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Statistics
from sfumato.families.family import Family
from sfumato.families.memberships import fuzzy_memberships

LEAST_M, GREATEST_M = 1.00005, 2.0  # below the least, float32 rounding would move memberships


@dataclass(frozen=True)
class Fuzzy(Family):
    """J = sum u^m d. A prototype is the u^m-weighted mean of the rows."""

    _: KW_ONLY
    m: float = GREATEST_M

    kind: ClassVar[str] = "fuzzy"
    saved: ClassVar[dict[str, str]] = {"fuzzifier": "m"}

    def share_out(self, distance: Any) -> Any:
        return fuzzy_memberships(distance, self.m)[0]

    def weigh(self, distance: Any) -> tuple[Any, Any]:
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

    def weigh(self, distance: Any) -> tuple[Any, Any]:
        pulls = self.with_hesitation(self.share_out(distance + 0)) ** self.m
        return pulls, (pulls * distance).sum(axis=1)

    def hesitation(self, chunk: Matrix) -> Any:
        membership = self.memberships(chunk)
        return self.with_hesitation(membership) - membership
