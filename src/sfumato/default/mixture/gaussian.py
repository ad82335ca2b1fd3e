"""Gaussian mixtures of the embedded rows, and the quick clusterings that initialise them."""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.default.mixture.candidate import Candidate, Start, harden, likeliest, run_em_from
from sfumato.default.sample import ROUNDING, ROWS_PER_CLUSTER
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.gaussian import FullGaussian, SphericalGaussian
from sfumato.families.memberships import nearest_cluster
from sfumato.optimize.ward import split_and_merge
from sfumato.transforms.neighbours import neighbour_graph, smooth_over_graph
from sfumato.transforms.projection import unit_rows

PILOT_M = 1.1  # nearly hard, so that a few steps converge
_MAX_PILOT_SOFTNESS = 5.0  # (m - 1) x rank, from which fuzzy clusters begin to merge
_DIFFUSION_STEPS = 10  # enough to cross a cluster
_DIFFUSION_NEIGHBOURS = 15  # as in UMAP and scanpy; more would bridge neighbouring clusters

# A cluster is well separated if its rows' mean membership stays this high at this temperature.
# That takes about 6 standard deviations between clusters, which no cut through one cloud gives.
MIN_CONFIDENCE = 0.97
_TEST_TEMPERATURE = 4.0

_MIN_BETWEEN_VARIANCE_KEPT = 0.9  # by full covariances, of what spherical clusters explain
_MAX_COVARIANCE_CELLS = 65_536  # clusters x rank x rank, which is an E step's work on each row


def pilot_clustering(rows: Matrix, n_clusters: int) -> Array:
    """Memberships (clusters, rows) of dense rows, from a quick and nearly hard fuzzy c-means."""
    return split_and_merge(pilot_family(rows.width), rows, n_clusters).memberships(rows)


def pilot_family(rank: int) -> Fuzzy:
    return Fuzzy(Euclidean.plain(rank), m=min(PILOT_M, 1 + _MAX_PILOT_SOFTNESS / rank))


def diffusion_clustering(rows: Matrix, n_clusters: int) -> Array:
    """A pilot clustering after each row has been averaged with its neighbours many times.

    Like spectral clustering, it can follow an elongated or uneven cluster.
    """
    n_neighbours = min(rows.n_rows // n_clusters // 2, _DIFFUSION_NEIGHBOURS)
    graph = neighbour_graph(Euclidean.plain(rows.width), rows, 1 + n_neighbours)
    points = smooth_over_graph(graph, rows.values, _DIFFUSION_STEPS)
    points = unit_rows(points - points.mean(axis=0)).astype(rows.dtype)
    return pilot_clustering(rows.with_values(points), n_clusters)


def spherical(start: Start) -> Candidate:
    """A Gaussian mixture with one variance for each cluster. It suits any rows."""
    rows, resp = start.rows, start.inits[0]
    # The noise that missing values add is measured along the directions between the clusters.
    means = resp @ rows.values / (resp.sum(axis=1, keepdims=True) + 1e-30)
    offsets = means - means.mean(axis=0)
    noise = np.sum(offsets @ start.projection.noise_covariance() * offsets)
    family = SphericalGaussian(
        Euclidean.plain(rows.width),
        n_axes=rows.width,
        noise_variance=float(noise / max(np.sum(offsets**2), 1e-30)),
    )
    if start.sample.profile.equal_variances:
        family = replace(family, unpooled_share=0)
    best = likeliest(run_em_from(family, rows, start.inits), rows)
    aic = best.objective[0] + start.n_clusters * rows.width
    return Candidate((start.projection,), best.family, spherical, aic)


def full_covariances(start: Start, best: Candidate) -> Candidate | None:
    """A Gaussian mixture with a covariance matrix for each cluster, if it may beat the `best`.

    On rating scales it must also separate the columns' means about as well. Otherwise it has traded
    differences in mean for differences in variance, which is how it models a ceiling effect.
    """
    is_too_slow = start.n_clusters * start.rows.width**2 > _MAX_COVARIANCE_CELLS
    if start.sample.profile.equal_variances or is_too_slow:
        return None
    before = harden(best.memberships(start.table))
    if fit_full(replace(start, inits=before[None]), max_iter=1).aic > best.aic:
        return None  # one step shows most of the gain, and the others are slow
    full = fit_full(start)
    after = harden(full.memberships(start.table))
    kept = _between_variance(start, after) / max(_between_variance(start, before), 1e-30)
    return full if start.sample.is_mostly_continuous or kept >= _MIN_BETWEEN_VARIANCE_KEPT else None


def fit_full(start: Start, **limit: int) -> Candidate:
    """Fit full covariances. They are shrunk to the pooled one, so AIC counts half their entries."""
    rows, projection = start.rows, start.projection
    noise = projection.noise_covariance().astype(float)
    family = FullGaussian(
        Euclidean.plain(rows.width),
        noise_covariance=noise + ROUNDING * np.trace(noise) * np.eye(rows.width) + 1e-30,
        floor=start.sample.rounding_covariance(projection.axes),
        n_rows=rows.n_rows,
    )
    best = likeliest(run_em_from(family, rows, start.inits, **limit), rows)
    n_entries = rows.width * (rows.width + 1) / 2
    aic = best.objective[0] + start.n_clusters * (rows.width + n_entries / 2)
    return Candidate((projection,), best.family, fit_full, aic)


def is_well_separated(model: Candidate, rows: Matrix) -> bool:
    """Whether hardly a row of any cluster is in doubt, among those that are mostly observed."""
    return bool(separation_margins(model, rows).min() > 0)


def separation_margins(model: Candidate, rows: Matrix) -> Array:
    """For each cluster, its rows' summed confidence beyond that of a well-separated cluster."""
    (projection,), k = model.transforms, model.mixture.n_clusters
    rows = projection(rows)
    membership = model.mixture.tempered(_TEST_TEMPERATURE).memberships(rows)
    weights = rows.row_weights * (1 if rows.answered is None else 2 * rows.answered > 1)
    margins = (membership.max(axis=0) - MIN_CONFIDENCE) * weights
    return np.bincount(nearest_cluster(-membership), margins, k)


def leaves_no_doubt(model: Candidate, start: Start) -> bool:
    """Whether spherical clusters are well separated, and by no accident.

    Whitening can split few rows cleanly by chance, and any rows on one discrete column.
    """
    sample, (prototypes,) = start.sample, model.mixture.prototypes
    has_few_rows = start.table.n_rows < ROWS_PER_CLUSTER * start.n_clusters
    if not sample.profile.accept_well_separated or has_few_rows:
        return False
    axes = (prototypes - prototypes.mean(axis=0)) @ start.projection.axes
    unique, total = (
        sample.unique_variance(axes),
        sample.space.project(start.table, axes).var(axis=1),
    )
    return bool(unique.sum() <= total.sum() / 2) and is_well_separated(model, start.table)


def _between_variance(start: Start, resp: Array) -> float:
    """The between-cluster sum of squares in the table's columns."""
    space, resp = start.sample.space, (resp * start.table.row_weights).astype(start.table.dtype)
    squares = np.square(space.combine(start.table, resp)) @ space.weights
    return float(np.sum(squares / (resp.sum(axis=1) + 1e-30)))
