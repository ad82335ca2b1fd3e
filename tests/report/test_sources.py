import json
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import sfumato
from sfumato.analysis.admixture.mixing import looks_mixed
from sfumato.analysis.admixture.sources import stack_bars
from sfumato.analysis.scored import score_table
from sfumato.report import examine, render_html, verdict
from sfumato.report.html.charts import stacked_bar_paths
from sfumato.report.html.page import page_content, render_page

ANCESTRY = np.repeat([0, 1, 0.5], [50, 50, 30])
PLACES = np.repeat(["East", "<West>", "Border"], [50, 50, 30])


def genotypes(ancestry, seed=0):
    rng = np.random.default_rng(seed)
    sources = rng.beta(3, 3, (2, 600))
    return rng.binomial(2, np.column_stack([ancestry, 1 - ancestry]) @ sources)


@pytest.fixture(scope="module")
def table():
    frame = pd.DataFrame(genotypes(ANCESTRY)).add_prefix("rs")
    return pd.concat([pd.DataFrame({"id": np.arange(130) + 1, "place": PLACES}), frame], axis=1)


@pytest.fixture(scope="module")
def model(table):
    return sfumato.Admixture(2, basis="rs*", random_state=0).fit(table)


def test_the_report_speaks_of_proportions_by_the_described_column(model, table):
    findings = examine(model, table)
    facts = json.loads(json.dumps(findings.to_dict()))
    means = {group["label"]: max(group["mean"]) for group in facts["groups"]}
    assert means == pytest.approx(
        {place: max(model.membership_[place == PLACES].mean(0)) for place in PLACES}
    )
    assert facts["mixed_share"] == pytest.approx(30 / 130)
    differences = abs(model.profiles_.diff().iloc[1])
    assert facts["sources"][0]["markers"][0]["column"] == differences.idxmax()
    page = render_html(findings)
    text = re.sub(
        r"<style>.*?</style>|<pre>.*?</pre>|<code>.*?</code>|<[^>]*>", "", page, flags=re.S
    )
    assert not re.search(r"cluster|membership|certain|likeliest", text + str(verdict(findings)))
    assert "&lt;West&gt;" in page and "<West>" not in page
    assert "Lowland" in render_page(page_content(findings), ["Lowland", "Highland"])


def test_labels_come_by_position_or_by_id(model, table):
    def sizes(order_by):
        groups = examine(model, table, order_by=order_by).groupings[0].groups
        return {group.label: group.n_rows for group in groups}

    assert sizes(np.repeat(["a", "b"], [100, 30])) == {"a": 100, "b": 30}
    known = pd.DataFrame({"person": [130, 2, 1, 999], "label": ["x", "y", "y", "z"]})
    assert sizes(known) == {"x": 1, "y": 2, "others": 127}
    for wrong, message in (["a"], "1 labels for 130"), (known[3:], "No row's ID"), ("x", "no such"):
        with pytest.raises(ValueError, match=message):
            sizes(wrong)


def test_an_anonymous_report_pools_rows_and_small_groups(model, table):
    labels = np.repeat(["tiny", "large", "small"], [4, 119, 7])
    groups = examine(model, table, anonymous=True, order_by=labels).groupings[0].groups
    assert [(group.label, len(group.bars)) for group in groups] == [("large", 11), ("others", 1)]


def test_many_rows_make_few_bars_with_the_same_mean():
    proportions = np.random.default_rng(0).dirichlet(np.full(5, 0.3), 100_000)
    (group,) = stack_bars(proportions)
    np.testing.assert_allclose(group.bars.mean(axis=0), proportions.mean(axis=0))
    assert (
        len(group.bars) == 1000
        and sum(len(path) for _, path in stacked_bar_paths(group.bars)) < 30_000
    )
    assert stacked_bar_paths(np.array([[1, 0], [1, 0], [0.25, 0.75]])) == [
        (1, "M0 200v-200h3V200z"),
        (0, "M0 200v-200h2v150h1V200z"),
    ]


def test_plots_carry_groups_and_names(model, table):
    sfumato.name_clusters(model, ["$a_$b", "Highland"])
    try:
        ax = sfumato.plot.proportions(model, table, ax=Figure().subplots())
        ax.figure.draw_without_rendering()
        title = sfumato.plot.markers(model, 1, ax=Figure().subplots()).get_title()
    finally:
        sfumato.name_clusters(model, None)
    assert {label.get_text() for label in ax.get_xticklabels()} == set(PLACES)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0 · $a_$b", title]


def test_the_default_method_says_when_rows_look_mixed():
    mixed, unmixed = genotypes(ANCESTRY), genotypes(ANCESTRY.round())
    model = sfumato.WeightedKernelFCM(2, random_state=0).fit(mixed)
    findings = examine(model, mixed)
    assert findings.to_dict()["looks_mixed"] and "--method admixture" in verdict(findings)[0]
    assert not looks_mixed(score_table(model, unmixed))
    # A third population, with a drift of its own, is no blend of the two.
    rng = np.random.default_rng(1)
    drifted = (unmixed.mean(axis=0) / 2 + rng.normal(0, 0.15, 600)).clip(0, 1)
    three = np.vstack([unmixed, rng.binomial(2, drifted, (40, 600))])
    assert not looks_mixed(score_table(model, three))


def test_missing_calls_do_not_look_mixed_and_hide_no_mixing():
    for ancestry, is_mixed in (ANCESTRY.round(), False), (ANCESTRY, True):
        calls = genotypes(np.tile(ancestry, 3)).astype(float)
        calls[::3][np.random.default_rng(0).random(calls[::3].shape) < 0.4] = np.nan
        model = sfumato.WeightedKernelFCM(2, random_state=0).fit(calls)
        assert looks_mixed(score_table(model, calls)) == is_mixed
