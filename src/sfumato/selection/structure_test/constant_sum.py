"""Columns with the same sum in every row, such as rankings and compositions.

The constraint makes them dependent without any clusters, so the null tables must obey it too.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from sfumato.arrays import Array, starts_of
from sfumato.blocks.decoding import decode_cells
from sfumato.default.sample import Sample
from sfumato.transforms.preprocessing import Logarithm
from sfumato.transforms.recoding import NumbersAsLevels

_MIN_COLUMNS = 3
_MAX_COLUMNS = 100
_MIN_ROWS_PER_COLUMN = 5
_NULL_EIGENVALUE = 2e-3  # of the correlation matrix; this allows for rounding to whole percents
_MIN_LINK = 2e-3  # an entry of the null space's projector that puts two columns in one sum
_ENFORCE_ITER = 6


class ConstantSum(NamedTuple):
    columns: Array
    parts: Array  # (rows, columns) in a common unit, and starting from 0; NaN if missing
    is_ranking: bool

    def take(self, rows: Array) -> "ConstantSum":
        return self._replace(parts=self.parts[rows])

    def enforce(self, donors: Array, n_rows: int, rng: np.random.Generator) -> Array:
        """Change `donors` so that each null row has the sum, and each column its distribution.

        `donors` (null rows, all columns) names the row, among the first `n_rows`, that each cell is
        taken from. The rows' sums and the columns' quantiles are restored in turn.
        """
        parts, each = self.parts[:n_rows], np.arange(len(self.columns))
        null = parts[donors[:, self.columns], each]
        complete = np.flatnonzero(~np.isnan(parts).any(axis=1))
        null_complete = np.flatnonzero(~np.isnan(null).any(axis=1))
        if not (len(complete) and len(null_complete)):
            return donors
        order = complete[parts[complete].argsort(axis=0)]
        sorted_parts, null = parts[order, each], self._normalise_rows(null[null_complete], rng)
        quantiles = sorted_parts[np.arange(len(null)) * len(complete) // len(null)]
        for _ in range(_ENFORCE_ITER):
            null_order = self._break_ties(null, rng).argsort(axis=0)
            null[null_order, each] = quantiles
            null = self._normalise_rows(null, rng)
        donors, midpoints = donors.copy(), (sorted_parts[1:] + sorted_parts[:-1]) / 2
        for index, column in enumerate(self.columns):
            closest = midpoints[:, index].searchsorted(null[:, index])
            donors[null_complete, column] = order[closest, index]
        return donors

    def _normalise_rows(self, parts: Array, rng: np.random.Generator) -> Array:
        if self.is_ranking:
            return self._break_ties(parts, rng).argsort(axis=1).argsort(axis=1).astype(float)
        return parts / np.maximum(parts.sum(axis=1, keepdims=True), 1e-30)

    def _break_ties(self, parts: Array, rng: np.random.Generator) -> Array:
        return parts + rng.random(parts.shape) * (1 if self.is_ranking else 1e-9)


def find_constant_sums(sample: Sample) -> list[ConstantSum]:
    """Each is a null vector of the correlation matrix whose entries all have one sign."""
    features = sample.space.features
    max_columns = min(_MAX_COLUMNS, sample.rows.n_rows // _MIN_ROWS_PER_COLUMN)
    if not sample.has_raw_columns or not _MIN_COLUMNS <= features.n_columns <= max_columns:
        return []
    if features.nominal.all() and NumbersAsLevels not in map(type, sample.transforms):
        return []
    cells = _original_numbers(sample)
    observed = ~np.isnan(cells)
    centred = np.where(observed, cells, 0)
    centred = (centred - centred.sum(axis=0) / np.maximum(observed.sum(axis=0), 1)) * observed
    products = centred.T @ centred
    varies = np.fmax.reduce(cells) > np.fmin.reduce(cells)
    norms = np.sqrt(np.where(varies, np.diag(products), 1))
    values, vectors = np.linalg.eigh(products / np.outer(norms, norms) + np.diag(~varies))
    if not (null_space := vectors[:, values < _NULL_EIGENVALUE]).size:
        return []
    projector, sums = null_space @ null_space.T, []
    n_groups, group_of = connected_components(np.abs(projector) > _MIN_LINK)
    for columns in (np.flatnonzero(group_of == group) for group in range(n_groups)):
        block = projector[np.ix_(columns, columns)]
        if len(columns) >= _MIN_COLUMNS and round(block.trace()) == 1 and block.min() > 0:
            units = np.sqrt(np.diag(block)) / norms[columns]
            sums.append(_as_ranking_or_composition(columns, cells[:, columns] * units))
    return sums


def _original_numbers(sample: Sample) -> Array:
    """The cells (rows, columns), with logarithms and the coding of numbers as levels undone."""
    features = sample.space.features
    cells, firsts = decode_cells(sample.rows, features).astype(float), features.starts[:-1]
    for step in sample.transforms:
        if isinstance(step, Logarithm):
            logged = np.flatnonzero(curvature := step.curvature[firsts])
            cells[:, logged] = np.expm1(cells[:, logged] * curvature[logged]) / curvature[logged]
        elif isinstance(step, NumbersAsLevels):
            coded = np.flatnonzero(step.n_values)
            levels = starts_of(step.n_values)[coded] + np.nan_to_num(cells[:, coded]).astype(int)
            cells[:, coded] = np.where(np.isnan(cells[:, coded]), np.nan, step.values[levels])
    return cells


def _as_ranking_or_composition(columns: Array, cells: Array) -> ConstantSum:
    """`cells` are in a common unit, but each column has an unknown offset."""
    # Ranks have a constant sum of squares too, so a regression recovers the offsets.
    complete = cells[~np.isnan(cells).any(axis=1)]
    design = np.column_stack([complete / (unit := np.nanstd(cells)), np.ones(len(complete))])
    slopes = np.linalg.lstsq(design, np.square(complete).sum(axis=1), 1e-4)[0][:-1]
    ranks = cells - slopes / 2 / unit
    ranks -= np.nanmin(ranks)
    ranks = np.round(ranks / np.nanmax(ranks) * (len(columns) - 1), 2)
    if np.all(np.sort(ranks[~np.isnan(ranks).any(axis=1)], axis=1) == np.arange(len(columns))):
        return ConstantSum(columns, ranks, is_ranking=True)
    parts = cells - np.fmin.reduce(cells)
    return ConstantSum(columns, parts / np.nanmean(parts, axis=0).sum(), is_ranking=False)
