"""How far a model's evidence is to be believed, judged by other fits that are about as good.

Where the model describes the data, every view leads to one fit, and its posterior stands. Real
clusters seldom follow a model, and then the posterior is near 1 for rows that an equally good fit
puts elsewhere.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.families.memberships import posterior
from sfumato.families.mixture import Mixture
from sfumato.search.overlap import are_all_used

_TEMPERATURES = 2 ** np.arange(0, 4.1, 0.5)
_MOST_ROWS = 1500


def tempered(family: Mixture, rows: Matrix, rivals: Array) -> Mixture:
    """At the temperature that best predicts the probabilities `rivals` (fits, clusters, rows)."""
    rows, rivals = rows.take(slice(_MOST_ROWS)), rivals[..., :_MOST_ROWS]
    (misfits,), surprise = family.misfits(rows), -2 * np.log(family.shares[0, :, None])
    own = posterior(misfits + surprise)[0]
    target = np.mean([_aligned(rival, own) for rival in rivals], axis=0)
    best, least = 1.0, np.inf
    for temperature in _TEMPERATURES.tolist():
        softer = posterior(misfits / temperature + surprise)[0]
        error = np.square(softer - target).sum(axis=0) @ rows.row_weights
        if error < least and are_all_used(softer):  # or the largest cluster would take the rest
            best, least = temperature, error
    return replace(family, temperature=best)


def _aligned(rival: Array, own: Array) -> Array:
    return rival[linear_sum_assignment(own @ rival.T, maximize=True)[1]]
