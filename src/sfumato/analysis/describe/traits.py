"""Traits: the few facts that best set each cluster apart from everyone, and their wording."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from sfumato.analysis import formatting
from sfumato.analysis.describe.candidates import Candidates, all_candidates, strengths
from sfumato.analysis.describe.lift import lift_text
from sfumato.analysis.number_codes import MIN_BATTERY_ITEMS
from sfumato.analysis.profiles import Profiles
from sfumato.arrays import Array
from sfumato.columns.codebook import Kind, Role
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.lexicon import LazyPattern

_EDGE = r"([$€£]?\d+(?:,\d{3})*)"
_BAND = LazyPattern(  # such as "45 - 59 years"
    rf"{_EDGE} ?(?:[-\u2013~]|{{bands.to}}) ?{_EDGE}( ?[^\W\d]{{2,}})?"
)
# `Trait.contrasts` reaches 1 at these differences: in a share, and in standard deviations.
_FULL_CONTRAST = 0.5, 1.5

Item = TypeVar("Item")  # anything with a `column`


class Trait(NamedTuple):
    """One fact about one cluster."""

    cluster: int
    column: Hashable
    level: Any  # None for a mean or a term
    relation: str  # "is", "at least", "at most", "has" (a term), "mean" or "mean date"
    in_cluster: float  # a share of the rows that have the cell, or their mean
    overall: float
    answered: float  # the share of the cluster that has the cell
    strength: float  # at most the difference in standard deviations; it ranks the traits
    used: bool  # whether the clusters were found in this column
    by_cluster: Array  # (clusters,) what `in_cluster` is in each
    contrasts: Array  # (clusters,) from -1 to 1: how far each lies below or above everyone
    rises: bool = False  # whether the levels are bands of numbers, from low to high
    last_code: int | None = None  # in a column of codes, where the range from `level` ends
    lift: float | None = None  # of an item: `in_cluster` over `overall`

    @property
    def is_share(self) -> bool:
        return not self.relation.startswith("mean")

    @property
    def question(self) -> str:
        """The question that the column stands under, if any."""
        return formatting.name_parts(self.column)[1]

    @property
    def answer(self) -> str:
        """What is counted, in the column's labels."""
        if self.level is None:
            return "" if self.is_share else "average"
        if self.last_code not in (None, self.level):
            low, high = sorted([self.level, self.last_code])
            return f"{low} {'or' if high == low + 1 else 'to'} {high}"
        label = formatting.cell_text(self.level)
        if self.relation == "is":
            return label
        is_upward = self.relation == "at least"
        if self.rises and (band := _BAND.fullmatch(label)):  # "45 or above" for "45 - 59 or above"
            label = band[1 if is_upward else 2] + (band[3] or "")
        return f"{label} or {'above' if is_upward else 'below'}"

    @property
    def subject(self) -> str:
        """What is counted, in words that stand alone."""
        return self._subject(formatting.column_text(self.column))

    def _subject(self, name: str) -> str:
        if self.level is True or not self.answer:
            return name
        return f"{name} = {self.answer}" if self.is_share else f"{name}, {self.answer}"

    def show(self, value: float, beside: float | None = None) -> str:
        """A value of this trait as text."""
        if not np.isfinite(value):
            return formatting.number(value)
        if self.relation == "mean":
            return formatting.number(value, beside)
        return formatting.percent(value) if self.is_share else formatting.day(value)

    @property
    def figures(self) -> tuple[str, str]:
        """`in_cluster` and `overall` as text."""
        return self.show(self.in_cluster, self.overall), self.show(self.overall, self.in_cluster)

    @property
    def text(self) -> str:
        """The fact as it is read under its `question`."""
        item = formatting.shortened(formatting.name_parts(self.column)[0], 90)
        lift = f", {lift_text(self.lift)}" if self.lift else ""
        return "{}: {} vs {}{}".format(self._subject(item), *self.figures, lift)


def find_traits(profiles: Profiles, names: pd.Index, n_traits: int) -> list[Trait]:
    """Each cluster's strongest traits, strongest first, at most one for a column."""
    candidates, traits = all_candidates(profiles), []
    positions = profiles.counter.columns.used[candidates.column]
    cuts = _battery_cuts(profiles, candidates) if candidates.side.any() else None
    for cluster, (kept, strength) in enumerate(strengths(profiles, candidates)):
        order = np.argsort(-strength, kind="stable")
        if cuts is not None and len(cuts) and len(kept):
            order = order[_at_one_cut(cuts, kept, strength)[order]]
        # Keep only each column's strongest candidate.
        order = order[np.sort(np.unique(positions[kept[order]], return_index=True)[1])]
        order = order[: 4 * n_traits]
        columns = names[positions[kept[order]]].tolist()
        for rank in _pick_varied(columns, n_traits):
            best, name = order[rank], columns[rank]
            candidate = candidates.take(kept[best])
            traits.append(trait_of(profiles, candidate, name, cluster, strength[best]))
    return traits


def _battery_cuts(profiles: Profiles, candidates: Candidates) -> pd.DataFrame:
    """The `battery` and the `cut` of each candidate that is of a battery, by its position.

    A battery is a run of neighbouring columns with one scale, of over three answers.
    A cut lies between two answers, or for a single answer inside the scale, on that answer.
    """
    columns, is_range = profiles.counter.columns, candidates.side != 0
    ends = pd.Series(candidates.end[is_range]).groupby(candidates.column[is_range])
    scales = ends.agg(["min", "max"])
    scales = scales[scales["max"] - scales["min"] > 2]
    answers = map(tuple, map(columns.vocabulary.levels, columns.used[scales.index]))
    keys = pd.Series(list(zip(answers, scales["min"], scales["max"], strict=True)))
    is_first = (np.diff(keys.factorize()[0], prepend=-1) != 0) | (
        np.diff(scales.index, prepend=-1) > 1
    )
    scales["battery"] = runs = np.cumsum(is_first)
    scales = scales[np.bincount(runs)[runs] >= MIN_BATTERY_ITEMS]
    positions = np.flatnonzero(np.isin(candidates.column, scales.index))
    items = candidates.take(positions)
    low, high, battery = scales.loc[items.column].to_numpy().T
    side = items.side + (items.level == high) * 1 - (items.level == low) * 1
    return pd.DataFrame({"battery": battery, "cut": items.level - side / 2}, positions)


def _at_one_cut(cuts: pd.DataFrame, kept: Array, strength: Array) -> Array:
    """Which of the `kept` candidates stay if each battery has just its strongest cut."""
    cuts = cuts.reindex(kept).assign(strength=strength).reset_index(drop=True)
    totals = cuts.groupby(["battery", "cut"])["strength"].transform("sum")
    return ~(totals < totals.groupby(cuts["battery"]).transform("max")).to_numpy()


def trait_of(
    profiles: Profiles, candidate: Candidates, name: Hashable, cluster: int, strength: float = 0
) -> Trait:
    """One candidate as a trait of `cluster`. `name` is its column's."""
    used, values, columns = int(candidate.column), candidate.values, profiles.counter.columns
    level, relation = _level_and_relation(profiles, candidate)
    is_share = not relation.startswith("mean")
    full = _FULL_CONTRAST[0] if is_share else _FULL_CONTRAST[1] * profiles.deviation[used]
    contrasts = ((values[:-1] - values[-1]) / full).clip(-1, 1)
    return Trait(
        cluster=cluster,
        column=name,
        level=level,
        relation=relation,
        in_cluster=float(values[cluster]),
        overall=float(values[-1]),
        answered=float(profiles.answered[cluster, used] / (profiles.weight[cluster] or 1)),
        strength=float(strength),
        used=bool(columns.roles[columns.used[used]] != Role.DESCRIBED),
        by_cluster=values[:-1].copy(),
        contrasts=np.where(np.isnan(contrasts), 0, contrasts),
        rises=bool(candidate.side)
        and _are_ascending_bands(columns.vocabulary.levels(columns.used[used])),
        last_code=int(candidate.end) if candidate.is_code else None,
        lift=float(values[cluster] / values[-1]) if columns.lift and values[-1] else None,
    )


def _level_and_relation(profiles: Profiles, candidate: Candidates) -> tuple[Any, str]:
    """`Trait.level` and `Trait.relation` for one candidate."""
    counter, used = profiles.counter, int(candidate.column)
    relation = ("is", "at least", "at most")[int(candidate.side)]
    if counter.counts_terms:
        return None, "has"
    if candidate.is_code:
        return int(candidate.level), relation
    if counter.kinds[used] >= Kind.ORDERED:
        vocabulary = counter.columns.vocabulary
        first = vocabulary.starts[counter.columns.used[used]]
        return as_label(vocabulary.labels[first + int(candidate.level)]), relation
    if profiles.is_share[used]:
        return 1, "is"
    return None, "mean date" if counter.kinds[used] == Kind.DATE else "mean"


def _are_ascending_bands(levels: list[Any]) -> bool:
    """Whether the levels are bands of numbers, from low to high."""
    bands = filter(None, (_BAND.fullmatch(str(level)) for level in levels))
    starts = [int(re.sub(r"\D", "", band[1])) for band in bands]
    return len(starts) > 1 and starts == sorted(starts)


def _pick_varied(columns: list[Hashable], most: int) -> list[int]:
    """Positions of the first `most` columns, with at most half from one grid if possible."""
    seen: Counter[str] = Counter()
    repeats = []
    for question in map(formatting.grid_of, columns):
        seen[question] += 1
        repeats.append(bool(question) and seen[question] > (most + 1) // 2)
    return sorted(np.argsort(repeats, kind="stable")[:most].tolist())


def by_question(items: Iterable[Item]) -> list[tuple[str, list[Item]]]:
    """Group the items whose columns stand under one question, so that it is shown once."""
    groups: dict[tuple[str, int], list[Item]] = defaultdict(list)
    for place, item in enumerate(items):
        question = formatting.name_parts(item.column)[1]  # type: ignore[attr-defined]
        groups[question, 0 if question else place].append(item)
    return [(question, group) for (question, _), group in groups.items()]


def trait_lines(traits: Iterable[Trait]) -> Iterator[str]:
    """A line for each trait, indented under its question if it has one."""
    for question, group in by_question(traits):
        if question:
            yield formatting.shortened(question, 110)
        yield from ("  " * bool(question) + trait.text for trait in group)


def in_one_line(traits: Iterable[Trait]) -> str:
    """The traits as one line, with each question in brackets after its traits."""
    parts = []
    for question, group in by_question(traits):
        facts = "; ".join(trait.text for trait in group)
        parts.append(f"{facts} ({formatting.shortened(question, 60)})" if question else facts)
    return "; ".join(parts)
