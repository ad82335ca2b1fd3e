import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import sfumato
from sfumato.analysis.resampling.lineage import matching_order
from sfumato.cli.arguments import ESTIMATORS
from sfumato.report import examine, render_html
from sfumato.report.html.charts import alluvial_bars
from sfumato.selection.choice import Choice

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = sfumato.FCM(n_init=3, random_state=0)


@pytest.fixture(scope="module")
def planted():
    return sfumato.datasets.make_categorical(300, 16, 3, fidelity=0.7)


@pytest.fixture(scope="module")
def nested():
    """Three blobs, of which the last two lie close together and differ in one column."""
    centres = np.repeat([[0, 0, 0], [30, 30, 0], [30, 30, 12]], [100, 120, 80], axis=0)
    points = centres + np.random.default_rng(0).normal(size=centres.shape)
    return pd.DataFrame(points, columns=["a", "b", "<i>c</i>"])


def test_the_planted_number_is_chosen_and_fits_held_out_rows_best(planted):
    comparison = sfumato.compare(planted.frame(), range(2, 5))
    summary = comparison.summary
    assert list(summary.index) == list(comparison.models) == [2, 3, 4]
    assert comparison.chosen == summary["held_out"].idxmax() == 3
    assert summary["grade"][[3, 4]].tolist() == ["stable", "unstable"]
    assert summary["smallest"][3] == np.bincount(comparison.models[3].labels_).min() / 300
    assert "bic" not in summary


def test_held_out_fit_is_what_latent_classes_gain_on_new_rows():
    table = sfumato.datasets.make_categorical(4000, 8, 3, fidelity=0.6).frame()
    model = sfumato.LatentClass(n_init=2, random_state=0)
    comparison = sfumato.compare(table[:2000], [1, 3], model)
    one, three = (fitted.score(table[2000:]) / 2000 for fitted in comparison.models.values())
    assert comparison.summary["held_out"].tolist() == pytest.approx([0, three - one], abs=0.1)
    assert comparison.summary["bic"][3] == comparison.models[3].bic_


@pytest.mark.parametrize("name", ESTIMATORS.values())
def test_each_model_equals_a_separate_fit_renumbered_to_match_the_coarser(name, nested):
    model = getattr(sfumato, name)(n_init=2, random_state=0)
    coarse, fine = sfumato.compare(nested, [2, 3], model).models.values()
    shared = pd.crosstab(coarse.labels_, fine.labels_).to_numpy()
    assert np.trace(shared) == shared[[0, 1], matching_order(shared)[:2]].sum()
    alone = clone(model).set_params(n_clusters=3).fit(nested)
    order = pd.crosstab(fine.labels_, alone.labels_).to_numpy().argmax(axis=1)
    for attribute in "membership_", "cluster_typicality_", "hesitation_", "class_shares_":
        if hasattr(alone, attribute):
            expected = getattr(alone, attribute)[..., order]
            np.testing.assert_allclose(getattr(fine, attribute), expected, atol=1e-4)
    np.testing.assert_allclose(fine.predict_proba(nested), fine.membership_, atol=1e-4)
    np.testing.assert_allclose(fine.cluster_centers_, alone.cluster_centers_.iloc[order], atol=1e-3)


def test_an_unstable_solution_is_passed_over(planted, monkeypatch):
    choice = Choice(5, {3: 0.1, 5: 0.9}, "groups")
    monkeypatch.setattr(
        "sfumato.analysis.resampling.compare.choose_n_clusters_in", lambda *_: choice
    )
    comparison = sfumato.compare(planted.frame(), [3, 5], QUICK)
    assert (comparison.chosen, comparison.summary["grade"][5]) == (3, "unstable")


def test_noise_gets_one_cluster_or_a_note_that_one_was_not_compared():
    noise = sfumato.datasets.make_categorical(300, 10, fidelity=0).frame()
    assert sfumato.compare(noise, [1, 2], QUICK).chosen == 1
    comparison = sfumato.compare(noise, [2, 3], QUICK)
    assert "The automatic choice, 1, was not" in sfumato.html_report(comparison, noise)


def test_sizes_are_weighted(nested):
    weights = np.repeat([2.5, 1, 0.5], [100, 120, 80])
    summary = sfumato.compare(nested, [3], QUICK, weights).summary
    assert summary.loc[3, ["smallest", "largest"]].tolist() == pytest.approx([40 / 410, 250 / 410])


def test_dask_sparse_and_precomputed_input(nested):
    frames = pytest.importorskip("dask.dataframe")
    lazy = sfumato.compare(frames.from_pandas(nested, 3), [2, 3], QUICK)
    local = sfumato.compare(nested, [2, 3], QUICK)
    pd.testing.assert_frame_equal(lazy.summary, local.summary, atol=0.02)
    kernel = sfumato.KernelFCM(kernel="precomputed", random_state=0)
    comparison = sfumato.compare(nested.to_numpy() @ nested.to_numpy().T, [2, 3], kernel)
    assert comparison.summary["grade"].tolist() == ["stable", "stable"]
    assert "From 2 to 3 clusters" in sfumato.html_report(comparison, nested)
    counts, _ = sfumato.datasets.make_counts(600, 1000, 3, topical=0.7)
    assert sfumato.compare(counts, [2, 3, 4], QUICK).summary["held_out"].idxmax() == 3


def test_the_report_names_what_distinguishes_a_new_cluster(nested):
    findings = examine(sfumato.compare(nested, [2, 3], QUICK), nested)
    ((split,),) = (step.splits for step in findings.lineage.steps)
    assert (split.new, split.share, split.sources[0]) == (2, pytest.approx(80 / 300), (0, 1))
    assert split.traits[0].column == "<i>c</i>"
    assert split.traits[0].by_cluster == pytest.approx([12, 0], abs=0.4)
    assert [len(bar.ribbons) for bar in alluvial_bars(findings.lineage)] == [0, 3]
    page = render_html(findings)
    assert "&lt;i&gt;c&lt;/i&gt;" in page
    assert "<i>c</i>" not in page


def test_the_automatic_report_shows_a_coarser_and_a_finer_solution(planted):
    table = planted.frame()
    model = sfumato.FCM("auto", random_state=0).fit(table)
    assert len(examine(model, table).lineage.solutions) == 2  # no finer one came close
    model.k_scores_ = {2: 0.9, 3: 1.0, 4: 0.9}
    lineage = examine(model, table).lineage
    coarse, chosen, fine = (solution.numbers.tolist() for solution in lineage.solutions)
    assert chosen == [0, 1, 2]
    assert set(coarse) < set(chosen) < set(fine)
    assert examine(sfumato.FCM(3, random_state=0).fit(table), table).lineage is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((4,), "such as range"),
        (([0, 2],), "from 1 up"),
        ((range(2, 10**12),), "At most 30"),
        (([2, 400],), "distinct rows"),
        (([2, 3], "fcm"), "Give a clusterer"),
        (([2, 3], sfumato.FCM(init=np.eye(3))), "Leave init unset"),
    ],
)
def test_bad_arguments(nested, arguments, message):
    with pytest.raises(ValueError, match=message):
        sfumato.compare(nested, *arguments)
