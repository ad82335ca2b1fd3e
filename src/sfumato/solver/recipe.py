"""The flagship's defaults: which steps are taken on the sample, and in which order."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.features import Features
from sfumato.engines.data import LocalData
from sfumato.solver.choosing import MOST_CLUSTERS, Sweep, sweep
from sfumato.solver.fuzzifier import automatic_fuzzifier
from sfumato.solver.iteration import Problem
from sfumato.solver.model import Model
from sfumato.solver.partition import partition
from sfumato.solver.rules import Fuzzy
from sfumato.solver.search import Plan, polish, search, search_below
from sfumato.solver.shuffling import has_structure
from sfumato.solver.study import Placed, Study, study_of, study_through
from sfumato.solver.task import Fit, Task
from sfumato.solver.whitening import whitening
from sfumato.spaces.euclidean import Euclidean
from sfumato.spaces.kernel_map import fit_precomputed_map
from sfumato.spaces.low_rank import LowRankMap

_PRECOMPUTED_RANK = 32
_LEAST_RANK, _LEAST_SPARSE_RANK = 8, 28
_SPARSE_SMOOTHING = 2
_FIRST_M, _FIRST_GENERATIONS = 1.05, 2
_WHITENING_M = 1.3
_SOFTNESS = 4.0
_ROUNDS = 1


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
    draw_in: bool = True
    calibrate: bool = True

    def smoothing_steps(self, study: Study) -> int:
        return _SPARSE_SMOOTHING * study.is_sparse if self.smoothing is None else self.smoothing

    def axes(self, study: Study, n_clusters: int) -> Array:
        least = _LEAST_SPARSE_RANK if study.is_sparse else _LEAST_RANK
        axes = study.principal_axes(self.rank or max(2 * n_clusters, least))
        n_steps = self.smoothing_steps(study)
        return study.smoothed_axes(axes, n_steps, n_clusters) if n_steps else axes

    def for_first_look(self, study: Study, axes: Array, n_clusters: int = 0) -> Placed:
        rows = study.few_rows(n_clusters)
        if self.share and not study.is_sparse:
            axes = study.shared_axes(axes, rows)
        return study.placed(axes, rows, self.draw_in)


class Choice(NamedTuple):
    n_clusters: int
    scores: dict[int, float]
    has_structure: bool | None  # None where there are no columns to shuffle


def choose_n_clusters(study: Study, recipe: Recipe, rng: np.random.Generator) -> Choice:
    def look(study: Study) -> Sweep:
        axes = replace(recipe, rank=recipe.rank or MOST_CLUSTERS + 8).axes(study, 0)
        return sweep(recipe.for_first_look(study, axes).rows, rng)

    found = look(study)
    if recipe.weigh and not study.is_sparse:
        found = look(study.weighted(study.relieff_weights(found.labels, recipe.n_neighbors)))
    return Choice(found.n_clusters, found.scores, has_structure(study.space, study.rows, rng))


def choose_for_table(task: Task, features: Features) -> Choice:
    """For a method that takes the columns as they are."""
    study = study_of(task, Euclidean.of(features))
    return choose_n_clusters(study, Recipe(weigh=False), task.rng)


def choose_for_precomputed(task: Task) -> Choice:
    assert isinstance(task.data, LocalData)
    embedding = fit_precomputed_map(task.data.source, _PRECOMPUTED_RANK, 0, task.rng)
    return choose_n_clusters(
        study_through(task, embedding), Recipe(weigh=False), task.rng
    )._replace(has_structure=None)


def column_weights(study: Study, recipe: Recipe, task: Task) -> Array:
    """Weights of mean 1. They are equal for sparse rows, where ReliefF does harm."""
    weights = np.ones(study.space.features.n_columns)
    if not recipe.weigh or study.is_sparse or task.plan.n_clusters < 2:
        return weights
    for _ in range(_ROUNDS):
        current = study.weighted(weights)
        axes = recipe.axes(current, task.plan.n_clusters)
        labels = _first_look(current, recipe, axes, task)[0].argmax(axis=0)
        weights = study.relieff_weights(labels, recipe.n_neighbors)
    return weights


def learn_map(study: Study, recipe: Recipe, task: Task) -> LowRankMap:
    n_clusters = task.plan.n_clusters
    axes, rows = recipe.axes(study, n_clusters), study.few_rows(n_clusters)
    if recipe.whiten and not study.is_sparse and n_clusters > 1:
        membership, m = _first_look(study, recipe, axes, task)
        points = study.placed(axes, rows, recipe.draw_in).rows
        m = min(_WHITENING_M, automatic_fuzzifier(Euclidean.plain(len(axes)), points, n_clusters))
        matrix = whitening(points, membership, m, study.rounding_spread(axes))
        axes = matrix.astype(axes.dtype) @ axes
    return replace(study.placed(axes, rows, recipe.draw_in).embedding, before=study.before)


def _first_look(study: Study, recipe: Recipe, axes: Array, task: Task) -> tuple[Array, float]:
    """Memberships (clusters, rows) of the study's first rows, from a short search."""
    embedding, rows = recipe.for_first_look(study, axes, task.plan.n_clusters)
    space, m = Euclidean.plain(len(axes)), _FIRST_M
    plan = Plan(task.plan.n_clusters, "genetic", n_generations=_FIRST_GENERATIONS)
    if study.start is not None:
        plan = replace(plan, init=embedding(study.start).values)
    found = search(rows, space, m, plan, task.rng)
    return partition(space.distances(rows, found.prototypes)[None], m)[0][0], m


def fit_low_rank(task: Task, study: Study, recipe: Recipe) -> Fit:
    """The user's search on the sample's images, then the polish on all rows."""
    embedding = learn_map(study, recipe, task)
    space, n_clusters = Euclidean.plain(embedding.width), task.plan.n_clusters
    rows = replace(embedding, before=None)(study.few_rows(n_clusters))
    plan = task.plan_in(space, embedding)
    if isinstance(task.m, str):
        m = automatic_fuzzifier(space, rows, n_clusters)
        if recipe.calibrate:
            m = min(m, 1 + _SOFTNESS / embedding.width)
        found = search_below(rows, space, m, plan, task.rng)
    else:
        found = search(rows, space, task.m, plan, task.rng)
    data = task.data.map(embedding)
    solution = polish(Problem(data, space, Fuzzy(found.m)), found, plan)
    return Fit(Model(space, Fuzzy(solution.m), solution.prototypes, embedding), data, solution)
