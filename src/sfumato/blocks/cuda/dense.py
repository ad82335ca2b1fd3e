"""Continuous columns on a card, multiplied by cuBLAS."""

from dataclasses import dataclass, replace

from torch import Tensor


@dataclass(frozen=True)
class DeviceDense:
    """Column j of `values` is feature `features[j]`."""

    values: Tensor  # (rows, columns), C order
    features: Tensor  # (columns,) int64, rising

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def take(self, rows: slice) -> "DeviceDense":
        return replace(self, values=self.values[rows])

    def _own(self, by_feature: Tensor) -> Tensor:
        whole = by_feature.shape[-1] == len(self.features)
        return by_feature if whole else by_feature[..., self.features]

    def dot(self, coefficients: Tensor, squares: Tensor | None) -> Tensor:
        products = self._own(coefficients) @ self.values.T
        if squares is not None:
            products += self.values.square() @ self._own(squares)
        return products

    def sums(self, weights: Tensor, width: int) -> Tensor:
        own = weights @ self.values
        if width == len(self.features):
            return own
        return own.new_zeros((len(own), width)).index_copy_(1, self.features, own)
