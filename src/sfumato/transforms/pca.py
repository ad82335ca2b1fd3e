"""Principal component analysis of encoded rows, exact or by randomised subspace iteration."""

from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, eigh

from sfumato.arrays import Array, spans
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.simd import LANES, n_panels
from sfumato.engines.data import add_statistics
from sfumato.engines.threads import parallel_map

_MAX_EXACT_FEATURES_PER_AXIS = 8  # for wider rows, subspace iteration is cheaper
_ROWS_AT_A_TIME = 2500


def principal_axes(
    space: Euclidean, rows: Matrix, rank: int, n_passes: int = 4
) -> tuple[Array, Array]:
    """The largest eigenvalues of the rows' weighted covariance, and their axes (rank, features).

    `space.project(rows, axes)` gives the scores. Rows are centred on the mean in `space.features`.
    Wide rows take `n_passes` of subspace iteration, and the eigenvalues are then lower bounds.
    """
    width = space.features.width
    n_lanes = LANES * n_panels(rank + 4)
    is_narrow = width <= _MAX_EXACT_FEATURES_PER_AXIS * n_lanes
    exact_is_cheaper = is_narrow and width**2 <= 2 * rows.n_rows * n_lanes
    if width <= n_lanes or (n_passes > 2 and exact_is_cheaper):
        return _from_covariance(space, rows, rank)
    return _by_iteration(space, rows, rank, n_lanes, n_passes)


def _from_covariance(space: Euclidean, rows: Matrix, rank: int) -> tuple[Array, Array]:
    """Exact PCA, by the eigendecomposition of the covariance matrix."""
    dtype, scales = rows.dtype, np.sqrt(space.weights)
    mean, total = space.features.mean.astype(dtype), rows.row_weights.sum()

    def moments(batch: slice) -> tuple[Array, Array]:
        batch_rows = rows.take(batch)
        offsets = space.as_points(batch_rows)
        offsets -= mean
        if batch_rows.weights is not None:
            offsets *= np.sqrt(batch_rows.weights).astype(dtype)[:, None]
        return offsets.T @ offsets, random_weights[batch] @ offsets

    random_weights = (np.random.default_rng(0).random(rows.n_rows) - 0.5).astype(dtype)
    products, reference = add_statistics(parallel_map(moments, spans(rows.n_rows, _ROWS_AT_A_TIME)))
    covariance = products * np.outer(scales, scales / total)
    width = len(scales)
    try:
        values, vectors = eigh(covariance, subset_by_index=(max(width - rank, 0), width - 1))
    except LinAlgError:
        values = np.empty(0)
    # The solver for a subset is faster, but on tied eigenvalues it can fail or return too few.
    if len(values) < min(rank, width):
        values, vectors = eigh(covariance, driver="evd")
    values, axes = values[::-1][:rank], vectors.T[::-1][:rank] * scales
    # Fix each axis's sign by a fixed combination of rows, so that column order cannot change it.
    axes *= (np.where(axes @ reference < 0, -1, 1) * (_inverse_roots(values, dtype) > 0))[:, None]
    return np.maximum(values, 0), np.ascontiguousarray(axes, dtype)


def _by_iteration(
    space: Euclidean, rows: Matrix, rank: int, n_lanes: int, n_passes: int
) -> tuple[Array, Array]:
    """Randomised subspace iteration, with `n_lanes` vectors.

    It starts from fixed random combinations of rows. So the order of columns and levels changes
    nothing, even along axes that have not converged.
    """
    dtype = rows.dtype
    weights = space.weights.astype(dtype)
    roots = np.sqrt(rows.row_weights / rows.row_weights.sum())
    chunks = rows.split()
    cuts = np.cumsum([chunk.n_rows for chunk in chunks[:-1]], dtype=int)

    def axes_from(scores: Array) -> Array:
        """Orthonormalise `scores` (lanes, rows), and multiply them by the centred rows.

        That is cheaper than orthonormalising the axes, since a sample has few rows.
        """
        scores = (_orthonormal(scores * roots) * roots).astype(dtype)
        pairs = list(zip(chunks, np.split(scores, cuts, axis=1), strict=True))
        (sums,) = add_statistics(parallel_map(lambda pair: (pair[0].sums(pair[1]),), pairs))
        return space.centre_sums(sums.astype(dtype, copy=False), scores.sum(axis=1))

    def scores_along(axes: Array) -> Array:
        projector = space.projector(axes, rows.has_missing)
        return np.hstack(parallel_map(lambda chunk: chunk.dot(projector), chunks))

    axes = axes_from(np.random.default_rng(0).random((n_lanes, rows.n_rows)) - 0.5) * weights
    for _ in range(n_passes):
        axes = axes_from(scores_along(axes))
        axes *= weights
    sums = axes_from(scores_along(axes))
    axes = np.multiply(sums, weights, out=axes)
    values, vectors = np.linalg.eigh((axes @ sums.T).astype(np.float64))
    top = np.argsort(-values)[:rank]
    rotation = (vectors * _inverse_roots(values, dtype))[:, top].T.astype(dtype)
    return np.maximum(values[top], 0), rotation @ axes


def _orthonormal(vectors: Array) -> Array:
    """Orthonormal rows with the same span; directions lost in rounding become zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    vectors /= np.where(lengths > 0, lengths, 1)[:, None]
    values, rotation = np.linalg.eigh(vectors @ vectors.T)
    return (rotation * _inverse_roots(values, np.float64)).T @ vectors


def _inverse_roots(values: Array, dtype: Any) -> Array:
    """1 / sqrt(values), with 0 for an eigenvalue that is only rounding error."""
    kept = values > max(10 * np.finfo(dtype).eps, 1e-11) * max(values.max(), 1e-290)
    return kept / np.sqrt(np.where(kept, values, 1))
