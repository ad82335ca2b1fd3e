"""Response style: whether clusters mostly differ in how high people rate, or how much they tick."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from sfumato.analysis import formatting
from sfumato.analysis.profiles import Profiles, ratio
from sfumato.arrays import Array
from sfumato.columns.codebook import TICK_LEVELS, Kind
from sfumato.wording import counted, spelled

# Among fewer columns, real profiles too often happen to be high or low together.
_MIN_COLUMNS, _MAX_COLUMNS = 5, 2000
_MIN_ELEVATION_SHARE = 0.5  # of the sum of all columns' eta squared
_MIN_SEPARATION = 0.05  # the mean eta squared of a scale's columns
_WIDEST_SCALE = 100
_TICKED = {TICK_LEVELS[1], "yes", "true"}
_RATINGS, _TICKS = "ratings", "ticks"

Scale = tuple[str, Hashable]  # ratings or ticks, and the highest answer


class ResponseStyle(NamedTuple):
    """A habit of answering that explains most of the differences between the clusters."""

    kind: str  # "ratings" or "ticks"
    columns: list[Hashable]  # that share the scale
    share: float  # of the between-cluster variance that the mean level of answers explains

    @property
    def what(self) -> str:
        return "how many boxes people tick" if self.kind == _TICKS else "how high people rate"

    @property
    def sentence(self) -> str:
        example = formatting.shortened(formatting.name_parts(self.columns[0])[0], 50)
        share = formatting.percent(self.share)
        return (
            f"The clusters mostly differ in {self.what}: that is {share} of "
            f"what sets them apart, chiefly in “{example}” and "
            f"{counted(len(self.columns) - 1, 'column')} like it. If this is only a habit of "
            f"answering, give those columns to {spelled('center_rows')}, which groups people by "
            "what they put first."
        )


def response_style(profiles: Profiles, names: pd.Index) -> ResponseStyle | None:
    """The response style, if the clusters differ more in elevation than in shape; else None.

    Among columns that share a scale, a cluster's elevation is its mean offset from everyone, and
    its shape is what remains of the offsets. Each column counts by its separation.
    """
    used = profiles.counter.columns.used
    if profiles.counter.counts_terms or not _MIN_COLUMNS <= len(used) <= _MAX_COLUMNS:
        return None
    separation, scales = profiles.separation(), _means_by_scale(profiles)
    by_elevation = {
        scale: _share_of_elevation(profiles, means) * separation[list(means)].sum()
        for scale, means in scales.items()
        if len(means) >= _MIN_COLUMNS and separation[list(means)].mean() >= _MIN_SEPARATION
    }
    if sum(by_elevation.values()) <= _MIN_ELEVATION_SHARE * separation.sum():
        return None
    main_scale = max(by_elevation, key=by_elevation.__getitem__)
    share = float(sum(by_elevation.values()) / separation.sum())
    columns = [names[used[index]] for index in scales[main_scale] if profiles.nameable[index]]
    return ResponseStyle(main_scale[0], columns, share) if columns else None


def _share_of_elevation(profiles: Profiles, means: dict[int, Array]) -> float:
    """The share of one scale's between-cluster sum of squares that elevation explains."""
    values = np.array(list(means.values())).T
    offsets, weights = np.nan_to_num(values[:-1] - values[-1]), profiles.answered[:-1, list(means)]
    elevations = np.nan_to_num(ratio((weights * offsets).sum(axis=1), weights.sum(axis=1)))
    return float(weights.sum(axis=1) @ elevations**2 / (weights * offsets**2).sum())


def _means_by_scale(profiles: Profiles) -> dict[Scale, dict[int, Array]]:
    """Each column's mean in the clusters, by scale.

    Scales are keyed by their highest answer, since an item's lowest may never have been given.
    """
    counter, columns = profiles.counter, profiles.counter.columns
    scales: dict[Scale, dict[int, Array]] = defaultdict(dict)
    for used, column in enumerate(columns.used.tolist()):
        values = profiles.values[:, counter.starts[used] : counter.starts[used + 1]]
        levels = [str(level).casefold() for level in columns.vocabulary.levels(column)]
        if len(levels) == 2 and (ticked := sorted(_TICKED.intersection(levels))):
            scales[_TICKS, ticked[0]][used] = values[:, levels.index(ticked[0])]
        elif counter.kinds[used] == Kind.ORDERED:
            scales[_RATINGS, levels[-1]][used] = values @ np.arange(len(levels))
        elif counter.kinds[used] == Kind.NUMBER and profiles.is_share[used]:
            scales[_TICKS, 1][used] = values[:, 0]
        elif counter.kinds[used] == Kind.NUMBER and columns.ranges is not None:
            top = columns.ranges[1, column]
            if top % 1 == 0 and 2 < top <= _WIDEST_SCALE:
                scales[_RATINGS, top][used] = values[:, 0]
    return scales
