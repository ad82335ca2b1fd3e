"""Choose the number of clusters, and test whether the table has clusters at all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sfumato.blocks.euclidean import Euclidean
from sfumato.columns.description import Columns
from sfumato.default.mixture.gaussian import pilot_clustering
from sfumato.default.pipeline import PipelineSettings, project_for_pilot
from sfumato.default.sample import Sample, sample_kernel_space, sample_table
from sfumato.engines.data import LocalData
from sfumato.optimize.request import FitRequest
from sfumato.selection.dummy_columns import merge_dummy_columns
from sfumato.selection.n_clusters import DEFAULT_MAX_K, EXTRA_AXES, estimate_n_clusters
from sfumato.selection.structure_test.verdict import Structure, judge_structure
from sfumato.transforms.nystrom import fit_precomputed_map


class Choice(NamedTuple):
    n_clusters: int
    scores: dict[int, float]  # by number of clusters; higher is better
    structure: Structure | None  # None if there are no two columns to permute


def choose_n_clusters(sample: Sample, settings: PipelineSettings, request: FitRequest) -> Choice:
    """The best number of clusters, or 1 if the structure test finds nothing.

    If the request already asks for many clusters, only the structure is tested: scoring every
    number up to there would take several times as long as the fit.
    """
    sample = merge_dummy_columns(_discount_centred_ratings(sample))
    given, rng = request.settings.n_clusters, request.rng
    if DEFAULT_MAX_K < given <= sample.rows.n_rows:
        rows = project_for_pilot(sample, settings.pilot_axes(sample, given // 2), given).rows
        labels = pilot_clustering(rows, given).argmax(axis=0)
        return Choice(given, {}, judge_structure(sample, labels, rng))
    estimate = estimate_n_clusters(sample, settings, rng)
    structure = judge_structure(sample, estimate.labels, rng)
    return Choice(1 if structure == "none" else estimate.n_clusters, estimate.scores, structure)


def choose_for_table(request: FitRequest, columns: Columns) -> Choice:
    """The choice for a method that takes the columns as they are."""
    sample = sample_table(request, Euclidean.of(columns.features)).with_row_centring(columns)
    return choose_n_clusters(sample, PipelineSettings(), request)


def choose_for_precomputed(request: FitRequest) -> Choice:
    """The choice for a precomputed kernel matrix."""
    assert isinstance(request.data, LocalData)
    rank = DEFAULT_MAX_K + EXTRA_AXES
    kernel_map = fit_precomputed_map(request.data.source, rank, 0, request.rng)
    return choose_n_clusters(sample_kernel_space(request, kernel_map), PipelineSettings(), request)


def _discount_centred_ratings(sample: Sample) -> Sample:
    """Treat centred ratings as discrete, and thin the straight-liners, who would form a cluster."""
    centring = sample.centring
    if not centring.has_ratings:
        return sample
    thinned = sample.with_rows(centring.thin_straight_liners(sample.space.features, sample.rows))
    return replace(thinned, spacing=np.maximum(sample.spacing, centring.rating_spacing))
