"""The chart of how clusters split from one solution to the next, and why one was chosen."""

from typing import NamedTuple

import numpy as np

from sfumato.analysis import formatting
from sfumato.analysis.resampling.compare import Comparison
from sfumato.analysis.resampling.lineage import Lineage
from sfumato.arrays import Array

_WIDTH, _GAP = 100.0, 0.7  # percent of the chart
_LEAST_FLOW = 0.003  # of all rows


class Segment(NamedTuple):
    cluster: int
    share: float
    left: float
    width: float


class Ribbon(NamedTuple):
    cluster: int  # that the rows go to
    path: str  # in a box of 100 by 100


class Band(NamedTuple):
    """One solution, and the ribbons that lead down to it."""

    n_clusters: int
    segments: list[Segment]
    ribbons: list[Ribbon]


def bands_of(lineage: Lineage) -> list[Band]:
    """A cluster stands below the middle of its rows, so that few ribbons cross."""
    shares = [own.description.sizes["share"].to_numpy() for own in lineage.solutions]
    scale = _WIDTH - min(_GAP * (len(shares[-1]) - 1), _WIDTH / 5)
    lefts = [_lefts(shares[0], np.arange(len(shares[0])), scale)]
    ribbons: list[list[Ribbon]] = [[]]
    for index, (flows, _) in enumerate(lineage.steps):
        middles = lefts[-1] + scale * shares[index] / 2
        below = middles @ flows / np.maximum(flows.sum(axis=0), 1e-30)
        lefts.append(_lefts(shares[index + 1], np.argsort(below, kind="stable"), scale))
        numbers = lineage.solutions[index + 1].numbers
        ribbons.append(_ribbons(flows, lefts[-2], lefts[-1], numbers, scale))
    return [
        Band(len(own), list(map(Segment, solution.numbers.tolist(), own, left, scale * own)), down)
        for solution, own, left, down in zip(lineage.solutions, shares, lefts, ribbons, strict=True)
    ]


def _lefts(shares: Array, order: Array, scale: float) -> Array:
    steps = scale * shares[order] + (_WIDTH - scale) / max(len(shares) - 1, 1)
    return (np.cumsum(steps) - steps)[np.argsort(order)]


def _ribbons(
    flows: Array, above: Array, below: Array, numbers: Array, scale: float
) -> list[Ribbon]:
    rows, columns = np.argsort(above), np.argsort(below)
    widths = scale * flows[np.ix_(rows, columns)]
    tops = above[rows, None] + widths.cumsum(axis=1) - widths
    bottoms = below[columns] + widths.cumsum(axis=0) - widths
    ribbons = []
    for row, column in np.argwhere(widths >= scale * _LEAST_FLOW):
        top, bottom, width = tops[row, column], bottoms[row, column], widths[row, column]
        down = f"M{top:.2f} 0c0 50 {bottom - top:.2f} 50 {bottom - top:.2f} 100"
        up = f"h{width:.2f}c0-50 {top - bottom:.2f}-50 {top - bottom:.2f}-100z"
        ribbons.append(Ribbon(int(numbers[columns[column]]), down + up))
    return ribbons


def why_chosen(comparison: Comparison) -> str:
    automatic = comparison.choice.n_clusters
    if automatic == comparison.chosen == 1:
        return "One cluster was chosen, since any split of the rows would be arbitrary."
    outside = f" The automatic choice, {automatic}, was not among them."
    return _how_it_leads(comparison) + ("" if automatic in comparison.models else outside)


def _how_it_leads(comparison: Comparison) -> str:
    summary, chosen = comparison.summary, comparison.chosen
    holds = summary["grade"].isin(["stable", "fair"])
    start = f"Of {formatting.joined(list(map(str, summary.index)))} clusters, {chosen}"
    scores = summary["score"].fillna(-np.inf)
    best = "scored best" if np.isfinite(scores[chosen]) else "fitted held-out rows best"
    if not holds.any():
        return f"{start} {best}, but no solution had all its clusters come back."
    if (scores[~holds] > scores[chosen]).any() or not np.isfinite(scores[chosen]):
        return f"{start} {best} among those with no unstable cluster."
    return f"{start} {best}."
