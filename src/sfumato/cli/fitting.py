"""`sfumato fit`: from a file to memberships, a model and a report."""

import difflib
import json
import os
import shlex
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import sfumato
from sfumato.cli.arguments import (
    ESTIMATORS,
    ColumnArguments,
    FileArguments,
    FitArguments,
    RunArguments,
)
from sfumato.cli.loading import Input, id_columns, in_pieces, input_files, load_input, workers_for
from sfumato.cli.results import result_table
from sfumato.cli.summary import fit_facts, fit_lines
from sfumato.cli.terminal import (
    Progress,
    collected_warnings,
    complain,
    progress,
    say,
    say_json,
    some_notes,
)
from sfumato.columns.inputs import is_lazy
from sfumato.columns.screening import Reason
from sfumato.estimators.parameters import check_parameters
from sfumato.files.atomic import PathLike, refuse_overwriting, replacing
from sfumato.files.model_file import write_model
from sfumato.files.reading import reading_of
from sfumato.files.writer import write_table
from sfumato.wording import listed

_FILES = {"memberships": "memberships.csv", "model": "model.npz", "report": "report.html"}
_SCREENED = {reason.text for reason in (Reason.IDENTIFIER, Reason.TIMESTAMP, Reason.FREE_TEXT)}
_COLUMN_PARAMETERS = {"ignore", "keep", "categorical", "ordinal", "verbose"}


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
    model = _estimator(settings, run)
    paths = _output_paths(data, output, settings)
    if settings.method == "spectral" and in_pieces(data, run):
        raise ValueError(
            "--method spectral needs all rows in memory at once, so it cannot be distributed. "
            "Choose another method, or give one file."
        )
    with workers_for(data, run), collected_warnings() as warned, progress() as show:
        show("reading", 0, 1)
        loaded = load_input(data, file, columns, run)
        terms = _read_terms(settings.terms, loaded.table)
        left_out, ids = _fit(model, loaded, show)
        findings = None
        with _staged(paths) as staged:
            counts, shown = _write_memberships(model, loaded, ids, staged["memberships"], show)
            model.training_counts_ = counts
            with staged["model"].open("wb") as model_file:
                write_model(model, model_file)
            if not settings.no_report:
                show("describing the clusters", 0, 1)
                findings = _write_report(
                    model,
                    shown,
                    staged["report"],
                    source=Path(data).name if data != "-" else "standard input",
                    command=shlex.join(["sfumato", *words]),
                    left_out=left_out,
                    terms=terms,
                )
    facts = fit_facts(model, counts, left_out, findings, terms)
    facts |= {"files": paths, "notes": loaded.notes, "warnings": list(map(str, warned))}
    _announce(facts, as_json)


def _fit(model: Any, loaded: Input, show: Progress) -> tuple[dict[Hashable, str], list[str]]:
    """Returns why each unused column is left out, and the ID columns."""
    left_out = _set_columns(model, loaded)
    model.set_params(verbose=show).fit(loaded.table, sample_weight=loaded.weights)
    left_out = model.ignored_columns_ | left_out
    ids = id_columns(loaded.table, left_out)
    if reading := reading_of(model):
        model.reading_ = reading._replace(ids=ids).to_json()
    return left_out, ids


def _write_report(model: Any, shown: Input, path: Path, **context: Any) -> Any:
    from sfumato.report import examine, render_html

    n_rows = int(model.training_counts_.sum())
    findings = examine(model, shown.table, shown.weights, n_rows=n_rows, **context)
    path.write_text(render_html(findings), "utf-8", errors="replace")
    return findings


def _announce(facts: dict[str, Any], as_json: bool) -> None:
    report = facts["files"]["model"].with_name(_FILES["report"])
    if "report" not in facts["files"] and report.exists():
        facts["warnings"].append(f"{report} is from an earlier run.")
    if as_json:
        say_json(facts)
    else:
        say(*fit_lines(facts))
    complain(*some_notes(facts["warnings"], "Warning: "))


def _estimator(settings: FitArguments, run: RunArguments) -> Any:
    model = getattr(sfumato, ESTIMATORS[settings.method])()
    given = {"n_clusters": _value(settings.clusters), "random_state": settings.seed}
    if not (given["n_clusters"] == "auto" or settings.clusters.isdecimal()):
        raise ValueError(f"-k is {settings.clusters!r}; give a number of clusters, or 'auto'.")
    optional = {"m": settings.m and _value(settings.m), "n_jobs": run.jobs}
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


def _output_paths(data: PathLike, output: str | None, settings: FitArguments) -> dict[str, Path]:
    """The files to write, checked before the work starts."""
    stem = Path(Path(data).name.removesuffix(".gz")).stem.strip("*-.") or "sfumato"
    folder = Path(output or f"{stem}-clusters").expanduser()
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"{existing} is a file, but -o needs a folder.")
    if not os.access(existing, os.W_OK):
        raise ValueError(f"The folder {existing} cannot be written to; choose another with -o.")
    paths = {role: folder / name for role, name in _FILES.items()}
    if settings.no_report:
        del paths["report"]
    refuse_overwriting(filter(None, [*input_files(data), settings.terms]), paths.values())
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


def _set_columns(model: Any, loaded: Input) -> dict[Hashable, str]:
    """Pass on the user's word, and return why each column in `ignore` is left out."""
    parameters, left_out = loaded.column_parameters(), loaded.left_out
    if "keep" not in model.get_params():  # a textbook method would cluster on IDs
        screened = loaded.schema().left_out().items()
        left_out = {name: why for name, why in screened if why in _SCREENED} | left_out
        parameters = {"ignore": list(left_out) or None, "categorical": loaded.categorical or None}
    model.set_params(**parameters)
    return left_out


def _write_memberships(
    model: Any, loaded: Input, ids: list[str], path: Path, show: Progress
) -> tuple[np.ndarray, Input]:
    """Returns the rows in each cluster, and the rows to report on: a sample if they are lazy."""
    show("writing", 0, 1)
    if not is_lazy(loaded.table):
        write_table(result_table(model, loaded.table, ids, is_training=True), path)
        return np.bincount(model.labels_, minlength=model.n_clusters_), loaded
    from sfumato.cli.scheduler import Scoring, sample_size

    share = sample_size(model.n_features_in_) / len(model.labels_)
    for name in [name for name, value in vars(model).items() if is_lazy(value)]:
        delattr(model, name)  # frees the encoded rows; the files are read again, for their IDs
    write_table(scoring := Scoring(model, loaded.table, ids, show, share), path)
    sample = scoring.sample()
    weights = None if loaded.weights is None else sample[loaded.weights.name].to_numpy(float)
    return scoring.counts, replace(loaded, table=sample, weights=weights)


@contextmanager
def _staged(paths: dict[str, Path]) -> Iterator[dict[str, Path]]:
    """No earlier file is replaced until all the new ones are complete."""
    paths["model"].parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        yield {role: stack.enter_context(replacing(path)) for role, path in paths.items()}
