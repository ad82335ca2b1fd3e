"""Scales and what stands beside them, codes that look alike, and units."""

import numpy as np
import pandas as pd
import pytest

from sfumato.columns.codebook import Kind

AGREE = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]


def one_column(cells):
    return pd.DataFrame({"x": cells, "y": np.arange(len(cells)) % 2})


def test_words_for_no_answer_are_gaps_by_every_way_in(assert_alike):
    rng = np.random.default_rng(0)
    ranks = rng.integers(3, size=(90, 3)) + 2 * (np.arange(90)[:, None] % 2)
    table = pd.DataFrame(np.array(AGREE)[ranks], columns=list("abc"))
    skipped = rng.random(ranks.shape) < 0.2
    clean = table.mask(skipped).astype(pd.CategoricalDtype(AGREE, ordered=True))
    assert_alike(table.mask(skipped, "Not applicable"), clean)


@pytest.mark.parametrize(
    ("scale", "others"),
    [
        (AGREE, ["Not asked", "Don\u2019t know", "No opinion", "Not sure/Refused", "-99"]),
        (["1", "2", "3", "4", "5"], ["Don't know", "99"]),
        (["4 Not well at all", "3 Not too well", "2 Quite well", "1 Extremely well"], ["8 DK"]),
        (["No, not rude at all", "Yes, somewhat rude", "Yes, very rude"], []),
        (["Very difficult", "Somewhat difficult", "Somewhat easy", "Very easy"], ["Doesn't apply"]),
        (["Disagree strongly", "Disagree a little", "Agree a little", "Agree strongly"], []),
        (["1 Very left", "2 Somewhat left", "3 Centre", "4 Very right"], []),
        (["Very unfavorably", "Somewhat favorably", "Very favorably"], ["Unfamiliar (N/A)"]),
        (["Not sure", "Somewhat sure", "Very sure"], []),
    ],
)
def test_scales(read, judge, scale, others):
    table = one_column((scale + others)[::-1] * 4)
    for columns in judge(table), judge(read(table)):
        assert (columns.kinds[0], columns.vocabulary.levels(0)) == (Kind.ORDERED, scale)
        assert sum(
            change.n_cells for change in columns.by_position("changes").get(0, ())
        ) == 4 * len(others)


@pytest.mark.parametrize(
    ("answers", "gaps"),
    [
        (["Yes", "No", "Don't know"], ["Not applicable", "Not asked"]),
        (["Bus", "Car", "Not applicable", "Unknown"], ["Not asked"]),
        (["Answered", "Busy", "No answer"], []),
        (["1 North", "2 South", "3 East"], []),
        (["1 Not married", "2 Not working", "3 Other"], []),
        (["Very good food", "Good service", "Very bad wine"], []),
        (["10115", "20095", "80331", "Unknown"], []),
    ],
)
def test_unordered_answers_stay(read, judge, answers, gaps):
    table = one_column((answers + gaps) * 4)
    for columns in judge(table), judge(read(table)):
        assert (columns.kinds[0], columns.vocabulary.levels(0)) == (Kind.CATEGORY, sorted(answers))


@pytest.mark.parametrize("option", ["keep", "categorical"])
def test_dont_know_can_be_kept(read, judge, option):
    table = one_column([*AGREE, "Don't know"] * 4)
    for columns in judge(table, **{option: "x"}), judge(read(table, **{option: "x"})):
        assert len(columns.vocabulary.levels(0)) == 6


@pytest.mark.parametrize(
    ("cells", "n_levels"),
    [
        (["250.1", "250.10", "401.9", "V45.1"], 4),
        (["250.1", "250.10", "401.9", "428"], 4),
        (["250.1", "250.2", "401.9", "V45.1", "E849"], 5),
        (["DCe", "dce", "DcE", "Dce"], 4),
        (["1.5", "1.50", "2.25"], 2),
        (["PhD", "phd", "MSc", "MSC"], 2),
        (["YEs", "yes", "Yes"], 1),
    ],
)
def test_codes_that_look_alike(read, cells, n_levels):
    column = read(one_column(cells * 10))["x"]
    assert column.nunique() == n_levels and column.notna().all()


def test_a_later_file_in_other_units(read):
    first = read(one_column(["60 lb", "72.5 lb"]))
    assert read(one_column(["61 lbs", "62"]), like=first)["x"].tolist() == [61, 62]
    for cells in ["30 kg"], ["61 lb", "30 kg"]:
        with pytest.raises(ValueError, match=r"Column 'x'.*in 'kg', but were in 'lb'"):
            read(one_column(cells), like=first)


def test_a_percentage_has_one_value(read):
    first = read(one_column(["97%", "0.51", "3%", "1"]))
    assert first["x"].tolist() == [97, 51, 3, 100]
    assert read(one_column(["0.51"]), like=first)["x"].tolist() == [51]
    assert read(one_column(["97%", "51", "0.5"]))["x"].tolist() == [97, 51, 0.5]
    assert read(one_column(["0.25%", "0.5"]))["x"].tolist() == [0.25, 0.5]
