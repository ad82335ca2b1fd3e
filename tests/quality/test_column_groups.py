"""Columns that determine each other count as one question."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score as ari

from benchmarks.structure import verdict_on
from sfumato import WeightedKernelFCM

ROWS = 500
DERIVED = {
    "flag": lambda table: np.where(table.a > 0.8, "yes", "no"),
    "band": lambda table: pd.cut(table.b, [-9, -1, 0, 1, 9], labels=list("wxyz")).astype(str),
    "other unit": lambda table: (2.54 * table.c).round(2),
    "total": lambda table: table.a + table.b + table.c,
    "region": lambda table: table.shop.map(dict(zip("pqrstu", "NNSSWW", strict=True))),
    "none of these": lambda table: 1 - table[["x", "y", "z"]].max(axis=1),
}


@pytest.fixture(scope="module")
def noise():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROWS, 4)), columns=list("abcd"))
    table[list("xyz")] = (rng.random((ROWS, 3)) < 0.3).astype(int)
    return table.assign(shop=rng.choice(list("pqrstu"), ROWS))


@pytest.mark.parametrize("name", DERIVED)
def test_a_derived_column_is_no_structure(noise, name):
    assert verdict_on(noise.assign(derived=DERIVED[name])) == "none"


def test_derived_columns_and_dummies_do_not_outvote_groups(noise):
    rng = np.random.default_rng(1)
    groups = rng.integers(3, size=ROWS)
    table = pd.DataFrame(rng.normal(0, 2, (3, 6))[groups] + rng.normal(size=(ROWS, 6)))
    table = table.add_prefix("m").assign(shop=noise.shop, region=DERIVED["region"](noise))
    table["zone"], table["till"] = table.region == "N", table.shop.str.upper()
    model = WeightedKernelFCM(random_state=0).fit(table)
    assert model.n_clusters_ == 3 and ari(groups, model.labels_) > 0.95
    assert not model.feature_weights_[-3:].any()


def test_columns_that_only_correlate_keep_their_weight():
    rng = np.random.default_rng(0)
    leaning = 2 * rng.integers(2, size=(ROWS, 1)) + rng.normal(size=(ROWS, 1))
    ratings = np.clip(np.round(3 + leaning + rng.normal(0, 0.6, (ROWS, 6))), 1, 7)
    assert WeightedKernelFCM(2, random_state=0).fit(ratings).feature_weights_.min() > 0
