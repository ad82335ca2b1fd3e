"""What `sfumato fit --method admixture` adds: its files, and its mean proportions."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from sfumato.analysis.sources import gives_proportions
from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoded import EncodedTable
from sfumato.files.proportions import write_p, write_q, write_sources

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


def mean_proportions(model: Any, table: EncodedTable) -> np.ndarray | None:
    """Over the training rows, by their weights. None for any other method."""
    if not gives_proportions(model):
        return None
    (weights,) = table.rows.collect(_row_weights)
    return np.average(np.asarray(model.membership_), 0, np.asarray(weights, np.float64))


def _row_weights(rows: Matrix) -> tuple[np.ndarray]:
    return (rows.row_weights,)
