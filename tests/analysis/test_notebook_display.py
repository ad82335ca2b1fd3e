"""Results show as tables in a notebook, and the user's text stays text."""

import json
from pathlib import Path

import pytest

import sfumato

MARKUP = "<img src=x>"
NOTEBOOK = Path(__file__).parents[2] / "examples" / "survey.ipynb"


@pytest.fixture(scope="module")
def fitted():
    table = sfumato.datasets.make_survey(300)[0]
    table["Shops at"] = table["Shops at"].map(f"{MARKUP}{{}}".format, na_action="ignore")
    table = table.rename(columns={"Shops at": f"{MARKUP} shops", "Home": f"{MARKUP} home"})
    model = sfumato.WeightedKernelFCM(3, random_state=0).fit(table)
    sfumato.name_clusters(model, [f"{MARKUP}{cluster}" for cluster in range(3)])
    return model, table


@pytest.mark.parametrize("name", ["describe", "crosstabs", "track", "codebook"])
def test_labels_and_names_are_escaped(name, fitted):
    page = getattr(sfumato, name)(*fitted[name == "codebook" :])._repr_html_()
    assert "<table" in page
    assert "&lt;img" in page
    assert "<img" not in page


def test_stability_and_comparisons_are_tables(fitted):
    assert "stable" in sfumato.stability(*fitted)._repr_html_()
    assert "<th>held_out</th>" in sfumato.compare(fitted[1], [2, 3])._repr_html_()


@pytest.mark.slow
def test_the_example_notebook_runs_and_was_saved_with_its_tables():
    cells = [c for c in json.loads(NOTEBOOK.read_text("utf-8"))["cells"] if "outputs" in c]
    exec("\n".join("".join(cell["source"]) for cell in cells), {})
    shown = [output.get("data", {}) for cell in cells for output in cell["outputs"]]
    assert sum("text/html" in data for data in shown) >= 5
