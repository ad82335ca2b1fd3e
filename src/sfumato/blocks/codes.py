"""Columns with few distinct values, multiplied by table lookup.

For each tile the kernels build, in the first-level cache, the summed coefficients of every
combination of slots that a byte can hold. One vector addition then serves several columns and
sixteen lanes.
"""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.arrays import Array, require, spans, within
from sfumato.blocks.operand import Operand, from_panels, to_panels
from sfumato.blocks.packing import GROUPS_PER_TILE, MAX_SLOTS, Packed
from sfumato.blocks.simd import LANES, aligned_zeros, load, n_panels, splat, store
from sfumato.engines.jit import tight_kernel
from sfumato.engines.threads import parallel_map

# Tables are one line further apart than their size, so that they use different cache sets.
_TABLE = (MAX_SLOTS + 8) * LANES
_BYTE = np.uint64(255)
_STRIP = 64
_FEW_ROWS, _TILES_FOR_A_THREAD = 2048, 64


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
        return GROUPS_PER_TILE * len(self.packed.words)

    def take(self, rows: slice | Array) -> "Codes":
        return replace(self, packed=self.packed.take(rows))

    def dot(self, operand: Operand) -> Array:
        panels, squares = operand.panels(self.values.dtype)

        def gather(tiles: slice) -> Array:
            products = aligned_zeros((len(panels), self.n_rows, LANES), self.values.dtype)
            _gather(*self._arguments(tiles), panels, squares, products)
            return products

        first, *rest = parallel_map(gather, self._tile_spans())
        return from_panels(sum(rest, first), operand.n_lanes)

    def sums(self, weights: Array, width: int) -> Array:
        totals = aligned_zeros((n_panels(len(weights)), width, LANES), self.values.dtype)
        panels = to_panels(weights, self.values.dtype)
        # No two tiles add to the same feature.
        parallel_map(
            lambda tiles: _scatter(*self._arguments(tiles), panels, totals), self._tile_spans()
        )
        return from_panels(totals, len(weights))

    def add_into(self, out: Array, targets: Array, scales: Array) -> None:
        terms = np.where(self.values == 0, 0, self.values * scales[self.features]).astype(out.dtype)
        _spread(self.packed.unpack(), self.packed.slot_starts, targets[self.features], terms, out)

    @property
    def is_wide(self) -> bool:
        """Whether threads are better given some of the columns each than some of the rows."""
        return self.n_rows < _FEW_ROWS and len(self.packed.words) >= 2 * _TILES_FOR_A_THREAD

    def _tile_spans(self) -> list[slice]:
        n_tiles = len(self.packed.words)
        return spans(n_tiles, _TILES_FOR_A_THREAD if self.is_wide else n_tiles)

    def _arguments(self, tiles: slice) -> tuple[Array, ...]:
        packed = self.packed
        tables = aligned_zeros((GROUPS_PER_TILE * _TABLE,), self.values.dtype)
        plan = packed.slot_starts, packed.group_starts[GROUPS_PER_TILE * tiles.start :]
        return packed.words[tiles], *plan, self.features, self.values, tables

    def check(self, width: int) -> None:
        slots = (self.packed.slot_starts[-1],)
        require(self.features.shape == self.values.shape == slots, "code slots")
        require(within(self.features, width), "code features")


@tight_kernel
def _spread(cells: Array, slot_starts: Array, targets: Array, terms: Array, out: Array) -> None:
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
    for panel in range(len(panels)):
        coefficients, out = panels[panel], products[panel]
        for tile in range(len(words)):
            for byte in range(GROUPS_PER_TILE):
                group, table, entries = tile * GROUPS_PER_TILE + byte, byte * _TABLE, 1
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
                    total = total + load(tables, byte * _TABLE + code * LANES)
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
    zero = splat(tables, 0)
    for panel in range(len(panels)):
        weights, out = panels[panel], totals[panel]
        for tile in range(len(words)):
            tile_words = words[tile]
            for row in range(len(tile_words)):
                word, weight = tile_words[row], load(weights, row * LANES)
                for byte in range(GROUPS_PER_TILE):
                    code = np.int64((word >> np.uint64(8 * byte)) & _BYTE)
                    at = byte * _TABLE + code * LANES
                    store(tables, at, load(tables, at) + weight)
            for byte in range(GROUPS_PER_TILE):
                group, table, entries = tile * GROUPS_PER_TILE + byte, byte * _TABLE, 1
                first, end = group_starts[group], group_starts[group + 1]
                for column in range(first, end):
                    entries *= slot_starts[column + 1] - slot_starts[column]
                # Peel off the leading digit, folding the table onto the digits that remain.
                for column in range(end - 1, first - 1, -1):
                    n_slots = slot_starts[column + 1] - slot_starts[column]
                    entries //= n_slots
                    for digit in range(n_slots):
                        total = zero
                        for entry in range(entries):
                            kept, at = table + entry * LANES, digit * entries * LANES
                            part = load(tables, kept + at)
                            total = total + part
                            if digit > 0:
                                store(tables, kept, load(tables, kept) + part)
                                store(tables, kept + at, zero)
                        slot = slot_starts[column] + digit
                        if values[slot] != 0:  # a slot that is left out has no feature of its own
                            at = features[slot] * LANES
                            store(out, at, load(out, at) + total * splat(tables, values[slot]))
                store(tables, table, zero)
