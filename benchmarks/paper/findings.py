"""What every part returns, and the plots' common look."""

from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image


class Finding(NamedTuple):
    setting: str
    table: pd.DataFrame
    verdicts: dict[str, str]  # by claim
    figure: Figure


def verdict(cases) -> str:
    """From whether the claim was true in each case measured."""
    cases = np.ravel(cases)
    if cases.all():
        return "holds"
    return f"holds in {cases.sum()} of {len(cases)} cases" if cases.any() else "fails"


def panels(n_columns: int = 1, n_rows: int = 1, height: float = 3.0, **shared):
    """A figure and its axes, flat."""
    figure = Figure((min(5.5 * n_columns, 9), height), layout="constrained")
    axes = figure.subplots(n_rows, n_columns, squeeze=False, **shared).ravel()
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def lines(ax, table: pd.DataFrame, legend: bool = True, marker: str = "o", **labels) -> None:
    """One line for each column, against the index."""
    for name, column in table.items():
        ax.plot(column.dropna(), marker=marker, markersize=3, label=name)
    ax.set(**{"xlabel": table.index.name} | labels)
    if legend:
        ax.legend(frameon=False, fontsize="small")


def bars(ax, values: pd.Series, label: str, digits: str = "%.3g") -> None:
    names = [name if isinstance(name, str) else ", ".join(name) for name in values.index]
    ax.bar_label(ax.barh(names, values), fmt=digits, padding=3)
    ax.set(xlabel=label, ylim=(len(values) - 0.5, -0.5))
    ax.margins(x=0.12)


def save(figure: Figure, path: Path) -> None:
    """As a PNG with a palette, which is a quarter of the size."""
    path.parent.mkdir(parents=True, exist_ok=True)
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    image = Image.open(buffer).convert("RGB")
    image.quantize(96, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
