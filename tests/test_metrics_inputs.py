"""Validity indices of mixtures and modes, and of rows with gaps, weights or mixed labels."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.exceptions import NotFittedError

import sfumato
from sfumato import metrics

POINTS = np.random.default_rng(0).normal(size=(60, 2)) + 2.5 * np.eye(2)[np.arange(60) % 2]


def xie_beni(points, centres, weights):
    scatter = (weights * cdist(points, centres, "sqeuclidean")).sum(axis=1).mean()
    return scatter / pdist(centres, "sqeuclidean").min()


def test_xie_beni_of_a_mixture_weighs_by_the_posterior_itself():
    model, scale = sfumato.LatentClass(2, random_state=0).fit(POINTS), POINTS.std(axis=0)
    expected = xie_beni(POINTS / scale, model.cluster_centers_ / scale, model.membership_)
    assert metrics.xie_beni(model, POINTS) == pytest.approx(expected, rel=1e-5)


def test_xie_beni_of_modes_counts_mismatches():
    table = sfumato.datasets.make_categorical(60, 8).frame()
    model = sfumato.FuzzyKModes(3, m=1.5, random_state=0).fit(table)
    rows, modes = table.to_numpy(), model.cluster_centers_.to_numpy()
    scatter = (model.membership_**1.5 * (rows[:, None] != modes).sum(axis=2)).sum(axis=1).mean()
    least = (modes[:, None] != modes).sum(axis=2)[np.triu_indices(3, 1)].min()
    assert metrics.xie_beni(model, table) == pytest.approx(scatter / least, rel=1e-5)


def test_silhouette_of_rows_with_gaps_leaves_out_each_rows_own_weight():
    """A gap puts a row at some distance from itself, which no scale of light weights may show."""
    points = np.where(np.arange(120).reshape(60, 2) % 7 == 0, np.nan, POINTS)
    model = sfumato.FCM(2, random_state=0).fit(points)
    light = metrics.fuzzy_silhouette(model, points, np.full(60, 0.5), sample_size=None)
    assert light == pytest.approx(metrics.fuzzy_silhouette(model, points))


def test_memberships_may_be_rounded_but_must_sum_to_one():
    assert metrics.partition_coefficient([[0.333] * 3]) == pytest.approx(1 / 3, abs=1e-3)
    with pytest.raises(ValueError, match=r"Row 1 of membership sums to 0\.9"):
        metrics.partition_coefficient([[0.5, 0.5], [0.5, 0.4]])


def test_labels_in_a_list_keep_their_types():
    assert metrics.matched_errors([1, "1", 1], [0, 1, 0]) == 0


def test_an_unfitted_model_has_no_memberships_to_judge():
    with pytest.raises(NotFittedError):
        metrics.partition_entropy(sfumato.FCM())


def test_rows_that_all_lie_between_clusters_have_a_silhouette_of_zero():
    model = sfumato.FCM(2, random_state=0).fit(POINTS)
    assert metrics.fuzzy_silhouette(model, np.full((4, 2), np.nan)) == 0


def test_a_loaded_model_is_refused_with_advice(tmp_path):
    model = sfumato.FCM(2, random_state=0).fit([[0], [1], [8], [9]])
    sfumato.save(model, tmp_path / "model.npz")
    with pytest.raises(ValueError, match=r"Pass model\.predict_proba\(X\)"):
        sfumato.metrics.partition_coefficient(sfumato.load(tmp_path / "model.npz"))
