"""The default method: which steps are taken on the sample, and in which order.

How many rows of a long table the last estimates need. More would only cost time.
"""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.default.embedding import refined, whitening
from sfumato.default.feature_weights import relieff_weights
from sfumato.default.mixture import gaussian as normal
from sfumato.default.mixture.choice import probability_model
from sfumato.default.mixture.gaussian import (
    QUICK_M,
    are_clear,
    hardened,
    pilot_clustering,
    round_family,
    run_em_from,
)
from sfumato.default.sample import SAMPLE_ROWS, Placed, Sample
from sfumato.engines.data import Data, LocalData
from sfumato.engines.threads import parallel_map
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.mixture import Mixture
from sfumato.optimize.collapse import automatic_fuzzifier
from sfumato.optimize.initialization import from_responsibilities
from sfumato.optimize.request import Fit, FitRequest
from sfumato.optimize.restarts import SearchResult, SearchSettings, polish, search_at
from sfumato.optimize.ward import MANY
from sfumato.transforms.base import Transforms, transformed
from sfumato.transforms.projection import Projection

_MOST_SPARE_AXES, _LEAST_RANK = 20, 12
_LEAST_SPARSE_RANK, _LEAST_SMOOTHED_RANK = 60, 16  # before and after smoothing
_SPARSE_SMOOTHING = 3
_WHITENING_M = 1.15
_CLEARLY_TIGHTER = 0.05  # in the logarithm of the clusters' volume
_SPARSE_REFINEMENTS = 3
_SEARCH_SOFTNESS = 1.0
_CELLS_WORTH_A_THREAD = 2**21
_LEAST_POLISHED_EACH = 100  # rows of the smallest cluster

_LEAST_ROWS, _ROWS_EACH = 40_000, 400
_ROWS_FOR_A_MEAN = 20  # of one feature in one cluster; its noise is then 5% of a row's
_MOST_CELLS = 2**26  # that are brought into this process


@dataclass(frozen=True)
class PipelineSettings:
    """The user's settings."""

    rank: int | None = None
    smoothing: int | None = None  # steps; None smooths sparse rows only
    n_neighbors: int = 10
    weigh: bool = True  # False if the column weights are given
    whiten: bool = True  # False in the space of a kernel that the user chose

    def smoothing_steps(self, sample: Sample) -> int:
        return _SPARSE_SMOOTHING * sample.is_sparse if self.smoothing is None else self.smoothing

    def leading_axes(self, sample: Sample, n_clusters: int) -> Array:
        if sample.plain is not None and self.rank is None:
            return sample.axes_between(sample.plain)
        least = _LEAST_SPARSE_RANK if sample.is_sparse else _LEAST_RANK
        return sample.principal_axes(self.rank or _rank_for(n_clusters, least))

    def axes(self, sample: Sample, n_clusters: int) -> Array:
        return self.smoothed(sample, self.leading_axes(sample, n_clusters), n_clusters)

    def smoothed(self, sample: Sample, axes: Array, n_clusters: int) -> Array:
        n_steps = self.smoothing_steps(sample)
        if not n_steps:
            return axes
        rank = self.rank or _rank_for(n_clusters, _LEAST_SMOOTHED_RANK)
        return sample.smoothed_axes(axes, n_steps, rank, n_clusters)

    def for_first_look(self, sample: Sample, axes: Array, n_clusters: int = 0) -> Placed:
        rows = sample.few_rows(n_clusters)
        if not sample.is_sparse:
            axes = sample.shared_axes(axes, rows)
        return sample.placed(axes, rows)


def _rank_for(n_clusters: int, least: int) -> int:
    """An axis for each cluster, and some more for trends that run through all of them."""
    return max(n_clusters + min(n_clusters, _MOST_SPARE_AXES), least)


def column_weights(
    sample: Sample, recipe: PipelineSettings, request: FitRequest
) -> tuple[Array, Sample]:
    """The weights, and the sample, which keeps the first look if no search could better it."""
    k = request.plan.n_clusters
    if not (recipe.weigh and sample.can_be_weighed) or k < 2:
        return np.ones(sample.space.features.n_columns), sample
    placed = recipe.for_first_look(sample, recipe.axes(sample, k)[:k], k)
    membership = _first_look(sample, placed, k)
    weights = relieff_weights(sample, membership.argmax(axis=0), recipe.n_neighbors)
    if _is_plain(placed, membership, request.plan):
        sample = replace(sample, plain=membership)
    return weights * sample.counted, sample


def _is_plain(placed: Placed, membership: Array, plan: SearchSettings) -> bool:
    """Among many clusters the search's own starts are far behind a look that has cut none."""
    settings = plan.search, plan.n_generations, isinstance(plan.init, str) and plan.init
    if plan.n_clusters <= MANY or settings != ("genetic", "auto", "auto"):
        return False
    projection, rows = placed
    fuzzy = from_responsibilities(Fuzzy(Euclidean.plain(rows.width)), rows, membership[None])
    found = run_em_from(round_family(fuzzy, projection), rows, hardened(membership)[None], 1)
    return are_clear(found.family, rows, each=True)


def learn_projection(
    sample: Sample, recipe: PipelineSettings, leading: Array, request: FitRequest
) -> tuple[Projection, Array | None]:
    """The leading axes, smoothed for sparse rows and whitened for a table; and the first rows'
    pulls (1, clusters, rows) on the clusters that the whitening found."""
    n_clusters = request.plan.n_clusters
    axes, rows = recipe.smoothed(sample, leading, n_clusters), sample.few_rows(n_clusters)
    pulls = None
    if recipe.whiten and not sample.is_sparse and n_clusters > 1:
        axes, pulls = whitened(sample, recipe, axes, request)
    return sample.placed(axes, rows).projection, pulls


def whitened(
    sample: Sample, recipe: PipelineSettings, axes: Array, request: FitRequest
) -> tuple[Array, Array]:
    """Axes along which the clusters are round, from the start that leaves them the least volume.

    One start takes the axes as they are. The other damps the leading ones, since a trend that runs
    through all clusters, such as a habit of agreeing, would have the first cut it into slices.
    """
    n_clusters = request.plan.n_clusters
    points = sample.placed(axes, sample.few_rows(n_clusters)).rows
    m = min(_WHITENING_M, automatic_fuzzifier(Euclidean.plain(len(axes)), points, n_clusters))
    floor = sample.rounding_spread(axes)

    def from_start(start: Array) -> tuple[Array, Array]:
        membership = sample.plain
        if membership is None:
            placed = recipe.for_first_look(sample, start, n_clusters)
            membership = _first_look(sample, placed, n_clusters)
        return whitening(points, membership, m, floor)

    starts = [axes]
    if sample.start is None and sample.plain is None:
        sizes = np.maximum(points.values.std(axis=0), 1e-30)
        starts.append(axes * np.minimum(sizes[:n_clusters].min() / sizes, 1)[:, None] ** 2)
    # Small steps would only wait for each other to release the interpreter.
    is_heavy = points.values.size * n_clusters > _CELLS_WORTH_A_THREAD
    found = parallel_map(from_start, starts) if is_heavy else list(map(from_start, starts))
    tightness = [np.linalg.slogdet(matrix)[1] for matrix, _ in found]
    matrix, pulls = found[-1 if tightness[-1] > tightness[0] + _CLEARLY_TIGHTER else 0]
    return matrix.astype(axes.dtype) @ axes, pulls[None]


def _first_look(sample: Sample, placed: Placed, n_clusters: int) -> Array:
    """Memberships (clusters, rows) of the sample's first rows, at a first look."""
    projection, rows = placed
    if sample.start is None:
        return pilot_clustering(rows, n_clusters)
    starts = projection(sample.start).values[None]
    return Fuzzy(Euclidean.plain(rows.width), starts, m=QUICK_M).memberships(rows)


def fit_low_rank(request: FitRequest, sample: Sample, recipe: PipelineSettings) -> tuple[Fit, int]:
    """The user's search on the sample's images, then the polish on more rows; and the rank."""
    leading = recipe.leading_axes(sample, request.plan.n_clusters)
    projection, hints = learn_projection(sample, recipe, leading, request)
    transforms: Transforms = (*sample.before, projection)
    few, space = sample.few_rows(request.plan.n_clusters), Euclidean.plain(projection.width)
    rows, plan = projection(few), request.plan_in(space, transforms)
    family = Fuzzy(space, m=1 + _SEARCH_SOFTNESS / rows.width)
    plan = replace(plan, hints=hints)
    if sample.plain is not None and hints is not None:
        plan = replace(plan, population_size=1, n_generations=0)
    found = search_at(rows, family, request.m, plan, request.rng)
    some, are_apart = enough_rows(request, sample, projection, found.family)
    if request.data.n_rows > SAMPLE_ROWS and not are_apart:
        for _ in range(_SPARSE_REFINEMENTS if sample.is_sparse else 1):
            projection = refined(sample.before, projection, found.family, some.data, few)
    if not isinstance(request.m, str):
        data = request.data_after(transforms := (*sample.before, projection))
        return Fit(transforms, polish(data, found, plan), data), projection.width
    steps, best = probability_model(sample, projection, found.family, leading, request)
    if some.data.n_rows * best.shares.min() < _LEAST_POLISHED_EACH:
        some = request
    data = some.data_after(transforms := (*sample.before, *steps))
    solution = _polished(request, data, found, best)
    data = data if some is request else request.data
    return Fit(transforms, solution, data, found.family.m), projection.width


def _polished(
    request: FitRequest, data: Data, found: SearchResult, family: Mixture
) -> SearchResult:
    """The model's own maximum on `data`, then its temperature; the largest cluster first."""
    solution = polish(data, found._replace(family=replace(family, temperature=1.0)), request.plan)
    final = replace(solution.family, temperature=family.temperature)
    if request.start is None:
        final = final.reordered(np.argsort(-final.shares[0], kind="stable"))
    return solution._replace(family=final)


def enough_rows(
    request: FitRequest, sample: Sample, projection: Projection, fuzzy: Fuzzy
) -> tuple[FitRequest, bool]:
    """The request on a larger sample, or as it is if all rows are needed; and whether the clusters
    lie so far apart there that better axes would move no row.

    Weighted rows are all needed, since a few may hold much of the weight.
    """
    features, k = sample.space.features, fuzzy.n_clusters
    size = max(_LEAST_ROWS, _ROWS_EACH * k)
    is_long = request.data.n_rows >= 2 * size and size * features.n_columns <= _MOST_CELLS
    if not is_long or sample.is_sparse or sample.rows.weights is not None:
        return request, False
    rows = request.data.sample(size, request.rng)
    some = replace(request, data=LocalData.of(rows))
    if size >= _ROWS_FOR_A_MEAN * k * features.width:
        return some, False
    # The rows that gave the axes lie further apart along them than others do.
    fresh = rows.take(np.arange(0, size, 2 * size // SAMPLE_ROWS))
    fresh = transformed((*sample.before, projection), fresh)
    view = normal.hardened(fuzzy.memberships(fresh))[None]
    clusters = normal.run_em_from(normal.round_family(fuzzy, projection), fresh, view).family
    return (some, True) if normal.are_clear(clusters, fresh) else (request, False)
