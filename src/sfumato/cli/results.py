"""The result table: ID columns, cluster, memberships and typicality, a row for each input row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sfumato.files.names import unique

_DECIMALS = 6


def result_table(
    model: Any, table: Any, ids: Sequence[str], is_training: bool = False
) -> pd.DataFrame:
    """Score `table`. For the training rows, the results of the fit are used."""
    results = {}
    if is_training:
        labels, membership = model.labels_, getattr(model, "membership_", None)
    else:
        membership = model.predict_proba(table)
        labels = membership.argmax(axis=1)
    results["cluster"] = np.asarray(labels)
    if membership is not None:
        rounded = np.asarray(membership, float).round(_DECIMALS)
        results |= {f"membership_{cluster}": column for cluster, column in enumerate(rounded.T)}
    if hasattr(model, "score_samples"):
        results["typicality"] = np.asarray(model.score_samples(table), float).round(_DECIMALS)
    # An ID column that is called like a result gives way.
    id_names = unique([*results, *ids])[len(results) :]
    copied = {shown: table[name].array for shown, name in zip(id_names, ids, strict=True)}
    return pd.DataFrame(copied | results, copy=False)
