"""The default method: kernel fuzzy c-means with ReliefF column weights and a genetic search."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import KW_ONLY, replace
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.columns.description import SPARSE_SCALES
from sfumato.columns.inputs.containers import positions_of
from sfumato.columns.options import DEFAULT_METHOD
from sfumato.default.column_groups import find_column_groups
from sfumato.default.pipeline import PipelineSettings, column_weights, fit_default
from sfumato.default.relieff import N_NEIGHBORS, paper_weights, relieff
from sfumato.default.sample import (
    SEARCH_ROWS,
    Sample,
    sample_kernel_space,
    sample_preprocessed,
    sample_table,
)
from sfumato.engines.data import LocalData
from sfumato.estimators.kernel import KernelClusterer
from sfumato.estimators.parameters import with_parameters
from sfumato.estimators.training import TrainingSet
from sfumato.families.base import Typicality
from sfumato.families.fuzzy import Fuzzy
from sfumato.model import Model
from sfumato.optimize.kernel import kernel_map_for
from sfumato.optimize.request import Fit, FitRequest
from sfumato.selection.choice import Choice, choose_n_clusters
from sfumato.transforms.base import Transforms
from sfumato.transforms.nystrom import KernelMap, PrecomputedMap, fit_precomputed_map
from sfumato.transforms.preprocessing import EmptyDocuments


@with_parameters
class WeightedKernelFCM(KernelClusterer):
    """The default method: cluster, weigh the columns by ReliefF, then search genetically.

    Whatever is left at "auto" is chosen from the data, and can be read from the fitted model.
    With `kernel="auto"` the kernel is linear and of low rank: a PCA, whitened so that the clusters
    are spherical. Memberships are then the probabilities of a mixture model, unless `m` is a
    number. A named kernel is used as it is, with fuzzy memberships. A named `scale` is kept too.

    Parameters
    ----------
    adjust_for : name, or list of names or positions
        Columns whose effect is taken out before clustering, such as a batch, a survey mode or age.
        For an AnnData they are columns of `obs`. New rows need them too.
    keep : list of names or positions, or "all"
        Columns to use although they look like identifiers, timestamps or free text.
    feature_weights : {"auto", "relieff"}, None, or a weight for each column
        "auto" shrinks the columns whose ReliefF score lacks evidence; "relieff" is the literal rule
        of [1]_. A dict gives weights by column; others then get 1.
    smoothing : int, "auto" or None
        Steps of averaging each row with its nearest neighbours. "auto" smooths sparse rows only.
    search : {"genetic", "genetic-paper", "restarts"}
        The improved genetic search, the literal one of [1]_, or `n_init` plain restarts.
    population_size : int
        Candidate solutions in each generation of a genetic search.
    n_generations : int or "auto"
        Generations of a genetic search. "auto" stops once the objective stalls.
    n_neighbors : int
        The nearest hits and misses of ReliefF [2]_.

    Attributes
    ----------
    feature_weights_ : ndarray of shape (n_features_in_,)
        How much each column counts in the model. They sum to 1, with 0 for a column that was left
        out. Where "auto" weighed the columns unequally and memberships are probabilities, each is
        the column's share of the log odds by which the final model tells the clusters apart.
    rank_ : int or None
        The number of coordinates that the search ran in.
    smoothing_ : int
        The steps of smoothing that were taken.

    References
    ----------
    .. [1] Ye, F. Research and application of high dimensional discrete data clustering algorithm
       based on kernel function.
    .. [2] Kononenko, I. (1994). Estimating attributes: analysis and extensions of RELIEF.
       European Conference on Machine Learning.

    Examples
    --------
    >>> import sfumato
    >>> survey, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(random_state=0).fit(survey)
    >>> model.membership_.shape, model.ignored_columns_
    ((600, 4), {'Respondent ID': 'identifier'})
    """

    n_clusters: int | str = "auto"
    _: KW_ONLY
    adjust_for: Any = None
    keep: Any = None
    smoothing: int | str | None = "auto"
    feature_weights: Any = "auto"
    n_neighbors: int = N_NEIGHBORS
    search: str = "genetic"
    population_size: int = 6
    n_generations: int | str = "auto"
    tol: float = 1e-4

    _calibrates = True
    _column_defaults: ClassVar[dict[str, Any]] = DEFAULT_METHOD

    def _encode_training(self, X: Any, sample_weight: Any) -> TrainingSet:
        if self.adjust_for is not None and not self._learns_embedding:
            raise ValueError(
                f"adjust_for does not work with kernel={self.kernel!r}, gamma={self.gamma!r} and "
                f'rank={self.rank!r}. Leave these at "auto".'
            )
        return super()._encode_training(X, sample_weight)

    def _pipeline_settings(self) -> PipelineSettings:
        return PipelineSettings(
            rank=None if isinstance(self.rank, str | None) else int(self.rank),
            smoothing=None if self.smoothing == "auto" else int(self.smoothing or 0),
            n_neighbors=self._n_neighbors(),
            weigh=_is_auto(self.feature_weights),
            calibrate=self._calibrates,
        )

    def _n_neighbors(self) -> int:
        return N_NEIGHBORS if _is_auto(self.n_neighbors) else int(self.n_neighbors)

    def _sample(self, request: FitRequest) -> Sample:
        columns = self.columns_
        if self.scale != "auto":
            sample = sample_table(request, Euclidean.of(columns.features))
            return sample.with_row_centring(columns).with_covariates(columns)
        sample = sample_preprocessed(request, columns)
        sample = sample.with_row_centring(columns).with_covariates(columns)
        # A mixture model of the original columns would ignore a given rank, smoothing or weights,
        # so only the PCA is used then. Genotypes are exempt, since a PCA misses rare alleles.
        is_default = self.rank == self.smoothing == "auto" and _is_auto(self.feature_weights)
        if not is_default and sample.suits_relieff:
            return replace(sample, projection_only=True)
        return sample

    def _sample_to_fit(self, request: FitRequest) -> Sample:
        sample = self._sample(request)
        if self.scale == "auto" and _is_auto(self.feature_weights):
            return sample.with_weights(find_column_groups(sample).weights)
        return sample

    def _choice(self, request: FitRequest) -> Choice:
        if self.kernel in ("precomputed", "distances"):
            return super()._choice(request)
        sample = self._sample(self._without_empty_documents(request)[1])
        if not isinstance(self.feature_weights, str | None):
            sample = sample.with_weights(self._given_weights())
        return choose_n_clusters(sample, self._pipeline_settings(), request)

    def _solve(self, request: FitRequest) -> Fit:
        transforms, request = self._without_empty_documents(request)
        fit = self._search(request)
        return replace(fit, transforms=(*transforms, *fit.transforms))

    def _without_empty_documents(self, request: FitRequest) -> tuple[Transforms, FitRequest]:
        if self.kernel == "precomputed" or self.columns_.scale not in SPARSE_SCALES:
            return (), request
        return (step := EmptyDocuments(),), replace(request, data=request.data.map(step))

    def _search(self, request: FitRequest) -> Fit:
        self.smoothing_ = 0
        self.rank_: int | None = None
        if self.kernel == "distances":
            self._store_kernel("distances", None)
            return self._fit_in_kernel_space(request, self._distance_map())
        if self.kernel == "precomputed":
            self._store_kernel("precomputed", None)
            assert isinstance(request.data, LocalData)
            kernel_map = fit_precomputed_map(
                request.data.source, self.rank, request.settings.n_clusters, request.rng
            )
            return self._fit_in_kernel_space(request, kernel_map)
        sample = cache(partial(self._sample_to_fit, request))  # lazy: not every path needs one
        if not _is_auto(self.feature_weights):
            weights = self._column_weights(request, sample)
        elif self._learns_embedding:
            return self._fit_default(request, sample(), self._pipeline_settings())
        else:
            n_clusters = request.settings.n_clusters
            weights = column_weights(sample(), self._pipeline_settings(), n_clusters)
        fit = self._fit_weighted(request, sample, weights / weights.mean())
        self._store_weights(weights)
        return fit

    @property
    def _learns_embedding(self) -> bool:
        return self.kernel == self.gamma == "auto" and self.rank is not None

    def _store_weights(self, weights: Array) -> None:
        self.feature_weights_ = self.columns_.for_all_columns(weights / weights.sum())

    def _fit_default(self, request: FitRequest, sample: Sample, settings: PipelineSettings) -> Fit:
        """Learn the column weights and the embedding."""
        fit, self.rank_, weights, importance = fit_default(request, sample, settings)
        if len(weights) != (n_columns := len(self.columns_.used)):  # they are of projected rows
            weights = importance = np.ones(n_columns)
        self.smoothing_ = settings.smoothing_steps(sample)
        self._store_weights(importance)
        space = Euclidean.of(self.columns_.features, weights / weights.mean())
        self._store_kernel("linear", self._kernel_on(space, "linear").gamma)
        return fit.with_typicality(Typicality(space))

    def _column_weights(self, request: FitRequest, sample: Callable[[], Sample]) -> Array:
        """Equal weights, the user's, or Ye's rule: ReliefF on the labels of an unweighted fit."""
        features = self.columns_.features
        equal = np.ones(features.n_columns)
        if self.feature_weights is None:
            return equal
        if not isinstance(self.feature_weights, str):
            return self._given_weights()
        rows = request.data.sample(SEARCH_ROWS, request.rng)
        unweighted = replace(
            request, data=LocalData.of(rows), settings=replace(request.settings, search="restarts")
        )
        fit = self._fit_weighted(unweighted, sample, equal)
        (labels,) = fit.data.collect(Model(None, fit.transforms, fit.solution.family).labels)
        return paper_weights(relieff(features, rows, labels, self._n_neighbors()).score)

    def _fit_weighted(
        self, request: FitRequest, sample: Callable[[], Sample], weights: Array
    ) -> Fit:
        """Fit in the space of the kernel, on columns with these weights.

        They have a mean of 1, so that a given gamma means the same with or without them.
        """
        space = Euclidean.of(self.columns_.features, weights)
        kind = self.kernel
        if kind == "auto":
            kind = "linear" if self.gamma == "auto" else "rbf"
        kernel = self._kernel_on(space, kind)
        self._store_kernel(kind, kernel.gamma)
        if self._learns_embedding:
            weighted = sample().with_weights(weights)
            fit = self._fit_low_rank(request, weighted, self._pipeline_settings())
        elif kind != "linear" or not isinstance(self.rank, str | None):
            fit = self._fit_in_kernel_space(request, kernel_map_for(request, kernel, self.rank))
        elif self._pipeline_settings().smoothing:
            fit = self._fit_smoothed(request, sample_table(request, space))
        else:
            return request.fit(Fuzzy(space))  # the table is its own feature space
        return fit.with_typicality(Typicality(space))

    def _fit_in_kernel_space(
        self, request: FitRequest, kernel_map: KernelMap | PrecomputedMap
    ) -> Fit:
        if self._pipeline_settings().smoothing:
            return self._fit_smoothed(request, sample_kernel_space(request, kernel_map))
        self.rank_ = kernel_map.width
        return request.fit_after(kernel_map)

    def _fit_smoothed(self, request: FitRequest, sample: Sample) -> Fit:
        """Smooth the space of a kernel that the user chose, but do not whiten it."""
        return self._fit_low_rank(request, sample, replace(self._pipeline_settings(), whiten=False))

    def _fit_low_rank(self, request: FitRequest, sample: Sample, settings: PipelineSettings) -> Fit:
        fit, self.rank_, *_ = fit_default(request, sample, replace(settings, weigh=False))
        self.smoothing_ = settings.smoothing_steps(sample)
        return fit

    def _given_weights(self) -> Array:
        """The user's weights, validated, for the columns in use."""
        columns, given = self.columns_, self.feature_weights
        if isinstance(given, Mapping) or hasattr(given, "items"):
            weights = np.ones(columns.n_columns)
            given = dict(given.items())
            positions = positions_of(
                list(given), columns.names, columns.n_columns, "feature_weights"
            )
            weights[positions] = list(given.values())
        else:
            weights = np.asarray(given, np.float64)
        usable = weights.shape == (columns.n_columns,) and np.all(
            np.isfinite(weights) & (weights >= 0)
        )
        if not (usable and weights[columns.used].any()):
            raise ValueError(
                f"feature_weights={self.feature_weights!r} is not valid. Give each of the "
                f"{columns.n_columns} columns a weight of 0 or more, and one in use more than 0."
            )
        return weights[columns.used]


def uncalibrated(estimator: Any) -> Any:
    """A shallow copy that fits no temperature, which would take refits and change no label."""
    if isinstance(estimator := copy(estimator), WeightedKernelFCM):
        estimator._calibrates = False
    return estimator


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
