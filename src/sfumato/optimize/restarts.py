"""The search for a family's best parameters: restarts on a sample, then EM on all rows.

`solve` does both. `search` runs restarts or a genetic algorithm on the sample, and
`fit_all_rows` continues from the best result on all rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array, spans
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, LocalData
from sfumato.families.base import Family
from sfumato.families.fuzzy import LEAST_M, Fuzzy
from sfumato.optimize.collapse import any_coincide, automatic_fuzzifier
from sfumato.optimize.em import EMResult, F, run_em
from sfumato.optimize.genetic import evolve, evolve_memberships
from sfumato.optimize.initialization import (
    density_seeds,
    from_responsibilities,
    kmeans_plusplus,
    perturbed_starts,
    random_classes,
    random_memberships,
)
from sfumato.optimize.ward import MANY_CLUSTERS, split_and_merge
from sfumato.transforms.pca import principal_axes

# Called with the name of a stage, the steps done in it and the most that it may take.
Progress = Callable[[str, int, int], None]
# Batches of restarts, or generations, each with its EM iterations summed over the restarts.
Rounds = Iterator[tuple[EMResult, int]]

SEARCHES = "genetic", "genetic-paper", "restarts"
INITS = "auto", "k-means++", "random", "density"
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER = 10_000, 200
_WIDE = 2048  # with more features than this, restarts run on the leading principal components
_SPARE_AXES = 10  # components kept beyond the number of clusters
_PERTURBATION_BATCHES = 4  # batches of restarts; the later half perturb the best so far
_PROTOTYPE_CELLS = 2**24  # bounds the memory of the restarts that share a pass
_AUTOMATIC_GENERATIONS = {"genetic": 12, "genetic-paper": 100}
_PATIENCE = 3  # generations with no gain, after which an automatic search ends


@dataclass(frozen=True)
class SearchSettings:
    """The estimator's parameters that control initialisation, restarts and convergence."""

    n_clusters: int
    search: str = "restarts"
    init: str | Array = "k-means++"  # or initial prototypes, (clusters, features)
    # Responsibilities (starts, clusters, rows) that give the first starts when init="auto".
    initial_resp: Array | None = None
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
        """Call the progress callback, if there is one."""
        if self.progress is not None:
            self.progress(stage, done, most)


class SearchResult(NamedTuple):
    """The best restart of a search, and how it was reached."""

    family: Any  # with one restart
    history: Array  # (rounds, 2): the EM iterations so far, and the best objective by then
    n_iter: int = 0  # of the final EM run on all rows, once there has been one
    converged: bool = False


def solve(
    data: Data, family: Family, m: float | str, settings: SearchSettings, rng: np.random.Generator
) -> SearchResult:
    """Search on a sample of the rows, then run EM from the best result on all of them."""
    sample = data.sample(settings.sample_size, rng)
    return fit_all_rows(data, search_with_fuzzifier(sample, family, m, settings, rng), settings)


def search_with_fuzzifier(
    rows: Matrix, family: Family, m: float | str, settings: SearchSettings, rng: np.random.Generator
) -> SearchResult:
    """`search` with the fuzzifier `m`, which a family without a fuzzifier ignores.

    "auto" estimates one, no larger than the family's, and lowers it if clusters still coincide.
    """
    if family.fuzzifier is None:
        return search(rows, family, settings, rng)
    if not isinstance(m, str):
        return search(rows, family.with_fuzzifier(m), settings, rng)
    m = min(automatic_fuzzifier(family.space, rows, settings.n_clusters), family.fuzzifier)
    for _ in range(2):
        result = search(rows, family.with_fuzzifier(m), settings, rng)
        if not (isinstance(settings.init, str) and any_coincide(result.family, rows)):
            return result
        m = max(1 + (m - 1) / 3, LEAST_M)
    return search(rows, family.with_fuzzifier(m), settings, rng)


def fit_all_rows(data: Data, result: SearchResult, settings: SearchSettings) -> SearchResult:
    """Run EM on all rows from a search's result, to the full tolerance."""
    report = partial(settings.report, "polishing", most=settings.max_iter)
    final = run_em(data, result.family, settings.max_iter, settings.tol, report)
    n_iter, converged = int(final.n_iter[0]), bool(final.converged[0])
    return SearchResult(final.family, result.history, n_iter, converged)


def search(
    rows: Matrix, family: Family, settings: SearchSettings, rng: np.random.Generator
) -> SearchResult:
    """The best result of the restarts or the genetic search, with its largest cluster first."""
    if not isinstance(settings.init, str):
        start = family.with_prototypes(settings.init[None].astype(rows.dtype))
        return SearchResult(start, np.empty((0, 2)))
    automatic = settings.n_generations == "auto"
    if settings.search == "restarts":
        max_rounds = settings.n_init
        rounds = _restarts(family, rows, settings, rng)
    else:
        limit = _AUTOMATIC_GENERATIONS[settings.search] if automatic else settings.n_generations
        max_rounds = 1 + int(limit)
        rounds = islice(_generations(family, rows, settings, rng), max_rounds)
    best, history, n_steps, stalled = None, [], 0, 0
    for population, steps in rounds:
        round_best, n_steps = population.best(), n_steps + steps
        gain = np.inf if best is None else best.objective[0] - round_best.objective[0]
        best = round_best if gain > 0 else best
        assert best is not None
        history.append((n_steps, best.objective[0]))
        settings.report("searching", len(history), max_rounds)
        stalled = 0 if gain > 1e-5 * abs(best.objective[0]) else stalled + 1
        if settings.search == "genetic" and automatic and stalled >= _PATIENCE:
            break
    assert best is not None
    largest_first = np.argsort(-best.mass[0], kind="stable")
    return SearchResult(best.family.reordered(largest_first), np.array(history))


def _search_tol(family: Family, settings: SearchSettings) -> float:
    return max(settings.tol, family.ranking_tol) if settings.tol else 0


def _restarts(
    family: Family, rows: Matrix, settings: SearchSettings, rng: np.random.Generator
) -> Rounds:
    """Yield the results of the restarts, in batches that share their passes over the rows."""
    data, tol = LocalData.of(rows), _search_tol(family, settings)
    batch_size = _PROTOTYPE_CELLS // (settings.n_clusters * max(rows.width, rows.n_rows))
    automatic, best = settings.init == "auto", None
    perturbs = automatic and family.perturbs_best
    is_wide = rows.width > _WIDE or (
        settings.n_clusters > MANY_CLUSTERS and rows.width > 2 * (settings.n_clusters + _SPARE_AXES)
    )
    uses_pca = automatic and is_wide and family.has_point_distances and not family.saturates
    n_starts = 1 if settings.init == "density" or uses_pca else settings.n_init
    if perturbs:
        batch_size = min(batch_size, -(-n_starts // _PERTURBATION_BATCHES))
    for batch in spans(n_starts, batch_size):
        if perturbs and best is not None and 2 * batch.start >= n_starts:
            start = perturbed_starts(best.family, rows, batch.stop - batch.start, rng)
        elif uses_pca:
            start = _initialise_by_pca(family, rows, settings, rng)
        else:
            start = _initialise(family, rows, settings, batch, rng)
        population = run_em(data, start, settings.max_iter, tol)
        best = (population.joined([best]) if best else population).best()
        yield population, int(population.n_iter.sum())


def _initialise_by_pca(
    family: F, rows: Matrix, settings: SearchSettings, rng: np.random.Generator
) -> F:
    """One start, from fuzzy c-means on the leading principal components, which is cheap."""
    space = family.space.centred_on(rows)
    axes = principal_axes(space, rows, settings.n_clusters + _SPARE_AXES, n_passes=3)[1]
    points, plain = rows.with_values(space.project(rows, axes).T), Euclidean.plain(len(axes))
    if settings.n_clusters <= MANY_CLUSTERS:
        seeded = replace(settings, init="k-means++")
        fuzzy = search_with_fuzzifier(points, Fuzzy(plain), "auto", seeded, rng).family
    else:
        unfitted = Fuzzy(plain, m=automatic_fuzzifier(plain, points, settings.n_clusters))
        shuffled = points.take(rng.permutation(rows.n_rows))
        fuzzy = split_and_merge(unfitted, shuffled, settings.n_clusters)
    return from_responsibilities(family, rows, fuzzy.e_step(points)[0])


def _generations(
    family: Family, rows: Matrix, settings: SearchSettings, rng: np.random.Generator
) -> Rounds:
    """Yield the generations of either genetic search, without end."""
    size = settings.population_size
    if settings.search == "genetic-paper":
        return evolve_memberships(family, rows, settings.n_clusters, size, rng)
    start = _initialise(family, rows, settings, slice(0, size), rng)
    return evolve(start, rows, _search_tol(family, settings), rng)


def _initialise(
    family: F, rows: Matrix, settings: SearchSettings, restarts: slice, rng: np.random.Generator
) -> F:
    """The initial parameters of the restarts whose numbers are in the slice `restarts`."""
    count, n_clusters = restarts.stop - restarts.start, settings.n_clusters
    if not family.has_point_distances:
        return _initialise_from_memberships(family, rows, settings, restarts, rng)
    if settings.init == "random":
        membership = random_memberships((count, n_clusters, rows.n_rows), rng)
        return from_responsibilities(family, rows, membership ** (family.fuzzifier or 1))
    given_resp = settings.initial_resp if restarts.start == 0 and settings.init == "auto" else None
    if given_resp is not None and len(given_resp) >= count:
        return from_responsibilities(family, rows, given_resp[:count])
    starts = kmeans_plusplus(family, rows, count, n_clusters, rng)
    # k-means++ favours outliers, and under a saturating distance a prototype would stay on one.
    saturates = settings.init == "auto" and family.saturates
    if restarts.start == 0 and (settings.init == "density" or saturates):
        starts[:1] = density_seeds(family, rows, n_clusters, rng)
    elif given_resp is not None:
        starts[: len(given_resp)] = from_responsibilities(family, rows, given_resp).prototypes
    return family.with_prototypes(starts)


def _initialise_from_memberships(
    family: F, rows: Matrix, settings: SearchSettings, restarts: slice, rng: np.random.Generator
) -> F:
    """Initial parameters for a family whose distances k-means++ cannot use.

    With init="auto", the first restart comes from a short fuzzy c-means, and the others are random.
    """
    count, fuzzy = restarts.stop - restarts.start, Fuzzy(family.space, m=LEAST_M)
    if settings.init not in ("auto", "random"):
        resp, _ = _initialise(fuzzy, rows, settings, restarts, rng).e_step(rows)
        return from_responsibilities(family, rows, resp)
    starts = random_classes(count, settings.n_clusters, rows.n_rows, rng)
    if settings.init == "auto" and restarts.start == 0:
        brief = replace(settings, n_init=min(settings.n_init, 4), max_iter=20, progress=None)
        starts[0] = search(rows, fuzzy, brief, rng).family.memberships(rows) + 1e-4
    return from_responsibilities(family, rows, starts)
