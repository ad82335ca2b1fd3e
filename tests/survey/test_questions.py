"""What makes one question, under which labels, and on which base."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.columns.codebook import Kind, attached_codebook

N = 240
RNG = np.random.default_rng(0)
PETS = ["Cat", "Dog", "Fish", "Bird"]
HAS = RNG.random((N, 4)) < [0.7, 0.4, 0.3, 0.2]
BASIS = pd.DataFrame(RNG.normal(3 * (np.arange(N) % 2), size=(3, N)).T.round(2)).add_prefix("x")
ASKED = np.arange(N) % 3 > 0


def fit(table, **parameters):
    parameters = {"basis": "x*", "search": "restarts", "random_state": 0} | parameters
    return sfumato.WeightedKernelFCM(2, **parameters).fit(table)


def totals(table, question, model=None):
    """The question's figures over all rows, and its bases."""
    frame = sfumato.crosstabs(model or fit(table), table).frame
    lines = frame[(frame.question == question) & (frame.cluster == "all")]
    return dict(zip(lines.answer, lines.value, strict=True)), set(lines.base)


def shares(ticks):
    return pytest.approx(dict(zip(PETS, ticks.mean(axis=0), strict=True))), {len(ticks)}


def joined(separator, ticks=HAS):
    return pd.Series([separator.join(np.compress(row, PETS)) for row in ticks])


@pytest.mark.parametrize("unticked", ["Not selected", "nicht gewählt", "Ei valittu"])
def test_a_label_or_a_word_for_unticked(read, tmp_path, unticked):
    boxes = pd.DataFrame(np.where(HAS, PETS, unticked)).add_prefix("q7_")[ASKED]
    raw = BASIS.join(boxes)
    for table in raw, read(raw):
        assert totals(table, "q7") == shares(HAS[ASKED])
    sfumato.save(fit(read(raw)), tmp_path / "model.npz")
    model = sfumato.load(tmp_path / "model.npz")
    assert totals(read(raw, like=model), "q7", model) == shares(HAS[ASKED])


def test_declared_boxes_keep_their_labels(read):
    for unticked in "Not selected", "":
        raw = BASIS.join(pd.DataFrame(np.where(HAS, PETS, unticked)).add_prefix("q7_"))
        assert totals(read(raw, ticks="q7_*"), "q7") == shares(HAS)


def test_items_with_the_same_two_answers_are_no_boxes(read):
    table = read(pd.DataFrame(np.where(HAS, "Agree", "Unsure")).add_prefix("q7_"))
    assert Kind.TICK not in [entry.kind for entry in attached_codebook(table).entries.values()]


def test_one_choice_spread_over_columns(read):
    choice = np.eye(5, 4, dtype=bool)[RNG.integers(5, size=N)]
    raw = BASIS.join(pd.DataFrame(np.where(choice, PETS, None), columns=PETS).add_prefix("Best - "))
    for table in raw, read(raw):
        assert totals(table, "Best") == shares(choice[choice.any(axis=1)])
    assert sfumato.crosstabs(fit(raw), raw, columns="Best").tabulation.tables[0].question.kind == (
        "choice"
    )


def test_flags_that_exclude_each_other_are_no_choice(read):
    flags = np.eye(6, 2, dtype=bool)[np.arange(N) % 6]
    table = read(BASIS.join(pd.DataFrame(np.where(flags, "Y", None), columns=["died", "moved"])))
    assert table[["died", "moved"]].notna().all(axis=None)


@pytest.mark.parametrize(("mark", "share"), [("Y", 0.3), ("Ja", 0.85), (1, 0.3)])
def test_a_flag_beside_its_reason(read, judge, mark, share):
    flagged = RNG.random(N) < share
    raw = BASIS.copy()
    raw.insert(1, "stopped", pd.Series(mark, raw.index).where(flagged))
    raw.insert(2, "why", pd.Series(RNG.choice(["Moved", "Ill"], N)).where(flagged))
    assert read(raw)["stopped"].cat.codes.tolist() == flagged.tolist()
    assert (judge(raw).kinds[1], judge(raw).missing_share[1]) == (Kind.TICK, 0)


def test_a_lone_one_among_blanks_is_a_doubt(read):
    table = read(BASIS.assign(member=pd.Series(1, BASIS.index).where(ASKED)))
    entry = attached_codebook(table).entry("member")
    assert entry.kind == Kind.NUMBER and "ticks" in entry.doubts[0].text()


@pytest.mark.parametrize(("separator", "joint"), [(" ", "/"), (";", "_")])
def test_a_multi_select_that_is_both_joined_and_spread(read, judge, separator, joint):
    boxes = pd.DataFrame(HAS * 1, columns=PETS).add_prefix(f"Pets{joint}")
    raw = BASIS.assign(Pets=joined(separator)).join(boxes)
    for table in raw, read(raw):
        assert judge(table).names == list(raw) and list(judge(table).left_out()) == ["Pets"]
        assert totals(table, "Pets") == shares(HAS)


def test_a_category_beside_its_dummies_stays(judge):
    pet = pd.Series(RNG.choice(PETS, N))
    assert not judge(BASIS.assign(pet=pet).join(pd.get_dummies(pet, "pet", dtype=int))).left_out()


@pytest.mark.parametrize("others", [["No", "Maybe"], ["Nein"], ["没有养过"]])
def test_the_base_of_a_routed_multi_select_is_those_who_were_asked(read, others):
    ticks = HAS | ~HAS.any(axis=1, keepdims=True)
    gate = np.where(ASKED, "Yes", RNG.choice(others, N))
    raw = BASIS.assign(Any=gate, Which=joined("|", ticks).where(ASKED))
    for table in raw, read(raw):
        assert totals(table, "Which") == shares(ticks[ASKED])
    assert (read(raw)["Cat (Which)"][gate == others[0]] == "not ticked").all()
    assert "said no to 'Any'" in repr(sfumato.crosstabs(fit(raw), raw))


@pytest.mark.parametrize("separator", ["┋", "、", "，", "；"])  # noqa: RUF001
def test_separators_of_other_scripts_and_a_mark_for_not_asked(read, separator):
    raw = BASIS.assign(Which=joined(separator).where(ASKED, "Not asked"))
    assert totals(read(raw), "Which") == shares(HAS[ASKED])


@pytest.mark.parametrize("container", [list, partial(np.array, dtype=str), set])
def test_lists_of_tags_are_options(read, tmp_path, container):
    tags = pd.Series([container(np.compress(row, PETS).tolist()) for row in HAS]).where(ASKED, None)
    raw, tables = BASIS.assign(Tags=tags), []
    if container is not set:
        raw.to_parquet(tmp_path / "a.parquet")
        tables = [read(raw), sfumato.read_table(tmp_path / "a.parquet")]
        tables.append(pd.read_parquet(tmp_path / "a.parquet", dtype_backend="pyarrow"))
    for table in raw, *tables:
        assert totals(table, "Tags") == shares(HAS[ASKED])
    assert isinstance(raw.Tags[1], type(container([])))


@pytest.mark.parametrize("estimator", [sfumato.WeightedKernelFCM, sfumato.FCM])
def test_vectors_are_numbers(read, tmp_path, estimator):
    raw = pd.DataFrame({"place": pd.Series(list(BASIS.to_numpy()))})
    expected = estimator(2, random_state=0).fit(BASIS).membership_
    for table in raw, read(raw):
        sfumato.save(estimator(2, random_state=0).fit(table), tmp_path / "model.npz")
        model = sfumato.load(tmp_path / "model.npz")
        for later in raw[:1], read(raw[:1], like=model):
            np.testing.assert_allclose(model.predict_proba(later), expected[:1], atol=1e-6)
    with pytest.raises(ValueError, match="list of 3 numbers"):
        model.predict(pd.DataFrame({"place": [[1.0, 2.0]]}))


@pytest.mark.parametrize("cells", [["[0,5]", "[5,10]"], ["[0,5]", "(5,10]"], ["[none]", "[other]"]])
def test_labels_in_brackets_stay(read, cells):
    assert list(read(BASIS.assign(band=cells * (N // 2)))) == [*BASIS, "band"]


def test_a_refusal_at_the_end_of_a_declared_scale_is_in_no_mean():
    order = ["Poor", "Fair", "Good", "Great", "Don't know"]
    codes = np.arange(N) % 5
    table = BASIS.assign(Service=pd.Categorical.from_codes(codes, order, ordered=True))
    figures, _ = totals(table, "Service", fit(table, ordinal={"Service": order}))
    assert figures["Don't know"] == pytest.approx(0.2)
    assert figures["Top two (Good, Great)"] == pytest.approx(0.5)
    assert figures["Mean (1 = Poor, 4 = Great)"] == pytest.approx(2.5)


def test_an_outlier_brings_a_median_and_marks_the_means_that_it_moved(tmp_path):
    table = BASIS.assign(Years=np.append(32000, RNG.gamma(3, size=N - 1).round(1)))
    model = fit(table)
    tables = sfumato.crosstabs(model, table, columns="Years")
    medians = [*table.Years.groupby(model.labels_).median(), table.Years.median()]
    assert tables["Years"].loc["Median"].tolist() == pytest.approx(medians)
    assert tables["Years"].loc["Mean", "all"] == pytest.approx(table.Years.mean())
    is_marked = ["†" in mark for mark in tables.tabulation.tables[0].marks[0]]
    assert is_marked == [model.labels_[0] == 0, model.labels_[0] == 1, True]
    assert "far from all others" in repr(tables)
    assert list(sfumato.crosstabs(model, table[1:])["Years"].index) == ["Mean"]


@pytest.mark.parametrize(
    ("template", "titles"),
    [
        ("home/{question}/{pet}", ["home/own", "home/want"]),
        (
            "Q{number}_{place} (Which do you {question}? - {pet})",
            ["Which do you own?", "Which do you want?"],
        ),
    ],
)
def test_neighbouring_questions_stay_apart(read, template, titles):
    names = [
        template.format(number=number, question=question, place=place, pet=pet)
        for number, question in enumerate(["own", "want"])
        for place, pet in enumerate(PETS)
    ]
    table = read(BASIS.join(pd.DataFrame(np.c_[HAS, ~HAS] * 1, columns=names)))
    assert [totals(table, title) for title in titles] == [shares(HAS), shares(~HAS)]


def test_no_answer_beside_a_label_and_not_selected_is_missing(read):
    boxes = pd.DataFrame(np.where(HAS, PETS, "Not selected")).add_prefix("q7_")
    raw = BASIS.join(boxes[ASKED]).fillna("No answer")
    model = fit(read(raw))
    for table in raw, read(raw), read(raw, like=model):
        assert totals(table, "q7", model) == shares(HAS[ASKED])


def test_a_codebook_joins_boxes_and_batteries():
    answers = pd.DataFrame(np.where(HAS, "Yes", "No"), columns=list("abcd"))
    ratings = pd.DataFrame(RNG.integers(1, 6, (N, 2)), columns=["r", "s"])
    table = BASIS.join([answers, ratings])
    lines = {
        "column": list("abcdrs"),
        "question": ["Pets"] * 4 + ["Vets"] * 2,
        "label": [*PETS, "Price", "Care"],
    }
    model = fit(table, codebook=pd.DataFrame(lines))
    tables = sfumato.crosstabs(model, table)
    assert tables.questions[3:] == ["Pets", "Vets", "Vets: Price", "Vets: Care"]
    assert totals(table, "Pets", model) == shares(HAS)
    assert tables["Vets"]["all"].tolist() == pytest.approx(ratings.mean().tolist())
    assert sfumato.crosstabs(model, table, columns="Pets").questions == ["Pets"]


def test_a_model_without_questions_gets_the_same_tables(read):
    boxes = pd.DataFrame(np.where(HAS, PETS, None)).add_prefix("q7_")
    model = fit(table := read(BASIS.join(boxes).assign(Which=joined(";"))))
    expected, codebook = sfumato.crosstabs(model, table).frame, model.columns_.codebook
    bare = codebook.with_fields(codebook.entries, question=None, label=None)
    model.columns_ = replace(model.columns_, codebook=bare)
    assert not model.columns_.by_position("question")
    pd.testing.assert_frame_equal(sfumato.crosstabs(model, table).frame, expected)


def test_an_outlier_in_a_later_wave_brings_a_median():
    table = BASIS.assign(Years=RNG.gamma(3, size=N).round(1))
    later = table.assign(Years=np.append(32000, table.Years[1:]))
    figures, _ = totals(later, "Years", fit(table))
    assert figures == pytest.approx({"Mean": later.Years.mean(), "Median": later.Years.median()})
