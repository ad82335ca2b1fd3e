"""`Matrix` on a GPU. Each block either stays in GPU memory or is uploaded for each pass."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from sfumato.arrays import Array, require
from sfumato.blocks.codes import Codes
from sfumato.blocks.cuda.codes import DeviceCodes, bits_of_packed
from sfumato.blocks.cuda.sparse import DeviceSparse
from sfumato.blocks.dense import Dense
from sfumato.blocks.matrix import Block, Matrix
from sfumato.blocks.operand import Operand

TORCH_TYPES = {np.dtype(np.float32): torch.float32, np.dtype(np.float64): torch.float64}


@dataclass(frozen=True)
class DeviceDense:
    """Continuous columns, multiplied by cuBLAS. Column j of `values` is feature `features[j]`."""

    values: Tensor  # (rows, columns), C order
    features: Tensor  # (columns,) int64, ascending

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def take(self, rows: slice) -> "DeviceDense":
        return replace(self, values=self.values[rows])

    def _select_features(self, by_feature: Tensor) -> Tensor:
        """The entries along the last axis that belong to this block's features."""
        has_all = by_feature.shape[-1] == len(self.features)
        return by_feature if has_all else by_feature[..., self.features]

    def dot(self, coefficients: Tensor, squares: Tensor | None) -> Tensor:
        products = self._select_features(coefficients) @ self.values.T
        if squares is not None:
            products += self.values.square() @ self._select_features(squares)
        return products

    def sums(self, weights: Tensor, width: int) -> Tensor:
        block_sums = weights @ self.values
        if width == len(self.features):
            return block_sums
        return block_sums.new_zeros((len(block_sums), width)).index_copy_(
            1, self.features, block_sums
        )


DeviceBlock = DeviceCodes | DeviceDense | DeviceSparse


def upload(array: Array | None, device: torch.device, dtype: Any = None) -> Any:
    if array is None:
        return None
    return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(device)


@dataclass(frozen=True)
class Streamed:
    """A slice of the rows of a block in host memory, which is uploaded when it is needed."""

    fetch: Callable[[slice], DeviceBlock]
    rows: slice
    row_bytes: float  # once fetched

    @classmethod
    def of(cls, block: Block, device: torch.device) -> "Streamed":
        n_rows, values = block.n_rows, block.values
        if isinstance(block, Codes):
            size = DeviceCodes.bytes_for(n_rows, len(values))
        elif isinstance(block, Dense):
            size = values.nbytes
        else:
            size = DeviceSparse.bytes_for(n_rows, len(values), values.itemsize)
        return cls(partial(_fetch, block, device), slice(0, n_rows), size / n_rows)

    @property
    def n_rows(self) -> int:
        return self.rows.stop - self.rows.start

    @property
    def nbytes(self) -> float:
        return self.n_rows * self.row_bytes

    def take(self, rows: slice) -> "Streamed":
        return replace(self, rows=slice(self.rows.start + rows.start, self.rows.start + rows.stop))


def _fetch(block: Block, device: torch.device, rows: slice) -> DeviceBlock:
    send = partial(upload, device=device)
    if isinstance(block, Codes):
        bits = bits_of_packed(block.packed, rows, device)
        return DeviceCodes(bits, send(block.features), send(block.values))
    part = block.take(rows)
    if isinstance(part, Dense):
        return DeviceDense(send(part.values), send(part.features))
    return DeviceSparse(send(part.values), send(part.features), send(part.row_starts))


def _load(block: Any) -> Any:
    return block.fetch(block.rows) if isinstance(block, Streamed) else block


@dataclass(frozen=True)
class DeviceMatrix(Matrix):
    """A `Matrix` whose products and per-row arrays are tensors. `take` accepts only slices."""

    blocks: tuple[Any, ...]
    device: torch.device = field(kw_only=True)
    precision: np.dtype[Any] = field(kw_only=True)

    working_cells: ClassVar[int] = 2**27

    @classmethod
    def streaming(cls, matrix: Matrix, device: torch.device) -> "DeviceMatrix":
        """Wrap a host matrix. The per-row arrays are uploaded now, and the blocks on demand."""
        numbers = (upload(v, device, matrix.dtype) for v in (matrix.weights, matrix.residuals))
        return cls(
            tuple(Streamed.of(block, device) for block in matrix.blocks),
            matrix.width, matrix.has_missing, *numbers, blank=upload(matrix.blank, device),
            covariates=upload(matrix.covariates, device), device=device, precision=matrix.dtype,
        )  # type: ignore[misc] # fmt: skip

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.precision

    @property
    def nbytes(self) -> float:
        """The GPU memory that the blocks take once they are loaded."""
        return sum(block.nbytes for block in self.blocks)

    def loaded(self) -> "DeviceMatrix":
        """The same rows with every block in GPU memory."""
        if not any(isinstance(block, Streamed) for block in self.blocks):
            return self
        return replace(self, blocks=tuple(map(_load, self.blocks)))

    def evicted(self) -> "DeviceMatrix":
        """The same rows with their values in host memory, for a matrix made by `with_values`."""
        block = Dense(self.blocks[0].values.cpu().numpy(), np.arange(self.width))
        return replace(self, blocks=(Streamed.of(block, self.device),))

    def with_values(self, values: Any, residuals: Any = None) -> "DeviceMatrix":
        width, source = values.shape[1], self.source or self
        block = DeviceDense(values.contiguous(), torch.arange(width, device=self.device))
        precision = np.dtype(f"f{values.itemsize}")
        return DeviceMatrix(
            (block,), width, False, self.weights, residuals, self.blank, source,
            covariates=self.covariates, device=self.device, precision=precision,
        )  # fmt: skip

    def asarray(self, values: Any) -> Tensor:
        if isinstance(values, Tensor):
            return values.to(TORCH_TYPES[self.dtype])
        return upload(values, self.device, self.dtype)

    def asindices(self, indices: Array) -> Tensor:
        return upload(indices, self.device)

    def empty(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=TORCH_TYPES[self.dtype], device=self.device)

    def terms(self, operand: Operand) -> tuple[Any, ...]:
        """The operand's coefficients, squares and bias as tensors, uploaded once in one copy."""
        require(operand.coefficients.shape[1:] == (self.width,), "number of features")
        require(operand.squares is None or operand.squares.shape == (self.width,), "metric")

        def send() -> tuple[Tensor | None, ...]:
            terms = operand.coefficients, operand.squares, operand.bias
            given = [term.ravel() for term in terms if term is not None]
            joined = upload(np.concatenate(given, dtype=self.dtype), self.device)
            parts = iter(joined.split([len(term) for term in given]))
            return tuple(None if t is None else next(parts).view(t.shape) for t in terms)

        return operand.form((self.device, self.dtype), send)

    def dot(self, operand: Operand) -> Any:
        coefficients, squares, bias = self.terms(operand)
        products = _load(self.blocks[0]).dot(coefficients, squares)
        for block in self.blocks[1:]:
            products += _load(block).dot(coefficients, squares)
        if bias is not None:
            products += bias[:, None]
        if squares is not None and self.residuals is not None:
            products += self.residuals
        return products

    def sums(self, weights: Any) -> Any:
        require(weights.shape[1:] == (self.n_rows,), "number of rows")
        weights = self.asarray(weights)
        totals = _load(self.blocks[0]).sums(weights, self.width)
        for block in self.blocks[1:]:
            totals += _load(block).sums(weights, self.width)
        return totals
