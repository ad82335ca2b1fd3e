"""What every step provides, and a list of steps as one function."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

from sfumato.arrays import Array, Record
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix

_BY_KIND: dict[str, type["Transform"]] = {}


class Transform(ABC):
    """A fixed map of rows. A row's image does not depend on its batch."""

    kind: ClassVar[str]  # its name in a model file

    def __init_subclass__(cls) -> None:
        _BY_KIND[cls.kind] = cls

    @abstractmethod
    def __call__(self, rows: Matrix) -> Matrix: ...

    @property
    def width(self) -> int:
        """The number of coordinates, or 0 if the features stay what they were."""
        return 0

    def features_after(self, features: Features) -> Features:
        """What comes out for rows in `features`."""
        return Features.plain(self.width) if self.width else features

    def outlier_distance(self, rows: Matrix) -> Array | None:
        """How far rows lie from the training rows, if their images would hide that."""
        return None

    @abstractmethod
    def record(self) -> Record: ...

    @classmethod
    @abstractmethod
    def restore(cls, record: Record, features: Features) -> Self:
        """The step for rows in `features`. A record whose parts do not fit together is refused."""


Transforms = tuple[Transform, ...]


def transformed(steps: Sequence[Transform], rows: Matrix) -> Matrix:
    """`rows` after each step. They keep the encoded rows as their `source`."""
    placed = rows
    for step in steps:
        placed = step(placed)
    return replace(placed, source=rows) if steps else rows


def record_transforms(steps: Transforms) -> list[Record]:
    return [{"kind": step.kind, **step.record()} for step in steps]


def restore_transforms(records: list[Record], features: Features) -> tuple[Transforms, Features]:
    """The steps, and the features that come out of the last."""
    steps = []
    for record in records:
        steps.append(step := _BY_KIND[record["kind"]].restore(record, features))
        features = step.features_after(features)
    return tuple(steps), features
