"""Runs the examples of README.md and docs/, a page at a time, in a folder that holds examples/.

A page's `python` blocks share one namespace. Of a shell block, the `sfumato` commands are run.
A `console` block shows one command, and lines that it prints in this order, but for their figures.
To leave a block out, put `<!-- not run: REASON -->` on the line before it.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

import sfumato
from docs import reference
from sfumato.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"(?P<skipped><!-- not run: \S.*-->\s*)?^(?P<indent> *)```(?P<language>\w*)\n"
    r"(?P<code>(?:.*\n)*?)(?P=indent)```$",
    re.MULTILINE,
)
COMMAND = re.compile(r"^(?:\$ )?((?:.*\| *)?(?:\.venv/bin/)?sfumato .*)", re.MULTILINE)


def examples(text):
    """Each example's kind, its first line's number, its code, and the output that is shown."""
    for block in BLOCK.finditer(text):
        code = re.sub(f"(?m)^{block['indent']}", "", block["code"])
        line = text.count("\n", 0, block.start("code")) + 1
        if block["skipped"]:
            continue
        if block["language"] == "python":
            yield "python", line, code, []
        elif block["language"] in ("console", "sh", "bash", "shell"):
            code = code.replace("\\\n", " ")
            shown = code.splitlines()[1:] if block["language"] == "console" else []
            for command in COMMAND.findall(code):
                yield "shell", line, command.replace(".venv/bin/", ""), shown


def wording(lines):
    """Figures may move from one processor to another, and the widths of columns with them."""
    masked = (re.sub(r"[<>]?\d[\d.,]*", "#", line.replace("\\", "/")).split() for line in lines)
    return [words for words in masked if words not in ([], ["..."])]


def not_printed(shown, printed):
    remaining = iter(wording(printed.splitlines()))
    return [words for words in wording(shown) if words not in remaining]


def run_command(command):
    """The exit code. Only pipes and redirections pay for a process of their own."""
    words = shlex.split(command, comments=True)
    if not {"|", "<", ">", "&&"} & set(words):
        return main(words[1:])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shell = ["bash", "-o", "pipefail", "-c", command]
    return subprocess.run(shell, env={**os.environ, "PATH": path}).returncode


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples(page.read_text("utf-8")))], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name, example in ("survey", "synthetic_survey"), ("next", "synthetic_survey_next_month"):
        shutil.copy(ROOT / "examples" / f"{example}.csv", tmp_path / f"{name}.csv")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for kind, line, code, shown in examples(page.read_text("utf-8")):
        if kind == "python":
            for extra in re.findall(r"(?m)^import (anndata|dask)", code):
                pytest.importorskip(extra)
            exec(compile("\n" * (line - 1) + code, str(page), "exec"), namespace)
        else:
            capsys.readouterr()
            assert run_command(code) == 0, f"{page.name}, line {line}: {code}"
            assert not_printed(shown, capsys.readouterr().out) == [], f"{page.name}, line {line}"
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


def test_examples_are_found_and_marked_ones_are_passed_over():
    text = (
        "<!-- not run: needs a GPU -->\n```python\nskipped\n```\n"
        "```console\n$ sfumato fit a.csv \\\n-k 2\nsome output\n```\n"
        "- item\n  ```python\n  x = 1\n  ```\n"
    )
    found = list(examples(text))
    assert found == [
        ("shell", 6, "sfumato fit a.csv  -k 2", ["some output"]),
        ("python", 12, "x = 1\n", []),
    ]


def test_shown_output_may_differ_in_figures_but_not_in_words_or_order():
    printed = "Scored 10 rows.\nNote\n 0  Savers  9%\n"
    assert not_printed(["Scored 1,200 rows.", "...", "0 Savers 12%"], printed) == []
    assert not_printed(["0 Spenders 9%"], printed)
    assert not_printed(["Note", "Scored 10 rows."], printed)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name
)
def test_links_and_pictures_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    links = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_references_are_up_to_date(name):
    def words(text):  # each version of Typer words its notes in brackets differently
        return set(re.findall(r"--?[a-z][\w-]*", text)) if name == "cli.md" else text

    committed = (ROOT / "docs" / name).read_text("utf-8")
    assert words(committed) == words(reference.PAGES[name]()), "Run `make docs`."


def test_the_reference_names_everything_public():
    public = {*sfumato.__all__, *sfumato.plot.__all__, *sfumato.metrics.__all__}
    for name in sfumato.__all__:
        if hasattr(kind := getattr(sfumato, name), "get_params"):
            public |= set(kind().get_params())
    marked = re.findall(r"`[^`\n]+`|### .*", reference.api_page())
    assert public - set(re.findall(r"\w+", " ".join(marked))) == set()
