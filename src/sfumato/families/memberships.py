"""From distances to fuzzy memberships or probabilities, in one compiled sweep."""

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

_WORTH_A_KERNEL = 4096  # rows
_FARTHEST = 110.0  # beyond the nearest; a smaller probability would be a slow, denormal number


@singledispatch
def fuzzy_memberships(
    distance: Any, fuzzifier: float, *, raised: bool = False, noise: float = math.inf
) -> tuple[Any, Any]:
    """Memberships u (u^m if `raised`) and each row's share of the objective, sum u^m d.

    `distance` is (members, clusters, rows) and is overwritten; the results are
    (members, clusters, rows) and (members, rows). `noise` is the distance to a further cluster,
    which takes its share and is not returned. Device arrays register their own version.
    """
    distance = np.ascontiguousarray(distance)
    number = distance.dtype.type
    cost = np.empty((len(distance), distance.shape[2]), number)
    limits = np.finfo(number)
    # The floor shares a row at distance 0 among those clusters, with no division by zero.
    floor, noise = limits.tiny / limits.eps, min(noise, float(limits.max))
    settings = np.array([1 / (fuzzifier - 1), fuzzifier - 1, floor, noise], number)
    strip = aligned((distance.shape[1], LANES), number)
    _share_out(distance, settings, raised, bool(noise < limits.max), strip, cost)
    return distance, cost


@singledispatch
def posterior(distance: Any) -> tuple[Any, Any]:
    """Probabilities in place of `distance` (..., clusters, rows), and each row's -ln likelihood."""
    distance = np.ascontiguousarray(distance)
    by_member = distance.reshape(math.prod(distance.shape[:-2]), *distance.shape[-2:])
    nearest, total = np.empty((2, *distance.shape[:-2], distance.shape[-1]), distance.dtype)
    strip = np.empty((distance.shape[-2], LANES), distance.dtype)
    _bayes(by_member, strip, nearest.reshape(-1), total.reshape(-1))
    return distance, nearest.astype(np.float64) / 2 - np.log(total)


def nearest_cluster(distance: Any) -> Any:
    """The first cluster at the least distance, for distances (clusters, rows)."""
    if not isinstance(distance, np.ndarray) or distance.shape[1] < _WORTH_A_KERNEL:
        return distance.argmin(axis=0)
    labels = np.zeros(distance.shape[1], np.int64)
    _argmin(distance, distance[0].copy(), labels)
    return labels


@tight_kernel
def _argmin(distance: Array, least: Array, labels: Array) -> None:
    for cluster in range(1, len(distance)):
        own = distance[cluster]
        for row in range(len(own)):
            nearer = own[row] < least[row]
            labels[row] = cluster if nearer else labels[row]
            least[row] = own[row] if nearer else least[row]


@tight_kernel
def _bayes(distance: Array, strip: Array, nearests: Array, totals: Array) -> None:
    half, octaves = splat(strip, 0.5), splat(strip, 0.5 / math.log(2))
    farthest, (n_members, n_clusters, n_rows) = splat(strip, _FARTHEST), distance.shape
    for member in range(n_members):
        for start in range(0, n_rows, LANES):
            at, size = member * n_clusters * n_rows + start, min(LANES, n_rows - start)
            nearest = splat(strip, np.inf)
            for cluster in range(n_clusters):
                own = load_part(distance, at + cluster * n_rows, size)
                nearest = minimum(own, nearest)
                store(strip, cluster * LANES, own)
            total = splat(strip, 0)
            for cluster in range(n_clusters):
                beyond = minimum(load(strip, cluster * LANES) - nearest, farthest)
                share = power(half, beyond * octaves)
                total = total + share
                store(strip, cluster * LANES, share)
            store_part(nearests, member * n_rows + start, size, nearest)
            store_part(totals, member * n_rows + start, size, total)
            inverse = splat(strip, 1) / total
            for cluster in range(n_clusters):
                share = load(strip, cluster * LANES) * inverse
                store_part(distance, at + cluster * n_rows, size, share)


@tight_kernel
def _share_out(
    distance: Array, settings: Array, raised: bool, noisy: bool, strip: Array, cost: Array
) -> None:
    # With r = nearest / d and S = sum r^(1/(m-1)): u = r^(1/(m-1)) / S, u^m = u r S^(1-m),
    # and sum u^m d = nearest S^(1-m). No power can overflow, however near m is to 1.
    sharpness, excess = splat(cost, settings[0]), splat(cost, settings[1])
    floor, noise, one = splat(cost, settings[2]), splat(cost, settings[3]), splat(cost, 1)
    n_members, n_clusters, n_rows = distance.shape
    for member in range(n_members):
        for start in range(0, n_rows, LANES):
            at, size = member * n_clusters * n_rows + start, min(LANES, n_rows - start)
            nearest = noise
            for cluster in range(n_clusters):
                own = maximum(load_part(distance, at + cluster * n_rows, size), floor)
                nearest = minimum(own, nearest)
                store(strip, cluster * LANES, own)
            total = power(nearest / noise, sharpness) if noisy else splat(cost, 0)
            for cluster in range(n_clusters):
                ratio = nearest / load(strip, cluster * LANES)
                share = power(ratio, sharpness)
                total = total + share
                store(strip, cluster * LANES, share * ratio if raised else share)
            inverse = one / total
            shrink = power(inverse, excess)
            store_part(cost, member * n_rows + start, size, nearest * shrink)
            factor = inverse * shrink if raised else inverse
            for cluster in range(n_clusters):
                share = load(strip, cluster * LANES) * factor
                store_part(distance, at + cluster * n_rows, size, share)
