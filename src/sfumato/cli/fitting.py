"""`sfumato fit`: from a file to memberships, a model and a report."""

import difflib
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import sfumato
from sfumato.analysis.comparison import Comparison, compare
from sfumato.cli.arguments import (
    ESTIMATORS,
    ColumnArguments,
    FileArguments,
    FitArguments,
    RunArguments,
)
from sfumato.cli.decisions import selection_facts, selection_lines
from sfumato.cli.known import fit_with_known, without_known
from sfumato.cli.loading import check_run, load_table, open_chosen
from sfumato.cli.proportions import (
    earlier_proportions,
    mean_proportions,
    proportion_paths,
    read_order,
    without_order,
    write_proportions,
)
from sfumato.cli.results import write_results
from sfumato.cli.scheduler import connected
from sfumato.cli.solutions import (
    SOLUTIONS,
    earlier_solutions,
    numbers_to_compare,
    solution_facts,
    solution_lines,
    solution_paths,
    write_summary,
)
from sfumato.cli.summary import fit_facts, fit_lines
from sfumato.cli.tables import earlier_tables, tables_path, write_fit_tables
from sfumato.cli.terminal import (
    Progress,
    collected_warnings,
    complain,
    progress,
    say,
    say_json,
    some_notes,
)
from sfumato.columns.column import Reason, Role
from sfumato.columns.encoded import EncodedTable
from sfumato.columns.intake import learn_table
from sfumato.columns.options import ColumnOptions
from sfumato.engines.threads import running
from sfumato.estimators.parameters import check_parameters
from sfumato.estimators.sources import fitted_memberships
from sfumato.files.atomic import PathLike, refuse_overwriting, replacing_together
from sfumato.files.model_file import write_model
from sfumato.files.partitioned import input_files
from sfumato.files.reading import notes_of, reading_of
from sfumato.wording import listed

_FILES = {"memberships": "memberships.csv", "model": "model.npz", "report": "report.html"}
# Windows forbids these, or a shell would take them for a pattern.
_NOT_IN_NAMES = re.compile(r'[<>:"/\\|?*\[\]\x00-\x1f]+')
_DEVICE_NAME = re.compile(r"^(con|prn|aux|nul|com\d|lpt\d) *\.", re.IGNORECASE)
_COLUMN_PARAMETERS = {"basis", "ignore", "keep", "categorical", "ordinal", "verbose"}


def run_fit(
    data: PathLike,
    output: str | None,
    file: FileArguments,
    columns: ColumnArguments,
    settings: FitArguments,
    run: RunArguments,
    as_json: bool,
    words: Sequence[str],
) -> None:
    if settings.anonymous and settings.no_report:
        raise ValueError("--anonymous is about the report; leave out --no-report.")
    if settings.order_by and settings.method != "admixture":
        raise ValueError("--order-by orders the proportions of --method admixture.")
    numbers = numbers_to_compare(settings.clusters)
    columns = without_known(columns, settings, bool(numbers))
    model = _estimator(settings, run, numbers)
    paths = _output_paths(data, output, settings, numbers)
    check_run(data, run, settings.method)
    findings = None
    with (
        running(run.jobs),
        connected(run.scheduler),
        collected_warnings() as warned,
        progress() as show,
    ):
        show("reading", 0, 1)
        table, options = load_table(data, file, columns, model.column_options(), run)
        options = without_order(options, settings.order_by, table)
        terms = _read_terms(settings.terms, table)
        whole = run.device != "cpu" or settings.method == "spectral"
        encoded = learn_table(open_chosen(table, file, whole), options)
        if selection := encoded.original.selection:
            encoded = replace(encoded, columns=selection.noted_in(encoded.columns))
        labels = read_order(settings.order_by, encoded)
        model.set_params(verbose=show, **_column_parameters(model, options, encoded))
        comparison = compare(encoded, numbers, model) if numbers else None
        if comparison:
            model = comparison.models[comparison.chosen]
        else:
            fit_with_known(model, encoded, settings.known)
        if not settings.no_report:
            paths |= tables_path(encoded, paths["model"].parent)
        models = list(comparison.models.values()) if comparison else [model]
        shares = mean_proportions(model, encoded)
        paths |= proportion_paths(paths["model"].parent, models)
        with _staged(paths) as staged:
            write_proportions(model, models, terms, staged)
            if comparison:
                _write_solutions(comparison, encoded, staged, show)
            else:
                _write_solution(model, encoded, staged["memberships"], staged["model"], show)
            if not settings.no_report:
                show("describing the clusters", 0, 1)
                source = Path(data).name if data != "-" else "standard input"
                about: Any = {"source": source, "command": shlex.join(["sfumato", *words])}
                about = {"anonymous": True} if settings.anonymous else about
                findings = _write_report(
                    comparison or model,
                    encoded,
                    staged["report"],
                    terms=terms,
                    order_by=labels,
                    membership=fitted_memberships(model),
                    **about,
                )
            if "tables" in staged:
                show("writing the tables", 0, 1)
                write_fit_tables(model, encoded, findings, staged["tables"])
    facts = fit_facts(model, model.training_counts_, findings, terms, shares)
    facts |= {
        "files": paths,
        "where": selection_facts(encoded),
        "notes": notes_of(table, model.ignored_columns_),
        "warnings": list(map(str, warned)),
    }
    _announce(facts | (solution_facts(comparison) if comparison else {}), as_json)


def _write_solution(
    model: Any, table: EncodedTable, memberships: Path, model_path: Path, show: Progress
) -> None:
    ids = table.columns.with_role(Role.ID) if table.columns.names else []
    model.training_counts_ = write_results(model, table, ids, memberships, show, fitted=True)
    with model_path.open("wb") as model_file:
        write_model(model, model_file)


def _write_solutions(
    comparison: Comparison, table: EncodedTable, staged: dict[str, Path], show: Progress
) -> None:
    write_summary(comparison, staged["comparison"])
    for k, model in comparison.models.items():
        _write_solution(model, table, staged[f"memberships-{k}"], staged[f"model-{k}"], show)
    for role in "memberships", "model":
        shutil.copyfile(staged[f"{role}-{comparison.chosen}"], staged[role])


def _column_parameters(model: Any, options: ColumnOptions, table: EncodedTable) -> dict[str, Any]:
    """What would make the saved estimator choose the same columns in a fit of its own."""
    reasons = table.columns.reasons
    unasked = (Reason.USED, Reason.DESCRIBED, Reason.EMPTY, Reason.CONSTANT)
    if "keep" in model.get_params():  # it finds identifiers and free text by itself
        ignore = [*(options.ignore or ()), *(options.ids or ()), *(options.weight or ())]
        given = {"ignore": list(dict.fromkeys(ignore)) or None, "keep": options.keep}
    else:
        left_out = np.flatnonzero(~np.isin(reasons, unasked)).tolist()
        given = {"ignore": list(map(table.columns.name, left_out)) or None}
    return given | {"basis": options.basis, "categorical": options.categorical}


def _write_report(model: Any, table: EncodedTable, path: Path, **context: Any) -> Any:
    from sfumato.report import examine, render_html

    findings = examine(model, table, **context)
    path.write_text(render_html(findings), "utf-8", errors="replace")
    return findings


def _announce(facts: dict[str, Any], as_json: bool) -> None:
    if not as_json and facts["where"]:
        say(*selection_lines(facts["where"]))
    if as_json:
        say_json(facts)
    elif "solutions" in facts:
        files = {role: path for role, path in facts["files"].items() if role in [*_FILES, "tables"]}
        if facts["proportions"]:
            files["proportions"] = facts["files"]["sources"].with_name("sfumato.*")
        files["solutions"] = f"and every solution to {facts['files']['comparison'].parent}"
        say(*solution_lines(facts), *fit_lines(facts | {"files": files}))
    else:
        say(*fit_lines(facts))
    complain(*some_notes(facts["warnings"], "Warning: "))


def _estimator(settings: FitArguments, run: RunArguments, numbers: list[int]) -> Any:
    model = getattr(sfumato, ESTIMATORS[settings.method])()
    n_clusters = numbers[0] if numbers else _value(settings.clusters)
    given = {"n_clusters": n_clusters, "random_state": settings.seed}
    optional = {"m": settings.m and _value(settings.m), "n_jobs": run.jobs}
    optional["center_rows"] = settings.center_rows or None
    optional["device"] = None if run.device == "cpu" else run.device
    given |= {name: value for name, value in optional.items() if value is not None}
    for entry in settings.set or ():
        name, equals, text = entry.partition("=")
        if not equals:
            raise ValueError(f"--set is {entry!r}; write it as NAME=VALUE, such as kernel=rbf.")
        given[name.strip().replace("-", "_")] = _value(text)
    known = sorted(model.get_params().keys() - _COLUMN_PARAMETERS)
    for name in given.keys() - known:
        close = difflib.get_close_matches(name, known) or known
        raise ValueError(
            f"--method {settings.method} has no setting {name!r}. It has {listed(close, 30)}."
        )
    if given.get("kernel") == "precomputed":
        raise ValueError("A precomputed kernel is for the Python library; choose another kernel.")
    check_parameters(model.set_params(**given))
    return model


def _value(text: str) -> Any:
    """A number, a list or a dict in JSON, none, or else the text itself."""
    try:
        return json.loads(text)
    except ValueError:
        return None if text.lower() == "none" else text


def default_folder(data: PathLike) -> Path:
    """NAME-clusters, under a name that every system allows."""
    stem = Path(Path(data).name.removesuffix(".gz")).stem
    stem = _DEVICE_NAME.sub(r"\1-", _NOT_IN_NAMES.sub("-", stem)).strip("-_. ")
    return Path(
        f"{stem.encode(errors='ignore')[:200].decode(errors='ignore') or 'sfumato'}-clusters"
    )


def _output_paths(
    data: PathLike, output: str | None, settings: FitArguments, numbers: list[int]
) -> dict[str, Path]:
    """The files to write, checked before the work starts."""
    folder = Path(output).expanduser() if output else default_folder(data)
    deepest = folder / SOLUTIONS if numbers else folder
    existing = next(path for path in (deepest, folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"{existing} is a file, but -o needs a folder.")
    if not os.access(existing, os.W_OK):
        raise ValueError(f"The folder {existing} cannot be written to; choose another with -o.")
    paths = {role: folder / name for role, name in _FILES.items()}
    paths |= solution_paths(folder, numbers)
    replaced = [*paths.values(), *earlier_tables(folder), *earlier_solutions(folder)]
    replaced += earlier_proportions(folder)
    inputs = [*input_files(data), settings.terms, settings.order_by, settings.known]
    refuse_overwriting(filter(None, inputs), replaced)
    if settings.no_report:
        del paths["report"]
    return paths


def _read_terms(path: str | None, table: Any) -> list[str] | None:
    if path is None:
        return None
    if reading_of(table):
        raise ValueError("--terms names the columns of a matrix, but this table has a header.")
    terms = Path(path).read_text("utf-8-sig", errors="replace").splitlines()
    if len(terms) != table.shape[1]:
        raise ValueError(
            f"{path} has {len(terms):,} lines, but the matrix has {table.shape[1]:,} columns."
        )
    return terms


@contextmanager
def _staged(paths: dict[str, Path]) -> Iterator[dict[str, Path]]:
    """No earlier file is replaced until all the new ones are complete."""
    folder = paths["model"].parent
    for parent in {path.parent for path in paths.values()}:
        parent.mkdir(parents=True, exist_ok=True)
    solutions = earlier_solutions(folder)
    earlier = [*(folder / name for name in _FILES.values()), *earlier_tables(folder), *solutions]
    earlier += earlier_proportions(folder)
    stale = [path for path in earlier if path not in paths.values()]
    with replacing_together(list(paths.values()), stale) as temporaries:
        yield dict(zip(paths, temporaries, strict=True))
    if solutions:
        with suppress(OSError):  # unless it is empty now
            (folder / SOLUTIONS).rmdir()
