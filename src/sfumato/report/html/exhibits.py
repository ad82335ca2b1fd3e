"""The report's charts and tables as plain values, each of bounded size. The template draws them.

Stacked bars as SVG paths, one for each source, so that a thousand bars take a few kilobytes.
"""

from collections import defaultdict
from collections.abc import Hashable
from itertools import product, zip_longest
from typing import Any, NamedTuple

import numpy as np

from sfumato.analysis import formatting
from sfumato.analysis.describe.candidates import levels_and_means
from sfumato.analysis.describe.description import LEAST_TELLING_WEIGHT, Description
from sfumato.analysis.describe.row_map import RowMap
from sfumato.analysis.describe.traits import Trait, trait_of
from sfumato.arrays import Array
from sfumato.columns.codebook import TICK_LEVELS, Kind
from sfumato.report.colours import colour_of, shades
from sfumato.report.findings import Findings

MOST_CARDS, MOST_LISTED, MOST_COMPARED, MOST_SPLITS = 24, 200, 12, 4
_COLUMNS_SHOWN, _NAMES_SHOWN, _COMPARED_TRAITS = 12, 20, 16
MOST_DESCRIBED, _LEVELS_SHOWN = 120, 12
_MAP_WIDTH, _MAP_HEIGHTS, _MAP_MARGIN = 1000, (420, 760), 40
_LABEL = 54  # between the centres of two labels

HEIGHT = 200


def largest(description: Description, most: int) -> list[int]:
    """The `most` largest clusters, in order of their numbers."""
    return sorted(description.sizes["share"].nlargest(most).index.tolist())


def compared_traits(
    description: Description, clusters: list[int], used: bool = True
) -> list[Trait]:
    """The leading traits of the clusters, taken in turns, without repeats."""
    most = min(max(3 * len(clusters), 8), _COMPARED_TRAITS)
    chosen: list[Trait] = []
    for turn in zip_longest(*(description.traits_of(cluster, used) for cluster in clusters)):
        for trait in filter(None, turn):
            if len(chosen) < most and not any(_say_the_same(trait, other) for other in chosen):
                chosen.append(trait)
    return sorted(chosen, key=lambda trait: trait.cluster)


def _say_the_same(trait: Trait, other: Trait) -> bool:
    """The shares of "no" repeat those of "yes", with the sign turned."""
    return trait.column == other.column and np.allclose(abs(trait.contrasts), abs(other.contrasts))


def have_gaps(traits: list[Trait], clusters: list[int]) -> bool:
    return any(np.isnan(trait.by_cluster[clusters]).any() for trait in traits)


def heat_cells(trait: Trait, clusters: list[int]) -> list[tuple[str, str]]:
    """The text and style of each cluster's cell, then of everyone's."""
    values, contrasts = trait.by_cluster[clusters].tolist(), trait.contrasts[clusters].tolist()
    cells = [
        (trait.show(value, trait.overall), _tint(contrast))
        for value, contrast in zip(values, contrasts, strict=True)
    ]
    return [*cells, (trait.figures[1], "")]


def _tint(contrast: float) -> str:
    opacity = round(107 * abs(contrast))
    return f"background:{colour_of(int(contrast < 0))}{opacity:02x}" if opacity > 4 else ""


class Spread(NamedTuple):
    """A described column in full."""

    column: Hashable
    separation: float
    rows: list[Trait]  # a level each, or the mean
    n_more: int


def described_columns(description: Description) -> list[Spread]:
    """Those that differ most between the clusters, each with its commonest levels."""
    if (profiles := description.described) is None:
        return []
    candidates, separation = levels_and_means(profiles), profiles.separation()
    is_shown = candidates.is_quotable & np.isfinite(candidates.values[-1])
    spreads = []
    for used in np.argsort(-separation, kind="stable")[:MOST_DESCRIBED].tolist():
        is_own = candidates.column == used
        own = np.flatnonzero(is_own & is_shown)
        own = np.sort(own[np.argsort(-candidates.values[-1, own], kind="stable")[:_LEVELS_SHOWN]])
        name = description.names_in(profiles)[profiles.counter.columns.used[used]]
        rows = [trait_of(profiles, candidates.take(index), name, 0) for index in own.tolist()]
        n_more = int(is_own.sum()) - len(rows)
        if profiles.counter.kinds[used] == Kind.TICK:
            rows = [row for row in rows if row.answer != TICK_LEVELS[0]]
        if rows:
            spreads.append(Spread(name, float(separation[used]), rows, n_more))
    return spreads


class Ranked(NamedTuple):
    column: Hashable
    separation: float
    weight: float | None  # None if no column leads


class Ranking(NamedTuple):
    """The columns that lead, with what the rest come to."""

    leading: list[Ranked]
    n_others: int
    others_weight: float | None


def column_ranking(description: Description) -> Ranking:
    leading, weights = description.separation.iloc[:_COLUMNS_SHOWN], description.column_weights
    n_others = len(description.profiles.counter.columns.used) - len(leading)
    if weights is None or not weights.max() > max(1.001 * weights.min(), LEAST_TELLING_WEIGHT):
        return Ranking([Ranked(name, own, None) for name, own in leading.items()], n_others, None)
    own = weights[~weights.index.duplicated()][leading.index].tolist()
    return Ranking(list(map(Ranked, leading.index, leading, own)), n_others, max(1 - sum(own), 0))


class Map(NamedTuple):
    """In SVG units."""

    width: int
    height: int
    dot: int
    paths: dict[str, str]  # by colour, a stroke of no length for each row
    centres: list[tuple[int, int, int]]  # cluster, x, y


def map_of(layout: RowMap, labelled: list[int]) -> Map:
    """Rows far outside the others are drawn at the edge, so that they do not shrink the rest."""
    low, high = layout.frame()
    extent = np.maximum(high - low, 1e-9)
    room = np.array([_MAP_WIDTH, _MAP_HEIGHTS[1]]) - 2 * _MAP_MARGIN
    scale = (room / extent).min()
    height = int(np.clip(extent[1] * scale + 2 * _MAP_MARGIN, *_MAP_HEIGHTS))

    def place(points: Any) -> list[list[int]]:
        offsets = (points.clip(low, high) - (low + high) / 2) * [scale, -scale]
        return np.round(offsets + np.array([_MAP_WIDTH, height]) / 2).astype(int).tolist()

    strokes = defaultdict(list)
    for colour, (x, y) in zip(shades(layout.membership), place(layout.points), strict=True):
        strokes[colour].append(f"M{x} {y}h0")
    shown = [cluster for cluster in labelled if np.isfinite(layout.centres[cluster]).all()]
    # A label stands beside a cluster that is small enough to hide under it.
    lifts = [[0, _LABEL * (layout.radius(cluster) * scale < _LABEL / 2)] for cluster in shown]
    places = _apart((np.array(place(layout.centres[shown])) - lifts).tolist(), height)
    centres = [(cluster, x, y) for cluster, (x, y) in zip(shown, places, strict=True)]
    dot = int(np.clip(300 / np.sqrt(len(layout.points)), 8, 16 if layout.counts is None else 30))
    paths = {colour: "".join(own) for colour, own in strokes.items()}
    return Map(_MAP_WIDTH, height, dot, paths, centres)


def _apart(places: list[list[int]], height: int) -> list[list[int]]:
    """Each label at the nearest spot where it covers no earlier one."""
    steps = np.arange(-12, 13) * _LABEL // 3
    moves = np.array(sorted(product(steps, steps), key=lambda move: np.hypot(*move)))
    taken = np.empty((0, 2), int)
    for place in places:
        spots = (place + moves).clip(_MAP_MARGIN, [_MAP_WIDTH - _MAP_MARGIN, height - _MAP_MARGIN])
        is_free = (np.linalg.norm(spots[:, None] - taken, axis=2) >= _LABEL).all(axis=1)
        taken = np.vstack([taken, spots[is_free.argmax()]])
    return taken.tolist()


def left_out_by_reason(findings: Findings) -> list[tuple[str, int, list[str]]]:
    """Each reason, the number of its columns, and the first of their names."""
    by_reason = defaultdict(list)
    for name, reason in findings.left_out.items():
        by_reason[reason].append(name)
    most = 0 if findings.anonymous else _NAMES_SHOWN  # a term that one row holds is left out too
    return [
        (reason, len(names), [formatting.column_text(name) for name in names[:most]])
        for reason, names in by_reason.items()
    ]


def between_examples(findings: Findings) -> list[tuple[str, list[tuple[int, float]]]]:
    """Each row's name, and its two highest memberships with their clusters."""
    rows = zip(findings.between.examples.tolist(), findings.between_membership, strict=True)
    return [
        (findings.row_names[row], [(int(k), own[k]) for k in np.argsort(-own, kind="stable")[:2]])
        for row, own in rows
    ]


def unusual_examples(findings: Findings) -> list[tuple[str, list[Any]]]:
    """Each row's name, and its cells."""
    return [
        (findings.row_names[row], list(cells.itertuples()))
        for row, cells in findings.unusual.groupby("row", sort=False)
    ]


def bar_paths(bars: Array) -> list[tuple[int, str]]:
    """Each source with its path, in a box of (bars, `HEIGHT`). Later paths cover earlier ones."""
    tops = np.rint(HEIGHT * np.cumsum(bars, axis=1)).astype(int)
    is_seen = np.diff(tops, axis=1, prepend=0).any(axis=0)
    return [(source, _steps(tops[:, source])) for source in np.flatnonzero(is_seen)[::-1].tolist()]


def _steps(heights: Array) -> str:
    starts = np.flatnonzero(np.diff(heights, prepend=-1))
    rises, widths = np.diff(heights[starts], prepend=0), np.diff(starts, append=len(heights))
    steps = "".join(f"v{-rise}h{width}" for rise, width in zip(rises, widths, strict=True))
    return f"M0 {HEIGHT}{steps}V{HEIGHT}z"
