"""The schema and the block of a sparse tensor."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sfumato.arrays import Array
from sfumato.blocks.cuda.matrix import TORCH_TYPES, DeviceMatrix, Streamed, upload
from sfumato.blocks.cuda.sparse import DeviceSparse
from sfumato.engines.cuda import on_host
from sfumato.table.cells import infinity_error
from sfumato.table.encoding import Unseen, damp
from sfumato.table.intake import sparse_scale, with_moments
from sfumato.table.options import Declared, Options
from sfumato.table.profile import Profile
from sfumato.table.schema import SPARSE_SCALES, Schema, build_schema


def learn(table: Tensor, declared: Declared, options: Options, weights: Array | None) -> Schema:
    entries = _entries(table)
    scale = sparse_scale(declared, options, -float((entries.values < 0).any()))
    present = replace(entries, values=(entries.values != 0).double())
    profile = _profile(present if scale in SPARSE_SCALES else entries, table.shape[1], weights)
    profile.single_precision = scale in SPARSE_SCALES or table.dtype != torch.float64
    profile.float32_input = table.dtype == torch.float32
    schema = build_schema(profile, declared, replace(options, scale=scale), None, sparse=True)
    if scale != "tfidf":
        return schema
    return with_moments(schema, _profile(_encoded(schema, entries), schema.features.width, weights))


def encode(schema: Schema, table: Tensor, weights: Array | None) -> tuple[DeviceMatrix, Unseen]:
    block = _encoded(schema, _entries(table))
    streamed = Streamed(block.take, slice(0, len(table)), block.nbytes / len(table))
    return DeviceMatrix(
        (streamed,), schema.features.width, False, upload(weights, table.device, schema.dtype),
        device=table.device, precision=np.dtype(schema.dtype),
    ), {}  # fmt: skip


def _entries(table: Tensor) -> DeviceSparse:
    """In float64, with NaN as 0, which is what a sparse cell is when nothing is known."""
    table = table.to_sparse_coo().coalesce()
    (rows, columns), values = table.indices(), table.values().double()
    if ((columns < 0) | (columns >= table.shape[1]) | (rows < 0) | (rows >= len(table))).any():
        raise ValueError("The sparse tensor is damaged: an index lies outside its shape.")
    if (infinite := values.isinf()).any():
        raise infinity_error(None, int(columns[infinite][0]))
    row_starts = torch.searchsorted(rows, torch.arange(len(table) + 1, device=table.device))
    return DeviceSparse(values.nan_to_num(0), columns, row_starts)


def _profile(entries: DeviceSparse, n_columns: int, weights: Array | None) -> Profile:
    values, columns = entries.values.double(), entries.features.long()
    profile = Profile.empty(entries.n_rows, n_columns, weights)
    profile.low, profile.high = (
        on_host(values.new_zeros(n_columns).scatter_reduce_(0, columns, values, extreme))
        for extreme in ("amin", "amax")
    )
    unit = float(max(profile.high.max(), -profile.low.min())) or 1.0
    counted = upload(np.ones(entries.n_rows) if weights is None else weights, values.device)
    sums, squares = (
        on_host(replace(entries, values=(values / unit) ** power).sums(counted[None], n_columns)[0])
        for power in (1, 2)
    )
    profile.set_sparse_moments(unit, sums, squares)
    return profile


def _encoded(schema: Schema, entries: DeviceSparse) -> DeviceSparse:
    used, device = schema.reasons == 0, entries.values.device
    values = (entries.values != 0).double() if schema.scale == "presence" else entries.values + 0
    if schema.scale == "tfidf":
        damp(values)
    values *= upload(schema.factor * used, device)[entries.features]
    if schema.scale == "tfidf":
        ones = values.new_ones((1, schema.n_columns))
        lengths = replace(entries, values=values * values).dot(ones)[0].sqrt()
        values /= lengths.masked_fill_(lengths == 0, 1).repeat_interleave(entries.row_starts.diff())
    features = upload(schema.used_index * used, device, np.int32)[entries.features]
    return DeviceSparse(
        values.to(TORCH_TYPES[np.dtype(schema.dtype)]), features, entries.row_starts
    )
