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
import scipy
from scipy.special import entr
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils.validation import check_is_fitted

from sfumato.arrays import Array, spans
from sfumato.blocks.matrix import Matrix
from sfumato.columns.inputs.containers import check_weights
from sfumato.engines.data import Statistics
from sfumato.engines.threads import parallel_map, running
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.parameters import make_rng
from sfumato.estimators.refit import encode_for_prediction
from sfumato.families.base import Family
from sfumato.model import Model, weighted_sum

__all__ = [
    "fuzzy_silhouette",
    "matched_errors",
    "modified_partition_coefficient",
    "partition_coefficient",
    "partition_entropy",
    "xie_beni",
]

_DISTANCES_PER_BATCH = 2**20
_MIN_BATCH = 64


def partition_coefficient(membership: Any, sample_weight: Any = None) -> float:
    """The mean over rows of the sum of squared memberships. It favours few clusters.

    Parameters
    ----------
    membership : array of shape (n_rows, n_clusters), or a fitted clusterer
        Each row sums to 1. A clusterer stands for its `membership_`.
    sample_weight : array of shape (n_rows,), default=None
        Whole weights act as repeated rows.

    Returns
    -------
    float
        From 1 / n_clusters, for a collapsed partition, to 1, for a hard one.

    References
    ----------
    .. [1] Bezdek, J. C. (1981). Pattern Recognition with Fuzzy Objective Function Algorithms.

    Examples
    --------
    >>> import sfumato
    >>> sfumato.metrics.partition_coefficient([[1, 0], [0.5, 0.5]])
    0.75
    """
    membership = _check_memberships(membership)
    return _mean(np.einsum("rc,rc->r", membership, membership), sample_weight)


def modified_partition_coefficient(membership: Any, sample_weight: Any = None) -> float:
    """The partition coefficient PC of k clusters on one scale for all k: (k PC - 1) / (k - 1).

    Parameters
    ----------
    membership : array of shape (n_rows, n_clusters), or a fitted clusterer
        Each row sums to 1. A clusterer stands for its `membership_`.
    sample_weight : array of shape (n_rows,), default=None
        Whole weights act as repeated rows.

    Returns
    -------
    float
        From 0, for a collapsed partition, to 1, for a hard one.

    References
    ----------
    .. [1] Dave, R. N. (1996). Validating fuzzy partitions obtained through c-shells clustering.
       Pattern Recognition Letters 17(6).

    Examples
    --------
    >>> import sfumato
    >>> sfumato.metrics.modified_partition_coefficient([[1, 0], [0.5, 0.5]])
    0.5
    """
    membership = _check_memberships(membership)
    n_clusters = _at_least_two(membership.shape[1], "modified_partition_coefficient")
    return (n_clusters * partition_coefficient(membership, sample_weight) - 1) / (n_clusters - 1)


def partition_entropy(membership: Any, sample_weight: Any = None) -> float:
    """The mean over rows of the entropy of the memberships, -sum u ln u.

    Parameters
    ----------
    membership : array of shape (n_rows, n_clusters), or a fitted clusterer
        Each row sums to 1. A clusterer stands for its `membership_`.
    sample_weight : array of shape (n_rows,), default=None
        Whole weights act as repeated rows.

    Returns
    -------
    float
        In nats: from 0, for a hard partition, to ln n_clusters, for a collapsed one.

    References
    ----------
    .. [1] Bezdek, J. C. (1981). Pattern Recognition with Fuzzy Objective Function Algorithms.

    Examples
    --------
    >>> import sfumato
    >>> round(sfumato.metrics.partition_entropy([[1, 0], [0.5, 0.5]]), 3)
    0.347
    """
    return _mean(entr(_check_memberships(membership)).sum(axis=1), sample_weight)


def xie_beni(model: SoftClusterer, X: Any, sample_weight: Any = None) -> float:
    """The mean of sum u^m d, divided by the least squared distance between two prototypes.

    It takes one pass over `X`.

    Parameters
    ----------
    model : fitted clusterer
        It gives the memberships and the distances, and has at least 2 clusters.
    X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
        The rows to evaluate it on.
    sample_weight : array of shape (n_rows,), default=None
        Whole weights act as repeated rows.

    Returns
    -------
    float
        Lower is better. It is infinite if two prototypes coincide.

    References
    ----------
    .. [1] Xie, X. L. and Beni, G. (1991). A validity measure for fuzzy clustering. IEEE
       Transactions on Pattern Analysis and Machine Intelligence 13(8).

    Examples
    --------
    >>> import sfumato
    >>> from sklearn.datasets import load_iris
    >>> flowers = load_iris().data
    >>> model = sfumato.FCM(3, m=2, random_state=0).fit(flowers)
    >>> round(sfumato.metrics.xie_beni(model, flowers), 3)
    0.137
    """
    fitted = _fitted_model(model, "xie_beni")
    with running(model.n_jobs):
        scatter, weight = encode_for_prediction(model, X, sample_weight).total(
            partial(_scatter, fitted, getattr(model, "m_", 1.0))
        )
    family = fitted.family
    separations = scipy.spatial.distance.pdist(
        family.prototypes[0] * np.sqrt(family.space.weights), "sqeuclidean"
    )
    min_separation = float(family.through_kernel(separations).min())
    return float(scatter) / float(weight) / min_separation if min_separation else np.inf


def fuzzy_silhouette(
    model: SoftClusterer,
    X: Any,
    sample_weight: Any = None,
    *,
    sample_size: int | None = 4000,
    random_state: Any = 0,
) -> float:
    """The mean silhouette on squared distances, in which rows between clusters count less.

    A row's weight is its largest membership less its second largest.

    Parameters
    ----------
    model : fitted clusterer
        It gives the memberships and the distances, and has at least 2 clusters.
    X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
        The rows to evaluate it on.
    sample_weight : array of shape (n_rows,), default=None
        Whole weights act as repeated rows.
    sample_size : int or None, default=4000
        The most rows to use, drawn at random. None uses all, in quadratic time but without
        storing a rows x rows matrix.
    random_state : int or generator, default=0
        One seed draws one sample.

    Returns
    -------
    float
        From -1 to 1. Higher is better.

    References
    ----------
    .. [1] Campello, R. J. G. B. and Hruschka, E. R. (2006). A fuzzy extension of the silhouette
       width criterion for cluster analysis. Fuzzy Sets and Systems 157(21).

    Examples
    --------
    >>> import sfumato
    >>> from sklearn.datasets import load_iris
    >>> flowers = load_iris().data
    >>> model = sfumato.FCM(3, m=2, random_state=0).fit(flowers)
    >>> round(sfumato.metrics.fuzzy_silhouette(model, flowers), 3)
    0.809
    """
    fitted = _fitted_model(model, "fuzzy_silhouette")
    if sample_size is not None and not (isinstance(sample_size, Integral) and sample_size >= 2):
        raise ValueError(f"sample_size={sample_size!r} is not valid. Use 2 or more, or None.")
    with running(model.n_jobs):
        data = encode_for_prediction(model, X, sample_weight)
        rows = fitted.apply_transforms(
            data.sample(sample_size or data.n_rows, make_rng(random_state))
        )
        membership, labels = fitted.memberships(rows)
        weights = rows.answered_weights
        silhouettes = _silhouettes(fitted.family, rows, labels, weights)
    second, first = np.sort(membership, axis=1)[:, -2:].T
    margins = (first - second) * weights
    return float(margins @ silhouettes / margins.sum()) if margins.any() else 0.0


def matched_errors(labels_true: Any, labels: Any) -> int:
    """Rows misclassified under the best one-to-one matching of clusters to classes.

    Parameters
    ----------
    labels_true : array of shape (n_rows,)
        Each row's known class, in any kind of label.
    labels : array of shape (n_rows,)
        Each row's cluster, in any kind of label.

    Returns
    -------
    int
        The errors. They include the rows of a cluster that is left without a class.

    Examples
    --------
    >>> import sfumato
    >>> sfumato.metrics.matched_errors(["a", "a", "b", "b"], [1, 1, 0, 1])
    1
    """
    classes, clusters = _encode_labels(labels_true, "labels_true"), _encode_labels(labels, "labels")
    if len(classes) != len(clusters):
        raise ValueError(f"labels_true has {len(classes)} rows, but labels has {len(clusters)}.")
    counts = contingency_matrix(classes, clusters)
    return int(
        len(classes) - counts[scipy.optimize.linear_sum_assignment(counts, maximize=True)].sum()
    )


def _scatter(model: Model, m: float, rows: Matrix) -> Statistics:
    """The numerator of the Xie-Beni index over these rows, and their total weight."""
    distance = model.distances(rows)
    (membership,) = model.family.memberships_from(distance + 0)  # a copy, which may be overwritten
    # The distances of a mixture or a nested family are not those to the prototypes.
    if model.family.gives_probabilities or model.first_fit is not model:
        distance = model.family.space.distances(
            model.apply_transforms(rows), model.family.prototypes[0]
        )[None]
    scatter = (membership**m * distance[0]).sum(axis=0)
    return weighted_sum(scatter, rows), weighted_sum(membership.sum(axis=0), rows)


def _silhouettes(family: Family, rows: Matrix, labels: Array, weights: Array) -> Array:
    """Each row's silhouette. It is 0 in a cluster of one row, or if there is only one cluster."""
    cluster_weights = (labels == np.arange(labels.max() + 1)[:, None]) * weights
    # A weight above 1 stands for copies of the row, and those count as other rows.
    self_weight = np.minimum(weights, 1)

    def batch_silhouettes(batch: slice) -> Array:
        distances = family.through_kernel(family.space.pairwise(rows, rows.take(batch)))
        at_label = labels[batch], np.arange(batch.stop - batch.start)
        totals = cluster_weights.astype(distances.dtype) @ distances.T
        sizes = np.repeat(cluster_weights.sum(axis=1, keepdims=True), len(distances), axis=1)
        # Missing values and low-rank residuals give a row a non-zero distance from itself.
        totals[at_label] -= np.diagonal(distances, batch.start) * self_weight[batch]
        sizes[at_label] -= self_weight[batch]
        means = np.divide(totals, sizes, out=np.full(sizes.shape, np.inf), where=sizes > 0)
        inside, means[at_label] = np.maximum(means[at_label], 0), np.inf
        outside = means.min(axis=0)
        with np.errstate(invalid="ignore"):
            return np.nan_to_num((outside - inside) / np.maximum(inside, outside))

    size = max(_DISTANCES_PER_BATCH // rows.n_rows, _MIN_BATCH)
    return np.concatenate(parallel_map(batch_silhouettes, spans(rows.n_rows, size)))


def _fitted_model(model: Any, index: str) -> Model:
    if not isinstance(model, SoftClusterer):
        raise ValueError(
            f"{index} measures distances as a fitted model does, but got a {type(model).__name__}. "
            f"Call {index}(fitted_model, X)."
        )
    check_is_fitted(model)
    _at_least_two(model.n_clusters_, index)
    return model.model_


def _at_least_two(n_clusters: int, index: str) -> int:
    if n_clusters < 2:
        raise ValueError(f"{index} needs at least 2 clusters, but there is {n_clusters}.")
    return n_clusters


def _check_memberships(membership: Any) -> Array:
    """Return valid memberships as float64, from an array or a fitted clusterer."""
    if isinstance(membership, SoftClusterer):
        check_is_fitted(membership)
        if not hasattr(membership, "membership_"):
            raise ValueError("A loaded model has no membership_. Pass model.predict_proba(X).")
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


def _encode_labels(labels: Any, name: str) -> Array:
    if np.ndim(labels) != 1:
        raise ValueError(f"{name} has shape {np.shape(labels)}; it must hold one label a row.")
    codes, _ = pd.factorize(np.asarray(labels, None if hasattr(labels, "dtype") else object))
    if (codes < 0).any():
        raise ValueError(f"{name} is missing in row {np.argmin(codes)}. Leave such rows out.")
    return codes
