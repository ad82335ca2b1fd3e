"""The stacked bars of proportions: rows by group and then by source, pooled if they are many.

The sources of an admixture: how much of the rows each makes up, and what marks it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.analysis import formatting
from sfumato.analysis.describe.description import SUGGESTED
from sfumato.analysis.explain import smallest
from sfumato.analysis.profiles import LEAST_QUOTED
from sfumato.analysis.scored import Scored, column_names
from sfumato.arrays import Array

MOST_BARS = 1000
OTHERS = "others"

# Of one source, for a row to count as unmixed. Maximum likelihood gives such a row a few percent
# of each other source, so that HapMap's unmixed populations get only 81% to 90% of their own.
PURE = 0.8
N_MARKERS = 10
_NAMING_TERMS = 3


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


class Marker(NamedTuple):
    """A term, an allele or an answer."""

    column: Hashable
    level: Any  # None for a term or an allele count
    in_source: float
    in_others: float  # the mean of the other sources

    @property
    def text(self) -> str:
        name = formatting.column_text(self.column)
        return name if self.level is None else f"{name}: {formatting.cell_text(self.level)}"


@dataclass(frozen=True)
class Sources:
    """For an admixture, what a `Description` is for clusters."""

    sizes: pd.DataFrame  # each source's `share` of it all, and the rows that are `pure` in it
    markers: list[list[Marker]]
    are_terms: bool
    suggested_names: list[str]
    cluster_names: list[str] | None

    @property
    def shown_names(self) -> list[str]:
        return self.cluster_names or [name + SUGGESTED for name in self.suggested_names]

    def headline(self, source: int) -> str:
        n_shown = 8 if self.are_terms else 3
        parting = ", " if self.are_terms else "; "
        return parting.join(marker.text for marker in self.markers[source][:n_shown])


def gives_proportions(model: Any) -> bool:
    return hasattr(type(model), "profiles_")


def check_admixture(model: Any) -> None:
    if not gives_proportions(model):
        raise ValueError(f"A {type(model).__name__} has no sources. Fit sfumato.Admixture.")


def describe_sources(
    scored: Scored,
    groups: list[Group],
    terms: Sequence[Hashable] | None = None,
    anonymous: bool = False,
) -> Sources:
    model, weights = scored.estimator, scored.rows.row_weights.astype(np.float64)
    shares = np.average(scored.membership, 0, weights)
    sizes = {
        "share": shares,
        "pure": np.sum(scored.membership[weights > 0] >= PURE, axis=0),
        "blank": np.average(scored.blank_share, 0, weights),
    }
    markers = top_markers(model, N_MARKERS, terms, scored if anonymous else None)
    are_terms = model.distribution_ == "multinomial"
    names = [_suggestion(source, own, are_terms, groups) for source, own in enumerate(markers)]
    known = list(map(str, model.known_labels_ or ()))
    names[: len(known)] = known
    frame = pd.DataFrame(sizes).rename_axis("source")
    return Sources(frame, markers, are_terms, names, model.cluster_names_)


def top_markers(
    model: Any,
    most: int,
    terms: Sequence[Hashable] | None = None,
    common_in: Scored | None = None,
) -> list[list[Marker]]:
    """A term must be both frequent and telling; an allele or an answer differ most from the rest.

    Given `common_in`, none is taken that only a few of those rows have.
    """
    profiles, distribution = model.profiles_, model.distribution_
    values = np.nan_to_num(profiles.to_numpy())
    overall = values.mean(axis=0)
    others = (values.sum(axis=0) - values) / max(len(values) - 1, 1)
    if len(values) == 1:
        merits, others = values * (distribution == "multinomial"), values
    elif distribution == "multinomial":
        merits = values * np.log((values + 1e-30) / (overall + 1e-30))
    else:
        merits = abs(values - others) if distribution == "binomial" else values - others
    if common_in is not None:
        merits *= _rows_with(common_in, profiles) >= LEAST_QUOTED
    by_position = None if terms is None else column_names(model.columns_, terms)

    def marker(source: int, place: int) -> Marker:
        label = profiles.columns[[place]].tolist()[0]
        column, level = label if distribution == "categorical" else (label, None)
        if by_position is not None and model.columns_.names is None:
            column = by_position[column]
        return Marker(column, level, float(values[source, place]), float(others[source, place]))

    return [
        [marker(source, place) for place in smallest(-own, most).tolist() if own[place] > 1e-9]
        for source, own in enumerate(merits)
    ]


def _rows_with(scored: Scored, profiles: pd.DataFrame) -> Array:
    """For each column of `profiles`. A term may be frequent though a single row has it."""
    columns, rows = scored.columns, scored.rows
    counted = rows.take(np.flatnonzero(rows.row_weights > 0))
    if scored.estimator.distribution_ != "multinomial":
        return scored.membership[rows.row_weights > 0].sum(axis=0) @ profiles.fillna(0).to_numpy()
    if columns.sparse:
        block: Any = counted.blocks[0]
        n_rows = np.bincount(block.features[block.values != 0], minlength=len(columns.used))
    else:
        cells = counted.toarray()[:, : len(columns.used)] / columns.factor[columns.used]
        n_rows = np.sum(cells + columns.centre[columns.used] > 1e-3, axis=0)
    by_name = pd.Series(n_rows, list(map(columns.name, columns.used.tolist())))
    return by_name.reindex(profiles.columns, fill_value=0).to_numpy()


def _suggestion(source: int, markers: list[Marker], are_terms: bool, groups: list[Group]) -> str:
    if are_terms and markers:
        return ", ".join(marker.text for marker in markers[:_NAMING_TERMS])
    labelled = [group for group in groups if group.label not in ("", OTHERS)]
    if labelled and len(groups[0].mean) > 1:
        return (
            f"Most in {formatting.cell_text(max(labelled, key=lambda own: own.mean[source]).label)}"
        )
    return markers[0].text if markers and markers[0].level is not None else f"Source {source}"
