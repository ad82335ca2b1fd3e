"""When `track` says that a cluster's share has shifted."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sfumato


def wave(*sizes):
    return pd.DataFrame({"x": np.repeat(10.5 * np.arange(len(sizes)), sizes)})


def fitted(*sizes, weights=None):
    model = sfumato.FCM(len(sizes), init=wave(*[1] * len(sizes)))
    return model.fit(wave(*sizes), sample_weight=weights)


@pytest.mark.parametrize(("grown", "shifted"), [(118, False), (120, True)])
def test_two_clusters_make_one_test_at_the_five_percent_level(grown, shifted):
    clusters = sfumato.track(fitted(100, 100), wave(grown, 200 - grown)).clusters
    p = stats.chi2_contingency([[100, 100], [grown, 200 - grown]], correction=False).pvalue
    assert_allclose(clusters.p_value, p)
    assert clusters.shifted.tolist() == [shifted] * 2


def test_a_shift_of_under_two_points_is_no_news_however_sure():
    clusters = sfumato.track(fitted(3000, 3000, 3000), wave(3216, 2838, 2946)).clusters
    assert (clusters.p_value[:2] < 0.05).all()
    assert clusters.shifted.tolist() == [True, False, False]


def test_the_scale_of_each_waves_weights_changes_nothing():
    # The rare cluster is heavy in one wave only, so that each has a design effect of its own.
    before, now = np.repeat([1.0, 5.0], [180, 20]), np.tile([1.0, 2.0], 100)
    p_values = [
        sfumato.track(fitted(180, 20, weights=a * before), wave(150, 50), b * now).clusters.p_value
        for a, b in [(1, 1), (1000, 1), (1, 1000)]
    ]
    assert_allclose(p_values[1:], [p_values[0]] * 2)


def test_a_shift_that_documents_without_a_known_word_could_explain_is_not_marked():
    rng = np.random.default_rng(0)
    space, food = (
        [" ".join(rng.choice(words.split(), 6)) for _ in range(320)]
        for words in ("comet orbit planet star rocket moon", "flour oven butter sugar dough salt")
    )
    model = sfumato.FCM(2, m=1.1, random_state=0).fit(space[:200] + food[:200])
    unexplained = sfumato.track(model, space + food[:80] + ["zebra"] * 20)
    assert unexplained.clusters.shifted.all()
    explained = sfumato.track(model, space[:150] + food[:150] + ["zebra"] * 100)
    assert (explained.clusters.p_value < 0.05).all() and not explained.clusters.shifted.any()
    assert any("no word in 100 documents" in note for note in explained.notes)


def test_a_model_with_only_counts_compares_shares_and_no_columns():
    model, later = fitted(100, 100), wave(130, 70)
    expected = sfumato.track(model, later).clusters
    # This is what a version 1 file holds.
    del model.training_sizes_
    model.training_counts_ = np.array([100, 100])
    tracking = sfumato.track(model, later)
    pd.testing.assert_frame_equal(tracking.clusters, expected)
    assert tracking.columns is None and "only its clusters' numbers of rows" in tracking.notes[0]


def test_a_precomputed_kernel_is_refused():
    points = wave(10, 10).to_numpy()
    gram = np.exp(-np.square(points - points.T))
    model = sfumato.KernelFCM(2, kernel="precomputed", random_state=0).fit(gram)
    with pytest.raises(ValueError, match="precomputed"):
        sfumato.track(model, gram)
