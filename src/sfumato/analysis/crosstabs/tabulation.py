"""Cross-tabs: each question by cluster and in total, with pairwise significance tests."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np
from pandas.api.types import is_list_like

from sfumato.analysis.crosstabs.anonymous import (
    ANONYMOUS_NOTE,
    suppressed_figures,
    without_rare_answers,
)
from sfumato.analysis.crosstabs.counts import POINTS, QuestionColumns
from sfumato.analysis.crosstabs.questions import (
    BOTTOM,
    DATE,
    MEAN,
    MEDIAN,
    SHARE,
    TOP,
    TabulatedQuestion,
    find_questions,
)
from sfumato.analysis.inference.misclassification import error_matrix_of
from sfumato.analysis.number_codes import may_be_nominal
from sfumato.analysis.profiles import append_total, ratio
from sfumato.analysis.routing import routed_questions
from sfumato.analysis.significance import (
    LEVEL,
    Moments,
    compare_means,
    compare_shares,
    holm,
    is_small,
)
from sfumato.analysis.suppression import suppressed
from sfumato.arrays import Array
from sfumato.columns.codebook import SkipRule
from sfumato.columns.description import Columns
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.matching import matched_positions
from sfumato.estimators.distances import refuse_anonymous
from sfumato.wording import counted, listed

LETTERS = ascii_uppercase  # with more clusters than letters, nothing is tested
MOVED = "†"  # beside a mean that takes in an outlier
MOST_BASIS_COLUMNS, MOST_COLUMNS, MOST_LEVELS = 200, 5_000, 200


@dataclass(frozen=True, eq=False)
class Crosstab:
    """One question's table. Arrays have a row for each line, and the total after the clusters."""

    question: TabulatedQuestion
    hidden: Array | None = None  # True for the figures that are suppressed
    # An exact weighted share of one person gives their weight, which links their other answers.
    rounds_shares: bool = False
    errors: Array | None = None  # (classes, clusters) the probabilities of each assignment

    @cached_property
    def moments(self) -> Moments:
        sums = append_total(np.stack([line.sums for line in self.question.lines], axis=2), -1)
        if self.hidden is not None:
            # The base of one row would say whether that person answered, and give their weight.
            n_answered = sums[0, 0, :, -1].copy()
            sums[..., self.hidden] = np.nan
            sums[0, 0, :, -1] = n_answered
        return Moments(sums)

    @cached_property
    def values(self) -> Array:
        values = self.moments.mean + np.array([[line.origin] for line in self.question.lines])
        for line, figures in zip(self.question.lines, values, strict=True):
            if line.medians and line.statistic == MEDIAN:
                np.copyto(figures, line.medians.values, where=~np.isnan(figures))
            elif self.rounds_shares and line.statistic in (SHARE, TOP, BOTTOM):
                figures.round(2, out=figures)
        return values

    @cached_property
    def corrected(self) -> Array | None:
        """(lines, clusters) the BCH estimates of a described question, which undo `errors`."""
        if self.errors is None or self.question.is_basis:
            return None
        weight, total = self.moments.sums[:2, 1, :, :-1] @ np.linalg.inv(self.errors)
        values = ratio(total, weight.clip(0))
        for line, figures in zip(self.question.lines, values, strict=True):
            figures += line.origin
            if line.statistic in (SHARE, TOP, BOTTOM):
                figures.clip(0, 1).round(2 if self.rounds_shares else 15, out=figures)
        return values

    @cached_property
    def marks(self) -> Array:
        """What stands beside each figure: its letters or * for a small base, and `MOVED`."""
        marks = np.where(is_small(self.moments.effective), "*", self.letters)
        for line, line_marks in zip(self.question.lines, marks, strict=True):
            if line.medians and line.statistic == MEAN:
                line_marks[line.medians.has_outlier] += MOVED
        return marks if self.hidden is None else np.where(self.hidden, "", marks)

    @property
    def n_clusters(self) -> int:
        return self.values.shape[1] - 1

    @property
    def is_tested(self) -> bool:
        """Basis questions are not tested, since the clusters differ in them by construction."""
        return not self.question.is_basis and 1 < self.n_clusters <= len(LETTERS)

    @cached_property
    def pairs(self) -> tuple[Array, ...]:
        """The first and the second cluster of every pair."""
        return np.triu_indices(self.n_clusters, 1)

    @cached_property
    def p_values(self) -> Array:
        """(lines, pairs) of a question that `is_tested`; NaN where a base is small."""
        clusters, (first, second) = Moments(self.moments.sums[..., :-1]), self.pairs
        is_large = ~is_small(np.nan_to_num(clusters.effective))
        is_mean = np.array([[line.statistic in (MEAN, DATE)] for line in self.question.lines])
        testable = is_large[:, first] & is_large[:, second]
        testable[[line.statistic == MEDIAN for line in self.question.lines]] = False
        p = np.full(testable.shape, np.nan)
        for chosen, compare, figures in (
            (testable & ~is_mean, compare_shares, [clusters.mean]),
            (testable & is_mean, compare_means, [clusters.mean, clusters.deviation]),
        ):
            sample = [*figures, clusters.tested_base]
            p[chosen] = compare(*(part[:, side][chosen] for side in self.pairs for part in sample))
        return p

    @cached_property
    def adjusted(self) -> Array:
        """Holm-adjusted p-values. With two answers, the second's tests repeat the first's."""
        if self.question.kind == "choice" and len(self.question.lines) == 2:
            return holm(self.p_values[:1]).repeat(2, axis=0)
        return holm(self.p_values)

    @cached_property
    def letters(self) -> Array:
        """For each figure, the letters of the clusters that it is significantly above."""
        letters = np.full(self.values.shape, "", object)
        for line, pair in np.argwhere(self.adjusted < LEVEL) if self.is_tested else ():
            clusters = [side[pair] for side in self.pairs]
            lower, higher = sorted(clusters, key=self.moments.mean[line].item)
            letters[line, higher] += LETTERS[lower]
        return letters


class Tabulation(NamedTuple):
    """The tables of all questions."""

    names: list[str]  # of the clusters
    sizes: Array  # (3, clusters + 1) rows, weights and squared weights; the total is last
    tables: list[Crosstab]
    is_weighted: bool
    notes: list[str]  # on this table's rows and columns


def tabulate(
    model: Any, table: EncodedTable, names: list[str], asked: Any = None, anonymous: bool = False
) -> Tabulation:
    """Cross-tabulate the columns that are `asked` for, or all that suit a table.

    `table` is encoded for the model, and `names` are the clusters'. Call it inside `running`.
    """
    refuse_anonymous(model, anonymous)
    chosen, notes = choose_columns(table.columns, table.original.names, asked)
    if chosen is None:
        advice = "Use describe." if table.columns.sparse else "Pick some with columns=."
        raise ValueError(f"There is no question to tabulate. {' '.join(notes)} {advice}")
    counts = chosen.count(model.model_, table)
    if not counts.sizes.any():
        raise ValueError("No row has a weight above 0.")
    is_weighted = not np.array_equal(counts.sizes[0], counts.sizes[1])
    questions = find_questions(chosen.columns, counts)
    is_corrected = len(names) > 1 and not all(question.is_basis for question in questions)
    errors = error_matrix_of(model.model_, table.rows) if is_corrected else None
    crosstab = partial(Crosstab, rounds_shares=anonymous and is_weighted, errors=errors)
    tables, sizes = list(map(crosstab, questions)), append_total(counts.sizes, -1)
    if anonymous:
        questions = list(without_rare_answers(questions))
        hidden = suppressed_figures(questions, counts.sizes[0])
        tables = list(map(crosstab, questions, hidden))
        sizes[1:, :-1][:, suppressed(counts.sizes[0]) & is_weighted] = np.nan
        notes.append(ANONYMOUS_NOTE)
    if selection := table.original.selection:
        which = "some chosen rows" if anonymous else f"rows in which {selection.text}"
        notes.insert(0, f"Only {which} are counted.")
    if coded := [question.title for question in questions if question.holds_codes]:
        notes.append(
            f"No mean for {listed(coded)}: the numbers may only be codes for categories. A scale "
            "gets its mean and top two if it is declared, as in --ordinal COLUMN=1,2,3,4,5 "
            "(ordinal= in Python)."
        )
    moved = [q.title for q in questions if any(line.statistic == MEDIAN for line in q.lines)]
    if moved and not anonymous:
        notes.append(
            f"{MOVED} marks a mean that a number far from all others has moved, in "
            f"{listed(moved)}. Go by the median beside it, or declare that number missing."
        )
    notes += _routing_notes(routed_questions(chosen.columns), questions)
    if counts.n_blank:
        notes.append(
            f"{counted(counts.n_blank, 'row')} answered no basis question. Such rows count in the "
            "cluster that the model gives them all the same."
        )
    if len(names) > len(LETTERS):
        notes.append(f"With more than {len(LETTERS)} clusters, no differences are tested.")
    return Tabulation(names, sizes, tables, is_weighted, notes)


def _routing_notes(routed: list[SkipRule], questions: list[TabulatedQuestion]) -> list[str]:
    """For each question that a no routes people past, which no that is."""
    titles = {line.column: question.title for question in questions for line in question.lines}
    notes = []
    for rule in routed:
        if rule.boxes[0] in titles:
            filters = list(dict.fromkeys(name for pattern in rule.denied for name in pattern))
            notes.append(
                f"The base of {listed([titles[rule.boxes[0]]])} leaves out those who said no to "
                f"{listed(filters)}. None of them ticked a box, so they count as not asked."
            )
    return notes


def choose_columns(
    columns: Columns, present: list[Hashable] | None, asked: Any = None
) -> tuple[QuestionColumns | None, list[str]]:
    """The columns that get a table, or None, and a note on each kind that is left out."""
    notes, n_basis = [], len(columns.used)
    is_too_wide = asked is None and n_basis > MOST_BASIS_COLUMNS
    obstacle = "hold counts" if columns.sparse else "are too many to list" if is_too_wide else ""
    if obstacle:
        notes.append(f"The {n_basis:,} basis columns {obstacle}, and have no tables.")
    shown = columns.described_in(present) if obstacle else columns.profiled_in(present)
    wanted = np.zeros(0, int) if shown is None else shown.used
    if asked is not None:
        wanted = _positions_asked_for(columns, asked, wanted)
    elif shown is not None:
        is_long = np.diff(shown.vocabulary.starts)[wanted] > MOST_LEVELS
        if names := list(map(shown.name, wanted[is_long])):
            notes.append(f"No table for {listed(names)}: over {MOST_LEVELS} different answers.")
        is_coded = _has_uncounted_codes(shown)[wanted]
        if names := list(map(shown.name, wanted[is_coded])):
            notes.append(
                f"No table for {listed(names)}: a mean of codes says nothing. To have them "
                "counted, declare them with --categorical (categorical= in Python)."
            )
        wanted = wanted[~is_long & ~is_coded]
    if len(wanted) > MOST_COLUMNS:
        return None, [f"{counted(len(wanted), 'column')} are over the limit of {MOST_COLUMNS:,}."]
    return QuestionColumns(shown, wanted) if shown and len(wanted) else None, notes


def _has_uncounted_codes(columns: Columns) -> Array:
    """By column: whether it is nominal, and has codes above those that are counted one by one."""
    is_high = columns.ranges is not None and columns.ranges[1] > POINTS[-1]
    return may_be_nominal(columns) & is_high


def _positions_asked_for(columns: Columns, asked: Any, available: Array) -> Array:
    """The positions of the columns that the user named. A question stands for its columns."""
    asked = list(asked) if is_list_like(asked) else [asked]
    joined: dict[Any, list[Any]] = defaultdict(list)
    for column, question in columns.by_position("question").items():
        if column in available and question not in (columns.names or ()):
            joined[question].append(columns.name(column))
    joined |= {name: list(split.columns) for name, split in columns.codebook.multi_selects.items()}
    names = [column for name in asked for column in joined.get(name, [name])]
    wanted = matched_positions(names, columns.names, columns.n_columns, "columns")
    if lacking := list(map(columns.name, np.setdiff1d(wanted, available))):
        raise ValueError(
            f"There can be no table for {listed(lacking)}: the model left it out, it holds "
            "counts of terms, or the table lacks it."
        )
    return wanted
