"""`shorten`: the few questions that best recover the segments, and how well they do."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from sfumato.analysis.scored import Scored, check_clusterer, score_table
from sfumato.analysis.short_form.form import AnswerTable, Scorecard, ShortForm, terms_of
from sfumato.analysis.short_form.stepwise import Regression, Search
from sfumato.arrays import Array, spans
from sfumato.columns.codebook import Kind
from sfumato.columns.description import Columns
from sfumato.columns.inputs.matching import matched_positions
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.narrowing import answers_in, narrowed, only_columns, with_statistics
from sfumato.columns.pipeline import encode
from sfumato.columns.rereading import reading_from
from sfumato.engines.data import draw_rows
from sfumato.engines.threads import parallel_map, running
from sfumato.estimators.parameters import generator_of
from sfumato.wording import listed, spelled

MOST_QUESTIONS = 50  # the formulas of the typing workbook could hold no more
_MOST_ROWS, _ROWS_OF_A_SMALL_SEGMENT, _LEAST_ROWS = 10_000, 200, 10
_MOST_SEARCHED = 200  # columns
_CELLS_AT_A_TIME = 2**19
_FEW_ROWS = 1000  # with fewer, leaving a fifth out would understate the hit rate


def shorten(
    model: Any,
    table: Any,
    n_questions: int = 6,
    sample_weight: Any = None,
    *,
    candidates: Any = None,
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
        allowed = _allowed(scored.columns.uncentred, candidates)
        if scored.columns.documents and not scored.columns.reasons[allowed].all():
            raise ValueError(
                "The model is of documents, whose words are no questions to ask. Name described "
                f"columns to choose from with {spelled('candidates')}."
            )
        sample = _draw(scored, generator_of(random_state))
        shortlists = _shortlists(scored, sample, allowed)
        pool = _Pool.of(scored, sample, np.unique(np.concatenate(shortlists)))
        n_questions = min(n_questions, *(len(pool.among(own)) for own in shortlists))
        if not n_questions:
            raise ValueError("All rows give the same answers, so no question tells them apart.")
        run = partial(_search, pool, sample, shortlists, n_questions)
        *by_fold, cards = parallel_map(run, range(len(shortlists)))
        chosen, scorecard = pool.positions[cards[-1][0]], cards[-1][1]
        columns, answers = _answers(scored, np.arange(len(scored.labels)), chosen)
    confusion = sum(_confusion(pool, sample, fold, own) for fold, own in enumerate(by_fold))
    typed, weights = scorecard.totals(answers).argmax(axis=1), scored.rows.row_weights.astype(float)
    powers = np.sign(weights), weights, weights**2
    return ShortForm(
        with_statistics(columns, answers, weights),
        scorecard,
        chosen,
        scored.columns.n_columns,
        _list_columns(columns, scored),
        confusion / sample.weights.sum(),
        _effective(sample.weights),
        np.bincount(scored.labels[_weights(scored) > 0], minlength=scored.n_clusters),
        np.array([np.bincount(typed, power, scored.n_clusters) for power in powers]),
        getattr(model, "cluster_names_", None),
    )


def _check_length(n_questions: Any) -> None:
    is_whole = isinstance(n_questions, Integral) and not isinstance(n_questions, bool)
    if not (is_whole and 1 <= n_questions <= MOST_QUESTIONS):
        raise ValueError(
            f"n_questions={n_questions!r} is not valid. Give a whole number from 1 to "
            f"{MOST_QUESTIONS}."
        )


def _allowed(columns: Columns, candidates: Any) -> Array:
    if candidates is None:
        return columns.used
    reading = reading_from(columns) if columns.file else None
    named = matched_positions(candidates, columns.names, columns.n_columns, "candidates", reading)
    if not len(allowed := named[columns.are_read[named]]):
        raise ValueError(
            f"candidates names no column that the model uses or describes, such as "
            f"{listed([columns.name(column) for column in columns.used[:3]])}."
        )
    return allowed


def _list_columns(columns: Columns, scored: Scored) -> list[Hashable]:
    """Those that the user's table has unsplit."""
    given = open_table(scored.table.original.source).names if columns.options else None
    return [name for name in columns.options if name in (given or ())]


def _answers(scored: Scored, rows: Array, positions: Array) -> tuple[Columns, Array]:
    """The columns at `positions`, and these rows' answers to them."""
    whole, given = scored.columns.uncentred, scored.table.original
    places = whole.find(positions, given.names, given.n_columns, "the model")
    columns = narrowed(whole, positions)
    encoded = encode(columns, only_columns(scored.original_rows(rows), places, columns)).matrix
    pieces = (encoded.take(some) for some in spans(len(rows), _CELLS_AT_A_TIME // len(positions)))
    return columns, np.hstack([answers_in(columns.features, piece) for piece in pieces])


@dataclass(frozen=True)
class _Sample:
    rows: Array  # sorted positions among the scored rows
    targets: Array  # (segments, rows) 1 for a row's segment
    weights: Array
    folds: Array  # the one in which each row is left out

    @property
    def n_searches(self) -> int:
        """One for each fold, and a last that leaves no row out."""
        return int(self.folds.max()) + 2


def _weights(scored: Scored) -> Array:
    """A row without any answer counts for nothing."""
    return scored.rows.row_weights.astype(np.float64) * (scored.blank_share < 1)


def _draw(scored: Scored, rng: np.random.Generator) -> _Sample:
    """Small segments are drawn more fully, and the weights make up for it."""
    weights = _weights(scored)
    members = [np.flatnonzero(weights * (scored.labels == c)) for c in range(scored.n_clusters)]
    _check_segments(sizes := np.array(list(map(len, members))))
    wanted = np.maximum(_MOST_ROWS * sizes // sizes.sum(), _ROWS_OF_A_SMALL_SEGMENT)
    drawn = []
    for own, size in zip(members, wanted, strict=True):
        drawn.append(some := rng.permutation(own[draw_rows(len(own), None, size, rng)]))
        weights[some] *= weights[own].sum() / weights[some].sum() if len(own) else 1
    order = np.argsort(rows := np.concatenate(drawn))
    targets = scored.labels[rows[order]] == np.arange(scored.n_clusters)[:, None]
    folds = order % (10 if len(rows) < _FEW_ROWS else 5)
    return _Sample(rows[order], targets.astype(np.float64), weights[rows[order]], folds)


def _check_segments(sizes: Array) -> None:
    if sizes.sum() < _LEAST_ROWS:
        raise ValueError(
            f"A hit rate needs at least {_LEAST_ROWS} rows with answers and weight, but the table "
            f"has {sizes.sum()}."
        )
    if np.count_nonzero(sizes) < 2:
        raise ValueError("All rows are in one segment, so no question is needed to find it.")


def _effective(weights: Array) -> float:
    """Kish's effective number of rows."""
    return float(1 / np.square(weights / weights.sum()).sum())


def _shortlists(scored: Scored, sample: _Sample, allowed: Array) -> list[Array]:
    """The columns that each search may try. A wide basis is screened, on the training rows only."""
    columns = scored.columns
    in_basis = columns.reasons[allowed] == 0
    if in_basis.sum() <= _MOST_SEARCHED:
        return [allowed] * sample.n_searches
    rows, shortlists = scored.rows.take(sample.rows), []
    for fold in range(sample.n_searches):
        weights = sample.weights * (sample.folds != fold) / sample.weights.sum()
        shares = sample.targets @ weights / weights.sum()
        contrasts = (sample.targets - shares[:, None]) * weights
        leads = rows.sums(rows.asarray(contrasts[shares > 0]))[:, : columns.features.width]
        marks = np.square(leads) / np.where((v := columns.features.variance) > 0, v, np.inf)
        marks = np.maximum.reduceat(marks, columns.features.starts[:-1], axis=1)
        marks = marks[:, columns.used_index[allowed[in_basis]]]
        # Segments take turns to name their best column, so that a small one is heard too.
        turns = np.argsort(-marks, axis=1, kind="stable")[:, :_MOST_SEARCHED].T.ravel()
        best = list(dict.fromkeys(turns.tolist()))[:_MOST_SEARCHED]
        shortlists.append(np.append(allowed[in_basis][best], allowed[~in_basis]))
    return shortlists


@dataclass(frozen=True)
class _Pool:
    """The questions that any search may try, with the sample's answers."""

    positions: Array  # in the table, sorted
    answers: Array  # (questions, rows)
    terms: list[AnswerTable]

    @classmethod
    def of(cls, scored: Scored, sample: _Sample, positions: Array) -> "_Pool":
        columns, answers = _answers(scored, sample.rows, positions)
        n_levels = np.diff(columns.vocabulary.starts)
        terms = [
            terms_of(own, sample.weights, Kind(kind), n)
            for own, kind, n in zip(answers, columns.kinds, n_levels, strict=False)
        ]
        return cls(positions, answers, terms)

    def among(self, shortlist: Array) -> Array:
        """Those of the shortlisted questions to which answers differ."""
        places = np.sort(np.searchsorted(self.positions, shortlist))
        return places[[self.terms[place].values.size > 0 for place in places]]


_Cards = list[tuple[Array, Scorecard]]  # for each length, the pool's questions and their points


def _search(
    pool: _Pool, sample: _Sample, shortlists: list[Array], n_questions: int, fold: int
) -> _Cards:
    questions, rows = pool.among(shortlists[fold]), np.flatnonzero(sample.folds != fold)
    terms = [pool.terms[q].looked_up(pool.answers[q, rows]).T.astype(np.float32) for q in questions]
    weights = sample.weights[rows] / sample.weights[rows].sum() * _effective(sample.weights[rows])
    search = Search(
        np.ascontiguousarray(np.vstack(terms)),
        np.array(list(map(len, terms))),
        np.ascontiguousarray(sample.targets[:, rows]),
        weights,
    )

    def card(fit: Regression) -> tuple[Array, Scorecard]:
        chosen = questions[[*fit.questions]]
        points = [
            AnswerTable(pool.terms[question].knots, pool.terms[question].values @ own)
            for question, own in zip(chosen, search.by_question(fit), strict=True)
        ]
        is_blank = np.isnan(pool.answers[np.ix_(chosen, rows)]).all(axis=0)
        return chosen, Scorecard(points, fit.intercept, _unanswered(search, is_blank))

    return list(map(card, search.best(n_questions)))


def _unanswered(search: Search, is_blank: Array) -> Array:
    """The segments of the rows that answer none of the questions, and else of all rows."""
    counts = search.targets @ search.weights + 1e-3
    return np.log(search.targets @ (search.weights * is_blank) + counts / counts.sum())


def _confusion(pool: _Pool, sample: _Sample, fold: int, cards: _Cards) -> Array:
    rows = np.flatnonzero(sample.folds == fold)
    belonging = sample.targets[:, rows] * sample.weights[rows]
    put = (card.totals(pool.answers[np.ix_(own, rows)]).argmax(axis=1) for own, card in cards)
    return np.array([belonging @ np.eye(len(belonging))[labels] for labels in put])
