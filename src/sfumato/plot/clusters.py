"""Charts of clusters: their map, sizes, traits and stability."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import PercentFormatter

from sfumato.analysis import formatting
from sfumato.analysis.describe.description import Description
from sfumato.analysis.describe.row_map import MAP_ROWS, project_rows
from sfumato.analysis.resampling.stability import FAIR, STABLE
from sfumato.analysis.scored import check_clusterer, check_count, column_names, score_table
from sfumato.engines.threads import running
from sfumato.estimators.parameters import make_rng
from sfumato.plot.axes import (
    INK,
    LITERAL_TEXT,
    add_legend,
    cluster_titles,
    horizontal_bars,
    label_rows,
    prepare_axes,
)
from sfumato.report.colours import UNDECIDED, colour_of, shades
from sfumato.report.html import exhibits


def membership_map(
    model: Any, table: Any, *, n_rows: int = MAP_ROWS, random_state: Any = 0, ax: Axes | None = None
) -> Axes:
    """The rows in two dimensions, fading to grey where they lie between clusters.

    Parameters
    ----------
    model : fitted clusterer
        It gives the memberships and the distances.
    table : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
        The rows to show.
    n_rows : int, default=2000
        The most rows to show. Of a longer table, that many are drawn at random.
    random_state : int or generator, default=0
        One seed gives one picture.
    ax : matplotlib Axes, default=None
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import sfumato
    >>> survey, _ = sfumato.datasets.make_survey(200)
    >>> model = sfumato.FCM(4, random_state=0).fit(survey)
    >>> ax = sfumato.plot.membership_map(model, survey)
    >>> ax.figure.savefig("map.png")
    """
    check_clusterer(model)
    check_count("n_rows", n_rows)
    with running(model.n_jobs):
        layout = project_rows(score_table(model, table), n_rows, make_rng(random_state))
    ax = prepare_axes(ax, 6.4, 4.8)
    size = float(np.clip(12_000 / len(layout.points), 8, 36))
    xs, ys = layout.points.clip(*layout.frame()).T
    ax.scatter(xs, ys, s=size, c=shades(layout.membership), alpha=0.75, linewidths=0)
    for cluster, (x, y) in enumerate(layout.centres):
        if np.isfinite(x):
            ring = {"boxstyle": "circle", "fc": "white", "ec": colour_of(cluster), "lw": 2}
            ax.text(x, y, str(cluster), ha="center", va="center", weight="bold", bbox=ring)
    if model.cluster_names_:
        add_legend(ax, model)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set(xticks=[], yticks=[])
    ax.spines[["left", "bottom"]].set_visible(False)
    return ax


def sizes(description: Description, *, ax: Axes | None = None) -> Axes:
    """Each cluster's share of the rows.

    Parameters
    ----------
    description : Description
        The result of `sfumato.describe`.
    ax : matplotlib Axes, default=None
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import sfumato
    >>> survey, _ = sfumato.datasets.make_survey(200)
    >>> model = sfumato.FCM(4, random_state=0).fit(survey)
    >>> ax = sfumato.plot.sizes(sfumato.describe(model, survey))
    >>> ax.figure.savefig("sizes.png")
    """
    ax = _cluster_bars(description.sizes["share"], description.titles, ax)
    ax.set_xlabel("Share of the rows")
    return ax


def stability(result: pd.DataFrame, *, model: Any = None, ax: Axes | None = None) -> Axes:
    """Each cluster's overlap with the refits, against the thresholds for fair and stable.

    Parameters
    ----------
    result : DataFrame
        The result of `sfumato.stability`.
    model : fitted clusterer, default=None
        Gives the clusters their names, if it has any.
    ax : matplotlib Axes, default=None
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import sfumato
    >>> survey, _ = sfumato.datasets.make_survey(200)
    >>> model = sfumato.FCM(4, random_state=0).fit(survey)
    >>> ax = sfumato.plot.stability(sfumato.stability(model, survey, n_resamples=4))
    >>> ax.figure.savefig("stability.png")
    """
    titles = (
        [f"Cluster {cluster}" for cluster in result.index]
        if model is None
        else cluster_titles(model)
    )
    ax = _cluster_bars(result["stability"], titles, ax)
    ax.axvline(STABLE, color=INK, linewidth=1, label="stable")
    ax.axvline(FAIR, color=INK, linewidth=1, linestyle=":", label="fair")
    ax.set(xlim=(0, 1), xlabel="Overlap with refits to halves of the rows")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def profile(description: Description, cluster: int, *, ax: Axes | None = None) -> Axes:
    """One cluster's traits, strongest first, each with its figure and everyone's.

    Parameters
    ----------
    description : Description
        The result of `sfumato.describe`.
    cluster : int
        The cluster to show, from 0.
    ax : matplotlib Axes, default=None
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import sfumato
    >>> survey, _ = sfumato.datasets.make_survey(200)
    >>> model = sfumato.FCM(4, random_state=0).fit(survey)
    >>> ax = sfumato.plot.profile(sfumato.describe(model, survey), 0)
    >>> ax.figure.savefig("profile.png")
    """
    traits = description.traits_of(cluster)
    labels = [trait.subject for trait in traits]
    ax = horizontal_bars(labels, [trait.strength for trait in traits], colour_of(cluster), ax)
    figures = [" vs ".join(trait.figures) for trait in traits]
    ax.bar_label(ax.containers[-1], figures, padding=4)  # type: ignore[arg-type]
    ax.margins(x=0.3)
    ax.set_title(f"{description.titles[cluster]} vs everyone", **LITERAL_TEXT)
    ax.set_xlabel("Strength of the difference")
    return ax


def comparison(description: Description, *, ax: Axes | None = None) -> Axes:
    """The leading traits of the 12 largest clusters: blue above everyone, and orange below.

    Parameters
    ----------
    description : Description
        The result of `sfumato.describe`.
    ax : matplotlib Axes, default=None
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import sfumato
    >>> survey, _ = sfumato.datasets.make_survey(200)
    >>> model = sfumato.FCM(4, random_state=0).fit(survey)
    >>> ax = sfumato.plot.comparison(sfumato.describe(model, survey))
    >>> ax.figure.savefig("comparison.png")
    """
    clusters = exhibits.largest(description, exhibits.MOST_COMPARED)
    traits = exhibits.compared_traits(description, clusters)
    ax = prepare_axes(ax, 4.5 + 0.7 * len(clusters), 1 + 0.32 * len(traits))
    colour_map = LinearSegmentedColormap.from_list("contrast", ["#efc499", "white", "#a4c0de"])
    if traits:
        contrasts = [trait.contrasts[clusters] for trait in traits]
        ax.imshow(contrasts, cmap=colour_map, vmin=-1, vmax=1, aspect="auto")
    for row, trait in enumerate(traits):
        for column, value in enumerate(trait.by_cluster[clusters]):
            ax.text(column, row, trait.show(value, trait.in_cluster), ha="center", va="center")
    label_rows(ax, [trait.subject for trait in traits])
    if description.cluster_names:
        titles = [formatting.shortened(description.titles[cluster], 30) for cluster in clusters]
        ax.set_xticks(range(len(clusters)), titles, rotation=30, ha="right", **LITERAL_TEXT)
    else:
        ax.set_xticks(range(len(clusters)), list(map(str, clusters)))
    ax.set_xlabel("Cluster")
    return ax


def column_weights(
    model: Any,
    *,
    n_columns: int = 15,
    terms: Sequence[Hashable] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The columns that weigh most in the model's `feature_weights_`.

    Parameters
    ----------
    model : fitted WeightedKernelFCM
        Other clusterers have no column weights.
    n_columns : int, default=15
        The most columns to show.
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
    >>> survey, _ = sfumato.datasets.make_survey(200)
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(survey)
    >>> ax = sfumato.plot.column_weights(model, n_columns=5)
    >>> ax.figure.savefig("weights.png")
    """
    check_clusterer(model)
    check_count("n_columns", n_columns)
    if not hasattr(model, "feature_weights_"):
        raise ValueError(
            f"This {type(model).__name__} has no column weights. Fit WeightedKernelFCM on a "
            "table, or see describe(model, table).separation."
        )
    columns = model.columns_
    weights = pd.Series(model.feature_weights_, column_names(columns, terms)).iloc[columns.used]
    leading = weights.nlargest(n_columns)
    ax = horizontal_bars(list(map(formatting.column_text, leading.index)), leading, "#46566e", ax)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel("Share of the total weight")
    return ax


def k_scores(model: Any, *, ax: Axes | None = None) -> Axes:
    """The score of each number of clusters that was tried, with the chosen one marked.

    Parameters
    ----------
    model : fitted clusterer
        It must have been fitted with `n_clusters="auto"`.
    ax : matplotlib Axes, default=None
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import sfumato
    >>> survey, _ = sfumato.datasets.make_survey(200)
    >>> model = sfumato.FCM("auto", random_state=0).fit(survey)
    >>> ax = sfumato.plot.k_scores(model)
    >>> ax.figure.savefig("scores.png")
    """
    check_clusterer(model)
    if not hasattr(model, "k_scores_"):
        raise ValueError('The number of clusters was given. Fit with n_clusters="auto" for scores.')
    ax, scores = prepare_axes(ax, 6.4, 2.8), model.k_scores_
    colours = [INK if k == model.n_clusters_ else UNDECIDED for k in scores]
    ax.bar(list(map(str, scores)), list(scores.values()), color=colours)
    ax.set(xlabel="Number of clusters", ylabel="Score")
    return ax


def _cluster_bars(shares: pd.Series, titles: list[str], ax: Axes | None) -> Axes:
    ax = horizontal_bars(titles, shares.fillna(0), list(map(colour_of, shares.index)), ax)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax
