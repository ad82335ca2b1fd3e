"""A Monte Carlo test: statistics of the table against those of tables drawn from a null model."""

from collections.abc import Callable

import numpy as np
from scipy.special import stdtr

from sfumato.arrays import Array

SIGNIFICANCE_LEVEL = 0.01  # low, since three null models are tested
_CLEAR_P_VALUE = 0.001  # ends the draws early; lower, since each round is another chance
_DRAWS = 4, 4, 8, 16  # null tables in each round; only a close call needs them all
_HOPELESS_SCORE = 2.0  # standard errors, which further draws would seldom make significant


def monte_carlo_p_value(
    observed: Array, draw: Callable[[int], Array], inflation: float = 1.0
) -> float:
    """The chance that a null table has any statistic as high as the `observed` (statistics,).

    `draw(n)` gives the statistics (n, statistics) of n null tables. Counting those that exceed the
    observed ones would take hundreds of tables, so the tail is that of Student's prediction
    interval, with Bonferroni's correction. `inflation` multiplies the standard deviations.
    The draws stop once it is clear on which side of the level the p-value is.
    """
    null = np.empty((0, len(observed)))
    for n_draws in _DRAWS:
        null = np.vstack([null, draw(n_draws)])
        errors = inflation * null.std(axis=0, ddof=1) * np.sqrt(1 + 1 / len(null)) + 1e-30
        t_score = np.max((observed - null.mean(axis=0)) / errors)
        p_value = min(len(observed) * float(stdtr(len(null) - 1, -t_score)), 1.0)
        if p_value < _CLEAR_P_VALUE or t_score < _HOPELESS_SCORE:
            break
    return p_value
