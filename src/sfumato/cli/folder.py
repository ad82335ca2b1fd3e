"""The folder of a fit: its name, its files, and what becomes of those of an earlier fit."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from filecmp import cmp
from itertools import chain, count
from pathlib import Path
from typing import Any

from sfumato.analysis.crosstabs.tabulation import choose_columns
from sfumato.analysis.inference.estimates import has_estimates
from sfumato.cli.admixture import earlier_proportions
from sfumato.cli.arguments import FitArguments
from sfumato.cli.saved_options import OPTIONS_FILE
from sfumato.cli.solutions import SOLUTIONS, earlier_solutions, solution_paths
from sfumato.columns.encoding.table import EncodedTable
from sfumato.files.pieces.partitioned import input_files
from sfumato.files.writing import PathLike, refuse_overwriting, replacing_together
from sfumato.report.excel.tables import is_tables_workbook
from sfumato.report.excel.workbook import is_as_written
from sfumato.report.saved import is_findings_file

FILES = {"memberships": "memberships.csv", "model": "model.npz", "report": "report.html"}
# Other programs use these names too, so such a file is replaced only if sfumato wrote it.
TABLES_FILE, ESTIMATES_FILE, FINDINGS_FILE = "tables.xlsx", "estimates.xlsx", "findings.json"
SHORT_FILES = {"short_form": "short.npz", "workbook": "typing.xlsx"}
# Windows forbids these, or a shell would take them for a pattern.
_NOT_IN_NAMES = re.compile(r'[<>:"/\\|?*\[\]\x00-\x1f]+')
_DEVICE_NAME = re.compile(r"^(con|prn|aux|nul|com\d|lpt\d) *\.", re.IGNORECASE)


def model_file(location: str) -> Path:
    """The model that a command's MODEL argument means: that file, or the one in that folder."""
    path = Path(location).expanduser()
    return path / FILES["model"] if path.is_dir() else path


def default_folder(data: PathLike) -> Path:
    """NAME-clusters, under a name that every system allows."""
    stem = Path(Path(data).name.removesuffix(".gz")).stem
    stem = _DEVICE_NAME.sub(r"\1-", _NOT_IN_NAMES.sub("-", stem)).strip("-_. ")
    return Path(
        f"{stem.encode(errors='ignore')[:200].decode(errors='ignore') or 'sfumato'}-clusters"
    )


def output_paths(
    data: PathLike, output: str | None, settings: FitArguments, numbers: list[int]
) -> dict[str, Path]:
    """The files to write by role, checked before the work starts. More are added after the fit."""
    folder = Path(output).expanduser() if output else default_folder(data)
    deepest = folder / SOLUTIONS if numbers else folder
    existing = next(path for path in (deepest, folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"{existing} is a file, but -o needs a folder.")
    if not os.access(existing, os.W_OK):
        raise ValueError(f"The folder {existing} cannot be written to; choose another with -o.")
    paths = {role: folder / name for role, name in FILES.items()}
    paths |= {"options": folder / OPTIONS_FILE} | solution_paths(folder, numbers)
    inputs = [*input_files(data), settings.terms, settings.order_by, settings.known]
    refuse_overwriting(filter(None, inputs), [*paths.values(), *_earlier_results(folder)])
    if settings.no_report:
        del paths["report"]
    return paths


def report_paths(model: Any, table: EncodedTable, folder: Path) -> dict[str, Path]:
    """The files that go with the report, by role: the workbooks, and the saved findings.

    A matrix without names has no tables, nor has a file of only genotypes or word counts.
    """
    paths = {}
    names, tables, findings = table.original.names, folder / TABLES_FILE, folder / FINDINGS_FILE
    if names is not None and choose_columns(table.columns, names)[0] is not None:
        if tables.exists() and not is_tables_workbook(tables):
            _warn_of_foreign_file("No tables were written", tables)
        else:
            paths["tables"] = tables
    if has_estimates(model):
        if (estimates := folder / ESTIMATES_FILE).exists() and not is_as_written(estimates):
            message = f"No estimates were written: {estimates} was edited, or is not from sfumato."
            warnings.warn(f"{message} Move it, or change -o.", stacklevel=1)
        else:
            paths["estimates"] = estimates
    if findings.exists() and not is_findings_file(findings):
        _warn_of_foreign_file("`sfumato name` will not be able to rename the report", findings)
    else:
        paths["findings"] = findings
    return paths


def _warn_of_foreign_file(consequence: str, path: Path) -> None:
    warnings.warn(
        f"{consequence}: {path} is not from sfumato. Move it, or change -o.", stacklevel=1
    )


def _earlier_results(folder: Path) -> list[Path]:
    """The files of an earlier fit, which a new one replaces or removes."""
    paths = [folder / name for name in FILES.values()]
    paths += filter(is_tables_workbook, [folder / TABLES_FILE])
    paths += filter(is_as_written, filter(Path.is_file, [folder / ESTIMATES_FILE]))
    paths += filter(is_findings_file, [folder / FINDINGS_FILE])
    return paths + earlier_solutions(folder) + earlier_proportions(folder)


@contextmanager
def staging(paths: dict[str, Path], kept: Sequence[Path] = ()) -> Iterator[dict[str, Path]]:
    """Yield a temporary path for each role. Earlier files stay until all are written.

    Those that are not written again are then removed, but for the `kept` ones.
    """
    folder = paths["model"].parent
    for parent in {path.parent for path in paths.values()}:
        parent.mkdir(parents=True, exist_ok=True)
    had_solutions = bool(earlier_solutions(folder))
    stale = [path for path in _earlier_results(folder) if path not in {*paths.values(), *kept}]
    with replacing_together(list(paths.values()), stale) as temporaries:
        yield dict(zip(paths, temporaries, strict=True))
        for parent in {folder, folder / SOLUTIONS} - {path.parent for path in kept}:
            _retire_short_form(parent, dict(zip(paths.values(), temporaries, strict=True)))
    if had_solutions:
        with suppress(OSError):  # it still holds files
            (folder / SOLUTIONS).rmdir()


def _retire_short_form(folder: Path, written: dict[Path, Path]) -> None:
    """Set aside a short form of the earlier model, unless the new fit wrote the same model."""
    if not (folder / SHORT_FILES["short_form"]).is_file():
        return
    models = [*folder.glob("model.npz"), *folder.glob("model-*.npz")]
    if not (models and all(path in written and cmp(path, written[path], False) for path in models)):
        paths = [folder / name for name in SHORT_FILES.values()]
        set_aside(paths, "The short form is of the earlier model; run `sfumato shorten` again.")


def set_aside(paths: list[Path], reason: str) -> None:
    """Move the files into a new subfolder, and warn. They may be in use, or hold answers."""
    names = chain(["earlier"], map("earlier-{}".format, count(2)))
    folder = next(path for path in map(paths[0].with_name, names) if not path.exists())
    folder.mkdir()
    # In reverse, so that the workbook, which Excel may have locked, fails before anything moves.
    moved = [path.rename(folder / path.name).name for path in reversed(paths) if path.is_file()]
    warnings.warn(f"{reason} Moved {' and '.join(moved)} to {folder}.", stacklevel=1)
