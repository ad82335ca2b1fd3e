"""Codes off a scale are missing, and honest numbers stay."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sfumato
from sfumato.columns.codebook import TICK_LEVELS, attached_codebook
from sfumato.columns.notes import Change, summarise_changes
from sfumato.files.reading import reading_of

FIVE = [1, 2, 3, 4, 5] * 8
AGES = list(range(18, 81))


def copies(values, n_columns):
    return pd.DataFrame({f"q{n}": np.roll(values, n) for n in range(n_columns)})


def ratings():
    rng = np.random.default_rng(0)
    answers = np.clip(rng.integers(3, size=(90, 5)) + 1 + 2 * (np.arange(90)[:, None] % 2), 1, 5)
    return pd.DataFrame(answers, columns=list("abcde")), rng.random(answers.shape) < 0.1


@pytest.mark.parametrize("code", [-99, 9, -1])
def test_a_code_is_missing_by_every_way_in(assert_alike, code):
    table, skipped = ratings()
    assert_alike(table.mask(skipped, code), table.mask(skipped))


@pytest.mark.parametrize(
    ("answers", "codes", "n_columns"),
    [
        (FIVE, [-99], 1),
        (FIVE, [98, 99, 99], 1),
        (FIVE, [-9, -9, -9, -8, -8, -8], 1),
        (FIVE, [8, 9], 3),
        (FIVE, [8], 3),
        ([*range(21)] * 3, [98, 99] * 3, 1),
        (FIVE, [96, 97, 98], 4),
        ([*range(6)] * 9, [7, 8, 9] * 3, 3),
        (FIVE, [9, 99, -1], 3),
        ([1, 2] * 20, [9], 3),
        ([0, 1] * 20, [9] * 3, 3),
        ([*range(1, 8)] * 5, [9], 3),
        ([*range(11)] * 5, [77, 88, 99] * 3, 1),
        ([*range(11)] * 5, [-1], 3),
        ([*range(-3, 4)] * 5, [-99] * 3, 1),
        (AGES, [999] * 3, 1),
        ([n * 1234.5 for n in range(200)], [-99, 9999999, 9999999, 9999999], 1),
        (np.linspace(-30, 30, 100).round(1).tolist(), [-999.9] * 3, 1),
    ],
)
def test_codes(read, judge, answers, codes, n_columns):
    table = copies(answers + codes, n_columns).assign(other=1.5)
    clean = table.mask(table.isin(codes))
    pd.testing.assert_frame_equal(read(table), clean)
    assert_allclose(judge(table, keep="other").missing_share, clean.isna().mean())


@pytest.mark.parametrize(
    ("values", "n_columns"),
    [
        ([0, 0, 0, 1, 1, 2, 3, 4] * 8 + [9], 5),  # counts
        (FIVE + [9] * 5, 1),  # no battery
        (FIVE + [0] * 5, 4),
        ([-1, 0, 1] * 9, 4),
        ([-2, -1, 1, 2] * 9, 4),
        ([-1, 0, 1, 2, 3] * 9, 4),
        ([*range(1, 10)] * 5, 4),
        ([1, 2, 3, 7, 8, 9] * 9, 4),
        ([1, 3, 9] * 9, 4),
        ([*range(100)] + [99] * 9, 4),
        ([*range(10, 40), *[97, 98, 99] * 9], 4),
        ([9, 19, 29, 49, 99] * 9, 4),
        ([10, 20, 50, 99] * 9, 4),
        ([5, 10, 15, 20, 99] * 9, 1),
        ([0, 1, 2, 3, 4, 5, 7] * 9, 4),  # days a week
        ([*range(-99, 200, 3)] + [-99] * 3, 4),
        ([-9, -9, -9, -7, -4, -3, -1, *range(30)], 4),  # degrees of frost
        ([*AGES, 999], 1),  # a slip, which makes its row unusual
    ],
)
def test_honest_numbers_stay(read, judge, values, n_columns):
    table = copies(values, n_columns).assign(other=1.5)
    pd.testing.assert_frame_equal(read(table), table)
    assert not judge(table, keep="other").by_position("recode")


@pytest.mark.parametrize(
    ("values", "number", "n_columns"),
    [
        (AGES, 99, 1),
        ([*range(5, 40)], -1, 1),  # the day before a study began
        ([0, 2, 5, 15] * 9, 99, 2),  # prices
        ([0, 20, 50, 120] * 9, 999, 1),
        ([0, 1, 2, 3, 4, 5] * 9, 8, 5),  # hours a day
        (FIVE, 7, 3),  # days a week
    ],
)
def test_a_number_that_only_may_be_a_code_stays_with_a_doubt(read, values, number, n_columns):
    table = copies(values + [number] * 4, n_columns).assign(other=1.5)
    pd.testing.assert_frame_equal(found := read(table), table)
    (doubt,) = attached_codebook(found).entry("q0").doubts
    assert f"'{number}' lies apart from the other values in 4 cells" in doubt.text()


def test_hours_beside_a_battery_keep_their_eight(read):
    hours = copies([0, 1, 2, 3, 8] * 8 + [0], 3).add_prefix("hours ")
    assert read(copies([*FIVE, 9], 3).join(hours)).isna().sum().tolist() == [1] * 3 + [0] * 3


def test_a_batterys_code_is_missing_in_a_measurement_too(read):
    table = copies([*FIVE, -1], 3).assign(age=[*AGES[:40], -1])
    assert read(table).isna().sum().tolist() == [1] * 4


@pytest.mark.parametrize("seed", range(3))
def test_wide_tables_of_counts_stay(judge, seed):
    rng = np.random.default_rng(seed)
    rates = rng.lognormal(0, 1.5, 2000) * rng.lognormal(0, seed / 2, (60, 2000))
    for table in (
        rng.poisson(rates),
        rng.poisson(rates) - rng.poisson(rates),
        rng.poisson(rates) + 1,
    ):
        assert not judge(table).by_position("recode")


@pytest.mark.parametrize(("rarer", "usual"), [(98, 99), (-98, -99), (998, 999), (96, 98), (8, 9)])
def test_a_code_that_only_some_questions_offer(read, judge, rarer, usual):
    table = copies([*FIVE, 1, usual], 10)
    table.iloc[20, :4] = rarer
    clean = table.mask(table.isin([rarer, usual]))
    pd.testing.assert_frame_equal(read(table), clean)
    assert_allclose(judge(table).missing_share, clean.isna().mean())


def test_sliders_up_to_100_do_not_speak_against_99(read):
    sliders = copies([*range(60, 101)], 8).add_prefix("slider ")
    table = copies([*FIVE, 99], 3).join(sliders)
    assert read(table).isna().sum().tolist() == [1] * 3 + [0] * 8


@pytest.mark.parametrize("n_rows", [60, 100])
def test_seven_days_a_week_stay_where_few_say_six(judge, n_rows):
    rng = np.random.default_rng(0)
    for _ in range(20):
        days = rng.choice(8, (n_rows, 6), p=[0.3, 0.15, 0.15, 0.12, 0.08, 0.1, 0.01, 0.09])
        assert not judge(days).by_position("recode")


def test_seven_stays_where_other_columns_run_up_to_it(judge):
    table = copies([*FIVE, 7, 7, 7], 4).assign(full=[*FIVE, 6, 7, 7])
    assert not judge(table).by_position("recode")


@pytest.mark.parametrize("marks", [[".a", ".z", "."], ["DK", "REF"], ["RF", "DK/RF"]])
@pytest.mark.parametrize("answers", [FIVE, ["Low", "Medium", "High"] * 9])
def test_short_marks_beside_a_scale_are_missing(read, judge, marks, answers):
    table = copies([*map(str, answers), *marks * 2], 3).assign(other=1.5)
    clean = judge(read(table.mask(table.isin(marks))))
    for columns in judge(table), judge(read(table)):
        assert_allclose(columns.missing_share, clean.missing_share)
        assert_allclose(columns.factor, clean.factor)


@pytest.mark.parametrize(
    "labels", [["DK", "SE", "NO", "FI"], ["REF", "ALT", "HET"], [".c", ".h", ".py", ".js"]]
)
def test_short_marks_among_labels_stay(read, judge, labels):
    table = copies(labels * 9, 2)
    assert not judge(table).missing_share.any() and read(table).notna().all(axis=None)


def test_a_count_beside_a_battery_keeps_its_nine(read):
    table = copies([*FIVE, 9], 3).assign(children=[0, 1, 2, 3] * 10 + [9])
    assert read(table).isna().sum().tolist() == [1, 1, 1, 0]


def test_a_code_is_known_later_where_training_had_none(read, judge):
    table = copies([*FIVE, -99], 3).assign(q3=[*FIVE, 1])
    later = pd.DataFrame(-99, [0], table.columns)
    assert read(later, like=read(table)).isna().all(axis=None)
    assert (
        judge(table).by_position("recode")[3]
        == judge(read(table)).by_position("recode")[3]
        == {-99: None}
    )


def test_an_array_is_read_like_a_frame(judge):
    table, skipped = ratings()
    columns = judge(table.mask(skipped, 9).to_numpy(np.uint8))
    assert_allclose(columns.centre, table.mask(skipped).mean())


def test_the_decision_is_told_and_can_be_overruled(read, judge):
    table = copies([*FIVE, -99, -99], 2)
    assert reading_of(read(table)).columns["q0"].missing == ["-99"]
    assert judge(table).by_position("changes")[0] == [
        Change("-99 is off the scale and is missing", 2)
    ]
    assert summarise_changes(judge(table).named_changes()) == [
        "-99 is off the scale and is missing: 4 cells in 'q0', 'q1'. "
        "--keep (keep= in Python) overrules that."
    ]
    for columns in (
        judge(table, keep="q0"),
        judge(read(table, keep="q0")),
        judge(read(table, numeric="q0")),
    ):
        assert list(columns.by_position("recode")) == [1] and not columns.missing_share[0]
    assert not sfumato.FCM(2).fit(table).columns_.by_position("recode")


def test_minus_one_beside_only_one_is_an_unticked_box(assert_alike):
    table, skipped = ratings()
    signs = pd.DataFrame(np.where(table > 2, 1, -1), columns=[f"Q9_{n}" for n in range(5)])
    signs = signs.mask(skipped)
    ticks = signs.apply(
        lambda box: pd.Categorical(box.map({-1: TICK_LEVELS[0], 1: TICK_LEVELS[1]}))
    )
    assert_alike(table.mask(skipped, -1).join(signs), table.mask(skipped).join(ticks))


def test_signs_among_signed_measurements_stay_numbers(read, judge):
    table = copies([-2.5, 0.5, 1.5, 2.25] * 5, 3).assign(label=[-1, 1] * 10)
    pd.testing.assert_frame_equal(read(table), table)
    assert not judge(table).by_position("recode")


def test_non_voters(shared_data, judge):
    path = shared_data / "surveys/nonvoters_data.csv"
    table, raw = sfumato.read_table(path), pd.read_csv(path)
    boxes = raw.filter(regex="Q(19|28|29)_").columns
    assert (table[boxes] == "not ticked").equals(raw[boxes] == -1)
    scales = raw.filter(regex="^Q").columns.difference(boxes)
    assert table[scales].isna().equals(raw[scales].isna() | (raw[scales] == -1))
    assert_allclose(judge(raw).missing_share, judge(table).missing_share)
