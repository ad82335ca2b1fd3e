"""Rows whose source is known."""

from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.parsing import as_label
from sfumato.columns.shuffled import ShuffledData
from sfumato.search.request import FitRequest
from sfumato.wording import listed

_UNKNOWN = "-", -1, "-1"  # as in ADMIXTURE's .pop files, and in scikit-learn


def known_sources(known: Any, request: FitRequest) -> tuple[list[Any] | None, Array | None]:
    """The labels in order, and each row's place among them, or -1."""
    if known is None:
        return None, None
    if isinstance(request.data, ShuffledData):
        raise ValueError("Dask shuffles these rows, so known cannot follow them. Pass X.persist().")
    cells, n_rows = np.asarray(known, object), request.data.n_rows
    if isinstance(known, str):
        raise ValueError(f"known takes the labels themselves, as in X.pop({known!r}), not a name.")
    if cells.shape != (n_rows,):
        raise ValueError(
            f"known has shape {cells.shape}; expected a label for each of {n_rows} rows."
        )
    codes, distinct = pd.factorize(cells)
    found = [None if own in _UNKNOWN else own for own in map(as_label, distinct)]
    labels = sorted(set(found) - {None}, key=lambda label: (isinstance(label, str), label))
    if not labels:
        raise ValueError("known holds no label. Label some rows, or leave it unset.")
    if len(labels) == 1 and not request.plan.n_clusters:
        raise ValueError(
            f"known holds only the label {listed(labels)}, so every row would be wholly of it. "
            "Label rows of another source, or give the number of sources."
        )
    if 0 < request.plan.n_clusters < len(labels):
        raise ValueError(
            f"known holds {len(labels)} labels ({listed(labels)}), but n_clusters="
            f"{request.plan.n_clusters}. Leave the label of an unknown row blank."
        )
    places = {label: place for place, label in enumerate(labels)}
    return labels, np.array([places.get(label, -1) for label in [*found, None]])[codes]


def with_known(membership: Any, sources: Array) -> tuple[Array, Array]:
    """In memory, as `sources` are, though the results may come as Dask arrays."""
    membership, is_known = np.array(membership), sources >= 0
    membership[is_known] = np.eye(membership.shape[1])[sources[is_known]]
    return membership, membership.argmax(axis=1)
