"""The base classes of the clusterers: `fit`, and the methods that score new rows.

A subclass implements `_solve`. The steps around it are the same for every method.
"""

import sys
from copy import deepcopy
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, ClassVar, Self

from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoding.encoder import decode
from sfumato.columns.pipeline import encode
from sfumato.engines.data import Data, Statistics
from sfumato.engines.devices import find_device
from sfumato.engines.threads import running
from sfumato.estimators.inputs import new_rows, training_rows
from sfumato.estimators.parameters import make_rng, with_parameters
from sfumato.estimators.tabular import TableEstimator
from sfumato.estimators.training import TrainingSet
from sfumato.estimators.warnings import CollapseWarning, NoStructureWarning, warn
from sfumato.model import Model
from sfumato.optimize.request import Fit, FitRequest, count_distinct
from sfumato.optimize.restarts import Progress, SearchSettings
from sfumato.optimize.summary import FitSummary, finish_model
from sfumato.selection.choice import Choice, choose_for_table
from sfumato.selection.structure_test.verdict import has_structure

_SEARCH_PARAMETERS = "search", "n_init", "population_size", "n_generations", "max_iter", "tol"
_NOT_CONVERGED = (
    "The clusters were still moving after max_iter={} iterations, by more than tol={}. "
    "Raise max_iter or tol."
)
_NO_STRUCTURE = (
    "No structure found: {}. "
    "All rows are in one cluster. Give n_clusters for a split, which will be arbitrary."
)


class RowScorer(TableEstimator):
    """The prediction methods of a clusterer, which need only its fitted `model_`."""

    model_: Model
    device: str

    def predict(self, X: Any) -> Any:
        """Each row's cluster of highest membership.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            Rows to score. Columns are matched by name if both tables have names.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._predict(X, "labels")[0]

    def predict_proba(self, X: Any) -> Any:
        """Each row's membership in each cluster.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            Rows to score. Columns are matched by name if both tables have names.

        Returns
        -------
        ndarray of shape (n_rows, n_clusters_)
            Each row sums to 1.
        """
        return self._predict(X, "memberships")[0]

    def score_samples(self, X: Any) -> Any:
        """How typical each row is of its cluster.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            Rows to score. Columns are matched by name if both tables have names.

        Returns
        -------
        ndarray of shape (n_rows,)
            In (0, 1]: 1/2 at the typical distance, and near 0 for a row that fits no cluster.
        """
        return self._predict(X, "typicality")[0]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the objective of these rows.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            Rows to score. Columns are matched by name if both tables have names.
        y : None, default=None
            Ignored.
        sample_weight : array of shape (n_rows,) or str, default=None
            The weights, or the name of their column. Whole weights act as repeated rows.

        Returns
        -------
        float
            It does not compare across `m`, `gamma` or the number of clusters.
        """
        check_is_fitted(self, "model_")
        with running(self.n_jobs):
            return -float(self._new_rows(X, sample_weight).total(self.model_.objective)[0])

    def _new_rows(self, X: Any, sample_weight: Any = None, labels_only: bool = False) -> Data:
        """Encode new rows. With `labels_only`, a precomputed kernel needs no K(x, x)."""
        return new_rows(self.columns_, X, sample_weight, self.device, type(self).__name__)

    def _predict(self, X: Any, result: str) -> Statistics:
        """Apply the method of `model_` named `result` to every row of `X`."""
        check_is_fitted(self, "model_")
        with running(self.n_jobs):
            data = self._new_rows(X, labels_only=result == "labels")
            return data.collect(getattr(self.model_, result))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Fall back to the CPU if a model fitted on a GPU is unpickled where there is none."""
        super().__setstate__(state)
        if self.device != "cpu" and hasattr(self, "model_"):
            try:
                find_device(str(self.device))
            except ValueError:
                warn(
                    UserWarning(f'There is no {self.device} here. The model now has device="cpu".')
                )
                self.device = "cpu"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")


@with_parameters
class SoftClusterer(ClusterMixin, RowScorer):
    """A clusterer that gives each row a membership in each cluster.

    Parameters
    ----------
    n_clusters : int or "auto"
        "auto" takes the best of `k_scores_`. If the rows group no better than with each column
        shuffled, it warns and gives one cluster.
    basis : list of names, positions or patterns such as "Q2_*"
        The columns to cluster on; None is all. The other usable columns are only described.
    codebook : DataFrame or path
        A `sfumato.codebook`, whole or in part, which says how to read the columns and what they
        are for. The other parameters go over it.
    center_rows : list of names, positions or patterns, or "all"
        Ratings, tick boxes or time points from which each row's mean is subtracted, so that
        clusters differ in pattern and not in level. Results still show the answers as given.
    scale : {"auto", "range", "standard", "tfidf", "hellinger"} or None
        How number columns are scaled. "tfidf" is for word counts. "hellinger" takes the roots of
        each row's shares, for counts in which a few columns dominate.
    init : {"auto", "k-means++", "random", "density"}, or one row for each cluster
        Where the search starts. Given rows, such as `cluster_centers_`, there is no search.
    n_init : int
        Restarts. They share each pass over a sample of the rows.
    max_iter : int
        The most iterations of one run.
    tol : float
        A run ends when prototypes move by less than this share of their spread; 0 never ends early.
    device : {"cpu", "cuda"}
        Where the passes over the rows run.
    verbose : bool or callable
        Report each stage on standard error, or call `verbose(stage, done, most)` at each step.

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        Each training row's cluster of highest membership.
    membership_ : ndarray of shape (n_rows, n_clusters_)
        The training rows' memberships. Each row sums to 1.
    cluster_centers_ : DataFrame or ndarray of shape (n_clusters_, n_features_in_)
        One row for each cluster, in the input's columns, labels and units.
    n_clusters_ : int
        The number of clusters.
    cluster_names_ : list of str or None
        The names from `name_clusters`. A new fit drops them.
    training_sizes_ : ndarray of shape (3, n_clusters_)
        Each cluster's training rows of positive weight, their weights, and their squared weights.
    converged_ : bool
        Whether the fit converged within `max_iter` iterations. If not, it warns.
    n_iter_ : int
        The iterations of the last run.
    objective_ : float
        What the method minimises, at the end of the fit.
    scale_ : str or None
        The scaling that was used.
    k_scores_ : dict
        The score of each number of clusters, if `n_clusters="auto"`.
    k_ties_ : list of int
        The numbers that score about as well as the best, which is among them.
    structure_ : {"groups", "continuum", "none"} or None
        If `n_clusters="auto"`: whether the rows form distinct groups, a continuum that the clusters
        cut into slices, or neither. None for a single column or a precomputed kernel.
    has_structure_ : bool or None
        Whether `structure_` is other than "none"; None if that is.
    structure_p_values_ : dict
        The p-values behind `structure_`, by the null model that was tested.
    search_history_ : ndarray of shape (n_stages, 2)
        The steps taken, and the best objective found, after each stage of the search.
    """

    n_clusters: int | str = 2
    _: KW_ONLY
    basis: Any = None
    codebook: Any = None
    center_rows: Any = None
    scale: str | None = "auto"
    init: Any = "auto"
    n_init: int = 10
    max_iter: int = 300
    tol: float = 1e-5
    device: str = "cpu"
    verbose: int | Progress = 0

    cluster_names_ = None

    # Methods of the family whose results for the training rows become fitted attributes.
    _row_results: ClassVar[tuple[str, ...]] = ()
    # Completes the message of `NoStructureWarning`.
    _no_structure_reason: ClassVar[str] = "the rows group no better than with each column shuffled"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            A pandas, polars, Arrow or Dask table, a matrix or tensor, genotypes, documents or an
            AnnData. Missing cells may stay.
        y : None, default=None
            Ignored.
        sample_weight : array of shape (n_rows,) or str, default=None
            The weights, or the name of their column. Whole weights act as repeated rows.

        Returns
        -------
        self
        """
        with self._fitting():
            training = self._encode_training(X, sample_weight)
            request = self._resolve_n_clusters(self._make_request(training.rows))
            self._store(self._solve(request), request, training)
        return self

    @property
    def cluster_centers_(self) -> Any:
        """One row for each cluster, in the input's columns, labels and units."""
        check_is_fitted(self, "model_")
        return self._decode_centres()

    def _encode_training(self, X: Any, sample_weight: Any) -> TrainingSet:
        """Learn the columns of `X`, set the fitted attributes that describe them, and encode it."""
        table, rows = training_rows(X, self.column_options(), sample_weight, self.device)
        self._store_columns(table.columns)
        return TrainingSet.from_table(table, rows)

    def _make_request(self, data: Data) -> FitRequest:
        """Gather the rows and the parameters for `_solve`. `n_clusters` is 0 while it is "auto"."""
        settings = {name: getattr(self, name) for name in _SEARCH_PARAMETERS if hasattr(self, name)}
        n_clusters = 0 if isinstance(self.n_clusters, str) else int(self.n_clusters)
        start = None
        if isinstance(self.init, str):
            settings["init"] = self.init
        else:
            start = self._encode_init()
            if n_clusters not in (0, start.n_rows):
                raise ValueError(f"init has {start.n_rows} rows, but n_clusters={n_clusters}.")
            n_clusters = start.n_rows
        if n_clusters and (n_distinct := count_distinct(data, n_clusters)) < n_clusters:
            raise ValueError(
                f"n_clusters={n_clusters} is more than the {n_distinct} distinct rows of the table "
                f"(n_samples={data.n_rows}). Ask for fewer clusters."
            )
        search = SearchSettings(n_clusters, progress=self._progress_callback(), **settings)
        m = getattr(self, "m", "auto")
        return FitRequest(data, m, search, make_rng(self.random_state), start)

    def _encode_init(self) -> Matrix:
        """Encode the initial centres that the user gave as rows of the table."""
        columns = replace(self.columns_, covariates=None)  # a centre is of the average batch
        return encode(columns, self.init, owner=type(self).__name__)[0]

    def _progress_callback(self) -> Progress | None:
        if callable(self.verbose) or not self.verbose:
            return self.verbose or None
        name = type(self).__name__

        def report(stage: str, done: int, total: int) -> None:
            sys.stderr.write(f"[{name}] {stage} {done}/{total}\n")

        return report

    def _resolve_n_clusters(self, request: FitRequest) -> FitRequest:
        """Choose the number of clusters if it was not given, and record the scores behind it."""
        if request.settings.n_clusters:
            return request
        # The generator is copied, so that the fit is the same as if this number had been given.
        choice = self._choice(replace(request, rng=deepcopy(request.rng)))
        self.k_scores_, self.structure_ = choice.scores, choice.structure
        self.has_structure_ = has_structure(choice.structure)
        self.k_ties_, self.structure_p_values_ = list(choice.tied), dict(choice.p_values or {})
        if choice.structure == "none":
            warn(NoStructureWarning(_NO_STRUCTURE.format(self._no_structure_reason)))
        return replace(request, settings=replace(request.settings, n_clusters=choice.n_clusters))

    def _choice(self, request: FitRequest) -> Choice:
        """Score the candidate numbers of clusters, and test the rows for structure."""
        return choose_for_table(request, self.columns_)

    def _solve(self, request: FitRequest) -> Fit:
        """Run the method's optimisation. It may set fitted attributes that only this method has."""
        raise NotImplementedError

    def _store(self, fit: Fit, request: FitRequest, training: TrainingSet) -> None:
        """Make a last pass over the training rows, set the fitted attributes, and warn."""
        family, history, self.n_iter_, self.converged_ = fit.solution
        model = Model(training.columns, fit.transforms, family)
        self.model_, summary, (self.membership_, self.labels_) = finish_model(model, fit.data)
        self.n_clusters_, self.training_sizes_ = family.n_clusters, summary.sizes
        self.__dict__.update(training.fitted_attributes(self.model_))
        self.objective_, self.search_history_ = summary.objective, history
        for result in self._row_results:
            setattr(self, f"{result}_", *fit.data.collect(partial(self.model_.by_cluster, result)))
        self._warn_of_collapse(fit, request, summary)
        if not self.converged_:
            warn(ConvergenceWarning(_NOT_CONVERGED.format(self.max_iter, self.tol)))

    def _warn_of_collapse(self, fit: Fit, request: FitRequest, summary: FitSummary) -> None:
        pairs, n_clusters = summary.coinciding, self.n_clusters_
        if not pairs:
            return
        if len(pairs) == n_clusters * (n_clusters - 1) // 2:
            problem = f"The fit collapsed: every membership is about 1/{n_clusters}"
        else:
            problem = "Clusters {} and {} coincide".format(*pairs[0])
        warn(CollapseWarning(problem + self._collapse_advice(fit, request)))

    def _collapse_advice(self, fit: Fit, request: FitRequest) -> str:
        """The end of the message of a `CollapseWarning`."""
        return ". Ask for fewer clusters."

    def _decode_centres(self) -> Any:
        """The centres in the input's units. With `center_rows`, they are uncentred means."""
        centres = getattr(self, "answer_centres_", self.model_.centres)
        return decode(self.columns_.uncentred, centres)
