"""The map from a row to a few coordinates: one narrow product, then small repairs."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, Record, namespace, require
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import KeepsOperand, Operand
from sfumato.transforms.transform import Transform

_LEAST_SHARE = 1 / 3  # of a row that is observed; an emptier row stays near the centre
_FAR, _FARTHEST_SHARE = 2.0, 0.02


@dataclass(frozen=True)
class Projection(KeepsOperand, Transform):
    """Coordinates along `axes`, of the centred rows.

    A row with gaps is stretched to make up for them, so that such rows do not gather at the
    centre. A row further out than `radius` is drawn in to it, so that it gets no cluster of its
    own. A blank row keeps its place among the rows, but has no weight.
    """

    space: Euclidean
    axes: Array  # (rank, features)
    radius: float | None = None

    kind: ClassVar[str] = "projection"

    @property
    def width(self) -> int:
        return len(self.axes)

    def __call__(self, rows: Matrix) -> Matrix:
        points = rows.dot(self.operand(rows.has_gaps))
        xp = namespace(points)
        if rows.has_gaps:
            points = points[:-1] / xp.clip(points[-1], _LEAST_SHARE, None)
        mapped = rows.with_values(self.drawn_in(points).T)
        if rows.blank is None:
            return mapped
        counted = xp.asarray(~rows.blank, dtype=points.dtype)
        return replace(mapped, weights=counted if rows.weights is None else counted * rows.weights)

    def drawn_in(self, points: Any) -> Any:
        """`points` (rank, rows), with none further out than the radius."""
        if self.radius is None:
            return points
        return points * (self.radius / namespace(points).clip(_lengths(points), self.radius, None))

    def _build_operand(self, has_gaps: bool) -> Operand:
        """With gaps, a last lane gives the share of the axes that the row has cells for."""
        operand = self.space.projector(self.axes, has_gaps)
        if not has_gaps:
            return operand
        features = self.space.features
        parts = features.by_column(np.square(self.axes).sum(axis=0) * features.variance)
        lane = np.append(np.zeros(features.width), -parts / (parts.sum() or 1))
        coefficients = np.vstack([operand.coefficients, lane], dtype=self.axes.dtype)
        return Operand(coefficients, None, np.append(operand.bias, 1))  # type: ignore[arg-type]

    def record(self) -> Record:
        mean, variance = self.space.features.mean, self.space.features.variance
        return {"axes": self.axes, "mean": mean, "variance": variance, "radius": self.radius}

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        features = replace(features, mean=record["mean"], variance=record["variance"])
        features.check()
        axes, radius = record["axes"], record["radius"]
        require(axes.ndim == 2 and axes.shape[1] == features.width, "axes")
        require(len(axes) and np.isfinite(axes).all(), "axes")
        require(radius is None or radius > 0, "radius")
        return cls(Euclidean.of(features), axes, radius)


def _lengths(points: Any) -> Any:
    return namespace(points).sqrt((points * points).sum(axis=0))


def usual_radius(points: Array) -> float | None:
    """A radius with only a few far rows outside it. `points` is (rows, rank)."""
    middle, edge = np.quantile(_lengths(points.T), [0.5, 1 - _FARTHEST_SHARE])
    return float(max(_FAR * middle, edge)) or None
