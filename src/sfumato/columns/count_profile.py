"""Whether a matrix holds counts of words, genes or taxa, in whatever unit."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from sfumato.arrays import Array
from sfumato.engines.jit import tight_kernel

LEAST_TERMS, _LEAST_THIN_TERMS = 100, 500  # a questionnaire may have a few hundred boxes
_THIN, _MOST_FILLED = 0.1, 0.95
_GREATEST_COUNT = 2**14  # that is told apart from larger ones
_MOST_LEAST_COUNT = 24  # tables of taxa often have their rarest counts filtered out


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
