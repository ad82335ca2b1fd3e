"""What `sfumato fit --method admixture` adds: labels for the rows, and files of proportions.

`--known` and `--order-by` each take a label for every row, from a column or from a file.
"""

import re
from collections.abc import Container, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis.admixture.groups import group_labels
from sfumato.analysis.admixture.sources import gives_proportions
from sfumato.analysis.names import name_clusters
from sfumato.blocks.matrix import Matrix
from sfumato.cli.arguments import FitArguments
from sfumato.columns.codebook import Codebook, Reason, attached_codebook
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.options import ColumnOptions
from sfumato.files.reader import read_table
from sfumato.files.writing import write_p, write_q, write_sources

SOURCES_FILE = "sfumato.sources.csv"
# ADMIXTURE names its results after the input. These names differ, so as not to replace those.
_RESULT_NAME = re.compile(r"sfumato\.\d+\.[QP]|sfumato\.sources\.csv")


def check_labels(settings: FitArguments, is_comparison: bool) -> None:
    if settings.order_by and settings.method != "admixture":
        raise ValueError("--order-by orders the proportions of --method admixture.")
    if settings.known and settings.method != "admixture":
        raise ValueError("--known holds rows to their sources in --method admixture.")
    if settings.known and is_comparison:
        raise ValueError("--known needs one number of sources, or none; give -k so.")


def ignore_label_columns(
    options: ColumnOptions, settings: FitArguments, table: Any
) -> ColumnOptions:
    """The options with the columns of labels ignored, so that they do not influence the fit."""
    if (codebook := attached_codebook(table)) is None:
        return options
    names = list(codebook.entries)
    ignored = _columns_named(settings.known, names, "--known")
    ordering = _columns_named(settings.order_by, names, "--order-by")
    if not (options.basis or codebook.documents):
        ignored += [name for name in ordering if codebook.entry(name).reason != Reason.DESCRIBED]
    ignored = [name for name in ignored if codebook.entry(name).reason != Reason.IDENTIFIER]
    return replace(options, ignore=[*(options.ignore or ()), *ignored] or None)


def _columns_named(given: str | None, names: list[str], option: str) -> list[str]:
    """The columns that an option's value matches; none if it names a file."""
    if given is None or _is_file(given, names):
        return []
    try:
        return match_columns([given], names, option)
    except ValueError as error:
        raise ValueError(str(error).replace("no such column", "no such file or column")) from None


def _is_file(given: str, names: Container[Any]) -> bool:
    return given not in names and Path(given).expanduser().is_file()


def read_labels(given: str | None, table: EncodedTable, option: str) -> Any:
    """Each row's label, from a column or a file. A file's header, if any, names the labels."""
    if given is None:
        return None
    if not _is_file(given, table.original.names or ()):
        return group_labels(table, given, option)
    cells = read_table(given, header_rows=0, as_typed="*")
    if cells.shape[1] == 1:
        return group_labels(table, _labels_by_line(given, cells, table.rows.n_rows), option)
    labels = group_labels(table, cells, option)
    first = cells.iloc[0].tolist()
    titles = [cell for cell in first[1:] if not labels.eq(cell).any() and len(first) == 2]
    return labels.rename(titles[0] if titles and isinstance(titles[0], str) else "group")


def _labels_by_line(path: str, cells: pd.DataFrame, n_rows: int) -> pd.Series:
    """One label a line, as in a .pop file. The reader skips blank lines, so they are restored."""
    labels, file = cells.iloc[:, 0], (attached_codebook(cells) or Codebook()).file
    if len(labels) < n_rows and file.encoding:
        lines = Path(path).expanduser().read_text(file.encoding, "replace").splitlines()
        filled = [place for place, line in enumerate(lines) if line.strip('\ufeff" \t')]
        if len(filled) == len(labels):
            labels = labels.set_axis(filled).reindex(range(len(lines)))
    has_header = len(labels) == n_rows + 1 and labels.eq(labels.iloc[0]).sum() == 1
    return labels.iloc[int(has_header) :].rename("group")


def fit_with_known(model: Any, table: EncodedTable, known: str | None) -> None:
    """The labels of `known` rows, if any, become the names of their sources."""
    if known is None:
        model.fit(table)
        return
    model.fit(table, known=read_labels(known, table, "known"))
    name_clusters(model, dict(enumerate(map(str, model.known_labels_))))


def proportion_paths(folder: Path, models: Iterable[Any]) -> dict[str, Path]:
    """The .Q and .P files and the table of sources, by role. Other methods have none."""
    numbers = [model.n_clusters_ for model in models if gives_proportions(model)]
    paths = {f"{kind}-{k}": folder / f"sfumato.{k}.{kind}" for k in numbers for kind in "QP"}
    return paths and paths | {"sources": folder / SOURCES_FILE}


def earlier_proportions(folder: Path) -> list[Path]:
    return [path for path in folder.glob("sfumato.*") if _RESULT_NAME.fullmatch(path.name)]


def write_proportions(
    chosen: Any, models: Iterable[Any], terms: list[str] | None, staged: dict[str, Path]
) -> None:
    if not gives_proportions(chosen):
        return
    for model in models:
        write_q(model, staged[f"Q-{model.n_clusters_}"])
        write_p(model, staged[f"P-{model.n_clusters_}"])
    write_sources(chosen, terms, staged["sources"])


def mean_proportions(model: Any, table: EncodedTable) -> np.ndarray | None:
    """Each source's weighted mean proportion in the training rows. None for other methods."""
    if not gives_proportions(model):
        return None
    (weights,) = table.rows.collect(_row_weights)
    return np.average(np.asarray(model.membership_), 0, np.asarray(weights, np.float64))


def _row_weights(rows: Matrix) -> tuple[np.ndarray]:
    return (rows.row_weights,)
