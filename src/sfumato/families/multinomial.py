"""Latent classes of documents: each class has a probability for every term."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.engines.data import Statistics
from sfumato.families.family import lanes_of
from sfumato.families.latent_class import log_factorial
from sfumato.families.mixture import Mixture


@dataclass(frozen=True, kw_only=True)
class Multinomial(Mixture):
    """A prototype holds mean counts. Only their proportions matter, so length is no trait."""

    smoothing: float = 0.0  # each class gets this share of all rows again, as average rows

    kind: ClassVar[str] = "multinomial"

    @property
    def n_parameters(self) -> int:
        return self.n_clusters * int(np.count_nonzero(self.space.features.mean)) - 1

    def at(self, prototypes: Array) -> Self:
        return super().at(((prototypes + self.space.features.mean) / 2).astype(prototypes.dtype))

    def _build_operand(self, has_gaps: bool) -> Operand:
        means = np.maximum(lanes_of(self.prototypes), 1e-15)
        return Operand(-2 * np.log(means / means.sum(axis=1, keepdims=True)))

    def misfits(self, chunk: Matrix) -> Any:
        return chunk.dot(self.operand(False)).reshape(self.n_members, -1, chunk.n_rows)

    def assess(self, chunk: Matrix) -> Any:
        """With the number of orders that a row's terms can come in, the same in every class."""
        total = Operand(np.ones((1, chunk.width), chunk.dtype))
        repeats = chunk.with_cells(lambda cells, _: log_factorial(cells)).dot(total)
        orders = log_factorial(chunk.dot(total)) - repeats
        return self.distances(chunk) - orders * (2 / self.temperature)

    def update(self, totals: Statistics) -> Self:
        _, mass, sums = totals
        extra = (self.smoothing + 1e-12) * mass.sum(dtype=float) / self.n_members
        means = (sums + extra * self.space.features.mean) / (mass[:, None] + extra)
        prototypes = means.reshape(self.prototypes.shape).astype(self.prototypes.dtype)
        return replace(self, prototypes=prototypes).with_shares(totals)
