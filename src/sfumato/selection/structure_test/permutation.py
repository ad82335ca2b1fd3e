"""The null model of independent columns: the table with each column permuted separately.

It keeps what is not cluster structure: the missing cells, constant sums, row centring, and the
lengths of documents.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csc_array, csr_array

from sfumato.arrays import Array, starts_of
from sfumato.blocks.codes import Codes
from sfumato.blocks.dense import Dense
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Block, Matrix
from sfumato.blocks.packing import pack
from sfumato.blocks.sparse import Sparse
from sfumato.default.dependence import DenseTable
from sfumato.default.profiles import count_block
from sfumato.default.sample import Sample
from sfumato.engines.jit import tight_kernel
from sfumato.selection.structure_test.constant_sum import Parts

MIN_VOCABULARY = 100  # with fewer terms, a row's count of them is an answer, not a length
_MAX_LENGTH_BINS = 32  # the documents in one are of nearly one length
_PROPORTIONAL_FITTING_ITER = 30  # the margins then fit to well within their sampling error

# Knuth's linear congruential generator, of which the upper 32 bits are used.
_LCG_MULTIPLIER = np.uint64(6364136223846793005)
_HALF_WORD = np.uint64(32)


def permuted(sample: Sample, sums: list[Parts], rng: np.random.Generator) -> Matrix:
    """A null table for the sample's rows."""
    return sample.centring.recentre(_permute_columns(sample.space.features, sample.rows, sums, rng))


def _permute_columns(
    features: Features, rows: Matrix, sums: list[Parts], rng: np.random.Generator
) -> Matrix:
    """A null table. Blocks are permuted as they are stored, unless cells must move together."""
    first = rows.blocks[0]
    has_dense_levels = isinstance(first, Dense) and len(first.features) > features.n_columns
    if sums or has_dense_levels:
        table = DenseTable.of(features, rows)
        donors = _random_donors(table.missing, rng)
        for parts in sums:
            donors = parts.enforce(donors, rng)
        return table.resample(donors).to_matrix()
    if (counts := count_block(features, rows)) is not None:
        return replace(rows, blocks=(_single_topic_null(counts.to_csr(rows.width), rng),))
    blocks = tuple(
        _permute_block(block, features.width, rows.has_missing, rng) for block in rows.blocks
    )
    return replace(rows, blocks=blocks, blank=None)


def _permute_block(block: Block, width: int, has_missing: bool, rng: np.random.Generator) -> Block:
    """Features from `width` on mark missing cells, which stay in place."""
    if isinstance(block, Dense):
        donors = _random_donors((block.values == 0) & has_missing, rng)
        return replace(
            block, values=np.ascontiguousarray(np.take_along_axis(block.values, donors, 0))
        )
    if isinstance(block, Codes):
        cells, starts = block.packed.unpack(), block.packed.slot_starts
        _shuffle(cells, cells, starts, block.features >= width, *_shuffle_state(block.n_rows, rng))
        columns = np.arange(len(cells))
        return replace(
            block, packed=pack(cells.T, columns, np.zeros_like(columns), np.diff(starts))
        )
    # A sparse block of a table holds columns of very many levels, with one entry each in every row.
    donors = _random_donors(block.features.reshape(block.n_rows, -1) >= width, rng)
    entries = (donors * donors.shape[1] + np.arange(donors.shape[1])).ravel()
    return replace(block, values=block.values[entries], features=block.features[entries])


def _random_donors(missing: Array, rng: np.random.Generator) -> Array:
    """The row that each cell is taken from, shape (rows, columns). Missing cells do not move."""
    n_rows, n_columns = missing.shape
    donors, codes = (
        np.tile(np.arange(n_rows), (n_columns, 1)),
        missing.T.astype(np.uint8, order="C"),
    )
    starts = np.zeros(n_columns + 1, np.int64)
    _shuffle(donors, codes, starts, np.array([False, True]), *_shuffle_state(n_rows, rng))
    return donors.T


def _shuffle_state(n_rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The work buffer and the seed of `_shuffle`."""
    return np.empty(n_rows, np.uint32), rng.integers(2**63, size=1, dtype=np.uint64)


@tight_kernel
def _shuffle(
    cells: Array, codes: Array, starts: Array, is_missing: Array, buffer: Array, seed: Array
) -> None:
    """A Fisher-Yates shuffle in place of each of `cells` (columns, rows), skipping missing cells.

    A cell is missing if `is_missing[starts[column] + codes[column, row]]`.
    """
    state = seed[0]
    for column in range(len(cells)):
        values, column_codes = cells[column], codes[column]
        missing, n_observed = is_missing[starts[column] :], 0
        for row in range(len(values)):
            if not missing[column_codes[row]]:
                buffer[n_observed] = row
                n_observed += 1
                state = state * _LCG_MULTIPLIER + np.uint64(1)
                other = buffer[((state >> _HALF_WORD) * np.uint64(n_observed)) >> _HALF_WORD]
                values[row], values[other] = values[other], values[row]


def _single_topic_null(table: csr_array, rng: np.random.Generator) -> Sparse:
    """The counts as they would be if all documents had one topic, and differed only in length.

    Each term keeps its values and its number of documents, and goes more often to long ones.
    Permuting it among all rows would even out the lengths. Permuting it among rows of one length
    would keep any topic that goes with length.
    """
    table = table.copy()
    table.eliminate_zeros()  # ignored columns leave explicit zeros in the first column
    (n_rows, width), lengths = table.shape, np.diff(table.indptr)
    n_bins = min(n_rows, _MAX_LENGTH_BINS) if width >= MIN_VOCABULARY else 1
    order = (lengths + rng.random(n_rows)).argsort()
    edges = np.arange(n_bins + 1) * n_rows // n_bins
    terms = table[order].tocsc()  # so a term's values run from its shortest row to its longest
    frequencies, frequency_index, n_terms = np.unique(
        np.diff(terms.indptr), return_inverse=True, return_counts=True
    )
    n_entries = np.diff(starts_of(lengths[order])[edges])
    expected = _expected_by_bin(frequencies, n_terms, n_entries, np.diff(edges)).cumsum(axis=1)
    expected *= (frequencies / np.maximum(expected[:, -1], 1e-30))[:, None]
    rows, uniform = np.empty(terms.nnz, np.int64), rng.random(terms.nnz + width)
    starts = terms.indptr.astype(np.int64)
    _assign_rows(starts, frequency_index, expected, edges, order, uniform, rows)
    null = csc_array((terms.data, rows, terms.indptr), table.shape).tocsr()
    norms, null_norms = (np.sqrt(part.multiply(part).sum(axis=1)) for part in (table, null))
    if np.allclose(norms[norms > 0], 1, atol=1e-3):  # as tf-idf leaves them
        null.data /= np.repeat(np.maximum(null_norms, 1e-30), np.diff(null.indptr))
    return Sparse.of(null)


def _expected_by_bin(frequencies: Array, n_terms: Array, n_entries: Array, n_rows: Array) -> Array:
    """How many rows of each length bin hold a term, by its document frequency: (frequencies, bins).

    A row holds a term with probability 1 - exp(-rate * length). Rates and lengths are fitted in
    turn to the margins: `n_terms` terms have each frequency, and a bin has `n_entries` in `n_rows`.
    """
    rates, lengths = frequencies / max(n_entries.sum(), 1), n_entries / n_rows

    def expected() -> Array:
        return -np.expm1(-np.outer(rates, lengths)) * n_rows

    for _ in range(_PROPORTIONAL_FITTING_ITER):
        lengths = lengths * n_entries / np.maximum(n_terms @ expected(), 1e-30)
        rates = rates * frequencies / np.maximum(expected().sum(axis=1), 1e-30)
    return expected()


@tight_kernel
def _assign_rows(
    starts: Array,
    frequency_index: Array,
    expected: Array,
    edges: Array,
    order: Array,
    uniform: Array,
    rows: Array,
) -> None:
    """Fill `rows` with a row for each entry of each term, drawn without replacement by length bin.

    `expected` is cumulative over the bins, and a bin is the slice of `order` between two `edges`.
    """
    for term in range(len(frequency_index)):
        entry, end = starts[term], starts[term + 1]
        for length_bin in range(len(edges) - 1):
            first, last = edges[length_bin], edges[length_bin + 1]
            quota = int(expected[frequency_index[term], length_bin] + uniform[-1 - term])
            stop = min(starts[term] + quota, end)
            stop = max(stop, end - (len(order) - last))  # the later bins must hold the remainder
            for position in range(first, min(first + stop - entry, last)):
                other = position + int(uniform[entry] * (last - position))
                order[position], order[other] = order[other], order[position]
                rows[entry] = order[position]
                entry += 1
