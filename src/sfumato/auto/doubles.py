"""Clusters that differ only in which columns their rows answered.

Rows that lack the same columns, as after a break-off or in a split ballot, are all misplaced in the
same way. Each cluster then has a double among them.
"""

import numpy as np

from sfumato.auto.counting import Count
from sfumato.auto.sample import Sample

_ALIKE = 1 / 3  # the distance in the columns that both have, over the one that the count saw
_LEAST_SHARED = 0.1  # of the variance


def without_doubles(found: Count, sample: Sample) -> Count:
    if not sample.rows.has_gaps or found.n_clusters < 3:
        return found
    space, features = sample.space, sample.space.features
    labels = np.unique(found.labels, return_inverse=True)[1]
    members = (labels == np.arange(labels.max() + 1)[:, None]).astype(sample.rows.dtype)
    sums, sizes = sample.first_rows(len(labels)).sums(members), members.sum(axis=1)
    answered = features.by_feature(1 - sums[:, features.width :] / sizes[:, None])
    filled = space.centre_sums(sums, sizes) / sizes[:, None]
    means, variances = filled / np.maximum(answered, 1e-6), space.weights * features.variance
    order = np.argsort(-sizes * (answered @ variances), kind="stable")
    kept, owners = [order[0]], np.arange(len(sizes))
    for own in order[1:]:
        both = np.minimum(answered[kept], answered[own])
        shared = both @ variances / np.maximum(variances.sum(), 1e-30)
        apart = (both * np.square(means[kept] - means[own])) @ space.weights
        seen = np.square(filled[kept] - filled[own]) @ space.weights
        ratios = np.where(shared > _LEAST_SHARED, apart / (shared * seen + 1e-30), np.inf)
        if ratios.min() < _ALIKE:
            owners[own] = kept[ratios.argmin()]
        else:
            kept.append(own)
    if len(kept) == len(sizes):
        return found
    scores = {count: score for count, score in found.scores.items() if count <= max(len(kept), 2)}
    return Count(scores, owners[labels]) if scores else found
