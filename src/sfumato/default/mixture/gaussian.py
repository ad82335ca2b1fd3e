"""Gaussian mixtures of the projected rows, and the quick clusterings that initialise them."""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.gaussian import FullGaussian, SphericalGaussian
from sfumato.families.mixture import Mixture
from sfumato.optimize.em import EMResult, F, run_em
from sfumato.optimize.initialization import from_responsibilities
from sfumato.optimize.ward import split_and_merge
from sfumato.transforms.neighbours import neighbour_graph, smooth_over_graph
from sfumato.transforms.projection import Projection, unit_rows

PILOT_M = 1.1
_MAX_PILOT_SOFTNESS = 5.0  # (m - 1) x rank, from which fuzzy clusters begin to merge
_NEIGHBOURS_RANGE = 4, 15
_DIFFUSION_STEPS = 10

# EM stops early: more steps would follow details that no initialisation suggested.
_EM_MAX_ITER = 30
_EM_TOL = 1e-3

# Clusters are well separated if the mean top probability stays high at a raised temperature.
_MIN_CONFIDENCE = 0.995
_MIN_CLUSTER_CONFIDENCE = 0.97  # the halves of a cluster that was cut in two stay far below
_TEST_TEMPERATURE = 2.0
_SMALL_SAMPLE_TEST_TEMPERATURE = 8.0  # few rows can be separated by chance
_SMALL_SAMPLE_ROWS_PER_CLUSTER = 60

_MIN_BETWEEN_VARIANCE_KEPT = 0.9  # by full covariances, of what spherical clusters explain
_MAX_COVARIANCE_CELLS = 2**16  # clusters x rank x rank, which is an E-step's work on each row


def pilot_clustering(rows: Matrix, n_clusters: int) -> Array:
    """Memberships (clusters, rows) of dense rows, from a quick and nearly hard fuzzy c-means."""
    m = min(PILOT_M, 1 + _MAX_PILOT_SOFTNESS / rows.width)
    family = Fuzzy(Euclidean.plain(rows.width), m=m)
    return split_and_merge(family, rows, n_clusters).memberships(rows)


def diffusion_clustering(rows: Matrix, n_clusters: int) -> Array:
    """A pilot clustering after each row has been averaged with its neighbours many times.

    Like spectral clustering, it can follow an elongated or uneven cluster.
    """
    n_neighbours = int(np.clip(rows.n_rows // n_clusters // 3, *_NEIGHBOURS_RANGE))
    graph = neighbour_graph(Euclidean.plain(rows.width), rows, 1 + n_neighbours)
    points = smooth_over_graph(graph, rows.values, _DIFFUSION_STEPS)
    points = unit_rows(points - points.mean(axis=0)).astype(rows.dtype)
    return pilot_clustering(rows.with_values(points), n_clusters)


def run_em_from(
    family: F, rows: Matrix, inits: Array, max_iter: int = _EM_MAX_ITER, tol: float = _EM_TOL
) -> EMResult[F]:
    """Run EM from each of the initial responsibilities `inits` (restarts, clusters, rows)."""
    return run_em(LocalData.of(rows), from_responsibilities(family, rows, inits), max_iter, tol)


def harden(membership: Array) -> Array:
    """Nearly one-hot memberships. The small remainder keeps a cluster that wins no row alive."""
    return (membership == membership.max(axis=0)) + 1e-6 * membership


def is_well_separated(mixture: Mixture, rows: Matrix, per_cluster: bool = False) -> bool:
    """Whether hardly any row is in doubt: overall, or with `per_cluster` in every cluster."""
    is_small = rows.n_rows < _SMALL_SAMPLE_ROWS_PER_CLUSTER * mixture.n_clusters
    temperature = _SMALL_SAMPLE_TEST_TEMPERATURE if is_small else _TEST_TEMPERATURE
    membership = replace(mixture, temperature=temperature).memberships(rows)
    weights = rows.row_weights * (1 if rows.answered is None else rows.answered > 0.5)
    threshold = _MIN_CLUSTER_CONFIDENCE if per_cluster else _MIN_CONFIDENCE
    margins = (membership.max(axis=0) - threshold) * weights
    if per_cluster:
        return bool(np.bincount(membership.argmax(axis=0), margins, len(membership)).min() > 0)
    return bool(margins.sum() >= 0)


def spherical_family(fuzzy: Fuzzy, projection: Projection) -> SphericalGaussian:
    """An unfitted spherical mixture in the space of `fuzzy`.

    The noise that missing values add is measured along the directions between the prototypes.
    """
    width = fuzzy.space.features.width
    offsets = fuzzy.prototypes[0] - fuzzy.prototypes[0].mean(axis=0)
    noise = np.sum(offsets @ projection.noise_covariance() * offsets) / max(
        np.sum(offsets**2), 1e-30
    )
    return SphericalGaussian(fuzzy.space, n_axes=width, noise_variance=float(noise))


def full_covariance_family(
    rows: Matrix, n_clusters: int, projection: Projection, floor: Array
) -> FullGaussian | None:
    """An unfitted mixture with a full covariance for each cluster, or None if that is too slow."""
    if n_clusters * rows.width**2 > _MAX_COVARIANCE_CELLS:
        return None
    noise = projection.noise_covariance().astype(float)
    noise += 1e-6 * np.trace(noise) * np.eye(rows.width) + 1e-30
    space = Euclidean.plain(rows.width)
    return FullGaussian(space, noise_covariance=noise, floor=floor, n_rows=rows.n_rows)


def aic_favours_full(
    full: FullGaussian, spherical: SphericalGaussian, rows: Matrix, init: Array
) -> bool:
    """Whether full covariances gain enough likelihood, after one EM step from `init`.

    The penalty is like AIC's, with half a unit of log-likelihood for each covariance parameter.
    """
    spherical_nll, full_nll = (
        run_em_from(family, rows, init[None], 1).objective[0] for family in (spherical, full)
    )
    return bool(spherical_nll - full_nll > len(init) * rows.width * (rows.width + 1) / 4)


def keeps_between_variance(full: Array, spherical: Array, space: Euclidean, table: Matrix) -> bool:
    """Whether the memberships `full` separate the column means about as well as `spherical` do.

    If not, the full covariances have traded differences in mean for differences in variance. On a
    rating scale that is how they model a ceiling effect, and such clusters describe nobody.
    """

    def between_variance(membership: Array) -> float:
        resp = (harden(membership) * table.row_weights).astype(table.dtype)
        squares = np.square(space.combine(table, resp)) @ space.weights
        return float(np.sum(squares / resp.sum(axis=1)))

    return between_variance(full) >= _MIN_BETWEEN_VARIANCE_KEPT * between_variance(spherical)
