"""Whether rows are blends of the clusters, as admixed people and documents of several topics are.

A blend x of the centres a and b makes (x - a)·(x - b) negative. A group that merely has other
frequencies leaves it at 0 or above, however many groups share a cluster. This is the f3 test of
population genetics, for one row at a time.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from sfumato.analysis.scored import Scored
from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.blocks.sparse import Sparse
from sfumato.columns.codebook import Kind
from sfumato.columns.description import Columns
from sfumato.transforms.pca import principal_axes

LOOKS_MIXED = (
    "The structure is real, but some rows look mixed: they lie along lines between the clusters. "
    "A membership says which cluster is likeliest, not how much of a row comes from each. For "
    "proportions, use --method admixture (Admixture in Python)."
)
_LEAST_COLUMNS = 50  # fewer cannot place a row on a line
_ROWS, _CHECKED = (400, 1500, 2**25), (8, 32, 2**19)  # the fewest, the most, and cells
_LEAST_MEMBERS, _MOST_CLUSTERS, _FURTHER_AXES = 4, 16, 8
_RUNS_OF_COLUMNS, _HALVINGS = 128, 4
_DEPTH, _DEPTH_IN_FULL = 0.1, 0.075  # a row in the middle of a line reaches 0.25
_ERRORS = 2  # standard errors between a blend and either end
_LEAST_ANSWERED = 0.1
_LEAST_SHARE, _LEAST_BLENDS = 0.04, 6


class _Placed(NamedTuple):
    points: Array  # (rows, axes)
    noise: Array  # (axes, axes) the covariance of a usual row's error
    noisiness: Array  # (rows,) each row's multiple of that

    def neighbour(self, row: int) -> int:
        distances = np.sum((self.points - self.points[row]) ** 2, axis=1)
        distances[row] = np.inf
        return int(distances.argmin())


class _Half(NamedTuple):
    """Rows, each stretched by its size: a short document lies nearer to the origin, and a row
    with gaps nearer to the mean."""

    rows: Matrix
    labels: Array
    sizes: Array
    are_counts: bool

    def points(self, space: Euclidean, positions: Array) -> Array:
        points = space.locate(self.rows.take(positions))
        return self._stretched(points, space.features.mean.astype(points.dtype), positions)

    def centres(self, space: Euclidean, clusters: list[int]) -> Array:
        members = self.labels == np.array(clusters)[:, None]
        about_mean = space.combine(self.rows, members.astype(self.rows.dtype))
        sizes, mean = (members @ self.sizes)[:, None], space.features.mean
        lengths = members.sum(axis=1, keepdims=True) / sizes if self.are_counts else 1
        return (about_mean / sizes + lengths * mean).astype(self.rows.dtype)

    def along(self, space: Euclidean, axes: Array) -> Array:
        """Shape (rows, axes)."""
        offsets = axes @ space.features.mean
        return self._stretched(space.project(self.rows, axes).T + offsets, offsets, slice(None))

    def _stretched(self, points: Array, mean: Array, positions: Array | slice) -> Array:
        sizes = self.sizes[positions, None].astype(points.dtype)
        if self.are_counts:
            return np.divide(points, sizes, out=points)
        return mean + (points - mean) / sizes if self.rows.has_gaps else points


def looks_mixed(scored: Scored) -> bool:
    """Whether so many rows lie along lines between clusters that proportions would say more."""
    n_blends, n_rows = count_blends(scored)
    return n_blends >= max(_LEAST_BLENDS, _LEAST_SHARE * n_rows)


def count_blends(scored: Scored) -> tuple[int, int]:
    """The blends in a sample of the rows, and its size."""
    if scored.n_clusters < 2 or not (scored.has_table_model and _could_be_mixed(scored.columns)):
        return 0, 0
    rng = np.random.default_rng(0)
    drawn = scored.draw(_affordable(scored.rows, *_ROWS), rng)
    rows = scored.rows.take(drawn)
    sizes = _answered(Euclidean.of(scored.columns.features), rows)
    if scored.columns.sparse:
        sizes = rows.dot(Operand(scored.columns.features.mean[None].astype(rows.dtype)))[0]
    order = rng.permutation(
        np.flatnonzero(sizes > (0 if scored.columns.sparse else _LEAST_ANSWERED))
    )
    if len(order) < 8 * _LEAST_MEMBERS:
        return 0, 0
    first, second = (
        _Half(rows.take(own), scored.labels[drawn[own]], sizes[own], scored.columns.sparse)
        for own in map(np.sort, (order[::2], order[1::2]))
    )
    # On axes from its own half, a row's noise would pass for a direction of its own.
    return _blends(scored, first, second, rng) + _blends(scored, second, first, rng), len(order)


def _answered(space: Euclidean, rows: Matrix) -> Array:
    """The share of the table's variance that lies in the columns that each row has."""
    if not rows.has_gaps:
        return np.ones(rows.n_rows)
    parts = space.column_variance / (space.column_variance.sum() or 1)
    lane = np.append(np.zeros(space.features.width), parts)
    return 1 - rows.dot(Operand(lane[None].astype(rows.dtype)))[0]


def _affordable(rows: Matrix, fewest: int, most: int, n_cells: int) -> int:
    """A number of rows. The more columns a row has, the more exactly it is placed."""
    block = rows.blocks[0]
    each = len(block.values) / rows.n_rows if isinstance(block, Sparse) else rows.width
    return int(np.clip(n_cells / max(each, 1), fewest, most))


def _could_be_mixed(columns: Columns) -> bool:
    """Counts, genotypes and categories can. A middling rating or measurement is no proportion."""
    used = columns.used
    if len(used) < _LEAST_COLUMNS:
        return False
    if columns.sparse:
        return columns.scale == "tfidf"
    is_suited = columns.kinds[used] >= Kind.CATEGORY
    if columns.ranges is not None:
        low, high = columns.ranges[:, used]
        is_suited |= (columns.kinds[used] == Kind.NUMBER) & (low >= 0) & np.isin(high, (1, 2))
    return bool(is_suited.mean() > 0.9)


def _blends(scored: Scored, judged: _Half, reference: _Half, rng: np.random.Generator) -> int:
    """Rows that lie between two centres on the leading axes, and do so in all columns too."""
    sizes = [np.bincount(own.labels, minlength=scored.n_clusters) for own in (judged, reference)]
    largest = np.argsort(-sizes[0], kind="stable")[:_MOST_CLUSTERS]
    clusters = largest[np.minimum(*sizes)[largest] >= _LEAST_MEMBERS].tolist()
    if len(clusters) < 2:
        return 0
    space = Euclidean.of(scored.columns.features).centred_on(reference.rows)
    axes = principal_axes(space, reference.rows, len(clusters) + _FURTHER_AXES)[1]
    placed = _place(space, judged, axes, rng)
    centres = {
        own: np.average(placed.points, 0, (judged.labels == own) / placed.noisiness)
        for own in clusters
    }
    pairs = list(combinations(clusters, 2))
    depths = np.array([_depth(placed, centres[first], centres[second]) for first, second in pairs])
    between = np.flatnonzero(depths.max(axis=0) > _DEPTH)
    ends = dict(zip(clusters, reference.centres(space, clusters), strict=True))
    n_blends = 0
    for own in np.unique(judged.labels[between]):
        group, in_full = between[judged.labels[between] == own], []
        checked = group[:: len(group) // _affordable(judged.rows, *_CHECKED) + 1].tolist()
        # Few axes hide what is a group's own. In all columns a row's noise would drown the rest,
        # so its neighbour, whose noise is independent, stands in for it once.
        points = judged.points(space, np.array([*checked, *map(placed.neighbour, checked)]))
        for row, x, twin in zip(checked, *np.split(points, 2), strict=True):
            first, second = pairs[depths[:, row].argmax()]
            length = np.sum((centres[first] - centres[second]) ** 2)
            in_full.append((ends[first] - x) @ (twin - ends[second]) / length)
        n_blends += len(group) * _clearly_above(np.array(in_full), _DEPTH_IN_FULL)
    return n_blends


def _clearly_above(values: Array, least: float) -> bool:
    """By the median and about its standard error, since a neighbour may be a relative."""
    median = np.median(values)
    return bool(median - 2 * np.median(abs(values - median)) / np.sqrt(len(values)) > least)


def _depth(placed: _Placed, first: Array, second: Array) -> Array:
    """Minus f3, over the squared length of the line; 0 for a row that may be at one of its ends."""
    points, noise, noisiness = placed
    line = second - first
    length, along = line @ line, (points - first) @ line
    f3 = np.sum((points - first) * (points - second), axis=1) - noisiness * noise.trace()
    error = np.sqrt(noisiness * max(line @ noise @ line, 0))
    return np.where(np.minimum(along, length - along) > _ERRORS * error, -f3 / (length or 1), 0)


def _place(space: Euclidean, half: _Half, axes: Array, rng: np.random.Generator) -> _Placed:
    """The difference between two halves of the columns is as noisy as their sum.

    Neighbouring columns stay together, since linked markers share their noise.
    """
    runs = space.features.column * _RUNS_OF_COLUMNS // space.features.n_columns
    signs = rng.choice([-1, 1], (_HALVINGS, _RUNS_OF_COLUMNS)).astype(axes.dtype)[:, runs]
    points = half.along(space, axes)
    differences = np.array([half.along(space, axes * own) for own in signs])
    known = np.column_stack([np.ones(len(points)), points])  # the halves differ in signal too
    errors = differences - known @ (np.linalg.pinv(known) @ differences)
    errors *= np.sqrt(len(points) / max(len(points) - known.shape[1], 1))
    noisiness = np.mean(errors**2, axis=(0, 2)) + 1e-30
    usual = (errors / np.sqrt(noisiness)[:, None]).reshape(-1, points.shape[1])
    return _Placed(points, usual.T @ usual / len(usual), noisiness)
