"""Which differences `describe` tells, and their strengths against the effect sizes by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import sfumato


def traits(columns, sizes):
    """The first cluster's traits, by column. The clusters are consecutive runs of rows."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    table = pd.DataFrame(columns).assign(group=1e4 * labels + 0.5)
    starts = table.groupby("group").head(1)
    model = sfumato.FCM(len(sizes), init=starts, scale=None, m=1.1).fit(table)
    found = sfumato.describe(model, table).traits
    return found[(found.cluster == 0) & (found.column != "group")].set_index("column")


def ticks(shares, sizes):
    return np.concatenate([np.arange(n) < round(s * n) for s, n in zip(shares, sizes, strict=True)])


def effect(own, everyone):
    cohens_h = 2 * abs(np.arcsin(np.sqrt(own)) - np.arcsin(np.sqrt(everyone)))
    return min(cohens_h, abs(own - everyone) / np.sqrt(everyone * (1 - everyone)))


def error(n, total):
    """Of a sample's mean, drawn without replacement, in standard deviations."""
    return np.sqrt((1 - n / total) / n)


@pytest.mark.parametrize("shares", [(0.95, 0.45), (0.5, 0.1), (0.05, 0.55)])
def test_a_share_is_as_strong_as_its_effect_size_less_one_standard_error(shares):
    found = traits({"x": 1 * ticks(shares, [100, 300])}, [100, 300])
    expected = effect(shares[0], np.average(shares, weights=[1, 3])) - error(100, 400)
    assert found.strength["x"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("second", "discount"), [(-1, 1), (1, 0.75), (2, 0.5), (3, 0.5)])
def test_a_mean_counts_less_as_another_cluster_comes_close(second, discount, sign):
    noise = np.tile([-0.37, 0.37], 150)
    x = sign * np.repeat([2, second, -2 - second], 100) + noise
    expected = (2 / x.std() - error(100, 300)) * discount
    assert traits({"x": x}, [100] * 3).strength["x"] == pytest.approx(expected, rel=1e-5)


def test_a_column_counts_by_the_share_of_the_cluster_that_answered():
    x = np.repeat([1.0, -1.0], 200) + np.tile([-0.37, 0.37], 200)
    x[:50] = np.nan
    shift = (1 - np.nanmean(x)) / np.nanstd(x)
    expected = (shift - error(150, 350)) * 0.75
    assert traits({"x": x}, [200, 200]).strength["x"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("others", "lacked"), [(list("abcdefgh"), "z"), ([1, 2, 3, 4, 6, 7, 8, 9], 5)]
)
def test_lacking_a_level_or_a_code_counts_less_than_having_one(others, lacked):
    x = np.tile(others, 50)
    x[200:360] = lacked
    found = traits({"x": x}, [200, 200])
    assert (found.in_cluster["x"], found.overall["x"]) == pytest.approx((0, 0.4))
    assert found.strength["x"] == pytest.approx(0.6 * (effect(0, 0.4) - error(200, 400)), rel=1e-5)


@pytest.mark.parametrize("low", [380, 100])
def test_a_range_counts_less_the_more_of_everyone_it_takes_in(low):
    high, levels = (400 - low) // 2, ["never", "seldom", "often", "always"]
    counts = [5, 5, 95, 95, 100 + low // 2, 100 + low // 2, high, high]
    x = pd.Categorical.from_codes(np.repeat([0, 1, 2, 3] * 2, counts), levels, True)
    overall = (190 + 2 * high) / 800
    found = traits({"x": x}, [200, 600])
    assert (found.relation["x"], found.level["x"]) == ("at least", "often")
    expected = (effect(0.95, overall) - error(200, 800)) * 0.9 * min(1.4 - overall, 1)
    assert found.strength["x"] == pytest.approx(expected, rel=1e-5)


def test_slight_differences_are_not_told_however_many_rows_show_them():
    sizes, noise = [2000, 2000], np.tile([-1.01, 1.01], 2000)
    shares = {
        "9 points": (0.59, 0.41),
        "10 points": (0.6, 0.4),
        "nearly all have it": (0.99, 0.75),
        "nearly all lack it": (0.01, 0.25),
        "lacks what nearly all have": (0.75, 0.99),
        "has what nearly all lack": (0.25, 0.01),
    }
    columns = {name: 1 * ticks(own, sizes) for name, own in shares.items()}
    columns |= {f"{d} deviations": noise + np.repeat([d, -d], sizes) for d in (0.18, 0.23)}
    assert set(traits(columns, sizes).index) == {
        "10 points",
        "lacks what nearly all have",
        "has what nearly all lack",
        "0.23 deviations",
    }


@pytest.mark.parametrize(("ratio", "is_told"), [(0.98, False), (1.02, True)])
@pytest.mark.parametrize("n_others", [0, 18])
def test_a_mean_must_pass_a_two_sided_test_with_bonferronis_correction(n_others, ratio, is_told):
    noise = np.tile([-1.01, 1.01], 40)
    shift = ratio * stats.norm.isf(0.025 / (n_others + 2)) * error(40, 80)
    x = noise * np.sqrt(1 - shift**2) + 1.01 * np.repeat([shift, -shift], 40)
    others = {f"other {n}": (n + 1) * noise + 0.123 for n in range(n_others)}
    assert ("x" in traits({"x": x} | others, [40, 40]).index) == is_told


def test_a_share_that_chance_explains_is_not_told():
    for n, told in (10, []), (200, ["x"]):
        assert list(traits({"x": 1 * ticks((0.7, 0.3), [n, n])}, [n, n]).index) == told


def test_terms_are_told_only_where_they_are_commoner():
    labels = np.arange(200) % 2
    counts = sparse.csr_array(
        np.eye(8)[4 * labels + np.arange(200) // 2 % 4] + np.eye(8)[4 * labels]
    )
    model = sfumato.FCM(2, m=1.1, random_state=0).fit(counts)
    found = sfumato.describe(model, counts).traits
    assert set(found.cluster) == {0, 1} and (found.in_cluster > found.overall).all()
