"""Fuzzy c-means through a kernel, with prototypes in its feature space or in the table's."""

from dataclasses import replace

from sfumato.blocks.euclidean import Euclidean
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.gaussian import GaussianFuzzy
from sfumato.search.fuzzifier import automatic_fuzzifier
from sfumato.search.request import Fit, FitRequest
from sfumato.transforms.kernel_map import fit_kernel_map, fit_precomputed_map
from sfumato.transforms.kernels import Kernel, within_cluster_distance

_ROWS_FOR_WIDTH = 400


def fit_in_feature_space(request: FitRequest, kernel: Kernel, rank: int | str | None) -> Fit:
    if kernel.kind == "linear" and not isinstance(rank, int):
        return request.fit(Fuzzy(kernel.space))  # the table is its own feature space
    return request.fit_after(
        fit_kernel_map(kernel, request.data, rank, request.plan.n_clusters, request.rng)
    )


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
