"""`Model`: the fitted columns, transforms and cluster family, and predictions from them."""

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
    """`columns` encode a table, `transforms` map the encoded rows, and `family` clusters them.

    The methods take a chunk of encoded rows.
    """

    columns: Columns | None  # None for a precomputed kernel
    transforms: Transforms
    family: Family

    @property
    def centres(self) -> Array:
        """The clusters' centres among the table's features, shape (clusters, features)."""
        return self.family.prototypes[0] if self.family.centres is None else self.family.centres

    @property
    def first_fit(self) -> "Model":
        """The model before any split or merge. Typicality and the objective stay with it."""
        family = self.family.first_fit
        return self if family is self.family else replace(self, family=family)

    def apply_transforms(self, rows: Matrix) -> Matrix:
        """Apply the transforms. Rows that are transformed already pass unchanged."""
        return rows if rows.source is not None else transformed(self.transforms, rows)

    def distances(self, rows: Matrix) -> Any:
        """The distance from each row to each cluster, shape (1, clusters, rows)."""
        return self.family.predict_distances(self.apply_transforms(rows))

    # Functions for `Data.collect`. Results have rows first.

    def memberships(self, rows: Matrix) -> Statistics:
        """Memberships (rows, clusters) and labels (rows,)."""
        distance = self.distances(rows)
        labels = nearest_cluster(distance[0])
        return self.as_results(self.family.memberships_from(distance)[0], labels)

    def as_results(self, shares: Any, labels: Any) -> Statistics:
        """Memberships (clusters, rows) cast to the output dtype and transposed, and the labels."""
        membership = self._to_output_dtype(shares)
        if membership.dtype != shares.dtype:
            membership *= 1 / membership.sum(axis=0)
        return membership.T, labels

    def labels(self, rows: Matrix) -> Statistics:
        return (nearest_cluster(self.distances(rows)[0]),)

    def by_cluster(self, method: str, rows: Matrix) -> Statistics:
        """Call the family's method of this name. The result has shape (rows, clusters)."""
        return (self._to_output_dtype(getattr(self.family, method)(self.apply_transforms(rows))).T,)

    def typicality(self, rows: Matrix) -> Statistics:
        """1 on a prototype, 1/2 at the usual distance from the nearest, and near 0 far away."""
        assert self.family.typicality is not None
        distance = self._to_output_dtype(self.first_fit._outlier_distance(rows))
        if scale := self.family.typicality.by_covariates:
            distance /= scale(rows)
        return (1 / (1 + distance / self.family.typicality.usual_distance),)

    def _outlier_distance(self, rows: Matrix) -> Any:
        """The distance that typicality is based on: by default, that to the nearest cluster."""
        encoded = rows.source or rows
        if self.table_family is not None:
            distance = self.table_family.predict_distances(encoded)
        else:
            per_row = self.transforms[0].outlier_distance(encoded) if self.transforms else None
            if per_row is None:
                per_row = self.family.outlier_distance(rows)
            if per_row is not None:
                return per_row
            distance = self.distances(rows)
        xp = namespace(distance)
        return xp.clip(xp.amin(distance[0], axis=0), 0, None)

    @cached_property
    def table_family(self) -> Family | None:
        """The clusters among the table's features if typicality is measured there, else None."""
        family = self.family
        if family.typicality is None or (space := family.typicality.table_space) is None:
            return None
        if family.has_point_distances and not self.transforms:
            return replace(family, space=space)
        return Fuzzy(space, self.centres[None].astype(family.prototypes.dtype))

    def _to_output_dtype(self, values: Any) -> Any:
        xp, single = namespace(values), self.columns is not None and self.columns.float32_input
        return xp.asarray(values, dtype=xp.float32 if single else xp.float64)

    # A function for `Data.total`.

    def objective(self, rows: Matrix) -> Statistics:
        model = self.first_fit
        return (weighted_sum(model.family.responsibilities(model.distances(rows))[1][0], rows),)


def weighted_sum(per_row: Any, rows: Matrix) -> Any:
    """Sum the last axis, with the rows' sample weights."""
    return (per_row if rows.weights is None else per_row * rows.weights).sum(axis=-1)
