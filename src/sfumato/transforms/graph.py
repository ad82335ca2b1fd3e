"""The affinity graph of spectral clustering, and the links from any row to its nodes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy.sparse import csr_array

from sfumato.arrays import Array, spans
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.blocks.simd import LANES
from sfumato.engines.threads import parallel_map
from sfumato.transforms.neighbours import nearest

_TREE_WIDTH = 8  # beyond this many features, a k-d tree visits most rows anyway
_CELLS_AT_A_TIME = 2**18
_CACHED_LINKS = 2**16
_EXPONENT_AT_SCALE = 2.0  # the automatic gamma gives an affinity of e^-2 at the median local scale
_LEAST_EXPONENT = -300.0  # keeps every degree above 0, and products clear of denormal numbers


class Links(NamedTuple):
    """The nearest nodes of some rows. If a row is a node, its nearest node is itself."""

    positions: Array  # (rows, count) nearest first
    distances: Array  # (rows, count) squared
    to_all: Array  # (rows, nodes) squared distances in a full graph, else (rows, 0)

    def take(self, rows: slice) -> "Links":
        return Links(*(values[rows] for values in self))

    def batches(self) -> list[slice]:
        """Slices of rows that are small enough to stay in the CPU cache."""
        width = max(self.positions.shape[1], self.to_all.shape[1])
        return spans(len(self.positions), _CACHED_LINKS // width)


@dataclass(frozen=True)
class Nodes:
    """The graph's distinct rows, weighted by their number of copies, and the search among them.

    Distances are those of `space.pairwise`.
    """

    space: Euclidean
    rows: Matrix
    n_neighbors: int  # with nodes - 1 of them the graph is complete (`is_full`)
    n_near: int  # the distance to this neighbour is a row's local scale

    @property
    def is_full(self) -> bool:
        return self.n_neighbors >= self.rows.n_rows - 1

    def links(self, rows: Matrix) -> Links:
        """Find each row's nearest nodes, by a k-d tree if there are few features."""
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

    def local_scale(self, links: Links) -> Array:
        """Each row's squared distance to its neighbour number `n_near`."""
        return links.distances[:, self.n_near]

    @cached_property
    def _lengths(self) -> Array:
        return self.space.lengths(self.rows)

    def _centred(self, rows: Matrix) -> tuple[Array, Array]:
        """Points about the mean, and what their missing cells add to any squared distance."""
        points = self.space.as_points(rows) - self.space.features.mean.astype(rows.dtype)
        if not rows.has_missing:
            return points, np.zeros(rows.n_rows)
        on_indicators = np.append(np.zeros(points.shape[1]), self.space.column_variance)
        return points, rows.dot(Operand(on_indicators[None]))[0]

    def _by_products(self, rows: Matrix, out: Links) -> None:
        points, missing_cost = self._centred(rows)
        axes = points * (-2 * self.space.weights).astype(points.dtype)
        projector = self.space.projector(axes, self.rows.has_missing)
        # The query's squared norm is added after the selection. Its rounding varies with the batch,
        # and would break the ties that are common among categorical rows.
        to_nodes = self.rows.dot(replace(projector, bias=None))
        to_nodes += self._lengths
        query_norms = projector.bias - np.einsum("rf,rf->r", axes, points) / 2 + missing_cost
        query_norms = query_norms.astype(np.float64)[:, None]
        out.positions[:], least = nearest(to_nodes, out.positions.shape[1])
        np.maximum(least + query_norms, 0, out=out.distances)
        if self.is_full:
            np.add(to_nodes, query_norms, out=out.to_all)

    @cached_property
    def _tree(self) -> "scipy.spatial.KDTree":
        points, missing_cost = self._centred(self.rows)
        # An extra coordinate, which is 0 for a query, carries the cost of a node's missing cells.
        scaled = points * np.sqrt(self.space.weights)
        return scipy.spatial.KDTree(np.column_stack([scaled, np.sqrt(missing_cost)]))

    def _by_tree(self, rows: Matrix, out: Links) -> None:
        points, missing_cost = self._centred(rows)
        queries = np.pad(points * np.sqrt(self.space.weights), ((0, 0), (0, 1)))
        distances, positions = self._tree.query(queries, 1 + self.n_neighbors)
        # The tree answers an overflowed distance with a position past its end.
        np.minimum(positions, self.rows.n_rows - 1, out=out.positions)
        np.add(distances**2, missing_cost[:, None], out=out.distances)


@dataclass(frozen=True)
class Graph:
    """A Gaussian affinity graph. The affinity of x and y is exp(-gamma s(x) s(y) |x - y|^2).

    s is 1 unless the graph is `adaptive`. Then it is smaller for a row whose local scale is above
    the median, so that a few outliers do not become a cluster.
    """

    nodes: Nodes
    gamma: float
    adaptive: bool
    sharpness: Array  # (nodes,) s

    @classmethod
    def of(cls, nodes: Nodes, links: Links, gamma: float | str) -> "Graph":
        """The graph on `nodes`. gamma="auto" is adaptive, and set by the median local scale."""
        if not isinstance(gamma, str):
            return cls(nodes, float(gamma), False, np.ones(nodes.rows.n_rows))
        graph = cls(nodes, _EXPONENT_AT_SCALE / median_local_scale(nodes, links), True, np.empty(0))
        return replace(graph, sharpness=graph._sharpness(links))

    def _sharpness(self, links: Links) -> Array:
        if not self.adaptive:
            return np.ones(len(links.positions))
        relative_scale = self.nodes.local_scale(links) * (self.gamma / _EXPONENT_AT_SCALE)
        return np.maximum(relative_scale, 1) ** -0.5

    def _exponents(self, links: Links) -> Array:
        rates = -self.gamma * self._sharpness(links)[:, None]
        exponents = (links.to_all if self.nodes.is_full else links.distances) * rates
        if self.adaptive:
            exponents *= self.sharpness if self.nodes.is_full else self.sharpness[links.positions]
        return exponents

    @cached_property
    def _other_copies(self) -> Array:
        """(c - 1) / c for a node of c duplicate rows, since a row has no link to itself."""
        return 1 - 1 / np.maximum(self.nodes.rows.row_weights, 1)

    def affinity(self, links: Links) -> Any:
        """The symmetric affinity matrix (nodes, nodes), dense or CSR, from the nodes' `links`.

        The diagonal is 0, except for the affinity between copies of a node.
        """
        values = np.empty_like(links.to_all if self.nodes.is_full else links.distances)
        parallel_map(
            lambda rows: _exp(self._exponents(links.take(rows)), values[rows]), links.batches()
        )
        if self.nodes.is_full:
            np.fill_diagonal(values, np.diagonal(values) * self._other_copies)
            return _symmetrise(values)
        size, count = values.shape
        is_self = links.positions == np.arange(size)[:, None]
        values *= np.where(is_self, self._other_copies[:, None], 1)
        starts = np.arange(size + 1) * count
        directed = csr_array((values.ravel(), links.positions.flatten(), starts), (size, size))
        return directed.maximum(directed.T)

    def average(self, links: Links, values: Array) -> Array:
        """Affinity-weighted sums of the nodes' `values`, up to a factor for each row.

        One copy of the nearest node is left out, just as a node has no link to itself in the graph.
        """
        weighted = values * self.nodes.rows.row_weights[:, None]
        parts = parallel_map(lambda rows: self._sums(links.take(rows), weighted), links.batches())
        return np.concatenate(parts)

    def _sums(self, links: Links, weighted: Array) -> Array:
        exponents, closest = self._exponents(links), links.positions[:, 0]
        left = self._other_copies[closest]
        at_closest = np.arange(len(closest)), closest if self.nodes.is_full else 0
        exponents[at_closest] += np.log(left, out=np.full(len(left), -1e300), where=left > 0)
        exponents -= exponents.max(axis=1, keepdims=True)  # avoids underflow for a far row
        affinities = _exp(exponents, exponents)
        if self.nodes.is_full:
            return affinities @ weighted
        return np.einsum("rn,rnc->rc", affinities, weighted[links.positions])


def _exp(exponents: Array, out: Array) -> Array:
    return np.exp(np.clip(exponents, _LEAST_EXPONENT, 0, out=exponents), out=out)


def _symmetrise(square: Array) -> Array:
    """Make `square` exactly symmetric, in place. Rounding could else lift an eigenvalue above 1."""
    for rows in spans(len(square), 64):
        square[rows, rows] = np.maximum(square[rows, rows], square[rows, rows].T)
        square[rows.stop :, rows] = square[rows, rows.stop :].T
    return square


def median_local_scale(nodes: Nodes, links: Links) -> float:
    """The median of the rows' positive local scales, or 1 if there are none."""
    local_scale = nodes.local_scale(links)
    return float(np.median(local_scale[local_scale > 0])) if local_scale.any() else 1.0


def distinct_rows(rows: Matrix) -> tuple[Matrix, Array]:
    """The distinct rows with the summed weights of their copies, and each row's index among them.

    Copies would fill each other's lists of neighbours, and disconnect the graph.
    """
    directions = np.random.default_rng(0).standard_normal((4, rows.width)).astype(rows.dtype)
    fingerprints = rows.dot(Operand(directions))
    order = np.argsort(fingerprints[0], kind="stable")
    fingerprints = fingerprints[:, order]
    # BLAS may round the same row differently in different places.
    rounding = 8 * np.finfo(rows.dtype).eps * np.abs(fingerprints[:, 1:]).max(axis=0)
    is_first = np.append(True, (np.abs(np.diff(fingerprints)) > rounding).any(axis=0))
    firsts = np.minimum.reduceat(order, np.flatnonzero(is_first))
    indices = np.empty(rows.n_rows, np.int64)
    indices[order] = np.argsort(np.argsort(firsts))[np.cumsum(is_first) - 1]
    weights = np.bincount(indices, rows.row_weights)
    return replace(rows.take(np.sort(firsts)), weights=weights, blank=None), indices
