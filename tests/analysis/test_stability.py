import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.analysis.resampling import stability as resampling
from sfumato.analysis.resampling.stability import best_overlaps
from sfumato.analysis.resampling.subsamples import Resampler
from sfumato.datasets import make_bits, make_categorical


def test_overlap_is_the_best_jaccard_index():
    labels, others = np.array([0, 0, 0, 1, 1]), np.array([2, 2, 0, 0, 0])
    overlaps = best_overlaps(labels, others, None, 3)
    assert overlaps == pytest.approx([2 / 3, 2 / 3, np.nan], nan_ok=True)
    weighted = best_overlaps(labels, others, np.array([1, 1, 6, 1, 1.0]), 3)
    assert weighted[:2] == pytest.approx([0.6, 0.25])


def test_planted_clusters_are_stable_and_those_of_noise_are_not():
    for fidelity, grade in (0.7, "stable"), (0.0, "unstable"):
        table = make_categorical(300, 30, 3, fidelity=fidelity).frame()
        model = sfumato.WeightedKernelFCM(3, random_state=0).fit(table)
        assert set(sfumato.stability(model, table)["grade"]) == {grade}


def test_only_the_halves_of_a_split_cluster_are_not_stable():
    points = np.random.default_rng(0).normal(size=(400, 10))
    points[:60, 0] += 40
    model = sfumato.FCM(3, init=points[[0, 100, 101]], m=1.05).fit(points)
    result = sfumato.stability(model, points)
    assert result["stability"][0] == 1
    assert "stable" not in result["grade"][1:].tolist()


def test_it_is_repeatable_on_any_threads_and_leaves_the_model_alone():
    table = make_categorical(200, 10, 3, fidelity=0.4).frame()
    model = sfumato.FCM(3, random_state=0, n_jobs=1, verbose=lambda *step: steps.append(step))
    steps = []
    before = model.fit(table).predict_proba(table), len(steps)
    alone = sfumato.stability(model, table, n_resamples=3)
    shared = sfumato.stability(model.set_params(n_jobs=2), table, n_resamples=3)
    pd.testing.assert_frame_equal(alone, shared)
    assert alone["resamples"].tolist() == [3, 3, 3]
    assert np.array_equal(model.predict_proba(table), before[0]) and len(steps) == before[1]


def test_a_table_of_counts_is_halved_by_its_counts():
    table = pd.DataFrame({"a": ["x", "y", "z"], "b": ["p", "q", "r"]})
    counts = [500, 300, 200]
    model = sfumato.FCM(3, random_state=0).fit(table, sample_weight=counts)
    assert sfumato.stability(model, table, counts)["stability"].tolist() == [1, 1, 1]
    assert set(sfumato.stability(model, table)["grade"]) == {"unknown"}


def test_whole_survey_weights_are_not_frequencies():
    rng = np.random.default_rng(0)
    noise, weights = rng.normal(size=(120, 6)), rng.integers(900, 1100, 120)
    model = sfumato.FCM(4, m=1.1, n_init=2, random_state=0).fit(noise, sample_weight=weights)
    whole, scaled = (
        sfumato.stability(model, noise, weights / divisor, n_resamples=4) for divisor in (1, 1024)
    )
    pd.testing.assert_frame_equal(whole, scaled)


def test_a_precomputed_kernel_is_resampled_by_rows_and_columns():
    bits, _ = make_bits(60, 80, flipped=0.1)
    kernel = 1.0 * bits @ bits.T
    model = sfumato.KernelFCM(3, kernel="precomputed", random_state=0).fit(kernel)
    assert sfumato.stability(model, kernel)["stability"].tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="square kernel"):
        sfumato.stability(model, kernel[:9])


@pytest.mark.parametrize(("separation", "expected"), [(20, [50] * 4), (0, [50] * 2 + [300] * 4)])
def test_a_large_job_stops_at_the_pilot_sample_only_if_that_is_stable(
    monkeypatch, separation, expected
):
    points = (
        np.random.default_rng(0).normal(size=(600, 8)) + separation * (np.arange(600) % 2)[:, None]
    )
    model, sizes, refit = sfumato.FCM(2, m=1.1, random_state=0).fit(points), [], Resampler.refit

    def counted(resampler, estimator, subsample, *arguments):
        sizes.append(len(subsample.positions))
        return refit(resampler, estimator, subsample, *arguments)

    monkeypatch.setattr(resampling, "_LARGE_JOB_WORK", 1)
    monkeypatch.setattr(Resampler, "refit", counted)
    sfumato.stability(model, points)
    assert sizes == pytest.approx(expected, abs=5)


@pytest.mark.parametrize(("work", "n_refits"), [(2**21, 4), (1, 2)])
def test_only_a_large_job_stops_after_two_refits(monkeypatch, work, n_refits):
    monkeypatch.setattr(resampling, "_LARGE_JOB_WORK", work)
    points = 100.0 * np.tile(np.eye(25), (30, 1)) + np.random.default_rng(0).normal(size=(750, 25))
    result = sfumato.stability(sfumato.FCM(25, m=1.1, n_init=2, random_state=0).fit(points), points)
    assert set(zip(result["grade"], result["resamples"], strict=True)) == {("stable", n_refits)}
