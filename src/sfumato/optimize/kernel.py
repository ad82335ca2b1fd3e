"""Fitting the kernel methods: kernel fuzzy c-means and spectral clustering.

Kernel fuzzy c-means has its prototypes either in the kernel's feature space, which a Nystrom map
makes explicit, or in the input space. Spectral clustering builds a graph on a sample of the rows,
and runs k-means on the graph's leading eigenvectors.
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
from sfumato.optimize.restarts import SearchSettings, search_with_fuzzifier, solve
from sfumato.transforms.graph import Graph, Nodes, distinct_rows, median_local_scale
from sfumato.transforms.kernels import Kernel, within_cluster_distance
from sfumato.transforms.nystrom import MAX_BYTES, KernelMap, fit_kernel_map, fit_precomputed_map
from sfumato.transforms.spectral import SpectralMap, fit_spectral_map

_ROWS_FOR_GAMMA = 400
_MANY_TERMS = 256

FULL_GRAPH_NODES = 2000
_NEIGHBOURS = 15
_SCALE_NEIGHBOUR = 7  # the distance to this neighbour is a row's local scale
_BYTES_PER_LINK = {True: 32, False: 96}  # at the peak, in a full graph and in a sparse one


def fit_in_feature_space(request: FitRequest, kernel: Kernel, rank: int | str | None) -> Fit:
    """Fuzzy c-means on the coordinates of the kernel's feature space."""
    if kernel.kind == "linear" and not isinstance(rank, int):
        return request.fit(Fuzzy(kernel.space))  # a linear kernel needs no map
    return request.fit_after(kernel_map_for(request, kernel, rank))


def kernel_map_for(request: FitRequest, kernel: Kernel, rank: int | str | None) -> KernelMap:
    """Fit the Nystrom map of `kernel`.

    Documents share too few terms to be good landmarks, so cluster means of them are used instead.
    """
    data, n_clusters, space = request.data, request.settings.n_clusters, kernel.space
    if rank == "auto" and space.features.width > _MANY_TERMS:
        rows = data.sample(request.settings.sample_size, request.rng)
        if rows.holds_counts(space.features):
            counts = n_clusters, 2 * n_clusters
            means = np.vstack([_cluster_means(rows, space, count, request.rng) for count in counts])
            data = LocalData.of(Matrix((Sparse.of(csr_array(means)),), rows.width))
    return fit_kernel_map(kernel, data, rank, n_clusters, request.rng)


def _cluster_means(rows: Matrix, space: Euclidean, count: int, rng: np.random.Generator) -> Array:
    settings = SearchSettings(count, init="auto", n_init=4, max_iter=30)
    return search_with_fuzzifier(rows, Fuzzy(space), "auto", settings, rng).family.prototypes[0]


def fit_precomputed(request: FitRequest, rank: int | str | None) -> Fit:
    """Fuzzy c-means in the feature space of a precomputed kernel matrix."""
    assert isinstance(request.data, LocalData)
    return request.fit_after(
        fit_precomputed_map(request.data.source, rank, request.settings.n_clusters, request.rng)
    )


def fit_in_input_space(request: FitRequest, space: Euclidean, gamma: float | str) -> Fit:
    """Gaussian-kernel fuzzy c-means with prototypes in the input space.

    The automatic gamma is 1 / (2 x the median squared distance within a cluster).
    """
    n_clusters = request.settings.n_clusters
    rows = request.data.sample(max(_ROWS_FOR_GAMMA, 4 * n_clusters), request.rng)
    if isinstance(gamma, str):
        distances = space.pairwise(rows, rows)
        gamma = 0.5 / within_cluster_distance(distances, rows.row_weights, n_clusters)
    if request.m == "auto":
        kernel = Kernel("rbf", space, gamma)
        kernel_map = fit_kernel_map(kernel, LocalData.of(rows), None, 0, request.rng)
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
    """Spectral clustering. Returns the fit, and the graph's leading eigenvalues."""
    assert isinstance(request.data, LocalData)
    n_clusters, table = request.settings.n_clusters, request.data.source
    drawn = _draw_graph_rows(table, max(n_samples or table.n_rows, 4 * n_clusters), request.rng)
    rows, node_of_row = distinct_rows(table.take(drawn))
    if rows.n_rows < n_clusters:
        raise ValueError(
            f"n_clusters={n_clusters} is more than the {rows.n_rows} distinct rows in the graph. "
            "Ask for fewer clusters, or raise n_samples."
        )
    nodes = _graph_nodes(space, rows, n_neighbors, n_clusters)
    request.settings.report("linking", 0, 1)
    links = nodes.links(rows)
    spectral_map, eigenvalues = fit_spectral_map(Graph.of(nodes, links, gamma), links, n_clusters)
    points = Matrix.of(spectral_map.points(links), weights=rows.weights)

    plain = Euclidean.plain(n_clusters)
    # At the least fuzzifier, fuzzy c-means is k-means. The user's m only softens the memberships.
    settings = request.settings_in(plain, (spectral_map,))
    result = solve(LocalData.of(points), Fuzzy(plain), LEAST_M, settings, request.rng)
    m = automatic_fuzzifier(plain, points, n_clusters) if isinstance(request.m, str) else request.m
    typicality = Typicality(None, median_local_scale(nodes, links))
    family = replace(result.family, m=m, typicality=typicality)
    embedded = _embed_all_rows(table, spectral_map, drawn, points.values[node_of_row])
    return Fit((spectral_map,), result._replace(family=family), embedded), eigenvalues


def _draw_graph_rows(table: Matrix, size: int, rng: np.random.Generator) -> Array:
    """The indices of the graph's rows. Blank rows are left out: they would link all clusters."""
    weights = table.answered_weights
    return draw_rows(table.n_rows, weights if weights.any() else table.weights, size, rng)


def _graph_nodes(space: Euclidean, rows: Matrix, n_neighbors: int | str, n_clusters: int) -> Nodes:
    """The graph's nodes and neighbour counts. Raises ValueError if it would not fit in memory."""
    size = rows.n_rows
    if isinstance(n_neighbors, str):
        n_neighbors = size if size <= FULL_GRAPH_NODES else _NEIGHBOURS
    count = min(int(n_neighbors), size - 1)
    # In a small table, the neighbour that sets the local scale must lie in the row's cluster.
    n_near = min(_SCALE_NEIGHBOUR, max(size // (3 * n_clusters), 1), count)
    nodes = Nodes(space, rows, count, n_near)
    if (needed := size * count * _BYTES_PER_LINK[nodes.is_full]) > MAX_BYTES:
        raise ValueError(
            f"n_neighbors={n_neighbors} on {size:,} rows needs about {needed / 2**30:,.0f} GB; the "
            f'limit is {MAX_BYTES // 2**30} GB. Pass n_neighbors="auto" or a smaller n_samples.'
        )
    return nodes


def _embed_all_rows(table: Matrix, spectral_map: SpectralMap, drawn: Array, known: Array) -> Data:
    """The spectral coordinates of every row. Those of the `drawn` rows are `known` already."""
    points = np.empty((table.n_rows, spectral_map.width))
    points[drawn] = known
    undrawn = np.setdiff1d(np.arange(table.n_rows), drawn, assume_unique=True)
    if len(undrawn):
        points[undrawn] = spectral_map(table.take(undrawn)).values
    return LocalData.of(table.with_values(points))
