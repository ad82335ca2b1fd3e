"""Counts, binary features and nominal columns with very many levels, in CSR form."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from sfumato.arrays import Array, owners_of, require, starts_of, within
from sfumato.blocks.operand import Operand, from_panels, to_panels
from sfumato.blocks.simd import LANES, aligned_zeros, load, n_panels, splat, store
from sfumato.engines.jit import tight_kernel


@dataclass(frozen=True)
class Sparse:
    """Row i holds `values[a:b]` at `features[a:b]`, where a, b = `row_starts[i : i + 2]`."""

    values: Array  # (entries,) float
    features: Array  # (entries,) int32
    row_starts: Array  # (rows + 1,) int64

    @classmethod
    def of(cls, table: csr_array) -> "Sparse":
        features = table.indices.astype(np.int32, copy=False)
        return cls(table.data, features, table.indptr.astype(np.int64))

    @property
    def n_rows(self) -> int:
        return len(self.row_starts) - 1

    @property
    def cost(self) -> float:
        """Vector operations for each row of a product."""
        return 2 * len(self.values) / max(self.n_rows, 1)  # each entry is a cache miss

    def to_csr(self, width: int) -> csr_array:
        # SciPy would copy the features to 64 bits to match the starts.
        starts = self.row_starts.astype(np.int32 if len(self.values) < 2**31 else np.int64)
        return csr_array((self.values, self.features, starts), (self.n_rows, width))

    def take(self, rows: slice | Array) -> "Sparse":
        firsts = self.row_starts[:-1][rows]
        starts = starts_of(self.row_starts[1:][rows] - firsts)
        entries: slice | Array
        if isinstance(rows, slice) and len(firsts):
            entries = slice(firsts[0], firsts[0] + starts[-1])
        else:
            entries = np.repeat(firsts - starts[:-1], np.diff(starts)) + np.arange(starts[-1])
        return Sparse(self.values[entries], self.features[entries], starts)

    def dot(self, operand: Operand) -> Array:
        panels, squares = operand.panels(self.values.dtype)
        products = aligned_zeros((len(panels), self.n_rows, LANES), self.values.dtype)
        _gather(self.values, self.features, self.row_starts, panels, squares, products)
        return from_panels(products, operand.n_lanes)

    def sums(self, weights: Array, width: int) -> Array:
        totals = aligned_zeros((n_panels(len(weights)), width, LANES), self.values.dtype)
        panels = to_panels(weights, self.values.dtype)
        _scatter(self.values, self.features, self.row_starts, panels, totals)
        return from_panels(totals, len(weights))

    def add_into(self, out: Array, targets: Array, scales: Array) -> None:
        """Add each feature f, times `scales[f]`, to column `targets[f]` of `out`."""
        terms = np.where(self.values == 0, 0, self.values * scales[self.features]).astype(out.dtype)
        np.add.at(out, (owners_of(self.row_starts), targets[self.features]), terms)

    def check(self, width: int) -> None:
        starts = self.row_starts
        require(self.values.ndim == 1 and self.values.shape == self.features.shape, "sparse block")
        require(starts.ndim == 1 and len(starts) and starts[0] == 0, "sparse rows")
        require(
            within(starts, len(self.values) + 1) and np.all(np.diff(starts) >= 0), "sparse rows"
        )
        require(within(self.features, width), "sparse features")


@tight_kernel
def _gather(
    values: Array,
    features: Array,
    row_starts: Array,
    panels: Array,
    squares: Array,
    products: Array,
) -> None:
    """The kernel of `dot`."""
    for panel in range(len(panels)):
        coefficients, out = panels[panel], products[panel]
        for row in range(len(row_starts) - 1):
            total = splat(values, 0)
            for entry in range(np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])):
                feature, value = np.uint32(features[entry]), splat(values, values[entry])
                square = splat(values, squares[feature])
                total = total + value * (load(coefficients, feature * LANES) + value * square)
            store(out, row * LANES, total)


@tight_kernel
def _scatter(
    values: Array, features: Array, row_starts: Array, panels: Array, totals: Array
) -> None:
    """The kernel of `sums`."""
    for panel in range(len(panels)):
        weights, out = panels[panel], totals[panel]
        for row in range(len(row_starts) - 1):
            weight = load(weights, row * LANES)
            for entry in range(np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])):
                at = features[entry] * LANES
                store(out, at, load(out, at) + weight * splat(values, values[entry]))
