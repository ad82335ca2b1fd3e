"""Normal clusters among the projected rows, from several views of them.

The search's clusters are one view. Neighbours give another, which can follow a long or uneven
cluster, and the leading axes alone a third. Each is taken to its likeliest model, and one is kept.
"""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.gaussian import FullGaussian, SphericalGaussian
from sfumato.families.mixture import Mixture
from sfumato.optimize.em import F, Population, run_em
from sfumato.optimize.initialization import from_responsibilities
from sfumato.optimize.ward import split_and_merge
from sfumato.transforms.neighbours import averaged, neighbour_graph
from sfumato.transforms.projection import Projection, unit_rows

STEPS, TOL = 30, 1e-3  # of each view's fit; more would follow details that no view suggested
QUICK_M, _SOFTEST = 1.1, 5.0  # the second is (m - 1) x rank, from which clusters begin to merge
_NEIGHBOURS, _WALK = (4, 15), 10
# Clusters are clear if this sure at that temperature. Few rows can be fitted apart by chance.
_CLEAR, _DOUBT, _DOUBT_OF_FEW, _FEW_EACH = 0.995, 2.0, 8.0, 60
_EACH_CLEAR = 0.97  # the halves of a cloud that was cut stay far below
_AS_FAR_APART = 0.9  # of the variance between round clusters
_MOST_SHAPE_CELLS = 2**16  # clusters x rank x rank, which a pass spends on each row


def pilot_clustering(rows: Matrix, n_clusters: int) -> Array:
    """Memberships (clusters, rows) of dense rows."""
    family = Fuzzy(Euclidean.plain(rows.width), m=min(QUICK_M, 1 + _SOFTEST / rows.width))
    return split_and_merge(family, rows, n_clusters).memberships(rows)


def by_neighbours(rows: Matrix, n_clusters: int) -> Array:
    """Memberships of the rows once each has been averaged with its neighbours many times."""
    count = int(np.clip(rows.n_rows // n_clusters // 3, *_NEIGHBOURS))
    graph = neighbour_graph(Euclidean.plain(rows.width), rows, 1 + count)
    points = averaged(graph, rows.values, _WALK)
    points = unit_rows(points - points.mean(axis=0)).astype(rows.dtype)
    return pilot_clustering(rows.with_values(points), n_clusters)


def run_em_from(
    family: F, rows: Matrix, views: Array, steps: int = 0, tol: float = 0
) -> Population[F]:
    """A member for each of the memberships `views` (members, clusters, rows)."""
    return run_em(
        LocalData.of(rows), from_responsibilities(family, rows, views), steps or STEPS, tol or TOL
    )


def hardened(membership: Array) -> Array:
    """Nearly so: a cluster that wins no row keeps a place."""
    return (membership == membership.max(axis=0)) + 1e-6 * membership


def are_clear(family: Mixture, rows: Matrix, each: bool = False) -> bool:
    """Whether hardly a row is in doubt; with `each`, in any one of the clusters."""
    doubt = _DOUBT if rows.n_rows >= _FEW_EACH * family.n_clusters else _DOUBT_OF_FEW
    membership = replace(family, temperature=doubt).memberships(rows)
    weights = rows.row_weights * (1 if rows.answered is None else rows.answered > 0.5)
    margins = (membership.max(axis=0) - (_EACH_CLEAR if each else _CLEAR)) * weights
    if each:
        return bool(np.bincount(membership.argmax(axis=0), margins, len(membership)).min() > 0)
    return bool(margins.sum() >= 0)


def round_family(fuzzy: Fuzzy, projection: Projection) -> SphericalGaussian:
    """For clusters like those of `fuzzy`, after this projection."""
    width = fuzzy.space.features.width
    apart = fuzzy.prototypes[0] - fuzzy.prototypes[0].mean(axis=0)
    noise = np.sum(apart @ projection.gap_covariance() * apart) / max(np.sum(apart**2), 1e-30)
    return SphericalGaussian(fuzzy.space, n_axes=width, gap_variance=float(noise))


def shaped_family(
    rows: Matrix, n_clusters: int, projection: Projection, floor: Array
) -> FullGaussian | None:
    """None if a pass would be too slow."""
    if n_clusters * rows.width**2 > _MOST_SHAPE_CELLS:
        return None
    noise = projection.gap_covariance().astype(float)
    noise += 1e-6 * np.trace(noise) * np.eye(rows.width) + 1e-30
    space = Euclidean.plain(rows.width)
    return FullGaussian(space, gap_covariance=noise, floor=floor, n_rows=rows.n_rows)


def lie_as_far_apart(shaped: Array, rounded: Array, space: Euclidean, table: Matrix) -> bool:
    """For two memberships of a table's rows. If not, the shapes have traded differences in the
    answers for differences in their spread.

    On a rating scale that is how they take up a ceiling, and such clusters describe nobody.
    """

    def between(membership: Array) -> float:
        members = (hardened(membership) * table.row_weights).astype(table.dtype)
        squares = np.square(space.combine(table, members)) @ space.weights
        return float(np.sum(squares / members.sum(axis=1)))

    return between(shaped) >= _AS_FAR_APART * between(rounded)


def shapes_pay(shaped: FullGaussian, rounded: SphericalGaussian, rows: Matrix, view: Array) -> bool:
    """By Akaike's criterion."""
    first, second = (
        run_em_from(family, rows, view[None], 1).objective[0] for family in (rounded, shaped)
    )
    return bool(first - second > len(view) * rows.width * (rows.width + 1) / 4)
