"""The workbook of tables that `sfumato fit` writes beside the report."""

import warnings
from pathlib import Path
from typing import Any

from sfumato.analysis.crosstabs import choose_columns, tabulate
from sfumato.analysis.naming import shown_names
from sfumato.columns.encoded import EncodedTable
from sfumato.files.tables_workbook import is_another_workbook, write_tables

_NAME = "tables.xlsx"


def tables_path(table: EncodedTable, folder: Path) -> dict[str, Path]:
    """None for a matrix without names, or for genotypes or word counts with nothing beside them."""
    names, path = table.original.names, folder / _NAME
    if names is None or choose_columns(table.columns, names)[0] is None:
        return {}
    if is_another_workbook(path):
        message = f"No tables were written: {path} is not from sfumato. Move it, or change -o."
        warnings.warn(message, stacklevel=1)
        return {}
    return {"tables": path}


def earlier_tables(folder: Path) -> list[Path]:
    return [] if is_another_workbook(folder / _NAME) else [folder / _NAME]


def write_fit_tables(model: Any, table: EncodedTable, findings: Any, path: Path) -> None:
    """Until the clusters are named, the headings carry the report's suggestions."""
    names = shown_names(model, getattr(findings, "description", None))
    write_tables(tabulate(model, table, names, anonymous=findings.anonymous), path)
