"""A fitted model, and what it says about a chunk of rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from sfumato.arrays import Array, namespace, require
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import KeepsOperand, Operand
from sfumato.engines.data import Data, Statistics
from sfumato.solver.overlap import membership_products
from sfumato.solver.partition import nearest_cluster, partition
from sfumato.solver.rules import Fuzzy
from sfumato.spaces.euclidean import Euclidean

_ROWS_FOR_SCALE = 4096


class Embedding(Protocol):
    """A fixed map from encoded rows to dense coordinates. A row's image ignores its batch."""

    @property
    def width(self) -> int: ...

    def __call__(self, rows: Matrix) -> Matrix: ...

    def check(self) -> None: ...


@dataclass(frozen=True)
class Model(KeepsOperand):
    """Rows go through `embedding`, if any; `space` measures their distance to `prototypes`."""

    space: Euclidean
    rule: Fuzzy
    prototypes: Array  # (clusters, features of the space)
    embedding: Embedding | None = None
    centres: Array | None = None  # (clusters, table's features), if there is an embedding
    usual_distance: float = 1.0  # from a training row to its nearest prototype, on average
    judge: "Model | None" = None  # gives the typicality, among the table's own features
    float32_results: bool = False

    def place(self, rows: Matrix) -> Matrix:
        """The rows in this model's space. Rows that are there already pass unchanged."""
        return rows if self.embedding is None or rows.source is not None else self.embedding(rows)

    def distances(self, rows: Matrix) -> Any:
        """Shape (clusters, rows). A row with no observed cell is equally far from all."""
        placed = self.place(rows)
        distance = self.space.measure(placed, self._operand(placed.has_gaps))[0]
        if rows.blank is not None:
            distance[:, rows.blank] = distance[:, rows.blank].mean(axis=0)
        return distance

    def _build_operand(self, has_gaps: bool) -> Operand:
        return self.space.ruler(self.prototypes, has_gaps)

    # Functions for `Data.collect`. Results have rows first.

    def memberships(self, rows: Matrix) -> Statistics:
        """Memberships (rows, clusters) and labels (rows,)."""
        distance = self.distances(rows)
        labels = nearest_cluster(distance)
        membership = self._result(partition(distance[None], self.rule.m)[0][0])
        if membership.dtype != distance.dtype:
            membership /= membership.sum(axis=0)
        return membership.T, labels

    def labels(self, rows: Matrix) -> Statistics:
        return (nearest_cluster(self.distances(rows)),)

    def _result(self, values: Any) -> Any:
        xp = namespace(values)
        return xp.asarray(values, dtype=xp.float32 if self.float32_results else xp.float64)

    def typicality(self, rows: Matrix) -> Statistics:
        """1 on a prototype, 1/2 at the usual distance from the nearest, and towards 0 beyond."""
        if self.judge is not None:
            return (self._result(self.judge.typicality(rows.source or rows)[0]),)
        distance = self.distances(rows)
        xp = namespace(distance)
        nearest = self._result(xp.clip(xp.amin(distance, axis=0), 0, None))
        return (1 / (1 + nearest / self.usual_distance),)

    def cluster_typicality(self, rows: Matrix) -> Statistics:
        typicality = self.rule.typicality(self.distances(rows)[None])  # type: ignore[attr-defined]
        return (self._result(typicality[0]).T,)

    def hesitation(self, rows: Matrix) -> Statistics:
        membership = self.memberships(rows)[0]
        return (self.rule.with_hesitation(membership) - membership,)  # type: ignore[attr-defined]

    # Functions for `Data.total`.

    def objective(self, rows: Matrix) -> Statistics:
        return (_weighted_sum(self.rule.weigh(self.distances(rows)[None])[1][0], rows),)

    def check(self) -> None:
        """Refuse a model, read from a file, whose parts do not fit together."""
        self.space.check()
        self.rule.check()
        width = self.space.features.width
        require(self.prototypes.ndim == 2 and self.prototypes.shape[1] == width, "prototypes")
        require(len(self.prototypes) and np.isfinite(self.prototypes).all(), "prototypes")
        for part in self.embedding, self.judge:
            if part is not None:
                part.check()
        require(self.embedding is None or self.embedding.width == width, "embedding")
        require(self.centres is None or len(self.centres) == len(self.prototypes), "centres")


def _weighted_sum(per_row: Any, rows: Matrix) -> Any:
    return (per_row if rows.weights is None else per_row * rows.weights).sum(axis=-1)


class Summary(NamedTuple):
    """Totals over the training rows."""

    objective: float
    products: Array  # (clusters, clusters) of memberships; their sum is the total weight
    nearest: float  # distance to the nearest prototype
    distances: float  # to all prototypes
    scatter: Array  # (clusters,) sum u^m d
    mass: Array  # (clusters,) sum u^m
    sums: Array  # (clusters, width) u^m-weighted sums of the table's features, or 0

    @property
    def total_weight(self) -> float:
        return float(self.products.sum())


def summarise(model: Model, data: Data, with_sums: bool = False) -> Summary:
    return Summary(*data.total(partial(_summarise, model, with_sums)))


def _summarise(model: Model, with_sums: bool, rows: Matrix) -> Statistics:
    distance = model.distances(rows)
    xp, m = namespace(distance), model.rule.m
    membership = partition(distance[None] + 0, m)[0][0]
    raised, cost = partition(distance[None] + 0, m, raised=True)
    if type(model.rule) is not Fuzzy:
        cost = model.rule.weigh(distance[None] + 0)[1]
    raised = raised[0]
    if rows.weights is not None:
        raised *= rows.weights
    return (
        _weighted_sum(cost[0], rows),
        membership_products(membership, rows.weights),
        _weighted_sum(xp.amin(distance, axis=0), rows),
        _weighted_sum(distance.sum(axis=0), rows),
        (raised * distance).sum(axis=1),
        raised.sum(axis=1),
        (rows.source or rows).sums(raised) if with_sums else 0,
    )


def completed(model: Model, data: Data, features: Features | None) -> tuple[Model, Summary]:
    """The model with its centres in the table's `features` and the scale of its typicality.

    A judge needs only its space beforehand: its prototypes become those centres.
    """
    summary = summarise(model, data, with_sums=bool(model.embedding and features))
    if model.embedding is not None and features is not None:
        mean = np.tile(features.mean.astype(summary.sums.dtype), (len(summary.mass), 1))
        model = replace(
            model, centres=Euclidean.of(features).update(summary.sums, summary.mass, mean)
        )
    if model.embedding is not None and model.judge is None:
        return _with_usual_distance(model, summary), summary
    judge = model
    if model.judge is not None and model.centres is not None:
        judge = replace(model.judge, prototypes=model.centres.astype(model.prototypes.dtype))
    rows = data.sample(_ROWS_FOR_SCALE, np.random.default_rng(0))
    rows = replace(rows.source or rows, weights=rows.weights)  # a map may give blank rows none
    judge = replace(judge, space=replace(judge.space, gap_share=_share_within(judge, rows)))
    on_sample = Summary(*_summarise(judge, False, rows))
    return replace(model, judge=_with_usual_distance(judge, on_sample)), summary


def _share_within(model: Model, rows: Matrix) -> float:
    """The share of the observed cells' variance that lies within clusters.

    For typicality a gap costs this much, as a usual cell does: not answering is not unusual.
    """
    observed = Euclidean(model.space.features, model.space.weights, gap_share=0)
    within = observed.distances(rows, model.prototypes).min(axis=0) @ rows.row_weights
    total = observed.lengths(rows) @ rows.row_weights
    return float(np.clip(within / total, 0, 1)) if total > 0 else 1.0


def _with_usual_distance(model: Model, summary: Summary) -> Model:
    usual = max(float(summary.nearest), 1e-6 * float(summary.distances)) / summary.total_weight
    return replace(model, usual_distance=usual if usual > 0 else 1.0)
