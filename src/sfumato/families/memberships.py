"""Compiled kernels that turn distances into fuzzy memberships, posteriors or labels.

The kernels work on `LANES` rows at a time, whose values they keep in a small buffer, `strip`.
"""

import math
from functools import singledispatch
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.simd import (
    LANES,
    aligned,
    load,
    load_part,
    maximum,
    minimum,
    power,
    splat,
    store,
    store_part,
)
from sfumato.engines.jit import tight_kernel

_LEAST_ROWS_FOR_KERNEL = 4096
# Distances are capped at this much above the nearest, which avoids slow denormal probabilities.
_MAX_EXCESS = 110.0


@singledispatch
def fuzzy_memberships(
    distance: Any, fuzzifier: float, *, raised: bool = False, noise: float = math.inf
) -> tuple[Any, Any]:
    """Memberships u (u^m if `raised`), and each row's cost, sum u^m d.

    `distance` is (restarts, clusters, rows) and is overwritten by the memberships. The costs are
    (restarts, rows). `noise` is the distance to a noise cluster, whose membership is not returned.
    `families.cuda` registers the version for GPU tensors.
    """
    distance = np.ascontiguousarray(distance)
    number = distance.dtype.type
    cost = np.empty((len(distance), distance.shape[2]), number)
    limits = np.finfo(number)
    # The floor avoids 0 / 0. A row that lies on several prototypes is shared equally among them.
    floor, noise = limits.tiny / limits.eps, min(noise, float(limits.max))
    settings = np.array([1 / (fuzzifier - 1), fuzzifier - 1, floor, noise], number)
    strip = aligned((distance.shape[1], LANES), number)
    _fuzzy_memberships(distance, settings, raised, bool(noise < limits.max), strip, cost)
    return distance, cost


@singledispatch
def posterior(distance: Any) -> tuple[Any, Any]:
    """Posterior probabilities, and each row's negative log-likelihood.

    `distance` (..., clusters, rows) holds -2 ln(share x density), and may be overwritten.
    """
    distance = np.ascontiguousarray(distance)
    by_restart = distance.reshape(math.prod(distance.shape[:-2]), *distance.shape[-2:])
    nearest, total = np.empty((2, *distance.shape[:-2], distance.shape[-1]), distance.dtype)
    strip = np.empty((distance.shape[-2], LANES), distance.dtype)
    _posterior(by_restart, strip, nearest.reshape(-1), total.reshape(-1))
    return distance, nearest.astype(np.float64) / 2 - np.log(total)


def nearest_cluster(distance: Any) -> Any:
    """Each row's nearest cluster, for distances (clusters, rows). Ties go to the first."""
    if not isinstance(distance, np.ndarray) or distance.shape[1] < _LEAST_ROWS_FOR_KERNEL:
        return distance.argmin(axis=0)
    labels = np.zeros(distance.shape[1], np.int64)
    _argmin(distance, distance[0].copy(), labels)
    return labels


@tight_kernel
def _argmin(distance: Array, least: Array, labels: Array) -> None:
    for cluster in range(1, len(distance)):
        to_cluster = distance[cluster]
        for row in range(len(to_cluster)):
            nearer = to_cluster[row] < least[row]
            labels[row] = cluster if nearer else labels[row]
            least[row] = to_cluster[row] if nearer else least[row]


@tight_kernel
def _posterior(distance: Array, strip: Array, nearests: Array, totals: Array) -> None:
    """A softmax of -distance / 2, with each row's smallest distance subtracted first."""
    half, to_base_two = splat(strip, 0.5), splat(strip, 0.5 / math.log(2))
    max_excess, (n_restarts, n_clusters, n_rows) = splat(strip, _MAX_EXCESS), distance.shape
    for restart in range(n_restarts):
        for start in range(0, n_rows, LANES):
            at, size = restart * n_clusters * n_rows + start, min(LANES, n_rows - start)
            nearest = splat(strip, np.inf)
            for cluster in range(n_clusters):
                to_cluster = load_part(distance, at + cluster * n_rows, size)
                nearest = minimum(to_cluster, nearest)
                store(strip, cluster * LANES, to_cluster)
            total = splat(strip, 0)
            for cluster in range(n_clusters):
                excess = minimum(load(strip, cluster * LANES) - nearest, max_excess)
                share = power(half, excess * to_base_two)
                total = total + share
                store(strip, cluster * LANES, share)
            store_part(nearests, restart * n_rows + start, size, nearest)
            store_part(totals, restart * n_rows + start, size, total)
            inverse = splat(strip, 1) / total
            for cluster in range(n_clusters):
                share = load(strip, cluster * LANES) * inverse
                store_part(distance, at + cluster * n_rows, size, share)


@tight_kernel
def _fuzzy_memberships(
    distance: Array, settings: Array, raised: bool, noisy: bool, strip: Array, cost: Array
) -> None:
    # With r = nearest / d and S = sum r^(1/(m-1)): u = r^(1/(m-1)) / S, u^m = u r S^(1-m),
    # and sum u^m d = nearest S^(1-m). No power can overflow, however near m is to 1.
    sharpness, excess = splat(cost, settings[0]), splat(cost, settings[1])
    floor, noise, one = splat(cost, settings[2]), splat(cost, settings[3]), splat(cost, 1)
    n_restarts, n_clusters, n_rows = distance.shape
    for restart in range(n_restarts):
        for start in range(0, n_rows, LANES):
            at, size = restart * n_clusters * n_rows + start, min(LANES, n_rows - start)
            nearest = noise
            for cluster in range(n_clusters):
                to_cluster = maximum(load_part(distance, at + cluster * n_rows, size), floor)
                nearest = minimum(to_cluster, nearest)
                store(strip, cluster * LANES, to_cluster)
            total = power(nearest / noise, sharpness) if noisy else splat(cost, 0)
            for cluster in range(n_clusters):
                ratio = nearest / load(strip, cluster * LANES)
                share = power(ratio, sharpness)
                total = total + share
                store(strip, cluster * LANES, share * ratio if raised else share)
            inverse = one / total
            shrink = power(inverse, excess)
            store_part(cost, restart * n_rows + start, size, nearest * shrink)
            factor = inverse * shrink if raised else inverse
            for cluster in range(n_clusters):
                share = load(strip, cluster * LANES) * factor
                store_part(distance, at + cluster * n_rows, size, share)
