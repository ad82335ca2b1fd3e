"""Test whether the rows form distinct groups, a continuum, or neither.

Each of three null models keeps a part of the table, and lacks one kind of structure.

| Null model | Keeps | Statistics | If it is rejected |
|---|---|---|---|
| Independent columns (`permutation`) | Each column | `dependence` | At least a continuum |
| One cloud (`copula_null`) | The correlations too | `valleys` | Groups |
| One peak in each column | The columns' ranges | `bimodality` | Groups |

A matrix of distances has no such columns, and takes the test in `held_out`.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from sfumato.arrays import Array
from sfumato.default.sample import Sample
from sfumato.selection.structure_test.bimodality import bimodality_p_value
from sfumato.selection.structure_test.constant_sum import Parts
from sfumato.selection.structure_test.copula_null import narrow_for_copula
from sfumato.selection.structure_test.deduplication import deduplicate, find_misleading_rows
from sfumato.selection.structure_test.dependence import dependence_p_value, leading_axes
from sfumato.selection.structure_test.held_out import held_out_p_value
from sfumato.selection.structure_test.monte_carlo import SIGNIFICANCE_LEVEL
from sfumato.selection.structure_test.valleys import valley_p_value
from sfumato.transforms.distances import DistanceMap
from sfumato.transforms.nystrom import PrecomputedMap

Structure = Literal["groups", "continuum", "none"]

_MIN_ROWS = 4  # two groups of two
_MAX_ROWS = 3000  # structure that needs more is too faint to cluster
_WIDE_FEATURES = 500  # a wider table needs all of the sample's rows


def has_structure(structure: Structure | None) -> bool | None:
    return None if structure is None else structure != "none"


def judge_structure(sample: Sample, sums: list[Parts]) -> tuple[Structure | None, dict[str, float]]:
    """The verdict, or None if there are no two columns to permute; and p-values by null model."""
    features, rng = sample.space.features, np.random.default_rng(0)
    if DistanceMap in map(type, sample.transforms):
        rows = sample.first_rows(_MAX_ROWS)
        positions = np.sort(deduplicate(sample.space, rows, rng)[0])
        p_value = held_out_p_value(rows.values[positions])
        return "groups" if p_value < SIGNIFICANCE_LEVEL else "continuum", {"one cloud": p_value}
    if features.n_columns < 2 or PrecomputedMap in map(type, sample.transforms):
        return None, {}
    rows = sample.rows if features.width > _WIDE_FEATURES else sample.first_rows(_MAX_ROWS)
    positions, inflation = deduplicate(sample.space, rows, rng)
    if len(positions) < _MIN_ROWS:
        return "none", {}
    part, values, axes = _with_pca(sample, positions)
    if len(misleading := find_misleading_rows(part.space, part.rows, axes)):
        part, values, axes = _with_pca(sample, positions := np.delete(positions, misleading))
    sums = [parts.take(positions) for parts in sums]

    p_values = {"one peak": bimodality_p_value(part, axes, rng)}
    if p_values["one peak"] < SIGNIFICANCE_LEVEL:
        return "groups", p_values
    p_values["independent"] = dependence_p_value(part, (values, axes), sums, inflation, rng)
    if p_values["independent"] >= SIGNIFICANCE_LEVEL:
        return "none", p_values
    if narrow := narrow_for_copula(part, values[0], rng):
        (part, values, axes), sums = _with_pca(narrow, np.arange(narrow.rows.n_rows)), []
    p_values["one cloud"] = valley_p_value(part, axes[values > 1e-5 * values[0]], sums, rng)
    return "groups" if p_values["one cloud"] < SIGNIFICANCE_LEVEL else "continuum", p_values


def _with_pca(sample: Sample, positions: Array) -> tuple[Sample, Array, Array]:
    """The sample with only these rows, unweighted, and their leading eigenvalues and axes."""
    sample = sample.with_rows(replace(sample.rows.take(positions), weights=None))
    return sample, *leading_axes(sample.space, sample.rows)
