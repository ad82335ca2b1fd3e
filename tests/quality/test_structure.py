"""The verdict: distinct groups, a continuum, or no structure."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import make_blobs

import sfumato
from benchmarks.planted import shuffled
from benchmarks.structure import FAMILIES, cloud, verdict_for, verdict_on
from sfumato import NoStructureWarning, WeightedKernelFCM
from sfumato.datasets import make_categorical, make_counts, make_survey
from sfumato.report import examine, render_html, verdict
from sfumato.report.verdicts import answers, headline
from sfumato.selection.structure_test.monte_carlo import SIGNIFICANCE_LEVEL, monte_carlo_p_value

CLUSTERERS = "FCM PFCM IntuitionisticFCM FuzzyKModes LatentClass GustafsonKessel KernelFCM IKFCM"


@pytest.fixture(scope="module")
def noise():
    return pd.DataFrame(np.random.default_rng(0).integers(1, 6, (200, 8))).add_prefix("Q")


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_each_family_gets_its_verdict(family):
    assert verdict_for(family, 1) == FAMILIES[family]


def unstructured_tables():
    rng = np.random.default_rng(0)
    yield shuffled(make_survey()[0], 0)
    yield shuffled(make_categorical(300, 100, 3, missing=0.2).frame(), 0)
    yield pd.DataFrame(rng.integers(300, size=(3000, 3)).astype(str))
    yield csr_array(rng.permuted(make_counts(400, 500, topical=0.6)[0].toarray(), axis=0))
    yield rng.lognormal(size=(1000, 6)) * (rng.random((1000, 6)) < 0.5)
    step = rng.choice([1, 5], (2000, 4))  # people round their weight to fives
    yield np.round(rng.normal(70, 15, step.shape) / step) * step
    step = rng.choice([1, 5, 10], (2000, 4))
    yield np.round(rng.normal(40, 6, step.shape) / step) * step
    yield csr_array(rng.poisson(rng.lognormal(0, 0.6, (500, 1)) * rng.lognormal(-1.5, 1.5, 600)))
    dummies = pd.get_dummies(pd.DataFrame(rng.integers(4, size=(600, 5))).astype(str))
    yield dummies
    yield csr_array(dummies.to_numpy(float))
    answers = pd.DataFrame(rng.choice(list("abcd"), (600, 12)))
    answers.iloc[:200, 3:] = None
    yield answers
    ranks = rng.random((600, 5)).argsort(axis=1).astype(float)
    ranks[:100] = np.nan
    yield np.hstack([ranks, rng.normal(size=(600, 3))])


@pytest.mark.parametrize("table", list(unstructured_tables()))
def test_independent_columns_have_no_structure(table):
    assert verdict_on(table) == "none"


def test_topics_are_groups_though_one_is_short_and_the_other_long():
    rng, words = np.random.default_rng(0), 1 / np.arange(1, 501)
    topics = np.array([words, words + rng.permutation(words)]) / words.sum()
    topic = rng.integers(2, size=400)
    lengths = rng.lognormal(3 + 1.5 * topic, 0.3)
    assert verdict_on(csr_array(rng.poisson(lengths[:, None] * topics[topic]))) == "groups"


def test_classes_are_still_groups_in_ranks_and_shares():
    rng = np.random.default_rng(0)
    appeal = np.array([np.arange(1, 9), np.roll(np.arange(1, 9), 3)])[rng.integers(2, size=600)]
    parts = rng.gamma(2 * appeal)
    assert verdict_on(parts.argsort(axis=1).argsort(axis=1)) == "groups"
    assert verdict_on(parts / parts.sum(axis=1, keepdims=True)) == "groups"


def test_a_few_linked_markers_make_no_structure():
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, rng.uniform(0.1, 0.9, 12_000), (110, 12_000))
    assert verdict_on(np.hstack([calls, calls[:, :1000]]).astype(np.int8)) == "none"


@pytest.mark.parametrize("max_weight", [3, 20, 1000, 2.5])
def test_weights_make_no_structure(noise, max_weight):
    weights = np.random.default_rng(0).uniform(1, max_weight + 1, len(noise))
    assert verdict_on(noise, weights if max_weight % 1 else weights.astype(int)) == "none"


def test_counted_answer_patterns_keep_their_structure():
    rng = np.random.default_rng(0)
    rows = rng.random((50_000, 6)) < 0.1 + 0.8 * rng.integers(2, size=(50_000, 1))
    patterns, counts = np.unique(rows.astype(int), axis=0, return_counts=True)
    assert verdict_on(patterns, counts) == "groups"


@pytest.mark.parametrize(
    ("n_rows", "centres"),
    [
        (500, [[0, 0], [5, 0], [10, 0]]),
        (500, [[x, y] for x in (0, 5, 10) for y in (0, 5, 10)]),
        (20, [[0, 0], [30, 30]]),
    ],
)
def test_blobs_that_shuffling_or_their_margins_would_hide_are_groups(n_rows, centres):
    assert verdict_on(make_blobs(n_rows, centers=centres, random_state=0)[0]) == "groups"


@pytest.mark.parametrize("name", [*CLUSTERERS.split(), "NJWSpectral", "WeightedKernelFCM"])
def test_noise_gets_one_cluster_that_works(name, noise, tmp_path):
    with pytest.warns(NoStructureWarning, match="one cluster"):
        model = getattr(sfumato, name)("auto", random_state=0).fit(noise)
    sfumato.save(model, tmp_path / "model.npz")
    model = sfumato.load(tmp_path / "model.npz")
    assert (model.n_clusters_, model.structure_, model.has_structure_) == (1, "none", False)
    assert np.allclose(model.predict_proba(noise), 1)
    assert sfumato.describe(model, noise).sizes["rows"].tolist() == [len(noise)]
    assert "No clusters were found" in render_html(examine(model, noise))


def test_a_given_number_is_kept_and_the_report_still_warns(noise):
    findings = examine(WeightedKernelFCM(3, random_state=0).fit(noise), noise)
    assert (findings.n_clusters, findings.to_dict()["structure"]) == (3, "none")
    assert verdict(findings)[0].startswith("No structure was found")


def test_the_verdict_follows_the_stability_grades():
    table = cloud(300, np.random.default_rng(1))
    findings = examine(WeightedKernelFCM(2, random_state=0).fit(table), table)

    def judged(structure, grades):
        choice = findings.choice._replace(structure=structure)
        return replace(findings, choice=choice, stability=findings.stability.assign(grade=grades))

    assert answers(judged("groups", "stable"))[0].tone == "good"
    for grades in "unstable", "fair", ["stable", "unstable"]:
        assert answers(judged("groups", grades))[0].tone == "mixed"
        assert "repeatable" not in verdict(judged("continuum", grades))[0]
    assert "repeatable slices" in verdict(judged("continuum", "stable"))[0]
    assert headline(judged("continuum", "stable")) == "2 slices of a continuum, both stable"
    assert "can repeat" in verdict(judged("none", "stable"))[0]


def test_rows_that_were_measured_three_times_are_no_groups():
    rng = np.random.default_rng(0)
    assert verdict_on(rng.normal(np.tile(rng.normal(size=(300, 4)), (3, 1)), 0.02)) == "none"


def test_short_texts_on_many_topics_have_structure():
    """Each has one word for its topic, one that goes with that word, and four common ones."""
    rng, common = np.random.default_rng(0), 1 / np.arange(8, 508)
    topics = rng.integers(20, size=1200)
    partners = rng.integers(500, size=(20, 15))[topics, rng.integers(15, size=1200)]
    words = np.column_stack(
        [500 + topics, partners, rng.choice(500, (1200, 4), p=common / common.sum())]
    )
    assert verdict_on(csr_array(np.eye(520)[words].sum(axis=1))) != "none"


def test_monte_carlo_p_values_keep_their_level_and_stop_early_on_a_clear_case():
    rng, drawn = np.random.default_rng(0), []

    def draw(count):
        drawn.append(count)
        return rng.normal(size=(count, 3))

    assert monte_carlo_p_value(np.array([0, 50, 0]), draw) < SIGNIFICANCE_LEVEL
    assert len(drawn) == 1
    p_values = np.array([monte_carlo_p_value(rng.normal(size=3), draw) for _ in range(2000)])
    assert np.mean(p_values < SIGNIFICANCE_LEVEL) < 1.5 * SIGNIFICANCE_LEVEL
