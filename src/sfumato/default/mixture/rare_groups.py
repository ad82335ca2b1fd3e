"""Find distinct groups that are too rare to affect the PCA or to seed a restart.

The search misses such a group, and uses the spare cluster to cut another one in two. So if two
clusters could be merged, the worst-fitting rows are searched for a compact group to take the place.
"""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.default.mixture.gaussian import run_em_from
from sfumato.default.sample import Sample
from sfumato.families.gaussian import SphericalGaussian
from sfumato.optimize.ward import distances_between
from sfumato.transforms.projection import Projection

# Two clusters that could be merged.
_MIN_BETWEEN_FRACTION = 0.72  # of the variance along their axis; a halved Gaussian gives 2 / pi
_MAX_UNIQUE_FRACTION = 0.7  # of that variance
_TINY_CLUSTER = 0.1  # as a fraction of the mean cluster size

# A rare group.
_MAX_GROUPS = 5
_N_CANDIDATE_ROWS = 100
_MIN_ROWS_IN_SAMPLE = 3
_MIN_ROWS_IN_TABLE = 30  # fewer are outliers, which get no cluster
_MAX_GROUP_FRACTION = 0.01  # of the rows
_GROUP_ITER = 4
_MIN_SEPARATION = 5.5  # standard deviations between the group and the other rows
# Hardly any row may lie between these fractions of the way to the group.
_MARGIN_START = 0.5
_MARGIN_END = 0.7


def add_rare_groups(
    sample: Sample, projection: Projection, mixture: SphericalGaussian, n_table_rows: int
) -> tuple[Projection, SphericalGaussian] | None:
    """Give each rare group an axis and a cluster, while clusters can be freed. None if none is."""
    is_rare, result = np.zeros(mixture.n_clusters, bool), None
    for _ in range(min(mixture.n_clusters - 1, _MAX_GROUPS)):
        labels = mixture.distances(projection(sample.rows))[0].argmin(axis=0)
        pair = _mergeable_pair(sample, projection, labels, mixture.prototypes[0], is_rare)
        if pair is None:
            break
        kept, freed = pair
        merged = np.where(labels == freed, kept, labels)
        if not (fit := _add_group(sample, projection, mixture, merged, freed, n_table_rows)):
            break
        projection, mixture = result = fit
        is_rare[freed] = True
    return result


def _mergeable_pair(
    sample: Sample, projection: Projection, labels: Array, prototypes: Array, is_rare: Array
) -> tuple[int, int] | None:
    """A cluster to keep and a neighbour to merge into it, among those that are not rare groups.

    They can be merged if one is tiny, if they are no further apart than two halves of a Gaussian,
    or if only the unique variance of discrete columns separates them.
    """
    distances = distances_between(prototypes, prototypes, np.ones(prototypes.shape[1]))
    np.fill_diagonal(distances, np.inf)
    distances[:, is_rare] = np.inf
    sizes, nearest = np.bincount(labels, minlength=len(distances)), distances.argmin(axis=1)
    eligible = np.flatnonzero(~is_rare)
    tiny = min(_MAX_GROUP_FRACTION, _TINY_CLUSTER / len(sizes))
    if sizes[smallest := eligible[sizes[eligible].argmin()]] <= tiny * len(labels):
        return int(nearest[smallest]), int(smallest)
    axes = (prototypes - prototypes[nearest]) @ projection.axes
    scores, unique = sample.space.project(sample.rows, axes), sample.unique_variance(axes)
    between = np.ones(len(axes))
    for cluster, other in zip(eligible, nearest[eligible], strict=True):
        sides = scores[cluster, labels == cluster], scores[cluster, labels == other]
        total = np.concatenate(sides).var() + 1e-30
        within = np.average([side.var() for side in sides], weights=sizes[[cluster, other]])
        between[cluster] = (1 - within / total) * (unique[cluster] < _MAX_UNIQUE_FRACTION * total)
    weakest = int(between.argmin())
    return (int(nearest[weakest]), weakest) if between[weakest] < _MIN_BETWEEN_FRACTION else None


def _add_group(
    sample: Sample,
    projection: Projection,
    mixture: SphericalGaussian,
    labels: Array,
    freed: int,
    n_table_rows: int,
) -> tuple[Projection, SphericalGaussian] | None:
    """Look for a rare group, and refit with it as the cluster `freed`. None if there is none."""
    features, rows = sample.space.features, sample.rows
    one_hot = (labels == np.arange(mixture.n_clusters)[:, None]).astype(rows.dtype)
    sizes = np.maximum(one_hot.sum(axis=1), 1)
    means = sample.space.combine(rows, one_hot) / sizes[:, None]
    metrics = [sample.space.weights]
    if sample.profile.weigh_columns:
        # ReliefF never saw the group, and may have shrunk its columns. So try standardised ones.
        within = features.by_column(features.variance - sizes @ means**2 / rows.n_rows)
        within = np.maximum(within, features.by_column(features.variance) / 100) + 1e-30
        metrics.append(1 / features.by_feature(within))
    means = (means + features.mean).astype(rows.dtype)
    min_rows = max(_MIN_ROWS_IN_SAMPLE, _MIN_ROWS_IN_TABLE * rows.n_rows / n_table_rows)
    for weights in metrics:
        candidate = _find_group(replace(sample.space, weights=weights), rows, labels, means)
        if candidate and len(candidate[1]) >= min_rows:
            break
    else:
        return None
    axis, group = candidate
    labels[group] = freed
    axis *= np.sqrt(mixture.shares[0] @ mixture.variances[0])
    wider = Projection(projection.space, np.vstack([projection.axes, axis], dtype=rows.dtype))
    group_norm = float(np.median(np.linalg.norm(wider(rows).values[group], axis=1)))
    wider = replace(wider, radius=projection.radius and max(projection.radius, group_norm))
    mixture = replace(mixture, space=Euclidean.plain(wider.width), n_axes=wider.width)
    init = labels == np.arange(mixture.n_clusters)[:, None]
    return wider, run_em_from(mixture, wider(rows), init[None] + 1e-9, max_iter=3).family


def _find_group(
    space: Euclidean, rows: Matrix, labels: Array, means: Array
) -> tuple[Array, Array] | None:
    """Grow a group from the badly fitting rows whose residuals are most alike.

    Returns the axis towards the group, along which other rows have a standard deviation of 1, and
    the group's rows. None if the group is not both small and well separated.
    """
    distances = space.distances(rows, means)[labels, np.arange(rows.n_rows)]

    def residuals_of(positions: Array) -> Array:
        return space.as_points(rows.take(positions)) - means[labels[positions]]

    worst = np.argsort(-distances)[:_N_CANDIDATE_ROWS]
    residuals = residuals_of(worst)
    similarity = residuals * space.weights @ residuals.T
    np.fill_diagonal(similarity, -np.inf)
    seed = np.argmax(np.sort(similarity, axis=1)[:, 1 - _MIN_ROWS_IN_SAMPLE])
    group = worst[[seed, *np.argsort(similarity[seed])[1 - _MIN_ROWS_IN_SAMPLE :]]]
    for _ in range(_GROUP_ITER):
        residuals, size = residuals_of(group), len(group)
        axis = (residuals.mean(axis=0) * space.weights).astype(rows.dtype)
        scores = space.project(rows, axis[None])[0]
        scores -= ((means - space.features.mean) @ axis)[labels]
        # Leave each row out of the axis, or any few rows of a wide table would stand out.
        scores[group] = (size * scores[group] - np.square(residuals) @ space.weights) / (size - 1)
        distance = np.median(scores[group])
        group = np.flatnonzero(scores > _MARGIN_END * distance)
        is_rare = _MIN_ROWS_IN_SAMPLE <= len(group) <= _MAX_GROUP_FRACTION * rows.n_rows
        if distance <= 0 or not is_rare:
            return None
    std = np.delete(scores, group).std() + 1e-6 * distance
    n_in_margin = np.sum(scores > _MARGIN_START * distance) - len(group)
    is_separated = distance > _MIN_SEPARATION * std and 2 * n_in_margin <= len(group)
    return (axis / std, group) if is_separated else None
