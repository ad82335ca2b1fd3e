"""The flagship's defaults: which steps are taken on the sample, and in which order."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.model import Model
from sfumato.solver.choosing import MOST_CLUSTERS, Sweep, sweep
from sfumato.solver.fuzzifier import GREATEST_M, automatic_fuzzifier
from sfumato.solver.iteration import Problem, iterate
from sfumato.solver.overlap import coinciding_pairs, membership_products
from sfumato.solver.partition import partition
from sfumato.solver.refining import refined
from sfumato.solver.rules import Fuzzy
from sfumato.solver.search import Plan, Solution, polish, search, search_below
from sfumato.solver.shuffling import has_structure
from sfumato.solver.study import SAMPLE_ROWS, Placed, Study, study_of, study_through
from sfumato.solver.task import Fit, Task
from sfumato.solver.whitening import whitening
from sfumato.spaces.euclidean import Euclidean
from sfumato.spaces.kernel_map import PrecomputedMap, fit_precomputed_map
from sfumato.spaces.low_rank import LowRankMap

_RANK_EACH, _LEAST_RANK = 2, 12  # axes for each cluster, and in all
_LEAST_SPARSE_RANK, _LEAST_SMOOTHED_RANK = 60, 8  # before and after smoothing
_SWEEP_RANK = MOST_CLUSTERS + 8
_SPARSE_SMOOTHING = 3
_FIRST_M, _FIRST_GENERATIONS = 1.1, 2
_WHITENING_M = 1.15
_CLEARLY_TIGHTER = 0.05  # in the logarithm of the clusters' volume
_SPARSE_REFINEMENTS = 3
_SEARCH_SOFTNESS, _SOFTNESS = 1.0, 3.0
_LABELS_KEPT, _BACK_OFF = 0.99, 0.7
_SETTLING_STEPS, _SETTLING_TOL = 40, 1e-3


@dataclass(frozen=True)
class Recipe:
    """The user's settings, and a switch for each step so that the ablation can leave it out."""

    rank: int | None = None
    smoothing: int | None = None  # steps; None smooths sparse rows only
    n_neighbors: int = 10
    rescale: bool = True
    weigh: bool = True
    share: bool = True
    whiten: bool = True
    second_start: bool = True
    draw_in: bool = True
    soften: bool = True
    refine: bool = True

    def smoothing_steps(self, study: Study) -> int:
        return _SPARSE_SMOOTHING * study.is_sparse if self.smoothing is None else self.smoothing

    def axes(self, study: Study, n_clusters: int) -> Array:
        least = _LEAST_SPARSE_RANK if study.is_sparse else _LEAST_RANK
        axes = study.principal_axes(self.rank or max(_RANK_EACH * n_clusters, least))
        n_steps = self.smoothing_steps(study)
        if not n_steps:
            return axes
        rank = self.rank or max(n_clusters, _LEAST_SMOOTHED_RANK)
        return study.smoothed_axes(axes, n_steps, rank, n_clusters)

    def for_first_look(self, study: Study, axes: Array, n_clusters: int = 0) -> Placed:
        rows = study.few_rows(n_clusters)
        if self.share and not study.is_sparse:
            axes = study.shared_axes(axes, rows)
        return study.placed(axes, rows, self.draw_in)


class Choice(NamedTuple):
    n_clusters: int
    scores: dict[int, float]
    has_structure: bool | None  # None where there are no two columns to shuffle


def choose_n_clusters(study: Study, recipe: Recipe, rng: np.random.Generator) -> Choice:
    """Sweep, weigh the columns by the best clusters found, and sweep again."""

    def look(study: Study) -> Sweep:
        axes = replace(recipe, rank=recipe.rank or _SWEEP_RANK).axes(study, 0)
        return sweep(recipe.for_first_look(study, axes).rows, rng)

    found = look(study)
    if recipe.weigh and not study.is_sparse:
        found = look(study.weighted(study.relieff_weights(found.labels, recipe.n_neighbors)))
    testable = study.space.features.n_columns > 1 and not isinstance(study.before, PrecomputedMap)
    verdict = has_structure(study.space, study.rows, rng) if testable else None
    return Choice(found.n_clusters, found.scores, verdict)


def choose_for_table(task: Task, features: Features) -> Choice:
    """For a method that takes the columns as they are."""
    study = study_of(task, Euclidean.of(features))
    return choose_n_clusters(study, Recipe(weigh=False), task.rng)


def choose_for_precomputed(task: Task) -> Choice:
    assert isinstance(task.data, LocalData)
    embedding = fit_precomputed_map(task.data.source, _SWEEP_RANK, 0, task.rng)
    return choose_n_clusters(study_through(task, embedding), Recipe(weigh=False), task.rng)


def column_weights(study: Study, recipe: Recipe, task: Task) -> Array:
    """Weights of mean 1. They are equal for sparse rows, where ReliefF does harm."""
    weights = np.ones(study.space.features.n_columns)
    if not recipe.weigh or study.is_sparse or task.plan.n_clusters < 2:
        return weights
    leading = recipe.axes(study, task.plan.n_clusters)[: task.plan.n_clusters]
    membership = _first_look(study, recipe, leading, task)
    return study.relieff_weights(membership.argmax(axis=0), recipe.n_neighbors)


def learn_map(study: Study, recipe: Recipe, task: Task) -> LowRankMap:
    """The leading axes, smoothed for sparse rows and whitened for a table."""
    n_clusters = task.plan.n_clusters
    axes, rows = recipe.axes(study, n_clusters), study.few_rows(n_clusters)
    if recipe.whiten and not study.is_sparse and n_clusters > 1:
        axes = _whitened(study, recipe, axes, task)
    return replace(study.placed(axes, rows, recipe.draw_in).embedding, before=study.before)


def _whitened(study: Study, recipe: Recipe, axes: Array, task: Task) -> Array:
    """Axes along which the clusters are round, from the start that leaves them the least volume.

    One start takes the axes as they are. The other damps the leading ones, since a trend that runs
    through all clusters, such as a habit of agreeing, would have the first cut it into slices.
    """
    n_clusters = task.plan.n_clusters
    points = study.placed(axes, study.few_rows(n_clusters), recipe.draw_in).rows
    m = min(_WHITENING_M, automatic_fuzzifier(Euclidean.plain(len(axes)), points, n_clusters))
    floor = study.rounding_spread(axes)

    def from_start(start: Array) -> Array:
        return whitening(points, _first_look(study, recipe, start, task), m, floor)

    matrix = from_start(axes)
    if recipe.second_start and study.start is None:
        sizes = np.maximum(points.values.std(axis=0), 1e-30)
        other = from_start(axes * np.minimum(sizes[:n_clusters].min() / sizes, 1)[:, None] ** 2)
        if np.linalg.slogdet(other)[1] > np.linalg.slogdet(matrix)[1] + _CLEARLY_TIGHTER:
            matrix = other
    return matrix.astype(axes.dtype) @ axes


def _first_look(study: Study, recipe: Recipe, axes: Array, task: Task) -> Array:
    """Memberships (clusters, rows) of the study's first rows, from a short search."""
    embedding, rows = recipe.for_first_look(study, axes, task.plan.n_clusters)
    space, m = Euclidean.plain(len(axes)), _FIRST_M
    plan = Plan(task.plan.n_clusters, "genetic", n_generations=_FIRST_GENERATIONS)
    if study.start is not None:
        plan = replace(plan, init=embedding(study.start).values)
    found = search(rows, space, m, plan, task.rng)
    return partition(space.distances(rows, found.prototypes)[None], m)[0][0]


def fit_low_rank(task: Task, study: Study, recipe: Recipe) -> Fit:
    """The user's search on the sample's images, then the polish on all rows."""
    embedding = learn_map(study, recipe, task)
    space, n_clusters = Euclidean.plain(embedding.width), task.plan.n_clusters
    rows = embedding.after(study.few_rows(n_clusters))
    plan = task.plan_in(space, embedding)
    if isinstance(task.m, str):
        m = min(automatic_fuzzifier(space, rows, n_clusters), 1 + _SEARCH_SOFTNESS / rows.width)
        found = search_below(rows, space, m, plan, task.rng)
        found = _softened(rows, found) if recipe.soften else found
    else:
        found = search(rows, space, task.m, plan, task.rng)
    if recipe.refine and task.data.n_rows > SAMPLE_ROWS:
        model = Model(space, Fuzzy(found.m), found.prototypes)
        for _ in range(_SPARSE_REFINEMENTS if study.is_sparse else 1):
            embedding = refined(embedding, model, task.data, study.few_rows(n_clusters))
    data = task.data.map(embedding)
    solution = polish(Problem(data, space, Fuzzy(found.m)), found, plan)
    return Fit(Model(space, Fuzzy(solution.m), solution.prototypes, embedding), data, solution)


def _settled(rows: Matrix, found: Solution, m: float) -> Solution:
    """Where a few plain steps on `rows` lead from `found`."""
    problem = Problem(LocalData.of(rows), Euclidean.plain(rows.width), Fuzzy(m))
    moved = iterate(problem, found.prototypes[None], _SETTLING_STEPS, _SETTLING_TOL)
    return found._replace(prototypes=moved.prototypes[0], m=m, n_iter=int(moved.n_iter[0]))


def _softened(rows: Matrix, found: Solution) -> Solution:
    """Raise m towards 1 + 3 / rank, as far as the clusters stay what they are.

    At 1 + 2 / rank, memberships are about the posterior of round Gaussian clusters. Real clusters
    are not those, and a little more softness is better calibrated.
    """
    space, m = Euclidean.plain(rows.width), min(1 + _SOFTNESS / rows.width, GREATEST_M)
    labels = space.distances(rows, found.prototypes).argmin(axis=0)
    while m > found.m:
        moved = _settled(rows, found, m)
        distances = space.distances(rows, moved.prototypes)
        kept = np.average(distances.argmin(axis=0) == labels, weights=rows.weights)
        products = membership_products(partition(distances[None], m)[0][0], rows.weights)
        settled = moved.n_iter < _SETTLING_STEPS  # or it may be on its way to a collapse
        if settled and kept >= _LABELS_KEPT and not coinciding_pairs(products):
            return moved
        m = 1 + (m - 1) * _BACK_OFF
    return found
