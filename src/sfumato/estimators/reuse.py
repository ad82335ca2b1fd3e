"""A fitted estimator put to further work, on rows that are encoded already."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from sfumato.auto.choosing import Choice
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, LocalData
from sfumato.model import Model
from sfumato.search.distinct import count_distinct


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
