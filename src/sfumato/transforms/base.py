"""The base class of transforms, and functions that apply, save and restore a sequence of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self, cast

from sfumato.arrays import Array, Record
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.sparse import Sparse

_BY_KIND: dict[str, type["Transform"]] = {}


class Transform(ABC):
    """A fitted map of rows. A row's result does not depend on the other rows in its batch."""

    kind: ClassVar[str]  # its name in a model file

    def __init_subclass__(cls) -> None:
        _BY_KIND[cls.kind] = cls

    @abstractmethod
    def __call__(self, rows: Matrix) -> Matrix: ...

    @property
    def width(self) -> int:
        """The number of output coordinates, or 0 if the output still has the table's columns."""
        return 0

    def features_after(self, features: Features) -> Features:
        """The output features, given the input `features`."""
        return Features.plain(self.width) if self.width else features

    def outlier_distance(self, rows: Matrix) -> Array | None:
        """Each row's distance from the training rows if the output would hide it, else None."""
        return None

    @abstractmethod
    def record(self) -> Record: ...

    @classmethod
    @abstractmethod
    def restore(cls, record: Record, features: Features) -> Self:
        """Rebuild the transform for these input features. Raises ValueError for a bad record."""


Transforms = tuple[Transform, ...]


def transformed(steps: Sequence[Transform], rows: Matrix) -> Matrix:
    """Apply the steps in order. The result keeps the encoded rows as its `source`."""
    result = rows
    for step in steps:
        result = step(result)
    return replace(result, source=rows) if steps else rows


def sparse_counts(rows: Matrix, features: Features) -> Sparse | None:
    """The block that holds all the cells if the rows are a sparse matrix of numbers, else None."""
    return cast(Sparse, rows.blocks[0]) if rows.holds_counts(features) else None


def record_transforms(steps: Transforms) -> list[Record]:
    return [{"kind": step.kind, **step.record()} for step in steps]


def restore_transforms(records: list[Record], features: Features) -> tuple[Transforms, Features]:
    """Rebuild the transforms of a model file. Also returns the last one's output features."""
    steps = []
    for record in records:
        steps.append(step := _BY_KIND[record["kind"]].restore(record, features))
        features = step.features_after(features)
    return tuple(steps), features
