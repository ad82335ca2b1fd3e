"""From points in feature space back to the user's columns, labels and units."""

from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.blocks.features import Features
from sfumato.columns.column import Kind, Reason
from sfumato.columns.description import Columns
from sfumato.columns.encoding import NEARLY_ZERO
from sfumato.columns.parsing import DAY, EPOCH


def modal_levels(features: Features, points: Array) -> Array:
    """For points (..., features), the position of each column's first largest feature."""
    starts = features.starts[:-1]
    largest = features.by_feature(np.maximum.reduceat(points, starts, axis=-1))
    candidates = np.where(points == largest, np.arange(features.width), features.width)
    return np.minimum.reduceat(candidates, starts, axis=-1) - starts


def decode(columns: Columns, points: Array) -> Array | pd.DataFrame:
    """Points (k, features) as k rows of the table: a frame if it was one or holds text.

    A nominal column shows its likeliest level and an ordinal column its nearest. A column that
    was left out shows its value if it was constant, and is otherwise missing.
    """
    features, used = columns.features, columns.used
    has_value = (columns.reasons == Reason.CONSTANT) | (columns.reasons == Reason.USED)
    never_stored = columns.sparse & (columns.reasons == Reason.EMPTY)
    numbers = np.tile(np.where(has_value | never_stored, columns.centre, np.nan), (len(points), 1))
    points = np.where(np.abs(points) > 2 * NEARLY_ZERO[columns.dtype], points, 0)
    numbers[:, used] += points[:, features.starts[:-1]] / columns.factor[used]
    if features.nominal.any():
        numbers[:, used[features.nominal]] = modal_levels(features, points)[:, features.nominal]
    discrete = np.flatnonzero(columns.discrete & has_value)
    starts = columns.vocabulary.starts
    levels = starts[discrete] + np.round(numbers[:, discrete]).astype(np.int64)
    labels = columns.vocabulary.labels[levels.clip(starts[discrete], starts[discrete + 1] - 1)]
    dates = np.flatnonzero(columns.kinds == Kind.DATE)
    if labels.dtype != object or not len(discrete):
        numbers[:, discrete], discrete = labels, discrete[:0]
    if not len(discrete) and not len(dates):
        numbers = numbers.astype(np.float32 if columns.float32_input else np.float64, copy=False)
        return numbers if columns.names is None else pd.DataFrame(numbers, columns=columns.names)
    return _frame(columns, numbers, dates, discrete, labels)


def _frame(
    columns: Columns, numbers: Array, dates: Array, discrete: Array, labels: Array
) -> pd.DataFrame:
    plain = np.setdiff1d(np.arange(columns.n_columns), np.append(dates, discrete))
    stamps: dict[int, Any] = {
        column: (EPOCH + pd.Series(numbers[:, column]) * DAY).dt.tz_localize(None).dt.round("s")
        for column in dates
    }
    parts = [
        pd.DataFrame(numbers[:, plain], columns=plain),
        pd.DataFrame(labels[:, : len(discrete)], columns=discrete, dtype=object),
        pd.DataFrame(stamps),
    ]
    frame = pd.concat([part for part in parts if part.shape[1]], axis=1).sort_index(axis=1)
    return frame if columns.names is None else frame.set_axis(columns.names, axis=1)
