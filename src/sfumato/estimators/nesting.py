"""Fit a model to the rows of one cluster, and give an estimator the clusters that result.

These are the steps of `split_cluster` and `merge_clusters` that reach into an estimator.
"""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy
from scipy.special import entr

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoding.table import EncodedTable
from sfumato.default.sample import ROUNDING
from sfumato.engines.data import LocalData, Statistics
from sfumato.estimators.distances import takes_distances
from sfumato.estimators.inputs import table_rows
from sfumato.estimators.refit import refit_model
from sfumato.estimators.tabular import is_fitted_name
from sfumato.estimators.training import TrainingSet
from sfumato.families.base import Family
from sfumato.families.nested import Merge, Nested, Split, Step, steps_of
from sfumato.model import Model
from sfumato.optimize.request import count_distinct
from sfumato.optimize.summary import cluster_sizes
from sfumato.transforms.preprocessing import number_cells

# They describe the first fit's clusters, and no longer hold.
_OUTDATED = ("labels_", "membership_", "training_counts_", "cluster_typicality_", "hesitation_")
_OUTDATED_FIGURES = ("bic_", "log_likelihood_")


def within_cluster(estimator: Any, rows: Matrix) -> Any:
    """An unfitted copy of the estimator, whose columns have the statistics of `rows`.

    Scales, weights and null models then follow the spread within the cluster, not between clusters.
    """
    inner = copy(estimator)
    for name in filter(is_fitted_name, vars(estimator)):
        delattr(inner, name)
    columns = estimator.columns_
    inner.columns_ = replace(columns, features=_features_of(rows, columns.features))
    if takes_distances(estimator):  # the coordinates need all the rows
        features = inner.columns_.features
        inner._learned_distance_map = replace(estimator._distance_map(), features=features)
    return inner.set_params(
        init=inner.init if isinstance(inner.init, str) else "auto", device="cpu"
    )


def _features_of(rows: Matrix, features: Features) -> Features:
    """The features, with their means, variances and ranges in `rows`."""
    space = Euclidean.of(features)
    mean = space.centred_on(rows).features.mean
    squares = space.centred_on(rows.with_cells(lambda cells, _: cells * cells)).features.mean
    variance, extent = np.maximum(squares - mean**2, 0), features.extent.copy()
    is_constant = variance <= ROUNDING * squares
    if not (rows.holds_counts(features) or features.nominal.all()):
        cells = number_cells(features, rows, np.random.default_rng(0)).astype(np.float64)
        ranges = np.fmax.reduce(cells, axis=1) - cells[:, 0]
        numbers, varies = np.flatnonzero(~features.nominal), ranges > 0
        extent[numbers[varies]] = ranges[varies]
        # A narrow cluster far from the table's mean loses its variance in the difference above.
        narrow = varies & is_constant[features.starts[numbers]]
        variance[at := features.starts[numbers[narrow]]] = np.nanvar(cells[narrow], axis=1)
        is_constant[at] = False
    return replace(features, mean=mean, variance=np.where(is_constant, 0, variance), extent=extent)


def fit_within(estimator: Any, rows: Matrix, n_clusters: int | str) -> Any:
    """The estimator's method, fitted afresh to `rows`, with its largest cluster first."""
    inner, data = within_cluster(estimator, rows), LocalData.of(rows)
    request = inner.set_params(n_clusters=n_clusters)._make_request(data)
    fit = inner._solve(request := inner._resolve_n_clusters(request))
    family = fit.solution.family
    (sizes,) = data.total(partial(_sizes, Model(None, fit.transforms, family)))
    solution = fit.solution._replace(family=family.reordered(np.argsort(-sizes[1], kind="stable")))
    inner._store(replace(fit, solution=solution), request, TrainingSet(data, inner.columns_))
    return inner


def after_split(estimator: Any, cluster: int, inner: Any, rows: Matrix, table: EncodedTable) -> Any:
    """A copy of the estimator, in which the clusters that `inner` found in `rows` replace one."""
    model, parts = estimator.model_, inner.model_
    is_continuum = getattr(inner, "structure_", None) == "continuum"
    step = Split(cluster, inner.columns_.features, parts.transforms, parts.family, is_continuum)
    family, resp = model.family, inner.membership_.T * rows.row_weights
    sums = model.apply_transforms(rows).sums(np.ascontiguousarray(resp, rows.dtype))
    of_parent = np.tile(family.prototypes[0, cluster], (len(resp), 1))
    means = family.space.means(sums, resp.sum(axis=1), of_parent)
    prototypes = step.with_parts(family.prototypes[0], means)
    split = _with_step(estimator, step, prototypes, step.with_parts(model.centres, parts.centres))

    shares = inner.training_sizes_[1] / inner.training_sizes_[1].sum()
    if hasattr(estimator, "class_shares_"):
        before = estimator.class_shares_[:, None]
        split.class_shares_ = step.with_parts(before, shares[:, None] * before[cluster])[:, 0]
    if hasattr(estimator, "feature_weights_"):
        # Each model counts by the entropy of the labels that it accounts for.
        before = estimator.training_sizes_[1] / estimator.training_sizes_[1].sum()
        weights = entr(before).sum() * estimator.feature_weights_
        weights = weights + before[cluster] * entr(shares).sum() * inner.feature_weights_
        split.feature_weights_ = (
            weights / weights.sum() if weights.any() else inner.feature_weights_
        )
    return rescored(split, table)


def after_merge(estimator: Any, step: Merge) -> Any:
    """A copy of the estimator after the merge, from what it holds of its training rows."""
    model, sizes = estimator.model_, training_sizes_of(estimator)
    weights = sizes[1, :, None] + 1e-9  # a cluster may be empty

    def mean(by_cluster: Array) -> Array:
        return (step(weights * by_cluster) / step(weights)).astype(by_cluster.dtype)

    merged = _with_step(estimator, step, mean(model.family.prototypes[0]), mean(model.centres))
    if hasattr(estimator, "answer_centres_"):
        merged.answer_centres_ = mean(estimator.answer_centres_)
    if hasattr(estimator, "class_shares_"):
        merged.class_shares_ = step(estimator.class_shares_)
    moves = step(np.eye(estimator.n_clusters_)).T  # the shares of rows, from cluster to cluster
    if hasattr(getattr(estimator, "membership_", None), "argmax"):  # a Dask frame has none
        merged.membership_ = estimator.membership_ @ moves.astype(estimator.membership_.dtype)
        merged.labels_ = merged.membership_.argmax(axis=1)
    if isinstance(getattr(merged, "labels_", None), np.ndarray):
        # A row that lay between the merged clusters may now leave a third one.
        counts = contingency(estimator.labels_, merged.labels_, moves.shape)
        totals = counts.sum(axis=1, keepdims=True)
        moves = np.where(totals > 0, counts / np.maximum(totals, 1), moves)
    elif hasattr(estimator, "training_counts_"):
        merged.training_counts_ = step(estimator.training_counts_)
    merged.training_sizes_ = np.round(sizes @ moves, 9)
    return merged


def rescored(estimator: Any, table: EncodedTable) -> Any:
    """Set the estimator's results for its training rows, from `table`."""
    model, rows = estimator.model_, table_rows(table)
    vars(estimator).pop("training_counts_", None)
    (estimator.training_sizes_,) = rows.total(partial(_sizes, model))
    estimator.membership_, estimator.labels_ = rows.collect(model.memberships)
    vars(estimator).update(TrainingSet.from_table(table, rows).fitted_attributes(model))
    return estimator


def with_training_results(estimator: Any, table: EncodedTable) -> Any:
    """A loaded estimator as it was after its fit to `table`, whose columns it then shares."""
    estimator.columns_ = table.columns
    estimator.model_ = model = replace(estimator.model_, columns=table.columns)
    estimator.membership_, estimator.labels_ = table_rows(table).collect(model.memberships)
    return estimator


def _with_step(estimator: Any, step: Step, prototypes: Array, centres: Array) -> Any:
    changed = copy(estimator)
    for name in (*_OUTDATED, *_OUTDATED_FIGURES):
        vars(changed).pop(name, None)
    family = Nested.after(estimator.model_.family, step, prototypes, centres)
    changed.model_, changed.n_clusters_ = replace(estimator.model_, family=family), len(centres)
    return changed


def training_sizes_of(estimator: Any) -> Array:
    """`training_sizes_`, or the counts of rows in a model file of format 1, which lacks them."""
    if hasattr(estimator, "training_sizes_"):
        return estimator.training_sizes_
    return np.tile(getattr(estimator, "training_counts_", np.ones(estimator.n_clusters_)), (3, 1))


def _sizes(model: Model, rows: Matrix) -> Statistics:
    return (cluster_sizes(model.labels(rows)[0], rows, model.family.n_clusters),)


def contingency(first: Array, second: Array, shape: tuple[int, ...]) -> Array:
    counts = np.zeros(shape)
    np.add.at(counts, (first, second), 1)
    return counts


def refit_with_steps(estimator: Any, training: Matrix, n_clusters: int, seed: int) -> Model | None:
    """As `refit_model`, but the estimator's splits and merges are repeated as well.

    Each applies to the new clusters that best match those to which it was applied.
    """
    model = estimator.model_
    if not steps_of(model.family) or n_clusters != estimator.n_clusters_:
        return refit_model(estimator, training, n_clusters, seed)
    refit = _refit_like(model.first_fit, estimator, training, seed)
    if refit is None:
        return None
    for step in model.family.steps:
        if isinstance(step, Split):
            rows = training.take(np.flatnonzero(refit.labels(training)[0] == step.cluster))
            n_parts = step.family.n_clusters
            if rows.n_rows < n_parts or count_distinct(LocalData.of(rows), n_parts) < n_parts:
                return None
            inner = within_cluster(estimator, rows)
            parts = _refit_like(Model(None, step.transforms, step.family), inner, rows, seed)
            assert parts is not None
            step = Split(step.cluster, inner.columns_.features, parts.transforms, parts.family)
        refit = replace(refit, family=_for_labels_only(refit.family, step))
    return refit


def _refit_like(model: Model, estimator: Any, rows: Matrix, seed: int) -> Model | None:
    """A fresh fit to `rows`, whose clusters are numbered like those of `model`."""
    n_clusters = model.family.n_clusters
    if (refit := refit_model(estimator, rows, n_clusters, seed)) is None:
        return None
    shared = contingency(model.labels(rows)[0], refit.labels(rows)[0], (n_clusters, n_clusters))
    order = scipy.optimize.linear_sum_assignment(shared, maximize=True)[1]
    return replace(refit, family=refit.family.reordered(order))


def _for_labels_only(family: Family, step: Step) -> Nested:
    """The family after the step, with no centres."""
    return Nested.after(family, step, np.empty((step.n_after(family.n_clusters), 0)), None)
