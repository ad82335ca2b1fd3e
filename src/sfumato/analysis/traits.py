"""Pick, from the profiles, the few facts that best set each cluster apart from everyone."""

from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.analysis import words
from sfumato.analysis.profiles import Profiles, ratio
from sfumato.arrays import Array
from sfumato.columns.column import Kind
from sfumato.columns.parsing import as_label

_LEAST_STRENGTH = 0.06
# "Has it" reads better than "lacks it", and one level better than a range, if about as strong.
_LACK_DISCOUNT, _RANGE_DISCOUNT = 0.6, 0.9
_SHARED_DISCOUNT = 0.5  # for a trait that another cluster has as strongly
_MOST_UNDER_A_QUESTION = 3
_FULL_CONTRAST = 0.5, 1.5  # of a share, and of a mean in standard deviations


class Trait(NamedTuple):
    """One fact about one cluster."""

    cluster: int
    column: Hashable
    level: Any  # None for a number or a term
    relation: str  # "is", "at least", "at most", "has" (a term), "mean" or "mean date"
    in_cluster: float  # a share of the rows that have the cell, or their mean
    overall: float
    answered: float  # the share of the cluster that has the cell
    strength: float  # at most the difference in standard deviations; it ranks the traits
    by_cluster: Array  # (clusters,) what `in_cluster` is in each
    contrasts: Array  # (clusters,) from -1 to 1: how far each lies below or above everyone

    @property
    def is_share(self) -> bool:
        return not self.relation.startswith("mean")

    @property
    def answer(self) -> str:
        """What is counted, in the column's own labels."""
        if self.level is None:
            return "" if self.is_share else "average"
        ending = {"at least": " or above", "at most": " or below"}.get(self.relation, "")
        return words.cell_text(self.level) + ending

    @property
    def subject(self) -> str:
        name = words.column_text(self.column)
        if self.level is True or not self.answer:
            return name
        return f"{name} = {self.answer}" if self.is_share else f"{name}, {self.answer}"

    def show(self, value: float, beside: float | None = None) -> str:
        """A value of this trait as text."""
        if not np.isfinite(value):
            return words.number(value)
        if self.relation == "mean":
            return words.number(value, beside)
        return words.percent(value) if self.is_share else words.day(value)

    @property
    def figures(self) -> tuple[str, str]:
        return self.show(self.in_cluster, self.overall), self.show(self.overall, self.in_cluster)

    @property
    def text(self) -> str:
        return "{}: {} vs {}".format(self.subject, *self.figures)


class _Candidates(NamedTuple):
    """Every entry, then each ordinal column's ranges of levels."""

    entry: Array  # (candidates,)
    side: Array  # (candidates,) 0 for the level itself, 1 for it and above, -1 for it and below
    values: Array  # (clusters + 1, candidates)


def find_traits(profiles: Profiles, names: pd.Index, n_traits: int) -> list[Trait]:
    """Each cluster's strongest traits, strongest first, at most one for a column."""
    candidates, traits = _candidates(profiles), []
    columns = profiles.counter.column[candidates.entry]
    extremes = _extremes(candidates.values)
    for cluster in range(len(profiles.totals.rows)):
        strength = _strengths(profiles, candidates, cluster)
        strength *= _exclusiveness(candidates.values, extremes, cluster)
        order = np.flatnonzero(strength > _LEAST_STRENGTH)
        order = order[np.argsort(-strength[order], kind="stable")]
        best_of_column = order[np.sort(np.unique(columns[order], return_index=True)[1])]
        found = [
            _trait(profiles, names, candidates, cluster, index, strength[index])
            for index in best_of_column[: 4 * n_traits]
        ]
        traits += _varied(found, n_traits)
    return traits


def _candidates(profiles: Profiles) -> _Candidates:
    counter, values = profiles.counter, profiles.values
    entries = np.arange(values.shape[1])
    ordinal = entries[counter.kinds[counter.column] == Kind.ORDERED]
    first, end = (
        counter.starts[counter.column[ordinal]],
        counter.starts[counter.column[ordinal] + 1],
    )
    is_inner = (ordinal > first) & (ordinal < end - 1)
    if not is_inner.any():
        return _Candidates(entries, np.zeros_like(entries), values)
    inner = ordinal[is_inner]
    running = np.cumsum(np.nan_to_num(values[:, ordinal]), axis=1)
    places = np.flatnonzero(is_inner)
    lowest = first[is_inner]
    up_to = running[:, places] - running[:, places - (inner - lowest)] + values[:, lowest]
    ranges = np.hstack([1 - up_to + values[:, inner], up_to]).clip(0, 1)
    sides = np.repeat([0, 1, -1], [len(entries), len(inner), len(inner)])
    return _Candidates(np.concatenate([entries, inner, inner]), sides, np.hstack([values, ranges]))


def _strengths(profiles: Profiles, candidates: _Candidates, cluster: int) -> Array:
    counter, totals = profiles.counter, profiles.totals
    columns = counter.column[candidates.entry]
    own, everyone = candidates.values[cluster], candidates.values[-1]
    # Cohen's h for shares is on the scale of a difference in standard deviations.
    angles = 2 * np.arcsin(np.sqrt(np.clip([own, everyone], 0, 1)))
    shift = ratio(own - everyone, profiles.deviation[columns])
    effect = np.where(profiles.is_share[columns], angles[0] - angles[1], shift)
    lacking = 0.0 if counter.counts_terms else _LACK_DISCOUNT
    is_level = counter.counts_terms | (counter.kinds[columns] >= Kind.ORDERED)
    discount = np.where(is_level & (effect < 0), lacking, 1)
    discount[candidates.side != 0] *= _RANGE_DISCOUNT
    # A column that few in the cluster have answered says little about the cluster.
    answered = profiles.answered[cluster, columns]
    n_answers = answered * max(totals.rows.sum() / totals.weight.sum(), 1)
    others = 1 - ratio(answered, profiles.answered[-1, columns])
    error = np.sqrt(ratio(others.clip(0), n_answers))
    coverage = ratio(answered, profiles.weight[cluster])
    return np.nan_to_num((np.abs(effect) - error) * discount * coverage)


def _extremes(values: Array) -> Array:
    """Each candidate's two lowest and two highest values among the clusters, shape (4, n)."""
    ranked = np.sort(np.where(np.isnan(values), values[-1], values), axis=0)
    return ranked[[0, 1, -2, -1]]


def _exclusiveness(values: Array, extremes: Array, cluster: int) -> Array:
    """1 if no other cluster differs from everyone in the same way, and less as one comes close."""
    own, everyone = values[cluster], values[-1]
    lead = np.where(own > everyone, own - extremes[2], extremes[1] - own)
    alone = np.nan_to_num(ratio(lead, np.abs(own - everyone))).clip(0, 1)
    return _SHARED_DISCOUNT + (1 - _SHARED_DISCOUNT) * alone


def _trait(
    profiles: Profiles,
    names: pd.Index,
    candidates: _Candidates,
    cluster: int,
    index: int,
    strength: float,
) -> Trait:
    counter, columns = profiles.counter, profiles.counter.columns
    entry, values = candidates.entry[index], candidates.values[:, index]
    used = counter.column[entry]
    column, level = columns.used[used], None
    if counter.counts_terms:
        relation = "has"
    elif counter.kinds[used] >= Kind.ORDERED:
        position = columns.vocabulary.starts[column] + entry - counter.starts[used]
        level = as_label(columns.vocabulary.labels[position])
        relation = ("is", "at least", "at most")[candidates.side[index]]
    elif profiles.is_share[used]:
        level, relation = 1, "is"
    else:
        relation = "mean date" if counter.kinds[used] == Kind.DATE else "mean"
    answered = profiles.answered[cluster, used] / profiles.weight[cluster]
    full = (
        _FULL_CONTRAST[0]
        if profiles.is_share[used]
        else _FULL_CONTRAST[1] * profiles.deviation[used]
    )
    return Trait(
        cluster=cluster,
        column=names[column],
        level=level,
        relation=relation,
        in_cluster=float(values[cluster]),
        overall=float(values[-1]),
        answered=float(answered),
        strength=float(strength),
        by_cluster=values[:-1].copy(),
        contrasts=np.nan_to_num((values[:-1] - values[-1]) / full).clip(-1, 1),
    )


def _varied(traits: list[Trait], most: int) -> list[Trait]:
    """The first `most`, except that one grid of questions may not crowd out all the others."""
    seen: Counter[str] = Counter()
    repeats = []
    for trait in traits:
        question = words.name_parts(trait.column)[1]
        seen[question] += 1
        repeats.append(bool(question) and seen[question] > _MOST_UNDER_A_QUESTION)
    return [traits[index] for index in np.sort(np.argsort(repeats, kind="stable")[:most])]
