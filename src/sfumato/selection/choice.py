"""Choose the number of clusters, and test whether the table has clusters at all."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sfumato.blocks.euclidean import Euclidean
from sfumato.columns.description import Columns
from sfumato.default.adjustment.sample import adjusted
from sfumato.default.column_groups import find_column_groups, original_numbers
from sfumato.default.pipeline import PipelineSettings
from sfumato.default.sample import Sample, sample_kernel_space, sample_table
from sfumato.engines.data import LocalData
from sfumato.optimize.request import FitRequest
from sfumato.selection.dummy_columns import merge_dummy_columns
from sfumato.selection.n_clusters import DEFAULT_MAX_K, RANK, estimate_n_clusters
from sfumato.selection.structure_test.constant_sum import Parts, as_ranking_or_composition
from sfumato.selection.structure_test.verdict import Structure, judge_structure
from sfumato.transforms.base import Transform
from sfumato.transforms.nystrom import fit_precomputed_map


class Choice(NamedTuple):
    n_clusters: int
    scores: dict[int, float]  # by number of clusters; higher is better
    structure: Structure | None  # None if there are no two columns to permute
    tied: tuple[int, ...] = ()  # the numbers that score about as well, the chosen one included
    p_values: dict[str, float] | None = None  # of the structure test, by null model


def choose_n_clusters(sample: Sample, settings: PipelineSettings, request: FitRequest) -> Choice:
    """The best number of clusters, or 1 if the structure test finds nothing.

    Many clusters that are set apart by a gap are groups, though the structure test, which compares
    only a few, may see no valley. If the request asks for many, no other number is suggested.
    """
    sample, sums = _prepared(sample)
    given, (structure, p_values) = request.settings.n_clusters, judge_structure(sample, sums)
    is_given = DEFAULT_MAX_K < given <= sample.rows.n_rows
    if is_given and structure != "continuum":
        return Choice(given, {}, structure, p_values=p_values)
    n_clusters, scores, tied = estimate_n_clusters(sample, settings)
    if structure == "continuum" and n_clusters > DEFAULT_MAX_K:
        structure = "groups"
    if is_given:
        return Choice(given, {}, structure, p_values=p_values)
    if structure == "none":
        n_clusters, tied = 1, (1,)
    return Choice(n_clusters, scores, structure, tied, p_values)


def choose_for_table(request: FitRequest, columns: Columns) -> Choice:
    """The choice for a method that takes the columns as they are."""
    sample = sample_table(request, Euclidean.of(columns.features)).with_row_centring(columns)
    return choose_n_clusters(sample.with_covariates(columns), PipelineSettings(), request)


def structure_of_table(request: FitRequest, columns: Columns) -> tuple[Structure | None, Any]:
    """Only the structure test and its p-values, for a method that chooses the number itself."""
    sample = sample_table(request, Euclidean.of(columns.features)).with_row_centring(columns)
    return judge_structure(*_prepared(sample.with_covariates(columns)))


def choose_for_precomputed(request: FitRequest) -> Choice:
    """The choice for a precomputed kernel matrix."""
    assert isinstance(request.data, LocalData)
    kernel_map = fit_precomputed_map(request.data.source, RANK, 0, request.rng)
    return choose_in_kernel_space(request, kernel_map)


def choose_in_kernel_space(request: FitRequest, kernel_map: Transform) -> Choice:
    return choose_n_clusters(sample_kernel_space(request, kernel_map), PipelineSettings(), request)


def _prepared(sample: Sample) -> tuple[Sample, list[Parts]]:
    """The sample as it is tested and scored, and its constant sums."""
    sample, sums = _count_groups_once(_discount_centred_ratings(_sort_by_content(sample)))
    return adjusted(sample), sums


def _sort_by_content(sample: Sample) -> Sample:
    """A random order that the rows' cells decide, so that the file's order changes nothing."""
    order = np.argsort(sample.space.lengths(sample.rows), kind="stable")
    return replace(sample, rows=sample.rows.take(np.random.default_rng(0).permutation(order)))


def _count_groups_once(sample: Sample) -> tuple[Sample, list[Parts]]:
    """The sample without derived columns and with its dummies merged, and its constant sums."""
    groups, sums = find_column_groups(sample), []
    for columns, units in groups.sums:
        cells = original_numbers(sample, sample.rows.n_rows)[:, columns] * units
        merged_before = sum(np.searchsorted(dummies, columns) for dummies in groups.dummies)
        sums.append(as_ranking_or_composition(columns - merged_before, cells))
    return merge_dummy_columns(sample.with_weights(groups.weights), groups.dummies), sums


def _discount_centred_ratings(sample: Sample) -> Sample:
    """Treat centred ratings as discrete, and thin the straight-liners, who would form a cluster."""
    centring = sample.centring
    if not centring.has_ratings:
        return sample
    thinned = sample.with_rows(centring.thin_straight_liners(sample.space.features, sample.rows))
    return replace(thinned, spacing=np.maximum(sample.spacing, centring.rating_spacing))
