import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.analysis.names import name_clusters, shown_names
from sfumato.report import examine, render_html
from sfumato.report.html.page import page_content, render_page

TABLE = pd.DataFrame({"<i>home</span>": ['"owns" & \\1'] * 20 + ["rents"] * 20})
TABLE["spend"] = np.repeat([100.0, 20.0], 20)


@pytest.fixture
def model():
    return sfumato.FCM(2, init=TABLE.iloc[[0, -1]]).fit(TABLE)


def test_names_are_saved_and_described_and_dropped_by_a_refit(model, tmp_path):
    assert shown_names(model) == ["Cluster 0", "Cluster 1"]
    assert sfumato.describe(model, TABLE).shown_names[0].endswith(" (suggested)")
    assert name_clusters(model, {1: " Renters "}).cluster_names_ == ["Cluster 0", "Renters"]
    sfumato.save(name_clusters(model, {0: "=1+1"}), tmp_path / "model.npz")
    description = sfumato.describe(sfumato.load(tmp_path / "model.npz"), TABLE)
    assert description.sizes["name"].tolist() == ["=1+1", "Renters"]
    assert "(20 rows) - Renters\n" in str(description)
    assert shown_names(model.fit(TABLE)) == ["Cluster 0", "Cluster 1"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("ab", "Give a list"),
        ({"a", "b"}, "Give a list"),
        (["a"], "2 clusters, but got 1 name"),
        (["a", "A"], "Two clusters would be called 'a'"),
        (["a", " "], "no name"),
        (["a", 1], "no name"),
        (["a", "b\nc"], "one line"),
        (["a", "b" * 81], "at most 80"),
        ({2: "a"}, "no cluster 2"),
    ],
)
def test_bad_names_are_refused_and_change_nothing(model, names, message):
    name_clusters(model, ["x", "y"])
    with pytest.raises(ValueError, match=message):
        name_clusters(model, names)
    assert model.cluster_names_ == ["x", "y"]


def test_a_renamed_page_is_the_page_of_the_named_model(model):
    names = ["<script>\\1</span>", "R&D"]
    findings = examine(model, TABLE)
    before, content = render_html(findings), page_content(findings)
    after = render_html(examine(name_clusters(model, names), TABLE))
    assert "(suggested)" in before and "(suggested)" not in after and "<script>" not in after
    assert render_page(content, names) == after
    assert render_page(page_content(examine(model, TABLE)), None) == before
