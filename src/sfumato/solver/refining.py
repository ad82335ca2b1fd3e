"""Estimate again, from all rows, the axes along which the clusters lie apart.

In a wide table, axes from a sample carry its noise. The clusters' means over all rows carry less.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, Statistics
from sfumato.model import Model
from sfumato.solver.partition import partition
from sfumato.spaces.low_rank import LowRankMap


def refined(embedding: LowRankMap, model: Model, data: Data, sample: Matrix) -> LowRankMap:
    """One pass over `data`. The map keeps its geometry on `sample`, so `model` still fits it.

    `sample` has been through the map's `before` already, and `model` has no embedding.
    """
    space, axes = embedding.space, embedding.axes
    sums, mass = data.total(partial(_cluster_sums, embedding, model))
    means = space.centre_sums(sums, mass) / np.maximum(mass, 1e-30)[:, None]
    if sample.holds_counts(space.features):  # a common term varies more, so its mean says less
        means /= space.features.variance + space.features.variance.mean() + 1e-30
    apart, within = _split(model.prototypes)
    candidates = np.vstack([means * space.weights, within @ axes], dtype=axes.dtype)
    old, new = (space.project(sample, part).astype(np.float64) for part in (axes, candidates))
    sizes = np.maximum(np.linalg.norm(new, axis=1), 1e-30)[:, None]
    mixing = np.linalg.lstsq((new / sizes).T, (apart @ old).T, rcond=1e-4)[0] / sizes
    better = apart.T @ mixing.T @ candidates + within.T @ within @ axes
    return replace(embedding, axes=better.astype(axes.dtype))


def _cluster_sums(embedding: LowRankMap, model: Model, rows: Matrix) -> Statistics:
    inner = rows if embedding.before is None else embedding.before(rows)
    placed = embedding.after(inner)
    pulls = partition(model.distances(placed)[None], model.rule.m, raised=True)[0][0]
    if placed.weights is not None:
        pulls *= placed.weights
    return inner.sums(pulls), pulls.sum(axis=1)


def _split(prototypes: Array) -> tuple[Array, Array]:
    """Orthonormal directions along which the prototypes differ, and all the others."""
    directions = np.linalg.svd(prototypes - prototypes.mean(axis=0))[2]
    return directions[: len(prototypes) - 1], directions[len(prototypes) - 1 :]
