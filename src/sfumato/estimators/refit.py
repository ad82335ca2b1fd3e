"""A fitted estimator put to further work, on rows that are encoded already.

Fits of one table at several numbers of clusters, whose clusters the caller numbers.
"""

from collections.abc import Callable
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
from sfumato.estimators.inputs import card_for
from sfumato.estimators.parameters import check_parameters
from sfumato.estimators.spectral import NJWSpectral
from sfumato.model import Model
from sfumato.optimize.request import count_distinct
from sfumato.selection.choice import Choice


def rows_for(estimator: Any, X: Any, sample_weight: Any = None) -> Data:
    """`X` as the estimator's model takes it."""
    return estimator._new_rows(X, sample_weight)


def refitted(estimator: Any, training: Matrix, n_clusters: int, seed: int) -> Model | None:
    """A fresh fit to `training`; None if that has too few distinct rows."""
    data, fresh = LocalData.of(training), _fresh_copy(estimator, n_clusters, seed)
    if count_distinct(data, n_clusters) < n_clusters:
        return None
    fit = fresh._solve(fresh._request(data))
    return Model(None, fit.transforms, fit.solution.family)


def choice_on(estimator: Any, rows: Matrix, rng: np.random.Generator, given: int = 0) -> Choice:
    """What `n_clusters="auto"` would find in `rows`; only the structure if many are `given`."""
    fresh = _fresh_copy(estimator, "auto", 0)
    request = fresh._request(LocalData.of(rows))
    return fresh._choice(replace(request, plan=replace(request.plan, n_clusters=given), rng=rng))


def _fresh_copy(estimator: Any, n_clusters: int | str, seed: int) -> Any:
    """It starts from scratch, on the CPU, in silence."""
    settings = estimator.get_params() | {"n_clusters": n_clusters, "random_state": seed}
    settings |= {"verbose": 0, "device": "cpu"}
    if not isinstance(settings["init"], str):
        settings["init"] = "auto"
    fresh = clone(type(estimator)(**settings))
    if hasattr(estimator, "columns_"):
        fresh.columns_ = estimator.columns_
    return fresh


def encoded_once(estimator: Any, X: Any, sample_weight: Any) -> EncodedTable:
    """`X` as the estimator's own `fit` would encode it."""
    check_parameters(estimator)
    if isinstance(X, EncodedTable):
        return X
    if isinstance(estimator, NJWSpectral):
        X = estimator._in_memory(X)
    whole = not is_lazy(X) and card_for(X, estimator.device) is not None
    return learn_table(open_table(X, sample_weight, whole), estimator.column_options())


def fit_renumbered(
    estimator: Any, n_clusters: int, X: Any, sample_weight: Any, order_of: Callable[[Model], Array]
) -> Any:
    """A fitted copy, whose cluster i is the fit's cluster `order_of(model)[i]`.

    The order is settled before anything is stored, so that every fitted attribute follows it.
    """
    fresh = clone(estimator).set_params(n_clusters=n_clusters)
    with fresh._fitting():
        request = fresh._request(fresh._training_rows(X, sample_weight))
        fit = fresh._solve(request)
        family = fit.solution.family
        family = family.reordered(order_of(Model(None, fit.transforms, family)))
        fresh._store(replace(fit, solution=fit.solution._replace(family=family)), request)
    return fresh
