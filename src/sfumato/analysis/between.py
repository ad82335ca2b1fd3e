"""Rows that two clusters share, and rows that lie far from all."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sfumato.analysis.scored import Scored
from sfumato.analysis.unusual import smallest
from sfumato.arrays import Array

CLEAR_LEAD = 0.25  # of the highest membership over the next
_MOSTLY_BLANK = 0.5


class Between(NamedTuple):
    share: float  # of all rows, by weight
    pairs: pd.DataFrame  # `first`, `second`, `rows` and `share`, the commonest pair first
    examples: Array  # positions of the most evenly split rows


def in_between(scored: Scored, n_examples: int) -> Between:
    """A row that is mostly blank is undecided for want of answers, and does not count."""
    membership, weights, n_clusters = scored.membership, scored.rows.row_weights, scored.n_clusters
    highest = membership[np.arange(len(membership)), scored.labels]
    # The next membership is at most what the highest leaves, which spares most rows the sort.
    eligible = (2 * highest - 1 < CLEAR_LEAD) & (scored.blank_share <= _MOSTLY_BLANK)
    rows = np.flatnonzero(eligible & (weights > 0))
    others = membership[rows]
    others[np.arange(len(rows)), scored.labels[rows]] = 0
    seconds, next_highest = others.argmax(axis=1), others.max(axis=1)
    close = highest[rows] - next_highest < CLEAR_LEAD
    rows, seconds, next_highest = rows[close], seconds[close], next_highest[close]
    firsts = scored.labels[rows]
    keys = np.minimum(firsts, seconds) * n_clusters + np.maximum(firsts, seconds)
    keys, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    shares = np.bincount(inverse, weights[rows], len(keys)) / weights.sum()
    first, second = np.divmod(keys, n_clusters)
    pairs = pd.DataFrame({"first": first, "second": second, "rows": counts, "share": shares})
    pairs = pairs.sort_values("share", ascending=False, kind="stable", ignore_index=True)
    return Between(float(shares.sum()), pairs, rows[smallest(-next_highest, n_examples)])


def far_out(scored: Scored) -> Array:
    """Marks the rows beyond Tukey's upper fence of the distances to the nearest cluster."""
    counted = (scored.blank_share < 1) & (scored.rows.row_weights > 0)
    typicality = scored.typicality.astype(np.float64).clip(1e-300, 1)
    distance = np.sqrt(1 / typicality - 1)  # in units of the usual one
    low, high = np.quantile(distance[counted], [0.25, 0.75])
    # Where most rows are alike the quartiles meet, and the fence alone would mark all the others.
    return counted & (distance > max(high + 1.5 * (high - low), 1.05))
