"""Valleys in the density between clusters, which make groups distinct.

The table and its null tables are clustered alike, so the test allows for the search.
"""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.default.sample import Sample
from sfumato.selection.agglomeration import Mixtures, Tables
from sfumato.selection.structure_test.constant_sum import Parts
from sfumato.selection.structure_test.copula_null import copula_null
from sfumato.selection.structure_test.monte_carlo import monte_carlo_p_value
from sfumato.transforms.projection import Projection

_MAX_ROWS = 2000  # enough for a valley between classes that overlap by 5%
_MIN_OBSERVED = 0.7  # of the median row's cells; a row with fewer is placed too roughly
_MIN_ROWS_PER_AXIS = 10  # with fewer, any clusters can be parted
_NUMBERS = 8, 5, 3, 2  # of clusters; one valley is enough, so larger numbers add little
_FEW_AXES = 3  # they leave less room for chance than all do
_BANDWIDTH = 0.15  # of the Gaussian kernel, as a fraction of the distance between the centres


def valley_p_value(
    sample: Sample, axes: Array, sums: list[Parts], rng: np.random.Generator
) -> float:
    """The p-value of the deepest valleys, under the null model of one cloud."""
    rows = sample.first_rows(_MAX_ROWS)
    axes = sample.shrink_unique_variance(axes[: max(rows.n_rows // _MIN_ROWS_PER_AXIS, 2)], rows)
    rows, projection = sample.centring.jitter_ratings(rows, rng), Projection(sample.space, axes)
    kept = np.arange(rows.n_rows)
    if (answered := projection(rows).answered) is not None:
        kept = kept[answered >= _MIN_OBSERVED * np.median(answered)]
    rows, sums = rows.take(kept), [parts.take(kept) for parts in sums]
    points = projection(rows).values
    clipped = replace(projection, radius=sample.profile.radius(points))
    draw_table = copula_null(projection, rows, sums, rng)
    floor = sample.rounding_covariance(axes)  # or a cluster could be one answer
    stds = points.std(axis=0)[:, None] + 1e-30

    def depths(tables: list[Array]) -> Array:
        stacked = np.array([clipped.clip_norms(table.T) for table in tables])
        # A strong trend can hide groups that differ along weaker axes, so those are stretched.
        views = stacked[:, :_FEW_AXES], stacked / np.sqrt(stds), stacked / stds
        return np.hstack([_valley_depths(stacked, view, floor) for view in views])

    (observed,) = depths([points])
    observed[observed <= 0] = -np.inf  # heavy tails differ from the null too, but have no valley
    return monte_carlo_p_value(observed, lambda count: depths([draw_table() for _ in range(count)]))


def _valley_depths(points: Array, view: Array, floor: Array) -> Array:
    """For each k-means clustering of `view`: the deepest valley, and all its valleys pooled.

    Both `points` and their `view` are (tables, rank, rows). A depth compares the density half way
    between two centres with the geometric mean of that at the centres, which in a normal or a
    uniform cloud is no higher. Square roots give all counts the same variance.
    """
    tables, viewed, depths = Tables(points, floor), Tables(view, None), []
    seeds = viewed.points[..., : 2 * _NUMBERS[0]].swapaxes(1, 2)  # the rows are in random order
    for clusters in viewed.agglomerate(seeds, range(2, _NUMBERS[0] + 1)):
        if clusters.shares.shape[1] in _NUMBERS:
            mixtures = tables.fit(clusters.responsibilities(viewed.points))
            first, middle, second = _counts_between_centres(mixtures, tables.points)
            peaks = np.sqrt(first * second)
            depths.append(np.max(np.sqrt(peaks) - np.sqrt(middle), axis=1))
            depths.append(np.sqrt(peaks.sum(axis=1)) - np.sqrt(middle.sum(axis=1)))
    return np.transpose(depths)


def _counts_between_centres(mixtures: Mixtures, points: Array) -> list[Array]:
    """Kernel counts (tables, clusters): at a centre, half way to the nearest one, and at that."""
    distances, is_empty = mixtures.distances(), mixtures.shares * points.shape[2] < 1 / 2
    distances[(distances < 1e-6) | is_empty[:, None] | is_empty[..., None]] = np.inf
    partners = np.arange(len(points))[:, None], distances.argmin(axis=2)
    slopes = (mixtures.slopes[partners] - mixtures.slopes) / distances.min(axis=2)[..., None]
    # Along the discriminant direction, with the two centres at 0 and 1.
    positions = slopes @ points - np.sum(slopes * mixtures.centres, axis=2, keepdims=True)
    resp = mixtures.responsibilities(points)
    in_pair = (resp + resp[partners]) * slopes.any(axis=2, keepdims=True)
    squares = (np.square((positions - place) / _BANDWIDTH) for place in (0, 1 / 2, 1))
    return [np.sum(np.exp(-square / 2) * in_pair, axis=2) + 1 / 2 for square in squares]
