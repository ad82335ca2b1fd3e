"""Principal coordinates from distances (classical scaling), with Gower's formula for new rows."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from sfumato.arrays import Array, Record, require, within
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.transforms.base import Transform
from sfumato.transforms.nystrom import eigenbasis, mapped_rows

# Distances that are not Euclidean, or are rounded, give negative eigenvalues. An axis below this
# share of the largest of them is mostly that distortion, which it would magnify in a new row.
_SMALLEST_AXIS = 0.25


@dataclass(frozen=True)
class DistanceMap(Transform):
    """Maps a row of distances to the training rows. A missing one counts as its column's mean."""

    features: Features
    columns: Array  # (landmarks,) which training rows are landmarks
    mean_squares: Array  # (landmarks,) each one's mean squared distance to them all
    basis: Array  # (landmarks, rank)

    kind: ClassVar[str] = "distance map"

    @property
    def width(self) -> int:
        return self.basis.shape[1]

    def __call__(self, rows: Matrix) -> Matrix:
        squares = np.square(distances_to(self.columns, self.features, rows))
        products, lengths = _about_the_centre(squares, self.mean_squares)
        return mapped_rows(rows, products @ self.basis, lengths)

    def record(self) -> Record:
        return {"landmarks": self.columns, "mean_squares": self.mean_squares, "basis": self.basis}

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        columns, mean_squares, basis = record["landmarks"], record["mean_squares"], record["basis"]
        require(basis.ndim == 2 and basis.size and within(columns, features.width), "distance map")
        require(columns.shape == mean_squares.shape == basis.shape[:1], "distance map")
        return cls(features, columns, mean_squares, basis)


def distances_to(columns: Array, features: Features, rows: Matrix) -> Array:
    """These columns of the encoded rows, as the user gave them."""
    return Euclidean.of(features).as_points(rows)[:, columns] - features.origin[columns]


def fit_distance_map(features: Features, columns: Array, square: Array, n_axes: int) -> DistanceMap:
    """`square` has the distances between the landmarks, which are its rows and `columns`."""
    squares = np.square((square + square.T) / 2)
    mean_squares = squares.mean(axis=0)
    products = _about_the_centre(squares, mean_squares)[0]
    basis = eigenbasis(products, n_axes, _SMALLEST_AXIS)
    return DistanceMap(features, columns, mean_squares, basis)


def _about_the_centre(squares: Array, mean_squares: Array) -> tuple[Array, Array]:
    """The rows' inner products with the landmarks, and squared norms, about the landmarks' mean."""
    by_row, overall = squares.mean(axis=1), mean_squares.mean()
    return (by_row[:, None] + mean_squares - overall - squares) / 2, by_row - overall / 2
