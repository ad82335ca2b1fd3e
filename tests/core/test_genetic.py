"""Each genetic operator, started in a local optimum that only it can leave."""

from itertools import islice

import numpy as np
import pytest

from sfumato import FCM, WeightedKernelFCM
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.datasets import make_categorical
from sfumato.families.fuzzy import Fuzzy
from sfumato.optimize import genetic

CRISP = Fuzzy(Euclidean.plain(2), m=1.01)


def best_objectives(points, parents):
    rows, start = (
        Matrix.of(np.array(points, float)),
        CRISP.with_prototypes(np.array(parents, float)),
    )
    generations = genetic.evolve(start, rows, 1e-6, np.random.default_rng(0))
    return [population.objective[0] for population, _ in islice(generations, 30)]


def test_crossover_joins_the_good_halves_of_two_parents(monkeypatch):
    monkeypatch.setattr(genetic, "mutate", lambda *_: None)
    near, far = (
        [(x, y) for x in (at, at + wide) for y in (0, 2)] for at, wide in [(0, 6), (90, 8)]
    )
    good_near, bad_near = [(0, 1), (6, 1)], [(3, 0), (3, 2)]
    good_far, bad_far = [(90, 1), (98, 1)], [(94, 0), (94, 2)]
    objectives = best_objectives(near + far, [good_near + bad_far, good_far + bad_near])
    assert (objectives[0], objectives[-1]) == pytest.approx((4 + 36, 8), rel=1e-3)


def test_mutation_moves_a_spare_prototype_to_where_it_is_needed():
    points = [(x, y) for x in (0, 50, 70) for y in (0, 2)]
    objectives = best_objectives(points, [[(0, 0), (0, 2), (60, 1)]])  # one parent, so no crossover
    assert (objectives[0], objectives[-1]) == pytest.approx((404, 6), rel=1e-3)


def test_generations_improve_on_the_first_population():
    table = make_categorical(400, 30, 20, fidelity=0.55).frame()
    gains = []
    for seed in range(4):
        model = WeightedKernelFCM(20, kernel="linear", feature_weights=None, random_state=seed)
        model.set_params(population_size=2, n_generations=15).fit(table)
        gains.append(1 - model.search_history_[-1, 1] / model.search_history_[0, 1])
    assert np.mean(gains) > 0.005


def test_more_restarts_find_a_lower_objective():
    table = make_categorical(400, 30, 20, fidelity=0.55).frame()
    one, many = (
        np.mean([FCM(20, n_init=n, random_state=seed).fit(table).objective_ for seed in range(4)])
        for n in (1, 20)
    )
    assert many < 0.998 * one


def test_the_papers_crossover_swaps_the_rows_after_one_cut():
    children = np.arange(200.0)[:, None, None] % 2 + np.zeros((1, 3, 10))
    genetic._cross(children, np.random.default_rng(0))
    assert np.all(children[::2] + children[1::2] == 1)
    n_cuts = np.count_nonzero(np.diff(children[::2, 0]), axis=1)
    assert n_cuts.max() == 1 and n_cuts.mean() == pytest.approx(0.8, abs=0.1)


def test_the_papers_mutation_redraws_one_row():
    children = np.full((400, 2, 10), 0.5)
    genetic._mutate(children, np.random.default_rng(0))
    n_redrawn = (children != 0.5).any(axis=1).sum(axis=1)
    assert n_redrawn.max() == 1 and n_redrawn.mean() == pytest.approx(0.1, abs=0.04)
    assert np.allclose(children.sum(axis=1), 1)
