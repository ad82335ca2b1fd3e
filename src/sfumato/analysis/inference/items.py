"""What each feature of a latent class model stands for, in the table's own labels and units."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.analysis import formatting
from sfumato.arrays import Array, starts_of
from sfumato.blocks.decoding import decode_cells
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.codebook import Kind
from sfumato.columns.description import Columns
from sfumato.transforms.base import Transforms
from sfumato.transforms.recoding import NumbersAsLevels


class Items(NamedTuple):
    """Each array has an entry for each feature."""

    columns: Array  # the name of its column
    levels: Array  # None for a number
    # A feature's mean x is `origins + x / units` in the table's units.
    origins: Array
    units: Array
    order: Array  # the features as they are shown: labels in the order of the file's codes

    @classmethod
    def of(
        cls, columns: Columns, names: pd.Index, steps: Transforms, rows: Matrix, anonymous: bool
    ) -> "Items":
        """`names` are of the columns in use, and `rows` have not been through the `steps`."""
        used, features = columns.used, columns.features
        by_column: dict[Any, list[Any]] = {
            at: columns.vocabulary.levels(used[at]) for at in np.flatnonzero(features.nominal)
        }
        for step in steps:
            if isinstance(step, NumbersAsLevels):
                by_column |= _recoded_levels(columns, step, rows, anonymous)
            features = step.features_after(features)
        levels = np.full(features.width, None, object)
        for at, labels in by_column.items():
            levels[features.starts[at] : features.starts[at + 1]] = labels
        origins = columns.centre[used] + (columns.kinds[used] == Kind.ORDERED)  # ranks start at 1
        origins = features.by_feature(np.where(features.nominal, 0, origins))
        units = features.by_feature(np.where(features.nominal, 1, columns.factor[used]))
        shown = features.by_feature(names.to_numpy(object))
        return cls(shown, levels, origins, units, _shown_order(columns, features, levels))


def _shown_order(columns: Columns, features: Features, levels: Array) -> Array:
    order = np.arange(features.width)
    for at in np.flatnonzero(columns.features.nominal):
        places = {level: p for p, level in enumerate(columns.entry(columns.used[at]).levels)}
        span = slice(*features.starts[at : at + 2])
        order[span] = sorted(order[span], key=lambda f: places.get(str(levels[f]), len(places)))
    return order


def _recoded_levels(
    columns: Columns, step: NumbersAsLevels, rows: Matrix, anonymous: bool
) -> dict[Any, list[Any]]:
    """The labels of the columns that became levels, by their place among those in use."""
    is_recoded, starts, labels = step.n_values > 0, starts_of(step.n_values), {}
    all_cells = decode_cells(rows, columns.features, wanted=is_recoded).T
    for at, cells in zip(np.flatnonzero(is_recoded), all_cells, strict=True):
        column, values = columns.used[at], step.values[starts[at] : starts[at + 1]]
        cells = np.unique(cells[~np.isnan(cells)])
        edges = (values[1:] + values[:-1]) / 2
        bands = np.split(cells, np.searchsorted(cells, edges, "right"))
        if all(np.allclose(band, x, 1e-5, 1e-5) for band, x in zip(bands, values, strict=True)):
            labels[at] = _as_cells(columns, column, values)
        elif anonymous:  # an edge can give away one row's value
            labels[at] = [f"band {place + 1} of {len(values)}" for place in range(len(values))]
        else:
            labels[at] = _band_labels(columns, column, edges)
    return labels


def _band_labels(columns: Columns, column: int, edges: Array) -> list[str]:
    ends = list(map(formatting.cell_text, _as_cells(columns, column, edges)))
    middle = [f"over {low} to {high}" for low, high in pairwise(ends)]
    return [f"up to {ends[0]}", *middle, f"over {ends[-1]}"] if ends else ["any"]


def _as_cells(columns: Columns, column: int, encoded: Array) -> list[Any]:
    """Encoded values as labels, dates or numbers, without the rounding error of their scaling."""
    numbers = encoded / columns.factor[column] + columns.centre[column]
    if columns.kinds[column] == Kind.ORDERED:
        levels = columns.vocabulary.levels(column)
        return [levels[int(rank)] for rank in (numbers + 0.25).clip(0, len(levels) - 1)]
    if columns.kinds[column] == Kind.DATE:
        return list(map(formatting.day, numbers))
    span = np.ptp(np.append(numbers, columns.centre[column])) or 1
    rounded = numbers.round(5 - int(np.ceil(np.log10(span)))).tolist()
    return [int(number) if number.is_integer() else number for number in rounded]
