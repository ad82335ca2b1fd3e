"""What `--help` says."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_help_of_fit_groups_its_options_with_the_common_ones_first(run):
    text = run("fit", "--help").out
    groups = dict(re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", text))
    assert list(groups)[:3] == ["Arguments", "Common options", "Which columns and rows"]
    assert "--clusters" in groups["Common options"] and "--sheet" in groups["The file's layout"]
    assert max(len(re.findall(r"(?m)^  -", options)) for options in groups.values()) <= 12


def test_the_help_of_fit_names_the_files_that_it_writes(run):
    assert run("fit", DOCS.parent / "examples/synthetic_survey.csv", "-k", 2, "-o", "out").code == 0
    text = run("fit", "--help").out
    assert [path.name for path in Path("out").iterdir() if path.name not in text] == []
