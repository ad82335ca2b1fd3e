"""One description for each column of the training table. A fitted model keeps these."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.features import Features
from sfumato.columns.codebook import Change, Documents, Kind, Options, Question, Reason, Role
from sfumato.columns.encoding.vocabulary import Vocabulary
from sfumato.columns.inputs.containers import Names, names_of
from sfumato.columns.reading import Reading
from sfumato.columns.recoding import Recode, recoded
from sfumato.columns.rules.identifiers import has_id_name
from sfumato.columns.rules.multiselect import split_names
from sfumato.columns.rules.unseen_boxes import with_gaps_for_unseen
from sfumato.columns.subsets import picked_features
from sfumato.wording import listed

SPARSE_SCALES = "tfidf", "presence"
_WITHHELD = "text that a respondent typed is private and is missing"


@dataclass(frozen=True)
class Columns:
    """Arrays have one entry for each column, and dicts one for each position that needs it.

    A number x, or the rank of an ordered level, becomes `(x - centre) * factor`. Any other level
    becomes a 1 in its own feature.
    """

    names: list[Hashable] | None  # None for an array
    kinds: Array  # of Kind
    roles: Array  # of Role
    reasons: Array  # of Reason; 0 exactly for the basis, which are the columns in use
    vocabulary: Vocabulary  # the levels
    missing_share: Array
    centre: Array
    factor: Array
    features: Features  # of the columns in use
    scale: str | None
    sparse: bool
    single_precision: bool  # of the arithmetic
    float32_input: bool  # whether results are float32 too
    recodes: dict[int, Recode] = field(default_factory=dict)  # applied to the cells of any table
    missing_marks: dict[int, list[str]] = field(default_factory=dict)  # the user's, for the reader
    units: dict[int, str] = field(default_factory=dict)
    withheld: dict[int, int] = field(default_factory=dict)  # cells whose private text is no level
    ranges: Array | None = None  # (2, columns) the least and greatest number in training
    shares: bool = False  # whether counts came as shares of their row
    bounds: dict[int, tuple[float, float]] = field(default_factory=dict)  # cells are clipped to
    options: dict[Any, Options] = field(default_factory=dict)  # by the name of what is split
    questions: list[Question] = field(default_factory=list)  # whose boxes may be unseen
    changes: dict[int, list[Change]] = field(default_factory=dict)  # in training; not saved
    # The conventions of the training file, and those of its columns that were read otherwise than
    # they are described here: dropped, left out or changed between reading and fitting.
    file: Reading | None = None
    documents: Documents | None = None  # if the columns in use count words
    described_features: Features | None = None  # of the columns that are described, not used
    centred: Array = field(default_factory=lambda: np.empty(0, np.int64))  # less the row's mean
    before_centring: "Columns | None" = None  # the answers from which those numbers are made
    # The columns by which --where chose the training rows. Its values may be private.
    chosen_by: tuple[str, ...] = ()

    @property
    def n_columns(self) -> int:
        return len(self.kinds)

    @property
    def unit(self) -> str:
        """What a user calls one of the columns in use."""
        return "word" if self.documents else "column"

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
    def are_read(self) -> Array:
        """True for the basis and the described columns, whose kinds and levels are known."""
        return (self.reasons == Reason.USED) | (self.reasons == Reason.DESCRIBED)

    @cached_property
    def discrete(self) -> Array:
        return self.kinds >= Kind.ORDERED

    @cached_property
    def has_gaps(self) -> bool:
        return bool(self.missing_share[self.used].any())

    @cached_property
    def all_bounds(self) -> Array:
        """(2, columns) what each column's numbers are clipped to."""
        bounds = np.repeat([[-np.inf], [np.inf]], self.n_columns, axis=1)
        bounds[:, list(self.bounds)] = np.reshape(list(self.bounds.values()), (-1, 2)).T
        return bounds

    @property
    def uncentred(self) -> "Columns":
        """The same basis, with the answers as they were given."""
        return self.before_centring or self

    def profiled_in(self, names: Names) -> "Columns":
        """The basis and those described columns that a table of these names has, uncentred.

        Sparse rows have no room for other columns: then this is the basis, and see `described_in`.
        """
        columns, present = self.uncentred, self._described_among(names)
        if self.sparse or not present.any():
            return columns
        return columns._with_in_use(present | (self.reasons == Reason.USED))

    def described_in(self, names: Names) -> "Columns | None":
        """Only those described columns in use; None if there are none."""
        if not (present := self._described_among(names)).any():
            return None
        columns = self.uncentred._with_in_use(present)
        return replace(columns, sparse=False, shares=False, scale="standard", documents=None)

    def _described_among(self, names: Names) -> Array:
        marks = (self.reasons == Reason.DESCRIBED) & (self.described_features is not None)
        if names is not None and self.names is not None and marks.any():
            present = {name for own in split_names(names, self.options) for name in own}
            marks[marks] = [self.names[column] in present for column in np.flatnonzero(marks)]
        return marks

    def _with_in_use(self, wanted: Array) -> "Columns":
        assert self.described_features is not None
        have = np.append(self.used, np.flatnonzero(self.reasons == Reason.DESCRIBED))
        picks = np.argsort(have)
        reasons = np.where(self.reasons == Reason.USED, Reason.DESCRIBED, self.reasons)
        reasons[wanted] = Reason.USED
        parts = self.features, self.described_features
        features = picked_features(parts, picks[wanted[have[picks]]])
        return replace(self, reasons=reasons, features=features, described_features=None)

    def name(self, column: int) -> Hashable:
        return int(column) if self.names is None else self.names[column]

    def with_role(self, role: Role) -> list[Hashable]:
        return list(map(self.name, np.flatnonzero(self.roles == role).tolist()))

    def impersonal_ids(self) -> list[Hashable]:
        """The IDs that are numbers or are called IDs. Other text may be a name or an address."""
        ids = np.flatnonzero(self.roles == Role.ID).tolist()
        return [
            self.name(column)
            for column in ids
            if self.reasons[column] == Reason.IDENTIFIER or has_id_name(self.name(column))
        ]

    def left_out(self) -> dict[Hashable, str]:
        """Each column that is neither used nor described, with the reason."""
        positions = np.flatnonzero(~self.are_read).tolist()
        texts = [reason.word for reason in Reason]
        return {self.name(column): texts[self.reasons[column]] for column in positions}

    def recoded(self, table: Any, sources: Array) -> Any:
        """`table`, in which the columns in use stand at `sources`, with its cells as meant."""
        recodes = {c: own for c, own in self.recodes.items() if not self.reasons[c]}
        by_source = {int(sources[self.used_index[c]]): own for c, own in recodes.items()}
        meant = recoded(table, by_source)
        if not self.questions:
            return meant
        own = names_of(table, table) or ()
        is_named = len(own) != self.n_columns or set(own) != set(range(self.n_columns))
        return with_gaps_for_unseen(meant, own if own and is_named else self.names, self.questions)

    def named_changes(self) -> dict[Hashable, list[Change]]:
        """What the rules did to the cells of the basis and the described columns."""
        changes = {c: list(own) for c, own in self.changes.items() if self.are_read[c]}
        for column, n_cells in self.withheld.items():
            changes.setdefault(column, []).append(Change(_WITHHELD, n_cells))
        return {self.name(column): changes[column] for column in sorted(changes)}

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
