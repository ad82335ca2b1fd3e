"""Search for the best prototypes on a sample, then polish them on all rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array, spans
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, LocalData
from sfumato.families.base import Family
from sfumato.families.fuzzy import LEAST_M, Fuzzy, KernelFuzzy
from sfumato.families.mixture import Mixture
from sfumato.optimize.collapse import any_coincide, automatic_fuzzifier
from sfumato.optimize.em import F, Population, run_em
from sfumato.optimize.genetic import evolve, evolve_memberships
from sfumato.optimize.initialization import (
    at_density_peaks,
    from_responsibilities,
    kmeans_plusplus,
    random_classes,
    random_memberships,
    shaken,
)
from sfumato.optimize.ward import MANY, split_and_merge
from sfumato.transforms.pca import principal_axes

# Called with the name of a stage, the steps done in it and the most that it may take.
Progress = Callable[[str, int, int], None]
Rounds = Iterator[tuple[Population, int]]  # each with the member-steps that it took

SEARCHES = "genetic", "genetic-paper", "restarts"
INITS = "auto", "k-means++", "random", "density"
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER = 10_000, 200
_WIDE, _SPARE_AXES = 2048, 10  # features from which restarts run along principal axes
_MIXTURE_ROUNDS = 4  # of restarts; those of the later half are made from the best so far
_PROTOTYPE_CELLS = 2**24  # of the restarts that share a pass
_AUTOMATIC_GENERATIONS = {"genetic": 12, "genetic-paper": 100}
_PATIENCE = 3  # generations with no gain, after which an automatic search ends


@dataclass(frozen=True)
class SearchSettings:
    """How hard to search, and from where."""

    n_clusters: int
    search: str = "restarts"
    init: str | Array = "k-means++"  # or points of the space, (clusters, features)
    hints: Array | None = None  # pulls (starts, clusters, rows) for an automatic search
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


class SearchResult(NamedTuple):
    family: Any  # of one member
    history: Array  # (stages, 2): member-steps so far in the search, and its best J by then
    n_iter: int = 0  # of the last run: the polish, once there has been one
    converged: bool = False


def solve(
    data: Data, family: Family, m: float | str, plan: SearchSettings, rng: np.random.Generator
) -> SearchResult:
    """Search a sample, and polish the best member on all rows."""
    return polish(data, search_at(data.sample(plan.sample_size, rng), family, m, plan, rng), plan)


def search_at(
    rows: Matrix, family: Family, m: float | str, plan: SearchSettings, rng: np.random.Generator
) -> SearchResult:
    """`search` with this fuzzifier, or with one that keeps the clusters apart, up to `family.m`."""
    if not isinstance(family, Fuzzy):
        return search(rows, family, plan, rng)
    if not isinstance(m, str):
        return search(rows, replace(family, m=m), plan, rng)
    m = min(automatic_fuzzifier(family.space, rows, plan.n_clusters), family.m)
    for _ in range(2):
        found = search(rows, replace(family, m=m), plan, rng)
        if not (isinstance(plan.init, str) and any_coincide(found.family, rows)):
            return found
        m = max(1 + (m - 1) / 3, LEAST_M)
    return search(rows, replace(family, m=m), plan, rng)


def polish(data: Data, found: SearchResult, plan: SearchSettings) -> SearchResult:
    """Iterate from `found` on all rows."""
    final = run_em(
        data, found.family, plan.max_iter, plan.tol,
        lambda done: plan.report("polishing", done, plan.max_iter),
    )  # fmt: skip
    return SearchResult(final.family, found.history, int(final.n_iter[0]), bool(final.converged[0]))


def search(
    rows: Matrix, family: Family, plan: SearchSettings, rng: np.random.Generator
) -> SearchResult:
    """The best member that the plan's search finds for `rows`, with its largest cluster first."""
    if not isinstance(plan.init, str):
        return SearchResult(
            family.with_prototypes(plan.init[None].astype(rows.dtype)), np.empty((0, 2))
        )
    automatic = plan.n_generations == "auto"
    if plan.search == "restarts":
        most = plan.n_init
        rounds = _restarts(family, rows, plan, rng)
    else:
        most = 1 + int(_AUTOMATIC_GENERATIONS[plan.search] if automatic else plan.n_generations)
        rounds = islice(_generations(family, rows, plan, rng), most)
    best, history, n_steps, stalled = None, [], 0, 0
    for population, steps in rounds:
        leader, n_steps = population.best(), n_steps + steps
        gain = np.inf if best is None else best.objective[0] - leader.objective[0]
        best = leader if gain > 0 else best
        assert best is not None
        history.append((n_steps, best.objective[0]))
        plan.report("searching", len(history), most)
        stalled = 0 if gain > 1e-5 * abs(best.objective[0]) else stalled + 1
        if plan.search == "genetic" and automatic and stalled >= _PATIENCE:
            break
    assert best is not None
    largest_first = np.argsort(-best.mass[0], kind="stable")
    return SearchResult(best.family.reordered(largest_first), np.array(history))


def _search_tol(family: Family, plan: SearchSettings) -> float:
    return max(plan.tol, family.ranking_tol) if plan.tol else 0


def _restarts(
    family: Family, rows: Matrix, plan: SearchSettings, rng: np.random.Generator
) -> Rounds:
    data, tol = LocalData.of(rows), _search_tol(family, plan)
    at_once = _PROTOTYPE_CELLS // (plan.n_clusters * max(rows.width, rows.n_rows))
    automatic, best = plan.init == "auto", None
    shakes = automatic and isinstance(family, Mixture)
    is_wide = rows.width > _WIDE or (
        plan.n_clusters > MANY and rows.width > 2 * (plan.n_clusters + _SPARE_AXES)
    )
    along_axes = automatic and is_wide and not isinstance(family, KernelFuzzy | Mixture)
    n_starts = 1 if plan.init == "density" or along_axes else plan.n_init
    if shakes:
        at_once = min(at_once, -(-n_starts // _MIXTURE_ROUNDS))
    for members in spans(n_starts, at_once):
        if shakes and best is not None and 2 * members.start >= n_starts:
            start = shaken(best.family, rows, members.stop - members.start, rng)
        elif along_axes:
            start = _from_principal_axes(family, rows, plan, rng)
        else:
            start = _starts(family, rows, plan, members, rng)
        population = run_em(data, start, plan.max_iter, tol)
        best = (population.joined([best]) if best else population).best()
        yield population, int(population.n_iter.sum())


def _from_principal_axes(
    family: F, rows: Matrix, plan: SearchSettings, rng: np.random.Generator
) -> F:
    """One start: the best clusters along a few axes, where a pass costs next to nothing."""
    space = family.space.centred_on(rows)
    axes = principal_axes(space, rows, plan.n_clusters + _SPARE_AXES, n_passes=3)[1]
    points, plain = rows.with_values(space.project(rows, axes).T), Euclidean.plain(len(axes))
    if plan.n_clusters <= MANY:
        restarts = replace(plan, init="k-means++")
        found = search_at(points, Fuzzy(plain), "auto", restarts, rng).family
    else:
        crisp = Fuzzy(plain, m=automatic_fuzzifier(plain, points, plan.n_clusters))
        found = split_and_merge(crisp, points.take(rng.permutation(rows.n_rows)), plan.n_clusters)
    return from_responsibilities(family, rows, found.e_step(points)[0])


def _generations(
    family: Family, rows: Matrix, plan: SearchSettings, rng: np.random.Generator
) -> Rounds:
    size = plan.population_size
    if plan.search == "genetic-paper":
        assert isinstance(family, Fuzzy)
        return evolve_memberships(family, rows, plan.n_clusters, size, rng)
    return evolve(
        _starts(family, rows, plan, slice(0, size), rng), rows, _search_tol(family, plan), rng
    )


def _starts(
    family: F, rows: Matrix, plan: SearchSettings, members: slice, rng: np.random.Generator
) -> F:
    count, n_clusters = members.stop - members.start, plan.n_clusters
    if not isinstance(family, Fuzzy):
        return _from_memberships(family, rows, plan, members, rng)
    if plan.init == "random":
        membership = random_memberships((count, n_clusters, rows.n_rows), rng)
        return from_responsibilities(family, rows, membership**family.m)
    hints = plan.hints if members.start == 0 and plan.init == "auto" else None
    if hints is not None and len(hints) >= count:
        return from_responsibilities(family, rows, hints[:count])
    starts = kmeans_plusplus(family, rows, count, n_clusters, rng)
    # Outliers draw k-means++ to them, and a saturating distance cannot pull a prototype back.
    saturates = plan.init == "auto" and isinstance(family, KernelFuzzy)
    if members.start == 0 and (plan.init == "density" or saturates):
        starts[:1] = at_density_peaks(family, rows, n_clusters, rng)
    elif hints is not None:
        starts[: len(hints)] = from_responsibilities(family, rows, hints).prototypes
    return family.with_prototypes(starts)


def _from_memberships(
    family: F, rows: Matrix, plan: SearchSettings, members: slice, rng: np.random.Generator
) -> F:
    """Starts of a family whose distances are none that k-means++ could use.

    By default the first is the best of fuzzy c-means, and the others are random.
    """
    count, fuzzy = members.stop - members.start, Fuzzy(family.space, m=LEAST_M)
    if plan.init not in ("auto", "random"):
        return from_responsibilities(
            family, rows, _starts(fuzzy, rows, plan, members, rng).e_step(rows)[0]
        )
    starts = random_classes(count, plan.n_clusters, rows.n_rows, rng)
    if plan.init == "auto" and members.start == 0:
        brief = replace(plan, n_init=min(plan.n_init, 4), max_iter=20, progress=None)
        starts[0] = search(rows, fuzzy, brief, rng).family.memberships(rows) + 1e-4
    return from_responsibilities(family, rows, starts)
