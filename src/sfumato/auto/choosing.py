"""How many clusters there are, and whether they are real."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sfumato.auto.recipe import Recipe
from sfumato.auto.sample import Sample, sample_table, sample_through
from sfumato.auto.structure import Structure, structure_of
from sfumato.auto.sweep import MOST_CLUSTERS, Sweep, sweep
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.engines.data import LocalData
from sfumato.search.request import FitRequest
from sfumato.transforms.kernel_map import fit_precomputed_map

_SWEEP_RANK = MOST_CLUSTERS + 8


class Choice(NamedTuple):
    n_clusters: int
    scores: dict[int, float]
    structure: Structure | None  # None where there are no two columns to shuffle


def choose_n_clusters(sample: Sample, recipe: Recipe, rng: np.random.Generator) -> Choice:
    """Sweep, weigh the columns by the best clusters found, and sweep again."""

    def look(sample: Sample) -> Sweep:
        axes = replace(recipe, rank=recipe.rank or _SWEEP_RANK).axes(sample, 0)
        return sweep(recipe.for_first_look(sample, axes).rows, rng)

    found = look(sample)
    if recipe.weigh and sample.can_be_weighed:
        found = look(sample.weighted(sample.relieff_weights(found.labels, recipe.n_neighbors)))
    structure = structure_of(sample, found.labels, rng)
    return Choice(1 if structure == "none" else found.n_clusters, found.scores, structure)


def choose_for_table(request: FitRequest, features: Features) -> Choice:
    """For a method that takes the columns as they are."""
    sample = sample_table(request, Euclidean.of(features))
    return choose_n_clusters(sample, Recipe(weigh=False), request.rng)


def choose_for_precomputed(request: FitRequest) -> Choice:
    assert isinstance(request.data, LocalData)
    kernel_map = fit_precomputed_map(request.data.source, _SWEEP_RANK, 0, request.rng)
    return choose_n_clusters(sample_through(request, kernel_map), Recipe(weigh=False), request.rng)
