"""What each feature of a matrix means, and its statistics in the training rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sfumato.arrays import Array, owners_of, require, starts_of


@dataclass(frozen=True)
class Features:
    """Features grouped by the column that they encode. Missing-value indicators are not listed."""

    starts: Array  # (columns + 1,) column j has the features starts[j] to starts[j + 1]
    nominal: Array  # (columns,) True where the features are the levels of a category
    extent: Array  # (columns,) the range, maximum - minimum; 1 for a nominal column
    mean: Array  # (features,) over observed cells
    variance: Array  # (features,) over observed cells
    origin: Array  # (features,) the encoded value of 0, for kernels that depend on it
    presence: Array  # (features,) False for a yes/no column's "no", which Tanimoto's kernel ignores

    @classmethod
    def plain(cls, width: int) -> "Features":
        """Numeric features without statistics, such as the coordinates of an embedding."""
        zeros, ones = np.zeros(width), np.ones(width)
        starts = starts_of(np.ones(width, np.int64))
        return cls(starts, zeros > 0, ones, zeros, zeros, zeros, ones > 0)

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def n_columns(self) -> int:
        return len(self.nominal)

    @cached_property
    def column(self) -> Array:
        """The column of each feature."""
        return owners_of(self.starts)

    def by_column(self, by_feature: Array) -> Array:
        """Sum the last axis over each column's features."""
        if self.width == self.n_columns:
            return by_feature
        return np.add.reduceat(by_feature, self.starts[:-1], axis=-1)

    def by_feature(self, by_column: Array) -> Array:
        """Repeat the last axis for each column's features."""
        return by_column if self.width == self.n_columns else by_column[..., self.column]

    def with_levels(self, recoded: Array, sizes: Array) -> "Features":
        """The features after the columns in the mask `recoded` have become nominal.

        `sizes` is each column's new number of features. The statistics of the new levels are 0.
        """
        kept_before, kept = ~self.by_feature(recoded), np.repeat(~recoded, sizes)

        def carry_over(by_feature: Array, fill: float) -> Array:
            values = np.full(len(kept), fill, by_feature.dtype)
            values[kept] = by_feature[kept_before]
            return values

        mean, variance, origin = (carry_over(v, 0) for v in (self.mean, self.variance, self.origin))
        nominal, extent = self.nominal | recoded, np.where(recoded, 1, self.extent)
        presence = carry_over(self.presence, 1)
        return Features(starts_of(sizes), nominal, extent, mean, variance, origin, presence)

    def check(self) -> None:
        starts = self.starts
        require(starts.dtype.kind == "i" and starts.shape == (self.n_columns + 1,), "features")
        require(starts[0] == 0 and starts[-1] == self.width, "features")
        require(np.all(np.diff(starts) > 0) and self.extent.shape == self.nominal.shape, "features")
        by_feature = self.mean, self.variance, self.origin, self.presence
        require(all(values.shape == (self.width,) for values in by_feature), "features")
