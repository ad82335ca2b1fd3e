"""Logs, tables of answer patterns and distance matrices, through the commands."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import sfumato
from sfumato.columns.logs.repeats import repeated_id
from sfumato.columns.pipeline import learn_table, open_table

ORDERS, _ = sfumato.datasets.make_orders(60)
PATTERNS = pd.DataFrame(itertools.product(["no", "yes"], repeat=4), columns=list("abcd"))
COUNTS = [90, 14, 12, 3, 15, 2, 4, 11, 13, 3, 2, 16, 1, 12, 17, 70]


def encoded(table):
    return learn_table(open_table(table), sfumato.WeightedKernelFCM().column_options())


@pytest.mark.slow
def test_the_verdict_on_a_log_starts_with_its_id(run):
    ORDERS.to_csv("orders.csv", index=False)
    first = run("fit", "orders.csv", "-k", 2, "--json").json["verdict"][0]
    assert first.startswith("The ID 'customer' repeats") and "--per" in first


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ({"line_id": 1, "user_id": 5}, "user_id"),
        ({"order_id": 3}, "order_id"),
        ({"id": 1, "visit_id": 3}, None),
        ({"patient_id": 1, "doctor_id": 5}, None),
        ({"school_id": 10}, None),
    ],
)
def test_which_repeated_ids_make_a_log(ids, expected):
    table = pd.DataFrame({name: 1000 + np.arange(300) // n for name, n in ids.items()})
    assert repeated_id(encoded(table.assign(x=np.sin(table.index)))) == expected


@pytest.mark.parametrize("name", ["freq", "n"])
def test_the_count_of_each_pattern_is_a_likely_weight(run, name):
    PATTERNS.assign(**{name: COUNTS}).to_csv("patterns.csv", index=False)
    assert f"--weight {name}" in run("fit", "patterns.csv", "-k", 2, "--no-report").out


def test_a_frequency_among_repeated_patterns_is_an_answer():
    table = pd.concat([PATTERNS, PATTERNS]).assign(frequency=COUNTS + COUNTS[::-1])
    assert encoded(table).columns.left_out() == {}


@pytest.mark.slow
@pytest.mark.parametrize("names", [[f"s{row}" for row in range(40)], range(40), None])
def test_a_file_of_distances_is_fitted_and_scored(run, names):
    points = np.random.default_rng(0).normal(size=(40, 3)) + 6 * (np.arange(40) % 2)[:, None]
    matrix = pd.DataFrame(10 * cdist(points, points), names, names).round().astype(int)
    labelled = {"header": names is not None, "index": names is not None}
    matrix.to_csv("all.csv", **labelled)
    matrix[:3].to_csv("new.csv", **labelled)
    assert "--set kernel=distances" in run("fit", "all.csv").err
    assert run("fit", "all.csv", "-k", 2, "--set", "kernel=distances", "-o", "out").code == 0
    assert run("predict", "out", "new.csv", "-o", "scored.csv").code == 0
    fitted = pd.read_csv("out/memberships.csv")
    assert fitted["cluster"].tolist() in ([0, 1] * 20, [1, 0] * 20)
    pd.testing.assert_frame_equal(pd.read_csv("scored.csv"), fitted[:3], atol=1e-5)
