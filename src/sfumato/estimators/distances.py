"""The steps of a fit that differ with `kernel="distances"`."""

from typing import Any

import numpy as np

from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.distances import flaw_of
from sfumato.columns.pipeline import encode
from sfumato.engines.data import draw_rows
from sfumato.transforms.distances import DistanceMap, distances_to, fit_distance_map
from sfumato.transforms.nystrom import choose_sizes

_NEEDS = 'kernel="distances" needs the distance between each pair of rows'


def takes_distances(estimator: Any) -> bool:
    return isinstance(kernel := getattr(estimator, "kernel", None), str) and kernel == "distances"


def refuse_anonymous(estimator: Any, anonymous: bool) -> None:
    if anonymous and takes_distances(estimator):
        raise ValueError(
            "Clusters of distances are described by single rows, so they cannot be anonymous. "
            "Leave out --anonymous (anonymous= in Python)."
        )


def learn_distance_map(table: EncodedTable, rank: int | str | None) -> DistanceMap:
    """Check the matrix, and find its principal coordinates. Only the landmarks' rows are read."""
    columns, n_rows = table.columns, table.rows.n_rows
    features = columns.features
    if features.n_columns != n_rows or features.nominal.any():
        raise ValueError(
            f"{_NEEDS}, but there are {n_rows:,} rows and {np.sum(~features.nominal):,} columns of "
            "numbers in use. Give the whole square matrix, and ignore any other columns."
        )
    n_landmarks, n_axes = choose_sizes(n_rows, rank, 0)
    landmarks = draw_rows(n_rows, None, n_landmarks, np.random.default_rng(0))
    square = distances_to(landmarks, features, encode(columns, table.original_rows(landmarks))[0])
    if flaw := "has blank cells" if columns.has_missing else flaw_of(square):
        raise ValueError(
            f"{_NEEDS}, but this matrix {flaw}. Give both its halves, with rows and columns in the "
            "same order. Turn similarities into distances first."
        )
    return fit_distance_map(features, landmarks, square, n_axes)
