"""`Columns`: a codebook, with what was learned of each column from the training rows."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.blocks.features import Features
from sfumato.columns.apply import apply_to_table, columns_tested, split_names
from sfumato.columns.codebook import (
    NUMBER_ENTRY,
    TEXT_ENTRY,
    TICK_LEVELS,
    Codebook,
    Entry,
    Kind,
    Reason,
    Role,
    positions_by_name,
)
from sfumato.columns.encoding.vocabulary import Vocabulary
from sfumato.columns.inputs.containers import Names, names_of
from sfumato.columns.notes import Change
from sfumato.columns.parsing.marks import digits_first
from sfumato.columns.rules.identifiers import has_id_name
from sfumato.columns.subsets import picked_features, picked_levels
from sfumato.wording import listed

COUNT_SCALES = "tfidf", "hellinger"  # each gives a row of counts unit length
SPARSE_SCALES = *COUNT_SCALES, "presence"
_WITHHELD = "contact details and labels of one or two rows are pooled as (rare answers)"


class Documents(NamedTuple):
    """The columns whose text is a row's document, and the words that are counted in it."""

    columns: Sequence[Any]
    words: Sequence[str]  # they are the last of the columns, in this order


@dataclass(frozen=True)
class Columns:
    """How a model reads and encodes a table. Arrays have an element for each column.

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
    # How cells are read. Kinds, reasons and levels are in the arrays above, for speed; `entry`
    # gives a column's entry with them.
    codebook: Codebook = field(default_factory=Codebook)
    ranges: Array | None = None  # (2, columns) the least and greatest number in training
    is_rating: Array | None = None  # True where a new value far off the range is a missing code
    shares: bool = False  # whether counts came as shares of their row
    # If the columns are items, what their lift compares: "presence" in a row, or "share" of it.
    lift: str | None = None
    documents: Documents | None = None  # if the columns in use count words
    described_features: Features | None = None  # of the columns that are described, not used
    centred: Array = field(default_factory=lambda: np.empty(0, np.int64))  # less the row's mean
    before_centring: "Columns | None" = None  # the answers from which those numbers are made
    # The columns by which --where chose the training rows. Its values may be private.
    chosen_by: tuple[str, ...] = ()
    covariates: Any = None  # a `covariates.Covariates`: what `adjust_for` names

    @property
    def n_columns(self) -> int:
        return len(self.kinds)

    @property
    def unit(self) -> str:
        """What a user calls one of the columns in use."""
        return "word" if self.documents else "item" if self.lift else "column"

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
    def has_missing(self) -> bool:
        return bool(self.missing_share[self.used].any())

    @cached_property
    def bounds(self) -> dict[int, tuple[float, float]]:
        """By position, what numbers are clipped to. Centred ones were clipped as answers."""
        bounds = self.by_position("bounds").items()
        return {column: ends for column, ends in bounds if column not in self.centred}

    @cached_property
    def withheld(self) -> dict[int, int]:
        """By position, the training cells whose rare labels or contact details were withheld."""
        return self.by_position("n_withheld")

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
        return replace(
            columns, sparse=False, shares=False, lift=None, scale="standard", documents=None
        )

    def _described_among(self, names: Names) -> Array:
        marks = (self.reasons == Reason.DESCRIBED) & (self.described_features is not None)
        if names is not None and self.names is not None and marks.any():
            present = set(split_names(names, self.codebook.multi_selects))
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
        in_use = replace(self, reasons=reasons, features=features, described_features=None)
        return replace(in_use, covariates=None)

    def picked(self, picks: Array, names: Any, beside: "Columns | None" = None) -> "Columns":
        """Only the columns `picks`, which count through these columns and then those `beside`.

        The features stay as they are, so the caller must see that they still fit.
        """
        parts = [self] if beside is None else [self, beside]
        arrays: dict[str, Any] = {
            key: np.concatenate([getattr(part, key) for part in parts])[picks]
            for key in ("kinds", "roles", "reasons", "missing_share", "centre", "factor")
        }
        ranges = [np.zeros((2, p.n_columns)) if p.ranges is None else p.ranges for p in parts]
        ratings = [
            np.zeros(p.n_columns, bool) if p.is_rating is None else p.is_rating for p in parts
        ]
        arrays["is_rating"] = np.concatenate(ratings)[picks]
        vocabulary = picked_levels([part.vocabulary for part in parts], picks)
        return replace(
            self, names=names, vocabulary=vocabulary, ranges=np.hstack(ranges)[:, picks], **arrays
        )

    def name(self, column: int) -> Hashable:
        return int(column) if self.names is None else self.names[column]

    def shown_name(self, column: int) -> Hashable:
        """The name for readers of the results: the column's label, if it has one."""
        return self.labels.get(column, self.name(column))

    @cached_property
    def labels(self) -> dict[int, str]:
        """By position, the labels that are shown in place of names. No two are the same."""
        labels = {}
        for column, label in self.by_position("label").items():
            question = self.codebook.entry(name := self.name(column)).question
            if not question:
                labels[column] = label
            elif label not in str(name):  # else the name has both the item and its question
                labels[column] = f"{label} ({question})"
        names = (name for column, name in enumerate(self.names or ()) if column not in labels)
        uses = Counter([*labels.values(), *names] if labels else ())
        return {c: x if uses[x] == 1 else f"{x} ({self.name(c)})" for c, x in labels.items()}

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

    def by_position(self, field_name: str) -> dict[int, Any]:
        """One field of the entries that set it, for the basis and the described columns."""
        entries = self.codebook.entries
        values = {n: value for n, entry in entries.items() if (value := getattr(entry, field_name))}
        positions = positions_by_name(values, self.names).tolist()
        found = sorted(zip(positions, values.values(), strict=True), key=lambda item: item[0])
        return {column: value for column, value in found if column >= 0 and self.are_read[column]}

    def entry(self, column: int) -> Entry:
        """The column's entry, with the kind and levels that the model has for it.

        A column that is left out is text, so that no doubt about its cells can stop the scoring.
        """
        reason = Reason(self.reasons[column])
        if not self.are_read[column]:
            plain = NUMBER_ENTRY if reason == Reason.ROW_WEIGHTS else TEXT_ENTRY
            return plain._replace(reason=reason)
        kind, levels = Kind(self.kinds[column]), list[str]()
        if kind == Kind.TICK:
            levels = list(TICK_LEVELS)
        elif kind in (Kind.ORDERED, Kind.CATEGORY):
            levels = list(map(str, self.vocabulary.levels(column)))
        stored = self.codebook.entry(self.name(column))
        if kind == Kind.CATEGORY:  # in the order of the file's codes, if it has any
            places = {level: place for place, level in enumerate(stored.levels)}
            levels.sort(key=lambda level: (places.get(level, len(places)), digits_first(level)))
        return stored._replace(kind=kind, levels=levels, from_text=True, reason=reason)

    def codebook_for_files(self) -> Codebook | None:
        """The whole codebook, by which a later file is read. None if the columns have no names."""
        columns, stored = self.uncentred, self.codebook.entries
        if columns.names is None:
            return None
        texts, words = columns.documents or ((), ())
        is_plain = ((columns.kinds == Kind.NUMBER) & (columns.reasons == Reason.USED)).tolist()
        entries = {}
        for column, name in enumerate(columns.names[: columns.n_columns - len(words)]):
            if name not in stored:
                entries[str(name)] = NUMBER_ENTRY if is_plain[column] else columns.entry(column)
            elif stored[name].from_text:  # the user may have converted the column after reading it
                entries[str(name)] = stored[name]._replace(reason=Reason(columns.reasons[column]))
            else:
                entries[str(name)] = columns.entry(column)
        entries |= {str(name): entry for name, entry in stored.items() if str(name) not in entries}
        entries |= dict.fromkeys(map(str, texts), TEXT_ENTRY)
        multi_selects = {str(name): split for name, split in self.codebook.multi_selects.items()}
        skip_rules = self.codebook.skip_rules or []
        return Codebook(entries, multi_selects, skip_rules, file=self.codebook.file)

    def apply_codebook(self, table: Any, sources: Array) -> Any:
        """New rows as the codebook means them. The columns in use stand at `sources` in `table`."""
        entries = self._recoding_entries | self._parsing_entries(table, sources)
        positions = {self.name(c): int(sources[self.used_index[c]]) for c in entries}
        if tested := list(columns_tested(self.codebook)):
            names = names_of(table, table)
            is_unnamed = not names or set(names) == set(range(self.n_columns))
            found = positions_by_name(tested, self.names if is_unnamed else names).tolist()
            positions |= {name: at for name, at in zip(tested, found, strict=True) if at >= 0}
        by_name = {self.name(column): entry for column, entry in entries.items()}
        return apply_to_table(replace(self.codebook, entries=by_name), table, positions)

    @cached_property
    def _recoding_entries(self) -> dict[int, Entry]:
        entries = {c: Entry(recode=recode) for c, recode in self.by_position("recode").items()}
        for column, relabel in self.by_position("relabel").items():
            is_parsed = self.uncentred.kinds[column] < Kind.ORDERED
            entry = self.uncentred.entry(column) if is_parsed else entries.get(column, Entry())
            entries[column] = entry._replace(relabel=relabel)
        return {column: entry for column, entry in entries.items() if not self.reasons[column]}

    def _parsing_entries(self, table: Any, sources: Array) -> dict[int, Entry]:
        """If the training rows came as text, the numbers, dates and ticks that do so again.

        Labels need no parsing, since the vocabulary finds a level under any spelling.
        """
        if self.codebook.file.format is None or not isinstance(table, pd.DataFrame):
            return {}
        may_be_text = np.array([_may_be_text(dtype) for dtype in table.dtypes.tolist()])[sources]
        answers, entries = self.uncentred, {}
        for column in self.used[may_be_text].tolist():
            stored, kind = self.codebook.entry(self.name(column)), answers.kinds[column]
            if kind in (Kind.NUMBER, Kind.DATE, Kind.TICK):
                entry = answers.entry(column)
                # A described column that cannot be parsed must not stop the scoring.
                is_described = self.roles[column] == Role.DESCRIBED
                entries[column] = entry._replace(reason=Reason.DESCRIBED) if is_described else entry
            elif stored.kind == Kind.NUMBER and self.vocabulary.holds_numbers(column):
                entries[column] = stored
        return entries

    def named_changes(self) -> dict[Hashable, list[Change]]:
        """What the rules did to the cells of the basis and the described columns."""
        changes = {column: list(made) for column, made in self.by_position("changes").items()}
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
                f"{listed(absent)}. Add them; leave their cells empty if the values are unknown. "
                "If one was renamed, give it its earlier name as its label in a codebook."
            )
        return np.array([positions[name] for name in needed])


def _may_be_text(dtype: Any) -> bool:
    return dtype.kind in "OU" and not isinstance(dtype, pd.CategoricalDtype)
