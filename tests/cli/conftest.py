import json
from pathlib import Path
from typing import NamedTuple

import pytest

from sfumato.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SFUMATO_DEBUG", raising=False)

    def run(*words):
        return Outcome(main([str(word) for word in words]), *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def survey():
    return EXAMPLES / "synthetic_survey.csv"


@pytest.fixture(scope="session")
def next_month():
    return EXAMPLES / "synthetic_survey_next_month.csv"


@pytest.fixture(scope="session")
def fitted(survey, tmp_path_factory):
    """The output folder of one fit."""
    folder = tmp_path_factory.mktemp("fitted")
    assert main(["fit", str(survey), "-k", "4", "--no-report", "-o", str(folder)]) == 0
    return folder
