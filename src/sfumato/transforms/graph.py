"""A Gaussian affinity graph on distinct rows, and how any other row links into it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from sfumato.arrays import Array, spans
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.lanes import LANES
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.engines.threads import parallel_map
from sfumato.transforms.neighbours import nearest

_TREE_WIDTH = 8  # beyond this many features, a k-d tree visits most rows anyway
_CELLS_AT_A_TIME = 2**18
_CACHED_LINKS = 2**16
_EXPONENT_AT_REACH = 2.0  # the automatic width gives the last near neighbour an affinity of e^-2
_LEAST_EXPONENT = -300.0  # keeps every degree above 0, and products clear of denormal numbers


class Links(NamedTuple):
    """From some rows to the nodes. A node's nearest node is itself."""

    positions: Array  # (rows, count) nearest first
    distances: Array  # (rows, count) squared
    to_all: Array  # (rows, nodes) squared distances in a full graph, else (rows, 0)

    def take(self, rows: slice) -> "Links":
        return Links(*(values[rows] for values in self))

    def batches(self) -> list[slice]:
        """Few enough rows to stay in the cache through several operations."""
        width = max(self.positions.shape[1], self.to_all.shape[1])
        return spans(len(self.positions), _CACHED_LINKS // width)


@dataclass(frozen=True)
class Nodes:
    """Distinct rows, weighted by their copies. Distances are those of `space.pairwise`."""

    space: Euclidean
    rows: Matrix
    n_neighbors: int  # of a row; with nodes - 1 of them the graph is full
    n_near: int  # neighbours that tell how crowded a row's surroundings are

    @property
    def is_full(self) -> bool:
        return self.n_neighbors >= self.rows.n_rows - 1

    def links(self, rows: Matrix) -> Links:
        use_tree = self.space.features.width <= _TREE_WIDTH and not self.is_full
        if use_tree:
            self._tree  # noqa: B018 (built once, before the threads need it)
        size = 2048 if use_tree else self.batch_size
        search = self._by_tree if use_tree else self._by_products
        near = rows.n_rows, 1 + (self.n_near if self.is_full else self.n_neighbors)
        to_all = np.empty((rows.n_rows, self.rows.n_rows * self.is_full))
        links = Links(np.empty(near, np.int64), np.empty(near), to_all)
        batches = spans(rows.n_rows, size)
        parallel_map(lambda batch: search(rows.take(batch), links.take(batch)), batches)
        return links

    @property
    def batch_size(self) -> int:
        return LANES * max(_CELLS_AT_A_TIME // LANES // max(self.rows.n_rows, self.rows.width), 1)

    def reach(self, links: Links) -> Array:
        """Each row's squared distance to the last of its near neighbours."""
        return links.distances[:, self.n_near]

    @cached_property
    def _lengths(self) -> Array:
        return self.space.lengths(self.rows)

    def _centred(self, rows: Matrix) -> tuple[Array, Array]:
        """Points about the mean, and what their missing cells add to any squared distance."""
        points = self.space.locate(rows) - self.space.features.mean.astype(rows.dtype)
        if not rows.has_gaps:
            return points, np.zeros(rows.n_rows)
        on_gaps = np.append(np.zeros(points.shape[1]), self.space.column_variance)
        return points, rows.dot(Operand(on_gaps[None]))[0]

    def _by_products(self, rows: Matrix, out: Links) -> None:
        points, for_gaps = self._centred(rows)
        axes = points * (-2 * self.space.weights).astype(points.dtype)
        projector = self.space.projector(axes, self.rows.has_gaps)
        # A row's own terms are added after the choice: their rounding varies with the batch, and
        # would decide among the equal distances that categories are full of.
        partial = self.rows.dot(replace(projector, bias=None))
        partial += self._lengths
        own = projector.bias - np.einsum("rf,rf->r", axes, points) / 2 + for_gaps
        own = own.astype(np.float64)[:, None]
        out.positions[:], least = nearest(partial, out.positions.shape[1])
        np.maximum(least + own, 0, out=out.distances)
        if self.is_full:
            np.add(partial, own, out=out.to_all)

    @cached_property
    def _tree(self) -> KDTree:
        points, for_gaps = self._centred(self.rows)
        # A further coordinate, which is 0 for a query, carries the cost of a node's gaps.
        return KDTree(np.column_stack([points * np.sqrt(self.space.weights), np.sqrt(for_gaps)]))

    def _by_tree(self, rows: Matrix, out: Links) -> None:
        points, for_gaps = self._centred(rows)
        queries = np.pad(points * np.sqrt(self.space.weights), ((0, 0), (0, 1)))
        distances, positions = self._tree.query(queries, 1 + self.n_neighbors)
        # The tree answers an overflowed distance with a position past its end.
        np.minimum(positions, self.rows.n_rows - 1, out=out.positions)
        np.add(distances**2, for_gaps[:, None], out=out.distances)


@dataclass(frozen=True)
class Graph:
    """The affinity of x and y is exp(-gamma s(x) s(y) |x - y|^2).

    s is 1 unless the graph is `adaptive`. Then it falls for a row whose neighbours are further
    than usual, so that a few stray rows do not become a cluster.
    """

    nodes: Nodes
    gamma: float
    adaptive: bool
    sharpness: Array  # (nodes,) s

    @classmethod
    def of(cls, nodes: Nodes, links: Links, gamma: float | str) -> "Graph":
        """The automatic width comes from the usual distance between near neighbours."""
        if not isinstance(gamma, str):
            return cls(nodes, float(gamma), False, np.ones(nodes.rows.n_rows))
        graph = cls(nodes, _EXPONENT_AT_REACH / usual_reach(nodes, links), True, np.empty(0))
        return replace(graph, sharpness=graph._sharpness(links))

    def _sharpness(self, links: Links) -> Array:
        if not self.adaptive:
            return np.ones(len(links.positions))
        return np.maximum(self.nodes.reach(links) * (self.gamma / _EXPONENT_AT_REACH), 1) ** -0.5

    def _exponents(self, links: Links) -> Array:
        rates = -self.gamma * self._sharpness(links)[:, None]
        exponents = (links.to_all if self.nodes.is_full else links.distances) * rates
        if self.adaptive:
            exponents *= self.sharpness if self.nodes.is_full else self.sharpness[links.positions]
        return exponents

    @cached_property
    def _other_copies(self) -> Array:
        """The share of each node's weight that is left without the row itself."""
        return 1 - 1 / np.maximum(self.nodes.rows.row_weights, 1)

    def affinity(self, links: Links) -> Any:
        """The symmetric matrix (nodes, nodes) from the nodes' own links: an array, or CSR.

        The diagonal is 0 but for the links between a node's copies.
        """
        values = np.empty_like(links.to_all if self.nodes.is_full else links.distances)
        parallel_map(
            lambda rows: _exp(self._exponents(links.take(rows)), values[rows]), links.batches()
        )
        if self.nodes.is_full:
            np.fill_diagonal(values, np.diagonal(values) * self._other_copies)
            return _mirrored(values)
        size, count = values.shape
        is_self = links.positions == np.arange(size)[:, None]
        values *= np.where(is_self, self._other_copies[:, None], 1)
        starts = np.arange(size + 1) * count
        directed = csr_array((values.ravel(), links.positions.flatten(), starts), (size, size))
        return directed.maximum(directed.T)

    def average(self, links: Links, values: Array) -> Array:
        """Affinity-weighted sums of the nodes' `values`, up to a factor for each row.

        One copy of the nearest node is left out. For a node that is itself, as in the graph.
        """
        weighted = values * self.nodes.rows.row_weights[:, None]
        parts = parallel_map(lambda rows: self._sums(links.take(rows), weighted), links.batches())
        return np.concatenate(parts)

    def _sums(self, links: Links, weighted: Array) -> Array:
        exponents, closest = self._exponents(links), links.positions[:, 0]
        left = self._other_copies[closest]
        at_closest = np.arange(len(closest)), closest if self.nodes.is_full else 0
        exponents[at_closest] += np.log(left, out=np.full(len(left), -1e300), where=left > 0)
        exponents -= exponents.max(axis=1, keepdims=True)  # a far row still has a nearest side
        affinities = _exp(exponents, exponents)
        if self.nodes.is_full:
            return affinities @ weighted
        return np.einsum("rn,rnc->rc", affinities, weighted[links.positions])


def _exp(exponents: Array, out: Array) -> Array:
    return np.exp(np.clip(exponents, _LEAST_EXPONENT, 0, out=exponents), out=out)


def _mirrored(square: Array) -> Array:
    """Exactly symmetric. Rounding in the distances could else lift an eigenvalue above 1."""
    for rows in spans(len(square), 64):
        square[rows, rows] = np.maximum(square[rows, rows], square[rows, rows].T)
        square[rows.stop :, rows] = square[rows, rows.stop :].T
    return square


def usual_reach(nodes: Nodes, links: Links) -> float:
    reach = nodes.reach(links)
    return float(np.median(reach[reach > 0])) if reach.any() else 1.0


def distinct_rows(rows: Matrix) -> tuple[Matrix, Array]:
    """The distinct rows with the summed weights of their copies, and each row's place among them.

    Copies would fill each other's lists of neighbours, and cut the graph into pieces.
    """
    directions = np.random.default_rng(0).standard_normal((4, rows.width)).astype(rows.dtype)
    prints = rows.dot(Operand(directions))
    order = np.argsort(prints[0], kind="stable")
    prints = prints[:, order]
    # BLAS may round the same row differently in different places.
    rounding = 8 * np.finfo(rows.dtype).eps * np.abs(prints[:, 1:]).max(axis=0)
    is_first = np.append(True, (np.abs(np.diff(prints)) > rounding).any(axis=0))
    firsts = np.minimum.reduceat(order, np.flatnonzero(is_first))
    places = np.empty(rows.n_rows, np.int64)
    places[order] = np.argsort(np.argsort(firsts))[np.cumsum(is_first) - 1]
    weights = np.bincount(places, rows.row_weights)
    return replace(rows.take(np.sort(firsts)), weights=weights, blank=None), places
