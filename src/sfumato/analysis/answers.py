"""From a table to profiles: of the basis as it was answered, then of any described columns."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sfumato.analysis.profiles import EntryCounter, Profiles, Totals
from sfumato.analysis.scored import Scored
from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoded import EncodedTable
from sfumato.columns.encoding import EncodedRows, collect
from sfumato.columns.intake import encode_obs
from sfumato.engines.data import Statistics, add_statistics
from sfumato.estimators.sources import encoded_for
from sfumato.model import Model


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
