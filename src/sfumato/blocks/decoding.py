"""Encoded rows converted back to cells, and to and from the plain arrays of a model file."""

import numpy as np

from sfumato.arrays import Array, Record, require, within
from sfumato.blocks.codes import Codes
from sfumato.blocks.dense import Dense
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Block, Matrix
from sfumato.blocks.packing import MAX_SLOTS, pack
from sfumato.blocks.sparse import Sparse


def decode_cells(
    rows: Matrix, features: Features, factors: Array | float = 1.0, wanted: Array | None = None
) -> Array:
    """Decode rows to an array with one value for each column, shape (rows, columns).

    A nominal cell is the index of its level, a numeric cell is its scaled value times its column's
    factor, and a missing cell is NaN. `wanted` is a mask of the columns to return.
    """
    column = features.column
    positions = np.arange(features.width) - features.starts[column]
    factors = np.broadcast_to(factors, features.n_columns)
    scales = np.where(features.nominal[column], positions, factors[column])
    if rows.has_missing:
        column = np.append(column, np.arange(features.n_columns))
        scales = np.append(scales, np.full(features.n_columns, np.nan))
    if wanted is None:
        return rows.toarray(column, scales)
    n_wanted = int(wanted.sum())  # the other columns all go to one extra column, which is dropped
    targets = np.where(wanted, np.cumsum(wanted) - 1, n_wanted)[column]
    return rows.toarray(targets, scales)[:, :n_wanted]


def record_rows(rows: Matrix) -> Record:
    """The rows as plain values and arrays. The keys are part of the model file's format."""
    parts = list(map(_record_block, rows.blocks))
    return {"has_gaps": rows.has_missing, "weights": rows.weights, "parts": parts}


def restore_rows(record: Record, features: Features) -> Matrix:
    """The inverse of `record_rows`. Raises ValueError if the record is inconsistent."""
    has_missing = bool(record["has_gaps"])
    width = features.width + features.n_columns * has_missing
    blocks = tuple(map(_restore_block, record["parts"]))
    rows = Matrix(blocks, width, has_missing, record["weights"])
    rows.check()
    return rows


def _record_block(block: Block) -> Record:
    record = {"features": block.features, "values": block.values}
    if isinstance(block, Dense):
        return {"kind": "numbers", **record}
    if isinstance(block, Sparse):
        return {"kind": "entries", "row_starts": block.row_starts, **record}
    n_slots = np.diff(block.packed.slot_starts)
    return {"kind": "choices", "chosen": block.packed.unpack(), "n_choices": n_slots, **record}


def _restore_block(part: Record) -> Block:
    features, values = part["features"], part["values"]
    if part["kind"] == "numbers":
        return Dense(np.ascontiguousarray(values), features)
    if part["kind"] == "entries":
        return Sparse(values, features, part["row_starts"])
    slots, n_slots = part["chosen"], part["n_choices"].astype(np.int64, casting="safe")
    require(slots.ndim == 2 and slots.size and n_slots.shape == slots.shape[:1], "rows")
    require(within(n_slots, MAX_SLOTS + 1) and within(slots, MAX_SLOTS), "rows")
    require(np.all(slots.max(axis=1) < n_slots), "rows")
    columns = np.arange(len(slots))
    return Codes(pack(slots.T, columns, np.zeros_like(columns), n_slots), features, values)
