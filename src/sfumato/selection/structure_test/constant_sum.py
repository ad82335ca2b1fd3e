"""Columns with the same sum in every row, such as rankings and compositions.

The constraint makes them dependent without any clusters, so the null tables must obey it too.
"""

from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array

_ENFORCE_ITER = 6  # both constraints then hold to within the rounding of the cells


class Parts(NamedTuple):
    """The columns of one constant sum."""

    columns: Array
    values: Array  # (rows, columns) in a common unit, and starting from 0; NaN if missing
    is_ranking: bool

    def take(self, rows: Array) -> "Parts":
        return self._replace(values=self.values[rows])

    def enforce(self, donors: Array, rng: np.random.Generator) -> Array:
        """Change `donors` so that each null row has the sum, and each column its distribution.

        `donors` (null rows, all columns) names the row that each cell is taken from.
        The rows' sums and the columns' quantiles are restored in turn.
        """
        parts, each = self.values, np.arange(len(self.columns))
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


def as_ranking_or_composition(columns: Array, cells: Array) -> Parts:
    """`cells` are in a common unit, but each column has an unknown offset."""
    # Ranks have a constant sum of squares too, so a regression recovers the offsets.
    complete = cells[~np.isnan(cells).any(axis=1)]
    design = np.column_stack([complete / (unit := np.nanstd(cells)), np.ones(len(complete))])
    slopes = np.linalg.lstsq(design, np.square(complete).sum(axis=1), 1e-4)[0][:-1]
    ranks = cells - slopes / 2 / unit
    ranks -= np.nanmin(ranks)
    ranks = np.round(ranks / np.nanmax(ranks) * (len(columns) - 1), 2)
    if np.all(np.sort(ranks[~np.isnan(ranks).any(axis=1)], axis=1) == np.arange(len(columns))):
        return Parts(columns, ranks, is_ranking=True)
    parts = cells - np.fmin.reduce(cells)
    return Parts(columns, parts / np.nanmean(parts, axis=0).sum(), is_ranking=False)
