"""How well a mixture fits a table, and how clearly it classifies: totals over all rows."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from sfumato.analysis.inference.misclassification import joint_counts
from sfumato.arrays import Array
from sfumato.blocks.decoding import decode_cells
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, Statistics
from sfumato.estimators.latent_class import LatentClass
from sfumato.estimators.weights import SampleSize
from sfumato.families.identification import n_cells
from sfumato.families.latent_class import LatentClasses
from sfumato.families.nested import steps_of
from sfumato.model import Model

INDICES = "log_likelihood", "n_parameters", "aic", "bic", "sabic", "entropy", "g2", "chi2", "df"
_MOST_CELLS = 2**53  # up to here a float numbers the patterns exactly


class FitTotals(NamedTuple):
    indices: pd.Series
    counts: Array  # (classes, clusters) as from `joint_counts`
    size: SampleSize


def has_likelihood(model: Any) -> bool:
    """Whether the model is a fitted distribution of the table's answers.

    The default method's mixture is one of an embedding, and a split or merge is no single fit.
    """
    return isinstance(model, LatentClass) and not steps_of(model.model_.family)


def fit_totals(model: Any, data: Data) -> FitTotals:
    family, k = model.model_.family, model.n_clusters_
    size = SampleSize.of(data, getattr(model, "weight_type", "auto"))
    is_lca = has_likelihood(model)
    is_contingency_table = is_lca and type(family) is LatentClasses
    cells = n_cells(family) if is_contingency_table else np.inf
    totals = data.total(partial(_chunk_totals, model.model_, is_lca, cells <= _MOST_CELLS))
    objective, entropy, counts, patterns = totals
    indices = pd.Series(np.nan, INDICES)
    if k > 1:
        indices["entropy"] = 1 - entropy / (size.total * np.log(k))
    if is_lca:
        deviance, p = 2 * objective * size.scale, family.n_parameters
        penalties = np.array([2, np.log(size.n), np.log((size.n + 2) / 24)])
        indices[["log_likelihood", "n_parameters"]] = -deviance / 2, p
        indices[["aic", "bic", "sabic"]] = deviance + p * penalties
    if patterns:
        indices[["g2", "chi2"]] = _goodness_of_fit(np.hstack(patterns), size)
        indices["df"] = cells - 1 - family.n_parameters
    return FitTotals(indices, counts * size.scale, size)


def _chunk_totals(
    model: Model, with_likelihood: bool, with_patterns: bool, chunk: Matrix
) -> Statistics:
    weights, rows = chunk.answered_weights.astype(float), model.apply_transforms(chunk)
    membership, labels = model.memberships(rows)
    membership, cost, patterns = membership.astype(float), np.zeros(rows.n_rows), []
    if with_likelihood:
        cost = model.family.responsibilities(model.distances(rows))[1][0]
    if with_patterns:
        features, kept = model.family.space.features, weights > 0
        sizes = np.diff(features.starts)
        numbers = decode_cells(rows, features).astype(float) @ (np.cumprod(sizes) // sizes)
        patterns.append(_merged(np.array([numbers, cost, weights])[:, kept]))
    entropy = weights @ entr(membership).sum(axis=1)
    return weights @ cost, entropy, joint_counts(membership, labels, weights), patterns


def _merged(patterns: Array) -> Array:
    """Add up the weights of equal patterns. The rows are their numbers, costs and weights."""
    _, first, inverse = np.unique(patterns[0], return_index=True, return_inverse=True)
    return np.array([*patterns[:2, first], np.bincount(inverse, patterns[2])])


def _goodness_of_fit(patterns: Array, size: SampleSize) -> tuple[float, float]:
    """G2 and Pearson's X2. With a missing cell, the rows form no contingency table."""
    numbers, cost, weights = _merged(patterns)
    if np.isnan(numbers).any():
        return np.nan, np.nan
    observed, log_ratio = weights * size.scale, np.log(weights / size.total) + cost
    return 2 * observed @ log_ratio, observed @ np.exp(log_ratio) - size.n
