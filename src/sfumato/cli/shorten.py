"""`sfumato shorten`: choose a few questions, and write the short form and its typing workbook."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sfumato.analysis.formatting import percent
from sfumato.analysis.names import shown_names
from sfumato.analysis.short_form.form import ShortForm
from sfumato.analysis.short_form.shorten import shorten
from sfumato.cli.arguments import FileArguments, RunArguments
from sfumato.cli.column_lines import selection_facts
from sfumato.cli.folder import FINDINGS_FILE, SHORT_FILES, model_file, set_aside
from sfumato.cli.loading import open_selected_rows, read_options
from sfumato.cli.predict import load_model, with_model_names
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
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.pipeline import encode_table
from sfumato.engines.threads import running
from sfumato.estimators.inputs import resolve_sample_weight
from sfumato.estimators.warnings import ChangedColumnsWarning, UnseenLevelsWarning, warn
from sfumato.files.pieces.partitioned import input_files, read_any
from sfumato.files.reading import codebook_of
from sfumato.files.writing import PathLike, refuse_overwriting, replacing_together
from sfumato.persistence.model_file import write_model
from sfumato.report.excel.typing_tool import write_typing_workbook
from sfumato.report.excel.workbook import is_as_written
from sfumato.report.saved import was_anonymous
from sfumato.wording import counted, listed

_LOW_HIT_RATE = 0.5


def run_shorten(
    model_path: str,
    data: PathLike,
    output: str | None,
    file: FileArguments,
    as_json: bool,
    weight: str | None,
    all_rows: bool,
    workbook_rows: int,
    **choices: Any,
) -> None:
    """`choices` are passed on to `shorten`."""
    path = model_file(model_path)
    folder = path.parent if output is None else _checked_folder(output)
    paths = {role: folder / name for role, name in SHORT_FILES.items()}
    refuse_overwriting([path, *input_files(data)], paths.values())
    model = load_model(path, RunArguments())
    if isinstance(model, ShortForm):
        raise ValueError(f"{path.name} is a short form already. Give the model that it came from.")
    choices["anonymous"] |= was_anonymous(path.with_name(FINDINGS_FILE))
    _check_rows(model.columns_.chosen_by, bool(file.where), all_rows)
    with running(), collected_warnings() as warned, progress() as show:
        show("reading", 0, 3)
        options = read_options(file, like=codebook_of(model))
        table = with_model_names(read_any(data, options, False, model.n_features_in_), model)
        opened = open_selected_rows(table, file, weight=_weight_column(model, table, weight))
        encoded = encode_table(model.columns_, opened, type(model).__name__)
        if encoded.changed:
            raise ValueError(str(ChangedColumnsWarning(encoded.changed)))
        show("choosing questions", 1, 3)
        form = shorten(model, encoded, **choices)
        show("writing", 2, 3)
        _write(form, paths, workbook_rows)
    unseen = [UnseenLevelsWarning(encoded.unseen)] if encoded.unseen else []
    warnings = list(map(str, [*unseen, *warned]))
    weight_column, where = opened.weight_column, selection_facts(encoded)
    if as_json:
        facts = {"weight": weight_column, "where": where, "files": paths, "warnings": warnings}
        say_json(_facts(form) | facts)
    else:
        if where:
            say(f"Only the rows where {where['condition']}.")
        say(
            *_summary_lines(form, weight_column), "", f"Wrote {', '.join(map(str, paths.values()))}"
        )
    complain(*note_lines(warnings, "Warning: "))


def _weight_column(model: Any, table: Any, asked: str | None) -> str | None:
    if asked is not None and hasattr(table, "columns"):
        match_columns([asked], list(map(str, table.columns)), "--weight")
    column = resolve_sample_weight(model.columns_, table, asked)
    model_weights = model.columns_.with_role(Role.WEIGHT)
    if model_weights and column is None:
        name = model_weights[0]
        message = f"The file lacks the model's weight column {name!r}, so nothing is weighted."
        warn(UserWarning(message))
    return column


def _check_rows(chosen_by: Sequence[str], has_where: bool, all_rows: bool) -> None:
    """Refuse to use all rows unasked, if the model was fitted with --where."""
    if has_where and all_rows:
        raise ValueError("--all-rows contradicts --where.")
    if chosen_by and not (has_where or all_rows):
        raise ValueError(
            f"The model was fitted only on rows chosen by {listed(chosen_by)}, and others would "
            "change the questions and hit rates. Repeat the fit's --where, or give --all-rows."
        )


def _checked_folder(output: str) -> Path:
    folder = Path(output).expanduser()
    if not folder.is_dir() and (folder.exists() or folder.suffix.lower() in (".npz", ".xlsx")):
        raise ValueError(f"-o is {output}; give a folder for {' and '.join(SHORT_FILES.values())}.")
    return folder


def _write(form: ShortForm, paths: dict[str, Path], workbook_rows: int) -> None:
    paths["workbook"].parent.mkdir(parents=True, exist_ok=True)
    with replacing_together([paths["short_form"], paths["workbook"]]) as (saved, workbook):
        with saved.open("wb") as file:
            write_model(form, file)
        write_typing_workbook(form, workbook, workbook_rows)
        if paths["workbook"].is_file() and not is_as_written(paths["workbook"]):
            set_aside([*paths.values()], "The earlier workbook was edited, and may hold answers.")


def _facts(form: ShortForm) -> dict[str, Any]:
    return {
        "columns": form.columns,
        "hit_rate": form.hit_rate,
        "margin": form.margin,
        "hit_rates": form.hit_rates.reset_index().to_dict("records"),
        "segments": form.segments.reset_index().to_dict("records"),
    }


def _summary_lines(form: ShortForm, weight: Any) -> list[str]:
    segments, names = form.segments, shown_names(form)
    lengths = [["0", f"{segments['share'].max():.1%}", "(everyone in the largest cluster)"]]
    for length, question, rate in form.hit_rates.itertuples():
        lengths.append([str(length), f"{rate:.1%}", str(question)])
    by_cluster = [
        [str(cluster), percent(share), "" if not share else percent(rate), name or ""]
        for cluster, name, _, share, rate, _ in segments.itertuples()
    ]
    lines = [
        f"With {counted(len(form.questions), 'question')}, {form.hit_rate:.1%} of respondents get "
        f"the cluster that the full model gives them (give or take {100 * form.margin:.1f}).",
        f"Cross-validated, from {counted(segments['rows'].sum(), 'row')}, "
        f"{'unweighted' if weight is None else f'weighted by {weight!r}'}.",
        "",
        *aligned([["Questions", "Hit rate", "Adds"], *lengths], right=[0, 1]),
        "",
        *aligned([["Cluster", "Share", "Hit rate", ""], *by_cluster], right=[0, 1, 2]),
    ]
    if often_missed := [names[c] for c in segments.index[segments["hit_rate"] < _LOW_HIT_RATE]]:
        lines += ["", f"Most members are missed of: {', '.join(often_missed)}."]
    return lines
