"""Detect rows that are mixtures of clusters, such as admixed people or texts on two topics.

If x is a mixture of the centres a and b, then (x - a)·(x - b) is negative. For a group that merely
has other frequencies it is 0 or above, however many groups share a cluster. This is the f3 test of
population genetics, applied to one row at a time. "Depth" below is -f3 / |a - b|^2, which is 0 at
either centre and 0.25 halfway between them.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from sfumato.analysis.scored import ScoredTable
from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.blocks.sparse import Sparse
from sfumato.columns.codebook import Kind
from sfumato.columns.description import COUNT_SCALES, Columns
from sfumato.transforms.pca import principal_axes

LOOKS_MIXED = (
    "The structure is real, but some rows look mixed: they lie along lines between the clusters. "
    "A membership says which cluster is likeliest, not how much of a row comes from each. For "
    "proportions, use --method admixture (Admixture in Python)."
)
_MIN_COLUMNS = 50  # with fewer, a row's position is too noisy
_MIN_OBSERVED_SHARE = 0.1  # of the variance, in the columns that a row has answered
_MIN_CLUSTER_ROWS, _MAX_CLUSTERS = 4, 16  # the rows are counted in each half of the sample
_EXTRA_AXES = 8  # principal axes, beyond one for each cluster
_N_COLUMN_BLOCKS, _N_COLUMN_SPLITS = 128, 4  # for the estimate of each row's noise
_MIN_DEPTH, _MIN_FULL_DEPTH = 0.1, 0.075  # on the principal axes, and in all columns
_MIN_STANDARD_ERRORS = 2  # between a mixed row and either centre
_MIN_MIXED_SHARE, _MIN_MIXED_ROWS = 0.04, 6
# Sample sizes, as (minimum rows, maximum rows, budget of cells).
_TEST_SAMPLE, _CONFIRMATION_SAMPLE = (400, 1500, 2**25), (8, 32, 2**19)


def looks_mixed(scored: ScoredTable) -> bool:
    """Whether so many rows lie between clusters that an admixture model would suit them better."""
    n_mixed, n_rows = _count_mixed(scored)
    return n_mixed >= max(_MIN_MIXED_ROWS, _MIN_MIXED_SHARE * n_rows)


@dataclass(frozen=True)
class _RescaledRows:
    """Labelled rows, rescaled so that missing values do not shrink them towards the mean."""

    rows: Matrix
    labels: Array
    sizes: Array  # (rows,) the divisor that rescales each row

    min_size = _MIN_OBSERVED_SHARE

    @staticmethod
    def can_be_mixed(columns: Columns) -> bool:
        """Genotypes and categories can be. A middling rating or measurement is not a mixture."""
        used = columns.used
        is_suited = columns.kinds[used] >= Kind.CATEGORY
        if columns.ranges is not None:
            low, high = columns.ranges[:, used]
            is_suited |= (columns.kinds[used] == Kind.NUMBER) & (low >= 0) & np.isin(high, (1, 2))
        return bool(is_suited.mean() > 0.9)

    @staticmethod
    def measure_sizes(columns: Columns, rows: Matrix) -> Array:
        """The share of the table's variance that lies in each row's observed columns."""
        if not rows.has_missing:
            return np.ones(rows.n_rows)
        space = Euclidean.of(columns.features)
        shares = space.column_variance / (space.column_variance.sum() or 1)
        if_missing = np.append(np.zeros(space.features.width), shares)
        return 1 - rows.dot(Operand(if_missing[None].astype(rows.dtype)))[0]

    def points(self, space: Euclidean, positions: Array) -> Array:
        """The rescaled rows at `positions`, in all features."""
        points = space.as_points(self.rows.take(positions))
        mean = space.features.mean.astype(points.dtype)
        return self._rescale(points, mean, self.sizes[positions, None].astype(points.dtype))

    def project(self, space: Euclidean, axes: Array) -> Array:
        """The rescaled rows' coordinates on `axes`, of shape (rows, axes)."""
        mean = axes @ space.features.mean
        points = space.project(self.rows, axes).T + mean
        return self._rescale(points, mean, self.sizes[:, None].astype(points.dtype))

    def centres(self, space: Euclidean, clusters: list[int]) -> Array:
        """The rescaled mean of each of `clusters`, in all features."""
        in_cluster = self.labels == np.array(clusters)[:, None]
        deviations = space.combine(self.rows, in_cluster.astype(self.rows.dtype))
        sizes = (in_cluster @ self.sizes)[:, None]
        mean = self._mean_factor(in_cluster, sizes) * space.features.mean
        return (deviations / sizes + mean).astype(self.rows.dtype)

    def _rescale(self, points: Array, mean: Array, sizes: Array) -> Array:
        return mean + (points - mean) / sizes if self.rows.has_missing else points

    def _mean_factor(self, in_cluster: Array, sizes: Array) -> Array | int:
        """How the rescaling multiplies the overall mean in each cluster's centre."""
        return 1


class _CountRows(_RescaledRows):
    """Sparse counts, rescaled so that a short document is not shrunk towards the origin."""

    min_size = 0

    @staticmethod
    def can_be_mixed(columns: Columns) -> bool:
        return columns.scale in COUNT_SCALES

    @staticmethod
    def measure_sizes(columns: Columns, rows: Matrix) -> Array:
        """Each row's inner product with the mean row."""
        return rows.dot(Operand(columns.features.mean[None].astype(rows.dtype)))[0]

    def _rescale(self, points: Array, mean: Array, sizes: Array) -> Array:
        return np.divide(points, sizes, out=points)

    def _mean_factor(self, in_cluster: Array, sizes: Array) -> Array | int:
        return in_cluster.sum(axis=1, keepdims=True) / sizes


class _NoisyScores(NamedTuple):
    """Principal component scores, with an estimate of their sampling noise."""

    points: Array  # (rows, axes)
    noise: Array  # (axes, axes) the covariance of a typical row's error
    noise_scale: Array  # (rows,) each row's multiple of that

    def nearest_neighbour(self, row: int) -> int:
        distances = np.sum((self.points - self.points[row]) ** 2, axis=1)
        distances[row] = np.inf
        return int(distances.argmin())


def _count_mixed(scored: ScoredTable) -> tuple[int, int]:
    """The number of mixed rows in a sample, and the size of the sample."""
    columns = scored.columns
    row_type = _CountRows if columns.sparse else _RescaledRows
    if scored.n_clusters < 2 or not scored.fitted_on_table:
        return 0, 0
    if len(columns.used) < _MIN_COLUMNS or not row_type.can_be_mixed(columns):
        return 0, 0
    rng = np.random.default_rng(0)
    drawn = scored.draw(_sample_size(scored.rows, *_TEST_SAMPLE), rng)
    rows = scored.rows.take(drawn)
    sizes = row_type.measure_sizes(columns, rows)
    order = rng.permutation(np.flatnonzero(sizes > row_type.min_size))
    if len(order) < 8 * _MIN_CLUSTER_ROWS:
        return 0, 0
    first, second = (
        row_type(rows.take(half), scored.labels[drawn[half]], sizes[half])
        for half in map(np.sort, (order[::2], order[1::2]))
    )
    # Each half is tested on the other's principal axes, which cannot have fitted its noise.
    n_mixed = _count_in_half(scored, first, second, rng)
    n_mixed += _count_in_half(scored, second, first, rng)
    return n_mixed, len(order)


def _sample_size(rows: Matrix, min_rows: int, max_rows: int, n_cells: int) -> int:
    """The number of rows that hold about `n_cells`. Wide rows are less noisy, so fewer will do."""
    block = rows.blocks[0]
    cells_per_row = len(block.values) / rows.n_rows if isinstance(block, Sparse) else rows.width
    return int(np.clip(n_cells / max(cells_per_row, 1), min_rows, max_rows))


def _count_in_half(
    scored: ScoredTable, tested: _RescaledRows, reference: _RescaledRows, rng: np.random.Generator
) -> int:
    """Count the rows that lie between two centres, both on the leading axes and in all columns."""
    sizes = [np.bincount(half.labels, minlength=scored.n_clusters) for half in (tested, reference)]
    largest = np.argsort(-sizes[0], kind="stable")[:_MAX_CLUSTERS]
    clusters = largest[np.minimum(*sizes)[largest] >= _MIN_CLUSTER_ROWS].tolist()
    if len(clusters) < 2:
        return 0
    space = Euclidean.of(scored.columns.features).centred_on(reference.rows)
    axes = principal_axes(space, reference.rows, len(clusters) + _EXTRA_AXES)[1]
    scores = _project_with_noise(space, tested, axes, rng)
    centres = {
        cluster: np.average(scores.points, 0, (tested.labels == cluster) / scores.noise_scale)
        for cluster in clusters
    }
    pairs = list(combinations(clusters, 2))
    depths = np.array([_depth(scores, centres[first], centres[second]) for first, second in pairs])
    candidates = np.flatnonzero(depths.max(axis=0) > _MIN_DEPTH)
    full_centres = dict(zip(clusters, reference.centres(space, clusters), strict=True))
    n_mixed = 0
    for cluster in np.unique(tested.labels[candidates]):
        group, full_depths = candidates[tested.labels[candidates] == cluster], []
        step = len(group) // _sample_size(tested.rows, *_CONFIRMATION_SAMPLE) + 1
        checked = group[::step].tolist()
        # A distinct group can seem to lie between two others on a few axes, so confirm in all
        # columns. There a row's squared noise would swamp f3, so one of the two factors uses its
        # nearest neighbour, whose noise is independent.
        points = tested.points(space, np.array([*checked, *map(scores.nearest_neighbour, checked)]))
        for row, x, neighbour in zip(checked, *np.split(points, 2), strict=True):
            first, second = pairs[depths[:, row].argmax()]
            length = np.sum((centres[first] - centres[second]) ** 2)
            minus_f3 = (full_centres[first] - x) @ (neighbour - full_centres[second])
            full_depths.append(minus_f3 / length)
        n_mixed += len(group) * _median_is_above(np.array(full_depths), _MIN_FULL_DEPTH)
    return n_mixed


def _median_is_above(values: Array, threshold: float) -> bool:
    """Whether the median exceeds `threshold` by about its standard error.

    The median resists the outliers that arise when a row's neighbour is a close relative.
    """
    median = np.median(values)
    return bool(median - 2 * np.median(abs(values - median)) / np.sqrt(len(values)) > threshold)


def _depth(scores: _NoisyScores, first: Array, second: Array) -> Array:
    """Each row's depth between two centres, corrected for noise; 0 if it may be at either one."""
    points, noise, noise_scale = scores
    line = second - first
    length, along = line @ line, (points - first) @ line
    f3 = np.sum((points - first) * (points - second), axis=1) - noise_scale * noise.trace()
    error = np.sqrt(noise_scale * max(line @ noise @ line, 0))
    is_inside = np.minimum(along, length - along) > _MIN_STANDARD_ERRORS * error
    return np.where(is_inside, -f3 / (length or 1), 0)


def _project_with_noise(
    space: Euclidean, half: _RescaledRows, axes: Array, rng: np.random.Generator
) -> _NoisyScores:
    """Project the rows on `axes`, and estimate their noise from random halves of the columns.

    The difference between two halves of the columns is as noisy as their sum. Columns are split in
    contiguous blocks, because linked markers share their noise.
    """
    blocks = space.features.column * _N_COLUMN_BLOCKS // space.features.n_columns
    splits = rng.choice([-1, 1], (_N_COLUMN_SPLITS, _N_COLUMN_BLOCKS)).astype(axes.dtype)[:, blocks]
    points = half.project(space, axes)
    differences = np.array([half.project(space, axes * signs) for signs in splits])
    # The halves differ in signal too, so regress that out.
    design = np.column_stack([np.ones(len(points)), points])
    errors = differences - design @ (np.linalg.pinv(design) @ differences)
    errors *= np.sqrt(len(points) / max(len(points) - design.shape[1], 1))
    noise_scale = np.mean(errors**2, axis=(0, 2)) + 1e-30
    standardised = (errors / np.sqrt(noise_scale)[:, None]).reshape(-1, points.shape[1])
    return _NoisyScores(points, standardised.T @ standardised / len(standardised), noise_scale)
