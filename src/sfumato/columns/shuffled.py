"""Dask frames after a merge, shuffle or sort, whose rows come in another order each time.

Whatever must meet such rows has to be part of the same computation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sfumato.engines.data import Chunk, Maps, Statistics, through
from sfumato.engines.partitions import PartitionedData

WEIGHTS = "sfumato sample weight"  # the column in which they travel with their rows
_ADVICE = "Call .persist() on the frame after its merge, shuffle or sort, and take both from that."


def with_weights(X: Any, sample_weight: Any) -> Any:
    """`X` with a last column of weights."""
    is_series = hasattr(sample_weight, "expr") and sample_weight.ndim == 1
    if not (is_series and hasattr(X, "expr") and sample_weight.npartitions == X.npartitions):
        raise ValueError(
            "Dask gives these rows in another order at each computation, so sample_weight must be "
            f"a column of the same Dask frame as X. {_ADVICE}"
        )
    example = X._meta.assign(**{WEIGHTS: 1.0})
    return X.map_partitions(_beside, sample_weight, meta=example, enforce_metadata=False)


def _beside(rows: pd.DataFrame, weights: pd.Series) -> pd.DataFrame:
    if not rows.index.equals(weights.index):
        raise ValueError(f"sample_weight does not line up with the rows of X. {_ADVICE}")
    return rows.assign(**{WEIGHTS: weights.to_numpy(np.float64)})


@dataclass(frozen=True)
class ShuffledData(PartitionedData):
    """Its results are a Dask Series or frame that scores the user's frame when it is computed."""

    frame: Any = None
    encode: Callable[[pd.DataFrame], Chunk] | None = None

    def collect(self, function: Callable[[Chunk], Statistics]) -> Statistics:
        results = []
        for field, example in enumerate(function(self._examples(1))):
            empty = _indexed(example[:0], self.frame._meta.index[:0])
            score = _Scorer(partial(_results, self.encode, self.maps, function, field), empty)
            results.append(self.frame.map_partitions(score, meta=empty))
        return tuple(results)


@dataclass(frozen=True)
class _Scorer:
    results: Callable[[pd.DataFrame], Any]
    empty: Any

    def __call__(self, rows: pd.DataFrame) -> Any:
        return _indexed(self.results(rows), rows.index) if len(rows) else self.empty


def _results(encode: Any, maps: Maps, function: Any, field: int, rows: pd.DataFrame) -> Any:
    return np.concatenate([function(through(maps, chunk))[field] for chunk in encode(rows).split()])


def _indexed(values: Any, index: pd.Index) -> Any:
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index)
