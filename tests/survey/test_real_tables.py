"""Every figure in tables.xlsx of three real surveys, against pandas on the raw file.

The orders, non-answers and tick boxes below are model-judged, from the files' answers.
"""

import re
from itertools import takewhile

import numpy as np
import pandas as pd
import pytest

from sfumato.cli import main

openpyxl = pytest.importorskip("openpyxl")

NO_ANSWER = [
    *("", "NA", "-", "No answer", "Prefer not to answer"),
    *("Not applicable to my religious beliefs", "I don't do this"),
]
SCALES = [
    "Never|Less than weekly|Weekly or more",
    "Never|Once a year or less|Once a month or less|A few times per month|A few times per week"
    "|Every day",
    "Not at all comfortable|Not so comfortable|Somewhat comfortably|Very comfortable"
    "|Extremely comfortable",
    "Not at all masculine|Not very masculine|Somewhat masculine|Very masculine",
    "Not at all important|Not too important|Somewhat important|Very important",
    "Never, and not open to it|Never, but open to it|Rarely|Sometimes|Often",
    "Nothing at all|Only a little|Some|A lot",
    "Never|Rarely|Sometimes|Often|Always",
    "Did not complete high school|High school or G.E.D.|Some college|Associate's degree"
    "|College graduate|Post graduate degree",
    "High school or less|Some college|College or more",
    "High school or less|Some college|College or more|Post graduate degree",
    "Very unlikely|Somewhat unlikely|Somewhat likely|Very likely",
]
# For each survey: its header rows after the first, and the columns that are no closed question.
SURVEYS = {
    "religion": ([1], [1]),
    "masculinity": ([], [0, 1, 2, -1]),
    "weather": ([], [0, 3]),
}


def expected_tables(raw):
    """By title: whether the rows have an order, and each row's value for each respondent."""
    tables = {}
    for name, cells in raw.items():
        answers = set(cells.dropna())
        if "Not selected" in answers:
            (option,) = answers - {"Not selected"}
            rows = tables.setdefault(name.split("_")[0], (True, {}))[1]
            rows[option] = is_among(cells, [option])
        elif order := next((s.split("|") for s in SCALES if set(s.split("|")) == answers), None):
            tables[name] = True, scale_rows(cells, order)
        else:
            are_bands = all(re.match(r"\$?\d", answer) for answer in answers)
            order = sorted(answers, key=lower_bound if are_bands else None)
            tables[name] = are_bands, {answer: is_among(cells, [answer]) for answer in order}
    return tables


def lower_bound(band):
    return int(re.search(r"\d+", band.replace(",", ""))[0])


def is_among(cells, answers):
    return cells.isin(answers).astype(float).where(cells.notna())


def scale_rows(cells, order):
    rows = {answer: is_among(cells, [answer]) for answer in order}
    for end, answers in (("Top", order[-2:]), ("Bottom", order[:2])) if len(order) > 3 else ():
        rows[f"{end} two ({', '.join(answers)})"] = is_among(cells, answers)
    scores = cells.map({answer: score for score, answer in enumerate(order, 1)})
    return rows | {f"Mean (1 = {order[0]}, {len(order)} = {order[-1]})": scores}


def workbook_tables(path):
    """By title, each row's label and its figures: the total, and then the clusters."""
    rows, tables = list(openpyxl.load_workbook(path)["Tables"].values)[2:], {}
    while rows:
        head, *body = takewhile(lambda row: row[0] is not None, rows)
        title = re.fullmatch(r"\d+\. (.*?)(  \[.*\])?", head[0])[1]
        tables[title] = {row[0]: np.array([row[1], *row[2::2]], float) for row in body}
        rows = rows[len(body) + 2 :]
    return tables


def figures(values, weights):
    """What the workbook says of one row of a table, for one group of respondents."""
    weights, values = weights[values.notna()], values.dropna()
    has_answers = len(values) > 0
    return {
        "value": np.average(values, weights=weights) if has_answers else np.nan,
        "Standard deviation": np.cov(values, aweights=weights) ** 0.5
        if len(values) > 1
        else np.nan,
        "Base: rows that answered": len(values),
        "Weighted base": weights.sum(),
        "Effective base": weights.sum() ** 2 / (weights**2).sum() if has_answers else 0,
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("survey", "options"),
    [*((name, []) for name in SURVEYS), ("masculinity", ["--weight", "weight"])],
)
def test_every_figure_is_as_pandas_has_it(shared_data, tmp_path, survey, options):
    path, (skipped, others) = shared_data / f"surveys/{survey}.csv", SURVEYS[survey]
    assert main(["fit", str(path), "-o", str(tmp_path), *options]) == 0
    raw = pd.read_csv(path, skiprows=skipped, na_values=NO_ANSWER, keep_default_na=False)
    weights = raw["weight"] if options else pd.Series(1.0, raw.index)
    clusters = pd.read_csv(tmp_path / "memberships.csv")["cluster"]
    groups = [clusters >= 0, *(clusters == cluster for cluster in range(clusters.max() + 1))]
    expected = expected_tables(raw.drop(columns=raw.columns[others]))
    found, n_figures = workbook_tables(tmp_path / "tables.xlsx"), 0
    assert list(found) == list(expected)
    for title, (is_ordered, rows) in expected.items():
        # Answers that hardly anybody gave may be withheld, but they stay in the base.
        if "(rare answers)" in found[title]:
            withheld = [rows.pop(label) for label in list(rows) if label not in found[title]]
            assert max(row.sum() for row in withheld) < 5
            rows["(rare answers)"] = sum(withheld)
        labels = [label for label in found[title] if label in rows]
        assert labels == list(rows) if is_ordered else set(labels) == set(rows), title
        for label, shown in found[title].items():
            if label in rows:
                by_group = [figures(rows[label][group], weights[group]) for group in groups]
            wanted = [group["value" if label in rows else label] for group in by_group]
            np.testing.assert_allclose(shown, wanted, 1e-9, 1e-12, err_msg=f"{title}: {label}")
            n_figures += len(shown)
    print(f"Compared {n_figures:,} figures in {len(found)} tables.")
