"""Choose the number of clusters, k, by one score.

Several subsamples are clustered for every k (`agglomeration`). The score of a k is the modularity
of its clusterings in the nearest-neighbour graph, which is high if few rows lie between clusters.
A small bonus goes to clusterings on which the subsamples agree, and a bounded one to a knee of the
classification likelihood. That tips the balance towards a small or faint cluster, but cannot
outweigh the modularity that is lost by cutting a group.

Beyond `DEFAULT_MAX_K`, only the number at a gap in Ward's dendrogram is scored (`dendrogram`).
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
from sfumato.selection.continuous_columns import with_clear_peaks
from sfumato.selection.dendrogram import MAX_CELLS, clusters_at_gap, has_small_crowds
from sfumato.selection.missingness import count_distinct_clusters
from sfumato.selection.structure_test.deduplication import find_misleading_rows
from sfumato.transforms.neighbours import nearest

DEFAULT_MAX_K = 20  # every number up to it is scored; few people can use more segments
_LOOK_AHEAD = 4  # numbers beyond it, which show whether the likelihood has a knee at its end
RANK = 28  # an axis for each cluster, and some more for trends that run through all of them
_ROUNDING_FRACTION = 0.5  # of the rounding covariance, as a floor; more merges faint classes
_MANY_RANK = 96  # clusters stay apart on a number of axes that grows as the logarithm of theirs
_MIN_ROWS_PER_CLUSTER = 5  # also the fewest neighbours of a row
_STEEP_GAIN = 0.4  # the upper half of the range's share of the likelihood; 0.5 is a straight line

_N_SUBSAMPLES = 4  # they average out the luck of one search, and show which scores tie
_SUBSAMPLE_FRACTION = 0.8  # with fewer rows, small clusters are missed
_GRAPH_ROWS = 1000  # the time grows with their square; twice as many are clustered

_RESOLUTION = 0.35  # of the modularity; at the usual 1, every large cluster is cut
_AGREEMENT_BONUS = 0.05  # it decides between near ties; more would always favour 2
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
    modularity: Array  # (numbers, subsamples) of the Gaussian mixtures, with the agreement's bonus
    plain_modularity: Array  # the same, but of k-means if most columns are discrete
    labels: Array  # (numbers, graph rows) from the mixture of one subsample


def estimate_n_clusters(sample: Sample, settings: PipelineSettings) -> ClusterCount:
    """The score of each k that was tried, and the best of them."""
    sample, rows, floor = _embed(sample, settings)
    max_k = min(max(rows.n_rows // _MIN_ROWS_PER_CLUSTER, 2), DEFAULT_MAX_K + _LOOK_AHEAD)
    if (max_k := count_distinct(LocalData.of(rows), max_k)) < 2:
        return ClusterCount(1, {1: 0.0}, (1,))
    measures = _measure(sample, rows, floor, range(2, max_k + 1))
    scores = _scores(measures, is_documents=floor is None)
    if sample.rows.has_missing:
        labels = measures.labels[scores.mean(axis=1).argmax()]
        if (n_real := count_distinct_clusters(sample, labels)) < len(np.unique(labels)):
            scores = scores[: max(n_real - 1, 1)]

    losses = scores[best := int(scores.mean(axis=1).argmax())] - scores
    errors = losses.std(axis=1, ddof=1) / np.sqrt(_N_SUBSAMPLES)
    tied = 2 + np.flatnonzero(losses.mean(axis=1) <= errors + _TIE_MARGIN)
    by_k = dict(enumerate(scores.mean(axis=1).tolist(), 2))
    if _still_rises(measures) or has_small_crowds(sample, DEFAULT_MAX_K):
        by_k |= _score_many_clusters(sample, settings)
        if (many := max(by_k, key=by_k.__getitem__)) > DEFAULT_MAX_K:
            return ClusterCount(many, by_k, (many,))
    return ClusterCount(2 + best, by_k, tuple(tied.tolist()))


def _scores(measures: _Measures, is_documents: bool) -> Array:
    """Shape (numbers, subsamples), without the numbers that only look ahead."""
    knees = _knees(measures.gains)[:, None]
    # On discrete columns a mixture also cuts along single answers, so it counts only with a knee.
    trust = knees[: DEFAULT_MAX_K - 1].max()
    scores = trust * measures.modularity + (1 - trust) * measures.plain_modularity
    if is_documents:
        knees = knees - _is_too_few(measures.gains)[:, None]
    return (scores + _KNEE_BONUS * knees)[: DEFAULT_MAX_K - 1]


def _score_many_clusters(sample: Sample, settings: PipelineSettings) -> dict[int, float]:
    """The score of the number at the dendrogram's gap, if there is one beyond the default range."""
    axes = replace(settings, rank=settings.rank or _MANY_RANK).pilot_axes(sample, DEFAULT_MAX_K)
    projection, rows = project_for_pilot(sample, axes, MAX_CELLS)
    # A uniform rounding error has a twelfth of the squared step as its variance.
    step = 12 * np.linalg.eigvalsh(sample.rounding_covariance(projection.axes))[-1]
    # The search starts within the default range, or the edge of a gap there would pass for one.
    labels = clusters_at_gap(rows.values, step * sample.profile.whiten, DEFAULT_MAX_K // 2)
    if labels is None or (k := int(labels.max()) + 1) <= DEFAULT_MAX_K:
        return {}
    modularity = _modularity(labels[None], _nearest_neighbours(rows, _MIN_ROWS_PER_CLUSTER))
    return {k: float(modularity[0]) + _KNEE_BONUS + _AGREEMENT_BONUS}  # a gap earns both


def _embed(sample: Sample, settings: PipelineSettings) -> tuple[Sample, Matrix, Array | None]:
    """The sample without weights, outliers or replicates, its rows on the axes, and their floor.

    The floor is added to a cluster's covariance. It is None for documents, which get k-means.
    """
    if sample.profile.whiten:
        settings = replace(settings, rank=settings.rank or RANK)
    axes = settings.pilot_axes(sample, RANK // 2)
    sample = replace(sample, rows=_draw_by_weight(sample.rows))
    if len(misleading := find_misleading_rows(sample.space, sample.rows, axes)):
        kept = np.delete(np.arange(sample.rows.n_rows), misleading)
        sample = replace(sample, rows=sample.rows.take(kept))
    if (peaked := with_clear_peaks(sample)) is not sample:
        sample, axes = peaked, settings.pilot_axes(peaked, RANK // 2)
    projection, rows = project_for_pilot(sample, axes, MAX_CELLS)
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
    nodes = rows.take(slice(_GRAPH_ROWS))
    neighbours = _nearest_neighbours(nodes, int(sample.profile.neighbour_fraction * nodes.n_rows))

    n_rows = min(rows.n_rows, 2 * nodes.n_rows)
    size = int(np.ceil(_SUBSAMPLE_FRACTION * n_rows))
    chosen = np.array([rng.permutation(n_rows)[:size] for _ in range(_N_SUBSAMPLES)])
    points = rows.values[chosen].swapaxes(1, 2)
    seeds = draw_seeds(
        nodes, _N_SUBSAMPLES, min(2 * min(numbers[-1], DEFAULT_MAX_K), nodes.n_rows), rng
    )
    tables = Tables(points, floor)
    path = tables.agglomerate(seeds, numbers)
    gains = [np.mean(mixtures.log_likelihood() - tables.log_likelihood()) for mixtures in path]
    penalties = (np.array(numbers) - 1) * rows.width / size  # AIC's, for the further centres

    def labels_and_modularity(path: list[Mixtures]) -> tuple[Array, Array]:
        labels = np.array([mixtures.log_odds(nodes.values.T).argmax(axis=1) for mixtures in path])
        modularity = [
            _modularity(each, neighbours) + _AGREEMENT_BONUS * _agreement(each) for each in labels
        ]
        return labels[:, 0], np.array(modularity)

    labels, modularity = labels_and_modularity(path)
    plain = modularity
    if floor is not None and not sample.is_mostly_continuous:
        path = Tables(points, None).agglomerate(seeds, numbers)
        _, plain = labels_and_modularity(path)
    return _Measures(gains - penalties, modularity, plain, labels)


def _nearest_neighbours(nodes: Matrix, count: int) -> Array:
    """Shape (neighbours, graph rows): those of the first `nodes`, among all of them."""
    distances = Euclidean.plain(nodes.width).pairwise(nodes, nodes.take(slice(_GRAPH_ROWS)))
    # Duplicates always share a cluster, so they are a row's last choice of neighbour. But a few
    # types of row, about one for each axis, are no patterns of answers: they are the clusters.
    is_duplicate = distances <= 1e-5 * distances.mean()
    if np.mean(nodes.n_rows / is_duplicate.sum(axis=1).clip(1)) > 2 * nodes.width:
        distances[is_duplicate] = distances.max() + 1
    np.fill_diagonal(distances, np.inf)
    return nearest(distances, min(max(count, _MIN_ROWS_PER_CLUSTER), nodes.n_rows - 1))[0].T


def _modularity(labels: Array, neighbours: Array) -> Array:
    """For each row of `labels`: the share of edges within clusters, less a part of chance's."""
    by_node = np.ascontiguousarray(labels.T, np.min_scalar_type(labels.max()))
    internal = np.mean(by_node.take(neighbours, axis=0) == by_node[:_GRAPH_ROWS], axis=(0, 1))
    by_chance = [np.square(np.bincount(each) / len(each)).sum() for each in labels]
    return internal - _RESOLUTION * np.array(by_chance)


def _still_rises(measures: _Measures) -> bool:
    """Whether the likelihood still rises steeply, or the modularity is highest at the end.

    The latter is for many clusters in a plane, which look uniform until nearly all are found.
    """
    gains, modularity = measures.gains, measures.plain_modularity.mean(axis=1)
    is_steep = 0 < _STEEP_GAIN * gains[-1] < gains[-1] - gains[len(gains) // 2 - 1]
    return bool(is_steep or modularity[-1] >= modularity.max() - _TIE_MARGIN)


def _agreement(labels: Array) -> Array:
    """For each row of `labels`: its adjusted Rand index with the next row."""

    def pairs(codes: Array) -> float:
        counts = np.bincount(codes)
        return float(counts @ (counts - 1))

    indices = []
    for left, right in zip(labels, np.roll(labels, -1, axis=0), strict=True):
        both, each = pairs(left * (right.max() + 1) + right), (pairs(left), pairs(right))
        by_chance = each[0] * each[1] / max(len(left) * (len(left) - 1), 1)
        indices.append((both - by_chance) / (sum(each) / 2 - by_chance + 1e-9))
    return np.array(indices)


def _is_too_few(gains: Array) -> Array:
    """By k: whether a larger number gains twice the likelihood for each cluster.

    That is so for many topics of one size, which no few clusters describe. The modularity does not
    show it, since the neighbours of short texts are largely chance.
    """
    by_cluster = gains / np.arange(1, len(gains) + 1)
    best = by_cluster.argmax()
    return (np.arange(len(gains)) < best) & (2 * by_cluster < max(by_cluster[best], 0))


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
