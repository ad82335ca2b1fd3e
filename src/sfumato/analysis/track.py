"""`track`: drift of new rows (a later survey wave) in cluster shares and in columns."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from sfumato.analysis import formatting
from sfumato.analysis.counters import ClusterCounter
from sfumato.analysis.display import as_html
from sfumato.analysis.names import shown_names
from sfumato.analysis.number_codes import may_be_nominal
from sfumato.analysis.profiles import answer_columns, ratio
from sfumato.analysis.scored import check_table_model
from sfumato.analysis.significance import (
    LEVEL,
    Moments,
    compare_shares,
    effective_base,
    holm,
    is_small,
)
from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.codebook import Kind
from sfumato.columns.description import Columns
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.pipeline import encode_table
from sfumato.engines.data import Statistics
from sfumato.engines.threads import running
from sfumato.estimators.inputs import encode_new_table, resolve_sample_weight
from sfumato.model import Model
from sfumato.optimize.summary import cluster_sizes
from sfumato.wording import counted, listed

# Smaller changes are not reported, however significant they are.
_MIN_SHARE_CHANGE = 0.02  # of a cluster's share
_MIN_EFFECT_SIZE = 0.1  # of a column, in standard deviations
_COLUMNS_PRINTED = 5
_NOTE_OLD_MODEL = (
    "The model holds only its clusters' numbers of rows, so no columns are compared, and its "
    "shares are unweighted. Fit it again for both."
)
_NOTE_NO_WEIGHTS = (
    "The model was fitted with weights and these rows have none, so both waves' shares are "
    "unweighted, and no columns are compared. Name the new weight column with --weight "
    "(sample_weight= in Python)."
)
_NOTE_EMPTY_DOCUMENTS = (
    "The model knows no word in {}. Their cluster says nothing, so a shift that they could explain "
    "is not marked."
)
_NOTE_FILTERED_FIT = (
    "The model was fitted only on rows chosen by {}, so these are not compared with them. Repeat "
    "the fit's --where, or give --all-rows (all_rows=True in Python) if they are the same kind."
)
_NOTE_SPARSE = "The columns of counts, such as words, are not compared."


@dataclass(frozen=True, repr=False, eq=False)
class Tracking:
    """What `track` found. Print it, or take its tables.

    Attributes
    ----------
    clusters : DataFrame of shape (n_clusters, 6)
        `name`, `rows`, `share`, `training_share`, `p_value` after the correction for the number
        of clusters, and whether the share `shifted`: beyond chance and by over 2 points.
    columns : DataFrame of shape (n_moved, 7)
        The columns that moved beyond chance, the farthest first: `column`, the `level` that moved
        most or None for a mean, its `training` and `new` value, the `size` of the move in
        standard deviations, the corrected `p_value`, and a `text`. None if they were not compared.
    weighted : bool
        Whether weights went into the shares.
    effective_rows, training_effective_rows : float
        Kish's effective size of each wave.
    notes : list of str
        What could not be compared, and why.

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> sfumato.track(model, table).clusters["shifted"].tolist()
    [False, False, False, False]
    """

    clusters: pd.DataFrame
    columns: pd.DataFrame | None
    weighted: bool
    effective_rows: float
    training_effective_rows: float
    notes: list[str]

    def __repr__(self) -> str:
        lines = [f"{counted(self.clusters['rows'].sum(), 'row')}. {self.weight_line()}".strip()]
        for cluster in self.clusters.itertuples():
            known = filter(np.isfinite, (cluster.training_share, cluster.share))
            shares = " to ".join(map(formatting.percent, known))
            lines.append(f"  {cluster.name}: {shares}  {change_text(cluster)}".rstrip())
        return "\n".join([*lines, *self.column_lines(), *self.notes])

    def _repr_html_(self) -> str:
        notes = [self.weight_line(), *self.column_lines(), *self.notes]
        return as_html({"The clusters' shares": self.clusters.round(3)}, notes)

    def weight_line(self) -> str:
        """A sentence on the effective sample sizes, if the shares are weighted."""
        sizes = f"{self.effective_rows:,.0f}"
        if self.training_effective_rows > 0:
            sizes += f" now and {self.training_effective_rows:,.0f} in training"
        return f"Shares are weighted. Effective rows: {sizes}." if self.weighted else ""

    def column_lines(self) -> list[str]:
        """The columns that moved most, as lines to print."""
        if self.columns is None:
            return []
        if self.columns.empty:
            return ["No column moved beyond chance."]
        texts, more = self.columns["text"], len(self.columns) - _COLUMNS_PRINTED
        lines = ["Columns that moved most:", *(f"  {text}" for text in texts[:_COLUMNS_PRINTED])]
        return lines + [f"  and {more:,} more beyond chance"] * (more > 0)


def change_text(cluster: Any) -> str:
    """Whether a row of `Tracking.clusters` grew or shrank, in words; empty if it did neither."""
    direction = "grew" if cluster.share > cluster.training_share else "shrank"
    return f"{direction} beyond chance" if cluster.shifted else ""


def track(model: Any, table: Any, sample_weight: Any = None, *, all_rows: bool = False) -> Tracking:
    """Compare a later wave with the training rows: the clusters' shares, and the columns.

    The waves are taken as independent samples, each of its effective size. Tests are at the 5%
    level, after Holm's correction for the number of clusters, or of levels and means. The model
    holds all that is needed of the first wave.

    Parameters
    ----------
    model : fitted clusterer
        Any of sfumato's, unless its kernel was precomputed.
    table : DataFrame, array, sparse matrix or Dask collection
        The new rows. All of them are counted.
    sample_weight : array-like of shape (n_rows,), or a column's name, default=None
        Survey weights. None takes the model's weight column if the table has it. If only the
        training rows had weights, both waves are compared unweighted.
    all_rows : bool, default=False
        A model from `sfumato fit --where` is compared with nothing, unless this says that `table`
        holds only rows of that kind.

    Returns
    -------
    tracking : Tracking

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> later, _ = sfumato.datasets.make_survey(random_state=1)
    >>> later["Weekly spend"] *= 1.3
    >>> sfumato.track(model, later).columns["column"][0]
    'Weekly spend'
    """
    check_table_model(model, "track")
    with running(model.n_jobs):
        if isinstance(sample_weight, Real):
            sample_weight = None
        elif has_training_sizes(model):
            sample_weight = resolve_sample_weight(model.columns_, table, sample_weight)
        encoded = encode_new_table(model.columns_, table, sample_weight, type(model).__name__)
        return track_encoded(model, encoded, all_rows=all_rows)


def has_training_sizes(model: Any) -> bool:
    """Whether the model has weighted cluster sizes. One from a version 1 file does not."""
    return hasattr(model, "training_sizes_")


def track_encoded(
    model: Any, table: EncodedTable, counts: Array | None = None, all_rows: bool = False
) -> Tracking:
    """`track` for a table that is encoded for the model. Call it in `with running(...)`.

    `counts` are the rows in each cluster, if the caller has them already.
    """
    has_weights = bool(table.rows.total(_has_weights)[0])
    if counts is None or has_weights:
        now, counts = table.rows.total(partial(_count_clusters, model.model_, model.n_clusters_))
    else:
        now = np.tile(counts.astype(float), (3, 1))
    before, has_comparable_columns, notes = _baseline(model, table, has_weights, all_rows)
    columns = None
    if has_comparable_columns:
        parts = answer_columns(table)
        if table.columns.sparse:  # counts of words are too skewed for these tests
            parts = parts[1:]
            notes.append(_NOTE_SPARSE)
        moves = _moved_columns(table, parts, float(effective_base(before.sum(axis=1))))
        columns = None if moves is None else pd.DataFrame(moves, columns=list(Move._fields))
    if selection := table.original.selection:
        notes.insert(0, f"Only rows in which {selection.text} are counted.")
    if n_wordless := table.n_wordless:
        notes.append(_NOTE_EMPTY_DOCUMENTS.format(counted(n_wordless, "document")))
    min_change = _MIN_SHARE_CHANGE + n_wordless / counts.sum()  # empty documents share one cluster
    clusters = {"name": shown_names(model), "rows": counts}
    clusters |= _compare_cluster_shares(now, before, min_change)
    waves = now.sum(axis=1), before.sum(axis=1)
    effective = [float(effective_base(wave)) if wave.any() else np.nan for wave in waves]
    frame = pd.DataFrame(clusters).rename_axis("cluster")
    return Tracking(frame, columns, has_weights, effective[0], effective[1], notes)


class _Baseline(NamedTuple):
    sizes: Array  # (3, clusters) rows, weights and squared weights
    has_comparable_columns: bool
    notes: list[str]


def _baseline(model: Any, table: EncodedTable, is_weighted_now: bool, all_rows: bool) -> _Baseline:
    """The training rows' cluster sizes, in the form in which `table` can be compared with them."""
    selection, chosen_by = table.original.selection, model.columns_.chosen_by
    chosen_now = selection.noted_in(model.columns_).chosen_by if selection else ()
    if set(chosen_by) - set(chosen_now) and not all_rows:
        note = _NOTE_FILTERED_FIT.format(listed(chosen_by))
        return _Baseline(np.zeros((3, model.n_clusters_)), False, [note])
    if not has_training_sizes(model):
        counts = getattr(model, "training_counts_", np.zeros(model.n_clusters_))
        return _Baseline(np.tile(counts.astype(float), (3, 1)), False, [_NOTE_OLD_MODEL])
    sizes = model.training_sizes_
    had_weights = effective_base(sizes.sum(axis=1)) < sizes[0].sum() * (1 - 1e-6)
    if had_weights and not is_weighted_now:
        return _Baseline(np.tile(sizes[0], (3, 1)), False, [_NOTE_NO_WEIGHTS])
    return _Baseline(sizes, True, [])


def _compare_cluster_shares(now: Array, before: Array, min_change: float) -> dict[str, Any]:
    """The last four columns of `Tracking.clusters`, from each wave's (3, clusters) sizes."""
    waves = np.stack([_normalise_weights(now), _normalise_weights(before)], axis=-1)
    shares = Moments.of_shares(waves, waves.sum(axis=1, keepdims=True))
    (share, earlier), (n, m) = shares.mean.T, shares.tested_base.T
    p = np.full(len(share), np.nan)
    if before.any():
        p = compare_shares(share, n, earlier, m)
        p = p if len(p) == 2 else holm(p)  # with two clusters, both tests are the same
    shifted = (p < LEVEL) & (abs(share - earlier) > min_change)
    return {"share": share, "training_share": earlier, "p_value": p, "shifted": shifted}


def _normalise_weights(sizes: Array) -> Array:
    """The sizes with weights of mean 1, since each wave may scale its weights differently."""
    return sizes * (sizes[0].sum() / sizes[1].sum()) ** np.c_[:3] if sizes.any() else sizes


def _has_weights(rows: Matrix) -> Statistics:
    return (int(rows.weights is not None),)


def _count_clusters(model: Model, n_clusters: int, rows: Matrix) -> Statistics:
    """The (3, clusters) sizes, and each cluster's rows including those of weight 0."""
    (labels,) = model.labels(rows)
    return cluster_sizes(labels, rows, n_clusters), np.bincount(labels, minlength=n_clusters)


class Move(NamedTuple):
    """A row of `Tracking.columns`."""

    column: Hashable
    level: Any  # None for a mean
    training: float
    new: float
    size: float
    p_value: float
    text: str


class _FeatureTests(NamedTuple):
    """The new rows against the training rows. Arrays go by feature."""

    columns: Columns
    mean: Array  # of the new rows, as encoded
    size: Array  # of the difference, in standard deviations
    p: Array  # NaN where a sample is too small to test


def _moved_columns(
    table: EncodedTable, parts: list[Columns], training_n: float
) -> list[Move] | None:
    """The columns of `parts` that moved, the farthest first; None if no test could be made."""
    tables = [
        table
        if part is table.columns
        else encode_table(part, table.original, "the model", keep=False)
        for part in parts
    ]
    tests = [_test_features(encoded, training_n) for encoded in tables]
    if not tests or np.isnan(p := holm(np.concatenate([test.p for test in tests]))).all():
        return None
    adjusted = np.split(p, [len(tests[0].p)])
    moves = [
        move
        for test, adjusted_p in zip(tests, adjusted, strict=False)
        for move in _largest_moves(test._replace(p=adjusted_p))
    ]
    return sorted(moves, key=lambda move: -move.size)


def _count_cells(counter: ClusterCounter, rows: Matrix) -> Statistics:
    """All rows as one cluster: totals, entries and missing cells, by weight and squared weight."""
    weights = np.stack([rows.row_weights, rows.row_weights**2])
    sums = counter.sums(rows, weights)
    return weights.sum(axis=1), sums.entries[0], sums.missing


def _test_features(table: EncodedTable, training_n: float) -> _FeatureTests:
    """Test each level's share and each mean against `training_n` effective training rows."""
    columns, features = table.columns, table.columns.features
    counter = ClusterCounter(columns)
    totals, entries, missing = table.rows.total(partial(_count_cells, counter))
    answered = totals[:, None] - missing
    weight, squared = features.by_feature(answered * (answered[0] > 1e-5 * totals[0]))
    mean = ratio(counter.by_feature(entries), weight)
    n = np.nan_to_num(ratio(weight**2, squared))
    m = features.by_feature(training_n * (1 - columns.missing_share[columns.used]))
    is_share = features.by_feature(features.nominal)
    middle = (mean + features.mean) / 2
    variance = np.where(is_share, middle * (1 - middle), features.variance)
    size = np.nan_to_num(ratio(abs(mean - features.mean), np.sqrt(variance.clip(0))))

    p = np.where(is_small(n) | is_small(m), np.nan, 1.0)
    moved = (p == 1) & (size >= _MIN_EFFECT_SIZE)
    shares, means = moved & is_share, moved & ~is_share
    p[shares] = compare_shares(mean[shares], n[shares], features.mean[shares], m[shares])
    p[means] = 2 * ndtr(-size[means] / np.sqrt(1 / n[means] + 1 / m[means]))
    return _FeatureTests(columns, mean, size, p)


def _largest_moves(tests: _FeatureTests) -> list[Move]:
    """The most changed level of each column that changed significantly. Ties go to the last."""
    columns, moved = tests.columns, np.flatnonzero(tests.p < LEVEL)
    moved = moved[np.argsort(tests.size[moved].round(5), kind="stable")]
    farthest = dict(zip(columns.features.column[moved], moved.tolist(), strict=True))
    are_codes = may_be_nominal(columns)[columns.used]
    return [_move(tests, used, feature, are_codes[used]) for used, feature in farthest.items()]


def _move(tests: _FeatureTests, used: int, feature: int, are_codes: bool) -> Move:
    """The change in one feature, in the user's units and in words."""
    columns, features = tests.columns, tests.columns.features
    column = int(columns.used[used])
    kind, name, level = columns.kinds[column], columns.shown_name(column), None
    values = np.array([features.mean[feature], tests.mean[feature]], float)
    if features.nominal[used]:
        level = columns.vocabulary.levels(column)[feature - features.starts[used]]
        text = "{}, {} to {}".format(formatting.cell_text(level), *map(formatting.percent, values))
    else:
        values = values / columns.factor[column] + columns.centre[column] + (kind == Kind.ORDERED)
        text = f"mean {formatting.number(*values)} to {formatting.number(*values[::-1])}"
        if kind == Kind.DATE:
            text = "mean {} to {}".format(*map(formatting.day, values))
        elif are_codes:  # a mean of category codes shows only the direction of the change
            text = f"more {'high' if values[1] > values[0] else 'low'}-numbered answers"
        elif kind == Kind.ORDERED:
            levels = list(map(formatting.cell_text, columns.vocabulary.levels(column)))
            text += f" (1 = {levels[0]}, {len(levels)} = {levels[-1]})"
    training, new, size, p = map(float, (*values, tests.size[feature], tests.p[feature]))
    return Move(name, level, training, new, size, p, f"{formatting.column_text(name)}: {text}")
