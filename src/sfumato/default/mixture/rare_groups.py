"""A clear group that is too rare to shape the axes or to draw a start of the search.

The search then spends the cluster that the group should have had on cutting another in two. So
where a cut parts nothing, the rows that fit worst are searched for a group that lies together.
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

_MERE_CUT = 0.72  # of the variance along a cut lies between its sides; 2 / pi in a normal cloud
_MOSTLY_LONE = 0.7
_CANDIDATES, _LEAST_ROWS, _MOST_SHARE = 100, 3, 0.01
_LEAST_IN_TABLE = 30  # rows; fewer are outliers, which get no cluster
_TINY = 0.1  # of an even share
_MOST_GROUPS, _ROUNDS = 5, 4
_CLEAR = 5.5  # standard deviations between the group and the other rows
_GAP = 0.5, 0.7  # parts of the way to the group, between which hardly a row lies


def with_rare_groups(
    sample: Sample, projection: Projection, family: SphericalGaussian, n_rows: int
) -> tuple[Projection, SphericalGaussian] | None:
    """An axis and a cluster for each such group, while there is room; None if there is none."""
    spared, best = np.zeros(family.n_clusters, bool), None
    for _ in range(min(family.n_clusters - 1, _MOST_GROUPS)):
        labels = family.distances(projection(sample.rows))[0].argmin(axis=0)
        if (pair := _mere_cut(sample, projection, labels, family.prototypes[0], spared)) is None:
            break
        kept, freed = pair
        joined = np.where(labels == freed, kept, labels)
        if not (found := _given_to_a_group(sample, projection, family, joined, freed, n_rows)):
            break
        projection, family = best = found
        spared[freed] = True
    return best


def _given_to_a_group(
    sample: Sample,
    projection: Projection,
    family: SphericalGaussian,
    labels: Array,
    freed: int,
    n_rows: int,
) -> tuple[Projection, SphericalGaussian] | None:
    features, rows = sample.space.features, sample.rows
    members = (labels == np.arange(family.n_clusters)[:, None]).astype(rows.dtype)
    sizes = np.maximum(members.sum(axis=1), 1)
    means = sample.space.combine(rows, members) / sizes[:, None]
    # The column weights know nothing of the group, and may have faded its columns.
    within = features.by_column(features.variance - sizes @ means**2 / rows.n_rows)
    even = 1 / features.by_feature(
        np.maximum(within, features.by_column(features.variance) / 100) + 1e-30
    )
    means = (means + features.mean).astype(rows.dtype)
    least = max(_LEAST_ROWS, _LEAST_IN_TABLE * rows.n_rows / n_rows)
    for weights in (sample.space.weights, even)[: 1 if sample.is_sparse else 2]:
        found = _group(replace(sample.space, weights=weights), rows, labels, means)
        if found and len(found[1]) >= least:
            break
    else:
        return None
    axis, group = found
    labels[group] = freed
    axis *= np.sqrt(family.shares[0] @ family.variances[0])
    wider = Projection(projection.space, np.vstack([projection.axes, axis], dtype=rows.dtype))
    reach = float(np.median(np.linalg.norm(wider(sample.rows).values[group], axis=1)))
    wider = replace(wider, radius=projection.radius and max(projection.radius, reach))
    family = replace(family, space=Euclidean.plain(wider.width), n_axes=wider.width)
    view = labels == np.arange(family.n_clusters)[:, None]
    return wider, run_em_from(family, wider(sample.rows), view[None] + 1e-9, steps=3).family


def _mere_cut(
    sample: Sample, projection: Projection, labels: Array, prototypes: Array, spared: Array
) -> tuple[int, int] | None:
    """Two neighbouring clusters that could be one.

    That is so if one is tiny, if no dip lies between them, or if only lone columns make the dip.
    """
    apart = distances_between(prototypes, prototypes, np.ones(prototypes.shape[1]))
    np.fill_diagonal(apart, np.inf)
    apart[:, spared] = np.inf
    sizes, nearest = np.bincount(labels, minlength=len(apart)), apart.argmin(axis=1)
    free, tiny = np.flatnonzero(~spared), min(_MOST_SHARE, _TINY / len(sizes))
    if sizes[smallest := free[sizes[free].argmin()]] <= tiny * len(labels):
        return int(nearest[smallest]), int(smallest)
    axes = (prototypes - prototypes[nearest]) @ projection.axes
    along, lone = sample.space.project(sample.rows, axes), sample.lone_variance(axes)
    clarity = np.ones(len(axes))
    for own, other in zip(free, nearest[free], strict=True):
        sides = along[own, labels == own], along[own, labels == other]
        total = np.concatenate(sides).var() + 1e-30
        within = np.average([side.var() for side in sides], weights=sizes[[own, other]])
        clarity[own] = (1 - within / total) * (lone[own] < _MOSTLY_LONE * total)
    faintest = int(clarity.argmin())
    return (int(nearest[faintest]), faintest) if clarity[faintest] < _MERE_CUT else None


def _group(
    space: Euclidean, rows: Matrix, labels: Array, means: Array
) -> tuple[Array, Array] | None:
    """The axis towards a group, along which other rows have a spread of 1, and its rows."""
    misfit = space.distances(rows, means)[labels, np.arange(rows.n_rows)]

    def offsets(positions: Array) -> Array:
        return space.locate(rows.take(positions)) - means[labels[positions]]

    worst = np.argsort(-misfit)[:_CANDIDATES]
    alike = (own := offsets(worst)) * space.weights @ own.T
    np.fill_diagonal(alike, -np.inf)
    seed = np.argmax(np.sort(alike, axis=1)[:, 1 - _LEAST_ROWS])
    group = worst[[seed, *np.argsort(alike[seed])[1 - _LEAST_ROWS :]]]
    for _ in range(_ROUNDS):
        own = offsets(group)
        axis = (own.mean(axis=0) * space.weights).astype(rows.dtype)
        along = space.project(rows, axis[None])[0]
        along -= ((means - space.features.mean) @ axis)[labels]
        # Without a row's own part in the axis, or any few rows of a wide table would stand out.
        along[group] = (len(own) * along[group] - np.square(own) @ space.weights) / (len(own) - 1)
        distance = np.median(along[group])
        group = np.flatnonzero(along > _GAP[1] * distance)
        if distance <= 0 or not _LEAST_ROWS <= len(group) <= _MOST_SHARE * rows.n_rows:
            return None
    spread = np.delete(along, group).std() + 1e-6 * distance
    n_between = np.sum(along > _GAP[0] * distance) - len(group)
    is_clear = distance > _CLEAR * spread and 2 * n_between <= len(group)
    return (axis / spread, group) if is_clear else None
