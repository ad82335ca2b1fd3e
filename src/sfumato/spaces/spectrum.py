"""Leading principal axes of encoded rows, from the two block products alone."""

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.lanes import LANES, n_panels
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.spaces.euclidean import Euclidean


def principal_axes(
    space: Euclidean, rows: Matrix, rank: int, n_passes: int = 4
) -> tuple[Array, Array]:
    """The largest eigenvalues of the rows' weighted covariance, and axes (rank, features).

    `space.project(rows, axes)` gives the coordinates. The mean is that of `space.features`, and
    `rows.weights` apply. Subspace iteration from a fixed start: the values are lower bounds, and
    exact when the matrix is no wider than the lanes in use.
    """
    width, dtype = space.features.width, rows.dtype
    n_lanes = min(LANES * n_panels(rank + 4), width)
    root = np.sqrt(space.weights).astype(dtype)
    data, total = LocalData.of(rows), float(rows.row_weights.sum())

    def covariance_times(basis: Array) -> Array:
        projector = space.projector(basis * root, rows.has_gaps)

        def products(chunk: Matrix) -> tuple[Array, Array]:
            scores = chunk.dot(projector)
            scores *= (chunk.row_weights / total).astype(dtype)
            return chunk.sums(scores), scores.sum(axis=1)

        return (space.centre_sums(*data.total(products)) * root).astype(dtype, copy=False)

    if n_lanes == width:
        basis = np.eye(width, dtype=dtype)
    else:
        basis = np.random.default_rng(0).random((n_lanes, width), dtype) - dtype.type(0.5)
        for _ in range(n_passes):
            basis = orthonormal(covariance_times(basis))
    values, vectors = np.linalg.eigh((covariance_times(basis) @ basis.T).astype(np.float64))
    top = np.argsort(-values)[:rank]
    return np.maximum(values[top], 0), (vectors[:, top].T.astype(dtype) @ basis) * root


def orthonormal(vectors: Array) -> Array:
    """Orthonormal rows with the same span; directions lost in rounding become zero rows."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    vectors = vectors / np.where(lengths > 0, lengths, 1)[:, None]
    precise = vectors.astype(np.float64, copy=False)
    values, rotation = np.linalg.eigh(precise @ precise.T)
    kept = values > 1e-11 * max(values[-1], 1e-300)
    return ((rotation * (kept / np.sqrt(np.where(kept, values, 1)))).T @ precise).astype(
        vectors.dtype
    )
