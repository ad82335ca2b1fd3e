"""The result table: ID columns, cluster, memberships and typicality, a row for each input row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sfumato.engines.threads import running
from sfumato.files.names import unique

_DECIMALS = 6


def result_table(
    model: Any, table: Any, ids: Sequence[str], is_training: bool = False
) -> pd.DataFrame:
    """Score `table`. For the training rows, the results of the fit are used."""
    with running(model.n_jobs):
        rows = model._new_rows(table)  # encoded once for both results
        if is_training:
            membership, labels = model.membership_, model.labels_
        else:
            membership, labels = rows.collect(model.model_.memberships)
        (typicality,) = rows.collect(model.model_.typicality)
    rounded = np.asarray(membership, float).round(_DECIMALS)
    results = {"cluster": np.asarray(labels)}
    results |= {f"membership_{cluster}": column for cluster, column in enumerate(rounded.T)}
    results["typicality"] = np.asarray(typicality, float).round(_DECIMALS)
    # An ID column that is called like a result gives way.
    id_names = unique([*results, *ids])[len(results) :]
    copied = {shown: table[name].array for shown, name in zip(id_names, ids, strict=True)}
    return pd.DataFrame(copied | results, copy=False)
