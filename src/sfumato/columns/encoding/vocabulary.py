"""The levels of nominal and ordinal columns, and how a cell finds its level."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from sfumato.arrays import Array, owners_of, starts_of
from sfumato.columns.codebook import TICKED, UNTICKED
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.lexicon import words
from sfumato.columns.parsing.marks import MISSING_MARKS, spelling_key, tidy


@dataclass(frozen=True)
class Vocabulary:
    """Levels of all columns in one array, so that very wide tables need no loop over columns."""

    starts: Array  # (columns + 1,) each column's levels; a number column has none
    labels: Array  # float64 if every level is a number, else str, int, float and bool objects
    _lookups: dict[int, tuple[dict[Any, int], dict[Any, int]]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def levels(self, column: int) -> list[Any]:
        labels = self.labels[self.starts[column] : self.starts[column + 1]]
        return [as_label(label) for label in labels.tolist()]

    def find(self, columns: Array, slots: Array) -> Array:
        """Each slot's position among its column's levels, or -1."""
        if slots.dtype != object and self.labels.dtype != object:
            keys, positions = self._sorted_keys
            wanted = level_keys(columns, slots)
            places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
            return np.where(keys[places] == wanted, positions[places], -1)
        return np.array(list(map(self._find, columns.tolist(), slots.tolist())), np.int64)

    def holds_numbers(self, column: int) -> bool:
        return not any(isinstance(level, str) for level in self.levels(column))

    def _find(self, column: int, label: Any) -> int:
        """Match exactly, then as tidied text, then by spelling, as the label parser does."""
        if column not in self._lookups:
            exact = {level: position for position, level in enumerate(self.levels(column))}
            self._lookups[column] = exact, {}
        exact, loose = self._lookups[column]
        if label in exact:
            return exact[label]
        if (text := tidy(str(label))) in exact or text in MISSING_MARKS:
            return exact.get(text, -1)
        if not loose:
            spellings: dict[Any, int] = {}
            for level, position in exact.items():
                for key in {loosely(level), spelling_key(str(level))}:
                    spellings[key] = -1 if key in spellings else position  # AA and Aa stay apart
            loose.update(spellings)
        return loose.get(loosely(label), loose.get(spelling_key(text), -1))

    @cached_property
    def _sorted_keys(self) -> tuple[Array, Array]:
        columns = owners_of(self.starts)
        keys = level_keys(columns, self.labels)
        order = np.argsort(keys, kind="stable")
        return keys[order], (np.arange(len(keys)) - self.starts[columns])[order]


def level_keys(columns: Array, numbers: Array) -> Array:
    """Complex numbers sort by real part first, which makes them a two-part key."""
    keys = columns.astype(np.complex128)
    keys.imag = numbers
    return keys


def loosely(label: Any) -> Any:
    """A key that ignores case, outer blanks and number format: 1, 1.0 and " 1" are one level."""
    text = str(label).strip().casefold()
    try:
        return float(text)
    except ValueError:
        return text


def yes_or_no(label: Any) -> bool | None:
    """True for yes or a ticked box, False for no or an unticked one, and None for other labels."""
    return _truth_values().get(loosely(label))


@cache
def _truth_values() -> dict[Any, bool]:
    no, yes = (0, UNTICKED, *words("yes_no.no")), (1, TICKED, *words("yes_no.yes"))
    return {loosely(word): word in yes for word in no + yes}


def build_vocabulary(
    columns: Array, labels: Array, orders: dict[int, list[Any]], n_columns: int
) -> Vocabulary:
    """Join sorted nominal levels with the ordinal levels, which keep their order."""
    if orders:
        ordinal = [(column, level) for column, order in orders.items() for level in order]
        columns = np.append(columns, [column for column, _ in ordinal])
        labels = np.append(labels, np.array([level for _, level in ordinal], object))
        labels = labels[np.argsort(columns, kind="stable")]
    return Vocabulary(starts_of(np.bincount(columns, minlength=n_columns)), labels)
