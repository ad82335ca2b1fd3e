"""Columns with the same total in every row, such as ranks and shares.

That ties them together, so rows that are drawn for comparison must keep the total too.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from sfumato.arrays import Array, starts_of
from sfumato.blocks.decoding import cells_of
from sfumato.default.sample import Sample
from sfumato.transforms.preprocessing import Logarithm
from sfumato.transforms.recoding import NumbersAsLevels

_LEAST_COLUMNS, _MOST_COLUMNS, _ROWS_PER_COLUMN = 3, 100, 5
_NO_VARIANCE = 2e-3  # of a column's, which leaves room for shares in whole percents
_LINKED = 2e-3
_ROUNDS = 6


class Total(NamedTuple):
    columns: Array
    parts: Array  # (rows, columns) in one unit and from 0; NaN for a gap
    is_ranking: bool

    def take(self, rows: Array) -> "Total":
        return self._replace(parts=self.parts[rows])

    def kept(self, donors: Array, n_rows: int, rng: np.random.Generator) -> Array:
        """`donors` (many, all columns) of cells, among the first `n_rows`, changed so that each
        drawn row has the total. Rows and columns are put right in turn."""
        parts, each = self.parts[:n_rows], np.arange(len(self.columns))
        drawn = parts[donors[:, self.columns], each]
        pool, full = (np.flatnonzero(~np.isnan(own).any(axis=1)) for own in (parts, drawn))
        if not (len(pool) and len(full)):
            return donors
        order = pool[parts[pool].argsort(axis=0)]
        rising, drawn = parts[order, each], self._by_row(drawn[full], rng)
        quantiles = rising[np.arange(len(full)) * len(pool) // len(full)]
        for _ in range(_ROUNDS):
            places = self._untied(drawn, rng).argsort(axis=0)
            drawn[places, each] = quantiles
            drawn = self._by_row(drawn, rng)
        donors, midway = donors.copy(), (rising[1:] + rising[:-1]) / 2
        for own, column in enumerate(self.columns):
            donors[full, column] = order[midway[:, own].searchsorted(drawn[:, own]), own]
        return donors

    def _by_row(self, drawn: Array, rng: np.random.Generator) -> Array:
        if self.is_ranking:
            return self._untied(drawn, rng).argsort(axis=1).argsort(axis=1).astype(float)
        return drawn / np.maximum(drawn.sum(axis=1, keepdims=True), 1e-30)

    def _untied(self, drawn: Array, rng: np.random.Generator) -> Array:
        return drawn + rng.random(drawn.shape) * (1 if self.is_ranking else 1e-9)


def totals_in(sample: Sample) -> list[Total]:
    """A sum that never varies is an axis without variance, on which its columns agree in sign."""
    features = sample.space.features
    most = min(_MOST_COLUMNS, sample.rows.n_rows // _ROWS_PER_COLUMN)
    if sample.is_sparse or sample.centred or not _LEAST_COLUMNS <= features.n_columns <= most:
        return []
    if features.nominal.all() and NumbersAsLevels not in map(type, sample.before):
        return []
    cells = _numbers(sample)
    answered = cells == cells
    apart = np.where(answered, cells, 0)
    apart = (apart - apart.sum(axis=0) / np.maximum(answered.sum(axis=0), 1)) * answered
    products = apart.T @ apart
    varies = np.fmax.reduce(cells) > np.fmin.reduce(cells)
    sizes = np.sqrt(np.where(varies, np.diag(products), 1))
    values, vectors = np.linalg.eigh(products / np.outer(sizes, sizes) + np.diag(~varies))
    if not (flat := vectors[:, values < _NO_VARIANCE]).size:
        return []
    links, totals = flat @ flat.T, []
    n_blocks, blocks = connected_components(np.abs(links) > _LINKED)
    for columns in (np.flatnonzero(blocks == block) for block in range(n_blocks)):
        own = links[np.ix_(columns, columns)]
        if len(columns) >= _LEAST_COLUMNS and round(own.trace()) == 1 and own.min() > 0:
            units = np.sqrt(np.diag(own)) / sizes[columns]
            totals.append(_total(columns, cells[:, columns] * units))
    return totals


def _numbers(sample: Sample) -> Array:
    """The cells before any recoding."""
    features = sample.space.features
    cells, firsts = cells_of(sample.rows, features).astype(float), features.starts[:-1]
    for step in sample.before:
        if isinstance(step, Logarithm):
            bent = np.flatnonzero(curvature := step.curvature[firsts])
            cells[:, bent] = np.expm1(cells[:, bent] * curvature[bent]) / curvature[bent]
        elif isinstance(step, NumbersAsLevels):
            own = np.flatnonzero(step.n_values)
            levels = starts_of(step.n_values)[own] + np.nan_to_num(cells[:, own]).astype(int)
            cells[:, own] = np.where(np.isnan(cells[:, own]), np.nan, step.values[levels])
    return cells


def _total(columns: Array, cells: Array) -> Total:
    # Ranks have a constant sum of squares too, which tells each column's offset.
    full = cells[~np.isnan(cells).any(axis=1)]
    design = np.column_stack([full / (unit := np.nanstd(cells)), np.ones(len(full))])
    ranks = cells - np.linalg.lstsq(design, np.square(full).sum(axis=1), 1e-4)[0][:-1] / 2 / unit
    ranks -= np.nanmin(ranks)
    ranks = np.round(ranks / np.nanmax(ranks) * (len(columns) - 1), 2)
    if np.all(np.sort(ranks[~np.isnan(ranks).any(axis=1)], axis=1) == np.arange(len(columns))):
        return Total(columns, ranks, True)
    parts = cells - np.fmin.reduce(cells)
    return Total(columns, parts / np.nanmean(parts, axis=0).sum(), False)
