"""The one loop: add up a family's statistics over the rows, and update it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from sfumato.arrays import Array
from sfumato.engines.data import Data
from sfumato.families.base import Family

F = TypeVar("F", bound=Family)


@dataclass(frozen=True)
class Population(Generic[F]):
    """The members of a family, with how far each has come."""

    family: F
    objective: Array  # (members,) before the last move, so an upper bound on the present one
    mass: Array  # (members, clusters) total pull on each cluster
    n_iter: Array  # (members,)
    converged: Array  # (members,)

    def _facts(self) -> tuple[Array, ...]:
        return self.objective, self.mass, self.n_iter, self.converged

    def take(self, members: Any) -> "Population[F]":
        return Population(self.family.take(members), *(fact[members] for fact in self._facts()))

    def joined(self, others: Sequence["Population[F]"]) -> "Population[F]":
        facts = map(np.concatenate, zip(*(each._facts() for each in (self, *others)), strict=True))
        return Population(self.family.joined([other.family for other in others]), *facts)

    def best(self) -> "Population[F]":
        return self.take([np.argmin(self.objective)])


def run_em(
    data: Data, family: F, max_iter: int, tol: float, on_step: Callable[[int], None] | None = None
) -> Population[F]:
    """Step each member until it has settled to within `tol`. With a `tol` of 0 none does."""
    places, ended = np.arange(family.n_restarts), []
    for n_iter in range(1, max_iter + 1):
        objective, mass, *_ = totals = data.total(family.statistics)
        before, family = family, family.m_step(totals)
        if on_step is not None:
            on_step(n_iter)
        settled = family.has_converged(before, tol) if tol else np.zeros(len(places), bool)
        if not (ends := settled | (n_iter == max_iter)).any():
            continue
        mass = mass.reshape(len(places), -1).astype(float)
        state = Population(family, objective.astype(float), mass, places * 0 + n_iter, settled)
        if ends.all():
            break
        ended.append((places[ends], state.take(ends)))
        places, family = places[~ends], family.take(~ends)
    if not ended:
        return state
    earlier_places, earlier = zip(*ended, strict=True)
    return state.joined(earlier).take(np.argsort(np.concatenate([places, *earlier_places])))
