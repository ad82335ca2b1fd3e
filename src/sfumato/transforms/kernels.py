"""Kernel functions between encoded rows, and automatic choices of gamma."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sfumato.arrays import Array, namespace, spans
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.transforms.base import sparse_counts

KERNEL_NAMES = "linear", "rbf", "poly", "tanimoto", "precomputed"
_ROWS_FOR_QUANTILE = 400


@dataclass(frozen=True)
class Kernel:
    """A kernel, named in `KERNEL_NAMES` or a callable, with the feature weights of `space`."""

    kind: str | Callable[[Any, Any], Any]
    space: Euclidean
    gamma: float = 1.0
    degree: float = 3
    coef0: float = 1.0

    def gram(self, rows: Matrix, others: Matrix) -> Array:
        """K between each of `others` and each of `rows`, shape (others, rows)."""
        if callable(self.kind):
            return self._call(others, rows)
        if self.kind == "rbf":
            exponent = self.space.pairwise(rows, others)
            exponent *= -self.gamma
            xp = namespace(exponent)
            return xp.exp(xp.clip(exponent, -40, None, out=exponent), out=exponent)
        if self.kind == "linear":  # centring changes no distance, and saves precision
            return self.space.inner_products(rows, others)
        space = self._presence_space() if self.kind == "tanimoto" else self.space
        products = space.inner_products(rows, others, space.features.origin)
        if self.kind == "poly":
            return self._polynomial(products)
        lengths = rows.asarray(self._lengths(space, others))
        unions = self._lengths(space, rows) + lengths[:, None] - products
        xp, typical = namespace(unions), space.column_variance.sum()
        both_empty = unions <= float(1e3 * np.finfo(rows.dtype).eps * typical)
        return xp.where(both_empty, 1, products / xp.where(both_empty, 1, unions))

    def diagonal(self, rows: Matrix) -> Array:
        """K(x, x) for each row."""
        if callable(self.kind):
            parts = (rows.take(batch) for batch in spans(rows.n_rows, 128))
            return np.concatenate([np.diagonal(self._call(part, part)) for part in parts])
        if self.kind == "linear":
            return self.space.lengths(rows)
        if self.kind == "poly":
            return self._polynomial(self._lengths(self.space, rows))
        return rows.asarray(np.ones(rows.n_rows))

    def _presence_space(self) -> Euclidean:
        """The space without the features that mean "absent", which Tanimoto's kernel ignores."""
        return replace(self.space, weights=self.space.weights * self.space.features.presence)

    @staticmethod
    def _lengths(space: Euclidean, rows: Matrix) -> Array:
        """Squared norms about the origin. A missing cell adds its column's expected square."""
        features = space.features
        offset = features.by_column(space.weights * (features.mean - features.origin) ** 2)
        lengths = space.lengths(rows, features.origin)
        if rows.has_missing:
            lengths += rows.dot(Operand(np.append(np.zeros(features.width), offset)[None]))[0]
        return lengths

    def _polynomial(self, products: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            values = (self.gamma * products + self.coef0) ** self.degree
        return _check_finite(values, f"gamma={self.gamma:.3g} and degree={self.degree}")

    def _call(self, left: Matrix, right: Matrix) -> Array:
        values = self.kind(self._for_callable(left), self._for_callable(right))  # type: ignore[operator]
        values = np.array(values.toarray() if hasattr(values, "toarray") else values, left.dtype)
        if values.shape != (left.n_rows, right.n_rows):
            raise ValueError(
                f"kernel returned shape {values.shape} for {left.n_rows} and {right.n_rows} rows. "
                "It must take two matrices and return the kernel between each pair of their rows."
            )
        return _check_finite(values, "the callable")

    def _for_callable(self, rows: Matrix) -> Any:
        """The rows as a user's kernel gets them: weighted, uncentred, and sparse if they were."""
        features, root = self.space.features, np.sqrt(self.space.weights)
        if (block := sparse_counts(rows, features)) is not None:
            return block.to_csr(rows.width).multiply(root).tocsr()
        return (self.space.as_points(rows) - features.origin) * root


def _check_finite(values: Array, cause: str) -> Array:
    if not namespace(values).isfinite(values).all():
        raise ValueError(f"The kernel is not finite with {cause}. Scale the columns or change it.")
    return values


def total_variance(space: Euclidean) -> float:
    """Half the mean squared distance between two training rows."""
    return float(space.column_variance.sum()) or 1.0


def automatic_gamma(kind: Any, space: Euclidean) -> float:
    """1 / the mean squared norm for "poly", and otherwise 2 / the mean squared distance."""
    features = space.features
    offset = space.weights @ (features.mean - features.origin) ** 2 if kind == "poly" else 0
    return 1 / (total_variance(space) + float(offset))


def within_cluster_distance(distances: Array, weights: Array, n_clusters: int) -> float:
    """Estimate the median squared distance within a cluster from `distances` (rows, rows).

    The closest 1/k of all pairs are taken to be the pairs within a cluster. Outliers only add
    distant pairs, so they barely change the estimate.
    """
    thinned = slice(None, None, -(-len(distances) // _ROWS_FOR_QUANTILE))
    distances, weights = distances[thinned, thinned], weights[thinned]
    upper = ~np.tri(len(distances), dtype=bool)
    pairs = distances[upper]
    apart = pairs > 1e-6 * np.median(pairs) if len(pairs) else pairs > 0  # skip duplicate rows
    if not apart.any():
        return 1.0
    # A weighted quantile sorts all pairs, which equal weights do not need.
    shares = np.outer(weights, weights)[upper][apart] if np.ptp(weights) else None
    return float(np.quantile(pairs[apart], 0.5 / n_clusters, weights=shares, method="inverted_cdf"))
