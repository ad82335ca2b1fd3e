"""`sfumato fit`: from a file to memberships, a model, a report and tables."""

import difflib
import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import sfumato
from sfumato.analysis.crosstabs.tabulation import tabulate
from sfumato.analysis.describe.description import SUGGESTED
from sfumato.analysis.resampling.compare import Comparison, compare
from sfumato.cli.admixture import (
    check_labels,
    fit_with_known,
    ignore_label_columns,
    mean_proportions,
    proportion_paths,
    read_labels,
    write_proportions,
)
from sfumato.cli.arguments import (
    ESTIMATORS,
    ColumnArguments,
    FileArguments,
    FitArguments,
    RunArguments,
)
from sfumato.cli.column_lines import doubt_lines, selection_facts, selection_lines
from sfumato.cli.folder import output_paths, report_paths, staging
from sfumato.cli.loading import check_run, dask_client, load_table, open_selected_rows
from sfumato.cli.relating import describe_related, relation_facts, relations_of
from sfumato.cli.results import write_results
from sfumato.cli.saved_options import Revision, SavedOptions, write_options
from sfumato.cli.solutions import (
    numbers_to_compare,
    solution_facts,
    solution_lines,
    write_summary,
)
from sfumato.cli.summary import fit_facts, fit_lines
from sfumato.cli.terminal import (
    Progress,
    collected_warnings,
    complain,
    note_lines,
    progress,
    say,
    say_json,
)
from sfumato.columns.codebook import Reason, Role
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.logs.repeats import repeated_id, repeated_id_sentence
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import learn_table
from sfumato.engines.threads import running
from sfumato.estimators.inputs import fitted_memberships
from sfumato.estimators.parameters import check_parameters
from sfumato.files.reading import doubts_of, notes_of, reading_of
from sfumato.files.writing import PathLike
from sfumato.persistence.model_file import write_model
from sfumato.report import examine
from sfumato.report.excel.estimates import estimates_content
from sfumato.report.excel.tables import tables_content
from sfumato.report.html.page import page_content
from sfumato.report.saved import SavedFindings, model_digest, write_findings
from sfumato.wording import listed

# The command fills these in itself, so --set does not take them.
_RESERVED_PARAMETERS = {"basis", "ignore", "keep", "categorical", "ordinal", "codebook", "verbose"}
# After a comparison the summary lists these files, and only the folder of the others.
_MAIN_FILES = "memberships", "model", "report", "tables", "estimates", "findings"


def run_fit(
    data: PathLike,
    output: str | None,
    file: FileArguments,
    columns: ColumnArguments,
    settings: FitArguments,
    run: RunArguments,
    as_json: bool,
    words: Sequence[str],
    revision: Revision | None = None,
) -> None:
    """Check the options, read, fit, write all files atomically, and print a summary.

    `words` are the command-line arguments, which the report repeats. A `revision` of an earlier
    fit's model takes the place of the fit.
    """
    saved = revision.saved if revision else SavedOptions(file, columns, settings, [list(words)])
    if settings.anonymous and settings.no_report:
        raise ValueError("--anonymous is about the report; leave out --no-report.")
    numbers = numbers_to_compare(settings.clusters)
    if settings.bootstraps and not numbers:
        raise ValueError("--bootstraps compares numbers of classes. Give a range, such as -k 1-5.")
    check_labels(settings, is_comparison=bool(numbers))
    model = _estimator_for(settings, run, numbers)
    paths = output_paths(data, output, settings, numbers)
    check_run(data, run, settings.method)
    findings = None
    with (
        running(run.jobs),
        dask_client(run.scheduler),
        collected_warnings() as warned,
        progress() as show,
    ):
        show("reading", 0, 1)
        table, options = load_table(data, file, columns, model.column_options(), run)
        options = describe_related(ignore_label_columns(options, settings, table), settings, table)
        terms = _read_terms(settings.terms, table)
        needs_whole_table = run.device != "cpu" or settings.method == "spectral"
        encoded = _encode(table, file, options, needs_whole_table)
        order_by = read_labels(settings.order_by, encoded, "order_by")

        model.set_params(verbose=show, **_column_parameters(model, options, encoded))
        if revision:
            model, comparison, encoded, change = revision.apply(encoded, show)
        else:
            model, comparison = _fit(model, encoded, numbers, settings)
        models = list(comparison.models.values()) if comparison else [model]
        shares = mean_proportions(model, encoded)
        relations = relations_of(model, encoded, settings)

        folder = paths["model"].parent
        paths |= {} if settings.no_report else report_paths(model, encoded, folder)
        paths |= proportion_paths(folder, models)
        with staging(paths, revision.kept if revision else ()) as staged:
            write_options(saved, comparison, staged["options"])
            write_proportions(model, models, terms, staged)
            _write_solutions(model, comparison, encoded, staged, show)
            if not settings.no_report:
                show("describing the clusters", 0, 1)
                findings = examine(
                    comparison or model,
                    encoded,
                    terms=terms,
                    order_by=order_by,
                    membership=fitted_memberships(model),
                    **_provenance(data, saved.script, settings.anonymous),
                )
                show("writing the report", 0, 1)
                _write_report(findings, encoded, staged, relations)
    facts = fit_facts(model, model.training_counts_, findings, terms, shares)
    if findings is None and (name := repeated_id(encoded)) is not None:
        facts["verdict"] = [repeated_id_sentence(name)]
    facts |= {
        "files": paths,
        "relations": relation_facts(relations),
        "where": selection_facts(encoded),
        "doubts": doubts_of(encoded.codebook),
        "notes": notes_of(table, model.ignored_columns_),
        "warnings": list(map(str, warned)),
    }
    facts |= {"change": change} if revision else {}
    facts |= solution_facts(comparison) if comparison else {}
    _print_summary(facts, getattr(findings, "estimates", None), as_json)
    if relations and not as_json:
        say("", *repr(relations).splitlines())


def _estimator_for(settings: FitArguments, run: RunArguments, numbers: list[int]) -> Any:
    """The unfitted estimator that the options describe, with its parameters checked."""
    model = getattr(sfumato, ESTIMATORS[settings.method])()
    n_clusters = numbers[0] if numbers else _parse_value(settings.clusters)
    parameters = {"n_clusters": n_clusters, "random_state": settings.seed}
    optional = {
        "m": settings.m and _parse_value(settings.m),
        "n_jobs": run.jobs,
        "center_rows": settings.center_rows or None,
        "adjust_for": settings.adjust_for or None,
        "device": None if run.device == "cpu" else run.device,
    }
    parameters |= {name: value for name, value in optional.items() if value is not None}
    for entry in settings.set or ():
        name, equals, text = entry.partition("=")
        if not equals:
            raise ValueError(f"--set is {entry!r}; write it as NAME=VALUE, such as kernel=rbf.")
        parameters[name.strip().replace("-", "_")] = _parse_value(text)
    known = sorted(model.get_params().keys() - _RESERVED_PARAMETERS)
    if "adjust_for" in parameters.keys() - known:
        raise ValueError(
            f"--method {settings.method} cannot honour --adjust-for. Use the default method or lca."
        )
    for name in parameters.keys() - known:
        close = difflib.get_close_matches(name, known) or known
        raise ValueError(
            f"--method {settings.method} has no setting {name!r}. It has {listed(close, 30)}."
        )
    if parameters.get("kernel") == "precomputed":
        raise ValueError("A precomputed kernel is for the Python library; choose another kernel.")
    check_parameters(model.set_params(**parameters))
    return model


def _parse_value(text: str) -> Any:
    """A number, a list or a dict in JSON, none, or else the text itself."""
    try:
        return json.loads(text)
    except ValueError:
        return None if text.lower() == "none" else text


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


def _encode(table: Any, file: FileArguments, options: ColumnOptions, whole: bool) -> EncodedTable:
    """Learn the columns from the rows that --where chooses, and encode those rows."""
    encoded = learn_table(open_selected_rows(table, file, whole), options)
    if selection := encoded.original.selection:
        return replace(encoded, columns=selection.noted_in(encoded.columns))
    return encoded


def _column_parameters(model: Any, options: ColumnOptions, table: EncodedTable) -> dict[str, Any]:
    """The parameters with which the estimator would choose the same columns if it were refitted."""
    reasons = table.columns.reasons
    automatic = (Reason.USED, Reason.DESCRIBED, Reason.EMPTY, Reason.CONSTANT)
    if "keep" in model.get_params():  # it finds identifiers and free text by itself
        ignore = [*(options.ignore or ()), *(options.ids or ()), *(options.weight or ())]
        parameters = {"ignore": list(dict.fromkeys(ignore)) or None, "keep": options.keep}
    else:
        left_out = np.flatnonzero(~np.isin(reasons, automatic)).tolist()
        parameters = {"ignore": list(map(table.columns.name, left_out)) or None}
    basis = (
        list(map(table.columns.name, table.columns.used)) if options.described else options.basis
    )
    return parameters | {"basis": basis, "categorical": options.categorical}


def _fit(
    model: Any, table: EncodedTable, numbers: list[int], settings: FitArguments
) -> tuple[Any, Comparison | None]:
    """The fitted model and, if several `numbers` of clusters were compared, the comparison."""
    if numbers:
        comparison = compare(table, numbers, model, n_bootstraps=settings.bootstraps)
        return comparison.models[comparison.chosen], comparison
    fit_with_known(model, table, settings.known)
    return model, None


def _write_solutions(
    model: Any,
    comparison: Comparison | None,
    table: EncodedTable,
    staged: dict[str, Path],
    show: Progress,
) -> None:
    """Write the model and its memberships, and those of every solution that was compared."""
    if comparison is None:
        _write_solution(model, table, staged["memberships"], staged["model"], show)
        return
    write_summary(comparison, staged["comparison"])
    for k, solution in comparison.models.items():
        _write_solution(solution, table, staged[f"memberships-{k}"], staged[f"model-{k}"], show)
    for role in "memberships", "model":
        shutil.copyfile(staged[f"{role}-{comparison.chosen}"], staged[role])


def _write_solution(
    model: Any, table: EncodedTable, memberships: Path, model_path: Path, show: Progress
) -> None:
    ids = table.columns.with_role(Role.ID) if table.columns.names else []
    model.training_counts_ = write_results(model, table, ids, memberships, show, fitted=True)
    with model_path.open("wb") as model_file:
        write_model(model, model_file)


def _provenance(data: PathLike, command: str, anonymous: bool) -> dict[str, Any]:
    """The arguments of `examine` that say where the results come from, unless that is withheld."""
    if anonymous:
        return {"anonymous": True}
    source = Path(data).name if data != "-" else "standard input"
    return {"source": source, "command": command}


def _write_report(
    findings: Any, table: EncodedTable, staged: dict[str, Path], relations: Any
) -> None:
    """Write the report, the workbooks, and the file from which `sfumato name` renews them."""
    model, tables, estimates = findings.model, None, None
    if "tables" in staged:
        suggested = [name + SUGGESTED for name in findings.description.suggested_names]
        tabulation = tabulate(model, table, suggested, anonymous=findings.anonymous)
        tables = tables_content(tabulation, relations)
    if "estimates" in staged:
        summary = findings.comparison and findings.comparison.summary
        estimates = estimates_content(findings.estimates, summary, relations)
    saved = SavedFindings(model_digest(model), page_content(findings), tables, estimates)
    write_findings(saved, model.cluster_names_, staged)


def _print_summary(facts: dict[str, Any], estimates: Any, as_json: bool) -> None:
    if not as_json:
        change = facts.get("change")
        say(*([*change["lines"], ""] if change else doubt_lines(facts["doubts"])))
    if as_json:
        say_json(facts)
    elif "solutions" in facts:
        files = {role: path for role, path in facts["files"].items() if role in _MAIN_FILES}
        if facts["proportions"]:
            files["proportions"] = facts["files"]["sources"].with_name("sfumato.*")
        files["solutions"] = f"and every solution to {facts['files']['comparison'].parent}"
        say(*selection_lines(facts["where"]), *solution_lines(facts))
        say(*fit_lines(facts | {"files": files}, estimates))
    else:
        say(*selection_lines(facts["where"]), *fit_lines(facts, estimates))
    complain(*note_lines(facts["warnings"], "Warning: "))
