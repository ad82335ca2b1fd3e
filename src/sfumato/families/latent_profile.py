"""Latent profile models: latent classes whose normal columns have a choice of covariances.

The likelihood of a normal mixture grows without limit as a class shrinks on to tied values, or on
to a few rows. A bound for all classes would harm those that are truly tight. So a class is bounded
only once it has collapsed, and that restart then competes fairly with the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sfumato.arrays import Array, all_positive, require, spans
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.engines.data import Statistics
from sfumato.families.base import as_lanes
from sfumato.families.latent_class import LatentClasses
from sfumato.families.mixture import not_fitted

# A collapsed class is held at this share of the pooled variance: half the standard deviation. With
# much less, it would still gain by gathering the tied rows.
_BOUND = 0.25
_ROUNDING = 30  # a variance below this many epsilons of the second moment is rounding error
_CELLS_AT_A_TIME = 2**20


@dataclass(frozen=True, kw_only=True)
class LatentProfiles(LatentClasses):
    """Normal columns that are independent within a class."""

    is_tied: bool  # whether all classes have the same variances
    n_rows: float  # the sample size
    least_variances: Array  # (features,) what rounding to each column's step adds to its variance
    # Both are (restarts, clusters, features).
    has_collapsed: Array = field(default_factory=not_fitted)  # at any iteration
    is_at_bound: Array = field(default_factory=not_fitted)

    kind: ClassVar[str] = "latent profiles"
    saved: ClassVar[dict[str, str]] = LatentClasses.saved | {
        name: name
        for name in ("is_tied", "n_rows", "least_variances", "has_collapsed", "is_at_bound")
    }
    per_restart: ClassVar[tuple[str, ...]] = (
        *LatentClasses.per_restart,
        "has_collapsed",
        "is_at_bound",
    )

    @property
    def n_parameters(self) -> int:
        n_normal, n_sets = int(self.is_normal.sum()), 1 if self.is_tied else self.n_clusters
        return super().n_parameters - self.n_clusters * n_normal + n_sets * self._n_spreads

    @property
    def _n_spreads(self) -> int:
        """The free parameters of one covariance matrix."""
        return int(self.is_normal.sum())

    def with_prototypes(self, prototypes: Array) -> Self:
        never = np.zeros(prototypes.shape, bool)
        return replace(super().with_prototypes(prototypes), has_collapsed=never, is_at_bound=never)

    def _with_variances(self, variances: Array, observed: Array) -> Self:
        observed = observed + 1e-300
        pooled = (variances * observed).sum(axis=1, keepdims=True) / observed.sum(axis=1)[:, None]
        if self.is_tied:
            variances = np.broadcast_to(pooled, variances.shape)
        floor, threshold = self._floor, self._collapse_ratio[..., None] * pooled
        collapsed = (self.has_collapsed | (variances < threshold + floor)) & self.is_normal
        if self.is_tied:
            collapsed[:] = collapsed.any(axis=1, keepdims=True)
        bound = floor + collapsed * (_BOUND * pooled + self.least_variances)
        is_at_bound, variances = collapsed & (variances < bound), np.maximum(variances, bound)
        return replace(self, variances=variances, has_collapsed=collapsed, is_at_bound=is_at_bound)

    @property
    def _floor(self) -> Array:
        features, eps = self.space.features, np.finfo(self.prototypes.dtype).eps
        return _ROUNDING * eps * (features.variance + features.mean**2) + 1e-30

    @property
    def _collapse_ratio(self) -> Array:
        """(restarts, clusters) the share of the pooled variance below which a class has collapsed.

        A few rows can lie close together by chance, but many cannot. So this is 1% for a class of
        5 rows, and a millionth for one of 100.
        """
        return np.maximum(self.shares * self.n_rows, 2) ** -3.0 * (not self.is_tied)

    def check(self) -> None:
        super().check()
        require(isinstance(self.is_tied, bool) and all_positive(self.n_rows), "variances")
        least = self.least_variances
        require(least.shape == self.zeros.shape and all_positive(least + 1e-300), "variances")
        for marks in self.has_collapsed, self.is_at_bound:
            require(marks.shape == self.prototypes.shape and marks.dtype == bool, "variances")


class _Completed(NamedTuple):
    """Rows that lack equally many normal cells, with their expected values in some lanes."""

    lanes: slice
    rows: Array | slice
    offsets: Array  # (lanes, rows, normal columns) from the means
    deviances: Array  # (lanes, rows) of the observed cells
    missing: Array  # (rows, gaps) the columns that each row lacks
    uncertainty: Array  # (lanes, rows, gaps, gaps) the covariance of those cells, given the others


@dataclass(frozen=True, kw_only=True)
class CorrelatedProfiles(LatentProfiles):
    """Normal columns with a covariance matrix. A row counts with the cells that it has."""

    covariances: Array = field(default_factory=not_fitted)  # (restarts, clusters, normal, normal)

    kind: ClassVar[str] = "correlated profiles"
    saved: ClassVar[dict[str, str]] = LatentProfiles.saved | {"covariances": "covariances"}
    per_restart: ClassVar[tuple[str, ...]] = (*LatentProfiles.per_restart, "covariances")

    @property
    def is_univariate_normal(self) -> Array:
        return np.zeros_like(self.is_count)

    @property
    def _n_spreads(self) -> int:
        n_normal = int(self.is_normal.sum())
        return n_normal * (n_normal + 1) // 2

    def with_prototypes(self, prototypes: Array) -> Self:
        start = super().with_prototypes(prototypes)
        variances = start.variances[..., self.is_normal]
        return replace(start, covariances=variances[..., None] * np.eye(variances.shape[2]))

    def _normal_cells(self, chunk: Matrix) -> tuple[Array, Array]:
        """The cells (rows, normal columns) in host memory, and whether each is missing."""
        features, normal = self.space.features, np.flatnonzero(self.is_normal)
        wanted = [normal, features.width + features.column[normal]][: 1 + chunk.has_missing]
        picks = np.concatenate(wanted)[:, None] == np.arange(chunk.width)
        cells = _on_host(chunk.dot(Operand(picks.astype(chunk.dtype)))).T.astype(float)
        cells, gaps = np.split(cells, [len(normal)], axis=1)
        return cells, gaps > 0.5

    def _completed(self, chunk: Matrix) -> Iterator[_Completed]:
        """Go through the lanes and rows in batches.

        With the precision matrix, a row needs only the inverse of the block of its missing cells.
        """
        cells, gaps = self._normal_cells(chunk)
        n_gaps, width = gaps.sum(axis=1), cells.shape[1]
        means = as_lanes(self.prototypes)[:, self.is_normal]
        covariances = self.covariances.reshape(-1, width, width)
        precisions, volumes = np.linalg.inv(covariances), np.linalg.slogdet(covariances)[1]
        log_units = np.log(2 * np.pi / self.units[self.is_normal] ** 2)
        for count in np.unique(n_gaps):
            rows = np.flatnonzero(n_gaps == count) if n_gaps.any() else slice(None)
            values = cells[rows]
            missing = np.nonzero(gaps[rows])[1].reshape(len(values), count)
            constants = log_units.sum() - log_units[missing].sum(axis=1)
            at_gaps = slice(None), np.arange(len(values))[:, None], missing
            for lanes in spans(len(means), _CELLS_AT_A_TIME // (len(values) * (width + count**2))):
                offsets, precision = values - means[lanes, None], precisions[lanes]
                deviances = volumes[lanes, None] + constants
                uncertainty = precision[:, missing[:, :, None], missing[:, None]]
                if count:
                    deviances += np.linalg.slogdet(uncertainty)[1]
                    offsets[at_gaps], uncertainty[:] = 0, np.linalg.inv(uncertainty)
                    slopes = (offsets @ precision)[at_gaps]
                    offsets[at_gaps] = -np.einsum("lrab,lrb->lra", uncertainty, slopes)
                deviances += np.einsum("lra,lra->lr", offsets @ precision, offsets)
                yield _Completed(lanes, rows, offsets, deviances, missing, uncertainty)

    def deviances(self, chunk: Matrix) -> Any:
        normal = np.empty((self.shares.size, chunk.n_rows))
        for batch in self._completed(chunk):
            normal[batch.lanes, batch.rows] = batch.deviances
        deviance = super().deviances(chunk)
        deviance += chunk.asarray(normal).reshape(deviance.shape)
        return deviance

    def sums(self, chunk: Matrix, resp: Any) -> Statistics:
        """Adds the expected first and second moments about the present means."""
        weights, width = _on_host(resp), self.covariances.shape[2]
        first, second = np.zeros((len(resp), width)), np.zeros((len(resp), width, width))
        for lanes, rows, offsets, _, missing, uncertainty in self._completed(chunk):
            weight = weights[lanes, rows]
            first[lanes] += (weight[:, None] @ offsets)[:, 0]
            second[lanes] += (offsets.mT * weight[:, None]) @ offsets
            if missing.size:
                at_gaps: Any = slice(None), missing[:, :, None], missing[:, None]
                np.add.at(second[lanes], at_gaps, uncertainty * weight[..., None, None])
        return *super().sums(chunk, resp), chunk.asarray(first), chunk.asarray(second)

    def m_step(self, totals: Statistics) -> Self:
        updated, normal, features = super().m_step(totals[:4]), self.is_normal, self.space.features
        mass = totals[1].reshape(*self.shares.shape, 1).astype(float)
        first, second = (t.reshape(*self.shares.shape, *t.shape[1:]) for t in totals[4:])
        smoothing = np.broadcast_to(self.smoothing, normal.shape)[normal][0]
        pseudo_count = (smoothing + 1e-12) * mass.sum(axis=1, keepdims=True)
        to_table = features.mean[normal] - self.prototypes[..., normal]
        shift = (first + pseudo_count * to_table) / (mass + pseudo_count)
        prior = _outer(to_table) + np.diag(features.variance[normal])
        moments = (second + pseudo_count[..., None] * prior) / (mass + pseudo_count)[..., None]
        prototypes = updated.prototypes.copy()
        prototypes[..., normal] = self.prototypes[..., normal] + shift
        return replace(updated, prototypes=prototypes)._with_covariances(moments - _outer(shift))

    def _with_covariances(self, covariances: Array) -> Self:
        """Tie and bound them as `_with_variances` does variances, but in every direction."""
        normal, floor = self.is_normal, np.diag(self._floor[self.is_normal])
        covariances = (covariances + covariances.mT) / 2
        pooled = np.einsum("rc,rcab->rab", self.shares, covariances)[:, None]
        if self.is_tied:
            covariances = np.broadcast_to(pooled, covariances.shape)
        threshold = self._collapse_ratio[..., None, None] * pooled + floor
        collapsed = self.has_collapsed.any(axis=2)
        collapsed |= np.linalg.eigvalsh(covariances - threshold)[..., 0] < 0
        covariances, is_at_bound = covariances.copy(), np.zeros_like(self.is_at_bound)
        if collapsed.any():
            values, axes = np.linalg.eigh(_BOUND * pooled)  # rounding can leave a value below 0
            bound = (axes * values.clip(0)[..., None, :]) @ axes.mT
            bound += np.diag(self.least_variances[normal]) + floor
            root = np.linalg.cholesky(np.broadcast_to(bound, covariances.shape)[collapsed])
            whiten = np.linalg.inv(root)
            values, axes = np.linalg.eigh(whiten @ covariances[collapsed] @ whiten.mT)
            axes = root @ axes
            covariances[collapsed] = (axes * values.clip(1)[:, None]) @ axes.mT
            is_at_bound[collapsed] = (values[:, :1] < 1) & normal
        variances = self.variances.copy()
        variances[..., normal] = np.einsum("rcaa->rca", covariances)
        marked = replace(self, has_collapsed=collapsed[..., None] & normal, is_at_bound=is_at_bound)
        return replace(marked, covariances=covariances, variances=variances)

    def check(self) -> None:
        super().check()
        covariances, width = self.covariances, int(self.is_normal.sum())
        require(width and covariances.shape == (*self.shares.shape, width, width), "covariances")
        require(np.isfinite(covariances).all(), "covariances")
        require(all_positive(np.linalg.eigvalsh(covariances + covariances.mT)), "covariances")


def _outer(vectors: Array) -> Array:
    return vectors[..., None] * vectors[..., None, :]


def _on_host(values: Any) -> Array:
    return values if isinstance(values, np.ndarray) else values.cpu().numpy()
