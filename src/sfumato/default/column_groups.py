"""Columns that determine each other. Each group of them counts as one question.

Otherwise their dependence passes for clusters, and outvotes the other columns. There are three
kinds of group.

- A derived column is a function of others: a copy, a band, a flag, a store's city, a total, or a
  box for "None of these". It gets no weight.
- Dummies encode one categorical variable, and share the weight of one column.
- Rankings and shares have a constant sum. They keep their weights, but a null model must obey it.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from sfumato.arrays import Array, starts_of
from sfumato.blocks.decoding import decode_cells
from sfumato.default.sample import Sample
from sfumato.transforms.preprocessing import Logarithm
from sfumato.transforms.recoding import NumbersAsLevels

_MAX_FEATURES = 1000  # among more, a few related columns decide nothing
_MAX_COMPARISONS = 2**20  # rows x columns x columns, which bounds the time
_MAX_ROWS = 1000
_MIN_EVIDENCE = 20  # rows that would break a relation, if the columns were independent
_MAX_UNEXPLAINED = 0.05  # of a derived column, for rounding and slips
_MIN_ROWS_PER_COLUMN = 5  # with fewer, columns are linearly dependent by chance
_NULL_EIGENVALUE = 2e-3  # of the correlation matrix; this allows for rounding to whole percents


class ConstantSum(NamedTuple):
    columns: Array
    units: Array  # the factors on the columns' original numbers that make the sum constant


class ColumnGroups(NamedTuple):
    is_derived: Array  # (columns,)
    dummies: list[Array]  # the columns of each variable
    sums: list[ConstantSum]

    @property
    def weights(self) -> Array:
        """By column: the factor on its weight that makes each group count once."""
        weights = 1.0 - self.is_derived
        for columns in self.dummies:
            weights[columns] = 1 / len(columns)
        return weights


def find_column_groups(sample: Sample) -> ColumnGroups:
    """The groups among the columns that have a weight."""
    features = sample.space.features
    none = ColumnGroups(np.zeros(features.n_columns, bool), [], [])
    if not sample.has_raw_columns or features.width > _MAX_FEATURES:
        return none
    cells = original_numbers(sample, _MAX_ROWS)
    cells[:, ~sample.has_weight] = 0
    if features.n_columns**2 * 2 * _MIN_EVIDENCE > _MAX_COMPARISONS:
        return none._replace(dummies=_find_dummies(cells))
    # A box for "None of these" excludes its neighbour as a dummy does, so it is looked for first.
    is_derived = _are_conjunctions(cells)
    cells[:, is_derived] = 0  # a constant column is in no further group
    for columns in (dummies := _find_dummies(cells)):
        cells[:, columns] = 0
    is_derived |= _are_functions_of_one(cells, features.nominal)
    sums = []
    for columns, units in _linear_relations(cells * (_are_numbers(sample) & ~is_derived)):
        if np.all(units > 0):
            sums.append(ConstantSum(columns, units))
        else:  # a total stands alone against its parts, and other results mostly come last
            is_derived[columns[np.flatnonzero(units < 0)[-1]]] = True
    groups = ColumnGroups(is_derived, dummies, sums)
    # If all columns are one question, the rows are a few types that differ in everything.
    return groups if round(groups.weights[sample.has_weight].sum()) > 1 else none


def original_numbers(sample: Sample, n_rows: int) -> Array:
    """The first rows' cells (rows, columns), with logarithms and one-hot encoding undone."""
    features, rows = sample.space.features, sample.first_rows(n_rows)
    cells, firsts = decode_cells(rows, features).astype(float), features.starts[:-1]
    if rows.holds_counts(features):  # dummies that have been through tf-idf
        return np.sign(cells)
    for step in sample.transforms:
        if isinstance(step, Logarithm):
            logged = np.flatnonzero(curvature := step.curvature[firsts])
            cells[:, logged] = np.expm1(cells[:, logged] * curvature[logged]) / curvature[logged]
        elif isinstance(step, NumbersAsLevels):
            coded = np.flatnonzero(step.n_values)
            levels = starts_of(step.n_values)[coded] + np.nan_to_num(cells[:, coded]).astype(int)
            cells[:, coded] = np.where(np.isnan(cells[:, coded]), np.nan, step.values[levels])
    return cells


def _are_numbers(sample: Sample) -> Array:
    coded = [step.n_values > 0 for step in sample.transforms if isinstance(step, NumbersAsLevels)]
    return np.any([~sample.space.features.nominal, *coded], axis=0)


def _two_values(cells: Array) -> tuple[Array, Array]:
    """Where each column has its lower and its higher value, if it has exactly two."""
    low, high = cells == np.fmin.reduce(cells), cells == np.fmax.reduce(cells)
    is_binary = np.all((low ^ high) | np.isnan(cells), axis=0)
    return low & is_binary, high & is_binary


def _find_dummies(cells: Array) -> list[Array]:
    """Runs of adjacent yes/no columns in which no row has more than one yes."""
    high = _two_values(cells)[1]
    is_binary, runs, start = high.max(axis=0), [], 0
    while start < cells.shape[1]:
        taken, end = high[:, start].copy(), start + 1
        while end < len(is_binary) and is_binary[[start, end]].all():
            if np.any(taken & high[:, end]):
                break
            taken |= high[:, end]
            end += 1
        # Count only complete rows: questions that are never asked together cannot overlap either.
        complete = ~np.isnan(cells[:, start:end]).any(axis=1)
        counts = high[complete, start:end].sum(axis=0)
        if counts.sum() ** 2 - counts @ counts > _MIN_EVIDENCE * complete.sum():
            runs.append(np.arange(start, end))
        start = end
    return runs


def _are_functions_of_one(cells: Array, nominal: Array) -> Array:
    """By column: whether another one determines it. Of copies, the first is not marked.

    With the rows sorted by x, a function of x changes little from one row to the next. This is
    Chatterjee's rank correlation, in which a change of category counts as a step of 1.
    """
    cells, is_derived = cells[: _MAX_COMPARISONS // cells.shape[1] ** 2], np.zeros_like(nominal)
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in cells.T])
    ranks = np.where(np.isnan(cells), np.nan, ranks).astype(np.float32)
    longest = np.where(nominal, 1, np.inf).astype(np.float32)
    unsorted = np.minimum(np.abs(np.diff(ranks, axis=0)), longest)
    n_unsorted = np.maximum(np.sum(unsorted >= 0, axis=0), 1)
    mean_step = np.nansum(unsorted, axis=0) / n_unsorted
    change_rate = np.sum(unsorted > 0, axis=0) / n_unsorted
    n_values = np.fmax.reduce(ranks)
    for column in np.argsort(-n_values, kind="stable"):  # so that the finer of two is kept
        if is_derived[column]:
            continue
        steps = np.abs(np.diff(ranks[np.argsort(ranks[:, column], kind="stable")], axis=0))
        # Categories have no order, so only rows of one category are compared.
        steps = np.minimum(steps[steps[:, column] <= ~nominal[column]], longest)
        n_pairs = np.sum(steps >= 0, axis=0)
        is_function = np.fmax(steps, 0).sum(axis=0) <= _MAX_UNEXPLAINED * mean_step * n_pairs
        is_function &= (change_rate * n_pairs >= _MIN_EVIDENCE) & (n_values <= n_values[column])
        # A column that is missing in some rows cannot stand in for one that is not.
        is_function &= n_pairs >= (1 - _MAX_UNEXPLAINED) * n_unsorted - n_values[column]
        is_function[column] = False
        is_derived |= is_function
    return is_derived


def _are_conjunctions(cells: Array) -> Array:
    """By column: whether it has one answer exactly when some yes/no columns have certain ones."""
    answers = np.hstack(_two_values(cells)).astype(np.float32)
    (common,) = np.nonzero(answers.sum(axis=0) >= _MIN_EVIDENCE)
    is_derived = np.zeros(cells.shape[1], bool)
    columns, answers = common % cells.shape[1], answers[:, common]
    counts = answers.sum(axis=0)
    implies = answers.T @ answers == counts[:, None]
    np.fill_diagonal(implies, False)
    for answer in np.flatnonzero(implies.sum(axis=1) > 1):
        implied = implies[answer] & ~is_derived[columns]
        n_lacking = implied.sum() - answers[:, implied].sum(axis=1)
        # If no row lacks two of the implied answers, the columns are a full set of dummies.
        is_derived[columns[answer]] |= (
            np.sum(n_lacking == 0) == counts[answer] and n_lacking.max() > 1
        )
    return is_derived


def _linear_relations(cells: Array) -> list[tuple[Array, Array]]:
    """Sets of columns, each with the factors that give a constant sum. Most of those are positive.

    They are the null vectors of the correlation matrix. Sets with several relations are left out.
    """
    (varying,) = np.nonzero(np.fmax.reduce(cells) > np.fmin.reduce(cells))
    if not 2 < len(varying) <= len(cells) // _MIN_ROWS_PER_COLUMN:
        return []
    centred = np.nan_to_num(cells[:, varying] - np.nanmean(cells[:, varying], axis=0))
    norms = np.linalg.norm(centred, axis=0)
    values, vectors = np.linalg.eigh(centred.T @ centred / np.outer(norms, norms))
    null_space = vectors[:, values < _NULL_EIGENVALUE]
    projector, relations = null_space @ null_space.T, []
    group_of = connected_components(np.abs(projector) > _NULL_EIGENVALUE)[1]
    for group in np.flatnonzero(np.bincount(group_of, np.diag(projector)).round() == 1):
        (members,) = np.nonzero(group_of == group)
        units = projector[members[0], members] / norms[members]
        relations.append((varying[members], units * (np.sign(np.sign(units).sum()) or 1)))
    return relations
