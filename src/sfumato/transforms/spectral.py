"""A Gaussian affinity graph on distinct rows, and how any other row links into it.

Ng, Jordan and Weiss's coordinates: leading eigenvectors of a normalised affinity graph.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, eigsh, splu
from scipy.spatial import KDTree

from sfumato.arrays import Array, Record, require, spans
from sfumato.blocks.decoding import record_rows, restore_rows
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.blocks.simd import LANES
from sfumato.engines.threads import parallel_map
from sfumato.transforms.base import Transform
from sfumato.transforms.neighbours import nearest

_TREE_WIDTH = 8  # beyond this many features, a k-d tree visits most rows anyway
_CELLS_AT_A_TIME = 2**18
_CACHED_LINKS = 2**16
_EXPONENT_AT_REACH = 2.0  # the automatic width gives the last near neighbour an affinity of e^-2
_LEAST_EXPONENT = -300.0  # keeps every degree above 0, and products clear of denormal numbers

_WEAKEST_LINK = 1e-9  # of the normalised affinity; less is lost in an eigenvalue's rounding
_DIRECT_NODES, _CHOLESKY_NODES = 150, 1000
_SPARSE_SHARE = 0.2
_SHIFT = 1e-7
_TOLERANCE = 1e-9  # tight, since Lanczos finds nearly equal eigenvalues only one after another
_LINKS_AT_A_TIME = 2**19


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


@dataclass(frozen=True)
class SpectralMap(Transform):
    """Places a row at the affinity-weighted mean of the nodes, scaled to unit length.

    By the eigenvalue equation, that gives a node of a full graph its own row of the eigenvectors.
    """

    graph: Graph
    values: Array  # (nodes, width) eigenvectors of the random walk, over their eigenvalues

    kind: ClassVar[str] = "spectral map"

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def __call__(self, rows: Matrix) -> Matrix:
        nodes = self.graph.nodes
        points = [self.points(nodes.links(part)) for part in _in_batches(nodes, rows)]
        return rows.with_values(np.concatenate(points))

    def points(self, links: Links) -> Array:
        sums = self.graph.average(links, self.values)
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        return sums / np.where(lengths > 0, lengths, 1)

    def outlier_distance(self, rows: Matrix) -> Array:
        """Unit length hides outliers and a ring has no centre, so a row's neighbours tell."""
        nodes = self.graph.nodes
        return np.concatenate([nodes.reach(nodes.links(part)) for part in _in_batches(nodes, rows)])

    def record(self) -> Record:
        graph, nodes = self.graph, self.graph.nodes
        return {
            "nodes": record_rows(nodes.rows),
            "n_neighbors": nodes.n_neighbors,
            "n_near": nodes.n_near,
            "gamma": graph.gamma,
            "adaptive": graph.adaptive,
            "sharpness": graph.sharpness,
            "coordinates": self.values,
        }

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        rows, values = restore_rows(record["nodes"], features), record["coordinates"]
        nodes = Nodes(Euclidean.of(features), rows, record["n_neighbors"], record["n_near"])
        graph = Graph(nodes, record["gamma"], bool(record["adaptive"]), record["sharpness"])
        require(0 <= nodes.n_near <= nodes.n_neighbors < rows.n_rows, "number of neighbours")
        require(graph.gamma > 0 and graph.sharpness.shape == (rows.n_rows,), "graph")
        require(values.ndim == 2 and values.size and len(values) == rows.n_rows, "coordinates")
        return cls(graph, values)


def _in_batches(nodes: Nodes, rows: Matrix) -> list[Matrix]:
    size = _LINKS_AT_A_TIME // (nodes.n_neighbors + 1)
    return [rows.take(batch) for batch in spans(rows.n_rows, size)]


def fit_spectral_map(graph: Graph, links: Links, width: int) -> tuple[SpectralMap, Array]:
    """The map, and the `width` largest eigenvalues of D^-1/2 A D^-1/2."""
    weights = graph.nodes.rows.row_weights
    affinity = graph.affinity(links)
    degrees = np.maximum(affinity @ weights, 1e-150)
    normalised = _sparse_normalised if sparse.issparse(affinity) else _full_normalised
    matrix, pieces = normalised(affinity, np.sqrt(weights / degrees))
    pieces = _renumbered(pieces)
    if pieces.max() >= width:
        pieces = _joined(graph.nodes, pieces, width)
    # Each piece has the eigenvalue 1 with a known vector, and Lanczos would miss the repeats.
    root = np.sqrt(weights * degrees)
    known = (pieces[:, None] == np.arange(pieces.max() + 1)) * root[:, None]
    known /= np.linalg.norm(known, axis=0)
    values, vectors = _further_eigenpairs(matrix, known, width - known.shape[1])
    values, vectors = np.append(np.ones(known.shape[1]), values), np.hstack([known, vectors])
    walk = np.where(pieces[:, None] < 0, 0, vectors / root[:, None])
    return SpectralMap(graph, walk / np.where(np.abs(values) > 1e-9, values, np.inf)), values


def _sparse_normalised(affinity: Any, factors: Array) -> tuple[Any, Array]:
    affinity.data *= np.repeat(factors, np.diff(affinity.indptr)) * factors[affinity.indices]
    affinity.data[affinity.data < _WEAKEST_LINK] = 0
    affinity.eliminate_zeros()
    return affinity, _sparse_pieces(affinity)


def _full_normalised(affinity: Array, factors: Array) -> tuple[Any, Array]:
    """The matrix, as CSR if it is large and most of it is negligible, and its pieces."""
    affinity *= factors
    affinity *= factors[:, None]
    size, linked = len(factors), affinity >= _WEAKEST_LINK
    if size <= _CHOLESKY_NODES or np.count_nonzero(linked) > _SPARSE_SHARE * linked.size:
        return affinity, _full_pieces(linked)
    cells = np.flatnonzero(linked)
    starts = np.searchsorted(cells, np.arange(size + 1) * size)
    indices = (cells % size).astype(np.int32), starts.astype(np.int32)
    matrix = sparse.csr_array((affinity.ravel()[cells], *indices), affinity.shape)
    return matrix, _sparse_pieces(matrix)


def _sparse_pieces(matrix: Any) -> Array:
    """Each node's connected component, or -1 for a node with no link at all."""
    # In a symmetric graph the strong components are the components, and need no transpose.
    labels = connected_components(matrix, connection="strong")[1]
    return np.where(np.diff(matrix.indptr) > 0, labels, -1)


def _full_pieces(linked: Array) -> Array:
    """The same for a boolean array, which SciPy would first convert at several times the cost."""
    pieces, waiting = np.full(len(linked), -1), np.asarray(linked.any(axis=1))
    while waiting.any():
        front = first = np.flatnonzero(waiting)[:1]
        while len(front):
            pieces[front], waiting[front] = first, False
            front = np.flatnonzero(linked[front].any(axis=0) & waiting)
    return pieces


def _renumbered(pieces: Array) -> Array:
    return np.unique(pieces, return_inverse=True)[1] - (pieces.min() < 0)


def _joined(nodes: Nodes, pieces: Array, n_wanted: int) -> Array:
    """Join the lightest piece to the one that comes nearest to it, until `n_wanted` are left.

    The eigenvectors say nothing about which pieces belong together.
    """
    pieces, linked = pieces.copy(), pieces >= 0
    masses = np.bincount(pieces[linked], nodes.rows.row_weights[linked])
    for _ in range(len(masses) - n_wanted):
        lightest = np.argmin(masses)
        members = np.flatnonzero(pieces == lightest)
        some = nodes.rows.take(members[:: -(-len(members) // nodes.batch_size)])
        distances = nodes.space.pairwise(nodes.rows, some).min(axis=0)
        others = np.flatnonzero(linked & (pieces != lightest))
        pieces[members] = host = pieces[others[np.argmin(distances[others])]]
        masses[host], masses[lightest] = masses[host] + masses[lightest], np.inf
    return _renumbered(pieces)


def _further_eigenpairs(matrix: Any, known: Array, count: int) -> tuple[Array, Array]:
    """The `count` leading eigenpairs, largest first, apart from the `known` ones of value 1."""
    size = len(known)
    if not count:
        return np.empty(0), np.empty((size, 0))
    if size <= max(_DIRECT_NODES, 8 * count):
        full = matrix.toarray() if sparse.issparse(matrix) else matrix
        leading = size - count, size - 1
        values, vectors = linalg.eigh(full - 3 * known @ known.T, subset_by_index=leading)
    elif solve := _shifted_solver(matrix):
        # Along a curve or a surface the eigenvalues crowd near 1, and inverting spreads them out.
        def apart(vector: Array) -> Array:
            return vector - known @ (vector @ known)

        inverses, vectors = _lanczos(lambda v: apart(solve(apart(v))), size, count)
        values = 1 + _SHIFT - 1 / inverses
    else:
        times = matrix.dot if sparse.issparse(matrix) else partial(blas.dsymv, 1.0, matrix.T)
        # Adding 1 keeps the wanted values away from 0, where a relative tolerance has no meaning.
        values, vectors = _lanczos(lambda v: times(v) + v - 2 * known @ (v @ known), size, count)
        values -= 1
    return values[::-1], vectors[:, ::-1]


def _shifted_solver(matrix: Any) -> Callable[[Array], Array] | None:
    """Solves ((1 + shift) I - matrix) x = b, if the factors come cheap. It may spoil `matrix`."""
    size = matrix.shape[0]
    if sparse.issparse(matrix):
        if not _is_thin(matrix):
            return None
        shifted = sparse.csc_array((1 + _SHIFT) * sparse.eye_array(size) - matrix)
        return splu(shifted, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve
    if size > _CHOLESKY_NODES:
        return None
    shifted = np.negative(matrix, out=matrix)
    shifted[shifted > -(_WEAKEST_LINK**2)] = 0  # their products would be denormal, and slow
    shifted.flat[:: size + 1] += 1 + _SHIFT
    factor, _ = linalg.cho_factor(shifted.T, lower=True, overwrite_a=True, check_finite=False)
    return lambda b: blas.dtrsv(factor, blas.dtrsv(factor, b, lower=1), lower=1, trans=1)


def _lanczos(product: Any, size: int, count: int) -> tuple[Array, Array]:
    operator = LinearOperator((size, size), product, dtype=np.float64)
    start = np.random.default_rng(0).standard_normal(size)
    return eigsh(operator, count, which="LA", v0=start, tol=_TOLERANCE, ncv=max(3 * count, 16))


def _is_thin(matrix: Any) -> bool:
    """Whether the matrix fits a band as narrow as a surface's, so that its factors stay sparse."""
    size = matrix.shape[0]
    widest = 10 * np.sqrt(size)
    if matrix.nnz > size * widest / 2:
        return False
    places = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    return bool((np.repeat(places, np.diff(matrix.indptr)) - places[matrix.indices]).max() < widest)
