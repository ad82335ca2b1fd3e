"""Count many well-separated clusters, by the gap in Ward's dendrogram.

Scoring every number up to several hundred would take far longer than a fit. So the rows are cut
once into small cells, which are merged in the order of Ward's costs. If the clusters are well
separated, the cost jumps when the last of them is whole.
"""

import numpy as np
from scipy.sparse import csc_array

from sfumato.arrays import Array
from sfumato.default.sample import Sample
from sfumato.optimize.ward import farthest_first, ward_merges

MAX_CELLS = 1200  # the time grows with their square; enough to count 900 clusters
_ROWS_PER_CELL = 8  # few enough that a cell seldom spans two clusters
_WINDOW = 1.1  # costs are compared at k over and times this, since the smallest clusters blur a gap
_MIN_JUMP = 2.5  # across the window; real tables without a gap seldom reach 2
_N_PROBES = 64  # rows that are compared with all others
_MIN_CROWDING = 1.5  # one normal cloud gives at most about 1.2, in any number of dimensions


def has_small_crowds(sample: Sample, n_clusters: int) -> bool:
    """Whether distances from a typical row level off within a share of 1 / `n_clusters` of rows.

    That is a sign of more clusters. Hundreds of them look like one cloud to a mixture of a few.
    """
    rows = sample.rows
    squares = np.sort(sample.space.pairwise(rows, sample.first_rows(_N_PROBES)), axis=1)
    ranks = np.minimum([2, rows.n_rows // n_clusters, rows.n_rows // 2], rows.n_rows - 1)
    near, edge, middle = np.sqrt(np.median(squares[:, ranks], axis=0))
    return bool(edge - near > _MIN_CROWDING * (middle - edge))


def clusters_at_gap(points: Array, step: float, min_clusters: int) -> Array | None:
    """The labels of `points` (rows, rank) at the widest gap, or None if there is no gap.

    `step` is the squared distance between neighbouring values of a discrete column. Clusters that
    are no further apart make no gap, or each pattern of answers would be one.
    """
    n_cells = min(len(points) // _ROWS_PER_CELL, MAX_CELLS)
    if n_cells <= 2 * min_clusters:
        return None
    cells = _kmeans_step(points, _nearest(points, points[farthest_first(points, n_cells)]))
    merges = list(ward_merges(*_centres(points, cells), np.ones(points.shape[1])))
    costs = np.zeros(2 * n_cells)  # of the merge that starts from k clusters
    costs[2 : len(merges) + 2] = [cost for _, _, cost in reversed(merges)]

    # The first merges join single rows, whose costs say little.
    numbers = np.arange(min_clusters, 3 * n_cells // 4)
    floor = step * len(points) / numbers / 2 + 1e-30
    fewer, more = (numbers / _WINDOW).round().astype(int), (numbers * _WINDOW).round().astype(int)
    is_gap = costs[fewer] > _MIN_JUMP * np.maximum(costs[more], floor)
    if not is_gap.any():
        return None
    k = numbers[np.argmax(is_gap * costs[numbers] / np.maximum(costs[numbers + 1], floor))]
    cluster_of_cell = np.arange(len(merges) + 1)
    for kept, freed, _ in merges[: max(len(cluster_of_cell) - k, 0)]:
        cluster_of_cell[cluster_of_cell == freed] = kept
    return _kmeans_step(points, np.unique(cluster_of_cell, return_inverse=True)[1][cells])


def _kmeans_step(points: Array, labels: Array) -> Array:
    return _nearest(points, _centres(points, labels)[0])


def _nearest(points: Array, centres: Array) -> Array:
    """Labels by the nearest centre, numbered without those that get no row."""
    closeness = points @ centres.T
    closeness -= np.square(centres).sum(axis=1) / 2
    return np.unique(closeness.argmax(axis=1), return_inverse=True)[1]


def _centres(points: Array, labels: Array) -> tuple[Array, Array]:
    """The clusters' means and sizes."""
    sizes = np.bincount(labels).astype(points.dtype)
    one_hot = csc_array((np.ones(len(labels), points.dtype), labels, np.arange(len(labels) + 1)))
    return one_hot @ points / sizes[:, None], sizes
