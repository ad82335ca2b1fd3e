"""The covariates and outcomes of `relate`: columns outside the basis, as numbers or levels."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.analysis.crosstabs.questions import OTHER
from sfumato.analysis.number_codes import may_be_nominal
from sfumato.analysis.routing import as_asked
from sfumato.analysis.scored import ScoredTable
from sfumato.analysis.suppression import LEAST_QUOTED
from sfumato.arrays import Array
from sfumato.blocks.decoding import decode_cells
from sfumato.columns.codebook import Codebook, Kind, Reason, attached_codebook
from sfumato.columns.description import Columns
from sfumato.columns.inference import infer_columns
from sfumato.columns.inputs.matching import matched_positions
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.inputs.single_cell import obs_of
from sfumato.columns.options import AS_USUAL
from sfumato.columns.pipeline import encode_table
from sfumato.wording import listed, spelled

MOST_LEVELS = 50  # a test of more has little power, and takes memory for each level and row
_OUTLIER_REACH = 2  # times the range of the other values


class Variable(NamedTuple):
    """One column. `values` are numbers, or positions among its `levels`; NaN if missing."""

    name: Hashable
    values: Array
    levels: list[Any] | None
    may_be_codes: bool = False  # its numbers may stand for categories
    is_clipped: bool = False

    def indicators(self) -> Array:
        """(rows, levels) a 0 or 1 for each level, or (rows, 1) the numbers. 0 if missing."""
        if self.levels is None:
            return np.nan_to_num(self.values)[:, None]
        return (self.values[:, None] == np.arange(len(self.levels))).astype(float)

    def take(self, rows: Array) -> "Variable":
        """These rows, with only the levels that they have."""
        values = self.values[rows]
        if self.levels is None:
            return self._replace(values=values)
        present, places = np.unique(values, return_inverse=True)
        levels = [self.levels[int(level)] for level in present[~np.isnan(present)]]
        return Variable(self.name, np.where(np.isnan(values), np.nan, places), levels)

    def anonymised(self) -> "Variable":
        """With the levels of a few rows pooled, or with outliers clipped.

        A far outlier could be read off the mean or the standard error of its class.
        """
        if self.levels is None:
            known = np.sort(self.values[~np.isnan(self.values)])
            if len(known) < 2 * LEAST_QUOTED:
                return self  # too few for any figure
            low, high = known[LEAST_QUOTED - 1], known[-LEAST_QUOTED]
            reach = _OUTLIER_REACH * (high - low)
            is_far = (self.values < low - reach) | (self.values > high + reach)
            values = np.where(is_far, self.values.clip(low, high), self.values)
            return self._replace(values=values, is_clipped=bool(is_far.any()))
        is_rare = np.isin(self.values, np.flatnonzero(self.indicators().sum(0) < LEAST_QUOTED))
        values = np.where(is_rare, len(self.levels), self.values)
        return Variable(self.name, values, [*self.levels, OTHER]).take(np.arange(len(values)))


def read_variables(scored: ScoredTable, asked: Any, parameter: str) -> list[Variable]:
    """The columns that `parameter` names, for the scored rows.

    Described columns are read as the model reads them, and any others by the usual rules.
    """
    if asked is None:
        return []
    original, fitted = scored.table.original, scored.columns
    if (obs := obs_of(original)) is not None:
        wanted = matched_positions(asked, list(obs), obs.shape[1], parameter)
        return list(_read_by_rules(obs.iloc[scored.positions, wanted]))
    codebook = attached_codebook(original.source) or fitted.codebook
    wanted = matched_positions(asked, original.names, original.n_columns, parameter, codebook)
    names = [c if original.names is None else original.names[c] for c in wanted.tolist()]
    reasons = {fitted.name(column): reason for column, reason in enumerate(fitted.reasons)}
    if in_basis := [name for name in names if reasons.get(name) == Reason.USED]:
        raise ValueError(
            f"{parameter} names {listed(in_basis)}, on which the clusters were made. They differ "
            f"in it by construction. Fit again with {spelled('basis')} that leaves it out."
        )
    variables: list[Variable] = []
    described = [name for name in names if reasons.get(name) == Reason.DESCRIBED]
    if described and (columns := fitted.described_in(described if fitted.names else None)):
        variables += _decoded(as_asked(columns), original, described)
    if others := [c for c, name in zip(wanted, names, strict=True) if name not in described]:
        cells = pd.DataFrame(scored.table.original_rows(scored.positions))
        variables += _read_by_rules(cells.iloc[:, others])
    return variables


def _read_by_rules(cells: pd.DataFrame) -> Iterator[Variable]:
    table = open_table(cells)
    kept = Codebook().with_fields(table.names or range(table.n_columns), keep_column=True)
    columns = infer_columns(table, kept, AS_USUAL).columns
    if unusable := columns.left_out():
        raise ValueError(f"{listed(list(unusable))} has one value, or none. Leave it out.")
    if columns.names is None:  # the positions of an array's columns
        columns, table = replace(columns, names=list(cells)), replace(table, names=list(cells))
    return _decoded(columns, table, columns.names)


def _decoded(columns: Columns, table: Any, names: Any) -> Iterator[Variable]:
    codebook = columns.codebook.with_fields(list(columns.codebook.entries), bounds=None)
    columns = replace(columns, codebook=codebook, single_precision=False)
    rows = encode_table(columns, table, "the model").sample()[0]
    decoded, is_nominal = decode_cells(rows, columns.features).T, may_be_nominal(columns)
    for column, values in zip(columns.used.tolist(), decoded, strict=True):
        if columns.name(column) not in names:
            continue
        kind, name = columns.kinds[column], columns.shown_name(column)
        if kind < Kind.CATEGORY:
            values = values / columns.factor[column] + columns.centre[column]
        if kind < Kind.ORDERED:
            n_values = len(np.unique(values[~np.isnan(values)]))
            yield Variable(name, values, None, bool(is_nominal[column]) and n_values > 2)
        elif len(levels := columns.vocabulary.levels(column)) <= MOST_LEVELS:
            yield Variable(name, values.round(), levels)
        else:
            raise ValueError(
                f"Column {name!r} has {len(levels):,} different answers, and the limit is "
                f"{MOST_LEVELS}. Merge some, by giving them one label in a codebook."
            )
