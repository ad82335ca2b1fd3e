"""When the loop stops, against the stopping rules applied to its own single steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.gaussian import SphericalGaussian
from sfumato.families.gustafson_kessel import EllipsoidalFuzzy
from sfumato.optimize.em import run_em

POINTS = np.random.default_rng(0).normal(size=(100, 2)) + np.repeat([[-1, 0], [1, 0]], 50, axis=0)
STARTS = POINTS[[[0, 1], [2, 99], [60, 70]]]
SPACE = Euclidean.plain(2)


def data_of(points, weights=None):
    return LocalData.of(Matrix.of(points, weights=weights))


def steps(data, family):
    """Each iteration's number, the family before it, and the state after it."""
    for n_iter in range(1, 1000):
        state = run_em(data, family, 1, 0)
        yield n_iter, family, state
        family = state.family


@pytest.mark.parametrize("tol", [1e-2, 1e-5])
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_fuzzy_restarts_each_stop_once_they_move_by_tol_times_their_separation(unit, tol):
    data, starts = data_of(unit * POINTS), Fuzzy(SPACE, unit * STARTS)
    found = run_em(data, starts, 1000, tol)
    assert found.converged.all() and len(set(found.n_iter)) > 1
    for run in range(len(STARTS)):
        for n_iter, before, state in steps(data, starts.take([run])):
            (centres,) = state.family.prototypes
            move = np.linalg.norm(centres - before.prototypes[0])
            if move <= tol * np.linalg.norm(centres[0] - centres[1]):
                assert found.n_iter[run] == n_iter
                break
        assert_allclose(found.family.prototypes[run], centres)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_tolerance_below_rounding_error_is_still_met(unit):
    starts = Fuzzy(SPACE, (unit * STARTS).astype(np.float32))
    found = run_em(data_of((unit * POINTS).astype(np.float32)), starts, 300, 1e-15)
    exact = run_em(data_of(POINTS), Fuzzy(SPACE, STARTS), 300, 0)
    assert found.converged.all()
    assert_allclose(found.family.prototypes / unit, exact.family.prototypes, atol=2e-5)


@pytest.mark.parametrize("weight", [1e-4, 1, 50])
def test_em_stops_once_the_mean_log_likelihood_gains_less_than_tol(weight):
    data, tol = data_of(POINTS, np.full(100, float(weight))), 1e-4
    start, previous = SphericalGaussian(SPACE, n_axes=2).with_prototypes(STARTS[:1]), np.inf
    found = run_em(data, start, 1000, tol)
    for n_iter, _, state in steps(data, start):
        mean = state.objective[0] / (100 * weight)
        if abs(previous - mean) <= tol:
            assert found.n_iter[0] == n_iter > 3
            break
        previous = mean
    assert found.converged[0] and found.family.shares.sum() == pytest.approx(1)


def test_a_shape_goes_on_turning_about_a_prototype_that_stands_still():
    """A single cluster is at the mean from the start, and has its shape after one step."""
    points = POINTS @ [[3, 1], [0, 1]] + 5
    start = EllipsoidalFuzzy(SPACE, shrinkage=0).with_prototypes(points.mean(axis=0)[None, None])
    assert run_em(data_of(points), start, 10, 1e-4).n_iter[0] == 2


def test_one_step_gives_a_shape_about_the_new_prototype():
    start = EllipsoidalFuzzy(SPACE, shrinkage=0).with_prototypes(np.full((1, 1, 2), 3.0))
    (whitener,) = run_em(data_of(POINTS), start, 1, 0).family.whiteners[0]
    covariance = np.cov(POINTS.T)
    expected = np.linalg.inv(covariance) * np.sqrt(np.linalg.det(covariance))
    assert_allclose(whitener.T @ whitener, expected)
