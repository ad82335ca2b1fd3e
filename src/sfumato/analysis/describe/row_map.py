"""A two-dimensional map of the rows, projected from the model's feature space."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sfumato.analysis.profiles import ratio
from sfumato.analysis.scored import ScoredTable
from sfumato.analysis.suppression import LEAST_QUOTED
from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.families.base import Family
from sfumato.families.nested import Nested, Split
from sfumato.transforms.base import transformed
from sfumato.transforms.pca import principal_axes

MAP_ROWS = 2000
_MAX_AXES, _MAX_CLUSTERS = 28, 100
# The weight of the total scatter. It picks the second axis where two clusters define only one.
_TOTAL_SCATTER_WEIGHT = 0.05
_SPLIT_SCALE = 0.5  # so that the parts of a split cluster stay nearer each other than the rest


@dataclass(frozen=True)
class RowMap:
    """A sample of the rows on two axes of equal scale, which have no unit."""

    points: Array  # (sample, 2)
    membership: Array  # (sample, clusters)
    centres: Array  # (clusters, 2) the middle of each cluster's points; NaN if it has none
    counts: Array | None = None  # (sample,) the rows behind each point, if they are pooled

    def radius(self, cluster: int) -> float:
        """The distance from its centre within which nine in ten of a cluster's points lie."""
        points = self.points[self.membership.argmax(axis=1) == cluster]
        distances = np.linalg.norm(points - self.centres[cluster], axis=1)
        return float(np.quantile(distances, 0.9)) if len(points) else 0.0

    def frame(self) -> tuple[Array, Array]:
        """The lowest and highest corner of the plot, which a few outliers cannot stretch."""
        low, high = np.quantile(self.points, [0.01, 0.99], axis=0)
        reach = (high - low).max() / 4 or np.inf
        inner = np.maximum(self.points.min(axis=0), low - reach)
        outer = np.minimum(self.points.max(axis=0), high + reach)
        centres = np.vstack([self.centres, inner, outer])
        return np.nanmin(centres, axis=0), np.nanmax(centres, axis=0)


def project_rows(scored: ScoredTable, size: int, rng: np.random.Generator) -> RowMap:
    """Project `size` rows on the plane of leading principal axes that best separates the clusters.

    Only leading axes are searched: in high dimensions, some plane separates even random groups.
    """
    chosen = scored.draw(size, rng)
    space, rows = _in_model_space(scored, scored.rows.take(chosen))
    family = scored.estimator.model_.family
    leading = _principal_scores(space, rows, family.first_fit.n_clusters)
    scores = np.vstack([leading, *_split_scores(family, rows)])
    scores = np.vstack([scores, np.zeros((max(2 - len(scores), 0), len(chosen)))])
    in_cluster = scored.labels[chosen] == np.arange(scored.n_clusters)[:, None]
    points = scores.T @ _separating_plane(scores, in_cluster[in_cluster.any(axis=1)])
    points *= np.where((points**3).sum(axis=0) < 0, -1, 1)  # an eigenvector's sign is arbitrary
    centres = [
        np.median(points[mask], axis=0) if mask.any() else [np.nan] * 2 for mask in in_cluster
    ]
    return RowMap(points, scored.membership[chosen], np.array(centres))


def _principal_scores(space: Euclidean, rows: Matrix, n_clusters: int) -> Array:
    """The rows on the leading principal axes, shape (axes, rows), scaled to at most 1."""
    space = space.centred_on(rows)
    _, axes = principal_axes(space, rows, min(n_clusters + 1, _MAX_AXES), n_passes=3)
    scores = space.project(rows, axes).astype(np.float64)
    return scores / (np.abs(scores).max() or 1)


def _split_scores(family: Family, rows: Matrix) -> Iterator[Array]:
    """Further axes for each cluster that was split, on which all other rows are at 0."""
    if not isinstance(family, Nested):
        return
    for step, membership in zip(family.steps, family.stages(rows), strict=False):
        if not isinstance(step, Split):
            continue
        if len(members := np.flatnonzero(membership.argmax(axis=0) == step.cluster)) > 1:
            inside = transformed(step.transforms, (rows.source or rows).take(members))
            within = _principal_scores(step.family.space, inside, step.family.n_clusters)
            scores = np.zeros((len(within), rows.n_rows))
            scores[:, members] = _SPLIT_SCALE * within
            yield scores


def pool_points(layout: RowMap) -> RowMap:
    """An anonymous map, in which each point stands for at least `LEAST_QUOTED` neighbouring rows.

    As in a k-d tree, rows are halved along their wider axis until the parts are small. A part is
    drawn at its median, which one outlier does not move.
    """
    points, parts, waiting = layout.points, [], [np.arange(len(layout.points))]
    while waiting:
        rows = waiting.pop()
        if len(rows) >= 2 * LEAST_QUOTED:
            across = points[rows, points[rows].std(axis=0).argmax()]
            waiting += np.array_split(rows[np.argsort(across, kind="stable")], 2)
        elif len(rows) >= LEAST_QUOTED:
            parts.append(rows)
    sizes = np.bincount(layout.membership.argmax(axis=1), minlength=len(layout.centres))
    return RowMap(
        np.reshape([np.median(points[rows], axis=0) for rows in parts], (-1, 2)),
        np.reshape([layout.membership[rows].mean(axis=0) for rows in parts], (-1, len(sizes))),
        np.where(sizes[:, None] >= LEAST_QUOTED, layout.centres, np.nan),
        np.array(list(map(len, parts)), np.int64),
    )


def _separating_plane(scores: Array, in_cluster: Array) -> Array:
    """Two orthonormal directions (axes, 2), for `scores` (axes, rows) and `in_cluster` (k, rows).

    Each pair of clusters counts equally, or one distant cluster would hide all the others.
    """
    sizes = in_cluster.sum(axis=1)
    means = in_cluster @ scores.T / sizes[:, None]
    shown = means[np.argsort(-sizes, kind="stable")[:_MAX_CLUSTERS]]
    directions = (shown[:, None] - shown).reshape(-1, len(scores))
    directions = np.nan_to_num(ratio(directions, np.linalg.norm(directions, axis=1, keepdims=True)))
    between, total = directions.T @ directions / len(directions), scores @ scores.T
    _, vectors = np.linalg.eigh(between + _TOTAL_SCATTER_WEIGHT * total / (total.trace() or 1))
    return vectors[:, :-3:-1]


def _in_model_space(scored: ScoredTable, rows: Matrix) -> tuple[Euclidean, Matrix]:
    """The space in which the model measures distances, and `rows` transformed into it."""
    if not scored.fitted_on_table:
        return Euclidean.of(scored.columns.features), rows
    model = scored.estimator.model_
    return model.family.space, model.apply_transforms(rows)
