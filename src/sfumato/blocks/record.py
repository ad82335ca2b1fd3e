"""Encoded rows as plain arrays, for a model that keeps some of its training rows."""

import numpy as np

from sfumato.arrays import Record, require, within
from sfumato.blocks.codes import Codes
from sfumato.blocks.dense import Dense
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Block, Matrix
from sfumato.blocks.packing import MAX_SLOTS, pack
from sfumato.blocks.sparse import Sparse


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
