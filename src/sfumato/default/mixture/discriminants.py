"""A Gaussian mixture with a tied covariance, for strongly correlated measurements.

The principal axes of such columns show only what they have in common, and the clusters may differ
along directions of little variance. The likelihood finds those directions, which are the linear
discriminants. It is trusted only if the rows are about normal: otherwise it finds their outliers.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.default.mixture.candidate import Candidate, Start, converge_best, run_em_from
from sfumato.default.mixture.gaussian import fit_full, pilot_clustering
from sfumato.families.gaussian import SphericalGaussian, TiedGaussian, whiten
from sfumato.optimize.restarts import SearchSettings
from sfumato.transforms.projection import Discriminants

_MAX_COLUMNS = 64  # the work grows with their square
_MIN_ROWS_PER_COLUMN = 20  # with fewer, some direction separates any rows by chance
_MIN_OBSERVED_FRACTION = 0.7  # of a row that is used in the fit; imputed cells look too regular
_MAX_KURTOSIS = 1.12  # Mardia's, over that of a normal distribution
_MIN_EIGENVALUE_RATIO = 1.15  # the top one within clusters, over that of independent columns
_EIGENVALUE_FLOOR = 0.01  # of the correlation matrix, which pairwise estimates can make singular


def tied_covariance(start: Start, best: Candidate) -> Candidate | None:
    """A spherical mixture along the linear discriminants, if the columns are about normal."""
    sample, k = start.sample, start.n_clusters
    width = sample.space.features.width
    if sample.projection_only or sample.init_centres is not None or sample.spacing.any():
        return None
    if not 2 <= k <= width <= _MAX_COLUMNS:
        return None
    identity = np.eye(width, dtype=start.table.dtype)
    covariance = _pairwise_covariance(sample.space, start.table)
    imputer = Discriminants(sample.space, identity, covariance=covariance)
    table, used = _well_observed(imputer, start.table)
    if len(used) < _MIN_ROWS_PER_COLUMN * width:
        return None
    points = whiten(table)[0]
    kurtosis = np.mean(np.square(points.values).sum(axis=1) ** 2) / (width * (width + 2))
    if kurtosis > _MAX_KURTOSIS or not _are_correlated(table.values, start.inits[0][:, used]):
        return None

    inits = start.random_inits(SearchSettings.n_init)
    for skipped, init in zip(range(1, width), inits[:2], strict=False):
        # The leading axes may hold only the columns' common factors.
        later_axes = points.values[:, skipped : skipped + k - 1]
        init[:, used] = pilot_clustering(points.with_values(later_axes), k)
    fitted = _fit(imputer, replace(start, inits=np.concatenate([start.inits[:1], inits])))
    # Its gain is over a single Gaussian, which the embedded rows can be scored by too.
    single = fit_full(replace(start, inits=np.ones((1, 1, start.table.n_rows))))
    return fitted._replace(aic=fitted.aic + single.aic)


def _refit(imputer: Discriminants, start: Start) -> Candidate:
    """Random starts compete with the given one, and win if that owed its clusters to chance."""
    return _fit(imputer, replace(start, inits=np.array([*start.inits, *start.random_inits(2)])))


def _fit(imputer: Discriminants, start: Start) -> Candidate:
    """The likeliest fit from the starts. Its AIC is relative to that of a single Gaussian."""
    table, used = _well_observed(imputer, start.table)
    points, whitening = whiten(table)
    family = TiedGaussian(Euclidean.plain(points.width))
    fits = run_em_from(family, points, start.inits[..., used], tol=family.ranking_tol)
    best = converge_best(fits, points)

    (axes,), (within,) = best.family.discriminants()
    axes = axes / np.sqrt(within)[:, None] @ whitening
    projection = replace(imputer, axes=axes.astype(table.dtype))
    noise = float(np.trace(projection.noise_covariance())) / len(axes)
    mixture = SphericalGaussian(Euclidean.plain(len(axes)), n_axes=len(axes), noise_variance=noise)
    rows, init = projection(start.table.take(used)), best.family.memberships(points)
    mixture = run_em_from(mixture, rows, init[None]).family
    aic = best.objective[0] + axes.size
    return Candidate(
        (projection,), mixture, partial(_refit, imputer), aic, starts_from_embedding=False
    )


def _well_observed(imputer: Discriminants, rows: Matrix) -> tuple[Matrix, Array]:
    """The rows that lack few cells, with those imputed, and their positions."""
    imputed = imputer(rows)
    observed = np.ones(rows.n_rows) if imputed.answered is None else imputed.answered
    used = np.flatnonzero(observed > _MIN_OBSERVED_FRACTION)
    return imputed.take(used), used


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
