"""Clusterings for every k at once, by model-based agglomeration of several tables in one batch.

Each table starts with too many clusters, which avoids most poor local optima. Two clusters are then
merged at a time, with steps of classification EM between. The model is a Gaussian mixture with a
tied covariance, as in the fit. Arrays have the tables on their first axis.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import entr

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.families.fuzzy import Fuzzy
from sfumato.optimize.initialization import kmeans_plusplus

_EM_STEPS = 2  # after each merge: one moves the boundaries, and the next follows the covariance
_RIDGE = 0.03  # of the mean variance, so that an axis without spread does not decide everything


class Mixtures(NamedTuple):
    """A Gaussian mixture for each table."""

    centres: Array  # (tables, clusters, rank)
    shares: Array  # (tables, clusters)
    covariance: Array  # (tables, rank, rank)
    slopes: Array  # (tables, clusters, rank) of the linear discriminant functions
    offsets: Array  # (tables, clusters)

    def log_odds(self, points: Array) -> Array:
        """Shape (tables, clusters, rows), for `points` of shape ([tables,] rank, rows)."""
        return self.slopes @ points + self.offsets[..., None]

    def responsibilities(self, points: Array) -> Array:
        """Each row goes wholly to its likeliest cluster."""
        return _one_hot_of_largest(self.log_odds(points))

    def distances(self) -> Array:
        """The squared Mahalanobis distances (tables, clusters, clusters) between the centres."""
        products = self.slopes @ self.centres.swapaxes(1, 2)
        norms = np.diagonal(products, axis1=1, axis2=2)
        return np.maximum(norms[:, :, None] + norms[:, None] - 2 * products, 0)

    def log_likelihood(self) -> Array:
        """By table: the classification log-likelihood of a row, but for a constant."""
        return -np.linalg.slogdet(self.covariance)[1] / 2 - entr(self.shares).sum(axis=1)


class Tables:
    """Tables of one shape: `points` (tables, rank, rows).

    `floor` (rank, rank) is added to the covariance. If it is None, the clusters are those of
    k-means: spherical and equally likely.
    """

    def __init__(self, points: Array, floor: Array | None) -> None:
        self.points, self.floor = np.ascontiguousarray(points, np.float32), floor
        self._scatter = self.points @ self.points.swapaxes(1, 2) / points.shape[2]

    def fit(self, resp: Array) -> Mixtures:
        """The M-step, from the responsibilities (tables, clusters, rows)."""
        sizes = resp.sum(axis=2) + 1e-25
        centres = resp @ self.points.swapaxes(1, 2) / sizes[..., None]
        return self._mixtures(centres, sizes / resp.shape[2])

    def refit(self, mixtures: Mixtures) -> Mixtures:
        """Classification EM."""
        for _ in range(_EM_STEPS):
            mixtures = self.fit(mixtures.responsibilities(self.points))
        return mixtures

    def log_likelihood(self) -> Array:
        """That of a single cluster."""
        return self.fit(np.ones_like(self.points[:, :1])).log_likelihood()

    def agglomerate(self, seeds: Array, numbers: range) -> list[Mixtures]:
        """The mixtures with each of the `numbers` of clusters, from at least as many `seeds`."""
        closeness = seeds @ self.points - np.square(seeds).sum(axis=2, keepdims=True) / 2
        mixtures, path = self.refit(self.fit(_one_hot_of_largest(closeness))), []
        for k in range(seeds.shape[1], numbers[0] - 1, -1):
            if k in numbers:
                path.append(mixtures := self.refit(mixtures))
            mixtures = self._mixtures(*self._merge_pair(mixtures))
        return path[::-1]

    def _mixtures(self, centres: Array, shares: Array) -> Mixtures:
        identity = np.eye(centres.shape[2], dtype=np.float32)
        within = self._scatter - (centres.swapaxes(1, 2) * shares[:, None]) @ centres
        # In clusters of identical rows, `within` is only rounding error.
        covariance = within + (1e-4 * _mean_variance(self._scatter) + 1e-30) * identity
        slopes, priors = centres, np.where(shares > 1e-20, 0, -np.inf)
        if self.floor is not None:
            covariance += self.floor
            # The likelihood goes without the ridge, whose shrinking would pass for a gain.
            regularised = covariance + _RIDGE * _mean_variance(within) * identity
            slopes = np.linalg.solve(regularised, centres.swapaxes(1, 2)).swapaxes(1, 2)
            priors += np.log(shares)
        offsets = (priors - (slopes * centres).sum(axis=2) / 2).astype(np.float32)
        return Mixtures(centres, shares, covariance, slopes, offsets)

    def _merge_pair(self, mixtures: Mixtures) -> tuple[Array, Array]:
        """The centres and shares after the merge that costs the least log-likelihood.

        Ward's criterion, which k-means takes, would merge a small cluster before the halves of a
        large one.
        """
        centres, shares = mixtures.centres.copy(), mixtures.shares.copy()
        (n_tables, k), left, right = shares.shape, shares[:, :, None], shares[:, None]
        costs = mixtures.distances() * left * right / (left + right)
        if self.floor is not None:
            costs = np.log1p(costs) / 2 - entr(left) - entr(right) + entr(left + right)
        costs[:, np.tri(k, dtype=bool)] = np.inf
        each, (kept, freed) = np.arange(n_tables), divmod(costs.reshape(-1, k * k).argmin(1), k)
        shares[each, kept] += shares[each, freed]
        step = (shares[each, freed] / shares[each, kept])[:, None]
        centres[each, kept] += step * (centres[each, freed] - centres[each, kept])
        centres[each, freed], shares[each, freed] = centres[:, -1], shares[:, -1]
        return centres[:, :-1], shares[:, :-1]


def draw_seeds(rows: Matrix, n_tables: int, count: int, rng: np.random.Generator) -> Array:
    """Centres (tables, count, rank) by k-means++, which gives a small, remote group its own."""
    return kmeans_plusplus(Fuzzy(Euclidean.plain(rows.width)), rows, n_tables, count, rng)


def _mean_variance(covariances: Array) -> Array:
    return np.diagonal(covariances, axis1=1, axis2=2).mean(axis=1)[:, None, None]


def _one_hot_of_largest(scores: Array) -> Array:
    """Along the clusters' axis. Clusters that coincide share their rows."""
    resp = (scores == scores.max(axis=1, keepdims=True)).astype(np.float32)
    resp /= resp.sum(axis=1, keepdims=True)
    return resp
