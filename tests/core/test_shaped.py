"""Gustafson-Kessel clustering, compared with the textbook iteration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score as ari

from sfumato import FCM, GustafsonKessel
from sfumato.datasets import make_categorical

IRIS = load_iris().data


def textbook_step(points, membership, m, shrinkage):
    distances = []
    for resp in (membership**m).T:
        offsets = points - np.average(points, axis=0, weights=resp)
        spread, rank = (offsets.T * resp) @ offsets / resp.sum(), points.shape[1]
        spread = (1 - shrinkage) * spread + shrinkage * np.trace(spread) / rank * np.eye(rank)
        metric = np.linalg.det(spread) ** (1 / rank) * np.linalg.inv(spread)
        distances.append(np.einsum("ri,ij,rj->r", offsets, metric, offsets))
    shares = np.transpose(distances) ** (-1 / (m - 1))
    return shares / shares.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("m", "shrinkage"), [(2, 1e-9), (1.4, 0.1)])
def test_the_fit_is_a_fixed_point_of_the_textbook_iteration(m, shrinkage):
    model = GustafsonKessel(3, m=m, shrinkage=shrinkage, tol=1e-9, random_state=0).fit(IRIS)
    again = textbook_step(IRIS, model.membership_, m, shrinkage)
    assert_allclose(model.membership_, again, atol=1e-6)


def test_full_shrinkage_gives_fuzzy_c_means():
    model = GustafsonKessel(3, m=2, shrinkage=1, random_state=0).fit(IRIS)
    assert model.objective_ == pytest.approx(60.505711)


def test_long_thin_clusters_are_not_cut_across():
    rng, classes = np.random.default_rng(0), np.arange(600) % 2
    along, across = rng.normal(0, 3, 600), rng.normal(0, 0.3, 600) + 3 * classes
    points = np.column_stack([along + across, along - across])
    assert ari(classes, FCM(2, random_state=0).fit_predict(points)) < 0.2
    assert ari(classes, GustafsonKessel(2, random_state=0).fit_predict(points)) > 0.99


def test_a_wide_table_is_clustered_along_a_few_axes():
    planted = make_categorical(120, 2000, 3, fidelity=0.3, missing=0.1)
    model = GustafsonKessel(3, random_state=0).fit(planted.frame())
    assert model.rank_ == 12
    assert ari(planted.labels, model.labels_) == 1
    with pytest.raises(ValueError, match="8,000 axes; the limit is 256"):
        GustafsonKessel(3, rank=None).fit(planted.frame())
