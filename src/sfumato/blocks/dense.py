"""Continuous columns, multiplied by SIMD kernels if a factor is narrow, and otherwise by BLAS."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from sfumato.arrays import Array, require, within
from sfumato.blocks.operand import FEW_ROWS, Operand
from sfumato.blocks.simd import LANES, aligned, load, n_panels, splat, store, transpose
from sfumato.engines.jit import tight_kernel

_NARROW, _WIDE = 96, 16384  # numbers of lanes or features beyond which BLAS is used
_ROWS_IN_CACHE = 64
# With fewer lanes or columns, or denser weights, finding the weights that count costs too much.
_MIN_SIZE_IF_SPARSE, _MAX_DENSITY = 40, 0.04


@dataclass(frozen=True)
class Dense:
    """Column j of `values` is feature `features[j]`."""

    values: Array  # (rows, columns), C order
    features: Array  # (columns,) int64, ascending

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def cost(self) -> float:
        """Vector operations for each row of a product."""
        return self.values.shape[1]

    def take(self, rows: slice | Array) -> "Dense":
        return replace(self, values=np.ascontiguousarray(self.values[rows]))

    def _select_features(self, by_feature: Array) -> Array:
        """The entries along the last axis that belong to this block's features."""
        if by_feature.shape[-1] != len(self.features):
            by_feature = by_feature[..., self.features]
        return np.ascontiguousarray(by_feature, self.values.dtype)

    def _suits_blas(self, n_lanes: int) -> bool:
        """Whether BLAS is as fast. It first repacks its inputs, which only wide products repay."""
        return (
            self.n_rows < FEW_ROWS
            or min(n_lanes, len(self.features)) > _NARROW
            or len(self.features) > _WIDE
        )

    def dot(self, operand: Operand) -> Array:
        values, coefficients = self.values, self._select_features(operand.coefficients)
        squares = None if operand.squares is None else self._select_features(operand.squares)
        if self._suits_blas(operand.n_lanes):
            products = coefficients @ values.T
            if squares is not None:
                lengths = np.empty(self.n_rows, values.dtype)
                _squared_lengths(values, squares, lengths)
                products += lengths
            return products
        strip = aligned((LANES * n_panels(values.shape[1]), LANES), values.dtype)
        products = np.empty((operand.n_lanes, self.n_rows), values.dtype)
        squares = np.zeros(values.shape[1], values.dtype) if squares is None else squares
        _dot(values, coefficients, squares, strip, products)
        return products

    def sums(self, weights: Array, width: int) -> Array:
        values, weights = self.values, np.ascontiguousarray(weights, self.values.dtype)
        if (sparse := _as_sparse(weights, values.shape[1])) is not None:
            block_sums = sparse @ values
        elif self._suits_blas(len(weights)):
            block_sums = weights @ values
        else:
            padded = np.zeros((len(weights), LANES * n_panels(values.shape[1])), values.dtype)
            _sums(values, weights, padded)
            block_sums = padded[:, : values.shape[1]]
        if width == len(self.features):
            return block_sums
        totals = np.zeros((len(weights), width), block_sums.dtype)
        totals[:, self.features] = block_sums
        return totals

    def add_into(self, out: Array, targets: Array, scales: Array) -> None:
        """Add each feature f, times `scales[f]`, to column `targets[f]` of `out`."""
        columns: Any = targets[self.features]
        if np.array_equal(columns, np.arange(out.shape[1])):
            columns = slice(None)  # which is quicker
        out[:, columns] += self.values * self._select_features(scales)

    def check(self, width: int) -> None:
        require(self.values.ndim == 2 and self.values.flags.c_contiguous, "dense block")
        require(self.features.shape == self.values.shape[1:], "dense block")
        require(within(self.features, width), "dense features")


def _as_sparse(weights: Array, n_columns: int) -> csr_array | None:
    """`weights` without those that are lost in rounding, if so few are left that this saves work.

    A row has a noticeable responsibility for only a few of many clusters.
    """
    n_lanes, n_rows = weights.shape
    if min(n_lanes, n_columns) < _MIN_SIZE_IF_SPARSE or not n_rows:
        return None
    negligible = np.finfo(weights.dtype).eps / n_rows

    def are_kept(lanes: Array) -> Array:
        return lanes > negligible * lanes.max(axis=1, keepdims=True)

    if are_kept(weights[:: n_lanes // 4]).mean() > _MAX_DENSITY or not weights.min() >= 0:
        return None
    kept = np.flatnonzero(are_kept(weights))
    starts = np.searchsorted(kept, np.arange(n_lanes + 1) * n_rows)
    return csr_array((weights.ravel()[kept], kept % n_rows, starts), shape=weights.shape)


@tight_kernel
def _squared_lengths(values: Array, squares: Array, lengths: Array) -> None:
    for row in range(len(values)):
        cells, total = values[row], values.dtype.type(0)
        for column in range(len(cells)):
            total += cells[column] * cells[column] * squares[column]
        lengths[row] = total


@tight_kernel
def _add_products(
    vectors: Array,
    reads: tuple[int, int, int],
    scalars: Array,
    first: int,
    out: Array,
    at: int,
) -> None:
    """out[l, at : at + 16] += the sum over j of vector j times scalars[l, first + j].

    `reads` is the (offset, stride, count) of the vectors. Six lanes share each load.
    """
    offset, stride, count = reads
    last = len(scalars) - 1
    for lane in range(0, len(scalars), 6):
        for_a, for_b = scalars[lane, first:], scalars[min(lane + 1, last), first:]
        for_c, for_d = scalars[min(lane + 2, last), first:], scalars[min(lane + 3, last), first:]
        for_e, for_f = scalars[min(lane + 4, last), first:], scalars[min(lane + 5, last), first:]
        a = b = c = d = e = f = splat(out, 0)
        for j in range(count):
            vector = load(vectors, offset + j * stride)
            a, b = a + vector * splat(out, for_a[j]), b + vector * splat(out, for_b[j])
            c, d = c + vector * splat(out, for_c[j]), d + vector * splat(out, for_d[j])
            e, f = e + vector * splat(out, for_e[j]), f + vector * splat(out, for_f[j])
        totals = a, b, c, d, e, f
        for index in range(min(6, len(scalars) - lane)):
            position = (lane + index) * out.shape[1] + at
            store(out, position, load(out, position) + totals[index])


@tight_kernel
def _dot(values: Array, coefficients: Array, squares: Array, strip: Array, out: Array) -> None:
    """The kernel of `dot`. It transposes sixteen rows at a time, so that a vector is a column."""
    n_rows, width = values.shape
    for first in range(0, n_rows, LANES):
        start = min(first, n_rows - LANES)  # the last strip overlaps the one before
        for column in range(0, width, LANES):
            at = start * width + column
            if at + (LANES - 1) * width + LANES <= values.size:
                transpose(values, (at, width, LANES), strip, (column * LANES, LANES, LANES))
            else:
                for index in range(column, min(column + LANES, width)):
                    for row in range(LANES):
                        strip[index, row] = values[start + row, index]
        even = odd = splat(values, 0)
        for column in range(width):
            cells = load(strip, column * LANES)
            even, odd = odd + cells * cells * splat(values, squares[column]), even
        for lane in range(len(out)):
            store(out, lane * n_rows + start, even + odd)
        _add_products(strip, (0, LANES, width), coefficients, 0, out, start)


@tight_kernel
def _sums(values: Array, weights: Array, out: Array) -> None:
    """The kernel of `sums`. A load may run into the next row; the padding of `out` absorbs that."""
    n_rows, width = values.shape
    n_safe = max(n_rows - (out.shape[1] - 1) // width, 0)
    for start in range(0, n_safe, _ROWS_IN_CACHE):
        count = min(_ROWS_IN_CACHE, n_safe - start)
        for column in range(0, width, LANES):
            _add_products(
                values, (start * width + column, width, count), weights, start, out, column
            )
    for row in range(n_safe, n_rows):
        for lane in range(len(out)):
            for column in range(width):
                out[lane, column] += weights[lane, row] * values[row, column]
