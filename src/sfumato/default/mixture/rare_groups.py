"""Find distinct groups that are too rare to affect the PCA or to seed a restart.

The search misses such a group, and uses the spare cluster to cut another one in two. This is mended
by a split-and-merge move: the two halves are joined, and the group takes the cluster that is freed.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.default.mixture.candidate import Candidate, Start, run_em_from
from sfumato.default.sample import ROUNDING, Sample
from sfumato.families.gaussian import SphericalGaussian
from sfumato.optimize.ward import distances_between
from sfumato.transforms.projection import CLIPPED_SHARE, Projection

# Of the variance along the axis between two clusters, a halved Gaussian has 2 / pi between them.
_MAX_BETWEEN_FRACTION = 0.72
_MIN_ROWS_IN_TABLE = 20  # fewer are outliers, which get no cluster
_MIN_ROWS_IN_SAMPLE = 3  # two rows can be alike by chance
_MIN_SEPARATION = 5.5  # standard deviations; no row of a normal sample lies as far out
_GROUP_EDGE = 0.7  # of the way to the group: its rows lie beyond, and hardly any from halfway on
_N_CANDIDATE_ROWS = 100  # they are made dense, and compared in pairs
_GROWTH_STEPS = 4  # the first few rows give a rough axis, which settles at once


def add_rare_groups(sample: Sample, model: Candidate, n_table_rows: int) -> Candidate | None:
    """Give each rare group an axis and a cluster, while clusters can be freed. None if none is."""
    k, result = model.mixture.n_clusters, None
    min_rows = max(_MIN_ROWS_IN_SAMPLE, _MIN_ROWS_IN_TABLE * sample.rows.n_rows / n_table_rows)
    if sample.init_centres is not None or min_rows > CLIPPED_SHARE * sample.rows.n_rows:
        return None
    labels = model.distances(sample.rows).argmin(axis=0)
    is_rare = np.zeros(k, bool)
    while pair := _mergeable_pair(sample, model, labels, is_rare):
        kept, freed = pair
        labels = np.where(labels == freed, kept, labels)
        if not (found := _rare_group(sample, labels, k, min_rows)):
            break
        axis, group = found
        labels[group], is_rare[freed] = freed, True
        model = result = _with_axis(sample, model, axis, labels, group)
        labels = model.distances(sample.rows).argmin(axis=0)
    return result


def _mergeable_pair(
    sample: Sample, model: Candidate, labels: Array, is_rare: Array
) -> tuple[int, int] | None:
    """A cluster to keep and a neighbour to merge into it, among those that are not rare groups.

    They are no further apart than two halves of a Gaussian, apart from the unique variance of
    discrete columns, which splits any rows.
    """
    (projection,), (prototypes,) = model.transforms, model.mixture.prototypes
    assert isinstance(projection, Projection)
    sizes = np.bincount(labels, minlength=len(prototypes))
    if len(eligible := np.flatnonzero(~is_rare)) < 2:
        return None
    distances = distances_between(prototypes, prototypes, np.ones(prototypes.shape[1]))
    np.fill_diagonal(distances, np.inf)
    distances[:, is_rare] = np.inf
    nearest = distances.argmin(axis=1)
    axes = (prototypes - prototypes[nearest]) @ projection.axes
    scores, unique = sample.space.project(sample.rows, axes), sample.unique_variance(axes)
    between = np.where(is_rare, 1.0, 0.0)
    for cluster, other in zip(eligible, nearest[eligible], strict=True):
        if min(sizes[[cluster, other]]) > 1:
            sides = scores[cluster, labels == cluster], scores[cluster, labels == other]
            total = np.concatenate(sides).var() + 1e-30
            within = np.average([side.var() for side in sides], weights=sizes[[cluster, other]])
            between[cluster] = 1 - (within + unique[cluster]) / total
    weakest = int(between.argmin())
    return (int(nearest[weakest]), weakest) if between[weakest] < _MAX_BETWEEN_FRACTION else None


def _rare_group(
    sample: Sample, labels: Array, n_clusters: int, min_rows: float
) -> tuple[Array, Array] | None:
    """The axis towards a rare group and the positions of its rows, or None."""
    features, rows = sample.space.features, sample.rows
    one_hot = (labels == np.arange(n_clusters)[:, None]).astype(rows.dtype)
    sizes = np.maximum(one_hot.sum(axis=1), 1)
    means = sample.space.combine(rows, one_hot) / sizes[:, None]
    metrics = [sample.space.weights]
    if sample.profile.weigh_columns:
        # ReliefF never saw the group, and may have shrunk its columns. So try standardised ones.
        total = features.by_column(features.variance)
        within = np.maximum(total - features.by_column(sizes @ means**2) / rows.n_rows, 0)
        metrics.append(
            1 / (features.by_feature(within + ROUNDING * total) + sample.rounding + 1e-30)
        )
    means = (means + features.mean).astype(rows.dtype)
    for weights in metrics:
        found = _grow_group(sample, replace(sample.space, weights=weights), labels, means)
        if found and len(found[1]) >= min_rows:
            return found
    return None


def _grow_group(
    sample: Sample, space: Euclidean, labels: Array, means: Array
) -> tuple[Array, Array] | None:
    """Grow a group from the badly fitting rows whose residuals are most alike.

    Returns the axis towards the group, along which other rows have a standard deviation of 1, and
    the group's rows. None if the group is not both small and well separated.
    """
    rows = sample.rows
    distances = space.distances(rows, means)[labels, np.arange(rows.n_rows)]
    max_rows = int(CLIPPED_SHARE * rows.n_rows)  # a larger group escapes the clipping of norms

    def residuals_of(positions: Array) -> Array:
        return space.as_points(rows.take(positions)) - means[labels[positions]]

    worst = np.argsort(-distances)[: min(max_rows, _N_CANDIDATE_ROWS)]
    residuals = residuals_of(worst)
    similarity = residuals * space.weights @ residuals.T
    np.fill_diagonal(similarity, -np.inf)
    seed = np.argmax(np.sort(similarity, axis=1)[:, 1 - _MIN_ROWS_IN_SAMPLE])
    group = worst[[seed, *np.argsort(similarity[seed])[1 - _MIN_ROWS_IN_SAMPLE :]]]
    for _ in range(_GROWTH_STEPS):
        residuals, size = residuals_of(group), len(group)
        axis = (residuals.mean(axis=0) * space.weights).astype(rows.dtype)
        scores = space.project(rows, axis[None])[0]
        scores -= ((means - space.features.mean) @ axis)[labels]
        # Leave each row out of the axis, or any few rows of a wide table would stand out.
        scores[group] = (size * scores[group] - np.square(residuals) @ space.weights) / (size - 1)
        distance = np.median(scores[group])
        group = np.flatnonzero(scores > _GROUP_EDGE * distance)
        is_rare = max(len(group), rows.row_weights[group].sum()) <= max_rows
        if distance <= 0 or len(group) < _MIN_ROWS_IN_SAMPLE or not is_rare:
            return None
    # Rows that lie further from the axis than any of the group's may be another group.
    from_axis = distances - scores**2 / (residuals.mean(axis=0) @ axis)
    is_on_the_way = (from_axis <= from_axis[group].max()) & (scores <= _GROUP_EDGE * distance)
    if not is_on_the_way.any():
        return None
    # Rounding error sets a floor, or any rows that share one rare answer would be a group.
    variance = scores[is_on_the_way].var() + sample.rounding_covariance(axis[None]).item()
    std = np.sqrt(variance) + 1e-9 * distance
    # In a long tail, rows grow commoner towards the centre. On the way to a group they are scarce.
    is_in_margin = is_on_the_way & (scores > distance / 2)
    is_separated = distance > _MIN_SEPARATION * std and 2 * is_in_margin.sum() <= len(group)
    return (axis / std, group) if is_separated else None


def _with_axis(
    sample: Sample, model: Candidate, axis: Array, labels: Array, group: Array
) -> Candidate:
    """The model refitted from `labels`, with one more axis, and room for the `group` along it."""
    (projection,), mixture, rows = model.transforms, model.mixture, sample.rows
    assert isinstance(projection, Projection) and isinstance(mixture, SphericalGaussian)
    axis = axis * np.sqrt(mixture.shares[0] @ mixture.variances[0])
    wider = Projection(projection.space, np.vstack([projection.axes, axis], dtype=rows.dtype))
    group_norm = float(np.median(np.linalg.norm(wider(rows).values[group], axis=1)))
    wider = replace(wider, radius=projection.radius and max(projection.radius, group_norm))
    mixture = replace(mixture, space=Euclidean.plain(wider.width), n_axes=wider.width)
    init = (labels == np.arange(mixture.n_clusters)[:, None]) + 1e-9
    mixture = run_em_from(mixture, wider(rows), init[None], max_iter=2).family
    return Candidate(
        (wider,), mixture, partial(_refit, wider, mixture), starts_from_embedding=False
    )


def _refit(projection: Projection, mixture: SphericalGaussian, start: Start) -> Candidate:
    """Continue from the `mixture`, since a half may hold too few rows of a group to find it."""
    rows = projection(start.sample.rows)
    refitted = run_em_from(mixture, rows, mixture.memberships(rows)[None] + 1e-9).family
    return Candidate((projection,), refitted, partial(_refit, projection, refitted))
