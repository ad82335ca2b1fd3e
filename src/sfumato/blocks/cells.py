"""From encoded rows back to one cell for each column."""

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix


def cells_of(
    rows: Matrix, features: Features, factors: Array | float = 1.0, wanted: Array | None = None
) -> Array:
    """A level's position, a scaled number times its column's factor, or NaN; (rows, columns).

    `wanted` marks the columns to return.
    """
    column = features.column
    positions = np.arange(features.width) - features.starts[column]
    factors = np.broadcast_to(factors, features.n_columns)
    scales = np.where(features.nominal[column], positions, factors[column])
    if rows.has_gaps:
        column = np.append(column, np.arange(features.n_columns))
        scales = np.append(scales, np.full(features.n_columns, np.nan))
    if wanted is None:
        return rows.toarray(column, scales)
    n_wanted = int(wanted.sum())  # the others are added up in one further column
    targets = np.where(wanted, np.cumsum(wanted) - 1, n_wanted)[column]
    return rows.toarray(targets, scales)[:, :n_wanted]
