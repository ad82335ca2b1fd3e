"""Normal clusters of one shape, among rows whose covariance as a whole is the identity.

What lies within the clusters is then whatever does not lie between them. So a pass needs only the
two products, where a covariance would cost as much again for each axis.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.engines.data import Statistics
from sfumato.families.family import Family, lanes_of
from sfumato.families.mixture import Mixture

_LEAST_VARIANCE = 1e-4


@dataclass(frozen=True, kw_only=True)
class SpheredNormal(Mixture):
    """For searching only: its misfits are right on average over the rows, not for each."""

    def discriminants(self) -> tuple[Array, Array]:
        """Each member's axes between its clusters, and the variance within them along each."""
        spread = self.prototypes * np.sqrt(self.shares)[..., None]
        _, between, axes = np.linalg.svd(spread, full_matrices=False)
        kept = slice(self.n_clusters - 1)
        return axes[:, kept], np.maximum(1 - between[:, kept] ** 2, _LEAST_VARIANCE)

    def _build_operand(self, has_gaps: bool) -> Operand:
        axes, within = self.discriminants()
        means = self.prototypes @ axes.mT
        slopes = means / within[:, None]
        volume = (np.log(within) + 1 / within - 1).sum(axis=1, keepdims=True)
        linear = lanes_of(-2 * slopes @ axes).astype(self.prototypes.dtype)
        return Operand(linear, None, ((slopes * means).sum(axis=2) + volume).ravel())

    def misfits(self, chunk: Matrix) -> Any:
        return Family.distances(self, chunk)

    def update(self, totals: Statistics) -> Self:
        return super().update(totals).with_shares(totals)


def sphered(rows: Matrix) -> tuple[Matrix, Array]:
    """Rows of mean 0 and covariance I, and the matrix that did it, with its leading axis first."""
    weights = rows.row_weights / rows.row_weights.sum()
    offsets = rows.values - weights @ rows.values
    offsets /= (sizes := np.sqrt(weights @ offsets**2) + 1e-30)
    variances, axes = np.linalg.eigh((offsets.T * weights) @ offsets)
    sphering = (axes / np.sqrt(np.maximum(variances, 1e-6))).T[::-1]
    points = (offsets @ sphering.T).astype(np.float32)
    return Matrix.of(points, weights=rows.weights), sphering / sizes
