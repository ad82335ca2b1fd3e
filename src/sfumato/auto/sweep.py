"""The number of clusters, by the silhouette of one sweep from many clusters down to two."""

from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.search.distinct import count_distinct
from sfumato.search.iteration import iterate
from sfumato.search.merging import merge_cheapest
from sfumato.search.seeding import spread_out

MOST_CLUSTERS = 20
_LEAST_ROWS_EACH = 5
_CRISP_M = 1.02  # no prototypes coincide, whatever the rank
_STEPS, _TOL = 4, 1e-2


class Sweep(NamedTuple):
    scores: dict[int, float]  # by number of clusters; higher is better
    labels: Array  # (rows,) at the best

    @property
    def n_clusters(self) -> int:
        return max(self.scores, key=self.scores.__getitem__)


def sweep(rows: Matrix, rng: np.random.Generator) -> Sweep:
    """Score each number of clusters for dense `rows`.

    It starts with twice the most clusters, and merges the cheapest pair at each stage. That leaves
    few poor optima, at the cost of about one search.
    """
    data, space = LocalData.of(rows), Euclidean.plain(rows.width)
    most = int(np.clip(rows.n_rows // _LEAST_ROWS_EACH, 2, MOST_CLUSTERS))
    n_start = count_distinct(data, 2 * most)
    if n_start < 2:
        return Sweep({1: 0.0}, np.zeros(rows.n_rows, int))
    crisp = Fuzzy(space, m=_CRISP_M)
    (prototypes,) = spread_out(crisp, rows, 1, n_start, rng)
    scores, labels = {}, {}
    mass = np.ones(n_start)
    for n_clusters in range(n_start, 1, -1):
        if n_clusters <= most or n_clusters == n_start:
            found = iterate(data, crisp.at(prototypes[None]), _STEPS, _TOL)
            prototypes, mass = found.family.prototypes[0], found.mass[0]
        if n_clusters <= most:
            distances = np.maximum(space.distances(rows, prototypes), 0)
            labels[n_clusters] = distances.argmin(axis=0)
            scores[n_clusters] = _silhouette(distances, labels[n_clusters], mass, rows)
        freed = merge_cheapest(prototypes, mass, space.weights)
        prototypes, mass = np.delete(prototypes, freed, axis=0), np.delete(mass, freed)
    result = Sweep(dict(sorted(scores.items())), labels[2])
    return result._replace(labels=labels[result.n_clusters])


def _silhouette(distances: Array, labels: Array, mass: Array, rows: Matrix) -> float:
    """The mean of 1 - a / b, with a and b the distances to the nearest two prototypes.

    A row draws its own prototype towards itself, which would favour tiny clusters. So a is taken
    as if the row had been left out, and a row that is alone scores 0.
    """
    own = labels, np.arange(rows.n_rows)
    others = mass[labels] - rows.row_weights
    near = np.sqrt(distances[own]) * mass[labels] / np.maximum(others, 0.5)
    distances[own] = np.inf
    far = np.sqrt(distances.min(axis=0))
    widths = (far - near) / np.maximum(np.maximum(far, near), 1e-30)
    return float(np.average(widths * (others > 0.5), weights=rows.row_weights))
