"""The base class of cluster families, whose E step and M step `optimize.em.run_em` alternates.

The E step gives each row a *responsibility* for each cluster: the weight that the row has in that
cluster's next estimate. In a mixture it is the posterior probability. In a fuzzy family it is u^m,
the membership raised to the fuzzifier, so a row's responsibilities need not sum to 1.

Parameters have a first axis of *restarts*, which are fitted together so that they share each pass
over the rows. A genetic search keeps its individuals on that axis. A fitted model has one restart.

The matrix products in `blocks` take restarts and clusters as one flat axis. Its entries are called
*lanes*, after the SIMD lanes that compute them. See `as_lanes`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, Record, all_positive, require
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import CachesOperand, Operand
from sfumato.engines.data import Statistics
from sfumato.engines.jit import tight_kernel
from sfumato.transforms.adjustment import DistanceScale

_BY_KIND: dict[str, type["Family"]] = {}


@dataclass(frozen=True)
class Typicality:
    """The scale of the typicality (inlier) score, 1 / (1 + distance / `usual_distance`).

    A projection to a few coordinates hides outliers. So if `table_space` is set, distances are
    measured among the table's features, before any transform.
    """

    table_space: Euclidean | None = None
    usual_distance: float | None = None  # None until it has been measured
    by_covariates: DistanceScale | None = None  # a factor on the usual distance

    def record(self) -> Record:
        space = self.table_space
        in_table = space and {"feature_weights": space.weights, "gap_cost": space.missing_cost}
        scale = self.by_covariates and self.by_covariates.record()
        return {"usual_distance": self.usual_distance, "in_table": in_table, "by_covariates": scale}

    @classmethod
    def restore(cls, record: Record, features: Features) -> "Typicality":
        require(all_positive(record["usual_distance"]), "usual distance")
        if (in_table := record["in_table"]) is None:
            return cls(None, record["usual_distance"])
        space = Euclidean(features, in_table["feature_weights"], in_table["gap_cost"])
        space.check()
        scale = record.get("by_covariates")
        return cls(space, record["usual_distance"], scale and DistanceScale.restore(scale))


@dataclass(frozen=True)
class Family(CachesOperand, ABC):
    """A kind of cluster, and the parameters of one or more restarts.

    Each cluster has a prototype, which is a point of `space`. A family is immutable: `m_step`
    returns a new one. A subclass defines `memberships_from` and `responsibilities`, and overrides
    whatever else differs from squared Euclidean distances and weighted means.
    """

    space: Euclidean
    # Shape (restarts, clusters, features).
    prototypes: Array = field(default_factory=lambda: np.empty((0, 0, 0)))
    _: KW_ONLY
    # Learnt from the training rows once the fit has ended:
    centres: Array | None = None  # (clusters, table's features), if `space` is not the table's
    typicality: Typicality | None = None

    kind: ClassVar[str]  # its name in a model file
    saved: ClassVar[dict[str, str]] = {}  # further fields to save, as {key in the file: field}
    if_not_saved: ClassVar[Record] = {}  # the values of those that older files lack
    per_restart: ClassVar[tuple[str, ...]] = ("prototypes",)  # the fields with a restart axis

    # Whether memberships are posterior probabilities.
    gives_probabilities: ClassVar[bool] = False
    # Whether `distances` run from a row to a point of `space`, so that k-means++ can use them.
    has_point_distances: ClassVar[bool] = False
    # Whether distances are bounded, as under a Gaussian kernel, so far rows cannot move a centre.
    saturates: ClassVar[bool] = False
    # Whether the first M step needs the clusters' means already, to measure spreads about them.
    starts_at_means: ClassVar[bool] = False
    # Whether the later restarts of an automatic search perturb the best result so far.
    perturbs_best: ClassVar[bool] = False
    # A tolerance that is tight enough to rank restarts. Only the best is then fitted further.
    ranking_tol: ClassVar[float] = 3e-3

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _BY_KIND[cls.kind] = cls

    @property
    def n_restarts(self) -> int:
        return len(self.prototypes)

    @property
    def n_clusters(self) -> int:
        return self.prototypes.shape[1]

    @property
    def first_fit(self) -> "Family":
        """The family as it was fitted, before any of its clusters were split or merged."""
        return self

    @property
    def fuzzifier(self) -> float | None:
        """The exponent m of a fuzzy family, or None."""
        return None

    @property
    def responsibilities_are_memberships(self) -> bool:
        return False

    def with_fuzzifier(self, m: float) -> Self:
        """A copy with this fuzzifier. A family that has none is returned as it is."""
        return self

    @property
    def kernel_gamma(self) -> float | None:
        """The gamma of the Gaussian kernel that distances go through, or None."""
        return None

    def through_kernel(self, squared: Any) -> Any:
        """Squared Euclidean distances, converted by the family's kernel if it has one."""
        return squared

    # Distances have shape (restarts, clusters, rows). Methods that take them may overwrite them.

    def distances(self, chunk: Matrix) -> Any:
        """The distance from each row to each cluster. The smallest gives the row's label."""
        squared = chunk.dot(self.operand(chunk.has_missing))
        return squared.reshape(self.n_restarts, -1, chunk.n_rows)

    def _build_operand(self, has_missing: bool) -> Operand:
        return self.space.distance_operand(as_lanes(self.prototypes), has_missing)

    @abstractmethod
    def memberships_from(self, distance: Any) -> Any:
        """Memberships, which sum to 1 over the clusters."""

    @abstractmethod
    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        """Responsibilities, shaped like `distance`, and each row's cost (restarts, rows).

        The objective that a fit minimises is the weighted sum of the costs.
        """

    # One EM iteration is `m_step` of the `statistics`, summed over all chunks of rows.

    def statistics(self, chunk: Matrix) -> Statistics:
        """Run the E step on a chunk. Returns its objective (restarts,), followed by its `sums`."""
        objective, resp = apply_row_weights(chunk, *self.e_step(chunk))
        return objective, *self.sums(chunk, resp)

    def e_step(self, chunk: Matrix) -> tuple[Any, Any]:
        """The responsibilities and costs of a chunk's rows, before sample weights."""
        return self.responsibilities(self.distances(chunk))

    def sums(self, chunk: Matrix, resp: Any) -> Statistics:
        """Sufficient statistics for `m_step`, from responsibilities (lanes, rows).

        The first is each cluster's total responsibility, its *mass*, of shape (lanes,).
        """
        return resp.sum(axis=1), chunk.sums(resp)

    def m_step(self, totals: Statistics) -> Self:
        """The family with its parameters re-estimated from the summed `statistics`."""
        _, mass, sums, *_ = totals
        means = self.space.means(sums, mass, as_lanes(self.prototypes))
        return replace(self, prototypes=means.reshape(self.prototypes.shape))

    def has_converged(self, before: Self, tol: float) -> Array:
        """For each restart, whether the prototypes moved by less than `tol` times their spread.

        The objective is not used: while prototypes nearly coincide it is flat, though clusters are
        forming.
        """
        after, sizes = self.prototypes, np.empty((3, self.n_restarts))
        weights = self.space.weights.astype(after.dtype, copy=False)
        _measure_shift(before.prototypes, after, weights, sizes)
        shift, spread, length = sizes
        rounding = (8 * np.finfo(after.dtype).eps) ** 2 * length
        return shift <= tol**2 * (spread + 1e-6 * length) + rounding

    # Prediction, by a fitted family of one restart.

    def predict_distances(self, chunk: Matrix) -> Any:
        """`distances`, with a row that has no observed cell equally far from all clusters."""
        distance = self.distances(chunk)
        if chunk.blank is not None:
            distance[0][:, chunk.blank] = distance[0][:, chunk.blank].mean(axis=0)
        return distance

    def memberships(self, chunk: Matrix) -> Any:
        """The memberships of a chunk's rows, shape (clusters, rows)."""
        return self.memberships_from(self.predict_distances(chunk))[0]

    def outlier_distance(self, chunk: Matrix) -> Any:
        """Each row's distance for typicality, or None to use that to the nearest cluster."""
        return None

    # Selecting and combining restarts.

    def with_prototypes(self, prototypes: Array) -> Self:
        """One restart for each set of prototypes, with other parameters at their initial values."""
        return replace(self, prototypes=prototypes)

    def take(self, restarts: Any) -> Self:
        """The restarts that an index array or a mask selects."""
        return self._replace_per_restart(lambda name: getattr(self, name)[restarts])

    def joined(self, others: Sequence[Self]) -> Self:
        """These restarts, followed by those of `others`."""
        families = self, *others
        return self._replace_per_restart(
            lambda name: np.concatenate([getattr(f, name) for f in families])
        )

    def reordered(self, clusters: Array) -> Self:
        """The family with its clusters in this order."""
        return self._replace_per_restart(lambda name: getattr(self, name)[:, clusters])

    def _replace_per_restart(self, value_of: Callable[[str], Any]) -> Self:
        return replace(self, **{name: value_of(name) for name in self.per_restart})

    # The model file.

    def record(self) -> Record:
        """The entries of a model file, without the restart axis."""
        record = {"kind": self.kind, "feature_weights": self.space.weights}
        for key, name in ({"prototypes": "prototypes"} | self.saved).items():
            value = getattr(self, name)
            record[key] = value[0] if name in self.per_restart else value
        typicality = self.typicality and self.typicality.record()
        return record | {"centres": self.centres, "typicality": typicality}

    @classmethod
    def restore(cls, record: Record, features: Features, table_features: Features) -> Self:
        """The inverse of `record`, unchecked. `features` are those after the transforms."""
        record, fields = cls.if_not_saved | record, {}
        for key, name in ({"prototypes": "prototypes"} | cls.saved).items():
            fields[name] = record[key][None] if name in cls.per_restart else record[key]
        typicality = Typicality.restore(record["typicality"], table_features)
        space = Euclidean(features, record["feature_weights"])
        return cls(space, centres=record["centres"], typicality=typicality, **fields)

    def check(self) -> None:
        """Raise ValueError if parameters that were read from a file are inconsistent."""
        self.space.check()
        prototypes = self.prototypes
        require(prototypes.ndim == 3 and prototypes.shape[2] == self.space.features.width, "size")
        require(prototypes.dtype.kind == "f" and np.isfinite(prototypes).all(), "prototypes")
        require(self.n_clusters > 0, "number of clusters")


def restore_family(record: Record, features: Features, table_features: Features) -> Family:
    """Rebuild a family from `Family.record`. `features` are those after the transforms.

    A family's class is registered when its module is imported, which its estimator does.
    """
    family = _BY_KIND[record["kind"]].restore(record, features, table_features)
    family.check()
    if (centres := family.centres) is not None:
        shape = family.n_clusters, table_features.width
        require(centres.shape == shape and np.isfinite(centres).all(), "centres")
    return family


def apply_row_weights(chunk: Matrix, resp: Any, cost: Any) -> tuple[Any, Any]:
    """Weight an E step's results. Returns the objective (restarts,) and `resp` (lanes, rows)."""
    if chunk.weights is not None:
        resp *= chunk.weights
        cost = cost * chunk.weights
    return cost.sum(axis=1), as_lanes(resp)


def as_lanes(by_restart: Any) -> Any:
    """Flatten (restarts, clusters, n) to (lanes, n), with one lane for each cluster."""
    return by_restart.reshape(-1, by_restart.shape[-1])


@tight_kernel
def _measure_shift(before: Array, after: Array, weights: Array, sizes: Array) -> None:
    """Fill `sizes` (3, restarts) with the prototypes' squared shift, spread and length.

    The spread is measured between each prototype and the one before it.
    """
    for restart in range(len(after)):
        shift = spread = length = 0.0
        for cluster in range(after.shape[1]):
            old, new = before[restart, cluster], after[restart, cluster]
            other = after[restart, cluster - 1]
            for feature in range(len(weights)):
                step, apart = new[feature] - old[feature], new[feature] - other[feature]
                shift += weights[feature] * step * step
                spread += weights[feature] * apart * apart
                length += weights[feature] * new[feature] * new[feature]
        sizes[0, restart], sizes[1, restart], sizes[2, restart] = shift, spread / 2, length
