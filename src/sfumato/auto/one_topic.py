"""Counts as they would be if all rows drew on one vocabulary, and differed only in length.

Each term keeps its values and goes to as many rows as before, more often to long ones. To shuffle
it among all rows would even the lengths out, and among rows of one length would keep any topic
that goes with length.
"""

import numpy as np
from scipy.sparse import csc_array, csr_array

from sfumato.arrays import Array, starts_of
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.sparse import Sparse
from sfumato.engines.jit import tight_kernel

_LEAST_TERMS = 100  # among fewer, how many a row has is an answer and not a length
_MOST_BANDS, _STEPS = 32, 30


def length_shares(space: Euclidean, rows: Matrix, axes: Array) -> Array:
    """The share of the variance along each axis that follows the lengths of documents."""
    block = rows.blocks[0]
    if not isinstance(block, Sparse) or not rows.holds_counts(space.features):
        return np.zeros(len(axes))
    lengths, points = np.log1p(np.diff(block.row_starts)), space.project(rows, axes)
    lengths -= lengths.mean()
    shares = (points @ lengths) ** 2 / (np.square(points).sum(axis=1) * (lengths @ lengths) + 1e-30)
    return shares * (rows.width >= _LEAST_TERMS)


def one_topic(table: csr_array, rng: np.random.Generator) -> Sparse:
    table = table.copy()
    table.eliminate_zeros()  # those of columns that were left out all stand in the first
    (n_rows, width), lengths = table.shape, np.diff(table.indptr)
    n_bands = min(n_rows, _MOST_BANDS) if width >= _LEAST_TERMS else 1
    order, edges = (
        (lengths + rng.random(n_rows)).argsort(),
        np.arange(n_bands + 1) * n_rows // n_bands,
    )
    terms = table[order].tocsc()  # so a term's values go from its shortest row to its longest
    counts, kinds, n_terms = np.unique(np.diff(terms.indptr), False, True, True)
    totals = np.diff(starts_of(lengths[order])[edges])
    expected = _expected(counts, n_terms, totals, np.diff(edges)).cumsum(axis=1)
    expected *= (counts / np.maximum(expected[:, -1], 1e-30))[:, None]
    rows, luck = np.empty(terms.nnz, np.int64), rng.random(terms.nnz + width)
    _deal(terms.indptr.astype(np.int64), kinds, expected, edges, order, luck, rows)
    moved = csc_array((terms.data, rows, terms.indptr), table.shape).tocsr()
    norms = [np.sqrt(part.multiply(part).sum(axis=1)) for part in (table, moved)]
    if np.allclose(norms[0][norms[0] > 0], 1, atol=1e-3):  # as tf-idf leaves them
        moved.data /= np.repeat(np.maximum(norms[1], 1e-30), np.diff(moved.indptr))
    return Sparse.of(moved)


def _expected(counts: Array, n_terms: Array, totals: Array, sizes: Array) -> Array:
    """The rows (counts, bands) that have a term, if each does with chance 1 - exp(-rate * length).

    `n_terms` terms are in `counts` rows each, and the bands have `sizes` rows and `totals` entries.
    """
    rates, lengths = counts / max(totals.sum(), 1), totals / sizes

    def found() -> Array:
        return -np.expm1(-np.outer(rates, lengths)) * sizes

    for _ in range(_STEPS):
        lengths = lengths * totals / np.maximum(n_terms @ found(), 1e-30)
        rates = rates * counts / np.maximum(found().sum(axis=1), 1e-30)
    return found()


@tight_kernel
def _deal(
    starts: Array,
    kinds: Array,
    expected: Array,
    edges: Array,
    order: Array,
    luck: Array,
    rows: Array,
) -> None:
    """Fill `rows` by term and band. `expected` is cumulative, and a band is a slice of `order`."""
    for term in range(len(kinds)):
        entry, end = starts[term], starts[term + 1]
        for band in range(len(edges) - 1):
            first, last = edges[band], edges[band + 1]
            due = min(starts[term] + int(expected[kinds[term], band] + luck[-1 - term]), end)
            due = max(due, end - (len(order) - last))  # the later bands must hold the rest
            for place in range(first, min(first + due - entry, last)):
                other = place + int(luck[entry] * (last - place))
                order[place], order[other] = order[other], order[place]
                rows[entry] = order[place]
                entry += 1
