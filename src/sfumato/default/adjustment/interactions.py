"""Effects that differ between clusters, as those of a sequencing protocol do between cell types.

They would split each type by batch, even after the common effects are gone. But they could also
join two types that no batch has both of. So they are fitted only if the batches do not mix without
them, and only where they are small beside the distance to the next cluster.
"""

from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.default.adjustment.regression import Regression, Solution, penalised
from sfumato.optimize.ward import distances_between

# A cluster is mixed if its covariates have this share of their overall variance, as it has with a
# tenth of its rows from the second of two batches. Common effects suffice if it holds for this
# share of the rows, which leaves room for a type of its own in each batch.
_MIXED_VARIANCE, _MIXED_ROWS = 0.3, 0.4
_MAX_GAP = 0.75  # between a cluster's batches, over the distance to the next cluster
_PRIOR_ROWS = 5.0  # so that a few stray rows of a batch give a cluster no effect


class Interactions(NamedTuple):
    solution: Solution
    has_own: Array  # (clusters,) whether each has effects of its own
    squares: float  # of the residuals that are then left


def find_interactions(regression: Regression, path: list[Solution]) -> Interactions | None:
    """The solution on the `path` that fits best with such effects, or None if none are needed."""
    if len(path) < 2 or _mixed_share(regression, path[-1]) >= _MIXED_ROWS:
        return None
    best = min(
        (_with_own_effects(regression, solution) for solution in path[1:]),
        key=lambda fit: penalised(fit.squares, len(fit.has_own)),
    )
    return best if best.has_own.any() else None


def cluster_effects(terms: Array, residuals: Array, weights: Array) -> tuple[Array, Array]:
    """A ridge regression in one cluster. Returns its effects, and its terms less their means."""
    centred = terms - weights @ terms / (weights.sum() + 1e-30)
    weighted = centred.T * weights
    gram = weighted @ centred + _PRIOR_ROWS * np.eye(len(weighted))
    return np.linalg.solve(gram, weighted @ residuals), centred


def _mixed_share(regression: Regression, solution: Solution) -> float:
    terms = regression.terms
    least = _MIXED_VARIANCE * terms.var(axis=0).sum()
    clusters = (terms[solution.labels == cluster] for cluster in np.unique(solution.labels))
    return sum(len(rows) for rows in clusters if rows.var(axis=0).sum() >= least) / len(terms)


def _with_own_effects(regression: Regression, solution: Solution) -> Interactions:
    centres, squares = solution.centres, solution.squares
    residuals = regression.residuals(solution.effects) - centres[solution.labels]
    apart = distances_between(centres, centres, np.ones(centres.shape[1]))
    np.fill_diagonal(apart, np.inf)
    has_own = np.zeros(len(centres), bool)
    for cluster in np.unique(solution.labels):
        rows = solution.labels == cluster
        weights = regression.weights[rows]
        effects, terms = cluster_effects(regression.terms[rows], residuals[rows], weights)
        explained = float(weights @ ((terms @ effects) * residuals[rows]).sum(axis=1))
        # For two batches, this is the squared distance between their means.
        gap = 2 * explained / (weights @ np.square(terms).sum(axis=1) + 1e-30)
        has_own[cluster] = 0 < gap < _MAX_GAP**2 * apart[cluster].min()
        squares -= explained * bool(has_own[cluster])
    return Interactions(solution, has_own, squares)
