"""Commands as whole processes, beside the import of the libraries that they cannot do without."""

import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks import admixture
from benchmarks.speed import work
from benchmarks.speed.measure import duration, heading, isolated, row, speedup
from benchmarks.speed.tables import Shape

_IMPORTS = "import pandas, pyarrow"
_SURVEY = Path(__file__).parents[2] / "examples" / "synthetic_survey.csv"
_ROUNDS, _TIMEOUT = 5, 600


def commands(_: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bed = admixture.simulated(admixture.SPEED, Path(folder))[0]
        sfumato, out = [sys.executable, "-m", "sfumato"], Path(folder) / "out"
        fit = [*sfumato, "fit", "-o", out]
        with_no_kernels = ["sh", "-c", f'NUMBA_CACHE_DIR=$(mktemp -d -p {folder}) "$@"', "sh"]
        _beside_the_first(
            {
                f"`{_IMPORTS}`": [sys.executable, "-c", _IMPORTS],
                "`sfumato fit`, a 600-row survey": [*fit, _SURVEY],
                "The same, first after installing": [*with_no_kernels, *fit, _SURVEY],
                "`sfumato predict`": [*sfumato, "predict", out, _SURVEY, "-o", out / "new.csv"],
                "`sfumato inspect`": [*sfumato, "inspect", _SURVEY],
                "`sfumato fit`, a 2,000 x 30,000 .bed file": [*fit, bed],
            }
        )
    heading("The report and the number of clusters", "Table", "Report", "Ratio")
    shapes = [Shape(50_000, 200, n_clusters) for n_clusters in (10, 100)]
    reports = [isolated(work.explain, shape, True) for shape in shapes]
    for shape, report in zip(shapes, reports, strict=True):
        row(shape, duration(report.seconds), speedup(reports[0], report))


def _beside_the_first(commands: dict[str, list]) -> None:
    """They take turns, so that a change in the machine's load meets all of them."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    rounds = [
        [admixture.run(command, _TIMEOUT) for command in commands.values()]
        for _ in range(1 + _ROUNDS)
    ][1:]  # the first fills the caches
    heading(f"Whole processes, medians of {_ROUNDS}", "Command", "Time", "Ratio", "CPU time")
    baseline = median(first.seconds for first, *_ in rounds)
    for label, *runs in zip(commands, *rounds, strict=True):
        seconds, cpu_seconds = median(r.seconds for r in runs), median(r.cpu_seconds for r in runs)
        row(label, duration(seconds), f"{seconds / baseline:.2f}x", duration(cpu_seconds))
