"""The few coordinates in which clusters are searched for.

They are principal components. Documents are then smoothed over their nearest neighbours. A table is
whitened by the pooled within-cluster covariance, which makes its clusters spherical: that is the
metric of Gustafson and Kessel, but shared by all clusters.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.default.mixture.candidate import SHORT_RUN_TOL
from sfumato.default.mixture.gaussian import PILOT_M, pilot_clustering
from sfumato.default.profiles import TABLE
from sfumato.default.relieff import N_NEIGHBORS
from sfumato.default.sample import ROUNDING, Projected, Sample
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.memberships import fuzzy_memberships
from sfumato.optimize.collapse import automatic_fuzzifier
from sfumato.optimize.resampling import map_fits
from sfumato.transforms.projection import Projection

_MAX_EXTRA_AXES = 20  # beyond one for each cluster; more would add mostly noise
_MAX_WHITENING_M = 1.15  # softer than a pilot, so that rows can still change cluster
_MIN_LOG_VOLUME_GAIN = 0.05  # of the second start of the whitening; less is chance
_WHITENING_STEPS = 12  # few, since each one entrenches the pilot clustering
_COVARIANCE_RIDGE = 0.1  # times the mean within-cluster variance, added in every direction


@dataclass(frozen=True)
class PipelineSettings:
    """The user's settings, and the axes that follow from them."""

    rank: int | None = None
    smoothing: int | None = None  # steps; None takes them from the sample's profile
    n_neighbors: int = N_NEIGHBORS
    weigh: bool = True  # False if the column weights are given
    whiten: bool = True  # False in the space of a kernel that the user chose
    shrink_leading: tuple[bool, ...] = False, True  # the starts of the whitening
    calibrate: bool = True  # False if only the labels are wanted

    def smoothing_steps(self, sample: Sample) -> int:
        return sample.profile.smoothing_steps if self.smoothing is None else self.smoothing

    def leading_axes(self, sample: Sample, n_clusters: int) -> Array:
        """The principal axes of the rows."""
        return sample.principal_axes(self.rank or _rank_for(n_clusters, sample.profile.min_rank))

    def smooth(self, sample: Sample, axes: Array, n_clusters: int) -> Array:
        """`axes` after the nearest-neighbour smoothing, if there is any."""
        n_steps = self.smoothing_steps(sample)
        if not n_steps:
            return axes
        rank = self.rank or _rank_for(n_clusters, TABLE.min_rank)
        return sample.smooth_axes(axes, n_steps, rank, n_clusters)

    def pilot_axes(self, sample: Sample, n_clusters: int) -> Array:
        """The leading axes, smoothed but not whitened."""
        return self.smooth(sample, self.leading_axes(sample, n_clusters), n_clusters)


class Embedding(NamedTuple):
    projection: Projection
    # The responsibilities (1, clusters, search rows) of the clusters that a whitening found.
    resp: Array | None
    settings: PipelineSettings  # with only the start of the whitening that won


def learn_embedding(
    sample: Sample, settings: PipelineSettings, leading: Array, n_clusters: int
) -> Embedding:
    """Smooth or whiten the `leading` axes, and clip the norm."""
    axes, resp = settings.smooth(sample, leading, n_clusters), None
    if settings.whiten and sample.profile.whiten and n_clusters > 1:
        starts = settings.shrink_leading if sample.init_centres is None else (False,)
        axes, resp, winner = whiten_axes(sample, axes, n_clusters, starts)
        settings = replace(settings, shrink_leading=(winner,))
    projection = sample.project_clipped(axes, sample.search_rows(n_clusters)).projection
    return Embedding(projection, resp, settings)


def whiten_axes(
    sample: Sample, axes: Array, n_clusters: int, starts: tuple[bool, ...]
) -> tuple[Array, Array, bool]:
    """Axes along which the clusters are spherical, their responsibilities, and the start that won.

    Each of `starts` says whether to shrink the leading axes for the pilot clustering. Without that,
    a trend that runs through all clusters, such as acquiescence, is cut into slices. The start that
    gives the clusters the least volume wins.
    """
    points = sample.project_clipped(axes, sample.search_rows(n_clusters)).rows
    m = min(_MAX_WHITENING_M, automatic_fuzzifier(Euclidean.plain(len(axes)), points, n_clusters))
    floor = sample.rounding_covariance(axes)
    stds = np.maximum(points.values.std(axis=0), 1e-30)
    shrunk = axes * np.minimum(stds[:n_clusters].min() / stds, 1)[:, None] ** 2

    def whiten_from(shrink: bool) -> tuple[Array, Array]:
        projected = project_for_pilot(sample, shrunk if shrink else axes, n_clusters)
        return whitening_matrix(points, pilot_memberships(sample, projected, n_clusters), m, floor)

    results = map_fits(whiten_from, starts, points)
    # The determinant of a whitening matrix is the inverse of the clusters' volume.
    log_dets = [np.linalg.slogdet(matrix)[1] for matrix, _ in results]
    winner = -1 if log_dets[-1] > log_dets[0] + _MIN_LOG_VOLUME_GAIN else 0
    matrix, resp = results[winner]
    return matrix.astype(axes.dtype) @ axes, resp[None], starts[winner]


def project_for_pilot(sample: Sample, axes: Array, n_clusters: int) -> Projected:
    """The search rows along `axes`, with unique variance shrunk and norms clipped."""
    rows = sample.search_rows(n_clusters)
    return sample.project_clipped(sample.shrink_unique_variance(axes, rows), rows)


def _rank_for(n_clusters: int, min_rank: int) -> int:
    """An axis for each cluster, and some more for trends that run through all of them."""
    return max(n_clusters + min(n_clusters, _MAX_EXTRA_AXES), min_rank)


def pilot_memberships(sample: Sample, projected: Projected, n_clusters: int) -> Array:
    """Memberships (clusters, rows) from a pilot clustering, or from the user's centres."""
    projection, rows = projected
    if sample.init_centres is None:
        return pilot_clustering(rows, n_clusters)
    centres = projection(sample.init_centres).values[None]
    return Fuzzy(Euclidean.plain(rows.width), centres, m=PILOT_M).memberships(rows)


def whitening_matrix(
    rows: Matrix, membership: Array, m: float, floor: Array
) -> tuple[Array, Array]:
    """The matrix (rank, rank) that whitens the pooled within-cluster covariance.

    The matrix and the fuzzy memberships (clusters, rows) are updated in turn, and the final
    memberships to the power `m` are returned too. `floor` (rank, rank) is added to the covariance:
    without it, a split on one discrete column would look infinitely sharp.
    """
    points, space = rows.values, Euclidean.plain(rows.width)
    resp, identity = membership**m, np.eye(rows.width)
    for _ in range(_WHITENING_STEPS):
        weighted = (resp * rows.row_weights).astype(points.dtype)
        mass = np.maximum(weighted.sum(axis=1, dtype=np.float64), 1e-30)
        means = (weighted @ points) / mass[:, None]
        total = ((points.T * weighted.sum(axis=0)) @ points).astype(np.float64) / mass.sum()
        within = total - (means.T * mass) @ means / mass.sum()
        # In clusters of identical rows, `within` is only rounding error.
        ridge = max(_COVARIANCE_RIDGE * np.trace(within), ROUNDING * np.trace(total), 1e-30)
        matrix = np.linalg.inv(np.linalg.cholesky(within + floor + ridge / rows.width * identity))
        whitened = rows.with_values(points @ matrix.T.astype(points.dtype))
        distances = space.distances(whitened, (means @ matrix.T).astype(points.dtype))
        previous, resp = resp, fuzzy_memberships(distances[None], m, raised=True)[0][0]
        if np.abs(resp - previous).sum() < SHORT_RUN_TOL * resp.sum():
            break
    return matrix, resp
