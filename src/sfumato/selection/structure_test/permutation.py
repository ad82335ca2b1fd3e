"""Whether a table has any structure that its columns, each shuffled by itself, would lack.

Rows with each column in an order of its own.

What is no structure stays as it is: the gaps, the lengths of documents, and constant totals.

Counts as they would be if all rows drew on one vocabulary, and differed only in length.

Each term keeps its values and goes to as many rows as before, more often to long ones. To shuffle
it among all rows would even the lengths out, and among rows of one length would keep any topic
that goes with length.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csc_array, csr_array

from sfumato.arrays import Array, starts_of
from sfumato.blocks.codes import Codes
from sfumato.blocks.dense import Dense
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Block, Matrix
from sfumato.blocks.packing import pack
from sfumato.blocks.sparse import Sparse
from sfumato.default.preprocessing import WrittenOut
from sfumato.default.sample import Sample
from sfumato.engines.jit import tight_kernel
from sfumato.selection.row_centring import recentred
from sfumato.selection.structure_test.constant_sum import Total
from sfumato.transforms.neighbours import nearest
from sfumato.transforms.pca import principal_axes

_SHUFFLES, _FIRST_SHUFFLES = 9, 3
_DEVIATIONS = 4.5  # beyond the shuffled tables' mean; about 1 in 200 gets there by chance
# By sign. Linked markers and distant kin widen all eigenvalues a little, which in a wide table is
# far beyond chance, and yet nothing to cluster.
_LEAST_EXCESS = np.array([0.03, 0.03, 1e-3])
_BLURRED = 0.1  # drawn documents show up to so much less of the trend with length
_PLAINLY_MORE = 1.25  # times one shuffled table's top eigenvalue, in a table that is not tiny
_NOT_TINY, _GLANCE_ROWS = 100, 300
_RANK, _PASSES = 12, 4
_CROWD_ROWS, _CROWD = 300, 4

_MULTIPLIER, _HALF = np.uint64(6364136223846793005), np.uint64(32)  # of Knuth's generator

_LEAST_TERMS = 100  # among fewer, how many a row has is an answer and not a length
_MOST_BANDS, _STEPS = 32, 30


def leading_axes(space: Euclidean, rows: Matrix) -> tuple[Array, Array]:
    return principal_axes(space, rows, _RANK, _PASSES)


def beats_shuffled(
    sample: Sample,
    leading: tuple[Array, Array],
    inflation: float,
    totals: list[Total],
    rng: np.random.Generator,
) -> bool:
    """Whether the rows pass the shuffled tables clearly, on any of three signs of dependence.

    `leading` is from `leading_axes`. Chance is taken to have `inflation` times its variance.
    """
    space, rows = sample.space, sample.rows
    units, _, _, has_ticks = sample.centred or (None, None, None, False)
    if any(total.is_ranking for total in totals):  # shuffled rankings repeat as often
        inflation = 1.0

    def by_luck(some: Matrix) -> Matrix:
        return recentred(shuffled(space.features, some, totals, rng), units)

    def plainly_beats(top: float, n_rows: int) -> bool:
        margin = _PLAINLY_MORE + 3 * np.sqrt(inflation / n_rows)
        return n_rows >= _NOT_TINY and leading[0][0] > margin * top

    if rows.n_rows > 2 * _GLANCE_ROWS:  # fewer rows are quicker, and only raise the eigenvalue
        few = by_luck(rows.take(slice(_GLANCE_ROWS)))
        if plainly_beats(leading_axes(space, few)[0][0], rows.n_rows):
            return True
    n_signs = 2 if has_ticks else 3  # centred ticks crowd on a few points anyway
    signs, by_chance = _signs(space, rows, *leading)[:n_signs], []
    for count in range(1, _SHUFFLES + 1):
        mixed = by_luck(rows)
        by_chance.append(_signs(space, mixed, *leading_axes(space, mixed))[:n_signs])
        most = np.max(by_chance, axis=0)
        if plainly_beats(most[0], rows.n_rows):
            return True
        if count >= _FIRST_SHUFFLES and np.all(signs <= most + np.std(by_chance, axis=0)):
            return False
    mean, deviation = np.mean(by_chance, axis=0), np.std(by_chance, axis=0, ddof=1)
    margin = np.maximum(_DEVIATIONS * inflation * deviation, _LEAST_EXCESS[:n_signs] * np.abs(mean))
    margin[0] += _BLURRED * length_shares(space, rows, leading[1][:1])[0] * mean[0]
    return bool(np.any(signs > mean + margin))


def _signs(space: Euclidean, rows: Matrix, values: Array, axes: Array) -> Array:
    """The top eigenvalue, the length of the top few, and how closely rows crowd along their axes.

    The last finds groups that leave no correlation, such as five blobs in a plane.
    """
    some = rows.take(np.arange(0, rows.n_rows, -(-rows.n_rows // _CROWD_ROWS)))
    points = some.with_values(space.project(some, axes).T)
    distances = Euclidean.plain(len(axes)).pairwise(points, points)
    apart = nearest(distances, min(_CROWD + 1, some.n_rows))[1]
    # A trend with length is there by chance too, and would hide any weaker one.
    others = values * (1 - length_shares(space, rows, axes))
    return np.array([values[0], np.linalg.norm(others), -np.sqrt(apart).mean()])


def shuffled(
    features: Features, rows: Matrix, totals: list[Total], rng: np.random.Generator
) -> Matrix:
    first = rows.blocks[0]
    is_written_out = isinstance(first, Dense) and len(first.features) > features.n_columns
    if totals or is_written_out:
        table = WrittenOut.of(features, rows)
        donors = _donors(table.gaps, rng)
        for total in totals:
            donors = total.kept(donors, rows.n_rows, rng)
        return table.drawn(donors).matrix()
    if isinstance(first, Sparse) and rows.holds_counts(features):
        return replace(rows, blocks=(one_topic(first.to_csr(rows.width), rng),))
    blocks = tuple(
        _shuffled_block(block, features.width, rows.has_gaps, rng) for block in rows.blocks
    )
    return replace(rows, blocks=blocks, blank=None)


def _shuffled_block(block: Block, width: int, has_gaps: bool, rng: np.random.Generator) -> Block:
    if isinstance(block, Dense):
        donors = _donors((block.values == 0) & has_gaps, rng)
        return replace(
            block, values=np.ascontiguousarray(np.take_along_axis(block.values, donors, 0))
        )
    if isinstance(block, Codes):
        cells, starts = block.packed.unpack(), block.packed.slot_starts
        _permute(cells, cells, starts, block.features >= width, *_scratch(block.n_rows, rng))
        columns = np.arange(len(cells))
        return replace(
            block, packed=pack(cells.T, columns, np.zeros_like(columns), np.diff(starts))
        )
    # Columns of very many levels, with one entry each in every row.
    donors = _donors(block.features.reshape(block.n_rows, -1) >= width, rng)
    entries = (donors * donors.shape[1] + np.arange(donors.shape[1])).ravel()
    return replace(block, values=block.values[entries], features=block.features[entries])


def _donors(gaps: Array, rng: np.random.Generator) -> Array:
    """The row that each cell comes from, shape (rows, columns). A gap comes from itself."""
    n_rows, n_columns = gaps.shape
    donors, slots = np.tile(np.arange(n_rows), (n_columns, 1)), gaps.T.astype(np.uint8, order="C")
    starts = np.zeros(n_columns + 1, np.int64)
    _permute(donors, slots, starts, np.array([False, True]), *_scratch(n_rows, rng))
    return donors.T


def _scratch(n_rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
    return np.empty(n_rows, np.uint32), rng.integers(2**63, size=1, dtype=np.uint64)


@tight_kernel
def _permute(
    cells: Array, slots: Array, starts: Array, is_gap: Array, places: Array, seed: Array
) -> None:
    """Fisher and Yates' shuffle of each of `cells` (columns, rows), past the gaps."""
    state = seed[0]
    for column in range(len(cells)):
        own, own_slots, gaps, count = cells[column], slots[column], is_gap[starts[column] :], 0
        for row in range(len(own)):
            if not gaps[own_slots[row]]:
                places[count] = row
                count += 1
                state = state * _MULTIPLIER + np.uint64(1)
                other = places[((state >> _HALF) * np.uint64(count)) >> _HALF]
                own[row], own[other] = own[other], own[row]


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
