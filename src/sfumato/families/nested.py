"""`Nested`: the clusters of a fit, after some of them were split or merged.

The memberships of the first fit go through a sequence of steps. A split shares out one cluster's
membership by a further model, as in a hierarchical mixture. A merge adds memberships up. Either way
they still sum to 1, and those of the other clusters stay as they are.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from sfumato.arrays import Array, Record, namespace, require
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.families.base import Family, restore_family
from sfumato.families.mixture import Mixture
from sfumato.transforms.base import Transforms, record_transforms, restore_transforms, transformed

_STATISTICS = "mean", "variance", "extent"


@dataclass(frozen=True)
class Split:
    """A model of one cluster's rows. Its first part keeps the number, and the others come last."""

    cluster: int
    features: Features  # the table's, with the statistics of this cluster's rows
    transforms: Transforms
    family: Family
    is_continuum: bool = False  # whether a test found that the parts are slices, not groups

    def results(self, n_before: int) -> list[int]:
        """The numbers that the parts get among `n_before` clusters."""
        return [self.cluster, *range(n_before, self.n_after(n_before))]

    def n_after(self, n_before: int) -> int:
        return n_before + self.family.n_clusters - 1

    def __call__(self, membership: Any, encoded: Matrix) -> Any:
        """The memberships (clusters, rows) after this step."""
        within = self.family.memberships(transformed(self.transforms, encoded))
        return self.with_parts(membership, within * membership[self.cluster])

    def with_parts(self, by_cluster: Any, by_part: Any) -> Any:
        """An array with a row for each cluster, in which the parts replace the split one."""
        before, after = by_cluster[: self.cluster], by_cluster[self.cluster + 1 :]
        return namespace(by_cluster).vstack([before, by_part[:1], after, by_part[1:]])

    def record(self) -> Record:
        return {
            "split": self.cluster,
            "features": {name: getattr(self.features, name) for name in _STATISTICS},
            "transforms": record_transforms(self.transforms),
            "family": self.family.record(),
            "is_continuum": self.is_continuum,
        }

    @classmethod
    def restore(cls, record: Record, table_features: Features, n_before: int) -> Self:
        require(record["split"] in range(n_before), "split cluster")
        statistics = {name: record["features"][name] for name in _STATISTICS}
        require(all(np.isfinite(values).all() for values in statistics.values()), "features")
        within = replace(table_features, **statistics)
        within.check()
        transforms, features = restore_transforms(record["transforms"], within)
        family = restore_family(record["family"], features, within)
        return cls(int(record["split"]), within, transforms, family, bool(record["is_continuum"]))


@dataclass(frozen=True)
class Merge:
    """Clusters that become one, under the lowest of their numbers. The others close the gaps."""

    clusters: tuple[int, ...]  # in ascending order

    def kept(self, n_before: int) -> list[int]:
        """The earlier number of each cluster that is left."""
        return [cluster for cluster in range(n_before) if cluster not in self.clusters[1:]]

    def results(self, n_before: int) -> list[int]:
        return [self.clusters[0]]

    def n_after(self, n_before: int) -> int:
        return n_before - len(self.clusters) + 1

    def __call__(self, by_cluster: Any, encoded: Matrix | None = None) -> Any:
        """Add up the merged clusters' rows of an array, such as the memberships."""
        merged = by_cluster[self.kept(len(by_cluster))]
        merged[self.clusters[0]] = by_cluster[list(self.clusters)].sum(axis=0)
        return merged

    def record(self) -> Record:
        return {"merge": list(self.clusters)}

    @classmethod
    def restore(cls, record: Record, table_features: Features, n_before: int) -> Self:
        valid = [cluster for cluster in range(n_before) if cluster in record["merge"]]
        require(len(valid) > 1 and valid == record["merge"], "merged clusters")
        return cls(tuple(valid))


Step = Split | Merge


@dataclass(frozen=True, kw_only=True)
class Nested(Family):
    """A fitted family, `first`, and the steps since. It only predicts, and is never fitted by EM.

    Its space is that of `first`, and its prototypes are the clusters' centres there. A distance is
    minus the membership, so that no rounding comes between the steps and the result.
    """

    first: Family
    steps: tuple[Step, ...]

    kind: ClassVar[str] = "nested"

    @classmethod
    def after(cls, family: Family, step: Step, prototypes: Array, centres: Array | None) -> Self:
        """`family`, which may be nested already, after one more step."""
        return cls(
            family.space,
            prototypes[None],
            centres=centres,
            typicality=family.typicality,
            first=family.first_fit,
            steps=(*steps_of(family), step),
        )

    @property
    def first_fit(self) -> Family:
        return self.first

    @property
    def gives_probabilities(self) -> bool:  # type: ignore[override]
        return self.first.gives_probabilities

    def stages(self, chunk: Matrix) -> Iterator[Any]:
        """The memberships (clusters, rows) of the first fit, and then those after each step."""
        yield (membership := self.first.memberships(chunk))
        for step in self.steps:
            yield (membership := step(membership, chunk.source or chunk))

    def levels(self) -> list[int]:
        """The stages that show the nesting. Splits of unrelated clusters share one level."""
        levels, n_clusters, untouched = [], self.first.n_clusters, set[int]()
        for stage, step in enumerate(self.steps):
            if not (isinstance(step, Split) and step.cluster in untouched):
                levels.append(stage)
                untouched = set(range(n_clusters)) if isinstance(step, Split) else set()
            untouched -= set(step.results(n_clusters))
            n_clusters = step.n_after(n_clusters)
        return [*levels, len(self.steps)]

    def tempered(self, temperature: float) -> Self:
        """Every mixture in it at this temperature."""

        def of(family: Family) -> Family:
            return family.tempered(temperature) if isinstance(family, Mixture) else family

        steps = (replace(s, family=of(s.family)) if isinstance(s, Split) else s for s in self.steps)
        return replace(self, first=of(self.first), steps=tuple(steps))

    def distances(self, chunk: Matrix) -> Any:
        for membership in self.stages(chunk):  # noqa: B007 (only the last is kept)
            pass
        return -membership[None]

    def predict_distances(self, chunk: Matrix) -> Any:
        return self.distances(chunk)

    def memberships_from(self, distance: Any) -> Any:
        return -distance

    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        """The memberships, at no cost: only the first fit has an objective."""
        return -distance, 0 * distance[:, 0]

    def record(self) -> Record:
        return {
            "kind": self.kind,
            "prototypes": self.prototypes[0],
            "centres": self.centres,
            "first": self.first.record(),
            "steps": [step.record() for step in self.steps],
        }

    @classmethod
    def restore(cls, record: Record, features: Features, table_features: Features) -> Self:
        family = restore_family(record["first"], features, table_features)
        n_clusters = family.n_clusters
        for saved in record["steps"]:
            step = (Split if "split" in saved else Merge).restore(saved, table_features, n_clusters)
            family = cls.after(family, step, record["prototypes"], record["centres"])
            n_clusters = step.n_after(n_clusters)
        require(isinstance(family, cls) and family.n_clusters == n_clusters, "number of clusters")
        assert isinstance(family, cls)
        return family


def steps_of(family: Family) -> tuple[Step, ...]:
    """The splits and merges since the fit, if there were any."""
    return family.steps if isinstance(family, Nested) else ()


def shares_of_first(family: Family, chunk: Matrix) -> Array:
    """How the steps share out each cluster of the first fit: (clusters, first clusters, rows)."""
    shares = []
    for unit in np.eye(family.first_fit.n_clusters):
        membership = np.repeat(unit[:, None], chunk.n_rows, axis=1)
        for step in steps_of(family):
            membership = step(membership, chunk.source or chunk)
        shares.append(membership)
    return np.stack(shares, axis=1)
