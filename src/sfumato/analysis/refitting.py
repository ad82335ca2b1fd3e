"""Unfitted copies of a model, put to work on rows that are encoded already."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from sfumato.analysis.scored import Scored
from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.solver.distinct import count_distinct
from sfumato.solver.recipe import Choice

_CHOICE_ROWS = 10_000


def fresh_copy(model: Any, seed: int) -> Any:
    """It seeks the same number of clusters from scratch, on the CPU, in silence."""
    settings = model.get_params()
    settings |= {"n_clusters": model.n_clusters_, "random_state": seed}
    settings |= {"verbose": 0, "device": "cpu"}
    if not isinstance(settings["init"], str):
        settings["init"] = "auto"
    fresh = clone(type(model)(**settings))
    if hasattr(model, "columns_"):
        fresh.columns_ = model.columns_
    return fresh


def refitted_labels(fresh: Any, training: Matrix, rows: Matrix) -> Array | None:
    """The labels of `rows` after a fit to `training`; None if that has too few distinct rows."""
    data = LocalData.of(training)
    if count_distinct(data, fresh.n_clusters) < fresh.n_clusters:
        return None
    return fresh._solve(fresh._task(data)).model.labels(rows)[0]


def choice_for(scored: Scored, rng: np.random.Generator) -> Choice:
    """What `n_clusters="auto"` found, or would find if the number was given."""
    model = scored.estimator
    if hasattr(model, "k_scores_"):
        return Choice(model.n_clusters_, model.k_scores_, model.has_structure_)
    if not scored.has_table_model:
        return Choice(model.n_clusters_, {}, None)
    fresh = fresh_copy(model, 0).set_params(n_clusters="auto")
    data = LocalData.of(scored.rows.take(scored.draw(_CHOICE_ROWS, rng)))
    return fresh._choice(replace(fresh._task(data), rng=rng))
