"""Normal distributions among the coordinates of a projection: round, or each of its own shape.

A row that answered a share f of the columns has coordinates that are those of its whole self, plus
noise in proportion to 1 / f - 1. So the less it answered, the nearer it stays to the shares.

Normal clusters of one shape, among rows whose covariance as a whole is the identity.

What lies within the clusters is then whatever does not lie between them. So a pass needs only the
two products, where a covariance would cost as much again for each axis.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, namespace, require, spans
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.engines.data import Statistics
from sfumato.families.base import Family, lanes_of, weighted
from sfumato.families.mixture import Mixture, unset
from sfumato.transforms.projection import with_missing_noise

_ROWS_FOR_AN_AXIS = 4  # with this many, half of a cluster's covariance is its own
_CELLS_IN_CACHE = 2**18

_LEAST_VARIANCE = 1e-4


@dataclass(frozen=True, kw_only=True)
class SphericalGaussian(Mixture):
    """One variance for each cluster. A pass costs about what one of fuzzy c-means does."""

    n_axes: float  # along which a cluster in effect spreads; many of a kernel's hardly count
    # The rest of a variance is pooled, or a knot of near-copies would get a cluster to itself.
    own_share: float = 0.5
    gap_variance: float = 0.0  # of the noise of a row that answered half
    variances: Array = field(default_factory=unset)  # (members, clusters)

    kind: ClassVar[str] = "round normal"
    saved: ClassVar[dict[str, str]] = Mixture.saved | {
        "effective_axes": "n_axes",
        "gap_variance": "gap_variance",
        "variances": "variances",
    }
    per_restart: ClassVar[tuple[str, ...]] = (*Mixture.per_restart, "variances")

    def with_prototypes(self, prototypes: Array) -> Self:
        return replace(super().with_prototypes(prototypes), variances=np.ones(prototypes.shape[:2]))

    def _measured(self, chunk: Matrix) -> tuple[Matrix, Any, Any]:
        """The rows, their squared distances, and the variance at which each is seen."""
        rows, noise = with_missing_noise(chunk)
        variance = chunk.asarray(self.variances[..., None])
        seen = variance if noise is None else variance + self.gap_variance * noise
        return rows, Family.distances(self, rows), seen

    def _misfits_at(self, squared: Any, variance: Any) -> Any:
        misfits = squared * (1 / variance)
        misfits += self.n_axes * namespace(variance).log(2 * np.pi * variance)
        return misfits

    def deviances(self, chunk: Matrix) -> Any:
        return self._misfits_at(*self._measured(chunk)[1:])

    def statistics(self, chunk: Matrix) -> Statistics:
        """The pulls and the spreads need the same distances."""
        measured = self._measured(chunk)
        distance = self.with_priors(self._misfits_at(*measured[1:]), chunk)
        objective, pulls = weighted(chunk, *self.responsibilities(distance))
        return objective, *self._sums_of(chunk, pulls, *measured)

    def sums(self, chunk: Matrix, pulls: Any) -> Statistics:
        return self._sums_of(chunk, pulls, *self._measured(chunk))

    def _sums_of(self, chunk: Matrix, pulls: Any, rows: Matrix, squared: Any, seen: Any) -> Any:
        squared, firm = lanes_of(squared), pulls
        firm_mass = mass = pulls.sum(axis=1)
        if chunk.answered is not None:
            reliability = lanes_of(chunk.asarray(self.variances[..., None]) / seen)
            squared *= reliability
            firm = pulls * reliability
            firm_mass = firm.sum(axis=1)
        return mass, rows.sums(firm), firm_mass, namespace(firm).einsum("lr,lr->l", firm, squared)

    def m_step(self, totals: Statistics) -> Self:
        _, _, sums, mass, scatter = totals
        means = self.space.means(sums, mass, lanes_of(self.prototypes))
        mass, scatter = (np.reshape(total, self.shares.shape) for total in (mass + 1e-30, scatter))
        pooled = scatter.sum(axis=1, keepdims=True) / mass.sum(axis=1, keepdims=True)
        spread = self.own_share * scatter / mass + (1 - self.own_share) * pooled
        # Clusters of identical rows have no spread but rounding error.
        least = 1e-5 * float(np.square(means).mean(axis=0) @ self.space.weights) + 1e-30
        variances = np.maximum(spread, least).astype(float) / self.n_axes
        moved = means.reshape(self.prototypes.shape)
        return replace(self.with_shares(totals), prototypes=moved, variances=variances)

    def check(self) -> None:
        super().check()
        require(self.variances.shape == self.shares.shape and self.variances.min() > 0, "variances")
        require(self.n_axes > 0 and self.gap_variance >= 0, "variances")


@dataclass(frozen=True, kw_only=True)
class FullGaussian(Mixture):
    """A covariance for each cluster, which is nearer to the pooled one the fewer rows it has."""

    gap_covariance: Array  # (rank, rank) of the noise of a row that answered half
    floor: Array | float = 0.0  # (rank, rank) added to every covariance
    n_rows: float = 1.0  # that the covariances are estimated from
    covariances: Array = field(default_factory=unset)  # (members, clusters, rank, rank)

    kind: ClassVar[str] = "shaped normal"
    saved: ClassVar[dict[str, str]] = Mixture.saved | {
        "gap_covariance": "gap_covariance",
        "covariances": "covariances",
    }
    per_restart: ClassVar[tuple[str, ...]] = (*Mixture.per_restart, "covariances")

    def with_prototypes(self, prototypes: Array) -> Self:
        covariances = np.tile(np.eye(prototypes.shape[2]), (*prototypes.shape[:2], 1, 1))
        return replace(super().with_prototypes(prototypes), covariances=covariances)

    @cached_property
    def _axes(self) -> tuple[Array, Array]:
        """For each lane, axes along which the noise has variance 1, and its own variances."""
        inverse = np.linalg.inv(np.linalg.cholesky(self.gap_covariance))
        relative = inverse @ self.covariances.reshape(-1, *inverse.shape) @ inverse.T
        variances, turned = np.linalg.eigh(relative)
        return turned.mT @ inverse, np.maximum(variances, 1e-12 * variances[:, -1:] + 1e-30)

    def _offsets(self, chunk: Matrix) -> Any:
        """A few lanes at a time: their place, the rows along their axes, and the variances."""
        (rows, noise), (axes, variances) = with_missing_noise(chunk), self._axes
        bias = -np.einsum("lij,lj->li", axes, lanes_of(self.prototypes))
        cells = _CELLS_IN_CACHE * chunk.working_cells // Matrix.working_cells
        for lanes in spans(len(axes), cells // (rows.width * rows.n_rows)):
            operand = Operand(lanes_of(axes[lanes]).astype(rows.dtype), None, bias[lanes].ravel())
            own = rows.asarray(variances[lanes, :, None])
            offsets = rows.dot(operand).reshape(-1, rows.width, rows.n_rows)
            yield lanes, offsets, own, own if noise is None else own + noise

    def deviances(self, chunk: Matrix) -> Any:
        misfits = chunk.empty((self.shares.size, chunk.n_rows))
        xp = namespace(misfits)
        for lanes, offsets, _, seen in self._offsets(chunk):
            offsets *= offsets
            offsets /= seen
            misfits[lanes] = offsets.sum(axis=1) + xp.log(seen).sum(axis=1)
        misfits += float(np.linalg.slogdet(2 * np.pi * self.gap_covariance)[1])
        return misfits.reshape(self.n_restarts, -1, chunk.n_rows)

    def sums(self, chunk: Matrix, pulls: Any) -> Statistics:
        """Of what each row is expected to be without its noise, along each cluster's axes."""
        first, doubt = (chunk.empty((len(pulls), chunk.width)) for _ in range(2))
        second = chunk.empty((len(pulls), chunk.width, chunk.width))
        for lanes, offsets, own, seen in self._offsets(chunk):
            weights, doubt[lanes] = pulls[lanes, None], 0
            if chunk.answered is not None:
                offsets *= (kept := own / seen)
                doubt[lanes] = ((1 - kept) * weights).sum(axis=2) * own[..., 0]
            weighted = offsets * weights
            first[lanes], second[lanes] = weighted.sum(axis=2), weighted @ offsets.mT
        return pulls.sum(axis=1), first, second, doubt

    def m_step(self, totals: Statistics) -> Self:
        _, mass, first, second, doubt = (np.asarray(total, float) for total in totals)
        moved, back, rank = self.with_shares(totals), np.linalg.inv(self._axes[0]), first.shape[1]
        shift, mass = first / (mass[:, None] + 1e-30), mass[:, None, None] + 1e-30
        spread = (second + doubt[:, None] * np.eye(rank)) / mass - shift[:, None] * shift[..., None]
        own = (back @ spread @ back.mT).reshape(self.covariances.shape)
        pooled = np.einsum("mc,mcij->mij", moved.shares, own)[:, None]
        n_own = (moved.shares * self.n_rows)[..., None, None]
        trust = n_own / (n_own + _ROWS_FOR_AN_AXIS * rank)
        ridge = (np.einsum("mcii->mc", pooled)[..., None, None] + 1e-6) / self.n_rows * np.eye(rank)
        covariances = trust * own + (1 - trust) * pooled + ridge + self.floor
        step = np.einsum("lij,lj->li", back, shift).reshape(self.prototypes.shape)
        prototypes = (self.prototypes + step).astype(self.prototypes.dtype)
        return replace(moved, prototypes=prototypes, covariances=covariances)

    def check(self) -> None:
        super().check()
        square = self.prototypes.shape[2:] * 2
        require(self.gap_covariance.shape == square, "covariances")
        require(self.covariances.shape == self.shares.shape + square, "covariances")
        require(np.isfinite(self._axes[0]).all(), "covariances")


@dataclass(frozen=True, kw_only=True)
class TiedGaussian(Mixture):
    """For searching only: its misfits are right on average over the rows, not for each."""

    def discriminants(self) -> tuple[Array, Array]:
        """Each member's axes between its clusters, and the variance within them along each."""
        spread = self.prototypes * np.sqrt(self.shares)[..., None]
        _, between, axes = np.linalg.svd(spread, full_matrices=False)
        kept = slice(self.n_clusters - 1)
        return axes[:, kept], np.maximum(1 - between[:, kept] ** 2, _LEAST_VARIANCE)

    def _build_operand(self, has_gaps: bool) -> Operand:
        axes, within = self.discriminants()
        means = self.prototypes @ axes.mT
        slopes = means / within[:, None]
        volume = (np.log(within) + 1 / within - 1).sum(axis=1, keepdims=True)
        linear = lanes_of(-2 * slopes @ axes).astype(self.prototypes.dtype)
        return Operand(linear, None, ((slopes * means).sum(axis=2) + volume).ravel())

    def deviances(self, chunk: Matrix) -> Any:
        return Family.distances(self, chunk)

    def m_step(self, totals: Statistics) -> Self:
        return super().m_step(totals).with_shares(totals)


def whiten(rows: Matrix) -> tuple[Matrix, Array]:
    """Rows of mean 0 and covariance I, and the matrix that did it, with its leading axis first."""
    weights = rows.row_weights / rows.row_weights.sum()
    offsets = rows.values - weights @ rows.values
    offsets /= (sizes := np.sqrt(weights @ offsets**2) + 1e-30)
    variances, axes = np.linalg.eigh((offsets.T * weights) @ offsets)
    sphering = (axes / np.sqrt(np.maximum(variances, 1e-6))).T[::-1]
    points = (offsets @ sphering.T).astype(np.float32)
    return Matrix.of(points, weights=rows.weights), sphering / sizes
