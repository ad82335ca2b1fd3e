"""Summaries of partitions, merged into the summary that the whole table would have."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.blocks.packing import Packed
from sfumato.columns.parsing import ParsedRows
from sfumato.columns.summary import ColumnSummary, Levels
from sfumato.columns.survey.missing_codes import Tally

_SKETCH = 4096  # hashes kept to count distinct values, which gives an error of 1.6%


def merge_summaries(summaries: list[ColumnSummary]) -> ColumnSummary:
    """`n_distinct` becomes an upper bound and `monotone` False, until sketches settle them."""

    def stacked(name: str) -> Array:
        return np.array([getattr(summary, name) for summary in summaries])

    observed = stacked("observed")
    total = observed.sum(axis=0)
    # A partition with no value in a column has no say on it, unless none has any.
    heard = (observed > 0) | (total == 0)
    low = np.where(heard, stacked("low"), np.inf).min(axis=0)
    high = np.where(heard, stacked("high"), -np.inf).max(axis=0)
    # As within a partition, moments are taken in [-1, 1], where squares cannot overflow.
    middle, unit = low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1)
    shares = observed / np.where(total > 0, total, 1)
    means = (np.where(heard, stacked("mean"), middle) - middle) / unit
    mean = (shares * means).sum(axis=0)
    variance = (shares * ((stacked("deviation") / unit) ** 2 + (means - mean) ** 2)).sum(axis=0)
    kinds = np.where(heard, stacked("kinds"), 0).max(axis=0).astype(np.int8)
    orders: dict[int, list[list[Any]]] = {}
    for summary, has_say in zip(summaries, heard, strict=True):
        for column in filter(has_say.__getitem__, summary.orders_seen):
            known = orders.setdefault(column, [])
            known += [order for order in summary.orders_seen[column] if order not in known]
    return replace(
        summaries[0],
        n_rows=int(stacked("n_rows").sum()),
        total_weight=float(stacked("total_weight").sum()),
        kinds=kinds,
        observed=total,
        mean=middle + unit * mean,
        deviation=unit * np.sqrt(variance),
        low=low,
        high=high,
        n_distinct=stacked("n_distinct").sum(axis=0),
        monotone=np.zeros(len(kinds), bool),
        coded=(stacked("coded") | ~heard).all(axis=0),
        mixed=(stacked("mixed") | ((stacked("kinds") != kinds) & (observed > 0))).any(axis=0),
        unlisted=stacked("unlisted").max(axis=0),
        levels=Levels.joined([summary.levels for summary in summaries]),
        orders_seen=orders,
        single_precision=bool(stacked("single_precision").all()),
        float32_input=bool(stacked("float32_input")[stacked("n_rows") > 0].all()),
        has_every_row=bool(stacked("has_every_row").all()),
        is_merged=True,
    ).without_crowds()


class DistinctSketch(NamedTuple):
    """What tells an identifier from a measurement, in a size that does not grow with the rows."""

    hashes: Array  # the smallest hashes of the distinct values
    whole: bool = False
    first: float = 0
    last: float = 0
    rising: bool = False
    falling: bool = False

    @classmethod
    def of(cls, values: Array, are_numbers: bool) -> "DistinctSketch":
        values = values.astype(np.float64 if are_numbers else object)
        hashes = pd.unique(pd.util.hash_array(values, categorize=False))
        smallest = np.sort(np.partition(hashes, min(_SKETCH, len(hashes)) - 1)[:_SKETCH])
        if not are_numbers:
            return cls(smallest)
        whole = bool(np.all(values == np.floor(values)))
        rising, falling = np.all(values[1:] > values[:-1]), np.all(values[1:] < values[:-1])
        return cls(smallest, whole, values[0], values[-1], bool(rising), bool(falling))

    @property
    def n_distinct(self) -> int:
        """Exact below the sketch's size; beyond, estimated from how close the hashes lie."""
        if len(self.hashes) < _SKETCH:
            return len(self.hashes)
        return round((_SKETCH - 1) * 2.0**64 / float(self.hashes[-1]))

    def then(self, later: "DistinctSketch") -> "DistinctSketch":
        return DistinctSketch(
            np.union1d(self.hashes, later.hashes)[:_SKETCH],
            self.whole and later.whole,
            self.first,
            later.last,
            self.rising and later.rising and self.last < later.first,
            self.falling and later.falling and self.last > later.first,
        )


def cells_of_columns(wanted: Array, rows: ParsedRows) -> Iterator[tuple[int, Array]]:
    """Each column that is marked in `wanted`, with its numbers or labels."""
    for measured in rows.measured:
        for index in np.flatnonzero(wanted[measured.columns]):
            yield int(measured.columns[index]), measured.values[:, index]
    for part in rows.coded:
        if len(indices := np.flatnonzero(wanted[part.columns])):
            codes = part.cells.unpack() if isinstance(part.cells, Packed) else part.cells.T
            for index in indices:
                yield int(part.columns[index]), part.slots[part.slot_starts[index] + codes[index]]


def sketch_columns(numbers: Array, labels: Array, rows: ParsedRows) -> dict[int, DistinctSketch]:
    """A sketch for each column that is marked in `numbers` or `labels`, and has a value here."""
    found = cells_of_columns(numbers | labels, rows)
    present = {column: values[pd.notna(values)] for column, values in found}
    return {c: DistinctSketch.of(own, numbers[c]) for c, own in present.items() if len(own)}


def tally_columns(wanted: Array, rows: ParsedRows) -> dict[int, Tally]:
    """A tally for each of the `wanted` columns of numbers."""
    tallies = {}
    for measured in rows.measured:
        for index in np.flatnonzero(wanted[measured.columns]):
            tallies[int(measured.columns[index])] = Tally.of(measured.values[:, index])
    for part in rows.coded:
        if len(indices := np.flatnonzero(wanted[part.columns])):
            counts = part.counts(None)
            for index in indices:
                own = slice(*part.slot_starts[index : index + 2])
                tallies[int(part.columns[index])] = Tally.of(
                    part.slots[own].astype(float), counts[own]
                )
    return tallies


def merge_by_column(parts: list[dict[int, Any]]) -> dict[int, Any]:
    """Of sketches, tallies or whatever else has a `then`."""
    merged: dict[int, Any] = {}
    for part in parts:
        for column, own in part.items():
            merged[column] = merged[column].then(own) if column in merged else own
    return merged
