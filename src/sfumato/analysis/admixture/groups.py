"""Group labels for the rows, such as populations, by which proportions are sorted and averaged."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis.scored import ScoredTable
from sfumato.columns.codebook import Role
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.inputs.single_cell import obs_of
from sfumato.columns.parsing.contacts import holds_contact
from sfumato.columns.rules.private import is_rare
from sfumato.wording import listed, spelled

_MAX_GROUPS = 60
_MAX_CANDIDATE_COLUMNS = 30
_N_BANDS, _MAX_UNBANDED_VALUES = 4, 12  # a measurement with more values is cut into quantile bands
_FAMILY_COLUMN = "FID"  # of a PLINK file
_MIN_POPULATION_ROWS = 8  # the mean family size from which FID is taken for a population


def groupings(
    scored: ScoredTable, order_by: Any = None, anonymous: bool = False
) -> list[pd.Series]:
    """Ways to group the scored rows, as categorical series.

    `order_by` comes first, then the described columns by how well they explain the proportions.
    """
    table, columns = scored.table, scored.columns
    present = set(_readable_names(table))
    described = [name for name in columns.with_role(Role.DESCRIBED) if name in present]
    names = described[:_MAX_CANDIDATE_COLUMNS]
    names += [_FAMILY_COLUMN] * (_FAMILY_COLUMN in present and _FAMILY_COLUMN not in names)
    candidates, withheld = [], set(map(columns.name, columns.withheld))
    for name, cells in _read_columns(table, names).iloc[scored.positions].items() if names else ():
        # A .fam file often has the population in its family column. Real families are small.
        max_populations = min(_MAX_GROUPS, len(cells) / _MIN_POPULATION_ROWS)
        if name != _FAMILY_COLUMN or cells.nunique() <= max_populations:
            candidates.append(_as_groups(cells, anonymous, keeps_rare=name not in withheld))
    candidates = [groups for groups in candidates if len(groups.cat.categories) > 1]
    candidates.sort(key=lambda groups: -_variance_between(groups, scored.membership))
    if order_by is None:
        return candidates
    requested = _as_groups(group_labels(table, order_by).iloc[scored.positions], anonymous)
    return [requested, *(groups for groups in candidates if groups.name != requested.name)]


def group_labels(table: EncodedTable, order_by: Any, option: str = "order_by") -> pd.Series:
    """A label for each row. `order_by` is a column name, labels, or a frame of IDs and labels.

    `option` is the name of the parameter in error messages.
    """
    if isinstance(order_by, str):
        return _read_column(table, order_by, option)
    if isinstance(order_by, pd.DataFrame) and order_by.shape[1] > 1:
        return _join_on_ids(table, order_by, option)
    labels = order_by.iloc[:, 0] if isinstance(order_by, pd.DataFrame) else pd.Series(order_by)
    if len(labels) != (n_rows := table.rows.n_rows):
        raise ValueError(
            f"{spelled(option)} has {len(labels):,} labels for {n_rows:,} rows. Give one for "
            "each row, or a table with the rows' IDs beside their labels."
        )
    return labels.reset_index(drop=True)


def _readable_names(table: EncodedTable) -> Sequence[Hashable]:
    """The names of the columns that can hold labels. A sparse table has only counts."""
    return () if table.original.sparse else table.original.names or ()


def _read_column(table: EncodedTable, name: str, option: str) -> pd.Series:
    if (cells := obs_of(table.original)) is not None:
        names = list(map(str, cells.columns))
    else:
        names = list(map(str, _readable_names(table)))
    name, *others = match_columns([name], names, spelled(option))
    if others:
        raise ValueError(f"{spelled(option)} matches several columns; name one.")
    if cells is not None:
        return cells.iloc[:, names.index(name)].reset_index(drop=True)
    return _read_columns(table, [_readable_names(table)[names.index(name)]]).iloc[:, 0]


def _read_columns(table: EncodedTable, names: list[Hashable]) -> pd.DataFrame:
    return pd.concat([batch.cells for batch in table.stream(id, names)], ignore_index=True)


def _join_on_ids(table: EncodedTable, lookup: pd.DataFrame, option: str) -> pd.Series:
    """Look up each row's label in a frame of ID columns followed by a label column.

    Of the ways to pair the table's ID columns with the frame's, the one that matches most is used.
    """
    texts, best = lookup.astype(str), pd.Series([], dtype=object)
    for ids in _candidate_keys(table):
        n_keys = ids.shape[1]
        for first in range(min(lookup.shape[1] - n_keys, 2) - 1, -1, -1):
            keys = pd.MultiIndex.from_frame(texts.iloc[:, first : first + n_keys])
            labels = lookup.iloc[:, first + n_keys].set_axis(keys)
            is_repeat = pd.DataFrame({"key": list(keys), "to": labels.array}).duplicated()
            labels = labels[~is_repeat.values]
            labels = labels[~labels.index.duplicated(keep=False)]  # IDs with conflicting labels
            joined = labels.reindex(pd.MultiIndex.from_frame(ids.astype(str)))
            best = joined if joined.count() > best.count() else best
    if not best.count():
        raise ValueError(
            f"No row's ID is among those of {spelled(option)}, such as "
            f"{listed(lookup.iloc[:, 0].tolist(), 3)}. Give a column of IDs, then one of labels."
        )
    return best.reset_index(drop=True)


def _candidate_keys(table: EncodedTable) -> Iterator[pd.DataFrame]:
    """Yield the table's possible keys: all ID columns together (as FID and IID), then each."""
    if (cells := obs_of(table.original)) is not None:
        yield cells.index.to_frame()
        return
    present = table.original.names or ()
    if names := [name for name in table.columns.with_role(Role.ID) if name in present]:
        ids = _read_columns(table, names)
        yield ids
        yield from (ids[[name]] for name in names[::-1] if len(names) > 1)


def _as_groups(cells: pd.Series, anonymous: bool, keeps_rare: bool = True) -> pd.Series:
    """Make a column categorical, with a measurement cut into bands.

    Labels that could identify a person, and the rarest of many, become missing.
    """
    cells = cells.reset_index(drop=True)
    if (cells.dtype.kind in "fM" and cells.nunique() > _MAX_UNBANDED_VALUES) or (
        cells.dtype.kind in "iu" and cells.nunique() > _MAX_GROUPS // 2
    ):
        bands = pd.qcut(cells, _N_BANDS, labels=False, duplicates="drop")
        bounds = cells.groupby(bands).agg(["min", "max"]).map(_format_bound)
        texts = dict(zip(bounds.index, bounds["min"] + " to " + bounds["max"], strict=True))
        if anonymous:  # a band's bounds are two people's values
            texts = {band: f"band {rank} of {len(texts)}" for rank, band in enumerate(texts, 1)}
        return bands.map(texts).astype(pd.CategoricalDtype([*dict.fromkeys(texts.values())], True))
    sizes = cells.value_counts()
    sizes = sizes[(sizes > 0) & (keeps_rare | ~is_rare(sizes, len(cells)))]
    shown = [label for label in sizes.index if not holds_contact(str(label))]
    is_ordered = cells.dtype.kind in "iuf" or getattr(cells.dtype, "ordered", False)
    groups = cells.astype("category")
    kept = groups.cat.categories[groups.cat.categories.isin(shown[:_MAX_GROUPS])]
    return groups.cat.set_categories(kept, ordered=is_ordered)


def _format_bound(value: Any) -> str:
    return str(value.date()) if isinstance(value, pd.Timestamp) else f"{value:.6g}"


def _variance_between(groups: pd.Series, proportions: np.ndarray) -> float:
    """The between-group sum of squares of the proportions, less its expectation by chance."""
    frame = pd.DataFrame(proportions - proportions.mean(axis=0))
    by_group = frame.groupby(groups.array, observed=True)
    between = (by_group.sum() ** 2).sum(axis=1) / by_group.size()
    return float(between.sum() - (len(between) - 1) * frame.var().sum())
