"""Clusters that differ only in which columns their rows answered.

Rows that lack the same columns, as after a break-off or in a split ballot, are all displaced in the
same way. Each real cluster then appears a second time among them.
"""

import numpy as np

from sfumato.arrays import Array
from sfumato.default.sample import Sample

_MAX_OBSERVED_DISTANCE = 1 / 3  # in the columns that both have, over that with imputed means
_MIN_SHARED_VARIANCE = 0.1  # in those columns; with less, two clusters cannot be compared


def count_distinct_clusters(sample: Sample, labels: Array) -> int:
    """How many of the clusters, of the sample's first rows, differ in what both have answered."""
    space, features = sample.space, sample.space.features
    labels = np.unique(labels, return_inverse=True)[1]
    one_hot = (labels == np.arange(labels.max() + 1)[:, None]).astype(sample.rows.dtype)
    sums, sizes = sample.first_rows(len(labels)).sums(one_hot), one_hot.sum(axis=1)
    observed = features.by_feature(1 - sums[:, features.width :] / sizes[:, None])
    imputed_means = space.centre_sums(sums, sizes) / sizes[:, None]
    means = imputed_means / np.maximum(observed, 1e-6)
    variances = space.weights * features.variance
    order = np.argsort(-sizes * (observed @ variances), kind="stable")
    kept = [order[0]]
    for cluster in order[1:]:
        in_both = np.minimum(observed[kept], observed[cluster])
        shared = in_both @ variances / np.maximum(variances.sum(), 1e-30)
        distances = (in_both * np.square(means[kept] - means[cluster])) @ space.weights
        imputed = np.square(imputed_means[kept] - imputed_means[cluster]) @ space.weights
        is_comparable = shared > _MIN_SHARED_VARIANCE
        ratios = np.where(is_comparable, distances / (shared * imputed + 1e-30), np.inf)
        if ratios.min() >= _MAX_OBSERVED_DISTANCE:
            kept.append(cluster)
    return len(kept)
