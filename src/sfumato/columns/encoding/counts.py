"""Count matrices (words, genes, taxa): detecting them, and converting them to sparse rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csr_array

from sfumato.arrays import Array, spans
from sfumato.columns.codebook import Kind, Reason
from sfumato.columns.description import COUNT_SCALES, SPARSE_SCALES, Columns
from sfumato.columns.encoding.encoder import EncodedRows
from sfumato.columns.encoding.packing import infinity_error
from sfumato.columns.inputs.containers import Names, column_title
from sfumato.columns.inputs.genotypes import GenotypeTable
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each, merged
from sfumato.columns.options import ColumnOptions
from sfumato.columns.summary import ColumnSummary, summarise_sparse
from sfumato.engines.jit import tight_kernel
from sfumato.engines.partitions import Parts

LEAST_TERMS, _MIN_SPARSE_TERMS = 100, 500  # a questionnaire may have a few hundred boxes
_SPARSE_DENSITY, _MAX_DENSITY = 0.1, 0.95
_MAX_COUNT = 2**14  # histograms clip larger counts to this
_MAX_ROW_MINIMUM = 24  # tables of taxa often have their rarest counts filtered out
_MIN_SIZE_SPREAD = 0.15  # of the log row sums; less is what sampling to one depth gives
_MIN_HEAPS_EXPONENT = 0.1  # a row's entries grow as this power of its sum; in text, 0.5 or more
_N_COMMONEST, _MAX_COMMONEST_SHARE = 10, 0.4  # the ten commonest English words make up a quarter

_ROWS_SAMPLED, _CELLS_AT_A_TIME = 256, 2**22


@dataclass(frozen=True)
class CountProfile:
    """Statistics of a sample of non-negative rows, which tell counts from other numbers."""

    n_cells: int
    frequencies: Array  # histogram of the entries, after proportions are converted to counts
    maxima: Array  # histogram of the column maxima
    is_whole: bool
    n_multiples: int  # rows whose entries are whole multiples of one unit
    row_sums: Array  # of the rows that have entries
    row_sizes: Array  # their numbers of entries
    column_sums: Array  # of the rows' shares

    @classmethod
    def of(cls, rows: csr_array) -> "CountProfile":
        n_cells, rows = rows.shape[0] * rows.shape[1], rows.astype(np.float64)
        rows.eliminate_zeros()
        rows = rows[np.diff(rows.indptr) > 0]
        counts, sums = rows.data.copy(), rows.sum(axis=1)
        is_whole = not np.any(counts % 1)
        n_multiples = len(sums) if is_whole else _recount(counts, rows.indptr)
        counts = counts.clip(1, _MAX_COUNT).round().astype(int)
        maxima = np.zeros(rows.shape[1], int)
        np.maximum.at(maxima, rows.indices, counts)
        tally = partial(np.bincount, minlength=_MAX_COUNT + 1)
        return cls(
            n_cells,
            tally(counts),
            tally(maxima[maxima > 0]),
            is_whole,
            n_multiples,
            sums,
            np.diff(rows.indptr),
            (1 / sums) @ rows,
        )

    @classmethod
    def joined(cls, parts: list["CountProfile"]) -> "CountProfile":
        return cls(
            sum(part.n_cells for part in parts),
            np.sum([part.frequencies for part in parts], axis=0),
            np.sum([part.maxima for part in parts], axis=0),
            all(part.is_whole for part in parts),
            sum(part.n_multiples for part in parts),
            np.concatenate([part.row_sums for part in parts]),
            np.concatenate([part.row_sizes for part in parts]),
            np.sum([part.column_sums for part in parts], axis=0),
        )

    @property
    def n_rows(self) -> int:
        return len(self.row_sums)

    @property
    def density(self) -> float:
        return float(self.frequencies.sum() / self.n_cells)

    @property
    def are_shares(self) -> bool:
        """Whether the rows are proportions: of equal sum, or each a multiple of one unit."""
        sum_alike = self.row_sums.max(initial=0) <= 1.05 * self.row_sums.min(initial=np.inf)
        return not self.is_whole and (sum_alike or self.n_multiples >= 0.9 * self.n_rows)

    @property
    def has_ceiling(self) -> bool:
        """Ratings, pixels and genotypes pile up at the top of their scale, and counts thin out."""
        highest, usual = _quantile(self.frequencies, 0.999), int(self.maxima.argmax())
        is_pile = self.frequencies >= max(0.005 * self.frequencies.sum(), 200)
        is_pile[[0, 1, _MAX_COUNT]] = False
        ends_all = 1000 * self.frequencies[highest + 1 :].sum() <= self.frequencies[highest]
        # Most columns suffice: ratings may come with an age column, or contain an outlier.
        ends_most = self.maxima[usual] > max(
            self.maxima.sum() / 2, 25 * self.maxima[usual + 1 :].sum()
        )
        return bool((is_pile[highest] and ends_all) or (is_pile[usual] and ends_most))

    @property
    def are_amounts(self) -> bool:
        """Whether the rows differ in size, and not because some were sampled more deeply.

        A longer document, or a deeper sample of cells or taxa, also holds more of the columns.
        A larger sum that brings no more entries is a trait of the row, which tf-idf would lose.
        """
        log_sums = np.log(self.row_sums)
        if log_sums.std() < _MIN_SIZE_SPREAD:
            return False
        return bool(np.polyfit(log_sums, np.log(self.row_sizes), 1)[0] < _MIN_HEAPS_EXPONENT)

    @property
    def is_dominated(self) -> bool:
        """Whether a few columns hold much of the rows. Tf-idf would all but ignore their shares."""
        commonest = np.sort(self.column_sums)[-_N_COMMONEST:]
        return bool(commonest.sum() > _MAX_COMMONEST_SHARE * self.n_rows)

    def are_counts(self, n_columns: int) -> bool:
        if not (self.is_whole or self.are_shares) or self.has_ceiling or not self.n_rows:
            return False
        if self.density <= _SPARSE_DENSITY and n_columns >= _MIN_SPARSE_TERMS:
            return True
        has_long_tail = _quantile(self.maxima, 0.9) >= 3 * _quantile(self.frequencies, 0.5)
        may_be = n_columns >= LEAST_TERMS and self.density <= _MAX_DENSITY and has_long_tail
        return may_be and not self.are_amounts

    def are_graded(self) -> bool:
        """Whether these are plainly values on a scale, which only happen to be stored sparse."""
        return self.is_whole and self.density > _SPARSE_DENSITY and self.has_ceiling


def _quantile(frequencies: Array, share: float) -> int:
    return int(np.searchsorted(frequencies.cumsum(), share * frequencies.sum()))


def recounted(shares: csr_array) -> csr_array:
    """Shares or percentages of a row as the counts that they came from."""
    counts = shares.data.astype(np.float32 if shares.dtype == np.float32 else np.float64)
    _recount(counts, shares.indptr)
    return csr_array((counts, shares.indices, shares.indptr), shares.shape)


@tight_kernel
def _recount(entries: Array, row_starts: Array) -> int:
    """Divide each row, in place, by the largest unit that makes it whole numbers.

    A row with no such unit is divided by its smallest entry. Returns the number of rows with one.
    """
    n_whole = 0
    for row in range(len(row_starts) - 1):
        cells, least = entries[row_starts[row] : row_starts[row + 1]], 0.0
        for value in cells:
            least = value if value > 0 and (least == 0 or value < least) else least
        if least == 0:
            continue
        for entry in range(len(cells)):
            cells[entry] /= least
        for least_count in range(1, _MAX_ROW_MINIMUM + 1):
            is_whole = True
            for value in cells:
                count = value * least_count
                if abs(count - np.rint(count)) > 0.002 + 1e-5 * count:
                    is_whole = False
                    break
            if is_whole:
                for entry in range(len(cells)):
                    cells[entry] = np.rint(cells[entry] * least_count)
                n_whole += 1
                break
    return n_whole


def before_counting(options: ColumnOptions) -> ColumnOptions:
    """The options for inferring a dense table's columns, before any conversion to counts."""
    return replace(options, scale=None) if options.scale in COUNT_SCALES else options


def are_counts(
    dense: Columns, summary: ColumnSummary, options: ColumnOptions, parts: Parts
) -> bool:
    """Whether counts were declared, or the method looks for them and the table holds them."""
    used = dense.used
    others = used[dense.kinds[used] != Kind.NUMBER]
    if options.scale in COUNT_SCALES and len(others):
        raise ValueError(
            f'scale="{options.scale}" needs counts, but {column_title(dense.names, others[0])} '
            "holds no numbers. Leave it out with ignore."
        )
    if options.scale != "auto" or options.sparse_scale != "tfidf":
        return options.scale in COUNT_SCALES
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
    return merged(each(parts, _profile_sample, used), CountProfile.joined)


def _profile_sample(used: Array | None, partition: Any) -> CountProfile:
    table = partition.counted().table
    rows = slice(None, None, table.shape[0] // _ROWS_SAMPLED + 1)
    sampled = table[rows] if used is None else sparse.csr_array(_numbers(table, rows, used))
    return CountProfile.of(_with_entries(sampled, np.nan_to_num(sampled.data).clip(0)))


def in_whole_counts(partition: Any) -> Partition:
    return partition._replace(table=recounted(partition.table))


def with_empty_left_out(reasons: Array, summary: ColumnSummary) -> Array:
    """The reasons, with EMPTY for each sparse column that never varies, unless none varies."""
    is_constant = summary.low == summary.high
    is_empty = is_constant & (reasons == Reason.USED) & (not is_constant.all())
    return np.where(is_empty, Reason.EMPTY, reasons).astype(np.int8)


def with_dense_columns(terms: Columns, dense: Columns) -> Columns:
    """`terms`, with the names, kinds and codebook of `dense`, and its unused columns' roles."""
    used = dense.reasons == Reason.USED
    return replace(
        terms, names=dense.names, kinds=dense.kinds, vocabulary=dense.vocabulary,
        roles=np.where(used, terms.roles, dense.roles), codebook=dense.codebook,
        reasons=np.where(used, terms.reasons, dense.reasons),
        centre=np.where(used, 0, dense.centre), float32_input=dense.float32_input,
    )  # fmt: skip


def as_counts(columns: Columns, sources: Array, partition: Partition) -> Partition:
    """The used columns, found at `sources`, as sparse rows in the model's column order."""
    table = columns.apply_codebook(partition.table, sources)
    used, names = columns.used, columns.names
    try:
        batches = spans(partition.n_rows, _CELLS_AT_A_TIME // len(used))
        blocks = [sparse.csr_array(_numbers(table, rows, sources)) for rows in batches]
    except (TypeError, ValueError) as error:
        is_text = [dtype.kind not in "biuf" for dtype in pd.DataFrame(table).dtypes.iloc[sources]]
        raise ValueError(
            f"Counts must be numbers, but {column_title(names, used[np.argmax(is_text)])} "
            f"is not ({error}). Mend it, or leave it out with ignore."
        ) from None
    return _scatter_to_used(columns, sparse.vstack(blocks), partition)


def in_described_order(columns: Columns, sources: Array, partition: Any) -> Partition:
    """Reorder sparse rows, whose used columns are at `sources`, to the model's column order."""
    return _scatter_to_used(columns, partition.table[:, sources].sorted_indices(), partition)


def _scatter_to_used(columns: Columns, counts: Any, partition: Partition) -> Partition:
    entries = counts.data, columns.used.astype(counts.indices.dtype)[counts.indices], counts.indptr
    return partition._replace(table=sparse.csr_array(entries, (counts.shape[0], columns.n_columns)))


def _numbers(table: Any, rows: slice, sources: Array) -> Array:
    if isinstance(table, GenotypeTable):
        return table[rows].cells(sources).to_numpy(np.float64)
    if isinstance(table, pd.DataFrame):
        return table.iloc[rows, sources].to_numpy(np.float64, na_value=np.nan)
    return table[rows][:, sources].astype(np.promote_types(table.dtype, np.float32))


def with_finite_entries(names: Names, partition: Partition) -> Partition:
    """Replace NaN entries by 0, and raise on infinity."""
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
    if scale not in (*COUNT_SCALES, "auto"):
        return scale, False
    if merged(each(parts, _least_entry), min) < 0:
        if options.scale in COUNT_SCALES:
            raise ValueError(f'scale="{scale}" needs counts, but the matrix has negative entries.')
        return None, False
    profile = profile_of(parts)
    if profile.are_counts(n_columns):
        if options.scale == "auto":
            scale = "hellinger" if scale == "tfidf" and profile.is_dominated else "tfidf"
        return scale, profile.are_shares
    return None if scale == "auto" else scale, False


def _least_entry(partition: Any) -> float:
    return partition.counted().table.data.min(initial=0)


def summarise_entries(scale: str | None, partition: Any) -> ColumnSummary:
    """Summarise sparse rows. For tf-idf and presence, summarise their nonzero indicators."""
    table, weights = partition.counted()
    entries = _with_entries(table, table.data != 0) if scale in SPARSE_SCALES else table
    summary = summarise_sparse(entries, weights)
    summary.float32_input = table.dtype == np.float32
    return summary


def summarise_encoded(encoded: EncodedRows) -> ColumnSummary:
    matrix: Any = encoded.matrix
    return summarise_entries(None, Partition(matrix.blocks[0].to_csr(matrix.width), matrix.weights))
