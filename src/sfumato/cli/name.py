"""`sfumato name`: put the clusters' names into every file of a fit, without reading the data."""

import filecmp
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from sfumato.analysis.names import name_clusters, shown_names
from sfumato.cli.admixture import SOURCES_FILE
from sfumato.cli.folder import ESTIMATES_FILE, FILES, FINDINGS_FILE, TABLES_FILE, model_file
from sfumato.cli.solutions import SOLUTIONS, solution_paths
from sfumato.cli.terminal import aligned, complain, say, say_json
from sfumato.files.layout.names import unique
from sfumato.files.writing import replacing_together, write_table
from sfumato.persistence.model_file import load, write_model
from sfumato.report.excel.tables import is_tables_workbook
from sfumato.report.excel.workbook import is_as_written
from sfumato.report.saved import SavedFindings, file_digest, read_findings, write_findings
from sfumato.wording import listed

_NUMBERED = re.compile(r"(\d{1,9})=(.*)", re.DOTALL)
_MAY_SHOW_CLUSTERS = {".csv", ".tsv", ".gz", ".parquet", ".xlsx", ".html", ".npz"}
_ROWS_AT_ONCE = 200_000


class _ReportPlan(NamedTuple):
    """What becomes of a folder's report and tables."""

    saved: SavedFindings | None
    paths: dict[str, Path]  # the files to write from `saved`, by role
    outdated: list[Path]  # the files that keep the earlier names
    advice: str = ""  # why they do, and how to renew them


def run_name(location: str, words: list[str], clear: bool, as_json: bool) -> None:
    """Set the names in `words`, or `clear` them. With neither, only list those that are set."""
    if clear and words:
        raise ValueError("--clear takes the names away; give it without any.")
    path = model_file(location)
    model = load(path)
    plan = _ReportPlan(None, {}, [])
    written: list[Path] = []
    not_renamed: list[Path] = []
    if words or clear:
        name_clusters(model, None if clear else _parse_names(words))
        models, memberships, folder = _files_of_fit(path, model.n_clusters_)
        if folder:
            plan = _plan_report(folder, model)
        written = _rewrite(model, models, memberships, plan)
        not_renamed = _other_results(written)
    names = getattr(model, "cluster_names_", None)
    if as_json:
        say_json({"names": names, "files": written, "not_renamed": not_renamed})
    else:
        _print_summary(model, written, [path for path in not_renamed if path not in plan.outdated])
    if outdated := [path.name for path in plan.outdated]:
        complain(f"Warning: Not renamed: {listed(outdated)}, {plan.advice}")


def _parse_names(words: list[str]) -> list[str] | dict[int, str]:
    """A name for each cluster in order, or names by number if they are written as 2=Savers."""
    numbered = list(filter(None, map(_NUMBERED.fullmatch, words)))
    if not numbered:
        return words
    names = {int(match[1]): match[2] for match in numbered}
    if len(names) < len(words):
        raise ValueError(
            "Give either a name for each cluster in order, or each cluster at most once as in "
            "2=Savers."
        )
    return names


def _files_of_fit(path: Path, n_clusters: int) -> tuple[list[Path], list[Path], Path | None]:
    """The model's copies, their memberships, and the folder whose report is about it, if any.

    After a comparison, the chosen model is both in the folder and among its solutions.
    """
    if not path.parent.name and path.absolute().parent.name == SOLUTIONS:
        path = path.absolute()  # the command was run inside that folder
    folder = path.parent.parent if path.parent.name == SOLUTIONS else path.parent
    main_model, solution = folder / FILES["model"], solution_paths(folder, [n_clusters])
    memberships_of = {
        main_model: folder / FILES["memberships"],
        solution[f"model-{n_clusters}"]: solution[f"memberships-{n_clusters}"],
    }
    if path not in memberships_of:
        return [path], [], None
    models = [
        copy for copy in memberships_of if copy.is_file() and filecmp.cmp(copy, path, shallow=False)
    ]
    memberships = [memberships_of[copy] for copy in models if memberships_of[copy].is_file()]
    return models, memberships, folder if main_model in models else None


def _plan_report(folder: Path, model: Any) -> _ReportPlan:
    """The report and tables are written again if their findings are saved and they are unedited."""
    report = folder / FILES["report"]
    tables, findings = folder / TABLES_FILE, folder / FINDINGS_FILE
    estimates = folder / ESTIMATES_FILE
    try:
        saved = read_findings(findings, model)
    except ValueError as reason:
        outdated = [*filter(Path.is_file, [report]), *filter(is_tables_workbook, [tables])]
        return _ReportPlan(None, {}, outdated, f"since {reason}. {_how_to_renew(folder, model)}")
    with _blame_file(report):
        if report.exists() and file_digest(report) != saved.report_digest:
            raise ValueError("it was changed after sfumato wrote it")
    paths = {"report": report, "findings": findings}
    if saved.estimates and (not estimates.exists() or is_as_written(estimates)):
        paths["estimates"] = estimates
    if not saved.tables:
        return _ReportPlan(saved, paths, [])
    if tables.exists() and file_digest(tables) != saved.tables_digest:
        advice = (
            "since it was changed after sfumato wrote it. Move it away and repeat this command."
        )
        return _ReportPlan(saved, paths, [tables], advice)
    return _ReportPlan(saved, paths | {"tables": tables}, [])


def _how_to_renew(folder: Path, model: Any) -> str:
    advice = "To renew the results, run the same `sfumato fit` command again"
    if not model.cluster_names_:
        return f"{advice}."
    numbered = [f"{cluster}={name}" for cluster, name in enumerate(model.cluster_names_)]
    command = shlex.join(["sfumato", "name", str(folder), *numbered])
    return f"{advice}, check that it finds the same clusters, and then run: {command}"


def _rewrite(
    model: Any, models: list[Path], memberships: list[Path], plan: _ReportPlan
) -> list[Path]:
    """Replace all the files together, or none of them. Returns their paths."""
    paths = [*models, *memberships, *plan.paths.values()]
    with replacing_together(paths) as temporaries:
        staged = dict(zip(paths, temporaries, strict=True))
        for path in models:
            with _blame_file(path), staged[path].open("wb") as file:
                write_model(model, file)
        for path in memberships:
            with _blame_file(path):
                write_table(_named_memberships(path, model), staged[path])
        if plan.saved:
            targets = {role: staged[path] for role, path in plan.paths.items()}
            with _blame_file(plan.paths["findings"]):
                _render_again(plan.saved, model.cluster_names_, targets)
    return paths


def _render_again(saved: SavedFindings, names: list[str] | None, paths: dict[str, Path]) -> None:
    from jinja2 import TemplateError

    # Content of the wrong shape shows only when it is rendered.
    malformed = TemplateError, ArithmeticError, AttributeError, LookupError, TypeError
    try:
        write_findings(saved, names, paths)
    except malformed as error:
        raise ValueError("it is damaged") from error


@contextmanager
def _blame_file(path: Path) -> Iterator[None]:
    """Turn a ValueError into one that names the file, and says what to do."""
    try:
        yield
    except ValueError as error:
        raise ValueError(
            f"{path} cannot take the names: {str(error).rstrip('.')}. Nothing was changed. "
            "Move that file away, or fit again."
        ) from error


def _named_memberships(path: Path, model: Any) -> Iterator[pd.DataFrame]:
    """The file in chunks, with the model's names. Every other cell is copied as text."""
    with pd.read_csv(path, dtype=str, na_filter=False, chunksize=_ROWS_AT_ONCE) as chunks:
        yield from (_set_name_column(rows, model) for rows in chunks)


def _set_name_column(rows: pd.DataFrame, model: Any) -> pd.DataFrame:
    header, n_clusters = list(rows.columns), model.n_clusters_
    memberships = [name for name in header if re.fullmatch(r"membership_\d+", name)]
    numbers = [str(cluster) for cluster in range(n_clusters)]
    if not isinstance(rows.index, pd.RangeIndex):  # pandas makes surplus cells an index
        raise ValueError("its rows have more cells than its header")
    if "cluster" not in header or memberships[-n_clusters:] != [f"membership_{k}" for k in numbers]:
        raise ValueError(f"it does not hold the memberships of {n_clusters} clusters")
    if not rows["cluster"].isin([*numbers, ""]).all():
        raise ValueError(f"its column 'cluster' holds something other than 0 to {n_clusters - 1}")
    after = header.index("cluster") + 1
    if header[after : after + 1] == ["name"]:
        if rows.groupby("cluster")["name"].nunique().gt(1).any():
            raise ValueError("its column 'name' holds something other than the clusters' names")
        del rows["name"]
    if model.cluster_names_:
        rows.columns = unique(["name", *rows.columns])[1:]  # an ID column called "name" is renamed
        names = dict(zip(numbers, model.cluster_names_, strict=True)) | {"": ""}
        rows.insert(after, "name", rows["cluster"].map(names))
    return rows


def _other_results(written: list[Path]) -> list[Path]:
    """The other files in the fit's folder that may show clusters, such as a short form."""
    folders = [path.parent for path in written if path.name == FILES["model"]]
    return sorted(
        path
        for folder in folders
        for path in folder.iterdir()
        if path not in written
        and path.suffix.lower() in _MAY_SHOW_CLUSTERS
        and path.name != SOURCES_FILE  # it has the sources' numbers, not their names
    )


def _print_summary(model: Any, written: list[Path], not_renamed: list[Path]) -> None:
    if getattr(model, "cluster_names_", None):
        rows = [[str(cluster), name] for cluster, name in enumerate(shown_names(model))]
        say(*aligned([["Cluster", "Name"], *rows], right=[0]))
    else:
        say("No names are set.")
    if written:
        say("", f"Wrote {', '.join(map(str, written))}")
    if not_renamed:
        complain(
            f"Warning: Not renamed: {listed([path.name for path in not_renamed], 20)}. "
            "If they come from this model, make them again with the command that wrote them."
        )
