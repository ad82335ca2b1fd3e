"""`ItemTable`: which items each customer or basket holds, as a sparse matrix with names."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.wording import counted


@dataclass(frozen=True, repr=False, eq=False)
class ItemTable:
    """A row for each customer or basket, and a column for each item. Every estimator takes it.

    Attributes
    ----------
    matrix : csr_array of shape (n_rows, n_items)
        The counts or amounts, which the rows are clustered on.
    columns : Index of shape (n_items,)
        The items' names.
    summary : DataFrame of shape (n_rows, n_other_columns)
        What else is known of each row, indexed by its ID. The clusters are described by it.
    """

    matrix: csr_array
    columns: pd.Index
    summary: pd.DataFrame
    attrs: dict[str, Any] = field(default_factory=dict)  # as a frame's, for the codebook

    @property
    def index(self) -> pd.Index:
        """The rows' IDs."""
        return self.summary.index

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "ItemTable":
        """Some of the rows, by a slice, positions or a mask."""
        if isinstance(rows, str):
            raise ValueError(f"An ItemTable is indexed by rows. Use .to_frame()[{rows!r}].")
        positions = np.atleast_1d(np.arange(len(self))[rows])
        return replace(self, matrix=self.matrix[positions], summary=self.summary.iloc[positions])

    def to_frame(self) -> pd.DataFrame:
        """The summary, followed by a sparse column for each item."""
        by_item = self.matrix.tocsc()
        items = {
            name: pd.arrays.SparseArray.from_spmatrix(by_item[:, [place]])
            for place, name in enumerate(self.columns)
        }
        return pd.concat([self.summary, pd.DataFrame(items, self.index)], axis=1)

    @property
    def _title(self) -> str:
        return f"ItemTable of {counted(len(self), 'row')} and {counted(self.shape[1], 'item')}"

    def __repr__(self) -> str:
        return f"{self._title}\n{self.summary.head()}" if self.summary.shape[1] else self._title

    def _repr_html_(self) -> str:
        return f"<p>{self._title}</p>{self.summary.head().to_html()}"
