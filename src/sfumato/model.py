"""A fitted model: its columns, transforms and family, and what it says of a chunk of rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sfumato.arrays import Array, namespace
from sfumato.blocks.matrix import Matrix
from sfumato.columns.description import Columns
from sfumato.engines.data import Statistics
from sfumato.families.base import Family
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.memberships import nearest_cluster
from sfumato.transforms.base import Transforms, transformed


@dataclass(frozen=True)
class Model:
    """`columns` encode a table, `transforms` move the rows, and `family` says where they belong."""

    columns: Columns | None  # None for a precomputed kernel
    transforms: Transforms
    family: Family

    @property
    def centres(self) -> Array:
        """Shape (clusters, table's features)."""
        return self.family.prototypes[0] if self.family.centres is None else self.family.centres

    def place(self, rows: Matrix) -> Matrix:
        """The rows in the family's space. Rows that are there already pass unchanged."""
        return rows if rows.source is not None else transformed(self.transforms, rows)

    def distances(self, rows: Matrix) -> Any:
        """Shape (1, clusters, rows)."""
        return self.family.predict_distances(self.place(rows))

    # Functions for `Data.collect`. Results have rows first.

    def memberships(self, rows: Matrix) -> Statistics:
        """Memberships (rows, clusters) and labels (rows,)."""
        distance = self.distances(rows)
        labels = nearest_cluster(distance[0])
        return self.as_results(self.family.memberships_from(distance)[0], labels)

    def as_results(self, shares: Any, labels: Any) -> Statistics:
        """Memberships (clusters, rows) at the precision of results, with rows first."""
        membership = self._result(shares)
        if membership.dtype != shares.dtype:
            membership *= 1 / membership.sum(axis=0)
        return membership.T, labels

    def labels(self, rows: Matrix) -> Statistics:
        return (nearest_cluster(self.distances(rows)[0]),)

    def by_cluster(self, result: str, rows: Matrix) -> Statistics:
        """What the family's method of that name gives, shape (rows, clusters)."""
        return (self._result(getattr(self.family, result)(self.place(rows))).T,)

    def typicality(self, rows: Matrix) -> Statistics:
        """1 on a prototype, 1/2 at the usual distance from the nearest, and towards 0 beyond."""
        assert self.family.typicality is not None
        remoteness = self._result(self._remoteness(rows))
        return (1 / (1 + remoteness / self.family.typicality.usual_distance),)

    def _remoteness(self, rows: Matrix) -> Any:
        encoded = rows.source or rows
        if self.in_table is not None:
            distance = self.in_table.predict_distances(encoded)
        elif (
            self.transforms and (own := self.transforms[0].outlier_distance(encoded)) is not None
        ) or (own := self.family.outlier_distance(rows)) is not None:
            return own
        else:
            distance = self.distances(rows)
        xp = namespace(distance)
        return xp.clip(xp.amin(distance[0], axis=0), 0, None)

    @cached_property
    def in_table(self) -> Family | None:
        """The clusters among the table's own features, if typicality is measured there."""
        family = self.family
        if family.typicality is None or (space := family.typicality.in_table) is None:
            return None
        if isinstance(family, Fuzzy) and not self.transforms:
            return replace(family, space=space)
        return Fuzzy(space, self.centres[None].astype(family.prototypes.dtype))

    def _result(self, values: Any) -> Any:
        xp, single = namespace(values), self.columns is not None and self.columns.float32_input
        return xp.asarray(values, dtype=xp.float32 if single else xp.float64)

    # A function for `Data.total`.

    def objective(self, rows: Matrix) -> Statistics:
        return (weighted_sum(self.family.responsibilities(self.distances(rows))[1][0], rows),)


def weighted_sum(per_row: Any, rows: Matrix) -> Any:
    return (per_row if rows.weights is None else per_row * rows.weights).sum(axis=-1)
