"""The tests behind crosstabs and tracking, against scipy.stats and sums written out plainly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sfumato.analysis.significance import Moments, compare_means, compare_shares, holm, is_small

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def moments_of(*groups):
    """Each group is its values and their weights."""
    sums = [[[np.sum(x**a * w**b) for x, w in groups] for b in range(3)] for a in range(3)]
    return Moments(np.array(sums, float))


def p_of_counts(hits, n, other_hits, m):
    return compare_shares(*np.array([[hits / n], [n], [other_hits / m], [m]], float))[0]


@pytest.mark.parametrize("counts", [(30, 100, 90, 200), (12, 40, 8, 120), (140, 160, 28, 40)])
def test_shares_get_the_chi_squared_test_from_five_expected_in_each_cell(counts):
    hits, n, other_hits, m = counts
    expected = stats.chi2_contingency([[hits, n - hits], [other_hits, m - other_hits]], False)
    assert expected.expected_freq.min() >= 5
    assert p_of_counts(*counts) == pytest.approx(expected.pvalue)


@pytest.mark.parametrize(
    "counts", [(9, 40, 10, 120), (0, 35, 12, 90), (110, 120, 31, 40), (2, 50, 2, 50)]
)
def test_a_thin_cell_gets_twice_the_smaller_tail_of_fishers_test(counts):
    hits, n, other_hits, m = counts
    table = [[hits, n - hits], [other_hits, m - other_hits]]
    tail = min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
    assert p_of_counts(*counts) == pytest.approx(min(2 * tail, 1))


def test_the_exact_test_agrees_with_scipy_at_any_sizes():
    rng = np.random.default_rng(0)
    n, m = rng.integers(1, 10 ** rng.integers(1, 6, (2, 3000)))
    rate = rng.choice([0.0001, 0.01, 0.3, 0.99], 3000)
    hits, others = rng.binomial(n, np.minimum(rate * 3, 1)), rng.binomial(m, rate)
    pooled = (hits + others) / (n + m)
    is_thin = np.minimum(pooled, 1 - pooled) * np.minimum(n, m) < 5
    tails = stats.hypergeom.cdf([hits, others], n + m, hits + others, [n, m]).min(axis=0)
    p = compare_shares(hits / n, n * 1.0, others / m, m * 1.0)
    assert_allclose(p[is_thin], np.fmin(2 * tails, 1)[is_thin], rtol=1e-6, atol=1e-30)


def test_shares_of_none_or_all_do_not_differ():
    assert p_of_counts(0, 50, 0, 80) == p_of_counts(50, 50, 80, 80) == 1


@pytest.mark.parametrize("deviations", [(1, 3), (3, 1), (0, 2)])
def test_means_get_the_larger_p_of_welch_and_student(deviations):
    groups = 5.0, deviations[0], 6, 6.5, deviations[1], 14
    expected = max(stats.ttest_ind_from_stats(*groups, equal).pvalue for equal in (True, False))
    assert compare_means(*np.array(groups)[:, None])[0] == pytest.approx(expected)


def test_constant_groups_differ_unless_only_by_rounding():
    means, others = np.array([0.3, 0.3, 1e-12]), np.array([0.1 + 0.2, 0.4, 2e-12])
    zero, n = np.zeros(3), np.full(3, 40.0)
    assert_array_equal(compare_means(means, zero, n, others, zero, n), [1, 0, 0])


def test_holm_steps_down_over_the_tests_that_were_made():
    p = np.array([[0.04, np.nan, 0.01], [0.011, 0.6, 0.7]])
    assert_allclose(holm(p), [[0.12, np.nan, 0.05], [0.05, 1, 1]])


def test_weighted_moments_rest_on_kishs_effective_size():
    rng = np.random.default_rng(0)
    x, w = rng.normal(3, 2, 12), rng.uniform(0.2, 3, 12)
    moments = moments_of((x, w))
    assert_allclose([moments.rows, moments.weight], [[12], [w.sum()]])
    assert_allclose(moments.effective, w.sum() ** 2 / (w**2).sum())
    assert_allclose(moments.mean, np.average(x, weights=w))
    assert_allclose(moments.deviation, np.sqrt(np.cov(x, aweights=w)))


def test_one_row_has_no_deviation_and_equal_rows_have_exactly_none():
    alone = [(np.array([2.0]), np.array([w])) for w in np.linspace(0.1, 3, 30)]
    assert np.isnan(moments_of(*alone).deviation).all()
    equal = [(np.full(7, x), np.linspace(0.3, 2, 7)) for x in np.linspace(0.1, 1e4, 30)]
    assert not moments_of(*equal).deviation.any()


@pytest.mark.parametrize("power", [1, -1], ids=["heavy rows are far", "heavy rows are usual"])
def test_the_design_effect_shrinks_the_bases_and_never_enlarges_them(power):
    rng = np.random.default_rng(0)
    groups = [(x, (1 + abs(x - 4)) ** power) for x in rng.normal(4, 1, (2, 50))]
    squares = [((x - np.average(x, weights=w)) ** 2, w) for x, w in groups]
    linearised = sum(square @ w**2 for square, w in squares)
    by_kish = sum(np.average(square, weights=w) * (w**2).sum() for square, w in squares)
    assert (linearised > by_kish) == (power == 1)
    moments = moments_of(*groups)
    assert_allclose(moments.tested_base, moments.effective / max(linearised / by_kish, 1))


def test_a_base_is_small_below_thirty_but_not_by_rounding():
    assert is_small(np.array([29.9, 30 - 1e-13, 30, 30.5])).tolist() == [True, False, False, False]
