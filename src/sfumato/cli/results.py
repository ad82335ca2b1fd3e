"""The result table: ID columns, cluster, memberships and typicality, a row for each input row."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sfumato.cli.terminal import Progress
from sfumato.columns.codebook import Codebook, Reason, attached_codebook
from sfumato.columns.encoding.table import Batch, EncodedTable
from sfumato.columns.inputs.containers import row_names_of
from sfumato.estimators.inputs import stream_scores
from sfumato.files.layout.names import unique
from sfumato.files.writing import PathLike, write_table

_DECIMALS = 6


def write_results(
    model: Any,
    table: EncodedTable,
    ids: Sequence[Hashable],
    path: PathLike,
    show: Progress,
    fitted: bool = False,
    write: Callable[[Iterator[pd.DataFrame], PathLike], None] = write_table,
) -> np.ndarray:
    """Score the rows and write them as they come. Returns each cluster's number of rows.

    `fitted` says that they are the model's training rows, whose scores it already has.
    """
    counts = np.zeros(model.n_clusters_, np.int64)
    codebook = attached_codebook(table.original.source) or Codebook()
    row_names = row_names_of(table.original.source)
    ids = [*dict.fromkeys([*codebook.names_with(Reason.IDENTIFIER), *ids])]

    def frames() -> Iterator[pd.DataFrame]:
        n_written = 0
        for done, (batch, chosen) in enumerate(_scored_batches(model, table, ids, fitted), 1):
            show("writing", done, len(table.parts))
            labels, row_labels = batch.result[1], {}
            n_rows = len(labels if chosen is None else chosen)
            if codebook.file.row_jumps:  # lines were skipped, so give each row's number
                row_labels["row"] = codebook.file.row_numbers(n_written + np.arange(n_rows))
            if row_names is not None:
                row_labels[str(row_names.name)] = row_names[
                    n_written : n_written + n_rows
                ].to_numpy()
            n_written += n_rows
            counts[:] += np.bincount(np.asarray(labels), minlength=len(counts))
            yield _result_frame(batch, row_labels, chosen, model.cluster_names_)

    write(frames(), path)
    return counts


def _scored_batches(
    model: Any, table: EncodedTable, ids: Sequence[Hashable], fitted: bool
) -> Iterator[tuple[Batch, np.ndarray | None]]:
    """The scores of each partition's chosen rows, the IDs of all its rows, and which are chosen."""
    if (selection := table.original.selection) is None:
        yield from ((batch, None) for batch in stream_scores(model, table, ids, fitted))
        return
    scores = stream_scores(model, table, (), fitted)
    no_scores: Any = np.empty((0, model.n_clusters_)), np.empty(0, np.int64), np.empty(0)
    no_scores = no_scores if hasattr(model, "score_samples") else no_scores[:2]
    for chosen, cells in selection.stream(ids):
        yield Batch(next(scores).result if chosen.any() else no_scores, cells), chosen


def _result_frame(
    batch: Batch,
    row_labels: dict[str, np.ndarray],
    chosen: np.ndarray | None,
    names: list[str] | None,
) -> pd.DataFrame:
    """One partition's results. Rows that --where did not choose keep only their IDs."""
    membership, labels, *typicality = batch.result
    rounded = np.asarray(membership, float).round(_DECIMALS)
    results: dict[str, Any] = {"cluster": np.asarray(labels)}
    if names:
        results["name"] = pd.Categorical.from_codes(results["cluster"], pd.Index(names))
    results |= {f"membership_{cluster}": column for cluster, column in enumerate(rounded.T)}
    if typicality:  # a short form has none
        results["typicality"] = np.asarray(typicality[0], float).round(_DECIMALS)
    if chosen is not None:
        results = {name: _expand_to_all_rows(values, chosen) for name, values in results.items()}
    results = row_labels | results
    # An ID column with the name of a result column is renamed.
    id_names = unique([*results, *map(str, batch.cells)])[len(results) :]
    copied = {
        shown: batch.cells[name].array for shown, name in zip(id_names, batch.cells, strict=True)
    }
    return pd.DataFrame(copied | results, copy=False)


def _expand_to_all_rows(values: np.ndarray, chosen: np.ndarray) -> Any:
    """The chosen rows' values, with a missing value for each of the other rows."""
    return pd.array(values).take(np.where(chosen, chosen.cumsum() - 1, -1), allow_fill=True)
