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
from sfumato.optimize.collapse import membership_products

_ROWS_FOR_SCALE, _CELLS_FOR_SCALE = (128, 4096), 2**25


class FitSummary(NamedTuple):
    """Weighted totals over the training rows."""

    objective: float
    products: Array  # (clusters, clusters) U U' of the memberships; it sums to the total weight
    nearest: float  # the summed distance to the nearest prototype
    distances: float  # the summed distance to all prototypes
    scatter: Array  # (clusters,) responsibilities times distances
    mass: Array  # (clusters,) responsibilities
    sums: Array  # (clusters, width) responsibilities times the table's features, or 0
    sizes: Array  # (3, clusters) as `cluster_sizes` gives them

    @property
    def total_weight(self) -> float:
        return float(self.products.sum())

    @property
    def usual_distance(self) -> float:
        """The mean distance to the nearest prototype, kept above 0."""
        usual = max(float(self.nearest), 1e-6 * float(self.distances)) / (self.total_weight or 1)
        return usual if usual > 0 else 1.0


def finish_model(model: Model, data: Data) -> tuple[Model, FitSummary, Statistics]:
    """Complete a fitted model with its centres and its scale of typicality.

    Returns the model, the summary, and the training rows' memberships and labels.
    """
    family, columns = model.family, model.columns if model.transforms else None
    totals, results = data.total_and_collect(
        partial(_predict, model),
        partial(_totals, model, columns is not None),
        partial(_results, model),
    )
    summary = FitSummary(*totals)
    if columns is not None:
        mean = np.tile(columns.features.mean.astype(summary.sums.dtype), (family.n_clusters, 1))
        centres = Euclidean.of(columns.features).means(summary.sums, summary.mass, mean)
        family = replace(family, centres=centres)
    typicality = family.typicality or Typicality(None if model.transforms else family.space)
    model = replace(model, family=replace(family, typicality=typicality))
    if typicality.table_space is not None:
        typicality = _typicality_in_table(model, data)
    elif typicality.usual_distance is None:
        typicality = Typicality(None, summary.usual_distance)
    return replace(model, family=replace(family, typicality=typicality)), summary, results


def summarise(model: Model, data: Data) -> FitSummary:
    """Total the `FitSummary` over all rows, without its `sums`."""
    return FitSummary(*data.total(partial(_summarise_chunk, model)))


class _Prediction(NamedTuple):
    rows: Matrix  # in the family's space
    distance: Any  # (1, clusters, rows)
    membership: Any  # (clusters, rows)
    labels: Any


def _predict(model: Model, rows: Matrix) -> _Prediction:
    distance = model.family.predict_distances(rows := model.apply_transforms(rows))
    membership = model.family.memberships_from(distance + 0)[0]
    return _Prediction(rows, distance, membership, nearest_cluster(distance[0]))


def _summarise_chunk(model: Model, rows: Matrix) -> Statistics:
    return _totals(model, False, _predict(model, rows))


def _totals(model: Model, with_sums: bool, prediction: _Prediction) -> Statistics:
    rows, distance, membership, labels = prediction
    objective, resp = apply_row_weights(rows, *model.family.responsibilities(distance + 0))
    xp = namespace(distance)
    return (
        objective[0],
        membership_products(membership, rows.weights),
        weighted_sum(xp.amin(distance[0], axis=0), rows),
        weighted_sum(distance[0].sum(axis=0), rows),
        xp.einsum("cr,cr->c", resp, distance[0]),
        resp.sum(axis=1),
        (rows.source or rows).sums(resp) if with_sums else 0,
        cluster_sizes(labels, rows, len(membership)),
    )


def _results(model: Model, prediction: _Prediction) -> Statistics:
    return model.as_results(prediction.membership, prediction.labels)


def _typicality_in_table(model: Model, data: Data) -> Typicality:
    """The scale of typicality among the table's features, measured on a sample.

    A missing cell is given the mean cost of an observed one, so that it makes no row an outlier.
    """
    size = int(np.clip(_CELLS_FOR_SCALE // model.centres.shape[1], *_ROWS_FOR_SCALE))
    clusters, rows = model.table_family, data.sample(size, np.random.default_rng(0))
    assert clusters is not None
    rows = model.apply_transforms(rows)
    rows = replace(rows.source or rows, weights=rows.weights)  # a transform may zero blank rows
    observed = replace(clusters.space, missing_cost=0)
    within = observed.distances(rows, clusters.prototypes[0]).min(axis=0) @ rows.row_weights
    total = observed.lengths(rows) @ rows.row_weights
    missing_cost = float(np.clip(within / total, 0, 1)) if total > 0 else 1.0
    space = replace(observed, missing_cost=missing_cost)
    on_sample = FitSummary(*_summarise_chunk(Model(None, (), replace(clusters, space=space)), rows))
    return Typicality(space, on_sample.usual_distance)


def cluster_sizes(labels: Any, rows: Matrix, n_clusters: int) -> Any:
    """Each cluster's count of rows, sum of weights and sum of squared weights, (3, clusters)."""
    # A transform may zero the weights of blank rows, so take those of the encoded rows.
    xp, weights = namespace(labels), (rows.source or rows).weights
    if weights is None:
        return xp.stack([xp.asarray(xp.bincount(labels, None, n_clusters), dtype=xp.float64)] * 3)
    weights = xp.asarray(weights, dtype=xp.float64)
    powers = xp.sign(weights), weights, weights * weights
    return xp.stack([xp.bincount(labels, power, n_clusters) for power in powers])
