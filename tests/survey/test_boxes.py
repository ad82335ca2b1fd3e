"""Multi-select questions: spread over columns or joined in a cell, and who never saw them."""

import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.cli import main
from sfumato.columns.apply import apply_to_table
from sfumato.columns.codebook import TICK_LEVELS, Codebook, Entry, Kind
from sfumato.columns.rules.multiselect import find_options
from sfumato.files.reading import reading_of

N = 120
RNG = np.random.default_rng(0)
WAYS = ["bike", "bus", "car", "ferry", "taxi", "tram"]
ON = RNG.random((N, 6)) < np.where(np.arange(6) % 2 == np.arange(N)[:, None] % 2, 0.7, 0.2)
ON[:2] = False
BEFORE = pd.DataFrame({"a": RNG.integers(1, 6, N), "b": RNG.integers(1, 6, N)})
AFTER = pd.DataFrame({"y": RNG.integers(1, 6, N), "z": RNG.integers(1, 6, N)})
SOME = np.arange(N) % 5 == 0


def ticks(on, names):
    cells = pd.DataFrame(np.array(TICK_LEVELS)[on.astype(int)], columns=names)
    return cells.astype(pd.CategoricalDtype(TICK_LEVELS))


def boxes(on=ON, names=tuple(f"Q5_{n}" for n in range(6)), marks=1.0):
    return pd.DataFrame(np.broadcast_to(marks, on.shape), columns=names).where(on)


def lists(separator, ways=WAYS):
    return [separator.join(np.array(ways)[row]) or None for row in ON]


def survey(question, before=BEFORE, after=AFTER):
    return pd.concat([before, question, after], axis=1)


@pytest.mark.parametrize(
    ("names", "marks"),
    [
        ([f"Q5_{n} (Which? - Selected Choice - {way})" for n, way in enumerate(WAYS)], 1),
        ([f"Which? Select all. - {way}/{way}s" for way in WAYS], [f"{w}/{w}s" for w in WAYS]),
        ([f"Which? [{way}]" for way in WAYS], "Y"),
        ([f"Q5_{n}" for n in range(6)], [1, 2, 3, 4, 5, 6]),
        (WAYS, 1),
        (WAYS, WAYS),
    ],
)
def test_tick_columns(read, judge, names, marks):
    on = ON | np.array([1, 0, 0, 0, 0, 0], bool) & (np.arange(N)[:, None] > 3)  # a popular one
    table = survey(boxes(on, names, marks))
    pd.testing.assert_frame_equal(read(table)[names], ticks(on, names))
    assert judge(table).kinds[2:8].tolist() == [Kind.TICK] * 6


def test_constants_with_gaps_are_no_ticks(read, judge):
    constants = pd.DataFrame({"wave": 1, "consent": 1, "version": 1, "site": "Oslo"}, range(N))
    table = survey(constants[~SOME].reindex(range(N)))
    assert "tick" not in [column.kind for column in reading_of(read(table)).columns.values()]
    assert not judge(table).by_position("recode")


def test_ticks_can_be_declared_and_refused(read, judge):
    table = survey(pd.DataFrame({"p": [1, None] * 60, "r": [1, -99, None] * 40}))
    declared = read(table, ticks=["p", "r"])
    for found in declared, read(table, like=declared):
        assert found["p"].cat.codes[:2].tolist() == [1, 0]
        assert found["r"].cat.codes[:3].tolist() == [1, 0, -1]
    table = survey(boxes())
    assert read(table, keep="Q5_*")["Q5_0"].isna().any() and not judge(
        table, keep="all"
    ).by_position("recode")


def test_who_left_early_saw_no_box(assert_alike):
    after = AFTER[~SOME].reindex(range(N))
    raw = boxes(ON & ~SOME[:, None])
    clean = ticks(ON, raw.columns)[~SOME].reindex(range(N))
    assert clean.iloc[1].tolist() == ["not ticked"] * 6  # this one went on to answer
    assert_alike(survey(raw, after=after), survey(clean, after=after))


def test_a_blank_is_counted_as_unticked_or_as_unseen_but_not_both(read, judge):
    table = survey(boxes(ON & ~SOME[:, None]), after=AFTER[~SOME].reindex(range(N)))
    for given in table, read(table):
        counts = [change.n_cells for change in judge(given).named_changes()["Q5_0"]]
        assert counts == [np.sum(~ON[~SOME, 0]), SOME.sum()]


@pytest.mark.parametrize(("route", "are_missing"), [("Form B", True), ("No", False)])
def test_routing_past_a_question(read, judge, route, are_missing):
    before = BEFORE.assign(gate=np.where(SOME, route, "Yes"))
    after = AFTER.assign(y=AFTER["y"].mask(SOME & (not are_missing)))
    table = survey(boxes(ON & ~SOME[:, None]), before, after)
    assert read(table)["Q5_0"].isna().tolist() == (SOME & are_missing).tolist()
    assert judge(table).missing_share[3] == pytest.approx(0.2 * are_missing)


def test_unseen_boxes_can_be_kept_unticked(read):
    table = survey(boxes(ON & ~SOME[:, None]), after=AFTER[~SOME])
    assert read(table, ticks="Q5_*")["Q5_0"].isna().any()
    assert read(table, ticks="Q5_*", keep="Q5_*")["Q5_0"].notna().all()


def test_a_form_that_was_never_opened(assert_alike):
    form = pd.DataFrame(ON * ~SOME[:, None] * 1, columns=[f"way___{n}" for n in range(6)])
    raw = form.assign(trips=AFTER["y"].mask(SOME), travel_complete=np.where(SOME, 0, 2))
    raw.loc[1, ["trips", "travel_complete"]] = 0  # typed, and then left unfinished
    clean = raw.copy().astype(float)
    clean.loc[SOME, form.columns] = np.nan
    first = BEFORE.assign(start_complete=2)
    assert_alike(first.join(raw), first.join(clean))


def test_typed_zeros_stay(read, judge):
    zeros = pd.DataFrame(ON * ~SOME[:, None] * 1, columns=[f"Q5_{n}" for n in range(6)])
    table = survey(zeros, after=AFTER[~SOME])
    assert read(table)["Q5_0"].notna().all() and not judge(table).codebook.skip_rules


def test_options_in_one_cell_by_every_way_in(assert_alike):
    clean = ticks(ON, [f"{way} (To work)" for way in WAYS])
    assert_alike(survey(pd.DataFrame({"To work": lists(";")})), survey(clean))


@pytest.mark.parametrize(
    ("separator", "ways"),
    [
        (", ", WAYS),
        (" ", WAYS),
        ("|", WAYS),
        (",", ["1", "2", "3", "4", "10", "11"]),
        (", ", ["bike (own, hired)", "bus, tram or train", "car", "ferry", "on foot", "taxi"]),
    ],
)
def test_separators(read, judge, separator, ways):
    table = survey(pd.DataFrame({"How": lists(separator, ways)}))
    clean = survey(ticks(ON, [f"{way} (How)" for way in ways]))
    pd.testing.assert_frame_equal(read(table), clean)
    assert judge(table).names == list(clean)


def test_typed_answers_beside_options_are_one_tick(read):
    cells = lists(";")
    cells[0], cells[1] = "bus;my brother Sam drives me", "BUS;"
    table = read(survey(pd.DataFrame({"How": cells})))
    assert table["any other (How)"].cat.codes[:3].tolist() == [1, 0, 0]
    assert table["bus (How)"].cat.codes[:2].tolist() == [1, 1]
    assert "Sam" not in str(list(table))


@pytest.mark.parametrize(
    "cells",
    [
        ["Portland, OR", "Portland, ME", "Salem, OR", "Augusta, ME", "Salem, MA", "Abroad"],
        ["Yes, often", "Yes, once", "No", "No, but I would"],
        [f"{a}, {b}" for a in ("Ng", "Ali", "Roy", "Fox") for b in ("Al", "Bo", "Cy", "Di")],
        ["A|A", "A|G", "G|A", "G|G"],
        ["1,5", "2,5", "1", "2", "5", "3,5", "3"],
        [f"{a}{b} {c}" for a in ("", "Far ") for b in ("East", "West") for c in "ABCD"],
    ],
)
def test_cells_that_list_no_options_stay(read, judge, cells):
    table = pd.DataFrame({"x": cells * 6, "y": [1, 2] * 3 * len(cells)})
    assert list(read(table)) == judge(table).names == ["x", "y"]


def test_two_digits_with_a_comma(read):
    table = pd.DataFrame({"x": ["1", "2", "1,2", "3"] * 5, "y": 1})
    assert read(table).iloc[2, :3].tolist() == ["ticked", "ticked", "not ticked"]
    assert read(table.assign(y="0,75"))["x"][2] == 1.2


def test_lists_can_be_declared_and_refused(read, judge, tmp_path, capsys):
    table = pd.DataFrame({"x": ["bus, tram", "car, tram"] * 5, "y": [1, 2] * 5})
    assert list(read(table, multi="x")) == ["bus (x)", "car (x)", "tram (x)", "y"]
    table.to_csv(tmp_path / "a.csv", index=False)
    assert main(["inspect", str(tmp_path / "a.csv"), "--multi", "x"]) == 0
    assert "car (x)" in capsys.readouterr().out
    table = survey(pd.DataFrame({"How": lists(";")}))
    assert list(read(table, keep="How")) == judge(table, keep="How").names == list(table)
    assert judge(table, ignore=[4]).left_out() == {"z": "ignored on request"}


def test_star_wars(shared_data):
    table = sfumato.read_table(shared_data / "surveys/StarWars.csv")
    films, has_seen_any = table.iloc[:, 3:9], table.iloc[:, 1] == "Yes"
    assert films.isna().sum().tolist() == [100] * 6
    assert (films[~has_seen_any] == "not ticked").all(axis=None)
    assert (films[has_seen_any] == "not ticked").all(axis=1).sum() == 1  # who went on to answer


def test_thanksgiving_keeps_all_its_side_dishes(shared_data, judge):
    path = shared_data / "surveys/thanksgiving-2015-poll-data.csv"
    for columns in judge(sfumato.read_table(path)), judge(pd.read_csv(path)):
        assert columns.kinds[11:25].tolist() == [Kind.TICK] * 14
        assert not columns.reasons[11:25].any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow", None])
def test_any_dtype_and_index(judge, backend):
    question = boxes(ON & ~SOME[:, None]).assign(How=lists(";"))
    question["at"] = pd.date_range("2020", periods=N, tz="UTC")
    table = survey(question, BEFORE.mask(ON[:, :2], -99), AFTER[~SOME])
    other = table.convert_dtypes(dtype_backend=backend) if backend else table.astype(object)
    assert judge(other.set_axis([0] * N)).named_changes() == judge(table).named_changes() != {}


def test_options_are_found_among_thousands_of_own_answers():
    own = {f"by line {row}, then route {row}": 1 for row in range(2500)}
    listed = {",".join(np.compress(row, WAYS)): 400 for row in ON if row.any()}
    assert find_options("Q5", own | listed, []).labels == WAYS
    assert find_options("Q5", own, []) is None


def test_a_recode_to_zero_is_no_recode_to_missing():
    table = pd.DataFrame({"box": [1, np.nan, 1]})
    codebook = Codebook({"box": Entry(recode={None: 0})})
    assert apply_to_table(codebook, table, {"box": 0})["box"].tolist() == [1, 0, 1]


def test_a_few_missing_numbers_beside_rarely_ticked_boxes_show_no_skip(read):
    rare = ON & (np.arange(N)[:, None] % 12 == 1)
    table = survey(boxes(rare), after=AFTER[np.arange(N) % 30 > 0])
    assert read(table)["Q5_0"].notna().all()


@pytest.mark.parametrize(
    ("yes", "no", "expected"),
    [
        ("Yes", "No", {"ticked": 40, "not ticked": 80}),
        ("1", "2", {"ticked": 40, "2": 80}),
        ("Tak", "Nie", {"Tak": 40, "Nie": 80}),
        ("x", "Not shown", {"ticked": 40}),
        ("x", "Don't know", {"ticked": 40, "Don't know": 80}),
    ],
)
def test_an_unknown_word_in_a_later_file_is_no_tick(read, yes, no, expected):
    is_ticked = np.arange(N) % 3 == 0
    first = read(BEFORE.assign(tv=np.where(is_ticked, "x", None)))
    later = read(BEFORE.assign(tv=np.where(is_ticked, yes, no)), like=first)
    assert later["tv"].astype(object).value_counts().to_dict() == expected


@pytest.mark.parametrize("initial", "YJSO")
def test_an_initial_beside_a_reason_is_a_box(read, initial):
    flag, why = np.where(SOME, initial, None), np.where(SOME, np.resize(["cost", "time"], N), None)
    assert ((read(BEFORE.assign(flag=flag, why=why))["flag"] == "ticked") == SOME).all()


def test_a_slip_in_a_box_is_a_doubt(read):
    table = read(BEFORE.assign(tv=["xx", *np.where(SOME, "x", None)[1:]]))
    (doubt,) = reading_of(table).codebook.entry("tv").doubts
    assert "tick box but for 'xx'" in doubt.text()
