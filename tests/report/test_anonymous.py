import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sfumato
from sfumato.report import examine, render_html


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
