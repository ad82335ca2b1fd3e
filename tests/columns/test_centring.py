"""center_rows fits the differences from each row's mean, and shows the answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sfumato
from sfumato.blocks.decoding import decode_cells
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import learn

SCALE = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]


@pytest.fixture(scope="module")
def ratings():
    """Three tastes, among people who differ more in how high they rate everything."""
    rng, taste = np.random.default_rng(0), np.arange(240) % 3
    liked = np.where(np.arange(9) % 3 == taste[:, None], 1, -0.5)
    cells = np.rint(3 + rng.normal(0, 1, (240, 1)) + liked + rng.normal(0, 0.5, liked.shape))
    cells = np.where(rng.random(cells.shape) < 0.05, np.nan, cells.clip(1, 5))
    return pd.DataFrame(cells).add_prefix("Q")


@pytest.fixture(scope="module")
def model(ratings):
    return sfumato.FCM(3, m=1.5, center_rows="all", random_state=0).fit(ratings)


def by_hand(table):
    return table.sub(table.mean(axis=1), axis=0)


def differences(table, wanted="all", **options):
    columns, rows = learn(table, ColumnOptions(center_rows=wanted, **options))
    cells = decode_cells(rows, columns.features) / columns.factor[columns.used]
    return (cells + columns.centre[columns.used])[:, columns.used_index[columns.centred]]


@pytest.mark.parametrize(
    "name", ["WeightedKernelFCM", "FCM", "KernelFCM", "LatentClass", "NJWSpectral"]
)
def test_the_fit_is_that_of_rows_centred_by_hand(ratings, name):
    model = getattr(sfumato, name)(3, center_rows="Q*", random_state=0).fit(ratings)
    expected = getattr(sfumato, name)(3, random_state=0).fit(by_hand(ratings).round(12))
    assert np.allclose(model.membership_, expected.membership_, atol=1e-4)
    assert sfumato.metrics.matched_errors(np.arange(240) % 3, model.labels_) < 24


def test_words_count_by_their_rank_on_the_common_scale(ratings):
    numbers = ratings.assign(Q0=ratings["Q0"].replace(3, 4), Q1=ratings["Q1"].clip(2))
    words = numbers.map(lambda rank: SCALE[int(rank) - 1], na_action="ignore").assign(
        Q2=numbers["Q2"]
    )
    words["home"] = ["flat", "house"] * 120
    assert np.allclose(differences(words, screen=True), by_hand(numbers), equal_nan=True)


def test_ticks_lose_the_share_that_each_row_ticks(ratings):
    ticks = ratings > 3
    assert np.allclose(differences(ticks), by_hand(ticks.astype(float)))
    lists = ticks.apply(lambda row: ";".join(row.index[row]), axis=1).to_frame("likes")
    found = differences(lists.assign(age=np.arange(240.0) % 50), "likes", screen=True)
    answered = ticks.any(axis=1)
    assert np.allclose(np.sort(found[answered]), np.sort(by_hand(ticks.astype(float))[answered]))


def test_other_columns_keep_their_values(ratings):
    table = ratings.assign(age=np.arange(240.0) % 50)
    model = sfumato.FCM(3, center_rows="Q*", random_state=0).fit(table)
    expected = sfumato.FCM(3, random_state=0).fit(by_hand(ratings).assign(age=table["age"]))
    assert np.allclose(model.predict_proba(table[table.columns[::-1]]), expected.membership_)
    with pytest.warns(UserWarning, match="'age' seem to be on another scale"):
        sfumato.FCM(3, center_rows="all", random_state=0).fit(table)


def test_centres_show_the_answers_and_new_rows_are_centred(ratings, model, tmp_path):
    sfumato.save(model, tmp_path / "model.npz")
    loaded = sfumato.load(tmp_path / "model.npz")
    pulls = model.membership_.T**1.5
    means = pulls @ ratings.fillna(0).to_numpy() / (pulls @ ratings.notna().to_numpy())
    assert np.allclose(loaded.cluster_centers_, means)
    assert np.allclose(loaded.predict_proba(ratings[:20] + 0.5), model.membership_[:20])
    assert not hasattr(model, "_centred_table")


def test_partitions_and_weights(ratings, model):
    lazy = pytest.importorskip("dask.dataframe").from_pandas
    absent = (ratings[:80] * 7).assign(w=0)
    table = pd.concat([absent, ratings.assign(w=1)], ignore_index=True)
    in_parts = sfumato.FCM(**model.get_params()).fit(lazy(table, 4), sample_weight="w")
    found, expected = (
        np.sort(own.cluster_centers_[ratings.columns], 0) for own in (in_parts, model)
    )
    assert np.allclose(found, expected, atol=1e-3)


def test_centring_makes_no_structure_of_its_own(ratings):
    rng = np.random.default_rng(0)
    only_levels = rng.normal(size=(400, 1)) + rng.normal(size=(400, 8))
    model = sfumato.WeightedKernelFCM(center_rows="all", random_state=0)
    for table in only_levels, only_levels > 0.5:
        with pytest.warns(sfumato.NoStructureWarning):
            model.fit(table)
    assert (model.fit(ratings).structure_, model.n_clusters_) == ("groups", 3)


@pytest.mark.parametrize(("mean", "straight_liners"), [(4.5, 0), (3, 0.1)])
def test_a_ceiling_or_straight_liners_make_no_groups(mean, straight_liners):
    rng = np.random.default_rng(0)
    cloud = rng.normal(size=(1000, 2)) @ rng.normal(0, 0.5, (2, 8)) + rng.normal(0, 0.7, (1000, 8))
    cloud[rng.random(1000) < straight_liners] = 0
    table = np.rint(mean + rng.normal(0, 0.8, (1000, 1)) + cloud).clip(1, 5)
    table[rng.random(table.shape) < 0.03] = np.nan
    model = sfumato.WeightedKernelFCM(center_rows="all", random_state=0).fit(table)
    assert model.structure_ == "continuum"
    assert model.n_clusters_ <= 6


def test_refusals(ratings):
    table = ratings.assign(home=["flat", "house"] * 120)
    for estimator, rows, message in [
        (sfumato.FuzzyKModes(center_rows="all"), ratings, "this method is for levels or counts"),
        (sfumato.Admixture(center_rows="all"), ratings, "this method is for levels or counts"),
        (sfumato.FCM(center_rows="all"), sparse.csr_array(np.eye(4)), "does not apply to sparse"),
        (sfumato.FCM(center_rows=["Q*", "home"]), table, "'home', whose answers have no order"),
        (sfumato.FCM(center_rows="Q*", basis=["Q1", "home"]), table, "at least 2 .* finds 1"),
        (sfumato.FCM(center_rows=True), table, 'Give the columns, "all", or None'),
        (sfumato.FCM(center_rows="R*"), table, "center_rows names 'R\\*'"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.fit(rows)


def test_centring_does_not_depend_on_where_another_number_column_stands():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=list("xabc"))
    model = sfumato.LatentClass(1, center_rows=["a", "b", "c"])
    assert model.fit(table).bic_ == pytest.approx(model.fit(table[list("abcx")]).bic_)
