"""`sfumato inspect`: how each column will be read."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from sfumato.analysis.codebook import codebook_of_encoded
from sfumato.analysis.formatting import column_text, percent, shortened
from sfumato.cli.arguments import ColumnArguments, FileArguments
from sfumato.cli.column_lines import (
    decision_lines,
    doubt_lines,
    left_out_lines,
    override_option,
    selection_facts,
    selection_lines,
)
from sfumato.cli.loading import load_table, open_selected_rows
from sfumato.cli.terminal import aligned, progress, say, say_json
from sfumato.columns.codebook import Reason, Role
from sfumato.columns.description import COUNT_SCALES, Columns
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.notes import summarise_changes
from sfumato.columns.options import DEFAULT_METHOD, ColumnOptions
from sfumato.columns.pipeline import encode_obs, learn_table
from sfumato.engines.threads import running
from sfumato.files.codebook_file import write_codebook_csv
from sfumato.files.pieces.partitioned import input_files
from sfumato.files.reading import ColumnReading, doubts_of, reading_of
from sfumato.files.writing import PathLike, refuse_overwriting
from sfumato.wording import counted, listed

_LISTED_COLUMNS, _FIRST_COLUMNS = 250, 20
_SHOWN_DECISIONS = 20
_SHOWN_LEVELS = 7
_COUNTS_NOTE = (
    "Read as counts, and scaled to one length; --set scale=standard overrules that in fit."
)
_PRIVATE = Reason.FREE_TEXT.word, Reason.PERSONAL.word  # such columns' cells are never quoted


def run_inspect(
    data: PathLike,
    output: str | None,
    file: FileArguments,
    columns: ColumnArguments,
    list_all: bool,
    as_json: bool,
) -> None:
    if output is not None:
        _check_output(output, data, file)
    with running(), progress() as show:
        show("reading", 0, 1)
        table, options = load_table(data, file, columns, ColumnOptions(**DEFAULT_METHOD))
        encoded = learn_table(open_selected_rows(table, file), options, keep=False)
        facts = _inspect(encoded)
        facts |= {"doubts": doubts_of(encoded.codebook), "output": output}
        if output is not None:
            _write_codebook(codebook_of_encoded(encoded), output)
    if as_json:
        say_json(facts)
        return
    say(
        *doubt_lines(
            facts["doubts"], len(facts["doubts"]) if list_all else _SHOWN_DECISIONS, "--all"
        )
    )
    say(f"{counted(facts['rows'], 'row')} and {counted(facts['n_columns'], 'column')}")
    say(
        *selection_lines(facts["where"]),
        facts["file"],
        *(f"Note: {note}" for note in facts["notes"]),
    )
    if facts["columns"]:
        say("", *_listing(facts["columns"], list_all))
    left_out = {entry["name"]: entry["left_out"] for entry in facts["columns"] if entry["left_out"]}
    limit = len(facts["decisions"]) if list_all else _SHOWN_DECISIONS
    for lines in decision_lines(facts["decisions"], limit, "--all"), left_out_lines(left_out):
        say(*["", *lines] if lines else [])
    others = f", and {facts['n_described']:,} more described" if facts["n_described"] else ""
    say("", f"{counted(facts['n_used'], facts['unit'])} will be used{others}.")
    if output is not None:
        say(f"Wrote {output}, which is as private as the data. Edit it, and give it as --codebook.")


def _check_output(output: str, data: PathLike, file: FileArguments) -> None:
    if Path(output).suffix.lower() not in (".xlsx", ".csv"):
        raise ValueError(f"-o is {output}; give a codebook's name that ends in .xlsx or .csv.")
    refuse_overwriting([*input_files(data), *filter(None, [file.codebook])], [output])


def _write_codebook(codebook: pd.DataFrame, output: str) -> None:
    # The report's package loads scikit-learn, which takes longer than the rest of this command.
    from sfumato.report.excel.codebook import write_codebook_workbook

    is_workbook = Path(output).suffix.lower() == ".xlsx"
    (write_codebook_workbook if is_workbook else write_codebook_csv)(codebook, output)


def _inspect(encoded: EncodedTable) -> dict[str, Any]:
    source, left_out = encoded.original.source, encoded.columns.left_out()
    table, n_rows = encoded.original.sample()
    facts = {"rows": n_rows, "n_columns": table.shape[1], "n_used": len(encoded.columns.used)}
    facts["where"] = selection_facts(encoded)
    facts["n_described"] = len(encoded.columns.with_role(Role.DESCRIBED))
    facts["unit"] = encoded.columns.unit
    changes = encoded.columns.named_changes()
    facts["decisions"] = summarise_changes(changes)
    if (reading := reading_of(source)) is None or issparse(table):
        stored = f"{table.nnz:,} entries, " if issparse(table) else ""
        dtype = table.dtype if issparse(table) else np.asarray(table[:1]).dtype  # may be a frame
        kind = f"{'sparse' if issparse(table) else 'dense'} matrix, {stored}{dtype}"
        reasons = Counter(left_out.values())
        notes = [f"{counted(count, 'column')} left out: {why}." for why, count in reasons.items()]
        notes += (
            reading.notes if reading else [_COUNTS_NOTE] * (encoded.columns.scale in COUNT_SCALES)
        )
        if obs := encode_obs(encoded.original):
            facts["n_described"] += len(names := obs.columns.with_role(Role.DESCRIBED))
            notes.append(
                f"Described{'' if reading else ' from obs'}: {listed(names, _FIRST_COLUMNS)}."
            )
        return facts | {"file": kind, "notes": notes, "columns": []}
    texts, words = encoded.columns.documents or ((), ())
    documents = [_document_facts(table[name], len(words)) for name in texts]
    table = table.drop(columns=texts) if texts else table
    notes = [note.text() for note in reading.codebook.file.notes]
    notes += [_COUNTS_NOTE] * (encoded.columns.scale in COUNT_SCALES)
    if len(table) < n_rows:
        notes.append(f"Missing shares and ranges are those of a sample of {len(table):,} rows.")
    columns = [
        _column_facts(encoded.columns, column, cells, reading.columns[name])
        | {"changes": [change._asdict() for change in changes.get(name, ())]}
        | {"withheld": list(encoded.codebook.entry(name).withheld)}
        for column, (name, cells) in enumerate(table.items())
    ]
    return facts | {"file": reading.summary(), "notes": notes, "columns": columns + documents}


def _document_facts(cells: pd.Series, n_words: int) -> dict[str, Any]:
    unknown = dict.fromkeys(["left_out", "overrule", "unit", "range"])
    return unknown | {
        "name": cells.name,
        "kind": "text",
        "role": Role.BASIS.word,
        "id": False,
        "levels": [],
        "missing_share": float(cells.isna().mean()),
        "missing_marks": [],
        "notes": [f"documents, which share {counted(n_words, 'word')}"],
        "n_distinct": cells.nunique(),
        "changes": [],
        "withheld": [],
    }


def _column_facts(
    columns: Columns, column: int, cells: pd.Series, reading: ColumnReading
) -> dict[str, Any]:
    """One column's entry in --json. An unused column's kind and levels come from the reader."""
    role, reason = Role(columns.roles[column]), Reason(columns.reasons[column])
    is_read = columns.are_read[column]
    kind, levels, *_ = ColumnReading.of(columns.entry(column)) if is_read else reading
    values = cells.to_numpy() if reading.kind in ("number", "date") else cells.array
    present = values[~pd.isna(values)]
    facts = {
        "name": columns.name(column),
        "kind": kind,
        "role": role.word,
        "left_out": None if is_read else reason.word,
        "overrule": override_option(reason.word),
        "id": role == Role.ID,
        "levels": list(levels),
        "unit": reading.unit,
        "missing_share": 1 - len(present) / len(values),
        "missing_marks": list(reading.missing),
        "notes": list(reading.notes),
        "n_distinct": _count_distinct(present),
        "range": None,
    }
    if len(present) and kind == reading.kind == "number":
        facts["range"] = [present.min().item(), present.max().item()]
    elif len(present) and kind == reading.kind == "date":
        facts["range"] = np.datetime_as_string([present.min(), present.max()], "D").tolist()
    return facts


def _count_distinct(values: Any) -> int:
    return len(pd.unique(values) if isinstance(values, np.ndarray) else values.unique())


def _listing(columns: list[dict[str, Any]], list_all: bool) -> list[str]:
    """A line for each column. Of a wide table, only the first ones and those with remarks."""
    shown = columns
    if not list_all and len(columns) > _LISTED_COLUMNS:
        notable = [
            column
            for column in columns[_FIRST_COLUMNS:]
            if column["left_out"] or column["notes"] or column["changes"]
        ]
        shown = (columns[:_FIRST_COLUMNS] + notable)[:_LISTED_COLUMNS]
    rows = [["Column", "Kind", "Role", "Missing", "Values"]]
    for column in shown:
        name = column["name"] if list_all else column_text(column["name"], 36)
        missing = percent(column["missing_share"])
        rows.append([name, column["kind"], column["role"], missing, _details(column)])
    lines = aligned(rows, right=[3])
    if len(shown) < len(columns):
        kinds = Counter(column["kind"] for column in columns)
        totals = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        lines.append(f"{len(columns) - len(shown):,} more columns (--all). In all: {totals}.")
    return lines


def _details(column: dict[str, Any]) -> str:
    parts = []
    if column["left_out"]:
        copied = ", copied to the result" if column["id"] else ""
        parts.append(f"{column['left_out']}{copied}")
    is_shown = column["left_out"] not in _PRIVATE
    if (levels := column["levels"]) and is_shown:
        more = f" and {len(levels) - _SHOWN_LEVELS:,} more" if len(levels) > _SHOWN_LEVELS else ""
        parts.append(" | ".join(shortened(level, 30) for level in levels[:_SHOWN_LEVELS]) + more)
    elif column["range"] and is_shown:
        low, high = (f"{end:.12g}" if isinstance(end, float) else end for end in column["range"])
        parts.append(f"{low} to {high}, {column['n_distinct']:,} distinct")
    elif column["n_distinct"]:
        parts.append(f"{column['n_distinct']:,} distinct")
    changes = [f"{edit['what']} ({counted(edit['n_cells'], 'cell')})" for edit in column["changes"]]
    mentioned = {change.partition(" is ")[0] for change in changes}
    if marks := [
        mark for mark in column["missing_marks"] if mentioned.isdisjoint([mark, repr(mark)])
    ]:
        parts.append(f"{listed(marks)} read as missing")
    parts += changes
    if column["withheld"] and is_shown:
        parts.append(f"rare, and withheld from the model: {listed(column['withheld'])}")
    return "; ".join(parts + column["notes"])
