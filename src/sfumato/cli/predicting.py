"""`sfumato predict`: score new rows, and say how they differ from the training rows."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from sfumato.analysis.words import percent
from sfumato.cli.arguments import ColumnArguments, FileArguments, RunArguments
from sfumato.cli.loading import (
    input_files,
    matrix_input,
    read_input,
    read_options,
    with_plink_ids,
    workers_for,
)
from sfumato.cli.results import result_table
from sfumato.cli.terminal import (
    aligned,
    collected_warnings,
    complain,
    progress,
    say,
    say_json,
    some_notes,
)
from sfumato.columns.inputs import is_lazy
from sfumato.estimators.warnings import UnseenLevelsWarning
from sfumato.files.atomic import PathLike, refuse_overwriting
from sfumato.files.model_file import load
from sfumato.files.options import match_columns
from sfumato.files.reader import reading_like
from sfumato.files.reading import Reading, reading_of
from sfumato.files.writer import check_table_path, write_table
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
) -> None:
    if as_json and output == "-":
        raise ValueError("--json and the scored rows cannot share standard output; give -o FILE.")
    path = Path(model_path) / "model.npz" if Path(model_path).is_dir() else Path(model_path)
    check_table_path(output)
    refuse_overwriting([path, *input_files(data)], [output])
    model = _load_model(path, run)
    like = reading_like(model)
    file = with_plink_ids(data, file)
    with workers_for(data, run), collected_warnings() as warned, progress() as show:
        show("reading", 0, 1)
        table = read_input(data, read_options(file, like=like), run, model.n_features_in_)
        notes = reading.all_notes() if (reading := reading_of(table)) else []
        show("scoring", 0, 1)
        ids, table = _ids(table, file, like), _with_model_names(table, model)
        if is_lazy(table):
            from sfumato.cli.scheduler import Scoring

            write_table(scoring := Scoring(model, table, ids, show), output)
            counts, result = scoring.counts, None
        else:
            result = result_table(model, table, ids)
    if result is not None:  # after the progress bar, which may share the terminal
        write_table(result, output)
        counts = np.bincount(result["cluster"], minlength=model.n_clusters_)
    facts = {"rows": int(counts.sum()), "clusters": _shares(model, counts), "output": output}
    facts |= {"unseen_levels": _unseen_levels(warned), "notes": notes}
    others = [str(warning) for warning in warned if not isinstance(warning, UnseenLevelsWarning)]
    if as_json:
        say_json(facts | {"warnings": others})
    else:
        say(*_lines(facts), stream=sys.stderr if output == "-" else sys.stdout)
    complain(*some_notes(others, "Warning: "))


def _load_model(path: Path, run: RunArguments) -> Any:
    model = load(path)
    if not (hasattr(model, "predict_proba") and hasattr(model, "columns_")):
        raise ValueError(f"This {type(model).__name__} model cannot score the rows of a table.")
    model.set_params(n_jobs=run.jobs)
    return model if run.device == "cpu" else model.set_params(device=run.device)


def _with_model_names(table: Any, model: Any) -> Any:
    """A header holds text, while a model fitted in Python may know its columns by numbers."""
    numbered = {str(name): name for name in model.columns_.names or () if not isinstance(name, str)}
    return table.rename(columns=numbered) if numbered and hasattr(table, "rename") else table


def _ids(table: Any, file: FileArguments, like: Reading | None) -> list[str]:
    if not hasattr(table, "columns"):
        return matrix_input(table, file, ColumnArguments()).ids
    wanted = {
        *match_columns(file.id or (), list(table.columns), "--id"),
        *((like and like.ids) or ()),
    }
    return [name for name in table.columns if name in wanted]


def _unseen_levels(warned: list[Warning]) -> dict[Any, list[Any]]:
    unseen: dict[Any, dict[Any, None]] = {}
    for warning in warned:
        for column, levels in getattr(warning, "levels", {}).items():
            unseen.setdefault(column, {}).update(dict.fromkeys(levels))
    return {column: list(levels) for column, levels in unseen.items()}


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
