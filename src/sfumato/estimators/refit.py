"""The separate steps of `fit` (encode, choose k, solve), for analyses that refit a model."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.containers import is_lazy
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.pipeline import learn_table
from sfumato.engines.data import Data, LocalData
from sfumato.estimators.inputs import gpu_for, warn_of_guesses
from sfumato.estimators.parameters import check_parameters
from sfumato.estimators.spectral import NJWSpectral
from sfumato.model import Model
from sfumato.optimize.request import count_distinct
from sfumato.selection.choice import Choice

_REFIT_TOL = 1e-6  # a refit is for its labels, which settle long before the last decimals


def encode_for_prediction(estimator: Any, X: Any, sample_weight: Any = None) -> Data:
    """Encode `X` as the fitted estimator does for a prediction."""
    return estimator._new_rows(X, sample_weight)


def refit_model(estimator: Any, training: Matrix, n_clusters: int, seed: int) -> Model | None:
    """Fit the same method to `training`. Returns None if that has too few distinct rows."""
    data, refitted = LocalData.of(training), _working_copy(estimator, n_clusters, seed)
    if count_distinct(data, n_clusters) < n_clusters:
        return None
    if isinstance(refitted.tol, float) and refitted.tol:
        refitted.tol = max(refitted.tol, _REFIT_TOL)
    fit = refitted._solve(refitted._make_request(data))
    return Model(None, fit.transforms, fit.solution.family)


def choose_n_clusters_in(
    estimator: Any, rows: Matrix, rng: np.random.Generator, given: int = 0
) -> Choice:
    """Choose the number of clusters in `rows`, as `n_clusters="auto"` would.

    If a large number is `given`, it is kept, and the rows are only tested for structure.
    """
    refitted = _working_copy(estimator, "auto", 0)
    request = refitted._make_request(LocalData.of(rows))
    return refitted._choice(
        replace(request, settings=replace(request.settings, n_clusters=given), rng=rng)
    )


def encode_for_fit(estimator: Any, X: Any, sample_weight: Any) -> EncodedTable:
    """Encode `X` as the estimator's `fit` would, so that several fits can share the work."""
    check_parameters(estimator)
    if isinstance(X, EncodedTable):
        return X
    if isinstance(estimator, NJWSpectral):
        X = estimator._require_in_memory(X)
    whole = not is_lazy(X) and gpu_for(X, estimator.device) is not None
    table = learn_table(open_table(X, sample_weight, whole), estimator.column_options())
    if not hasattr(estimator, "columns_"):  # else its fit has warned
        warn_of_guesses(table)
    return table


def fit_renumbered(
    estimator: Any, n_clusters: int, X: Any, sample_weight: Any, order_of: Callable[[Model], Array]
) -> Any:
    """Fit a clone, and renumber its clusters: the new cluster i is `order_of(model)[i]`.

    The clusters are reordered before anything is stored, so every fitted attribute follows.
    """
    refitted = clone(estimator).set_params(n_clusters=n_clusters)
    with refitted._fitting():
        training = refitted._encode_training(X, sample_weight)
        request = refitted._make_request(training.rows)
        fit = refitted._solve(request)
        family = fit.solution.family
        family = family.reordered(order_of(Model(None, fit.transforms, family)))
        fit = replace(fit, solution=fit.solution._replace(family=family))
        refitted._store(fit, request, training)
    return refitted


def _working_copy(estimator: Any, n_clusters: int | str, seed: int) -> Any:
    """A shallow copy, which shares the fitted columns, set up to refit silently on the CPU."""
    init = estimator.init if isinstance(estimator.init, str) else "auto"
    return copy(estimator).set_params(
        n_clusters=n_clusters, random_state=seed, init=init, verbose=0, device="cpu"
    )
