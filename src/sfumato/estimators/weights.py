"""Whether weights count rows or come from sampling, and the sample size that follows."""

from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array, namespace
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, Statistics

_SMALL_WEIGHT = 10  # integer sampling weights are larger than this
_FEW_ROWS = 32  # a weighted table this short is a frequency table, not a survey


def weight_marks(weights: Any) -> Any:
    """(3, rows): whether each weight is positive, is not whole, and is positive but small."""
    marks = [weights > 0, weights % 1 > 0, (weights > 0) & (weights < _SMALL_WEIGHT)]
    return namespace(weights).stack(marks)


def are_frequency_weights(n_marked: Array) -> bool:
    """Whether weights are frequency weights and not sampling weights, from `weight_marks`' sums.

    Both may be integers, so integers count as frequencies only if some are small or rows are few.
    """
    n_rows, n_fractions, n_small = n_marked
    return bool(not n_fractions and (n_small or n_rows <= _FEW_ROWS))


class SampleSize(NamedTuple):
    """The weights of the rows that have an answer."""

    total: float
    squares: float
    n_marked: Array  # the sums of `weight_marks`
    weight_type: str  # "frequency" or "sampling"

    @classmethod
    def of(cls, data: Data, weight_type: str) -> "SampleSize":
        """With `weight_type="auto"`, whole weights are frequencies."""
        total, squares, n_marked = data.total(_weight_sums)
        if weight_type == "auto":
            weight_type = "sampling" if n_marked[1] else "frequency"
        return cls(float(total), float(squares), n_marked, weight_type)

    @property
    def n_rows(self) -> int:
        """The rows of positive weight, each counted once."""
        return int(self.n_marked[0])

    @property
    def n(self) -> float:
        """The sum of frequency weights, or Kish's effective size of sampling weights."""
        return self.total if self.weight_type == "frequency" else self.total**2 / self.squares

    @property
    def scale(self) -> float:
        """The factor that makes the weights add up to `n`."""
        return self.n / self.total


def _weight_sums(rows: Matrix) -> Statistics:
    weights = rows.asarray(np.ones(rows.n_rows)) if rows.weights is None else rows.weights
    xp = namespace(weights)
    weights = xp.asarray(weights if rows.blank is None else weights * ~rows.blank, dtype=xp.float64)
    return weights.sum(), (weights * weights).sum(), weight_marks(weights).sum(axis=1)
