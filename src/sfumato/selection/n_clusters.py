"""Choose the number of clusters, k, by one score.

Several subsamples are clustered for every k (`agglomeration`). The score of a k is the modularity
of its clusterings in the nearest-neighbour graph, which is high if few rows lie between clusters.
A bounded bonus goes to a knee of the classification likelihood. It tips the balance towards a small
or faint cluster, but cannot outweigh the modularity that is lost by cutting a group.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.default.pipeline import PipelineSettings, project_for_pilot
from sfumato.default.sample import Sample
from sfumato.engines.data import LocalData
from sfumato.optimize.request import count_distinct
from sfumato.selection.agglomeration import Mixtures, Tables, draw_seeds
from sfumato.selection.missingness import count_distinct_clusters
from sfumato.selection.structure_test.deduplication import find_outliers
from sfumato.transforms.neighbours import nearest

DEFAULT_MAX_K = 20  # for a table, it doubles as long as there are signs of more
RANK = 28  # an axis for each cluster, and some more for trends that run through all of them
_ROUNDING_FRACTION = 0.25  # of the rounding covariance, as a floor; more would merge faint classes
_MAX_K = 240  # beyond it, the sample has too few rows for each cluster
_MIN_ROWS_PER_CLUSTER = 5  # also the fewest neighbours of a row
_STEEP_GAIN = 0.4  # the upper half of the range's share of the likelihood; 0.5 is a straight line

_N_SUBSAMPLES = 4  # they average out the luck of one search, and show which scores tie
_SUBSAMPLE_FRACTION = 0.8  # with fewer rows, small clusters are missed
_GRAPH_ROWS = 1000  # the time grows with their square; twice as many are clustered
_GRAPH_ROWS_PER_CLUSTER = 15  # more than a row's neighbours, so that those fit in its cluster

_RESOLUTION = 0.35  # of the modularity; at the usual 1, every large cluster is cut
_KNEE_BONUS = 0.15  # about the most modularity that cutting two groups further can gain
# A knee is half sharp if its step is so many times the later ones, plus a least gain.
_KNEE_CONTRAST = 5  # well above the unevenness of a curve without a knee
_KNEE_GAIN = 0.03  # log-likelihood of a row: about what a cluster of 0.5% of the rows brings
_TIE_MARGIN = 0.005  # beyond a standard error, for the chance that all subsamples share


class ClusterCount(NamedTuple):
    n_clusters: int
    scores: dict[int, float]  # by k; higher is better
    tied: tuple[int, ...]  # the numbers that another sample might choose, the chosen one included


class _Measures(NamedTuple):
    """Of the clusterings with k = 2, 3 and so on."""

    gains: Array  # (numbers,) a row's log-likelihood, over that of one cluster
    modularity: Array  # (numbers, subsamples) of the Gaussian mixtures
    plain_modularity: Array  # the same, but of k-means if most columns are discrete
    labels: Array  # (numbers, rows) of the first rows, from the mixture of one subsample


def estimate_n_clusters(sample: Sample, settings: PipelineSettings) -> ClusterCount:
    """The score of each k that was tried, and the best of them."""
    sample, rows, floor = _embed(sample, settings)
    limit = min(max(rows.n_rows // _MIN_ROWS_PER_CLUSTER, 2), _MAX_K)
    if (limit := count_distinct(LocalData.of(rows), limit)) < 2:
        return ClusterCount(1, {1: 0.0}, (1,))
    measures = _measure_range(sample, rows, floor, limit)
    knees = _knees(measures.gains)[:, None]
    # On discrete columns a mixture also cuts along single answers, so it counts only with a knee.
    trust = knees.max()
    scores = trust * measures.modularity + (1 - trust) * measures.plain_modularity
    scores += _KNEE_BONUS * knees
    if sample.rows.has_missing:
        labels = measures.labels[scores.mean(axis=1).argmax()]
        if (n_real := count_distinct_clusters(sample, labels)) < len(np.unique(labels)):
            scores = scores[: max(n_real - 1, 1)]

    losses = scores[best := int(scores.mean(axis=1).argmax())] - scores
    errors = losses.std(axis=1, ddof=1) / np.sqrt(_N_SUBSAMPLES)
    tied = 2 + np.flatnonzero(losses.mean(axis=1) <= errors + _TIE_MARGIN)
    by_k = dict(enumerate(scores.mean(axis=1).tolist(), 2))
    return ClusterCount(2 + best, by_k, tuple(tied.tolist()))


def _measure_range(sample: Sample, rows: Matrix, floor: Array | None, limit: int) -> _Measures:
    """The default range of k, or a longer one if the likelihood has its knee only there."""
    numbers = range(2, min(DEFAULT_MAX_K, limit) + 1)
    default = longer = _measure(sample, rows, floor, numbers)
    while floor is not None and numbers[-1] < limit and _still_rises(longer):
        numbers = range(numbers.stop, min(2 * numbers[-1], limit) + 1)
        higher = _measure(sample, rows, floor, numbers)
        longer = _Measures(*map(np.concatenate, zip(longer, higher, strict=True)))
    return longer if _knees(longer.gains).argmax() >= len(default.gains) - 1 else default


def _embed(sample: Sample, settings: PipelineSettings) -> tuple[Sample, Matrix, Array | None]:
    """The sample without weights or outliers, its rows on the leading axes, and their floor.

    The floor is added to a cluster's covariance. It is None for documents, which get k-means.
    """
    if sample.profile.whiten:
        settings = replace(settings, rank=settings.rank or RANK)
    axes = settings.pilot_axes(sample, RANK // 2)
    sample = replace(sample, rows=_draw_by_weight(sample.rows))
    outliers = find_outliers(sample.space, sample.search_rows(_MAX_K), axes)
    if len(outliers):
        sample = replace(
            sample, rows=sample.rows.take(np.delete(np.arange(sample.rows.n_rows), outliers))
        )
    projection, rows = project_for_pilot(sample, axes, _MAX_K)
    if not sample.profile.whiten:
        return sample, rows, None
    # If most rows repeat a pattern of answers, only the full rounding keeps each from its cluster.
    has_patterns = count_distinct(LocalData.of(rows), half := rows.n_rows // 2) < half
    fraction = 1 if has_patterns else _ROUNDING_FRACTION
    return sample, rows, fraction * sample.rounding_covariance(projection.axes)


def _draw_by_weight(rows: Matrix) -> Matrix:
    """As many unweighted rows, by systematic sampling. Any part of them then has the heavy ones."""
    if rows.weights is None:
        return rows
    steps = (np.random.default_rng(0).permutation(rows.n_rows) + 1 / 2) * rows.weights.mean()
    return replace(rows, weights=None).take(np.cumsum(rows.weights[:-1]).searchsorted(steps))


def _measure(sample: Sample, rows: Matrix, floor: Array | None, numbers: range) -> _Measures:
    rng = np.random.default_rng(0)  # one table gets one number, whatever the user's seed
    max_k = numbers[-1]
    nodes = rows.take(slice(max(_GRAPH_ROWS, _GRAPH_ROWS_PER_CLUSTER * max_k)))
    fraction = sample.profile.neighbour_fraction * min(DEFAULT_MAX_K / max_k, 1)
    neighbours = _nearest_neighbours(nodes, int(fraction * nodes.n_rows))

    n_rows = min(rows.n_rows, 2 * nodes.n_rows)
    size = int(np.ceil(_SUBSAMPLE_FRACTION * n_rows))
    chosen = np.array([rng.permutation(n_rows)[:size] for _ in range(_N_SUBSAMPLES)])
    points = rows.values[chosen].swapaxes(1, 2)
    seeds = draw_seeds(nodes, _N_SUBSAMPLES, min(2 * max_k, nodes.n_rows), rng)
    tables = Tables(points, floor)
    path = tables.agglomerate(seeds, numbers)
    gains = [np.mean(mixtures.log_likelihood() - tables.log_likelihood()) for mixtures in path]
    penalties = (np.array(numbers) - 1) * rows.width / size  # AIC's, for the further centres

    def labels_and_modularity(path: list[Mixtures]) -> tuple[Array, Array]:
        labels = np.array([mixtures.log_odds(nodes.values.T).argmax(axis=1) for mixtures in path])
        modularity = [_modularity(each, neighbours) for each in labels]
        return labels[:, 0, :_GRAPH_ROWS], np.array(modularity)

    labels, modularity = _, plain = labels_and_modularity(path)
    if floor is not None and not sample.is_mostly_continuous:
        path = Tables(points, None).agglomerate(seeds, numbers)
        _, plain = labels_and_modularity(path)
    return _Measures(gains - penalties, modularity, plain, labels)


def _nearest_neighbours(nodes: Matrix, count: int) -> Array:
    """Shape (neighbours, rows)."""
    distances = Euclidean.plain(nodes.width).pairwise(nodes, nodes)
    # Duplicates always share a cluster, so they are a row's last choice of neighbour. But a few
    # types of row, about one for each axis, are no patterns of answers: they are the clusters.
    is_duplicate = distances <= 1e-5 * distances.mean()
    if np.sum(1 / is_duplicate.sum(axis=1).clip(1)) > 2 * nodes.width:
        distances[is_duplicate] = distances.max() + 1
    np.fill_diagonal(distances, np.inf)
    return nearest(distances, min(max(count, _MIN_ROWS_PER_CLUSTER), nodes.n_rows - 1))[0].T


def _modularity(labels: Array, neighbours: Array) -> Array:
    """For each row of `labels`: the share of edges within clusters, less a part of chance's."""
    by_node = np.ascontiguousarray(labels.T, np.uint8)
    internal = np.mean(by_node.take(neighbours, axis=0) == by_node, axis=(0, 1))
    by_chance = [np.square(np.bincount(each) / len(each)).sum() for each in labels]
    return internal - _RESOLUTION * np.array(by_chance)


def _still_rises(measures: _Measures) -> bool:
    """Whether the likelihood still rises steeply, or the modularity is highest at the end.

    The latter is for many clusters in a plane, which look uniform until nearly all are found.
    """
    gains, modularity = measures.gains, measures.plain_modularity.mean(axis=1)
    is_steep = 0 < _STEEP_GAIN * gains[-1] < gains[-1] - gains[len(gains) // 2 - 1]
    return bool(is_steep or modularity[-1] >= modularity.max() - _TIE_MARGIN)


def _knees(gains: Array) -> Array:
    """From 0 to 1: how far the slowest rise up to each k exceeds the fastest rise from there on."""
    gains = np.append(0, gains)
    apart = np.arange(len(gains)) - np.arange(len(gains))[:, None]
    slopes = (gains - gains[:, None]) / np.maximum(apart, 1)  # (from, to)
    steps = slopes.min(axis=0, where=apart > 0, initial=np.inf)[1:].clip(0)
    later = slopes.max(axis=1, where=apart > 0, initial=0)[1:]
    later[-1] = steps[-1]  # nothing shows that the rise ends there
    # Squared, so that the many blunt knees of a real table count for next to nothing.
    return np.square(steps / (steps + _KNEE_CONTRAST * later + _KNEE_GAIN))
