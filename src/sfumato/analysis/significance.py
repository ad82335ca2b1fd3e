"""Weighted shares and means of groups, and whether two of them differ by more than chance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln, ndtr, stdtr

from sfumato.analysis.profiles import ratio
from sfumato.arrays import Array

LEVEL = 0.05  # the significance level, alpha
LEAST_BASE = 30  # the smallest effective sample size that is tested
_MIN_EXPECTED_COUNT = 5  # in each cell of a 2 x 2 table, for the normal approximation
_MAX_EXACT_COUNT = 64  # a count that is expected to be under 5 gets this far with p < 1e-40
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Moments:
    """Weighted moments of a variable x in each group, over the rows in which it is not missing."""

    sums: Array  # (3, 3, ..., groups); `sums[a, b]` is the sum of x**a * weight**b

    @classmethod
    def of_shares(cls, part: Array, whole: Array) -> "Moments":
        """For a 0/1 variable, from (rows, weights, squared weights) where it is 1, and in all."""
        return cls(np.stack(np.broadcast_arrays(whole, part, part)))

    @property
    def rows(self) -> Array:
        return self.sums[0, 0]

    @property
    def weight(self) -> Array:
        return self.sums[0, 1]

    @cached_property
    def effective(self) -> Array:
        return effective_base(self.sums[0])

    @cached_property
    def mean(self) -> Array:
        return ratio(self.sums[1, 1], self.weight)

    @cached_property
    def deviation(self) -> Array:
        """The standard deviation, with Bessel's correction for the effective sample size."""
        n = self.effective
        return np.sqrt(self._variance * ratio(n, n - 1 - _ROUNDING * (n < 1.5)))

    @cached_property
    def tested_base(self) -> Array:
        """The effective sample size for tests, divided by any further design effect.

        Kish's size assumes that the weights are unrelated to x. If heavy rows have unusual values,
        the standard error is larger than that.
        """
        ones, first, second = self.sums[:, 2]
        actual = np.nansum(second - 2 * self.mean * first + self.mean**2 * ones, -1, keepdims=True)
        assumed = np.nansum(self._variance * ones, -1, keepdims=True)
        return self.effective / np.fmax(ratio(actual, assumed), 1)

    @cached_property
    def _variance(self) -> Array:
        squares = ratio(self.sums[2, 1], self.weight)
        variance = squares - self.mean**2
        return np.where(variance < _ROUNDING * squares, 0, variance)


def effective_base(sizes: Array) -> Array:
    """Kish's effective sample size, from rows, weights and squared weights on the first axis."""
    return np.where(sizes[2] == 0, 0, ratio(sizes[1] ** 2, sizes[2]))


def is_small(effective: Array) -> Array:
    """Whether an effective sample size is too small to test."""
    return effective < LEAST_BASE * (1 - _ROUNDING)


def compare_shares(share: Array, n: Array, other: Array, m: Array) -> Array:
    """The two-sided p-value for two shares, in samples of the sizes `n` and `m`.

    It is the pooled z test's, or twice the smaller tail of Fisher's exact test where an expected
    count is small.
    """
    pooled = ((share * n + other * m) / (n + m)).clip(0, 1)
    error = np.sqrt(pooled * (1 - pooled) * (1 / n + 1 / m))
    p = 2 * ndtr(-np.nan_to_num(ratio(abs(share - other), error)))
    is_exact = np.minimum(pooled, 1 - pooled) * np.minimum(n, m) < _MIN_EXPECTED_COUNT
    if is_exact.any():
        n, m = n[is_exact].round(), m[is_exact].round()
        count, other_count = (share[is_exact] * n).round(), (other[is_exact] * m).round()
        p[is_exact] = np.fmin(2 * _smaller_tail(count, n, other_count, m), 1)
    return p


def _smaller_tail(count: Array, n: Array, other: Array, m: Array) -> Array:
    """The smaller tail of the hypergeometric distribution, at `count` of `n` and `other` of `m`.

    scipy.stats has it, but takes longer to import than a small table takes to cluster.
    """

    def log_choose(total: Array, part: Array) -> Array:
        return gammaln(total + 1) - gammaln(part + 1) - gammaln(total - part + 1)

    # The sum runs over the cell that is expected to be smallest, which has few likely values.
    is_common = 2 * (count + other) > n + m
    count, other = np.where(is_common, [n - count, m - other], [count, other])
    count, n, other, m = np.where(n > m, [other, m, count, n], [count, n, other, m])
    values, both = np.arange(_MAX_EXACT_COUNT)[:, None], count + other
    with np.errstate(invalid="ignore"):
        mass = np.exp(
            log_choose(n, values) + log_choose(m, both - values) - log_choose(n + m, both)
        )
    mass = np.where((values <= np.minimum(n, both)) & (both - values <= m), mass, 0)
    return np.minimum((mass * (values <= count)).sum(0), (mass * (values >= count)).sum(0))


def compare_means(
    mean: Array, deviation: Array, n: Array, other: Array, other_deviation: Array, m: Array
) -> Array:
    """The two-sided p-value for two means: the larger of Welch's and Student's.

    Welch's test is too liberal if x is skewed, since a small group that misses the long tail looks
    precise. Student's is too liberal if the variances differ.
    """
    difference = abs(mean - other)
    variance = deviation**2 / n + other_deviation**2 / m  # of the difference
    part = ratio(deviation**2 / n, variance)
    df = ratio(np.ones_like(part), ratio(part**2, n - 1) + ratio((1 - part) ** 2, m - 1))
    welch = stdtr(df, -ratio(difference, np.sqrt(variance)))
    pooled = ratio((n - 1) * deviation**2 + (m - 1) * other_deviation**2, n + m - 2)
    student = stdtr(n + m - 2, -ratio(difference, np.sqrt(pooled * (1 / n + 1 / m))))
    is_equal = np.isclose(mean, other, 1e-9, 0)
    return np.where(variance == 0, is_equal, 2 * np.maximum(welch, student))


def holm(p: Array) -> Array:
    """Holm's adjusted p over all entries. NaN stands for a test that was not made."""
    order = np.argsort(p, axis=None)[: np.count_nonzero(p == p)]
    adjusted = np.full(p.shape, np.nan)
    adjusted.flat[order] = np.maximum.accumulate(p.flat[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
