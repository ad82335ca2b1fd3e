"""Validity indices of a fuzzy partition, and its errors against known classes.

The first three take memberships (rows, clusters) or a fitted model. `xie_beni` and
`fuzzy_silhouette` take a fitted model and rows, and measure distance as that model does: through
its column weights, kernel and low-rank map. So they compare fits that share a space.
"""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import pdist
from scipy.special import entr
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils.validation import check_is_fitted

from sfumato.arrays import Array, spans
from sfumato.blocks.matrix import Matrix
from sfumato.columns.inputs import check_weights
from sfumato.engines.data import Statistics
from sfumato.engines.threads import parallel_map, running
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.parameters import generator_of
from sfumato.estimators.reuse import rows_for
from sfumato.families.family import Family
from sfumato.families.gaussian import GaussianFuzzy
from sfumato.model import Model, weighted_sum

__all__ = [
    "fuzzy_silhouette",
    "matched_errors",
    "modified_partition_coefficient",
    "partition_coefficient",
    "partition_entropy",
    "xie_beni",
]

_DISTANCES_AT_A_TIME = 2**20
_LEAST_BATCH = 64


def partition_coefficient(membership: Any, sample_weight: Any = None) -> float:
    """The mean of sum u^2: 1 for a hard partition, 1/k for a collapsed one. It favours small k."""
    membership = _memberships(membership)
    return _mean(np.einsum("rc,rc->r", membership, membership), sample_weight)


def modified_partition_coefficient(membership: Any, sample_weight: Any = None) -> float:
    """(k PC - 1) / (k - 1): the partition coefficient on a scale from 0, collapsed, to 1, hard."""
    membership = _memberships(membership)
    n_clusters = _at_least_two(membership.shape[1], "modified_partition_coefficient")
    return (n_clusters * partition_coefficient(membership, sample_weight) - 1) / (n_clusters - 1)


def partition_entropy(membership: Any, sample_weight: Any = None) -> float:
    """The mean of -sum u ln u, in nats: 0 for a hard partition, ln k for a collapsed one."""
    return _mean(entr(_memberships(membership)).sum(axis=1), sample_weight)


def xie_beni(model: SoftClusterer, X: Any, sample_weight: Any = None) -> float:
    """The mean of sum u^m d, over the least squared distance between two prototypes.

    Lower is better; it is infinite if two prototypes coincide. It takes one pass over `X`.
    """
    fitted = _fitted(model, "xie_beni")
    with running(model.n_jobs):
        scatter, weight = rows_for(model, X, sample_weight).total(
            partial(_scatter, fitted, model.m_)
        )
    family = fitted.family
    apart = pdist(family.prototypes[0] * np.sqrt(family.space.weights), "sqeuclidean")
    least = float(_through_kernel(family, apart).min())
    return float(scatter) / float(weight) / least if least else np.inf


def _scatter(model: Model, m: float, rows: Matrix) -> Statistics:
    distance = model.distances(rows)
    (membership,) = model.family.share_out(distance + 0)
    scatter = (membership**m * distance[0]).sum(axis=0)
    return weighted_sum(scatter, rows), weighted_sum(membership.sum(axis=0), rows)


def fuzzy_silhouette(
    model: SoftClusterer,
    X: Any,
    sample_weight: Any = None,
    *,
    sample_size: int | None = 4000,
    random_state: Any = 0,
) -> float:
    """Silhouettes on squared distances, weighted by each row's largest less its second membership.

    Between -1 and 1; higher is better. Of more than `sample_size` rows, that many are drawn.
    `sample_size=None` uses all, in time of rows squared but with no rows x rows matrix.
    """
    fitted = _fitted(model, "fuzzy_silhouette")
    if sample_size is not None and not (isinstance(sample_size, Integral) and sample_size >= 2):
        raise ValueError(f"sample_size={sample_size!r} is not valid. Use 2 or more, or None.")
    with running(model.n_jobs):
        data = rows_for(model, X, sample_weight)
        rows = fitted.place(data.sample(sample_size or data.n_rows, generator_of(random_state)))
        membership, labels = fitted.memberships(rows)
        weights = rows.row_weights if rows.blank is None else rows.row_weights * ~rows.blank
        silhouettes = _silhouettes(fitted.family, rows, labels, weights)
    second, first = np.sort(membership, axis=1)[:, -2:].T
    shares = (first - second) * weights
    return float(shares @ silhouettes / shares.sum()) if shares.any() else 0.0


def matched_errors(labels_true: Any, labels: Any) -> int:
    """Rows misclassified under the best one-to-one matching of clusters to classes.

    Both are (rows,), of any kind of label. Rows of a cluster left without a class are errors.
    """
    classes, clusters = _codes(labels_true, "labels_true"), _codes(labels, "labels")
    if len(classes) != len(clusters):
        raise ValueError(f"labels_true has {len(classes)} rows, but labels has {len(clusters)}.")
    counts = contingency_matrix(classes, clusters)
    return int(len(classes) - counts[linear_sum_assignment(counts, maximize=True)].sum())


def _silhouettes(family: Family, rows: Matrix, labels: Array, weights: Array) -> Array:
    """0 for a row that is alone in its cluster, and for all rows if there is no other cluster."""
    shares = (labels == np.arange(labels.max() + 1)[:, None]) * weights
    own_copy = np.minimum(weights, 1)  # a heavier row stands for copies, which count as others

    def of_batch(batch: slice) -> Array:
        distances = _through_kernel(family, family.space.pairwise(rows, rows.take(batch)))
        own = labels[batch], np.arange(batch.stop - batch.start)
        totals = shares.astype(distances.dtype) @ distances.T
        sizes = np.repeat(shares.sum(axis=1, keepdims=True), len(distances), axis=1)
        # Gaps and residuals put a row at some distance from itself.
        totals[own] -= np.diagonal(distances, batch.start) * own_copy[batch]
        sizes[own] -= own_copy[batch]
        means = np.divide(totals, sizes, out=np.full(sizes.shape, np.inf), where=sizes > 0)
        inside, means[own] = np.maximum(means[own], 0), np.inf
        outside = means.min(axis=0)
        with np.errstate(invalid="ignore"):
            return np.nan_to_num((outside - inside) / np.maximum(inside, outside))

    size = max(_DISTANCES_AT_A_TIME // rows.n_rows, _LEAST_BATCH)
    return np.concatenate(parallel_map(of_batch, spans(rows.n_rows, size)))


def _through_kernel(family: Family, distances: Array) -> Array:
    return family.through_kernel(distances) if isinstance(family, GaussianFuzzy) else distances


def _fitted(model: Any, index: str) -> Model:
    if not isinstance(model, SoftClusterer):
        raise ValueError(
            f"{index} measures in a model's own space, but got a {type(model).__name__}. "
            f"Call {index}(fitted_model, X)."
        )
    check_is_fitted(model)
    _at_least_two(model.n_clusters_, index)
    return model.model_


def _at_least_two(n_clusters: int, index: str) -> int:
    if n_clusters < 2:
        raise ValueError(f"{index} needs at least 2 clusters, but there is {n_clusters}.")
    return n_clusters


def _memberships(membership: Any) -> Array:
    if isinstance(membership, SoftClusterer):
        check_is_fitted(membership)
        membership = membership.membership_
    membership = np.asarray(membership, np.float64)
    if membership.ndim != 2 or not membership.size:
        raise ValueError(f"membership has shape {membership.shape}; it must be (rows, clusters).")
    valid = (np.abs(membership.sum(axis=1) - 1) < 1e-2) & (membership >= 0).all(axis=1)
    if not valid.all():
        row = int(np.argmin(valid))
        raise ValueError(
            f"Row {row} of membership sums to {membership[row].sum():.4g}, with a least value of "
            f"{membership[row].min():.4g}. Each row must be shares that sum to 1; transpose a "
            "matrix of (clusters, rows)."
        )
    return membership


def _mean(per_row: Array, sample_weight: Any) -> float:
    return float(np.average(per_row, weights=check_weights(sample_weight, len(per_row))))


def _codes(labels: Any, name: str) -> Array:
    if np.ndim(labels) != 1:
        raise ValueError(f"{name} has shape {np.shape(labels)}; it must hold one label a row.")
    codes, _ = pd.factorize(np.asarray(labels, None if hasattr(labels, "dtype") else object))
    if (codes < 0).any():
        raise ValueError(f"{name} is missing in row {np.argmin(codes)}. Leave such rows out.")
    return codes
