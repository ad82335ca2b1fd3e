"""Number columns that may hold codes for categories, or the points of a rating scale.

Nothing in such a column says whether 3 is a rating or the third party on a list. The share of rows
that hold a 3 means something either way, and a mean may not.
"""

from collections import Counter

import numpy as np

from sfumato.analysis import formatting
from sfumato.analysis.counters import ValueBins
from sfumato.arrays import Array
from sfumato.columns.codebook import Kind
from sfumato.columns.description import Columns
from sfumato.columns.rules.identifiers import named_as

USUAL_SPAN = 24  # the widest range (max - min) of a column of codes
_NOMINAL_SPAN = 64  # for a column whose name says that it is nominal, such as "State"
_TEN_POINTS = 10
MIN_BATTERY_ITEMS = 3  # a battery is a group of questions that share one rating scale
_MAX_COLUMNS = 2000  # a wider table holds genes or pixels, not answers


def find_code_bins(columns: Columns) -> tuple[ValueBins, Array]:
    """Bins for the columns that span few whole numbers, and which columns are named as nominal.

    Both are indexed by column in use. A column's bins cover its mean plus or minus its range.
    """
    used = columns.used
    if columns.sparse or len(used) > _MAX_COLUMNS:
        return ValueBins(np.zeros(len(used)), np.zeros_like(used)), np.zeros(len(used), bool)
    is_number = (columns.kinds == Kind.NUMBER) & (columns.reasons == 0)
    is_nominal = _has_nominal_name(columns, is_number)[used]
    span = columns.features.extent / columns.factor[used]
    has_codes = span < np.where(is_nominal, _NOMINAL_SPAN, USUAL_SPAN) + 0.5
    has_codes &= np.isclose(span, span.round()) & is_number[used]
    reach = np.where(has_codes, span.round(), 0).astype(np.int64)
    return ValueBins(columns.centre[used].round() - reach, 2 * reach + (reach > 0)), is_nominal


def may_be_nominal(columns: Columns) -> Array:
    """By column: whether its whole numbers may be codes for categories that have no order.

    They may if the name says so, or if they count from 1 and nothing suggests a scale: neither a
    name such as "Satisfaction", nor ten points, nor a battery of items.
    """
    numbers = (columns.kinds == Kind.NUMBER) & (columns.reasons == 0)
    if columns.ranges is None:
        return _has_nominal_name(columns, numbers)
    low, high = columns.ranges
    numbers &= (low % 1 == 0) & (high % 1 == 0)
    numbers &= ~_in_battery(columns, np.where(numbers & (high <= USUAL_SPAN), high, np.nan))
    from_one = numbers & (low == 1) & (high <= USUAL_SPAN) & (high != _TEN_POINTS)
    from_one &= ~named_as("number_codes.amounts", columns.names, from_one)
    return _has_nominal_name(columns, numbers) | from_one


def _has_nominal_name(columns: Columns, among: Array) -> Array:
    """By column: True for a name such as "Industry", but not for "Years in industry"."""
    nominal = named_as("number_codes.nominal", columns.names, among)
    return nominal & ~named_as("number_codes.amounts", columns.names, nominal)


def _in_battery(columns: Columns, maxima: Array) -> Array:
    """By column: whether it shares its maximum with its neighbours, or its question with others.

    `maxima` holds each column's highest value, or NaN if it cannot be an item.
    """
    runs = np.cumsum(np.diff(maxima, prepend=np.nan) != 0)
    in_battery = np.bincount(runs)[runs] >= MIN_BATTERY_ITEMS
    items = np.flatnonzero(~np.isnan(maxima)).tolist()
    grids = [formatting.grid_of(columns.name(column)) for column in items]
    sizes = Counter(filter(None, grids))
    in_battery[items] |= np.array([sizes[grid] >= MIN_BATTERY_ITEMS for grid in grids], bool)
    in_battery[list(columns.by_position("question"))] = True
    return in_battery
