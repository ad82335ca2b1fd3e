"""The default method, step by step. Steps 1 to 5 work on a sample of the rows.

1. Preprocess: recode genotypes and category codes, take the logarithm of skewed columns, and scale
   (`sample.sample_preprocessed`).
2. Weigh the columns: PCA, a pilot clustering, then ReliefF on its labels (`column_weights`).
3. Embed: PCA of the weighted columns. Documents are then smoothed over their nearest neighbours,
   and a table is whitened by the pooled within-cluster covariance (`learn_projection`).
4. Search for fuzzy c-means clusters in the embedding, by a genetic search or restarts.
5. Choose a mixture model, which gives the probabilities, and its temperature (`mixture.choice`).
6. Run EM on all rows, or on a larger sample of a long table.

`WeightedKernelFCM` calls steps 1 and 2, and `fit_low_rank` runs the others. `profiles` lists what
differs between tables and documents. The number of clusters is chosen before all this, in
`sfumato.selection`.
"""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.default.embedding import refine_axes, whitening_matrix
from sfumato.default.feature_weights import relieff_weights
from sfumato.default.mixture.choice import choose_mixture
from sfumato.default.mixture.gaussian import (
    PILOT_M,
    harden,
    is_well_separated,
    pilot_clustering,
    run_em_from,
    spherical_family,
)
from sfumato.default.sample import SAMPLE_ROWS, Projected, Sample
from sfumato.engines.data import Data, LocalData
from sfumato.engines.threads import parallel_map
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.mixture import Mixture
from sfumato.optimize.collapse import automatic_fuzzifier
from sfumato.optimize.initialization import from_responsibilities
from sfumato.optimize.request import Fit, FitRequest
from sfumato.optimize.restarts import (
    SearchResult,
    SearchSettings,
    fit_all_rows,
    search_with_fuzzifier,
)
from sfumato.optimize.ward import MANY_CLUSTERS
from sfumato.transforms.base import Transforms, transformed
from sfumato.transforms.projection import Projection

# The embedding.
_MAX_EXTRA_AXES = 20  # beyond one for each cluster
_MIN_SMOOTHED_RANK = 16
_MAX_WHITENING_M = 1.15
_MIN_LOG_VOLUME_GAIN = 0.05  # by which the second start of the whitening must beat the first
_MIN_CELLS_FOR_THREADS = 2**21

_SEARCH_SOFTNESS = 1.0  # (m - 1) x rank

# The larger sample of a long table.
_MIN_FINAL_ROWS = 40_000
_FINAL_ROWS_PER_CLUSTER = 400
_MAX_FINAL_CELLS = 2**26  # they are brought into this process
_MIN_SMALLEST_CLUSTER_ROWS = 100  # with fewer in the sample, all rows are used
_ROWS_PER_MEAN = 20  # of one feature in one cluster; its variance is then 5% of a row's


@dataclass(frozen=True)
class PipelineSettings:
    """The user's settings, and the axes that follow from them."""

    rank: int | None = None
    smoothing: int | None = None  # steps; None takes them from the sample's profile
    n_neighbors: int = 10
    weigh: bool = True  # False if the column weights are given
    whiten: bool = True  # False in the space of a kernel that the user chose

    def smoothing_steps(self, sample: Sample) -> int:
        return sample.profile.smoothing_steps if self.smoothing is None else self.smoothing

    def leading_axes(self, sample: Sample, n_clusters: int) -> Array:
        """The principal axes of the rows, or of the cluster means if a pilot was accepted."""
        if sample.accepted_pilot is not None and self.rank is None:
            return sample.between_cluster_axes(sample.accepted_pilot)
        return sample.principal_axes(self.rank or _rank_for(n_clusters, sample.profile.min_rank))

    def smooth(self, sample: Sample, axes: Array, n_clusters: int) -> Array:
        """`axes` after the nearest-neighbour smoothing, if there is any."""
        n_steps = self.smoothing_steps(sample)
        if not n_steps:
            return axes
        rank = self.rank or _rank_for(n_clusters, _MIN_SMOOTHED_RANK)
        return sample.smooth_axes(axes, n_steps, rank, n_clusters)

    def pilot_axes(self, sample: Sample, n_clusters: int) -> Array:
        """The leading axes, smoothed but not whitened."""
        return self.smooth(sample, self.leading_axes(sample, n_clusters), n_clusters)


def column_weights(
    sample: Sample, settings: PipelineSettings, request: FitRequest
) -> tuple[Array, Sample]:
    """Step 2. Returns the weights, and the sample, which holds the pilot if that is accepted."""
    k = request.settings.n_clusters
    if not (settings.weigh and sample.suits_relieff) or k < 2:
        return np.ones(sample.space.features.n_columns), sample
    projected = project_for_pilot(sample, settings.pilot_axes(sample, k)[:k], k)
    membership = _pilot_memberships(sample, projected, k)
    weights = relieff_weights(sample, membership.argmax(axis=0), settings.n_neighbors)
    if _should_accept_pilot(projected, membership, request.settings):
        sample = replace(sample, accepted_pilot=membership)
    return weights * sample.has_weight, sample


def fit_low_rank(
    request: FitRequest, sample: Sample, settings: PipelineSettings
) -> tuple[Fit, int]:
    """Steps 3 to 6. Returns the fit, and the rank of the embedding."""
    k = request.settings.n_clusters
    leading = settings.leading_axes(sample, k)
    projection, hints = learn_projection(sample, settings, leading, request)

    # Step 4: the search.
    transforms: Transforms = (*sample.transforms, projection)
    search_rows, space = sample.search_rows(k), Euclidean.plain(projection.width)
    rows, plan = projection(search_rows), request.settings_in(space, transforms)
    family = Fuzzy(space, m=1 + _SEARCH_SOFTNESS / rows.width)
    plan = replace(plan, initial_resp=hints)
    if sample.accepted_pilot is not None and hints is not None:
        plan = replace(plan, population_size=1, n_generations=0)
    result = search_with_fuzzifier(rows, family, request.m, plan, request.rng)

    # If the table has more rows than the sample, they give better axes.
    final, is_separated = _final_rows(request, sample, projection, result.family)
    if request.data.n_rows > SAMPLE_ROWS and not is_separated:
        for _ in range(sample.profile.n_refinements):
            projection = refine_axes(
                sample.transforms, projection, result.family, final.data, search_rows
            )

    if not isinstance(request.m, str):  # a given m asks for fuzzy memberships, not a mixture
        data = request.data_after(transforms := (*sample.transforms, projection))
        return Fit(transforms, fit_all_rows(data, result, plan), data), projection.width

    # Steps 5 and 6: the mixture.
    last_transforms, mixture = choose_mixture(sample, projection, result.family, leading, request)
    if final.data.n_rows * mixture.shares.min() < _MIN_SMALLEST_CLUSTER_ROWS:
        final = request
    data = final.data_after(transforms := (*sample.transforms, *last_transforms))
    solution = _run_final_em(request, data, result, mixture)
    data = data if final is request else request.data
    return Fit(transforms, solution, data, result.family.m), projection.width


def learn_projection(
    sample: Sample, settings: PipelineSettings, leading: Array, request: FitRequest
) -> tuple[Projection, Array | None]:
    """Step 3: smooth or whiten the `leading` axes, and clip the norm.

    Also returns the responsibilities (1, clusters, search rows) of the clusters that the whitening
    found, as a start for the search, or None without whitening.
    """
    n_clusters = request.settings.n_clusters
    axes, resp = settings.smooth(sample, leading, n_clusters), None
    if settings.whiten and sample.profile.whiten and n_clusters > 1:
        axes, resp = whiten_axes(sample, axes, n_clusters)
    return sample.project_clipped(axes, sample.search_rows(n_clusters)).projection, resp


def whiten_axes(sample: Sample, axes: Array, n_clusters: int) -> tuple[Array, Array]:
    """Axes along which the clusters are spherical, and the responsibilities of those clusters.

    Two starts are tried, and the one that gives the clusters the least volume is kept. The first
    takes the axes as they are. The second shrinks the leading ones: a trend that runs through all
    clusters, such as acquiescence, makes the first cut the trend into slices.
    """
    points = sample.project_clipped(axes, sample.search_rows(n_clusters)).rows
    m = min(_MAX_WHITENING_M, automatic_fuzzifier(Euclidean.plain(len(axes)), points, n_clusters))
    floor = sample.rounding_covariance(axes)

    def whiten_from(start: Array) -> tuple[Array, Array]:
        membership = sample.accepted_pilot
        if membership is None:
            projected = project_for_pilot(sample, start, n_clusters)
            membership = _pilot_memberships(sample, projected, n_clusters)
        return whitening_matrix(points, membership, m, floor)

    starts = [axes]
    if sample.init_centres is None and sample.accepted_pilot is None:
        stds = np.maximum(points.values.std(axis=0), 1e-30)
        starts.append(axes * np.minimum(stds[:n_clusters].min() / stds, 1)[:, None] ** 2)
    # On small arrays, threads would only wait for each other to release the GIL.
    is_large = points.values.size * n_clusters > _MIN_CELLS_FOR_THREADS
    results = parallel_map(whiten_from, starts) if is_large else list(map(whiten_from, starts))
    # The determinant of a whitening matrix is the inverse of the clusters' volume.
    log_dets = [np.linalg.slogdet(matrix)[1] for matrix, _ in results]
    matrix, resp = results[-1 if log_dets[-1] > log_dets[0] + _MIN_LOG_VOLUME_GAIN else 0]
    return matrix.astype(axes.dtype) @ axes, resp[None]


def project_for_pilot(sample: Sample, axes: Array, n_clusters: int) -> Projected:
    """The search rows along `axes`, with unique variance shrunk and norms clipped."""
    rows = sample.search_rows(n_clusters)
    return sample.project_clipped(sample.shrink_unique_variance(axes, rows), rows)


def _rank_for(n_clusters: int, min_rank: int) -> int:
    """An axis for each cluster, and some more for trends that run through all of them."""
    return max(n_clusters + min(n_clusters, _MAX_EXTRA_AXES), min_rank)


def _pilot_memberships(sample: Sample, projected: Projected, n_clusters: int) -> Array:
    """Memberships (clusters, rows) from a pilot clustering, or from the user's centres."""
    projection, rows = projected
    if sample.init_centres is None:
        return pilot_clustering(rows, n_clusters)
    centres = projection(sample.init_centres).values[None]
    return Fuzzy(Euclidean.plain(rows.width), centres, m=PILOT_M).memberships(rows)


def _should_accept_pilot(projected: Projected, membership: Array, plan: SearchSettings) -> bool:
    """With many clusters, keep a well-separated pilot clustering: random restarts do worse.

    A search that the user has configured is always run.
    """
    search = plan.search, plan.n_generations, isinstance(plan.init, str) and plan.init
    if plan.n_clusters <= MANY_CLUSTERS or search != ("genetic", "auto", "auto"):
        return False
    projection, rows = projected
    fuzzy = from_responsibilities(Fuzzy(Euclidean.plain(rows.width)), rows, membership[None])
    fit = run_em_from(spherical_family(fuzzy, projection), rows, harden(membership)[None], 1)
    return is_well_separated(fit.family, rows, per_cluster=True)


def _final_rows(
    request: FitRequest, sample: Sample, projection: Projection, fuzzy: Fuzzy
) -> tuple[FitRequest, bool]:
    """The request for the final estimates: on a larger sample if that is enough, or on all rows.

    Also returns whether the clusters are so well separated that better axes would move no row.
    Weighted rows are all needed, since a few of them may hold much of the weight.
    """
    features, k = sample.space.features, fuzzy.n_clusters
    size = max(_MIN_FINAL_ROWS, _FINAL_ROWS_PER_CLUSTER * k)
    is_long = request.data.n_rows >= 2 * size and size * features.n_columns <= _MAX_FINAL_CELLS
    if not (is_long and sample.profile.subsample_long_tables) or sample.rows.weights is not None:
        return request, False
    rows = request.data.sample(size, request.rng)
    subsampled = replace(request, data=LocalData.of(rows))
    if size >= _ROWS_PER_MEAN * k * features.width:
        return subsampled, False
    # Judge by fresh rows: those that gave the axes lie further apart along them than others do.
    fresh = rows.take(np.arange(0, size, 2 * size // SAMPLE_ROWS))
    fresh = transformed((*sample.transforms, projection), fresh)
    init = harden(fuzzy.memberships(fresh))[None]
    mixture = run_em_from(spherical_family(fuzzy, projection), fresh, init).family
    return (subsampled, True) if is_well_separated(mixture, fresh) else (request, False)


def _run_final_em(
    request: FitRequest, data: Data, result: SearchResult, mixture: Mixture
) -> SearchResult:
    """Maximise the likelihood on `data`, restore the temperature, and sort clusters by size."""
    start = result._replace(family=replace(mixture, temperature=1.0))
    solution = fit_all_rows(data, start, request.settings)
    fitted = replace(solution.family, temperature=mixture.temperature)
    if request.start is None:
        fitted = fitted.reordered(np.argsort(-fitted.shares[0], kind="stable"))
    return solution._replace(family=fitted)
