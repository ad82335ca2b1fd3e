"""Genotype dosages at two bits each, and the derivatives of their binomial log-likelihood.

In the admixture model, an allele's probability is h = q'p, where q is the row's ancestry
proportions and p is the variant's allele frequency in each source. A cell's two bits are its two
alleles: 00, 01 and 11 are 0, 1 and 2 copies, and 10 is a missing call. With t = h for the counted
allele and t = h - 1 for the other, the log-likelihood is the sum of ln |t|.

The derivatives by q and by p have the same form. The gradient by q is a sum over variants of
slope(h) * p, and the Hessian a sum of curvature(h) * p p'; for p, swap the roles. So one kernel
computes both. Its SIMD lanes hold the parameters of sixteen rows or of sixteen variants, and it
sums over the other axis, whose parameters are the "factors".
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sfumato.arrays import Array, spans
from sfumato.blocks.codes import Codes
from sfumato.blocks.dense import Dense
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import from_panels
from sfumato.blocks.simd import (
    LANES,
    aligned,
    aligned_zeros,
    clear_in_pairs,
    clear_in_words,
    exponent,
    fraction,
    load,
    n_panels,
    splat,
    store,
)
from sfumato.engines.jit import tight_kernel
from sfumato.engines.threads import parallel_map

_MISSING, _NOT_A_COUNT = 2, 4
_CODES = np.array([0, 1, 3], np.uint32)
_STRIP = 128  # rows of factors at a time, so that slopes and curvatures stay in the L1 cache
_GROUP = 5  # sums that are held in registers together
_PANELS_PER_THREAD, _CELLS_PER_THREAD = 16, 2**18
_CELLS_AT_A_TIME = 2**22


@dataclass(frozen=True)
class Dosages:
    """Allele counts, with sixteen variants of a row in each 32-bit word."""

    words: Array  # (variants / 16, rows rounded up to 16) uint32; the padding is missing
    n_rows: int
    n_variants: int
    weights: Array | None = None

    @classmethod
    def of(cls, rows: Matrix, zeros: Array, units: Array) -> "Dosages":
        """Recover counts from encoded rows, where feature f is `zeros[f] + units[f] * copies`."""
        n_rows, n_variants = rows.n_rows, len(zeros)
        words = np.zeros((n_panels(n_variants), LANES * n_panels(n_rows)), np.uint32)
        for block in rows.blocks:
            if isinstance(block, Codes):
                _add_codes(block, zeros, units, words)
                continue
            for batch in spans(n_rows, _CELLS_AT_A_TIME // rows.width):
                part: Any = block.take(batch)
                if not isinstance(part, Dense):
                    part = Matrix.of(Matrix((part,), rows.width).toarray()).blocks[0]
                codes = _two_bit_codes(part.values, part.features, zeros, units)
                _add_cells(_check_codes(codes), part.features % n_variants, words[:, batch])
        all_missing = 0xAAAAAAAA
        words[:, n_rows:] = all_missing
        words[-1] |= all_missing & -(4 ** (n_variants - LANES * (len(words) - 1)))
        return cls(words, n_rows, n_variants, rows.weights)

    def take(self, rows: Array) -> Self:
        words = self.words.take(np.resize(rows, LANES * n_panels(len(rows))), axis=1)
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, words=words, n_rows=len(rows), weights=weights)

    def split(self, rng: np.random.Generator) -> tuple[Self, Self]:
        """Training and held-out data. A random eighth of the cells is held out."""
        held_out = np.full(self.words.shape, 0x55555555, np.uint32)
        for _ in range(3):
            held_out &= rng.integers(2**32, size=held_out.shape, dtype=np.uint32)
        train, test = (
            (self.words & ~masked) | (masked << 1) for masked in (held_out, held_out ^ 0x55555555)
        )
        return replace(self, words=train), replace(self, words=test)

    def n_draws(self) -> Array:
        """The number of observed alleles in each row."""
        words = self.words[:, : self.n_rows]
        return 2.0 * np.bitwise_count((words | ~words >> 1) & 0x55555555).sum(axis=0)

    def by_rows(self, proportions: Array, sources: Array) -> tuple[Array, Array, Array]:
        """Each row's log-likelihood, gradient (rows, k) and negative Hessian (rows, k, k).

        Proportions sum to 1, so the last source is the reference and its derivatives are 0.
        """
        k = len(sources)
        factors = np.zeros((LANES * len(self.words), k + 1), np.float32)
        factors[:, k - 1], factors[:, k] = 0.5, 1
        factors[: self.n_variants, k - 1] = sources[-1]
        factors[: self.n_variants, : k - 1] = (sources[:-1] - sources[-1]).T
        sums = self._sums(in_panels(proportions.T[:-1], 0), factors, by_rows=True)
        sums = from_panels(sums, self.n_rows)
        gradients, hessians = np.zeros((self.n_rows, k)), np.zeros((self.n_rows, k, k))
        gradients[:, :-1], hessians[:, :-1, :-1] = sums[:, : k - 1], sums[:, hessian_index(k - 1)]
        return np.log(sums[:, -2], dtype=float) + sums[:, -1] * np.log(2), gradients, hessians

    def by_variants(self, proportions: Array, sources: Array) -> Array:
        """Each variant's gradient and negative Hessian, shape (variants / 16, terms, 16).

        The first k terms are the gradient, and `hessian_index` indexes the Hessian.
        """
        factors = np.zeros((self.n_rows, len(sources) + 2), np.float32)
        factors[:, :-2], factors[:, -1] = proportions, 1 if self.weights is None else self.weights
        return self._sums(in_panels(sources, 0.5), factors, by_rows=False)

    def _sums(self, parameters: Array, factors: Array, by_rows: bool) -> Array:
        """Run `_accumulate` over all panels of `parameters`; shape (panels, terms + 2, 16)."""
        k = parameters.shape[1]
        n_terms = _round_up_to_group(k) + _round_up_to_group(k * (k + 1) // 2)
        sums = aligned((len(parameters), n_terms + 2, LANES), np.float32)

        def accumulate(panels: slice) -> None:
            terms = np.zeros((_STRIP, n_terms), np.float32)
            cells = aligned((2, _STRIP, LANES), np.float32)
            sums[panels], sums[panels, -2] = 0, 1
            _accumulate(
                self.words,
                by_rows,
                panels.start,
                panels.stop,
                parameters,
                factors,
                terms,
                cells,
                sums,
            )

        size = max(_PANELS_PER_THREAD, _CELLS_PER_THREAD // (LANES * len(factors)))
        parallel_map(accumulate, spans(len(parameters), size))
        return sums


def hessian_index(k: int) -> Array:
    """The index of each Hessian entry among the terms of `by_variants`, shape (k, k)."""
    larger, smaller = np.maximum.outer(*[np.arange(k)] * 2), np.minimum.outer(*[np.arange(k)] * 2)
    return _round_up_to_group(k) + larger * (larger + 1) // 2 + smaller


def _round_up_to_group(n_terms: int) -> int:
    return -(-n_terms // _GROUP) * _GROUP


def in_panels(values: Array, padding: float) -> Array:
    """Rearrange (k, n) as (n / 16, k, 16), filling the last panel with `padding`."""
    (k, length), size = values.shape, n_panels(values.shape[1])
    padded = np.full((k, size * LANES), padding, np.float32)
    padded[:, :length] = values
    panels = aligned_zeros((size, k, LANES), np.float32)
    panels[:] = padded.reshape(k, size, LANES).transpose(1, 0, 2)
    return panels


def _two_bit_codes(values: Array, features: Array, zeros: Array, units: Array) -> Array:
    """The two-bit code of each stored value. A stored 0 is a placeholder, and sets no bit."""
    is_indicator, variants = features >= len(zeros), features % len(zeros)
    copies = (values - zeros[variants]) / units[variants]
    rounded = np.rint(copies).clip(0, 2)
    codes = np.where(np.abs(copies - rounded) < 1e-3, _CODES[rounded.astype(np.intp)], _NOT_A_COUNT)
    return np.where(is_indicator, _MISSING, codes).astype(np.uint32) * (values != 0)


def _check_codes(codes: Array) -> Array:
    if codes.max(initial=0) >= _NOT_A_COUNT:
        raise ValueError(
            "Found a cell that is no count of an allele. Each must be 0, 1 or 2 (0 or 1, if the "
            "training table held no 2), or NaN for a missing call."
        )
    return codes


def _add_cells(codes: Array, variants: Array, words: Array) -> None:
    """Write the codes of dense cells, shape (rows, variants), into `words`."""
    shifts = (2 * (variants % LANES)).astype(np.uint32)
    np.bitwise_or.at(words, variants // LANES, codes.T << shifts[:, None])


def _add_codes(block: Codes, zeros: Array, units: Array, words: Array) -> None:
    """Write a bit-packed block into `words` without unpacking it."""
    packed, codes = block.packed, _two_bit_codes(block.values, block.features, zeros, units)
    variants = block.features % len(zeros) * (block.values != 0)
    variants = np.maximum.reduceat(variants, packed.slot_starts[:-1])
    layout = packed.slot_starts, packed.group_starts, _check_codes(codes), variants
    parallel_map(
        lambda rows: _repack(packed.words, rows.start, rows.stop, *layout, words),
        spans(packed.n_rows, max(2**22 // len(variants), 512)),
    )


@tight_kernel
def _repack(
    tiles: Array,
    first_row: int,
    end_row: int,
    slot_starts: Array,
    group_starts: Array,
    codes: Array,
    variants: Array,
    words: Array,
) -> None:
    """Convert packed slots to two-bit codes. A column's lookup table fits in one integer."""
    for group in range(len(group_starts) - 1):
        source, byte, place = tiles[group // 8, first_row:end_row], np.uint64(8 * (group % 8)), 1
        for column in range(group_starts[group], group_starts[group + 1]):
            n_slots, table = slot_starts[column + 1] - slot_starts[column], np.int64(0)
            for slot in range(min(n_slots, LANES)):
                table |= np.int64(codes[slot_starts[column] + slot]) << 2 * slot
            # Division by multiplication, as in `packing._unpack`.
            by_place, by_next_place = (
                np.uint32(65536 // place + 1),
                np.uint32(65536 // (place * n_slots) + 1),
            )
            target = words[variants[column] // LANES, first_row:end_row]
            shift = np.uint32(2 * (variants[column] % LANES))
            for row in range(len(source) if table else 0):
                value = np.uint32((source[row] >> byte) & np.uint64(255))
                lower, upper = (
                    np.uint32(value * by_place) >> 16,
                    np.uint32(value * by_next_place) >> 16,
                )
                at = np.uint32(np.uint32(lower - upper * np.uint32(n_slots)) << 1) & 31
                target[row] |= np.uint32((np.uint32(table) >> at) & 3) << (shift & 31)
            place *= n_slots


@tight_kernel
def _accumulate(
    words: Array,
    by_rows: bool,
    first_panel: int,
    end_panel: int,
    parameters: Array,
    factors: Array,
    terms: Array,
    cells: Array,
    sums: Array,
) -> None:
    """Add the gradient and Hessian terms of these panels to `sums`.

    A row of `factors` holds k factors, an offset to h, and a weight. With `by_rows`, the last two
    of a panel's `sums` hold the likelihood as a mantissa and a binary exponent, so no logarithm is
    taken for each cell.
    """
    k, n_terms, one = parameters.shape[1], terms.shape[1], splat(parameters, 1)
    n_slopes = (k + _GROUP - 1) // _GROUP * _GROUP
    for start in range(0, len(factors), _STRIP):
        strip = factors[start : start + _STRIP]
        _factor_products(strip, n_slopes, terms)
        for panel in range(first_panel, end_panel):
            panel_values, out = parameters[panel], sums[panel]
            product, power = load(out, n_terms * LANES), load(out, (n_terms + 1) * LANES)
            for line in range(np.uint64(len(strip))):
                factor, other = strip[line], start + np.int64(line)
                h = splat(parameters, factor[np.uint64(k)])
                for source in range(np.uint64(k)):
                    h = h + load(panel_values, source * LANES) * splat(parameters, factor[source])
                if by_rows:
                    at, bit = (other >> 4) * words.shape[1] + panel * LANES, 2 * (other & 15)
                    low, high = clear_in_words(words, at, bit), clear_in_words(words, at, bit + 1)
                else:
                    word = words[np.uint64(panel), np.uint64(other)]
                    low, high = clear_in_pairs(word, 0), clear_in_pairs(word, 1)
                first, second, missing = h - low, h - high, low - low * high
                both, observed = first * second, one - missing
                inverse = observed / both
                slope = (first + second) * inverse
                store(cells, line * LANES, slope)
                store(cells, (_STRIP + line) * LANES, slope * slope - (inverse + inverse))
                if by_rows:
                    product = product * (both * observed + missing)
                    product, power = fraction(product), power + exponent(product)
            store(out, n_terms * LANES, product)
            store(out, (n_terms + 1) * LANES, power)
            for term in range(0, n_terms, _GROUP):
                _add_group(cells[0 if term < n_slopes else 1], terms, len(strip), term, out)


@tight_kernel
def _factor_products(factors: Array, n_slopes: int, terms: Array) -> None:
    """Fill `terms` with the weighted factors, followed by their pairwise products."""
    for line in range(len(factors)):
        factor, out, term = factors[line], terms[line], np.uint64(n_slopes)
        for first in range(np.uint64(len(factor) - 2)):
            out[first] = weighted = factor[first] * factor[-1]
            for second in range(first + np.uint64(1)):
                out[term + second] = weighted * factor[second]
            term += first + np.uint64(1)


@tight_kernel
def _add_group(cells: Array, terms: Array, n_lines: int, first: int, out: Array) -> None:
    """Add `cells.T @ terms` to `out`, for the five terms from `first` on."""
    a = b = c = d = e = splat(cells, 0)
    for line in range(np.uint64(n_lines)):
        cell, row = load(cells, line * LANES), terms[line, np.uint64(first) :]
        a, b = a + cell * splat(cells, row[0]), b + cell * splat(cells, row[1])
        c, d = c + cell * splat(cells, row[2]), d + cell * splat(cells, row[3])
        e = e + cell * splat(cells, row[4])
    for term, total in enumerate((a, b, c, d, e)):
        store(out, (first + term) * LANES, load(out, (first + term) * LANES) + total)
