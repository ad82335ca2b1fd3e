"""Linear projections to a few coordinates, which allow for missing values and clip outliers."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, Record, namespace, require
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import CachesOperand, Operand
from sfumato.transforms.base import Transform

_LEAST_OBSERVED = 1 / 3  # a row with a smaller observed share is rescaled as if it had this one
_OBSERVED_FLOOR = 1e-4
_DOCUMENT_QUANTILE = 0.1
_MEDIAN_NORMS, CLIPPED_SHARE = 2.0, 0.02  # see `clipping_radius`
_CG_STEPS = 12  # of conjugate gradients


@dataclass(frozen=True)
class Projection(CachesOperand, Transform):
    """Projects the centred rows on `axes`.

    A row with missing values is divided by its observed share, so that such rows do not gather at
    the centre. Norms are clipped to `radius`, so that an outlier does not get a cluster to itself.
    A blank row is kept, with a weight of 0.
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
        answered = xp.clip(points[-1], _OBSERVED_FLOOR, 1) if rows.has_missing else None
        if answered is not None:
            points = points[:-1] / xp.clip(answered, _LEAST_OBSERVED, None)
        mapped = replace(rows.with_values(self.clip_norms(points).T), answered=answered)
        if rows.blank is None:
            return mapped
        not_blank = xp.asarray(~rows.blank, dtype=points.dtype)
        weights = not_blank if rows.weights is None else not_blank * rows.weights
        return replace(mapped, weights=weights)

    def coordinates(self, rows: Matrix) -> Any:
        """The raw coordinates (rank, rows), before rescaling and clipping.

        If values are missing, a further last coordinate holds each row's observed share, in which a
        column counts by the variance that it contributes along the axes.
        """
        return rows.dot(self.operand(rows.has_missing))

    def clip_norms(self, points: Any) -> Any:
        """`points` (rank, rows) with their norms clipped to the radius."""
        if self.radius is None:
            return points
        return points * (self.radius / namespace(points).clip(_norms(points), self.radius, None))

    def _build_operand(self, has_missing: bool) -> Operand:
        operand = self.space.projector(self.axes, has_missing)
        if not has_missing:
            return operand
        features = self.space.features
        parts = features.by_column(np.square(self.axes).sum(axis=0) * features.variance)
        lane = np.append(np.zeros(features.width), -parts / (parts.sum() or 1))
        coefficients = np.vstack([operand.coefficients, lane], dtype=self.axes.dtype)
        return Operand(coefficients, None, np.append(operand.bias, 1))  # type: ignore[arg-type]

    def noise_covariance(self) -> Array:
        """The covariance (rank, rank) of the error in a row with half its cells missing."""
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


@dataclass(frozen=True)
class Discriminants(Projection):
    """A projection on discriminant axes, which imputes missing cells by linear regression.

    Such axes cancel what correlated columns share, which fails if a missing cell is left at its
    mean.
    """

    covariance: Array = field(kw_only=True)  # (features, features) of the whole table

    kind: ClassVar[str] = "discriminants"

    def coordinates(self, rows: Matrix) -> Any:
        points = super().coordinates(rows)
        if not rows.has_missing:
            return points
        width = len(self.covariance)
        missing = rows.dot(Operand(np.eye(width, 2 * width, width, rows.dtype)))
        incomplete = missing.sum(axis=0) > 0
        deviations = np.sqrt(np.diag(self.covariance))
        cells = self.space.project(rows, np.diag(1 / deviations).astype(rows.dtype))[:, incomplete]
        correlation = rows.asarray(self.covariance / deviations / deviations[:, None])
        predicted = correlation @ _solve_observed(correlation, cells, 1 - missing[:, incomplete])
        imputed = predicted * missing[:, incomplete]
        points[:-1, incomplete] += rows.asarray(self.axes * deviations) @ imputed
        return points

    def noise_covariance(self) -> Array:
        return self.axes @ self.covariance @ self.axes.T

    def record(self) -> Record:
        return super().record() | {"covariance": self.covariance}

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        plain, covariance = Projection.restore(record, features), record["covariance"]
        require(covariance.shape == (features.n_columns, features.width), "covariance")
        require(np.isfinite(covariance).all() and np.diag(covariance).min() > 0, "covariance")
        return cls(plain.space, plain.axes, plain.radius, covariance=covariance)


def with_missing_noise(rows: Matrix) -> tuple[Matrix, Any]:
    """Projected rows rescaled by 1 / f, and their noise factors 1 / f - 1, for an observed share f.

    `Projection` caps its rescaling at 3, and this applies the remainder. A row's noise covariance
    is its factor times `noise_covariance`. The factors are None if no value is missing.
    """
    if (answered := rows.answered) is None:
        return rows, None
    stretch = namespace(answered).clip(_LEAST_OBSERVED / answered, 1, None)
    return rows.with_values(rows.values * stretch[:, None]), 1 / answered - 1


def clipping_radius(points: Array) -> float | None:
    """Twice the median norm of `points` (rows, rank), or more if that would clip over 2%."""
    median, upper = np.quantile(_norms(points.T), [0.5, 1 - CLIPPED_SHARE])
    return float(max(_MEDIAN_NORMS * median, upper)) or None


def document_radius(points: Array) -> float | None:
    """A radius that clips most documents, so that only their direction counts.

    Near-duplicates lie far out along one axis, and would otherwise take a cluster. Documents with
    few informative words stay inside the radius, and so get softer memberships.
    """
    return float(np.quantile(_norms(points.T), _DOCUMENT_QUANTILE)) or None


def unit_rows(points: Array) -> Array:
    """`points` (rows, rank) scaled to unit norm."""
    return points / np.maximum(_norms(points.T), 1e-30)[:, None]


def _norms(points: Any) -> Any:
    return namespace(points).sqrt((points * points).sum(axis=0))


def _solve_observed(matrix: Any, cells: Any, observed: Any) -> Any:
    """Solve `matrix` x = `cells` within each row's observed columns, by conjugate gradients.

    `cells`, `observed` and the result have shape (columns, rows).
    """
    solution, residual, direction = namespace(cells).zeros_like(cells), cells, cells
    size = (residual * residual).sum(axis=0)
    for _ in range(_CG_STEPS):
        image = (matrix @ direction) * observed
        step = size / ((direction * image).sum(axis=0) + 1e-12)
        solution, residual = solution + step * direction, residual - step * image
        size, before = (residual * residual).sum(axis=0), size
        direction = residual + size / (before + 1e-12) * direction
    return solution
