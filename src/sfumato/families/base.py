"""Where a row's distance from the clusters is measured, and what distance is usual.

What every family of clusters provides. The iteration, the searches and the engines know no more.

Parameters have a first axis of *members*: the restarts, or the individuals of a genetic
population, that share each pass over the rows. A fitted model has one member.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, Record, require
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import KeepsOperand, Operand
from sfumato.engines.data import Statistics
from sfumato.engines.jit import tight_kernel

_BY_KIND: dict[str, type["Family"]] = {}


@dataclass(frozen=True)
class Typicality:
    """A row at `usual_distance` has a typicality of 1/2.

    A few coordinates hide much of what makes a row odd, so `in_table` may ask for the distance to
    the clusters' centres among the table's own features. Otherwise it is the model's own.
    """

    in_table: Euclidean | None = None
    usual_distance: float | None = None  # None until it has been measured

    def record(self) -> Record:
        space = self.in_table
        in_table = space and {"feature_weights": space.weights, "gap_cost": space.gap_share}
        return {"usual_distance": self.usual_distance, "in_table": in_table}

    @classmethod
    def restore(cls, record: Record, features: Features) -> "Typicality":
        require(record["usual_distance"] > 0, "usual distance")
        if (in_table := record["in_table"]) is None:
            return cls(None, record["usual_distance"])
        space = Euclidean(features, in_table["feature_weights"], in_table["gap_cost"])
        space.check()
        return cls(space, record["usual_distance"])


@dataclass(frozen=True)
class Family(KeepsOperand, ABC):
    """Clusters about `prototypes`, which are points of `space`."""

    space: Euclidean
    prototypes: Array = field(default_factory=lambda: np.empty((0, 0, 0)))  # (members, k, features)
    _: KW_ONLY
    # Learnt from the training rows once the fit has ended:
    centres: Array | None = None  # (clusters, table's features), if `space` is not the table's
    typicality: Typicality | None = None

    kind: ClassVar[str]  # its name in a model file
    saved: ClassVar[dict[str, str]] = {}  # further fields, by their names in a model file
    per_restart: ClassVar[tuple[str, ...]] = ("prototypes",)  # the fields that `update` moves
    ranking_tol: ClassVar[float] = 3e-3  # enough to rank members; the best then goes on

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _BY_KIND[cls.kind] = cls

    @property
    def n_restarts(self) -> int:
        return len(self.prototypes)

    @property
    def n_clusters(self) -> int:
        return self.prototypes.shape[1]

    # The rule. Distances are (members, clusters, rows), and may be overwritten.

    def distances(self, chunk: Matrix) -> Any:
        """How badly each cluster fits each row. The least gives the row's label."""
        squared = chunk.dot(self.operand(chunk.has_gaps))
        return squared.reshape(self.n_restarts, -1, chunk.n_rows)

    def _build_operand(self, has_gaps: bool) -> Operand:
        return self.space.distance_operand(lanes_of(self.prototypes), has_gaps)

    @abstractmethod
    def memberships_from(self, distance: Any) -> Any:
        """Memberships, which sum to 1 over the clusters."""

    @abstractmethod
    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        """Each row's pull on each cluster, and its part of the objective (members, rows)."""

    # One iteration: `update(sum of statistics(chunk))`.

    def statistics(self, chunk: Matrix) -> Statistics:
        """What adds up over chunks: the objective (members,), then the `sums`."""
        objective, pulls = weighted(chunk, *self.e_step(chunk))
        return objective, *self.sums(chunk, pulls)

    def e_step(self, chunk: Matrix) -> tuple[Any, Any]:
        return self.responsibilities(self.distances(chunk))

    def sums(self, chunk: Matrix, pulls: Any) -> Statistics:
        """For pulls (lanes, rows): their totals (lanes,), then whatever else `update` needs."""
        return pulls.sum(axis=1), chunk.sums(pulls)

    def m_step(self, totals: Statistics) -> Self:
        """The parameters that suit the `statistics` of all rows."""
        _, mass, sums, *_ = totals
        means = self.space.means(sums, mass, lanes_of(self.prototypes))
        return replace(self, prototypes=means.reshape(self.prototypes.shape))

    def has_converged(self, before: Self, tol: float) -> Array:
        """By member. The spread is the yardstick: near a collapse J is flat while clusters form."""
        after, sizes = self.prototypes, np.empty((3, self.n_restarts))
        weights = self.space.weights.astype(after.dtype, copy=False)
        _measure_move(before.prototypes, after, weights, sizes)
        shift, spread, length = sizes
        rounding = (8 * np.finfo(after.dtype).eps) ** 2 * length
        return shift <= tol**2 * (spread + 1e-6 * length) + rounding

    # What a fitted family, of one member, says of rows.

    def predict_distances(self, chunk: Matrix) -> Any:
        """`distances`, with a row that has no observed cell equally far from all clusters."""
        distance = self.distances(chunk)
        if chunk.blank is not None:
            distance[0][:, chunk.blank] = distance[0][:, chunk.blank].mean(axis=0)
        return distance

    def memberships(self, chunk: Matrix) -> Any:
        """Shape (clusters, rows)."""
        return self.memberships_from(self.predict_distances(chunk))[0]

    def outlier_distance(self, chunk: Matrix) -> Any:
        """How badly each row fits, where the distance to its nearest cluster would not say."""
        return None

    # Members.

    def with_prototypes(self, prototypes: Array) -> Self:
        """Members that start from these prototypes."""
        return replace(self, prototypes=prototypes)

    def take(self, members: Any) -> Self:
        return self._with_each(lambda name: getattr(self, name)[members])

    def joined(self, others: Sequence[Self]) -> Self:
        families = self, *others
        return self._with_each(lambda name: np.concatenate([getattr(f, name) for f in families]))

    def reordered(self, clusters: Array) -> Self:
        return self._with_each(lambda name: getattr(self, name)[:, clusters])

    def _with_each(self, parameter: Any) -> Self:
        return replace(self, **{name: parameter(name) for name in self.per_restart})

    # The model file.

    def record(self) -> Record:
        record = {"kind": self.kind, "feature_weights": self.space.weights}
        for name, own in ({"prototypes": "prototypes"} | self.saved).items():
            record[name] = getattr(self, own)[0] if own in self.per_restart else getattr(self, own)
        typicality = self.typicality and self.typicality.record()
        return record | {"centres": self.centres, "typicality": typicality}

    def check(self) -> None:
        """Refuse parameters, read from a file, that do not fit together."""
        self.space.check()
        prototypes = self.prototypes
        require(prototypes.ndim == 3 and prototypes.shape[2] == self.space.features.width, "size")
        require(prototypes.dtype.kind == "f" and np.isfinite(prototypes).all(), "prototypes")
        require(self.n_clusters > 0, "number of clusters")


def restore_family(record: Record, features: Features, of_table: Features) -> Family:
    """The family in `features`. A family is known once its estimator has been imported."""
    cls, fields = _BY_KIND[record["kind"]], {}
    for name, own in ({"prototypes": "prototypes"} | cls.saved).items():
        fields[own] = record[name][None] if own in cls.per_restart else record[name]
    typicality = Typicality.restore(record["typicality"], of_table)
    space = Euclidean(features, record["feature_weights"])
    family = cls(space, centres=record["centres"], typicality=typicality, **fields)
    family.check()
    shape = family.n_clusters, of_table.width
    require(family.centres is None or family.centres.shape == shape, "centres")
    return family


def weighted(chunk: Matrix, pulls: Any, cost: Any) -> tuple[Any, Any]:
    """With the rows' weights: the objective (members,) and the pulls (lanes, rows)."""
    if chunk.weights is not None:
        pulls *= chunk.weights
        cost = cost * chunk.weights
    return cost.sum(axis=1), lanes_of(pulls)


def lanes_of(by_member: Any) -> Any:
    """(members, clusters, n) as (lanes, n)."""
    return by_member.reshape(-1, by_member.shape[-1])


@tight_kernel
def _measure_move(before: Array, after: Array, weights: Array, sizes: Array) -> None:
    """Each member's squared shift, spread between neighbouring prototypes, and length."""
    for member in range(len(after)):
        shift = spread = length = 0.0
        for cluster in range(after.shape[1]):
            old, new = before[member, cluster], after[member, cluster]
            other = after[member, cluster - 1]
            for feature in range(len(weights)):
                step, apart = new[feature] - old[feature], new[feature] - other[feature]
                shift += weights[feature] * step * step
                spread += weights[feature] * apart * apart
                length += weights[feature] * new[feature] * new[feature]
        sizes[0, member], sizes[1, member], sizes[2, member] = shift, spread / 2, length
