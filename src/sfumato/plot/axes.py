"""Helpers that the charts share: axes, legends and horizontal bars."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from sfumato.analysis.admixture.sources import gives_proportions
from sfumato.report.colours import colour_of

INK = "#1c2330"
# Labels come from the data, so "$10_$20" must not be parsed as a formula.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def cluster_titles(model: Any) -> list[str]:
    if model.cluster_names_:
        return [f"{number} · {name}" for number, name in enumerate(model.cluster_names_)]
    noun = "Source" if gives_proportions(model) else "Cluster"
    return [f"{noun} {number}" for number in range(model.n_clusters_)]


def add_legend(ax: Axes, model: Any) -> None:
    titles = cluster_titles(model)
    swatches = [Patch(color=colour_of(number)) for number in range(len(titles))]
    layout: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": -(-len(titles) // 10)}
    for text in ax.legend(swatches, titles, frameon=False, **layout).get_texts():
        text.set(**LITERAL_TEXT)


def prepare_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Return `ax`, or new axes of this size in inches, without the top and right spines."""
    if ax is None:
        # Imported only here, because pyplot picks a backend and holds on to its figures.
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def horizontal_bars(
    labels: list[str], lengths: Iterable[float], colours: Any, ax: Axes | None
) -> Axes:
    width = 4.5 + 0.075 * max(map(len, labels), default=0)
    ax = prepare_axes(ax, width, min(1.2 + 0.3 * len(labels), 30))
    ax.barh(range(len(labels)), list(lengths), color=colours)
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    label_rows(ax, labels)
    return ax


def label_rows(ax: Axes, labels: list[str]) -> None:
    ax.set_yticks(range(len(labels)), labels, **LITERAL_TEXT)
    ax.tick_params(axis="y", length=0)
