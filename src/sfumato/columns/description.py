"""How each column of the training table becomes features. A fitted model keeps this."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sfumato.arrays import Array, require, within
from sfumato.blocks.features import Features
from sfumato.columns.column import Kind, Reason
from sfumato.columns.inputs import Names
from sfumato.columns.vocabulary import Vocabulary
from sfumato.wording import listed

SPARSE_SCALES = "tfidf", "presence"


@dataclass(frozen=True)
class Columns:
    """Arrays have one entry for each column of the table, left out or not.

    A number x, or the rank of an ordinal level, becomes `(x - centre) * factor`. A nominal level
    becomes a 1 in its own feature.
    """

    names: list[Hashable] | None  # None for an array
    kinds: Array  # of Kind
    reasons: Array  # of Reason; 0 for a column in use
    missing_share: Array
    centre: Array
    factor: Array
    vocabulary: Vocabulary
    features: Features  # of the columns in use
    scale: str | None
    sparse: bool
    single_precision: bool  # of the arithmetic
    float32_input: bool  # whether results are float32 too

    @property
    def n_columns(self) -> int:
        return len(self.kinds)

    @property
    def dtype(self) -> Any:
        return np.float32 if self.single_precision else np.float64

    @cached_property
    def used(self) -> Array:
        """Positions of the columns in use."""
        return np.flatnonzero(self.reasons == Reason.USED)

    @cached_property
    def used_index(self) -> Array:
        """For a column in use, its place among them."""
        return np.cumsum(self.reasons == Reason.USED) - 1

    @cached_property
    def discrete(self) -> Array:
        return self.kinds >= Kind.ORDERED

    @cached_property
    def has_gaps(self) -> bool:
        return bool(self.missing_share[self.used].any())

    def name(self, column: int) -> Hashable:
        return int(column) if self.names is None else self.names[column]

    def left_out(self) -> dict[Hashable, str]:
        """Each column that is not used, with the reason."""
        positions = np.flatnonzero(self.reasons).tolist()
        texts = [reason.text for reason in Reason]
        return {self.name(column): texts[self.reasons[column]] for column in positions}

    def for_all_columns(self, by_used_column: Array) -> Array:
        """Widen the last axis to the whole table, with 0 for the columns left out."""
        widened = np.zeros((*by_used_column.shape[:-1], self.n_columns), by_used_column.dtype)
        widened[..., self.used] = by_used_column
        return widened

    def find(self, wanted: Array, names: Names, n_columns: int, owner: str) -> Array:
        """Where each `wanted` column stands in the new table: by name if both have names."""
        if names is None or self.names is None:
            if n_columns != self.n_columns:
                raise ValueError(
                    f"X has {n_columns} features, but {owner} is expecting {self.n_columns} "
                    "features as input. Columns without names are matched by position."
                )
            return wanted
        if names == self.names:
            return wanted
        positions = {name: position for position, name in enumerate(names)}
        needed = [self.names[column] for column in wanted]
        if absent := [name for name in needed if name not in positions]:
            raise ValueError(
                f"The table lacks {len(absent)} of the columns that {owner} was fitted on: "
                f"{listed(absent)}. Add them; leave their cells empty if the values are unknown."
            )
        return np.array([positions[name] for name in needed])

    def check(self) -> None:
        """Refuse descriptions, read from a file, whose parts do not fit together."""
        by_column = self.kinds, self.reasons, self.missing_share, self.centre, self.factor
        require(all(values.shape == (self.n_columns,) for values in by_column), "columns")
        require(self.names is None or len(self.names) == self.n_columns, "column names")
        require(within(self.kinds, len(Kind)) and within(self.reasons, len(Reason)), "column kinds")
        self.vocabulary.check(self.n_columns)
        self.features.check()
        widths = np.where(self.kinds == Kind.CATEGORY, np.diff(self.vocabulary.starts), 1)
        require(np.array_equal(widths[self.used], np.diff(self.features.starts)), "features")
