"""The page on the commands shows what they print, and lists their options."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)


@pytest.fixture(autouse=True)
def examples(run):
    shutil.copytree(ROOT / "examples", "examples")


def test_console_examples(run):
    for block in blocks("cli.md", "console"):
        command, *shown = block.splitlines()
        outcome = run(*shlex.split(command)[2:])
        assert outcome.code == 0, outcome.err
        # Cluster sizes may move by a row from one processor to another.
        wording = {line for line in shown if line != "..." and not re.match(r" +\d", line)}
        assert wording <= set(outcome.out.replace("\\", "/").splitlines())


def test_every_option_is_documented(run):
    page = (ROOT / "docs" / "cli.md").read_text("utf-8")
    for command in "inspect", "fit", "predict":
        options = re.findall(r"^  (--?[\w-]+)", run(command, "--help").out, re.M)
        assert [option for option in options if option != "-h" and f"`{option}" not in page] == []
