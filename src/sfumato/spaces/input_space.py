"""Spaces whose prototypes are points of the table, with another distance or another mean."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sfumato.arrays import Array, namespace
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.columns.decoding import modal_levels
from sfumato.spaces.euclidean import Euclidean


@dataclass(frozen=True)
class GaussianInput(Euclidean):
    """d = 2 (1 - K(x, v)) for the Gaussian kernel. A row pulls on v in proportion to K."""

    gamma: float = field(kw_only=True)

    def measure(self, chunk: Matrix, ruler: Operand) -> tuple[Any, Any]:
        exponent = chunk.dot(ruler)
        exponent *= -self.gamma
        xp = namespace(exponent)
        # Clipped, so that K stays clear of denormal numbers and a lone prototype can still move.
        exponent = xp.clip(exponent, -40, 0)
        return -2 * xp.expm1(exponent), xp.exp(exponent)


@dataclass(frozen=True)
class Modes(Euclidean):
    """Prototypes hold one level of each nominal column. With weights of 1/2, d counts mismatches.

    Number columns keep their means, as in k-prototypes, unless they are `binary` presence marks.
    """

    binary: bool = field(default=False, kw_only=True)

    def update(self, sums: Array, mass: Array, previous: Array) -> Array:
        means = super().update(sums, mass, previous)
        if self.binary:
            return (means > 0.5).astype(means.dtype)
        features = self.features
        modes = np.zeros_like(means)
        np.put_along_axis(modes, features.starts[:-1] + modal_levels(features, means), 1, axis=1)
        return np.where(features.by_feature(features.nominal), modes, means)
