"""A Gaussian mixture with a tied covariance, for strongly correlated measurements.

The principal axes of such columns show only what they have in common, and the clusters may differ
along directions of little variance. The likelihood finds those directions, which are the linear
discriminants. It is trusted only if the rows are about normal: otherwise it finds their outliers.
"""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.default.mixture.gaussian import pilot_clustering, run_em_from
from sfumato.default.sample import Sample
from sfumato.engines.data import LocalData
from sfumato.families.gaussian import SphericalGaussian, TiedGaussian, whiten
from sfumato.optimize.collapse import are_all_used
from sfumato.optimize.em import EMResult, run_em
from sfumato.optimize.initialization import random_classes
from sfumato.transforms.projection import Discriminants

# When the model is tried.
_MAX_COLUMNS = 64
_MIN_ROWS_PER_COLUMN = 20
_MIN_OBSERVED_FRACTION = 0.7  # of a row that is used in the fit
_MAX_KURTOSIS = 1.12  # Mardia's, over that of a normal distribution
_MAX_JARQUE_BERA = 0.01  # per row; a skewness of 1/4 gives this
_MIN_EIGENVALUE_RATIO = 1.15  # the top one within clusters, over that of independent columns

_EIGENVALUE_FLOOR = 0.01  # of the correlation matrix

# The search.
_N_RANDOM_STARTS = 10
_SKIPPED_AXES = 1, 3  # each gives a start that ignores so many leading axes
_SHORT_RUN_ITER = 40
_N_FINALISTS = 3
_MAX_ITER = 300
_TOL = 2e-6

# The temperature. Gains are in log-likelihood per parameter.
_CHANCE_GAIN = 1.3
_MIN_EXCESS_GAIN = 0.05


def fit_discriminants(
    sample: Sample, init: Array, rng: np.random.Generator
) -> tuple[Discriminants, SphericalGaussian] | None:
    """The projection on the linear discriminants, and a spherical mixture along them.

    None unless the model suits the sample, and is clearly likelier than `init`, the memberships
    (clusters, rows) that the search found.
    """
    (n_clusters, n_rows), width = init.shape, sample.space.features.width
    if sample.spacing.any() or not 2 <= n_clusters <= width <= _MAX_COLUMNS:
        return None
    rows = sample.rows.take(slice(n_rows))
    identity, covariance = np.eye(width, dtype=rows.dtype), _pairwise_covariance(sample.space, rows)
    imputer = Discriminants(sample.space, identity, covariance=covariance)
    imputed = imputer(rows)
    observed = imputed.answered
    used = np.ones(n_rows, bool) if observed is None else observed > _MIN_OBSERVED_FRACTION
    if used.sum() < _MIN_ROWS_PER_COLUMN * width:
        return None
    table = imputed.take(np.flatnonzero(used))
    points, whitening = whiten(table)
    kurtosis = np.mean(np.square(points.values).sum(axis=1) ** 2) / (width * (width + 2))
    if kurtosis > _MAX_KURTOSIS or not _are_correlated(table.values, init[:, used]):
        return None

    family = TiedGaussian(Euclidean.plain(width))
    best = _best_restart(family, points, init[:, used], rng)
    init_objective = run_em_from(family, points, init[None, :, used], 2).objective[0]
    n_parameters = (n_clusters - 1) * width
    if init_objective - best.objective[0] < n_parameters:  # AIC
        return None
    membership = best.family.memberships(points)
    if not _are_normal(table.values, membership):
        return None

    (axes,), (within,) = best.family.discriminants()
    axes = axes / np.sqrt(within)[:, None] @ whitening
    projection = replace(imputer, axes=axes.astype(rows.dtype))
    noise = float(np.trace(projection.noise_covariance())) / len(axes)
    mixture = SphericalGaussian(Euclidean.plain(len(axes)), n_axes=len(axes), noise_variance=noise)
    used_rows = projection(rows.take(np.flatnonzero(used)))
    mixture = run_em_from(mixture, used_rows, membership[None]).family
    gain = -best.objective[0] / n_parameters  # the objective of a single cluster is 0
    return projection, _temper(mixture, projection(rows), gain)


def _temper(mixture: SphericalGaussian, rows: Matrix, gain: float) -> SphericalGaussian:
    """Raise the temperature the closer `gain` is to chance, but leave no cluster empty."""
    temperature = float(1 + 0.4 / max(gain - _CHANCE_GAIN, _MIN_EXCESS_GAIN))
    while temperature > 1 and not are_all_used(
        replace(mixture, temperature=temperature).memberships(rows)
    ):
        temperature = max(temperature / 1.5, 1.0)
    return replace(mixture, temperature=temperature)


def _pairwise_covariance(space: Euclidean, rows: Matrix) -> Array:
    """The covariance from pairwise complete rows, made positive definite."""
    width = space.features.width
    cells = space.project(rows, np.eye(width, dtype=rows.dtype)).astype(float)
    observed = 1 - rows.toarray()[:, width:].T if rows.has_missing else np.ones_like(cells)
    covariance = cells @ cells.T / np.maximum(observed @ observed.T, 1)
    stds = np.sqrt(np.diag(covariance)) + 1e-15
    values, vectors = np.linalg.eigh(covariance / stds / stds[:, None])
    return (vectors * np.maximum(values, _EIGENVALUE_FLOOR)) @ vectors.T * stds * stds[:, None]


def _are_correlated(cells: Array, resp: Array) -> bool:
    """Whether the top within-cluster eigenvalue is well above the Marchenko-Pastur edge."""
    residuals = cells - resp.T @ (resp @ cells / resp.sum(axis=1, keepdims=True))
    residuals /= residuals.std(axis=0) + 1e-30
    edge = (1 + np.sqrt(cells.shape[1] / len(cells))) ** 2
    top = np.linalg.eigvalsh(residuals.T @ residuals / len(cells))[-1]
    return bool(top > _MIN_EIGENVALUE_RATIO * edge)


def _are_normal(cells: Array, membership: Array) -> bool:
    """Whether the columns' mean Jarque-Bera statistic within the clusters is small."""
    moments = np.zeros((3, cells.shape[1]))
    for resp in membership.astype(float):
        offsets = cells - resp @ cells / resp.sum()
        squares = offsets * offsets
        moments += resp @ np.array([squares, squares * offsets, squares * squares]) / len(cells)
    skewness, kurtosis = moments[1] / moments[0] ** 1.5, moments[2] / moments[0] ** 2
    statistic = np.mean(skewness**2 / 6 + (kurtosis - 3) ** 2 / 24)
    return bool(statistic < _MAX_JARQUE_BERA + 4 / len(cells))  # normal data gives 2 / rows


def _best_restart(
    family: TiedGaussian, points: Matrix, init: Array, rng: np.random.Generator
) -> EMResult[TiedGaussian]:
    """Run EM briefly from `init` and other starts, and then the best few to convergence."""
    n_clusters = len(init)
    inits = [init, *random_classes(_N_RANDOM_STARTS, n_clusters, points.n_rows, rng)]
    for skipped in _SKIPPED_AXES:  # the leading axes may hold only the columns' common factor
        if skipped < points.width:
            later_axes = points.values[:, skipped : skipped + n_clusters - 1]
            inits.append(pilot_clustering(points.with_values(later_axes), n_clusters))
    fits = run_em_from(family, points, np.array(inits), _SHORT_RUN_ITER, _TOL)
    finalists = fits.family.take(np.argsort(fits.objective)[:_N_FINALISTS])
    return run_em(LocalData.of(points), finalists, _MAX_ITER, _TOL).best()
