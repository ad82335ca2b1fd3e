"""Rows that fit badly: the cells to blame (`explain`), outliers, and rows between clusters."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato.analysis import formatting
from sfumato.analysis.counters import ClusterCounter
from sfumato.analysis.number_codes import find_code_bins
from sfumato.analysis.profiles import Profiles
from sfumato.analysis.scored import (
    ScoredTable,
    check_clusterer,
    check_count,
    column_names,
    score_table,
)
from sfumato.arrays import Array, spans
from sfumato.columns.codebook import Kind
from sfumato.columns.description import Columns
from sfumato.columns.encoding.encoder import WITHHELD, is_withheld
from sfumato.columns.encoding.packing import as_label
from sfumato.engines.threads import running

_COLUMNS = ["row", "cluster", "typicality", "column", "value", "usual", "share", "text"]
_CELLS_AT_A_TIME = 2**22
CLEAR_LEAD = 0.25  # a row whose top two memberships differ by less is between clusters
_MOSTLY_BLANK = 0.5  # the share of a row's cells that are missing


def explain(
    model: Any,
    table: Any,
    rows: Any = None,
    *,
    n_rows: int = 10,
    n_cells: int = 3,
    terms: Sequence[Hashable] | None = None,
) -> pd.DataFrame:
    """The cells that put rows farthest from the centre of their cluster.

    Parameters
    ----------
    model : fitted clusterer
        Any of sfumato's.
    table : DataFrame, array or sparse matrix
        Any rows that the model can score, in memory.
    rows : positions in `table` or a mask, default=None
        None takes the `n_rows` least typical rows, least first.
    n_rows : int, default=10
        The number of rows to explain if `rows` is None.
    n_cells : int, default=3
        The most cells for a row. A missing cell is never one of them.
    terms : sequence of shape (n_columns,), default=None
        A name for each column, such as a vectorizer's `get_feature_names_out()`.

    Returns
    -------
    cells : DataFrame of shape (n_cells_found, 8)
        The `row`'s position, its `cluster` and `typicality`, the `column`, its `value`, what is
        `usual` in the cluster (for a few whole numbers the commonest; NaN if rows are centred),
        the cell's `share` of the row's distance, and `text`.

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> table.loc[7, "Weekly spend"] = 9000
    >>> sfumato.explain(model, table, n_rows=1, n_cells=1)[["row", "column"]].values.tolist()
    [[7, 'Weekly spend']]
    """
    check_clusterer(model)
    check_count("n_rows", n_rows)
    check_count("n_cells", n_cells)
    with running(model.n_jobs):
        scored = score_table(model, table)
        if scored.rows.n_rows < scored.n_rows:
            raise ValueError(
                "explain needs its rows in memory, but this table is read a piece at a time. "
                "Find the rows with model.score_samples(table), and pass only those."
            )
        if not scored.fitted_on_table:
            raise ValueError("A precomputed kernel has no cells to explain. Fit the table itself.")
        chosen = least_typical(scored, n_rows) if rows is None else _check_positions(rows, scored)
        return explain_scored(scored, chosen, n_cells, column_names(scored.columns, terms))


def _check_positions(rows: Any, scored: ScoredTable) -> Array:
    """The user's `rows`, a mask or positions, as checked positions from 0."""
    positions, n_rows = np.atleast_1d(rows), scored.rows.n_rows
    if positions.dtype == bool and positions.shape == (n_rows,):
        return np.flatnonzero(positions)
    are_integers = positions.ndim == 1 and (positions.dtype.kind in "iu" or not positions.size)
    if not are_integers or np.any((positions < -n_rows) | (positions >= n_rows)):
        raise ValueError(f"rows={rows!r} is not valid. Give positions from 0 to {n_rows - 1}.")
    return positions.astype(np.int64) % n_rows


def least_typical(scored: ScoredTable, most: int) -> Array:
    """Positions of the rows that fit worst. Rows without weight or answers are skipped."""
    eligible = np.flatnonzero(scored.answered_weights)
    return eligible[smallest(scored.typicality[eligible], most)]


def smallest(values: Array, most: int) -> Array:
    """Positions of the `most` smallest values, smallest first, without sorting them all."""
    if len(values) <= most:
        return np.argsort(values, kind="stable")
    lowest = np.flatnonzero(values <= np.partition(values, most - 1)[most - 1])
    return lowest[np.argsort(values[lowest], kind="stable")[:most]]


def explain_scored(
    scored: ScoredTable, chosen: Array, n_cells: int, names: pd.Index
) -> pd.DataFrame:
    """The frame that `explain` returns, for the rows at the positions `chosen`."""
    columns, centres, records = scored.columns, scored.estimator.model_.centres, []
    are_terms = ClusterCounter(columns).counts_terms
    modes = _modal_codes(scored) if len(chosen) else {}
    for batch in spans(len(chosen), max(_CELLS_AT_A_TIME // scored.rows.width, 1)):
        rows = chosen[batch]
        distinct, places = np.unique(rows, return_inverse=True)
        originals = scored.original_rows(distinct)
        shares = _shares_of_distance(scored, rows, centres[scored.labels[rows]], are_terms)
        for row, place, share in zip(rows.tolist(), places.tolist(), shares, strict=True):
            cluster = int(scored.labels[row])
            row_fields = row, cluster, float(scored.typicality[row])
            unusual = np.flatnonzero(share)
            for used in unusual[smallest(-share[unusual], n_cells)]:
                name, value = names[columns.used[used]], scored.cell(originals, place, used)
                if is_withheld(columns, columns.used[used], value):
                    value = WITHHELD
                usual = None if are_terms else _usual_value(columns, centres[cluster], used)
                # After row centring, a cluster's centre is not in the units of the answers.
                if columns.used[used] in columns.centred:
                    usual = np.nan
                elif used in modes and modes[used][cluster] != value:
                    usual = int(modes[used][cluster])
                text = _text(name, value, usual)
                records.append((*row_fields, name, value, usual, float(share[used]), text))
    frame = pd.DataFrame(records, columns=_COLUMNS, dtype=object)
    numbers = {"row": int, "cluster": int, "typicality": float, "share": float}
    return frame.astype({**numbers, "text": str})


def _modal_codes(scored: ScoredTable) -> dict[int, Array]:
    """Each cluster's mode in the columns of integer codes, whose mean may be meaningless."""
    bins, _ = find_code_bins(scored.columns)
    if not bins.sizes.any():
        return {}
    profiles = Profiles.count(scored.columns, scored.rows, scored.membership, scored.labels)
    modes = {}
    for used in np.flatnonzero(profiles.holds_codes).tolist():
        span = slice(bins.starts[used], bins.starts[used + 1])
        modes[used] = bins.value[span][profiles.totals.codes[:, span].argmax(axis=1)]
    return modes


def _shares_of_distance(scored: ScoredTable, rows: Array, centres: Array, are_terms: bool) -> Array:
    """(rows, columns in use): each cell's share of its row's squared distance from `centres`.

    It is 0 for a cell that is missing, or holds the cluster's usual level.
    """
    features, model = scored.columns.features, scored.estimator.model_
    weights = 1 if model.table_family is None else model.table_family.space.weights
    cells = scored.rows.take(rows).toarray().astype(np.float64)
    points, missing = cells[:, : features.width], cells[:, features.width :]
    squares = features.by_column(weights * (points - centres) ** 2)
    if missing.size:
        squares[missing > 0] = 0
    shares = squares / np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
    if are_terms:
        return shares * (points != 0)
    columns = scored.columns
    share_of_level = features.by_column(points * centres)
    is_mode = share_of_level >= np.maximum.reduceat(centres, features.starts[:-1], axis=1)
    steps = features.by_column(np.abs(points - centres)) / columns.factor[columns.used]
    is_nearest = (columns.kinds[columns.used] == Kind.ORDERED) & (steps <= 0.5)
    return shares * ~((features.nominal & is_mode) | is_nearest)


def _usual_value(columns: Columns, centre: Array, used: int) -> Any:
    """The cluster's likeliest level, nearest ordered level, or mean."""
    column, starts = columns.used[used], columns.features.starts
    values, kind = centre[starts[used] : starts[used + 1]], columns.kinds[column]
    mean = float(values[0]) / columns.factor[column] + columns.centre[column]
    if kind < Kind.ORDERED:
        return formatting.day(mean) if kind == Kind.DATE else float(mean)
    level = values.argmax() if kind > Kind.ORDERED else round(mean)
    return as_label(columns.vocabulary.labels[columns.vocabulary.starts[column] + level])


def usual_text(usual: Any) -> str:
    """A `usual` value in words. It is None for a term, and NaN if rows are centred."""
    if usual is None:
        return "rare in the cluster"
    is_mean = isinstance(usual, float)
    if is_mean and np.isnan(usual):
        return "out of line with the row's other answers"
    if is_mean:
        return f"usually about {formatting.number(usual)}"
    return f"usually {formatting.cell_text(usual)}"


def _text(name: Hashable, value: Any, usual: Any) -> str:
    return f"{formatting.column_text(name)} = {formatting.cell_text(value)} ({usual_text(usual)})"


class RowsBetweenClusters(NamedTuple):
    """The rows whose two highest memberships are close."""

    share: float  # of all rows, by weight
    pairs: pd.DataFrame  # `first`, `second`, `rows` and `share`, the commonest pair first
    examples: Array  # positions of the most evenly split rows


def in_between(scored: ScoredTable, n_examples: int) -> RowsBetweenClusters:
    """Find the rows between two clusters, except mostly blank ones, which always look so."""
    membership, weights, n_clusters = scored.membership, scored.rows.row_weights, scored.n_clusters
    highest = membership[np.arange(len(membership)), scored.labels]
    # The second membership is at most 1 - highest, which rules out most rows at once.
    eligible = (2 * highest - 1 < CLEAR_LEAD) & (scored.blank_share <= _MOSTLY_BLANK)
    rows = np.flatnonzero(eligible & (weights > 0))
    others = membership[rows]
    others[np.arange(len(rows)), scored.labels[rows]] = 0
    seconds, next_highest = others.argmax(axis=1), others.max(axis=1)
    close = highest[rows] - next_highest < CLEAR_LEAD
    rows, seconds, next_highest = rows[close], seconds[close], next_highest[close]
    firsts = scored.labels[rows]
    keys = np.minimum(firsts, seconds) * n_clusters + np.maximum(firsts, seconds)
    keys, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    shares = np.bincount(inverse, weights[rows], len(keys)) / weights.sum()
    first, second = np.divmod(keys, n_clusters)
    pairs = pd.DataFrame({"first": first, "second": second, "rows": counts, "share": shares})
    pairs = pairs.sort_values("share", ascending=False, kind="stable", ignore_index=True)
    return RowsBetweenClusters(
        float(shares.sum()), pairs, rows[smallest(-next_highest, n_examples)]
    )


def mark_outliers(scored: ScoredTable) -> Array:
    """A mask of the rows whose distance to the nearest cluster is above Tukey's upper fence."""
    counted = scored.answered_weights > 0
    typicality = scored.typicality.astype(np.float64).clip(1e-300, 1)
    distance = np.sqrt(1 / typicality - 1)  # relative to the typical distance
    low, high = np.quantile(distance[counted], [0.25, 0.75])
    # If most rows are identical the quartiles coincide, and the fence would mark all other rows.
    return counted & (distance > max(high + 1.5 * (high - low), 1.05))
