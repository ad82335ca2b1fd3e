"""Initialisations for EM: k-means++, random memberships, perturbation and density peaks."""

import numpy as np

from sfumato.arrays import Array, spans
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData, draw_rows
from sfumato.families.base import Family, as_lanes
from sfumato.optimize.em import F
from sfumato.transforms.kernels import within_cluster_distance

_LEAST_SIGNAL = 0.05  # the share of its offset from the mean that a shrunk seed always keeps
_DENSITY_ROWS = 1000
# Subtractive clustering: the radius as a share of each column's range, and the squash factor,
# which widens it when the potential around a peak is reduced.
_CHIU_RADIUS, _CHIU_SQUASH = 0.5, 1.5


def kmeans_plusplus(
    family: Family, rows: Matrix, n_restarts: int, n_clusters: int, rng: np.random.Generator
) -> Array:
    """Greedy k-means++ seeds in the family's distance, shape (restarts, clusters, features)."""
    space = family.space
    data, weights = LocalData.of(rows), rows.row_weights.astype(rows.dtype)
    if rows.blank is not None and not rows.blank.all():
        weights = weights * ~rows.blank
    restarts = np.arange(n_restarts)
    seeds = np.empty((n_restarts, n_clusters, space.features.width), rows.dtype)
    nearest = np.full((n_restarts, rows.n_rows), np.inf, rows.dtype)
    probabilities = np.tile(weights, (n_restarts, 1))
    for cluster in range(n_clusters):
        n_trials = 1 if cluster == 0 else 2 + (n_clusters > 4)
        points = space.as_points(rows.take(weighted_choice(probabilities, n_trials, rng).ravel()))
        trials = family.with_prototypes(points[None])
        distance = _distances(trials, data).reshape(n_restarts, n_trials, -1)
        np.clip(distance, 0, nearest[:, None], out=distance)
        best = np.argmin(distance @ weights, axis=1)
        seeds[:, cluster] = points[restarts * n_trials + best]
        nearest = distance[restarts, best]
        probabilities = nearest * weights
    return seeds if family.saturates else _shrink_seeds(space, rows, seeds, nearest)


def _shrink_seeds(space: Euclidean, rows: Matrix, seeds: Array, nearest: Array) -> Array:
    """Shrink the seeds towards the mean if rows are hardly nearer to them than to any other row.

    A row of high-dimensional data is mostly noise. Left unshrunk, the seed of the smallest norm
    would attract nearly all rows, and the other clusters would keep one row each.
    """
    between_rows = 2 * float(np.median(space.lengths(rows)))
    signal = 1 - float(np.median(nearest)) / between_rows if between_rows else 1
    if signal > 0.5:
        return seeds
    mean = space.features.mean.astype(seeds.dtype)
    seeds -= mean
    seeds *= max(signal, _LEAST_SIGNAL)
    seeds += mean
    return seeds


def _distances(family: Family, data: LocalData) -> Array:
    return np.hstack(data.total(lambda chunk: ([family.distances(chunk)[0]],))[0])


def random_memberships(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Memberships of shape (..., clusters, rows), which sum to 1 over clusters."""
    membership = rng.random(shape)
    return membership / membership.sum(axis=-2, keepdims=True)


def random_classes(n_starts: int, n_clusters: int, n_rows: int, rng: np.random.Generator) -> Array:
    """Unnormalised memberships (starts, clusters, rows) in which a few rows dominate each class.

    Uniformly random memberships would put every class at the mean of the table.
    """
    return rng.random((n_starts, n_clusters, n_rows)) ** max(n_rows / 10, 1) + 1e-4


def from_responsibilities(family: F, rows: Matrix, resp: Array) -> F:
    """Initialise `family` by one M step from responsibilities (restarts, clusters, rows)."""
    weighted = resp if rows.weights is None else resp * rows.weights
    weighted, space = as_lanes(weighted).astype(rows.dtype), family.space
    mean = np.tile(space.features.mean.astype(rows.dtype), (len(weighted), 1))
    if family.starts_at_means:
        mean = space.means(rows.sums(weighted), weighted.sum(axis=1), mean)
    start = family.with_prototypes(mean.reshape(*resp.shape[:2], -1))
    return start.m_step((np.zeros(len(resp)), *start.sums(rows, weighted)))


def perturbed_starts(family: F, rows: Matrix, count: int, rng: np.random.Generator) -> F:
    """`count` starts near a fitted family. In each, one cluster is emptied and seeded anew."""
    starts = np.tile(family.memberships(rows), (count, 1, 1)) * rng.random((count, 1, rows.n_rows))
    seeds = random_classes(count, family.n_clusters, rows.n_rows, rng)
    emptied = np.arange(count), rng.integers(family.n_clusters, size=count)
    starts[emptied] = 0
    return from_responsibilities(family, rows, starts + seeds * rng.uniform(0.1, 1, (count, 1, 1)))


def density_seeds(family: Family, rows: Matrix, n_clusters: int, rng: np.random.Generator) -> Array:
    """Prototypes (1, clusters, features) at the `density_peaks` of a sample of the rows."""
    rows = rows.take(draw_rows(rows.n_rows, None, max(_DENSITY_ROWS, 4 * n_clusters), rng))
    return family.space.as_points(rows.take(density_peaks(family, rows, n_clusters)))[None]


def density_peaks(family: Family, rows: Matrix, n_clusters: int) -> Array:
    """The indices of the rows that subtractive clustering (Chiu, 1994) picks.

    A row's potential is a Gaussian kernel density. The row of the highest potential is picked, the
    potential around it is reduced, and so on.
    """
    distances, gamma = _potential_scale(family, rows, n_clusters)
    potential = np.concatenate([
        np.exp(-np.minimum(gamma * distances[batch], 40)) @ rows.row_weights
        for batch in spans(rows.n_rows, 64)
    ])  # fmt: skip
    peaks = np.empty(n_clusters, np.int64)
    for cluster in range(n_clusters):
        peak = peaks[cluster] = np.argmax(potential)
        closeness = np.exp(-gamma / _CHIU_SQUASH**2 * distances[peak])
        potential -= max(potential[peak], 0) * closeness
        potential[distances[peak] * gamma < 1e-4] -= rows.row_weights.sum()  # and its copies
    return peaks


def _potential_scale(family: Family, rows: Matrix, n_clusters: int) -> tuple[Array, float]:
    """Squared distances between the rows, and the gamma of the potential's Gaussian kernel."""
    space = family.space
    if family.kernel_gamma is not None:
        metric, gamma = space.weights, family.kernel_gamma
    else:
        extent = space.features.by_feature(space.features.extent)
        relative = space.weights / space.weights.max()
        metric, gamma = relative / np.where(extent > 0, extent, 1) ** 2, 4 / _CHIU_RADIUS**2
    distances = Euclidean(space.features, metric).pairwise(rows, rows)
    distances = distances.astype(np.float64, copy=False)
    np.fill_diagonal(distances, np.inf)
    floor = np.median(distances.min(axis=1)) if rows.n_rows > 1 else 0
    np.fill_diagonal(distances, 0)
    if gamma * floor < 0.25:
        return distances, gamma
    # In high dimensions even nearest neighbours are far apart, so subtract their usual distance.
    excess = np.maximum(np.subtract(distances, floor, out=distances), 0, out=distances)
    return excess, 1 / within_cluster_distance(excess, rows.row_weights, n_clusters)


def weighted_choice(probabilities: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw `count` indices, with replacement, for each row of unnormalised `probabilities`."""
    totals = np.cumsum(probabilities, axis=1, dtype=np.float64)
    thresholds = rng.random((len(totals), count)) * totals[:, -1:]
    drawn = [
        np.searchsorted(row, at, side="right") for row, at in zip(totals, thresholds, strict=True)
    ]
    return np.minimum(drawn, totals.shape[1] - 1)
