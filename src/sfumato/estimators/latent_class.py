"""Latent class analysis: a mixture in which the columns are independent within each class."""

from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.decoding import decode_cells
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.columns.inputs.containers import column_title, positions_of
from sfumato.columns.inputs.matching import matched_positions, means_all
from sfumato.default.preprocessing import Recoded
from sfumato.engines.data import LocalData
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.parameters import with_parameters
from sfumato.estimators.training import TrainingSet
from sfumato.estimators.warnings import warn
from sfumato.estimators.weights import SampleSize, are_frequency_weights
from sfumato.families.base import Typicality
from sfumato.families.identification import n_identified
from sfumato.families.latent_class import LatentClasses, Multinomial
from sfumato.families.latent_profile import CorrelatedProfiles, LatentProfiles
from sfumato.families.latent_regression import LatentRegressions
from sfumato.model import Model
from sfumato.optimize.request import Fit, FitRequest, count_distinct
from sfumato.selection.choice import Choice, structure_of_table
from sfumato.selection.n_clusters import DEFAULT_MAX_K
from sfumato.transforms.adjustment import Design
from sfumato.transforms.preprocessing import number_cells
from sfumato.wording import listed

_POISSON_DISPERSION = 0.7, 1.4  # accepted range of the within-class variance over the mean
_PRIOR_ROWS = 1e-3  # keeps every answer possible, and costs the log-likelihood under 0.05
_PRIOR_DOCUMENTS = 1.0  # most terms are rare, so their estimates need a real prior
_PATIENCE = 2  # the search for the number of classes ends this far beyond the lowest BIC
_MOST_TERMS = 60  # of adjust_for: each step solves for all of them, for every level of every column
_BIC_TIE = 2  # a smaller difference is no evidence either way
_POPULATION_WEIGHTS = (
    "The weights are whole numbers, so they count as {:,.0f} rows, but they look like population "
    'weights. If so, set weight_type="sampling", or the BIC will ask for too many classes and '
    'standard errors will be too small. If they are counts, set weight_type="frequency".'
)
_NOT_IDENTIFIED = (
    "A model of {} classes is not identified: it has {} parameters, and these columns can "
    "determine only {}. Other estimates fit just as well. Use fewer classes or more columns."
)
_COLLAPSED = (
    "With {} classes, a class shrank on to tied values or a few rows in {}, so its variance is "
    "held at a bound. Use fewer classes, or equal variances with covariance_type={!r}. Read a "
    "column of few values as categorical."
)


@with_parameters
class LatentClass(SoftClusterer):
    """Classes within which the columns are independent. Memberships are posterior probabilities.

    Each class has a probability for every level of a nominal or ordered column, and of a number
    column with up to 12 values. A count has a Poisson rate, and any other number a mean and a
    variance; but one with a spike, such as spending that is mostly 0, is cut into bands. The rows
    of a sparse matrix are multinomial. A missing cell is left out of its row's likelihood.

    Parameters
    ----------
    n_clusters : int or "auto"
        "auto" takes the lowest BIC. If the rows group no better than with each column shuffled, it
        warns and gives one class.
    adjust_for : name, or list of names or positions
        Covariates of the answers, such as a survey mode or age. Each has a direct effect on every
        column, the same in all classes, so the classes are what is left. New rows need them too.
    continuous : list of names, positions or patterns, or "all"
        Columns to take as normal however few their values, as in latent profile analysis. Ordered
        levels count as 1, 2, 3 and so on. "all" is every number or ordered column not in `counts`.
    covariance_type : {"diag", "tied_diag", "tied", "full"}
        The normal columns' covariances. "diag" gives each class its own variances, and "tied_diag"
        gives all the same. "full" and "tied" do likewise, and let the columns correlate.
    weight_type : {"auto", "frequency", "sampling"}
        Frequency weights count as that many rows. Sampling weights are scaled to add up to Kish's
        effective sample size. "auto" takes whole numbers as frequencies.
    smoothing : float or "auto"
        A prior of this many average rows in each class, so that no level has probability 0.
        0 gives the maximum-likelihood estimates. "auto" is 0.001 for levels and counts, 0 for
        normal columns, and 1 for a sparse matrix.
    counts : list of names or positions, or "auto"
        The Poisson columns. "auto" takes whole numbers with over 12 values, whose variance within
        the classes is about their mean, if `covariance_type` is "diag".
    keep : list of names or positions, or "all"
        Columns to use although they look like identifiers, timestamps or free text.
    tol : float
        A run ends when a step gains less than this in log-likelihood for each row.

    Attributes
    ----------
    class_shares_ : ndarray of shape (n_clusters_,)
        The estimated share of each class in the population.
    log_likelihood_ : float
        The total over the training rows, in the columns' original units, and with the weights
        scaled to add up to `sample_size_`.
    bic_ : float
        The Bayesian information criterion, -2 `log_likelihood_` + `n_parameters_`
        ln(`sample_size_`). Lower is better for one table.
    n_parameters_ : int
        The number of free parameters.
    sample_size_ : float
        The rows with an answer, the sum of their frequency weights, or the effective sample size
        of their sampling weights: the squared sum over the sum of squares.
    weight_type_ : {"frequency", "sampling"}
        What the weights were taken for.
    k_scores_ : dict
        If `n_clusters="auto"`: how far each number's BIC is below that of one class. A sparse
        matrix has too many parameters for the BIC, and gets the default method's score.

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
    adjust_for: Any = None
    continuous: Any = None
    covariance_type: str = "diag"
    weight_type: str = "auto"
    smoothing: float | str = "auto"
    counts: Any = "auto"
    keep: Any = None
    n_init: int = 20
    max_iter: int = 5000
    tol: float = 1e-8

    _column_defaults: ClassVar[dict[str, Any]] = {"screen": True, "scale_numbers": True}

    def _choice(self, request: FitRequest) -> Choice:
        """Try more classes on a sample of the rows until the BIC has stopped falling."""
        if self.columns_.sparse:
            return super()._choice(request)
        structure, p_values = structure_of_table(request, self.columns_)
        if (given := request.settings.n_clusters) > DEFAULT_MAX_K:
            return Choice(given, {}, structure, p_values=p_values)
        data = LocalData.of(request.data.sample(request.settings.sample_size, request.rng))
        size, bics = SampleSize.of(request.data, self.weight_type), dict[int, float]()
        n_rows = size.n * min(request.settings.sample_size / size.n_rows, 1)
        scale = n_rows / data.source.row_weights.sum()
        for k in range(1, count_distinct(data, DEFAULT_MAX_K) + 1):
            fit = self._solve(
                replace(request, data=data, settings=replace(request.settings, n_clusters=k))
            )
            family = fit.solution.family
            objective = float(fit.data.total(Model(None, (), family).objective)[0])
            bics[k] = 2 * objective * scale + family.n_parameters * np.log(n_rows)
            if k >= min(bics, key=bics.__getitem__) + _PATIENCE:
                break
        choice = choice_by_bic(bics, structure, p_values)
        return choice._replace(n_clusters=1, tied=(1,)) if structure == "none" else choice

    def _solve(self, request: FitRequest) -> Fit:
        space = Euclidean.of(self.columns_.features)
        rows = request.data.sample(request.settings.sample_size, request.rng)
        n_rows = SampleSize.of(request.data, self.weight_type).n
        fit = self._fit_multinomial if self.columns_.sparse else self._fit_mixed_columns
        return fit(request, rows, n_rows).with_typicality(Typicality(space))

    def _fit_multinomial(self, request: FitRequest, rows: Matrix, n_rows: float) -> Fit:
        """Fit a mixture of multinomials to the rows of a sparse matrix."""
        if self.continuous is not None or self.covariance_type != "diag":
            raise ValueError(
                "continuous and covariance_type do not apply to a sparse matrix, which LatentClass "
                "takes as counts. Pass it as a dense array, or leave them unset."
            )
        if self.columns_.covariates:
            raise ValueError(
                "LatentClass cannot honour adjust_for on a sparse matrix. Use the default method."
            )
        if any(np.any(block.values < 0) for block in rows.blocks):
            raise ValueError(
                "Negative values in data: LatentClass takes a sparse matrix as counts. "
                "Pass it as a dense array."
            )
        features = self.columns_.features
        # Initialisation uses distances. Scale them, or the most frequent terms would dominate.
        space = Euclidean(features, 1 / (features.variance + features.variance.mean() + 1e-30))
        prior = _PRIOR_DOCUMENTS if isinstance(self.smoothing, str) else self.smoothing
        return request.fit(Multinomial(space, smoothing=prior / n_rows))

    def _fit_mixed_columns(self, request: FitRequest, rows: Matrix, n_rows: float) -> Fit:
        """Fit categorical, Gaussian and Poisson columns.

        Unless `counts` names them, count columns are first fitted as Gaussian. Those with about
        the dispersion of a Poisson variable are then refitted as Poisson.
        """
        candidates = self._count_candidates(rows)
        declared = candidates & (self._declared_counts() is not None)
        continuous = self._continuous_columns(declared)
        table = Recoded.of(self.columns_.features, rows)
        table = table.with_discrete_as_levels(None, spared=declared | continuous)
        fit = request.fit(self._family(table, declared, n_rows), table.steps)
        features, fitted = table.features, fit.solution.family
        counts = features.by_feature(candidates & ~features.nominal & ~continuous)
        counts = counts & _has_poisson_dispersion(fitted)
        if declared.any() or not counts.any() or self.covariance_type != "diag":
            return fit
        start = self._smoothed(replace(fitted, is_count=counts), n_rows)
        return request.refit(fit, replace(start, mean_nll=np.full(1, np.inf)))

    def _family(self, table: Recoded, is_count: Array, n_rows: float) -> LatentClasses:
        """The unfitted model of the recoded columns."""
        columns, features = self.columns_, table.features
        units = columns.factor[columns.used]
        fields: dict[str, Any] = {
            "is_count": features.by_feature(is_count),
            "units": features.by_feature(units),
            "zeros": features.by_feature(-columns.centre[columns.used] * units),
        }
        cls: type[LatentClasses] = LatentClasses
        if (~features.nominal & ~is_count).any():
            cls = CorrelatedProfiles if self.covariance_type in ("tied", "full") else LatentProfiles
            is_tied, least = self.covariance_type.startswith("tied"), _rounding_variances(table)
            fields |= {"is_tied": is_tied, "n_rows": n_rows, "least_variances": least}
        elif self.covariance_type != "diag":
            raise ValueError(
                f"covariance_type={self.covariance_type!r} is about normal columns, but every "
                "column is read as levels or as a count. Name the normal ones in continuous, or "
                'set continuous="all".'
            )
        if columns.covariates:
            cls, fields = LatentRegressions, self._regression_fields(table, n_rows) | fields
        return self._smoothed(cls(Euclidean.of(features), **fields), n_rows)

    def _regression_fields(self, table: Recoded, n_rows: float) -> dict[str, Any]:
        """The further fields of a model with covariates."""
        if self.covariance_type in ("tied", "full"):
            raise ValueError(
                f"adjust_for does not work with covariance_type={self.covariance_type!r}. "
                'Use "diag" or "tied_diag", or the default method.'
            )
        design = Design.of(self.columns_.covariates.n_levels, table.rows)
        if (n_terms := len(design.mean)) > _MOST_TERMS:
            raise ValueError(
                f"adjust_for has {n_terms} levels and numbers, but LatentClass takes at most "
                f"{_MOST_TERMS}. Group the levels, or use the default method."
            )
        rank = int(np.linalg.matrix_rank(design.terms(table.rows).astype(np.float32)))
        fields = {"design": design, "n_free_terms": rank, "is_tied": False, "n_rows": n_rows}
        return fields | {"least_variances": np.zeros(table.features.width)}

    def _smoothed(self, family: LatentClasses, n_rows: float) -> LatentClasses:
        """A normal column gets no prior by default: a far class would widen all the others."""
        is_auto = isinstance(self.smoothing, str)
        prior: Any = _PRIOR_ROWS * ~family.is_normal if is_auto else self.smoothing
        return replace(family, smoothing=prior / n_rows)

    def _continuous_columns(self, is_count: Array) -> Array:
        """A mask over the columns in use: those that `continuous` names."""
        columns = self.columns_
        eligible = ~columns.features.nominal & ~is_count
        if self.continuous is not None and means_all(self.continuous, columns.names):
            return eligible
        named = matched_positions(self.continuous, columns.names, columns.n_columns, "continuous")
        if len(invalid := np.setdiff1d(named, columns.used[eligible])):
            raise ValueError(
                f"continuous names {column_title(columns.names, invalid[0])}, which is not in use, "
                "is in counts, or holds unordered labels. Take it off the list, or give the order "
                "of its levels in ordinal."
            )
        return np.isin(columns.used, named)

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
        family, size = fit.solution.family, SampleSize.of(fit.data, self.weight_type)
        self.class_shares_, self.n_parameters_ = family.shares[0].copy(), family.n_parameters
        self.weight_type_, self.sample_size_ = size.weight_type, size.n
        self.log_likelihood_ = -self.objective_ * size.scale
        self.bic_ = float(family.n_parameters * np.log(size.n) - 2 * self.log_likelihood_)
        is_guess = self.weight_type == "auto" and size.weight_type == "frequency"
        if is_guess and not are_frequency_weights(size.n_marked):
            warn(UserWarning(_POPULATION_WEIGHTS.format(size.n)))
        for problem in problems_of(self):
            warn(UserWarning(problem))


def problems_of(model: LatentClass) -> list[str]:
    """What makes a fitted model's estimates doubtful: too many parameters, or a collapse."""
    family, columns, k = model.model_.family, model.columns_, model.n_clusters_
    if isinstance(family, LatentProfiles):
        is_held = family.space.features.by_column(family.is_at_bound[0].any(axis=0)) > 0
        names = list(map(columns.name, columns.used[is_held]))
        tied = "tied" if isinstance(family, CorrelatedProfiles) else "tied_diag"
        return [_COLLAPSED.format(k, listed(names), tied)] if names else []
    if isinstance(family, LatentClasses) and (rank := n_identified(family)) < family.n_parameters:
        return [_NOT_IDENTIFIED.format(k, family.n_parameters, rank)]
    return []


def choice_by_bic(bics: dict[int, float], structure: Any, p_values: Any) -> Choice:
    """The lowest BIC. A score is how far the BIC is below that of the fewest classes."""
    best, first = min(bics, key=bics.__getitem__), bics[min(bics)]
    tied = tuple(k for k, bic in bics.items() if bic < bics[best] + _BIC_TIE)
    scores = {k: float(first - bic) for k, bic in bics.items()}
    return Choice(best, scores, structure, tied, p_values)


def _rounding_variances(table: Recoded) -> Array:
    """For each feature, the variance of a uniform error over the usual step between its values."""
    steps = np.diff(number_cells(table.features, table.rows, None).astype(float), axis=1)
    usual = np.zeros(table.features.n_columns)
    usual[~table.features.nominal] = [np.median(x[x > 0]) if (x > 0).any() else 0 for x in steps]
    return table.features.by_feature(usual**2 / 12)


def _has_poisson_dispersion(family: LatentClasses) -> Array:
    """For each feature, whether its pooled within-class variance is close to its mean."""
    mean = (family.space.features.mean - family.zeros) * family.units
    within = family.shares[0] @ family.variances[0]
    return (within > _POISSON_DISPERSION[0] * mean) & (within < _POISSON_DISPERSION[1] * mean)
