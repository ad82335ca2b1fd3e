"""A valley between clusters, counted in rows that did not place them.

Principal coordinates have no columns from which null tables could be drawn. But along a line that
other rows chose, one cloud has one peak, so the counts can be tested as they are.
"""

import warnings

import numpy as np
from scipy.special import bdtr

from sfumato.arrays import Array

_N_FOLDS = 5
_NUMBERS = 2, 3, 5, 8  # of clusters; one valley is enough, so larger numbers add little
_MAX_AXES = 30  # the first part any groups, and later ones add only noise
_REACH = 0.2  # of a count to either side, as a fraction of the distance between the centres
_MAX_VALLEY_HEIGHT = 0.6  # of the lower peak; a shallower dip does not part two groups
# In standard deviations within clusters. A split on one of many yes/no answers leaves a gap too,
# but parts the centres by only about 2.
_MIN_SEPARATION = 3.2


def held_out_p_value(points: Array) -> float:
    """The p-value of the deepest valley. `points` (rows, axes) are distinct and in random order."""
    points, folds = points[:, :_MAX_AXES], np.arange(len(points)) % _N_FOLDS
    p_value = 1.0
    for n_clusters in [k for k in _NUMBERS if 2 * k <= len(points)]:
        counts = [_valley(points, folds == fold, n_clusters) for fold in range(_N_FOLDS)]
        smaller, middle, larger = np.sum(counts, axis=0)
        if middle < _MAX_VALLEY_HEIGHT * min(smaller, larger):
            # In a normal or a uniform cloud, the middle is no lower than this mean of the ends.
            n_ends = int(2 * np.sqrt(smaller * larger))
            # In few dimensions all folds can pick one chance valley, so each line tried counts.
            n_lines = len(_NUMBERS) * _N_FOLDS * n_clusters * (n_clusters - 1) / 2
            p_value = min(p_value, n_lines * float(bdtr(middle, middle + n_ends, 1 / 3)))
    return p_value


def _valley(points: Array, is_held_out: Array, n_clusters: int) -> Array:
    """The held-out rows' counts across the valley that is deepest among the other rows."""
    from sklearn.cluster import KMeans

    training = points[~is_held_out]
    with warnings.catch_warnings(action="ignore"):  # of fewer distinct rows than clusters
        clusters = KMeans(n_clusters, n_init=3, random_state=0).fit(training)
    centres = clusters.cluster_centers_
    scatter = np.atleast_2d(np.cov((training - centres[clusters.labels_]).T))
    # The mean variance of an axis, weighted by itself so that empty axes do not count.
    variance = np.square(scatter).sum() / (np.trace(scatter) or 1)
    by_size = np.argsort(np.bincount(clusters.labels_, minlength=n_clusters), kind="stable")
    deepest, found = 0.0, np.zeros(3, int)
    for smaller, larger in by_size[np.transpose(np.triu_indices(n_clusters, 1))]:
        line = centres[larger] - centres[smaller]
        others = np.delete(centres, [smaller, larger], axis=0)
        is_crossed = np.sum((others - centres[smaller]) * (others - centres[larger]), axis=1) < 0
        if line @ line <= _MIN_SEPARATION**2 * variance or is_crossed.any():
            continue
        positions = (points - centres[smaller]) @ line / (line @ line)
        is_near = np.abs(positions - np.array([[0], [1 / 2], [1]])) < _REACH
        is_near &= _are_beside(line, points - centres[smaller], others - centres[smaller])
        first, middle, second = np.sqrt(is_near[:, ~is_held_out].sum(axis=1))
        if (depth := min(first, second) - middle) > deepest:
            deepest, found = depth, is_near[:, is_held_out].sum(axis=1)
    return found


def _are_beside(line: Array, points: Array, others: Array) -> Array:
    """Which points are nearer to the line than to the `others` that lie alongside it.

    They fill a prism. The two clusters' own cells would narrow between them, and fake a valley.
    """
    positions = others @ line / (line @ line)
    normals = (others - np.outer(positions, line))[np.abs(positions - 1 / 2) < 1]
    return np.all(points @ normals.T < np.square(normals).sum(axis=1) / 2, axis=1)
