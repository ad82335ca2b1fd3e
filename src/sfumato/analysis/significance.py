"""Weighted shares and means of groups, and whether two of them differ by more than chance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, stdtr
from scipy.stats import hypergeom

from sfumato.analysis.profiles import ratio
from sfumato.arrays import Array

LEVEL = 0.05
LEAST_BASE = 30  # effective rows
_LEAST_EXPECTED = 5  # in each cell of a 2 x 2 table, for the normal approximation
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Moments:
    """`sums[a, b]` adds up x**a * weight**b over the rows that have an x; (3, 3, ..., groups)."""

    sums: Array

    @classmethod
    def of_shares(cls, part: Array, whole: Array) -> "Moments":
        """Each holds rows, weights and squared weights along its first axis."""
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
        """The sample's standard deviation, with the effective base for n in n / (n - 1)."""
        n = self.effective
        return np.sqrt(self._variance * ratio(n, n - 1 - _ROUNDING * (n < 1.5)))

    @cached_property
    def tested_base(self) -> Array:
        """The effective base holds if weights have nothing to do with x. Where the heavy rows
        are the unusual ones, the error is larger, and all bases shrink by that design effect."""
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
    """Kish's, from rows, weights and squared weights along the first axis."""
    return np.nan_to_num(ratio(sizes[1] ** 2, sizes[2]))


def is_small(effective: Array) -> Array:
    return effective < LEAST_BASE * (1 - _ROUNDING)


def compare_shares(share: Array, n: Array, other: Array, m: Array) -> Array:
    """Two-sided p: the pooled z test, or twice Fisher's smaller tail where a cell is thin."""
    pooled = ((share * n + other * m) / (n + m)).clip(0, 1)
    error = np.sqrt(pooled * (1 - pooled) * (1 / n + 1 / m))
    p = 2 * ndtr(-np.nan_to_num(ratio(abs(share - other), error)))
    is_thin = np.minimum(pooled, 1 - pooled) * np.minimum(n, m) < _LEAST_EXPECTED
    if is_thin.any():
        n, m = n[is_thin].round(), m[is_thin].round()
        own, others = (share[is_thin] * n).round(), (other[is_thin] * m).round()
        tails = hypergeom.cdf([own, others], n + m, own + others, [n, m])
        p[is_thin] = np.fmin(2 * tails.min(axis=0), 1)
    return p


def compare_means(
    mean: Array, deviation: Array, n: Array, other: Array, other_deviation: Array, m: Array
) -> Array:
    """Two-sided p: the larger of Welch's and Student's. The first is too bold where x is skewed,
    since a small group that misses the long tail looks precise; the second where spreads differ."""
    gap, own, others = abs(mean - other), deviation**2 / n, other_deviation**2 / m
    part = ratio(own, own + others)
    freedom = ratio(np.ones_like(part), ratio(part**2, n - 1) + ratio((1 - part) ** 2, m - 1))
    welch = stdtr(freedom, -ratio(gap, np.sqrt(own + others)))
    pooled = ratio((n - 1) * deviation**2 + (m - 1) * other_deviation**2, n + m - 2)
    student = stdtr(n + m - 2, -ratio(gap, np.sqrt(pooled * (1 / n + 1 / m))))
    is_equal = np.isclose(mean, other, 1e-9, 0)
    return np.where(own + others == 0, is_equal, 2 * np.maximum(welch, student))


def holm(p: Array) -> Array:
    """Holm's adjusted p over all entries. NaN stands for a test that was not made."""
    order = np.argsort(p, axis=None)[: np.count_nonzero(p == p)]
    adjusted = np.full(p.shape, np.nan)
    adjusted.flat[order] = np.maximum.accumulate(p.flat[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
