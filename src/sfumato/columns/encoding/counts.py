"""Whether a matrix holds counts of words, genes or taxa, in whatever unit.

Sparse rows, and counts that were saved as a dense table.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csr_array

from sfumato.arrays import Array, spans
from sfumato.columns.codebook import Kind, Reason
from sfumato.columns.description import SPARSE_SCALES, Columns
from sfumato.columns.encoding.encoder import EncodedRows
from sfumato.columns.encoding.packing import infinity_error
from sfumato.columns.inputs.containers import Names, column_title
from sfumato.columns.inputs.genotypes import GenotypeTable
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each, merged
from sfumato.columns.options import ColumnOptions
from sfumato.columns.summary import ColumnSummary, summarise_sparse
from sfumato.engines.jit import tight_kernel
from sfumato.engines.partitions import Parts

LEAST_TERMS, _LEAST_THIN_TERMS = 100, 500  # a questionnaire may have a few hundred boxes
_THIN, _MOST_FILLED = 0.1, 0.95
_GREATEST_COUNT = 2**14  # that is told apart from larger ones
_MOST_LEAST_COUNT = 24  # tables of taxa often have their rarest counts filtered out

_ROWS_JUDGED, _CELLS_AT_A_TIME = 256, 2**22


@dataclass(frozen=True)
class CountProfile:
    """What some rows with no negative entry show."""

    n_cells: int
    frequencies: Array  # of each count from 0, among the entries; shares are counts again here
    maxima: Array  # for each count, the columns in which it is the greatest
    is_whole: bool
    n_rows: int  # that have entries
    n_multiples: int  # rows whose entries are whole multiples of one unit
    least_sum: float
    greatest_sum: float

    @classmethod
    def of(cls, rows: csr_array) -> "CountProfile":
        rows = rows.astype(np.float64)
        rows.eliminate_zeros()
        counts, sums = rows.data.copy(), rows.sum(axis=1)[np.diff(rows.indptr) > 0]
        is_whole = not np.any(counts % 1)
        n_multiples = len(sums) if is_whole else _recount(counts, rows.indptr)
        counts, maxima = (
            counts.clip(1, _GREATEST_COUNT).round().astype(int),
            np.zeros(rows.shape[1], int),
        )
        np.maximum.at(maxima, rows.indices, counts)
        tally = partial(np.bincount, minlength=_GREATEST_COUNT + 1)
        extremes = sums.min(initial=np.inf), sums.max(initial=0)
        n_cells = rows.shape[0] * rows.shape[1]
        return cls(
            n_cells,
            tally(counts),
            tally(maxima[maxima > 0]),
            is_whole,
            len(sums),
            n_multiples,
            *extremes,
        )

    @classmethod
    def joined(cls, parts: list["CountProfile"]) -> "CountProfile":
        return cls(
            sum(part.n_cells for part in parts),
            np.sum([part.frequencies for part in parts], axis=0),
            np.sum([part.maxima for part in parts], axis=0),
            all(part.is_whole for part in parts),
            sum(part.n_rows for part in parts),
            sum(part.n_multiples for part in parts),
            min(part.least_sum for part in parts),
            max(part.greatest_sum for part in parts),
        )

    @property
    def filled(self) -> float:
        return float(self.frequencies.sum() / self.n_cells)

    @property
    def are_shares(self) -> bool:
        """Shares that were rounded are known by their sums."""
        sum_alike = self.greatest_sum <= 1.05 * self.least_sum
        return not self.is_whole and (sum_alike or self.n_multiples >= 0.9 * self.n_rows)

    @property
    def has_ceiling(self) -> bool:
        """Ratings, pixels and genotypes pile up at the top of their scale, and counts thin out."""
        highest, usual = _quantile(self.frequencies, 0.999), int(self.maxima.argmax())
        is_pile = self.frequencies >= max(0.005 * self.frequencies.sum(), 200)
        is_pile[[0, 1, _GREATEST_COUNT]] = False
        ends_all = 1000 * self.frequencies[highest + 1 :].sum() <= self.frequencies[highest]
        # An age may stand beside ratings, or a wild cell among them.
        ends_most = self.maxima[usual] > max(
            self.maxima.sum() / 2, 25 * self.maxima[usual + 1 :].sum()
        )
        return bool((is_pile[highest] and ends_all) or (is_pile[usual] and ends_most))

    def are_counts(self, n_columns: int) -> bool:
        if not (self.is_whole or self.are_shares) or self.has_ceiling or not self.n_rows:
            return False
        if self.filled <= _THIN and n_columns >= _LEAST_THIN_TERMS:
            return True
        has_long_tail = _quantile(self.maxima, 0.9) >= 3 * _quantile(self.frequencies, 0.5)
        return n_columns >= LEAST_TERMS and self.filled <= _MOST_FILLED and has_long_tail

    def are_graded(self) -> bool:
        """Whether these are plainly values on a scale, which only happen to be stored sparse."""
        return self.is_whole and self.filled > _THIN and self.has_ceiling


def _quantile(frequencies: Array, share: float) -> int:
    return int(np.searchsorted(frequencies.cumsum(), share * frequencies.sum()))


def recounted(shares: csr_array) -> csr_array:
    """Shares or percentages of a row as the counts that they came from."""
    counts = shares.data.astype(np.float32 if shares.dtype == np.float32 else np.float64)
    _recount(counts, shares.indptr)
    return csr_array((counts, shares.indices, shares.indptr), shares.shape)


@tight_kernel
def _recount(entries: Array, row_starts: Array) -> int:
    """In place, in the largest unit that makes a row whole. Returns how many rows have one.

    Any other row is taken to have a least count of 1.
    """
    n_whole = 0
    for row in range(len(row_starts) - 1):
        own, least = entries[row_starts[row] : row_starts[row + 1]], 0.0
        for value in own:
            least = value if value > 0 and (least == 0 or value < least) else least
        if least == 0:
            continue
        for entry in range(len(own)):
            own[entry] /= least
        for least_count in range(1, _MOST_LEAST_COUNT + 1):
            is_whole = True
            for value in own:
                count = value * least_count
                if abs(count - np.rint(count)) > 0.002 + 1e-5 * count:
                    is_whole = False
                    break
            if is_whole:
                for entry in range(len(own)):
                    own[entry] = np.rint(own[entry] * least_count)
                n_whole += 1
                break
    return n_whole


def before_counting(options: ColumnOptions) -> ColumnOptions:
    """The options for the dense descriptions, which say what columns there are to count."""
    return replace(options, scale=None) if options.scale == "tfidf" else options


def are_counts(
    dense: Columns, summary: ColumnSummary, options: ColumnOptions, parts: Parts
) -> bool:
    """Whether tf-idf was asked for, or is the default and the table plainly holds counts."""
    used = dense.used
    others = used[dense.kinds[used] != Kind.NUMBER]
    if options.scale == "tfidf" and len(others):
        raise ValueError(
            f'scale="tfidf" needs counts, but {column_title(dense.names, others[0])} holds no '
            "numbers. Leave it out with ignore."
        )
    if options.scale != "auto" or options.sparse_scale != "tfidf":
        return options.scale == "tfidf"
    if len(used) < LEAST_TERMS or len(others) or dense.has_missing or summary.low[used].min() < 0:
        return False
    if summary.high[used].max() == 2 and summary.coded[used].all():  # genotypes
        return False
    return profile_of(parts, used).are_counts(len(used))


def are_graded(table: PartitionedTable, options: ColumnOptions) -> bool:
    """Whether sparse rows, which would be taken for counts, are ratings, pixels or genotypes."""
    if options.scale != "auto" or options.sparse_scale != "tfidf":
        return False
    return profile_of(table.parts).are_graded()


def as_dense(partition: Any) -> Partition:
    table, small = partition.table, np.nan_to_num(partition.table.data).clip(0, 255).astype("u1")
    if table.dtype != np.float32 and np.array_equal(small, table.data):
        table = _with_entries(table, small)
    return partition._replace(table=table.toarray())


def profile_of(parts: Parts, used: Array | None = None) -> CountProfile:
    """Of sparse rows, or of the `used` columns of dense ones."""
    return merged(each(parts, _profile_of_some_rows, used), CountProfile.joined)


def _profile_of_some_rows(used: Array | None, partition: Any) -> CountProfile:
    table = partition.counted().table
    rows = slice(None, None, table.shape[0] // _ROWS_JUDGED + 1)
    some = table[rows] if used is None else sparse.csr_array(_numbers(table, rows, used))
    return CountProfile.of(_with_entries(some, np.nan_to_num(some.data).clip(0)))


def in_whole_counts(partition: Any) -> Partition:
    return partition._replace(table=recounted(partition.table))


def with_empty_left_out(reasons: Array, summary: ColumnSummary) -> Array:
    """The reasons, with EMPTY for each sparse column that never varies, unless none varies."""
    is_constant = summary.low == summary.high
    is_empty = is_constant & (reasons == Reason.USED) & (not is_constant.all())
    return np.where(is_empty, Reason.EMPTY, reasons).astype(np.int8)


def with_dense_columns(terms: Columns, dense: Columns) -> Columns:
    """The described terms, with the table's names and its account of the other columns."""
    used = dense.reasons == 0
    return replace(
        terms, names=dense.names, kinds=dense.kinds, vocabulary=dense.vocabulary,
        roles=np.where(used, terms.roles, dense.roles), codebook=dense.codebook,
        reasons=np.where(used, terms.reasons, dense.reasons),
        centre=np.where(used, 0, dense.centre), float32_input=dense.float32_input,
    )  # fmt: skip


def as_counts(columns: Columns, sources: Array, partition: Partition) -> Partition:
    """The columns in use, which stand at `sources`, as sparse rows in their described positions."""
    table, used, names = (
        columns.apply_codebook(partition.table, sources),
        columns.used,
        columns.names,
    )
    try:
        batches = spans(partition.n_rows, _CELLS_AT_A_TIME // len(used))
        own = sparse.vstack([sparse.csr_array(_numbers(table, rows, sources)) for rows in batches])
    except (TypeError, ValueError) as error:
        is_text = [dtype.kind not in "biuf" for dtype in pd.DataFrame(table).dtypes.iloc[sources]]
        raise ValueError(
            f"Counts must be numbers, but {column_title(names, used[np.argmax(is_text)])} "
            f"is not ({error}). Mend it, or leave it out with ignore."
        ) from None
    return _in_place_of_used(columns, own, partition)


def in_described_order(columns: Columns, sources: Array, partition: Any) -> Partition:
    """Sparse rows whose named columns come in another order, or among others."""
    return _in_place_of_used(columns, partition.table[:, sources].sorted_indices(), partition)


def _in_place_of_used(columns: Columns, own: Any, partition: Partition) -> Partition:
    entries = own.data, columns.used.astype(own.indices.dtype)[own.indices], own.indptr
    return partition._replace(table=sparse.csr_array(entries, (own.shape[0], columns.n_columns)))


def _numbers(table: Any, rows: slice, sources: Array) -> Array:
    if isinstance(table, GenotypeTable):
        return table[rows].cells(sources).to_numpy(np.float64)
    if isinstance(table, pd.DataFrame):
        return table.iloc[rows, sources].to_numpy(np.float64, na_value=np.nan)
    return table[rows][:, sources].astype(np.promote_types(table.dtype, np.float32))


def with_finite_entries(names: Names, partition: Partition) -> Partition:
    """NaN entries become 0, which is what a sparse cell is when nothing is known."""
    table: Any = partition.table
    if table.dtype.kind != "f" or np.isfinite(table.data).all():
        return partition
    if (infinite := np.isinf(table.data)).any():
        raise infinity_error(names, int(table.indices[infinite][0]))
    return partition._replace(table=_with_entries(table, np.nan_to_num(table.data)))


def _with_entries(table: sparse.csr_array, entries: Array) -> sparse.csr_array:
    return sparse.csr_array((entries, table.indices, table.indptr), table.shape)


def sparse_scale(n_columns: int, options: ColumnOptions, parts: Parts) -> tuple[str | None, bool]:
    """How sparse rows are scaled, and whether they are shares of their counts."""
    scale = options.sparse_scale if options.scale == "auto" else options.scale
    if scale not in ("tfidf", "auto"):
        return scale, False
    if merged(each(parts, _least_entry), min) < 0:
        if options.scale == "tfidf":
            raise ValueError('scale="tfidf" needs counts, but the matrix has negative entries.')
        return None, False
    profile = profile_of(parts)
    if profile.are_counts(n_columns):
        return "tfidf", profile.are_shares
    return None if scale == "auto" else scale, False


def _least_entry(partition: Any) -> float:
    return partition.counted().table.data.min(initial=0)


def summarise_entries(scale: str | None, partition: Any) -> ColumnSummary:
    """The summary that `scale` needs: for tf-idf and presence, that of which entries are there."""
    table, weights = partition.counted()
    entries = _with_entries(table, table.data != 0) if scale in SPARSE_SCALES else table
    summary = summarise_sparse(entries, weights)
    summary.float32_input = table.dtype == np.float32
    return summary


def summarise_encoded(encoded: EncodedRows) -> ColumnSummary:
    matrix: Any = encoded.matrix
    return summarise_entries(None, Partition(matrix.blocks[0].to_csr(matrix.width), matrix.weights))
