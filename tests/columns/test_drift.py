"""New rows whose column is blank or out of range throughout."""

import warnings
from copy import copy
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.cli import main

pytestmark = pytest.mark.filterwarnings("error::sfumato.ChangedColumnsWarning")


def people(n_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=n_rows)
    height, mass = rng.normal(1.55 + 0.12 * group, 0.03), rng.normal(55 + 15 * group, 4)
    often_blank = np.where(rng.random(n_rows) < 0.8, np.nan, rng.normal(size=n_rows))
    return pd.DataFrame({"height": height, "mass": mass, "rank": group + 1, "rare": often_blank})


@pytest.fixture(scope="module")
def model():
    return sfumato.WeightedKernelFCM(3, random_state=0).fit(people())


@pytest.mark.parametrize("as_table", [pd.DataFrame, lambda table: dd.from_pandas(table, 20)])
@pytest.mark.parametrize(
    ("column", "factor", "found"),
    [("height", 100, "outside"), ("mass", 2.2, "outside"), ("rank", 10, "range of 1 to 3"),
     ("mass", np.nan, "no known value")],
)  # fmt: skip
def test_a_changed_column_is_named(model, as_table, column, factor, found):
    later = people(60, seed=1)
    later[column] *= factor
    with pytest.warns(sfumato.ChangedColumnsWarning, match=found) as caught:
        model.predict(as_table(later))
    assert list(caught[0].message.columns) == [column]


def test_what_chance_allows_passes(model):
    later = people(200, seed=1)
    some_outliers = later.assign(mass=later["mass"].mask(later.index < 60, 500))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for rows in later[:1].assign(mass=np.nan), later[:20].assign(rare=np.nan), some_outliers:
            model.predict(rows)
    assert caught == []


def test_a_model_that_lacks_its_ranges_goes_by_their_width(model):
    old = copy(model)
    old.columns_ = replace(model.columns_, ranges=None)
    assert np.array_equal(old.predict(people()), model.labels_)
    with pytest.warns(sfumato.ChangedColumnsWarning, match="'height'"):
        old.predict(people().eval("height = height * 100"))


def test_predict_refuses_unless_overruled(model, tmp_path, capsys):
    sfumato.save(model, tmp_path / "model.npz")
    people(seed=1).eval("height = height * 100").to_csv(tmp_path / "cm.csv", index=False)
    words = ["predict", str(tmp_path), str(tmp_path / "cm.csv")]
    assert main(words) == 1
    out, err = capsys.readouterr()
    assert out == "" and "'height'" in err and "--allow-changes" in err
    assert main([*words, "--allow-changes"]) == 0
    out, err = capsys.readouterr()
    assert out.count("\n") == 301 and "Warning: Column 'height'" in err
