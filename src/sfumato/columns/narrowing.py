"""A few columns of a model, read on their own: no cell's meaning depends on any other column."""

from dataclasses import replace
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.codebook import TICK_LEVELS, ColumnReading, Kind, Reason, Role
from sfumato.columns.description import Columns
from sfumato.columns.encoding.encoder import NEARLY_ZERO
from sfumato.columns.inputs.containers import as_table, is_lazy
from sfumato.columns.inputs.genotypes import GenotypeTable
from sfumato.columns.reading import Reading
from sfumato.columns.recoding import Recode
from sfumato.columns.rereading import described
from sfumato.columns.subsets import picked_levels


def narrowed(columns: Columns, chosen: Array) -> Columns:
    """The `chosen` columns in that order, unscaled. The ID and weight columns follow, unused."""
    beside = np.flatnonzero(np.isin(columns.roles, (Role.ID, Role.WEIGHT)) & bool(columns.names))
    kept, n_chosen = np.append(chosen, beside), len(chosen)
    is_chosen = np.arange(len(kept)) < n_chosen
    names = columns.names and [columns.names[column] for column in kept]
    vocabulary = picked_levels([columns.vocabulary], kept)
    nominal = columns.kinds[chosen] >= Kind.CATEGORY
    n_levels = np.diff(vocabulary.starts)[:n_chosen]

    def of_chosen(by_position: dict[int, Any]) -> dict[int, Any]:
        return {new: by_position[old] for new, old in enumerate(chosen) if old in by_position}

    return Columns(
        names=names,
        kinds=columns.kinds[kept],
        roles=np.where(is_chosen, Role.BASIS, columns.roles[kept]).astype(np.int8),
        reasons=np.where(is_chosen, Reason.USED, columns.reasons[kept]).astype(np.int8),
        vocabulary=vocabulary,
        missing_share=columns.missing_share[kept],
        centre=np.zeros(len(kept)),
        factor=np.ones(len(kept)),
        features=Features.plain(n_chosen).with_levels(nominal, np.where(nominal, n_levels, 1)),
        scale=None,
        sparse=False,
        single_precision=False,
        float32_input=False,
        recodes=of_chosen(_with_blank_boxes_unticked(columns, chosen)),
        missing_marks=of_chosen(columns.missing_marks),
        units=of_chosen(columns.units),
        withheld=of_chosen(columns.withheld),
        ranges=np.zeros((2, len(kept))),
        bounds=of_chosen(columns.bounds),
        options={n: own for n, own in columns.options.items() if {*own.columns} & {*(names or ())}},
        file=columns.file and _with_others_as_typed(columns, columns.file, chosen),
        chosen_by=columns.chosen_by,
    )


def _with_blank_boxes_unticked(columns: Columns, chosen: Array) -> dict[int, Recode]:
    """Only other columns could tell that a respondent never saw a box."""
    recodes = dict(columns.recodes)
    boxes = {box for question in columns.questions for box in question.boxes}
    for column in chosen.tolist():
        if columns.kinds[column] == Kind.TICK and not described(columns, column).unticked:
            recodes[column] = recodes.get(column, {}) | {None: TICK_LEVELS[0]}
        elif columns.kinds[column] == Kind.NUMBER and columns.name(column) in boxes:
            recodes[column] = recodes.get(column, {}) | {None: 0}
    return recodes


def _with_others_as_typed(columns: Columns, file: Reading, chosen: Array) -> Reading:
    """So that no doubt about a column that is not needed stops the reading of a whole file."""
    own = {str(columns.name(column)) for column in chosen}
    others = [name for name in (*map(str, columns.names or ()), *file.columns) if name not in own]
    read_as = {name: read for name, read in file.columns.items() if name in own}
    return file._replace(columns=dict.fromkeys(others, ColumnReading("text")) | read_as)


def with_statistics(columns: Columns, answers: Array, weights: Array) -> Columns:
    """Narrowed columns with what these answers are like, against which later rows are held."""
    features, missing_share = columns.features, columns.missing_share.copy()
    mean, variance, ranges = *np.zeros((2, features.width)), np.zeros((2, columns.n_columns))
    for column, cells in enumerate(answers):
        is_given, own = ~np.isnan(cells) & (weights > 0), slice(*features.starts[column:][:2])
        values, shares = cells[is_given], weights[is_given] / weights[is_given].sum()
        missing_share[column] = np.average(~is_given, weights=weights)
        ranges[:, column] = values.min(), values.max()
        if features.nominal[column]:
            mean[own] = np.bincount(values.astype(np.intp), shares, len(mean[own]))
            variance[own] = mean[own] * (1 - mean[own])
        else:
            mean[own] = shares @ values
            variance[own] = shares @ np.square(values - mean[own])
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
    some = table.iloc[:, places]
    some.columns = like.names or range(len(places))
    return some


def answers_in(features: Features, rows: Matrix) -> Array:
    """Rows that narrowed columns encoded, as (columns, rows): a number, a level's place or NaN."""
    n_columns, owners = features.n_columns, features.column
    places = np.arange(features.width) - features.starts[owners]
    targets = np.append(owners, n_columns + np.arange(n_columns))
    scales = np.append(np.where(features.nominal[owners], places, 1), np.ones(n_columns))
    cells = rows.toarray(targets[: rows.width], scales[: rows.width]).T
    answers = np.where(cells[:n_columns] == NEARLY_ZERO[np.float64], 0, cells[:n_columns])
    return np.where(cells[n_columns:] > 0, np.nan, answers) if rows.has_gaps else answers
