"""Describe the sources of an admixture: their sizes, their markers and their stacked bars."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.analysis import formatting
from sfumato.analysis.explain import smallest
from sfumato.analysis.scored import ScoredTable, column_names
from sfumato.analysis.suppression import LEAST_QUOTED, suppressed
from sfumato.arrays import Array

MAX_BARS = 1000
OTHERS = "others"

# A row counts as unmixed from this proportion of one source. Maximum likelihood gives such a row a
# few percent of each other source: HapMap's unmixed populations reach only 81% to 90%.
UNMIXED_PROPORTION = 0.8
N_MARKERS = 10
_NAMING_TERMS = 3


class BarGroup(NamedTuple):
    """The stacked bars of one group of rows."""

    label: Any
    n_rows: int
    mean: Array  # (sources,) weighted
    bars: Array  # (bars, sources) each is the mean of a run of rows


class Marker(NamedTuple):
    """A term, an allele or an answer that is characteristic of a source."""

    column: Hashable
    level: Any  # None for a term or an allele count
    in_source: float
    in_others: float  # the mean of the other sources

    @property
    def text(self) -> str:
        name = formatting.column_text(self.column)
        return name if self.level is None else f"{name}: {formatting.cell_text(self.level)}"


@dataclass(frozen=True)
class SourceDescription:
    """The size, markers and name of each source of an admixture."""

    sizes: pd.DataFrame  # by source: its `share`, its `pure` rows, and the `blank` share of cells
    markers: list[list[Marker]]
    are_terms: bool
    suggested_names: list[str]
    cluster_names: list[str] | None

    def headline(self, source: int) -> str:
        n_shown = 8 if self.are_terms else 3
        separator = ", " if self.are_terms else "; "
        return separator.join(marker.text for marker in self.markers[source][:n_shown])


def gives_proportions(model: Any) -> bool:
    """Whether the model's memberships are admixture proportions. It need not be fitted."""
    return hasattr(type(model), "profiles_")


def check_admixture(model: Any) -> None:
    if not gives_proportions(model):
        raise ValueError(f"A {type(model).__name__} has no sources. Fit sfumato.Admixture.")


def describe_sources(
    scored: ScoredTable,
    groups: list[BarGroup],
    terms: Sequence[Hashable] | None = None,
    anonymous: bool = False,
) -> SourceDescription:
    """Sizes, markers and names. With `anonymous`, markers of only a few rows are left out."""
    model, weights = scored.estimator, scored.rows.row_weights.astype(np.float64)
    shares = np.average(scored.membership, 0, weights)
    sizes = {
        "share": shares,
        "pure": np.sum(scored.membership[weights > 0] >= UNMIXED_PROPORTION, axis=0),
        "blank": np.average(scored.blank_share, 0, weights),
    }
    markers = top_markers(model, N_MARKERS, terms, scored if anonymous else None)
    are_terms = model.distribution_ == "multinomial"
    names = [_suggest_name(source, top, are_terms, groups) for source, top in enumerate(markers)]
    known = list(map(str, model.known_labels_ or ()))
    names[: len(known)] = known
    frame = pd.DataFrame(sizes).rename_axis("source")
    return SourceDescription(frame, markers, are_terms, names, model.cluster_names_)


def top_markers(
    model: Any,
    limit: int,
    terms: Sequence[Hashable] | None = None,
    common_in: ScoredTable | None = None,
) -> list[list[Marker]]:
    """Each source's best markers, at most `limit`.

    A term is scored by its part in the source's Kullback-Leibler divergence from the mean source;
    an allele or an answer by its difference from the other sources. Given `common_in`, markers
    that only a few of those rows have are left out, and so are sources of only a few rows.
    """
    profiles, distribution = model.profiles_, model.distribution_
    values = np.nan_to_num(profiles.to_numpy())
    is_shown = np.ones(len(values), bool)
    if common_in is not None:
        is_shown = _source_rows(common_in).round() >= LEAST_QUOTED
    total, n_shown = values[is_shown].sum(axis=0), int(is_shown.sum())
    overall, others = total / max(n_shown, 1), (total - values) / max(n_shown - 1, 1)
    if n_shown == 1:
        scores, others = values * (distribution == "multinomial"), values
    elif distribution == "multinomial":
        scores = values * np.log((values + 1e-30) / (overall + 1e-30))
    else:
        scores = abs(values - others) if distribution == "binomial" else values - others
    if common_in is not None:
        scores *= np.outer(is_shown, _row_frequencies(common_in, profiles) > LEAST_QUOTED - 0.5)
    by_position = None if terms is None else column_names(model.columns_, terms)

    def marker(source: int, feature: int) -> Marker:
        label = profiles.columns[[feature]].tolist()[0]
        column, level = label if distribution == "categorical" else (label, None)
        if by_position is not None and model.columns_.names is None:
            column = by_position[column]
        return Marker(column, level, float(values[source, feature]), float(others[source, feature]))

    def best(source: int) -> list[Marker]:
        features = smallest(-scores[source], limit).tolist()
        return [marker(source, feature) for feature in features if scores[source, feature] > 1e-9]

    return list(map(best, range(len(scores))))


def stack_bars(
    proportions: Array,
    groups: pd.Series | None = None,
    weights: Array | None = None,
    most_bars: int = MAX_BARS,
    least_rows: int = 1,
    like: Array | None = None,
) -> list[BarGroup]:
    """Stacked bars of `proportions`, sorted by group and then by source.

    With more rows than `most_bars`, adjacent rows are averaged. No bar stands for fewer than
    `least_rows`. Given `like`, the rows are sorted by those proportions instead.
    """
    like = proportions if like is None else like
    weights = np.ones(len(like)) if weights is None else weights
    rows_per_bar = max(len(like) / most_bars, least_rows)
    bar_groups = []
    for label, rows in _split_into_groups(groups, np.flatnonzero(weights > 0), like, least_rows):
        ordered = proportions[rows[_bar_order(like[rows])]]
        n_bars = max(int(len(rows) / rows_per_bar), 1)
        starts = np.arange(n_bars + 1) * len(rows) // n_bars
        bars = np.add.reduceat(ordered, starts[:-1]) / np.diff(starts)[:, None]
        mean = np.average(proportions[rows], 0, weights[rows])
        bar_groups.append(BarGroup(label, len(rows), mean, bars))
    return bar_groups


def _split_into_groups(
    groups: pd.Series | None, rows: Array, proportions: Array, least_rows: int
) -> list[tuple[Any, Array]]:
    """The label and the rows of each group. Small groups and unlabelled rows are pooled.

    Unless the labels are ordered, groups with the same leading source are put side by side.
    """
    if groups is None:
        return [("", rows)] * (len(rows) >= least_rows)
    codes = groups.cat.codes.to_numpy()[rows]
    sizes = np.bincount(codes + 1, minlength=len(groups.cat.categories) + 1)
    if least_rows > 1:
        codes = np.where(suppressed(sizes)[codes + 1], -1, codes)
    by_label = [(label, rows[codes == code]) for code, label in enumerate(groups.cat.categories)]
    pooled, kept = rows[codes < 0], [group for group in by_label if len(group[1])]
    if kept and not groups.cat.ordered:
        means = np.array([proportions[members].mean(axis=0) for _, members in kept])
        kept = [kept[index] for index in np.lexsort((-means.max(axis=1), means.argmax(axis=1)))]
    return kept + [(OTHERS, pooled)] * (len(pooled) >= least_rows)


def _bar_order(proportions: Array) -> Array:
    """Sort a group's rows by leading source, commonest first, then by decreasing proportion."""
    ranks = np.argsort(np.argsort(-proportions.mean(axis=0), kind="stable"))
    return np.lexsort((-proportions.max(axis=1), ranks[proportions.argmax(axis=1)]))


def _source_rows(scored: ScoredTable) -> Array:
    """Each source's unweighted sum of proportions, which is the number of rows that it rests on."""
    return scored.membership[scored.rows.row_weights > 0].sum(axis=0)


def _row_frequencies(scored: ScoredTable, profiles: pd.DataFrame) -> Array:
    """How many rows have each column of `profiles`: counted, but estimated for alleles.

    A term can be frequent in a source although a single row has it.
    """
    columns, rows = scored.columns, scored.rows
    counted = rows.take(np.flatnonzero(rows.row_weights > 0))
    if scored.estimator.distribution_ == "binomial":
        return _source_rows(scored) @ profiles.fillna(0).to_numpy()
    if scored.estimator.distribution_ == "categorical":
        one_hot = scored.estimator.model_.apply_transforms(counted)
        return one_hot.sums(one_hot.asarray(np.ones((1, counted.n_rows))))[0, : profiles.shape[1]]
    if columns.sparse:
        block: Any = counted.blocks[0]
        n_rows = np.bincount(block.features[block.values != 0], minlength=len(columns.used))
    else:
        cells = counted.toarray()[:, : len(columns.used)] / columns.factor[columns.used]
        n_rows = np.sum(cells + columns.centre[columns.used] > 1e-3, axis=0)
    by_name = pd.Series(n_rows, list(map(columns.name, columns.used.tolist())))
    return by_name.reindex(profiles.columns, fill_value=0).to_numpy()


def _suggest_name(
    source: int, markers: list[Marker], are_terms: bool, groups: list[BarGroup]
) -> str:
    """Name a source by its top terms, the group richest in it, or its top answer."""
    if are_terms and markers:
        return ", ".join(marker.text for marker in markers[:_NAMING_TERMS])
    labelled = [group for group in groups if group.label not in ("", OTHERS)]
    if labelled and len(groups[0].mean) > 1:
        highest = max(labelled, key=lambda group: group.mean[source])
        return f"Most in {formatting.cell_text(highest.label)}"
    return markers[0].text if markers and markers[0].level is not None else f"Source {source}"
