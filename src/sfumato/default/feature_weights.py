"""Column weights, from how far each column parts the clusters of a first look."""

import numpy as np
from scipy.special import betainc, chdtrc, chdtri

from sfumato.arrays import Array
from sfumato.default.relieff import relieff
from sfumato.default.sample import Sample

_RELIEFF_ROWS, _RELIEFF_QUERIES, _RELIEFF_CELLS = 2_000, 400, 2**23
_EVIDENCE = 3.0  # standard errors at which a column gets half of the full weight
_RATIO = 8.0  # the variance ratio that does the same
_GRADE = 0.5  # extra weight of the best score
_LEAST_WEIGHT = 0.05
_VERY_WIDE = 10_000  # columns, among which all rows are about equally near
_ENOUGH_COLUMNS = 30  # to tell what a usual one is like
_TOP_SHARE, _BY_LUCK = 0.02, 1e-4


def relieff_weights(sample: Sample, labels: Array, n_neighbors: int) -> Array:
    """Column weights of mean 1 that rise with the evidence for ReliefF's score, then level off.

    So a column that says nothing fades, and no column can take over. ReliefF misses a weak
    column, so none fades whose means plainly differ between the clusters. `labels` are those
    of the first rows.
    """
    features = sample.space.features
    score = ratio = variance_ratio(sample, labels)
    if are_all_faint(sample, labels, ratio):
        return np.ones(features.n_columns)
    odds = (ratio / _RATIO) ** 4
    if features.n_columns <= _VERY_WIDE:
        size = min(_RELIEFF_CELLS // features.n_columns, _RELIEFF_ROWS, len(labels))
        rows, queries = sample.first_rows(size), np.arange(min(size, _RELIEFF_QUERIES))
        score, error = relieff(features, rows, labels[:size], n_neighbors, queries)
        odds += (np.maximum(score, 0) / np.maximum(error, 1e-9) / _EVIDENCE) ** 4
    grade = np.maximum(score, 0) / max(score.max(), 1e-30)
    weights = _LEAST_WEIGHT + odds / (1 + odds) * (1 + _GRADE * grade)
    return weights / weights.mean()


def variance_ratio(sample: Sample, labels: Array) -> Array:
    """Each column's variance between the clusters, over what chance would give."""
    rows, features = sample.first_rows(len(labels)), sample.space.features
    members = ((labels == np.unique(labels)[:, None]) * rows.row_weights).astype(rows.dtype)
    by_chance = np.square(members).sum(axis=1)[:, None]
    between = (np.square(sample.space.combine(rows, members)) / by_chance).sum(axis=0)
    expected = features.by_column(features.variance) * max(len(members) - 1, 1)
    return features.by_column(between) / np.maximum(expected, 1e-30)


def are_all_faint(sample: Sample, labels: Array, ratio: Array) -> bool:
    """Whether the usual column would fade, and none stands out from it by more than luck.

    Weights would then pick a few columns by chance, and lose what all say together. Among equals,
    the ratios are one multiple of chi-squared, and the lowest p-values are those of even draws.
    """
    if len(ratio := ratio[sample.counted]) < _ENOUGH_COLUMNS:
        return False
    sizes = np.diff(sample.space.features.starts)[sample.counted]
    freedom = max(len(np.unique(labels)) - 1, 1) * np.maximum(sizes - 1, 1)
    kinds, kind = np.unique(freedom, return_inverse=True)
    usual = np.median(ratio * freedom / chdtri(kinds, 0.5)[kind])
    if not 0 < usual < _RATIO:
        return False
    ranks = np.arange(1, 3 + int(_TOP_SHARE * len(ratio)))
    lowest = np.sort(chdtrc(freedom, ratio * freedom / usual))[: len(ranks)]
    return bool(betainc(ranks, len(ratio) + 1 - ranks, lowest).min() > _BY_LUCK)
