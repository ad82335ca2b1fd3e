"""Columns with few distinct values, multiplied by table lookup.

`packing` stores several columns in each byte, and defines slots, groups and tiles. For each tile,
the kernels tabulate the summed coefficients of every value that each of its bytes can take. The
tables fit in the L1 cache, and one SIMD addition then serves several columns and sixteen lanes.
"""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.arrays import Array, require, spans, within
from sfumato.blocks.operand import Operand, from_panels, to_panels
from sfumato.blocks.packing import GROUPS_PER_TILE, MAX_SLOTS, Packed
from sfumato.blocks.simd import LANES, aligned_zeros, load, n_panels, splat, store
from sfumato.engines.jit import tight_kernel
from sfumato.engines.threads import parallel_map

# Lookup tables are padded, so that they use different cache sets.
_TABLE_STRIDE = (MAX_SLOTS + 8) * LANES
_BYTE = np.uint64(255)
_STRIP = 64  # rows that are written together
_MAX_ROWS_IF_WIDE, _TILES_PER_THREAD = 2048, 64


@dataclass(frozen=True)
class Codes:
    """A cell in slot s adds `values[s]` to feature `features[s]` of its row."""

    packed: Packed
    features: Array  # (slots,) int64
    values: Array  # (slots,) float

    @property
    def n_rows(self) -> int:
        return self.packed.n_rows

    @property
    def cost(self) -> float:
        """Vector operations for each row of a product."""
        return GROUPS_PER_TILE * len(self.packed.words)

    def take(self, rows: slice | Array) -> "Codes":
        return replace(self, packed=self.packed.take(rows))

    def dot(self, operand: Operand) -> Array:
        panels, squares = operand.panels(self.values.dtype)

        def gather(tiles: slice) -> Array:
            products = aligned_zeros((len(panels), self.n_rows, LANES), self.values.dtype)
            _gather(*self._kernel_arguments(tiles), panels, squares, products)
            return products

        first, *others = parallel_map(gather, self._tile_spans())
        return from_panels(sum(others, first), operand.n_lanes)

    def sums(self, weights: Array, width: int) -> Array:
        totals = aligned_zeros((n_panels(len(weights)), width, LANES), self.values.dtype)
        panels = to_panels(weights, self.values.dtype)
        # No two tiles add to the same feature.
        parallel_map(
            lambda tiles: _scatter(*self._kernel_arguments(tiles), panels, totals),
            self._tile_spans(),
        )
        return from_panels(totals, len(weights))

    def add_into(self, out: Array, targets: Array, scales: Array) -> None:
        """Add each feature f, times `scales[f]`, to column `targets[f]` of `out`."""
        terms = np.where(self.values == 0, 0, self.values * scales[self.features]).astype(out.dtype)
        _add_cells(
            self.packed.unpack(), self.packed.slot_starts, targets[self.features], terms, out
        )

    @property
    def is_wide(self) -> bool:
        """Whether to divide the work among threads by columns instead of by rows."""
        return self.n_rows < _MAX_ROWS_IF_WIDE and len(self.packed.words) >= 2 * _TILES_PER_THREAD

    def _tile_spans(self) -> list[slice]:
        n_tiles = len(self.packed.words)
        return spans(n_tiles, _TILES_PER_THREAD if self.is_wide else n_tiles)

    def _kernel_arguments(self, tiles: slice) -> tuple[Array, ...]:
        """The leading arguments of `_gather` and `_scatter`, with zeroed lookup tables."""
        packed = self.packed
        tables = aligned_zeros((GROUPS_PER_TILE * _TABLE_STRIDE,), self.values.dtype)
        layout = packed.slot_starts, packed.group_starts[GROUPS_PER_TILE * tiles.start :]
        return packed.words[tiles], *layout, self.features, self.values, tables

    def check(self, width: int) -> None:
        slots = (self.packed.slot_starts[-1],)
        require(self.features.shape == self.values.shape == slots, "code slots")
        require(within(self.features, width), "code features")


@tight_kernel
def _add_cells(cells: Array, slot_starts: Array, targets: Array, terms: Array, out: Array) -> None:
    """Add the term of each cell's slot to its target column of `out`."""
    for start in range(0, len(out), _STRIP):
        for column in range(len(cells)):
            for row in range(start, min(start + _STRIP, len(out))):
                slot = min(slot_starts[column] + cells[column, row], len(terms) - 1)
                out[row, targets[slot]] += terms[slot]


@tight_kernel
def _gather(
    words: Array,
    slot_starts: Array,
    group_starts: Array,
    features: Array,
    values: Array,
    tables: Array,
    panels: Array,
    squares: Array,
    products: Array,
) -> None:
    """The kernel of `dot`: build each tile's lookup tables, then sum a row's eight entries."""
    for panel in range(len(panels)):
        coefficients, out = panels[panel], products[panel]
        for tile in range(len(words)):
            for byte in range(GROUPS_PER_TILE):
                group, table, entries = tile * GROUPS_PER_TILE + byte, byte * _TABLE_STRIDE, 1
                store(tables, table, splat(tables, 0))
                for column in range(group_starts[group], group_starts[group + 1]):
                    n_slots = slot_starts[column + 1] - slot_starts[column]
                    # Digit 0 comes last, because it overwrites the entries that the others read.
                    for digit in range(n_slots - 1, -1, -1):
                        slot = slot_starts[column] + digit
                        feature, value = features[slot], splat(tables, values[slot])
                        square = splat(tables, squares[feature])
                        term = value * (load(coefficients, feature * LANES) + value * square)
                        for entry in range(entries):
                            earlier = load(tables, table + entry * LANES)
                            store(tables, table + (digit * entries + entry) * LANES, earlier + term)
                    entries *= n_slots
            tile_words = words[tile]
            for row in range(len(tile_words)):
                word = tile_words[row]
                total = load(tables, np.int64(word & _BYTE) * LANES)
                for byte in range(1, GROUPS_PER_TILE):
                    code = np.int64((word >> np.uint64(8 * byte)) & _BYTE)
                    total = total + load(tables, byte * _TABLE_STRIDE + code * LANES)
                store(out, row * LANES, load(out, row * LANES) + total)


@tight_kernel
def _scatter(
    words: Array,
    slot_starts: Array,
    group_starts: Array,
    features: Array,
    values: Array,
    tables: Array,
    panels: Array,
    totals: Array,
) -> None:
    """The kernel of `sums`: total the weights for each byte value, then for each slot."""
    zero = splat(tables, 0)
    for panel in range(len(panels)):
        weights, out = panels[panel], totals[panel]
        for tile in range(len(words)):
            tile_words = words[tile]
            for row in range(len(tile_words)):
                word, weight = tile_words[row], load(weights, row * LANES)
                for byte in range(GROUPS_PER_TILE):
                    code = np.int64((word >> np.uint64(8 * byte)) & _BYTE)
                    at = byte * _TABLE_STRIDE + code * LANES
                    store(tables, at, load(tables, at) + weight)
            for byte in range(GROUPS_PER_TILE):
                group, table, entries = tile * GROUPS_PER_TILE + byte, byte * _TABLE_STRIDE, 1
                first, end = group_starts[group], group_starts[group + 1]
                for column in range(first, end):
                    entries *= slot_starts[column + 1] - slot_starts[column]
                # Total the leading digit, then sum it out of the table, and so on down.
                for column in range(end - 1, first - 1, -1):
                    n_slots = slot_starts[column + 1] - slot_starts[column]
                    entries //= n_slots
                    for digit in range(n_slots):
                        total = zero
                        for entry in range(entries):
                            base, at = table + entry * LANES, digit * entries * LANES
                            part = load(tables, base + at)
                            total = total + part
                            if digit > 0:
                                store(tables, base, load(tables, base) + part)
                                store(tables, base + at, zero)
                        slot = slot_starts[column] + digit
                        if values[slot] != 0:  # an unused slot has no feature
                            at = features[slot] * LANES
                            store(out, at, load(out, at) + total * splat(tables, values[slot]))
                store(tables, table, zero)
