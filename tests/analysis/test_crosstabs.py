"""The tables, as read back from the workbook, against pandas and SciPy."""

import re
from itertools import combinations, takewhile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import sfumato
from sfumato.analysis.crosstabs.questions import MEAN, SHARE, Line, TabulatedQuestion
from sfumato.analysis.crosstabs.tabulation import Crosstab
from sfumato.analysis.significance import holm
from sfumato.report.excel.tables import tables_content, write_tables

openpyxl = pytest.importorskip("openpyxl")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

AGREE = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
NAMES = ["=1+1", "Rents", "R&D <b>"]


@pytest.fixture(scope="module")
def survey():
    rng, n = np.random.default_rng(0), 420
    group = rng.choice(3, n, p=[0.55, 0.33, 0.12])

    def rating(means, top=5):
        return np.round(np.array(means)[group] + rng.normal(0, 0.8, n)).clip(1, top).astype(int)

    def partly_blank(cells, share=0.9):
        return pd.Series(cells).where(rng.random(n) < share)

    pets = rng.random((n, 3)) < np.array([[0.2, 0.5, 0.4], [0.7, 0.5, 0.4], [0.3, 0.5, 0.9]])[group]
    table = {f"B{i}": rating(np.roll([1, 3, 5], i)) for i in range(6)}
    table |= {
        "Trust": partly_blank(
            pd.Categorical.from_codes(rating([2, 3, 4]) - 1, AGREE, ordered=True)
        ),
        "Price": pd.Categorical.from_codes(rating([3, 3, 3]) - 1, AGREE[::-1], ordered=True),
        "Rating": np.append(700, partly_blank(rating([2, 2.5, 3]))[1:]),
        "=Home": partly_blank(np.where(rng.random(n) < 0.2 + 0.3 * group, "Rents", "=1+1")),
        "Rare": np.where(rng.random(n) < 0.01 + 0.08 * group, "c", rng.choice(["a", "b"], n)),
        "Age": pd.Categorical.from_codes(rating([2] * 3, 3) - 1, ["18-29", "30-59", "60+"], True),
        "Spend": 1e9 + np.append(500, partly_blank(rng.normal(group, 2))[1:]),
        "Follow-up": partly_blank(rng.normal(3 * group), 0.35),
        "Pets": [";".join(np.array(["Cat", "Dog", "Fish"])[has]) or "Dog" for has in pets],
        "Ad_1": partly_blank(rng.integers(2, size=n)),
        "Ad_2": partly_blank(rng.integers(2, size=n)),
        "w": np.append(rng.lognormal(0, 0.3, n - 5), [0] * 5),
    }
    table["w"] *= np.where(table["Rare"] == "c", 2, 1)
    return pd.DataFrame(table)


@pytest.fixture(scope="module")
def model(survey):
    model = sfumato.FCM(3, basis="B*", random_state=0)
    return sfumato.name_clusters(model.fit(survey, sample_weight="w"), NAMES)


@pytest.fixture(scope="module")
def tables(model, survey):
    return sfumato.crosstabs(model, survey)


@pytest.fixture(scope="module")
def path(tables, tmp_path_factory):
    tables.to_excel(path := tmp_path_factory.mktemp("tables") / "tables.xlsx")
    return path


def read_back(path):
    """Each table's title, and its rows as a label, figures with the total first, and marks."""
    rows, by_title = list(openpyxl.load_workbook(path)["Tables"].values)[2:], {}
    while rows:
        head, *body = takewhile(lambda row: row[0] is not None, rows)
        title = re.fullmatch(r"(?s)\d+\. (.*?)(  \[.*\])?", head[0])[1]
        by_title[title] = [
            (row[0], np.array([row[1], *row[2::2]], float), row[3::2]) for row in body
        ]
        rows = rows[len(body) + 2 :]
    return by_title


def variable(table, title, label):
    """What a row of the workbook claims to average, by its words alone."""
    if title not in table:
        names = [label, f"{label} ({title})", f"{title} - {label}"]
        cells = table[next(name for name in names if name in table)]
        return cells.isin([1, "ticked"]).astype(float).where(cells.notna())
    cells = table[title]
    levels = list(cells.cat.categories) if cells.dtype == "category" else cells.dropna().unique()
    if title == "Pets":
        return cells.str.contains(label).astype(float)
    if label == "Mean":
        return cells
    if label == f"Mean (1 = {levels[0]}, {len(levels)} = {levels[-1]})":
        return (cells.cat.codes + 1.0).where(cells.notna())
    if box := re.fullmatch(r"(?:Top|Bottom) two \((.*), (.*)\)", str(label)):
        chosen = [end if cells.dtype == "category" else int(end) for end in box.groups()]
    elif label == "All other answers":
        chosen = [level for level in levels if level not in range(11)]
    else:
        chosen = [label]
    return cells.isin(chosen).astype(float).where(cells.notna())


def figures(x, w):
    x, w = x[x.notna() & (w > 0)], w[x.notna() & (w > 0)]
    return {
        "value": np.average(x, weights=w) if len(x) else np.nan,
        "Standard deviation": np.sqrt(np.cov(x, aweights=w)) if len(x) > 1 else np.nan,
        "Base: rows that answered": len(x),
        "Weighted base": w.sum(),
        "Effective base": w.sum() ** 2 / (w**2).sum() if len(x) else 0,
    }


def weighted_median(x, w):
    x = x[x.notna() & (w > 0)].sort_values()
    return x[w[x.index].cumsum() >= w[x.index].sum() / 2].iloc[0]


def assert_as_pandas(path, table, labels, w):
    """Returns the number of figures."""
    groups = [labels >= 0, *(labels == cluster for cluster in range(labels.max() + 1))]
    header = list(openpyxl.load_workbook(path)["Tables"].values)[1]
    np.testing.assert_allclose([header[1], *header[2::2]], [w[g].sum() / w.sum() for g in groups])
    n_figures, expected = 0, [{}]
    for title, rows in read_back(path).items():
        for label, values, _ in rows:
            if label == "Median":
                expected = [group | {label: weighted_median(table[title][g], w[g])}
                            for group, g in zip(expected, groups, strict=True)]  # fmt: skip
            if label not in expected[0]:
                x = variable(table, title, label)
                expected, label = [figures(x[g], w[g]) for g in groups], "value"
            wanted = [group[label] for group in expected]
            np.testing.assert_allclose(values, wanted, 1e-10, 1e-13, err_msg=f"{title} {label}")
            n_figures += len(values)
    return n_figures


def scipy_p_values(x, w, labels, is_mean):
    """By pair of clusters that are large enough."""
    groups = [x.notna() & (labels == cluster) for cluster in range(labels.max() + 1)]
    summaries = [figures(x[g], w[g]) for g in groups]
    squares = [
        ((x[g] - summary["value"]) ** 2, w[g]) for g, summary in zip(groups, summaries, strict=True)
    ]
    actual = sum((s * v**2).sum() for s, v in squares if v.any())
    assumed = sum(np.average(s, weights=v) * (v**2).sum() for s, v in squares if v.any())
    effect, p = max(actual / assumed, 1) if assumed else 1, {}
    large = [c for c, summary in enumerate(summaries) if summary["Effective base"] >= 30]
    for pair in combinations(large, 2):
        keys = "value", "Standard deviation", "Effective base"
        mean, deviation, n = np.array([[summaries[c][key] for c in pair] for key in keys])
        n = n / effect
        counts = np.array([mean * n, (1 - mean) * n])
        if is_mean:
            both = np.c_[mean, deviation, n].ravel()
            p[pair] = max(stats.ttest_ind_from_stats(*both, equal)[1] for equal in (True, False))
        elif stats.contingency.expected_freq(counts).min() >= 5:
            p[pair] = stats.chi2_contingency(counts, correction=False)[1]
        else:
            yes = (mean * n.round()).round()
            sides = [stats.fisher_exact([yes, n.round() - yes], s)[1] for s in ("less", "greater")]
            p[pair] = min(2 * min(sides), 1)
    return p


def assert_as_scipy(tables, path, table, labels, w):
    """Returns the number of tests."""
    read, n_tests = read_back(path), 0
    for title, tests in tables.tests.groupby("question", sort=False):
        letters = {}
        for (answer, statistic), pairs in tests.groupby(["answer", "statistic"], sort=False):
            x = variable(table, title, answer)
            expected = scipy_p_values(x, w, labels, statistic == "mean")
            assert list(zip(pairs.cluster, pairs.other, strict=True)) == list(expected)
            np.testing.assert_allclose(pairs.p_value, list(expected.values()), 1e-5, 1e-300)
            n_tests += len(pairs)
            for pair in pairs[pairs.adjusted < 0.05][["cluster", "other"]].to_numpy().tolist():
                lower, higher = sorted(
                    pair, key=lambda c: figures(x[labels == c], w[labels == c])["value"]
                )
                letters[answer, higher] = letters.get((answer, higher), "") + "ABCDEFG"[lower]
        shown = {(row[0], c): mark for row in read.pop(title) for c, mark in enumerate(row[2])}
        shown = {key: (mark or "").strip("*†") for key, mark in shown.items()}
        assert {key: mark for key, mark in shown.items() if mark} == letters
    assert {mark for rows in read.values() for row in rows for mark in row[2]} <= {None, "*"}
    return n_tests


def test_every_figure_and_test_is_as_pandas_and_scipy_have_it(model, survey, tables, path):
    assert assert_as_pandas(path, survey, model.labels_, survey.w) > 500
    assert assert_as_scipy(tables, path, survey, model.labels_, survey.w) > 80


def test_what_each_kind_of_question_shows(tables):
    def answers(question):
        return tables[question].index.tolist()

    top, bottom = "Top two (Agree, Strongly agree)", "Bottom two (Strongly disagree, Disagree)"
    mean = "Mean (1 = Strongly disagree, 5 = Strongly agree)"
    assert answers("Trust") == [*AGREE, top, bottom, mean]
    assert answers("Price")[5] == "Top two (Strongly agree, Agree)"
    assert answers("B0") == [1, 2, 3, 4, 5, "Top two (4, 5)", "Bottom two (1, 2)", "Mean"]
    assert answers("Rating")[5:7] == ["All other answers", "Top two (4, 5)"]
    assert answers("Age") == ["18-29", "30-59", "60+"]
    assert answers("Follow-up") == ["Mean"] and answers("Spend") == ["Mean", "Median"]
    assert answers("Pets") == ["Cat", "Dog", "Fish"]
    assert answers("Ad") == ["Ad_1", "Ad_2"]
    assert "w" not in tables
    assert "A  =1+1 (" in repr(tables) and "\n  Strongly agree  " in repr(tables)


def test_the_basis_and_small_bases_are_not_tested(tables):
    frame = tables.frame
    assert frame.in_basis.any() and frame.small_base.any()
    assert set(frame.letters[frame.in_basis | frame.small_base]) == {""}
    assert tables.letters("Trust").iloc[-1].str.len().sum() == 3
    assert frame.set_index(["question", "answer", "cluster"]).value["Spend", "Mean", "all"] > 1e9


def test_the_correction_covers_the_question(tables):
    np.testing.assert_allclose(
        holm(np.array([0.04, np.nan, 0.01, 0.03])), [0.06, np.nan, 0.03, 0.06]
    )
    for question, n_tests in [("Trust", 24), ("=Home", 3), ("Pets", 9)]:
        tests = tables.tests[tables.tests.question == question]
        assert tests.adjusted.min() == pytest.approx(n_tests * tests.p_value.min(), 1e-9, 0)


@pytest.mark.parametrize("statistic, share", [(SHARE, 0.07), (SHARE, 0.005), (MEAN, 0.07)])
def test_shuffled_labels_seldom_get_a_letter_though_weights_follow_the_answer(statistic, share):
    rng = np.random.default_rng(0)
    x = (np.arange(1500) < 1500 * share) + rng.normal(0, 0.1, 1500) * (statistic == MEAN)
    terms = x ** np.c_[:3][:, None] * np.where(x > 0.5, 3.0, 1) ** np.c_[:3]
    in_cluster = np.eye(4)[rng.choice(4, 1500, p=[0.5, 0.25, 0.15, 0.1])]
    lines = [Line("x", "x", statistic, terms @ rng.permutation(in_cluster)) for _ in range(300)]
    lettered = [
        Crosstab(TabulatedQuestion("x", "number", False, [line])).letters.any() for line in lines
    ]
    assert np.mean(lettered) <= 0.05


def test_the_workbook_opens_ready_and_keeps_text_as_text(path):
    book = openpyxl.load_workbook(path)
    sheet = book["Tables"]
    assert book.sheetnames == ["Contents", "Tables", "Batteries", "Charts", "Notes"]
    assert (sheet.freeze_panes, sheet.print_title_rows, sheet["C4"].number_format) == (
        "B3",
        "$1:$2",
        "0%",
    )
    assert sheet["C1"].value == "A · Cluster 0\n=1+1"
    cells = [cell for page in book for row in page.iter_rows() for cell in row]
    assert {cell.data_type for cell in cells} == {"s", "n"}
    links = [cell for cell in cells if cell.hyperlink]
    questions = [link.offset(column=1).value for link in links]
    assert "=Home" in questions
    for link, question in zip(links, questions, strict=True):
        assert question in sheet[link.hyperlink.location.split("!")[1]].value


def test_clusters_are_renamed_without_the_data(tables, tmp_path):
    content = tables_content(tables.tabulation)
    write_tables(content, tmp_path / "b.xlsx", ["<&>", "Cluster 1", "\\1"])
    book = openpyxl.load_workbook(tmp_path / "b.xlsx")
    headings = ["A · Cluster 0\n<&>", "B · Cluster 1", "C · Cluster 2\n\\1"]
    assert [cell.value for cell in book["Tables"][1][2::2]] == headings
    assert [cell.value for cell in book["Contents"]["B"][4:7]] == headings
    assert [row[0] for row in read_back(tmp_path / "b.xlsx")["=Home"][:2]] == ["=1+1", "Rents"]
    write_tables(content, tmp_path / "a.xlsx", ["long name " * 7, "x", "y"])
    assert openpyxl.load_workbook(tmp_path / "a.xlsx")["Tables"].row_dimensions[1].height > 80


def test_partitions_give_the_figures_of_memory(model, survey, tables):
    dd = pytest.importorskip("dask.dataframe")
    lazy = sfumato.crosstabs(model, dd.from_pandas(survey, 3))
    pd.testing.assert_frame_equal(lazy.frame, tables.frame, rtol=1e-10)


def test_a_later_wave_with_new_answers_and_fewer_columns(model, survey):
    later = survey.drop(columns=["Trust", "w"]).replace({"Rare": {"a": "new"}})
    later["Joined"] = 1
    tables = sfumato.crosstabs(model, later)
    assert "Trust" not in tables
    shares = tables["Rare"]["all"]
    assert shares["All other answers"] == pytest.approx(np.mean(later.Rare == "new"))
    assert shares["b"] == pytest.approx(np.mean(later.Rare == "b"))
    assert sfumato.crosstabs(model, survey, columns=["Pets", "B1"]).questions == ["B1", "Pets"]
    with pytest.raises(ValueError, match="no table for 'w'"):
        sfumato.crosstabs(model, survey, columns="w")


def test_centred_rows_and_dates_are_shown_as_they_were_given(survey, tmp_path):
    table = survey.filter(like="B").assign(
        Day=pd.Timestamp("2024-03-01") + pd.to_timedelta(survey.B0, "D")
    )
    model = sfumato.WeightedKernelFCM(
        2, basis="B*", center_rows="B*", keep=["Day"], random_state=0
    ).fit(table)
    tables = sfumato.crosstabs(model, table)
    assert tables["B0"].loc["Mean", "all"] == pytest.approx(survey.B0.mean(), rel=1e-12)
    tables.to_excel(tmp_path / "a.xlsx")
    row = list(openpyxl.load_workbook(tmp_path / "a.xlsx")["Tables"].values)[-2]
    assert row[0] == "Mean date" and abs(row[1] - table.Day.mean()) < pd.Timedelta("1s")


def test_a_measurement_of_zero_is_an_answer_and_a_blank_is_none(model, survey):
    later = survey.assign(Spend=np.nan, **{"Follow-up": 0.0})
    later.loc[model.labels_ == 0, "Follow-up"] = 0.5
    later.loc[:9, "Follow-up"] = np.nan
    frame = sfumato.crosstabs(model, later).frame.set_index(["question", "cluster"])
    assert frame.value.loc["Follow-up"].tolist()[:3] == pytest.approx([0.5, 0, 0], 1e-12, 0)
    assert frame.value.loc["Spend"].isna().all()


def test_a_wide_or_sparse_basis_has_no_tables():
    genotypes = np.random.default_rng(0).integers(3, size=(40, 600))
    model = sfumato.FCM(2, random_state=0, basis=range(1, 600)).fit(genotypes)
    tables = sfumato.crosstabs(model, genotypes)
    assert tables.questions == [0] and "599 basis columns are too many" in repr(tables)
    assert sfumato.crosstabs(model, genotypes, columns=[5]).questions == [5]
    counts = sparse.csr_array(genotypes)
    with pytest.raises(ValueError, match="hold counts"):
        sfumato.crosstabs(sfumato.FCM(2, random_state=0).fit(counts), counts)


def test_numbers_get_a_mean_only_where_something_speaks_for_a_scale():
    rng = np.random.default_rng(0)
    tops = {"Q1": 5, "A1": 6, "A2": 6, "A3": 6, "Q2": 14, "Q3_1": 5, "Q3_2": 4, "Q3_3": 5}
    tops |= {"Satisfaction": 7, "Q4": 10, "Party": 10, "Years in industry": 40, "State": 50}
    table = pd.DataFrame({name: rng.integers(1, top + 1, 200) for name, top in tops.items()})
    table["Q5"] = table["Q1"]
    model = sfumato.FCM(2, basis="A*", ordinal={"Q5": [1, 2, 3, 4, 5]}, n_init=1).fit(table)
    tables = sfumato.crosstabs(model, table)
    assert [name for name in tables if "Mean" not in tables[name].index] == ["Q1", "Q2", "Party"]
    expected = table.Q2.value_counts(normalize=True).to_dict()
    assert tables["Q2"]["all"].to_dict() == pytest.approx(expected)
    assert "State" not in tables and "No table for 'State'" in repr(tables)
