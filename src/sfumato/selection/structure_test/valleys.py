"""Thin places between crowds of rows, which is what makes groups distinct."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from sfumato.arrays import Array

_BINS = 6, 12, 24, 48, 96, 192, 384
_HEAP = 0.05  # the share of the rows from which one value, such as 0, is set aside
_VALUES_EACH = 4  # in a bin, so that rounding and favourite numbers make no valley
_COMMON = 10  # rows with one value; fewer make no peak
_SHIFTS = 4  # of the bins, so that no edge hides a valley
_COLUMN_DEPTH = 0.6
_COLUMN_EVIDENCE, _BY_COLUMNS, _BY_BINS = 3.2, 0.3, 0.55  # standard errors
_GAP_CHANCE = 1e-3
_STEPS = 10
_WINDOW = 0.15  # a normal window's deviation, as a share of the way from one centre to the other
_WINDOW_VARIANCE = 0.5**0.5  # of a count in such a window, over that of a plain count
_LEAST_ROWS = 5
_EMPTIEST, _FULLEST = 0.35, 2.0  # of the middle in one cloud, against the centres
_PULL = 2.0  # once for the row itself, and about as much again for the rows that follow it


def has_valley(column: Array, n_tried: int) -> bool:
    """Whether these numbers have two clear peaks. More is asked the more columns are tried."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    if len(values) == counts.sum() and _chance_of_gap(values) * n_tried < _GAP_CHANCE:
        return True
    usual = counts < max(_HEAP * counts.sum(), 2)
    # A heap that is one among many favourite numbers would leave a hole.
    usual[1:-1] |= counts[1:-1] < 2 * counts[usual].max(initial=0)
    n_values = counts[usual].sum() ** 2 / max(np.square(counts[usual]).sum(), 1)
    if _has_two_peaks(values[usual], counts[usual], n_values, n_tried):
        return True
    # Narrow peaks of whole numbers have few values, all of them common, and yet room between them.
    return _has_two_peaks(values, counts, _steps_in_range(values, counts), n_tried)


def _steps_in_range(values: Array, counts: Array) -> float:
    """A step is the longest way from a common value to one at least half as common.

    So it is 1 for whole numbers, 5 or 10 if those are favourites, and long beside a lone heap.
    """
    if not len(common := np.flatnonzero(counts >= _COMMON)):
        return 0.0
    apart = np.abs(values - values[common, None])
    ways = np.where((apart > 0) & (2 * counts >= counts[common, None]), apart, np.inf).min(axis=1)
    return float(np.ptp(values[common]) / ways.max())


def _has_two_peaks(values: Array, counts: Array, n_values: float, n_tried: int) -> bool:
    below = np.append(0, np.cumsum(counts))
    for n_bins in (n for n in _BINS if n * _VALUES_EACH <= n_values):
        low, high = values[np.searchsorted(below[1:], below[-1] * np.array([0.005, 0.995]))]
        edges = below[np.searchsorted(values, np.linspace(low, high, _SHIFTS * n_bins + 1))]
        heights = edges[_SHIFTS:] - edges[:-_SHIFTS]
        left, right = np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
        peaks = np.minimum(left, right)
        evidence = (peaks - heights) / np.sqrt(peaks + heights + 1)
        needed = (
            _COLUMN_EVIDENCE + _BY_COLUMNS * np.log(n_tried) + _BY_BINS * np.log(n_bins / _BINS[0])
        )
        if np.any((evidence > needed) & (heights < _COLUMN_DEPTH * peaks)):
            return True
    return False


def _chance_of_gap(values: Array) -> float:
    """That evenly spread numbers leave a gap like the widest in the middle of these sorted ones.

    It finds groups among too few rows for a histogram.
    """
    edge = max(len(values) // 4, 2)
    if len(values) < 2 * edge + 2:
        return 1.0
    widest = np.diff(values[edge:-edge]).max() / (values[-1] - values[0])
    return float(len(values) / 2 * (1 - widest) ** (len(values) - 2))


class Valley(NamedTuple):
    evidence: float  # standard errors by which the middle is emptier than in one cloud
    depth: float  # rows in the middle, over the geometric mean of those at the two centres
    rise: float  # rows in the middle, over those at the smaller centre


def valleys(points: Array, cloud: Array, labels: Array, floor: Array) -> Iterator[Valley]:
    """Between each two neighbouring clusters, and then between all of them together.

    `points` and `cloud` are (rank, rows). The clusters start from the first rows' `labels`, and
    are no thinner than the covariance `floor`.
    """
    centres, precision, sizes = _normal_clusters(points, labels, floor)
    slopes, offsets = _log_odds(centres, precision, sizes)
    if len(centres) < 2:
        return
    products = slopes @ centres.T
    apart = np.diag(products)[:, None] + np.diag(products) - 2 * products
    first, second = minimum_spanning_tree(np.triu(np.maximum(apart, 1e-6), 1)).nonzero()

    def counts(points: Array, are_fitted: bool) -> Array:
        """Shape (3, pairs): at one centre, in the middle and at the other."""
        scores = slopes @ points
        nearest = (scores + offsets[:, None]).argmax(axis=0)
        pair, row = np.nonzero((nearest == first[:, None]) | (nearest == second[:, None]))
        origins = products[second, first] - products[first, first]
        way = scores[second[pair], row] - scores[first[pair], row] - origins[pair]
        if are_fitted:  # a row drew its centre towards itself, which would deepen any valley
            apart_own = points - centres.T[:, nearest]
            pull = _PULL * (precision @ apart_own * apart_own).sum(axis=0) / sizes[nearest]
            way += np.where(nearest[row] == first[pair], pull[row], -pull[row])
        way /= np.maximum(apart[first, second], 1e-6)[pair]
        windows = np.exp(-0.5 * np.square((way - np.array([[0], [0.5], [1]])) / _WINDOW))
        return np.array([np.bincount(pair, window, len(first)) for window in windows]) + 0.5

    seen, drawn = counts(points, True), counts(cloud, False)
    level, least = np.sqrt(seen[0] * seen[2]), np.minimum(seen[0], seen[2])
    fullness = drawn[1] / np.sqrt(drawn[0] * drawn[2])
    # Columns that agree entirely leave a gap along the leading axis of the drawn cloud too.
    expected = level * np.clip(fullness, _EMPTIEST * (len(points) == 1), _FULLEST)
    error = (1 / seen[0] + 1 / seen[2]) / 4
    error += (1 / drawn[1] + (1 / drawn[0] + 1 / drawn[2]) / 4) * np.isclose(
        expected, level * fullness
    )
    by_pair = np.array([seen[1], expected, expected**2 * error, level, least])
    by_pair = by_pair[:, least > _LEAST_ROWS / 2]
    for middle, expected, variance, level, least in [*by_pair.T, by_pair.sum(axis=1) + 1e-9]:
        deviation = np.sqrt(_WINDOW_VARIANCE * (1 + variance / expected)) / 2
        evidence = (np.sqrt(expected) - np.sqrt(middle)) / deviation
        yield Valley(evidence, middle / level, middle / least)


def _normal_clusters(points: Array, labels: Array, floor: Array) -> tuple[Array, Array, Array]:
    """The centres, shared precision and sizes of normal clusters, after a few EM steps."""
    members = (labels == np.unique(labels)[:, None]).astype(points.dtype)
    for _ in range(_STEPS):
        members = members[members.sum(axis=1) >= min(_LEAST_ROWS, members.sum(axis=1).max())]
        some, sizes = points[:, : members.shape[1]], members.sum(axis=1)
        centres = members @ some.T / sizes[:, None]
        within = (
            (some * members.sum(axis=0)) @ some.T - (centres.T * sizes) @ centres
        ) / sizes.sum()
        precision = np.linalg.inv(within + floor).astype(points.dtype)
        slopes, offsets = _log_odds(centres, precision, sizes)
        odds = slopes @ points + offsets[:, None]
        members = np.exp(np.maximum(odds - odds.max(axis=0), -30))
        members /= members.sum(axis=0)
    return centres, precision, sizes


def _log_odds(centres: Array, precision: Array, sizes: Array) -> tuple[Array, Array]:
    """Slopes (clusters, rank) and offsets (clusters,)."""
    slopes = centres @ precision
    return slopes, np.log(sizes) - (slopes * centres).sum(axis=1) / 2
