import json
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import sparse

import sfumato
from sfumato.analysis.admixture.sources import stack_bars
from sfumato.analysis.suppression import suppressed
from sfumato.cli import main
from sfumato.report import examine, render_html
from sfumato.report.excel.typing_formulas import typing_questions
from sfumato.report.excel.typing_tool import write_typing_workbook
from sfumato.report.html.page import page_content


def everything(findings):
    return render_html(findings) + json.dumps(findings.to_dict())


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Three people, one with a huge weight, are a cluster of their own. One row is far out."""
    rng, group = np.random.default_rng(0), np.repeat([0, 1, 2], [80, 80, 3])
    table = pd.DataFrame(rng.normal(0, 3, (163, 3)) + 90.0 * group[:, None]).add_prefix("x")
    table["job"] = np.array(["clerk", "nurse", "Zqsmith"])[group]
    table["pet"] = rng.choice(["cat", "dog"], 163)
    table.loc[:2, "pet"], table.loc[5, "x0"] = "Zqlizard", -31.415
    table.insert(0, "Respondent ID", 7_654_000 + np.arange(163))
    path = tmp_path_factory.mktemp("Zqfolder") / "Zqfile.csv"
    table.to_csv(path, index=False)
    table, weights = sfumato.read_table(path), np.where(np.arange(163) % 160 == 0, 50.0, 1)
    model = sfumato.FCM(3, init=table.iloc[[9, 99, 161]], ignore=["Respondent ID"], scale=None)
    return model.fit(table), table, weights


def test_the_usual_report_shows_what_was_planted(planted):
    shown = everything(examine(*planted, command="sfumato fit --where who=Zqperson"))
    assert all(text in shown for text in ["Zqsmith", "Zqlizard", "Zqfile", "Zqperson", "31.415"])


def test_an_anonymous_report_names_and_quotes_nobody(planted):
    findings = examine(*planted, anonymous=True, command="sfumato fit --where who=Zqperson")
    assert not re.search(r"Zq|7654\d\d\d|31\.415|Row \d|Index \d", everything(findings))
    page = render_html(findings)
    assert page == sfumato.html_report(*planted, anonymous=True)
    assert "nurse" in page and "Not described, since it has fewer than 10 rows" in page
    assert "Not described, since subtraction" in page
    assert all(np.isnan(trait.by_cluster[2]) for trait in findings.description.found)


def test_no_dot_of_the_anonymous_map_is_a_person(planted):
    layout = examine(*planted, anonymous=True).layout
    assert layout.counts.min() >= 10 and layout.counts.sum() == 163
    assert np.isnan(layout.centres[2]).all()


def test_rare_terms_are_not_quoted():
    counts = np.repeat([[3, 0, 0, 0], [0, 2, 0, 0], [0, 0, 9, 0]], [30, 30, 2], axis=0)
    counts = sparse.csr_array(counts)
    model = sfumato.FCM(3, random_state=0).fit(counts)
    terms = ["ship", "sail", "Zqname", "Zqunused"]
    assert "Zqname" in sfumato.html_report(model, counts, terms=terms)
    page = sfumato.html_report(model, counts, terms=terms, anonymous=True)
    assert "ship" in page and "Zq" not in page


def test_a_table_of_a_few_rows_has_a_page_without_figures():
    points = np.array([[0.5, 1.25], [1, 1], [88.125, 9], [77, 8]])
    page = sfumato.html_report(sfumato.FCM(2, random_state=0).fit(points), points, anonymous=True)
    assert 'id="map"' not in page and 'class="trait"' not in page


def test_suppressed_groups_always_hold_ten_rows_together():
    rng = np.random.default_rng(0)
    for _ in range(200):
        sizes = rng.choice([0, 1, 3, 9, 10, 14, 60], 5)
        bases = rng.binomial(sizes[:, None], [1, 0.9, 0.3, 0.05])
        hidden = suppressed(sizes, bases)
        n_hidden, n_shown = (bases * hidden).sum(axis=0), (bases * ~hidden).sum(axis=0)
        assert np.all((n_hidden == 0) | (n_hidden >= 10) | (n_shown == 0))
        assert np.all(hidden | (bases == 0) | (bases >= 10))
    assert suppressed(np.array([50, 2, 20, 30])).tolist() == [False, True, True, False]
    assert suppressed(np.array([50, 4, 20, 6])).tolist() == [False, True, False, True]
    assert not suppressed(np.array([50, 0, 20])).any()


@pytest.fixture(scope="module")
def staff():
    """Three teams and one person apart. Only two of the first team have a bonus."""
    rng, team = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [40, 30, 20, 1])
    centres = np.array([[30.0, 10], [40, 30], [50, 10], [90, 60]])
    table = pd.DataFrame(rng.normal(centres[team]).round(3), columns=["pay", "days"])
    table["bonus"] = rng.uniform(1, 9, 91).round(3)
    table.loc[2:39, "bonus"] = np.nan
    table["desk"] = np.array(["north", "south", "east", "east"])[team]
    table.loc[:3, "desk"] = "Zqattic"
    return table


def remainders(folder):
    """By table of a mean: the rows and the sum that are left of the total, less what is shown."""
    rows = list(openpyxl.load_workbook(folder / "tables.xlsx")["Tables"].values)
    found = {}
    for title, means, bases in zip(rows, rows[1:], rows[3:], strict=False):
        if means[0] == "Mean":
            shown = [at for at in range(2, len(means), 2) if means[at] is not None]
            n_rows = bases[1] - sum(bases[at] for at in shown)
            rest = means[1] * bases[1] - sum(means[at] * bases[at] for at in shown)
            found[title[0].split()[1]] = n_rows, rest
    return found


def texts_in(content):
    if isinstance(content, dict | list):
        parts = content.values() if isinstance(content, dict) else content
        return [text for part in parts for text in texts_in(part)]
    return [content] * isinstance(content, str)


def test_subtraction_gives_no_row_back(staff, tmp_path):
    staff.to_csv(tmp_path / "staff.csv", index=False)
    options = ["-k", "4", "--basis", "pay", "--basis", "days", "--anonymous", "-o", str(tmp_path)]
    assert main(["fit", str(tmp_path / "staff.csv"), *options]) == 0
    sizes = pd.read_csv(tmp_path / "memberships.csv")["cluster"].value_counts()
    assert sizes.tolist() == [40, 30, 20, 1]
    left = remainders(tmp_path)
    assert left["pay"] == (21, pytest.approx(staff["pay"][70:].sum()))
    assert left["days"] == (21, pytest.approx(staff["days"][70:].sum()))
    assert left["bonus"] == (23, pytest.approx(staff["bonus"].drop(range(40, 70)).sum()))
    # The report must not show what the tables hide, or the two together would give it back.
    saved = json.loads((tmp_path / "findings.json").read_text())
    hidden = sorted(sizes.index[2:])
    cards = saved["report"]["clusters"]["cards"]
    assert [card["number"] for card in cards if not card["traits"]] == hidden
    rows = [row for _, rows in saved["report"]["side_by_side"]["questions"] for row in rows]
    assert rows and not any(re.search(r"\d", row["cells"][c][0]) for row in rows for c in hidden)
    for block in (block for q in saved["tables"]["questions"] for block in q["blocks"]):
        figures = [*block["bases"], *(line["figures"] for line in block["lines"])]
        assert {values[cluster] for values in figures for cluster in hidden} == {None}
    assert main(["shorten", str(tmp_path), str(tmp_path / "staff.csv")]) == 0
    points = openpyxl.load_workbook(tmp_path / "typing.xlsx")["Points"].values
    assert {*staff["pay"], *staff["days"]}.isdisjoint(cell for row in points for cell in row)


def test_a_tiny_clusters_weight_is_not_in_the_tables(staff):
    model = sfumato.FCM(4, init=staff.iloc[[9, 50, 80, 90]]).fit(staff)
    tables = sfumato.crosstabs(model, staff, np.linspace(1, 2, 91), anonymous=True)
    assert tables.sizes["weighted_base"].isna().sum() == 2
    assert tables.frame.groupby("cluster", sort=False)["weighted_base"].count().eq(0).sum() == 2
    assert "Total" in str(tables)


def test_other_solutions_have_no_figures_to_subtract(staff):
    comparison = sfumato.compare(staff[["pay", "days"]], [2, 3, 4])

    def figures(anonymous):
        findings = examine(comparison, staff, anonymous=anonymous)
        splits = page_content(findings)["splits"]
        traits = [split["questions"] for step in splits["steps"] for split in step["splits"]]
        lines = [row["headline"] for other in splits["others"] for row in other["rows"]]
        assert any("pay" in line for line in lines)
        return re.findall(r"(?<!#)\d+", " ".join(texts_in(json.loads(json.dumps([traits, lines])))))

    assert figures(False) and not figures(True)


def test_the_typing_tool_gives_no_row_and_no_rare_answer(staff, tmp_path):
    model = sfumato.FCM(4, init=staff.iloc[[9, 50, 80, 90]]).fit(staff)

    def cells(anonymous):
        form = sfumato.shorten(model, staff, 4, anonymous=anonymous)
        write_typing_workbook(form, tmp_path / "typing.xlsx", 1)
        book = openpyxl.load_workbook(tmp_path / "typing.xlsx")
        return form, {cell for sheet in book for row in sheet.values for cell in row}

    private = {"Zqattic", *staff["pay"], *staff["days"], *staff["bonus"].dropna()}
    assert {"Zqattic", staff["pay"][90], staff["days"][90]} <= cells(False)[1]
    form, shown = cells(True)
    assert not private & shown
    with pytest.warns(sfumato.UnseenLevelsWarning, match="Zqattic"):
        typed = form.predict(staff)
    assert np.array_equal(typed[:90], model.labels_[:90]) and typed[90] != model.labels_[90]


def test_a_tiny_population_is_pooled_with_the_next_smallest():
    proportions = np.random.default_rng(0).dirichlet([1, 1], 62)
    groups = pd.Series(np.repeat(["a", "b", "c"], [40, 20, 2]), dtype="category")
    shown = stack_bars(proportions, groups, least_rows=10)
    assert [(group.label, group.n_rows) for group in shown] == [("a", 40), ("others", 22)]


@pytest.fixture(scope="module")
def pets():
    """The second group has pets, and so has one person of the first. One row has a rare code."""
    rng, group = np.random.default_rng(0), np.repeat([0, 1, 2], [60, 50, 40])
    table = pd.DataFrame(rng.normal(20.0 * group[:, None], 1, (150, 2)), columns=["x", "y"])
    has_pet = (group > 0) | (np.arange(150) == 0)
    table["Any pets?"] = np.where(has_pet, "Yes", "No")
    for pet in "Cat", "Dog", "Fish":
        is_ticked = has_pet & ((rng.random(150) < 0.7) | (group == 0))
        table[f"Which pets do you have? - {pet}"] = np.where(is_ticked, pet, None)
    table["region"] = pd.Categorical(np.where(np.arange(150) == 3, 777, 1 + group))
    table["rent"] = table["x"].where(table.index < 2)
    table["street"] = pd.Categorical(np.arange(150) // 6)
    with pytest.warns(sfumato.ReadingWarning):
        return table, sfumato.WeightedKernelFCM(3, basis=["x", "y"], random_state=0).fit(table)


def test_the_report_hides_the_ticks_of_the_one_member_who_was_asked(pets):
    table, model = pets
    cat = examine(model, table, anonymous=True).description.profile("Which pets do you have? - Cat")
    tabled = sfumato.crosstabs(model, table, anonymous=True)["Which pets do you have?"]
    assert np.isnan(cat[model.labels_[0]]).all() and np.isnan(cat[model.labels_[-1]]).all()
    assert np.allclose(cat.loc["ticked"], tabled.loc["Cat"], equal_nan=True)


def test_a_rare_number_code_is_not_listed(pets):
    table, model = pets
    assert 777 in sfumato.crosstabs(model, table)["region"].index
    tables = sfumato.crosstabs(model, table, anonymous=True)
    assert tables["region"].index.tolist() == [1, 2, 3, "All other answers"]
    form = sfumato.shorten(model, table, 1, candidates=["region", "street"], anonymous=True)
    assert form.columns_.vocabulary.levels(0) == [1, 2, 3]


def test_no_share_or_base_gives_a_persons_weight(pets):
    table, model = pets
    weights = np.random.default_rng(0).uniform(0.5, 2, 150)
    frame = sfumato.crosstabs(model, table, weights, anonymous=True).frame
    percents = 100 * frame.query("statistic == 'share'")["value"].dropna()
    assert len(percents) and np.allclose(percents, percents.round())
    rent = frame.query("question == 'rent' and cluster == 'all'").iloc[0]
    assert rent["base"] == 2 and np.isnan(rent["weighted_base"])


def test_the_report_shows_doubts_unless_it_is_anonymous(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 2)), columns=["x", "y"])
    table["view"] = rng.choice(["Agree", "Neutral", "Disagree", "Strongly agree", "Zqeh"], 120)
    table["rare"] = table["view"].where(table["view"] != "Zqeh", "Agree")
    table.loc[0, "rare"] = "Zqname"
    table.to_csv(tmp_path / "views.csv", index=False)

    def page(*options):
        arguments = [str(tmp_path / "views.csv"), "-k", "2", "-o", str(tmp_path), *options]
        assert main(["fit", *arguments]) == 0
        return (tmp_path / "report.html").read_text("utf-8")

    doubts = re.search(r'(?s)id="doubts".*?</section>', page())[0]
    assert "view" in doubts and "Zqeh" in doubts and "Zqname" not in doubts
    assert 'id="doubts"' not in page("--anonymous")


def test_the_typing_tool_takes_merged_labels_unless_it_is_anonymous():
    table = pd.DataFrame({"desk": np.repeat(["north", "south"], 30)})
    table.loc[:1, "desk"] = ["Zqmerged", "Zqgone"]
    lines = [("desk", "Zqmerged", "north", None), ("desk", "Zqgone", None, "yes")]
    book = pd.DataFrame(lines, columns=["column", "answer", "label", "missing"])
    model = sfumato.WeightedKernelFCM(2, codebook=book, random_state=0).fit(table)

    def spellings(anonymous):
        (question,) = typing_questions(sfumato.shorten(model, table, 1, anonymous=anonymous))
        return {text: [*question.answers, None][place] for text, place in question.spellings}

    assert {("Zqmerged", "north"), ("Zqgone", None)} <= spellings(False).items()
    assert "Zq" not in str(spellings(True))


def test_an_admixture_has_no_marker_of_a_rare_answer_or_a_tiny_source():
    group = np.repeat([0, 1, 2], [60, 60, 2])
    answers = np.array([list("aaaaaaaa"), list("bbbbbbbb"), list("abababab")])[group]
    table = pd.DataFrame(answers).add_prefix("q")
    table["note"] = None
    table.loc[[0, 1, 2, 3, 60, 61, 62, 63], "note"] = np.repeat(["Zqone", "Zqtwo"], 4)
    table.loc[120:, "q0":"q3"] = "c"
    model = sfumato.Admixture(3, init=table.iloc[[0, 60, 120]]).fit(table)
    assert "Zqone" in everything(examine(model, table))
    findings = examine(model, table, anonymous=True)
    assert "Zq" not in everything(findings)
    first, _, tiny = findings.description.markers
    assert not tiny and max(marker.in_others for marker in first) < 0.05
