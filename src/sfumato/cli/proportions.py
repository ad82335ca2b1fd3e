"""What `sfumato fit --method admixture` adds: its files, and the labels that order its bars."""

import re
from collections.abc import Container, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sfumato.analysis.groups import labels_of
from sfumato.analysis.sources import gives_proportions
from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoded import EncodedTable
from sfumato.columns.matching import match_columns
from sfumato.columns.options import ColumnOptions
from sfumato.files.proportions import write_p, write_q, write_sources
from sfumato.files.reader import read_table
from sfumato.files.reading import reading_of

SOURCES_FILE = "sfumato.sources.csv"
# Not the input's own name, which would replace what ADMIXTURE itself wrote into the folder.
_OWN_FILE = re.compile(r"sfumato\.\d+\.[QP]|sfumato\.sources\.csv")


def proportion_paths(folder: Path, models: Iterable[Any]) -> dict[str, Path]:
    """By role. Other methods have none."""
    numbers = [model.n_clusters_ for model in models if gives_proportions(model)]
    paths = {f"{kind}-{k}": folder / f"sfumato.{k}.{kind}" for k in numbers for kind in "QP"}
    return paths and paths | {"sources": folder / SOURCES_FILE}


def earlier_proportions(folder: Path) -> list[Path]:
    return [path for path in folder.glob("sfumato.*") if _OWN_FILE.fullmatch(path.name)]


def write_proportions(
    chosen: Any, models: Iterable[Any], terms: list[str] | None, staged: dict[str, Path]
) -> None:
    if not gives_proportions(chosen):
        return
    for model in models:
        write_q(model, staged[f"Q-{model.n_clusters_}"])
        write_p(model, staged[f"P-{model.n_clusters_}"])
    write_sources(chosen, terms, staged["sources"])


def without_order(options: ColumnOptions, order_by: str | None, table: Any) -> ColumnOptions:
    """The column that orders the bars must not shape them, as it would in a plain table."""
    reading = reading_of(table)
    if order_by is None or options.basis or not reading or reading.documents:
        return options
    if _is_file(order_by, reading.columns):
        return options
    named = match_columns([order_by], list(reading.columns), "--order-by")
    named = [name for name in named if name not in (*reading.ids, *reading.described)]
    return replace(options, ignore=[*(options.ignore or ()), *named] or None)


def _is_file(order_by: str, names: Container[Any]) -> bool:
    return order_by not in names and Path(order_by).expanduser().is_file()


def read_order(order_by: str | None, table: EncodedTable) -> Any:
    """Each row's label, from a column or a file. A header in the file matches no ID."""
    if order_by is None:
        return None
    if not _is_file(order_by, table.original.names or ()):
        return labels_of(table, order_by)
    cells = read_table(order_by, header_rows=0, as_typed="*")
    if cells.shape == (table.rows.n_rows + 1, 1):
        cells = cells.iloc[1:]
    labels = labels_of(table, cells)
    first = cells.iloc[0].tolist()
    titles = [cell for cell in first[1:] if not labels.eq(cell).any() and len(first) == 2]
    return labels.rename(titles[0] if titles and isinstance(titles[0], str) else "group")


def mean_proportions(model: Any, table: EncodedTable) -> np.ndarray | None:
    """Over the training rows, by their weights. None for any other method."""
    if not gives_proportions(model):
        return None
    (weights,) = table.rows.collect(_row_weights)
    return np.average(np.asarray(model.membership_), 0, np.asarray(weights, np.float64))


def _row_weights(rows: Matrix) -> tuple[np.ndarray]:
    return (rows.row_weights,)
