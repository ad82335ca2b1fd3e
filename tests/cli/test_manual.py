"""The manual names every command and option, and no option that does not exist."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_reference_has_exactly_the_commands_and_their_options(run):
    reference = "".join((DOCS / page).read_text("utf-8") for page in ("cli.md", "files.md"))
    listed = run("--help").out.partition("Commands:")[2]
    commands = set(re.findall(r"^  (\w+)", listed, re.M))
    assert commands == set(re.findall(r"`sfumato (\w+)", reference))
    helps = "".join(run(command, "--help").out for command in commands)
    options = set(re.findall(r"^  (--?[\w-]+)", helps, re.M)) - {"-h"}
    assert options == set(re.findall(r"`(--?[a-z][\w-]*)", reference))


def test_the_help_of_fit_names_the_files_that_it_writes(run):
    assert run("fit", DOCS.parent / "examples/synthetic_survey.csv", "-k", 2, "-o", "out").code == 0
    text = run("fit", "--help").out
    assert [path.name for path in Path("out").iterdir() if path.name not in text] == []
