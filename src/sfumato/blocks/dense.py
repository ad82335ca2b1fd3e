"""Continuous columns, multiplied by BLAS."""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.arrays import Array, require, within
from sfumato.blocks.operand import Operand
from sfumato.engines.jit import kernel


@dataclass(frozen=True)
class Dense:
    """Column j of `values` is feature `features[j]`."""

    values: Array  # (rows, columns), C order
    features: Array  # (columns,) int64, rising

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def cost(self) -> float:
        return self.values.shape[1]

    def take(self, rows: slice | Array) -> "Dense":
        return replace(self, values=self.values[rows])

    def _own(self, by_feature: Array) -> Array:
        if by_feature.shape[-1] != len(self.features):
            by_feature = by_feature[..., self.features]
        return by_feature.astype(self.values.dtype, copy=False)

    def dot(self, operand: Operand) -> Array:
        products = self._own(operand.coefficients) @ self.values.T
        if operand.squares is not None:
            _add_squares(self.values, self._own(operand.squares), products)
        return products

    def sums(self, weights: Array, width: int) -> Array:
        own = weights.astype(self.values.dtype, copy=False) @ self.values
        if width == len(self.features):
            return own
        totals = np.zeros((len(weights), width), own.dtype)
        totals[:, self.features] = own
        return totals

    def add_into(self, out: Array, targets: Array, scales: Array) -> None:
        own = slice(None) if len(self.features) == out.shape[1] else targets[self.features]
        out[:, own] += self.values * self._own(scales)

    def check(self, width: int) -> None:
        require(self.values.ndim == 2, "dense block")
        require(self.features.shape == self.values.shape[1:], "dense block")
        require(within(self.features, width), "dense features")


@kernel
def _add_squares(values: Array, squares: Array, products: Array) -> None:
    norms = np.zeros(len(values), values.dtype)
    for row in range(len(values)):
        cells, total = values[row], norms[row]
        for column in range(len(cells)):
            total += cells[column] * cells[column] * squares[column]
        norms[row] = total
    for lane in range(len(products)):
        out = products[lane]
        for row in range(len(norms)):
            out[row] += norms[row]
