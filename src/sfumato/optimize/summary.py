"""The last pass of a fit, which gives the memberships, the centres and the scale of typicality."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array, namespace
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, Statistics
from sfumato.families.base import Typicality, apply_row_weights
from sfumato.families.memberships import nearest_cluster
from sfumato.model import Model, weighted_sum
from sfumato.optimize.collapse import coinciding_pairs, membership_products
from sfumato.transforms.adjustment import DistanceScale

_SAMPLE_ROWS, _SAMPLE_CELLS = (128, 4096), 2**25


class FitSummary(NamedTuple):
    objective: float
    sizes: Array  # (3, clusters) as `cluster_sizes` gives them
    coinciding: list[tuple[int, int]]  # pairs of clusters with nearly the same memberships


class DistanceTotals(NamedTuple):
    """Weighted totals over some rows."""

    total_weight: float
    nearest: float  # the distance to the nearest prototype
    distances: float  # the distance to all prototypes
    scatter: Array  # (clusters,) responsibilities times distances
    mass: Array  # (clusters,) responsibilities

    @property
    def usual_distance(self) -> float:
        """The mean distance to the nearest prototype, kept above 0."""
        usual = max(float(self.nearest), 1e-6 * float(self.distances))
        return usual / float(self.total_weight) if usual > 0 else 1.0


def finish_model(model: Model, data: Data) -> tuple[Model, FitSummary, Statistics]:
    """Complete a fitted model with its centres and its scale of typicality.

    Returns the model, the summary, and the training rows' memberships and labels. That scale and
    the clusters that coincide are found on a sample.
    """
    family, columns = model.family, model.columns if model.transforms else None
    (objective, mass, sums, sizes), results = data.total_and_collect(
        partial(_predict, model), partial(_totals, columns is not None), partial(_results, model)
    )
    if columns is not None:
        mean = np.tile(columns.features.mean.astype(sums.dtype), (family.n_clusters, 1))
        family = replace(family, centres=Euclidean.of(columns.features).means(sums, mass, mean))
    typicality = family.typicality or Typicality(None if model.transforms else family.space)
    model = replace(model, family=replace(family, typicality=typicality))

    size = int(np.clip(_SAMPLE_CELLS // model.centres.shape[1], *_SAMPLE_ROWS))
    rows = model.apply_transforms(data.sample(size, np.random.default_rng(0)))
    if typicality.table_space is not None:
        typicality = _typicality_in_table(model, rows)
    elif typicality.usual_distance is None:
        typicality = Typicality(None, DistanceTotals(*_distances(model, rows)).usual_distance)
    products = membership_products(family.memberships(rows), rows.weights)
    summary = FitSummary(float(objective), sizes, coinciding_pairs(products))
    return replace(model, family=replace(family, typicality=typicality)), summary, results


def total_distances(model: Model, data: Data) -> DistanceTotals:
    return DistanceTotals(*data.total(partial(_distances, model)))


class _Prediction(NamedTuple):
    rows: Matrix  # in the family's space
    membership: Any  # (clusters, rows)
    labels: Any
    resp: Any  # (clusters, rows) times the sample weights
    objective: Any


def _predict(model: Model, rows: Matrix) -> _Prediction:
    family, rows = model.family, model.apply_transforms(rows)
    distance = family.predict_distances(rows)
    labels = nearest_cluster(distance[0])
    if family.responsibilities_are_memberships and rows.weights is None:
        resp, cost = family.responsibilities(distance)
        membership = resp
    else:
        membership = family.memberships_from(distance + 0)
        resp, cost = family.responsibilities(distance)
    objective, resp = apply_row_weights(rows, resp, cost)
    return _Prediction(rows, membership[0], labels, resp, objective[0])


def _totals(with_sums: bool, prediction: _Prediction) -> Statistics:
    rows, _, labels, resp, objective = prediction
    sums = (rows.source or rows).sums(resp) if with_sums else 0
    return objective, resp.sum(axis=1), sums, cluster_sizes(labels, rows, len(resp))


def _results(model: Model, prediction: _Prediction) -> Statistics:
    return model.as_results(prediction.membership, prediction.labels)


def _distances(model: Model, rows: Matrix) -> Statistics:
    """The fields of `DistanceTotals` for one chunk."""
    distance = model.family.predict_distances(rows := model.apply_transforms(rows))
    _, resp = apply_row_weights(rows, *model.family.responsibilities(distance + 0))
    xp, to_cluster = namespace(distance), distance[0]
    return (
        rows.n_rows if rows.weights is None else rows.weights.sum(),
        weighted_sum(xp.amin(to_cluster, axis=0), rows),
        weighted_sum(to_cluster.sum(axis=0), rows),
        xp.einsum("cr,cr->c", resp, to_cluster),
        resp.sum(axis=1),
    )


def _typicality_in_table(model: Model, rows: Matrix) -> Typicality:
    """The scale of typicality among the table's features, from transformed rows.

    A missing cell is given the mean cost of an observed one, so that it makes no row an outlier.
    """
    clusters = model.table_family
    assert clusters is not None
    rows = replace(rows.source or rows, weights=rows.weights)  # a transform may zero blank rows
    observed = replace(clusters.space, missing_cost=0)
    within = observed.distances(rows, clusters.prototypes[0]).min(axis=0) @ rows.row_weights
    total = observed.lengths(rows) @ rows.row_weights
    missing_cost = float(np.clip(within / total, 0, 1)) if total > 0 else 1.0
    space = replace(observed, missing_cost=missing_cost)
    in_table = Model(None, (), replace(clusters, space=space))
    if model.columns and (covariates := model.columns.covariates):
        nearest = in_table.distances(rows)[0].min(axis=0).clip(0)
        scale = DistanceScale.of(covariates.n_levels, rows, nearest)
        usual = float(np.average(nearest / scale(rows), weights=rows.row_weights))
        return Typicality(space, usual or 1.0, scale)
    return Typicality(space, DistanceTotals(*_distances(in_table, rows)).usual_distance)


def cluster_sizes(labels: Any, rows: Matrix, n_clusters: int) -> Any:
    """Each cluster's count of rows, sum of weights and sum of squared weights, (3, clusters)."""
    # A transform may zero the weights of blank rows, so take those of the encoded rows.
    xp, weights = namespace(labels), (rows.source or rows).weights
    if weights is None:
        return xp.stack([xp.asarray(xp.bincount(labels, None, n_clusters), dtype=xp.float64)] * 3)
    weights = xp.asarray(weights, dtype=xp.float64)
    powers = xp.sign(weights), weights, weights * weights
    return xp.stack([xp.bincount(labels, power, n_clusters) for power in powers])
