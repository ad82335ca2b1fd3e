"""Whether weights count repeated rows, as in a frequency table, or weigh people, as in a survey.

Both may be whole. But a survey's whole weights say how many each person stands for, which is never
just a few, and no survey is as short as a table of counts can be.

Each cluster's share of every level and mean of every number, from one pass over the rows.

From a table to profiles: of the basis as it was answered, then of any described columns.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from sfumato.analysis.counters import CodeCounter
from sfumato.analysis.scored import Scored
from sfumato.arrays import Array, owners_of, starts_of
from sfumato.blocks.dense import Dense
from sfumato.blocks.matrix import Block, Matrix
from sfumato.columns.codebook import Kind
from sfumato.columns.description import SPARSE_SCALES, Columns
from sfumato.columns.encoding.encoder import EncodedRows, collect
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.pipeline import encode_obs
from sfumato.engines.data import Statistics, add_statistics
from sfumato.engines.threads import parallel_map
from sfumato.estimators.inputs import encoded_for
from sfumato.model import Model

_FEW_REPEATS, _FEW_ROWS = 10, 32

LEAST_QUOTED = 10  # rows behind any figure or label in a report for passing on


def weight_marks(weights: Array) -> Array:
    """(3, rows): whether each has a weight, whether it is a fraction, and whether it is small."""
    return np.array([weights > 0, weights % 1 > 0, (weights > 0) & (weights < _FEW_REPEATS)])


def are_repeats(n_marked: Array) -> bool:
    """From the sums of `weight_marks`."""
    n_rows, n_fractions, n_small = n_marked
    return bool(not n_fractions and (n_small or n_rows <= _FEW_ROWS))


class Totals(NamedTuple):
    """Sums over each cluster's rows. All but `rows` are weighted."""

    rows: Array  # (clusters,)
    weight: Array  # (clusters,)
    membership: Array  # (clusters,) in the row's own cluster
    entries: Array  # (clusters, entries)
    gaps: Array  # (clusters, columns in use)
    codes: Array  # (clusters, places), as `CodeCounter` has them
    squares: Array  # (clusters,) of the weights
    marks: Array  # (clusters, 3) rows with each of the `weight_marks`

    def of(self, clusters: list[int]) -> "Totals":
        return Totals(*(field[clusters] for field in self))


@dataclass(frozen=True)
class EntryCounter:
    """Counts rows by *entry*: a level of a nominal or ordinal column, or a number column."""

    columns: Columns

    @cached_property
    def kinds(self) -> Array:
        return self.columns.kinds[self.columns.used]

    @cached_property
    def starts(self) -> Array:
        """(columns in use + 1,) each column's entries."""
        n_levels = np.diff(self.columns.vocabulary.starts)[self.columns.used]
        return starts_of(np.maximum(n_levels, 1))

    @cached_property
    def column(self) -> Array:
        return owners_of(self.starts)

    @cached_property
    def codes(self) -> CodeCounter:
        return CodeCounter(self.columns)

    @cached_property
    def counts_terms(self) -> bool:
        """Whether a cell only counts as present or absent, as in a sparse table of words."""
        columns, features = self.columns, self.columns.features
        # A column that is mostly zeros has a mean below its deviation.
        mostly_zeros = np.median(features.variance - features.mean**2) > 0
        return columns.sparse and bool(columns.scale in SPARSE_SCALES or mostly_zeros)

    def of_predicted(self, model: Model, chunk: Matrix) -> Statistics:
        return self._count(chunk, *model.memberships(chunk))

    def of_rows(self, rows: Matrix, membership: Array, labels: Array) -> Statistics:
        chunks = rows.split()
        bounds = starts_of(np.array([chunk.n_rows for chunk in chunks]))

        def count(index: int) -> Statistics:
            own = slice(bounds[index], bounds[index + 1])
            return self._count(chunks[index], membership[own], labels[own])

        return add_statistics(parallel_map(count, range(len(chunks))))

    def _count(self, chunk: Matrix, membership: Array, labels: Array) -> Statistics:
        n_entries, n_clusters = self.starts[-1], membership.shape[1]
        members = labels == np.arange(n_clusters)[:, None]
        weights = members * chunk.row_weights
        blocks = tuple(map(self._by_entry, chunk.blocks))
        sums = Matrix(blocks, n_entries + len(self.kinds)).sums(weights).astype(np.float64)
        sizes = members.sum(axis=1), weights.sum(axis=1), weights @ membership.max(axis=1)
        by_cell = sums[:, :n_entries], sums[:, n_entries:], self.codes.sums(chunk, weights)
        marks = [np.bincount(labels, own, n_clusters) for own in weight_marks(chunk.row_weights)]
        return *sizes, *by_cell, weights @ chunk.row_weights, np.transpose(marks)

    @cached_property
    def _entry_of_feature(self) -> Array:
        """An ordinal column's one feature maps to its first level. Gaps follow the entries."""
        features = self.columns.features
        shift = features.by_feature(self.starts[:-1] - features.starts[:-1])
        gaps = self.starts[-1] + np.arange(features.n_columns)
        return np.append(np.arange(features.width) + shift, gaps)

    def _by_entry(self, block: Block) -> Block:
        """The same cells, adding to entries in place of features."""
        if self.columns.sparse:
            present = (block.values != 0).astype(block.values.dtype)
            return replace(block, values=present) if self.counts_terms else block
        entries = self._entry_of_feature[block.features].astype(block.features.dtype)
        if isinstance(block, Dense):
            return replace(block, features=entries)
        # The model holds an ordinal level as its scaled rank, which is undone here.
        slots = np.flatnonzero(entries < self.starts[-1])
        slots = slots[self.kinds[self.column[entries[slots]]] == Kind.ORDERED]
        positions, values = self.columns.used[self.column[entries[slots]]], block.values.copy()
        ranks = values[slots] / self.columns.factor[positions] + self.columns.centre[positions]
        entries[slots] += np.round(ranks).astype(entries.dtype)
        values[slots] = 1
        return replace(block, features=entries, values=values)


@dataclass(frozen=True)
class Profiles:
    """Arrays have a row for each cluster, then one for everyone. Missing cells count in none."""

    counter: EntryCounter
    totals: Totals
    heads: Totals | None = None  # unweighted; given these, what few rows stand behind is withheld

    def of(self, clusters: list[int]) -> "Profiles":
        """As if the table held only these clusters."""
        heads = self.heads and self.heads.of(clusters)
        return Profiles(self.counter, self.totals.of(clusters), heads)

    @cached_property
    def weight(self) -> Array:
        return _with_everyone(self.totals.weight)

    @cached_property
    def effective_rows(self) -> Array:
        """By cluster, Kish's effective size, unless the weights count repeated rows."""
        totals = self.totals
        if are_repeats(totals.marks.sum(axis=0)):
            return totals.weight
        return np.nan_to_num(ratio(totals.weight**2, totals.squares))

    @cached_property
    def answered(self) -> Array:
        """The weight of the rows that have a cell, by column in use."""
        answered = self.weight[:, None] - _with_everyone(self.totals.gaps)
        return np.where(answered > 1e-6 * self.weight[:, None], answered, 0)

    @cached_property
    def values(self) -> Array:
        """By entry, a share or a mean in the user's units; NaN where no row has a cell."""
        counter, columns = self.counter, self.counter.columns
        values = ratio(_with_everyone(self.totals.entries), self._bases[:, counter.column])
        if not counter.counts_terms:
            numbers = np.flatnonzero(counter.kinds < Kind.ORDERED)
            positions, entries = columns.used[numbers], counter.starts[numbers]
            values[:, entries] = (
                values[:, entries] / columns.factor[positions] + columns.centre[positions]
            )
        shares = self.is_share[counter.column]
        values[:, shares] = values[:, shares].clip(0, 1)
        return values

    @cached_property
    def code_shares(self) -> Array:
        """By place of `counter.codes`."""
        bases = self._bases[:, self.counter.codes.column]
        return ratio(_with_everyone(self.totals.codes), bases).clip(0, 1)

    @cached_property
    def holds_codes(self) -> Array:
        """By column in use: whether every cell is one of a few whole numbers, other than 0/1."""
        column = self.counter.codes.column
        as_codes = np.bincount(column, self.totals.codes.sum(axis=0), len(self.is_share))
        return np.isclose(as_codes, self.answered[-1], 1e-4, 0) & (as_codes > 0) & ~self.is_share

    @cached_property
    def _bases(self) -> Array:
        """`answered`, but 0 where the figures are withheld."""
        if self.heads is None:
            return self.answered
        n_answers = Profiles(self.counter, self.heads).answered
        return np.where(n_answers > LEAST_QUOTED - 0.5, self.answered, 0)

    @cached_property
    def quotable(self) -> tuple[Array, Array]:
        """By entry and by code: whether enough rows hold it for it to be shown."""
        counter, totals = self.counter, self.totals
        if self.heads is None:
            return np.ones(totals.entries.shape[1], bool), np.ones(totals.codes.shape[1], bool)
        counted, is_share = Profiles(counter, self.heads), self.is_share[counter.column]
        holders = np.where(is_share, counted.values[-1], 1) * counted.answered[-1, counter.column]
        return holders > LEAST_QUOTED - 0.5, self.heads.codes.sum(axis=0) > LEAST_QUOTED - 0.5

    @cached_property
    def nameable(self) -> Array:
        """By column in use. A term, or a box made of what someone typed, is a quotation too."""
        counter = self.counter
        all_quotable = np.logical_and.reduceat(self.quotable[0], counter.starts[:-1])
        return all_quotable | ~(counter.counts_terms | (counter.kinds == Kind.TICK))

    @cached_property
    def deviation(self) -> Array:
        """By column in use, of a number or an ordinal rank in the training rows."""
        columns, features = self.counter.columns, self.counter.columns.features
        return np.sqrt(features.variance[features.starts[:-1]]) / columns.factor[columns.used]

    @cached_property
    def is_share(self) -> Array:
        """By column in use: whether its values are shares of rows. A 0/1 column's mean is one."""
        columns, kinds = self.counter.columns, self.counter.kinds
        if self.counter.counts_terms:
            return np.ones(len(kinds), bool)
        mean = columns.centre[columns.used].clip(-1, 2)
        spans_one = np.isclose(columns.features.extent / columns.factor[columns.used], 1)
        only_ends = np.isclose(self.deviation.clip(max=2) ** 2, mean * (1 - mean), 1e-5, 0)
        return (kinds >= Kind.ORDERED) | (spans_one & only_ends)

    def separation(self) -> Array:
        """By column in use, the share of its variance that lies between clusters (eta squared)."""
        counter, values = self.counter, self.values
        offsets, everyone = np.nan_to_num(values[:-1] - values[-1]), np.nan_to_num(values[-1])
        unit = np.where(self.is_share, 1, self.deviation)[counter.column]
        squares = np.add.reduceat(np.nan_to_num(ratio(offsets, unit)) ** 2, counter.starts[:-1], 1)
        variance = np.add.reduceat(everyone * (1 - everyone.clip(0, 1)), counter.starts[:-1])
        variance[~self.is_share] = 1
        if (ordinal := counter.kinds == Kind.ORDERED).any():
            ranks = np.arange(len(everyone)) - counter.starts[counter.column]
            shifts = np.add.reduceat(offsets * ranks, counter.starts[:-1], 1)[:, ordinal]
            squares[:, ordinal], variance[ordinal] = shifts**2, self.deviation[ordinal] ** 2
        between = ratio((self.answered[:-1] * squares).sum(axis=0), self.answered[-1])
        return np.nan_to_num(ratio(between, variance)).clip(0, 1)


def ratio(top: Array, bottom: Array) -> Array:
    """NaN where there is nothing to divide by."""
    undefined = np.full(np.broadcast(top, bottom).shape, np.nan)
    return np.divide(top, bottom, out=undefined, where=bottom > 0)


def _with_everyone(by_cluster: Array) -> Array:
    return np.concatenate([by_cluster, by_cluster.sum(axis=0, keepdims=True)])


@dataclass(frozen=True)
class Answers:
    """Rows at hand, encoded once, which can be profiled under any clusters."""

    tables: list[tuple[EntryCounter, Matrix]]
    anonymous: bool

    @classmethod
    def of(cls, scored: Scored, anonymous: bool = False) -> "Answers":
        tables = [
            (EntryCounter(own.columns), scored.rows if own is scored.table else own.sample()[0])
            for own in _as_answered(scored.table, scored.estimator)
        ]
        return cls(tables, anonymous)

    def take(self, positions: Array) -> "Answers":
        return replace(self, tables=[(own, rows.take(positions)) for own, rows in self.tables])

    def profiles(self, membership: Array, labels: Array) -> list[Profiles]:
        found = []
        for counter, rows in self.tables:
            totals = heads = Totals(*counter.of_rows(rows, membership, labels))
            if self.anonymous and rows.weights is not None:  # privacy goes by people
                people = replace(rows, weights=(rows.weights > 0).astype(np.float64))
                heads = Totals(*counter.of_rows(people, membership, labels))
            found.append(Profiles(counter, totals, heads if self.anonymous else None))
        return found


def profiles_of_all_rows(model: Any, table: EncodedTable) -> list[Profiles]:
    """Rows stay in their partitions."""
    found = []
    for own in _as_answered(table, model):
        counter = EntryCounter(own.columns)
        if own is table:
            totals = table.rows.total(partial(counter.of_predicted, model.model_))
        else:
            count = partial(_count_partition, model.model_, counter)
            totals = table.parts.apply(count, own.parts).reduce(_added)
        found.append(Profiles(counter, Totals(*totals)))
    return found


def _as_answered(table: EncodedTable, model: Any) -> list[EncodedTable]:
    columns = table.columns
    wanted = columns.uncentred, columns.described_in(table.original.names)
    basis, *others = (encoded_for(own, table, None, type(model).__name__) for own in wanted if own)
    return [basis, *(others or filter(None, [encode_obs(table.original)]))]


def _count_partition(
    model: Model, counter: EntryCounter, basis: EncodedRows | None, answers: EncodedRows
) -> Statistics:
    if basis is None:
        return ()
    return counter.of_rows(answers.matrix, *collect(basis.matrix, model.memberships))


def _added(parts: list[Statistics]) -> Statistics:
    return add_statistics(filled) if (filled := list(filter(None, parts))) else ()
