"""Which clusters hold distinct groups themselves, and so are worth a split."""

import numpy as np

from sfumato.analysis.scored import ScoredTable
from sfumato.engines.data import draw_rows
from sfumato.estimators.nesting import within_cluster
from sfumato.estimators.refit import choose_n_clusters_in

# Each cluster is a further chance of a false alarm, so this is a tenth of the whole table's level.
_SIGNIFICANCE_LEVEL = 0.001
_MIN_ROWS = 40  # two groups, each large enough to describe
_MAX_ROWS = 1000  # groups that need more to show are not clear ones
_MAX_CLUSTERS = 20  # the largest are tested, which bounds the time


def clusters_with_groups(scored: ScoredTable) -> list[int]:
    """The clusters in whose rows the test for structure finds distinct groups."""
    if scored.n_clusters == 1 or not scored.fitted_on_table:
        return []
    labels = np.where(scored.answered_weights > 0, scored.labels, scored.n_clusters)
    sizes = np.bincount(labels, minlength=scored.n_clusters)[: scored.n_clusters]
    largest = np.argsort(-sizes, kind="stable")[:_MAX_CLUSTERS]
    tested = sorted(largest[sizes[largest] >= _MIN_ROWS].tolist())
    return [cluster for cluster in tested if _holds_groups(scored, labels == cluster)]


def _holds_groups(scored: ScoredTable, is_member: np.ndarray) -> bool:
    rng = np.random.default_rng(0)
    rows = scored.rows.take(draw_rows(len(is_member), is_member, _MAX_ROWS, rng))
    choice = choose_n_clusters_in(within_cluster(scored.estimator, rows), rows, rng, rows.n_rows)
    # The test ends with the null model that decides.
    p_values = list((choice.p_values or {}).values())
    return choice.structure == "groups" and p_values[-1] < _SIGNIFICANCE_LEVEL
