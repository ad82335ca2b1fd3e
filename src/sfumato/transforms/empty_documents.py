"""A document with no term says nothing, like a row with no answer."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from sfumato.arrays import Array, Record, namespace
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.transforms.transform import Transform


@dataclass(frozen=True)
class EmptyDocuments(Transform):
    """Marks them as blank, and takes their weight away. They are all alike, and would cluster."""

    kind: ClassVar[str] = "empty documents"

    def __call__(self, rows: Matrix) -> Matrix:
        ones: Array = np.ones(rows.width, rows.dtype)
        blank = rows.dot(Operand(0 * ones[None], ones))[0] == 0
        if not blank.any():
            return rows
        counted = namespace(blank).where(
            blank, 0, rows.asarray(np.ones(1)) if rows.weights is None else rows.weights
        )
        return replace(rows, blank=blank, weights=counted)

    def record(self) -> Record:
        return {}

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        return cls()
