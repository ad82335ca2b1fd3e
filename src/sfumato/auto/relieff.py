"""ReliefF: how much more a column differs between neighbours across classes than within them."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array, spans, starts_of
from sfumato.auto.differences import differences_of
from sfumato.blocks.features import Features
from sfumato.blocks.lanes import LANES
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import add_statistics
from sfumato.engines.threads import parallel_map
from sfumato.transforms.neighbours import nearest

_DISTANCES_AT_A_TIME = 2**19


class Relevance(NamedTuple):
    score: Array  # (columns,) mean miss difference less mean hit difference
    error: Array  # (columns,) its standard error over the query rows


def relieff(
    features: Features,
    rows: Matrix,
    labels: Array,
    n_neighbors: int = 10,
    queries: Array | None = None,
) -> Relevance:
    """Score each column against integer `labels`, from the rows `queries` (all by default).

    All rows are candidate neighbours, so the time is proportional to queries x rows x columns.
    Sample weights set the class priors and each query's share.
    """
    _, classes = np.unique(labels, return_inverse=True)
    order = np.argsort(classes, kind="stable")
    queries = np.arange(len(order)) if queries is None else np.sort(np.argsort(order)[queries])
    classes, weights = classes[order], rows.row_weights[order]
    starts, priors = starts_of(np.bincount(classes)), np.bincount(classes, weights) / weights.sum()
    differences = differences_of(features, rows.take(order))
    if len(queries) == len(order):
        differences = differences.for_every_row()

    def moments(batch: slice) -> tuple[Array, Array]:
        own = queries[batch]
        distances = differences.distances(own)
        distances[np.arange(len(own)), own] = np.inf
        found = [
            nearest(distances, min(n_neighbors, stop - start), start, stop)
            for start, stop in pairwise(starts)
        ]
        shares = []
        for label, (_, least) in enumerate(found):
            real = np.isfinite(least)
            as_miss = priors[label] / np.maximum(1 - priors[classes[own]], 1e-300)
            share = np.where(classes[own] == label, -1, as_miss) / np.maximum(real.sum(axis=1), 1)
            shares.append(real * share[:, None])
        neighbours = np.hstack([positions for positions, _ in found])
        return differences.moments(own, neighbours, np.hstack(shares), weights[own])

    longest = max(len(order), features.n_columns // 16)
    size = LANES * int(np.clip(_DISTANCES_AT_A_TIME // (LANES * longest), 1, 4))
    total, squares = add_statistics(parallel_map(moments, spans(len(queries), size)))
    mass = weights[queries].sum()
    score, n_effective = total / mass, mass**2 / np.square(weights[queries]).sum()
    return Relevance(score, np.sqrt(np.maximum(squares / mass - score**2, 0) / n_effective))


def literal_weights(score: Array) -> Array:
    """The paper's rule: clip at 0 and normalise. Equal weights if no column helps."""
    clipped = np.maximum(score, 0)
    return clipped / clipped.sum() if clipped.any() else np.full(len(score), 1 / len(score))
