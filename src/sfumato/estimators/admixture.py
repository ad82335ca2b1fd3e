"""Rows as mixtures of sources: ancestries, topics and grades of membership.

Rows whose source is known.

The sources of an admixture, by the names of the table's columns and levels.
"""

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
from sfumato.engines.data import Data
from sfumato.engines.partitions import whole_parts
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.parameters import with_parameters
from sfumato.families.admixture import Admixed, AdmixedGenotypes, AdmixedLevels
from sfumato.families.base import Typicality
from sfumato.model import Model
from sfumato.optimize.admixture import PrincipalScores, first_sources, fit_from
from sfumato.optimize.request import Fit, FitRequest
from sfumato.optimize.restarts import SearchResult, SearchSettings
from sfumato.selection.admixture import Prepared, choose_n_sources, distribution_of, read_as
from sfumato.selection.choice import Choice
from sfumato.transforms.base import transformed
from sfumato.transforms.recoding import Alleles, NumbersAsLevels, alleles_of
from sfumato.wording import listed

_SAMPLE_CELLS, _LEAST_SAMPLE_ROWS = 2**26, 500
_ROWS_FOR_SCALE = 256
_TOL, _TOL_FOR_COUNTS = 1e-5, 1e-4

_UNKNOWN = "-", -1, "-1"  # as in ADMIXTURE's .pop files, and in scikit-learn


@with_parameters
class Admixture(SoftClusterer):
    """Each row is a mixture of sources. Memberships are its proportions, not probabilities.

    For genotypes the sources are ancestral populations, for word counts topics, and for categories
    the pure types of a grade-of-membership model. The estimates are those of maximum likelihood.
    A missing cell is left out of it, and a row with no cell at all has equal proportions. New rows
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
        "auto" starts from the corners of the rows along their principal axes.
    n_init : int
        Starts. They are compared on a sample, and the likeliest goes on.
    tol : float or "auto"
        A run ends when a step gains less than this in log-likelihood for each parameter. "auto" is
        1e-5, or 1e-4 for counts, whose many rare terms settle long after the proportions have.
    device : "cpu"
        This method does not run on a GPU.

    Attributes
    ----------
    profiles_ : DataFrame of n_clusters_ rows
        The sources: the frequency of each variant's counted allele, or the probability of each
        term, or of each (column, level).
    distribution_ : str
        What the cells were taken for.
    log_likelihood_ : float
        The total over the training rows' draws, with no binomial or multinomial coefficient.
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
    _sign_of_no_structure: ClassVar[str] = "one source predicts held-out cells as well as several"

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
            request = self._request(self._training_rows(X, sample_weight))
            self.known_labels_, sources = known_sources(known, request)
            if self.known_labels_ and not request.plan.n_clusters:
                plan = replace(request.plan, n_clusters=len(self.known_labels_))
                request = replace(request, plan=plan)
            request = request if request.plan.n_clusters else self._with_chosen_n_clusters(request)
            fit = self._solve(request, sources)
            self._store(fit, request)
            if sources is not None:
                self.membership_, self.labels_ = with_known(self.membership_, sources)
                self.objective_ = float(fit.solution.history[-1, 1])
                self.log_likelihood_ = -self.objective_
        return self

    @property
    def profiles_(self) -> pd.DataFrame:
        """The sources, a row for each."""
        check_is_fitted(self, "model_")
        return source_profiles(self.model_)

    def _training_rows(self, X: Any, sample_weight: Any) -> Data:
        self._refuse_card()
        if isinstance(self.init, str) and self.init != "auto":
            raise ValueError(f'init={self.init!r} is not for Admixture. Give "auto", or rows.')
        return super()._training_rows(X, sample_weight)

    def _new_rows(self, X: Any, sample_weight: Any = None, labels_only: bool = False) -> Data:
        self._refuse_card()
        return super()._new_rows(X, sample_weight)

    def _refuse_card(self) -> None:
        if self.device != "cpu":
            raise ValueError(f'Admixture runs on CPUs, but device={self.device!r}. Use "cpu".')

    def _read(self, request: FitRequest) -> Prepared:
        columns, size = self.columns_, request.plan.sample_size
        if not columns.sparse:
            size = min(size, max(_SAMPLE_CELLS // len(columns.used), _LEAST_SAMPLE_ROWS))
        rows = request.data.sample(size, request.rng)
        is_given = self.distribution != "auto"
        self.distribution_ = self.distribution if is_given else distribution_of(columns, rows)
        return read_as(self.distribution_, columns, rows)

    def _plan(self, request: FitRequest) -> SearchSettings:
        usual = _TOL_FOR_COUNTS if self.distribution_ == "multinomial" else _TOL
        return replace(request.plan, tol=usual) if self.tol == "auto" else request.plan

    def _choice(self, request: FitRequest) -> Choice:
        family, _, rows = self._read(request)
        return choose_n_sources(family, rows, self._plan(request), request.rng)

    def _solve(self, request: FitRequest, known: Array | None = None) -> Fit:
        (family, transforms, rows), plan = self._read(request), self._plan(request)
        data = request.data_after(transforms)
        if request.start is None:
            cloud = PrincipalScores.of(family, rows, plan.n_clusters - 1)
            cells = family.cells(rows) if plan.n_init > 1 else None
            start = first_sources(cloud, cells, plan, request.rng)
        else:
            points = family.space.locate(transformed(transforms, request.start))
            start = family.probabilities_of(0.9 * points + 0.1 * family.space.features.mean)
        run = fit_from(family, whole_parts(data).apply(family.cells).keep(), start, plan, known)
        history = np.array([[run.n_iter, -run.log_likelihood * family.evidence]])
        family = family.with_sources(run.state.sources)
        fit = Fit(transforms, SearchResult(family, history, run.n_iter, run.converged), data)
        if self.distribution_ != "multinomial":
            return fit.with_typicality(Typicality(Euclidean.of(self.columns_.features)))
        some = rows.take(np.arange(0, rows.n_rows, rows.n_rows // _ROWS_FOR_SCALE + 1))
        usual = float(np.median(family.outlier_distance(some)))
        return fit.with_typicality(Typicality(None, usual if usual > 0 else 1.0))

    def _store(self, fit: Fit, request: FitRequest) -> None:
        super()._store(fit, request)
        self.__dict__.setdefault("known_labels_", None)
        self.log_likelihood_ = -self.objective_


def known_sources(known: Any, request: FitRequest) -> tuple[list[Any] | None, Array | None]:
    """The labels in order, and each row's place among them, or -1."""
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
    found = [None if own in _UNKNOWN else own for own in map(as_label, distinct)]
    labels = sorted(set(found) - {None}, key=lambda label: (isinstance(label, str), label))
    if not labels:
        raise ValueError("known holds no label. Label some rows, or leave it unset.")
    if len(labels) == 1 and not request.plan.n_clusters:
        raise ValueError(
            f"known holds only the label {listed(labels)}, so every row would be wholly of it. "
            "Label rows of another source, or give the number of sources."
        )
    if 0 < request.plan.n_clusters < len(labels):
        raise ValueError(
            f"known holds {len(labels)} labels ({listed(labels)}), but n_clusters="
            f"{request.plan.n_clusters}. Leave the label of an unknown row blank."
        )
    places = {label: place for place, label in enumerate(labels)}
    return labels, np.array([places.get(label, -1) for label in [*found, None]])[codes]


def with_known(membership: Any, sources: Array) -> tuple[Array, Array]:
    """In memory, as `sources` are, though the results may come as Dask arrays."""
    membership, is_known = np.array(membership), sources >= 0
    membership[is_known] = np.eye(membership.shape[1])[sources[is_known]]
    return membership, membership.argmax(axis=1)


def source_profiles(model: Model) -> pd.DataFrame:
    family, columns = model.family, model.columns
    assert isinstance(family, Admixed) and columns is not None
    sources, index = family.sources.astype(float), pd.RangeIndex(family.n_clusters, name="source")
    if isinstance(family, AdmixedLevels):
        labels = pd.MultiIndex.from_tuples(_levels(model, columns), names=["column", "level"])
        return pd.DataFrame(sources, index, labels)
    # Variants and terms that say nothing keep their place, so that lines match those of the file.
    is_constant, is_empty = (columns.reasons == own for own in (Reason.CONSTANT, Reason.EMPTY))
    are_genotypes = isinstance(family, AdmixedGenotypes)
    is_constant &= columns.kinds == Kind.NUMBER
    is_constant &= np.isin(columns.centre, (0, 1, 2) if are_genotypes else 0)  # and so no year
    profiles = columns.for_all_columns(sources)
    shown = (columns.reasons == 0) | is_empty | is_constant
    if are_genotypes:
        profiles[:, is_constant] = (columns.centre[is_constant] / family.draws[0]).clip(0, 1)
        profiles[:, is_empty] = 0 if columns.sparse else np.nan
    positions = np.flatnonzero(shown)
    return pd.DataFrame(profiles[:, shown], index, list(map(columns.name, positions.tolist())))


def _levels(model: Model, columns: Columns) -> list[tuple[Any, Any]]:
    used = columns.used.tolist()
    levels = [columns.vocabulary.levels(column) for column in used]
    for step in model.transforms:
        if isinstance(step, Alleles):
            for place in np.flatnonzero(step.is_genotype):
                levels[place] = alleles_of(levels[place])
        elif isinstance(step, NumbersAsLevels):
            values = np.split(step.values, starts_of(step.n_values)[1:-1])
            for place in np.flatnonzero(step.n_values):
                numbers = values[place] / columns.factor[used[place]] + columns.centre[used[place]]
                if columns.discrete[used[place]]:
                    levels[place] = [levels[place][round(rank)] for rank in numbers]
                else:
                    noise = 1e-4 * np.abs(numbers).max()
                    levels[place] = [float(f"{x * (abs(x) > noise):.4g}") for x in numbers]
    return [(columns.name(c), level) for c, own in zip(used, levels, strict=True) for level in own]
