"""The result table: ID columns, cluster, memberships and typicality, a row for each input row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sfumato.engines.data import Data, Statistics
from sfumato.engines.threads import running
from sfumato.files.names import unique
from sfumato.model import Model

_DECIMALS = 6


def result_table(
    model: Any, table: Any, ids: Sequence[str], is_training: bool = False
) -> pd.DataFrame:
    """Score `table`. For the training rows, the results of the fit are used."""
    with running(model.n_jobs):
        known = (model.membership_, model.labels_) if is_training else None
        return result_frame(model.model_, model._new_rows(table), table, ids, known)


def result_frame(
    model: Model, rows: Data, table: Any, ids: Sequence[str], known: Statistics | None = None
) -> pd.DataFrame:
    """The same from `table`'s encoded `rows`, whose memberships and labels may be `known`."""
    membership, labels = known or rows.collect(model.memberships)
    (typicality,) = rows.collect(model.typicality)
    rounded = np.asarray(membership, float).round(_DECIMALS)
    results = {"cluster": np.asarray(labels)}
    results |= {f"membership_{cluster}": column for cluster, column in enumerate(rounded.T)}
    results["typicality"] = np.asarray(typicality, float).round(_DECIMALS)
    # An ID column that is called like a result gives way.
    id_names = unique([*results, *ids])[len(results) :]
    copied = {shown: table[name].array for shown, name in zip(id_names, ids, strict=True)}
    return pd.DataFrame(copied | results, copy=False)
