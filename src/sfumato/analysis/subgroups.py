"""Which clusters hold distinct groups themselves, and so are worth a split.

The test for structure alone finds groups in nearly half of the clusters of real tables, since few
are exactly one cloud. So a split must also leave a deep valley among rows that it has not seen.
"""

from typing import Any

import numpy as np

from sfumato.analysis.scored import ScoredTable
from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import draw_rows
from sfumato.estimators.nesting import within_cluster
from sfumato.estimators.refit import choose_n_clusters_in, refit_model
from sfumato.estimators.weighted import uncalibrated
from sfumato.families.base import Family
from sfumato.families.nested import Merge, steps_of

_MIN_ROWS = 40  # two groups, each large enough to describe
_MAX_ROWS = 1000  # groups that need more to show are not clear ones
_MAX_CLUSTERS = 20  # the largest are tested, which bounds the time
_NUMBERS = 2, 4  # of parts; among several groups, a cut in two may run through one
_MIN_PART_SHARE, _MIN_PART_ROWS = 0.1, 8  # fewer are strays, or show no peak
_MAX_VALLEY_HEIGHT = 0.3  # of the lower peak, as between normal groups that overlap by about 2%
_BANDWIDTH = 0.1  # of the Gaussian kernel, as a fraction of the distance between the peaks


def clusters_with_groups(scored: ScoredTable) -> list[int]:
    """The clusters whose rows form clear groups, but for those that the user has merged."""
    if scored.n_clusters == 1 or not scored.fitted_on_table:
        return []
    labels = np.where(scored.answered_weights > 0, scored.labels, scored.n_clusters)
    sizes = np.bincount(labels, minlength=scored.n_clusters)[: scored.n_clusters]
    sizes[_were_merged(scored.estimator.model_.family)] = 0
    largest = np.argsort(-sizes, kind="stable")[:_MAX_CLUSTERS]
    tested = sorted(largest[sizes[largest] >= _MIN_ROWS].tolist())
    return [cluster for cluster in tested if _holds_groups(scored, labels == cluster)]


def _were_merged(family: Family) -> Array:
    """For each cluster, whether the last step that changed it was a merge."""
    merged = np.zeros(family.first_fit.n_clusters, bool)
    for step in steps_of(family):
        n_before = len(merged)
        if isinstance(step, Merge):
            merged = merged[step.kept(n_before)]
        merged = np.resize(merged, step.n_after(n_before))
        merged[step.results(n_before)] = isinstance(step, Merge)
    return merged


def _holds_groups(scored: ScoredTable, is_member: Array) -> bool:
    rng = np.random.default_rng(0)
    rows = scored.rows.take(draw_rows(len(is_member), is_member, _MAX_ROWS, rng))
    inner = uncalibrated(within_cluster(scored.estimator, rows))
    if choose_n_clusters_in(inner, rows, rng, rows.n_rows).structure != "groups":
        return False
    order = rng.permutation(rows.n_rows)
    halves = rows.take(np.sort(order[::2])), rows.take(np.sort(order[1::2]))
    return any(_has_deep_valley(inner, *halves, n_parts) for n_parts in _NUMBERS)


def _has_deep_valley(estimator: Any, first: Matrix, second: Matrix, n_parts: int) -> bool:
    """Whether the valley is deep on average over both halves. One half can rule that out."""
    room = 2 * _MAX_VALLEY_HEIGHT - _held_out_valley(estimator, first, second, n_parts)
    return room > 0 and _held_out_valley(estimator, second, first, n_parts) < room


def _held_out_valley(estimator: Any, training: Matrix, held_out: Matrix, n_parts: int) -> float:
    """The height of the deepest valley between one part and the others. 1 means none."""
    if (model := refit_model(estimator, training, n_parts, 0)) is None:
        return 1.0
    distances = model.family.distances(model.apply_transforms(held_out))[0]
    distances = np.nan_to_num(distances.astype(np.float32)).astype(np.float64)
    return min(
        _valley_height(np.delete(distances, part, axis=0).min(axis=0) - own)
        for part, own in enumerate(distances)
    )


def _valley_height(margins: Array) -> float:
    """The lowest density between the median positive and negative margin, over the lower end's."""
    inside, outside = margins[margins > 0], margins[margins <= 0]
    if min(len(inside), len(outside)) < max(_MIN_PART_ROWS, _MIN_PART_SHARE * len(margins)):
        return 1.0
    positions = (margins - np.median(outside)) / (np.median(inside) - np.median(outside))
    places = np.arange(0, 1 + _BANDWIDTH / 4, _BANDWIDTH / 2)[:, None]
    # One row is added, so that a gap among a few rows counts for little.
    counts = np.exp(-np.square((positions - places) / _BANDWIDTH) / 2).sum(axis=1) + 1
    return float(counts.min() / min(counts[0], counts[-1]))
