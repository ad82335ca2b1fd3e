"""Rows as mixtures of sources: ancestries, topics and grades of membership."""

from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from sfumato.arrays import Array
from sfumato.auto.choosing import Choice
from sfumato.auto.distributions import Prepared, distribution_of, read_as
from sfumato.auto.held_out_cells import choose_n_sources
from sfumato.blocks.euclidean import Euclidean
from sfumato.engines.data import Data
from sfumato.engines.whole import whole_parts
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.docstrings import with_parameters
from sfumato.estimators.known import known_sources, with_known
from sfumato.estimators.source_profiles import source_profiles
from sfumato.families.typicality import Typicality
from sfumato.search.admixture import first_sources, fit_from
from sfumato.search.corners import Cloud
from sfumato.search.request import Fit, FitRequest
from sfumato.search.searches import Plan, Solution
from sfumato.transforms.transform import transformed

_SAMPLE_CELLS, _LEAST_SAMPLE_ROWS = 2**26, 500
_ROWS_FOR_SCALE = 256
_TOL, _TOL_FOR_COUNTS = 1e-5, 1e-4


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

    def _plan(self, request: FitRequest) -> Plan:
        usual = _TOL_FOR_COUNTS if self.distribution_ == "multinomial" else _TOL
        return replace(request.plan, tol=usual) if self.tol == "auto" else request.plan

    def _choice(self, request: FitRequest) -> Choice:
        family, _, rows = self._read(request)
        return choose_n_sources(family, rows, self._plan(request), request.rng)

    def _solve(self, request: FitRequest, known: Array | None = None) -> Fit:
        (family, transforms, rows), plan = self._read(request), self._plan(request)
        data = request.data_after(transforms)
        if request.start is None:
            cloud = Cloud.of(family, rows, plan.n_clusters - 1)
            cells = family.cells(rows) if plan.n_init > 1 else None
            start = first_sources(cloud, cells, plan, request.rng)
        else:
            points = family.space.locate(transformed(transforms, request.start))
            start = family.probabilities_of(0.9 * points + 0.1 * family.space.features.mean)
        run = fit_from(family, whole_parts(data).apply(family.cells).keep(), start, plan, known)
        history = np.array([[run.n_iter, -run.log_likelihood * family.evidence]])
        family = family.with_sources(run.state.sources)
        fit = Fit(transforms, Solution(family, history, run.n_iter, run.converged), data)
        if self.distribution_ != "multinomial":
            return fit.with_typicality(Typicality(Euclidean.of(self.columns_.features)))
        some = rows.take(np.arange(0, rows.n_rows, rows.n_rows // _ROWS_FOR_SCALE + 1))
        usual = float(np.median(family.remoteness(some)))
        return fit.with_typicality(Typicality(None, usual if usual > 0 else 1.0))

    def _store(self, fit: Fit, request: FitRequest) -> None:
        super()._store(fit, request)
        self.__dict__.setdefault("known_labels_", None)
        self.log_likelihood_ = -self.objective_
