"""Turn dummy columns back into the categorical variable that they encode.

Dummies exclude each other, and that dependence would otherwise pass for cluster structure.
"""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array, starts_of
from sfumato.blocks.decoding import decode_cells
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.default.dependence import DenseTable
from sfumato.default.sample import Sample
from sfumato.transforms.preprocessing import Logarithm

_MAX_FEATURES = 1000
_SCREENING_ROWS = 100  # a quick check on so many rows rules out most tables
_MIN_EXPECTED_OVERLAP = 8  # rows that would have two ones, if the columns were independent


def merge_dummy_columns(sample: Sample) -> Sample:
    """The sample with each run of dummies as one categorical column, after the other columns."""
    features, rows = sample.space.features, sample.rows
    if not sample.has_raw_columns or features.width > _MAX_FEATURES or not sample.spacing.any():
        return sample
    if not _dummy_runs(_cells(sample.first_rows(_SCREENING_ROWS), features), 0):
        return sample
    cells = _cells(rows, features)
    if not (runs := _dummy_runs(cells, _MIN_EXPECTED_OVERLAP)):
        return sample
    if len(runs[0]) == features.n_columns:  # the permutation test needs two columns
        return sample

    kept = DenseTable.of(features, rows, np.delete(np.arange(features.n_columns), np.hstack(runs)))
    missing = np.column_stack([np.isnan(cells[:, run]).any(axis=1) for run in runs])
    variables = [_one_hot(cells[:, run]) for run in runs]
    n_levels, one_hot = np.array([levels.shape[1] for levels in variables]), np.hstack(variables)
    frequencies = one_hot.sum(axis=0) / np.maximum((~missing).sum(axis=0), 1).repeat(n_levels)
    old, ones = kept.features, np.ones(len(frequencies))
    merged = Features(
        starts_of(np.append(np.diff(old.starts), n_levels)),
        np.append(old.nominal, n_levels > 0),
        np.append(old.extent, np.ones(len(runs))),
        np.append(old.mean, frequencies),
        np.append(old.variance, frequencies * (1 - frequencies)),
        np.append(old.origin, 0 * ones),
        np.append(old.presence, ones > 0),
    )
    table = kept._replace(
        values=np.hstack([kept.values, one_hot]), missing=np.hstack([kept.missing, missing])
    )
    # A variable is one column, so it gets the mean variance of its dummies.
    target = np.array([sample.space.column_variance[run].mean() for run in runs])
    variance = merged.by_column(merged.variance)[old.n_columns :] + 1e-30
    indices = kept.feature_indices
    weights = np.append(sample.space.weights[indices], (target / variance).repeat(n_levels))
    transforms = tuple(
        Logarithm(np.append(step.curvature[indices], 0 * ones))
        for step in sample.transforms
        if isinstance(step, Logarithm)
    )
    return Sample(
        Euclidean(merged, weights),
        replace(table.to_matrix(), weights=rows.weights),
        transforms,
        spacing=np.append(sample.spacing[indices], ones),
        ploidy=np.append(sample.ploidy[kept.columns], np.ones(len(runs))),
    )


def _cells(rows: Matrix, features: Features) -> Array:
    """The cells (rows, columns). Sparse input has been through tf-idf, so its ones are restored."""
    cells = decode_cells(rows, features)
    return np.sign(cells) if rows.holds_counts(features) else cells


def _dummy_runs(cells: Array, min_expected_overlap: float) -> list[Array]:
    """Runs of adjacent binary columns in which no row has more than one high value."""
    high = _is_high(cells)
    is_binary = ~np.any(high & (cells < np.fmax.reduce(cells)), axis=0)
    excludes_next = is_binary[1:] & is_binary[:-1] & ~np.any(high[:, 1:] & high[:, :-1], axis=0)
    runs, end = [], 0
    for start in np.flatnonzero(excludes_next).tolist():
        if start < end:
            continue
        taken, end = high[:, start].copy(), start + 1
        while end < len(is_binary) and is_binary[end] and not np.any(taken & high[:, end]):
            taken |= high[:, end]
            end += 1
        # Count only complete rows: questions that are never asked together cannot overlap either.
        complete = ~np.isnan(cells[:, start:end]).any(axis=1)
        counts = high[complete, start:end].sum(axis=0)
        n_pairs = counts.sum() ** 2 - counts @ counts
        if complete.any() and n_pairs >= 2 * min_expected_overlap * complete.sum():
            runs.append(np.arange(start, end))
    return runs


def _is_high(cells: Array) -> Array:
    return cells > np.fmin.reduce(cells)


def _one_hot(dummies: Array) -> Array:
    """The levels of a run of dummies, with one more for the reference level if it was dropped."""
    observed = ~np.isnan(dummies).any(axis=1, keepdims=True)
    levels = _is_high(dummies) & observed
    reference = observed & ~levels.any(axis=1, keepdims=True)
    return np.hstack([levels, reference]) if reference.any() else levels
