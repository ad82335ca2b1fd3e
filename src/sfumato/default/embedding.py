"""Two improvements to the principal axes, once there are clusters to go by.

Whitening by the pooled within-cluster covariance makes the clusters spherical. It is the metric of
Gustafson and Kessel, but shared by all clusters. Refinement estimates the directions between the
clusters again from all rows, since in a wide table the axes of a sample are noisy.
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

_WHITENING_MAX_ITER = 12
_WHITENING_TOL = 1e-3  # relative change in the responsibilities
_COVARIANCE_RIDGE = 0.1  # times the mean within-cluster variance, added in every direction


def whitening_matrix(
    rows: Matrix, membership: Array, m: float, floor: Array
) -> tuple[Array, Array]:
    """The matrix (rank, rank) that whitens the pooled within-cluster covariance.

    The matrix and the fuzzy memberships (clusters, rows) are updated in turn, and the final
    memberships to the power `m` are returned too. `floor` (rank, rank) is added to the covariance:
    without it, a split on one discrete column would look infinitely sharp.
    """
    points, space = rows.values, Euclidean.plain(rows.width)
    resp, identity = membership**m, np.eye(rows.width)
    for _ in range(_WHITENING_MAX_ITER):
        weighted = (resp * rows.row_weights).astype(points.dtype)
        mass = np.maximum(weighted.sum(axis=1, dtype=np.float64), 1e-30)
        means = (weighted @ points) / mass[:, None]
        total = ((points.T * weighted.sum(axis=0)) @ points).astype(np.float64) / mass.sum()
        within = total - (means.T * mass) @ means / mass.sum()
        # In clusters of identical rows, `within` is only rounding error.
        ridge = max(_COVARIANCE_RIDGE * np.trace(within), 1e-4 * np.trace(total), 1e-30)
        matrix = np.linalg.inv(np.linalg.cholesky(within + floor + ridge / rows.width * identity))
        whitened = rows.with_values(points @ matrix.T.astype(points.dtype))
        distances = space.distances(whitened, (means @ matrix.T).astype(points.dtype))
        previous, resp = resp, fuzzy_memberships(distances[None], m, raised=True)[0][0]
        if np.abs(resp - previous).sum() < _WHITENING_TOL * resp.sum():
            break
    return matrix, resp


def refine_axes(
    transforms: Transforms, projection: Projection, family: Family, data: Data, rows: Matrix
) -> Projection:
    """Rebuild the between-cluster axes from the cluster means of `data`, in one pass.

    The new axes are the least-squares fit to the old coordinates of the sample's `rows`, so the
    prototypes of `family` stay valid. `transforms` are those that precede the projection.
    """
    space, axes = projection.space, projection.axes
    sums, mass = data.total(partial(_cluster_sums, (*transforms, projection), family))
    means = space.centre_sums(sums, mass) / np.maximum(mass, 1e-30)[:, None]
    if rows.holds_counts(space.features):  # a common term varies more, so its mean says less
        means /= space.features.variance + space.features.variance.mean() + 1e-30
    between, within = _between_and_within(family.prototypes[0])
    basis = np.vstack([means * space.weights, within @ axes], dtype=axes.dtype)
    old, new = (space.project(rows, part).astype(np.float64) for part in (axes, basis))
    norms = np.maximum(np.linalg.norm(new, axis=1), 1e-30)[:, None]
    coefficients = np.linalg.lstsq((new / norms).T, (between @ old).T, rcond=1e-4)[0] / norms
    refined = between.T @ coefficients.T @ basis + within.T @ within @ axes
    return replace(projection, axes=refined.astype(axes.dtype))


def _cluster_sums(transforms: Transforms, family: Family, rows: Matrix) -> Statistics:
    """Each cluster's sum of the rows before the last transform, and its total weight."""
    unprojected = transformed(transforms[:-1], rows)
    projected = transforms[-1](unprojected)
    (resp,), _ = family.e_step(projected)
    if projected.weights is not None:
        resp *= projected.weights
    return unprojected.sums(resp), resp.sum(axis=1)


def _between_and_within(prototypes: Array) -> tuple[Array, Array]:
    """Orthonormal bases of the span of the prototypes' differences, and of its complement."""
    directions = np.linalg.svd(prototypes - prototypes.mean(axis=0))[2]
    return directions[: len(prototypes) - 1], directions[len(prototypes) - 1 :]
