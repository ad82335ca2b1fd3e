"""Charts of an admixture: the rows' proportions, and each source's markers."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from sfumato.analysis import formatting
from sfumato.analysis.admixture.groups import groupings
from sfumato.analysis.admixture.sources import (
    MAX_BARS,
    N_MARKERS,
    check_admixture,
    stack_bars,
    top_markers,
)
from sfumato.analysis.scored import check_clusterer, check_count, score_table
from sfumato.engines.threads import running
from sfumato.plot.axes import (
    INK,
    LITERAL_TEXT,
    add_legend,
    cluster_titles,
    horizontal_bars,
    prepare_axes,
)
from sfumato.report.colours import colour_of

_MAX_LABEL_CHARACTERS = 90  # with more in all, the groups' labels are rotated


def proportions(
    model: Any,
    table: Any,
    order_by: Any = None,
    *,
    n_bars: int = MAX_BARS,
    ax: Axes | None = None,
) -> Axes:
    """A stacked bar for each row, with its proportion of each source.

    Parameters
    ----------
    model : fitted Admixture
        It gives the proportions.
    table : DataFrame, array, sparse matrix, genotypes or documents
        The rows to show.
    order_by : column name, labels of shape (n_rows,) or DataFrame, default=None
        The groups, such as populations. A frame has the rows' IDs and then their labels. None
        takes the described column that best explains the proportions, if there is any.
    n_bars : int, default=1000
        About the most bars. Of more rows, each bar is the mean of a run of similar ones.
    ax : matplotlib Axes, default=None
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import numpy as np, sfumato
    >>> rng = np.random.default_rng(0)
    >>> shares = np.repeat([[1, 0], [0, 1], [0.5, 0.5]], 20, axis=0)
    >>> genotypes = rng.binomial(2, shares @ rng.random((2, 500)))
    >>> model = sfumato.Admixture(2, random_state=0).fit(genotypes)
    >>> ax = sfumato.plot.proportions(model, genotypes, np.repeat(["East", "West", "Border"], 20))
    >>> ax.figure.savefig("proportions.png")
    """
    check_clusterer(model)
    check_admixture(model)
    check_count("n_bars", n_bars)
    with running(model.n_jobs):
        scored = score_table(model, table)
        labels = next(iter(groupings(scored, order_by)), None)
    groups = stack_bars(scored.membership, labels, scored.rows.row_weights, n_bars)
    starts = np.cumsum([0, *(group.n_rows for group in groups)])
    edges = [
        np.linspace(start, start + group.n_rows, len(group.bars), endpoint=False)
        for start, group in zip(starts, groups, strict=False)
    ]
    tops = np.cumsum(np.vstack([group.bars for group in groups]), axis=1)
    ax, bottom = prepare_axes(ax, 10, 3), np.zeros(len(tops))
    for source, top in enumerate(tops.T):
        colour = colour_of(source)
        ax.stairs(top, np.hstack([*edges, starts[-1]]), baseline=bottom, fill=True, color=colour)
        bottom = top
    ax.vlines(starts[1:-1], 0, 1, color="white", linewidth=1.5)
    texts = [formatting.shortened(formatting.cell_text(group.label), 24) for group in groups]
    is_crowded = len(texts) * (max(map(len, texts)) + 2) > _MAX_LABEL_CHARACTERS
    ax.set_xticks((starts[:-1] + starts[1:]) / 2, texts, rotation=90 * is_crowded, **LITERAL_TEXT)
    ax.tick_params(axis="x", length=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlim=(0, starts[-1]), ylim=(0, 1), ylabel="Proportion")
    add_legend(ax, model)
    return ax


def markers(
    model: Any,
    source: int,
    *,
    n_markers: int = N_MARKERS,
    terms: Sequence[Hashable] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One source's top terms, markers or answers, each beside its mean in the other sources.

    Parameters
    ----------
    model : fitted Admixture
        It holds the sources.
    source : int
        The source to show, from 0.
    n_markers : int, default=10
        The most to show.
    terms : list of length n_features_in_, default=None
        A name for each column, such as the words of a matrix of counts.
    ax : matplotlib Axes, default=None
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import sfumato
    >>> texts = ["rain wind cloud", "cloud rain", "wind rain", "flour oven", "oven salt flour"]
    >>> model = sfumato.Admixture(2, random_state=0).fit(texts)
    >>> sfumato.plot.markers(model, 0).figure.savefig("markers.png")
    """
    check_clusterer(model)
    check_admixture(model)
    check_count("n_markers", n_markers)
    if source not in range(model.n_clusters_):
        raise ValueError(f"source={source!r} is not one of 0 to {model.n_clusters_ - 1}.")
    top = top_markers(model, n_markers, terms)[source]
    lengths = [marker.in_source for marker in top]
    ax = horizontal_bars([marker.text for marker in top], lengths, colour_of(source), ax)
    others = [marker.in_others for marker in top]
    ax.plot(others, range(len(top)), "|", color=INK, markersize=12, markeredgewidth=2)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_title(cluster_titles(model)[source], **LITERAL_TEXT)
    ax.set_xlabel("Frequency in the source (bar) and in the others (mark)")
    return ax
