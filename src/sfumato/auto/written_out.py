"""Some columns of some rows as plain arrays, for steps that move or compare single cells."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.subsets import picked_features


class WrittenOut(NamedTuple):
    columns: Array  # positions among the table's
    own: Array  # their features' positions among the table's
    features: Features  # of these columns alone
    values: Array  # (rows, features)
    gaps: Array  # (rows, columns) True where a cell is missing

    @classmethod
    def of(cls, features: Features, rows: Matrix, columns: Array | None = None) -> "WrittenOut":
        columns = np.arange(features.n_columns) if columns is None else columns
        own = np.flatnonzero(np.isin(features.column, columns))
        wanted = np.append(own, features.width + columns) if rows.has_gaps else own
        targets = np.full(rows.width, len(wanted))  # the others are added up in one further column
        targets[wanted] = np.arange(len(wanted))
        cells, gaps = rows.toarray(targets), np.zeros((rows.n_rows, len(columns)), bool)
        if rows.has_gaps:
            gaps = cells[:, len(own) : len(wanted)] > 0
        return cls(columns, own, picked_features([features], columns), cells[:, : len(own)], gaps)

    @classmethod
    def at_random(
        cls, features: Features, rows: Matrix, most_features: int, rng: np.random.Generator
    ) -> "WrittenOut":
        sizes, order = np.diff(features.starts), rng.permutation(features.n_columns)
        order = order[sizes[order] <= most_features // 4]
        return cls.of(features, rows, np.sort(order[np.cumsum(sizes[order]) <= most_features]))

    def drawn(self, donors: Array) -> "WrittenOut":
        """Each cell from the row that `donors` (rows, columns) names. The gaps stay in place."""
        gaps, features = self.gaps[np.arange(len(donors)) % len(self.gaps)], self.features
        values = self.values[features.by_feature(donors), np.arange(features.width)]
        return self._replace(values=values * ~features.by_feature(gaps), gaps=gaps)

    def matrix(self) -> Matrix:
        if not self.gaps.any():
            return Matrix.of(self.values)
        return replace(Matrix.of(np.hstack([self.values, self.gaps])), has_gaps=True)
