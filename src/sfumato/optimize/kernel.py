"""Fuzzy c-means through a kernel, with prototypes in its feature space or in the table's.

Spectral clustering: a graph on a sample, its eigenvectors, and k-means among them.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.sparse import Sparse
from sfumato.engines.data import Data, LocalData, draw_rows
from sfumato.families.base import Typicality
from sfumato.families.fuzzy import LEAST_M, Fuzzy, KernelFuzzy
from sfumato.optimize.collapse import automatic_fuzzifier
from sfumato.optimize.request import Fit, FitRequest
from sfumato.optimize.restarts import SearchSettings, search_at, solve
from sfumato.transforms.kernels import Kernel, within_cluster_distance
from sfumato.transforms.nystrom import MAX_BYTES, KernelMap, fit_kernel_map, fit_precomputed_map
from sfumato.transforms.spectral import (
    Graph,
    Nodes,
    SpectralMap,
    distinct_rows,
    fit_spectral_map,
    usual_reach,
)

_ROWS_FOR_WIDTH = 400
_MANY_TERMS = 256

FULL_GRAPH_NODES = 2000
_NEIGHBOURS = 15
_NEAR = 7
_BYTES_PER_LINK = {True: 32, False: 96}  # at the peak, in a full graph and in a sparse one


def fit_in_feature_space(request: FitRequest, kernel: Kernel, rank: int | str | None) -> Fit:
    if kernel.kind == "linear" and not isinstance(rank, int):
        return request.fit(Fuzzy(kernel.space))  # the table is its own feature space
    return request.fit_after(kernel_map_for(request, kernel, rank))


def kernel_map_for(request: FitRequest, kernel: Kernel, rank: int | str | None) -> KernelMap:
    """Documents share too few terms to be each other's landmarks, so means of them are."""
    data, n_clusters, space = request.data, request.plan.n_clusters, kernel.space
    if rank == "auto" and space.features.width > _MANY_TERMS:
        rows = data.sample(request.plan.sample_size, request.rng)
        if rows.holds_counts(space.features):
            means = np.vstack(
                [_means(rows, space, count, request.rng) for count in (n_clusters, 2 * n_clusters)]
            )
            data = LocalData.of(Matrix((Sparse.of(csr_array(means)),), rows.width))
    return fit_kernel_map(kernel, data, rank, n_clusters, request.rng)


def _means(rows: Matrix, space: Euclidean, count: int, rng: np.random.Generator) -> Array:
    plan = SearchSettings(count, init="auto", n_init=4, max_iter=30)
    return search_at(rows, Fuzzy(space), "auto", plan, rng).family.prototypes[0]


def fit_precomputed(request: FitRequest, rank: int | str | None) -> Fit:
    assert isinstance(request.data, LocalData)
    return request.fit_after(
        fit_precomputed_map(request.data.source, rank, request.plan.n_clusters, request.rng)
    )


def fit_in_input_space(request: FitRequest, space: Euclidean, gamma: float | str) -> Fit:
    """The automatic width is one over twice the usual squared distance within a cluster."""
    n_clusters = request.plan.n_clusters
    rows = request.data.sample(max(_ROWS_FOR_WIDTH, 4 * n_clusters), request.rng)
    if isinstance(gamma, str):
        distances = space.pairwise(rows, rows)
        gamma = 0.5 / within_cluster_distance(distances, rows.row_weights, n_clusters)
    if request.m == "auto":
        kernel_map = fit_kernel_map(
            Kernel("rbf", space, gamma), LocalData.of(rows), None, 0, request.rng
        )
        m = automatic_fuzzifier(Euclidean.plain(kernel_map.width), kernel_map(rows), n_clusters)
        request = replace(request, m=m)
    return request.fit(KernelFuzzy(space, gamma=float(gamma)))


def fit_spectral(
    request: FitRequest,
    space: Euclidean,
    gamma: float | str,
    n_neighbors: int | str,
    n_samples: int | None,
) -> tuple[Fit, Array]:
    """The fit, and the graph's leading eigenvalues."""
    assert isinstance(request.data, LocalData)
    n_clusters, table = request.plan.n_clusters, request.data.source
    drawn = _draw(table, max(n_samples or table.n_rows, 4 * n_clusters), request.rng)
    rows, places = distinct_rows(table.take(drawn))
    if rows.n_rows < n_clusters:
        raise ValueError(
            f"n_clusters={n_clusters} is more than the {rows.n_rows} distinct rows in the graph. "
            "Ask for fewer clusters, or raise n_samples."
        )
    nodes = _nodes(space, rows, n_neighbors, n_clusters)
    request.plan.report("linking", 0, 1)
    links = nodes.links(rows)
    spectral_map, eigenvalues = fit_spectral_map(Graph.of(nodes, links, gamma), links, n_clusters)
    points = Matrix.of(spectral_map.points(links), weights=rows.weights)

    plain = Euclidean.plain(n_clusters)
    # So near 1, fuzzy c-means is k-means. The user's m only softens the memberships.
    plan = request.plan_in(plain, (spectral_map,))
    found = solve(LocalData.of(points), Fuzzy(plain), LEAST_M, plan, request.rng)
    m = automatic_fuzzifier(plain, points, n_clusters) if isinstance(request.m, str) else request.m
    family = replace(found.family, m=m, typicality=Typicality(None, usual_reach(nodes, links)))
    placed = _all_placed(table, spectral_map, drawn, points.values[places])
    return Fit((spectral_map,), found._replace(family=family), placed), eigenvalues


def _draw(table: Matrix, size: int, rng: np.random.Generator) -> Array:
    """Positions of the graph's rows. Blank rows would link to every cluster alike."""
    weights = table.answered_weights
    return draw_rows(table.n_rows, weights if weights.any() else table.weights, size, rng)


def _nodes(space: Euclidean, rows: Matrix, n_neighbors: int | str, n_clusters: int) -> Nodes:
    size = rows.n_rows
    if isinstance(n_neighbors, str):
        n_neighbors = size if size <= FULL_GRAPH_NODES else _NEIGHBOURS
    count = min(int(n_neighbors), size - 1)
    # In a small table, the near neighbours must still lie within one cluster.
    nodes = Nodes(space, rows, count, min(_NEAR, max(size // (3 * n_clusters), 1), count))
    if (needed := size * count * _BYTES_PER_LINK[nodes.is_full]) > MAX_BYTES:
        raise ValueError(
            f"n_neighbors={n_neighbors} on {size:,} rows needs about {needed / 2**30:,.0f} GB; the "
            f'limit is {MAX_BYTES // 2**30} GB. Pass n_neighbors="auto" or a smaller n_samples.'
        )
    return nodes


def _all_placed(table: Matrix, spectral_map: SpectralMap, drawn: Array, known: Array) -> Data:
    """Every row at its coordinates. Those of the `drawn` rows need no second search."""
    points = np.empty((table.n_rows, spectral_map.width))
    points[drawn] = known
    rest = np.setdiff1d(np.arange(table.n_rows), drawn, assume_unique=True)
    if len(rest):
        points[rest] = spectral_map(table.take(rest)).values
    return LocalData.of(table.with_values(points))
