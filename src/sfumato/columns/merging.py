"""Profiles of partitions, merged into the profile that the whole table would have."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.blocks.packing import Packed
from sfumato.columns.options import Declared
from sfumato.columns.parsing import Cells, Kind
from sfumato.columns.profile import Profile
from sfumato.columns.vocabulary import nominal_levels

# More levels than this travel only once the column is known to be no identifier or free text.
_CROWD = 4096
_SKETCH = 4096  # hashes kept to count distinct values, which gives an error of 1.6%


@dataclass(frozen=True)
class Survey:
    """A profile, and what its partitions may disagree on. Arrays have an entry for each column."""

    profile: Profile
    kinds_seen: Array  # a bit for each Kind, from the partitions that have a value in the column
    orders_seen: dict[int, set[tuple[Any, ...]]]
    coded: Array  # True where every partition holds the values as slots
    crowded: Array  # True where the levels are left out of the profile
    exempt: Array  # True where the levels are wanted however many they are

    @classmethod
    def of(cls, profile: Profile, cells: Cells | None = None, exempt: Any = False) -> "Survey":
        observed = profile.observed > 0
        coded = ~observed
        for part in cells.coded if cells else ():
            coded[part.columns] = True
        orders = {c: {tuple(order)} for c, order in profile.orders.items() if observed[c]}
        kinds, nowhere = (1 << profile.kinds) * observed, np.zeros(len(observed), bool)
        return cls(profile, kinds, orders, coded, nowhere, nowhere | exempt)._uncrowded()

    def _uncrowded(self) -> "Survey":
        profile = self.profile
        n_levels = np.bincount(profile.level_columns, minlength=len(self.coded))
        crowded = self.crowded | ((n_levels > _CROWD) & ~self.exempt)
        kept = ~crowded[profile.level_columns]
        levels = {name: getattr(profile, name)[kept] for name in _LEVEL_FIELDS}
        return replace(self, profile=replace(profile, **levels), crowded=crowded)

    def settled(self, declared: Declared) -> Declared | None:
        """What to declare so that all partitions read a column alike; None if they do already.

        As in one frame, a column of numbers here and words there holds labels.
        """
        mixed = (self.kinds_seen & (self.kinds_seen - 1)) > 0
        orders = {}
        for column, seen in self.orders_seen.items():
            if len(seen) > 1 and not mixed[column]:
                longest = max(seen, key=len)
                if all(_keeps_to(order, longest) for order in seen):
                    orders[column] = list(longest)
                else:
                    mixed[column] = True
        if not (orders or mixed.any()):
            return None
        return replace(declared, nominal=declared.nominal | mixed, orders=declared.orders | orders)


_LEVEL_FIELDS = "level_columns", "level_labels", "level_weights"


def _keeps_to(order: tuple[Any, ...], longer: tuple[Any, ...]) -> bool:
    remaining = iter(longer)
    return all(level in remaining for level in order)


def merge_surveys(parts: list[Survey | None]) -> Survey | None:
    """None stands for a partition in which no row counts."""
    surveys = [survey for survey in parts if survey is not None]
    if len(surveys) < 2:
        return surveys[0] if surveys else None
    orders: dict[int, set[tuple[Any, ...]]] = {}
    for survey in surveys:
        for column, seen in survey.orders_seen.items():
            orders[column] = orders.get(column, set()) | seen
    return Survey(
        _merge_profiles([survey.profile for survey in surveys]),
        np.bitwise_or.reduce([survey.kinds_seen for survey in surveys]),
        orders,
        np.all([survey.coded for survey in surveys], axis=0),
        np.any([survey.crowded for survey in surveys], axis=0),
        surveys[0].exempt,
    )._uncrowded()


def _merge_profiles(profiles: list[Profile]) -> Profile:
    """`n_distinct` becomes an upper bound and `monotone` False, until `Tally` settles them."""

    def stacked(name: str) -> Array:
        return np.array([getattr(profile, name) for profile in profiles])

    observed = stacked("observed")
    total = observed.sum(axis=0)
    # A partition with no value in a column has no say on it, unless none has any.
    heard = (observed > 0) | (total == 0)
    low = np.where(heard, stacked("low"), np.inf).min(axis=0)
    high = np.where(heard, stacked("high"), -np.inf).max(axis=0)
    # As within a partition, moments are taken in [-1, 1], where squares cannot overflow.
    middle, unit = low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1)
    shares = observed / np.where(total > 0, total, 1)
    means = (np.where(heard, stacked("mean"), middle) - middle) / unit
    mean = (shares * means).sum(axis=0)
    variance = (shares * ((stacked("deviation") / unit) ** 2 + (means - mean) ** 2)).sum(axis=0)
    kinds = np.where(heard, stacked("kinds"), 0).max(axis=0).astype(np.int8)
    orders = {
        column: order
        for profile, has_say in zip(profiles, heard, strict=True)
        for column, order in profile.orders.items()
        if has_say[column] and kinds[column] == Kind.ORDINAL
    }
    levels = {n: np.concatenate([getattr(p, n) for p in profiles]) for n in _LEVEL_FIELDS}
    merged = replace(
        profiles[0],
        n_rows=int(stacked("n_rows").sum()),
        total_weight=float(stacked("total_weight").sum()),
        kinds=kinds,
        observed=total,
        mean=middle + unit * mean,
        deviation=unit * np.sqrt(variance),
        low=low,
        high=high,
        n_distinct=stacked("n_distinct").sum(axis=0),
        monotone=np.zeros(len(kinds), bool),
        orders=orders,
        single_precision=bool(stacked("single_precision").all()),
        float32_input=bool(stacked("float32_input").all()),
        **levels,
    )
    merged.level_columns, merged.level_labels, merged.level_weights = nominal_levels(merged)
    return merged


class Tally(NamedTuple):
    """What tells an identifier from a measurement, in a size that does not grow with the rows."""

    hashes: Array  # the smallest hashes of the distinct values
    whole: bool = False
    first: float = 0
    last: float = 0
    rising: bool = False
    falling: bool = False

    @property
    def n_distinct(self) -> int:
        """Exact below the sketch's size; beyond, estimated from how close the hashes lie."""
        if len(self.hashes) < _SKETCH:
            return len(self.hashes)
        return round((_SKETCH - 1) * 2.0**64 / float(self.hashes[-1]))

    def then(self, later: "Tally") -> "Tally":
        return Tally(
            np.union1d(self.hashes, later.hashes)[:_SKETCH],
            self.whole and later.whole,
            self.first,
            later.last,
            self.rising and later.rising and self.last < later.first,
            self.falling and later.falling and self.last > later.first,
        )


def tally_cells(cells: Cells, numbers: Array, labels: Array) -> dict[int, Tally]:
    """A tally for each column that is marked in `numbers` or `labels`, and has a value here."""
    found: dict[int, Array] = {}
    wanted = numbers | labels
    for measured in cells.measured:
        for index in np.flatnonzero(wanted[measured.columns]):
            found[int(measured.columns[index])] = measured.values[:, index]
    for part in cells.coded:
        if len(indices := np.flatnonzero(wanted[part.columns])):
            codes = part.cells.unpack() if isinstance(part.cells, Packed) else part.cells.T
            for index in indices:
                found[int(part.columns[index])] = part.slots[part.slot_starts[index] + codes[index]]
    present = {column: values[pd.notna(values)] for column, values in found.items()}
    return {c: _tally(values, numbers[c]) for c, values in present.items() if len(values)}


def _tally(values: Array, are_numbers: bool) -> Tally:
    values = values.astype(np.float64 if are_numbers else object)
    hashes = pd.unique(pd.util.hash_array(values, categorize=False))
    smallest = np.sort(np.partition(hashes, min(_SKETCH, len(hashes)) - 1)[:_SKETCH])
    if not are_numbers:
        return Tally(smallest)
    whole = bool(np.all(values == np.floor(values)))
    rising, falling = np.all(values[1:] > values[:-1]), np.all(values[1:] < values[:-1])
    return Tally(smallest, whole, values[0], values[-1], bool(rising), bool(falling))


def merge_tallies(parts: list[dict[int, Tally]]) -> dict[int, Tally]:
    merged: dict[int, Tally] = {}
    for tallies in parts:
        for column, tally in tallies.items():
            merged[column] = merged[column].then(tally) if column in merged else tally
    return merged
