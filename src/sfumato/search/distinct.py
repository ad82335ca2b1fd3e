"""Whether a table has enough distinct rows for the clusters asked of it."""

from functools import partial

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.engines.data import Data

_FIRST_LOOK = 64


def count_distinct(data: Data, enough: int) -> int:
    """The number of distinct rows of positive weight, counted no further than `enough`."""
    sample = data.sample(_FIRST_LOOK + 4 * enough, np.random.default_rng(0))
    # Rows that differ have different lengths along a random direction.
    direction = Operand(np.random.default_rng(0).random((1, sample.width), sample.dtype) - 0.5)
    find = partial(_distinct_lengths, direction, enough)
    if len(find(sample)[0]) == enough:
        return enough
    return min(len(_distinct(np.array(data.total(find)[0], sample.dtype))), enough)


def _distinct_lengths(direction: Operand, enough: int, chunk: Matrix) -> tuple[list[float]]:
    lengths = np.array(chunk.dot(direction)[0].tolist(), direction.coefficients.dtype)
    counted = lengths if chunk.weights is None else lengths[np.array(chunk.weights.tolist()) > 0]
    distinct = _distinct(counted)  # spread out, or joining the chunks might merge some
    return (distinct[:: max(len(distinct) // enough, 1)][:enough].tolist(),)


def _distinct(lengths: Array) -> Array:
    """BLAS may round the same row differently in different places, hence the tolerance."""
    lengths = np.sort(lengths)
    if len(lengths) < 2:
        return lengths
    tolerance = 8 * np.finfo(lengths.dtype).eps * (np.abs(lengths[1:]) + np.median(np.abs(lengths)))
    return lengths[np.append(True, np.diff(lengths) > tolerance)]
