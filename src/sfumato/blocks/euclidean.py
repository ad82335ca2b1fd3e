"""Weighted squared Euclidean distances, means and inner products, with missing values."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sfumato.arrays import Array, namespace, require, spans
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand

_CELLS_AT_A_TIME = 2**23  # the size limit of rows that are made dense


@dataclass(frozen=True)
class Euclidean:
    """d(x, v) = the sum of `weights` times squared differences, over the observed cells of x.

    A missing cell adds its column's variance times `missing_cost`, whichever the cluster.
    Prototypes are means of observed cells. So a missing cell affects neither the row's nearest
    cluster nor any prototype.
    """

    features: Features
    weights: Array  # (features,)
    missing_cost: float = 1.0

    @classmethod
    def of(cls, features: Features, column_weights: Array | None = None) -> "Euclidean":
        weights = np.ones(features.n_columns) if column_weights is None else column_weights
        return cls(features, features.by_feature(weights))

    @classmethod
    def plain(cls, width: int) -> "Euclidean":
        return cls.of(Features.plain(width))

    @cached_property
    def column_variance(self) -> Array:
        """Each column's weighted variance, summed over its features."""
        return self.features.by_column(self.weights * self.features.variance)

    def centred_on(self, rows: Matrix) -> "Euclidean":
        """The same metric, with the features' mean taken from these rows."""
        weights = rows.row_weights
        sums, mass = rows.sums(weights[None]), weights.sum(keepdims=True)
        mean = self.means(sums, mass, self.features.mean[None].astype(rows.dtype))[0]
        return Euclidean(replace(self.features, mean=mean.astype(np.float64)), self.weights)

    # Between rows and points.

    def distance_operand(self, prototypes: Array, has_missing: bool) -> Operand:
        """The operand that gives squared distances to `prototypes`, shape (lanes, features)."""
        weights = self.weights.astype(prototypes.dtype, copy=False)
        coefficients = prototypes * (-2 * weights)
        if not has_missing:
            lengths = -0.5 * np.einsum("lf,lf->l", coefficients, prototypes)
            return Operand(coefficients, weights, lengths)
        lengths = -0.5 * self.features.by_column(coefficients * prototypes)
        if_missing = (self.missing_cost * self.column_variance).astype(lengths.dtype) - lengths
        squares = np.append(weights, np.zeros(self.features.n_columns, weights.dtype))
        return Operand(np.hstack([coefficients, if_missing]), squares, lengths.sum(axis=1))

    def means(self, sums: Array, mass: Array, previous: Array) -> Array:
        """Means of observed cells, from weighted sums (lanes, width) and total weights (lanes,).

        A feature that has almost no observed weight keeps its value from `previous`.
        """
        width = self.features.width
        observed = mass = mass[:, None].astype(sums.dtype)
        if sums.shape[1] > width:
            observed = self.features.by_feature(mass - sums[:, width:])
        enough = observed > 1e-5 * mass + np.finfo(previous.dtype).tiny
        if enough.all():
            return (sums[:, :width] / observed).astype(previous.dtype, copy=False)
        return np.divide(sums[:, :width], observed, out=previous.copy(), where=enough)

    def as_points(self, rows: Matrix) -> Array:
        """The rows as a dense array (rows, features), with missing cells imputed by the mean."""
        points, width = rows.toarray(), self.features.width
        if not rows.has_missing:
            return points
        imputed = self.features.by_feature(points[:, width:]) * self.features.mean
        return points[:, :width] + imputed.astype(points.dtype)

    def distances(self, rows: Matrix, points: Array) -> Array:
        """The squared distance from each row to each point, shape (points, rows)."""
        return rows.dot(self.distance_operand(points, rows.has_missing))

    # Products with the centred rows C = Z - mean, in which a missing cell is 0.

    def projector(self, axes: Array, has_missing: bool) -> Operand:
        """The operand for `axes @ C.T`, where `axes` is (lanes, features). No weights apply."""
        mean = self.features.mean.astype(axes.dtype, copy=False)
        if not has_missing:
            return Operand(axes, None, -(axes @ mean))
        at_mean = self.features.by_column(axes * mean)
        return Operand(np.hstack([axes, at_mean]), None, -at_mean.sum(axis=1))

    def project(self, rows: Matrix, axes: Array) -> Array:
        """`axes @ C.T`: (lanes, features) to (lanes, rows)."""
        return rows.dot(self.projector(axes, rows.has_missing))

    def centre_sums(self, sums: Array, mass: Array) -> Array:
        """`W @ C` from `W @ Z` and the row sums of W."""
        width = self.features.width
        observed = mass[:, None].astype(sums.dtype)
        if sums.shape[1] > width:
            observed = self.features.by_feature(observed - sums[:, width:])
        centred = observed * self.features.mean.astype(sums.dtype)
        return np.subtract(sums[:, :width], centred, out=centred)

    def combine(self, rows: Matrix, weights: Array) -> Array:
        """`weights @ C`: (lanes, rows) to (lanes, features)."""
        return self.centre_sums(rows.sums(weights), weights.sum(axis=1))

    # Between rows.

    def lengths(self, rows: Matrix, origin: Array | None = None) -> Array:
        """Each row's squared distance from `origin`, which is the mean by default."""
        point = self.features.mean if origin is None else origin
        return self.distances(rows, point[None].astype(rows.dtype))[0]

    def inner_products(self, rows: Matrix, others: Matrix, origin: Array | None = None) -> Array:
        """Weighted inner products about `origin`, the mean by default; shape (others, rows)."""
        # `others` is made dense, so let it be the smaller set, unless `rows` is on a GPU.
        if others.n_rows > rows.n_rows and type(others) is type(rows):
            return np.ascontiguousarray(self.inner_products(others, rows, origin).T)
        mean, dtype = self.features.mean, rows.dtype
        origin = mean if origin is None else origin
        products = rows.empty((others.n_rows, rows.n_rows))
        for batch in spans(others.n_rows, max(_CELLS_AT_A_TIME // others.width, 16)):
            axes = self.as_points(others.take(batch))
            axes -= origin.astype(dtype)
            axes *= self.weights.astype(dtype)
            products[batch] = self.project(rows, axes)
            if origin is not mean:
                products[batch] += rows.asarray(axes @ (mean - origin))[:, None]
        return products

    def pairwise(self, rows: Matrix, others: Matrix) -> Array:
        """Squared distances between two sets of rows, shape (others, rows).

        With missing cells this is the expected distance, if each is a random draw from its column.
        """
        distances = self.inner_products(rows, others)
        distances *= -2
        distances += self.lengths(rows)
        distances += rows.asarray(self.lengths(others))[:, None]
        return namespace(distances).clip(distances, 0, None, out=distances)

    def check(self) -> None:
        require(self.weights.shape == (self.features.width,), "feature weights")
        require(np.all(np.isfinite(self.weights) & (self.weights >= 0)), "feature weights")
        require(0 <= self.missing_cost <= 1, "cost of a missing cell")
