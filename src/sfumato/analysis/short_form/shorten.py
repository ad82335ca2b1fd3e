"""`shorten`: the few questions that best recover the segments, and how well they do."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from sfumato.analysis.scored import ScoredTable, check_clusterer, score_table
from sfumato.analysis.short_form.form import AnswerTable, Scorecard, ShortForm
from sfumato.analysis.short_form.regressors import expand_question
from sfumato.analysis.short_form.stepwise import Regression, StepwiseSelection
from sfumato.analysis.suppression import LEAST_QUOTED
from sfumato.arrays import Array, spans, starts_of
from sfumato.columns.codebook import Kind
from sfumato.columns.description import Columns
from sfumato.columns.encoding.encoder import WITHHELD
from sfumato.columns.encoding.vocabulary import Vocabulary
from sfumato.columns.inputs.matching import matched_positions
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.narrowing import answers_in, narrowed, only_columns, with_statistics
from sfumato.columns.pipeline import encode
from sfumato.engines.data import draw_rows
from sfumato.engines.threads import parallel_map, running
from sfumato.estimators.parameters import make_rng
from sfumato.wording import listed, spelled

MAX_QUESTIONS = 50  # the formulas of the typing workbook could hold no more
_MIN_ROWS, _MAX_ROWS = 10, 10_000
_MIN_SEGMENT_SAMPLE = 200  # rows drawn from a small segment, if it has that many
_MAX_CANDIDATES = 200  # a wider basis is screened before the stepwise selection
_CELLS_PER_BATCH = 2**19
_TEN_FOLD_ROWS = 1000  # with fewer, five folds would understate the hit rate

# For each number of questions: which of the candidates were chosen, and their scorecard.
_Path = list[tuple[Array, Scorecard]]


def shorten(
    model: Any,
    table: Any,
    n_questions: int = 6,
    sample_weight: Any = None,
    *,
    candidates: Any = None,
    anonymous: bool = False,
    random_state: Any = 0,
) -> ShortForm:
    """Find the few questions that best recover a model's segments.

    The hit rates are cross-validated, and each fold chooses its own questions.

    Parameters
    ----------
    model : fitted clusterer
        Any of sfumato's.
    table : DataFrame, array or sparse matrix
        Respondents who were asked all questions; usually the training table. Of more than 10,000
        rows, a sample from each segment is used.
    n_questions : int, default=6
        How many to keep, at most 50. If there are fewer to choose from, all are kept.
    sample_weight : array of shape (n_rows,), or a column's name, default=None
        By default the model's weight column, if it has one.
    candidates : list of names, positions or patterns such as "Q2_*", default=None
        The columns to choose from; by default the basis. Described columns may be named too.
    anonymous : bool, default=False
        A form whose typing workbook can be passed on. It names no answer that fewer than 10 rows
        gave and no row's number, and never gives a segment of fewer than 10 rows.
    random_state : int or generator, default=0
        For the sample and the folds.

    Returns
    -------
    ShortForm
        With `columns`, `hit_rate`, `hit_rates`, `segments`, `predict` and `predict_proba`.
        `save` and `load` take it.

    Examples
    --------
    >>> import pandas as pd, sfumato
    >>> table = pd.DataFrame({"tea": [1, 2, 8, 9] * 5, "age": [1, 2, 2, 1] * 5})
    >>> model = sfumato.FCM(2, scale=None, random_state=0).fit(table)
    >>> short = sfumato.shorten(model, table, n_questions=1)
    >>> short.columns, round(short.hit_rate, 2)
    (['tea'], 1.0)
    >>> bool((short.predict(table[["tea"]]) == model.labels_).all())
    True
    """
    check_clusterer(model)
    _check_length(n_questions)
    with running(model.n_jobs):
        scored = score_table(model, table, sample_weight)
        allowed = _allowed_columns(scored.columns.uncentred, candidates)
        if scored.columns.documents and not scored.columns.reasons[allowed].all():
            raise ValueError(
                "The model is of documents, whose words are no questions to ask. Name described "
                f"columns to choose from with {spelled('candidates')}."
            )
        answered_labels = scored.labels[scored.answered_weights > 0]
        segment_rows = np.bincount(answered_labels, minlength=scored.n_clusters)
        weights = scored.rows.row_weights.astype(float)
        # A tiny segment's points would peak at the answers of its few members.
        is_large = (segment_rows >= LEAST_QUOTED * anonymous)[scored.labels]
        if anonymous and np.sum(segment_rows >= LEAST_QUOTED) < 2:
            raise ValueError(
                f"An anonymous short form needs two segments of {LEAST_QUOTED} rows or more."
            )
        sample = _draw_sample(scored, is_large, make_rng(random_state))
        shortlists = _shortlists(scored, sample, allowed)
        bank = _QuestionBank.of(scored, sample, np.unique(np.concatenate(shortlists)), anonymous)
        n_available = min(len(bank.informative_in(shortlist)) for shortlist in shortlists)
        n_questions = min(n_questions, n_available)
        if not n_questions:
            raise ValueError("All rows give the same answers, so no question tells them apart.")
        run = partial(_select_in_fold, bank, sample, shortlists, n_questions)
        *fold_paths, final_path = parallel_map(run, range(len(shortlists)))
        chosen, scorecard = bank.positions[final_path[-1][0]], final_path[-1][1]
        columns, answers = _read_answers(scored, bank.columns, np.arange(len(weights)), chosen)
    confusion = sum(_confusion(bank, sample, fold, path) for fold, path in enumerate(fold_paths))
    predicted = scorecard.totals(answers).argmax(axis=1)
    powers = np.sign(weights), weights, weights**2
    return ShortForm(
        with_statistics(columns, answers, weights),
        scorecard,
        chosen,
        scored.columns.n_columns,
        _list_columns(columns, scored),
        confusion / sample.weights.sum(),
        _effective_size(sample.weights),
        segment_rows,
        np.array([np.bincount(predicted, power, scored.n_clusters) for power in powers]),
        getattr(model, "cluster_names_", None),
        anonymous=anonymous,
    )


def _check_length(n_questions: Any) -> None:
    is_whole = isinstance(n_questions, Integral) and not isinstance(n_questions, bool)
    if not (is_whole and 1 <= n_questions <= MAX_QUESTIONS):
        raise ValueError(
            f"n_questions={n_questions!r} is not valid. Give a whole number from 1 to "
            f"{MAX_QUESTIONS}."
        )


def _allowed_columns(columns: Columns, candidates: Any) -> Array:
    """The positions of the columns that may be chosen as questions."""
    if candidates is None:
        return columns.used
    codebook = columns.codebook_for_files() if columns.codebook.file.format else None
    named = matched_positions(candidates, columns.names, columns.n_columns, "candidates", codebook)
    if not len(allowed := named[columns.are_read[named]]):
        raise ValueError(
            f"candidates names no column that the model uses or describes, such as "
            f"{listed([columns.name(column) for column in columns.used[:3]])}."
        )
    return allowed


def _list_columns(columns: Columns, scored: ScoredTable) -> list[Hashable]:
    """The chosen multi-select columns that the user's table holds as lists of options."""
    given = (
        open_table(scored.table.original.source).names if columns.codebook.multi_selects else None
    )
    return [name for name in columns.codebook.multi_selects if name in (given or ())]


def _read_answers(
    scored: ScoredTable, all_columns: Columns, rows: Array, positions: Array
) -> tuple[Columns, Array]:
    """Narrow the columns to `positions`. Returns them, and the answers (questions, rows)."""
    given = scored.table.original
    indices = all_columns.find(positions, given.names, given.n_columns, "the model")
    columns = narrowed(all_columns, positions)
    encoded = encode(columns, only_columns(scored.original_rows(rows), indices, columns)).matrix
    pieces = (encoded.take(batch) for batch in spans(len(rows), _CELLS_PER_BATCH // len(positions)))
    return columns, np.hstack([answers_in(columns.features, piece) for piece in pieces])


@dataclass(frozen=True)
class _StratifiedSample:
    """The rows to select questions on, with their segments and cross-validation folds."""

    rows: Array  # sorted positions among the scored rows
    targets: Array  # (segments, rows) 1 for a row's segment
    weights: Array
    folds: Array  # (rows,) the fold in which each is held out

    @property
    def n_selections(self) -> int:
        """One for each fold, and a last one on all rows."""
        return int(self.folds.max()) + 2


def _draw_sample(scored: ScoredTable, among: Array, rng: np.random.Generator) -> _StratifiedSample:
    """Sample within each segment. Small ones are oversampled, and the weights correct for it."""
    weights = scored.answered_weights.astype(np.float64) * among
    strata = [np.flatnonzero(weights * (scored.labels == c)) for c in range(scored.n_clusters)]
    _check_segments(sizes := np.array(list(map(len, strata))))
    quotas = np.maximum(_MAX_ROWS * sizes // sizes.sum(), _MIN_SEGMENT_SAMPLE)
    drawn = []
    for stratum, size in zip(strata, quotas, strict=True):
        sampled = rng.permutation(stratum[draw_rows(len(stratum), None, size, rng)])
        weights[sampled] *= weights[stratum].sum() / weights[sampled].sum() if len(stratum) else 1
        drawn.append(sampled)
    order = np.argsort(rows := np.concatenate(drawn))
    targets = scored.labels[rows[order]] == np.arange(scored.n_clusters)[:, None]
    folds = order % (10 if len(rows) < _TEN_FOLD_ROWS else 5)
    return _StratifiedSample(rows[order], targets.astype(np.float64), weights[rows[order]], folds)


def _check_segments(sizes: Array) -> None:
    if sizes.sum() < _MIN_ROWS:
        raise ValueError(
            f"A hit rate needs at least {_MIN_ROWS} rows with answers and weight, but the table "
            f"has {sizes.sum()}."
        )
    if np.count_nonzero(sizes) < 2:
        raise ValueError("All rows are in one segment, so no question is needed to find it.")


def _effective_size(weights: Array) -> float:
    """Kish's effective sample size."""
    return float(1 / np.square(weights / weights.sum()).sum())


def _shortlists(scored: ScoredTable, sample: _StratifiedSample, allowed: Array) -> list[Array]:
    """The candidate columns of each selection.

    A wide basis is screened by each column's squared standardised covariance with each segment.
    Only a fold's training rows are used, so that the hit rate is not inflated.
    """
    columns = scored.columns
    in_basis = columns.reasons[allowed] == 0
    if in_basis.sum() <= _MAX_CANDIDATES:
        return [allowed] * sample.n_selections
    rows, shortlists = scored.rows.take(sample.rows), []
    for fold in range(sample.n_selections):
        weights = sample.weights * (sample.folds != fold) / sample.weights.sum()
        shares = sample.targets @ weights / weights.sum()
        contrasts = (sample.targets - shares[:, None]) * weights
        covariances = rows.sums(rows.asarray(contrasts[shares > 0]))[:, : columns.features.width]
        variance = columns.features.variance
        scores = np.square(covariances) / np.where(variance > 0, variance, np.inf)
        scores = np.maximum.reduceat(scores, columns.features.starts[:-1], axis=1)
        scores = scores[:, columns.used_index[allowed[in_basis]]]
        # Take each segment's best column in turn, so that small segments are served too.
        turns = np.argsort(-scores, axis=1, kind="stable")[:, :_MAX_CANDIDATES].T.ravel()
        best = list(dict.fromkeys(turns.tolist()))[:_MAX_CANDIDATES]
        shortlists.append(np.append(allowed[in_basis][best], allowed[~in_basis]))
    return shortlists


@dataclass(frozen=True)
class _QuestionBank:
    """The questions on any shortlist, with the sample's answers and their regression terms."""

    columns: Columns  # of the whole table
    positions: Array  # in the table, sorted
    answers: Array  # (questions, rows)
    terms: list[AnswerTable]

    @classmethod
    def of(
        cls, scored: ScoredTable, sample: _StratifiedSample, positions: Array, anonymous: bool
    ) -> "_QuestionBank":
        all_columns = scored.columns.uncentred
        columns, answers = _read_answers(scored, all_columns, sample.rows, positions)
        if anonymous:
            all_columns = _without_rare_levels(all_columns, positions, answers)
            columns, answers = _read_answers(scored, all_columns, sample.rows, positions)
        n_levels = np.diff(columns.vocabulary.starts)
        terms = [
            expand_question(given, sample.weights, Kind(kind), n, anonymous)
            for given, kind, n in zip(answers, columns.kinds, n_levels, strict=False)
        ]
        return cls(all_columns, positions, answers, terms)

    def informative_in(self, shortlist: Array) -> Array:
        """The indices here of the shortlisted questions whose answers are not all the same."""
        indices = np.sort(np.searchsorted(self.positions, shortlist))
        return indices[[self.terms[index].values.size > 0 for index in indices]]


def _without_rare_levels(columns: Columns, positions: Array, answers: Array) -> Columns:
    """The columns without the answers of fewer than `LEAST_QUOTED` rows.

    Labels join `WITHHELD`, and number codes count as missing.
    """
    vocabulary = columns.vocabulary
    levels = np.split(vocabulary.labels.astype(object), vocabulary.starts[1:-1])
    for column, given in zip(positions.tolist(), answers, strict=True):
        if columns.kinds[column] != Kind.CATEGORY:
            continue
        labels, ranks = levels[column], given[~np.isnan(given)].astype(np.intp)
        is_common = np.bincount(ranks, minlength=len(labels)) >= LEAST_QUOTED
        kept = labels[is_common & (labels != WITHHELD)]
        is_pooled = len(kept) < len(labels) and not vocabulary.holds_numbers(column)
        levels[column] = np.append(kept, WITHHELD) if is_pooled else kept
    starts = starts_of(np.array(list(map(len, levels))))
    labels = np.concatenate(levels).astype(vocabulary.labels.dtype)
    return replace(columns, vocabulary=Vocabulary(starts, labels))


def _select_in_fold(
    bank: _QuestionBank,
    sample: _StratifiedSample,
    shortlists: list[Array],
    n_questions: int,
    fold: int,
) -> _Path:
    """Run the stepwise selection on the rows outside `fold`, and convert it to scorecards."""
    questions, rows = bank.informative_in(shortlists[fold]), np.flatnonzero(sample.folds != fold)
    terms = [bank.terms[q].look_up(bank.answers[q, rows]).T.astype(np.float32) for q in questions]
    weights = sample.weights[rows]
    weights = weights / weights.sum() * _effective_size(weights)
    selection = StepwiseSelection(
        np.ascontiguousarray(np.vstack(terms)),
        np.array(list(map(len, terms))),
        np.ascontiguousarray(sample.targets[:, rows]),
        weights,
    )

    def to_scorecard(fit: Regression) -> tuple[Array, Scorecard]:
        chosen = questions[[*fit.questions]]
        points = [
            AnswerTable(bank.terms[question].knots, bank.terms[question].values @ coefficients)
            for question, coefficients in zip(chosen, selection.by_question(fit), strict=True)
        ]
        is_blank = np.isnan(bank.answers[np.ix_(chosen, rows)]).all(axis=0)
        return chosen, Scorecard(points, fit.intercept, _unanswered_scores(selection, is_blank))

    return list(map(to_scorecard, selection.best(n_questions)))


def _unanswered_scores(selection: StepwiseSelection, is_blank: Array) -> Array:
    """The scores of a row that answers none of the questions.

    They are the log segment counts of such rows, smoothed with one row of the overall shares.
    """
    counts = selection.targets @ selection.weights + 1e-3
    return np.log(selection.targets @ (selection.weights * is_blank) + counts / counts.sum())


def _confusion(bank: _QuestionBank, sample: _StratifiedSample, fold: int, path: _Path) -> Array:
    """The weighted confusion matrix of the rows held out in `fold`, for each length of form."""
    rows = np.flatnonzero(sample.folds == fold)
    true_weights = sample.targets[:, rows] * sample.weights[rows]
    predicted = (
        scorecard.totals(bank.answers[np.ix_(chosen, rows)]).argmax(axis=1)
        for chosen, scorecard in path
    )
    return np.array([true_weights @ np.eye(len(true_weights))[labels] for labels in predicted])
