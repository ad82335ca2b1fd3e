"""Sparse counts of terms or levels, and their multinomial likelihood under admixture.

A row is a set of draws. A feature is drawn with probability h = q'p, where q is the row's
proportions and p is the feature's probability in each source, as in probabilistic latent semantic
analysis. In the kernels, the SIMD lanes are the sources.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from sfumato.arrays import Array, owners_of, spans
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.simd import LANES, aligned_zeros, lane_sum, load, n_panels, splat, store
from sfumato.blocks.sparse import Sparse
from sfumato.engines.data import add_statistics
from sfumato.engines.jit import tight_kernel
from sfumato.engines.threads import parallel_map

_CELLS_AT_A_TIME = 2**22
_ENTRIES_PER_THREAD = 2**15
_MAX_PARTS = 32
_HELD_OUT_SHARE = 1 / 8


@dataclass(frozen=True)
class Draws:
    """How often each row drew each feature."""

    counts: Sparse  # float32
    cells: Array | None  # (features,) each feature's column, if features are levels
    width: int
    weights: Array | None = None

    @classmethod
    def of(cls, rows: Matrix, zeros: Array, units: Array, cells: Array | None) -> "Draws":
        """Recover counts from encoded rows, where feature f is `zeros[f] + units[f] * count`."""
        width, first = len(zeros), rows.blocks[0]
        if isinstance(first, Sparse) and len(rows.blocks) == 1 and not rows.has_missing:
            counts = replace(first, values=first.values / units[first.features])
        else:
            batches = map(rows.take, spans(rows.n_rows, _CELLS_AT_A_TIME // rows.width))
            parts = [_unscale_counts(batch.toarray()[:, :width], zeros, units) for batch in batches]
            counts = Sparse.of(sparse.vstack(parts, "csr"))
        if counts.values.min(initial=0) < 0:
            raise ValueError("Negative values in data: Admixture takes these cells as counts.")
        return cls(replace(counts, values=counts.values.astype("f4")), cells, width, rows.weights)

    @property
    def n_rows(self) -> int:
        return self.counts.n_rows

    def take(self, rows: Array) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, counts=self.counts.take(rows), weights=weights)

    def split(self, rng: np.random.Generator) -> tuple[Self, Self]:
        """Training and held-out data. An eighth of the cells, or of the words, is held out."""
        counts = self.counts.values
        if self.cells is None:
            rounded = np.maximum(np.rint(counts), 1)
            share = rng.binomial(rounded.astype(np.int64), _HELD_OUT_SHARE) / rounded
        else:
            keys = owners_of(self.counts.row_starts) * self.width + self.cells[self.counts.features]
            cell = np.cumsum(np.diff(keys, prepend=keys[:1]) != 0)
            share = (rng.random(len(counts)) < _HELD_OUT_SHARE)[cell]
        train, test = ((counts * part).astype(np.float32) for part in (1.0 - share, share))
        return self._with_counts(train), self._with_counts(test)

    def _with_counts(self, values: Array) -> Self:
        table = replace(self.counts, values=values).to_csr(self.width).copy()
        table.eliminate_zeros()
        return replace(self, counts=Sparse.of(table))

    def n_draws(self) -> Array:
        """The total count of each row."""
        return _row_sums(self.counts.values, self.counts.row_starts)

    @cached_property
    def _spans(self) -> list[slice]:
        """Slices of rows for threads. Each allocates sums as wide as the data, so they are few."""
        n_parts = len(self.counts.values) // (_ENTRIES_PER_THREAD + 4 * self.width)
        n_parts = min(n_parts - n_parts % 2 or 1, _MAX_PARTS)
        return spans(self.n_rows, -(-self.n_rows // n_parts))

    def _entries(self, rows: slice) -> tuple[Array, Array, Array]:
        """The CSR arrays of these rows: counts, features and row starts."""
        starts = self.counts.row_starts[rows.start : rows.stop + 1]
        entries = slice(starts[0], starts[-1])
        return self.counts.values[entries], self.counts.features[entries], starts - starts[0]

    def by_rows(self, proportions: Array, sources: Array) -> tuple[Array, Array, Array]:
        """Each row's log-likelihood, gradient (rows, k) and negative Hessian (rows, k, k)."""
        k, table, shares = len(sources), _pad_to_lanes(sources.T), _pad_to_lanes(proportions)
        sums = aligned_zeros((self.n_rows, k + 1, table.shape[1]), np.float32)

        def differentiate(rows: slice) -> Array:
            counts, features, starts = self._entries(rows)
            probabilities = np.empty_like(counts)
            _differentiate(counts, features, starts, shares[rows], table, probabilities, sums[rows])
            return _row_sums(counts * np.log(probabilities), starts)

        log_likelihoods = np.concatenate(parallel_map(differentiate, self._spans))
        return log_likelihoods, sums[:, k, :k].astype(float), sums[:, :k, :k].astype(float)

    def em_steps(
        self, proportions: Array, sources: Array, free: Array, n_steps: int = 1
    ) -> tuple[Array, ...]:
        """Update the proportions of the `free` rows by `n_steps` EM steps, with fixed sources.

        Returns the log-likelihood before the last step, the new proportions (rows, k), and each
        source's expected count of each feature (k, features) under the new proportions.
        """
        k, table, shares = len(sources), _pad_to_lanes(sources.T), _pad_to_lanes(proportions)
        weights = np.ones(self.n_rows) if self.weights is None else self.weights

        def update(rows: slice) -> tuple[Any, Array]:
            counts, features, starts = self._entries(rows)
            probabilities, sums = np.empty_like(counts), aligned_zeros(table.shape, np.float32)
            gradient = aligned_zeros(table.shape[1:], np.float32)
            by_row = shares[rows], weights[rows], free[rows], n_steps
            _em_steps(counts, features, starts, *by_row, table, gradient, probabilities, sums)
            logs = np.multiply(counts, np.log(probabilities, out=probabilities), out=probabilities)
            if self.weights is None:
                return logs.sum(dtype=np.float64), sums
            return _row_sums(logs, starts) @ weights[rows], sums

        log_likelihood, sums = add_statistics(parallel_map(update, self._spans))
        return log_likelihood, shares[:, :k], sums[:, :k].T * sources


def _unscale_counts(values: Array, zeros: Array, units: Array) -> sparse.csr_array:
    """Undo the scaling of dense rows. Counts within rounding error of 0 are dropped."""
    counts = (values - zeros) / units
    rounding = 8 * np.finfo(values.dtype).eps * np.abs(zeros / units) + 1e-15
    return sparse.csr_array(counts * ((values != 0) & (np.abs(counts) > rounding)))


def _row_sums(values: Array, row_starts: Array) -> Array:
    sums, filled = np.zeros(len(row_starts) - 1), row_starts[1:] > row_starts[:-1]
    sums[filled] = np.add.reduceat(values.astype(np.float64), row_starts[:-1][filled])
    return sums


def _pad_to_lanes(values: Array) -> Array:
    """An aligned float32 copy, with the columns zero-padded to whole SIMD vectors."""
    padded = aligned_zeros((len(values), LANES * n_panels(values.shape[1])), np.float32)
    padded[:, : values.shape[1]] = values
    return padded


@tight_kernel
def _probability(shares: Array, table: Array, at: int) -> float:
    """The dot product of `shares` with the row of `table` that starts at offset `at`."""
    total = load(shares, 0) * load(table, at)
    for lane in range(LANES, len(shares), LANES):
        total = total + load(shares, lane) * load(table, at + lane)
    return lane_sum(total)


@tight_kernel
def _add_scaled(source: Array, at: int, scale: float, target: Array, to: int, size: int) -> None:
    """target[to : to + size] += scale * source[at : at + size], by flat offsets."""
    factor = splat(source, scale)
    store(target, to, load(target, to) + factor * load(source, at))
    for lane in range(LANES, size, LANES):
        store(target, to + lane, load(target, to + lane) + factor * load(source, at + lane))


@tight_kernel
def _differentiate(
    counts: Array,
    features: Array,
    row_starts: Array,
    shares: Array,
    table: Array,
    probabilities: Array,
    sums: Array,
) -> None:
    """The kernel of `Draws.by_rows`. For each row, `sums` gets the Hessian, then the gradient."""
    k, size = sums.shape[1] - 1, table.shape[1]
    for row in range(len(shares)):
        q, out = shares[row], sums[row]
        for entry in range(np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])):
            feature = np.uint32(features[entry])
            probabilities[entry] = h = _probability(q, table, feature * size)
            slope = counts[entry] / h
            _add_scaled(table, feature * size, slope, out, k * size, size)
            for source in range(k):
                scale = slope / h * table[feature, source]
                _add_scaled(table, feature * size, scale, out, source * size, size)


@tight_kernel
def _em_steps(
    counts: Array,
    features: Array,
    row_starts: Array,
    shares: Array,
    weights: Array,
    free: Array,
    n_steps: int,
    table: Array,
    gradient: Array,
    probabilities: Array,
    sums: Array,
) -> None:
    """Update `shares` in place by EM, and add the statistics for the sources' update to `sums`."""
    size = table.shape[1]
    for row in range(len(shares)):
        q, first, end = shares[row], np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])
        for _ in range(n_steps):
            gradient[:] = 0
            head = splat(table, 0)  # the first sixteen sources stay in registers
            for entry in range(first, end):
                at = np.uint32(features[entry]) * size
                probabilities[entry] = h = _probability(q, table, at)
                slope = splat(table, counts[entry] / h)
                head = head + slope * load(table, at)
                for lane in range(LANES, size, LANES):
                    store(gradient, lane, load(gradient, lane) + slope * load(table, at + lane))
            store(gradient, 0, head)
            total = _probability(q, gradient, 0)
            for lane in range(0, size if free[row] and total > 0 else 0, LANES):
                store(q, lane, load(q, lane) * load(gradient, lane) / splat(q, total))
        weight = np.float32(weights[row])
        for entry in range(first, end):
            at = np.uint32(features[entry]) * size
            _add_scaled(q, 0, weight * counts[entry] / _probability(q, table, at), sums, at, size)
