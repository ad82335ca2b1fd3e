"""Medians by cluster, for the number columns in which an outlier has moved the mean."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import Kind
from sfumato.columns.description import Columns
from sfumato.columns.encoding.packing import PackedRows

_REACH = 3  # training ranges, beyond which a number in a later file is an outlier
_MAX_VALUES = 2**17  # that partitions pass on exactly; beyond it they are rounded
_BITS_KEPT = 14  # about four significant digits


class Medians(NamedTuple):
    """Both have an element for each cluster, and then the total."""

    values: Array
    has_outlier: Array


def outlier_bounds(columns: Columns) -> Array:
    """(2, columns) what a column was clipped to in training, or else far beyond its range there."""
    bounds = columns.all_bounds
    if columns.ranges is None:
        return bounds
    with np.errstate(over="ignore"):
        far = columns.ranges + np.diff(columns.ranges, axis=0) * [[-_REACH], [_REACH]]
    return np.where(np.isinf(bounds) & (columns.kinds == Kind.NUMBER), far, bounds)


def mark_outliers(rows: PackedRows, bounds: Array) -> Array:
    """By column: 1 if it holds a number beyond its bounds, else 0."""
    ends = [(part.columns, end) for part in rows.measured for end in (part.low, part.high)]
    ends += [(part.slot_columns, part.slots) for part in rows.coded if part.slots.dtype != object]
    marks = np.zeros(bounds.shape[1])
    for columns, values in ends:
        marks[columns[(values < bounds[0, columns]) | (values > bounds[1, columns])]] = 1
    return marks


def weigh_values(values: Array, labels: Array, weights: Array | None) -> pd.Series:
    """The total weight of each distinct (cluster, value). Missing values are left out."""
    by_row = pd.Series(np.ones(len(values)) if weights is None else weights)
    totals = by_row.groupby([labels, values.astype(float)]).sum()
    return totals[totals > 0]


def merge_weights(parts: list[dict[int, pd.Series]]) -> dict[int, pd.Series]:
    """By column, the sum of several partitions' `weigh_values`."""
    return {column: _added(pd.concat([part[column] for part in parts])) for column in parts[0]}


def _added(joined: pd.Series) -> pd.Series:
    labels, values = (joined.index.get_level_values(level).to_numpy() for level in (0, 1))
    if len(values) > _MAX_VALUES:
        mantissas, exponents = np.frexp(values)
        values = np.ldexp(np.round(mantissas * 2**_BITS_KEPT), exponents - _BITS_KEPT)
    return weigh_values(values, labels, joined.to_numpy())


def medians_of(weights: pd.Series, n_clusters: int, bounds: Array) -> Medians:
    """`weights` are from `weigh_values`. An outlier lies beyond the `bounds`."""
    labels, values = (weights.index.get_level_values(level).to_numpy() for level in (0, 1))
    groups = [*(labels == cluster for cluster in range(n_clusters)), labels >= 0]
    is_outlier = (values < bounds[0]) | (values > bounds[1])
    return Medians(
        np.array([_weighted_median(values[rows], weights.to_numpy()[rows]) for rows in groups]),
        np.array([is_outlier[rows].any() for rows in groups]),
    )


def _weighted_median(values: Array, weights: Array) -> float:
    """Midway between the lower and the upper one, as the plain median of an even number is."""
    if not len(values):
        return np.nan
    lower, upper = (
        sign * np.quantile(sign * values, 0.5, weights=weights, method="inverted_cdf")
        for sign in (1, -1)
    )
    return float(lower + upper) / 2
