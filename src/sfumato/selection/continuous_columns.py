"""Prepare a table's continuous columns, so that its neighbour graph shows the groups.

Two things mislead the graph. Rows with the same whole number are each other's neighbours, so each
common count looks like a group. And a column that holds several groups has a large deviation, so
scaling shrinks the gaps between them until the noise of other columns hides them.
"""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.default.dependence import DenseTable
from sfumato.default.sample import Sample
from sfumato.selection.agglomeration import Tables
from sfumato.selection.structure_test.bimodality import histogram_p_value, spread_heaps
from sfumato.selection.structure_test.monte_carlo import SIGNIFICANCE_LEVEL

_MAX_FEATURES = 64  # in a wider table, one column decides little
_MAX_PEAKS = 8  # in one column
_PEAK_VARIANCE = 0.25  # of a column's; with more, a column of peaks would drown all others


def with_clear_peaks(sample: Sample) -> Sample:
    """The sample with rounding undone, and with more weight on columns that have narrow peaks."""
    features, rng = sample.space.features, np.random.default_rng(0)
    is_continuous = (features.by_column(sample.spacing) == 0) & ~features.nominal
    if not (sample.has_raw_columns and features.width <= _MAX_FEATURES and is_continuous.any()):
        return sample
    table, weights = DenseTable.of(features, sample.rows), np.ones(features.n_columns)
    original, table = table.values, table._replace(values=table.values.copy())
    for column in np.flatnonzero(is_continuous):
        cells = np.flatnonzero(~table.missing[:, column]), features.starts[column]
        spread = spread_heaps(table.values[cells], rng)
        is_spread = np.isfinite(spread) & (spread != table.values[cells])
        if 2 * is_spread.sum() > len(spread):  # a few common values make no column of counts
            table.values[cells] = np.where(is_spread, spread, table.values[cells])
        values = np.sort(spread[np.isfinite(spread)])
        if histogram_p_value(values) * is_continuous.sum() < SIGNIFICANCE_LEVEL:
            weights[column] = max(_PEAK_VARIANCE / _share_within_peaks(values), 1)
    if weights.max() == 1 and np.array_equal(table.values, original):
        return sample
    return replace(sample, rows=table.to_matrix()).with_weights(weights)


def _share_within_peaks(values: Array) -> float:
    """The share of their variance that is left by the likeliest mixture of the sorted `values`."""
    points = (values - values.mean()) / values.std()
    seeds = np.quantile(points, np.linspace(0, 1, 2 * _MAX_PEAKS + 2)[1:-1]).astype(np.float32)
    tables = Tables(points[None, None], np.zeros((1, 1)))
    path = tables.agglomerate(seeds[None, :, None], range(2, _MAX_PEAKS + 1))
    return max(path, key=lambda mixtures: mixtures.log_likelihood().item()).covariance.item()
