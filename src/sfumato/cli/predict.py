"""`sfumato predict`: score new rows, and say how they differ from the training rows."""

import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from sfumato.analysis.formatting import percent
from sfumato.analysis.short_form.form import ShortForm
from sfumato.analysis.track import Tracking, change_text, has_training_sizes, track_encoded
from sfumato.cli.arguments import ColumnArguments, FileArguments, RunArguments
from sfumato.cli.folder import model_file
from sfumato.cli.loading import (
    check_run,
    dask_client,
    open_selected_rows,
    read_options,
    refuse_table_options,
)
from sfumato.cli.results import write_results
from sfumato.cli.scored_file import InputFile, check_scored_path, write_scored
from sfumato.cli.terminal import (
    aligned,
    collected_warnings,
    complain,
    note_lines,
    progress,
    say,
    say_json,
)
from sfumato.columns.codebook import Role
from sfumato.columns.encoding.encoder import merge_unseen
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.inputs.partitions import PartitionedTable
from sfumato.columns.pipeline import encode_table
from sfumato.engines.threads import running
from sfumato.estimators.inputs import is_precomputed
from sfumato.estimators.warnings import ChangedColumnsWarning, UnseenLevelsWarning
from sfumato.files.pieces.partitioned import input_files, read_any
from sfumato.files.reading import codebook_of, notes_of
from sfumato.files.writing import PathLike, refuse_overwriting
from sfumato.persistence.model_file import load
from sfumato.wording import counted, listed


def run_predict(
    model_path: str,
    data: PathLike,
    output: str,
    file: FileArguments,
    run: RunArguments,
    as_json: bool,
    allow_changes: bool,
    weight: str | None,
    all_rows: bool,
    append: bool,
) -> None:
    if as_json and output == "-":
        raise ValueError("--json and the scored rows cannot share standard output; give -o FILE.")
    path = model_file(model_path)
    check_scored_path(output, data, append)
    refuse_overwriting([path, *input_files(data)], [output])
    model = load_model(path, run)
    check_run(data, run)
    with (
        running(run.jobs),
        dask_client(run.scheduler),
        collected_warnings() as warned,
        progress(quiet=output == "-" and sys.stdout.isatty()) as show,  # rows would break the bar
    ):
        show("reading", 0, 1)
        options = read_options(file, ColumnArguments(weight=weight), like=codebook_of(model))
        table = read_any(data, options, run.scheduler is not None, model.n_features_in_)
        source = InputFile.of(data, options, table, run.scheduler is not None) if append else None
        show("scoring", 0, 1)
        opened = open_selected_rows(with_model_names(table, model), file, whole=run.device != "cpu")
        encoded = _encode(model, opened, weight)
        if changed := encoded.changed:
            _refuse_or_warn(ChangedColumnsWarning(changed), allow_changes)
        ids, write = _id_columns(opened.names, file, model), partial(write_scored, model, source)
        counts = write_results(model, encoded, ids, output, show, write=write)
        unseen = merge_unseen([encoded.unseen])
        tracking = track_encoded(model, encoded, counts, all_rows)
    facts = {"rows": int(counts.sum()), **_tracking_facts(model, tracking)}
    facts |= {"weight": encoded.original.weight_column, "output": output}
    facts |= {"unseen_levels": unseen, "notes": tracking.notes + list(notes_of(table))}
    facts["not_adjusted"] = UnseenLevelsWarning(unseen, model.columns_.covariates).notes
    warning_texts = list(map(str, warned))
    if as_json:
        say_json(facts | {"warnings": warning_texts})
    else:
        say(*_summary_lines(facts, tracking), stream=sys.stderr if output == "-" else sys.stdout)
    complain(*note_lines(warning_texts, "Warning: "))


def _encode(model: Any, table: PartitionedTable, weight: str | None) -> EncodedTable:
    """Encode the rows, with weights if they have any. A missing weight column only warns."""
    encode = partial(encode_table, model.columns_, owner=type(model).__name__)
    names = list(map(str, table.names or ()))
    if weight is not None:
        if table.names is None:
            refuse_table_options(FileArguments(), ColumnArguments(weight=weight))
        if len(matches := match_columns([weight], names, "--weight")) > 1:
            raise ValueError(f"--weight {weight!r} matches several columns; name one.")
        return encode(table.weighted_by(names.index(matches[0])))
    model_weights = list(map(str, model.columns_.with_role(Role.WEIGHT)))
    if not model_weights or not has_training_sizes(model):
        return encode(table)
    problem = f"The file lacks the model's weight column {model_weights[0]!r}."
    if model_weights[0] in names:
        try:
            weighted = encode(table.weighted_by(names.index(model_weights[0])))
            if weighted.rows.n_rows:  # reads the weights of every piece
                return weighted
        except ValueError as error:
            problem = str(error)
    warnings.warn(f"{problem} The rows are scored, but their shares are unweighted.", stacklevel=1)
    return encode(table)


def _refuse_or_warn(changes: ChangedColumnsWarning, allowed: bool) -> None:
    if not allowed:
        raise ValueError(f"{changes} To score the rows all the same, give --allow-changes.")
    warnings.warn(changes, stacklevel=1)


def load_model(path: Path, run: RunArguments) -> Any:
    """Load a model that can score a table, and set its threads and device."""
    model = load(path)
    if not hasattr(model, "predict_proba") or is_precomputed(model):
        raise ValueError(f"This {type(model).__name__} model cannot score the rows of a table.")
    if isinstance(model, ShortForm):
        if run.device != "cpu":
            raise ValueError(f"A short form runs on CPUs; leave out --device {run.device}.")
        return model
    model.set_params(n_jobs=run.jobs)
    return model if run.device == "cpu" else model.set_params(device=run.device)


def with_model_names(table: Any, model: Any) -> Any:
    """The table with the model's column names, which may be numbers if it was fitted in Python."""
    numbered = {str(name): name for name in model.columns_.names or () if not isinstance(name, str)}
    table = table.rename(columns=numbered) if numbered and hasattr(table, "rename") else table
    return model.select_questions(table) if isinstance(model, ShortForm) else table


def _id_columns(names: list[Any] | None, file: FileArguments, model: Any) -> list[Any]:
    """The columns to copy to the result: those of --id, and the model's IDs."""
    if names is None:
        refuse_table_options(file)
        return []
    if model.columns_.lift:  # the names are items, and the rows bring their IDs with them
        return []
    asked = match_columns(file.id or (), list(map(str, names)), "--id")
    wanted = {*asked, *map(str, model.columns_.with_role(Role.ID))}
    return [name for name in names if str(name) in wanted]


def _tracking_facts(model: Any, tracking: Tracking) -> dict[str, Any]:
    clusters, columns = tracking.clusters.reset_index(), tracking.columns
    is_named = bool(getattr(model, "cluster_names_", None))
    return {
        "clusters": (clusters if is_named else clusters.drop(columns="name")).to_dict("records"),
        "weighted": tracking.weighted,
        "effective_rows": tracking.effective_rows,
        "training_effective_rows": tracking.training_effective_rows,
        "moved_columns": None if columns is None else columns.to_dict("records"),
    }


def _summary_lines(facts: dict[str, Any], tracking: Tracking) -> list[str]:
    is_named = "name" in facts["clusters"][0]
    rows = [["Cluster", *["Name"] * is_named, "Rows", "Share", "In training", ""]]
    for cluster in tracking.clusters.itertuples():
        earlier = percent(cluster.training_share) if tracking.training_effective_rows > 0 else ""
        figures = f"{cluster.rows:,}", percent(cluster.share), earlier, change_text(cluster)
        rows.append([str(cluster.Index), *[cluster.name] * is_named, *figures])
    lines = [f"Scored {counted(facts['rows'], 'row')}. {tracking.weight_line()}".strip(), ""]
    lines += [*aligned(rows, right=[0, *range(1 + is_named, 4 + is_named)]), ""]
    if moved := tracking.column_lines():
        lines += [*moved, ""]
    unseen = [
        f"{column}: {listed(levels)}"
        for column, levels in facts["unseen_levels"].items()
        if column not in facts["not_adjusted"]
    ]
    lines += note_lines(list(facts["not_adjusted"].values()))
    lines += note_lines(unseen, "Not seen in training, so missing or among the rare answers: ")
    lines += note_lines(facts["notes"])
    return lines if facts["output"] == "-" else [*lines, f"Wrote {facts['output']}"]
