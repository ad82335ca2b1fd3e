"""`sfumato predict`: score new rows, and say how they differ from the training rows."""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from sfumato.analysis.short_form import ShortForm
from sfumato.analysis.words import percent
from sfumato.cli.arguments import FileArguments, RunArguments
from sfumato.cli.loading import check_run, read_options, refuse_table_options, with_plink_ids
from sfumato.cli.results import write_results
from sfumato.cli.scheduler import connected
from sfumato.cli.terminal import (
    aligned,
    collected_warnings,
    complain,
    progress,
    say,
    say_json,
    some_notes,
)
from sfumato.columns.column import Role
from sfumato.columns.encoding import merge_unseen
from sfumato.columns.intake import encode_table
from sfumato.columns.matching import match_columns
from sfumato.columns.partitions import open_table
from sfumato.engines.threads import running
from sfumato.estimators.warnings import ChangedColumnsWarning
from sfumato.files.atomic import PathLike, refuse_overwriting
from sfumato.files.model_file import load
from sfumato.files.partitioned import input_files, read_any
from sfumato.files.reading import notes_of, reading_of
from sfumato.files.writer import check_table_path
from sfumato.wording import counted, listed

# A share has shifted if it moved by this many standard errors, and by enough to matter.
_SHIFT_ERRORS, _SHIFT_SHARE = 3, 0.02


def run_predict(
    model_path: str,
    data: PathLike,
    output: str,
    file: FileArguments,
    run: RunArguments,
    as_json: bool,
    allow_changes: bool,
) -> None:
    if as_json and output == "-":
        raise ValueError("--json and the scored rows cannot share standard output; give -o FILE.")
    path = model_file(model_path)
    check_table_path(output)
    refuse_overwriting([path, *input_files(data)], [output])
    model = load_model(path, run)
    file = with_plink_ids(data, file)
    check_run(data, run)
    with (
        running(run.jobs),
        connected(run.scheduler),
        collected_warnings() as warned,
        progress(quiet=output == "-" and sys.stdout.isatty()) as show,  # rows would break the bar
    ):
        show("reading", 0, 1)
        options = read_options(file, like=reading_of(model))
        table = read_any(data, options, run.scheduler is not None, model.n_features_in_)
        show("scoring", 0, 1)
        opened = open_table(with_model_names(table, model), whole=run.device != "cpu")
        encoded = encode_table(model.columns_, opened, type(model).__name__)
        if changed := encoded.changed:
            _refuse_or_warn(ChangedColumnsWarning(changed), allow_changes)
        counts = write_results(model, encoded, _ids(opened.names, file, model), output, show)
        unseen = merge_unseen([encoded.unseen])
    facts = {"rows": int(counts.sum()), "clusters": _shares(model, counts), "output": output}
    facts |= {"unseen_levels": unseen, "notes": notes_of(table)}
    others = list(map(str, warned))
    if as_json:
        say_json(facts | {"warnings": others})
    else:
        say(*_lines(facts), stream=sys.stderr if output == "-" else sys.stdout)
    complain(*some_notes(others, "Warning: "))


def _refuse_or_warn(changes: ChangedColumnsWarning, allowed: bool) -> None:
    if not allowed:
        raise ValueError(f"{changes} To score the rows all the same, give --allow-changes.")
    warnings.warn(changes, stacklevel=1)


def model_file(location: str) -> Path:
    given = Path(location).expanduser()
    return given / "model.npz" if given.is_dir() else given


def load_model(path: Path, run: RunArguments) -> Any:
    model = load(path)
    if not (hasattr(model, "predict_proba") and hasattr(model, "columns_")):
        raise ValueError(f"This {type(model).__name__} model cannot score the rows of a table.")
    if isinstance(model, ShortForm):
        if run.device != "cpu":
            raise ValueError(f"A short form runs on CPUs; leave out --device {run.device}.")
        return model
    model.set_params(n_jobs=run.jobs)
    return model if run.device == "cpu" else model.set_params(device=run.device)


def with_model_names(table: Any, model: Any) -> Any:
    """A header holds text, while a model fitted in Python may know its columns by numbers."""
    numbered = {str(name): name for name in model.columns_.names or () if not isinstance(name, str)}
    table = table.rename(columns=numbered) if numbered and hasattr(table, "rename") else table
    return model.own_columns(table) if isinstance(model, ShortForm) else table


def _ids(names: list[Any] | None, file: FileArguments, model: Any) -> list[Any]:
    if names is None:
        refuse_table_options(file)
        return []
    asked = match_columns(file.id or (), list(map(str, names)), "--id")
    wanted = {*asked, *map(str, model.columns_.with_role(Role.ID))}
    return [name for name in names if str(name) in wanted]


def _shares(model: Any, counts: np.ndarray) -> list[dict[str, Any]]:
    shares = counts / counts.sum()
    before: Any = [None] * len(counts)
    shifted = np.zeros(len(counts), bool)
    if (training := getattr(model, "training_counts_", None)) is not None:
        before = training / training.sum()
        pooled = (counts + training) / (counts.sum() + training.sum())
        error = np.sqrt(pooled * (1 - pooled) * (1 / counts.sum() + 1 / training.sum()))
        shifted = np.abs(shares - before) > np.maximum(_SHIFT_ERRORS * error, _SHIFT_SHARE)
    names = "cluster", "rows", "share", "training_share", "shifted"
    rows = zip(range(len(counts)), counts, shares, before, shifted, strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _lines(facts: dict[str, Any]) -> list[str]:
    rows = [["Cluster", "Rows", "Share", "In training", ""]]
    for cluster in facts["clusters"]:
        number, count, share, before, shifted = cluster.values()
        change = f"{'grew' if share > before else 'shrank'} beyond chance" if shifted else ""
        earlier = "" if before is None else percent(before)
        rows.append([str(number), f"{count:,}", percent(share), earlier, change])
    unseen = [f"{column}: {listed(levels)}" for column, levels in facts["unseen_levels"].items()]
    lines = [f"Scored {counted(facts['rows'], 'row')}.", "", *aligned(rows, right=range(4)), ""]
    lines += some_notes(unseen, "Not seen in training, so missing: ") + some_notes(facts["notes"])
    return lines if facts["output"] == "-" else [*lines, f"Wrote {facts['output']}"]
