"""Latent class analysis: a mixture in which the columns are independent within each class."""

from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.decoding import decode_cells
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.columns.inputs.containers import column_title, positions_of
from sfumato.default.preprocessing import Recoded
from sfumato.engines.data import Data, Statistics
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.parameters import with_parameters
from sfumato.estimators.training import TrainingSet
from sfumato.families.base import Typicality
from sfumato.families.latent_class import LatentClasses, Multinomial
from sfumato.optimize.request import Fit, FitRequest

_POISSON_DISPERSION = 0.7, 1.4  # accepted range of the within-class variance over the mean


@with_parameters
class LatentClass(SoftClusterer):
    """Classes within which the columns are independent. Memberships are posterior probabilities.

    Each class has a probability for every level of a nominal or ordered column, and of a number
    column with up to 12 values. A count has a Poisson rate, and any other number a mean and a
    variance; but one with a spike, such as spending that is mostly 0, is cut into bands. The rows
    of a sparse matrix are multinomial. A missing cell is left out of its row's likelihood.

    Parameters
    ----------
    smoothing : float
        A prior of this many average rows in each class, so that no level has probability 0.
        0 gives the maximum-likelihood estimates.
    counts : list of names or positions, or "auto"
        The Poisson columns. "auto" takes whole numbers with over 12 values, whose variance within
        the classes is about their mean.
    keep : list of names or positions, or "all"
        Columns to use although they look like identifiers, timestamps or free text.
    tol : float
        A run ends when a step gains less than this in log-likelihood for each row.

    Attributes
    ----------
    class_shares_ : ndarray of shape (n_clusters_,)
        The estimated share of each class in the population.
    log_likelihood_ : float
        The total over the training rows, in the columns' original units.
    bic_ : float
        The Bayesian information criterion; lower is better for one table. Whole weights count as
        that many rows, so divide weights that sum to a population by their mean.

    References
    ----------
    .. [1] Goodman, L. A. (1974). Exploratory latent structure analysis using both identifiable and
       unidentifiable models. Biometrika 61(2).

    Examples
    --------
    >>> import sfumato
    >>> survey, _ = sfumato.datasets.make_survey()
    >>> fits = [sfumato.LatentClass(k, random_state=0).fit(survey) for k in (2, 4, 8)]
    >>> min(fits, key=lambda model: model.bic_).class_shares_.shape
    (4,)
    """

    _: KW_ONLY
    smoothing: float = 1.0
    counts: Any = "auto"
    keep: Any = None
    n_init: int = 20
    max_iter: int = 1000
    tol: float = 1e-8

    _column_defaults: ClassVar[dict[str, Any]] = {"screen": True, "scale_numbers": True}

    def _solve(self, request: FitRequest) -> Fit:
        space = Euclidean.of(self.columns_.features)
        rows = request.data.sample(request.settings.sample_size, request.rng)
        smoothing = self.smoothing / _sample_sizes(request.data)[1]
        fit = self._fit_multinomial if self.columns_.sparse else self._fit_mixed_columns
        return fit(request, rows, smoothing).with_typicality(Typicality(space))

    def _fit_multinomial(self, request: FitRequest, rows: Matrix, smoothing: float) -> Fit:
        """Fit a mixture of multinomials to the rows of a sparse matrix."""
        if any(np.any(block.values < 0) for block in rows.blocks):
            raise ValueError(
                "Negative values in data: LatentClass takes a sparse matrix as counts. "
                "Pass it as a dense array."
            )
        features = self.columns_.features
        # Initialisation uses distances. Scale them, or the most frequent terms would dominate.
        space = Euclidean(features, 1 / (features.variance + features.variance.mean() + 1e-30))
        return request.fit(Multinomial(space, smoothing=smoothing))

    def _fit_mixed_columns(self, request: FitRequest, rows: Matrix, smoothing: float) -> Fit:
        """Fit categorical, Gaussian and Poisson columns.

        Unless `counts` names them, count columns are first fitted as Gaussian. Those with about
        the dispersion of a Poisson variable are then refitted as Poisson.
        """
        columns, candidates = self.columns_, self._count_candidates(rows)
        declared = candidates & (self._declared_counts() is not None)
        table = Recoded.of(columns.features, rows).with_discrete_as_levels(None, spared=declared)
        features, units = table.features, columns.factor[columns.used]
        family = LatentClasses(
            Euclidean.of(features),
            is_count=features.by_feature(declared),
            units=features.by_feature(units),
            zeros=features.by_feature(-columns.centre[columns.used] * units),
            smoothing=smoothing,
        )
        fit = request.fit(family, table.steps)
        fitted = fit.solution.family
        counts = features.by_feature(candidates & ~features.nominal)
        counts = counts & _has_poisson_dispersion(fitted)
        if declared.any() or not counts.any():
            return fit
        return request.refit(fit, replace(fitted, is_count=counts, mean_nll=np.full(1, np.inf)))

    def _declared_counts(self) -> Array | None:
        """The positions of the columns that `counts` names, or None if it is "auto"."""
        if isinstance(self.counts, str) and self.counts == "auto":
            return None
        return positions_of(self.counts, self.columns_.names, self.columns_.n_columns, "counts")

    def _count_candidates(self, rows: Matrix) -> Array:
        """A mask over the columns in use: the declared counts, or all non-negative integers."""
        columns, declared = self.columns_, self._declared_counts()
        is_count = ~columns.discrete & (columns.reasons == 0)
        if (numbers := is_count[columns.used]).any():
            cells = decode_cells(rows, columns.features, wanted=numbers) / columns.factor[is_count]
            cells = np.nan_to_num(cells + columns.centre[is_count])
            is_integer = np.abs(cells - cells.round()) < 1e-3 + 1e-6 * cells
            is_count[is_count] = np.all(is_integer & (cells > -0.5), axis=0)
        if declared is None:
            return is_count[columns.used]
        if len(invalid := declared[~is_count[declared]]):
            raise ValueError(
                f"counts names {column_title(columns.names, invalid[0])}, which is not a column "
                "in use of whole numbers from 0 up. Take it off the list."
            )
        return np.isin(columns.used, declared)

    def _store(self, fit: Fit, request: FitRequest, training: TrainingSet) -> None:
        super()._store(fit, request, training)
        family, (total, n_rows) = fit.solution.family, _sample_sizes(fit.data)
        self.class_shares_, self.log_likelihood_ = family.shares[0].copy(), -self.objective_
        deviance = 2 * self.objective_ * n_rows / total
        self.bic_ = float(deviance + family.n_parameters * np.log(n_rows))


def _weight_moments(rows: Matrix) -> Statistics:
    """Sum the weights, their squares and their fractional parts, over rows with an answer."""
    weights = rows.asarray(np.ones(rows.n_rows)) if rows.weights is None else rows.weights
    weights = weights if rows.blank is None else weights * ~rows.blank
    return weights.sum(), (weights * weights).sum(), (weights % 1).sum()


def _sample_sizes(data: Data) -> tuple[float, float]:
    """The total weight, and the effective sample size.

    Integer weights count as repeated rows. For other weights the size is Kish's.
    """
    total, squares, fractions = map(float, data.total(_weight_moments))
    return total, (total**2 / squares if fractions else total)


def _has_poisson_dispersion(family: LatentClasses) -> Array:
    """For each feature, whether its pooled within-class variance is close to its mean."""
    mean = (family.space.features.mean - family.zeros) * family.units
    within = family.shares[0] @ family.variances[0]
    return (within > _POISSON_DISPERSION[0] * mean) & (within < _POISSON_DISPERSION[1] * mean)
