"""Spectral clustering: a graph on a sample, its eigenvectors, and k-means among them."""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, LocalData, draw_rows
from sfumato.families.fuzzy import LEAST_M, Fuzzy
from sfumato.families.typicality import Typicality
from sfumato.search.fuzzifier import automatic_fuzzifier
from sfumato.search.request import Fit, FitRequest
from sfumato.search.searches import solve
from sfumato.transforms.graph import Graph, Nodes, distinct_rows, usual_reach
from sfumato.transforms.kernel_map import MAX_BYTES
from sfumato.transforms.spectral_map import SpectralMap, fit_spectral_map

FULL_GRAPH_NODES = 2000
_NEIGHBOURS = 15
_NEAR = 7
_BYTES_PER_LINK = {True: 32, False: 96}  # at the peak, in a full graph and in a sparse one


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
