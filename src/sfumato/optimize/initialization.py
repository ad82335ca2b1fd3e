"""Where a search starts."""

import numpy as np

from sfumato.arrays import Array, spans
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData, draw_rows
from sfumato.families.base import Family, lanes_of
from sfumato.families.fuzzy import KernelFuzzy
from sfumato.families.mixture import Mixture
from sfumato.optimize.em import F
from sfumato.transforms.kernels import within_cluster_distance

_LEAST_SIGNAL = 0.05
_DENSITY_ROWS = 1000
_CHIU_RADIUS, _CHIU_REACH = 0.5, 1.5


def draw_by(chances: Array, count: int, rng: np.random.Generator) -> Array:
    """`count` positions for each row of `chances`, in proportion to them."""
    totals = np.cumsum(chances, axis=1, dtype=np.float64)
    marks = rng.random((len(totals), count)) * totals[:, -1:]
    drawn = [np.searchsorted(row, at, side="right") for row, at in zip(totals, marks, strict=True)]
    return np.minimum(drawn, totals.shape[1] - 1)


def kmeans_plusplus(
    family: Family, rows: Matrix, n_members: int, n_clusters: int, rng: np.random.Generator
) -> Array:
    """Greedy k-means++ in the family's own distance; shape (members, clusters, features)."""
    space = family.space
    data, weights = LocalData.of(rows), rows.row_weights.astype(rows.dtype)
    if rows.blank is not None and not rows.blank.all():
        weights = weights * ~rows.blank
    members = np.arange(n_members)
    seeds = np.empty((n_members, n_clusters, space.features.width), rows.dtype)
    nearest = np.full((n_members, rows.n_rows), np.inf, rows.dtype)
    chances = np.tile(weights, (n_members, 1))
    for cluster in range(n_clusters):
        n_trials = 1 if cluster == 0 else 2 + (n_clusters > 4)
        points = space.locate(rows.take(draw_by(chances, n_trials, rng).ravel()))
        distance = _distances(family.with_prototypes(points[None]), data).reshape(
            n_members, n_trials, -1
        )
        np.clip(distance, 0, nearest[:, None], out=distance)
        best = np.argmin(distance @ weights, axis=1)
        seeds[:, cluster] = points[members * n_trials + best]
        nearest = distance[members, best]
        chances = nearest * weights
    return seeds if isinstance(family, KernelFuzzy) else _drawn_in(space, rows, seeds, nearest)


def _drawn_in(space: Euclidean, rows: Matrix, seeds: Array, nearest: Array) -> Array:
    """Seeds shrunk towards the mean, where rows are hardly nearer to them than to any row.

    A row of wide data is mostly its own noise. As a prototype it would attract rows by being
    short rather than by being like them, and the others would be left with one row each.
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
    """Memberships (starts, clusters, rows) in which each class is founded by a few rows."""
    return rng.random((n_starts, n_clusters, n_rows)) ** max(n_rows / 10, 1) + 1e-4


def from_responsibilities(family: F, rows: Matrix, pulls: Array) -> F:
    """The members that `pulls` (members, clusters, rows), such as u^m, make of the rows."""
    weighted, space = lanes_of(pulls * rows.row_weights).astype(rows.dtype), family.space
    mean = np.tile(space.features.mean.astype(rows.dtype), (len(weighted), 1))
    if isinstance(family, Mixture):  # spreads are measured about the means
        mean = space.means(rows.sums(weighted), weighted.sum(axis=1), mean)
    start = family.with_prototypes(mean.reshape(*pulls.shape[:2], -1))
    return start.m_step((np.zeros(len(pulls)), *start.sums(rows, weighted)))


def shaken(family: F, rows: Matrix, count: int, rng: np.random.Generator) -> F:
    """Starts near one member. In each, a class gives up its rows and is founded anew."""
    starts = np.tile(family.memberships(rows), (count, 1, 1)) * rng.random((count, 1, rows.n_rows))
    founders = random_classes(count, family.n_clusters, rows.n_rows, rng)
    freed = np.arange(count), rng.integers(family.n_clusters, size=count)
    starts[freed] = 0
    return from_responsibilities(
        family, rows, starts + founders * rng.uniform(0.1, 1, (count, 1, 1))
    )


def at_density_peaks(
    family: Family, rows: Matrix, n_clusters: int, rng: np.random.Generator
) -> Array:
    """Chiu's subtractive clustering, for one member."""
    rows = rows.take(draw_rows(rows.n_rows, None, max(_DENSITY_ROWS, 4 * n_clusters), rng))
    return family.space.locate(rows.take(density_peaks(family, rows, n_clusters)))[None]


def density_peaks(family: Family, rows: Matrix, n_clusters: int) -> Array:
    """Positions of rows: take the highest potential, subtract its surroundings', and repeat."""
    distances, sharpness = _potential_scale(family, rows, n_clusters)
    potential = np.concatenate([
        np.exp(-np.minimum(sharpness * distances[some], 40)) @ rows.row_weights
        for some in spans(rows.n_rows, 64)
    ])  # fmt: skip
    peaks = np.empty(n_clusters, np.int64)
    for cluster in range(n_clusters):
        peak = peaks[cluster] = np.argmax(potential)
        reach = np.exp(-sharpness / _CHIU_REACH**2 * distances[peak])
        potential -= max(potential[peak], 0) * reach
        potential[distances[peak] * sharpness < 1e-4] -= rows.row_weights.sum()  # and its copies
    return peaks


def _potential_scale(family: Family, rows: Matrix, n_clusters: int) -> tuple[Array, float]:
    """Squared distances between the rows, and the rate at which potential falls with them."""
    space = family.space
    if isinstance(family, KernelFuzzy):
        metric, sharpness = space.weights, family.gamma
    else:
        extent = space.features.by_feature(space.features.extent)
        relative = space.weights / space.weights.max()
        metric, sharpness = relative / np.where(extent > 0, extent, 1) ** 2, 4 / _CHIU_RADIUS**2
    distances = Euclidean(space.features, metric).pairwise(rows, rows)
    distances = distances.astype(np.float64, copy=False)
    np.fill_diagonal(distances, np.inf)
    floor = np.median(distances.min(axis=1)) if rows.n_rows > 1 else 0
    np.fill_diagonal(distances, 0)
    if sharpness * floor < 0.25:
        return distances, sharpness
    # In wide data even nearest neighbours are far apart, so only the excess tells rows apart.
    excess = np.maximum(np.subtract(distances, floor, out=distances), 0, out=distances)
    return excess, 1 / within_cluster_distance(excess, rows.row_weights, n_clusters)
