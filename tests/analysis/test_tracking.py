import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sfumato

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
POPULATION = np.array([0.5, 0.3, 0.2])


def wave(sampled, seed, n=900):
    """Each group is sampled at its own rate, and weighted back to the population."""
    rng = np.random.default_rng(seed)
    group = np.repeat(range(3), (n * np.array(sampled)).astype(int))
    return pd.DataFrame(
        {
            "x": rng.normal(10 * group),
            "income": rng.normal(50, 10, n),
            "home": rng.choice(["Owns", "Rents"], n),
            "w": (POPULATION / sampled)[group],
        }
    )


@pytest.fixture(scope="module")
def first():
    return wave([0.3, 0.3, 0.4], 0)


@pytest.fixture(scope="module")
def model(first):
    model = sfumato.FCM(3, basis="x", init=first.iloc[[0, 400, 800]], random_state=0)
    return sfumato.name_clusters(model.fit(first, sample_weight="w"), ["Low", "Middle", "High"])


def test_another_sample_of_the_same_population_has_not_moved(model, first):
    tracking = sfumato.track(model, later := wave([0.6, 0.2, 0.2], 1))
    np.testing.assert_allclose(tracking.clusters[["share", "training_share"]].T, [POPULATION] * 2)
    assert not tracking.clusters.shifted.any() and tracking.columns.empty
    sizes = tracking.effective_rows, tracking.training_effective_rows
    assert sizes == pytest.approx([t.w.sum() ** 2 / (t.w**2).sum() for t in (later, first)])


def test_shares_are_tested_on_the_effective_sizes_and_corrected(model, first):
    later = wave([0.3, 0.3, 0.4], 1)
    later["w"] *= np.where(later.x > 15, 1500, 1000)
    tracking = sfumato.track(model, later)
    n = np.array([tracking.effective_rows, tracking.training_effective_rows])
    shares = np.array([0.3 / 1.1, 0.2])
    p = stats.chi2_contingency([shares * n, (1 - shares) * n], correction=False)[1]
    assert tracking.clusters.p_value[2] == pytest.approx(3 * p)
    assert tracking.clusters.shifted.tolist() == [False, False, True]
    assert "High: 20% to 27%  grew beyond chance" in repr(tracking)


def test_the_columns_that_moved_most_are_named_with_their_figures(model, first):
    later = wave([0.6, 0.2, 0.2], 1)
    later["income"] += 3
    later.loc[::2, "home"] = "Rents"
    later.loc[::7, "income"] = np.nan
    moved = sfumato.track(model, later).columns
    assert moved[["column", "level"]].fillna("").to_numpy().tolist() == [
        ["home", "Rents"],
        ["income", ""],
    ]
    for name, table in ("training", first), ("new", later.dropna()):
        assert moved[name][1] == pytest.approx(np.average(table.income, weights=table.w))
    assert moved.new[0] == pytest.approx(np.average(later.home == "Rents", weights=later.w))


def test_rows_without_weights_are_compared_with_unweighted_shares(model, first):
    for tracking in sfumato.track(model, first.drop(columns="w")), sfumato.track(model, first, 1):
        np.testing.assert_allclose(tracking.clusters.training_share, [0.3, 0.3, 0.4])
        assert not tracking.clusters.shifted.any() and tracking.columns is None
        assert "both waves' shares are unweighted" in tracking.notes[0]
        assert "no columns are compared" in tracking.notes[0]


def test_partitions_and_a_saved_model_give_the_same(model, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    later = wave([0.6, 0.2, 0.2], 1).assign(income=lambda t: t.income + 3)
    sfumato.save(model, tmp_path / "model.npz")
    lazy = sfumato.track(sfumato.load(tmp_path / "model.npz"), dd.from_pandas(later, 2))
    pd.testing.assert_frame_equal(lazy.clusters, sfumato.track(model, later).clusters)
    pd.testing.assert_frame_equal(lazy.columns, sfumato.track(model, later).columns)


def test_codes_that_moved_are_not_averaged(first):
    table = first.assign(Q7=np.arange(900) % 4 + 1)
    model = sfumato.FCM(2, basis="x", n_init=1, random_state=0).fit(table)
    moved = sfumato.track(model, table.assign(Q7=table.Q7.replace(1, 4))).columns
    assert moved["text"].tolist() == ["Q7: more high-numbered answers"]
