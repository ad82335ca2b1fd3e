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
