"""Yes/no columns that spell out one category. That they exclude each other is no structure."""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array, starts_of
from sfumato.blocks.decoding import cells_of
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.default.preprocessing import WrittenOut
from sfumato.default.sample import Sample
from sfumato.transforms.preprocessing import Logarithm

_MOST_FEATURES, _GLANCE_ROWS = 1000, 100
_LEAST_OVERLAP = 8  # rows that would have two of the marks, were the columns independent


def with_dummies_joined(sample: Sample) -> Sample:
    """Each run of dummies as one column of levels, after the other columns."""
    features, rows = sample.space.features, sample.rows
    if sample.is_sparse or sample.centred or features.width > _MOST_FEATURES:
        return sample
    if not sample.steps.any() or not _runs(_cells(sample.first_rows(_GLANCE_ROWS), features), 0):
        return sample
    cells = _cells(rows, features)
    if not (runs := _runs(cells, _LEAST_OVERLAP)):
        return sample
    if len(runs[0]) == features.n_columns:  # one column could not be shuffled
        return sample
    rest = WrittenOut.of(features, rows, np.delete(np.arange(features.n_columns), np.hstack(runs)))
    gaps = np.column_stack([np.isnan(cells[:, run]).any(axis=1) for run in runs])
    levels = [_levels(cells[:, run]) for run in runs]
    sizes, marks = np.array([own.shape[1] for own in levels]), np.hstack(levels)
    shares = marks.sum(axis=0) / np.maximum((~gaps).sum(axis=0), 1).repeat(sizes)
    old, ones = rest.features, np.ones(len(shares))
    joined = Features(
        starts_of(np.append(np.diff(old.starts), sizes)),
        np.append(old.nominal, sizes > 0),
        np.append(old.extent, np.ones(len(runs))),
        np.append(old.mean, shares),
        np.append(old.variance, shares * (1 - shares)),
        np.append(old.origin, 0 * ones),
        np.append(old.presence, ones > 0),
    )
    table = rest._replace(values=np.hstack([rest.values, marks]), gaps=np.hstack([rest.gaps, gaps]))
    # Each category varies as much as its dummies did on average, since it is one column.
    usual = np.array([sample.space.column_variance[run].mean() for run in runs])
    spread = joined.by_column(joined.variance)[old.n_columns :] + 1e-30
    weights = np.append(sample.space.weights[rest.own], (usual / spread).repeat(sizes))
    before = tuple(
        Logarithm(np.append(step.curvature[rest.own], 0 * ones))
        for step in sample.before
        if isinstance(step, Logarithm)
    )
    rows, steps = replace(table.matrix(), weights=rows.weights), sample.steps[rest.own]
    draws = None if sample.draws is None else np.append(sample.draws[rest.columns], sizes > 0)
    return Sample(Euclidean(joined, weights), rows, before, np.append(steps, ones), draws=draws)


def _cells(rows: Matrix, features: Features) -> Array:
    """A sparse one-hot table has been through tf-idf, which makes its marks uneven."""
    cells = cells_of(rows, features)
    return np.sign(cells) if rows.holds_counts(features) else cells


def _runs(cells: Array, least_overlap: float) -> list[Array]:
    """Neighbouring columns of two values, of which no row has the higher in more than one."""
    marks = _marks(cells)
    is_flag = ~np.any(marks & (cells < np.fmax.reduce(cells)), axis=0)
    may_follow = is_flag[1:] & is_flag[:-1] & ~np.any(marks[:, 1:] & marks[:, :-1], axis=0)
    runs, end = [], 0
    for start in np.flatnonzero(may_follow).tolist():
        if start < end:
            continue
        taken, end = marks[:, start].copy(), start + 1
        while end < len(is_flag) and is_flag[end] and not np.any(taken & marks[:, end]):
            taken |= marks[:, end]
            end += 1
        # Questions that are never asked together cannot overlap either.
        full = ~np.isnan(cells[:, start:end]).any(axis=1)
        counts = marks[full, start:end].sum(axis=0)
        if full.any() and counts.sum() ** 2 - counts @ counts >= 2 * least_overlap * full.sum():
            runs.append(np.arange(start, end))
    return runs


def _marks(cells: Array) -> Array:
    return cells > np.fmin.reduce(cells)


def _levels(cells: Array) -> Array:
    """With a last level for the rows that have no mark, as when one dummy was left out."""
    answered = ~np.isnan(cells).any(axis=1, keepdims=True)
    marks = _marks(cells) & answered
    unmarked = answered & ~marks.any(axis=1, keepdims=True)
    return np.hstack([marks, unmarked]) if unmarked.any() else marks
