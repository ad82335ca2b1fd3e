"""Preprocessing for the default method: log transforms, feature scaling and empty documents.

`fit_scaling` makes columns comparable. It takes the logarithm of skewed numbers, scales all
numbers, and gives rare levels more weight.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sfumato.arrays import Array, Record, namespace, require
from sfumato.blocks.decoding import decode_cells
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.transforms.base import Transform
from sfumato.transforms.recoding import MOST_VALUES

_MIN_SKEWNESS = 1.0  # the usual rule of thumb for "highly skewed"
_TAIL, _MIN_TAIL_RATIO = 0.05, 1.1  # these quantiles of a skewed column lie unevenly about its mean
_RARE = 0.1  # bounds the weight of a rare level
_POLE = 1.3  # log(1 + b x) diverges this many times as far from the mean as the short tail ends
_NUMBER_SIZE = 2.8  # gives a normal column about the variance of a balanced yes/no column
# A point mass holds this share of a column's cells, this many times as many as the next commonest
# value, and at least this many cells.
_POINT_MASS_SHARE, _POINT_MASS_RATIO = 0.15, 3
_POINT_MASS_CELLS = 30
_SAMPLE_ROWS, _SAMPLE_CELLS = (128, 2048), 2**21


@dataclass(frozen=True)
class Logarithm(Transform):
    """Maps each feature x to log(1 + b x) / b, where b is its `curvature`, or to x if b = 0."""

    curvature: Array  # (features,)

    kind: ClassVar[str] = "logarithm"

    def __call__(self, rows: Matrix) -> Matrix:
        curvature = rows.asarray(np.pad(self.curvature, (0, rows.width - len(self.curvature))))
        return rows.with_cells(lambda cells, features: _apply_curvature(cells, curvature[features]))

    def record(self) -> Record:
        return {"curvature": self.curvature}

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        curvature = record["curvature"]
        require(curvature.shape == (features.width,) and np.isfinite(curvature).all(), "curvature")
        return cls(curvature)


@dataclass(frozen=True)
class EmptyDocuments(Transform):
    """Marks documents without terms as blank, with no weight, or they would form a cluster."""

    kind: ClassVar[str] = "empty documents"

    def __call__(self, rows: Matrix) -> Matrix:
        ones: Array = np.ones(rows.width, rows.dtype)
        blank = rows.dot(Operand(0 * ones[None], ones))[0] == 0
        if not blank.any():
            return rows
        weights = rows.asarray(np.ones(1)) if rows.weights is None else rows.weights
        return replace(rows, blank=blank, weights=namespace(blank).where(blank, 0, weights))

    def record(self) -> Record:
        return {}

    @classmethod
    def restore(cls, record: Record, features: Features) -> Self:
        return cls()


class Scaling(NamedTuple):
    """Feature weights and an optional log transform, with the statistics that result."""

    features: Features  # after the logarithm
    weights: Array  # (features,)
    logarithm: Logarithm | None
    steps: Array  # (features,) between neighbouring values; 0 for a continuous number


def identity_scaling(features: Features, rows: Matrix | None, rng: np.random.Generator) -> Scaling:
    """No scaling: all weights are 1. Without `rows`, all numbers count as continuous."""
    steps = features.by_feature(features.nominal).astype(np.float64)
    if rows is not None and not features.nominal.all():
        cells = number_cells(features, rows, rng)
        ranges = features.extent[~features.nominal]
        steps[steps == 0] = _value_steps(ranges, count_values(cells), cells)
    return Scaling(features, np.ones(features.width), None, steps)


def binary_scaling(features: Features) -> Scaling:
    """Scaling for presence/absence columns: each is scaled to a range of 1."""
    extent = np.where(features.extent > 0, features.extent, 1)
    return Scaling(features, 1 / extent**2, None, extent)


def fit_scaling(features: Features, rows: Matrix, rng: np.random.Generator) -> Scaling:
    """Take the logarithm of skewed numbers, and divide numbers by sqrt(deviation x range).

    The standard deviation alone would inflate a column that is nearly constant, and the range alone
    would flatten one with a single outlier.
    """
    levels = features.by_feature(features.nominal)
    weights, steps = _rarity_weights(features.variance, levels), levels.astype(np.float64)
    if levels.all():
        return Scaling(features, weights, None, steps)
    cells = number_cells(features, rows, rng)
    n_values = count_values(cells)
    features, logarithm = _fit_logarithm(features, cells, _curvature(cells) * (n_values > 2))
    ranges, variance = features.extent[~features.nominal], features.variance[~levels]
    # Scale a two-valued column so that its values are at squared distance 2, as one-hot levels are.
    size = np.where(n_values == 2, ranges**2 / 2, ranges * np.sqrt(variance) / _NUMBER_SIZE)
    rarity = _rarity_weights(variance / np.maximum(ranges**2, 1e-300), n_values == 2)
    weights[~levels] = rarity / np.where(size > 0, size, 1)
    steps[~levels] = _value_steps(ranges, n_values, cells)
    return Scaling(features, weights, logarithm, steps)


def _fit_logarithm(
    features: Features, cells: Array, curvature: Array
) -> tuple[Features, Logarithm | None]:
    """The features' statistics after the log transform, and the transform if there is any."""
    is_curved = curvature != 0
    if not is_curved.any():
        return features, None
    columns = np.flatnonzero(~features.nominal)[is_curved]
    cells = _logarithm(cells[is_curved], curvature[is_curved, None])
    extent, variance = features.extent.copy(), features.variance.copy()
    extent[columns] = np.nanmax(cells, axis=1) - np.nanmin(cells, axis=1)
    variance[features.starts[columns]] = np.nanvar(cells, axis=1)
    by_feature = np.zeros(features.width)
    by_feature[features.starts[columns]] = curvature[is_curved]
    return replace(features, extent=extent, variance=variance), Logarithm(by_feature)


def _rarity_weights(variance: Array, applies: Array) -> Array:
    """The weight of a 0/1 feature: 1 if it is balanced, and up to 3.3 if it is nearly constant."""
    return np.where(applies, np.sqrt((1 + _RARE) / (4 * variance + _RARE)), 1)


def number_cells(features: Features, rows: Matrix, rng: np.random.Generator | None) -> Array:
    """The number columns (columns, rows), each sorted with NaN last. `rng` samples the rows."""
    numbers = ~features.nominal
    size = int(np.clip(_SAMPLE_CELLS // numbers.sum(), *_SAMPLE_ROWS))
    if rng is not None and rows.n_rows > size:
        rows = rows.take(np.sort(rng.choice(rows.n_rows, size, replace=False)))
    cells = np.ascontiguousarray(decode_cells(rows, features, wanted=numbers).T)
    cells.sort(axis=1)
    return cells


def count_values(cells: Array) -> Array:
    """For sorted cells (columns, rows): each column's number of distinct values."""
    return 1 + (cells[:, 1:] > cells[:, :-1]).sum(axis=1)


def are_discrete(cells: Array) -> Array:
    """For sorted cells (columns, rows): whether a column has only a few values."""
    return count_values(cells) <= max(min(MOST_VALUES, cells.shape[1] // 4), 2)


def have_point_mass(cells: Array) -> Array:
    """For sorted cells (columns, rows): whether a continuous column has a point mass.

    That is one value far commoner than any other, such as the 0 of a zero-inflated amount.
    """
    has_point_mass = np.zeros(len(cells), bool)
    run_length = max(int(_POINT_MASS_SHARE * cells.shape[1]), _POINT_MASS_CELLS)
    has_run = (cells[:, run_length:] == cells[:, :-run_length]).any(axis=1)
    for column in np.flatnonzero(has_run & ~are_discrete(cells)):
        observed = cells[column][~np.isnan(cells[column])]
        counts = np.sort(np.unique(observed, return_counts=True)[1])
        has_point_mass[column] = counts[-1] > _POINT_MASS_RATIO * counts[-2]
    return has_point_mass


def _value_steps(ranges: Array, n_values: Array, cells: Array) -> Array:
    """The mean spacing of each column's values if it is discrete or has a point mass, else 0."""
    return (are_discrete(cells) | have_point_mass(cells)) * ranges / np.maximum(n_values - 1, 1)


def _curvature(cells: Array) -> Array:
    """Each column's curvature for `Logarithm`: 0 unless its centred, sorted cells are skewed."""
    observed = cells == cells
    counts = np.maximum(observed.sum(axis=1), 1)
    filled = np.where(observed, cells, 0)
    deviations = (filled - (filled.sum(axis=1) / counts).astype(cells.dtype)[:, None]) * observed
    squares = deviations * deviations
    variance = squares.sum(axis=1) / counts
    third_moment = np.einsum("ij,ij->i", squares, deviations) / counts
    short_end = np.where(third_moment > 0, filled.min(axis=1), filled.max(axis=1))
    skewed = (np.abs(third_moment) > _MIN_SKEWNESS * variance**1.5) & (short_end * third_moment < 0)
    # A small group far from the rest gives a third moment too, and a logarithm would hide it.
    ranks = (np.array([_TAIL, 1 - _TAIL]) * counts[:, None]).astype(int)
    low, high = np.take_along_axis(deviations, ranks, axis=1).T
    long_tail, short_tail = np.where(third_moment > 0, [high, -low], [-low, high])
    skewed &= (long_tail > _MIN_TAIL_RATIO * short_tail) | (low == high)
    return np.divide(-1, _POLE * short_end, out=np.zeros(len(cells)), where=skewed)


def _apply_curvature(cells: Any, curvature: Any) -> Any:
    if (is_curved := curvature != 0).any():
        cells = cells + 0
        cells[..., is_curved] = _logarithm(cells[..., is_curved], curvature[is_curved])
    return cells


def _logarithm(values: Any, curvature: Any) -> Any:
    xp = namespace(values)
    # Only a value far beyond the training rows' short tail is clipped.
    return xp.log1p(xp.clip(values * curvature, -0.95, None)) / curvature
