"""Which clusters, traits and columns the report and the plots show. Each list is bounded."""

from collections.abc import Hashable
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from sfumato.analysis.admixture.sources import SourceDescription
from sfumato.analysis.describe.candidates import levels_and_means
from sfumato.analysis.describe.description import Description
from sfumato.analysis.describe.traits import Trait, trait_of
from sfumato.columns.codebook import TICK_LEVELS, Kind
from sfumato.report.colours import colour_of

MOST_CARDS, MOST_LISTED, MOST_COMPARED = 24, 200, 12  # clusters
_MOST_COMPARED_TRAITS, _MOST_DESCRIBED_COLUMNS, _MOST_LEVELS = 16, 120, 12


def largest(description: Description | SourceDescription, limit: int) -> list[int]:
    """The `limit` largest clusters, in order of their numbers."""
    return sorted(description.sizes["share"].nlargest(limit).index.tolist())


def compared_traits(
    description: Description, clusters: list[int], used: bool = True
) -> list[Trait]:
    """The clusters' leading traits, taken round-robin and without duplicates.

    With `used=False` they are those of the described columns, not of the basis.
    """
    limit = min(max(3 * len(clusters), 8), _MOST_COMPARED_TRAITS)
    chosen: list[Trait] = []
    for turn in zip_longest(*(description.traits_of(cluster, used) for cluster in clusters)):
        for trait in filter(None, turn):
            if len(chosen) < limit and not any(_is_duplicate(trait, other) for other in chosen):
                chosen.append(trait)
    return sorted(chosen, key=lambda trait: trait.cluster)


def _is_duplicate(trait: Trait, other: Trait) -> bool:
    """The sign is ignored, since the shares of "no" only mirror those of "yes"."""
    return trait.column == other.column and np.allclose(abs(trait.contrasts), abs(other.contrasts))


def heat_cells(trait: Trait, clusters: list[int]) -> list[tuple[str, str]]:
    """The text and background colour of each cluster's cell, and then of the cell for all rows."""
    values, contrasts = trait.by_cluster[clusters].tolist(), trait.contrasts[clusters].tolist()
    cells = [
        (trait.show(value, trait.overall), _tint(contrast))
        for value, contrast in zip(values, contrasts, strict=True)
    ]
    return [*cells, (trait.figures[1], "")]


def _tint(contrast: float) -> str:
    """Blue above the overall figure and orange below it, or no colour if it is close."""
    opacity = round(107 * abs(contrast))
    return f"{colour_of(int(contrast < 0))}{opacity:02x}" if opacity > 4 else ""


class DescribedColumn(NamedTuple):
    """The profile of a column that was not used for the clusters."""

    column: Hashable
    separation: float
    rows: list[Trait]  # one for each level, or one for the mean
    n_more: int  # levels that are not shown


def described_columns(description: Description) -> list[DescribedColumn]:
    """The described columns that differ most between clusters, with their commonest levels."""
    if (profiles := description.described) is None:
        return []
    candidates, separation = levels_and_means(profiles), profiles.separation()
    overall = candidates.values[-1]
    may_be_shown = candidates.is_quotable & np.isfinite(overall)
    columns = []
    for column in np.argsort(-separation, kind="stable")[:_MOST_DESCRIBED_COLUMNS].tolist():
        in_column = candidates.column == column
        levels = np.flatnonzero(in_column & may_be_shown)
        commonest = np.sort(levels[np.argsort(-overall[levels], kind="stable")[:_MOST_LEVELS]])
        name = description.names_in(profiles)[profiles.counter.columns.used[column]]
        rows = [trait_of(profiles, candidates.take(level), name, 0) for level in commonest.tolist()]
        n_more = int(in_column.sum()) - len(rows)
        if profiles.counter.kinds[column] == Kind.TICK:
            rows = [row for row in rows if row.answer != TICK_LEVELS[0]]
        if rows:
            columns.append(DescribedColumn(name, float(separation[column]), rows, n_more))
    return columns
