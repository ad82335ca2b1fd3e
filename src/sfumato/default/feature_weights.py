"""Column weights, from how well each column separates the clusters of a pilot clustering."""

import numpy as np
from scipy.special import betainc, chdtrc, chdtri

from sfumato.arrays import Array
from sfumato.default.relieff import relieff
from sfumato.default.sample import Sample

_RELIEFF_QUERIES = 400  # rows whose neighbours are compared; a strong column is then clear
_MAX_RELIEFF_COLUMNS = 10_000  # with more, all rows are about equally near

# A column's odds of counting are its evidence, over that which earns half the weight, to a power.
_HALF_WEIGHT_Z = 3.0  # the ReliefF score, in standard errors
_HALF_WEIGHT_RATIO = 8.0  # the variance ratio, which is 1 by chance and about z squared
_STEEPNESS = 4  # half that evidence then earns about the least weight
_TOP_SCORE_BONUS = 0.5  # extra weight of the best column, so that strong ones still differ
_MIN_WEIGHT = 0.05  # the pilot may have missed what a column shows

# The test that all columns are equally weak.
_MIN_TESTED_COLUMNS = 30  # with fewer, their median is no estimate of a weak column
_SIGNIFICANCE_LEVEL = 1e-4  # strict, since the labels were fitted to these columns


def relieff_weights(sample: Sample, labels: Array, n_neighbors: int) -> Array:
    """Column weights of mean 1, which rise with the significance of ReliefF's score and saturate.

    So an irrelevant column is shrunk, and no column can dominate. ReliefF misses weak columns, so
    a high variance ratio earns weight too. `labels` are those of the sample's first rows.
    """
    features = sample.space.features
    score = ratio = variance_ratio(sample, labels)
    if are_equally_weak(sample, labels, ratio):
        return np.ones(features.n_columns)
    odds = (ratio / _HALF_WEIGHT_RATIO) ** _STEEPNESS
    # ReliefF compares levels, which adjusted rows no longer hold.
    has_whole_levels = sample.n_levels is None or not features.nominal.any()
    if features.n_columns <= _MAX_RELIEFF_COLUMNS and has_whole_levels:
        # The wider the table, the fewer rows are candidates: at the limit, only the queries.
        size = min(_RELIEFF_QUERIES * _MAX_RELIEFF_COLUMNS // features.n_columns, len(labels))
        rows, queries = sample.first_rows(size), np.arange(min(size, _RELIEFF_QUERIES))
        score, error = relieff(features, rows, labels[:size], n_neighbors, queries)
        odds += (np.maximum(score, 0) / np.maximum(error, 1e-9) / _HALF_WEIGHT_Z) ** _STEEPNESS
    relative_score = np.maximum(score, 0) / max(score.max(), 1e-30)
    weights = _MIN_WEIGHT + odds / (1 + odds) * (1 + _TOP_SCORE_BONUS * relative_score)
    return weights / weights.mean()


def variance_ratio(sample: Sample, labels: Array) -> Array:
    """Each column's between-cluster variance, over its expectation for random labels."""
    rows, features = sample.first_rows(len(labels)), sample.space.features
    one_hot = ((labels == np.unique(labels)[:, None]) * rows.row_weights).astype(rows.dtype)
    sizes = np.square(one_hot).sum(axis=1)[:, None]
    between = (np.square(sample.space.combine(rows, one_hot)) / sizes).sum(axis=0)
    expected = features.by_column(features.variance) * max(len(one_hot) - 1, 1)
    return features.by_column(between) / np.maximum(expected, 1e-30)


def are_equally_weak(sample: Sample, labels: Array, ratio: Array) -> bool:
    """Whether the median column is weak, and no column is significantly stronger.

    Weights would then pick a few columns at random, and lose what all of them say together. If the
    columns are equally strong, their variance ratios follow one scaled chi-squared distribution.
    The lowest p-values under it are compared with the order statistics of a uniform sample.
    """
    if len(ratio := ratio[sample.has_weight]) < _MIN_TESTED_COLUMNS:
        return False
    widths = np.diff(sample.space.features.starts)[sample.has_weight]
    dof = max(len(np.unique(labels)) - 1, 1) * np.maximum(widths - 1, 1)
    distinct_dof, index = np.unique(dof, return_inverse=True)
    scale = np.median(ratio * dof / chdtri(distinct_dof, 0.5)[index])
    if not 0 < scale < _HALF_WEIGHT_RATIO:
        return False
    ranks = np.arange(1, np.sqrt(len(ratio)))
    p_values = np.sort(chdtrc(dof, ratio * dof / scale))[: len(ranks)]
    return bool(betainc(ranks, len(ratio) + 1 - ranks, p_values).min() > _SIGNIFICANCE_LEVEL)
