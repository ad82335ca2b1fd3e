"""Valleys in the density, which make groups distinct: in one column, or between two clusters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from sfumato.arrays import Array

# Histograms of one column.
_BIN_COUNTS = 6, 12, 24, 48, 96, 192, 384
_BIN_SHIFTS = 4  # each histogram is tried at so many offsets, so that no edge hides a valley
_MIN_VALUES_PER_BIN = 4  # so that rounding and digit preference make no valley
_POINT_MASS_FRACTION = 0.05  # a value in so many of the rows, such as 0, is set aside
_MIN_PEAK_ROWS = 10  # with one value
_MAX_VALLEY_HEIGHT = 0.6  # as a fraction of the lower peak
_BASE_Z = 3.2  # the critical z-score, which rises with the number of tests
_Z_PER_LOG_COLUMNS = 0.3
_Z_PER_LOG_BINS = 0.55
_SPACING_SIGNIFICANCE = 1e-3

# Kernel density estimates between two clusters.
_EM_ITER = 10
_MIN_CLUSTER_ROWS = 5
_BANDWIDTH = 0.15  # of the Gaussian kernel, as a fraction of the distance between the centres
_KERNEL_VARIANCE = 0.5**0.5  # of a kernel-weighted count, over that of a plain count
_MIN_NULL_RATIO = 0.35  # limits on the null's density in the middle, over that at the centres
_MAX_NULL_RATIO = 2.0
_SELF_INFLUENCE = 2.0  # once for the row itself, and about once more for the rows that follow it


class Valley(NamedTuple):
    """The density half way between two cluster centres."""

    z_score: float  # standard errors by which it is lower than under the null
    ratio_to_peaks: float  # over the geometric mean of the densities at the two centres
    ratio_to_lower_peak: float


def is_bimodal(column: Array, n_tests: int) -> bool:
    """Whether the numbers have two clear peaks, allowing for `n_tests` columns being tested."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    if len(values) == counts.sum() and _spacing_p_value(values) * n_tests < _SPACING_SIGNIFICANCE:
        return True
    kept = counts < max(_POINT_MASS_FRACTION * counts.sum(), 2)
    # Removing a point mass that is only one of many preferred numbers would leave a hole.
    kept[1:-1] |= counts[1:-1] < 2 * counts[kept].max(initial=0)
    n_effective = counts[kept].sum() ** 2 / max(np.square(counts[kept]).sum(), 1)
    if _histogram_has_valley(values[kept], counts[kept], n_effective, n_tests):
        return True
    # Narrow peaks of whole numbers have few values, all of them common, and yet room between them.
    return _histogram_has_valley(values, counts, _n_grid_steps(values, counts), n_tests)


def measure_valleys(points: Array, null: Array, labels: Array, floor: Array) -> Iterator[Valley]:
    """The valley between each two adjacent clusters, and then that of all pairs pooled.

    `points` and the simulated `null` are (rank, rows). The clusters are fitted from `labels`, those
    of the first rows, with `floor` added to their covariance. Adjacent clusters are those that the
    minimum spanning tree of the centres joins.
    """
    centres, precision, sizes = _fit_tied_gaussians(points, labels, floor)
    slopes, offsets = _discriminant_functions(centres, precision, sizes)
    if len(centres) < 2:
        return
    products = slopes @ centres.T
    distances = np.diag(products)[:, None] + np.diag(products) - 2 * products
    first, second = minimum_spanning_tree(np.triu(np.maximum(distances, 1e-6), 1)).nonzero()

    def kernel_counts(points: Array, were_fitted: bool) -> Array:
        """Shape (3, pairs): at the first centre, in the middle, and at the second centre."""
        scores = slopes @ points
        nearest = (scores + offsets[:, None]).argmax(axis=0)
        pair, row = np.nonzero((nearest == first[:, None]) | (nearest == second[:, None]))
        origins = products[second, first] - products[first, first]
        position = scores[second[pair], row] - scores[first[pair], row] - origins[pair]
        if were_fitted:  # a row moved its centre towards itself, which would deepen any valley
            residuals = points - centres.T[:, nearest]
            bias = (
                _SELF_INFLUENCE * (precision @ residuals * residuals).sum(axis=0) / sizes[nearest]
            )
            position += np.where(nearest[row] == first[pair], bias[row], -bias[row])
        position /= np.maximum(distances[first, second], 1e-6)[pair]  # the centres are at 0 and 1
        kernels = np.exp(-0.5 * np.square((position - np.array([[0], [0.5], [1]])) / _BANDWIDTH))
        return np.array([np.bincount(pair, kernel, len(first)) for kernel in kernels]) + 0.5

    observed, simulated = kernel_counts(points, True), kernel_counts(null, False)
    peaks, lower_peak = np.sqrt(observed[0] * observed[2]), np.minimum(observed[0], observed[2])
    null_ratio = simulated[1] / np.sqrt(simulated[0] * simulated[2])
    # Perfectly correlated columns leave a valley along the null's leading axis too.
    expected = peaks * np.clip(null_ratio, _MIN_NULL_RATIO * (len(points) == 1), _MAX_NULL_RATIO)
    is_unclipped = np.isclose(expected, peaks * null_ratio)
    relative_variance = (1 / observed[0] + 1 / observed[2]) / 4
    null_variance = 1 / simulated[1] + (1 / simulated[0] + 1 / simulated[2]) / 4
    relative_variance += null_variance * is_unclipped
    by_pair = np.array([observed[1], expected, expected**2 * relative_variance, peaks, lower_peak])
    by_pair = by_pair[:, lower_peak > _MIN_CLUSTER_ROWS / 2]
    for middle, expected, variance, peaks, lower_peak in [*by_pair.T, by_pair.sum(axis=1) + 1e-9]:
        # The square root stabilises the variance of a count.
        error = np.sqrt(_KERNEL_VARIANCE * (1 + variance / expected)) / 2
        z_score = (np.sqrt(expected) - np.sqrt(middle)) / error
        yield Valley(z_score, middle / peaks, middle / lower_peak)


def _n_grid_steps(values: Array, counts: Array) -> float:
    """The range of the common values, in steps of the grid that they lie on.

    A step is the longest distance from a common value to the next that is at least half as common.
    So it is 1 for whole numbers, 5 or 10 if those are preferred, and long beside one point mass.
    """
    if not len(common := np.flatnonzero(counts >= _MIN_PEAK_ROWS)):
        return 0.0
    distances = np.abs(values - values[common, None])
    is_comparable = (distances > 0) & (2 * counts >= counts[common, None])
    step = np.where(is_comparable, distances, np.inf).min(axis=1).max()
    return float(np.ptp(values[common]) / step)


def _histogram_has_valley(values: Array, counts: Array, n_values: float, n_tests: int) -> bool:
    """Try each histogram that `n_values` distinct values can fill, for a bin below two peaks."""
    cumulative = np.append(0, np.cumsum(counts))
    for n_bins in (n for n in _BIN_COUNTS if n * _MIN_VALUES_PER_BIN <= n_values):
        tails = cumulative[-1] * np.array([0.005, 0.995])
        low, high = values[np.searchsorted(cumulative[1:], tails)]
        edges = np.linspace(low, high, _BIN_SHIFTS * n_bins + 1)
        below = cumulative[np.searchsorted(values, edges)]
        heights = below[_BIN_SHIFTS:] - below[:-_BIN_SHIFTS]
        left, right = np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
        peaks = np.minimum(left, right)
        z_scores = (peaks - heights) / np.sqrt(peaks + heights + 1)
        critical_z = _BASE_Z + _Z_PER_LOG_COLUMNS * np.log(n_tests)
        critical_z += _Z_PER_LOG_BINS * np.log(n_bins / _BIN_COUNTS[0])
        if np.any((z_scores > critical_z) & (heights < _MAX_VALLEY_HEIGHT * peaks)):
            return True
    return False


def _spacing_p_value(values: Array) -> float:
    """The chance that uniform numbers leave a spacing as wide as the widest in the middle half.

    `values` are sorted. This finds groups among too few rows for a histogram.
    """
    edge = max(len(values) // 4, 2)
    if len(values) < 2 * edge + 2:
        return 1.0
    widest = np.diff(values[edge:-edge]).max() / (values[-1] - values[0])
    return float(len(values) / 2 * (1 - widest) ** (len(values) - 2))


def _fit_tied_gaussians(points: Array, labels: Array, floor: Array) -> tuple[Array, Array, Array]:
    """The centres, shared precision matrix and sizes of Gaussian clusters, after a few EM steps."""
    resp = (labels == np.unique(labels)[:, None]).astype(points.dtype)
    for _ in range(_EM_ITER):
        resp = resp[resp.sum(axis=1) >= min(_MIN_CLUSTER_ROWS, resp.sum(axis=1).max())]
        labelled, sizes = points[:, : resp.shape[1]], resp.sum(axis=1)
        centres = resp @ labelled.T / sizes[:, None]
        scatter = (labelled * resp.sum(axis=0)) @ labelled.T - (centres.T * sizes) @ centres
        precision = np.linalg.inv(scatter / sizes.sum() + floor).astype(points.dtype)
        slopes, offsets = _discriminant_functions(centres, precision, sizes)
        log_odds = slopes @ points + offsets[:, None]
        resp = np.exp(np.maximum(log_odds - log_odds.max(axis=0), -30))
        resp /= resp.sum(axis=0)
    return centres, precision, sizes


def _discriminant_functions(centres: Array, precision: Array, sizes: Array) -> tuple[Array, Array]:
    """The slopes (clusters, rank) and offsets (clusters,) of the clusters' linear log odds."""
    slopes = centres @ precision
    return slopes, np.log(sizes) - (slopes * centres).sum(axis=1) / 2
