"""`sfumato fit`: from a file to memberships, a model and a report.

From the options of `sfumato fit` to an estimator's parameters.
"""

import difflib
import json
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import sfumato
from sfumato.analysis.resampling.compare import Comparison, compare
from sfumato.cli.admixture import (
    check_labels,
    fit_with_known,
    mean_proportions,
    proportion_paths,
    read_labels,
    without_labels,
    write_proportions,
)
from sfumato.cli.arguments import (
    ESTIMATORS,
    ColumnArguments,
    FileArguments,
    FitArguments,
    RunArguments,
)
from sfumato.cli.folder import FILES, output_paths, staging, tables_path, write_fit_tables
from sfumato.cli.loading import check_run, connected, load_table, open_chosen
from sfumato.cli.results import write_results
from sfumato.cli.solutions import (
    numbers_to_compare,
    solution_facts,
    solution_lines,
    write_summary,
)
from sfumato.cli.summary import fit_facts, fit_lines, selection_facts, selection_lines
from sfumato.cli.terminal import (
    Progress,
    collected_warnings,
    complain,
    progress,
    say,
    say_json,
    some_notes,
)
from sfumato.columns.codebook import Reason, Role
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import learn_table
from sfumato.engines.threads import running
from sfumato.estimators.inputs import fitted_memberships
from sfumato.estimators.parameters import check_parameters
from sfumato.files.reading import notes_of, reading_of
from sfumato.files.writing import PathLike
from sfumato.persistence.model_file import write_model
from sfumato.wording import listed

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
    numbers = numbers_to_compare(settings.clusters)
    check_labels(settings, bool(numbers))
    model = estimator_for(settings, run, numbers)
    paths = output_paths(data, output, settings, numbers)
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
        options = without_labels(options, settings, table)
        terms = _read_terms(settings.terms, table)
        whole = run.device != "cpu" or settings.method == "spectral"
        encoded = learn_table(open_chosen(table, file, whole), options)
        if selection := encoded.original.selection:
            encoded = replace(encoded, columns=selection.noted_in(encoded.columns))
        labels = read_labels(settings.order_by, encoded, "order_by")
        model.set_params(verbose=show, **column_parameters(model, options, encoded))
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
        with staging(paths) as staged:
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
        files = {role: path for role, path in facts["files"].items() if role in [*FILES, "tables"]}
        if facts["proportions"]:
            files["proportions"] = facts["files"]["sources"].with_name("sfumato.*")
        files["solutions"] = f"and every solution to {facts['files']['comparison'].parent}"
        say(*solution_lines(facts), *fit_lines(facts | {"files": files}))
    else:
        say(*fit_lines(facts))
    complain(*some_notes(facts["warnings"], "Warning: "))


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


def estimator_for(settings: FitArguments, run: RunArguments, numbers: list[int]) -> Any:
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


def column_parameters(model: Any, options: ColumnOptions, table: EncodedTable) -> dict[str, Any]:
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
