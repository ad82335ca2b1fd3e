"""A metric in which the clusters are round: Gustafson and Kessel's, shared by all clusters."""

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.families.memberships import fuzzy_memberships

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
