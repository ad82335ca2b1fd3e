"""The planted tables that are timed, in each container, and as a peer needs them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import OneHotEncoder, normalize

from sfumato import datasets

_DENSE_ONE_HOT_CELLS = 5e8


@dataclass(frozen=True)
class Shape:
    n_rows: int
    n_columns: int
    n_clusters: int = 10
    kind: str = "levels"  # or "float32", "float64", "unit vectors", "counts"
    container: str = "array"  # for levels: or "pandas", "strings", "polars", "arrow"
    n_levels: int = 4
    n_informative: int | None = None
    fidelity: float = 0.45
    missing: float = 0.0

    def __str__(self) -> str:
        what = f"{self.n_levels}-level {self.container}" if self.kind == "levels" else self.kind
        gaps = f", {self.missing:.0%} missing" if self.missing else ""
        return f"{self.n_rows:,} x {self.n_columns:,} {what}{gaps}, k={self.n_clusters}"

    def small(self) -> "Shape":
        """A table that takes the same compiled kernels, to load them before the clock starts."""
        n_columns = min(self.n_columns, 200)
        n_rows = min(self.n_rows, max(120_000 // n_columns, 30 * self.n_clusters))
        return replace(self, n_rows=n_rows, n_columns=n_columns, n_informative=None)

    @property
    def options(self) -> dict[str, Any]:
        if self.kind == "counts":
            return {"scale": "tfidf"}  # the default method's default, and what the peer gets
        return {"categorical": "all"} if (self.kind, self.container) == ("levels", "array") else {}

    def make(self) -> tuple[Any, np.ndarray]:
        if self.kind == "counts":
            return datasets.make_counts(self.n_rows, self.n_columns, self.n_clusters, length=104)
        if self.kind == "unit vectors":
            points, labels = replace(self, kind="float32").make()
            return normalize(points, copy=False), labels
        if self.kind != "levels":
            rng = np.random.default_rng(0)
            labels = rng.integers(self.n_clusters, size=self.n_rows)
            points = rng.standard_normal((self.n_rows, self.n_columns), self.kind)
            points += rng.normal(0, 0.8, (self.n_clusters, self.n_columns)).astype(self.kind)[
                labels
            ]
            return points, labels
        planted = datasets.make_categorical(
            self.n_rows, self.n_columns, self.n_clusters, n_levels=self.n_levels,
            n_informative=self.n_informative, fidelity=self.fidelity, missing=self.missing,
        )  # fmt: skip
        return self._held(planted), planted.labels

    def _held(self, planted: datasets.Planted) -> Any:
        if self.container == "array":
            return planted.table
        frame = planted.frame()
        if self.container == "polars":
            import polars

            return polars.from_pandas(frame)
        if self.container == "arrow":
            import pyarrow

            return pyarrow.Table.from_pandas(frame)
        return frame.astype(str) if self.container == "strings" else frame

    def encoder(self) -> Any:
        """What a skilled user puts before k-means: tf-idf, or float32 one-hot, dense if it fits."""
        if self.kind == "counts":
            return TfidfTransformer(sublinear_tf=True)
        if self.kind != "levels":
            return "passthrough"
        cells = self.n_rows * self.n_columns * self.n_levels
        sparse = self.n_levels > 10 or cells > _DENSE_ONE_HOT_CELLS
        return OneHotEncoder(sparse_output=sparse, dtype=np.float32, handle_unknown="ignore")

    def for_peers(self, table: Any) -> Any:
        return table.to_pandas() if self.container in ("polars", "arrow") else table


def head(table: Any, n_rows: int) -> Any:
    return table.iloc[:n_rows] if isinstance(table, pd.DataFrame) else table[:n_rows]
