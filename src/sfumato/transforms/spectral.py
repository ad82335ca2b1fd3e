"""Spectral embedding (Ng, Jordan and Weiss, 2002): eigenvectors of a normalised affinity matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from sfumato.arrays import Array, Record, require, spans
from sfumato.blocks.decoding import record_rows, restore_rows
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.transforms.base import Transform
from sfumato.transforms.graph import Graph, Links, Nodes

_MIN_AFFINITY = 1e-9  # of the normalised affinity; less is lost in an eigenvalue's rounding
_DIRECT_NODES, _CHOLESKY_NODES = 150, 1000
_SPARSE_SHARE = 0.2
_SHIFT = 1e-7
_TOLERANCE = 1e-9  # tight, since Lanczos finds nearly equal eigenvalues only one after another
_LINKS_AT_A_TIME = 2**19


@dataclass(frozen=True)
class SpectralMap(Transform):
    """Maps a row to the affinity-weighted mean of the nodes' `values`, scaled to unit length.

    This is the Nystrom extension: a node of a full graph gets its entries of the eigenvectors.
    """

    graph: Graph
    values: Array  # (nodes, width) the random walk's eigenvectors, divided by their eigenvalues

    kind: ClassVar[str] = "spectral map"

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def __call__(self, rows: Matrix) -> Matrix:
        nodes = self.graph.nodes
        points = [self.points(nodes.links(part)) for part in _in_batches(nodes, rows)]
        return rows.with_values(np.concatenate(points))

    def points(self, links: Links) -> Array:
        """The coordinates (rows, width) of rows whose links are known."""
        sums = self.graph.average(links, self.values)
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        return sums / np.where(lengths > 0, lengths, 1)

    def outlier_distance(self, rows: Matrix) -> Array:
        """The rows' local scales. Coordinates of unit length would hide outliers."""
        nodes = self.graph.nodes
        return np.concatenate(
            [nodes.local_scale(nodes.links(part)) for part in _in_batches(nodes, rows)]
        )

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
    matrix, components = normalised(affinity, np.sqrt(weights / degrees))
    components = _renumber(components)
    if components.max() >= width:
        components = _merge_components(graph.nodes, components, width)
    # Each connected component has eigenvalue 1 and a known vector. Lanczos would miss the repeats.
    root = np.sqrt(weights * degrees)
    known = (components[:, None] == np.arange(components.max() + 1)) * root[:, None]
    known /= np.linalg.norm(known, axis=0)
    values, vectors = _deflated_eigenpairs(matrix, known, width - known.shape[1])
    values, vectors = np.append(np.ones(known.shape[1]), values), np.hstack([known, vectors])
    walk = np.where(components[:, None] < 0, 0, vectors / root[:, None])
    return SpectralMap(graph, walk / np.where(np.abs(values) > 1e-9, values, np.inf)), values


def _sparse_normalised(affinity: Any, factors: Array) -> tuple[Any, Array]:
    """Scale a CSR affinity by `factors` on both sides. Returns it and its components."""
    affinity.data *= np.repeat(factors, np.diff(affinity.indptr)) * factors[affinity.indices]
    affinity.data[affinity.data < _MIN_AFFINITY] = 0
    affinity.eliminate_zeros()
    return affinity, _sparse_components(affinity)


def _full_normalised(affinity: Array, factors: Array) -> tuple[Any, Array]:
    """The same for a dense affinity, which becomes CSR if it is large and mostly negligible."""
    affinity *= factors
    affinity *= factors[:, None]
    size, linked = len(factors), affinity >= _MIN_AFFINITY
    if size <= _CHOLESKY_NODES or np.count_nonzero(linked) > _SPARSE_SHARE * linked.size:
        return affinity, _full_components(linked)
    cells = np.flatnonzero(linked)
    starts = np.searchsorted(cells, np.arange(size + 1) * size)
    indices = (cells % size).astype(np.int32), starts.astype(np.int32)
    matrix = sparse.csr_array((affinity.ravel()[cells], *indices), affinity.shape)
    return matrix, _sparse_components(matrix)


def _sparse_components(matrix: Any) -> Array:
    """Each node's connected component, or -1 for a node with no link at all."""
    # In a symmetric graph the strong components are the components, and need no transpose.
    labels = connected_components(matrix, connection="strong")[1]
    return np.where(np.diff(matrix.indptr) > 0, labels, -1)


def _full_components(linked: Array) -> Array:
    """Connected components of a dense boolean matrix, which SciPy would be slow to convert."""
    components, waiting = np.full(len(linked), -1), np.asarray(linked.any(axis=1))
    while waiting.any():
        front = first = np.flatnonzero(waiting)[:1]
        while len(front):
            components[front], waiting[front] = first, False
            front = np.flatnonzero(linked[front].any(axis=0) & waiting)
    return components


def _renumber(components: Array) -> Array:
    """Number the components from 0 without holes. Isolated nodes keep -1."""
    return np.unique(components, return_inverse=True)[1] - (components.min() < 0)


def _merge_components(nodes: Nodes, components: Array, n_wanted: int) -> Array:
    """Merge the smallest component with its nearest, until `n_wanted` are left.

    The eigenvectors say nothing about which components belong together.
    """
    components, linked = components.copy(), components >= 0
    masses = np.bincount(components[linked], nodes.rows.row_weights[linked])
    for _ in range(len(masses) - n_wanted):
        smallest = np.argmin(masses)
        inside = np.flatnonzero(components == smallest)
        sample = nodes.rows.take(inside[:: -(-len(inside) // nodes.batch_size)])
        distances = nodes.space.pairwise(nodes.rows, sample).min(axis=0)
        others = np.flatnonzero(linked & (components != smallest))
        components[inside] = target = components[others[np.argmin(distances[others])]]
        masses[target], masses[smallest] = masses[target] + masses[smallest], np.inf
    return _renumber(components)


def _deflated_eigenpairs(matrix: Any, known: Array, count: int) -> tuple[Array, Array]:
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
        def deflate(vector: Array) -> Array:
            return vector - known @ (vector @ known)

        inverses, vectors = _lanczos(lambda v: deflate(solve(deflate(v))), size, count)
        values = 1 + _SHIFT - 1 / inverses
    else:
        multiply = matrix.dot if sparse.issparse(matrix) else partial(blas.dsymv, 1.0, matrix.T)
        # Adding 1 keeps the wanted values away from 0, where a relative tolerance has no meaning.
        values, vectors = _lanczos(lambda v: multiply(v) + v - 2 * known @ (v @ known), size, count)
        values -= 1
    return values[::-1], vectors[:, ::-1]


def _shifted_solver(matrix: Any) -> Callable[[Array], Array] | None:
    """A solver of ((1 + shift) I - matrix) x = b, or None if factorising would be slow.

    It may overwrite `matrix`.
    """
    size = matrix.shape[0]
    if sparse.issparse(matrix):
        if not _has_narrow_band(matrix):
            return None
        shifted = sparse.csc_array((1 + _SHIFT) * sparse.eye_array(size) - matrix)
        return splu(shifted, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve
    if size > _CHOLESKY_NODES:
        return None
    shifted = np.negative(matrix, out=matrix)
    shifted[shifted > -(_MIN_AFFINITY**2)] = 0  # their products would be denormal, and slow
    shifted.flat[:: size + 1] += 1 + _SHIFT
    factor, _ = linalg.cho_factor(shifted.T, lower=True, overwrite_a=True, check_finite=False)
    return lambda b: blas.dtrsv(factor, blas.dtrsv(factor, b, lower=1), lower=1, trans=1)


def _lanczos(product: Any, size: int, count: int) -> tuple[Array, Array]:
    operator = LinearOperator((size, size), product, dtype=np.float64)
    start = np.random.default_rng(0).standard_normal(size)
    return eigsh(operator, count, which="LA", v0=start, tol=_TOLERANCE, ncv=max(3 * count, 16))


def _has_narrow_band(matrix: Any) -> bool:
    """Whether the matrix can be reordered to a narrow band, so that its LU factors stay sparse."""
    size = matrix.shape[0]
    widest = 10 * np.sqrt(size)
    if matrix.nnz > size * widest / 2:
        return False
    places = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    return bool((np.repeat(places, np.diff(matrix.indptr)) - places[matrix.indices]).max() < widest)
