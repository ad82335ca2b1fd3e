"""Explicit coordinates for a kernel's feature space, from landmark rows (the Nystrom method).

The squared norm of a row's part outside the landmarks' span is kept as its residual. Prototypes lie
within that span, so with every training row as a landmark, distances are exact even for new rows.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy import linalg

from sfumato.arrays import Array, Record, namespace, require, spans, within
from sfumato.blocks.decoding import record_rows, restore_rows
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, LocalData, draw_rows
from sfumato.transforms.base import Transform
from sfumato.transforms.kernels import KERNEL_NAMES, Kernel

EXACT_ROWS = 1500
_DEFAULT_RANK = 128
_MIN_LANDMARKS = 512
MAX_BYTES = 8 * 2**30


@dataclass(frozen=True)
class KernelMap(Transform):
    """Maps a row x to `K(x, landmarks) @ basis`."""

    kernel: Kernel
    landmarks: Matrix
    basis: Array  # (landmarks, rank)

    kind: ClassVar[str] = "kernel map"

    @property
    def width(self) -> int:
        return self.basis.shape[1]

    def __call__(self, rows: Matrix) -> Matrix:
        batches = spans(rows.n_rows, max(rows.working_cells // len(self.basis), len(self.basis)))
        parts = [rows.take(batch) for batch in batches] if len(batches) > 1 else [rows]
        basis = rows.asarray(self.basis)
        points = [self.kernel.gram(part, self.landmarks).T @ basis for part in parts]
        return mapped_rows(rows, namespace(basis).concatenate(points), self.kernel.diagonal(rows))

    def record(self) -> Record:
        kernel = self.kernel
        return {
            "kernel": kernel.kind,
            "gamma": kernel.gamma,
            "degree": kernel.degree,
            "coef0": kernel.coef0,
            "feature_weights": kernel.space.weights,
            "landmarks": record_rows(self.landmarks),
            "basis": self.basis,
        }

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        space, basis = Euclidean(features, record["feature_weights"]), record["basis"]
        space.check()
        landmarks = restore_rows(record["landmarks"], features)
        require(record["kernel"] in KERNEL_NAMES, "kernel")
        require(basis.ndim == 2 and basis.size and len(basis) == landmarks.n_rows, "kernel map")
        kernel = Kernel(record["kernel"], space, record["gamma"], record["degree"], record["coef0"])
        return cls(kernel, landmarks, basis)


@dataclass(frozen=True)
class PrecomputedMap(Transform):
    """The same map for rows that hold K(x, each training row), with K(x, x) in `residuals`."""

    columns: Array  # (landmarks,) which training rows are landmarks
    basis: Array
    unit_diagonal: bool

    kind: ClassVar[str] = "precomputed kernel map"

    @property
    def width(self) -> int:
        return self.basis.shape[1]

    def __call__(self, rows: Matrix) -> Matrix:
        assert rows.residuals is not None
        return mapped_rows(rows, rows.values[:, self.columns] @ self.basis, rows.residuals)

    def record(self) -> Record:
        return {"landmarks": self.columns, "basis": self.basis, "unit_diagonal": self.unit_diagonal}

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        columns, basis = record["landmarks"], record["basis"]
        require(basis.ndim == 2 and basis.size and columns.shape == basis.shape[:1], "kernel map")
        require(within(columns, features.width), "kernel map")
        return cls(columns, basis, bool(record["unit_diagonal"]))


def mapped_rows(rows: Matrix, points: Array, diagonal: Array) -> Matrix:
    """The rows at `points`, with K(x, x) less the points' squared norms as residuals."""
    xp = namespace(points)
    residuals = xp.clip(diagonal - xp.einsum("ij,ij->i", points, points), 0, None)
    return rows.with_values(rows.asarray(points), rows.asarray(residuals))


def fit_kernel_map(
    kernel: Kernel, data: Data, rank: int | str | None, n_clusters: int, rng: np.random.Generator
) -> KernelMap:
    """Draw landmarks from the rows, and keep the leading eigenvectors of their Gram matrix."""
    n_landmarks, n_axes = choose_sizes(data.n_rows, rank, n_clusters, isinstance(data, LocalData))
    landmarks = replace(data.sample(n_landmarks, rng), weights=None, blank=None)
    return KernelMap(kernel, landmarks, eigenbasis(kernel.gram(landmarks, landmarks), n_axes))


def fit_precomputed_map(
    rows: Matrix, rank: int | str | None, n_clusters: int, rng: np.random.Generator
) -> PrecomputedMap:
    """Like `fit_kernel_map`, for rows that are the square kernel matrix of the training set."""
    gram = rows.values
    n_landmarks, n_axes = choose_sizes(len(gram), rank, n_clusters)
    columns = draw_rows(len(gram), rows.weights, n_landmarks, rng)
    unit_diagonal = bool(np.allclose(np.diagonal(gram), 1))
    basis = eigenbasis(gram[np.ix_(columns, columns)], n_axes)
    return PrecomputedMap(columns, basis, unit_diagonal)


def choose_sizes(
    n_rows: int, rank: int | str | None, n_clusters: int, stored: bool = True
) -> tuple[int, int]:
    """How many landmarks to draw and axes to keep. `rank=None` asks for the exact kernel."""
    if rank is None or (rank == "auto" and n_rows <= EXACT_ROWS):
        n_landmarks = n_axes = max(n_rows, EXACT_ROWS)
    else:
        n_axes = max(_DEFAULT_RANK, 4 * n_clusters) if rank == "auto" else int(rank)
        n_landmarks = max(_MIN_LANDMARKS, 2 * n_axes)
    # Bytes for the Gram matrix, its eigenvectors and their workspace, and then for every row's
    # coordinates if they are `stored`. Dask and the GPU recompute coordinates that do not fit.
    needed = 8 * (4 * min(n_landmarks, n_rows) ** 2 + stored * n_rows * min(n_axes, n_rows))
    if needed > MAX_BYTES and rank != "auto":
        raise ValueError(
            f"rank={rank!r} on {n_rows:,} rows needs about {needed / 2**30:,.0f} GB; the limit is "
            f'{MAX_BYTES // 2**30} GB. Pass rank="auto" or a smaller rank.'
        )
    return n_landmarks, n_axes


def eigenbasis(gram: Array, n_axes: int, floor: float = 0) -> Array:
    """The matrix B that gives coordinates K(x, landmarks) @ B. Negative eigenvalues are dropped.

    So are positive ones below `floor` times the size of the most negative, but for the first.
    """
    values, vectors = linalg.eigh(gram.astype(np.float64), driver="evd", overwrite_a=True)
    distortion = -floor * values[0]
    values, vectors = values[::-1][:n_axes], vectors[:, ::-1][:, :n_axes]
    if values[0] <= 0:
        return np.zeros((len(gram), 1), gram.dtype)
    # A smaller eigenvalue is rounding error, which dividing by its root would magnify.
    kept = values > 30 * np.finfo(gram.dtype).eps * values[0]
    kept[1:] &= values[1:] > distortion
    return (vectors[:, kept] / np.sqrt(values[kept])).astype(gram.dtype)
