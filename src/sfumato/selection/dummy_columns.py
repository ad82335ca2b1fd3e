"""Turn dummy columns back into the categorical variable that they encode.

Dummies exclude each other, and that dependence would otherwise pass for cluster structure.
"""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array, starts_of
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.default.column_groups import original_numbers
from sfumato.default.dependence import DenseTable
from sfumato.default.sample import Sample


def merge_dummy_columns(sample: Sample, runs: list[Array]) -> Sample:
    """The sample with each run of dummies as one categorical column, after the other columns."""
    if not runs:
        return sample
    features, rows = sample.space.features, sample.rows
    cells = original_numbers(sample, rows.n_rows)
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
    target = np.array([sample.space.column_variance[run].sum() for run in runs])
    variance = merged.by_column(merged.variance)[old.n_columns :] + 1e-30
    indices = kept.feature_indices
    weights = np.append(sample.space.weights[indices], (target / variance).repeat(n_levels))
    return Sample(
        Euclidean(merged, weights),
        replace(table.to_matrix(), weights=rows.weights, covariates=rows.covariates),
        (),
        spacing=np.append(sample.spacing[indices], ones),
        ploidy=np.append(sample.ploidy[kept.columns], np.ones(len(runs))),
        n_levels=sample.n_levels,
    )


def _one_hot(dummies: Array) -> Array:
    """The levels of a run of dummies, with one more for the reference level if it was dropped."""
    observed = ~np.isnan(dummies).any(axis=1, keepdims=True)
    levels = (dummies > np.fmin.reduce(dummies)) & observed
    reference = observed & ~levels.any(axis=1, keepdims=True)
    return np.hstack([levels, reference]) if reference.any() else levels
