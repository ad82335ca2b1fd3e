"""What a fitted clusterer says of new rows.

The life of a fit, the same for every clusterer. A subclass supplies `_solve`.

The clusters of centred rows, told in the answers that were given.
"""

import sys
from copy import deepcopy
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoding.encoder import EncodedRows, collect, decode
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.partitions import merged
from sfumato.columns.pipeline import encode, encode_table
from sfumato.engines.data import Data, Statistics, add_statistics
from sfumato.engines.devices import find_device
from sfumato.engines.threads import running
from sfumato.estimators.inputs import new_rows, training_rows
from sfumato.estimators.parameters import generator_of, with_parameters
from sfumato.estimators.tabular import TableEstimator
from sfumato.estimators.warnings import CollapseWarning, NoStructureWarning, warn
from sfumato.model import Model
from sfumato.optimize.collapse import coinciding_pairs
from sfumato.optimize.request import Fit, FitRequest, count_distinct
from sfumato.optimize.restarts import Progress, SearchSettings
from sfumato.optimize.summary import FitSummary, finish_model
from sfumato.selection.choice import Choice, choose_for_precomputed, choose_for_table
from sfumato.selection.structure_test.verdict import has_structure

_PLAN_PARAMETERS = "search", "n_init", "population_size", "n_generations", "max_iter", "tol"
_NOT_CONVERGED = (
    "The clusters were still moving after max_iter={} iterations, by more than tol={}. "
    "Raise max_iter or tol."
)
_NO_STRUCTURE = (
    "No structure found: {}. "
    "All rows are in one cluster. Give n_clusters for a split, which will be arbitrary."
)


class RowScorer(TableEstimator):
    """The part of a clusterer that needs only its `model_`."""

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
        return self._collect(X, "labels")[0]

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
        return self._collect(X, "memberships")[0]

    def score_samples(self, X: Any) -> Any:
        """How typical each row is of its cluster.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            Rows to score. Columns are matched by name if both tables have names.

        Returns
        -------
        ndarray of shape (n_rows,)
            In (0, 1]: 1/2 is usual, and a low row fits no cluster.
        """
        return self._collect(X, "typicality")[0]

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
        return new_rows(self.columns_, X, sample_weight, self.device, type(self).__name__)

    def _collect(self, X: Any, result: str) -> Statistics:
        check_is_fitted(self, "model_")
        with running(self.n_jobs):
            data = self._new_rows(X, labels_only=result == "labels")
            return data.collect(getattr(self.model_, result))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A model that was fitted on a card still predicts where there is none."""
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
        "auto" takes the best of `k_scores_`, by the likelihood or by neighbours. If the rows
        group no better than with each column shuffled, it warns and gives one cluster.
    basis : list of names, positions or patterns such as "Q2_*"
        The columns to cluster on; None is all. The other usable columns are only described.
    center_rows : list of names, positions or patterns, or "all"
        Ratings, tick boxes or time points from which each row's own mean is taken out, so that
        clusters differ in pattern and not in level. Results still show the answers as given.
    scale : {"auto", "range", "standard", "tfidf"} or None
        How number columns are scaled. "tfidf" is for word counts.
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
        One row for each cluster, in the input's own columns, labels and units.
    n_clusters_ : int
        The number of clusters.
    cluster_names_ : list of str or None
        The names from `name_clusters`. A new fit drops them.
    training_sizes_ : ndarray of shape (3, n_clusters_)
        Each cluster's training rows of positive weight, their weights, and their squared weights.
    converged_ : bool
        Whether the fit settled within `max_iter` iterations. If not, it warns.
    n_iter_ : int
        The iterations of the last run.
    objective_ : float
        What the method minimises, at the end of the fit.
    scale_ : str or None
        The scaling that was used.
    k_scores_ : dict
        The score of each number of clusters, if `n_clusters="auto"`.
    structure_ : {"groups", "continuum", "none"} or None
        If `n_clusters="auto"`: whether the rows form distinct groups, one cloud that the clusters
        cut into slices, or neither. None for a single column or a precomputed kernel.
    has_structure_ : bool or None
        Whether `structure_` is other than "none"; None if that is.
    search_history_ : ndarray of shape (n_stages, 2)
        The steps taken, and the best objective found, after each stage of the search.
    """

    n_clusters: int | str = 2
    _: KW_ONLY
    basis: Any = None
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
    _sign_of_no_structure: ClassVar[str] = "the rows group no better than with each column shuffled"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            A pandas, polars, Arrow or Dask table, or a matrix. Missing cells may stay.
        y : None, default=None
            Ignored.
        sample_weight : array of shape (n_rows,) or str, default=None
            The weights, or the name of their column. Whole weights act as repeated rows.

        Returns
        -------
        self
        """
        with self._fitting():
            request = self._request(self._training_rows(X, sample_weight))
            request = request if request.plan.n_clusters else self._with_chosen_n_clusters(request)
            fit = self._solve(request)
            self._store(fit, request)
        return self

    @property
    def cluster_centers_(self) -> Any:
        """One row for each cluster, in the input's own columns, labels and units."""
        check_is_fitted(self, "columns_")
        centres = self.answer_centres_ if len(self.columns_.centred) else self.model_.centres
        return decode(self.columns_.uncentred, centres)

    def _solve(self, request: FitRequest) -> Fit:
        raise NotImplementedError

    def _choice(self, request: FitRequest) -> Choice:
        if not hasattr(self, "columns_"):
            return choose_for_precomputed(request)
        return choose_for_table(request, self.columns_)

    def _with_chosen_n_clusters(self, request: FitRequest) -> FitRequest:
        # With a generator of its own, the choice leaves the fit as it would be with k given.
        choice = self._choice(replace(request, rng=deepcopy(request.rng)))
        self.k_scores_, self.structure_ = choice.scores, choice.structure
        self.has_structure_ = has_structure(choice.structure)
        if choice.structure == "none":
            warn(NoStructureWarning(_NO_STRUCTURE.format(self._sign_of_no_structure)))
        return replace(request, plan=replace(request.plan, n_clusters=choice.n_clusters))

    def _training_rows(self, X: Any, sample_weight: Any) -> Data:
        table, data = training_rows(X, self.column_options(), sample_weight, self.device)
        self._remember_columns(table.columns)
        if len(table.columns.centred):
            self._centred_table = table  # until `_store` has read the answers from it
        return data

    def _request(self, data: Data) -> FitRequest:
        """The plan's `n_clusters` is 0 while it is still to be chosen."""
        settings = {name: getattr(self, name) for name in _PLAN_PARAMETERS if hasattr(self, name)}
        n_clusters = 0 if isinstance(self.n_clusters, str) else int(self.n_clusters)
        start = None
        if isinstance(self.init, str):
            settings["init"] = self.init
        elif not hasattr(self, "columns_"):
            raise ValueError("A precomputed kernel has no centres to start from. Leave init unset.")
        else:
            start = encode(self.columns_, self.init, owner=type(self).__name__)[0]
            if n_clusters not in (0, start.n_rows):
                raise ValueError(f"init has {start.n_rows} rows, but n_clusters={n_clusters}.")
            n_clusters = start.n_rows
        if n_clusters and (n_distinct := count_distinct(data, n_clusters)) < n_clusters:
            raise ValueError(
                f"n_clusters={n_clusters} is more than the {n_distinct} distinct rows of the table "
                f"(n_samples={data.n_rows}). Ask for fewer clusters."
            )
        plan = SearchSettings(n_clusters, progress=self._progress(), **settings)
        return FitRequest(
            data, getattr(self, "m", "auto"), plan, generator_of(self.random_state), start
        )

    def _progress(self) -> Progress | None:
        if callable(self.verbose) or not self.verbose:
            return self.verbose or None
        name = type(self).__name__

        def report(stage: str, done: int, most: int) -> None:
            sys.stderr.write(f"[{name}] {stage} {done}/{most}\n")

        return report

    def _store(self, fit: Fit, request: FitRequest) -> None:
        family, history, self.n_iter_, self.converged_ = fit.solution
        model = Model(getattr(self, "columns_", None), fit.transforms, family)
        self.model_, summary, (self.membership_, self.labels_) = finish_model(model, fit.data)
        self.n_clusters_, self.training_sizes_ = family.n_clusters, summary.sizes
        if table := self.__dict__.pop("_centred_table", None):
            self.answer_centres_ = answer_centres(self.model_, table)
        self.objective_, self.search_history_ = float(summary.objective), history
        for result in self._row_results:
            setattr(self, f"{result}_", *fit.data.collect(partial(self.model_.by_cluster, result)))
        self._warn_of_collapse(fit, request, summary)
        if not self.converged_:
            warn(ConvergenceWarning(_NOT_CONVERGED.format(self.max_iter, self.tol)))

    def _warn_of_collapse(self, fit: Fit, request: FitRequest, summary: FitSummary) -> None:
        pairs, n_clusters = coinciding_pairs(summary.products), self.n_clusters_
        if not pairs:
            return
        if len(pairs) == n_clusters * (n_clusters - 1) // 2:
            what = f"The fit collapsed: every membership is about 1/{n_clusters}"
        else:
            what = "Clusters {} and {} coincide".format(*pairs[0])
        warn(CollapseWarning(what + self._against_collapse(fit, request)))

    def _against_collapse(self, fit: Fit, request: FitRequest) -> str:
        return ". Ask for fewer clusters."


def answer_centres(model: Model, table: EncodedTable) -> Array:
    """(clusters, features of the uncentred columns). Rows count as they do in a prototype."""
    features = table.columns.uncentred.features
    answers = encode_table(table.columns.uncentred, table.original, "the model", keep=False)
    width = features.width + features.n_columns
    sums, mass = merged(
        table.parts.apply(partial(_sums, model, width), answers.parts), add_statistics
    )
    return Euclidean.of(features).means(sums, mass, np.tile(features.mean, (len(mass), 1)))


def _sums(
    model: Model, width: int, rows: EncodedRows | None, answers: EncodedRows
) -> Statistics | None:
    if rows is None:
        return None
    pulls = collect(rows.matrix, partial(_pulls, model))[0].T * rows.matrix.row_weights
    sums = answers.matrix.sums(np.ascontiguousarray(pulls, answers.matrix.dtype)).astype(float)
    return np.pad(sums, [(0, 0), (0, width - sums.shape[1])]), pulls.sum(axis=1)


def _pulls(model: Model, rows: Matrix) -> Statistics:
    return (model.family.responsibilities(model.distances(rows))[0][0].T,)
