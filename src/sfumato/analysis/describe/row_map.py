"""A flat map of the rows, as the model sees them."""

from dataclasses import dataclass

import numpy as np

from sfumato.analysis.profiles import LEAST_QUOTED, ratio
from sfumato.analysis.scored import Scored
from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.transforms.pca import principal_axes

MAP_ROWS = 2000
_MOST_AXES, _MOST_CLUSTERS = 28, 100
_SPREAD_SHARE = 0.05  # lets plain spread pick the second direction when two clusters need one


@dataclass(frozen=True)
class RowMap:
    """A sample of the rows on two axes of equal scale, which have no unit."""

    points: Array  # (sample, 2)
    membership: Array  # (sample, clusters)
    centres: Array  # (clusters, 2) the middle of each cluster's points; NaN if it has none
    counts: Array | None = None  # (sample,) the rows behind each point, if they are pooled

    def radius(self, cluster: int) -> float:
        """The distance from its centre within which nine in ten of a cluster's points lie."""
        own = self.points[self.membership.argmax(axis=1) == cluster]
        distances = np.linalg.norm(own - self.centres[cluster], axis=1)
        return float(np.quantile(distances, 0.9)) if len(own) else 0.0

    def frame(self) -> tuple[Array, Array]:
        """The lowest and highest corner of a view that a few far rows cannot blow up."""
        low, high = np.quantile(self.points, [0.01, 0.99], axis=0)
        reach = (high - low).max() / 4 or np.inf
        inner = np.maximum(self.points.min(axis=0), low - reach)
        outer = np.minimum(self.points.max(axis=0), high + reach)
        centres = np.vstack([self.centres, inner, outer])
        return np.nanmin(centres, axis=0), np.nanmax(centres, axis=0)


def lay_out(scored: Scored, size: int, rng: np.random.Generator) -> RowMap:
    """Among the leading principal axes, the plane that spreads the clusters most.

    Searching all directions would find a gap between any two groups of wide rows, even of noise.
    """
    chosen = scored.draw(size, rng)
    space, rows = _in_model_space(scored, scored.rows.take(chosen))
    space = space.centred_on(rows)
    _, axes = principal_axes(space, rows, min(scored.n_clusters + 1, _MOST_AXES), n_passes=3)
    scores = space.project(rows, axes).astype(np.float64)
    scores = np.vstack([scores, np.zeros((max(2 - len(scores), 0), len(chosen)))])
    scores /= np.abs(scores).max() or 1
    members = scored.labels[chosen] == np.arange(scored.n_clusters)[:, None]
    points = scores.T @ _clearest_plane(scores, members[members.any(axis=1)])
    points *= np.where((points**3).sum(axis=0) < 0, -1, 1)  # an eigenvector's sign is arbitrary
    centres = [np.median(points[own], axis=0) if own.any() else [np.nan] * 2 for own in members]
    return RowMap(points, scored.membership[chosen], np.array(centres))


def pooled(layout: RowMap) -> RowMap:
    """Each point stands for at least `LEAST_QUOTED` neighbours, so that none is a person.

    Rows are halved across their longer extent until the parts are small. A part stands at its
    median, which one far row does not move.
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


def _clearest_plane(scores: Array, members: Array) -> Array:
    """Two orthonormal directions (axes, 2), for `scores` (axes, rows) and `members` (k, rows).

    Each pair of clusters has the same say, or one far cluster would hide all the others.
    """
    sizes = members.sum(axis=1)
    means = members @ scores.T / sizes[:, None]
    shown = means[np.argsort(-sizes, kind="stable")[:_MOST_CLUSTERS]]
    gaps = (shown[:, None] - shown).reshape(-1, len(scores))
    gaps = np.nan_to_num(ratio(gaps, np.linalg.norm(gaps, axis=1, keepdims=True)))
    between, spread = gaps.T @ gaps / len(gaps), scores @ scores.T
    return np.linalg.eigh(between + _SPREAD_SHARE * spread / (spread.trace() or 1))[1][:, :-3:-1]


def _in_model_space(scored: Scored, rows: Matrix) -> tuple[Euclidean, Matrix]:
    if not scored.has_table_model:
        return Euclidean.of(scored.columns.features), rows
    model = scored.estimator.model_
    return model.family.space, model.place(rows)
