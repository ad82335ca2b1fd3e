"""Estimate again, from all rows, the axes along which the clusters lie apart.

In a wide table, axes from a sample carry its noise. The clusters' means over all rows carry less.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, Statistics
from sfumato.families.family import Family
from sfumato.transforms.projection import Projection
from sfumato.transforms.transform import Transforms, transformed


def refined(
    before: Transforms, projection: Projection, family: Family, data: Data, rows: Matrix
) -> Projection:
    """One pass over `data`. The geometry on the sample's `rows` is kept, so `family` still fits."""
    space, axes = projection.space, projection.axes
    sums, mass = data.total(partial(_cluster_sums, (*before, projection), family))
    means = space.centre_sums(sums, mass) / np.maximum(mass, 1e-30)[:, None]
    if rows.holds_counts(space.features):  # a common term varies more, so its mean says less
        means /= space.features.variance + space.features.variance.mean() + 1e-30
    apart, within = _split(family.prototypes[0])
    candidates = np.vstack([means * space.weights, within @ axes], dtype=axes.dtype)
    old, new = (space.project(rows, part).astype(np.float64) for part in (axes, candidates))
    sizes = np.maximum(np.linalg.norm(new, axis=1), 1e-30)[:, None]
    mixing = np.linalg.lstsq((new / sizes).T, (apart @ old).T, rcond=1e-4)[0] / sizes
    better = apart.T @ mixing.T @ candidates + within.T @ within @ axes
    return replace(projection, axes=better.astype(axes.dtype))


def _cluster_sums(transforms: Transforms, family: Family, rows: Matrix) -> Statistics:
    inner = transformed(transforms[:-1], rows)
    placed = transforms[-1](inner)
    (pulls,), _ = family.pulls(placed)
    if placed.weights is not None:
        pulls *= placed.weights
    return inner.sums(pulls), pulls.sum(axis=1)


def _split(prototypes: Array) -> tuple[Array, Array]:
    """Orthonormal directions along which the prototypes differ, and all the others."""
    directions = np.linalg.svd(prototypes - prototypes.mean(axis=0))[2]
    return directions[: len(prototypes) - 1], directions[len(prototypes) - 1 :]
