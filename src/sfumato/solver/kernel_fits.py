"""Fuzzy c-means through a kernel, with prototypes in its feature space or in the table's."""

from dataclasses import replace

from sfumato.engines.data import LocalData
from sfumato.solver.fuzzifier import automatic_fuzzifier
from sfumato.solver.task import Fit, Task
from sfumato.spaces.euclidean import Euclidean
from sfumato.spaces.input_space import GaussianInput
from sfumato.spaces.kernel_map import fit_kernel_map, fit_precomputed_map
from sfumato.spaces.kernels import Kernel, within_cluster_distance

_ROWS_FOR_WIDTH = 400


def fit_in_feature_space(task: Task, kernel: Kernel, rank: int | str | None) -> Fit:
    if kernel.kind == "linear" and not isinstance(rank, int):
        return task.fit(kernel.space)  # the table is its own feature space
    return task.fit_mapped(fit_kernel_map(kernel, task.data, rank, task.plan.n_clusters, task.rng))


def fit_precomputed(task: Task, rank: int | str | None) -> Fit:
    assert isinstance(task.data, LocalData)
    return task.fit_mapped(
        fit_precomputed_map(task.data.source, rank, task.plan.n_clusters, task.rng)
    )


def fit_in_input_space(task: Task, space: Euclidean, gamma: float | str) -> Fit:
    """The automatic width is one over twice the usual squared distance within a cluster."""
    n_clusters = task.plan.n_clusters
    rows = task.data.sample(max(_ROWS_FOR_WIDTH, 4 * n_clusters), task.rng)
    if isinstance(gamma, str):
        distances = space.pairwise(rows, rows)
        gamma = 0.5 / within_cluster_distance(distances, rows.row_weights, n_clusters)
    if task.m == "auto":
        embedding = fit_kernel_map(
            Kernel("rbf", space, gamma), LocalData.of(rows), None, 0, task.rng
        )
        m = automatic_fuzzifier(Euclidean.plain(embedding.width), embedding(rows), n_clusters)
        task = replace(task, m=m)
    return task.fit(GaussianInput(space.features, space.weights, gamma=float(gamma)))
