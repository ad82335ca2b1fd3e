"""From encoded rows back to one cell for each column.

Encoded rows as plain arrays, for a model that keeps some of its training rows.
"""

import numpy as np

from sfumato.arrays import Array, Record, require, within
from sfumato.blocks.codes import Codes
from sfumato.blocks.dense import Dense
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Block, Matrix
from sfumato.blocks.packing import MAX_SLOTS, pack
from sfumato.blocks.sparse import Sparse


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


def record_rows(rows: Matrix) -> Record:
    parts = list(map(_record, rows.blocks))
    return {"has_gaps": rows.has_gaps, "weights": rows.weights, "parts": parts}


def restore_rows(record: Record, features: Features) -> Matrix:
    has_gaps = bool(record["has_gaps"])
    width = features.width + features.n_columns * has_gaps
    rows = Matrix(tuple(map(_restore, record["parts"])), width, has_gaps, record["weights"])
    rows.check()
    return rows


def _record(block: Block) -> Record:
    record = {"features": block.features, "values": block.values}
    if isinstance(block, Dense):
        return {"kind": "numbers", **record}
    if isinstance(block, Sparse):
        return {"kind": "entries", "row_starts": block.row_starts, **record}
    n_choices = np.diff(block.packed.slot_starts)
    return {"kind": "choices", "chosen": block.packed.unpack(), "n_choices": n_choices, **record}


def _restore(part: Record) -> Block:
    features, values = part["features"], part["values"]
    if part["kind"] == "numbers":
        return Dense(np.ascontiguousarray(values), features)
    if part["kind"] == "entries":
        return Sparse(values, features, part["row_starts"])
    chosen, n_choices = part["chosen"], part["n_choices"].astype(np.int64, casting="safe")
    require(chosen.ndim == 2 and chosen.size and n_choices.shape == chosen.shape[:1], "rows")
    require(within(n_choices, MAX_SLOTS + 1) and within(chosen, MAX_SLOTS), "rows")
    require(np.all(chosen.max(axis=1) < n_choices), "rows")
    columns = np.arange(len(chosen))
    return Codes(pack(chosen.T, columns, np.zeros_like(columns), n_choices), features, values)
