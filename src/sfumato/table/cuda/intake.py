"""The two ways in for a tensor, and the bounded sample that the host gets of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sfumato.arrays import Array
from sfumato.blocks.cuda.matrix import DeviceMatrix, upload
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import sample_of
from sfumato.table import intake
from sfumato.table.cuda import dense, sparse
from sfumato.table.encoding import Unseen
from sfumato.table.inputs import MAX_COLUMNS, check_weights
from sfumato.table.options import Options
from sfumato.table.schema import Schema


@dataclass(frozen=True)
class TensorRows:
    """A tensor with its sample weights, which are on the host."""

    table: Tensor
    weights: Array | None

    @classmethod
    def of(cls, table: Tensor, sample_weight: Any) -> "TensorRows":
        return cls(table.detach(), check_weights(sample_weight, len(table)))

    @staticmethod
    def can_hold(table: Tensor) -> bool:
        """Whether the tensor is a table at all. The host's checks explain why another is not."""
        shaped = table.ndim == 2 and len(table) > 0 and 0 < table.shape[1] <= MAX_COLUMNS
        return shaped and not table.is_complex()

    def take(self, rows: Array) -> "TensorRows":
        table = self.table if self.table.layout == torch.strided else self.table.to_sparse_coo()
        taken = table.index_select(0, upload(rows, table.device))
        return TensorRows(taken, None if self.weights is None else self.weights[rows])

    def learn(self, options: Options) -> Schema:
        if self.weights is not None and not self.weights.all():
            return self.take(np.flatnonzero(self.weights)).learn(options)
        reader = dense if self.table.layout == torch.strided else sparse
        declared = options.resolve(None, self.table.shape[1])
        return reader.learn(self.table, declared, options, self.weights)

    def encode(self, schema: Schema, owner: str = "the model") -> tuple[DeviceMatrix, Unseen]:
        intake.find_columns(schema, schema.used, None, self.table.shape[1], owner)
        if schema.sparse:
            return sparse.encode(schema, self.table, self.weights)
        return dense.encode(schema, self.table.to_dense(), self.weights)

    def sample(self, schema: Schema, size: int, rng: np.random.Generator) -> Matrix:
        """The rows that `sample_of` would draw from the encoded table."""
        drawn = sample_of(_Positions(range(len(self.table)), self.weights), size, rng)
        return intake.encode(schema, self.take(np.array(drawn.rows)).table, drawn.weights)[0]


@dataclass(frozen=True)
class _Positions:
    """Stands in for rows, to learn which of them are drawn."""

    rows: range | Array
    weights: Array | None

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    def take(self, rows: Array) -> "_Positions":
        return _Positions(rows, None if self.weights is None else self.weights[rows])
