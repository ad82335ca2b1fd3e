"""The textbook latent class model."""

from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.decoding import cells_of
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.columns.inputs.containers import column_title, positions_of
from sfumato.default.preprocessing import Recoded
from sfumato.engines.data import Data, Statistics
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.parameters import with_parameters
from sfumato.families.base import Typicality
from sfumato.families.latent_class import LatentClasses, Multinomial
from sfumato.optimize.request import Fit, FitRequest

_LIKE_POISSON = 0.7, 1.4  # variance within the classes, over the mean


@with_parameters
class LatentClass(SoftClusterer):
    """Classes within which the columns are independent. Memberships are posterior probabilities.

    Each class has a probability for every level of a nominal or ordered column, and of a number
    column with up to 12 values. A count has a Poisson rate, and any other number a mean and a
    variance; but one with a heap, such as spending that is mostly 0, is cut into bands. The rows of
    a sparse matrix are multinomial. A missing cell is left out of its row's likelihood.

    Parameters
    ----------
    smoothing : float
        Each class is given this many average rows, so that no level is impossible in it. 0 gives
        the maximum-likelihood estimates.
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
        The total over the training rows, in the columns' own units.
    bic_ : float
        Schwarz's criterion. Among fits of one table, lower is better. Whole weights count as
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
        table = Euclidean.of(self.columns_.features)
        rows = request.data.sample(request.plan.sample_size, request.rng)
        smoothing = self.smoothing / _sizes(request.data)[1]
        fit = self._fit_terms if self.columns_.sparse else self._fit_columns
        return fit(request, rows, smoothing).with_typicality(Typicality(table))

    def _fit_terms(self, request: FitRequest, rows: Matrix, smoothing: float) -> Fit:
        if any(np.any(block.values < 0) for block in rows.blocks):
            raise ValueError(
                "Negative values in data: LatentClass takes a sparse matrix as counts. "
                "Pass it as a dense array."
            )
        features = self.columns_.features
        # The first start is found by distances, in which a common term must not drown the rest.
        space = Euclidean(features, 1 / (features.variance + features.variance.mean() + 1e-30))
        return request.fit(Multinomial(space, smoothing=smoothing))

    def _fit_columns(self, request: FitRequest, rows: Matrix, smoothing: float) -> Fit:
        columns, could_count = self.columns_, self._could_count(rows)
        given = could_count & (self._counts_given() is not None)
        table = Recoded.of(columns.features, rows).with_discrete_as_levels(None, spared=given)
        features, units = table.features, columns.factor[columns.used]
        family = LatentClasses(
            Euclidean.of(features),
            is_count=features.by_feature(given),
            units=features.by_feature(units),
            zeros=features.by_feature(-columns.centre[columns.used] * units),
            smoothing=smoothing,
        )
        fit = request.fit(family, table.steps)
        found = fit.solution.family
        counts = features.by_feature(could_count & ~features.nominal) & _are_like_poisson(found)
        if given.any() or not counts.any():
            return fit
        return request.refit(fit, replace(found, is_count=counts, mean_nll=np.full(1, np.inf)))

    def _counts_given(self) -> Array | None:
        if isinstance(self.counts, str) and self.counts == "auto":
            return None
        return positions_of(self.counts, self.columns_.names, self.columns_.n_columns, "counts")

    def _could_count(self, rows: Matrix) -> Array:
        """By column in use: those given, or by default all that hold whole numbers from 0 up."""
        columns, given = self.columns_, self._counts_given()
        whole = ~columns.discrete & (columns.reasons == 0)
        if (numbers := whole[columns.used]).any():
            cells = cells_of(rows, columns.features, wanted=numbers) / columns.factor[whole]
            cells = np.nan_to_num(cells + columns.centre[whole])
            near = np.abs(cells - cells.round()) < 1e-3 + 1e-6 * cells
            whole[whole] = np.all(near & (cells > -0.5), axis=0)
        if given is None:
            return whole[columns.used]
        for position in given[~whole[given]]:
            raise ValueError(
                f"counts names {column_title(columns.names, position)}, which is not a column in "
                "use of whole numbers from 0 up. Take it off the list."
            )
        return np.isin(columns.used, given)

    def _store(self, fit: Fit, request: FitRequest) -> None:
        super()._store(fit, request)
        family, (total, n_rows) = fit.solution.family, _sizes(fit.data)
        self.class_shares_, self.log_likelihood_ = family.shares[0].copy(), -self.objective_
        misfit = 2 * self.objective_ * n_rows / total
        self.bic_ = float(misfit + family.n_parameters * np.log(n_rows))


def _weight_moments(rows: Matrix) -> Statistics:
    """Of the rows that answered anything: the weights' sum, their squares', and their fractions."""
    weights = rows.asarray(np.ones(rows.n_rows)) if rows.weights is None else rows.weights
    weights = weights if rows.blank is None else weights * ~rows.blank
    return weights.sum(), (weights * weights).sum(), (weights % 1).sum()


def _sizes(data: Data) -> tuple[float, float]:
    """The total weight, and the rows that it is worth. Whole weights are repeated rows."""
    total, squares, fractions = map(float, data.total(_weight_moments))
    return total, (total**2 / squares if fractions else total)


def _are_like_poisson(family: LatentClasses) -> Array:
    mean = (family.space.features.mean - family.zeros) * family.units
    within = family.shares[0] @ family.variances[0]
    return (within > _LIKE_POISSON[0] * mean) & (within < _LIKE_POISSON[1] * mean)
