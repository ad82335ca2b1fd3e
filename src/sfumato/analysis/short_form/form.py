"""`ShortForm`: a short questionnaire, and the scorecard that assigns respondents to segments."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from sfumato.arrays import Array
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.description import Columns
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.narrowing import answers_in, only_columns
from sfumato.engines.data import Statistics
from sfumato.engines.threads import running
from sfumato.estimators.inputs import new_rows

MAX_KNOTS = 11  # so that a rating from 0 to 10 has one at each value
_OWNER = "the short form"  # in error messages


def is_rating(knots: Array) -> bool:
    """Whether the numbers are a few integers, which a drop-down can list."""
    return bool(np.ptp(knots) < MAX_KNOTS and not (knots % 1).any())


class AnswerTable(NamedTuple):
    """Maps one question's answers to values: a row for each level or knot, then one for missing."""

    knots: Array  # increasing numbers, between which values are interpolated; none for levels
    values: Array

    def look_up(self, answers: Array) -> Array:
        """The values of `answers`, of shape (answers, values).

        Numbers are interpolated between the knots, and clipped beyond them.
        """
        blank = len(self.values) - 1
        indices = np.interp(answers, self.knots, np.arange(blank)) if len(self.knots) else answers
        indices = np.where(np.isnan(answers), blank, indices)
        rows = indices.astype(np.intp)
        values = self.values.take(rows, axis=0)
        if (fraction := indices - rows).any():
            steps = np.diff(self.values, axis=0).take(rows, axis=0, mode="clip")
            values += fraction[:, None] * steps
        return values


class Scorecard(NamedTuple):
    """A multinomial logit as points: each answer adds points to the score of each segment."""

    points: Sequence[AnswerTable]  # for each question, with a column for each segment
    start: Array  # (segments,)
    unanswered: Array  # (segments,) the totals of a row that is blank throughout

    def totals(self, answers: Array) -> Array:
        """The logits (rows, segments) of `answers`, which are (questions, rows)."""
        points = (table.look_up(given) for table, given in zip(self.points, answers, strict=True))
        is_blank = np.isnan(answers).all(axis=0, keepdims=True).T
        return np.where(is_blank, self.unanswered, sum(points, self.start))


class ScorecardModel(NamedTuple):
    """Scores encoded rows with a scorecard. It has the interface of `Model`."""

    features: Features
    scorecard: Scorecard

    def memberships(self, rows: Matrix) -> Statistics:
        totals = self.scorecard.totals(answers_in(self.features, rows))
        return softmax(totals, axis=1), totals.argmax(axis=1)

    def labels(self, rows: Matrix) -> Statistics:
        return self.memberships(rows)[1:]

    def typicality(self, rows: Matrix) -> Statistics:
        """Nothing: a few answers are not enough to measure typicality."""
        return ()


@dataclass(repr=False, eq=False)
class ShortForm:
    """The few questions that `shorten` chose, and the rule that finds a segment from them.

    Attributes
    ----------
    questions : list
        The questions, the most informative first. Each box of a multi-select is one.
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

    Methods
    -------
    predict(X)
        Each row's segment. `X` needs only the `columns`.
    predict_proba(X)
        Each row's probability of each segment.
    """

    columns_: Columns
    scorecard: Scorecard
    positions: Array  # of the questions in the model's table
    n_features_in_: int  # the columns of that table
    list_columns: list[Hashable]  # multi-select columns that had several options in a cell
    # (questions, true segment, predicted segment) The out-of-fold confusion matrix for each number
    # of questions, in shares of the total weight.
    confusion: Array
    effective_rows: float  # Kish's effective sample size of `confusion`
    segment_rows: Array  # (segments,) the rows in each, by the full model's labels
    # (3, segments) The rows, weights and squared weights of the training table, by the short
    # form's labels. `track` compares with these, since misclassification biases the sizes.
    training_sizes_: Array
    cluster_names_: list[str] | None
    n_jobs: int | None = None
    anonymous: bool = False  # whether its workbook is for passing on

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
        return self._predict(X)[1]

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
        return self._predict(X)[0]

    @property
    def n_clusters_(self) -> int:
        return len(self.scorecard.start)

    @property
    def training_counts_(self) -> Array:
        return self.training_sizes_[0].astype(np.int64)

    @property
    def model_(self) -> ScorecardModel:
        return ScorecardModel(self.columns_.features, self.scorecard)

    @property
    def questions(self) -> list[Hashable]:
        return (self.columns_.names or self.positions.tolist())[: len(self.positions)]

    @property
    def columns(self) -> list[Hashable]:
        if self.columns_.names is None:
            return [*np.sort(self.positions).tolist()]
        options = self.columns_.codebook.multi_selects
        sources: dict[Hashable, Hashable]
        sources = {box: name for name in self.list_columns for box in options[name].columns}
        return list(dict.fromkeys(sources.get(name, name) for name in self.questions))

    @property
    def hit_rate(self) -> float:
        return float(self.confusion[-1].trace())

    @property
    def margin(self) -> float:
        """Half the width of the Agresti-Coull interval."""
        rate = (self.hit_rate * self.effective_rows + 2) / (self.effective_rows + 4)
        return float(1.96 * np.sqrt(rate * (1 - rate) / (self.effective_rows + 4)))

    @property
    def hit_rates(self) -> pd.DataFrame:
        rates = {"question": self.questions, "hit_rate": self.confusion.trace(axis1=1, axis2=2)}
        return pd.DataFrame(rates, pd.RangeIndex(1, len(self.confusion) + 1, name="n_questions"))

    @property
    def segments(self) -> pd.DataFrame:
        confusion = pd.DataFrame(self.confusion[-1]).rename_axis("cluster")
        hits, shares = np.diag(confusion), confusion.sum(axis=1)
        sizes = {"name": self.cluster_names_, "rows": self.segment_rows, "share": shares}
        rates = {"hit_rate": hits / shares, "precision": hits / confusion.sum(axis=0)}
        return pd.DataFrame(sizes | rates, confusion.index)

    def __repr__(self) -> str:
        return f"ShortForm(columns={self.columns}, hit_rate={self.hit_rate:.3f})"

    def select_questions(self, X: Any) -> Any:
        """Select the questions from `X`, in order. A dense table with names is left as it is."""
        table, n_questions = open_table(X), len(self.positions)
        if table.names is not None and self.columns_.names is not None:
            if not table.sparse:
                return X
            indices = self.columns_.find(self.columns_.used, table.names, table.n_columns, _OWNER)
        elif table.n_columns == self.n_features_in_:
            indices = self.positions
        elif table.n_columns == n_questions:
            is_named = self.columns_.names is not None
            indices = np.arange(n_questions) if is_named else self.positions.argsort().argsort()
        else:
            raise ValueError(
                f"The table has {table.n_columns:,} columns, which are matched by position. Give "
                f"the short form's {n_questions}, or all {self.n_features_in_:,} of the model."
            )
        return only_columns(X, indices, self.columns_)

    def _predict(self, X: Any) -> Statistics:
        with running(self.n_jobs):
            rows = new_rows(self.columns_, self.select_questions(X), None, "cpu", _OWNER)
            return rows.collect(self.model_.memberships)
