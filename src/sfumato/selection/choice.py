"""How many clusters there are, and whether they are real."""

from typing import NamedTuple

from sfumato.blocks.euclidean import Euclidean
from sfumato.columns.description import Columns
from sfumato.default.mixture.gaussian import pilot_clustering
from sfumato.default.pipeline import PipelineSettings
from sfumato.default.sample import Sample, sample_table, sample_through
from sfumato.engines.data import LocalData
from sfumato.optimize.request import FitRequest
from sfumato.selection.dummy_columns import with_dummies_joined
from sfumato.selection.n_clusters import SPARE_AXES, USUAL_MOST, count_clusters, without_doubles
from sfumato.selection.row_centring import for_choosing, with_centred_columns
from sfumato.selection.structure_test.verdict import Structure, structure_of
from sfumato.transforms.nystrom import fit_precomputed_map


class Choice(NamedTuple):
    n_clusters: int
    scores: dict[int, float]
    structure: Structure | None  # None where there are no two columns to shuffle


def choose_n_clusters(sample: Sample, recipe: PipelineSettings, request: FitRequest) -> Choice:
    """If the plan has many clusters already, only the structure is judged: counting that far would
    take several times as long as the fit."""
    sample = with_dummies_joined(for_choosing(sample))
    given, rng = request.plan.n_clusters, request.rng
    if USUAL_MOST < given <= sample.rows.n_rows:
        rows = recipe.for_first_look(sample, recipe.axes(sample, given // 2), given).rows
        labels = pilot_clustering(rows, given).argmax(axis=0)
        return Choice(given, {}, structure_of(sample, labels, rng))
    found = without_doubles(count_clusters(sample, recipe, rng), sample)
    structure = structure_of(sample, found.labels, rng)
    return Choice(1 if structure == "none" else found.n_clusters, found.scores, structure)


def choose_for_table(request: FitRequest, columns: Columns) -> Choice:
    """For a method that takes the columns as they are."""
    sample = with_centred_columns(sample_table(request, Euclidean.of(columns.features)), columns)
    return choose_n_clusters(sample, PipelineSettings(), request)


def choose_for_precomputed(request: FitRequest) -> Choice:
    assert isinstance(request.data, LocalData)
    kernel_map = fit_precomputed_map(request.data.source, USUAL_MOST + SPARE_AXES, 0, request.rng)
    return choose_n_clusters(sample_through(request, kernel_map), PipelineSettings(), request)
