"""What the rules may ask about a table.

The rules see no rows but a sample. So the same rules serve a file that was just parsed, many files
through their counted cells, and an estimator's input in memory or on Dask.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.apply import (
    apply_codebook,
    apply_to_table,
    array_of,
    cells_by_name,
    changes_cells,
    columns_tested,
    split_table,
)
from sfumato.columns.codebook import (
    Codebook,
    EntriesByPosition,
    Entry,
    Kind,
    Reason,
    attached_codebook,
    positions_by_name,
)
from sfumato.columns.counting import ValueCounts, count_values
from sfumato.columns.encoding.packing import (
    MAX_LEVELS,
    Factorized,
    PackedRows,
    factorized_columns,
    pack_rows,
)
from sfumato.columns.inputs.containers import Names, column_title
from sfumato.columns.inputs.genotypes import column_at
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each, merged
from sfumato.columns.options import ColumnOptions
from sfumato.columns.summary import (
    ColumnSummary,
    DeclaredKinds,
    count_distinct_across_partitions,
    merge_summaries,
    summarise,
)
from sfumato.engines.partitions import Parts

_CELLS_SAMPLED = 500  # of a column with too many labels to list
_ROWS_PROBED = 128  # enough to show most points of a rating scale


class Evidence(ABC):
    """A table, and the codebook so far. Arrays have an element for each column."""

    names: list[Hashable] | None
    n_columns: int
    all_nominal = False  # the user has called every column categorical
    may_be_unsplit_rows = False  # in a file of one column, whose separator may have been missed

    def __init__(self, codebook: Codebook, decided: Collection[Hashable]) -> None:
        """The user or an earlier reading has given the kinds of the columns named in `decided`."""
        self.codebook, self._decided = codebook, decided
        self._entries: tuple[Codebook, Names, EntriesByPosition] | None = None
        self._is_decided = self.mask_of(decided)

    def name(self, column: int) -> Hashable:
        """The column's key in the codebook."""
        return int(column) if self.names is None else self.names[column]

    def entry(self, column: int) -> Entry:
        return self.codebook.entry(self.name(column))

    def mask_of(self, names: Iterable[Hashable]) -> Array:
        """True for the columns with these names."""
        positions = positions_by_name(names, self.names)
        return np.bincount(positions[positions >= 0], minlength=self.n_columns) > 0

    @property
    def entries(self) -> EntriesByPosition:
        cached = self._entries
        if cached is None or cached[0] is not self.codebook or cached[1] is not self.names:
            entries = EntriesByPosition(self.codebook, self.names, self.n_columns)
            cached = self._entries = self.codebook, self.names, entries
        return cached[2]

    @property
    def declared_multi_selects(self) -> list[Hashable]:
        return [name for name, entry in self.codebook.entries.items() if entry.separator]

    @property
    def undecided(self) -> Array:
        """The columns in use whose kind a rule may still change."""
        has_final_kind = self._is_decided | self.entries.have_kind(Kind.ORDERED, Kind.TICK)
        return ~has_final_kind & (self.entries.reasons == Reason.USED)

    @property
    def changeable(self) -> Array:
        """The undecided columns whose cells a rule may change too."""
        return self.undecided & ~self.entries.array_of(lambda entry: entry.keep_cells)

    @property
    def ranges(self) -> Array:
        """The least and the greatest value of each changeable number column; NaN for the others."""
        return np.where(self.changeable, self._ranges(), np.nan)

    @abstractmethod
    def refresh(self) -> None:
        """Apply the codebook so far, so that the next rule sees the cells as they are meant."""

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @property
    @abstractmethod
    def have_labels(self) -> Array:
        """The columns of unordered labels or of free text."""

    @abstractmethod
    def _ranges(self) -> Array:
        """Shape (2, columns), with NaN for a column that holds no number."""

    @abstractmethod
    def have_every_whole_number(self, marked: Array) -> Array:
        """The marked columns that are quickly seen to hold each whole number in their range."""

    @abstractmethod
    def labels(self, marked: Array, most: int) -> Iterator[tuple[int, list[Any]]]:
        """Each marked column that has at most so many labels, with them."""

    @abstractmethod
    def sampled_labels(self, marked: Array) -> Iterator[tuple[int, list[Any]]]:
        """Each marked column with its labels, or with a sample of them if they are very many."""

    @abstractmethod
    def count_values(self, columns: Iterable[int]) -> dict[int, ValueCounts]:
        """How many rows hold each value of these columns. Of many numbers, only the extremes."""

    @abstractmethod
    def sample(self) -> tuple[Mapping[Any, Any], int]:
        """Whole rows as cells by column name, and the number of rows that they stand for."""


class FileEvidence(Evidence):
    """A file's parsed columns. It looks only at those that a rule asks about."""

    def __init__(
        self,
        columns: dict[Any, Any],
        codebook: Codebook,
        decided: Collection[Hashable],
        repeats: Mapping[Any, Array] | None = None,
    ) -> None:
        """With `repeats`, each cell stands for so many cells of a larger table."""
        self.columns, self._repeats = columns, repeats
        self.names, self.n_columns = list(columns), len(columns)
        self._applied = codebook  # parsing has done what the entries say
        self._known_ranges: Array | None = None
        self.may_be_unsplit_rows = len(columns) == 1
        super().__init__(codebook, decided)

    def refresh(self) -> None:
        entries, done = self.codebook.entries, self._applied.entries
        changed = {
            name: entry._replace(relabel={})
            for name, entry in entries.items()
            if entry is not done.get(name)
        }
        # The skip rules come last, and are not applied before they have counted their cells.
        codebook = replace(self.codebook, entries=changed, skip_rules=None)
        self.columns, self._applied = apply_codebook(codebook, self.columns), self.codebook
        if codebook.multi_selects:
            self.names, self.n_columns = list(self.columns), len(self.columns)
            self._is_decided = self.mask_of(self._decided)
        self._known_ranges = None

    def applied(self) -> dict[Any, Any]:
        """The columns, once the whole codebook is applied."""
        self.refresh()
        return apply_codebook(Codebook(skip_rules=self.codebook.skip_rules), self.columns)

    def _cells(self, column: int) -> Any:
        return self.columns[self.name(column)]

    def _counts(self, column: int) -> ValueCounts:
        repeats = self._repeats[self.name(column)] if self._repeats else None
        counts = ValueCounts.of_cells(self._cells(column), repeats)
        return counts if counts.values.dtype == object else counts.extremes()

    @property
    def n_rows(self) -> int:
        if self._repeats:
            return round(max(repeats.sum() for repeats in self._repeats.values()))
        return len(self._cells(0))

    @property
    def have_labels(self) -> Array:
        return self.entries.have_kind(Kind.CATEGORY, Kind.TEXT)

    def _ranges(self) -> Array:
        if self._known_ranges is None:
            self._known_ranges = np.full((2, self.n_columns), np.nan)
            columns = np.flatnonzero(self.changeable & self.entries.have_kind(Kind.NUMBER))
            cells = list(map(self._cells, columns.tolist()))
            ends = [list(map(end.reduce, cells)) for end in (np.fmin, np.fmax)]
            self._known_ranges[:, columns] = ends
        return self._known_ranges

    def have_every_whole_number(self, marked: Array) -> Array:
        low, high = self._ranges()
        found = marked & (high < low + _ROWS_PROBED)
        for column in np.flatnonzero(found).tolist():
            first_cells = set(self._cells(column)[:_ROWS_PROBED].tolist())
            found[column] = first_cells.issuperset(range(int(low[column]), int(high[column])))
        return found

    def labels(self, marked: Array, most: int) -> Iterator[tuple[int, list[Any]]]:
        for column in np.flatnonzero(marked & self.entries.have_kind(Kind.CATEGORY)).tolist():
            if len(levels := self.entry(column).levels) <= most:
                yield column, list(levels)

    def sampled_labels(self, marked: Array) -> Iterator[tuple[int, list[Any]]]:
        for column in np.flatnonzero(marked).tolist():
            yield (
                column,
                list(self.entry(column).levels) or _distinct_in_sample(self._cells(column)),
            )

    def count_values(self, columns: Iterable[int]) -> dict[int, ValueCounts]:
        return {int(column): self._counts(column) for column in sorted(columns)}

    def sample(self) -> tuple[Mapping[Any, Any], int]:
        return self.columns, self.n_rows


class TableEvidence(Evidence):
    """An estimator's input. It is packed and summarised whole, since encoding needs that anyway."""

    def __init__(self, table: PartitionedTable, codebook: Codebook, options: ColumnOptions) -> None:
        self.table, self.options, self.all_nominal = table, options, options.all_nominal
        self.names, self.n_columns = table.names, table.n_columns
        attached = attached_codebook(table.source) if table.names is not None else None
        # The reader has put its columns through the rules already.
        self.read_from_file: Collection[Hashable] = attached.entries if attached else ()
        declared = [name for name, entry in codebook.entries.items() if entry.kind is not None]
        super().__init__(codebook, [*declared, *self.read_from_file])
        self._skipped = [name for name, entry in codebook.entries.items() if entry.reason]
        self._applied, self.kinds = self._cell_changes(), self._declared_kinds()
        self._factorized: dict[int, Factorized] = {}  # what the next packing can reuse

    def refresh(self) -> None:
        table = split_table(self.table, self.codebook.multi_selects)
        if is_split := table is not self.table:
            self.table, self.names, self.n_columns = table, table.names, table.n_columns
            self._is_decided = self.mask_of(self._decided)
        applied, kinds = self._cell_changes(), self._declared_kinds()
        if is_split or applied != self._applied or (kinds.nominal != self.kinds.nominal).any():
            earlier, self._factorized = vars(self).pop("packed", None), {}
            if earlier and self.table.in_memory and not is_split:
                changed = self.mask_of([*_columns_read(applied), *_columns_read(self._applied)])
                self._factorized = factorized_columns(earlier.gather()[0], ~changed)
        if "packed" not in vars(self) or kinds.orders != self.kinds.orders:
            vars(self).pop("summary", None)
            vars(self).pop("summary_for_roles", None)
        self._applied, self.kinds = applied, kinds

    @cached_property
    def packed(self) -> Parts:
        """The `PackedRows` of each partition, with the codebook applied."""
        columns, positions = np.flatnonzero(~self.mask_of(self._skipped)), self._positions()
        arguments = self._applied, positions, columns, self.kinds, self.names, self._factorized
        packed, self._factorized = each(self.table.parts, _pack, *arguments), {}
        return packed if self.table.parse_again else packed.keep()

    @cached_property
    def summary(self) -> ColumnSummary:
        return self._summarise(self.kinds, listed=self.table.in_memory)

    @cached_property
    def summary_for_roles(self) -> ColumnSummary:
        """With the numbers of distinct values, which only all partitions together show."""
        return count_distinct_across_partitions(self.summary, self.packed, self.options.screen)

    @cached_property
    def summary_of_basis(self) -> ColumnSummary:
        """With every level of the columns in use. Ask for it only once the roles are known."""
        summary, used = self.summary_for_roles, self.entries.reasons == Reason.USED
        n_levels = summary.n_distinct * (summary.unlisted & used)
        if n_levels[column := int(np.argmax(n_levels))] > MAX_LEVELS:
            title = column_title(self.names, column)
            raise ValueError(
                f"Found about {n_levels[column]:,.0f} levels in {title}; the limit is "
                f"{MAX_LEVELS:,}. Leave it out with ignore."
            )
        as_levels = used & self.options.small_integers_are_levels
        if as_levels.any():
            as_levels &= summary.few_whole_numbers | (summary.kinds == Kind.ORDERED)
        if not (as_levels.any() or n_levels.any()):
            return summary
        return self._summarise(self.kinds._replace(nominal=self.kinds.nominal | as_levels), used)

    def _cell_changes(self) -> Codebook:
        """The part of the codebook that changes cells, without what is only told to the user."""
        codebook = self.codebook
        entries = {
            name: entry._replace(marks_found=(), notes=(), changes=(), doubts=())
            for name, entry in codebook.entries.items()
            if changes_cells(entry)
        }
        return Codebook(entries, skip_rules=codebook.skip_rules or None, file=codebook.file)

    def _positions(self) -> dict[Any, int]:
        names = _columns_read(self._applied)
        positions = positions_by_name(names, self.names).tolist()
        return {name: at for name, at in zip(names, positions, strict=True) if at >= 0}

    def _declared_kinds(self) -> DeclaredKinds:
        ordered = np.flatnonzero(self.entries.have_kind(Kind.ORDERED)).tolist()
        nominal = self.entries.have_kind(Kind.CATEGORY) | self.all_nominal
        return DeclaredKinds(nominal, {c: list(self.entry(c).levels) for c in ordered})

    def _summarise(self, kinds: DeclaredKinds, listed: Array | bool) -> ColumnSummary:
        summaries = each(self.packed, summarise, kinds, self.names, listed)
        return merged(summaries, merge_summaries).checked()

    @property
    def n_rows(self) -> int:
        return self.summary.n_rows

    @property
    def have_labels(self) -> Array:
        return self.summary.kinds == Kind.CATEGORY

    def _ranges(self) -> Array:
        summary = self.summary
        has_numbers = (summary.kinds == Kind.NUMBER) & (summary.observed > 0)
        return np.where(has_numbers, [summary.low, summary.high], np.nan)

    def have_every_whole_number(self, marked: Array) -> Array:
        summary = self.summary
        is_exact = summary.coded & (not summary.is_merged)
        return marked & is_exact & (summary.n_distinct - 1 + summary.low == summary.high)

    def labels(self, marked: Array, most: float) -> Iterator[tuple[int, list[Any]]]:
        levels, n_levels = self.summary.levels, self.summary.n_levels
        marked = marked & ~self.summary.unlisted & (n_levels <= most)
        if levels.values.dtype != object:  # numbers are no scale or list, but one may be a tick
            marked = marked & (n_levels == 1)
        ends = np.cumsum(n_levels)
        for column in np.flatnonzero(marked).tolist():
            yield column, levels.values[ends[column] - n_levels[column] : ends[column]].tolist()

    def sampled_labels(self, marked: Array) -> Iterator[tuple[int, list[Any]]]:
        yield from self.labels(marked, np.inf)
        for column, cells in self.first_cells(
            np.flatnonzero(marked & self.summary.unlisted)
        ).items():
            yield column, _distinct_in_sample(cells)

    def first_cells(self, columns: Array) -> dict[int, Any]:
        """Each column's cells, as they were given, in the first partition that has any."""
        found: dict[int, Any] = {}
        parts, is_empty = self.table.parts, self.summary.observed == 0
        for index in range(len(parts)):
            if not (lacking := [column for column in columns.tolist() if column not in found]):
                break
            (cells,) = each(parts.select([index]), _cells_at, lacking).gather()
            for column in lacking if cells else ():
                if is_empty[column] or pd.notna(cells[column]).any():
                    found[column] = cells[column]
        return dict(sorted(found.items()))

    def count_values(self, columns: Iterable[int]) -> dict[int, ValueCounts]:
        wanted = np.bincount(np.fromiter(columns, np.int64), minlength=self.n_columns) > 0
        found = {}
        if (listed := wanted & ~self.summary.unlisted).any():
            counts = merged(each(self.packed, count_values, listed), ValueCounts.merged)
            found = {c: counts.of_column(c) for c in np.flatnonzero(listed).tolist()}
        if (unlisted := wanted & ~listed).any():  # too many labels to send between workers
            rows, n_rows = self.table.sample()
            weights = np.full(len(rows), n_rows / len(rows))
            for column in np.flatnonzero(unlisted).tolist():
                found[column] = ValueCounts.of_cells(array_of(column_at(rows, column)), weights)
        return found

    def sample(self) -> tuple[Mapping[Any, Any], int]:
        rows, n_rows = self.table.sample()
        assert self.names is not None
        return apply_codebook(self._cell_changes(), cells_by_name(rows, self.names)), n_rows


def _columns_read(codebook: Codebook) -> list[Any]:
    return [*codebook.entries, *columns_tested(codebook)]


def _distinct_in_sample(cells: Any) -> list[Any]:
    return pd.Series(cells[:: len(cells) // _CELLS_SAMPLED + 1]).dropna().unique().tolist()


def _cells_at(columns: list[int], partition: Partition) -> dict[int, Any]:
    table = partition.counted().table
    return {column: array_of(column_at(table, column)) for column in columns}


def _pack(
    codebook: Codebook,
    positions: dict[Any, int],
    columns: Array,
    kinds: DeclaredKinds,
    names: Names,
    factorized: Mapping[int, Factorized],
    partition: Partition,
) -> PackedRows:
    """The `columns` of the rows that have weight, with the codebook applied."""
    counted, rows = partition.counted(), PackedRows(0)
    if counted.n_rows:
        table = apply_to_table(codebook, counted.table, positions)
        rows = pack_rows(table, columns, columns, kinds.discrete, names, factorized)
    rows.weights, rows.has_every_row = counted.weights, counted is partition
    return rows
