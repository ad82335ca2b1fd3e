"""What a model needs to know of a table of items or an aggregated log, and checks of new ones."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.arrays import Array
from sfumato.columns.codebook import Aggregation, Codebook, attached_codebook
from sfumato.columns.description import Columns
from sfumato.columns.inputs.items import ItemTable
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each
from sfumato.columns.logs.window import are_alike
from sfumato.columns.options import ColumnOptions
from sfumato.wording import counted, listed

# Where most rows hold most items, as with a shop's departments, holding one says nothing.
_MAX_DENSITY_FOR_PRESENCE = 0.5
_MAX_NEW_SHARE = 0.1  # of the entries. A catalogue turns over by less without changing the segments
_LIKE = "Pass sfumato.aggregate(log, like=model)."


def aggregation_of(table: Any) -> Aggregation | None:
    return (attached_codebook(table) or Codebook()).file.aggregation


def for_items(table: PartitionedTable, options: ColumnOptions) -> ColumnOptions:
    """Items are scaled as shares of their row, so that heavy buyers are no cluster."""
    is_automatic = isinstance(table.source, ItemTable) and options.scale == "auto"
    return replace(options, scale="hellinger") if is_automatic else options


def item_factors(table: PartitionedTable, options: ColumnOptions) -> Array | None:
    """What multiplies the root of each item's amount, or None if the columns are not so scaled.

    An amount is divided by the item's mean among the rows that hold it, so that neither prices nor
    units matter, and multiplied by the item's inverse document frequency.
    """
    if not isinstance(table.source, ItemTable) or options.scale != "hellinger":
        return None
    rows, weights = table.parts.gather()[0]
    weights = np.ones(rows.shape[0]) if weights is None else weights
    is_held = csr_array((np.ones(rows.nnz, bool), rows.indices, rows.indptr), rows.shape)
    holders, amounts = weights @ is_held, weights @ rows
    idf = 1 + np.log((1 + weights.sum()) / (1 + holders))
    return np.sqrt(idf * np.divide(holders, amounts, np.ones(len(idf)), where=amounts > 0))


def with_items(columns: Columns, table: PartitionedTable) -> Columns:
    """`columns`, with a record that they are items, and of how their file was read."""
    if not isinstance(items := table.source, ItemTable):
        return columns
    file = (attached_codebook(items) or Codebook()).file._replace(source="", notes=(), row_jumps=())
    is_dense = items.matrix.nnz > _MAX_DENSITY_FOR_PRESENCE * len(items) * len(items.columns)
    lift = "share" if is_dense and columns.scale == "hellinger" else "presence"
    return replace(columns, lift=lift, codebook=replace(columns.codebook, file=file))


def like_training(columns: Columns, table: PartitionedTable, owner: str) -> PartitionedTable:
    """New rows with the model's items. Raises if they were aggregated in another way."""
    if fitted := columns.codebook.file.aggregation:
        _check_aggregation(fitted, table, columns, owner)
    if not (isinstance(table.source, ItemTable) and columns.sparse and columns.names):
        return table
    if table.names == columns.names:
        return table
    places = pd.Index(columns.names, dtype=object).get_indexer(pd.Index(table.names, dtype=object))
    _check_new_items(table.source, places < 0, owner)
    parts = each(table.parts, _with_columns_at, places, columns.n_columns)
    return replace(table, parts=parts, names=columns.names, n_columns=columns.n_columns)


def _check_aggregation(
    fitted: Aggregation, table: PartitionedTable, columns: Columns, owner: str
) -> None:
    if (new := aggregation_of(table.source)) is None:
        names = set(table.names or ())
        if names >= set(fitted.columns) and columns.name(columns.used[0]) not in names:
            raise ValueError(f"{owner} was fitted on a row for each {fitted.per}. {_LIKE}")
        return
    for option in "items", "amount", "date":
        if bool(was_given := getattr(fitted, option)) != bool(getattr(new, option)):
            how = f"with {option}={was_given!r}" if was_given else f"without {option}"
            raise ValueError(f"{owner} was fitted {how}, unlike these rows. {_LIKE}")
    if fitted.days and new.days and not are_alike(fitted.days, new.days):
        raise ValueError(
            f"These rows add up {counted(new.days, 'day')}, but {owner} was fitted on "
            f"{fitted.days:,}. Pass sfumato.aggregate(log, like=model, as_of={new.as_of!r})."
        )


def _check_new_items(table: ItemTable, is_new: Array, owner: str) -> None:
    """Items that the model has not seen are left out."""
    n_rows = np.bincount(table.matrix.indices, minlength=len(is_new))
    share = n_rows[is_new].sum() / max(n_rows.sum(), 1)
    names = table.columns[is_new][np.argsort(-n_rows[is_new], kind="stable")].tolist()
    if is_new.all():
        raise ValueError(
            f"{owner} knows none of these items, such as {listed(names, 3)}. Name the items as the "
            "training rows did."
        )
    if share > _MAX_NEW_SHARE:
        warnings.warn(
            f"{owner} has not seen {listed(names)}, which make up {share:.0%} of the rows' items. "
            "The rows are scored without them; consider fitting again.",
            stacklevel=2,
        )


def _with_columns_at(places: Array, n_columns: int, partition: Any) -> Partition:
    """Move each column to its place, and drop those at -1."""
    rows, known = partition.table, np.flatnonzero(places >= 0)
    rows = rows if len(known) == len(places) else rows[:, known]
    indices = places[known].astype(rows.indices.dtype)[rows.indices]
    moved = csr_array((rows.data, indices, rows.indptr), (partition.n_rows, n_columns))
    return partition._replace(table=moved if moved.has_sorted_indices else moved.sorted_indices())
