"""AnnData input: the cell annotations in `obs`, and genes that new data lack."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.columns.description import Columns
from sfumato.columns.inputs.containers import is_anndata
from sfumato.columns.inputs.items import ItemTable
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each
from sfumato.wording import counted, listed

# The share of the mean training cell's squared norm that absent genes may account for.
_MAX_ABSENT_SHARE = 0.1


def obs_of(table: PartitionedTable) -> pd.DataFrame | None:
    """The `obs` of the table's rows, or the `summary` of an `ItemTable`; else None."""
    if isinstance(table.source, ItemTable):
        obs = table.source.summary
    elif is_anndata(table.source):
        obs = table.source.obs.rename_axis("cell")
    else:
        return None
    return obs if table.selection is None else obs.iloc[table.selection.positions_of(slice(None))]


def describable(obs: pd.DataFrame) -> pd.DataFrame:
    """`obs` without what would raise an error: infinities, and columns of non-scalar cells."""
    plain = {}
    for name, cells in obs.items():
        if cells.dtype.kind == "f":
            plain[name] = cells.mask(cells.abs() == np.inf)
        elif cells.dtype != object or cells.map(pd.api.types.is_scalar).all():
            plain[name] = cells
    return pd.DataFrame({name: cells.array for name, cells in plain.items()})


def with_lacking_genes(columns: Columns, table: PartitionedTable, owner: str) -> PartitionedTable:
    """Counts of 0 for the genes that a filter removed, as long as they were rare in training."""
    if not (is_anndata(table.source) and columns.sparse and columns.names and table.names):
        return table
    genes = pd.Index(columns.names, dtype=object)[columns.used]
    if not (lacks := ~genes.isin(table.names)).any():
        return table
    mass = np.square(columns.features.mean)
    share = mass[lacks].sum() / mass.sum()
    lacking = genes[lacks][np.argsort(-mass[lacks], kind="stable")].tolist()
    problem = f"The cells lack {counted(len(lacking), 'gene')} of the {len(genes):,} in {owner}"
    if lacks.all():
        raise ValueError(
            f"{problem}, which has {listed(lacking, 3)} where they have {listed(table.names, 3)}. "
            "Name the genes alike, by symbols or by IDs."
        )
    if not share <= _MAX_ABSENT_SHARE:
        raise ValueError(
            f"{problem}, and not only rare ones: {listed(lacking)}. Give the cells with all their "
            "genes, or fit on the genes that both have."
        )
    warnings.warn(f"{problem}. As these were rare in training, they count as 0.", stacklevel=2)
    names = [*table.names, *lacking]
    parts = each(table.parts, _widened, len(names))
    return replace(table, parts=parts, names=names, n_columns=len(names), sparse=True)


def _widened(n_columns: int, partition: Any) -> Partition:
    rows = csr_array(partition.table)
    entries = rows.data, rows.indices, rows.indptr
    return partition._replace(table=csr_array(entries, (partition.n_rows, n_columns)))
