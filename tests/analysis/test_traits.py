import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.analysis import formatting


def described(table, labels, weights=None, **options):
    """The table's clusters are `labels`, by a column that outweighs all others."""
    table = table.assign(group=1e4 * np.asarray(labels) + 0.5)
    starts = table.groupby("group").head(1).sort_values("group")
    model = sfumato.FCM(len(starts), init=starts, scale=None, m=1.1).fit(table)
    assert model.labels_.tolist() == list(labels)
    return sfumato.describe(model, table, weights, **options)


def texts_of(description, cluster):
    return [trait.text for trait in description.traits_of(cluster) if trait.column != "group"]


def test_what_nearly_everyone_has_is_no_trait():
    labels = np.repeat([0, 1], 1000)
    income = pd.Categorical.from_codes(
        np.repeat([0, 1, 2, 0, 1, 2], [10, 500, 490, 130, 430, 440]), ["none", "low", "high"], True
    )
    assert texts_of(described(pd.DataFrame({"income": income}), labels), 0) == []


@pytest.mark.parametrize(("step", "answer"), [(1, "45 or above"), (-1, "45 - 59 or below")])
def test_a_range_of_bands_is_told_by_its_edge(step, answer):
    bands = ["18 - 29", "30 - 44", "45 - 59", "60+"]
    ages = pd.Categorical(np.repeat(bands, 30), bands[::step], ordered=True)
    description = described(pd.DataFrame({"Age": ages}), np.repeat([0, 1], 60))
    assert texts_of(description, 1) == [f"Age = {answer}: 100% vs 50%"]


@pytest.mark.parametrize("dtype", [int, float, "Int64"])
def test_codes_get_shares_and_no_average(dtype):
    party = np.repeat([1, 5, 3, 1, 5], [45, 45, 90, 10, 10])
    rating = np.repeat([4, 5, 1, 2, 3], [45, 45, 40, 40, 30])
    table = pd.DataFrame({"Q30": party, "Q2": rating, "state": party * 11}).astype(dtype)
    description = described(table, np.repeat([0, 1], [90, 110]))
    assert "Q2 = 4 or 5: 100% vs 45%" in texts_of(description, 0)
    assert {"Q30 = 3: 82% vs 45%", "state = 33: 82% vs 45%"} < set(texts_of(description, 1))


def test_a_few_fractions_among_whole_numbers_keep_the_average():
    table = pd.DataFrame({"hours": np.repeat([1, 1.5, 7, 8], 25)})
    description = described(table, np.repeat([0, 1], 50))
    assert texts_of(description, 0) == ["hours, average: 1.25 vs 4.38"]


@pytest.mark.parametrize("scale", [None, 1e-3, 1])
def test_noise_in_small_clusters_is_no_trait(scale):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(list("abcd"), (400, 40))).add_prefix("Q")
    table = table.join(pd.DataFrame(rng.normal(size=(400, 10))).add_prefix("x"))
    weights = scale and scale * rng.lognormal(7, 1, 400).round()  # whole, if people stand for many
    description = described(table, np.arange(400) % 40, weights)
    assert sum(bool(texts_of(description, cluster)) for cluster in range(40)) <= 4


@pytest.mark.parametrize(
    "pattern", ["{} ({})", "{1} Please select all that apply. - {0}", "{1} [{0}]", "Q4 ({1} - {0})"]
)
def test_a_question_is_printed_once_above_its_items(pattern):
    stem, labels = "Which of these do you serve at dinner?", np.repeat([0, 1], 50)
    table = pd.DataFrame({pattern.format(dish, stem): labels == 0 for dish in ("Corn", "Pie")})
    description = described(table, labels)
    assert formatting.name_parts(table.columns[0])[1] == stem
    assert str(description).count("serve at dinner") == 2  # once for each cluster
    assert description.headline(0, 3).count("serve at dinner") == 1
    assert all("dinner" not in text for text in description.traits["text"])


def test_suggestions_are_short_and_distinct_even_without_traits():
    labels = np.repeat([0, 1, 2, 3], [60, 60, 1, 1])
    names = described(pd.DataFrame({"Do you ever gamble?": labels == 0}), labels).suggested_names
    assert names[0].startswith("Gamble") and names[1].startswith("Gamble: no")
    assert len(set(names)) == 4 and max(map(len, names)) <= 44


def ratings(level_spread, preference):
    rng = np.random.default_rng(0)
    likes = np.arange(15) % 3 == rng.integers(3, size=(400, 1))
    cells = 3 + rng.normal(0, level_spread, (400, 1)) + preference * (likes - 1 / 3)
    return pd.DataFrame(np.rint(cells + rng.normal(0, 0.7, cells.shape)).clip(1, 5)).add_prefix("Q")


def style_of(table):
    return sfumato.describe(sfumato.FCM(3, random_state=0).fit(table), table).response_style


def test_elevation_is_told_from_shape():
    by_level, by_profile = ratings(1, 0.3), ratings(0.1, 2)
    scale = pd.CategoricalDtype([1, 2, 3, 4, 5], ordered=True)
    assert style_of(by_level).kind == style_of(by_level.astype(scale)).kind == "ratings"
    assert style_of(by_level > 3).kind == "ticks"
    assert style_of(by_profile) is None and style_of(by_profile > 3) is None


def test_centred_rows_are_described_as_answered_and_get_no_such_advice():
    table = ratings(1, 1.5)
    model = sfumato.FCM(3, center_rows="all", random_state=0).fit(table)
    description = sfumato.describe(model, table)
    means = table["Q0"].groupby(model.labels_).mean()
    assert description.profile("Q0").iloc[0, :3].tolist() == pytest.approx(means.tolist())
    assert description.response_style is None


def test_the_verdict_names_the_option_for_response_style():
    table = ratings(1, 0.3)
    findings = sfumato.report.examine(sfumato.FCM(2, random_state=0).fit(table), table)
    assert "--center-rows (center_rows= in Python)" in sfumato.report.verdict(findings)[0]
    assert findings.to_dict()["response_style"]["share"] > 0.9
    assert "mostly differ in how high people rate</h1>" in sfumato.report.render_html(findings)
