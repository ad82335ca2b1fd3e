"""Triton kernels for the E step on a GPU.

Importing this module registers them with `fuzzy_memberships`, `posterior` and `fused_statistics`.
For narrow dense rows, one fused kernel computes distances, memberships and sums in a single read.
"""

import math
from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from sfumato.blocks.cuda import COMPILED, OPTIONS, power_of_two, tiles
from sfumato.blocks.cuda.matrix import DeviceDense, DeviceMatrix
from sfumato.engines.data import Statistics
from sfumato.families.fuzzy import Fuzzy, fused_statistics
from sfumato.families.memberships import fuzzy_memberships, posterior

_TILE_CELLS = 2048
_FUSED_CELLS = 4096  # of the prototypes, whose sums stay in registers
_FUSED_PROGRAMS = 2112  # 16 for each multiprocessor of an H100


@lru_cache(maxsize=16)
def _settings(fuzzifier: float, noise: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The kernels' scalar arguments as a tensor, since Triton rounds plain ones to float32."""
    limits = torch.finfo(dtype)
    # The floor avoids 0 / 0. A row that lies on several prototypes is shared equally among them.
    floor, noise = limits.tiny / limits.eps, min(noise, limits.max)
    return torch.tensor([1 / (fuzzifier - 1), fuzzifier - 1, floor, noise], dtype=dtype).to(device)


@fuzzy_memberships.register
def _fuzzy_memberships_of_tensor(
    distance: Tensor, fuzzifier: float, *, raised: bool = False, noise: float = math.inf
) -> tuple[Tensor, Tensor]:
    distance = distance.contiguous()
    n_restarts, n_clusters, n_rows = distance.shape
    cost = distance.new_empty((n_restarts, n_rows))
    clusters = power_of_two(n_clusters)
    rows = max(_TILE_CELLS // clusters, 1)
    _memberships_kernel[(n_restarts * tiles(n_rows, rows),)](
        distance, n_clusters, n_rows, _settings(fuzzifier, noise, distance.dtype, distance.device),
        cost, raised, bool(noise < math.inf), clusters, rows, **OPTIONS,
    )  # fmt: skip
    return distance, cost


@posterior.register
def _posterior_of_tensor(distance: Tensor) -> tuple[Tensor, Tensor]:
    distance *= -0.5
    return distance.softmax(dim=-2), -distance.logsumexp(dim=-2).double()


@fused_statistics.register
def _fused_statistics_on_gpu(chunk: DeviceMatrix, family: Fuzzy) -> Statistics | None:
    lanes, width = map(_padded, family.prototypes.shape[1:])
    small = family.n_restarts == 1 and lanes * width <= _FUSED_CELLS
    dense = chunk.dtype.itemsize == 4 and list(map(type, chunk.blocks)) == [DeviceDense]
    if not (type(family) is Fuzzy and small and dense):
        return None
    totals = _fused_step(family, chunk)
    return totals[:, -1].sum(dim=0, keepdim=True), totals[:, -2], totals[:, :-2]


def _padded(size: int) -> int:
    return max(power_of_two(size), 16)


def _fused_step(family: Fuzzy, chunk: DeviceMatrix) -> Tensor:
    """Shape (clusters, width + 2): the weighted sums of rows, the mass, and a part of J."""
    terms = chunk.terms(family.operand(chunk.has_missing))
    (n_lanes, width), values = terms[0].shape, chunk.blocks[0].values
    lanes, columns = _padded(n_lanes), _padded(width)
    rows = max(_TILE_CELLS // max(lanes, columns), 16)
    n_programs = min(tiles(chunk.n_rows, rows), _FUSED_PROGRAMS)
    parts = values.new_empty((n_programs, n_lanes, width + 2))
    _fused_kernel[(n_programs,)](
        values, chunk.n_rows, width, chunk.weights, chunk.residuals, *terms,
        n_lanes, _settings(family.m, math.inf, values.dtype, values.device), parts,
        rows, columns, lanes, num_stages=2, **OPTIONS,
    )  # fmt: skip
    return parts.sum(dim=0, dtype=torch.float64)


@triton.jit
def _power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """base^exponent for a base in [0, 1]. The hardware's logarithm errs by at most 2^-22 near 1."""
    if COMPILED and base.dtype == tl.float32:
        logarithm = tl.inline_asm_elementwise(
            "lg2.approx.ftz.f32 $0, $1;", "=f,f", [base], tl.float32, is_pure=True, pack=1
        )
    else:
        logarithm = tl.log2(base)
    return tl.exp2(tl.minimum(logarithm, 0) * exponent)


@triton.jit
def _ratio(nearest: tl.tensor, distance: tl.tensor) -> tl.tensor:
    """nearest / distance. It is exactly 1 for the nearest, or a high power could give 0."""
    if COMPILED and distance.dtype == tl.float32:
        inverse = tl.inline_asm_elementwise(
            "rcp.approx.ftz.f32 $0, $1;", "=f,f", [distance], tl.float32, is_pure=True, pack=1
        )
    else:
        inverse = 1 / distance
    return tl.where(distance > nearest, nearest * inverse, 1)


@triton.jit
def _product(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """A matrix product of nearly float32 precision, from three TF32 products on the tensor cores.

    Triton's "tf32x3" does the same, but its checks for infinity make the step a fifth slower.
    """
    left_high = (left.to(tl.int32, bitcast=True) & -(2**13)).to(tl.float32, bitcast=True)
    right_high = (right.to(tl.int32, bitcast=True) & -(2**13)).to(tl.float32, bitcast=True)
    small = tl.dot(left - left_high, right_high, input_precision="tf32")
    small = tl.dot(left_high, right - right_high, small, input_precision="tf32")
    return tl.dot(left_high, right_high, small, input_precision="tf32")


@triton.jit
def _memberships(
    distance: tl.tensor,
    is_cluster: tl.tensor,
    settings: tl.tensor,
    RAISED: tl.constexpr,
    NOISY: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """`fuzzy_memberships` for a tile (rows, clusters). `is_cluster` masks out the padding."""
    sharpness, excess = tl.load(settings), tl.load(settings + 1)
    floor, noise = tl.load(settings + 2), tl.load(settings + 3)
    distance = tl.where(is_cluster, tl.maximum(distance, floor), noise)
    nearest = tl.minimum(tl.min(distance, axis=1), noise)
    ratio = _ratio(nearest[:, None], distance)
    share = tl.where(is_cluster, _power(ratio, sharpness), 0)
    total = tl.sum(share, axis=1)
    if NOISY:
        total += _power(_ratio(nearest, noise), sharpness)
    inverse = 1 / total
    shrink = _power(inverse, excess)
    if RAISED:
        share *= ratio
        inverse *= shrink
    return share * inverse[:, None], nearest * shrink


@triton.jit
def _memberships_kernel(
    distances: tl.tensor,
    n_clusters: tl.tensor,
    n_rows: tl.tensor,
    settings: tl.tensor,
    costs: tl.tensor,
    RAISED: tl.constexpr,
    NOISY: tl.constexpr,
    CLUSTERS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    n_tiles = (n_rows + ROWS - 1) // ROWS
    restart = (tl.program_id(0) // n_tiles).to(tl.int64)
    row = tl.program_id(0) % n_tiles * ROWS + tl.arange(0, ROWS)
    cluster = tl.arange(0, CLUSTERS)[None, :]
    at = distances + (restart * n_clusters + cluster) * n_rows + row[:, None]
    inside = (cluster < n_clusters) & (row < n_rows)[:, None]
    distance = tl.load(at, inside, 1)
    membership, cost = _memberships(distance, cluster < n_clusters, settings, RAISED, NOISY)
    tl.store(at, membership, inside)
    tl.store(costs + restart * n_rows + row, cost, row < n_rows)


@triton.jit
def _fused_kernel(
    values: tl.tensor,
    n_rows: tl.tensor,
    width: tl.tensor,
    row_weights: tl.tensor,
    residuals: tl.tensor,
    coefficients: tl.tensor,
    squares: tl.tensor,
    bias: tl.tensor,
    n_lanes: tl.tensor,
    settings: tl.tensor,
    parts: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    column, lane = tl.arange(0, COLUMNS), tl.arange(0, LANES)
    used, is_cluster = column < width, lane < n_lanes
    at, inside = lane[None, :] * width + column[:, None], used[:, None] & is_cluster[None, :]
    linear = tl.load(coefficients + at, inside, 0)
    metric, lengths = tl.load(squares + column, used, 0), tl.load(bias + lane, is_cluster, 0)
    sums = tl.zeros((LANES, COLUMNS), tl.float32)
    mass, objective = tl.zeros((ROWS, LANES), tl.float32), tl.zeros((ROWS,), tl.float32)
    for start in range(tl.program_id(0) * ROWS, n_rows, tl.num_programs(0) * ROWS):
        row = start + tl.arange(0, ROWS).to(tl.int64)
        is_row = row < n_rows
        cells = tl.load(values + row[:, None] * width + column, is_row[:, None] & used[None, :], 0)
        row_norms = tl.sum(cells * cells * metric[None, :], axis=1)
        if residuals is not None:
            row_norms += tl.load(residuals + row, is_row, 0)
        distance = _product(cells, linear) + row_norms[:, None] + lengths
        raised, cost = _memberships(distance, is_cluster[None, :], settings, True, False)
        weights = is_row.to(tl.float32)
        if row_weights is not None:
            weights = tl.load(row_weights + row, is_row, 0).to(tl.float32)
        raised *= weights[:, None]
        sums += _product(tl.trans(raised), cells)
        mass += raised
        objective += cost * weights
    out = parts + (tl.program_id(0) * n_lanes + lane) * (width + 2)
    tl.store(out[:, None] + column[None, :], sums, is_cluster[:, None] & used[None, :])
    tl.store(out + width, tl.sum(mass, axis=0), is_cluster)
    tl.store(out + width + 1, tl.where(lane == 0, tl.sum(objective), 0), is_cluster)
