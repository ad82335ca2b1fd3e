"""Ordinary tables that break other tools, for every clusterer."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from sfumato import (
    FCM,
    ChangedColumnsWarning,
    CollapseWarning,
    ReliefF,
    UnseenLevelsWarning,
    WeightedKernelFCM,
    datasets,
)
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import learn
from sfumato.engines.data import LocalData
from sfumato.optimize.request import count_distinct
from tests.core.support import TEXTBOOK, every_clusterer, every_fuzzy_clusterer, make, mixed_table

pytestmark = pytest.mark.filterwarnings("error", "ignore::sfumato.ReadingWarning")


def assert_recovers(model, labels, least=0.95):
    assert adjusted_rand_score(labels, model.labels_[: len(labels)]) >= least


@every_clusterer
def test_every_dtype_fits_as_it_is(name):
    table, labels = mixed_table()
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(labels * 30, unit="D")
    table = table.astype({"q0": "category", "q1": "string", "visits": "Int64", "height": "Float64"})
    table = table.assign(
        flag=labels == 0,
        maybe=pd.array(labels == 1, dtype="boolean"),
        day=day,
        zoned=day.tz_localize("UTC"),
        date=[datetime.date(2024, 1 + label, 1) for label in labels],
        wait=pd.to_timedelta(labels, unit="h"),
        price=[decimal.Decimal(int(label)) / 4 for label in labels],
        band=pd.cut(table["height"].astype(float), 3),
        both=np.array([1, "two", 3.5], object)[labels],
        arrow=pd.array(labels, dtype="int32[pyarrow]"),
    )
    model = make(name).fit(table)
    assert_recovers(model, labels)
    assert_array_equal(model.predict(table), model.labels_)
    assert list(model.cluster_centers_.columns) == list(table.columns)
    assert set(model.cluster_centers_["both"]) == {1, "two", 3.5}


@every_clusterer
def test_every_container_gives_one_result(name):
    table, _ = mixed_table(missing=0.05)
    expected = make(name).fit(table).membership_
    with_nan = pl.from_pandas(table).with_columns(pl.col("height").fill_null(np.nan))
    held = with_nan, pa.Table.from_pandas(table), table.to_numpy()
    for other in *held, table.to_numpy().tolist():
        assert_allclose(make(name).fit(other).membership_, expected, atol=1e-4)


@every_clusterer
def test_only_numbers_or_only_categories(name):
    table, labels = mixed_table()
    for part in table[["height", "visits"]], table.iloc[:, :10], table.iloc[:, :10].to_numpy(str):
        assert_recovers(make(name).fit(part), labels, 0.9)


@every_clusterer
def test_every_spelling_of_missing_is_a_gap(name):
    table, _ = mixed_table(missing=0.1)
    expected = make(name).fit(table).membership_
    for mark in None, pd.NA:
        respelled = table.astype(object).where(table.notna(), mark)
        assert_allclose(make(name).fit(respelled).membership_, expected, atol=1e-4)


@every_clusterer
def test_empty_rows_and_columns(name):
    table, labels = mixed_table()
    table = table.reindex(range(len(table) + 40)).assign(empty=np.nan, void=None)
    model = make(name).fit(table)
    assert_recovers(model, labels)
    shares = 1 / 3 if name in TEXTBOOK else np.sort(np.bincount(labels))[::-1] / len(labels)
    assert_allclose(model.membership_[len(labels) :] - shares, 0, atol=1e-3)
    assert_allclose(model.predict_proba(table.tail(1)) - shares, 0, atol=1e-3)
    assert model.ignored_columns_ == {"empty": "empty", "void": "empty"}


@every_clusterer
def test_being_blank_is_no_trait(name):
    planted = datasets.make_categorical(450, 60, 3, fidelity=0.7)
    table = planted.frame()
    table.iloc[::2, :42] = None  # half of the rows skipped most of the questions
    assert_recovers(make(name).fit(table), planted.labels)


@pytest.mark.parametrize("name", ["FCM", "IKFCM", "FuzzyKModes", "WeightedKernelFCM"])
def test_skipping_questions_does_not_make_a_row_unusual(name):
    table = datasets.make_categorical(450, 60, 3, fidelity=0.8).frame()
    model = make(name).fit(table)
    whole = model.score_samples(table)
    table.iloc[:, :42] = None
    with pytest.warns(ChangedColumnsWarning):
        assert np.median(model.score_samples(table)) == pytest.approx(np.median(whole), abs=0.02)


@every_clusterer
def test_infinity_is_an_error_that_names_the_column(name):
    table, _ = mixed_table()
    model = make(name).fit(table)
    table.loc[5, "height"] = -np.inf
    for call in model.predict, make(name).fit:
        with pytest.raises(ValueError, match=r"infinity.*'height'"):
            call(table)
    with pytest.raises(ValueError, match=r"infinity.*column 2"):
        make(name).fit(sparse.csr_array(np.diag([1, 2, np.inf])))


def test_the_default_method_leaves_out_what_names_a_row():
    table, labels = mixed_table()
    rng, n_rows = np.random.default_rng(0), len(table)
    table = table.assign(
        row=np.arange(n_rows),
        shuffled=rng.permutation(n_rows + 15)[:n_rows] + 7000.0,
        RespondentID=rng.choice(10**7, n_rows, replace=False),
        key=[f"{rng.integers(2**60):x}" for _ in range(n_rows)],
        comment=[f"I think {rng.integers(10**6)}" if row % 4 else "no" for row in range(n_rows)],
        submitted=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.random(n_rows), unit="D"),
        income=rng.choice(90_000, n_rows, replace=False),
        paid=np.sort(rng.random(n_rows)),
    )
    model = WeightedKernelFCM(3, random_state=0).fit(table)
    assert model.ignored_columns_ == {
        **dict.fromkeys(["row", "shuffled", "RespondentID"], "identifier"),
        **dict.fromkeys(["key", "comment"], "identifier or free text"),
        "submitted": "timestamp",
    }
    assert not model.feature_weights_[table.columns.isin(model.ignored_columns_)].any()
    assert model.feature_weights_.sum() == pytest.approx(1)
    assert_recovers(model, labels)
    assert_array_equal(
        model.predict(table.drop(columns=list(model.ignored_columns_))), model.labels_
    )

    model.set_params(keep=["row", "submitted"], categorical=["key"], ignore="income").fit(table)
    assert set(model.ignored_columns_) == {"shuffled", "RespondentID", "comment", "income"}


@every_clusterer
def test_constant_columns_and_duplicate_rows_are_harmless(name):
    table, labels = mixed_table()
    padded = pd.concat([table, table, table.head(20)]).assign(zero=0, same="yes", half=0.5)
    model = make(name).fit(padded)
    assert_recovers(model, labels)
    assert model.cluster_centers_[["zero", "same", "half"]].values.tolist() == [[0, "yes", 0.5]] * 3


@every_clusterer
def test_all_zero_sparse_rows_are_harmless(name):
    bits, labels = datasets.make_bits(flipped=0.1)
    model = make(name).fit(sparse.vstack([sparse.csr_array(bits), sparse.csr_array((3, 300))]))
    assert_recovers(model, labels)
    assert np.isfinite(model.membership_).all()


@pytest.mark.parametrize(
    ("factor", "offset"), [(1e150, 0), (1e-8, 0), (1, 1e9), ([1, 1e3, 1, -2.54], 32)]
)
def test_units_do_not_matter_to_the_default_method(factor, offset):
    points, _ = make_blobs(200, 4, centers=3, cluster_std=3, random_state=0)
    expected = WeightedKernelFCM(3, random_state=0).fit(points)
    found = WeightedKernelFCM(3, random_state=0).fit(points * factor + offset)
    assert adjusted_rand_score(expected.labels_, found.labels_) == 1


@pytest.mark.parametrize("size", [1e200, 1e-200, np.float32(1e25), np.float32(1e-25)])
def test_squares_that_a_float_cannot_hold_are_refused(size):
    table = np.array([[size], [size / 3], [-size]])
    with pytest.raises(ValueError, match=r"column 0.*scale"):
        FCM().fit(table)
    assert FCM(scale="standard", random_state=0).fit(table).labels_.tolist() == [0, 0, 1]


def test_a_path_is_told_apart_from_a_table():
    with pytest.raises(ValueError, match=r"read_table\('survey.csv'\)"):
        FCM().fit("survey.csv")


@every_fuzzy_clusterer
def test_too_few_rows_is_an_error_with_both_counts(name):
    table, _ = mixed_table()
    with pytest.raises(ValueError, match="0 rows"):
        make(name).fit(table.head(0))
    with pytest.raises(ValueError, match=r"n_clusters=5 .* 4 distinct rows"):
        make(name, 5).fit(pd.concat([table.head(4)] * 100))
    assert sorted(make(name, 4).fit(table.head(4)).labels_) == [0, 1, 2, 3]


def test_wide_float32_rows_are_all_counted_as_distinct():
    table = datasets.make_categorical(100, 9000).table
    assert (
        count_distinct(LocalData.of(learn(table, ColumnOptions(categorical="all"))[1]), 100) == 100
    )


WIDE = {"bits": datasets.make_bits(), "blobs": make_blobs(150, 500, random_state=0, cluster_std=6)}


@every_clusterer
@pytest.mark.parametrize("kind", WIDE)
def test_wide_tables_are_recovered_with_clear_memberships(name, kind):
    table, labels = WIDE[kind]
    model = make(name).fit(table)
    assert_recovers(model, labels, 1)
    assert model.membership_.max(axis=1).mean() > 0.9


@pytest.mark.parametrize("name", ["FCM", "KernelFCM", "PFCM", "IKFCM", "IntuitionisticFCM"])
def test_a_collapse_warns_with_an_m_that_works(name):
    table, labels = WIDE["bits"]
    with pytest.warns() as caught:  # a slow collapse does not converge either
        make(name, m=2).fit(table)
    assert caught[0].category is CollapseWarning and "collapsed" in str(caught[0].message)
    advised = float(str(caught[0].message).split("Use m=")[1].split(",")[0])
    assert_recovers(make(name, m=advised).fit(table), labels, 1)


@every_fuzzy_clusterer
def test_coinciding_prototypes_warn(name):
    table, _ = mixed_table()
    with pytest.warns(CollapseWarning, match="Clusters 0 and 1 coincide"):
        make(name, init=table.iloc[[0, 0, 1]], m=1.1).fit(table)


@every_fuzzy_clusterer
def test_m_near_one_and_rows_on_prototypes(name):
    table, labels = mixed_table()
    model = make(name, m=1.001).fit(table)
    assert_recovers(model, labels)
    for membership in model.membership_, model.predict_proba(model.cluster_centers_):
        assert_allclose(membership.sum(axis=1), 1)
    for m in 1, 0.5, np.nan, "2":
        with pytest.raises(ValueError, match=r"m=.*above 1"):
            make(name, m=m).fit(table)


@every_clusterer
def test_new_rows_are_matched_by_name_and_ignore_their_batch(name):
    table, _ = mixed_table(missing=0.05)
    model = make(name).fit(table)
    assert_array_equal(model.predict(table), model.labels_)
    assert model.score(table) == pytest.approx(-model.objective_)
    assert_allclose(
        model.predict_proba(table.iloc[:, ::-1].assign(extra=1)), model.membership_, atol=1e-5
    )
    typicality = model.score_samples(table)
    for rows in [7], [3, 90, 12], np.flatnonzero(table["q0"] == "L1"):
        assert_allclose(model.predict_proba(table.iloc[rows]), model.membership_[rows], atol=1e-4)
        assert_allclose(model.score_samples(table.iloc[rows]), typicality[rows], atol=1e-5)
    with pytest.raises(ValueError, match=r"lacks 1 .*'visits'"):
        model.predict(table.drop(columns="visits"))


@every_clusterer
def test_an_unseen_level_is_a_gap_and_is_reported(name):
    table, _ = mixed_table()
    model = make(name).fit(table)
    with pytest.warns(UnseenLevelsWarning, match="'q2': 'new'") as caught:
        found = model.predict_proba(table.head(3).assign(q2="new"))
    assert caught[0].message.levels == {"q2": ["new"]}
    assert caught[0].filename == __file__
    assert_allclose(found, model.predict_proba(table.head(3).assign(q2=None)))


def test_new_rows_may_spell_their_cells_otherwise():
    table = pd.DataFrame(
        {"code": [1, 2, 3] * 9, "word": ["Yes", "No", "No"] * 9, "x": [1, 5, 6] * 9}
    )
    model = FCM(2, categorical=["code"], random_state=0).fit(table)
    unused = pd.Categorical(["yes", " NO", "no"], ["yes", " NO", "no", "never chosen"])
    respelled = pd.DataFrame({"code": ["1", "2.0", "3"], "word": unused, "x": ["1", "5", "6"]})
    assert_allclose(model.predict_proba(respelled), model.membership_[:3])


def test_a_new_value_of_an_integer_column_is_still_a_number():
    table = np.array([[0], [1], [1], [4], [5], [5]])
    model = FCM(2, m=2, random_state=0).fit(table)
    inverse = 1 / (np.array([[2.5], [40]]) - model.cluster_centers_.T) ** 2
    assert_allclose(
        model.predict_proba([[2.5], [40]]), inverse / inverse.sum(axis=1, keepdims=True)
    )


def test_ordinal_levels_are_ranks():
    order = ["low", "middle", "high", "top"]
    ranks = np.random.default_rng(0).integers(4, size=(60, 1))
    table = pd.DataFrame({"level": np.array(order)[ranks[:, 0]]})
    expected = FCM(2, scale="standard", random_state=0).fit(ranks).membership_
    declared = FCM(2, ordinal={"level": order}, random_state=0).fit(table)
    typed = FCM(2, random_state=0).fit(table.astype(pd.CategoricalDtype(order, ordered=True)))
    assert_allclose(declared.membership_, expected, atol=1e-6)
    assert_allclose(typed.membership_, expected, atol=1e-6)
    assert set(declared.cluster_centers_["level"]) < set(order)
    with pytest.raises(ValueError, match="'top' in column 'level'"):
        FCM(ordinal={"level": order[:3]}).fit(table)


@pytest.mark.parametrize("columns", [["grade"], ["grade", "size"]])
@pytest.mark.parametrize("n_missing", [0, 20])
def test_an_ordered_column_of_many_levels_is_no_sparse_matrix(columns, n_missing):
    rng, labels = np.random.default_rng(0), np.arange(900) % 3
    ranks = labels * 400 + rng.integers(150, size=900)
    ranks[900 - n_missing :] = -1
    grade = pd.Categorical.from_codes(ranks, range(1000), ordered=True)
    table = pd.DataFrame({"grade": grade, "size": rng.normal(6 * labels)})[columns]
    numbers = table.assign(grade=np.where(ranks < 0, np.nan, ranks))
    assert_recovers(make("WeightedKernelFCM").fit(table), labels[:880])
    scores = [ReliefF().fit(form, labels).feature_importances_ for form in (table, numbers)]
    assert_allclose(*scores, atol=1e-4)
    model = make("KernelFCM", kernel=lambda left, right: left @ right.T, scale="standard", m=2)
    assert model.fit(table).objective_ == pytest.approx(model.fit(numbers).objective_, rel=1e-5)


@every_clusterer
def test_centres_can_be_passed_back_as_the_start(name):
    table, _ = mixed_table()
    model = make(name).fit(table)
    assert set(model.cluster_centers_["q0"]) <= set(table["q0"])
    assert model.cluster_centers_["height"].max() == pytest.approx(8, abs=0.4)
    assert_array_equal(make(name, init=model.cluster_centers_).fit(table).labels_, model.labels_)


@every_clusterer
def test_integer_weights_equal_repeated_rows(name):
    table, labels = mixed_table(missing=0.05)
    weights = np.random.default_rng(0).integers(4, size=len(table))
    start = table.iloc[[np.flatnonzero((labels == label) & (weights > 0))[0] for label in range(3)]]
    weighted = make(name, init=start).fit(table, sample_weight=weights)
    repeated = make(name, init=start).fit(table.loc[table.index.repeat(weights)])
    assert_allclose(
        np.repeat(weighted.membership_, weights, axis=0), repeated.membership_, atol=1e-4
    )
    assert weighted.objective_ == pytest.approx(repeated.objective_, rel=1e-4)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"categorical": ["colour"]}, "categorical names 'colour'"),
        ({"ignore": "all"}, "None of the 12 columns"),
        ({"ordinal": {"q0": ["L0", "L0"]}}, "ordinal gives"),
        ({"scale": "tfidf"}, "needs counts, but column 'q0'"),
        ({"n_clusters": 2.5}, "n_clusters=2.5"),
        ({"feature_weights": [1, 2]}, "12 columns"),
        ({"search": "annealing"}, "'genetic'"),
    ],
)
def test_a_bad_parameter_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        WeightedKernelFCM(3).set_params(**parameters).fit(mixed_table()[0])


def test_counts_give_one_result_whether_dense_or_sparse():
    counts, _ = datasets.make_counts(300, 1000, 3, topical=0.5)
    table = pd.DataFrame(counts.toarray()).add_prefix("term").assign(document=np.arange(300))
    expected = WeightedKernelFCM(3, random_state=0).fit(counts).membership_
    model = WeightedKernelFCM(3, random_state=0).fit(table)
    assert (model.scale_, model.ignored_columns_["document"]) == ("tfidf", "identifier")
    assert_allclose(model.membership_, expected, atol=1e-4)
    assert_allclose(model.predict_proba(table.iloc[:9, ::-1]), expected[:9], atol=1e-4)
    assert list(model.cluster_centers_.columns) == list(table.columns)
    with pytest.raises(ValueError, match="column 'term7'"):
        model.predict(table.assign(term7="many"))

    asked = FCM(3, scale="tfidf", random_state=0)
    assert_allclose(
        asked.fit(counts.toarray()).membership_, asked.fit(counts).membership_, atol=1e-4
    )
    assert WeightedKernelFCM(3, scale="standard").fit(table).scale_ == "standard"


def test_a_damaged_sparse_matrix_is_refused():
    table = sparse.csr_array(np.eye(4))
    table.indices[2] = 10**6
    with pytest.raises(ValueError, match="damaged"):
        FCM().fit(table)


@every_clusterer
def test_float32_stays_float32(name):
    points, _ = make_blobs(90, 4, random_state=0)
    for dtype in np.float32, np.float64:
        model = make(name).fit(points.astype(dtype))
        assert model.membership_.dtype == model.cluster_centers_.dtype == dtype
