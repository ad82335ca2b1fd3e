"""How many clusters there are, and whether they are real."""

from typing import NamedTuple

from sfumato.auto.counting import SPARE_AXES, USUAL_MOST, count_clusters
from sfumato.auto.doubles import without_doubles
from sfumato.auto.dummies import with_dummies_joined
from sfumato.auto.normal_clusters import quick_clusters
from sfumato.auto.recentring import for_choosing, with_centred_columns
from sfumato.auto.recipe import Recipe
from sfumato.auto.sample import Sample, sample_table, sample_through
from sfumato.auto.structure import Structure, structure_of
from sfumato.blocks.euclidean import Euclidean
from sfumato.columns.description import Columns
from sfumato.engines.data import LocalData
from sfumato.search.request import FitRequest
from sfumato.transforms.kernel_map import fit_precomputed_map


class Choice(NamedTuple):
    n_clusters: int
    scores: dict[int, float]
    structure: Structure | None  # None where there are no two columns to shuffle


def choose_n_clusters(sample: Sample, recipe: Recipe, request: FitRequest) -> Choice:
    """If the plan has many clusters already, only the structure is judged: counting that far would
    take several times as long as the fit."""
    sample = with_dummies_joined(for_choosing(sample))
    given, rng = request.plan.n_clusters, request.rng
    if USUAL_MOST < given <= sample.rows.n_rows:
        rows = recipe.for_first_look(sample, recipe.axes(sample, given // 2), given).rows
        labels = quick_clusters(rows, given).argmax(axis=0)
        return Choice(given, {}, structure_of(sample, labels, rng))
    found = without_doubles(count_clusters(sample, recipe, rng), sample)
    structure = structure_of(sample, found.labels, rng)
    return Choice(1 if structure == "none" else found.n_clusters, found.scores, structure)


def choose_for_table(request: FitRequest, columns: Columns) -> Choice:
    """For a method that takes the columns as they are."""
    sample = with_centred_columns(sample_table(request, Euclidean.of(columns.features)), columns)
    return choose_n_clusters(sample, Recipe(), request)


def choose_for_precomputed(request: FitRequest) -> Choice:
    assert isinstance(request.data, LocalData)
    kernel_map = fit_precomputed_map(request.data.source, USUAL_MOST + SPARE_AXES, 0, request.rng)
    return choose_n_clusters(sample_through(request, kernel_map), Recipe(), request)
