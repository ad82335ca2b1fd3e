"""A question's answers as rows of a small table, and as the terms of a regression.

A short questionnaire that puts new respondents into a model's segments.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from sfumato.arrays import Array
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.codebook import Kind
from sfumato.columns.description import Columns
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.narrowing import answers_in, only_columns
from sfumato.engines.data import Statistics
from sfumato.engines.threads import running
from sfumato.estimators.inputs import new_rows

MOST_KNOTS = 11  # so that a rating from 0 to 10 has one at each value
_MOST_LEVELS = 40  # rarer ones count as the average answer
# What a term is expected to add to the log odds, before any row is seen.
_SLOPE, _BEND, _LEVEL, _BLANK = 3.0, 0.7, 2.0, 1.5

_OWNER = "the short form"


class AnswerTable(NamedTuple):
    """A row of values for each level or knot, and a last row for a blank."""

    knots: Array  # rising numbers, between which values are interpolated; none for levels
    values: Array

    def looked_up(self, answers: Array) -> Array:
        """Shape (answers, values). A number beyond the knots counts as the nearest."""
        blank = len(self.values) - 1
        places = np.interp(answers, self.knots, np.arange(blank)) if len(self.knots) else answers
        places = np.where(np.isnan(answers), blank, places)
        rows = places.astype(np.intp)
        found = self.values.take(rows, axis=0)
        if (beyond := places - rows).any():
            found += beyond[:, None] * np.diff(self.values, axis=0).take(rows, axis=0, mode="clip")
        return found


def terms_of(answers: Array, weights: Array, kind: Kind, n_levels: int) -> AnswerTable:
    """Uncorrelated terms that are 0 for the average answer, and so for a blank but for its own.

    Each is scaled so that its coefficient has a standard normal prior. No segment is looked at.
    """
    is_given = ~np.isnan(answers)
    knots = np.empty(0) if kind >= Kind.ORDERED else _knots(answers[is_given])
    n_rows = len(knots) or n_levels
    places = np.interp(answers, knots, np.arange(n_rows)).round() if len(knots) else answers
    shares = np.bincount(places[is_given].astype(np.intp), weights[is_given], n_rows)
    if np.count_nonzero(shares) < 2:
        terms = np.empty((n_rows, 0))
    elif kind >= Kind.CATEGORY:
        terms = _level_terms(shares / shares.sum())
    else:
        terms = _curve_terms(knots if len(knots) else np.arange(n_rows), shares / shares.sum())
    terms = np.vstack([terms, np.zeros(terms.shape[1])])
    if is_given.any() and not is_given.all():
        terms = np.column_stack([terms, _BLANK * (np.arange(n_rows + 1) == n_rows)])
    return AnswerTable(knots, terms)


def _knots(numbers: Array) -> Array:
    distinct = np.unique(numbers)
    if len(distinct) <= MOST_KNOTS:
        return distinct if len(distinct) else np.zeros(1)
    # Most of a count's cells may be 0, so those at either end stand in the quantiles only once.
    inner = numbers[(numbers > distinct[0]) & (numbers < distinct[-1])]
    spread = np.append(inner, distinct[[0, -1]])
    return np.unique(np.quantile(spread, np.linspace(0, 1, MOST_KNOTS), method="nearest"))


def _level_terms(shares: Array) -> Array:
    common = np.argsort(-shares, kind="stable")[:_MOST_LEVELS]
    centred = (np.arange(len(shares))[:, None] == common) - shares[common]
    variances, axes = np.linalg.eigh(centred.T * shares @ centred)
    return _LEVEL * centred @ axes[:, variances > 1e-12]


def _curve_terms(values: Array, shares: Array) -> Array:
    """A straight line, and bends by rank, which suit skewed numbers and a segment of the middle."""
    ranks = np.cumsum(shares) - shares / 2
    terms = [np.ones(len(values))]
    for curve in (values - values[0]) / np.ptp(values), ranks, ranks**2, ranks**3:
        for earlier in terms:
            curve = curve - earlier * (shares @ (curve * earlier))
        if (spread := np.sqrt(shares @ curve**2)) > 1e-7:
            terms.append(curve / spread)
    return np.column_stack(terms)[:, 1:] * np.array([_SLOPE, _BEND, _BEND, _BEND])[: len(terms) - 1]


class Scorecard(NamedTuple):
    """Each answer gives each segment points. The totals are the logarithms of the odds."""

    points: Sequence[AnswerTable]  # for each question, with a column for each segment
    start: Array  # (segments,)
    unanswered: Array  # (segments,) the totals of a row that is blank throughout

    def totals(self, answers: Array) -> Array:
        """From (questions, rows) to (rows, segments)."""
        earned = (table.looked_up(own) for table, own in zip(self.points, answers, strict=True))
        is_blank = np.isnan(answers).all(axis=0, keepdims=True).T
        return np.where(is_blank, self.unanswered, sum(earned, self.start))


class Typist(NamedTuple):
    """What a short form says of a chunk of rows, as `Model` does for a clusterer."""

    features: Features
    scorecard: Scorecard

    def memberships(self, rows: Matrix) -> Statistics:
        totals = self.scorecard.totals(answers_in(self.features, rows))
        return softmax(totals, axis=1), totals.argmax(axis=1)

    def labels(self, rows: Matrix) -> Statistics:
        return self.memberships(rows)[1:]

    def typicality(self, rows: Matrix) -> Statistics:
        """A few answers cannot tell."""
        return ()


@dataclass(repr=False, eq=False)
class ShortForm:
    """The few questions that `shorten` chose, and the rule that finds a segment from them.

    Attributes
    ----------
    questions : list
        The questions, the most telling first. Each box of a multi-select is one.
    columns : list
        The columns that a table needs: the questions, but with a column that lists several
        options in place of its boxes. Columns without names are given by position, rising.
    hit_rate : float
        The weighted share of new respondents who get the segment that the full model would give.
    hit_rates : DataFrame
        By the number of questions: the `question` that is added, and the `hit_rate` so far.
    segments : DataFrame
        By segment: its `name`, `rows` and weighted `share`; `hit_rate`, the share of its members
        who are found; and `precision`, the share of those put into it who belong there.
    margin : float
        Half the width of a 95% interval for `hit_rate`.
    cluster_names_ : list of str or None
        The model's names for its segments.
    """

    columns_: Columns
    scorecard: Scorecard
    positions: Array  # of the questions in the model's table
    n_features_in_: int  # the columns of that table
    list_columns: list[Hashable]  # those that came with several options in a cell
    # (lengths, segments, segments) Out of fold, the share of the weight that belongs to a segment
    # and is put into another.
    confusion: Array
    effective_rows: float  # behind `confusion`
    segment_rows: Array  # by the full model
    # (3, segments) The rows, weights and squared weights of the training table as the short form
    # itself types it. A later wave is held against these, since its misses do not cancel out.
    training_sizes_: Array
    cluster_names_: list[str] | None
    n_jobs: int | None = None

    device: ClassVar[str] = "cpu"

    def predict(self, X: Any) -> Any:
        """Each row's likeliest segment.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
            It needs only `columns`. Without names it has just those, or all of the model's.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._collect(X)[1]

    def predict_proba(self, X: Any) -> Any:
        """The probability that the full model would put each row into each segment.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
            It needs only `columns`. Without names it has just those, or all of the model's.

        Returns
        -------
        ndarray of shape (n_rows, n_clusters_)
            Each row sums to 1.
        """
        return self._collect(X)[0]

    @property
    def n_clusters_(self) -> int:
        return len(self.scorecard.start)

    @property
    def training_counts_(self) -> Array:
        return self.training_sizes_[0].astype(np.int64)

    @property
    def model_(self) -> Typist:
        return Typist(self.columns_.features, self.scorecard)

    @property
    def questions(self) -> list[Hashable]:
        return (self.columns_.names or self.positions.tolist())[: len(self.positions)]

    @property
    def columns(self) -> list[Hashable]:
        if self.columns_.names is None:
            return [*np.sort(self.positions).tolist()]
        options = self.columns_.options
        sources: dict[Hashable, Hashable]
        sources = {box: name for name in self.list_columns for box in options[name].columns}
        return list(dict.fromkeys(sources.get(name, name) for name in self.questions))

    @property
    def hit_rate(self) -> float:
        return float(self.confusion[-1].trace())

    @property
    def margin(self) -> float:
        rate = (self.hit_rate * self.effective_rows + 2) / (self.effective_rows + 4)
        return float(1.96 * np.sqrt(rate * (1 - rate) / (self.effective_rows + 4)))

    @property
    def hit_rates(self) -> pd.DataFrame:
        rates = {"question": self.questions, "hit_rate": self.confusion.trace(axis1=1, axis2=2)}
        return pd.DataFrame(rates, pd.RangeIndex(1, len(self.confusion) + 1, name="n_questions"))

    @property
    def segments(self) -> pd.DataFrame:
        whole = pd.DataFrame(self.confusion[-1]).rename_axis("cluster")
        hits, shares = np.diag(whole), whole.sum(axis=1)
        facts = {"name": self.cluster_names_, "rows": self.segment_rows, "share": shares}
        rates = {"hit_rate": hits / shares, "precision": hits / whole.sum(axis=0)}
        return pd.DataFrame(facts | rates, whole.index)

    def __repr__(self) -> str:
        return f"ShortForm(columns={self.columns}, hit_rate={self.hit_rate:.3f})"

    def own_columns(self, X: Any) -> Any:
        """`X`, or only the questions in their order if its columns go by position."""
        table, n_questions = open_table(X), len(self.positions)
        if table.names is not None and self.columns_.names is not None and not table.sparse:
            return X
        if table.names is not None and self.columns_.names is not None:
            places = self.columns_.find(self.columns_.used, table.names, table.n_columns, _OWNER)
        elif table.n_columns == self.n_features_in_:
            places = self.positions
        elif table.n_columns == n_questions:
            is_named = self.columns_.names is not None
            places = np.arange(n_questions) if is_named else self.positions.argsort().argsort()
        else:
            raise ValueError(
                f"The table has {table.n_columns:,} columns, which are matched by position. Give "
                f"the short form's {n_questions}, or all {self.n_features_in_:,} of the model."
            )
        return only_columns(X, places, self.columns_)

    def _collect(self, X: Any) -> Statistics:
        with running(self.n_jobs):
            rows = new_rows(self.columns_, self.own_columns(X), None, "cpu", _OWNER)
            return rows.collect(self.model_.memberships)
