"""A few wild numbers move no scale, and their rows are unusual."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import sfumato

RNG = np.random.default_rng(0)
OLD, RICH = RNG.integers(2, size=(2, 400))
TABLE = pd.DataFrame(
    {
        "age": RNG.normal(28 + 35 * OLD, 4).round(),
        "spend": RNG.normal(100 + 60 * RICH, 8),
        "rating": RNG.integers(1, 6, 400).astype(float),
    }
)


def with_cells(**cells):
    table = TABLE.copy()
    for name, values in cells.items():
        table.loc[: len(values) - 1, name] = values
    return table


@pytest.mark.parametrize("value", [999, 1e12, -1e300])
def test_the_clusters_stay_and_the_row_is_unusual(tmp_path, value):
    table = with_cells(age=[value]).drop(columns="rating")
    model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    assert adjusted_rand_score((2 * OLD + RICH)[1:], model.labels_[1:]) == 1
    assert model.score_samples(table).argmin() == 0
    sfumato.save(model, tmp_path / "model.npz")
    found = sfumato.load(tmp_path / "model.npz").predict_proba(table[:1])
    assert_allclose(found, model.membership_[:1], atol=1e-6)


@pytest.mark.parametrize("n_partitions", [None, 7])
def test_a_column_is_scaled_by_its_other_cells(judge, n_partitions):
    table = with_cells(age=[1e9, 1985, -4000], rating=[55])
    if n_partitions:
        table = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=n_partitions)
    columns, expected = judge(table), judge(with_cells(age=[np.nan] * 3, rating=[np.nan]))
    for name in "centre", "factor", "ranges":
        assert_allclose(getattr(columns, name), getattr(expected, name))
    assert {c: own[0].n_cells for c, own in columns.by_position("changes").items()} == {0: 3, 2: 1}
    assert columns.bounds[2] == (-3, 9) and not columns.has_missing
    assert sfumato.WeightedKernelFCM(4, random_state=0).fit(table).n_clusters_ == 4


def test_small_groups_rare_counts_and_kept_columns_stay(judge):
    assert not judge(with_cells(age=[1001, 1002, 1003, 1004, 1005])).bounds
    assert not judge(TABLE.assign(words=[500, 2] + [0] * 390 + [1] * 8)).bounds
    assert not judge(with_cells(age=[1e6]), keep="age").bounds
    assert not sfumato.FCM(2).fit(with_cells(age=[1e6])).columns_.bounds
