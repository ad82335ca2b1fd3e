"""Fuzzy c-means through a kernel, with prototypes in its feature space or in the table's."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.sparse import Sparse
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.gaussian_kernel import GaussianFuzzy
from sfumato.search.fuzzifier import automatic_fuzzifier
from sfumato.search.request import Fit, FitRequest
from sfumato.search.searches import Plan, search_at
from sfumato.transforms.kernel_map import KernelMap, fit_kernel_map, fit_precomputed_map
from sfumato.transforms.kernels import Kernel, within_cluster_distance

_ROWS_FOR_WIDTH = 400
_MANY_TERMS = 256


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
    plan = Plan(count, init="auto", n_init=4, max_iter=30)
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
    return request.fit(GaussianFuzzy(space, gamma=float(gamma)))
