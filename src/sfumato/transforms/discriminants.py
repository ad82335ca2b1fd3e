"""A projection of correlated numbers, in which a missing cell is what the others predict."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, Record, namespace, require
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.transforms.projection import Projection

_STEPS = 12  # of conjugate gradients


@dataclass(frozen=True)
class Discriminants(Projection):
    """Such axes cancel what the columns share. With a cell left at its mean, they would not."""

    covariance: Array = field(kw_only=True)  # (features, features) of the whole table

    kind: ClassVar[str] = "discriminants"

    def coordinates(self, rows: Matrix) -> Any:
        points = super().coordinates(rows)
        if not rows.has_gaps:
            return points
        width = len(self.covariance)
        missing = rows.dot(Operand(np.eye(width, 2 * width, width, rows.dtype)))
        partial = missing.sum(axis=0) > 0
        sizes = np.sqrt(np.diag(self.covariance))
        cells = self.space.project(rows, np.diag(1 / sizes).astype(rows.dtype))[:, partial]
        correlation = rows.asarray(self.covariance / sizes / sizes[:, None])
        predicted = correlation @ _solved(correlation, cells, 1 - missing[:, partial])
        points[:-1, partial] += rows.asarray(self.axes * sizes) @ (predicted * missing[:, partial])
        return points

    def gap_covariance(self) -> Array:
        return self.axes @ self.covariance @ self.axes.T

    def record(self) -> Record:
        return super().record() | {"covariance": self.covariance}

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        plain, covariance = Projection.restore(record, features), record["covariance"]
        require(covariance.shape == (features.n_columns, features.width), "covariance")
        require(np.isfinite(covariance).all() and np.diag(covariance).min() > 0, "covariance")
        return cls(plain.space, plain.axes, plain.radius, covariance=covariance)


def _solved(matrix: Any, cells: Any, observed: Any) -> Any:
    """For each row, `matrix` x = `cells` within its observed columns; shape (columns, rows)."""
    solution, residual, direction = namespace(cells).zeros_like(cells), cells, cells
    size = (residual * residual).sum(axis=0)
    for _ in range(_STEPS):
        image = (matrix @ direction) * observed
        step = size / ((direction * image).sum(axis=0) + 1e-12)
        solution, residual = solution + step * direction, residual - step * image
        size, before = (residual * residual).sum(axis=0), size
        direction = residual + size / (before + 1e-12) * direction
    return solution
