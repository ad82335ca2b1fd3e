"""The encoded table Z, stored as blocks of features side by side.

In shapes, "lanes" counts the vectors that Z is multiplied by at once, such as the cluster centres.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sfumato.arrays import Array, require, spans
from sfumato.blocks.codes import Codes
from sfumato.blocks.dense import Dense
from sfumato.blocks.features import Features
from sfumato.blocks.operand import Operand, row_major
from sfumato.blocks.simd import LANES, n_panels
from sfumato.blocks.sparse import Sparse

Block = Codes | Dense | Sparse

# The size of a chunk: in rows, and in vector operations for one product.
_MIN_ROWS, _MAX_ROWS = 4096, 32768
_TARGET_WORK = 2**20
_MIN_WORK_PER_THREAD = 2**16


@dataclass(frozen=True)
class Matrix:
    """Encoded rows, with a feature for each numeric column and for each level of a nominal column.

    A stored 0 always means a missing cell. If any cell is missing, the features are followed by a
    missing-value indicator for each column, and `width` includes the indicators.
    """

    blocks: tuple[Block, ...]
    width: int
    has_missing: bool = False
    weights: Array | None = None  # (rows,) sample weights
    residuals: Array | None = None  # (rows,) squared norm that a projection left out
    blank: Array | None = None  # (rows,) True where no cell is observed
    source: "Matrix | None" = None  # for transformed rows, the same rows as first encoded
    answered: Array | None = None  # (rows,) for transformed rows, the share of observed cells
    covariates: Array | None = None  # (rows, covariates) those of `adjust_for`, which are not in Z

    working_cells: ClassVar[int] = 2**22  # the size limit of a temporary array

    @property
    def n_rows(self) -> int:
        return self.blocks[0].n_rows

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.blocks[0].values.dtype

    @property
    def row_weights(self) -> Array:
        return np.ones(self.n_rows) if self.weights is None else self.weights

    @property
    def answered_weights(self) -> Array:
        """The sample weights, with 0 for a row in which every cell is missing."""
        return self.row_weights if self.blank is None else self.row_weights * ~self.blank

    @property
    def values(self) -> Array:
        """The (rows, width) array of a matrix made by `of` or `with_values`."""
        (block,) = self.blocks
        return block.values

    @classmethod
    def of(cls, values: Array, **per_row: Any) -> "Matrix":
        """Wrap a dense (rows, width) array. `per_row` sets fields such as `weights`."""
        width = values.shape[1]
        return cls((Dense(row_major(values), np.arange(width)),), width, False, **per_row)

    def with_values(self, values: Array, residuals: Array | None = None) -> "Matrix":
        """The same rows at new coordinates, shape (rows, any width)."""
        per_row = {"weights": self.weights, "blank": self.blank, "source": self.source or self}
        return Matrix.of(values, residuals=residuals, covariates=self.covariates, **per_row)

    def with_cells(self, function: Callable[[Any, Any], Any]) -> "Matrix":
        """A copy in which each block's stored values are `function(values, feature indices)`."""
        blocks = (replace(b, values=function(b.values, b.features)) for b in self.blocks)
        return replace(self, blocks=tuple(blocks))

    def holds_counts(self, features: Features) -> bool:
        """Whether the rows are one sparse block of numeric features, as sparse input gives.

        A sparse block alone does not show this: nominal columns with very many levels use one too.
        """
        is_sparse = len(self.blocks) == 1 and isinstance(self.blocks[0], Sparse)
        return is_sparse and not (self.has_missing or features.nominal.any())

    def asarray(self, values: Any) -> Any:
        """`values` in the dtype of these rows, and on their device."""
        return np.asarray(values, self.dtype)

    def asindices(self, indices: Array) -> Any:
        """`indices` on the device of these rows."""
        return indices

    def empty(self, shape: tuple[int, ...]) -> Any:
        return np.empty(shape, self.dtype)

    def toarray(self, targets: Array | None = None, scales: Array | None = None) -> Array:
        """Z as a dense array, which suits only a small number of rows.

        If they are given, feature f is multiplied by `scales[f]` and added to column `targets[f]`.
        """
        targets = np.arange(self.width) if targets is None else targets
        scales = np.ones(self.width) if scales is None else scales
        out = np.zeros((self.n_rows, targets.max() + 1), self.dtype)
        for block in self.blocks:
            block.add_into(out, targets, scales)
        return out

    def dot(self, operand: Operand) -> Array:
        """The product that `operand` describes, shape (lanes, rows)."""
        require(operand.coefficients.shape[1:] == (self.width,), "number of features")
        require(operand.squares is None or operand.squares.shape == (self.width,), "metric")
        products = self.blocks[0].dot(operand)
        for block in self.blocks[1:]:
            products += block.dot(operand)
        if operand.bias is not None:
            products += operand.bias.astype(products.dtype)[:, None]
        if operand.squares is not None and self.residuals is not None:
            products += self.residuals
        return products

    def sums(self, weights: Array) -> Array:
        """`weights @ Z`: (lanes, rows) to (lanes, width). Sample weights are not applied."""
        require(weights.shape[1:] == (self.n_rows,), "number of rows")
        totals = self.blocks[0].sums(weights, self.width)
        for block in self.blocks[1:]:
            totals += block.sums(weights, self.width)
        return totals

    def take(self, rows: slice | Array) -> "Matrix":
        per_row = {"weights": self.weights, "residuals": self.residuals, "blank": self.blank}
        per_row |= {"answered": self.answered, "covariates": self.covariates}
        taken: dict[str, Any] = {k: v[rows] for k, v in per_row.items() if v is not None}
        blocks = tuple(block.take(rows) for block in self.blocks)
        return replace(self, blocks=blocks, source=self.source and self.source.take(rows), **taken)

    def split(self) -> list["Matrix"]:
        """Split the rows into chunks for threads to work on.

        The bounds depend only on the data, so the number of threads cannot change a result.
        """
        cost = max(sum(block.cost for block in self.blocks), 1)
        wide = any(isinstance(block, Codes) and block.is_wide for block in self.blocks)
        if wide or self.n_rows * cost < 2 * _MIN_WORK_PER_THREAD + 8 * self.width:
            return [self]
        # Each chunk allocates sums as wide as the matrix, so a wide matrix needs longer chunks.
        size = max(min(max(_TARGET_WORK / cost, _MIN_ROWS), _MAX_ROWS), 64 * self.width / cost)
        n_chunks = 2 * int(np.ceil(self.n_rows / size / 2))
        # With an odd number of SIMD vectors, the lanes of a product use different cache sets.
        size = LANES * (n_panels(-(-self.n_rows // n_chunks)) | 1)
        return [self.take(rows) for rows in spans(self.n_rows, size)]

    def check(self) -> None:
        """Raise if a matrix that was read from a file would send a kernel out of bounds."""
        require(self.blocks and self.dtype in (np.float32, np.float64), "blocks")
        for block in self.blocks:
            block.check(self.width)
            require(block.n_rows == self.n_rows and block.values.dtype == self.dtype, "blocks")
        for per_row in self.weights, self.residuals, self.blank:
            require(per_row is None or per_row.shape == (self.n_rows,), "number of rows")
