"""`aggregate` and `--per`: a row for each ID of a log."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import sfumato
from sfumato.files.reading import reading_of

ALL = {"per": "customer", "items": "product", "amount": "paid", "date": "day"}
LINES = [
    ("b", "2026-01-01", "tea", 2.0, "North"),
    ("b", "2026-01-01", "tea", 2.0, "North"),  # repeated
    ("b", "2026-01-05", "jam", 3.0, None),
    ("b", "2026-01-09", "jam", -3.0, "North"),  # returned
    ("a", "2026-01-10", "jam", 5.0, "South"),
    (" a ", "2026-01-02", None, 1.0, "South"),
    ("c", "2026-01-03", "tea", -4.0, "South"),  # bought before the log began
    (None, "2026-01-04", "tea", 9.0, "East"),
    ("NULL", "2026-01-04", "tea", 9.0, "West"),
    ("a", None, "tea", 7.0, "South"),
]
LOG = pd.DataFrame(LINES, columns=["customer", "day", "product", "paid", "region"])


@pytest.fixture(scope="module")
def shop():
    orders, segments = sfumato.datasets.make_orders(300)
    rows = sfumato.aggregate(orders, **ALL)
    return orders, segments, rows, sfumato.WeightedKernelFCM(4, random_state=0).fit(rows)


def assert_same(rows, expected):
    assert list(rows.columns) == list(expected.columns)
    assert list(rows.index) == list(expected.index)
    np.testing.assert_allclose(rows.matrix.toarray(), expected.matrix.toarray())
    for name in expected.summary:
        assert rows.summary[name].tolist() == pytest.approx(
            expected.summary[name].tolist(), nan_ok=True
        )


def test_returns_repeats_and_blanks():
    rows = sfumato.aggregate(LOG, **ALL)
    assert (list(rows.index), list(rows.columns)) == (["a", "b", "c"], ["jam", "tea"])
    assert rows.matrix.toarray().tolist() == [[5, 0], [0, 4], [0, 0]]
    np.testing.assert_array_equal(rows.summary["recency"], [0, 5, 10])
    assert rows.summary["frequency"].tolist() == [2, 2, 0]
    assert rows.summary["total"].tolist() == [6, 4, -4]
    assert rows.summary["region"].tolist() == ["South", "North", "South"]
    notes = " ".join(reading_of(rows).all_notes())
    for said in "2 lines with a blank customer", "1 line with a blank day", "before 2026-01-10":
        assert said in notes


def test_without_amounts_and_dates_lines_are_counted():
    rows = sfumato.aggregate(LOG, "customer", "product")
    assert rows.matrix.toarray().tolist() == [[1, 1], [2, 2], [0, 1]]
    assert list(rows.summary) == ["frequency", "items", "region"]


def test_a_notebook_shows_ids_as_text():
    shown = sfumato.aggregate(LOG.assign(customer="<b>"), **ALL)._repr_html_()
    assert "&lt;b&gt;" in shown and "<b>" not in shown


def test_as_of_leaves_out_later_lines():
    rows = sfumato.aggregate(LOG, "customer", amount="paid", date="day", as_of="2026-01-06")
    assert rows["total"].tolist() == [1, 7, -4]
    assert rows["recency"].tolist()[:2] == [4, 1]


def test_the_figures_are_those_of_pandas(shop):
    orders, _, rows, _ = shop
    bought = orders[orders["paid"] > 0].groupby("customer")["day"]
    assert rows.summary["frequency"].tolist() == bought.nunique().tolist()
    assert rows.summary["recency"].tolist() == (orders["day"].max() - bought.max()).dt.days.tolist()
    pivot = orders.pivot_table("paid", "customer", "product", "sum", fill_value=0)
    np.testing.assert_allclose(rows.matrix.toarray(), pivot, atol=1e-9)


@pytest.mark.parametrize("source", ["shuffled", "csv", "parquet", "dask"])
def test_every_source_gives_the_same_rows(shop, source, tmp_path):
    orders, _, rows, _ = shop
    table = tmp_path
    if source == "shuffled":
        table = orders.sample(frac=1, random_state=0)
    elif source == "dask":
        table = pytest.importorskip("dask.dataframe").from_pandas(orders, npartitions=3)
    elif source == "csv":
        orders.to_csv(table := tmp_path / "orders.csv", index=False)
    else:
        for part in range(3):
            orders[part::3].to_parquet(tmp_path / f"{part}.parquet", index=False)
    assert_same(sfumato.aggregate(table, **ALL), rows)


def test_segments_are_found_and_described_by_lift(shop):
    _, segments, rows, model = shop
    assert adjusted_rand_score(segments[rows.index], model.labels_) > 0.9
    description = sfumato.describe(model, rows)
    held = pd.DataFrame(rows.matrix.toarray() > 0, columns=rows.columns)
    traits = description.traits.dropna(subset="lift")
    assert set(traits["cluster"]) == {0, 1, 2, 3}
    for trait in traits.itertuples():
        has = held[trait.column]
        assert trait.lift == pytest.approx(has[model.labels_ == trait.cluster].mean() / has.mean())


def test_a_saved_model_scores_a_later_log_by_the_items_names(shop, tmp_path):
    orders, _, _, model = shop
    sfumato.save(model, tmp_path / "model.npz")
    loaded = sfumato.load(tmp_path / "model.npz")
    new_item = orders.dropna().groupby("customer").head(1).assign(product="anchovies")
    later = pd.concat([orders, new_item[:20]])
    later["day"] += pd.Timedelta(days=400)
    scored = loaded.predict_proba(sfumato.aggregate(later, like=loaded))
    np.testing.assert_allclose(scored, model.membership_, atol=1e-5)


def test_another_span_needs_as_of(shop):
    orders, _, rows, model = shop
    two_years = pd.concat([orders.assign(day=orders["day"] - pd.Timedelta(days=730)), orders])
    with pytest.raises(ValueError, match=r"very unlike the model's window.*as_of"):
        sfumato.aggregate(two_years, like=model)
    with pytest.raises(ValueError, match="like=model"):
        model.predict(sfumato.aggregate(two_years, **ALL))
    assert_same(sfumato.aggregate(two_years, like=model, as_of=orders["day"].max()), rows)
    with pytest.warns(UserWarning, match="covers only"):
        sfumato.aggregate(orders[orders["day"] > "2025-11"], like=model, as_of="2025-12-31")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--per"),
        ({"per": "costumer"}, "customer"),
        ({"per": "customer", "items": "customer"}, "of its own"),
        ({"per": "customer", "amount": "product"}, "'product'"),
        ({"per": "customer", "date": "paid"}, "holds numbers"),
        ({"per": "customer", "as_of": "2026-01-01"}, "--date"),
        ({"per": "customer", "date": "day", "as_of": "01/02/2026"}, "2026-03-31"),
        ({"per": "customer", "date": "day", "as_of": "2020-01-01"}, "nothing had happened"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sfumato.aggregate(LOG, **options)


@pytest.mark.parametrize("stray", ["1970-01-01", "2052-01-01"])
def test_a_stray_date_does_not_set_the_window(stray):
    days = pd.date_range("2026-01-01", periods=100).strftime("%Y-%m-%d").tolist() * 20
    log = pd.DataFrame({"who": np.arange(2001) % 7, "day": [*days, stray]})
    with_stray, without = (sfumato.aggregate(x, "who", date="day") for x in (log, log[:-1]))
    pd.testing.assert_frame_equal(with_stray, without)


def test_who_has_only_returns_is_not_recent():
    days = pd.PeriodIndex(["2026-01-01", "2026-01-10", "2026-01-09"], freq="D")
    log = pd.DataFrame({"who": list("aab"), "day": days, "paid": [5, 5, -5]})
    assert sfumato.aggregate(log, "who", amount="paid", date="day")["recency"].tolist() == [0, 10]
