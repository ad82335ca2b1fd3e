"""Given the same kinds and roles, results do not depend on the order or the names of the columns,
nor on the file's format."""

import io

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from sfumato import FCM, Admixture, LatentClass, WeightedKernelFCM, read_table

pytestmark = pytest.mark.slow

N_ROWS, N_CLUSTERS = 150, 3
SCALE = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
LEVELS = ["oak", "dark, elm", 'a "fir"', "épicéa"]

# The most by which a membership may differ. Reordered columns change the rounding of sums, and
# with it the iteration at which a fit stops. Names and formats change no arithmetic.
REORDERING_TOLERANCE, TOLERANCE = 1e-3, 1e-9

METHODS = [WeightedKernelFCM, LatentClass, Admixture, FCM]
methods = pytest.mark.parametrize("method", METHODS)
seeds = st.integers(0, 2**32 - 1)


def seeded(n_examples):
    return settings(max_examples=n_examples, derandomize=True, database=None, deadline=None)


def clustered_table(seed):
    """Clear clusters in categories, agreement scales and numbers, with 3% of the cells missing."""
    rng = np.random.default_rng(seed)
    cluster = np.arange(N_ROWS) % N_CLUSTERS

    def answers(levels):
        typical = rng.permutation(len(levels))[cluster]
        codes = np.where(rng.random(N_ROWS) < 0.8, typical, rng.integers(len(levels), size=N_ROWS))
        return np.array(levels, object)[codes]

    def numbers():
        return (20 + 3 * rng.permutation(N_CLUSTERS)[cluster] + rng.normal(size=N_ROWS)).round(2)

    columns = {f"tree_{letter}": answers(LEVELS) for letter in "abcd"}
    columns |= {f"view_{letter}": answers(SCALE) for letter in "abc"}
    columns |= {f"size_{letter}": numbers() for letter in "ab"}
    table = pd.DataFrame(columns)
    return table.mask(rng.random(table.shape) < 0.03)


def read_as_csv(table):
    return read_table(io.StringIO(table.to_csv(index=False)))


def memberships(method, table):
    model = method(N_CLUSTERS, random_state=0).fit(table)
    assert not model.ignored_columns_
    return model.membership_


def assert_same_memberships(actual, expected, tolerance):
    """Up to the numbering of the clusters."""
    assert expected.max(axis=1).mean() > 0.6, "uniform memberships would agree trivially"
    _, order = linear_sum_assignment(expected.T @ actual, maximize=True)
    np.testing.assert_allclose(actual[:, order], expected, rtol=0, atol=tolerance)


@methods
@seeded(4)
@given(seeds, st.data())
def test_the_order_of_columns_does_not_matter(method, seed, data):
    table = clustered_table(seed)
    reordered = table[data.draw(st.permutations(list(table.columns[::-1])))]
    expected = memberships(method, read_as_csv(table))
    actual = memberships(method, read_as_csv(reordered))
    assert_same_memberships(actual, expected, REORDERING_TOLERANCE)


# No rule knows a word that is made of these letters.
names = st.text("jkqxzéж京", min_size=2, max_size=6)


@methods
@seeded(3)
@given(seeds, st.lists(names, min_size=9, max_size=9, unique=True))
def test_the_names_of_columns_do_not_matter(method, seed, new_names):
    table = clustered_table(seed)
    expected = memberships(method, read_as_csv(table))
    actual = memberships(method, read_as_csv(table.set_axis(new_names, axis=1)))
    assert_same_memberships(actual, expected, TOLERANCE)


def labelled_codes(table):
    """The table as SPSS and Stata hold it: numeric codes, and each column's value labels."""
    levels = {name: LEVELS for name in table if name.startswith("tree")}
    levels |= {name: SCALE for name in table if name.startswith("view")}
    labels = {name: dict(enumerate(column, 1)) for name, column in levels.items()}
    codes = {
        name: table[name].map({label: code for code, label in labels[name].items()})
        for name in labels
    }
    return table.assign(**codes), labels


def saved_in_every_format(table, folder):
    codes, labels = labelled_codes(table)
    table.to_csv(folder / "table.tsv", sep="\t", index=False)
    table.to_csv(folder / "table.csv.gz", sep=";", decimal=",", index=False)
    table.to_excel(folder / "table.xlsx", index=False)
    table.to_parquet(folder / "table.parquet")
    pyreadstat.write_sav(codes, folder / "table.sav", variable_value_labels=labels)
    pyreadstat.write_dta(codes, folder / "table.dta", variable_value_labels=labels)
    return sorted(folder.iterdir())


@seeded(2)
@given(seeds)
def test_the_format_of_the_file_does_not_matter(tmp_path_factory, seed):
    table = clustered_table(seed)
    from_csv = read_as_csv(table)
    others = list(map(read_table, saved_in_every_format(table, tmp_path_factory.mktemp("formats"))))
    for method in METHODS:
        expected = memberships(method, from_csv)
        for other in others:
            assert_same_memberships(memberships(method, other), expected, TOLERANCE)
