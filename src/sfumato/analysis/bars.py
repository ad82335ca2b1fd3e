"""The stacked bars of proportions: rows by group and then by source, pooled if they are many."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.arrays import Array

MOST_BARS = 1000
OTHERS = "others"


class Group(NamedTuple):
    label: Any
    n_rows: int
    mean: Array  # (sources,) weighted
    bars: Array  # (bars, sources) each is the mean of a run of rows


def stacked(
    proportions: Array,
    groups: pd.Series | None = None,
    weights: Array | None = None,
    most_bars: int = MOST_BARS,
    least_rows: int = 1,
    like: Array | None = None,
) -> list[Group]:
    """No bar stands for fewer than `least_rows`. The order is that of the proportions `like`."""
    like = proportions if like is None else like
    weights = np.ones(len(like)) if weights is None else weights
    rows_each = max(len(like) / most_bars, least_rows)
    found = []
    for label, rows in _members(groups, np.flatnonzero(weights > 0), like, least_rows):
        ordered = proportions[rows[_by_source(like[rows])]]
        n_bars = max(int(len(rows) / rows_each), 1)
        starts = np.arange(n_bars + 1) * len(rows) // n_bars
        bars = np.add.reduceat(ordered, starts[:-1]) / np.diff(starts)[:, None]
        found.append(Group(label, len(rows), np.average(proportions[rows], 0, weights[rows]), bars))
    return found


def _members(
    groups: pd.Series | None, rows: Array, proportions: Array, least_rows: int
) -> list[tuple[Any, Array]]:
    """Groups with the same leading source stand together, unless they have an order."""
    if groups is None:
        return [("", rows)] * (len(rows) >= least_rows)
    codes = groups.cat.codes.to_numpy()[rows]
    members = [(label, rows[codes == code]) for code, label in enumerate(groups.cat.categories)]
    rest = np.concatenate([rows[codes < 0], *(own for _, own in members if len(own) < least_rows)])
    members = [(label, own) for label, own in members if len(own) >= least_rows]
    if members and not groups.cat.ordered:
        means = np.array([proportions[own].mean(axis=0) for _, own in members])
        members = [members[at] for at in np.lexsort((-means.max(axis=1), means.argmax(axis=1)))]
    return members + [(OTHERS, rest)] * (len(rest) >= least_rows)


def _by_source(proportions: Array) -> Array:
    """The group's commonest source first, and within a source from the purest row down."""
    ranks = np.argsort(np.argsort(-proportions.mean(axis=0), kind="stable"))
    return np.lexsort((-proportions.max(axis=1), ranks[proportions.argmax(axis=1)]))
