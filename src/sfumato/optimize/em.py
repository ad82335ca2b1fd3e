"""The EM loop that fits every family, on any engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from sfumato.arrays import Array
from sfumato.engines.data import Data
from sfumato.families.base import Family

F = TypeVar("F", bound=Family)


@dataclass(frozen=True)
class EMResult(Generic[F]):
    """The outcome of `run_em` for each restart, or for each individual of a genetic population."""

    family: F
    objective: Array  # (restarts,) before the last M step, so an upper bound on the final one
    mass: Array  # (restarts, clusters) each cluster's total responsibility
    n_iter: Array  # (restarts,)
    converged: Array  # (restarts,)

    def _arrays(self) -> tuple[Array, ...]:
        return self.objective, self.mass, self.n_iter, self.converged

    def take(self, restarts: Any) -> "EMResult[F]":
        """The restarts that an index array or a mask selects."""
        return EMResult(self.family.take(restarts), *(array[restarts] for array in self._arrays()))

    def joined(self, others: Sequence["EMResult[F]"]) -> "EMResult[F]":
        """These restarts, followed by those of `others`."""
        by_field = zip(*(result._arrays() for result in (self, *others)), strict=True)
        family = self.family.joined([other.family for other in others])
        return EMResult(family, *map(np.concatenate, by_field))

    def best(self) -> "EMResult[F]":
        """The restart with the lowest objective."""
        return self.take([np.argmin(self.objective)])


def run_em(
    data: Data, family: F, max_iter: int, tol: float, on_step: Callable[[int], None] | None = None
) -> EMResult[F]:
    """Alternate E and M steps until each restart has converged, or `max_iter` is reached.

    All restarts share each pass over the rows, and one that converges drops out of later passes.
    With `tol=0` none converges. `on_step` is called with the number of each iteration.
    """
    active, finished = np.arange(family.n_restarts), []
    for n_iter in range(1, max_iter + 1):
        objective, mass, *_ = totals = data.total(family.statistics)  # the E step
        before, family = family, family.m_step(totals)
        if on_step is not None:
            on_step(n_iter)
        converged = family.has_converged(before, tol) if tol else np.zeros(len(active), bool)
        stops = converged | (n_iter == max_iter)
        if not stops.any():
            continue
        mass = mass.reshape(len(active), -1).astype(float)
        n_iters = np.full(len(active), n_iter)
        result = EMResult(family, objective.astype(float), mass, n_iters, converged)
        if stops.all():
            break
        finished.append((active[stops], result.take(stops)))
        active, family = active[~stops], family.take(~stops)
    if not finished:
        return result
    finished_indices, finished_results = zip(*finished, strict=True)
    original_order = np.argsort(np.concatenate([active, *finished_indices]))
    return result.joined(finished_results).take(original_order)
