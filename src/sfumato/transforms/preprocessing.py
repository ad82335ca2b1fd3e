"""Put columns on a par: straighten long tails, scale numbers, and weigh rare levels up.

A document with no term says nothing, like a row with no answer.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sfumato.arrays import Array, Record, namespace, require
from sfumato.blocks.decoding import cells_of
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.transforms.base import Transform
from sfumato.transforms.recoding import MOST_VALUES

_SKEWED = 2.0  # the skewness of an exponential distribution
_RARE = 0.1  # bounds the weight of a rare level
_POLE = 1.3  # the logarithm's pole lies this many times as far from the mean as the short end
_NUMBER_SIZE = 2.8  # a bell-shaped column then varies as much as an even yes/no column
_HEAP, _HEAP_RATIO = 0.15, 3  # share of the cells, and times the next commonest value's
_LEAST_HEAP = 30  # cells
_ROWS, _CELLS = (128, 2048), 2**21


@dataclass(frozen=True)
class Logarithm(Transform):
    """Feature f becomes log(1 + b x) / b, with b = `curvature[f]`. It stays as it is at b = 0."""

    curvature: Array  # (features,)

    kind: ClassVar[str] = "logarithm"

    def __call__(self, rows: Matrix) -> Matrix:
        curvature = rows.asarray(np.pad(self.curvature, (0, rows.width - len(self.curvature))))
        return rows.with_cells(lambda cells, features: _bent(cells, curvature[features]))

    def record(self) -> Record:
        return {"curvature": self.curvature}

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        curvature = record["curvature"]
        require(curvature.shape == (features.width,) and np.isfinite(curvature).all(), "curvature")
        return cls(curvature)


def _bent(cells: Any, curvature: Any) -> Any:
    if (bent := curvature != 0).any():
        cells = cells + 0
        cells[..., bent] = _logarithm(cells[..., bent], curvature[bent])
    return cells


def _logarithm(values: Any, curvature: Any) -> Any:
    xp = namespace(values)
    # Only a value well past the training rows' short end is clipped.
    return xp.log1p(xp.clip(values * curvature, -0.95, None)) / curvature


class Conditioned(NamedTuple):
    features: Features  # after the logarithm
    weights: Array  # (features,)
    logarithm: Logarithm | None
    steps: Array  # (features,) between neighbouring values; 0 for a continuous number


def as_given(features: Features, rows: Matrix | None, rng: np.random.Generator) -> Conditioned:
    """Columns at the scale that they have. Without `rows`, all numbers count as continuous."""
    steps = features.by_feature(features.nominal).astype(np.float64)
    if rows is not None and not features.nominal.all():
        cells = number_cells(features, rows, rng)
        steps[steps == 0] = _steps(features.extent[~features.nominal], count_values(cells), cells)
    return Conditioned(features, np.ones(features.width), None, steps)


def as_flags(features: Features) -> Conditioned:
    """Columns that are each present or absent, all made one size."""
    extent = np.where(features.extent > 0, features.extent, 1)
    return Conditioned(features, 1 / extent**2, None, extent)


def conditioned(features: Features, rows: Matrix, rng: np.random.Generator) -> Conditioned:
    """Skewed numbers take a logarithm. Each is divided by the root of its deviation times range.

    The deviation alone would blow up a column that is nearly always the same, and the range alone
    would flatten one with a single far value.
    """
    levels = features.by_feature(features.nominal)
    weights, steps = _rarity(features.variance, levels), levels.astype(np.float64)
    if levels.all():
        return Conditioned(features, weights, None, steps)
    cells = number_cells(features, rows, rng)
    n_values = count_values(cells)
    features, logarithm = _straightened(features, cells, _curvature(cells) * (n_values > 2))
    ranges, variance = features.extent[~features.nominal], features.variance[~levels]
    # Two values are a yes or a no, which differ by 2 as one-hot levels do.
    size = np.where(n_values == 2, ranges**2 / 2, ranges * np.sqrt(variance) / _NUMBER_SIZE)
    rarity = _rarity(variance / np.maximum(ranges**2, 1e-300), n_values == 2)
    weights[~levels] = rarity / np.where(size > 0, size, 1)
    steps[~levels] = _steps(ranges, n_values, cells)
    return Conditioned(features, weights, logarithm, steps)


def _straightened(
    features: Features, cells: Array, curvature: Array
) -> tuple[Features, Logarithm | None]:
    """The features' statistics once each number column has taken its `curvature`."""
    bent = curvature != 0
    if not bent.any():
        return features, None
    columns = np.flatnonzero(~features.nominal)[bent]
    cells = _logarithm(cells[bent], curvature[bent, None])
    extent, variance = features.extent.copy(), features.variance.copy()
    extent[columns] = np.nanmax(cells, axis=1) - np.nanmin(cells, axis=1)
    variance[features.starts[columns]] = np.nanvar(cells, axis=1)
    by_feature = np.zeros(features.width)
    by_feature[features.starts[columns]] = curvature[bent]
    return replace(features, extent=extent, variance=variance), Logarithm(by_feature)


def _rarity(variance: Array, applies: Array) -> Array:
    """The weight of a 0/1 feature: 1 if it is even, and up to 3.3 if it is nearly always alike."""
    return np.where(applies, np.sqrt((1 + _RARE) / (4 * variance + _RARE)), 1)


def number_cells(features: Features, rows: Matrix, rng: np.random.Generator | None) -> Array:
    """The number columns (columns, rows), sorted with gaps (NaN) last; `rng` draws some rows."""
    numbers = ~features.nominal
    size = int(np.clip(_CELLS // numbers.sum(), *_ROWS))
    if rng is not None and rows.n_rows > size:
        rows = rows.take(np.sort(rng.choice(rows.n_rows, size, replace=False)))
    cells = np.ascontiguousarray(cells_of(rows, features, wanted=numbers).T)
    cells.sort(axis=1)
    return cells


def count_values(cells: Array) -> Array:
    return 1 + (cells[:, 1:] > cells[:, :-1]).sum(axis=1)


def are_discrete(cells: Array) -> Array:
    """For sorted cells (columns, rows): whether a column has only a few values."""
    return count_values(cells) <= max(min(MOST_VALUES, cells.shape[1] // 4), 2)


def are_heaped(cells: Array) -> Array:
    """For sorted cells (columns, rows): whether one value is far commoner than any other."""
    heaped, reach = np.zeros(len(cells), bool), max(int(_HEAP * cells.shape[1]), _LEAST_HEAP)
    has_run = (cells[:, reach:] == cells[:, :-reach]).any(axis=1)
    for column in np.flatnonzero(has_run & ~are_discrete(cells)):
        counts = np.sort(
            np.unique(cells[column][cells[column] == cells[column]], return_counts=True)[1]
        )
        heaped[column] = counts[-1] > _HEAP_RATIO * counts[-2]
    return heaped


def _steps(ranges: Array, n_values: Array, cells: Array) -> Array:
    return (are_discrete(cells) | are_heaped(cells)) * ranges / np.maximum(n_values - 1, 1)


def _curvature(cells: Array) -> Array:
    """For each column, 0 unless it is skewed. Values are centred on the training mean."""
    observed = cells == cells
    counts = np.maximum(observed.sum(axis=1), 1)
    filled = np.where(observed, cells, 0)
    apart = (filled - (filled.sum(axis=1) / counts).astype(cells.dtype)[:, None]) * observed
    squares = apart * apart
    variance = squares.sum(axis=1) / counts
    third = np.einsum("ij,ij->i", squares, apart) / counts
    short_end = np.where(third > 0, filled.min(axis=1), filled.max(axis=1))
    skewed = (np.abs(third) > _SKEWED * variance**1.5) & (short_end * third < 0)
    return np.divide(-1, _POLE * short_end, out=np.zeros(len(cells)), where=skewed)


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
