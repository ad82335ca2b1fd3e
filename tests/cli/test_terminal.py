import io
import os
import subprocess
import sys

import pandas as pd

import sfumato
from sfumato.cli import terminal


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from sfumato.cli import main; main(['fit', '--help']); print(*sys.modules)"
    )
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "--method" in words
    assert not {"numpy", "pandas", "numba", "sklearn"} & set(words.split())


def test_version_and_usage(run):
    assert run("--version") == (0, f"sfumato {sfumato.__version__}\n", "")
    assert run("fit").code == run("fit", "x.csv", "--method", "magic").code == 2


def test_labels_stay_text(run):
    labels = ["[bold]x[/red]", "<script>", "$10_$20", "=1+1", "\x1b]0;title\x07\x9b2J\u202e"]
    table = pd.DataFrame({"a": labels * 8, "\x1b[2J:smile:": labels * 8, "c": [*range(5)] * 8})
    table.to_parquet("in.parquet")
    for words in ["inspect"], ["fit", "-k", 5, "-o", "out"], ["inspect", "--ignore", "\x1b[2Jx"]:
        outcome = run(*words, "in.parquet")
        assert not set(outcome.out + outcome.err) & set("\x1b\x07\x9b\u202e")
        assert outcome.code or all(label in outcome.out for label in [*labels[:4], ":smile:"])
    assert os.path.exists("out/report.html")


def test_a_terminal_that_lacks_a_character():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    terminal.say("北京", stream=stream)
    assert stream.buffer.getvalue().strip() == rb"\u5317\u4eac"


def test_progress_is_drawn_on_a_terminal(monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.setenv("TERM", "xterm")
    with terminal.progress() as show:
        show("searching", 1, 4)
    assert "searching" in screen.getvalue()
