"""A column of text as its distinct cells, so that each is parsed once."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sfumato.columns.codebook import TICKED, Entry, Kind

MIN_DISTINCT = 12  # fewer distinct values may well be a scale or a set of answers
_PROBE = 256  # the first rows, which show whether a column repeats its cells


def nearly_all_distinct(n_distinct: Any, n_cells: Any) -> Any:
    return n_distinct >= 0.9 * n_cells


def is_free_text(n_labels: Any, n_cells: Any) -> Any:
    """Whether labels repeat too seldom to be a set of answers."""
    return (n_labels >= MIN_DISTINCT) & (n_labels >= n_cells / 2)


class Hints(NamedTuple):
    """What is known of a column before its cells are parsed. It is hashable, for the caches."""

    kind: Kind | None = None  # None is to be guessed
    levels: tuple[str, ...] = ()
    missing: frozenset[str] = frozenset()  # marks beyond the usual ones
    unit: str | None = None
    ticked_marks: tuple[str, ...] = ()
    unticked_mark: str | None = None
    decimal: str | None = None
    date_order: str | None = None

    @classmethod
    def of(cls, entry: Entry, decimal: str | None, date_order: str | None) -> "Hints":
        ticked = tuple(str(value) for value, meaning in entry.recode.items() if meaning == TICKED)
        known = entry.kind, tuple(entry.levels), frozenset(entry.missing_marks), entry.unit
        return cls(*known, ticked, entry.unticked_mark, decimal, date_order)


class ParsedColumn(NamedTuple):
    """A column's values and entry, with the conventions that its cells prove for the whole file."""

    values: Any
    entry: Entry
    decimal: str | None = None
    date_order: str | None = None


class AmbiguousError(ValueError):
    """Cells that can be read in two ways. Another column of the file may settle it."""

    def __init__(self, message: str, convention: str, usual: str | None = None) -> None:
        super().__init__(message)
        self.convention = convention  # "decimal" or "date_order"
        self.usual = usual  # the reading that is safe without further evidence, if there is one


@dataclass(frozen=True)
class CodedText:
    """A column of text with few distinct cells: row i holds `labels[codes[i]]`."""

    labels: list[str]
    codes: np.ndarray  # uint8

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: np.ndarray | slice) -> "CodedText":
        """These rows, with unused labels dropped."""
        codes = self.codes[rows]
        # Counting all rows is slow. The first rows show most labels, and the rest are searched for.
        used, cells = np.bincount(codes[:_PROBE], minlength=len(self.labels)) > 0, codes.tobytes()
        used[~used] = [code in cells for code in np.flatnonzero(~used).tolist()]
        labels = [label for label, is_used in zip(self.labels, used, strict=True) if is_used]
        if used[: len(labels)].all():
            return CodedText(labels, codes)
        return CodedText(labels, (used.cumsum() - 1).astype(np.uint8).take(codes))


TextColumn: TypeAlias = pa.Array | pa.ChunkedArray | CodedText


def equal_to(column: TextColumn, cell: str) -> np.ndarray:
    """Whether each row holds this cell, spaces around it aside."""
    if isinstance(column, CodedText):
        return np.array([label.strip() == cell for label in column.labels])[column.codes]
    return pc.equal(pc.utf8_trim_whitespace(column), cell).to_numpy(zero_copy_only=False)


def cell_at(column: TextColumn, row: int) -> str:
    return (
        column.labels[column.codes[row]] if isinstance(column, CodedText) else column[row].as_py()
    )


class DistinctCells(NamedTuple):
    """Row i holds `levels[codes[i]]`. Levels are trimmed, so two of them may be equal."""

    levels: pa.Array
    codes: np.ndarray | None  # None: a level for each row

    @classmethod
    def of(cls, text: pa.Array | CodedText) -> "DistinctCells":
        if isinstance(text, CodedText):
            return cls(trimmed(text.labels), text.codes)
        # Hashing a column of measurements would cost more than parsing it.
        if len(text) > _PROBE and len(pc.unique(text.slice(0, _PROBE))) > _PROBE * 0.8:
            return cls(pc.utf8_trim_whitespace(text), None)
        return cls(text, None).grouped()

    def grouped(self) -> "DistinctCells":
        if self.codes is not None:
            return self
        encoded = self.levels.dictionary_encode()
        return DistinctCells(
            pc.utf8_trim_whitespace(encoded.dictionary), encoded.indices.to_numpy()
        )

    def spread(self, by_level: np.ndarray) -> np.ndarray:
        """One value a row, from one value a level."""
        return by_level if self.codes is None else by_level.take(self.codes)

    def counts(self) -> np.ndarray:
        if self.codes is None:
            return np.ones(len(self.levels), dtype=int)
        return np.bincount(self.codes, minlength=len(self.levels))

    def without(self, marks: frozenset[str]) -> tuple[pa.Array, list[str]]:
        """The levels with these marks made null, and the marks that occur, blank aside."""
        is_mark = pc.is_in(self.levels, _as_array(marks))
        if not is_mark.true_count:
            return self.levels, []
        found = sorted(set(pc.unique(self.levels.filter(is_mark)).to_pylist()) - {""})
        return pc.if_else(is_mark, pa.scalar(None, self.levels.type), self.levels), found

    def sample(self, marks: Collection[str], size: int = 24) -> list[str]:
        """A few of the levels that are not missing."""
        first = [level for level in self.levels[:size].to_pylist() if level not in marks]
        if first or len(self.levels) <= size:
            return first
        return self.without(frozenset(marks))[0].drop_null()[:size].to_pylist()


def trimmed(labels: Collection[str]) -> pa.Array:
    return pc.utf8_trim_whitespace(pa.array(labels, pa.string()))


@lru_cache(maxsize=64)
def _as_array(marks: frozenset[str]) -> pa.Array:
    return pa.array(sorted(marks), pa.string())


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Whether each cell matches; False for a null."""
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)
