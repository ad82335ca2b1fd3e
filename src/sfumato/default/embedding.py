"""A metric in which the clusters are round: Gustafson and Kessel's, shared by all clusters.

Estimate again, from all rows, the axes along which the clusters lie apart.

In a wide table, axes from a sample carry its noise. The clusters' means over all rows carry less.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, Statistics
from sfumato.families.base import Family
from sfumato.families.memberships import fuzzy_memberships
from sfumato.transforms.base import Transforms, transformed
from sfumato.transforms.projection import Projection

_ROUNDS, _SETTLED = 12, 1e-3  # the share of the pulls that moves in a round
_SHRINKAGE = 0.1  # of the mean spread, added in every direction


def whitening(rows: Matrix, membership: Array, m: float, floor: Array) -> tuple[Array, Array]:
    """The matrix (rank, rank) that makes the spread within clusters equal in all directions, and
    the rows' pulls on those clusters.

    Memberships (clusters, rows) and the metric are improved in turn. `floor` (rank, rank) is
    added to the spread: without it, a split by one discrete column would look infinitely sharp.
    """
    points, space = rows.values, Euclidean.plain(rows.width)
    raised, identity = membership**m, np.eye(rows.width)
    for _ in range(_ROUNDS):
        pulls = (raised * rows.row_weights).astype(points.dtype)
        mass = np.maximum(pulls.sum(axis=1, dtype=np.float64), 1e-30)
        prototypes = (pulls @ points) / mass[:, None]
        total = ((points.T * pulls.sum(axis=0)) @ points).astype(np.float64) / mass.sum()
        spread = total - (prototypes.T * mass) @ prototypes / mass.sum()
        # Clusters of identical rows have no spread but rounding error.
        least = max(_SHRINKAGE * np.trace(spread), 1e-4 * np.trace(total), 1e-30) / rows.width
        matrix = np.linalg.inv(np.linalg.cholesky(spread + floor + least * identity))
        whitened = rows.with_values(points @ matrix.T.astype(points.dtype))
        distances = space.distances(whitened, (prototypes @ matrix.T).astype(points.dtype))
        before, raised = raised, fuzzy_memberships(distances[None], m, raised=True)[0][0]
        if np.abs(raised - before).sum() < _SETTLED * raised.sum():
            break
    return matrix, raised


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
    (pulls,), _ = family.e_step(placed)
    if placed.weights is not None:
        pulls *= placed.weights
    return inner.sums(pulls), pulls.sum(axis=1)


def _split(prototypes: Array) -> tuple[Array, Array]:
    """Orthonormal directions along which the prototypes differ, and all the others."""
    directions = np.linalg.svd(prototypes - prototypes.mean(axis=0))[2]
    return directions[: len(prototypes) - 1], directions[len(prototypes) - 1 :]
