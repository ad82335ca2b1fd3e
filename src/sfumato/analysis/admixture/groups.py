"""A label for each row, such as its population, by which to order and average proportions."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis.scored import Scored
from sfumato.columns.codebook import Role
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.inputs.single_cell import obs_of
from sfumato.columns.rules.private import is_private
from sfumato.wording import listed, spelled

MOST_GROUPS = 60
_MOST_TRIED, _BANDS, _FEW_NUMBERS = 30, 4, 12
_FAMILY, _LEAST_FAMILY = "FID", 8


def labels_of(table: EncodedTable, order_by: Any, option: str = "order_by") -> pd.Series:
    """By position: a column's cells, the labels as given, or those that a frame has for the IDs."""
    if isinstance(order_by, str):
        return _column(table, order_by, option)
    if isinstance(order_by, pd.DataFrame) and order_by.shape[1] > 1:
        return _looked_up(table, order_by, option)
    labels = order_by.iloc[:, 0] if isinstance(order_by, pd.DataFrame) else pd.Series(order_by)
    if len(labels) != (n_rows := table.rows.n_rows):
        raise ValueError(
            f"{spelled(option)} has {len(labels):,} labels for {n_rows:,} rows. Give one for "
            "each row, or a table with the rows' IDs beside their labels."
        )
    return labels.reset_index(drop=True)


def _column(table: EncodedTable, name: str, option: str) -> pd.Series:
    if (cells := obs_of(table.original)) is not None:
        names = list(map(str, cells.columns))
    else:
        names = [] if table.original.sparse else list(map(str, table.original.names or ()))
    name, *others = match_columns([name], names, spelled(option))
    if others:
        raise ValueError(f"{spelled(option)} matches several columns; name one.")
    if cells is not None:
        return cells.iloc[:, names.index(name)].reset_index(drop=True)
    return _cells(table, [(table.original.names or ())[names.index(name)]]).iloc[:, 0]


def _cells(table: EncodedTable, names: list[Hashable]) -> pd.DataFrame:
    return pd.concat([batch.cells for batch in table.stream(id, names)], ignore_index=True)


def _looked_up(table: EncodedTable, known: pd.DataFrame, option: str) -> pd.Series:
    """The IDs come first in `known`, and the label is the column after them."""
    texts, best = known.astype(str), pd.Series([], dtype=object)
    for own in _ids(table):
        n_keys = own.shape[1]
        for first in range(min(known.shape[1] - n_keys, 2) - 1, -1, -1):
            keys = pd.MultiIndex.from_frame(texts.iloc[:, first : first + n_keys])
            labels = known.iloc[:, first + n_keys].set_axis(keys)
            labels = labels[
                ~pd.DataFrame({"key": list(keys), "to": labels.array}).duplicated().values
            ]
            labels = labels[~labels.index.duplicated(keep=False)]  # in doubt
            found = labels.reindex(pd.MultiIndex.from_frame(own.astype(str)))
            best = found if found.count() > best.count() else best
    if not best.count():
        raise ValueError(
            f"No row's ID is among those of {spelled(option)}, such as "
            f"{listed(known.iloc[:, 0].tolist(), 3)}. Give a column of IDs, then one of labels."
        )
    return best.reset_index(drop=True)


def _ids(table: EncodedTable) -> Iterator[pd.DataFrame]:
    """All ID columns together, as FID and IID must be at times, and then each that names rows."""
    if (cells := obs_of(table.original)) is not None:
        yield cells.index.to_frame()
    elif names := [
        n for n in table.columns.with_role(Role.ID) if n in (table.original.names or ())
    ]:
        ids = _cells(table, names)
        yield ids
        yield from (ids[[name]] for name in names[::-1] if len(names) > 1)


def groupings(scored: Scored, order_by: Any = None) -> list[pd.Series]:
    """Labels of the scored rows: `order_by`, then the described columns, the most telling first."""
    table, columns = scored.table, scored.columns
    present = set(() if table.original.sparse else table.original.names or ())
    names = [name for name in columns.with_role(Role.DESCRIBED) if name in present][:_MOST_TRIED]
    names += [_FAMILY] * (_FAMILY in present and _FAMILY not in names)
    found = []
    for name, cells in _cells(table, names).iloc[scored.positions].items() if names else ():
        # Many a .fam file has the population in place of the family. Real families are small.
        if name != _FAMILY or cells.nunique() <= min(MOST_GROUPS, len(cells) / _LEAST_FAMILY):
            found.append(_as_groups(cells))
    found = [own for own in found if len(own.cat.categories) > 1]
    found.sort(key=lambda own: -_variance_between(own, scored.membership))
    if order_by is None:
        return found
    asked = _as_groups(labels_of(table, order_by).iloc[scored.positions])
    return [asked, *(own for own in found if own.name != asked.name)]


def _as_groups(cells: pd.Series) -> pd.Series:
    """A measurement is cut into bands. Typed text, and the rarest of many labels, are missing."""
    cells = cells.reset_index(drop=True)
    if (cells.dtype.kind in "fM" and cells.nunique() > _FEW_NUMBERS) or (
        cells.dtype.kind in "iu" and cells.nunique() > MOST_GROUPS // 2
    ):
        bands = pd.qcut(cells, _BANDS, labels=False, duplicates="drop")
        ends = cells.groupby(bands).agg(["min", "max"]).map(_number)
        texts = dict(zip(ends.index, ends["min"] + " to " + ends["max"], strict=True))
        return bands.map(texts).astype(pd.CategoricalDtype([*dict.fromkeys(texts.values())], True))
    sizes = cells.value_counts()
    shown = [label for label, n in sizes[sizes > 0].items() if not is_private(label, n)]
    is_ordered = cells.dtype.kind in "iuf" or getattr(cells.dtype, "ordered", False)
    groups = cells.astype("category")
    kept = groups.cat.categories[groups.cat.categories.isin(shown[:MOST_GROUPS])]
    return groups.cat.set_categories(kept, ordered=is_ordered)


def _number(value: Any) -> str:
    return str(value.date()) if isinstance(value, pd.Timestamp) else f"{value:.6g}"


def _variance_between(groups: pd.Series, proportions: np.ndarray) -> float:
    """Less what as many groups would get by chance."""
    frame = pd.DataFrame(proportions - proportions.mean(axis=0))
    by_group = frame.groupby(groups.array, observed=True)
    between = (by_group.sum() ** 2).sum(axis=1) / by_group.size()
    return float(between.sum() - (len(between) - 1) * frame.var().sum())
