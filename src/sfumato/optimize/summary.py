"""The last pass of a fit: totals over the training rows, centres, and the scale of typicality.

How many rows, and how much weight, each cluster holds.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array, namespace
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data, Statistics
from sfumato.families.base import Typicality, weighted
from sfumato.families.memberships import nearest_cluster
from sfumato.model import Model, weighted_sum
from sfumato.optimize.collapse import membership_products

_ROWS_FOR_SCALE, _CELLS_FOR_SCALE = (128, 4096), 2**25


class FitSummary(NamedTuple):
    """Totals over rows. A row's pull on a cluster is u^m in fuzzy c-means."""

    objective: float
    products: Array  # (clusters, clusters) of memberships; their sum is the total weight
    nearest: float  # distance to the nearest prototype
    distances: float  # to all prototypes
    scatter: Array  # (clusters,) pulls times distances
    mass: Array  # (clusters,) pulls
    sums: Array  # (clusters, width) pulls times the table's features, or 0
    sizes: Array  # (3, clusters) as `cluster_sizes` gives them

    @property
    def total_weight(self) -> float:
        return float(self.products.sum())

    @property
    def usual_distance(self) -> float:
        usual = max(float(self.nearest), 1e-6 * float(self.distances)) / (self.total_weight or 1)
        return usual if usual > 0 else 1.0


class _Assessed(NamedTuple):
    rows: Matrix  # in the family's space
    distance: Any  # (1, clusters, rows)
    membership: Any  # (clusters, rows)
    labels: Any


def _assess(model: Model, rows: Matrix) -> _Assessed:
    distance = model.family.predict_distances(rows := model.place(rows))
    membership = model.family.memberships_from(distance + 0)[0]
    return _Assessed(rows, distance, membership, nearest_cluster(distance[0]))


def summarise(model: Model, data: Data) -> FitSummary:
    return FitSummary(*data.total(partial(_summarise, model)))


def _summarise(model: Model, rows: Matrix) -> Statistics:
    return _totals(model, False, _assess(model, rows))


def _totals(model: Model, with_sums: bool, assessed: _Assessed) -> Statistics:
    rows, distance, membership, labels = assessed
    objective, pulls = weighted(rows, *model.family.responsibilities(distance + 0))
    xp = namespace(distance)
    return (
        objective[0],
        membership_products(membership, rows.weights),
        weighted_sum(xp.amin(distance[0], axis=0), rows),
        weighted_sum(distance[0].sum(axis=0), rows),
        xp.einsum("cr,cr->c", pulls, distance[0]),
        pulls.sum(axis=1),
        (rows.source or rows).sums(pulls) if with_sums else 0,
        cluster_sizes(labels, rows, len(membership)),
    )


def _results(model: Model, assessed: _Assessed) -> Statistics:
    return model.as_results(assessed.membership, assessed.labels)


def finish_model(model: Model, data: Data) -> tuple[Model, FitSummary, Statistics]:
    """The model with its centres among the table's features and with its usual distance; the
    totals; and the rows' memberships and labels."""
    family, columns = model.family, model.columns if model.transforms else None
    totals, results = data.total_and_collect(
        partial(_assess, model),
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
    if typicality.in_table is not None:
        typicality = _measured_in_table(model, data)
    elif typicality.usual_distance is None:
        typicality = Typicality(None, summary.usual_distance)
    return replace(model, family=replace(family, typicality=typicality)), summary, results


def _measured_in_table(model: Model, data: Data) -> Typicality:
    """A gap costs what a usual cell does, since not answering is not unusual."""
    size = int(np.clip(_CELLS_FOR_SCALE // model.centres.shape[1], *_ROWS_FOR_SCALE))
    clusters, rows = model.in_table, data.sample(size, np.random.default_rng(0))
    assert clusters is not None
    rows = model.place(rows)
    rows = replace(rows.source or rows, weights=rows.weights)  # a map may give blank rows none
    observed = replace(clusters.space, gap_share=0)
    within = observed.distances(rows, clusters.prototypes[0]).min(axis=0) @ rows.row_weights
    total = observed.lengths(rows) @ rows.row_weights
    space = replace(observed, gap_share=float(np.clip(within / total, 0, 1)) if total > 0 else 1.0)
    on_sample = FitSummary(*_summarise(Model(None, (), replace(clusters, space=space)), rows))
    return Typicality(space, on_sample.usual_distance)


def cluster_sizes(labels: Any, rows: Matrix, n_clusters: int) -> Any:
    """Shape (3, clusters): the rows that have weight, their weights, and the squares of those."""
    xp, weights = namespace(labels), (rows.source or rows).weights  # a map may give blank rows none
    if weights is None:
        return xp.stack([xp.asarray(xp.bincount(labels, None, n_clusters), dtype=xp.float64)] * 3)
    weights = xp.asarray(weights, dtype=xp.float64)
    powers = xp.sign(weights), weights, weights * weights
    return xp.stack([xp.bincount(labels, power, n_clusters) for power in powers])
