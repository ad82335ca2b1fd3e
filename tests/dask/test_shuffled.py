"""After a merge, shuffle or sort, Dask gives the rows in another order at each computation."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from sfumato import FCM, WeightedKernelFCM

KEYS = pd.DataFrame({"key": range(40), "z": 1})
STEPS = {
    "merge": lambda table: table.merge(dd.from_pandas(KEYS, 4), on="key", broadcast=False),
    "shuffle": lambda table: table.shuffle("key"),
    "sort": lambda table: table.sort_values("key"),
    "index": lambda table: table.set_index("key"),
}


def shuffled(step):
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=1500)
    table = pd.DataFrame(rng.normal(size=(1500, 2)) + 9 * group[:, None], columns=["a", "b"])
    table = table.assign(key=rng.integers(40, size=1500), group=group, w=(group != 2) * 1.0)
    return STEPS[step](dd.from_pandas(table, npartitions=6))


def assert_rows_meet_their_weights_and_results(table):
    model = FCM(2, random_state=0).fit(table[["a", "b"]], sample_weight=table["w"])
    assert sorted(model.cluster_centers_["a"]) == pytest.approx([0, 9], abs=0.3)
    table["cluster"] = model.labels_
    table["share"] = model.predict_proba(table[["a", "b"]])[0]
    joined = table[["group", "cluster", "share"]].compute().query("group < 2")
    assert adjusted_rand_score(joined["group"], joined["cluster"]) == 1
    assert ((joined["share"] > 0.5) == (joined["cluster"] == 0)).all()


@pytest.mark.parametrize("step", STEPS)
def test_on_threads(step):
    with dask.config.set(scheduler="threads"):
        assert_rows_meet_their_weights_and_results(shuffled(step))


@pytest.mark.parametrize("step", ["merge", "sort"])
def test_on_a_cluster(client, step):
    assert_rows_meet_their_weights_and_results(shuffled(step))


def test_the_default_method_and_a_filter_after_the_join():
    table = shuffled("merge")
    table["cluster"] = WeightedKernelFCM(3, random_state=0).fit(table[["a", "b"]]).labels_
    assert table[table["group"] == 1]["cluster"].nunique().compute() == 1


def test_weights_from_elsewhere_are_refused_and_an_array_warns():
    table = shuffled("shuffle")[["a", "b"]]
    with pytest.raises(ValueError, match="persist"):
        FCM(2).fit(table, sample_weight=np.ones(1500))
    with pytest.warns(UserWarning, match="persist"):
        FCM(2).fit(table.to_dask_array())
    assert FCM(2).fit(table.persist(), sample_weight=np.ones(1500)).labels_.shape == (1500,)
