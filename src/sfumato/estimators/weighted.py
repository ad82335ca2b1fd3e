"""The flagship: kernel fuzzy c-means with ReliefF column weights and a genetic search."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

import numpy as np

from sfumato.arrays import Array
from sfumato.engines.data import LocalData
from sfumato.estimators.kernel import KernelClusterer
from sfumato.estimators.tabular import with_parameters
from sfumato.solver.kernel_fits import fit_in_feature_space, fit_precomputed
from sfumato.solver.model import Model
from sfumato.solver.relieff import literal_weights, relieff
from sfumato.solver.task import Fit, Task
from sfumato.spaces.euclidean import Euclidean
from sfumato.table.inputs import positions_of

_RELIEFF_ROWS = 3000


@with_parameters
class WeightedKernelFCM(KernelClusterer):
    """The paper's method: cluster, weigh the columns by ReliefF, then search genetically.

    Whatever is left at "auto" is chosen from the data, and can be read from the fitted model.
    `feature_weights_` has one weight for each input column; they sum to 1.

    Parameters
    ----------
    keep : names, positions or "all", optional
        Columns to use although they look like identifiers, timestamps or free text.
    smoothing : int, "auto" or None
        Steps of averaging each row with its nearest neighbours.
    feature_weights : "auto", "relieff", None, or a weight for each column
        "relieff" is the paper's literal rule. A dict gives weights by column; others then get 1.
    n_neighbors : int
        ReliefF's nearest hits and misses.
    search : "genetic", "genetic-paper" or "restarts"
        The improved genetic search, the paper's literal one, or `n_init` plain restarts.
    population_size : int
        Members of a genetic search.
    n_generations : int or "auto"
        "auto" ends the search when it stops gaining.
    """

    n_clusters: int | str = "auto"
    _: KW_ONLY
    keep: Any = None
    smoothing: int | str | None = "auto"
    feature_weights: Any = "auto"
    n_neighbors: int = 10
    search: str = "genetic"
    population_size: int = 6
    n_generations: int | str = "auto"
    tol: float = 1e-4

    _habits: ClassVar[dict[str, Any]] = {
        "screen": True,
        "scale_numbers": True,
        "sparse_scale": "tfidf",
    }

    def _solve(self, task: Task) -> Fit:
        if self.kernel == "precomputed":
            self._remember_kernel("precomputed", None)
            return fit_precomputed(task, self.rank)
        weights = self._column_weights(task)
        self.feature_weights_ = self.schema_.for_all_columns(weights / weights.sum())
        return self._fit_weighted(task, weights)

    def _fit_weighted(self, task: Task, weights: Array) -> Fit:
        # Weights of mean 1 keep a given gamma's meaning, with or without them.
        space = Euclidean.of(self.schema_.features, weights / weights.mean())
        kernel = self._kernel_on(space, "rbf" if self.kernel == "auto" else self.kernel)
        self._remember_kernel(kernel.kind, kernel.gamma)
        fit = fit_in_feature_space(task, kernel, self.rank)
        if fit.model.embedding is None:
            return fit
        judge = Model(space, fit.model.rule, np.empty(0))
        return replace(fit, model=replace(fit.model, judge=judge))

    def _column_weights(self, task: Task) -> Array:
        features = self.schema_.features
        equal = np.ones(features.n_columns)
        if self.feature_weights is None:
            return equal
        if not isinstance(self.feature_weights, str):
            return self._given_weights()
        rows = task.data.sample(_RELIEFF_ROWS, task.rng)
        first = replace(task, data=LocalData.of(rows), plan=replace(task.plan, search="restarts"))
        fit = self._fit_weighted(first, equal)
        (labels,) = fit.data.collect(fit.model.labels)
        return literal_weights(relieff(features, rows, labels, self.n_neighbors).score)

    def _given_weights(self) -> Array:
        schema, given = self.schema_, self.feature_weights
        if isinstance(given, Mapping) or hasattr(given, "items"):
            weights = np.ones(schema.n_columns)
            given = dict(given.items())
            columns = positions_of(list(given), schema.names, schema.n_columns, "feature_weights")
            weights[columns] = list(given.values())
        else:
            weights = np.asarray(given, np.float64)
        usable = weights.shape == (schema.n_columns,) and np.all(
            np.isfinite(weights) & (weights >= 0)
        )
        if not (usable and weights[schema.used].any()):
            raise ValueError(
                f"feature_weights={self.feature_weights!r} is not valid. Give each of the "
                f"{schema.n_columns} columns a weight of 0 or more, and one in use more than 0."
            )
        return weights[schema.used]
