"""Cluster profiles: each cluster's share of every level and mean of every number.

The columns that were clustered on (the basis) are profiled first, without row centring. Any columns
that are only described follow.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from sfumato.analysis.counters import ClusterCounter, ValueBins
from sfumato.analysis.number_codes import find_code_bins
from sfumato.analysis.routing import as_asked, routed_questions
from sfumato.analysis.scored import ScoredTable
from sfumato.analysis.suppression import LEAST_QUOTED, suppressed
from sfumato.arrays import Array, starts_of
from sfumato.blocks.matrix import Matrix
from sfumato.columns.codebook import Kind
from sfumato.columns.description import Columns
from sfumato.columns.encoding.encoder import EncodedRows, collect
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.pipeline import encode_obs, encode_table
from sfumato.engines.data import Statistics, add_statistics
from sfumato.engines.threads import parallel_map
from sfumato.estimators.distances import refuse_anonymous
from sfumato.estimators.inputs import encode_new_table
from sfumato.estimators.weights import are_frequency_weights, weight_marks
from sfumato.model import Model


class ClusterTotals(NamedTuple):
    """Sums over each cluster's rows. All but `rows` and `weight_marks` are weighted."""

    rows: Array  # (clusters,)
    weight: Array  # (clusters,)
    squared_weight: Array  # (clusters,)
    membership: Array  # (clusters,) the sum of each row's highest membership
    weight_marks: Array  # (clusters, 3) rows whose weight is positive, fractional, small
    entries: Array  # (clusters, entries), as in `CellSums`
    missing: Array  # (clusters, columns in use)
    codes: Array  # (clusters, bins)

    def take(self, clusters: list[int]) -> "ClusterTotals":
        return ClusterTotals(*(field[clusters] for field in self))


@dataclass(frozen=True)
class Profiles:
    """Shares and means of non-missing cells. Arrays have a row for each cluster, then a total."""

    counter: ClusterCounter
    has_nominal_name: Array  # by column in use: whether it holds numbers, and is named like "State"
    totals: ClusterTotals
    # Set for an anonymous report, to suppress what is based on fewer than `LEAST_QUOTED` rows.
    unweighted: ClusterTotals | None = None

    @classmethod
    def count(
        cls,
        columns: Columns,
        rows: Matrix,
        membership: Array,
        labels: Array,
        anonymous: bool = False,
    ) -> "Profiles":
        """The profiles of rows in memory, which `columns` encoded."""
        counter, has_nominal_name = _counter_for(columns)
        totals = unweighted = ClusterTotals(*_count_rows(counter, rows, membership, labels))
        if anonymous and rows.weights is not None:  # privacy depends on people, not on weights
            people = replace(rows, weights=(rows.weights > 0).astype(np.float64))
            unweighted = ClusterTotals(*_count_rows(counter, people, membership, labels))
        return cls(counter, has_nominal_name, totals, unweighted if anonymous else None)

    def of(self, clusters: list[int]) -> "Profiles":
        """The profiles as if the table held only these clusters."""
        unweighted = self.unweighted and self.unweighted.take(clusters)
        return replace(self, totals=self.totals.take(clusters), unweighted=unweighted)

    @property
    def code_bins(self) -> ValueBins:
        """The histogram bins of the number columns that may hold integer codes."""
        assert self.counter.bins is not None
        return self.counter.bins

    @cached_property
    def weight(self) -> Array:
        return append_total(self.totals.weight)

    @cached_property
    def effective_rows(self) -> Array:
        """By cluster, Kish's effective sample size; or the weight, if weights are frequencies."""
        totals = self.totals
        if are_frequency_weights(totals.weight_marks.sum(axis=0)):
            return totals.weight
        return np.nan_to_num(ratio(totals.weight**2, totals.squared_weight))

    @cached_property
    def answered(self) -> Array:
        """By column in use, the weight of the rows in which it is not missing."""
        answered = self.weight[:, None] - append_total(self.totals.missing)
        return np.where(answered > 1e-6 * self.weight[:, None], answered, 0)

    @cached_property
    def values(self) -> Array:
        """By entry, a share or a mean in the user's units; NaN where no row has a cell."""
        counter, columns = self.counter, self.counter.columns
        values = ratio(append_total(self.totals.entries), self._denominators[:, counter.column])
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
        """By bin of `code_bins`, the share of the rows that hold its value."""
        denominators = self._denominators[:, self.code_bins.column]
        return ratio(append_total(self.totals.codes), denominators).clip(0, 1)

    @cached_property
    def holds_codes(self) -> Array:
        """By column in use: whether every cell is one of a few whole numbers, other than 0/1."""
        by_code = self.totals.codes.sum(axis=0)
        in_bins = np.bincount(self.code_bins.column, by_code, len(self.is_share))
        return np.isclose(in_bins, self.answered[-1], 1e-4, 0) & (in_bins > 0) & ~self.is_share

    @cached_property
    def _unweighted_profiles(self) -> "Profiles | None":
        return self.unweighted and replace(self, totals=self.unweighted, unweighted=None)

    @cached_property
    def _denominators(self) -> Array:
        """`answered`, but 0 where the figures are suppressed."""
        if (people := self._unweighted_profiles) is None:
            return self.answered
        is_hidden = suppressed(people.totals.weight, people.answered[:-1])
        is_hidden = np.vstack([is_hidden, people.answered[-1].round() < LEAST_QUOTED])
        return np.where(is_hidden, 0, self.answered)

    @cached_property
    def quotable(self) -> tuple[Array, Array]:
        """By entry and by code: whether enough rows hold it for it to be shown."""
        totals, column = self.totals, self.counter.column
        if (people := self._unweighted_profiles) is None:
            return np.ones(totals.entries.shape[1], bool), np.ones(totals.codes.shape[1], bool)
        by_entry = (
            np.where(self.is_share[column], people.values[-1], 1) * people.answered[-1, column]
        )
        return by_entry > LEAST_QUOTED - 0.5, people.totals.codes.sum(axis=0) > LEAST_QUOTED - 0.5

    @cached_property
    def nameable(self) -> Array:
        """By column in use: whether its name may be shown.

        The name of a term or of a tick box may be something that a respondent typed.
        """
        counter = self.counter
        all_quotable = np.logical_and.reduceat(self.quotable[0], counter.starts[:-1])
        return all_quotable | ~(counter.counts_terms | (counter.kinds == Kind.TICK))

    @cached_property
    def deviation(self) -> Array:
        """By column in use, the standard deviation of its number or rank in the training rows."""
        columns, features = self.counter.columns, self.counter.columns.features
        return np.sqrt(features.variance[features.starts[:-1]]) / columns.factor[columns.used]

    @cached_property
    def is_share(self) -> Array:
        """By column in use: whether its values are shares of rows, as the mean of 0s and 1s is."""
        columns, kinds = self.counter.columns, self.counter.kinds
        if self.counter.counts_terms:
            return np.ones(len(kinds), bool)
        mean = columns.centre[columns.used].clip(-1, 2)
        spans_one = np.isclose(columns.features.extent / columns.factor[columns.used], 1)
        is_bernoulli = np.isclose(self.deviation.clip(max=2) ** 2, mean * (1 - mean), 1e-5, 0)
        return (kinds >= Kind.ORDERED) | (spans_one & is_bernoulli)

    def separation(self) -> Array:
        """By column in use, the share of its variance that lies between clusters (eta squared)."""
        counter, values = self.counter, self.values
        offsets, overall = np.nan_to_num(values[:-1] - values[-1]), np.nan_to_num(values[-1])
        if self.unweighted is not None:  # the suppressed clusters count as one
            shown, answered = (x[:-1, counter.column] for x in (self._denominators, self.answered))
            rest = ratio(-(shown * offsets).sum(axis=0), (answered - shown).sum(axis=0))
            offsets = np.where(shown > 0, offsets, np.nan_to_num(rest))
        unit = np.where(self.is_share, 1, self.deviation)[counter.column]
        squares = np.add.reduceat(np.nan_to_num(ratio(offsets, unit)) ** 2, counter.starts[:-1], 1)
        variance = np.add.reduceat(overall * (1 - overall.clip(0, 1)), counter.starts[:-1])
        variance[~self.is_share] = 1
        if (ordinal := counter.kinds == Kind.ORDERED).any():  # compared by mean rank
            shifts = np.add.reduceat(offsets * counter.level, counter.starts[:-1], 1)[:, ordinal]
            squares[:, ordinal], variance[ordinal] = shifts**2, self.deviation[ordinal] ** 2
        between = ratio((self.answered[:-1] * squares).sum(axis=0), self.answered[-1])
        return np.nan_to_num(ratio(between, variance)).clip(0, 1)


@dataclass(frozen=True)
class EncodedAnswers:
    """Rows in memory, encoded once, which can be profiled under any clustering."""

    tables: list[tuple[Columns, Matrix]]  # the basis, then any described columns
    anonymous: bool

    @classmethod
    def of(cls, scored: ScoredTable, anonymous: bool = False) -> "EncodedAnswers":
        refuse_anonymous(scored.estimator, anonymous and scored.fitted_on_table)
        tables = []
        for table in _encode_answers(scored.table, scored.estimator):
            # A share of a whole cluster would show the ticks of the one member who was asked.
            if anonymous and routed_questions(table.columns):
                table = encode_table(as_asked(table.columns), table.original, "the model")
            rows = scored.rows if table is scored.table else table.sample()[0]
            tables.append((table.columns, rows))
        return cls(tables, anonymous)

    def take(self, positions: Array) -> "EncodedAnswers":
        tables = [(columns, rows.take(positions)) for columns, rows in self.tables]
        return replace(self, tables=tables)

    def profiles(self, membership: Array, labels: Array) -> list[Profiles]:
        return [
            Profiles.count(columns, rows, membership, labels, self.anonymous)
            for columns, rows in self.tables
        ]


def profiles_of_all_rows(model: Any, table: EncodedTable) -> list[Profiles]:
    """The profiles of a table of any size, computed partition by partition."""
    profiles = []
    for answers in _encode_answers(table, model):
        counter, has_nominal_name = _counter_for(answers.columns)
        if answers is table:
            totals = table.rows.total(partial(_predict_and_count, model.model_, counter))
        else:
            count = partial(_count_partition, model.model_, counter)
            totals = table.parts.apply(count, answers.parts).reduce(_add_partitions)
        profiles.append(Profiles(counter, has_nominal_name, ClusterTotals(*totals)))
    return profiles


def answer_columns(table: EncodedTable) -> list[Columns]:
    """The basis before any centring of rows, then the described columns if the table has any."""
    columns = table.columns
    return list(filter(None, [columns.uncentred, columns.described_in(table.original.names)]))


def _encode_answers(table: EncodedTable, model: Any) -> list[EncodedTable]:
    """The table under each of its `answer_columns`. An AnnData is described by its `obs`."""
    owner = type(model).__name__
    basis, *described = (
        encode_new_table(part, table, None, owner) for part in answer_columns(table)
    )
    return [basis, *(described or filter(None, [encode_obs(table.original)]))]


def _counter_for(columns: Columns) -> tuple[ClusterCounter, Array]:
    """A counter that also counts codes, and `Profiles.has_nominal_name`."""
    bins, has_nominal_name = find_code_bins(columns)
    return ClusterCounter(columns, bins), has_nominal_name


def _count_chunk(
    counter: ClusterCounter, chunk: Matrix, membership: Array, labels: Array
) -> Statistics:
    n_clusters, row_weights = membership.shape[1], chunk.row_weights
    in_cluster = labels == np.arange(n_clusters)[:, None]
    weights = in_cluster * row_weights
    sums = counter.sums(chunk, weights)
    marks = [np.bincount(labels, mark, n_clusters) for mark in weight_marks(row_weights)]
    return ClusterTotals(
        rows=in_cluster.sum(axis=1),
        weight=weights.sum(axis=1),
        squared_weight=weights @ row_weights,
        membership=weights @ membership.max(axis=1),
        weight_marks=np.transpose(marks),
        entries=sums.entries,
        missing=sums.missing,
        codes=sums.values,
    )


def _predict_and_count(model: Model, counter: ClusterCounter, chunk: Matrix) -> Statistics:
    return _count_chunk(counter, chunk, *model.memberships(chunk))


def _count_rows(
    counter: ClusterCounter, rows: Matrix, membership: Array, labels: Array
) -> Statistics:
    chunks = rows.split()
    starts = starts_of(np.array([chunk.n_rows for chunk in chunks]))

    def count(index: int) -> Statistics:
        span = slice(starts[index], starts[index + 1])
        return _count_chunk(counter, chunks[index], membership[span], labels[span])

    return add_statistics(parallel_map(count, range(len(chunks))))


def _count_partition(
    model: Model, counter: ClusterCounter, basis: EncodedRows | None, answers: EncodedRows
) -> Statistics:
    """`basis` gives the clusters, and `answers` the cells. An empty partition gives ()."""
    if basis is None:
        return ()
    return _count_rows(counter, answers.matrix, *collect(basis.matrix, model.memberships))


def _add_partitions(parts: list[Statistics]) -> Statistics:
    return add_statistics(filled) if (filled := list(filter(None, parts))) else ()


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, or NaN where `denominator` is not positive."""
    undefined = np.full(np.broadcast(numerator, denominator).shape, np.nan)
    return np.divide(numerator, denominator, out=undefined, where=denominator > 0)


def append_total(by_cluster: Array, axis: int = 0) -> Array:
    return np.concatenate([by_cluster, by_cluster.sum(axis, keepdims=True)], axis)
