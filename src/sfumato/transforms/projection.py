"""The map from a row to a few coordinates: one narrow product, then small repairs.

A projection of correlated numbers, in which a missing cell is what the others predict.
"""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, Record, namespace, require
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import KeepsOperand, Operand
from sfumato.transforms.base import Transform

_LEAST_SHARE = 1 / 3  # of a row that is observed; an emptier row stays near the centre
_NEXT_TO_NOTHING = 1e-4
_SHORTEST_SHARE = 0.1
_FAR, _FARTHEST_SHARE = 2.0, 0.02

_STEPS = 12  # of conjugate gradients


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
        points = self.coordinates(rows)
        xp = namespace(points)
        answered = xp.clip(points[-1], _NEXT_TO_NOTHING, 1) if rows.has_gaps else None
        if answered is not None:
            points = points[:-1] / xp.clip(answered, _LEAST_SHARE, None)
        mapped = replace(rows.with_values(self.drawn_in(points).T), answered=answered)
        if rows.blank is None:
            return mapped
        counted = xp.asarray(~rows.blank, dtype=points.dtype)
        return replace(mapped, weights=counted if rows.weights is None else counted * rows.weights)

    def coordinates(self, rows: Matrix) -> Any:
        """Shape (rank, rows). With gaps, a last lane has the share of the axes that a row saw."""
        return rows.dot(self.operand(rows.has_gaps))

    def drawn_in(self, points: Any) -> Any:
        """`points` (rank, rows), with none further out than the radius."""
        if self.radius is None:
            return points
        return points * (self.radius / namespace(points).clip(_lengths(points), self.radius, None))

    def _build_operand(self, has_gaps: bool) -> Operand:
        operand = self.space.projector(self.axes, has_gaps)
        if not has_gaps:
            return operand
        features = self.space.features
        parts = features.by_column(np.square(self.axes).sum(axis=0) * features.variance)
        lane = np.append(np.zeros(features.width), -parts / (parts.sum() or 1))
        coefficients = np.vstack([operand.coefficients, lane], dtype=self.axes.dtype)
        return Operand(coefficients, None, np.append(operand.bias, 1))  # type: ignore[arg-type]

    def gap_covariance(self) -> Array:
        """Of the error (rank, rank) in the coordinates of a row that answered half the columns."""
        return (self.axes * self.space.features.variance) @ self.axes.T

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


def with_missing_noise(rows: Matrix) -> tuple[Matrix, Any]:
    """Projected rows stretched all the way, and the multiple of the gap covariance in each."""
    if (answered := rows.answered) is None:
        return rows, None
    stretch = namespace(answered).clip(_LEAST_SHARE / answered, 1, None)
    return rows.with_values(rows.values * stretch[:, None]), 1 / answered - 1


def _lengths(points: Any) -> Any:
    return namespace(points).sqrt((points * points).sum(axis=0))


def clipping_radius(points: Array) -> float | None:
    """A radius with only a few far rows outside it. `points` is (rows, rank)."""
    middle, edge = np.quantile(_lengths(points.T), [0.5, 1 - _FARTHEST_SHARE])
    return float(max(_FAR * middle, edge)) or None


def document_radius(points: Array) -> float | None:
    """A radius that most rows reach, so that only their direction counts.

    Near-copies lie far out along an axis of their own, and would take a cluster. Documents with
    few telling words stay inside, and so are less certain.
    """
    return float(np.quantile(_lengths(points.T), _SHORTEST_SHARE)) or None


def unit_rows(points: Array) -> Array:
    return points / np.maximum(_lengths(points.T), 1e-30)[:, None]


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
