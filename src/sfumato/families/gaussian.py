"""Gaussian mixtures on projected rows, with spherical, full or tied covariances.

Missing values are modelled as measurement noise. A row with a share f of its cells observed has the
coordinates of the complete row, plus noise whose variance is proportional to 1 / f - 1. So the more
cells a row lacks, the closer its memberships stay to the mixing proportions.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, all_positive, namespace, require, spans
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.engines.data import Statistics
from sfumato.families.base import Family, apply_row_weights, as_lanes
from sfumato.families.mixture import Mixture, not_fitted
from sfumato.transforms.projection import with_missing_noise

_PRIOR_ROWS_PER_AXIS = 4  # the pooled covariance is a prior worth this many rows per axis
_CELLS_IN_CACHE = 2**18
_LEAST_VARIANCE = 1e-4


@dataclass(frozen=True, kw_only=True)
class SphericalGaussian(Mixture):
    """A Gaussian mixture with one variance for each cluster."""

    n_axes: float  # the effective number of dimensions; many of a kernel's axes hardly vary
    # The weight of a cluster's variance against the pooled one. Without pooling, a few nearly
    # equal rows would get a cluster to themselves.
    unpooled_share: float = 0.5
    noise_variance: float = 0.0  # of the noise in a row with half its cells missing
    variances: Array = field(default_factory=not_fitted)  # (restarts, clusters)

    kind: ClassVar[str] = "round normal"
    saved: ClassVar[dict[str, str]] = Mixture.saved | {
        "effective_axes": "n_axes",
        "gap_variance": "noise_variance",
        "variances": "variances",
    }
    per_restart: ClassVar[tuple[str, ...]] = (*Mixture.per_restart, "variances")

    def with_prototypes(self, prototypes: Array) -> Self:
        return replace(super().with_prototypes(prototypes), variances=np.ones(prototypes.shape[:2]))

    def _distances_and_variances(self, chunk: Matrix) -> tuple[Matrix, Any, Any]:
        """The rescaled rows, their squared distances, and the variances with each row's noise."""
        rows, noise = with_missing_noise(chunk)
        variance = chunk.asarray(self.variances[..., None])
        noisy_variance = variance if noise is None else variance + self.noise_variance * noise
        return rows, Family.distances(self, rows), noisy_variance

    def _deviances_at(self, squared: Any, variance: Any) -> Any:
        deviance = squared * (1 / variance)
        deviance += self.n_axes * namespace(variance).log(2 * np.pi * variance)
        return deviance

    def deviances(self, chunk: Matrix) -> Any:
        return self._deviances_at(*self._distances_and_variances(chunk)[1:])

    def slopes(self) -> Array:
        return self.prototypes[0] / (self.shares[0] @ self.variances[0])

    def statistics(self, chunk: Matrix) -> Statistics:
        """Like the base method, but the E step and the sums share one distance computation."""
        measured = self._distances_and_variances(chunk)
        distance = self.add_priors(self._deviances_at(*measured[1:]), chunk)
        objective, resp = apply_row_weights(chunk, *self.responsibilities(distance))
        return objective, *self._moments(chunk, resp, *measured)

    def sums(self, chunk: Matrix, resp: Any) -> Statistics:
        return self._moments(chunk, resp, *self._distances_and_variances(chunk))

    def _moments(
        self, chunk: Matrix, resp: Any, rows: Matrix, squared: Any, noisy_variance: Any
    ) -> Any:
        """Each cluster's mass; then its row sums, mass and scatter, downweighting noisy rows."""
        squared, reliable_resp = as_lanes(squared), resp
        reliable_mass = mass = resp.sum(axis=1)
        if chunk.answered is not None:
            reliability = as_lanes(chunk.asarray(self.variances[..., None]) / noisy_variance)
            squared *= reliability
            reliable_resp = resp * reliability
            reliable_mass = reliable_resp.sum(axis=1)
        scatter = namespace(resp).einsum("lr,lr->l", reliable_resp, squared)
        return mass, rows.sums(reliable_resp), reliable_mass, scatter

    def m_step(self, totals: Statistics) -> Self:
        _, _, sums, mass, scatter = totals
        means = self.space.means(sums, mass, as_lanes(self.prototypes))
        mass, scatter = (np.reshape(total, self.shares.shape) for total in (mass + 1e-30, scatter))
        pooled = scatter.sum(axis=1, keepdims=True) / mass.sum(axis=1, keepdims=True)
        spread = self.unpooled_share * scatter / mass + (1 - self.unpooled_share) * pooled
        # Clusters of identical rows have no spread but rounding error.
        floor = 1e-5 * float(np.square(means).mean(axis=0) @ self.space.weights) + 1e-30
        variances = np.maximum(spread, floor).astype(float) / self.n_axes
        prototypes = means.reshape(self.prototypes.shape)
        return replace(self.update_shares(totals), prototypes=prototypes, variances=variances)

    def check(self) -> None:
        super().check()
        require(self.variances.shape == self.shares.shape, "variances")
        require(all_positive(self.variances), "variances")
        require(all_positive(self.n_axes) and 0 <= self.noise_variance < np.inf, "variances")


@dataclass(frozen=True, kw_only=True)
class FullGaussian(Mixture):
    """A Gaussian mixture with a full covariance for each cluster.

    Each covariance is shrunk towards the pooled one, and more so the fewer rows the cluster has.
    """

    noise_covariance: Array  # (rank, rank) of the noise in a row with half its cells missing
    floor: Array | float = 0.0  # (rank, rank) added to every covariance
    n_rows: float = 1.0  # the sample size, which sets the shrinkage
    covariances: Array = field(default_factory=not_fitted)  # (restarts, clusters, rank, rank)

    kind: ClassVar[str] = "shaped normal"
    saved: ClassVar[dict[str, str]] = Mixture.saved | {
        "gap_covariance": "noise_covariance",
        "covariances": "covariances",
    }
    per_restart: ClassVar[tuple[str, ...]] = (*Mixture.per_restart, "covariances")

    def with_prototypes(self, prototypes: Array) -> Self:
        identity, noise = np.eye(prototypes.shape[2]), self.noise_covariance
        # Coordinates that are never missing, such as a kernel's, have a singular noise covariance.
        # It then only sets the units of `_axes`, so the identity can take its place.
        if np.linalg.matrix_rank(noise, hermitian=True) < len(noise):
            noise = identity
        covariances = np.tile(identity, (*prototypes.shape[:2], 1, 1))
        start = super().with_prototypes(prototypes)
        return replace(start, covariances=covariances, noise_covariance=noise)

    @cached_property
    def _axes(self) -> tuple[Array, Array]:
        """For each lane, axes that diagonalise both covariances, and the cluster's variances.

        The noise has variance 1 along each axis, so any multiple of it is simply added.
        """
        inverse = np.linalg.inv(np.linalg.cholesky(self.noise_covariance))
        relative = inverse @ self.covariances.reshape(-1, *inverse.shape) @ inverse.T
        variances, rotation = np.linalg.eigh(relative)
        return rotation.mT @ inverse, np.maximum(variances, 1e-12 * variances[:, -1:] + 1e-30)

    def _offsets(self, chunk: Matrix) -> Any:
        """Yield the rows' offsets from the means along `_axes`, a few lanes at a time.

        Each item holds the slice of lanes, the offsets (lanes, rank, rows), the clusters'
        variances, and those variances with each row's noise added.
        """
        (rows, noise), (axes, variances) = with_missing_noise(chunk), self._axes
        bias = -np.einsum("lij,lj->li", axes, as_lanes(self.prototypes))
        cells = _CELLS_IN_CACHE * chunk.working_cells // Matrix.working_cells
        for lanes in spans(len(axes), cells // (rows.width * rows.n_rows)):
            operand = Operand(as_lanes(axes[lanes]).astype(rows.dtype), None, bias[lanes].ravel())
            variance = rows.asarray(variances[lanes, :, None])
            offsets = rows.dot(operand).reshape(-1, rows.width, rows.n_rows)
            yield lanes, offsets, variance, variance if noise is None else variance + noise

    def deviances(self, chunk: Matrix) -> Any:
        deviance = chunk.empty((self.shares.size, chunk.n_rows))
        xp = namespace(deviance)
        for lanes, offsets, _, noisy_variance in self._offsets(chunk):
            offsets *= offsets
            offsets /= noisy_variance
            deviance[lanes] = offsets.sum(axis=1) + xp.log(noisy_variance).sum(axis=1)
        deviance += float(np.linalg.slogdet(2 * np.pi * self.noise_covariance)[1])
        return deviance.reshape(self.n_restarts, -1, chunk.n_rows)

    def slopes(self) -> Array:
        pooled = np.tensordot(self.shares[0], self.covariances[0], 1)
        return np.linalg.solve(pooled, self.prototypes[0].T).T

    def sums(self, chunk: Matrix, resp: Any) -> Statistics:
        """Each cluster's mass, and the moments of the denoised rows along its `_axes`.

        The moments are the first, the second, and the posterior variance that denoising leaves.
        """
        first, uncertainty = (chunk.empty((len(resp), chunk.width)) for _ in range(2))
        second = chunk.empty((len(resp), chunk.width, chunk.width))
        for lanes, offsets, variance, noisy_variance in self._offsets(chunk):
            weights, uncertainty[lanes] = resp[lanes, None], 0
            if chunk.answered is not None:
                offsets *= (reliability := variance / noisy_variance)
                uncertainty[lanes] = ((1 - reliability) * weights).sum(axis=2) * variance[..., 0]
            weighted = offsets * weights
            first[lanes], second[lanes] = weighted.sum(axis=2), weighted @ offsets.mT
        return resp.sum(axis=1), first, second, uncertainty

    def m_step(self, totals: Statistics) -> Self:
        _, mass, first, second, uncertainty = (np.asarray(total, float) for total in totals)
        updated = self.update_shares(totals)
        from_axes, rank = np.linalg.inv(self._axes[0]), first.shape[1]
        shift, mass = first / (mass[:, None] + 1e-30), mass[:, None, None] + 1e-30
        second_moment = (second + uncertainty[:, None] * np.eye(rank)) / mass
        spread = second_moment - shift[:, None] * shift[..., None]
        unpooled = (from_axes @ spread @ from_axes.mT).reshape(self.covariances.shape)
        pooled = np.einsum("mc,mcij->mij", updated.shares, unpooled)[:, None]
        cluster_rows = (updated.shares * self.n_rows)[..., None, None]
        unpooled_share = cluster_rows / (cluster_rows + _PRIOR_ROWS_PER_AXIS * rank)
        ridge = (np.einsum("mcii->mc", pooled)[..., None, None] + 1e-6) / self.n_rows * np.eye(rank)
        covariances = unpooled_share * unpooled + (1 - unpooled_share) * pooled + ridge + self.floor
        step = np.einsum("lij,lj->li", from_axes, shift).reshape(self.prototypes.shape)
        prototypes = (self.prototypes + step).astype(self.prototypes.dtype)
        return replace(updated, prototypes=prototypes, covariances=covariances)

    def check(self) -> None:
        super().check()
        square = self.prototypes.shape[2:] * 2
        require(self.noise_covariance.shape == square, "covariances")
        require(self.covariances.shape == self.shares.shape + square, "covariances")
        for matrices in self.covariances, self.noise_covariance:
            require(np.isfinite(matrices).all(), "covariances")
            require(all_positive(np.linalg.eigvalsh(matrices + matrices.mT)), "covariances")
        require(np.isfinite(self._axes[0]).all(), "covariances")


@dataclass(frozen=True, kw_only=True)
class TiedGaussian(Mixture):
    """A Gaussian mixture with one shared covariance, for rows that `whiten` has prepared.

    The total covariance is the identity, so the within-cluster covariance is the identity less the
    between-cluster one, and needs no pass over the rows. The deviances leave out a term that is the
    same for all clusters and is right only on average, so use this family for searching only.
    """

    def discriminants(self) -> tuple[Array, Array]:
        """Each restart's linear discriminant axes, and the within-cluster variance along each."""
        spread = self.prototypes * np.sqrt(self.shares)[..., None]
        _, between, axes = np.linalg.svd(spread, full_matrices=False)
        kept = slice(self.n_clusters - 1)
        return axes[:, kept], np.maximum(1 - between[:, kept] ** 2, _LEAST_VARIANCE)

    def _build_operand(self, has_missing: bool) -> Operand:
        axes, within = self.discriminants()
        means = self.prototypes @ axes.mT
        slopes = means / within[:, None]
        volume = (np.log(within) + 1 / within - 1).sum(axis=1, keepdims=True)
        linear = as_lanes(-2 * slopes @ axes).astype(self.prototypes.dtype)
        return Operand(linear, None, ((slopes * means).sum(axis=2) + volume).ravel())

    def deviances(self, chunk: Matrix) -> Any:
        return Family.distances(self, chunk)

    def m_step(self, totals: Statistics) -> Self:
        return super().m_step(totals).update_shares(totals)


def whiten(rows: Matrix) -> tuple[Matrix, Array]:
    """PCA whitening. Returns the whitened rows and the whitening matrix, leading axis first."""
    weights = rows.row_weights / rows.row_weights.sum()
    offsets = rows.values - weights @ rows.values
    offsets /= (deviations := np.sqrt(weights @ offsets**2) + 1e-30)
    variances, axes = np.linalg.eigh((offsets.T * weights) @ offsets)
    whitening = (axes / np.sqrt(np.maximum(variances, 1e-6))).T[::-1]
    points = (offsets @ whitening.T).astype(np.float32)
    return Matrix.of(points, weights=rows.weights), whitening / deviations
