"""The result table: ID columns, cluster, memberships and typicality, a row for each input row."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sfumato.cli.terminal import Progress
from sfumato.columns.encoded import Batch, EncodedTable
from sfumato.columns.encoding import Unseen, merge_unseen
from sfumato.estimators.sources import stream_scores
from sfumato.files.atomic import PathLike
from sfumato.files.names import unique
from sfumato.files.writer import write_table

_DECIMALS = 6


def write_results(
    model: Any, table: EncodedTable, ids: Sequence[Hashable], path: PathLike, show: Progress
) -> tuple[np.ndarray, Unseen]:
    """Score the rows and write them as they come. Returns each cluster's rows, and new levels."""
    counts, unseen = np.zeros(model.n_clusters_, np.int64), Unseen()

    def frames() -> Iterator[pd.DataFrame]:
        nonlocal counts, unseen
        for done, batch in enumerate(stream_scores(model, table, ids), 1):
            show("writing", done, len(table.parts))
            frame = _result_frame(batch)
            counts += np.bincount(frame["cluster"], minlength=len(counts))
            unseen = merge_unseen([unseen, batch.unseen])
            yield frame

    write_table(frames(), path)
    return counts, unseen


def _result_frame(batch: Batch) -> pd.DataFrame:
    membership, labels, typicality = batch.result
    rounded = np.asarray(membership, float).round(_DECIMALS)
    results = {"cluster": np.asarray(labels)}
    results |= {f"membership_{cluster}": column for cluster, column in enumerate(rounded.T)}
    results["typicality"] = np.asarray(typicality, float).round(_DECIMALS)
    # An ID column that is called like a result gives way.
    id_names = unique([*results, *map(str, batch.cells)])[len(results) :]
    copied = {
        shown: batch.cells[name].array for shown, name in zip(id_names, batch.cells, strict=True)
    }
    return pd.DataFrame(copied | results, copy=False)
