"""Two peaks in one column.

Both other null models keep each column's values, so only this test finds groups that lie in a row
or on a grid. Its null model is the uniform distribution, the hardest of those with one peak.
"""

import numpy as np
from scipy.special import ndtr

from sfumato.arrays import Array
from sfumato.blocks.decoding import decode_cells
from sfumato.default.sample import Sample

_MIN_VARIANCE = 0.04  # a column's share on the axes, so that one odd column of many decides nothing
_BIN_COUNTS = 6 * 2 ** np.arange(7)  # from two wide peaks to dozens of narrow ones
_BIN_SHIFTS = 4  # each histogram is tried at so many offsets, so that no edge hides a valley
_TAIL = 0.005  # left out at each end, so that an outlier does not stretch the bins
_MAX_VALLEY_HEIGHT = 0.6  # of the lower peak; a shallower dip does not part two groups
_MIN_HEAP = 10  # rows with one value; fewer make no significant peak


def bimodality_p_value(sample: Sample, axes: Array, rng: np.random.Generator) -> float:
    """The lowest p-value of the continuous columns that matter on `axes`, times their number."""
    features = sample.space.features
    variance = features.by_column(np.square(axes).sum(axis=0) * features.variance)
    wanted = (features.by_column(sample.spacing) == 0) & ~features.nominal
    wanted &= variance > _MIN_VARIANCE * variance.sum()
    if not (sample.profile.examine_columns and wanted.any()):
        return 1.0
    p_values = []
    for column in decode_cells(sample.rows, features, wanted=wanted).T:
        values = spread_heaps(column[np.isfinite(column)], rng)
        values = np.sort(values[np.isfinite(values)])
        p_values += [histogram_p_value(values), _spacing_p_value(values)]
    return min(min(p_values) * len(p_values), 1.0)


def spread_heaps(column: Array, rng: np.random.Generator) -> Array:
    """Undo rounding: spread each common value as far as the next that is at least half as common.

    That is 1 for whole numbers, and 5 or 10 for those that people prefer. An isolated value, such
    as the 0 of an amount, has no such neighbour and becomes infinite.
    """
    values, index, counts = np.unique(column, return_inverse=True, return_counts=True)
    heaps, reach = np.flatnonzero(counts >= _MIN_HEAP), np.zeros(len(values))
    distances = np.abs(values - values[heaps, None])
    is_comparable = (distances > 0) & (2 * counts >= counts[heaps, None])
    reach[heaps] = np.where(is_comparable, distances, np.inf).min(axis=1, initial=np.inf)
    return column + reach[index] * rng.uniform(-1, 1, len(column))


def histogram_p_value(values: Array) -> float:
    """For a bin that is far below a bin on each side of it. `values` are sorted."""
    p_value = 1.0
    for n_bins in _BIN_COUNTS[len(values) > _BIN_COUNTS]:
        trimmed = int(_TAIL * len(values))
        edges = np.linspace(values[trimmed], values[-1 - trimmed], _BIN_SHIFTS * n_bins + 1)
        below = np.searchsorted(values, edges)
        heights = below[_BIN_SHIFTS:] - below[:-_BIN_SHIFTS]
        left, right = np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
        peaks = np.minimum(left, right)
        z_scores = (peaks - heights) / np.sqrt(peaks + heights + 1)
        if (is_deep := heights < _MAX_VALLEY_HEIGHT * peaks).any():
            n_pairs = n_bins * (n_bins - 1) / 2  # for Bonferroni's correction
            p_value = min(p_value, float(n_pairs * ndtr(-z_scores[is_deep].max())))
    return p_value


def _spacing_p_value(values: Array) -> float:
    """For the widest spacing in the middle half of the sorted `values`.

    This finds groups among too few rows for a histogram.
    """
    edge = max(len(values) // 4, 2)
    if len(values) < 2 * edge + 2 or len(np.unique(values)) < len(values):
        return 1.0
    widest = np.diff(values[edge:-edge]).max() / (values[-1] - values[0])
    return float(len(values) / 2 * (1 - widest) ** (len(values) - 2))
