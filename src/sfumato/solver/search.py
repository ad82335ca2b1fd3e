"""Search for the best prototypes on a sample, then polish them on all rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array, spans
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, LocalData
from sfumato.solver.fuzzifier import LEAST_M, automatic_fuzzifier, centred_on
from sfumato.solver.genetic import evolve
from sfumato.solver.genetic_paper import evolve_memberships
from sfumato.solver.iteration import Population, Problem, Progress, iterate
from sfumato.solver.overlap import coinciding_pairs, membership_products
from sfumato.solver.partition import partition
from sfumato.solver.rules import Fuzzy
from sfumato.solver.seeding import (
    at_density_peaks,
    from_memberships,
    random_memberships,
    spread_out,
)
from sfumato.spaces.euclidean import Euclidean
from sfumato.spaces.input_space import GaussianInput
from sfumato.spaces.spectrum import principal_axes

SEARCHES = "genetic", "genetic-paper", "restarts"
INITS = "auto", "k-means++", "random", "density"
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER = 10_000, 200
# Members only need to be ranked; the winner is then taken to full precision.
_SEARCH_TOL = 3e-3
_WIDE, _SPARE_AXES = 2048, 10  # features from which restarts run along principal axes
_PROTOTYPE_CELLS = 2**24  # of the restarts that share a pass
_AUTOMATIC_GENERATIONS = {"genetic": 12, "genetic-paper": 100}
_PATIENCE = 3  # generations with no gain, after which an automatic search ends


@dataclass(frozen=True)
class Plan:
    """How hard to search, and from where."""

    n_clusters: int
    search: str = "restarts"
    init: str | Array = "k-means++"  # or points of the space, (clusters, features)
    n_init: int = 10
    population_size: int = 6
    n_generations: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-5
    progress: Progress | None = None

    @property
    def sample_size(self) -> int:
        return max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * self.n_clusters)

    def report(self, stage: str, done: int, most: int) -> None:
        if self.progress is not None:
            self.progress(stage, done, most)


class Solution(NamedTuple):
    prototypes: Array  # (clusters, features)
    m: float
    n_iter: int  # of the last run: the polish, once there has been one
    history: Array  # (stages, 2): member-steps so far in the search, and its best J by then


def solve(
    data: Data, space: Euclidean, m: float | str, plan: Plan, rng: np.random.Generator
) -> Solution:
    """Fuzzy c-means in `space`."""
    found = search_sample(data.sample(plan.sample_size, rng), space, m, plan, rng)
    return polish(Problem(data, space, Fuzzy(found.m)), found, plan)


def search_sample(
    rows: Matrix, space: Euclidean, m: float | str, plan: Plan, rng: np.random.Generator
) -> Solution:
    """The best prototypes for `rows`. An automatic m is lowered until no two of them coincide."""
    if not isinstance(m, str):
        return search(rows, space, m, plan, rng)
    return search_below(rows, space, automatic_fuzzifier(space, rows, plan.n_clusters), plan, rng)


def search_below(
    rows: Matrix, space: Euclidean, m: float, plan: Plan, rng: np.random.Generator
) -> Solution:
    for attempts_left in 2, 1, 0:
        found = search(rows, space, m, plan, rng)
        if not attempts_left or not isinstance(plan.init, str):
            break
        membership, _ = partition(space.distances(rows, found.prototypes)[None], m)
        if not coinciding_pairs(membership_products(membership[0], rows.weights)):
            break
        m = max(1 + (m - 1) / 3, LEAST_M)
    return found


def polish(problem: Problem, found: Solution, plan: Plan) -> Solution:
    """Iterate from `found` on all rows of `problem`."""
    final = iterate(
        problem, found.prototypes[None], plan.max_iter, plan.tol,
        lambda done: plan.report("polishing", done, plan.max_iter),
    )  # fmt: skip
    return found._replace(prototypes=final.prototypes[0], n_iter=int(final.n_iter[0]))


def search(
    rows: Matrix, space: Euclidean, m: float, plan: Plan, rng: np.random.Generator
) -> Solution:
    """The best prototypes that the plan's search finds for `rows`."""
    if not isinstance(plan.init, str):
        return Solution(plan.init.astype(rows.dtype), m, 0, np.empty((0, 2)))
    problem = Problem(LocalData.of(rows), space, Fuzzy(m))
    automatic = plan.n_generations == "auto"
    if plan.search == "restarts":
        most = plan.n_init
        rounds = _restarts(problem, rows, plan, rng)
    else:
        most = 1 + int(_AUTOMATIC_GENERATIONS[plan.search] if automatic else plan.n_generations)
        rounds = islice(_generations(problem, rows, plan, rng), most)
    best, history, n_steps, stalled = None, [], 0, 0
    for population, steps in rounds:
        leader, n_steps = population.best(), n_steps + steps
        gain = np.inf if best is None else 1 - leader.objective[0] / max(best.objective[0], 1e-300)
        best = leader if gain > 0 else best
        assert best is not None
        history.append((n_steps, best.objective[0]))
        plan.report("searching", len(history), most)
        stalled = 0 if gain > 1e-5 else stalled + 1
        if plan.search == "genetic" and automatic and stalled >= _PATIENCE:
            break
    assert best is not None
    largest_first = np.argsort(-best.mass[0], kind="stable")
    return Solution(best.prototypes[0, largest_first], m, int(best.n_iter[0]), np.array(history))


def _search_tol(plan: Plan) -> float:
    return max(plan.tol, _SEARCH_TOL) if plan.tol else 0


def _restarts(
    problem: Problem, rows: Matrix, plan: Plan, rng: np.random.Generator
) -> Iterator[tuple[Population, int]]:
    if plan.init == "auto" and rows.width > _WIDE and not isinstance(problem.space, GaussianInput):
        start = _from_principal_axes(problem, rows, plan, rng)
        population = iterate(problem, start, plan.max_iter, _search_tol(plan))
        yield population, int(population.n_iter.sum())
        return
    n_starts = 1 if plan.init == "density" else plan.n_init
    at_once = _PROTOTYPE_CELLS // (plan.n_clusters * max(rows.width, rows.n_rows))
    for batch in spans(n_starts, at_once):
        start = _starts(problem, rows, plan, batch.stop - batch.start, batch.start == 0, rng)
        population = iterate(problem, start, plan.max_iter, _search_tol(plan))
        yield population, int(population.n_iter.sum())


def _from_principal_axes(
    problem: Problem, rows: Matrix, plan: Plan, rng: np.random.Generator
) -> Array:
    """One start: the best of the restarts along a few axes, where a pass costs next to nothing."""
    space = centred_on(problem.space, rows)
    axes = principal_axes(space, rows, plan.n_clusters + _SPARE_AXES, n_passes=3)[1]
    points, plain = rows.with_values(space.project(rows, axes).T), Euclidean.plain(len(axes))
    found = search_sample(points, plain, "auto", replace(plan, init="k-means++"), rng)
    membership, _ = partition(plain.distances(points, found.prototypes)[None], found.m)
    return from_memberships(problem.space, rows, membership, found.m)


def _generations(
    problem: Problem, rows: Matrix, plan: Plan, rng: np.random.Generator
) -> Iterator[tuple[Population, int]]:
    size = plan.population_size
    if plan.search == "genetic-paper":
        return evolve_memberships(problem.space, rows, problem.rule.m, plan.n_clusters, size, rng)
    return evolve(
        problem, rows, _starts(problem, rows, plan, size, True, rng), _search_tol(plan), rng
    )


def _starts(
    problem: Problem, rows: Matrix, plan: Plan, count: int, first: bool, rng: np.random.Generator
) -> Array:
    space, n_clusters = problem.space, plan.n_clusters
    if plan.init == "random":
        membership = random_memberships((count, n_clusters, rows.n_rows), rng)
        return from_memberships(space, rows, membership, problem.rule.m)
    starts = spread_out(space, rows, count, n_clusters, rng)
    # Outliers draw k-means++ to them, and a saturating distance cannot pull a prototype back.
    if first and (
        plan.init == "density" or (plan.init == "auto" and isinstance(space, GaussianInput))
    ):
        starts[:1] = at_density_peaks(space, rows, n_clusters, rng)
    return starts
