"""Whether weights count repeated rows, as in a frequency table, or weigh people, as in a survey.

Both may be whole. But a survey's whole weights say how many each person stands for, which is never
just a few, and no survey is as short as a table of counts can be.
"""

import numpy as np

from sfumato.arrays import Array

_FEW_REPEATS, _FEW_ROWS = 10, 32


def weight_marks(weights: Array) -> Array:
    """(3, rows): whether each has a weight, whether it is a fraction, and whether it is small."""
    return np.array([weights > 0, weights % 1 > 0, (weights > 0) & (weights < _FEW_REPEATS)])


def are_repeats(n_marked: Array) -> bool:
    """From the sums of `weight_marks`."""
    n_rows, n_fractions, n_small = n_marked
    return bool(not n_fractions and (n_small or n_rows <= _FEW_ROWS))
