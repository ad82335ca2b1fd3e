"""Test whether the rows form distinct groups, a continuum, or neither.

1. Duplicates, close relatives and outliers are removed (`deduplication`).
2. A permutation test asks whether the columns depend on each other (`permutation`). If they do not,
   the verdict is "none", unless a column is bimodal.
3. The verdict is "groups" if a column is bimodal, or if the density between two clusters has a
   valley (`valleys`) that a Gaussian copula of the table lacks (`copula_null`). Otherwise it is
   "continuum".
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.decoding import decode_cells
from sfumato.blocks.matrix import Matrix
from sfumato.default.mixture.gaussian import pilot_clustering
from sfumato.default.sample import Sample
from sfumato.selection.structure_test.constant_sum import ConstantSum, find_constant_sums
from sfumato.selection.structure_test.copula_null import narrow_for_copula, simulate_null
from sfumato.selection.structure_test.deduplication import (
    deduplicate,
    find_outliers,
    find_relatives,
)
from sfumato.selection.structure_test.permutation import leading_axes, permutation_test
from sfumato.selection.structure_test.valleys import Valley, is_bimodal, measure_valleys
from sfumato.transforms.nystrom import PrecomputedMap
from sfumato.transforms.projection import Projection

Structure = Literal["groups", "continuum", "none"]

_MIN_ROWS = 4
_MAX_ROWS = 3000
_WIDE_FEATURES = 500  # a wider table needs all of the sample's rows

# Bimodal columns.
_MAX_TESTED_COLUMNS = 12
_MIN_COLUMN_VARIANCE = 0.04  # of the total, so that one odd column of very many decides nothing

# Valleys between clusters.
_MAX_VALLEY_ROWS = 2000
_MIN_OBSERVED = 0.7  # of what the median row has observed
_MIN_ROWS_PER_AXIS = 10
_MIN_ROWS_PER_CLUSTER = 5
_PILOT_ROWS = 1000
_PILOT_KS = 2, 3, 5, 8
_STANDARDISED_PILOT_K = 4
# Of the rounding covariance. More would merge classes; none would let a cluster be one answer.
_ROUNDING_FRACTION = 0.25
_MAX_RATIO_TO_PEAKS = 0.9
_MAX_RATIO_TO_LOWER_PEAK = 2.0


def has_structure(structure: Structure | None) -> bool | None:
    return None if structure is None else structure != "none"


def judge_structure(sample: Sample, labels: Array, rng: np.random.Generator) -> Structure | None:
    """The verdict, or None if there are no two columns to permute.

    `labels` are a clustering of the sample's first rows.
    """
    features = sample.space.features
    if features.n_columns < 2 or PrecomputedMap in map(type, sample.transforms):
        return None
    rows = sample.rows if features.width > _WIDE_FEATURES else sample.rows.take(slice(_MAX_ROWS))
    distinct = deduplicate(sample.space, rows, labels, rng)
    if distinct.rows.n_rows < _MIN_ROWS:
        return "none"
    sample, values, axes = _with_pca(sample, distinct.rows)
    dropped = [find(sample.space, sample.rows, axes) for find in (find_relatives, find_outliers)]
    if any(map(len, dropped)):
        distinct = distinct.without(np.hstack(dropped))
        sample, values, axes = _with_pca(sample, distinct.rows)

    sums = find_constant_sums(sample)
    if not permutation_test(sample, (values, axes), distinct.inflation, sums, rng):
        return "groups" if _has_bimodal_column(sample, axes, 0) else "none"

    if _has_bimodal_column(sample, axes, _MIN_COLUMN_VARIANCE):
        return "groups"
    if narrow := narrow_for_copula(sample, values[0], rng):
        (sample, values, axes), sums = _with_pca(narrow, narrow.rows), []
    labels = np.append(labels, -1)[np.minimum(distinct.positions, len(labels))]  # -1: unlabelled
    axes = axes[values > 1e-5 * values[0]]
    return (
        "groups" if _has_valley_between_clusters(sample, axes, labels, sums, rng) else "continuum"
    )


def _with_pca(sample: Sample, rows: Matrix) -> tuple[Sample, Array, Array]:
    """The sample with only these rows, and their leading eigenvalues and axes."""
    sample = sample.with_rows(rows)
    return sample, *leading_axes(sample.space, rows)


def _has_bimodal_column(sample: Sample, axes: Array, min_fraction: float) -> bool:
    """Test the continuous columns that have more than `min_fraction` of the variance on `axes`.

    Clusters in a line or on a grid survive a permutation of their columns, so only this finds them.
    """
    features = sample.space.features
    if not sample.profile.examine_columns:
        return False
    variance = features.by_column(np.square(axes).sum(axis=0) * features.variance)
    is_continuous = ~features.nominal & (sample.spacing[features.starts[:-1]] == 0)
    wanted = is_continuous & (variance > min_fraction * variance.sum())
    wanted[np.argsort(-variance * wanted)[_MAX_TESTED_COLUMNS:]] = False
    if not wanted.any():
        return False
    columns = decode_cells(sample.rows, features, wanted=wanted).T
    return any(is_bimodal(column, len(columns)) for column in columns)


def _has_valley_between_clusters(
    sample: Sample, axes: Array, labels: Array, sums: list[ConstantSum], rng: np.random.Generator
) -> bool:
    """Whether any of several clusterings has a density valley that the copula null lacks."""
    axes = axes[: max(sample.rows.n_rows // _MIN_ROWS_PER_AXIS, 2)]
    rows = sample.rows.take(slice(_MAX_VALLEY_ROWS))
    axes = sample.shrink_unique_variance(axes, rows)
    rows = sample.centring.jitter_ratings(rows, rng)
    projection = Projection(sample.space, axes)
    labels = labels[: rows.n_rows]
    # Rows with many missing values are placed so roughly that they would fill any valley.
    if (observed := projection(rows).answered) is not None:
        kept = np.flatnonzero(observed >= _MIN_OBSERVED * np.median(observed))
        rows, labels = rows.take(kept), labels[kept]
        sums = [constant_sum.take(kept) for constant_sum in sums]
    points = projection(rows).values
    clipped = replace(projection, radius=sample.profile.radius(points))
    points = clipped.clip_norms(points.T)
    null = clipped.clip_norms(simulate_null(projection, rows, sums, rng).T)
    floor = _ROUNDING_FRACTION * sample.rounding_covariance(axes)
    floor = floor + np.diag(1e-3 * points.var(axis=1) + 1e-30)
    # People near an end of the scale vary less, so centring crowds them in the middle. The slope
    # down from that peak is no valley, although the null lacks it.
    max_ratio = _MAX_RATIO_TO_PEAKS if sample.centring.has_ratings else _MAX_RATIO_TO_LOWER_PEAK
    for init, rank in _candidate_clusterings(points, labels[labels >= 0]):
        valleys = measure_valleys(points[:rank], null[:rank], init, floor[:rank, :rank])
        critical_z = _critical_z(rank, len(np.unique(init)), rows.n_rows)
        if any(_is_significant(valley, critical_z, max_ratio) for valley in valleys):
            return True
    return False


def _candidate_clusterings(points: Array, labels: Array) -> Iterator[tuple[Array, int]]:
    """Labels of the first rows, each with a number of axes. Few axes leave less room for chance."""
    rank, n_rows = points.shape
    if len(labels):
        yield labels, rank
    for k in (k for k in _PILOT_KS if _MIN_ROWS_PER_CLUSTER * k <= n_rows):
        pilot, low_rank = _pilot_labels(points[:k], k), min(k - 1, rank)
        yield pilot, low_rank
        if low_rank < rank:
            yield pilot, rank
    # A strong trend can hide groups that differ along weaker axes.
    if n_rows >= _MIN_ROWS_PER_CLUSTER * _STANDARDISED_PILOT_K:
        standardised = points / (points.std(axis=1, keepdims=True) + 1e-30)
        yield _pilot_labels(standardised, _STANDARDISED_PILOT_K), rank


def _pilot_labels(points: Array, n_clusters: int) -> Array:
    return pilot_clustering(Matrix.of(points[:, :_PILOT_ROWS].T), n_clusters).argmax(axis=0)


def _critical_z(rank: int, n_clusters: int, n_rows: int) -> float:
    """The z-score that a clustering of unimodal data seldom exceeds, as found by simulation."""
    return 2.5 + 0.2 * rank**0.5 + 5 * rank * n_clusters / n_rows


def _is_significant(valley: Valley, critical_z: float, max_ratio_to_lower_peak: float) -> bool:
    """Heavy tails differ from the null too, so the middle must also be lower than the peaks."""
    return (
        valley.z_score > critical_z
        and valley.ratio_to_peaks < _MAX_RATIO_TO_PEAKS
        and valley.ratio_to_lower_peak < max_ratio_to_lower_peak
    )
