"""`score_samples` is 1 / (1 + d / usual), with the training rows' mean distance as the usual."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import sfumato

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(90, 3)) + 4 * np.eye(3)[np.arange(90) % 3]
WEIGHTS, LATER = RNG.uniform(0.5, 3, 90), RNG.normal(2, 3, (20, 3))


def fit(name, points, weights=None, **parameters):
    model = getattr(sfumato, name)(3, scale=None, random_state=0, **parameters)
    return model.fit(points, sample_weight=weights)


def nearest(model, points):
    return cdist(points, model.cluster_centers_, "sqeuclidean").min(axis=1)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
@pytest.mark.parametrize(
    ("name", "parameters"), [("FCM", {}), ("WeightedKernelFCM", {"feature_weights": None})]
)
def test_it_is_a_half_at_the_weighted_mean_distance_in_any_unit(name, parameters, unit):
    model = fit(name, unit * POINTS, WEIGHTS, **parameters)
    usual = np.average(nearest(model, unit * POINTS), weights=WEIGHTS)
    expected = 1 / (1 + nearest(model, unit * LATER) / usual)
    assert_allclose(model.score_samples(unit * LATER), expected, rtol=1e-4)


def test_a_gaussian_kernel_measures_through_the_kernel():
    model = fit("KernelFCM", POINTS, gamma=0.1, prototypes="input")
    later, training = (1 - np.exp(-0.1 * nearest(model, rows)) for rows in (LATER, POINTS))
    assert_allclose(model.score_samples(LATER), 1 / (1 + later / training.mean()), rtol=1e-4)


def test_a_kernel_map_measures_in_feature_space():
    model = fit("KernelFCM", POINTS, gamma=0.1, m=2, tol=1e-9)
    gram = np.exp(-0.1 * cdist(POINTS, POINTS, "sqeuclidean"))
    mix = model.membership_**2 / (model.membership_**2).sum(axis=0)
    distances = (1 - 2 * gram @ mix + np.diag(mix.T @ gram @ mix)).min(axis=1)
    assert_allclose(model.score_samples(POINTS), 1 / (1 + distances / distances.mean()), rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_missing_cell_costs_what_a_usual_cell_does(unit):
    points = unit * np.where(np.random.default_rng(1).random(POINTS.shape) < 0.1, np.nan, POINTS)
    model, is_gap = fit("FCM", points), np.isnan(points)
    observed = np.nansum((points[:, None] - model.cluster_centers_) ** 2, axis=2).min(axis=1)
    unexplained = observed.sum() / np.nansum((points - np.nanmean(points, axis=0)) ** 2)
    distances = observed + unexplained * is_gap @ np.nanvar(points, axis=0)
    assert_allclose(model.score_samples(points), 1 / (1 + distances / distances.mean()), rtol=1e-4)


def test_rows_on_their_prototypes_are_typical_and_a_small_step_is_not():
    corners = 1e3 * np.eye(3)
    model = fit("FCM", corners.repeat(5, axis=0))
    assert_allclose(model.score_samples(corners + 1e-3), 1, atol=1e-3)
    assert model.score_samples(corners + 50).max() < 0.01
