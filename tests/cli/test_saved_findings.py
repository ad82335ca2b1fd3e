"""`sfumato name` writes the report and the tables again from findings.json."""

import html
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.cli import fit as fitting
from sfumato.cli import main
from sfumato.cli.arguments import ESTIMATORS

pytestmark = pytest.mark.slow

openpyxl = pytest.importorskip("openpyxl")

RELEASED = Path(__file__).parents[1] / "files" / "version_2"
NAMES = ["<script>\\1</span>", "=1+1 _x0041_ & " + "long " * 12 + "name"]
RENDERED = "report.html", "tables.xlsx"
FIT = "fit", "in.csv", "-k", 2, "--method", "fcm", "--basis", "x*", "-o", "out"


def people():
    rng, group = np.random.default_rng(0), np.repeat([0, 1], [60, 50])
    table = pd.DataFrame(rng.integers(1, 4, (110, 4)) + 3 * group[:, None]).add_prefix("x")
    table["pet"] = [*["Zqlizard"] * 3, "Zqrat", *["cat", "dog"] * 53]
    return table.assign(pay=rng.normal(50, 9, 110).round(1), w=rng.choice([0.5, 2], 110))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("findings"))
        people().to_csv("in.csv", index=False)
        assert main(list(map(str, FIT))) == 0
    return folder


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original, tmp_path, dirs_exist_ok=True) / "out"


def contents(folder, names=RENDERED):
    return [(Path(folder) / name).read_bytes() for name in names]


def cells(path):
    return [cell for sheet in openpyxl.load_workbook(path) for row in sheet for cell in row]


def map_text(value, change):
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


@pytest.mark.parametrize(
    "options",
    [*(f"--method {method}" for method in ESTIMATORS), "--weight w", "--anonymous", "-k 2,3"],
)
def test_renamed_results_are_those_of_a_named_model(run, out, monkeypatch, options):
    words = *FIT, *options.split()
    assert run(*words).code == 0
    unnamed = contents(out)
    Path("in.csv").rename("away.csv")
    assert run("name", out, *NAMES, "--json").json["not_renamed"] == []
    renamed = contents(out)
    assert b"<script>" not in renamed[0] and b"&lt;script&gt;" in renamed[0]
    assert run("name", out, "--clear").code == 0 and contents(out) == unnamed

    def examine_named(model, *arguments, **keywords):
        sfumato.name_clusters(model.models[2] if hasattr(model, "models") else model, NAMES)
        return sfumato.report.examine(model, *arguments, **keywords)

    Path("away.csv").rename("in.csv")
    monkeypatch.setattr(fitting, "examine", examine_named)
    assert run(*words).code == 0 and contents(out) == renamed


def test_the_renamed_workbook_is_that_of_crosstabs(run, out):
    assert run("name", out, *NAMES).code == 0
    model = sfumato.load(out / "model.npz")
    sfumato.crosstabs(model, sfumato.read_table("in.csv")).to_excel("direct.xlsx")
    assert Path("direct.xlsx").read_bytes() == (out / "tables.xlsx").read_bytes()
    assert openpyxl.load_workbook("direct.xlsx")["Tables"].row_dimensions[1].height > 80


def test_anonymous_findings_hold_only_what_is_shown(run, out):
    assert "Zqlizard" in (out / "findings.json").read_text()
    assert run(*FIT, "--anonymous", "--where", "pet!=Zqrat").code == 0
    text = (out / "findings.json").read_text()
    assert not re.search(r"Zq|in\.csv|Row \d", text)
    saved, texts = json.loads(text), set()
    map_text([saved["report"], saved["tables"]], texts.add)
    values = [cell.value for cell in cells(out / "tables.xlsx")]
    shown = html.unescape((out / "report.html").read_text("utf-8")) + "\n".join(map(str, values))
    choices_of_layout = {"groups", "continuum", "share", "mean", "top two", "bottom two"}
    assert {text for text in texts if text not in shown} <= choices_of_layout
    figures = {
        figure
        for question in saved["tables"]["questions"]
        for block in question["blocks"]
        for line in block["lines"]
        for figure in line["figures"] + (line["deviations"] or [])
    }
    assert {float(f"{figure:.16G}") for figure in figures - {None}} <= set(values)


@pytest.mark.parametrize("method", ["fcm", "admixture"])
def test_saved_text_never_becomes_markup_or_a_formula(run, out, method):
    assert run(*FIT, "--method", method).code == 0
    saved = json.loads((out / "findings.json").read_text())
    keys = {"clusters", "admixture", "stable", "fair", "unstable", "unknown"}
    for part in "report", "tables":
        saved[part] = map_text(saved[part], lambda text: text if text in keys else '="><zq>')
    (out / "findings.json").write_text(json.dumps(saved))
    assert run("name", out, "--clear").code == 0
    page = (out / "report.html").read_text("utf-8")
    assert "=&#34;&gt;&lt;zq&gt;" in page and "<zq" not in page
    assert {cell.data_type for cell in cells(out / "tables.xlsx")} == {"s", "n"}


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda text: text[:500], "is damaged"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "another version"),
        (lambda text: '{"mine": 1}', "no findings.json from sfumato"),
    ],
)
def test_unusable_findings_leave_the_report_and_tables(run, out, spoil, reason):
    (out / "findings.json").write_text(spoil((out / "findings.json").read_text()))
    before = contents(out, [*RENDERED, "findings.json"])
    outcome = run("name", out, "a", "b")
    assert outcome.code == 0 and reason in outcome.err
    assert contents(out, [*RENDERED, "findings.json"]) == before
    assert sfumato.load(out / "model.npz").cluster_names_ == ["a", "b"]


def test_findings_of_another_model_are_noticed(run, out):
    assert run(*FIT, "-m", 1.5, "-o", "other").code == 0
    shutil.copy("other/model.npz", out)
    before = contents(out)
    assert "about another model" in run("name", out, "a", "b").err and contents(out) == before


def test_a_model_that_was_named_in_python_keeps_its_findings(run, out):
    model = sfumato.name_clusters(sfumato.load(out / "model.npz"), ["Savers", "b"])
    sfumato.save(model, out / "model.npz")
    assert run("name", out, "1=Spenders").err == ""
    assert "<bdi>Savers</bdi>" in (out / "report.html").read_text("utf-8")


@pytest.mark.parametrize("part", ["report", "tables"])
@pytest.mark.parametrize("content", [{"kind": "clusters"}, [1], "text"])
def test_findings_of_the_wrong_shape_change_nothing(run, out, part, content):
    saved = json.loads((out / "findings.json").read_text())
    (out / "findings.json").write_text(json.dumps(saved | {part: content}))
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert "findings.json cannot take the names" in run("name", out, "a", "b").err
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_memberships_with_cells_beyond_the_header_change_nothing(run, out):
    """R's write.table starts each row with a row name, which has no heading."""
    header, *rows = (out / "memberships.csv").read_text().splitlines()
    numbered = [f"{number},{row}" for number, row in enumerate(rows, 1)]
    (out / "memberships.csv").write_text("\n".join([header, *numbered]))
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert "more cells than its header" in run("name", out, "a", "b").err
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_a_name_column_that_the_user_added_is_not_overwritten(run, out):
    rows = pd.read_csv(out / "memberships.csv")
    rows.insert(rows.columns.get_loc("cluster") + 1, "name", [f"Person {n}" for n in rows.index])
    rows.to_csv(out / "memberships.csv", index=False)
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert "its column 'name' holds something other" in run("name", out, "a", "b").err
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_naming_from_inside_the_solutions_folder_reaches_every_copy(run, out, monkeypatch):
    assert run(*FIT, "-k", "2-3", "--no-report").code == 0
    chosen = sfumato.load(out / "model.npz").n_clusters_
    monkeypatch.chdir(out / "solutions")
    assert run("name", f"model-{chosen}.npz", "0=Savers").code == 0
    assert sfumato.load(out / "model.npz").cluster_names_[0] == "Savers"
    assert "Savers" in Path(f"memberships-{chosen}.csv").read_text()


def test_an_edited_workbook_is_kept_until_it_is_moved_away(run, out):
    book = openpyxl.load_workbook(out / "tables.xlsx")
    book.create_sheet("My notes")
    book.save(out / "tables.xlsx")
    edited = (out / "tables.xlsx").read_bytes()
    assert "'tables.xlsx', since it was changed" in run("name", out, "Savers", "b").err
    assert (out / "tables.xlsx").rename("mine.xlsx").read_bytes() == edited
    assert run("name", out, "Savers", "b").err == ""
    assert "A · Cluster 0\nSavers" in [cell.value for cell in cells(out / "tables.xlsx")]


def test_findings_go_with_the_report_but_another_programs_file_stays(run, out):
    assert run(*FIT, "--no-report").code == 0
    assert sorted(path.name for path in out.iterdir()) == [
        "memberships.csv",
        "model.npz",
        "sfumato-options.json",
    ]
    assert run("name", out, "a", "b").err == ""
    (out / "findings.json").write_text("[1]")
    assert "findings.json is not from sfumato" in run(*FIT).err
    assert run(*FIT, "--no-report").code == 0 and (out / "findings.json").read_text() == "[1]"


@pytest.mark.parametrize(
    ("folder", "fit"),
    [
        ("released_folder", "inputs/ratings_training.csv -k 3-4"),
        ("released_admixture_folder", "inputs/plink_training.bed --method admixture -k 3"),
    ],
)
def test_a_released_folder_is_named_and_the_advice_renews_its_report(run, folder, fit):
    shutil.copytree(RELEASED / "inputs", "inputs")
    out = shutil.copytree(RELEASED / folder, Path("my results"))
    n_clusters = sfumato.load(out / "model.npz").n_clusters_
    names = ["-it's $x", "2=two", "Savers", "Spenders"][:n_clusters]
    outcome = run("name", out, *(f"{k}={name}" for k, name in enumerate(names)), "--json")
    assert [Path(path).name for path in outcome.json["not_renamed"]] == list(RENDERED)
    assert contents(out) == contents(RELEASED / folder)
    assert sfumato.load(out / "model.npz").cluster_names_ == names
    assert "Savers" in set(pd.read_csv(out / "memberships.csv")["name"])
    if (out / "solutions").exists():
        copies = f"solutions/model-{n_clusters}.npz", f"solutions/memberships-{n_clusters}.csv"
        assert contents(out, copies) == contents(out, ["model.npz", "memberships.csv"])

    assert "run the same `sfumato fit` command again" in outcome.err
    assert "tables" in run("fit", *fit.split(), "-o", out, "--json").json["files"]
    assert run(*shlex.split(outcome.err.split("then run: sfumato ")[1])).err == ""
    assert "<bdi>Savers</bdi>" in (out / "report.html").read_text("utf-8")
    assert "C · Cluster 2\nSavers" in [cell.value for cell in cells(out / "tables.xlsx")]
