"""The admixture model, in which each row mixes sources: ancestries, topics or pure types."""

from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from sfumato.arrays import Array, starts_of
from sfumato.blocks.euclidean import Euclidean
from sfumato.columns.codebook import Kind, Reason
from sfumato.columns.description import Columns
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.inputs.partitions import ShuffledData
from sfumato.columns.parsing.alleles import alleles_of
from sfumato.engines.data import Data
from sfumato.engines.partitions import whole_parts
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.parameters import with_parameters
from sfumato.estimators.training import TrainingSet
from sfumato.families.admixture import Admixed, AdmixedGenotypes, AdmixedLevels
from sfumato.families.base import Typicality
from sfumato.model import Model
from sfumato.optimize.admixture import PrincipalScores, fit_admixture, initial_sources
from sfumato.optimize.request import Fit, FitRequest
from sfumato.optimize.restarts import SearchResult, SearchSettings
from sfumato.selection.admixture import Prepared, choose_n_sources, distribution_of, prepare_rows
from sfumato.selection.choice import Choice
from sfumato.transforms.base import transformed
from sfumato.transforms.recoding import Alleles, NumbersAsLevels
from sfumato.wording import listed

_SAMPLE_CELLS, _MIN_SAMPLE_ROWS = 2**26, 500  # bounds on the sample of a dense table
_TYPICALITY_ROWS = 256  # rows from which the median outlier distance is taken
_TOL, _TOL_FOR_COUNTS = 1e-5, 1e-4
_UNKNOWN_LABELS = "-", -1, "-1"  # as in ADMIXTURE's .pop files, and in scikit-learn


@with_parameters
class Admixture(SoftClusterer):
    """Each row is a mixture of sources. Memberships are its proportions, not probabilities.

    For genotypes the sources are ancestral populations, for word counts topics, and for categories
    the pure types of a grade-of-membership model. The estimates are those of maximum likelihood.
    A missing cell is left out of the likelihood, and an empty row has equal proportions. New rows
    are projected on the sources, which stay fixed.

    Parameters
    ----------
    n_clusters : int or "auto"
        The number of sources. "auto" takes the number, from 1 to 20, that best predicts held-out
        cells. It stops when two more in a row gain nothing.
    distribution : {"auto", "binomial", "categorical", "multinomial"}
        What the cells are. "binomial": 0, 1 or 2 copies of an allele, or 0 and 1 alone.
        "multinomial": counts of words, genes or taxa, which are taken raw. "categorical": levels;
        a genotype such as 183/185 is two alleles, and a measurement is cut into five bands.
    keep : list of names or positions, or "all"
        Columns to use although they look like identifiers, timestamps or free text.
    init : "auto", or one row for each source
        "auto" starts from extreme rows in the space of the principal components.
    n_init : int
        Restarts. They are compared on a sample, and the likeliest is run to convergence.
    tol : float or "auto"
        A run ends when a step gains less than this in log-likelihood for each parameter. "auto" is
        1e-5, or 1e-4 for counts, whose many rare terms converge long after the proportions have.
    device : "cpu"
        This method does not run on a GPU.

    Attributes
    ----------
    profiles_ : DataFrame of n_clusters_ rows
        The sources: the frequency of each variant's counted allele, or the probability of each
        term, or of each (column, level).
    distribution_ : str
        The distribution that was used.
    log_likelihood_ : float
        The total over the training rows, with no binomial or multinomial coefficient.
    known_labels_ : list or None
        If `fit` was given `known`: the label of each of the first sources.

    References
    ----------
    .. [1] Alexander, D. H., Novembre, J. and Lange, K. (2009). Fast model-based estimation of
       ancestry in unrelated individuals. Genome Research 19(9).

    Examples
    --------
    >>> import numpy as np, sfumato
    >>> rng = np.random.default_rng(0)
    >>> shares = np.repeat([[1, 0], [0, 1], [0.5, 0.5]], 40, axis=0)
    >>> genotypes = rng.binomial(2, shares @ rng.random((2, 2000)))
    >>> model = sfumato.Admixture(2, random_state=0).fit(genotypes)
    >>> model.membership_[-40:].mean(axis=0).round(1).tolist()
    [0.5, 0.5]
    """

    _: KW_ONLY
    distribution: str = "auto"
    keep: Any = None
    n_init: int = 1
    max_iter: int = 1000
    tol: Any = "auto"

    _column_defaults: ClassVar[dict[str, Any]] = {"screen": True, "takes_centred_rows": False}
    _no_structure_reason: ClassVar[str] = "one source predicts held-out cells as well as several"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, known: Any = None) -> Self:
        """Find the sources of the rows of `X`, and each row's proportions.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            A pandas, polars, Arrow or Dask table, or a matrix. Missing cells may stay.
        y : None, default=None
            Ignored, so that the labels in a pipeline cannot leak into the fit.
        sample_weight : array of shape (n_rows,), or a column's name, default=None
            Whole weights act as repeated rows.
        known : array of shape (n_rows,), default=None
            A label for each row that is known to come from one source alone, and None, NaN, "",
            "-" or -1 for the others. The labels, in sorted order, are the first sources;
            `n_clusters="auto"` adds no other. Known rows are held at 1 in `membership_`, but not in
            `predict_proba`.

        Returns
        -------
        self
        """
        with self._fitting():
            training = self._encode_training(X, sample_weight)
            request = self._make_request(training.rows)
            self.known_labels_, sources = _encode_known(known, request)
            if self.known_labels_ and not request.settings.n_clusters:
                settings = replace(request.settings, n_clusters=len(self.known_labels_))
                request = replace(request, settings=settings)
            request = self._resolve_n_clusters(request)
            fit = self._solve(request, sources)
            self._store(fit, request, training)
            if sources is not None:
                self.membership_, self.labels_ = _pin_known(self.membership_, sources)
                self.objective_ = float(fit.solution.history[-1, 1])
                self.log_likelihood_ = -self.objective_
        return self

    @property
    def profiles_(self) -> pd.DataFrame:
        """The sources, a row for each."""
        check_is_fitted(self, "model_")
        return _source_profiles(self.model_)

    def _encode_training(self, X: Any, sample_weight: Any) -> TrainingSet:
        self._check_device()
        if isinstance(self.init, str) and self.init != "auto":
            raise ValueError(f'init={self.init!r} is not for Admixture. Give "auto", or rows.')
        return super()._encode_training(X, sample_weight)

    def _new_rows(self, X: Any, sample_weight: Any = None, labels_only: bool = False) -> Data:
        self._check_device()
        return super()._new_rows(X, sample_weight)

    def _check_device(self) -> None:
        if self.device != "cpu":
            raise ValueError(f'Admixture runs on CPUs, but device={self.device!r}. Use "cpu".')

    def _prepare(self, request: FitRequest) -> Prepared:
        """Sample the rows, set `distribution_`, and build the family and transforms for it."""
        columns, size = self.columns_, request.settings.sample_size
        if not columns.sparse:
            size = min(size, max(_SAMPLE_CELLS // len(columns.used), _MIN_SAMPLE_ROWS))
        rows = request.data.sample(size, request.rng)
        is_given = self.distribution != "auto"
        self.distribution_ = self.distribution if is_given else distribution_of(columns, rows)
        return prepare_rows(self.distribution_, columns, rows)

    def _search_settings(self, request: FitRequest) -> SearchSettings:
        auto_tol = _TOL_FOR_COUNTS if self.distribution_ == "multinomial" else _TOL
        return replace(request.settings, tol=auto_tol) if self.tol == "auto" else request.settings

    def _choice(self, request: FitRequest) -> Choice:
        family, _, rows = self._prepare(request)
        return choose_n_sources(family, rows, self._search_settings(request), request.rng)

    def _solve(self, request: FitRequest, known: Array | None = None) -> Fit:
        family, transforms, rows = self._prepare(request)
        settings = self._search_settings(request)
        data = request.data_after(transforms)
        if request.start is None:
            scores = PrincipalScores.of(family, rows, settings.n_clusters - 1)
            cells = family.cells(rows) if settings.n_init > 1 else None
            start = initial_sources(scores, cells, settings, request.rng)
        else:
            points = family.space.as_points(transformed(transforms, request.start))
            # Shrink towards the mean: EM cannot move a probability away from exactly 0 or 1.
            start = family.probabilities_of(0.9 * points + 0.1 * family.space.features.mean)
        run = fit_admixture(
            family, whole_parts(data).apply(family.cells).keep(), start, settings, known
        )
        history = np.array([[run.n_iter, -run.log_likelihood * family.evidence]])
        family = family.with_sources(run.state.sources)
        fit = Fit(transforms, SearchResult(family, history, run.n_iter, run.converged), data)
        if self.distribution_ != "multinomial":
            return fit.with_typicality(Typicality(Euclidean.of(self.columns_.features)))
        subset = rows.take(np.arange(0, rows.n_rows, rows.n_rows // _TYPICALITY_ROWS + 1))
        median = float(np.median(family.outlier_distance(subset)))
        return fit.with_typicality(Typicality(None, median if median > 0 else 1.0))

    def _store(self, fit: Fit, request: FitRequest, training: TrainingSet) -> None:
        super()._store(fit, request, training)
        self.__dict__.setdefault("known_labels_", None)
        self.log_likelihood_ = -self.objective_


def _encode_known(known: Any, request: FitRequest) -> tuple[list[Any] | None, Array | None]:
    """Validate `known`. Returns the sorted labels, and each row's index in them or else -1."""
    if known is None:
        return None, None
    if isinstance(request.data, ShuffledData):
        raise ValueError("Dask shuffles these rows, so known cannot follow them. Pass X.persist().")
    cells, n_rows = np.asarray(known, object), request.data.n_rows
    if isinstance(known, str):
        raise ValueError(f"known takes the labels themselves, as in X.pop({known!r}), not a name.")
    if cells.shape != (n_rows,):
        raise ValueError(
            f"known has shape {cells.shape}; expected a label for each of {n_rows} rows."
        )
    codes, distinct = pd.factorize(cells)
    by_code = [None if label in _UNKNOWN_LABELS else label for label in map(as_label, distinct)]
    labels = sorted(set(by_code) - {None}, key=lambda label: (isinstance(label, str), label))
    if not labels:
        raise ValueError("known holds no label. Label some rows, or leave it unset.")
    if len(labels) == 1 and not request.settings.n_clusters:
        raise ValueError(
            f"known holds only the label {listed(labels)}, so every row would be wholly of it. "
            "Label rows of another source, or give the number of sources."
        )
    if 0 < request.settings.n_clusters < len(labels):
        raise ValueError(
            f"known holds {len(labels)} labels ({listed(labels)}), but n_clusters="
            f"{request.settings.n_clusters}. Leave the label of an unknown row blank."
        )
    index_of = {label: index for index, label in enumerate(labels)}
    return labels, np.array([index_of.get(label, -1) for label in [*by_code, None]])[codes]


def _pin_known(membership: Any, sources: Array) -> tuple[Array, Array]:
    """Set each labelled row wholly to its source. Returns the memberships and the labels.

    The results are NumPy arrays even if `membership` is a Dask array.
    """
    membership, is_known = np.array(membership), sources >= 0
    membership[is_known] = np.eye(membership.shape[1])[sources[is_known]]
    return membership, membership.argmax(axis=1)


def _source_profiles(model: Model) -> pd.DataFrame:
    """The sources as a frame, labelled with the table's column names and levels."""
    family, columns = model.family, model.columns
    assert isinstance(family, Admixed) and columns is not None
    sources, index = family.sources.astype(float), pd.RangeIndex(family.n_clusters, name="source")
    if isinstance(family, AdmixedLevels):
        labels = pd.MultiIndex.from_tuples(_level_labels(model, columns), names=["column", "level"])
        return pd.DataFrame(sources, index, labels)
    # Constant and empty variants or terms are kept, so that the result lines up with the input.
    is_constant, is_empty = columns.reasons == Reason.CONSTANT, columns.reasons == Reason.EMPTY
    are_genotypes = isinstance(family, AdmixedGenotypes)
    is_constant &= columns.kinds == Kind.NUMBER
    # Any other constant, such as a year, is not a variant or a term.
    is_constant &= np.isin(columns.centre, (0, 1, 2) if are_genotypes else 0)
    profiles = columns.for_all_columns(sources)
    shown = (columns.reasons == 0) | is_empty | is_constant
    if are_genotypes:
        profiles[:, is_constant] = (columns.centre[is_constant] / family.draws[0]).clip(0, 1)
        profiles[:, is_empty] = 0 if columns.sparse else np.nan
    positions = np.flatnonzero(shown)
    return pd.DataFrame(profiles[:, shown], index, list(map(columns.name, positions.tolist())))


def _level_labels(model: Model, columns: Columns) -> list[tuple[Any, Any]]:
    """The (column, level) of each feature of a categorical model, after its recodings."""
    used = columns.used.tolist()
    levels = [columns.vocabulary.levels(column) for column in used]
    for step in model.transforms:
        if isinstance(step, Alleles):
            for index in np.flatnonzero(step.is_genotype):
                levels[index] = alleles_of(levels[index])
        elif isinstance(step, NumbersAsLevels):
            values = np.split(step.values, starts_of(step.n_values)[1:-1])
            for index in np.flatnonzero(step.n_values):
                numbers = values[index] / columns.factor[used[index]] + columns.centre[used[index]]
                if columns.discrete[used[index]]:
                    levels[index] = [levels[index][round(rank)] for rank in numbers]
                else:
                    rounding_error = 1e-4 * np.abs(numbers).max()
                    levels[index] = [float(f"{x * (abs(x) > rounding_error):.4g}") for x in numbers]
    return [
        (columns.name(column), level)
        for column, column_levels in zip(used, levels, strict=True)
        for level in column_levels
    ]
