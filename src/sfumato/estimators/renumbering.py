"""Fits of one table at several numbers of clusters, whose clusters the caller numbers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sklearn.base import clone

from sfumato.arrays import Array
from sfumato.columns.encoded import EncodedTable
from sfumato.columns.inputs import is_lazy
from sfumato.columns.intake import learn_table
from sfumato.columns.partitions import open_table
from sfumato.estimators.on_device import card_for
from sfumato.estimators.parameters import check_parameters
from sfumato.estimators.spectral import NJWSpectral
from sfumato.model import Model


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
