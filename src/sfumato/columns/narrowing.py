"""A model's columns reduced to a few, for a short form. Each is read without the others."""

from dataclasses import replace
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.codebook import TEXT_ENTRY, UNTICKED, Codebook, Kind, Reason, Role
from sfumato.columns.description import Columns
from sfumato.columns.encoding.encoder import NEARLY_ZERO
from sfumato.columns.inputs.containers import as_table, is_lazy
from sfumato.columns.inputs.genotypes import GenotypeTable


def narrowed(columns: Columns, chosen: Array) -> Columns:
    """The `chosen` columns in that order, unscaled. The ID and weight columns follow, unused."""
    extra = np.flatnonzero(np.isin(columns.roles, (Role.ID, Role.WEIGHT)) & bool(columns.names))
    kept, n_chosen = np.append(chosen, extra), len(chosen)
    is_chosen = np.arange(len(kept)) < n_chosen
    names = columns.names and [columns.names[column] for column in kept]
    picked = columns.picked(kept, names)
    nominal = columns.kinds[chosen] >= Kind.CATEGORY
    n_levels = np.diff(picked.vocabulary.starts)[:n_chosen]
    return Columns(
        names=names,
        kinds=picked.kinds,
        roles=np.where(is_chosen, Role.BASIS, picked.roles).astype(np.int8),
        reasons=np.where(is_chosen, Reason.USED, picked.reasons).astype(np.int8),
        vocabulary=picked.vocabulary,
        missing_share=picked.missing_share,
        centre=np.zeros(len(kept)),
        factor=np.ones(len(kept)),
        features=Features.plain(n_chosen).with_levels(nominal, np.where(nominal, n_levels, 1)),
        scale=None,
        sparse=False,
        single_precision=False,
        float32_input=False,
        codebook=_narrowed_codebook(columns, chosen, names),
        ranges=np.zeros((2, len(kept))),
        chosen_by=columns.chosen_by,
    )


def _narrowed_codebook(columns: Columns, chosen: Array, names: Any) -> Codebook:
    """Without skip rules, which need other columns. So a blank box is an unticked one."""
    codebook, entries = columns.codebook, {}
    if codebook.file.format is not None:  # read the other columns as text, which cannot fail
        others = {*(columns.names or ()), *codebook.entries}.difference(names or ())
        entries = dict.fromkeys(sorted(others, key=str) if names else (), TEXT_ENTRY)
    boxes = {box for rule in codebook.skip_rules or () for box in rule.boxes}
    for position, column in enumerate(chosen.tolist()):
        entry = codebook.entry(name := columns.name(column))._replace(changes=())
        if columns.kinds[column] == Kind.TICK and not entry.unticked_mark:
            entry = entry._replace(recode={**entry.recode, None: UNTICKED})
        elif columns.kinds[column] == Kind.NUMBER and name in boxes:
            entry = entry._replace(recode={**entry.recode, None: 0})
        entries[name if names else position] = entry
    multi_selects = {
        name: split
        for name, split in codebook.multi_selects.items()
        if not set(split.columns).isdisjoint(names or ())
    }
    return Codebook(entries, multi_selects, file=codebook.file)


def with_statistics(columns: Columns, answers: Array, weights: Array) -> Columns:
    """Add the moments, ranges and missing shares of `answers`, to check new rows for drift."""
    features, missing_share = columns.features, columns.missing_share.copy()
    mean, variance, ranges = *np.zeros((2, features.width)), np.zeros((2, columns.n_columns))
    for column, cells in enumerate(answers):
        is_given, span = ~np.isnan(cells) & (weights > 0), slice(*features.starts[column:][:2])
        values, shares = cells[is_given], weights[is_given] / weights[is_given].sum()
        missing_share[column] = np.average(~is_given, weights=weights)
        ranges[:, column] = values.min(), values.max()
        if features.nominal[column]:
            mean[span] = np.bincount(values.astype(np.intp), shares, len(mean[span]))
            variance[span] = mean[span] * (1 - mean[span])
        else:
            mean[span] = shares @ values
            variance[span] = shares @ np.square(values - mean[span])
    features = replace(features, mean=mean, variance=variance)
    return replace(columns, features=features, missing_share=missing_share, ranges=ranges)


def only_columns(X: Any, positions: Array, like: Columns) -> Any:
    """The columns at `positions` of a frame or matrix, laid out as the narrowed `like` expect."""
    places = np.resize(positions, like.n_columns)  # any cells do for the columns that are not used
    if isinstance(X, GenotypeTable):  # the other variants stay packed
        X, places = X.cells(places), np.arange(len(places))
    table = X if is_lazy(X) or isinstance(X, np.ndarray) else as_table(X)
    if not hasattr(table, "iloc"):
        return table[:, places]
    selected = table.iloc[:, places]
    selected.columns = like.names or range(len(places))
    return selected


def answers_in(features: Features, rows: Matrix) -> Array:
    """Decode rows of narrowed columns to shape (columns, rows): a number, level index or NaN."""
    n_columns, owners = features.n_columns, features.column
    places = np.arange(features.width) - features.starts[owners]
    targets = np.append(owners, n_columns + np.arange(n_columns))
    scales = np.append(np.where(features.nominal[owners], places, 1), np.ones(n_columns))
    cells = rows.toarray(targets[: rows.width], scales[: rows.width]).T
    answers = np.where(cells[:n_columns] == NEARLY_ZERO[np.float64], 0, cells[:n_columns])
    return np.where(cells[n_columns:] > 0, np.nan, answers) if rows.has_missing else answers
