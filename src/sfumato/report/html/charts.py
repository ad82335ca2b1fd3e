"""The geometry of the report's charts: the map of the rows, the alluvial chart, stacked bars."""

from collections import defaultdict
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from sfumato.analysis.describe.row_map import RowMap
from sfumato.analysis.resampling.lineage import Lineage
from sfumato.arrays import Array
from sfumato.report.colours import shades

_MAP_WIDTH, _MAP_HEIGHTS, _MAP_MARGIN = 1000, (420, 760), 40  # SVG units
_LABEL_DISTANCE = 54  # the minimum between the centres of two labels
_ALLUVIAL_WIDTH, _SPACING = 100.0, 0.7  # percent of the chart
_LEAST_FLOW = 0.003  # a smaller share of the rows gets no ribbon
BAR_HEIGHT = 200


class ScatterMap(NamedTuple):
    """The rows as dots, in SVG units."""

    width: int
    height: int
    dot_size: int
    paths: dict[str, str]  # by colour; each row is a stroke of zero length with round ends
    labels: list[tuple[int, int, int]]  # cluster, x, y


def scatter_map(layout: RowMap, labelled: list[int]) -> ScatterMap:
    """Scale the rows' layout to the page. Outliers are clipped, or they would shrink the rest."""
    low, high = layout.frame()
    extent = np.maximum(high - low, 1e-9)
    room = np.array([_MAP_WIDTH, _MAP_HEIGHTS[1]]) - 2 * _MAP_MARGIN
    scale = (room / extent).min()
    height = int(np.clip(extent[1] * scale + 2 * _MAP_MARGIN, *_MAP_HEIGHTS))

    def to_svg(points: Any) -> list[list[int]]:
        offsets = (points.clip(low, high) - (low + high) / 2) * [scale, -scale]
        return np.round(offsets + np.array([_MAP_WIDTH, height]) / 2).astype(int).tolist()

    strokes = defaultdict(list)
    for colour, (x, y) in zip(shades(layout.membership), to_svg(layout.points), strict=True):
        strokes[colour].append(f"M{x} {y}h0")
    paths = {colour: "".join(dots) for colour, dots in strokes.items()}
    shown = [cluster for cluster in labelled if np.isfinite(layout.centres[cluster]).all()]
    # A label stands above a cluster that is small enough to hide under it.
    is_tiny = [layout.radius(cluster) * scale < _LABEL_DISTANCE / 2 for cluster in shown]
    lifts = [[0, _LABEL_DISTANCE * lifted] for lifted in is_tiny]
    places = _spread_labels((np.array(to_svg(layout.centres[shown])) - lifts).tolist(), height)
    labels = [(cluster, x, y) for cluster, (x, y) in zip(shown, places, strict=True)]
    largest_dot = 16 if layout.counts is None else 30
    dot_size = int(np.clip(300 / np.sqrt(len(layout.points)), 8, largest_dot))
    return ScatterMap(_MAP_WIDTH, height, dot_size, paths, labels)


def _spread_labels(places: list[list[int]], height: int) -> list[list[int]]:
    """Move each label to the nearest spot where it covers no earlier one."""
    steps = np.arange(-12, 13) * _LABEL_DISTANCE // 3
    moves = np.array(sorted(product(steps, steps), key=lambda move: np.hypot(*move)))
    taken = np.empty((0, 2), int)
    for place in places:
        spots = (place + moves).clip(_MAP_MARGIN, [_MAP_WIDTH - _MAP_MARGIN, height - _MAP_MARGIN])
        is_free = (np.linalg.norm(spots[:, None] - taken, axis=2) >= _LABEL_DISTANCE).all(axis=1)
        taken = np.vstack([taken, spots[is_free.argmax()]])
    return taken.tolist()


class ClusterSpan(NamedTuple):
    """One cluster's part of a solution's bar. `left` and `width` are in percent of the chart."""

    cluster: int
    share: float
    left: float
    width: float


class Ribbon(NamedTuple):
    cluster: int  # the cluster that the rows go to
    path: str  # in a box of 100 by 100


class SolutionBar(NamedTuple):
    """One solution, and the ribbons that lead down to it from the coarser one above."""

    n_clusters: int
    spans: list[ClusterSpan]
    ribbons: list[Ribbon]


def alluvial_bars(lineage: Lineage) -> list[SolutionBar]:
    """Lay out how the rows flow from each solution's clusters to those of the next.

    Clusters are ordered by the mean position of their rows in the bar above (the barycentre
    heuristic), so that few ribbons cross.
    """
    shares = [solution.description.sizes["share"].to_numpy() for solution in lineage.solutions]
    scale = _ALLUVIAL_WIDTH - min(_SPACING * (len(shares[-1]) - 1), _ALLUVIAL_WIDTH / 5)
    lefts = [_left_edges(shares[0], np.arange(len(shares[0])), scale)]
    ribbons: list[list[Ribbon]] = [[]]
    for index, (flows, _) in enumerate(lineage.steps):
        middles = lefts[-1] + scale * shares[index] / 2
        barycentres = middles @ flows / np.maximum(flows.sum(axis=0), 1e-30)
        lefts.append(_left_edges(shares[index + 1], np.argsort(barycentres, kind="stable"), scale))
        numbers = lineage.solutions[index + 1].numbers
        ribbons.append(_ribbons(flows, lefts[-2], lefts[-1], numbers, scale))
    bars = []
    for index, solution in enumerate(lineage.solutions):
        numbers, widths = solution.numbers.tolist(), scale * shares[index]
        spans = list(map(ClusterSpan, numbers, shares[index], lefts[index], widths))
        bars.append(SolutionBar(len(spans), spans, ribbons[index]))
    return bars


def _left_edges(shares: Array, order: Array, scale: float) -> Array:
    steps = scale * shares[order] + (_ALLUVIAL_WIDTH - scale) / max(len(shares) - 1, 1)
    return (np.cumsum(steps) - steps)[np.argsort(order)]


def _ribbons(
    flows: Array, above: Array, below: Array, numbers: Array, scale: float
) -> list[Ribbon]:
    """`above` and `below` are the left edges of the clusters in the two bars."""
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


def stacked_bar_paths(bars: Array) -> list[tuple[int, str]]:
    """Each source with its SVG path, in a box of (bars, `BAR_HEIGHT`).

    Later paths cover earlier ones. With one path for a source, a thousand bars take a few kB.
    """
    tops = np.rint(BAR_HEIGHT * np.cumsum(bars, axis=1)).astype(int)
    visible = np.flatnonzero(np.diff(tops, axis=1, prepend=0).any(axis=0))
    return [(source, _step_path(tops[:, source])) for source in visible[::-1].tolist()]


def _step_path(heights: Array) -> str:
    starts = np.flatnonzero(np.diff(heights, prepend=-1))
    rises, widths = np.diff(heights[starts], prepend=0), np.diff(starts, append=len(heights))
    steps = "".join(f"v{-rise}h{width}" for rise, width in zip(rises, widths, strict=True))
    return f"M0 {BAR_HEIGHT}{steps}V{BAR_HEIGHT}z"
