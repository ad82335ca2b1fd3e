"""The workbook of tables that `sfumato fit` writes beside the report."""

from pathlib import Path
from typing import Any

from sfumato.analysis.crosstabs import choose_columns, tabulate
from sfumato.analysis.naming import shown_names
from sfumato.columns.encoded import EncodedTable
from sfumato.files.tables_workbook import write_tables


def has_tables(table: EncodedTable) -> bool:
    """Not a matrix without names, nor genotypes or word counts with nothing beside them."""
    names = table.original.names
    return names is not None and choose_columns(table.columns, names)[0] is not None


def write_fit_tables(model: Any, table: EncodedTable, findings: Any, path: Path) -> None:
    """Until the clusters are named, the headings carry the report's suggestions."""
    names = shown_names(model, getattr(findings, "description", None))
    write_tables(tabulate(model, table, names), path)
