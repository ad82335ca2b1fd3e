"""Spectral clustering: a graph on a sample, its eigenvectors, and k-means among them."""

from dataclasses import dataclass

import numpy as np

from sfumato.arrays import Array, require
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, LocalData, Statistics, draw_rows
from sfumato.model import Model
from sfumato.solver.fuzzifier import LEAST_M, automatic_fuzzifier
from sfumato.solver.rules import Fuzzy
from sfumato.solver.search import solve
from sfumato.solver.task import Fit, Task
from sfumato.spaces.euclidean import Euclidean
from sfumato.spaces.graph import Graph, Nodes, distinct_rows, usual_reach
from sfumato.spaces.kernel_map import MAX_BYTES
from sfumato.spaces.spectral_map import SpectralMap, fit_spectral_map, in_batches

FULL_GRAPH_NODES = 2000
_NEIGHBOURS = 15
_NEAR = 7
_BYTES_PER_LINK = {True: 32, False: 96}  # at the peak, in a full graph and in a sparse one


@dataclass(frozen=True)
class SpectralModel(Model):
    """Unit length hides outliers and a ring has no centre, so neighbours judge a row here."""

    usual_reach: float = 1.0

    def typicality(self, rows: Matrix) -> Statistics:
        assert isinstance(self.embedding, SpectralMap)
        nodes = self.embedding.graph.nodes
        reach = [nodes.reach(nodes.links(part)) for part in in_batches(nodes, rows.source or rows)]
        return (self._result(1 / (1 + np.concatenate(reach) / self.usual_reach)),)

    def check(self) -> None:
        super().check()
        require(isinstance(self.embedding, SpectralMap) and self.usual_reach > 0, "spectral model")


def fit_spectral(
    task: Task, space: Euclidean, gamma: float | str, n_neighbors: int | str, n_samples: int | None
) -> tuple[Fit, Array]:
    """The fit, and the graph's leading eigenvalues."""
    assert isinstance(task.data, LocalData)
    n_clusters, table = task.plan.n_clusters, task.data.source
    drawn = _draw(table, max(n_samples or table.n_rows, 4 * n_clusters), task.rng)
    rows, places = distinct_rows(table.take(drawn))
    if rows.n_rows < n_clusters:
        raise ValueError(
            f"n_clusters={n_clusters} is more than the {rows.n_rows} distinct rows in the graph. "
            "Ask for fewer clusters, or raise n_samples."
        )
    nodes = _nodes(space, rows, n_neighbors, n_clusters)
    task.plan.report("linking", 0, 1)
    links = nodes.links(rows)
    embedding, eigenvalues = fit_spectral_map(Graph.of(nodes, links, gamma), links, n_clusters)
    points = Matrix.of(embedding.points(links), weights=rows.weights)

    plain = Euclidean.plain(n_clusters)
    # So near 1, fuzzy c-means is k-means. The user's m only softens the memberships.
    found = solve(LocalData.of(points), plain, LEAST_M, task.plan_in(plain, embedding), task.rng)
    m = automatic_fuzzifier(plain, points, n_clusters) if isinstance(task.m, str) else task.m
    reach = usual_reach(nodes, links)
    model = SpectralModel(plain, Fuzzy(m), found.prototypes, embedding, usual_reach=reach)
    placed = _all_placed(table, embedding, drawn, points.values[places])
    return Fit(model, placed, found._replace(m=m)), eigenvalues


def _draw(table: Matrix, size: int, rng: np.random.Generator) -> Array:
    """Positions of the graph's rows. Blank rows would link to every cluster alike."""
    weights = table.row_weights if table.blank is None else table.row_weights * ~table.blank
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


def _all_placed(table: Matrix, embedding: SpectralMap, drawn: Array, known: Array) -> Data:
    """Every row at its coordinates. Those of the `drawn` rows need no second search."""
    points = np.empty((table.n_rows, embedding.width))
    points[drawn] = known
    rest = np.setdiff1d(np.arange(table.n_rows), drawn, assume_unique=True)
    if len(rest):
        points[rest] = embedding(table.take(rest)).values
    return LocalData.of(table.with_values(points))
