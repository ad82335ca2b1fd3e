"""The schema and the blocks of a dense tensor."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sfumato.arrays import Array
from sfumato.blocks.cuda.dense import DeviceDense
from sfumato.blocks.cuda.matrix import TORCH_TYPES, DeviceMatrix, Streamed, upload
from sfumato.engines.cuda import chunk_spans, on_host
from sfumato.table.cells import Cells
from sfumato.table.cuda.cells import Numbers, gaps_of, parse
from sfumato.table.encoding import FARTHEST, Unseen, gap_counter, slot_terms
from sfumato.table.options import Declared, Options
from sfumato.table.profile import Profile, profile_cells
from sfumato.table.schema import Schema, build_schema


def learn(table: Tensor, declared: Declared, options: Options, weights: Array | None) -> Schema:
    coded, measured = parse(table, np.flatnonzero(~declared.ignored), declared.discrete, None)
    all_nominal = options.small_integers_are_levels
    profile = profile_cells(Cells(len(table), coded), declared, weights, None, all_nominal)
    profile.float32_input = table.is_floating_point() and table.itemsize <= 4
    if len(measured.columns):
        profile.single_precision = profile.float32_input
        _add_moments(profile, measured, weights)
        roomy = profile.has_room_for_identifiers(measured.columns) & measured.whole
        for index in np.flatnonzero(roomy).tolist():
            cells = measured.cells.column(index)
            profile.count_distinct(measured.columns[index], cells, torch.unique)
    return build_schema(profile, declared, options, None)


def _add_moments(profile: Profile, part: Numbers, weights: Array | None) -> None:
    device = part.cells.table.device
    profile.set_range(part.columns, part.low, part.high)
    middle, unit = (upload(values, device) for values in profile.frame_of(part.columns))
    row_weights = upload(weights, device)
    totals = middle.new_zeros((3, len(middle)))
    for rows, slab in part.cells.slabs():
        values = ((slab - middle) / unit).nan_to_num_(0)
        for total, terms in zip(totals, (slab == slab, values, values * values), strict=True):
            total += (terms if weights is None else terms * row_weights[rows, None]).sum(dim=0)
    profile.set_moments(part.columns, *on_host(totals))


def encode(schema: Schema, table: Tensor, weights: Array | None) -> tuple[DeviceMatrix, Unseen]:
    """The blocks are encoded only when they are fetched."""
    coded, measured = parse(table, schema.used, schema.discrete, schema.names)
    width, n_columns = schema.features.width, schema.features.n_columns
    unseen: Unseen = {}
    terms = [slot_terms(schema, part, unseen) for part in coded]
    if measured.has_nan.any():
        coded.append(gaps := gaps_of(measured[measured.has_nan]))
        terms.append(
            (width + schema.used_index[gaps.slot_columns], gaps.slots.astype(schema.dtype))
        )
    blocks = [part.block(*own) for part, own in zip(coded, terms, strict=True)]
    if len(measured.columns):
        blocks.append(_scaled(schema, measured))
    has_gaps = schema.has_gaps or any(features.max() >= width for features, _ in terms)
    matrix = DeviceMatrix(
        tuple(blocks), width + n_columns * has_gaps, has_gaps,
        upload(weights, table.device, schema.dtype),
        device=table.device, precision=np.dtype(schema.dtype),
    )  # fmt: skip
    return (_with_blank_rows(matrix, n_columns) if has_gaps else matrix), unseen


def _scaled(schema: Schema, part: Numbers) -> Streamed:
    table, dtype, limit = part.cells.table, np.dtype(schema.dtype), FARTHEST[schema.dtype]
    centre, factor = (upload(v[part.columns], table.device) for v in (schema.centre, schema.factor))
    features = upload(schema.features.starts[schema.used_index[part.columns]], table.device)

    def scale(slab: Tensor) -> Tensor:
        return (slab - centre).mul_(factor).clamp_(-limit, limit).nan_to_num_(0)

    def fetch(rows: slice) -> DeviceDense:
        return DeviceDense(part.cells.converted(scale, TORCH_TYPES[dtype], rows), features)

    return Streamed(fetch, slice(0, len(table)), len(features) * dtype.itemsize)


def _with_blank_rows(matrix: DeviceMatrix, n_columns: int) -> DeviceMatrix:
    counter = gap_counter(matrix, n_columns)
    chunks = chunk_spans(matrix.n_rows, matrix.nbytes / matrix.n_rows, matrix.device)
    blank: Any = torch.cat([matrix.take(rows).dot(counter)[0] > n_columns - 0.5 for rows in chunks])
    return replace(matrix, blank=blank) if blank.any() else matrix
